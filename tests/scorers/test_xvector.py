"""The x-vector system on untranscribed synthetic speech, its Kaldi compatibility, and the baseline comparison."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from sayso.corpus.synthetic import generate_corpus
from sayso.corpus.synthetic.voice import SyntheticVoice
from sayso.evaluation.metrics import compute_eer
from sayso.io.kaldi.archive import read_arrays
from sayso.io.trials import read_scores, read_trials
from sayso.system.trained import FLOOR_SCORE
from support.runs import TINY_CORPUS_SIZE, TINY_SETTINGS, RecipeRun
from support.steps import run_script
from support.trees import read_text_table


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("xvector") / "data"
    # Disable session variability: it equals speaker variability here, and would need alignment or a large corpus.
    with mock.patch.object(SyntheticVoice, "sample_session", lambda voice, _: voice):
        generate_corpus(data_directory, replace(TINY_CORPUS_SIZE, train_speakers=40, dev_speakers=2, eval_speakers=12))
    for path in [data_directory / "lexicon.txt", *data_directory.glob("*/text")]:
        path.unlink()
    run = RecipeRun(data_directory, data_directory.parent / "exp", "xvector", ("--opt", "scorers.xvector.depth=5"))
    run.run_in_process("--opt", "scorers.xvector.min_steps=200", "scorers.xvector.max_steps=200")
    return run


def compute_impostor_eer(test_directory, scores_path):
    trials = read_trials(test_directory / "trials")
    scores = read_scores(scores_path, trials)
    trial_types = np.array([line.split()[3] for line in (test_directory / "trials").read_text().splitlines()])
    return compute_eer(scores[trial_types == "TC"], scores[trial_types == "IC"])


def test_xvector_system_trains_without_transcripts_and_reports_validation_loss(run):
    assert compute_impostor_eer(run.data_directory / "eval_test", run.output_directory / "scores/eval.scores") < 0.3
    assert min(run.read_scores().values()) > FLOOR_SCORE
    (curve,) = json.loads((run.output_directory / "results.json").read_text())["training"].values()
    assert all(point["validation_loss"] > 0 for point in curve) and curve[-1]["validation_loss"] > curve[-1]["loss"]
    assert "<bdi>validation</bdi>" in (run.output_directory / "report.html").read_text()
    assert "validation_loss" in (run.output_directory / "log/run.log").read_text()


def test_network_shapes_match_settings(run):
    (archive_path,) = run.output_directory.glob("scorers/xvector*")
    shapes = {
        name.split("/")[-1]: array.shape for name, array in read_arrays(archive_path).items() if ".matrix" in name
    }
    assert shapes == {
        "trunk0.matrix": (4 * 80, 32),
        "trunk2.matrix": (4 * 32, 32),
        **{f"trunk{layer}.matrix": (3 * 32, 32) for layer in (1, 3, 4)},
        "voice.matrix": (32, 48),
        "voice_embedding.matrix": (96, 32),
    }


def test_kaldi_backend_scores_extracted_xvectors(run, kaldi, tmp_path):
    for name in ("train", "eval_enroll", "eval_test"):
        run_script(
            "steps/extract_xvectors.py",
            run.data_directory / name,
            run.output_directory,
            "--dir",
            tmp_path / name,
            "--nj",
            1,
        )
    train_directory, test_directory = tmp_path / "train", run.data_directory / "eval_test"
    assert list(read_text_table(train_directory / "xvector.scp")) == sorted(
        read_text_table(run.data_directory / "train/wav.scp")
    )
    spk2utt = f"ark:{run.data_directory}/train/spk2utt"
    kaldi(f"ivector-mean {spk2utt} scp:{train_directory}/xvector.scp ark:{tmp_path}/means ark,t:{tmp_path}/counts")
    assert (tmp_path / "counts").read_text().split() == (train_directory / "num_utts.ark").read_text().split()
    speaker_xvectors = read_arrays(train_directory / "spk_xvector.ark")
    for speaker, mean in read_arrays(tmp_path / "means").items():
        np.testing.assert_allclose(speaker_xvectors[speaker], mean, rtol=1e-4)

    (tmp_path / "pairs").write_text(
        "".join(" ".join(line.split()[:2]) + "\n" for line in (test_directory / "trials").open())
    )
    models = f"ark:{run.data_directory}/eval_enroll/model2utt scp:{tmp_path}/eval_enroll/xvector.scp"
    kaldi(f"ivector-compute-plda {spk2utt} scp:{train_directory}/xvector.scp {tmp_path}/plda")
    kaldi(f"ivector-mean {models} ark:{tmp_path}/models")
    vectors = f"ark:{tmp_path}/models scp:{tmp_path}/eval_test/xvector.scp"
    kaldi(f"ivector-plda-scoring {tmp_path}/plda {vectors} {tmp_path}/pairs {tmp_path}/scores")
    assert compute_impostor_eer(test_directory, tmp_path / "scores") < 0.4


def test_compare_baselines_reports_three_systems(tiny_corpus, tmp_path):
    options = [f"--opt={option}" for name in ("xvector", "ivector_hmm") for option in TINY_SETTINGS[name]]
    output = run_script(
        "steps/compare_baselines.py", tiny_corpus, tmp_path, "--nj", 1, "--table", tmp_path / "t.md", *options
    )
    assert "EER TC-IC %" in output and "EER TC-TW %" in output
    for name, row in (("xvector", "x-vector"), ("ivector_hmm", "i-vector/HMM"), ("gmm_hmm", "GMM-HMM")):
        (fields,) = (line.split(" | ") for line in (tmp_path / "t.md").open() if line.startswith(f"| {row} "))
        assert (
            fields[3]
            == f"{100 * compute_impostor_eer(tiny_corpus / 'eval_test', tmp_path / name / 'scores/eval.scores'):.2f}"
        )
    error_output = run_script(
        "steps/extract_xvectors.py", tiny_corpus / "train", tmp_path / "gmm_hmm", expected_status=1
    )
    assert "no xvector scorer" in error_output
