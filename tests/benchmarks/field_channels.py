"""Simulated channels for evaluating a bundle. Each is a function of 16 kHz samples and a random generator."""

import io
from functools import cache

import numpy as np
import soundfile
import soxr
from scipy import signal

from sayso.corpus.synthetic.sounds import synthesize_non_speech

SAMPLE_RATE = 16000


def make_codec_channel(codec_sample_rate, **codec_options):
    """Return a channel that encodes and decodes audio. The output is 16 kHz, so the rate does not reveal the codec."""

    def apply_codec(audio, rng):
        buffer = io.BytesIO()
        soundfile.write(
            buffer, soxr.resample(audio, SAMPLE_RATE, codec_sample_rate).clip(-1, 1), codec_sample_rate, **codec_options
        )
        buffer.seek(0)
        return soxr.resample(soundfile.read(buffer, dtype="float32")[0], codec_sample_rate, SAMPLE_RATE)

    return apply_codec


def make_noise_channel(noise_samples, snr_db):
    def add_noise(audio, rng):
        noise = noise_samples.take(rng.integers(len(noise_samples)) + np.arange(len(audio)), mode="wrap")
        return audio + noise * audio.std() / noise.std() * 10 ** (-snr_db / 20)

    return add_noise


def pass_through(audio, rng):
    return audio


def add_white_noise(audio, rng):
    return audio + rng.standard_normal(len(audio)) * audio.std() * 10 ** (-15 / 20)


def apply_clipping(audio, rng):
    return (4 * audio / np.abs(audio).max()).clip(-1, 1)


def prepend_beep(audio, rng):
    return np.concatenate([np.sin(2 * np.pi * 1000 * np.arange(4800) / SAMPLE_RATE) * np.abs(audio).max() / 2, audio])


def apply_reverberation(audio, rng):
    return signal.fftconvolve(audio, make_hall_impulse_response())[: len(audio) + SAMPLE_RATE // 5]


@cache
def make_hall_impulse_response():
    """Return an impulse response with a direct-to-reverberant ratio of 0 dB and an RT60 of 1 s."""
    tail = np.random.default_rng(1).standard_normal(SAMPLE_RATE) * 10 ** (-3 * np.arange(SAMPLE_RATE) / SAMPLE_RATE)
    return np.append(1, tail[1:] / np.linalg.norm(tail))


def make_peak_normalized_channel(channel):
    def apply_and_normalize(audio, rng):
        output = channel(audio, rng)
        return output * np.abs(audio).max() / np.abs(output).max()

    return apply_and_normalize


def make_seen_channels():
    """Return {name: (enrollment channel, test channel)} for channel types that training simulates."""
    telephone = make_codec_channel(8000, format="WAV", subtype="ULAW")
    mp3 = make_codec_channel(16000, format="MP3", bitrate_mode="CONSTANT", compression_level=0.9)
    return {
        "clean": (pass_through, pass_through),
        "telephone": (telephone, telephone),
        "telephone attempt": (pass_through, telephone),
        "low-rate mp3": (mp3, mp3),
        "hiss at 15 dB": (add_white_noise, add_white_noise),
        "clipped": (apply_clipping, apply_clipping),
        "beep first": (prepend_beep, prepend_beep),
    }


def make_unseen_channels(noises):
    """Return channel pairs of types that training does not simulate. `noises` maps names to noise samples."""
    channels = {
        "GSM": make_codec_channel(8000, format="WAV", subtype="GSM610"),
        "lowest-rate Opus": make_codec_channel(16000, format="OGG", subtype="OPUS", compression_level=0.99),
        "synthetic music at 15 dB": make_noise_channel(synthesize_non_speech("band", 4, SAMPLE_RATE, 8), 15),
        **{f"{name} at 12 dB": make_noise_channel(samples, 12) for name, samples in noises.items()},
        "hall": apply_reverberation,
        "aliasing": lambda audio, rng: audio[::3].repeat(3),
        "half rectified": lambda audio, rng: np.where(audio > 0, audio, 0.3 * audio),
        "flutter": lambda audio, rng: audio * (1 + 0.7 * np.sin(2 * np.pi * 35 * np.arange(len(audio)) / SAMPLE_RATE)),
        "9% fast": lambda audio, rng: soxr.resample(audio, SAMPLE_RATE * 1.09, SAMPLE_RATE),
    }
    return {name: (make_peak_normalized_channel(channel),) * 2 for name, channel in channels.items()}


def make_padding_channels():
    def pad_with_noise(audio, rng):
        return np.insert(rng.standard_normal(2 * SAMPLE_RATE) * audio.std() / 20, SAMPLE_RATE, audio)

    def pad_with_zeros(audio, rng):
        return np.pad(audio, SAMPLE_RATE)

    return {
        "unpadded": (pass_through, pass_through),
        "zeros": (pad_with_zeros, pad_with_zeros),
        "hiss": (pad_with_noise, pad_with_noise),
    }
