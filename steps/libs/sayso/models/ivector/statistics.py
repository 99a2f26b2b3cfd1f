"""Baum-Welch statistics of each recording, centered and scaled by the UBM."""

from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged, make_slices, renumber_labels
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.gmm.em import iterate_mixture_blocks

MAX_POSTERIOR_BLOCK_ELEMENTS = 1 << 20  # frames times Gaussians


@dataclass(frozen=True)
class BaumWelchStats:
    """Statistics of the active Gaussians, those that some frame is aligned to: a phrase visits few HMM states."""

    gaussian_indices: Ints  # (active Gaussians,)
    occupancy: Floats  # (recordings, active Gaussians), in frames
    normalized_first_order: Floats  # (recordings, active Gaussians, dimension): sums of (x - mean) / sqrt(variance)

    @classmethod
    def from_frames(cls, ubm: DiagGmmSet, frames: Ragged, labels: Ints | None = None) -> BaumWelchStats:
        """Return the statistics of `frames`. `labels` gives each frame's mixture, or is None if `ubm` is one GMM."""
        mixtures = np.zeros(1, np.intp) if labels is None else renumber_labels(labels)[0]
        gaussian_indices = ubm.get_gaussian_indices(mixtures)
        packed_stats = np.zeros((len(frames), len(gaussian_indices), 1 + ubm.dimension), np.float32)
        for block in make_slices(len(frames.data), MAX_POSTERIOR_BLOCK_ELEMENTS // max(len(gaussian_indices), 1)):
            posteriors, terms = _compute_sparse_posteriors(
                ubm, gaussian_indices, frames.data[block], None if labels is None else labels[block]
            )
            row_ids = frames.row_ids[block]
            starts = np.flatnonzero(np.diff(row_ids, prepend=-1)).tolist()
            for start, end in zip(starts, [*starts[1:], len(row_ids)]):
                packed_stats[row_ids[start]] += posteriors[:, start:end] @ terms[start:end]
        occupancy = packed_stats[:, :, 0].copy()
        first_order = occupancy[:, :, None] * -ubm.means[gaussian_indices].astype(np.float32)
        first_order += packed_stats[:, :, 1:]
        first_order *= (ubm.variances[gaussian_indices] ** -0.5).astype(np.float32)
        return cls(gaussian_indices, occupancy, first_order)

    def __len__(self) -> int:
        return len(self.occupancy)

    def compute_supervectors(self, gaussian_count: int, tau: float) -> Floats:
        """Return the (recordings, gaussian_count * dimension) supervectors.

        Division by sqrt(occupancy + tau) equalizes the noise variance across Gaussians.
        """
        supervectors = np.zeros((len(self), gaussian_count, self.normalized_first_order.shape[2]), np.float32)
        supervectors[:, self.gaussian_indices] = (
            self.normalized_first_order / np.sqrt(self.occupancy + np.float32(tau))[:, :, None]
        )
        return supervectors.reshape(len(self), -1)


def _compute_sparse_posteriors(
    ubm: DiagGmmSet, gaussian_indices: Ints, frames: Floats, labels: Ints | None
) -> tuple[Floats, Floats]:
    """Return the (active Gaussians, frames) posteriors, zero outside each frame's mixture, and `frames` as [1, x]."""
    posteriors = np.zeros((len(gaussian_indices), len(frames)), np.float32)
    for mixture, rows, terms in iterate_mixture_blocks(ubm, frames, labels):
        offset = np.searchsorted(gaussian_indices, ubm.start_offsets[mixture])
        columns = slice(rows[0], rows[-1] + 1) if labels is None else rows  # slicing is much faster
        posteriors[offset : offset + ubm.gaussian_counts[mixture], columns] = ubm.compute_posteriors(terms, mixture)[0]
    return posteriors, np.column_stack([np.ones(len(frames), np.float32), frames])
