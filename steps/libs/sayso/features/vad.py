"""Frame-level voice activity detection, estimated independently for each recording."""

import numpy as np

from sayso.core.arrays import Bools, Floats, Ragged
from sayso.features.frontend import SpectralFrontEnd
from sayso.models.gmm.diag_gmm import DiagGmmSet, expand_quadratic_terms
from sayso.models.gmm.em import GmmStats, estimate_gmms

MAX_EM_ITERATIONS = 30
CONVERGENCE_TOLERANCE = 2e-4  # EM stops below this log-likelihood gain per frame and dimension
VARIANCE_FLOOR = 1e-3


def detect_speech(static: Ragged, front_end: SpectralFrontEnd) -> Ragged:
    """Return a per-frame speech mask for `static`, using the method in `front_end.vad`."""
    energy = front_end.compute_log_energy(static)
    if front_end.vad == "energy":  # Kaldi's compute-vad
        return static.with_data(energy.data > (front_end.vad_threshold + 0.5 * energy.compute_means())[energy.row_ids])
    if front_end.vad == "range":  # gain-invariant; the threshold increases with the noise level
        low_energy, high_energy = compute_energy_percentiles(energy)
        thresholds = low_energy + front_end.vad_fraction * (high_energy - low_energy)
        return static.with_data(energy.data >= thresholds[energy.row_ids])
    full_features = front_end.compute_full_features(static)  # includes the static energy column
    return Ragged.from_arrays(
        [
            detect_speech_with_two_gaussians(frames, frame_energies)
            for frames, frame_energies in zip(full_features, energy)
        ]
    )


def compute_energy_percentiles(energy: Ragged) -> Floats:
    """Return the 5th and 95th percentiles of each recording's `energy`, with shape (2, recordings)."""
    return np.array(
        [np.sort(values)[[len(values) // 20, -1 - len(values) // 20]] if len(values) else (0, 0) for values in energy]
    ).T


def detect_speech_with_two_gaussians(frames: Floats, energy: Floats) -> Bools:
    """Return a speech mask for `frames` from an unsupervised two-component GMM.

    The component with the higher mean `energy` is speech. The decision ignores the mixture weights (eq. 7).
    """
    is_high_energy = energy > energy.mean() if len(energy) else np.zeros(0, bool)
    if is_high_energy.all() or not is_high_energy.any():
        return np.ones(len(frames), bool)
    gmm, quadratic_terms = fit_two_gaussians(frames, is_high_energy)
    log_densities = gmm.compute_log_densities(quadratic_terms) - np.log(gmm.weights)[:, None]
    posteriors = gmm.compute_posteriors(quadratic_terms)[0]
    speech_index = int(np.argmax(posteriors @ energy / np.maximum(posteriors.sum(axis=1), 1e-10)))
    return log_densities[speech_index] >= log_densities[1 - speech_index]


def fit_two_gaussians(frames: Floats, initial_mask: Bools) -> tuple[DiagGmmSet, Floats]:
    """Fit a two-component GMM by EM from the partition `initial_mask`. Return it and the frames' quadratic terms."""
    quadratic_terms = expand_quadratic_terms(frames)
    posteriors: Floats = np.array([initial_mask, ~initial_mask], np.float32)
    gmm = DiagGmmSet.from_mean_variance(np.zeros(frames.shape[1]), np.ones(frames.shape[1]), [2])
    previous_mean = -np.inf
    for _ in range(MAX_EM_ITERATIONS):
        gmm = estimate_gmms(gmm, GmmStats((posteriors @ quadratic_terms).astype(np.float64)), VARIANCE_FLOOR)
        posteriors, log_likelihoods = gmm.compute_posteriors(quadratic_terms)
        if log_likelihoods.mean() - previous_mean < CONVERGENCE_TOLERANCE * frames.shape[1]:
            break
        previous_mean = float(log_likelihoods.mean())
    return gmm, quadratic_terms


def find_high_energy_segments(energy: Ragged, max_gap_frames: int = 20) -> Ragged:
    """Return a gain-invariant mask of the high-energy frames and of gaps shorter than `max_gap_frames` between them."""
    masks = []
    for frame_energies in energy:
        noise_floor = np.partition(frame_energies, len(frame_energies) // 10)[len(frame_energies) // 10]
        peak = frame_energies.max()
        frame_indices = np.flatnonzero(frame_energies >= min(peak, noise_floor + 0.45 * (peak - noise_floor)))
        boundaries = np.zeros(len(frame_energies) + 1, np.intp)
        gap_indices = np.flatnonzero(np.diff(frame_indices) > max_gap_frames)
        boundaries[frame_indices[np.append(0, gap_indices + 1)]] = 1
        boundaries[frame_indices[np.append(gap_indices, -1)] + 1] = -1
        masks.append(boundaries.cumsum()[:-1] > 0)
    return Ragged.from_arrays(masks)
