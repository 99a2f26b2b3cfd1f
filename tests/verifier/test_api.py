import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sayso import SaysoError, Verifier
from sayso.corpus.synthetic.sounds import synthesize_non_speech
from sayso.io.audio import read_audio, resample_audio, write_wav


@pytest.fixture
def user(verifier, speakers):
    speakers.enroll_users(verifier, speakers.users[:1])
    return speakers.users[0]


def test_verify_returns_rejection_reason(verifier, speakers):
    speakers.enroll_users(verifier)
    for trial_type, expected_reason in [("TC", None), ("TW", "phrase"), ("IC", "voice")]:
        threshold_options = {} if expected_reason else {"false_accept_rate": 0.4}
        verdicts = [
            verifier.verify(user, path, **threshold_options)
            for user in speakers.users
            for path in speakers.get_test_paths(user, trial_type)
        ]
        assert np.mean([verdict.reason == expected_reason for verdict in verdicts]) > 0.7, trial_type
        assert all(bool(verdict) == verdict.accepted == (verdict.reason is None) for verdict in verdicts)


def test_threshold_meets_false_accept_rate_on_dev(verifier, user, speakers, finished_run):
    trial_rows = [
        line.split() for line in (finished_run.data_directory / "dev_test" / "trials").read_text().splitlines()
    ]
    scores, recording = finished_run.read_scores("dev"), speakers.get_enrollment_paths(user)[0]
    thresholds = {rate: verifier.verify(user, recording, false_accept_rate=rate).threshold for rate in (0.01, 0.2, 0.5)}
    assert verifier.verify(user, recording).threshold == thresholds[0.01] > thresholds[0.2] > thresholds[0.5]
    for trial_type in ("TW", "IC"):
        nontarget_scores = np.array(
            [scores[model, test] for model, test, _, label in trial_rows if label == trial_type]
        )
        assert all((nontarget_scores >= threshold).mean() <= rate for rate, threshold in thresholds.items())


@pytest.mark.parametrize(
    ("threshold_options", "message"),
    [
        ({"false_accept_rate": 1e-6}, "too small to estimate"),
        ({"false_accept_rate": 1}, "fraction"),
        ({"false_accept_rate": float("nan")}, "fraction"),
        ({"threshold": float("nan")}, "finite"),
        ({"threshold": 0, "false_accept_rate": 0.1}, "not both"),
    ],
)
def test_verify_raises_on_invalid_threshold_options(verifier, user, speakers, threshold_options, message):
    with pytest.raises(SaysoError, match=message):
        verifier.verify(user, speakers.get_enrollment_paths(user)[0], **threshold_options)


def test_verify_scores_arrays_and_files_equally(verifier, user, speakers, tmp_path):
    path = speakers.get_test_paths(user, "TC")[0]
    expected_score = verifier.verify(user, path).score
    for dtype in ("int16", "int32", "float32", "float64"):
        samples, rate = soundfile.read(path, dtype=dtype)
        for array in (samples, np.column_stack([samples, samples])):
            assert verifier.verify(user, array, rate=rate).score == pytest.approx(expected_score, abs=1e-4)
    write_wav(tmp_path / "resampled.wav", resample_audio(samples, rate, 44100), 44100)
    resampled = read_audio(tmp_path / "resampled.wav").samples
    assert verifier.verify(user, resampled, rate=44100) == verifier.verify(user, tmp_path / "resampled.wav")
    verifier.enroll(
        "arrays",
        [soundfile.read(enrollment_path)[0] for enrollment_path in speakers.get_enrollment_paths(user)],
        speakers.get_phrase(user),
        rate=rate,
    )
    assert verifier.verify("arrays", path).score == pytest.approx(expected_score, abs=1e-4)


@pytest.mark.parametrize(
    ("recording", "rate", "message"),
    [
        (np.zeros(8000), None, "sample rate"),
        (np.zeros(8000), 16, "sample rate"),
        (np.zeros((20, 8000)), 8000, "samples, channels"),
        (np.zeros(8000, np.int64), 8000, "int64"),
        (np.full(8000, np.nan), 8000, "NaN"),
        (np.broadcast_to(0.0, 8000 * 7200), 8000, "exceeds the limit"),
        ([0.0, 0.1], 8000, "or a NumPy array, got list"),
    ],
)
def test_verify_raises_on_malformed_recording(verifier, user, recording, rate, message):
    with pytest.raises(SaysoError, match=message):
        verifier.verify(user, recording, rate=rate)


@pytest.mark.parametrize("seconds", [0, 0.01, 0.1, 1])
@pytest.mark.parametrize("level", [0, 0.5])
def test_verify_returns_floor_score_for_silence(verifier, user, seconds, level):
    verdict = verifier.verify(user, np.full(int(8000 * seconds), float(level)), rate=8000, threshold=-1000)
    assert (verdict.accepted, verdict.score, verdict.reason) == (False, -100, "unusable_audio")


def test_enroll_reports_each_invalid_recording_and_stores_nothing(verifier, speakers, tmp_path):
    user = speakers.users[0]
    valid_path = speakers.get_enrollment_paths(user)[0]
    invalid_recordings = {
        "silent": np.zeros(8000),
        "too short": read_audio(valid_path).samples[3000:4200],
        "no speech": synthesize_non_speech("chords", 1, 8000),
    }
    for name, samples in invalid_recordings.items():
        write_wav(tmp_path / f"{name}.wav", samples, 8000)
    with pytest.raises(SaysoError) as error_info:
        verifier.enroll(
            user, [valid_path, *(tmp_path / f"{name}.wav" for name in invalid_recordings)], speakers.get_phrase(user)
        )
    assert all(f"{name}.wav: {name}" in str(error_info.value) for name in invalid_recordings)
    assert valid_path not in str(error_info.value) and user not in verifier.store


def test_enroll_requires_and_normalizes_phrase(verifier, speakers):
    user = speakers.users[0]
    recordings, phrase = speakers.get_enrollment_paths(user), speakers.get_phrase(user)
    for input_phrase, message in [
        (None, "--phrase"),
        ("...", "--phrase"),
        (f"{phrase} zzz", "not in the lexicon: .*zzz"),
    ]:
        with pytest.raises(SaysoError, match=message):
            verifier.enroll(user, recordings, input_phrase)
    with pytest.raises(SaysoError, match="too short for the phrase"):
        verifier.enroll(user, recordings, " ".join([phrase] * 20))
    with pytest.raises(SaysoError, match="a list"):
        verifier.enroll(user, recordings[0], phrase)
    assert verifier.enroll(user, recordings, f" {phrase.title()}! ").phrase == phrase


def test_verify_raises_on_enrollment_of_other_bundle(verifier, user, speakers):
    other_verifier = Verifier(Path(__file__).parent / "format_2/gmm_hmm/bundle", verifier.store)
    with pytest.raises(SaysoError, match=re.escape(f"another bundle ({verifier.bundle.identity[:8]})")):
        other_verifier.verify(user, speakers.get_enrollment_paths(user)[0], threshold=0)
