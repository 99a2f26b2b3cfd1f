import numpy as np
import pytest

from sayso.features.trim import remove_digital_silence, trim_low_energy_audio

SAMPLE_RATE = 8000


def make_noise(seconds, amplitude, seed=0):
    return amplitude * np.random.default_rng(seed).normal(size=round(seconds * SAMPLE_RATE)).astype(np.float32)


@pytest.mark.parametrize("noise_amplitude", [1e-4, 1e-2])
def test_trim_removes_background_outside_speech_margin(noise_amplitude):
    first_burst = make_noise(0.3, 0.2, 1)
    second_burst = make_noise(0.4, 0.05, 2)
    background = make_noise(2, noise_amplitude)
    trimmed = trim_low_energy_audio(
        np.concatenate([background, first_burst, background, second_burst, background]), SAMPLE_RATE, 200
    )
    assert len(trimmed) / SAMPLE_RATE == pytest.approx(0.7 + 4 * 0.2, abs=0.1)
    assert np.isin(first_burst, trimmed).all() and np.isin(second_burst, trimmed).all()


@pytest.mark.parametrize(
    "samples", [make_noise(1, 0.1), make_noise(0.02, 0.1), np.zeros(4000, np.float32), make_noise(0, 1)]
)
def test_trim_returns_input_without_removable_blocks_unchanged(samples):
    assert (
        trim_low_energy_audio(remove_digital_silence(samples, SAMPLE_RATE), SAMPLE_RATE, 200).tolist()
        == samples.tolist()
    )


def test_remove_digital_silence_removes_zero_and_constant_blocks():
    signal = make_noise(0.5, 0.1)
    padded = np.concatenate([np.zeros(800), signal, np.full(1600, 8 / 32768), signal])
    assert remove_digital_silence(padded, SAMPLE_RATE).tolist() == 2 * signal.tolist()
