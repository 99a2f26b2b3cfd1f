"""Comparison of sayso's features, models, alignments and MAP adaptation with those of the Kaldi binaries."""

import numpy as np
import pytest

from sayso.io.kaldi.archive import read_archive, read_script
from sayso.io.kaldi.model import read_gmm, read_model
from sayso.io.lexicon import read_lexicon
from sayso.io.tables import read_symbols, read_table
from sayso.system.files import load_hmm
from support.runs import RecipeRun
from support.steps import run_script

ALIGN_COMMAND = (
    "gmm-align-compiled --acoustic-scale=0.1 --self-loop-scale=0.1 --transition-scale=1 --beam=2000 --retry-beam=0"
)
FEATURE_OPTIONS = "--sample-frequency=8000 --dither=0 --energy-floor=1"


def assert_archives_match(actual, expected, tolerance):
    actual, expected = dict(read_script(actual)), dict(read_archive(expected))
    assert actual.keys() == expected.keys() and actual
    for key in actual:
        np.testing.assert_allclose(actual[key], expected[key], rtol=0, atol=tolerance)


def compile_graphs(kaldi, work_directory, data_directory, lexicon_path, symbol_directory, model_directory):
    """Compile Kaldi's training graphs in `work_directory`, from a lexicon transducer with optional silence."""
    phones, words = read_symbols(symbol_directory / "phones.txt"), read_symbols(symbol_directory / "words.txt")
    arcs, next_state = ["0 1 0 0 0.693", "0 1 1 0 0.693", "1"], 2
    for word, pronunciations in read_lexicon(lexicon_path).pronunciations.items():
        for pronunciation in (candidate for candidate in pronunciations if set(candidate) <= set(phones)):
            for index, phone in enumerate(pronunciation):
                arcs.append(
                    f"{next_state - 1 if index else 1} {next_state} {phones[phone]} {0 if index else words[word]}"
                )
                next_state += 1
            arcs.append(f"{next_state - 1} 0 0 0")
    (work_directory / "L.txt").write_text("\n".join(arcs) + "\n")
    lines = [
        [key, *(str(words[word]) for word in text.split())] for key, text in read_table(data_directory / "text").items()
    ]
    (work_directory / "text.int").write_text("".join(" ".join(line) + "\n" for line in lines))
    kaldi(
        "fstcompile L.txt | fstrmepsilon | fstarcsort --sort_type=olabel > L.fst; "
        f"compile-train-graphs {model_directory}/tree {model_directory}/final.mdl L.fst ark:text.int ark:graphs",
        work_directory,
    )


def compute_frame_agreement(actual, expected):
    assert actual.keys() == expected.keys()
    return np.mean(np.concatenate([actual[key] == expected[key] for key in actual]))


@pytest.fixture(scope="module")
def feature_directory(tiny_corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("features")
    run_script("steps/make_features.py", "--finished", "--nj", 1, tiny_corpus / "train", directory)
    return directory


def test_mfcc_cmvn_and_deltas_match_kaldi(kaldi, tiny_corpus, feature_directory, tmp_path):
    kaldi(
        f"compute-mfcc-feats {FEATURE_OPTIONS} --num-ceps=20 scp:{tiny_corpus}/train/wav.scp ark:raw; "
        "apply-cmvn 'ark:compute-cmvn-stats ark:raw ark:- |' ark:raw ark:- | add-deltas ark:- ark:processed",
        tmp_path,
    )
    assert_archives_match(feature_directory / "feats/data/mfcc.scp", tmp_path / "raw", 0.01)
    assert_archives_match(feature_directory / "mfcc.scp", tmp_path / "processed", 0.01)


def test_fbank_features_match_kaldi(kaldi, tiny_corpus, tmp_path):
    options = ["--opt", "features.mfcc.kind=fbank", "--opt", "features.mfcc.filters=40", "--nj", 1]
    run_script("steps/make_features.py", *options, tiny_corpus / "train", tmp_path)
    kaldi(f"compute-fbank-feats {FEATURE_OPTIONS} --num-mel-bins=40 scp:{tiny_corpus}/train/wav.scp ark:raw", tmp_path)
    assert_archives_match(tmp_path / "feats/data/mfcc.scp", tmp_path / "raw", 0.01)


def test_kaldi_reads_sayso_model_tree_and_alignments(kaldi, tiny_corpus, tiny_run, feature_directory, tmp_path):
    model_directory, hmm = tiny_run.output_directory, load_hmm(tiny_run.output_directory)
    assert f"number of gaussians {len(hmm.gmms.weights)}" in kaldi(f"gmm-info {model_directory}/final.mdl")
    run_script("steps/align.py", "--nj", 1, tiny_corpus / "train", tiny_corpus, model_directory, tmp_path / "ali")
    compile_graphs(kaldi, tmp_path, tiny_corpus / "train", tiny_corpus, model_directory, model_directory)
    kaldi(
        f"{ALIGN_COMMAND} {model_directory}/final.mdl ark:graphs scp:{feature_directory}/mfcc.scp ark:kaldi.ali",
        tmp_path,
    )
    actual = dict(read_script(tmp_path / "ali/ali.scp", "int"))
    expected = dict(read_archive(tmp_path / "kaldi.ali", "int"))
    assert compute_frame_agreement(actual, expected) > 0.99

    kaldi_ctm = kaldi(
        f"ali-to-phones --ctm-output {model_directory}/final.mdl scp:ali/ali.scp -", tmp_path
    ).splitlines()
    sayso_ctm = (tmp_path / "ali/phones.ctm").read_text().splitlines()
    assert [
        (key, float(start), float(duration), int(phone)) for key, _, start, duration, phone in map(str.split, kaldi_ctm)
    ] == [
        (key, float(start), float(duration), hmm.phone_ids[phone])
        for key, _, start, duration, phone in map(str.split, sayso_ctm)
    ]
    kaldi(
        f"gmm-acc-stats-ali {model_directory}/final.mdl scp:{feature_directory}/mfcc.scp "
        f"scp:{model_directory}/ali/ali.scp acc",
        tmp_path,
    )


def test_kaldi_trained_model_aligns_and_scores_in_sayso(kaldi, tiny_corpus, tiny_run, feature_directory, tmp_path):
    rspecifier, sayso_directory = f"scp:{feature_directory}/mfcc.scp", tiny_run.output_directory
    kaldi(
        f"gmm-copy --binary=false {sayso_directory}/final.mdl text.mdl; "
        "sed -n '/<Topology>/,/<.Topology>/p' text.mdl > topo; "
        f"gmm-init-mono --train-feats={rspecifier} topo 60 final.mdl tree; cp {sayso_directory}/phones.txt .",
        tmp_path,
    )
    compile_graphs(kaldi, tmp_path, tiny_corpus / "train", tiny_corpus, sayso_directory, tmp_path)
    align_command = f"{ALIGN_COMMAND} final.mdl ark:graphs {rspecifier} ark:kaldi.ali"
    update_command = (
        f"gmm-acc-stats-ali final.mdl {rspecifier} ark:kaldi.ali acc; gmm-est --mix-up=110 final.mdl acc final.mdl"
    )
    kaldi(
        f"align-equal-compiled ark:graphs {rspecifier} ark:kaldi.ali; " + 3 * f"{update_command}; {align_command}; ",
        tmp_path,
    )
    kaldi(f"gmm-compute-likes final.mdl {rspecifier} ark:likes", tmp_path)

    hmm, frames = load_hmm(tmp_path, tiny_corpus), dict(read_script(feature_directory / "mfcc.scp"))
    assert hmm.gmms.gaussian_counts.max() > 1
    for key, expected in read_archive(tmp_path / "likes"):
        np.testing.assert_allclose(hmm.gmms.compute_log_likelihoods(frames[key]).T, expected, rtol=1e-4)
    run_script("steps/align.py", "--nj", 1, tiny_corpus / "train", tiny_corpus, tmp_path)
    alignments = dict(read_script(tmp_path / "ali_train/ali.scp", "int"))
    assert compute_frame_agreement(alignments, dict(read_archive(tmp_path / "kaldi.ali", "int"))) > 0.99

    imported_run = RecipeRun(tiny_corpus, tmp_path)
    run_script(
        "steps/import_mono.py", "--opt", "audio.sample_rate=8000", tmp_path, tiny_corpus, imported_run.output_directory
    )
    run_script(
        "steps/score_trials.py", "--nj", 1, tiny_corpus / "eval_test", tiny_corpus, imported_run.output_directory
    )
    assert np.corrcoef(list(imported_run.read_scores().values()), list(tiny_run.read_scores().values()))[0, 1] > 0.7


def test_map_means_match_gmm_adapt_map(kaldi, tiny_corpus, tiny_run, tmp_path):
    enrollment_directory, model_directory = tiny_corpus / "eval_enroll", tiny_run.output_directory
    model_id, utterances = next(iter(read_table(enrollment_directory / "model2utt").items()))
    (tmp_path / "spk2utt").write_text(f"{model_id} {utterances}\n")
    run_script("steps/make_features.py", "--finished", "--nj", 1, enrollment_directory, tmp_path)
    run_script("steps/align.py", "--nj", 1, enrollment_directory, tiny_corpus, model_directory, tmp_path / "ali")
    run_script("utils/write_enrolled_model.py", model_directory, "eval", model_id, tmp_path / "sayso.mdl")
    kaldi(
        "gmm-info sayso.mdl; ali-to-post scp:ali/ali.scp ark:post; gmm-adapt-map --update-flags=m --mean-tau=15 "
        f"--spk2utt=ark:spk2utt {model_directory}/final.mdl scp:mfcc.scp ark:post 'scp:echo {model_id} adapted |'",
        tmp_path,
    )
    transitions = b"".join((model_directory / "final.mdl").read_bytes().partition(b"</TransitionModel> ")[:2])
    (tmp_path / "kaldi.mdl").write_bytes(transitions + (tmp_path / "adapted").read_bytes()[2:])
    paths = (tmp_path / "sayso.mdl", tmp_path / "kaldi.mdl", model_directory / "final.mdl")
    actual, expected, ubm_means = (np.vstack([gmm.means for gmm in read_model(path).gmms]) for path in paths)
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    assert np.abs(actual - ubm_means).max() > 1


def test_kaldi_reproduces_score_from_sayso_ubm_and_vad(kaldi, tiny_corpus, tmp_path):
    run = RecipeRun(tiny_corpus, tmp_path, "gmm_ubm_mfcc")
    run.run_in_process("--stop-stage", 4, "--sets", "eval", "--opt", "scorers.gmm_ubm.top=null")
    (model_id, test_id), score = next(iter(run.read_scores().items()))
    run_script("utils/write_enrolled_model.py", run.output_directory, "eval", model_id, tmp_path / "client.dubm")
    raw_rspecifier, vad_rspecifier = (
        f"scp:{run.output_directory}/feats/eval_test/mfcc{suffix}.scp" for suffix in ("", ".vad")
    )
    kaldi(
        f"compute-vad --vad-energy-threshold=5.5 {raw_rspecifier} ark:vad; "
        f"apply-cmvn 'ark:compute-cmvn-stats {raw_rspecifier} ark:- |' {raw_rspecifier} ark:- | "
        f"add-deltas --delta-order=1 ark:- ark:- | select-voiced-frames ark:- {vad_rspecifier} ark:speech",
        tmp_path,
    )
    assert_archives_match(run.output_directory / "feats/eval_test/mfcc.vad.scp", tmp_path / "vad", 0)
    likelihood_command = "gmm-global-get-frame-likes --average=true {} ark:speech ark,t:-"
    speaker_log_likelihood, ubm_log_likelihood = (
        float(dict(map(str.split, kaldi(likelihood_command.format(path), tmp_path).splitlines()))[test_id])
        for path in ("client.dubm", run.output_directory / "final.dubm")
    )
    assert len(read_gmm(run.output_directory / "final.dubm").weights) == 8
    assert score == pytest.approx(speaker_log_likelihood - ubm_log_likelihood, abs=2e-3)
