"""Simulated recording channels. A channel applies the same effects to every recording."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from sayso.augmentation import transmission
from sayso.augmentation.augment import AugmentSettings, augment_audio
from sayso.augmentation.transmission import sample_log_uniform
from sayso.core.arrays import Floats
from sayso.io.audio import resample_audio

type ChannelFunction = Callable[[Floats, int], Floats]  # (samples, sample rate) -> samples

MIXED_EFFECTS = AugmentSettings(echo=0.25, tone=0.4, noise=0.45, transmission=0.6, min_snr_db=8, max_snr_db=30)
NO_EFFECTS = AugmentSettings(echo=0, tone=0, noise=0)
TRANSMISSION_ONLY = replace(NO_EFFECTS, transmission=1)
TRANSMISSION_ONLY_PROBABILITY = 0.3  # reverberation or noise would mask the empty bands of a transmission channel
PADDING_OR_BEEP_PROBABILITY = 0.12  # of extra audio before or after each recording


@dataclass(frozen=True)
class RandomChannel:
    """A seeded combination of room, device, noise and transmission effects.

    The fusion and the channel mismatch detector are trained on these channels.
    """

    seed: int

    def __call__(self, samples: Floats, rate: int) -> Floats:
        rng = np.random.default_rng([self.seed, 1])
        settings = TRANSMISSION_ONLY if rng.random() < TRANSMISSION_ONLY_PROBABILITY else MIXED_EFFECTS
        if rng.random() < PADDING_OR_BEEP_PROBABILITY:
            samples = (_add_padding if rng.random() < 0.7 else _prepend_beep)(samples, rate, rng)
        return augment_audio(samples, rate, np.random.default_rng([self.seed, 2]), settings)


def apply_identity_channel(samples: Floats, rate: int) -> Floats:
    return samples


def apply_telephone_channel(samples: Floats, rate: int) -> Floats:
    """Return `samples` band-limited to about 3.4 kHz and quantized to 8-bit mu-law."""
    narrowband = resample_audio(resample_audio(samples, rate, 7200), 7200, rate)
    levels = np.rint(127 * np.log1p(255 * np.abs(narrowband)) / np.log(256))
    return np.copysign(np.expm1(levels * np.float32(np.log(256) / 127)) / 255, narrowband).astype(np.float32)


def apply_codec_channel(samples: Floats, rate: int) -> Floats:
    return transmission.apply_transform_codec(samples, rate, np.random.default_rng(0)).astype(np.float32)


def apply_clipping_channel(samples: Floats, rate: int) -> Floats:
    return (samples * np.float32(5 / (np.abs(samples).max() or 1))).clip(-1, 1)


def apply_noise_channel(samples: Floats, rate: int) -> Floats:
    return augment_audio(
        samples, rate, np.random.default_rng(1), replace(NO_EFFECTS, noise=1, min_snr_db=12, max_snr_db=12)
    )


def apply_reverberant_channel(samples: Floats, rate: int) -> Floats:
    return augment_audio(samples, rate, np.random.default_rng(2), replace(NO_EFFECTS, echo=1, tone=1))


def apply_beep_and_padding_channel(samples: Floats, rate: int) -> Floats:
    rng = np.random.default_rng(3)
    return _add_padding(_prepend_beep(samples, rate, rng), rate, rng)


# Report row name -> (enrollment channel, test channel).
NAMED_CHANNEL_PAIRS: dict[str, tuple[ChannelFunction, ChannelFunction]] = {
    "as recorded": (apply_identity_channel, apply_identity_channel),
    "telephone": (apply_telephone_channel, apply_telephone_channel),
    "telephone attempt": (apply_identity_channel, apply_telephone_channel),
    "low-rate codec": (apply_codec_channel, apply_codec_channel),
    "overloaded": (apply_clipping_channel, apply_clipping_channel),
    "noise at 12 dB": (apply_noise_channel, apply_noise_channel),
    "room and microphone": (apply_reverberant_channel, apply_reverberant_channel),
    "beep and padding": (apply_beep_and_padding_channel, apply_beep_and_padding_channel),
}


def _add_padding(samples: Floats, rate: int, rng: Generator) -> Floats:
    """Return `samples` with up to 1.5 s of zeros or white noise on each side."""
    leading_count, trailing_count = (rng.uniform(0, 1.5, 2) * rate).astype(int)
    noise_std = samples.std() * sample_log_uniform(rng, 1e-3, 0.2) * (rng.random() < 0.6)
    padding = rng.standard_normal(leading_count + trailing_count, np.float32) * np.float32(noise_std)
    return np.insert(padding, leading_count, samples)


def _prepend_beep(samples: Floats, rate: int, rng: Generator) -> Floats:
    times = np.arange(int(rng.uniform(0.1, 0.6) * rate)) / rate
    beep = (
        np.sin(2 * np.pi * sample_log_uniform(rng, 300, rate / 4) * times) * np.abs(samples).max() * rng.uniform(0.1, 1)
    )
    return np.concatenate([beep, samples], dtype=np.float32)
