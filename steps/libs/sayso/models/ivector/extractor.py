"""The total-variability model: a recording shifts every mean by `loadings @ w`, where w is standard normal.

The i-vector is the posterior mean of w. Values are in units of each Gaussian's standard deviations, as in
`BaumWelchStats`. Symmetric matrices use LAPACK's rectangular full packed format, which halves memory and computation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from sayso.core.arrays import Floats, Ints, make_slices
from sayso.models.ivector.statistics import BaumWelchStats

MAX_PRECISION_BLOCK_ELEMENTS = 1 << 21  # total size of the precision matrices in one block
RIDGE = 1.0  # in frames; shrinks the loadings of a Gaussian with near-zero occupancy toward zero


@dataclass(frozen=True)
class TotalVariabilityStats:
    """Sufficient statistics for the M step, summed over recordings."""

    cross_products: Floats  # (gaussians, dimension, rank): first-order statistics times E[w]
    weighted_second_order: Floats  # (gaussians, packed): occupancy times E[w w']
    second_order: Floats  # (packed,): E[w w']
    recording_count: int
    frame_count: float
    log_likelihood_gain: float  # relative to the UBM

    def __add__(self, other: TotalVariabilityStats) -> TotalVariabilityStats:
        return TotalVariabilityStats(*(left + right for left, right in zip(vars(self).values(), vars(other).values())))


@dataclass(frozen=True, eq=False)
class TotalVariabilityModel:
    loadings: Floats  # (gaussians, dimension, rank) float32

    @classmethod
    def create_random(cls, gaussian_count: int, dimension: int, rank: int) -> TotalVariabilityModel:
        noise = np.random.default_rng(0).standard_normal((gaussian_count, dimension, rank), dtype=np.float32)
        return cls(noise * np.float32(0.1 / np.sqrt(rank)))

    def __reduce__(self) -> tuple[Any, ...]:
        return TotalVariabilityModel, (self.loadings,)  # omit cached properties; workers recompute them

    @property
    def rank(self) -> int:
        return self.loadings.shape[2]

    def extract_ivectors(self, stats: BaumWelchStats) -> Floats:
        """Return the (recordings, rank) i-vectors for `stats`."""
        ivectors = self._project_stats(stats)
        for block, precisions in self._iterate_precision_blocks(stats):
            _solve_packed_systems(precisions, ivectors[block])
        return ivectors

    def accumulate_stats(self, blocks: Iterable[BaumWelchStats]) -> TotalVariabilityStats:
        """Run the E step over `blocks` of Baum-Welch statistics, and return the accumulated statistics."""
        from scipy.linalg.lapack import spftri, ssfrk

        rank, recording_count, frame_count, log_likelihood_gain = self.rank, 0, 0.0, 0.0
        cross_products, weighted_second_order = np.zeros_like(self.loadings), np.zeros_like(self._gram_matrices)
        second_order = np.zeros(weighted_second_order.shape[1])
        for stats in blocks:
            projections = self._project_stats(stats)
            ivectors = projections.copy()
            for block, matrices in self._iterate_precision_blocks(stats):
                _solve_packed_systems(matrices, ivectors[block])
                log_likelihood_gain -= float(np.log(matrices[:, _get_packed_indices(rank).diagonal()]).sum())
                for matrix, ivector in zip(matrices, ivectors[block]):  # each Cholesky factor becomes E[w w']
                    covariance = spftri(rank, matrix, overwrite_a=True)[0]
                    matrix[:] = ssfrk(rank, 1, 1.0, ivector[:, None], 1.0, covariance, overwrite_c=True)
                weighted_second_order[stats.gaussian_indices] += stats.occupancy[block].T @ matrices
                second_order += matrices.sum(axis=0)
            cross_products[stats.gaussian_indices] += np.tensordot(stats.normalized_first_order, ivectors, (0, 0))
            log_likelihood_gain += 0.5 * float((ivectors * projections).sum())
            recording_count, frame_count = recording_count + len(stats), frame_count + float(stats.occupancy.sum())
        return TotalVariabilityStats(
            cross_products, weighted_second_order, second_order, recording_count, frame_count, log_likelihood_gain
        )

    @classmethod
    def from_stats(cls, stats: TotalVariabilityStats) -> TotalVariabilityModel:
        """Run the M step on `stats`, then change the basis so that w is standard normal (minimum divergence)."""
        rank = stats.cross_products.shape[2]
        packed_indices, ridge = _get_packed_indices(rank), RIDGE * np.eye(rank)
        basis = np.linalg.cholesky(stats.second_order[packed_indices] / stats.recording_count)
        gaussian_stats = zip(stats.weighted_second_order, stats.cross_products)
        loadings = [
            np.linalg.solve(weighted_second_order[packed_indices] + ridge, cross_products.T).T @ basis
            for weighted_second_order, cross_products in gaussian_stats
        ]
        return cls(np.array(loadings, np.float32))

    @cached_property
    def _gram_matrices(self) -> Floats:
        """Return the (gaussians, packed) contribution of one frame of each Gaussian to the precision of w."""
        from scipy.linalg.lapack import strttf

        return np.array([strttf((loading.T @ loading).T)[0] for loading in self.loadings])

    def _project_stats(self, stats: BaumWelchStats) -> Floats:
        return np.tensordot(stats.normalized_first_order, _select_active_gaussians(self.loadings, stats), 2)

    def _iterate_precision_blocks(self, stats: BaumWelchStats) -> Iterator[tuple[slice, Floats]]:
        gram_matrices = _select_active_gaussians(self._gram_matrices, stats)
        for block in make_slices(len(stats), MAX_PRECISION_BLOCK_ELEMENTS // gram_matrices.shape[1]):
            precisions = stats.occupancy[block] @ gram_matrices
            precisions[:, _get_packed_indices(self.rank).diagonal()] += 1
            yield block, precisions


def _select_active_gaussians(values: Floats, stats: BaumWelchStats) -> Floats:
    """Return the rows of `values` for the Gaussians in `stats`."""
    return values if len(stats.gaussian_indices) == len(values) else values[stats.gaussian_indices]


def _solve_packed_systems(precisions: Floats, vectors: Floats) -> None:
    """Overwrite each of `precisions` with its Cholesky factor, and each of `vectors` with the system's solution."""
    from scipy.linalg.lapack import spftrf, spftrs

    rank = vectors.shape[1]
    for precision, vector in zip(precisions, vectors):
        precision[:] = spftrf(rank, precision, overwrite_a=True)[0]
        vector[:] = spftrs(rank, precision, vector[:, None])[0][:, 0]


@lru_cache
def _get_packed_indices(rank: int) -> Ints:
    """Return the (rank, rank) index of each element of a symmetric matrix in its packed format."""
    from scipy.linalg.lapack import dtfttr

    upper = np.triu(dtfttr(rank, np.arange(rank * (rank + 1) / 2))[0]).astype(np.intp)
    return np.maximum(upper, upper.T)
