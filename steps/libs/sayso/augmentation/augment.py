"""Waveform augmentation with simulated reverberation, device responses and background noise.

All effects are generated from a seed, so no data is downloaded. Each is a frequency response or a noise spectrum: an
augmented copy costs a few FFTs, and preserves the length and timing of the input.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy  # loads scipy.fft on first use; most runs never need it
from numpy.random import Generator

from sayso.augmentation.filtering import apply_frequency_response, get_fast_fft_size
from sayso.augmentation.transmission import sample_log_uniform, simulate_transmission
from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import keyed_field

MAX_RESPONSE_SECONDS = 0.6  # room impulse responses are truncated to this duration
SIGNAL_POOL_SIZE = 300  # impulse responses or 1 s noise loops per generator; generated on first use and cached
KNOT_FREQUENCIES_HZ = 31.25 * 2.0 ** np.arange(11)  # interpolation knots of the random spectral shapes


@dataclass(frozen=True)
class AugmentSettings:
    train_copies: int = 0  # per training recording
    enroll_copies: int = 0  # per enrollment recording
    max_hours: float = 40.0  # limit on augmented training audio; a larger corpus is subsampled
    # user-supplied noise recordings, used for half of the noisy copies
    noise_directory: str | None = keyed_field("noise_dir", None)
    seed: int = 0
    echo: float = 0.7  # echo, tone, noise and transmission are probabilities per copy
    tone: float = 0.9
    noise: float = 0.85
    transmission: float = 0.0  # band limiting, clipping, codecs and similar effects
    min_snr_db: float = keyed_field("min_snr", 3.0)  # relative to the mean power of the recording
    max_snr_db: float = keyed_field("max_snr", 25.0)

    def __post_init__(self) -> None:
        for name in ("train_copies", "enroll_copies", "max_hours", "seed"):
            if getattr(self, name) < 0:
                raise SaysoError(f"augment.{name} must be >= 0, got {getattr(self, name)}.")
        for name in ("echo", "tone", "noise", "transmission"):
            if not 0 <= getattr(self, name) <= 1:
                raise SaysoError(f"augment.{name} must be a probability from 0 to 1, got {getattr(self, name)}.")
        if self.min_snr_db > self.max_snr_db:
            raise SaysoError(f"augment.min_snr must be <= augment.max_snr ({self.max_snr_db}), got {self.min_snr_db}.")


def augment_audio(
    samples: Floats, rate: int, rng: Generator, settings: AugmentSettings, noises: Sequence[Floats] = ()
) -> Floats:
    """Return a random augmented copy of `samples`, within 10 dB of its level. `noises` must have the sample `rate`."""
    input_rms = _compute_rms(samples)
    if input_rms == 0:
        return samples.astype(np.float32)
    (transmission_rng,) = rng.spawn(1)  # independent of the draws below, whose count depends on the length
    use_reverberation, use_device, use_noise = rng.random(3) < (settings.echo, settings.tone, settings.noise)
    augmented = samples.astype(np.float32)
    if use_reverberation or use_device:
        augmented = _apply_room_and_device(augmented, rate, rng, use_reverberation, use_device)
    augmented = _normalize_rms(augmented)
    if use_noise:
        snr_db = rng.uniform(settings.min_snr_db, settings.max_snr_db)
        augmented += _generate_background_noise(len(augmented), rate, rng, noises) * np.float32(10 ** (-snr_db / 20))
    if transmission_rng.random() < settings.transmission:
        augmented = _normalize_rms(simulate_transmission(augmented, rate, transmission_rng))
    gain = input_rms * 10 ** (rng.uniform(-10, 10) / 20)
    return augmented * np.float32(min(gain, 1 / (np.abs(augmented).max() or 1)))


def simulate_room_response(rate: int, rng: Generator) -> Floats:
    """Return a random room impulse response: the direct path at index 0, sparse early reflections, and a diffuse tail.

    High frequencies decay faster than low ones.
    """
    decay_time = sample_log_uniform(rng, 0.12, 0.9)  # RT60, in seconds
    length = int(min(0.7 * decay_time, MAX_RESPONSE_SECONDS) * rate)
    times = np.arange(length, dtype=np.float32) / rate
    log_decay = np.float32(-6.9 / decay_time) * times

    white_noise = rng.standard_normal(length + 1, dtype=np.float32)
    low_band, high_band = white_noise[1:] + white_noise[:-1], white_noise[1:] - white_noise[:-1]
    tail = low_band * np.exp(log_decay) + high_band * np.exp(log_decay * np.float32(rng.uniform(1, 2.5)))
    tail *= np.minimum(times / np.float32(rng.uniform(0.003, 0.03)), 1)  # echo density increases gradually

    early_reflections = np.zeros(length, np.float32)
    delays = rng.uniform(0.001, 0.035, rng.integers(3, 13))
    # attenuation increases with path length
    early_reflections[(delays * rate).astype(int)] = rng.uniform(-0.5, 1, len(delays)) / (delays + 0.006)

    response = _normalize_rms(
        _normalize_rms(tail) + _normalize_rms(early_reflections) * np.float32(rng.uniform(0, 0.8))
    )
    direct_to_reverberant_db = rng.uniform(-5, 14)
    response *= np.float32(10 ** (-direct_to_reverberant_db / 20) / np.sqrt(length))
    response[0] = 1
    return response


def sample_device_response(frequencies_hz: Floats, rng: Generator) -> Floats:
    """Return a random device response in dB at `frequencies_hz`, with tilt, ripple, resonances and band limits."""
    octaves = np.log2(np.maximum(frequencies_hz, 30) / 1000)
    gains_db = _sample_spectral_shape(frequencies_hz, rng, tilt=rng.normal(0, 1.8), ripple=rng.uniform(0, 4))
    for _ in range(rng.integers(3)):
        center, width = rng.uniform(-2, octaves[-1]), rng.uniform(0.08, 0.5)
        gains_db += rng.normal(0, 5) / (1 + ((octaves - center) / width) ** 2)
    if rng.random() < 0.5:
        gains_db -= 10 * np.log10(1 + (sample_log_uniform(rng, 50, 400) / np.maximum(frequencies_hz, 10)) ** 4)
    if rng.random() < 0.3:
        gains_db -= 10 * np.log10(
            1 + (frequencies_hz / sample_log_uniform(rng, 2800, 8000)) ** (2 * rng.integers(1, 5))
        )
    return gains_db


def _apply_room_and_device(
    samples: Floats, rate: int, rng: Generator, use_reverberation: bool, use_device: bool
) -> Floats:
    room_response = (
        _sample_pooled_signal(simulate_room_response, rate, rng) if use_reverberation else np.ones(1, np.float32)
    )
    gains_db = sample_device_response(_get_frequency_grid(rate), rng) if use_device else None

    def compute_response(fft_size: int) -> np.ndarray:
        spectrum = (
            scipy.fft.rfft(room_response, fft_size) if use_reverberation else np.ones(fft_size // 2 + 1, np.float32)
        )
        # The device gains are zero-phase, so they add no delay.
        return spectrum if gains_db is None else spectrum * _interpolate_amplitudes(gains_db, len(spectrum))

    ringing_samples = rate // 40  # length of the device response on each side
    return apply_frequency_response(samples, compute_response, ringing_samples, len(room_response) + ringing_samples)


def _generate_background_noise(length: int, rate: int, rng: Generator, noises: Sequence[Floats]) -> Floats:
    """Return unit-power noise: an excerpt of `noises`, or colored noise with an optional modulated foreground."""
    if len(noises) and rng.random() < 0.5:
        return _normalize_rms(_loop_signal(noises[int(rng.integers(len(noises)))], length, rng))
    noise = _normalize_rms(_loop_signal(_sample_pooled_signal(_generate_colored_noise, rate, rng), length, rng))
    if rng.random() < 0.4:
        return noise
    generate_source, generate_envelope = [
        (_generate_colored_noise, _generate_smooth_envelope),
        (_generate_colored_noise, _generate_impact_envelope),
        (_generate_hum, _generate_smooth_envelope),
        (_generate_babble, _generate_smooth_envelope),
    ][rng.integers(4)]
    foreground = _normalize_rms(
        _loop_signal(_sample_pooled_signal(generate_source, rate, rng), length, rng)
        * generate_envelope(length, rate, rng)
    )
    return _normalize_rms(foreground + noise * np.float32(sample_log_uniform(rng, 0.1, 1)))


def _sample_pooled_signal(generate_signal: Callable[[int, Generator], Floats], rate: int, rng: Generator) -> Floats:
    return _get_pooled_signal(generate_signal, rate, int(rng.integers(SIGNAL_POOL_SIZE)))


@lru_cache(4 * SIGNAL_POOL_SIZE)
def _get_pooled_signal(generate_signal: Callable[[int, Generator], Floats], rate: int, seed: int) -> Floats:
    return generate_signal(rate, np.random.default_rng(seed))


def _loop_signal(signal: Floats, length: int, rng: Generator) -> Floats:
    """Return `length` samples of `signal`, starting at a random offset and wrapping around."""
    prefix = signal[rng.integers(len(signal)) :][:length]
    repeat_count, remainder = divmod(length - len(prefix), len(signal))
    return np.concatenate([prefix, *[signal] * repeat_count, signal[:remainder]], dtype=np.float32)


def _generate_colored_noise(rate: int, rng: Generator) -> Floats:
    """Return about 1 s of stationary noise with a random spectral tilt and ripple."""
    fft_size, frequencies_hz = get_fast_fft_size(rate), _get_frequency_grid(rate)
    gains_db = _sample_spectral_shape(
        np.maximum(frequencies_hz, 100), rng, tilt=rng.uniform(-7, 1.5), ripple=rng.uniform(0, 5)
    )
    bin_count = fft_size // 2 + 1
    white_spectrum = (rng.random(2 * bin_count, dtype=np.float32) - np.float32(0.5)).view(np.complex64)
    return scipy.fft.irfft(white_spectrum * _interpolate_amplitudes(gains_db, bin_count), fft_size)


def _generate_hum(rate: int, rng: Generator) -> Floats:
    """Return about 1 s of harmonics of a constant fundamental, which models mains hum, motors and fans."""
    fft_size = get_fast_fft_size(rate)
    spectrum = np.zeros(fft_size // 2 + 1, np.complex64)
    fundamental_bin = max(round(sample_log_uniform(rng, 45, 400) * fft_size / rate), 1)
    harmonics = np.arange(1, len(spectrum[fundamental_bin::fundamental_bin]) + 1)
    amplitudes = rng.lognormal(0, 1, len(harmonics)) * harmonics ** -rng.uniform(0.3, 1.5)
    spectrum[fundamental_bin::fundamental_bin] = amplitudes * np.exp(2j * np.pi * rng.random(len(harmonics)))
    return scipy.fft.irfft(spectrum, fft_size)


def _generate_babble(rate: int, rng: Generator) -> Floats:
    """Return about 1 s of synthetic babble: speech-shaped pulse trains with varying pitch and syllabic modulation."""
    fft_size = get_fast_fft_size(rate)
    excitation = np.zeros(fft_size, np.float32)
    for _ in range(rng.integers(2, 5)):
        pitch_hz = sample_log_uniform(rng, 90, 280) * np.exp(0.15 * _generate_random_contour(fft_size, rate / 4, rng))
        pulse_indices = np.flatnonzero(np.diff(np.floor(np.cumsum(pitch_hz / rate))))
        excitation[pulse_indices] += np.exp(_generate_random_contour(fft_size, rate / 7, rng)[pulse_indices])
    frequencies_hz = _get_frequency_grid(rate)
    gains_db = _sample_spectral_shape(np.maximum(frequencies_hz, 400), rng, tilt=-7, ripple=4) - 30 * (
        frequencies_hz < 70
    )
    return scipy.fft.irfft(scipy.fft.rfft(excitation) * _interpolate_amplitudes(gains_db, fft_size // 2 + 1), fft_size)


def _generate_smooth_envelope(length: int, rate: int, rng: Generator) -> Floats:
    return np.exp(
        np.float32(rng.uniform(0.1, 1)) * _generate_random_contour(length, rate / sample_log_uniform(rng, 0.5, 15), rng)
    )


def _generate_impact_envelope(length: int, rate: int, rng: Generator) -> Floats:
    """Return an envelope of `length` samples with abrupt onsets and decays, which models footsteps, keys and doors."""
    onset_count = 1 + rng.poisson(sample_log_uniform(rng, 0.7, 6) * length / rate)
    onsets = np.sort(rng.integers(length, size=onset_count))
    intervals = np.diff(onsets, append=length)
    samples_since_onset = np.arange(onsets[0], length) - np.repeat(onsets, intervals)
    envelope = np.zeros(length, np.float32)
    envelope[onsets[0] :] = np.repeat(rng.lognormal(0, 0.6, onset_count), intervals)
    envelope[onsets[0] :] /= (
        1 + (samples_since_onset.astype(np.float32) / (rate * sample_log_uniform(rng, 0.01, 0.1))) ** 2
    )
    return envelope


def _generate_random_contour(length: int, step: float, rng: Generator) -> Floats:
    """Return `length` samples interpolated linearly between standard normal values that are `step` samples apart."""
    return _interpolate_knots(rng.standard_normal(int(length / step) + 2, dtype=np.float32), int(step) + 1)[:length]


def _sample_spectral_shape(frequencies_hz: Floats, rng: Generator, tilt: float, ripple: float) -> Floats:
    """Return random gains in dB at `frequencies_hz`. `tilt` is in dB per octave and `ripple` is a deviation in dB."""
    knots = tilt * np.log2(KNOT_FREQUENCIES_HZ / 1000) + rng.normal(0, ripple, len(KNOT_FREQUENCIES_HZ))
    return np.interp(np.log2(np.maximum(frequencies_hz, 60)), np.log2(KNOT_FREQUENCIES_HZ), knots)


def _interpolate_amplitudes(gains_db: Floats, bin_count: int) -> Floats:
    """Convert `gains_db` on `_get_frequency_grid` to amplitudes for `bin_count` bins of a `get_fast_fft_size` FFT."""
    amplitudes = (10 ** (gains_db / 20)).astype(np.float32)
    return np.append(_interpolate_knots(amplitudes, (bin_count - 1) // (len(amplitudes) - 1)), amplitudes[-1])


def _interpolate_knots(knots: Floats, step: int) -> Floats:
    """Interpolate linearly between `knots` that are `step` samples apart.

    This is several times faster than np.interp.
    """
    return (knots[:-1, None] + (knots[1:] - knots[:-1])[:, None] * (np.arange(step, dtype=np.float32) / step)).ravel()


@lru_cache
def _get_frequency_grid(rate: int) -> Floats:
    return np.linspace(0, rate / 2, 257)


def _compute_rms(samples: Floats) -> float:
    return float(np.sqrt(samples @ samples / max(len(samples), 1)))


def _normalize_rms(samples: Floats) -> Floats:
    return samples / np.float32(_compute_rms(samples) or 1)
