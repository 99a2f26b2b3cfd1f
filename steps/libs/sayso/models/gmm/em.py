"""Maximum-likelihood GMM training: additive statistics, the M step, and growth by splitting."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Floats, Ints, group_by_label, make_slices
from sayso.models.gmm.diag_gmm import MAX_CACHE_BLOCK_ELEMENTS, DiagGmmSet, expand_quadratic_terms

SPLIT_DISTANCE = 0.2  # in standard deviations; enough for the two Gaussians to separate in one or two iterations
MIN_FRAMES_PER_GAUSSIAN = 20  # a mixture is not split further below this occupancy
GROWTH_POWER = 0.25  # Gaussians are allocated in proportion to this power of each mixture's occupancy


@dataclass(frozen=True)
class GmmStats:
    packed_stats: Floats  # (gaussians, 1 + 2 * dimension): posterior-weighted sums of [1, x, x^2]
    log_likelihood: float = 0.0

    def __add__(self, other: GmmStats) -> GmmStats:
        return GmmStats(self.packed_stats + other.packed_stats, self.log_likelihood + other.log_likelihood)

    @property
    def occupancy(self) -> Floats:
        return self.packed_stats[:, 0]

    @property
    def first_order(self) -> Floats:
        return self.packed_stats[:, 1 : 1 + self.packed_stats.shape[1] // 2]

    @property
    def second_order(self) -> Floats:
        return self.packed_stats[:, 1 + self.packed_stats.shape[1] // 2 :]

    @property
    def log_likelihood_per_frame(self) -> float:
        return self.log_likelihood / max(float(self.occupancy.sum()), 1.0)


def iterate_mixture_blocks(
    model: DiagGmmSet, frames: Floats, labels: Ints | None
) -> Iterator[tuple[int, Ints, Floats]]:
    """Yield (mixture, row indices, expanded frames) in cache-sized blocks. If `labels` is None, the mixture is 0."""
    frames = np.require(frames, np.float32, ["C", "W"])
    for mixture, rows in [(0, np.arange(len(frames)))] if labels is None else group_by_label(labels):
        for block in make_slices(len(rows), min(1024, MAX_CACHE_BLOCK_ELEMENTS // model.gaussian_counts[mixture])):
            yield mixture, rows[block], expand_quadratic_terms(frames, rows[block])


def accumulate_gmm_stats(model: DiagGmmSet, frames: Floats, labels: Ints | None = None) -> GmmStats:
    """Run the E step on `frames` and return the statistics. `labels` gives the mixture of each frame."""
    packed_stats, log_likelihood = np.zeros(model.coefficients.shape), 0.0
    for mixture, _, terms in iterate_mixture_blocks(model, frames, labels):
        posteriors, frame_log_likelihoods = model.compute_posteriors(terms, mixture)
        packed_stats[model.get_gaussian_slice(mixture)] += posteriors @ terms
        log_likelihood += float(frame_log_likelihoods.sum(dtype=np.float64))
    return GmmStats(packed_stats, log_likelihood)


def estimate_gmms(
    model: DiagGmmSet, stats: GmmStats, variance_floor: float | Floats, min_occupancy: float = 0.0
) -> DiagGmmSet:
    """Run the M step on `stats`. Remove Gaussians below `min_occupancy` frames, except the largest of each mixture."""
    occupancy = np.maximum(stats.occupancy, 1e-10)
    has_data = (occupancy > max(min_occupancy, 1e-3))[:, None]
    means = np.where(has_data, stats.first_order / occupancy[:, None], model.means)
    variances = np.where(
        has_data, np.maximum(stats.second_order / occupancy[:, None] - means**2, variance_floor), model.variances
    )

    mask = (occupancy >= min_occupancy) | (
        occupancy == np.maximum.reduceat(occupancy, model.start_offsets)[model.mixture_ids]
    )
    mixture_ids = model.mixture_ids[mask]
    weights = occupancy[mask] / np.bincount(mixture_ids, occupancy[mask])[mixture_ids]
    return DiagGmmSet(weights, means[mask], variances[mask], np.bincount(mixture_ids))


def allocate_gaussians(model: DiagGmmSet, occupancy: Floats, target_count: int) -> Ints:
    """Return Gaussian counts per mixture that sum to `target_count` as far as `occupancy` allows, by Kaldi's rule."""
    gaussian_counts = model.gaussian_counts.tolist()
    heap = [
        (-(frame_count**GROWTH_POWER) / size, mixture)
        for mixture, (frame_count, size) in enumerate(zip(occupancy, gaussian_counts))
    ]
    heapq.heapify(heap)
    remaining_count = target_count - sum(gaussian_counts)
    while remaining_count > 0 and heap:
        _, mixture = heapq.heappop(heap)
        if occupancy[mixture] > MIN_FRAMES_PER_GAUSSIAN * (gaussian_counts[mixture] + 1):
            gaussian_counts[mixture] += 1
            remaining_count -= 1
            heapq.heappush(heap, (-(occupancy[mixture] ** GROWTH_POWER) / gaussian_counts[mixture], mixture))
    return np.array(gaussian_counts)


def split_gaussians(model: DiagGmmSet, gaussian_counts: Ints, rng: np.random.Generator) -> DiagGmmSet:
    """Return `model` grown to `gaussian_counts` by repeatedly splitting each mixture's highest-weight Gaussian."""
    starts = np.cumsum(gaussian_counts) - gaussian_counts
    rows = starts[model.mixture_ids] + np.arange(len(model.weights)) - model.start_offsets[model.mixture_ids]
    weights = np.zeros(gaussian_counts.sum())
    means, variances = np.zeros((2, gaussian_counts.sum(), model.dimension))
    weights[rows], means[rows], variances[rows] = model.weights, model.means, model.variances
    for start, old_count, new_count in zip(starts, model.gaussian_counts, gaussian_counts):
        for child in range(start + old_count, start + new_count):
            parent = start + weights[start:child].argmax()
            perturbation = SPLIT_DISTANCE * np.sqrt(variances[parent]) * rng.standard_normal(model.dimension)
            weights[[parent, child]] = weights[parent] / 2
            means[[parent, child]] = means[parent] - perturbation, means[parent] + perturbation
            variances[child] = variances[parent]
    return DiagGmmSet(weights, means, variances, gaussian_counts)


def grow_mixtures(model: DiagGmmSet, occupancy: Floats, target_count: int, seed: int) -> DiagGmmSet:
    """Return `model` grown toward `target_count` Gaussians in total, allocated by each mixture's `occupancy`."""
    return split_gaussians(model, allocate_gaussians(model, occupancy, target_count), np.random.default_rng(seed))


def compute_mixture_occupancy(model: DiagGmmSet, stats: GmmStats) -> Floats:
    return np.add.reduceat(stats.occupancy, model.start_offsets)


def merge_gmms(gmms: list[DiagGmmSet]) -> DiagGmmSet:
    """Return one GMM with the Gaussians of all single-mixture `gmms`, each of which gets equal total weight."""
    weights = np.concatenate([gmm.weights for gmm in gmms]) / len(gmms)
    means, variances = np.vstack([gmm.means for gmm in gmms]), np.vstack([gmm.variances for gmm in gmms])
    return DiagGmmSet(weights, means, variances, np.array([len(weights)]))
