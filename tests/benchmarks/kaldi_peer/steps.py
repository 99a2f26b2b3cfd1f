"""Steps shared by the Kaldi recipes."""

import wave
from collections.abc import Callable

from .shell import (
    DATA_DIRECTORY,
    SPLIT_NAMES,
    Shell,
    read_field_tables,
    read_tests_by_model,
    read_text_lines,
    write_text_lines,
)

FALLBACK_LLR = -5.0  # score of a test that Kaldi cannot process
FeatureLocations = dict[str, str]


def make_kaldi_features(
    shell: Shell, cepstrum_count: int, delta_order: int, drop_silence: bool
) -> dict[str, FeatureLocations]:
    """Store uncompressed MFCCs with deltas, and return each utterance's archive location, by split."""
    locations_by_split = {}
    for split_name in SPLIT_NAMES:
        recordings = read_text_lines(DATA_DIRECTORY / split_name / "wav.scp")
        with wave.open(recordings[0].split(maxsplit=1)[1]) as first_wav:
            sample_rate = first_wav.getframerate()
        shell.write_job_files(f"{split_name}.JOB.wav", recordings)
        raw_specifier = f"ark:{split_name}.JOB.raw"
        vad_command = (
            f"select-voiced-frames ark:- 'ark:compute-vad --vad-energy-threshold=5.5 {raw_specifier} ark:- |' ark:- |"
        )
        shell.run_jobs(
            f"compute-mfcc-feats --sample-frequency={sample_rate} --num-ceps={cepstrum_count} "
            f"--dither=0 --energy-floor=1 scp:{split_name}.JOB.wav {raw_specifier}; "
            f"apply-cmvn 'ark:compute-cmvn-stats {raw_specifier} ark:- |' {raw_specifier} ark:- | "
            f"add-deltas --delta-order={delta_order} ark:- ark:- | {vad_command if drop_silence else ''} "
            f"copy-feats ark:- ark,scp:{split_name}.JOB.ark,{split_name}.JOB.scp"
        )
        locations_by_split[split_name] = {
            key: location
            for key, (location,) in read_field_tables(*shell.expand_pattern(f"{split_name}.JOB.scp")).items()
        }
    return locations_by_split


def train_kaldi_ubm(shell: Shell, gaussian_count: int) -> None:
    shell(
        f"cat {shell.join_job_paths('train.JOB.scp')} | gmm-global-init-from-feats --num-gauss={gaussian_count} "
        f"--num-iters=20 --num-gauss-init={gaussian_count // 2} --num-frames=2000000 "
        f"--num-threads={len(shell.job_indices)} scp:- final.dubm"
    )


def adapt_kaldi_means(shell: Shell, background_model: str, tau: int) -> dict[str, str]:
    """MAP-adapt the means of `background_model` from enroll.scp and enroll.post, and return each model's file stem.

    The adapted model is written to STEM.am.
    """
    models = read_field_tables(DATA_DIRECTORY / "enroll/model2utt")
    model_stems = {model: f"model{index}" for index, model in enumerate(sorted(models))}
    shell.write_job_files("JOB.models", [" ".join([model, *utterances]) for model, utterances in models.items()])
    write_text_lines("models.scp", [f"{model} {stem}.am" for model, stem in model_stems.items()])
    shell.run_jobs(
        f"gmm-adapt-map --update-flags=m --mean-tau={tau} --spk2utt=ark:JOB.models {background_model} "
        "scp:enroll.scp ark:enroll.post scp:models.scp"
    )
    return model_stems


def score_models(shell: Shell, score_model: Callable[[str, list[str]], dict[str, float]]) -> None:
    """Write the `scores` file. `score_model(model, tests)` returns the LLR of each test that it can score."""
    tests = read_tests_by_model()

    def format_score_lines(model: str) -> list[str]:
        llrs = score_model(model, tests[model])
        return [f"{model} {test} {llrs.get(test, FALLBACK_LLR):.5f}" for test in tests[model]]

    write_text_lines("scores", [line for model_lines in shell.map(format_score_lines, tests) for line in model_lines])
