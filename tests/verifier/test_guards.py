"""Tests of the verifier's limits and input checks. Each input triggers only the check under test."""

from unittest import mock

import numpy as np
import pytest
import soundfile

from sayso import SaysoError, Verifier, export
from sayso.decision.policy import DecisionPolicy
from sayso.io.audio import read_audio
from sayso.system.trained import FLOOR_SCORE
from support.runs import RecipeRun
from support.trees import read_text_table, write_text_table

SAMPLE_RATE = 8000


@pytest.fixture
def user(verifier, speakers):
    speakers.enroll_users(verifier, speakers.users[:1])
    return speakers.users[0]


@pytest.fixture
def target_samples(speakers):
    return read_audio(speakers.get_test_paths(speakers.users[0], "TC")[0]).samples


@pytest.fixture(scope="module")
def free_speech_bundle(tiny_corpus, tmp_path_factory):
    """Return a bundle that reads the second audio channel and removes digital silence."""
    run = RecipeRun(tiny_corpus, tmp_path_factory.mktemp("exp"), "gmm_ubm_mfcc")
    run.run_in_process("--stop-stage", 5, "--opt", "audio.channel=1", "audio.drop_digital_silence=true")
    return export(run.output_directory, run.experiment_root / "bundle")


def test_verify_treats_threshold_as_inclusive(verifier, user, target_samples):
    score = verifier.verify(user, target_samples, rate=SAMPLE_RATE).score
    assert verifier.verify(user, target_samples, rate=SAMPLE_RATE, threshold=score)
    assert not verifier.verify(user, target_samples, rate=SAMPLE_RATE, threshold=np.nextafter(score, np.inf))


@pytest.mark.parametrize("score", [np.inf, np.nan])
def test_verify_rejects_non_finite_score_at_any_threshold(verifier, user, target_samples, score):
    scorer = type(verifier.bundle.system.scorers["gmm_hmm"])
    with mock.patch.object(scorer, "score", return_value=np.array([[score]])):
        verdict = verifier.verify(user, target_samples, rate=SAMPLE_RATE, threshold=-1000)
    assert (verdict.accepted, verdict.score, verdict.reason) == (False, FLOOR_SCORE, "unusable_audio")


def test_verify_rejects_on_nan_margin(verifier, user, target_samples):
    assert verifier.verify(user, target_samples, rate=SAMPLE_RATE, threshold=-50)
    with mock.patch.object(DecisionPolicy, "_compute_margins", return_value=np.array([np.nan])):
        assert not verifier.verify(user, target_samples, rate=SAMPLE_RATE, threshold=-50)


@pytest.mark.parametrize("channel_count", [0, 8])
def test_export_warns_without_fitted_mismatch_detector(tiny_corpus, tmp_path, caplog, channel_count):
    run = RecipeRun(tiny_corpus, tmp_path, "gmm_ubm_mfcc")
    run.run_in_process("--stop-stage", 5, "--opt", f"channels.random={channel_count}")
    export(run.output_directory, tmp_path / "bundle")
    assert ("no fitted guard" in caplog.text) == (channel_count == 0)


def test_mismatch_detector_is_fitted_despite_unusable_recording_in_every_model(tiny_copy, tmp_path):
    soundfile.write(silent_path := tmp_path / "silent.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    first_utterances = [
        utterance_list.split()[0] for utterance_list in read_text_table(tiny_copy / "dev_enroll/model2utt").values()
    ]
    for split_name, utterance_ids in (
        ("dev_enroll", first_utterances),
        ("dev_test", list(read_text_table(tiny_copy / "dev_test/wav.scp"))[::3]),
    ):
        path = tiny_copy / split_name / "wav.scp"
        write_text_table(path, read_text_table(path) | dict.fromkeys(utterance_ids, str(silent_path)))
    run = RecipeRun(tiny_copy, tmp_path, "gmm_ubm_mfcc")
    run.run_in_process("--stop-stage", 5)
    assert export(run.output_directory, tmp_path / "bundle").policy.mismatch_detector is not None


def test_verify_clamps_score_to_floor(verifier, user, target_samples):
    with mock.patch.object(type(verifier.bundle.system.scorers["gmm_hmm"]), "score", return_value=np.array([[-1e6]])):
        assert verifier.verify(user, target_samples, rate=SAMPLE_RATE).score == FLOOR_SCORE


@pytest.mark.parametrize("recording_count", [0, 101])
def test_enroll_requires_1_to_100_recordings(verifier, speakers, target_samples, recording_count):
    with pytest.raises(SaysoError, match="1 to 100 recordings"):
        verifier.enroll(
            "new", [target_samples] * recording_count, speakers.get_phrase(speakers.users[0]), rate=SAMPLE_RATE
        )


def test_verify_raises_on_recording_over_600_seconds(verifier, user, tmp_path):
    samples = np.zeros(601 * SAMPLE_RATE, np.int16)
    soundfile.write(tmp_path / "long.wav", samples, SAMPLE_RATE)
    for recording in (tmp_path / "long.wav", samples):
        with pytest.raises(SaysoError, match="limit of 600"):
            verifier.verify(user, recording, rate=SAMPLE_RATE)


def test_verify_rescales_out_of_range_floats_without_clipping(verifier, user, target_samples):
    upsampled = np.repeat(target_samples / np.abs(target_samples).max(), 2)  # resampling clips
    unit_gain_score, high_gain_score = (
        verifier.verify(user, gain * upsampled, rate=2 * SAMPLE_RATE).score for gain in (1, 32768)
    )
    assert high_gain_score == pytest.approx(unit_gain_score, abs=1e-3)


def test_verifier_applies_audio_settings_of_system(free_speech_bundle, speakers, target_samples, tmp_path):
    user = speakers.users[0]
    verifier = speakers.enroll_users(Verifier(free_speech_bundle, tmp_path), [user])
    expected_score = verifier.verify(user, target_samples, rate=SAMPLE_RATE).score
    for samples in (np.column_stack([target_samples[::-1], target_samples]), np.pad(target_samples, (SAMPLE_RATE, 0))):
        assert verifier.verify(user, samples, rate=SAMPLE_RATE).score == pytest.approx(expected_score, abs=1e-3)


def test_bundle_settings_retrain_identical_system_from_any_directory(free_speech_bundle, tiny_corpus, tmp_path):
    run = RecipeRun(tiny_corpus, tmp_path, str(free_speech_bundle.folder / "settings.yaml"))
    run.run_in_process("--stop-stage", 5)
    assert export(run.output_directory, tmp_path / "bundle").identity == free_speech_bundle.identity


def test_enroll_warns_of_phrase_on_text_independent_bundle(free_speech_bundle, target_samples, tmp_path, caplog):
    Verifier(free_speech_bundle, tmp_path).enroll("new", [target_samples], "open up", rate=SAMPLE_RATE)
    assert "will not be checked" in caplog.text
