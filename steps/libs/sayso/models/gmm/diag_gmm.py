"""A set of diagonal GMMs in concatenated arrays: one GMM for a UBM, or one per pdf for an HMM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sayso.core.arrays import MIN_LOG_RATIO, Arrays, Floats, Ints, concatenate_ranges, make_slices
from sayso.core.jit import exp, jit, log

MAX_CACHE_BLOCK_ELEMENTS = 1 << 18  # Gaussians times frames in one block, sized to fit the CPU cache


def expand_quadratic_terms(frames: Floats, rows: Ints | None = None) -> Floats:
    """Return [1, x, x^2] for `rows` of `frames` (default: all). Log densities and EM statistics are linear in these."""
    return _expand_rows(np.require(frames, np.float32, ["C", "W"]), np.arange(len(frames)) if rows is None else rows)


@jit
def _expand_rows(frames: Floats, rows: Ints) -> Floats:
    dimension = frames.shape[1]
    terms = np.empty((len(rows), 1 + 2 * dimension), np.float32)
    for index, row in enumerate(rows):
        terms[index, 0], linear, squares = 1, terms[index, 1:], terms[index, 1 + dimension :]
        for axis in range(dimension):
            linear[axis], squares[axis] = frames[row, axis], frames[row, axis] * frames[row, axis]
    return terms


def prepend_labels(frames: Floats, rows: Ints, labels: Ints) -> Floats:
    """Return [label, x] for `rows` of `frames`. It makes only one copy, because it runs once per claimed phrase."""
    return _copy_labeled_rows(np.require(frames, np.float32, ["C", "W"]), rows, labels.astype(np.float32))


@jit
def _copy_labeled_rows(frames: Floats, rows: Ints, labels: Floats) -> Floats:
    labeled_frames = np.empty((len(rows), 1 + frames.shape[1]), np.float32)
    for index, row in enumerate(rows):
        labeled_frames[index, 0], features = labels[index], labeled_frames[index, 1:]
        for axis in range(len(features)):
            features[axis] = frames[row, axis]
    return labeled_frames


@jit
def compute_log_sum_exp(values: Floats, to_softmax: bool) -> Floats:
    """Return the log-sum-exp of each column of `values`, which is overwritten: with its softmax if `to_softmax`."""
    row_count, column_count = values.shape
    maxima, sums = values[0].copy(), np.zeros(column_count, np.float32)
    for row in range(1, row_count):
        for column in range(column_count):
            maxima[column] = np.maximum(maxima[column], values[row, column])  # max() compiles to a masked store
    for row in range(row_count):
        for column in range(column_count):
            values[row, column] = exp(max(values[row, column] - maxima[column], np.float32(MIN_LOG_RATIO)))
            sums[column] += values[row, column]
    for column in range(column_count):
        maxima[column] += log(sums[column])
        sums[column] = np.float32(1) / sums[column]
    for row in range(row_count if to_softmax else 0):
        for column in range(column_count):
            values[row, column] *= sums[column]
    return maxima


@jit
def _write_mixture_log_likelihoods(
    log_densities: Floats, gaussian_counts: Ints, log_likelihoods: Floats, frame_offset: int
) -> None:
    start = 0
    for mixture, count in enumerate(gaussian_counts):
        log_sums = compute_log_sum_exp(log_densities[start : start + count], False)
        output_row = log_likelihoods[mixture, frame_offset:]
        for frame in range(len(log_sums)):
            output_row[frame] = log_sums[frame]
        start += count


@dataclass(frozen=True, eq=False)
class DiagGmmSet:
    weights: Floats  # (gaussians,); they sum to one within each mixture
    means: Floats  # (gaussians, dimension)
    variances: Floats  # (gaussians, dimension)
    gaussian_counts: Ints  # (mixtures,)

    @classmethod
    def from_mean_variance(cls, mean: Floats, variance: Floats, gaussian_counts: Sequence[int]) -> DiagGmmSet:
        """Return mixtures of `gaussian_counts` equally weighted Gaussians, all with `mean` and `variance`."""
        counts = np.array(gaussian_counts)
        shape = (counts.sum(), 1)
        return cls((1 / counts).repeat(counts), np.tile(mean, shape), np.tile(variance, shape), counts)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> DiagGmmSet:
        return cls(arrays["weights"], arrays["means"], arrays["variances"], arrays["sizes"])

    def to_arrays(self) -> Arrays:
        gaussian_counts = self.gaussian_counts.astype(np.int32)
        return {"weights": self.weights, "means": self.means, "variances": self.variances, "sizes": gaussian_counts}

    def __reduce__(self) -> tuple[Any, ...]:
        # Omit the cached properties; workers recompute them.
        return DiagGmmSet, (self.weights, self.means, self.variances, self.gaussian_counts)

    @property
    def dimension(self) -> int:
        return self.means.shape[1]

    @cached_property
    def start_offsets(self) -> Ints:
        return np.cumsum(self.gaussian_counts) - self.gaussian_counts

    @cached_property
    def mixture_ids(self) -> Ints:
        """Return the mixture index of each Gaussian."""
        return np.repeat(np.arange(len(self.gaussian_counts)), self.gaussian_counts)

    def get_gaussian_slice(self, mixture: int) -> slice:
        return slice(self.start_offsets[mixture], self.start_offsets[mixture] + self.gaussian_counts[mixture])

    @cached_property
    def coefficients(self) -> Floats:
        """Return the (gaussians, 1 + 2 * dimension) matrix that maps [1, x, x^2] to log(weight * density)."""
        precisions = 1 / self.variances.astype(np.float64)
        constant_terms = np.log(2 * np.pi * self.variances) + self.means**2 * precisions
        constants = np.log(np.maximum(self.weights, 1e-30)) - 0.5 * constant_terms.sum(axis=1)
        return np.column_stack([constants, self.means * precisions, -0.5 * precisions]).astype(np.float32)

    def compute_log_densities(self, terms: Floats, mixture: int = 0) -> Floats:
        """Return log(weight * density), (Gaussians of `mixture`, frames), for the expanded frames `terms`."""
        return self.coefficients[self.get_gaussian_slice(mixture)] @ terms.T

    def compute_posteriors(self, terms: Floats, mixture: int = 0) -> tuple[Floats, Floats]:
        """Return the (Gaussians of `mixture`, frames) posteriors and the log likelihood of each row of `terms`."""
        posteriors = self.compute_log_densities(terms, mixture)
        return posteriors, compute_log_sum_exp(posteriors, True)

    def compute_log_likelihoods(self, frames: Floats, mixtures: Ints | None = None) -> Floats:
        """Return the (mixtures, frames) log likelihoods of `frames` under `mixtures` (default: all)."""
        gaussian_counts = (self.gaussian_counts if mixtures is None else self.gaussian_counts[mixtures]).astype(np.intp)
        coefficients = self.coefficients if mixtures is None else self.coefficients[self.get_gaussian_indices(mixtures)]
        log_likelihoods = np.empty((len(gaussian_counts), len(frames)), np.float32)
        block_length = 64 * min(max(MAX_CACHE_BLOCK_ELEMENTS // (64 * len(coefficients)), 2), 16)
        for block in make_slices(len(frames), block_length):
            _write_mixture_log_likelihoods(
                coefficients @ expand_quadratic_terms(frames[block]).T, gaussian_counts, log_likelihoods, block.start
            )
        return log_likelihoods

    def get_gaussian_indices(self, mixtures: Ints) -> Ints:
        """Return the indices of the Gaussians of `mixtures`."""
        return concatenate_ranges(self.start_offsets[mixtures], self.gaussian_counts[mixtures])
