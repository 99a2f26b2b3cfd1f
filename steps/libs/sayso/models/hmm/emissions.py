"""HMM emission scores for the Viterbi search, either precomputed or computed lazily."""

from typing import NamedTuple

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.core.errors import SaysoError
from sayso.core.jit import jit
from sayso.core.simd import SIMD_WIDTH
from sayso.models.gmm.diag_gmm import DiagGmmSet, compute_log_sum_exp
from sayso.models.gmm.matmul import multiply_tile

_EMPTY_MATRIX = np.empty((0, 0), np.float32)


class Emissions(NamedTuple):
    score_table: Floats  # (pdfs, frames) log scores; NaN until computed from the other fields
    frames: Floats = _EMPTY_MATRIX
    coefficients: Floats = _EMPTY_MATRIX  # DiagGmmSet.coefficients
    gaussian_indices: Ints = np.empty(0, np.uint32)  # concatenated over the pdfs
    pdf_offsets: Ints = np.empty(0, np.intp)  # (pdfs + 1,) offsets into gaussian_indices

    @classmethod
    def from_table(cls, score_table: Floats) -> Emissions:
        return cls(np.require(score_table, np.float32, ["C", "W"]))

    @classmethod
    def from_gmms(cls, model: DiagGmmSet, frames: Floats, pdfs: Ints) -> Emissions:
        """Return the emissions of `pdfs` on `frames`, to be computed from `model` when the search reaches them."""
        if frames.shape[1] != model.dimension:  # the search would write out of bounds
            raise SaysoError(
                f"The feature dimension must equal the HMM dimension {model.dimension}, got {frames.shape[1]}. "
                "Use the feature settings that the HMM was trained with."
            )
        score_table = np.full((len(pdfs), len(frames)), np.nan, np.float32)
        gaussian_indices = model.get_gaussian_indices(pdfs).astype(np.uint32)
        pdf_offsets = np.append(0, model.gaussian_counts[pdfs].cumsum())
        return cls(
            score_table, np.require(frames, np.float32, ["C", "W"]), model.coefficients, gaussian_indices, pdf_offsets
        )


@jit
def compute_emission_tile(emissions: Emissions, pdf: int, tile: Floats, start: int) -> None:
    """Compute the scores of `pdf` for the SIMD_WIDTH frames from `start`; an active state usually stays in the beam."""
    gaussian_indices = emissions.gaussian_indices[emissions.pdf_offsets[pdf] : emissions.pdf_offsets[pdf + 1]]
    log_densities = np.empty((len(gaussian_indices), SIMD_WIDTH), np.float32)
    multiply_tile(emissions.coefficients, gaussian_indices, tile, log_densities)
    log_likelihoods, scores = compute_log_sum_exp(log_densities, False), emissions.score_table[pdf, start:]
    for lane in range(min(SIMD_WIDTH, len(scores))):
        scores[lane] = log_likelihoods[lane]
