import numpy as np
import pytest

from sayso.augmentation.augment import AugmentSettings, augment_audio
from sayso.corpus.synthetic.sounds import SOUND_GENERATORS, synthesize_non_speech
from sayso.features.speech_detector import DETECTOR_SAMPLE_RATE, compute_speech_evidence, load_detector
from sayso.features.trim import remove_non_speech_sounds
from sayso.io.audio import read_audio, resample_audio
from sayso.training.speech_detector import train_speech_detector


@pytest.fixture(scope="module")
def speech_recordings(tiny_corpus):
    return [read_audio(path).samples for path in sorted(tiny_corpus.glob("wav/*/*.wav"))]


def is_speech(samples, rate, detector=None):
    detector = detector or load_detector()
    return detector.contains_speech(detector.compute_log_odds(samples, rate))


@pytest.mark.parametrize("sound_type", SOUND_GENERATORS)
def test_detector_rejects_non_speech(sound_type):
    recordings = [
        (synthesize_non_speech(sound_type, seed, rate, 1 + seed % 3), rate)
        for seed in range(100, 106)
        for rate in (8000, 16000)
    ]
    assert sum(is_speech(*recording) for recording in recordings) <= (
        2 if sound_type in ("vibrato melody", "band") else 0
    )


@pytest.mark.parametrize("rate", [8000, 11025, 48000])
@pytest.mark.parametrize("gain", [1, 0.003])
def test_detector_accepts_speech_at_any_sample_rate_and_gain(speech_recordings, rate, gain):
    assert all(
        is_speech(resample_audio(samples * np.float32(gain), 8000, rate), rate) for samples in speech_recordings[::4]
    )


def test_detector_accepts_augmented_speech(speech_recordings):
    rng, settings = np.random.default_rng(0), AugmentSettings(min_snr_db=12, transmission=0.5)
    assert (
        np.mean([is_speech(augment_audio(samples, 8000, rng, settings), 8000) for samples in speech_recordings]) > 0.9
    )


def test_detector_detects_speech_at_end_of_long_recording(speech_recordings):
    silence = np.zeros(70 * 8000, np.float32)
    assert is_speech(np.concatenate([silence, speech_recordings[0]]), 8000)
    assert not is_speech(silence, 8000)


@pytest.mark.parametrize("length", [0, 100, 250])
def test_detector_rejects_very_short_input(speech_recordings, length):
    assert not is_speech(speech_recordings[0][4000 : 4000 + length], 8000)


def test_speech_evidence_is_maximum_subarray_sum():
    assert compute_speech_evidence(np.array([-5, 2, -1, 3, -9, 3.5])) == 4
    assert compute_speech_evidence(np.array([-1.0, -2])) == 0


@pytest.mark.parametrize("sound_type", ["tone", "dtmf", "chords", "white noise"])
def test_remove_non_speech_sounds_removes_adjacent_sound_and_preserves_speech(speech_recordings, sound_type):
    for seed, samples in enumerate(speech_recordings[:8]):
        concatenated = np.concatenate([sound := synthesize_non_speech(sound_type, 2 * seed, 8000, 0.5), samples])
        trimmed = remove_non_speech_sounds(concatenated, 8000, load_detector().compute_log_odds(concatenated, 8000))
        assert np.isin(sound[sound != 0], trimmed).mean() < 0.35
        assert np.square(trimmed[np.isin(trimmed, samples)]).sum() > 0.99 * np.square(samples).sum()


def test_trained_detector_separates_speech_from_non_speech(speech_recordings):
    def generate_non_speech(seconds, rng):
        return synthesize_non_speech(
            rng.choice(["tone", "modulated noise", "melody"]), rng.integers(1000), DETECTOR_SAMPLE_RATE, seconds
        )

    rng = np.random.default_rng(0)
    detector = train_speech_detector(speech_recordings[:80], generate_non_speech, 100, rng)
    evidence = [
        [compute_speech_evidence(detector.compute_log_odds(samples, DETECTOR_SAMPLE_RATE)) for samples in recordings]
        for recordings in (speech_recordings[80:], [generate_non_speech(1, rng) for _ in range(30)])
    ]
    assert np.median(evidence[0]) > 10 > np.quantile(evidence[1], 0.9)
