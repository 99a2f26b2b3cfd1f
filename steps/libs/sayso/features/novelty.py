"""Speaker-independent measures of the distance between a recording and the training audio.

A channel profile consists of the long-term spectrum of the high-energy frames, the noise floor spectrum and the dynamic
range. An unseen channel, microphone or background shifts it along directions of low training variance.
"""

from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ragged

NOVELTY_MEASURES = ("spectrum", "floor", "range")
RELATIVE_POWER_FLOOR = 1e-7  # relative to the peak frame power; makes all empty bands equal
HIGH_ENERGY_FRACTION, NOISE_FLOOR_QUANTILE = 0.4, 0.15  # fractions of the frames
RELATIVE_VARIANCE_FLOOR = 0.02  # fraction of the mean variance; keeps the covariance well conditioned


def compute_channel_profiles(log_bands: Ragged) -> Floats:
    """Return channel profiles (recordings, 2 * bands + 1). Each recording must have at least one frame."""
    profiles = np.empty((len(log_bands), 2 * log_bands.data.shape[1] + 1), np.float32)
    for profile, log_powers in zip(profiles, log_bands):
        powers = np.exp(log_powers)
        energy = powers.sum(axis=1)
        order, frame_count = energy.argsort(), len(energy)
        noise_energy, peak_energy = energy[order[[frame_count // 10, -1 - frame_count // 20]]]
        relative_log_powers = np.log(powers / peak_energy + np.float32(RELATIVE_POWER_FLOOR))
        noise_spectrum = np.sort(relative_log_powers, axis=0)[int(NOISE_FLOOR_QUANTILE * frame_count)]
        speech_spectrum = relative_log_powers[order[int((1 - HIGH_ENERGY_FRACTION) * frame_count) :]].mean(axis=0)
        profile[:] = np.r_[speech_spectrum, noise_spectrum, -np.log(noise_energy / peak_energy + RELATIVE_POWER_FLOOR)]
    return profiles


@dataclass(frozen=True, eq=False)
class NoveltyModel:
    """Block-diagonal Gaussian model of the training channel profiles: two spectra and the dynamic range."""

    mean: Floats  # (2 * bands + 1,)
    whitening: Floats  # (2 * bands + 1, 2 * bands + 1), with three diagonal blocks

    @classmethod
    def fit(cls, profiles: Floats) -> NoveltyModel:
        mean, whitening = profiles.mean(axis=0), np.zeros((profiles.shape[1],) * 2, np.float32)
        for block in _make_profile_slices(profiles.shape[1]):
            centered = (profiles - mean)[:, block].astype(np.float64)
            variances, eigenvectors = np.linalg.eigh(centered.T @ centered / len(centered))
            whitening[block, block] = eigenvectors / np.sqrt(
                variances + RELATIVE_VARIANCE_FLOOR * variances.mean() + 1e-4
            )
        return cls(mean, whitening)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> NoveltyModel:
        return cls(arrays["mean"], arrays["whitening"])

    def to_arrays(self) -> Arrays:
        return {"mean": self.mean, "whitening": self.whitening}

    def whiten_profiles(self, profiles: Floats) -> Floats:
        return (profiles - self.mean) @ self.whitening


def compute_novelty_measures(whitened: Floats) -> Floats:
    """Return (recordings, NOVELTY_MEASURES): each spectrum's log mean squared distance, and the standardized range."""
    distances = [
        np.log(np.square(whitened[:, block]).mean(axis=1) + 1e-3)
        for block in _make_profile_slices(whitened.shape[1])[:2]
    ]
    return np.column_stack([*distances, whitened[:, -1]])


def _make_profile_slices(dimension: int) -> tuple[slice, ...]:
    return slice(0, dimension // 2), slice(dimension // 2, dimension - 1), slice(dimension - 1, dimension)
