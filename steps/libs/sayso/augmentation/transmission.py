"""Transmission effects: band limiting, clipping, codecs and signal processing.

Each effect preserves the length and timing of its input. It draws its parameters independently of the audio, so one
seed represents one device for any recording.
"""

from collections.abc import Callable

import numpy as np
import scipy  # loads scipy.fft on first use
from numpy.random import Generator

from sayso.augmentation.filtering import apply_frequency_response
from sayso.core.arrays import Floats

type Effect = Callable[[Floats, int, Generator], Floats]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def apply_band_pass(samples: Floats, rate: int, rng: Generator) -> Floats:
    """Apply a random steep band-pass filter, which models telephones, resamplers and low-cost microphones."""
    high_cutoff_hz = sample_log_uniform(rng, min(2400, rate / 4), rate / 2)
    low_cutoff_hz = sample_log_uniform(rng, 80, 500) if rng.random() < 0.5 else 1
    order = 2 * round(sample_log_uniform(rng, 4, 60))
    return _apply_zero_phase_filter(
        samples,
        rate,
        lambda frequencies_hz: (
            _compute_butterworth_gain(frequencies_hz / high_cutoff_hz, order)
            * _compute_butterworth_gain(low_cutoff_hz / frequencies_hz, 8)
        ),
    )


def apply_band_stop(samples: Floats, rate: int, rng: Generator) -> Floats:
    center_hz, half_width_octaves = sample_log_uniform(rng, 300, 0.45 * rate), rng.uniform(0.05, 0.4)
    return _apply_zero_phase_filter(
        samples,
        rate,
        lambda frequencies_hz: (
            1 - _compute_butterworth_gain(np.abs(np.log2(frequencies_hz / center_hz)) / half_width_octaves, 8)
        ),
    )


def apply_clipping(samples: Floats, rate: int, rng: Generator) -> Floats:
    gain, is_hard_clipping = np.float32(sample_log_uniform(rng, 1.5, 12)), rng.random() < 0.6
    amplified = gain * _normalize_peak(samples)
    return amplified.clip(-1, 1) if is_hard_clipping else np.tanh(amplified)


def quantize_samples(samples: Floats, rate: int, rng: Generator) -> Floats:
    """Quantize `samples` to 8 to 128 magnitude levels, either uniformly or with companding as in a waveform codec."""
    level_count, exponent = np.float32(sample_log_uniform(rng, 8, 128)), np.float32(rng.choice([1, 0.5]))
    magnitudes = np.rint(np.abs(_normalize_peak(samples)) ** exponent * level_count) / level_count
    return np.copysign(magnitudes ** (1 / exponent), samples)


def apply_transform_codec(samples: Floats, rate: int, rng: Generator) -> Floats:
    """Simulate a low-bit-rate codec by quantizing the STFT of `samples`, which sets weak bins to zero."""
    step_scale, tilt = np.float32(sample_log_uniform(rng, 0.05, 0.8)), np.float32(rng.uniform(0, 0.5))

    def quantize_spectra(spectra: np.ndarray) -> np.ndarray:
        magnitudes = np.abs(spectra)
        level = magnitudes.mean(axis=1, keepdims=True) + 0.1 * magnitudes.mean() + 1e-9
        steps = 4 * step_scale * level * np.linspace(0.2, 2, spectra.shape[1], dtype=np.float32) ** tilt
        return (np.rint((spectra / steps).view(np.float32)).view(np.complex64)) * steps

    return _modify_stft(samples, rate, quantize_spectra)


def suppress_noise(samples: Floats, rate: int, rng: Generator) -> Floats:
    """Apply spectral subtraction, as in phones and browsers, including its dropouts and musical noise."""
    oversubtraction, min_gain = np.float32(rng.uniform(1, 4)), np.float32(sample_log_uniform(rng, 0.003, 0.2))

    def subtract_noise(spectra: np.ndarray) -> np.ndarray:
        magnitudes = np.abs(spectra) + 1e-9
        noise_spectrum = np.partition(magnitudes, len(magnitudes) // 4, axis=0)[len(magnitudes) // 4]
        return spectra * np.maximum(1 - oversubtraction * noise_spectrum / magnitudes, min_gain)

    return _modify_stft(samples, rate, subtract_noise)


def apply_dynamic_range_control(samples: Floats, rate: int, rng: Generator) -> Floats:
    """Apply either a compressor, which amplifies low-level blocks, or a noise gate, which attenuates them."""
    slope = rng.uniform(-0.8, -0.3) if rng.random() < 0.5 else rng.uniform(0.3, 1.5)
    block_length, knee = int(rate * sample_log_uniform(rng, 0.01, 0.08)), sample_log_uniform(rng, 0.03, 0.3)
    starts = np.arange(0, len(samples), block_length)
    peaks = np.maximum.reduceat(np.abs(_normalize_peak(samples)), starts)
    gains = (peaks.clip(knee / 10, 1) if slope < 0 else (peaks / knee).clip(1e-3, 1)) ** slope
    return samples * np.interp(np.arange(len(samples)), starts + block_length / 2, gains).astype(np.float32)


def add_tonal_interference(samples: Floats, rate: int, rng: Generator) -> Floats:
    """Add one to three stationary sinusoids to `samples`."""
    frequencies_hz = [sample_log_uniform(rng, 50, 0.45 * rate) for _ in range(rng.integers(1, 4))]
    amplitude = np.float32(samples.std() * sample_log_uniform(rng, 0.02, 0.3))
    cycles = np.outer(frequencies_hz, np.arange(len(samples)) / rate)
    return samples + amplitude * np.sin(2 * np.pi * (cycles - np.floor(cycles)).astype(np.float32)).sum(axis=0)


def simulate_packet_loss(samples: Floats, rate: int, rng: Generator) -> Floats:
    loss_rate, packet_length = rng.uniform(0.02, 0.15), rate // 50
    return samples * (rng.random(len(samples) // packet_length + 1) > loss_rate).repeat(packet_length)[: len(samples)]


# Relative selection probabilities, in signal chain order.
EFFECT_WEIGHTS: dict[Effect, float] = {
    add_tonal_interference: 1,
    apply_clipping: 2,
    suppress_noise: 1,
    apply_dynamic_range_control: 1,
    apply_band_stop: 0.5,
    apply_transform_codec: 2,
    quantize_samples: 1,
    apply_band_pass: 5,
    simulate_packet_loss: 0.5,
}


def simulate_transmission(samples: Floats, rate: int, rng: Generator) -> Floats:
    """Apply one to three random effects from EFFECT_WEIGHTS to `samples`."""
    effects, weights = list(EFFECT_WEIGHTS), np.array(list(EFFECT_WEIGHTS.values()))
    effect_count = rng.choice([1, 2, 3], p=[0.5, 0.35, 0.15])
    effect_indices = np.sort(rng.choice(len(effects), effect_count, replace=False, p=weights / weights.sum()))
    for index, effect_rng in zip(effect_indices, rng.spawn(int(effect_count))):
        samples = effects[index](samples, rate, effect_rng).astype(np.float32, copy=False)
    return samples


def _normalize_peak(samples: Floats) -> Floats:
    return samples / (np.abs(samples).max() + np.float32(1e-20))


def _compute_butterworth_gain(frequency_ratio: Floats, order: int) -> Floats:
    """Return the Butterworth low-pass gain at `frequency_ratio` times the cutoff frequency."""
    return 1 / np.sqrt(1 + np.exp((order * np.log(frequency_ratio + 1e-9)).clip(-60, 60)))


def _apply_zero_phase_filter(samples: Floats, rate: int, compute_gain: Callable[[Floats], Floats]) -> Floats:
    def compute_response(fft_size: int) -> Floats:
        return compute_gain(np.linspace(0.5, rate / 2, fft_size // 2 + 1, dtype=np.float32))

    ringing_samples = rate // 16  # decay length of the steepest filter
    return apply_frequency_response(samples, compute_response, ringing_samples, ringing_samples)


def _modify_stft(samples: Floats, rate: int, transform: Callable[[np.ndarray], np.ndarray]) -> Floats:
    """Apply `transform` to the STFT (frames, bins) of `samples` and resynthesize. Frames are 32 ms with 50% overlap."""
    hop = rate * 16 // 1000
    half_frames = np.pad(samples, (hop, hop + -len(samples) % hop)).reshape(-1, hop)
    window = np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))
    frames = (
        scipy.fft.irfft(transform(scipy.fft.rfft(np.hstack([half_frames[:-1], half_frames[1:]]) * window))) * window
    )
    return (frames[1:, :hop] + frames[:-1, hop:]).ravel()[: len(samples)]
