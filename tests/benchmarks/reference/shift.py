"""The `shifted` condition. The random draws and their order are part of the protocol."""

from pathlib import Path

import numpy as np
import soundfile

from sayso.core.arrays import Floats

NOISE_SAMPLE_RATE = 16000


def load_noises(sample_rate: int) -> list[Floats]:
    paths = sorted(Path(__file__).with_name("noise").glob("*.flac"))
    spectra = [np.fft.rfft(soundfile.read(path)[0]) for path in paths]
    return [np.fft.irfft(spectrum[: len(spectrum) * sample_rate // NOISE_SAMPLE_RATE]) for spectrum in spectra]


def apply_channel_shift(audio: Floats, sample_rate: int, noises: list[Floats], rng: np.random.Generator) -> Floats:
    """Return `audio` with random reverberation, equalization, additive noise and gain applied."""
    times = np.arange(int(0.3 * sample_rate)) / sample_rate
    impulse_response = rng.standard_normal(len(times)) * 10 ** (-3 * times / rng.uniform(0.15, 0.45))
    impulse_response *= 10 ** (-rng.uniform(6, 15) / 20) / np.linalg.norm(impulse_response)
    impulse_response[0] = 1

    fft_size = 1 << (len(audio) + len(impulse_response)).bit_length()
    frequencies_hz = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    frequency_response = 10 ** (
        np.interp(np.log1p(frequencies_hz / 700), np.linspace(0, 2.6, 7), rng.uniform(-6, 6, 7)) / 20
    )
    frequency_response *= frequencies_hz / np.hypot(frequencies_hz, rng.uniform(40, 250))
    output = np.fft.irfft(np.fft.rfft(audio, fft_size) * np.fft.rfft(impulse_response, fft_size) * frequency_response)[
        : len(audio)
    ]

    noise_recording = noises[rng.integers(len(noises))]
    noise = noise_recording.take(rng.integers(len(noise_recording)) + np.arange(len(audio)), mode="wrap")
    output += noise * output.std() / noise.std() * 10 ** (-rng.uniform(15, 30) / 20)
    output *= audio.std() / (output.std() + 1e-12) * 10 ** (rng.uniform(-8, 8) / 20)
    return output / max(1.0, np.abs(output).max())
