"""Audio handling of the default systems: zero padding, and features too large to store."""

import numpy as np
import pytest

from sayso.features.speech_detector import SpeechDetector
from sayso.io.audio import read_audio, write_wav
from sayso.io.kaldi.archive import read_script
from sayso.io.tables import read_table, write_table
from sayso.recipe.stages import features
from sayso.recipe.storage.audio import SPEECH_ODDS_STREAM
from sayso.system.trained import System
from support.runs import RecipeRun, assert_same_scores

FLAGS = ("--stop-stage", 5)


@pytest.fixture(scope="module", params=["text_dependent", "text_independent"])
def baseline_run(request, tiny_corpus, tmp_path_factory):
    run = RecipeRun(tiny_corpus, tmp_path_factory.mktemp("plain"), request.param)
    run.run_in_process(*FLAGS)
    return run


def rewrite_audio(directory, output_directory, transform):
    paths = read_table(directory / "wav.scp")
    for utterance, path in paths.items():
        audio = read_audio(path)
        paths[utterance] = str(output_directory / f"{utterance}.wav")
        write_wav(paths[utterance], transform(audio.samples), audio.sample_rate)
    write_table(directory / "wav.scp", paths)


def test_recomputed_features_produce_same_scores(baseline_run, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MAX_STORED_BYTES", 1e5)
    run = RecipeRun(baseline_run.data_directory, tmp_path, baseline_run.system)
    run.run_in_process("--stop-stage", 2)
    with monkeypatch.context() as patch:
        patch.delattr(SpeechDetector, "compute_log_odds")  # its stage 1 output is always stored
        run.run_in_process("--stage", 3, "--stop-stage", 4)
    run.run_in_process("--stage", 5, *FLAGS)
    limited_streams, all_streams = (
        {path.stem for path in recipe_run.output_directory.glob("feats/eval_enroll/*.scp")}
        for recipe_run in (run, baseline_run)
    )
    assert len(limited_streams - {SPEECH_ODDS_STREAM}) <= 2 < len(all_streams - {SPEECH_ODDS_STREAM})
    assert_same_scores(run.read_scores(), baseline_run.read_scores(), 1e-3)


def test_stored_speech_odds_match_detector_output(baseline_run):
    settings = System.from_directory(baseline_run.output_directory).settings.audio
    paths = read_table(baseline_run.data_directory / "eval_test" / "wav.scp")
    stored_odds = dict(read_script(baseline_run.output_directory / "feats" / "eval_test" / f"{SPEECH_ODDS_STREAM}.scp"))
    for utterance, path in paths.items():
        audio = read_audio(path)
        np.testing.assert_allclose(
            stored_odds[utterance], settings.compute_speech_log_odds(audio.samples, audio.sample_rate), atol=1e-4
        )


def test_zero_padding_preserves_scores(baseline_run, tiny_copy, tmp_path):
    for split_name in ("eval_enroll", "eval_test"):
        rewrite_audio(tiny_copy / split_name, tmp_path, lambda samples: np.pad(samples, (8000, 0)))
    run = RecipeRun(tiny_copy, tmp_path / "exp", baseline_run.system)
    run.run_in_process(*FLAGS)
    assert_same_scores(run.read_scores(), baseline_run.read_scores(), 1e-3)
