"""I-vector recipe: 256 Gaussians, 150-dimensional i-vectors, length normalization and PLDA."""

from collections import defaultdict

from .shell import DATA_DIRECTORY, Shell, read_field_tables, read_text_lines, write_text_lines
from .steps import make_kaldi_features, train_kaldi_ubm

ITERATION_COUNT = 5
FALLBACK_SCORE = -1000


def run_ivector_recipe(shell: Shell) -> None:
    with shell.time_stage("features"):
        make_kaldi_features(shell, cepstrum_count=20, delta_order=2, drop_silence=True)
    with shell.time_stage("train"):
        train_kaldi_ubm(shell, 256)
        _train_extractor(shell)
        _extract_ivectors(shell, "train")
        shell(f"cat {shell.join_job_paths('train.JOB.ivec')} | ivector-mean ark:- mean.vec")
        _normalize_ivectors(shell, "train")
        _train_plda(shell)
    with shell.time_stage("enroll"):
        _compute_normalized_ivectors(shell, "enroll")
        shell(
            f"ivector-mean ark:{DATA_DIRECTORY}/enroll/model2utt ark:enroll.norm ark:- ark,t:counts | "
            "ivector-normalize-length ark:- ark:models.norm"
        )
    with shell.time_stage("score"):
        _compute_normalized_ivectors(shell, "test")
        trials = read_text_lines(DATA_DIRECTORY / "test/trials")
        shell.write_job_files("JOB.trials", trials)
        output = shell.run_jobs(
            "ivector-plda-scoring --num-utts=ark:counts plda ark:models.norm ark:test.norm JOB.trials -"
        )
        scores = dict(line.rsplit(maxsplit=1) for line in "".join(output).splitlines())
        write_text_lines("scores", [f"{trial} {scores.get(trial, FALLBACK_SCORE)}" for trial in trials])


def _train_extractor(shell: Shell) -> None:
    shell("gmm-global-to-fgmm final.dubm final.ubm")
    _compute_posteriors(shell, "train")
    shell("ivector-extractor-init --ivector-dim=150 --use-weights=false final.ubm final.ie")
    for _ in range(ITERATION_COUNT):
        shell.run_jobs(
            "ivector-extractor-acc-stats --num-threads=1 final.ie ark:train.JOB.ark ark,s,cs:train.JOB.post JOB.acc"
        )
        shell(
            f"ivector-extractor-sum-accs {shell.join_job_paths('JOB.acc')} all.acc; "
            f"ivector-extractor-est --num-threads={len(shell.job_indices)} final.ie all.acc final.ie"
        )


def _train_plda(shell: Shell) -> None:
    """Train PLDA with one class per speaker, or per (speaker, phrase) if the data tree has a lexicon."""
    transcripts = read_field_tables(DATA_DIRECTORY / "train/text") if (DATA_DIRECTORY / "lexicon.txt").exists() else {}
    utterances_by_class = defaultdict(list)
    for utterance, (speaker,) in read_field_tables(DATA_DIRECTORY / "train/utt2spk").items():
        utterances_by_class["_".join([speaker, *transcripts.get(utterance, [])])].append(utterance)
    write_text_lines("classes", [" ".join([name, *utterances]) for name, utterances in utterances_by_class.items()])
    shell("ivector-compute-plda ark:classes ark:train.norm plda")


def _compute_normalized_ivectors(shell: Shell, split_name: str) -> None:
    _compute_posteriors(shell, split_name)
    _extract_ivectors(shell, split_name)
    _normalize_ivectors(shell, split_name)


def _compute_posteriors(shell: Shell, split_name: str) -> None:
    shell.run_jobs(
        f"gmm-global-get-post --n=20 --min-post=0.025 final.dubm ark:{split_name}.JOB.ark ark:{split_name}.JOB.post"
    )


def _extract_ivectors(shell: Shell, split_name: str) -> None:
    shell.run_jobs(
        f"ivector-extract final.ie ark:{split_name}.JOB.ark ark,s,cs:{split_name}.JOB.post ark:{split_name}.JOB.ivec"
    )


def _normalize_ivectors(shell: Shell, split_name: str) -> None:
    shell(
        f"cat {shell.join_job_paths(f'{split_name}.JOB.ivec')} | "
        "ivector-subtract-global-mean mean.vec ark:- ark:- | "
        f"ivector-normalize-length ark:- ark:{split_name}.norm"
    )
