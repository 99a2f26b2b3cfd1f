"""Reverberation, noise, device and channel simulation on mel powers, which is much cheaper than on waveforms.

Effect parameters are drawn independently for each crop in `indices`. Additive effects modify `powers` (crops, frames,
bands) in place. Filter effects return gains of shape (len(indices), 1, bands).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from sayso.core.arrays import Floats, Ints
from sayso.core.jit import jit

COMMON_PROBABILITY = 0.6  # for each of reverberation, noise and equalization
RARE_PROBABILITY = 0.2  # for each of tones, a strong filter and band limiting
COSINE_ORDERS = np.arange(1, 9, dtype=np.float32)  # basis of the spectral shapes, in half-periods across the bands


@dataclass(frozen=True)
class MelPerturbation:
    band_centers_hz: Floats

    def __call__(self, powers: Floats, rng: Generator) -> Floats:
        """Apply random effects to `powers` in place, in signal chain order, and return it."""
        for add_effect, probability in (
            (self.add_tones, RARE_PROBABILITY),
            (self.add_reverberation, COMMON_PROBABILITY),
            (self.add_noise, COMMON_PROBABILITY),
        ):
            if len(indices := np.flatnonzero(rng.random(len(powers)) < probability)):
                add_effect(powers, indices, rng)
        gains = np.ones_like(powers[:, :1])
        filters = (
            (self.sample_equalizer_gains, COMMON_PROBABILITY),
            (self.sample_comb_gains, RARE_PROBABILITY / 2),
            (self.sample_roll_off_gains, RARE_PROBABILITY / 2),
            (self.sample_band_pass_gains, RARE_PROBABILITY),
        )
        for sample_gains, probability in filters:
            if len(indices := np.flatnonzero(rng.random(len(powers)) < probability)):
                gains[indices] *= sample_gains(indices, rng)
        powers *= gains
        return powers

    def add_tones(self, powers: Floats, indices: Ints, rng: Generator) -> None:
        """Add two harmonic tones with random onsets and durations to each crop in `indices`."""
        peak = powers[indices].sum(2, keepdims=True).max(1, keepdims=True)
        frame_indices = np.arange(powers.shape[1])[:, None]
        harmonics = np.arange(1, 10, dtype=np.float32)[:, None]
        for _ in range(2):
            fundamental_hz = _sample_log_uniform(100, 3000, indices, rng)
            distance = (self.band_centers_hz - harmonics * fundamental_hz) / (25 + 0.025 * self.band_centers_hz)
            max_harmonic = _sample_log_uniform(1, 12, indices, rng)
            amplitudes = (harmonics <= max_harmonic) / harmonics ** _sample_uniform(0, 3, indices, rng)
            spectrum = (np.exp(-np.minimum(distance**2, 30)) * amplitudes).sum(1, keepdims=True)
            time_offsets = np.abs(frame_indices / len(frame_indices) - _sample_uniform(0, 1, indices, rng))
            is_active = time_offsets < _sample_uniform(0.07, 0.5, indices, rng)
            gain = _sample_log_uniform(1e-3, 0.5, indices, rng)
            powers[indices] += is_active * (spectrum * peak * gain).astype(np.float32)

    def add_reverberation(self, powers: Floats, indices: Ints, rng: Generator) -> None:
        decay = np.exp(-0.138 / _sample_uniform(0.1, 0.7, indices, rng))  # per frame, for an RT60 of 0.1 to 0.7 s
        gain = (1 - decay) * 10 ** (-_sample_uniform(2, 20, indices, rng) / 10)
        _add_echoes(powers, indices, decay.ravel(), gain.ravel(), *self._sample_fluctuations(powers, indices, rng))

    def add_noise(self, powers: Floats, indices: Ints, rng: Generator) -> None:
        noise_spectra = self._sample_spectral_shapes(2 / COSINE_ORDERS, indices, rng)
        fluctuations, start_frames = self._sample_fluctuations(powers, indices, rng)
        noise_spectra *= 10 ** (-_sample_uniform(8, 40, indices, rng) / 10) / noise_spectra.mean(2, keepdims=True)
        _add_noises(powers, indices, noise_spectra[:, 0], fluctuations, start_frames)

    def sample_equalizer_gains(self, indices: Ints, rng: Generator) -> Floats:
        return self._sample_spectral_shapes(0.5 / np.sqrt(COSINE_ORDERS), indices, rng)

    def sample_comb_gains(self, indices: Ints, rng: Generator) -> Floats:
        """Return the gains of a comb filter, which models one early reflection."""
        delay_seconds = _sample_uniform(3e-4, 3e-3, indices, rng)
        phase = 2 * np.pi * (self.band_centers_hz * delay_seconds + _sample_uniform(0, 1, indices, rng))
        return 1 + _sample_uniform(0.3, 0.95, indices, rng) * np.cos(phase)

    def sample_roll_off_gains(self, indices: Ints, rng: Generator) -> Floats:
        """Return the gains of a shallow low-pass or high-pass filter."""
        slope = _sample_uniform(1, 4, indices, rng) * np.sign(_sample_uniform(-0.4, 0.6, indices, rng))
        return 1 / (1 + (self.band_centers_hz / _sample_log_uniform(500, 3000, indices, rng)) ** slope)

    def sample_band_pass_gains(self, indices: Ints, rng: Generator) -> Floats:
        high_cutoff_hz = _sample_log_uniform(
            min(2500, self.band_centers_hz[-1] / 2), self.band_centers_hz[-1], indices, rng
        )
        low_cutoff_hz = _sample_log_uniform(15, 500, indices, rng)
        attenuation = np.exp(
            (_sample_log_uniform(8, 90, indices, rng) * np.log(self.band_centers_hz / high_cutoff_hz)).clip(-20, 20)
        )
        return 1 / ((1 + attenuation) * (1 + (low_cutoff_hz / self.band_centers_hz) ** 8))

    def _sample_spectral_shapes(self, deviations: Floats, indices: Ints, rng: Generator) -> Floats:
        band_count = len(self.band_centers_hz)
        cosines = np.cos(np.pi / band_count * np.outer(COSINE_ORDERS, np.arange(band_count) + 0.5)).astype(np.float32)
        coefficients = rng.standard_normal((len(indices), len(COSINE_ORDERS)), np.float32) * deviations
        return np.exp(coefficients @ cosines)[:, None]

    def _sample_fluctuations(self, powers: Floats, indices: Ints, rng: Generator) -> tuple[Floats, Ints]:
        """Return the table of unit-mean noise power fluctuations, and a random start frame per crop in `indices`."""
        return self._fluctuation_table, rng.integers(len(self._fluctuation_table) - powers.shape[1], size=len(indices))

    @cached_property
    def _fluctuation_table(self) -> Floats:
        bin_counts = np.linspace(1.5, 6, len(self.band_centers_hz))  # a wider filter averages more FFT bins
        return np.random.default_rng(0).gamma(bin_counts, 1 / bin_counts, (2048, len(bin_counts))).astype(np.float32)


@jit
def _add_echoes(
    powers: Floats, indices: Ints, decays: Floats, gains: Floats, fluctuations: Floats, start_frames: Ints
) -> None:
    for index in range(len(indices)):
        crop, tail = powers[indices[index]], np.zeros(powers.shape[2], np.float32)
        decay, gain, start = decays[index], gains[index], start_frames[index]
        for frame in range(len(crop)):
            direct, fluctuation = crop[frame], fluctuations[start + frame]
            for band in range(len(tail)):
                echo = tail[band]
                tail[band] = decay * echo + gain * direct[band]
                direct[band] += echo * fluctuation[band]


@jit
def _add_noises(powers: Floats, indices: Ints, noise_spectra: Floats, fluctuations: Floats, start_frames: Ints) -> None:
    """Add noise to the crops in `indices`. `noise_spectra` are relative to each crop's mean power."""
    for index in range(len(indices)):
        crop, spectrum, total = powers[indices[index]], noise_spectra[index], np.float32(0)
        for frame in range(len(crop)):
            for band in range(len(spectrum)):
                total += crop[frame, band]
        mean_power = total / np.float32(crop.size)
        for frame in range(len(crop)):
            fluctuation = fluctuations[start_frames[index] + frame]
            for band in range(len(spectrum)):
                crop[frame, band] += mean_power * spectrum[band] * fluctuation[band]


def _sample_uniform(low: float, high: float, indices: Ints, rng: Generator) -> Floats:
    return rng.uniform(low, high, (len(indices), 1, 1)).astype(np.float32)


def _sample_log_uniform(low: float, high: float, indices: Ints, rng: Generator) -> Floats:
    return np.exp(_sample_uniform(np.log(low), np.log(high), indices, rng))
