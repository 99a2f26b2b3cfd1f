"""MAP adaptation of GMM means, and the sparse representation of an enrolled model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sayso.core.arrays import Floats, Ints, renumber_labels
from sayso.core.errors import SaysoError
from sayso.core.jit import jit
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.gmm.em import iterate_mixture_blocks

MIN_OCCUPANCY = 1e-4  # in frames; a Gaussian at or below this occupancy retains the UBM mean


def adapt_means(
    ubm: DiagGmmSet, gaussian_indices: Ints, stats: Floats, tau: float, factor: float | None = None
) -> Floats:
    """Return one row [Gaussian index, MAP-adapted mean] for each of `gaussian_indices` that has data.

    `stats` holds [occupancy, first-order statistics] for each. `tau` is the relevance factor, in frames. If `factor` is
    given, it replaces `tau` as a fixed interpolation weight of the UBM mean.
    """
    has_data = stats[:, 0] > MIN_OCCUPANCY
    gaussian_indices, occupancy, first_order = (
        gaussian_indices[has_data],
        stats[has_data, :1],
        stats[has_data, 1 : 1 + ubm.dimension],
    )
    prior_means = ubm.means[gaussian_indices]
    means = (
        (first_order + tau * prior_means) / (occupancy + tau)
        if factor is None
        else factor * prior_means + (1 - factor) * first_order / occupancy
    )
    return np.column_stack([gaussian_indices, means]).astype(np.float32)


def build_adapted_gmm(ubm: DiagGmmSet, adapted_means: Floats) -> DiagGmmSet:
    """Return `ubm` with the means in `adapted_means`, a result of `adapt_means`."""
    means = ubm.means.copy()
    means[adapted_means[:, 0].astype(np.intp)] = adapted_means[:, 1:]
    return replace(ubm, means=means)


def accumulate_ubm_stats(ubm: DiagGmmSet, frames: Floats) -> Floats:
    """Return each Gaussian's [occupancy, first-order sums] over `frames`, for a `ubm` that is a single mixture."""
    stats = np.zeros((len(ubm.weights), 1 + ubm.dimension))
    for _, _, terms in iterate_mixture_blocks(ubm, frames, None):
        stats += ubm.compute_posteriors(terms)[0] @ terms[:, : stats.shape[1]]
    return stats


def append_posteriors(ubm: DiagGmmSet, frames: Floats, labels: Ints) -> Floats:
    """Return rows of [mixture, 1, x, posteriors within the mixture] for `frames`, zero-padded to equal width."""
    posterior_offset = 2 + ubm.dimension
    rows = np.zeros((len(frames), posterior_offset + ubm.gaussian_counts.max()), np.float32)
    rows[:, 0], rows[:, 1], rows[:, 2:posterior_offset] = labels, 1, frames
    for mixture, indices, terms in iterate_mixture_blocks(ubm, frames, labels):
        rows[indices, posterior_offset : posterior_offset + ubm.gaussian_counts[mixture]] = ubm.compute_posteriors(
            terms, mixture
        )[0].T
    return rows


def accumulate_adaptation_stats(ubm: DiagGmmSet, rows: Floats) -> tuple[Ints, Floats]:
    """Return the Gaussian indices and their [occupancy, first-order statistics] for `rows` from `append_posteriors`."""
    mixtures, mixture_indices = renumber_labels(rows[:, 0].astype(np.intp))
    gaussian_indices, gaussian_counts = ubm.get_gaussian_indices(mixtures), ubm.gaussian_counts[mixtures]
    stats = np.zeros((len(gaussian_indices), 1 + ubm.dimension), np.float32)
    _accumulate_rows(rows, (np.cumsum(gaussian_counts) - gaussian_counts)[mixture_indices], stats)
    return gaussian_indices, stats


@jit
def _accumulate_rows(rows: Floats, gaussian_offsets: Ints, stats: Floats) -> None:
    term_count = stats.shape[1]
    for frame, offset in enumerate(gaussian_offsets):
        for component, posterior in enumerate(rows[frame, 1 + term_count :]):
            if posterior > 1e-7:
                for term in range(term_count):
                    stats[offset + component, term] += posterior * rows[frame, 1 + term]


@dataclass(frozen=True)
class AdaptedGmmBatch:
    """Enrolled models stacked for scoring. With only its mean adapted, a Gaussian's LLR to the UBM is linear in x."""

    linear_terms: Floats  # (slots, models, 1 + dimension): the dot product with [1, x] is the Gaussian's LLR
    first_slots: Ints  # (mixtures,) the slot of each mixture's first Gaussian; -1 for an excluded mixture

    @classmethod
    def from_adapted_means(
        cls, ubm: DiagGmmSet, models: Sequence[Floats], mixtures: Ints | None = None
    ) -> AdaptedGmmBatch:
        """Stack `models`, which are results of `adapt_means`, for `mixtures` (default: all)."""
        gaussian_indices = ubm.get_gaussian_indices(
            np.arange(len(ubm.gaussian_counts)) if mixtures is None else mixtures
        )
        slots = np.full(len(ubm.weights), -1)
        slots[gaussian_indices] = np.arange(len(gaussian_indices))
        means = ubm.means[gaussian_indices].astype(np.float32)
        precisions = (1 / ubm.variances[gaussian_indices]).astype(np.float32)
        linear_terms = np.zeros((len(gaussian_indices), len(models), 1 + ubm.dimension), np.float32)
        for model, adapted_means in enumerate(models):
            _write_linear_terms(
                np.require(adapted_means, np.float32, ["C", "W"]), slots, means, precisions, linear_terms, model
            )
        return cls(linear_terms, slots[ubm.start_offsets])

    @property
    def model_count(self) -> int:
        return self.linear_terms.shape[1]

    def get_linear_terms(self, ubm: DiagGmmSet, mixture: int) -> Floats:
        """Return the linear terms of `mixture`, with shape (Gaussians, models, 1 + dimension)."""
        return self.linear_terms[self.first_slots[mixture] : self.first_slots[mixture] + ubm.gaussian_counts[mixture]]


@jit
def _write_linear_terms(
    adapted_means: Floats, slots: Ints, means: Floats, precisions: Floats, linear_terms: Floats, model: int
) -> None:
    for row in range(len(adapted_means)):
        gaussian = np.intp(adapted_means[row, 0])
        # The model is read from a file, and compiled code has no bounds checks.
        if gaussian < 0 or gaussian >= len(slots) or adapted_means.shape[1] != 1 + means.shape[1]:
            raise SaysoError(
                "The Gaussian indices or dimension of an enrolled model do not match the UBM. "
                "Re-enroll the model with this system."
            )
        slot = slots[gaussian]
        if slot >= 0:
            constant = np.float32(0)
            for axis in range(means.shape[1]):
                slope = (adapted_means[row, 1 + axis] - means[slot, axis]) * precisions[slot, axis]
                constant += slope * (adapted_means[row, 1 + axis] + means[slot, axis])
                linear_terms[slot, model, 1 + axis] = slope
            linear_terms[slot, model, 0] = -0.5 * constant
