"""End-to-end recipe tests of the vector systems on synthetic speech."""

from dataclasses import replace

import numpy as np
import pytest

from sayso.core.arrays import Ragged
from sayso.corpus.synthetic import generate_corpus
from sayso.evaluation.metrics import compute_eer
from sayso.features.embedding import extract_onnx_embeddings
from sayso.features.frontend import Mfcc
from sayso.features.vad import detect_speech
from sayso.io.audio import read_audio, resample_audio
from sayso.io.data.directory import read_data_dir
from sayso.io.kaldi.archive import write_archive
from sayso.scorers.batch import Batch, RecordingStreams, ScorerContext
from sayso.scorers.quality import QualityScorer
from sayso.scorers.speaker import vector
from sayso.system.trained import System
from support.onnx_models import write_embedding_model
from support.runs import TINY_CORPUS_SIZE, RecipeRun, assert_same_scores


@pytest.fixture(scope="module")
def free_text_corpus(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("free") / "data"
    sizes = {"train_speakers": 20, "dev_speakers": 16, "eval_speakers": 16, "train_repetitions": 4, "enrollment": 4}
    generate_corpus(data_directory, replace(TINY_CORPUS_SIZE, free_text=True, seconds=6, **sizes))
    return data_directory


def compute_eval_eer(run):
    is_target = read_data_dir(run.data_directory / "eval_test").load_trials().target
    scores = np.array(list(run.read_scores().values()))
    return compute_eer(scores[is_target], scores[~is_target])


def write_system_file(directory, name, front_end, scorer):
    path = directory / f"{name}.yaml"
    path.write_text(f"features:\n  custom: {front_end}\nscorers:\n  only: {{features: custom, {scorer}}}\n")
    return str(path)


def test_ivector_system_uses_alignment_and_limits_rank(tiny_corpus, tmp_path):
    run = RecipeRun(tiny_corpus, tmp_path, "ivector_hmm")
    run.run_in_process("--stop-stage", 4, "--sets", "eval")
    scorer = System.from_directory(run.output_directory).scorers["ivector"]
    assert scorer.encoder.background.is_aligned and scorer.encoder.extractor.rank == 48 // 4
    assert len(scorer.backend.phrase_means) == 2
    assert compute_eval_eer(run) < 0.35  # random scores give 0.5; the training set is very small


def test_ivector_system_uses_gmm_without_fixed_phrases(free_text_corpus, tmp_path):
    run = RecipeRun(free_text_corpus, tmp_path, "ivector_hmm")
    run.run_in_process("--stop-stage", 4, "--sets", "eval")
    assert not System.from_directory(run.output_directory).scorers["ivector"].encoder.background.is_aligned
    assert compute_eval_eer(run) < 0.35  # random scores give 0.5; the training set is very small


def test_text_independent_system_verifies_speakers_with_embedding_model(free_text_corpus, tmp_path):
    run = RecipeRun(free_text_corpus, tmp_path, "text_independent")
    run.run_in_process("--stop-stage", 5, "--embedding-model", write_embedding_model(tmp_path / "tiny.onnx"))
    assert {"embedding.score", "embedding.agreement"} < {
        column.name for column in System.from_directory(run.output_directory).score_specs
    }
    assert compute_eval_eer(run) < 0.2


def test_vector_archive_gives_same_scores_as_onnx_model(tiny_copy, tmp_path):
    model = write_embedding_model(tmp_path / "tiny.onnx")
    for split_name in ("train", "eval_enroll", "eval_test"):
        audio = read_data_dir(tiny_copy / split_name).audio
        vectors = extract_onnx_embeddings(
            model,
            [resample_audio(read_audio(source).samples, TINY_CORPUS_SIZE.rate, 16000) for source in audio.values()],
        )
        write_archive(
            tiny_copy / split_name / "xvector.ark", zip(audio, vectors), tiny_copy / split_name / "xvector.scp"
        )
    runs = [
        RecipeRun(tiny_copy, tmp_path / "exp", write_system_file(tmp_path, name, front_end, "type: embedding"))
        for name, front_end in [("stored", "{kind: archive}"), ("computed", f"{{kind: onnx, model: {model}}}")]
    ]
    for run in runs:
        run.run_in_process("--stop-stage", 4, "--sets", "eval")
    assert_same_scores(runs[0].read_scores(), runs[1].read_scores(), 1e-4)
    assert np.std(list(runs[0].read_scores().values())) > 0.1


def test_train_backend_respects_max_training_elements(tiny_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(vector, "MAX_TRAINING_ELEMENTS", 21 * 2 * 13)  # 21 vectors from 2 Gaussians of 13 dimensions
    shapes, original_fit = [], vector.VectorBackend.fit
    monkeypatch.setattr(vector.VectorBackend, "fit", lambda *args: shapes.append(args[1].shape) or original_fit(*args))
    system = write_system_file(tmp_path, "small", "{kind: mfcc}", "type: supervector, gaussians: 2")
    RecipeRun(tiny_corpus, tmp_path / "exp", system).run_in_process("--stop-stage", 2, "--sets", "eval")
    assert shapes == [(21, 26)]


def test_embedding_scorer_rejects_spectral_front_end(tiny_corpus, tmp_path):
    run = RecipeRun(
        tiny_corpus, tmp_path / "exp", write_system_file(tmp_path, "wrong", "{kind: mfcc}", "type: embedding")
    )
    assert "kind onnx or archive" in run.run_in_process("--stop-stage", 2, "--sets", "eval", expected_status=1)


@pytest.mark.parametrize("gain", [0, -15])
def test_range_vad_and_quality_measures_are_gain_invariant(gain):
    front_end = Mfcc(cepstra=1, vad="range", vad_fraction=0.25)
    levels = np.repeat([10, 11.9, 12.1, 18], [40, 20, 10, 30])  # the threshold is 10 + 0.25 * (18 - 10) = 12
    static_features = Ragged.from_arrays([(levels + gain).astype(np.float32)[:, None]])
    is_speech = detect_speech(static_features, front_end)
    np.testing.assert_array_equal(is_speech.data, levels > 12)

    recordings = RecordingStreams(1, {"custom": static_features, "custom.vad": is_speech}.__getitem__)
    quality = QualityScorer("custom")
    statistics = quality.observe(Batch.from_recordings(ScorerContext({"custom": front_end}), recordings))
    np.testing.assert_allclose(statistics.data, [[np.log(1 + 40), 8]], atol=1e-5)
    np.testing.assert_allclose(
        quality.enroll(Ragged.from_concatenation([statistics] * 3), ""), [[np.log(3 * 41)]], atol=1e-5
    )
