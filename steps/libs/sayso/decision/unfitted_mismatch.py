"""Channel mismatch detection for a bundle without a fitted detector: format 1, or trained without a dev set.

It uses only the system's GMMs as a model of the training audio. It therefore detects a band whose level is far outside
their range, as on a telephone channel, but not background noise common to enrollment and test.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sayso.core.arrays import Floats, make_slices
from sayso.decision.thresholds import Thresholds
from sayso.features.frontend import Mfcc
from sayso.models.gmm.diag_gmm import DiagGmmSet, expand_quadratic_terms
from sayso.scorers.batch import Batch
from sayso.system.trained import System

# Allowed offset of a band, in standard deviations. SAMPLING_TOLERANCE is divided by sqrt(frame count).
BASE_TOLERANCE, SAMPLING_TOLERANCE = 1.5, 4.0
MARGIN_SLOPE = 2.5  # margin per excess standard deviation, in units of Thresholds.score_scale
BLOCK_FRAMES = 2048


@dataclass(frozen=True, eq=False)
class UnfittedMismatchDetector:
    system: System
    thresholds: Thresholds | None

    def compute_excess_deviation(self, batch: Batch) -> Floats:
        """Return, per recording, the largest band offset from the UBMs minus the tolerance, in standard deviations."""
        excess_deviations = [np.zeros(len(batch))]
        for front_end_name, inverse_dct, ubm in self._pooled_ubms:
            deviations = np.sqrt((ubm.weights @ ubm.variances)[: len(inverse_dct)] @ inverse_dct**2)
            frames = batch.get_features(front_end_name)
            residuals = np.empty((len(frames.data), len(inverse_dct)), np.float32)
            for block in make_slices(len(residuals), BLOCK_FRAMES):
                expected = ubm.compute_posteriors(expand_quadratic_terms(frames.data[block]))[0].T @ ubm.means
                residuals[block] = (frames.data[block] - expected)[:, : len(inverse_dct)]
            offsets = np.abs(frames.with_data(residuals).compute_means() @ inverse_dct / deviations).max(axis=1)
            excess_deviations.append(
                offsets - BASE_TOLERANCE - SAMPLING_TOLERANCE / np.sqrt(np.maximum(frames.lengths, 1))
            )
        return np.max(excess_deviations, axis=0)

    def compute_margins(self, excess_deviations: Floats) -> Floats:
        """Return the threshold margin for each of `excess_deviations`."""
        if self.thresholds is None:  # the scores have no known scale
            return np.where(MARGIN_SLOPE * excess_deviations > 1, np.inf, 0)
        # The margin grows quadratically, like a Gaussian's negative log likelihood.
        return MARGIN_SLOPE * self.thresholds.score_scale * np.maximum(excess_deviations, excess_deviations**2)

    @cached_property
    def _pooled_ubms(self) -> list[tuple[str, Floats, DiagGmmSet]]:
        """Return (front end name, inverse DCT, pooled GMM) per scorer whose MFCCs retain the long-term spectrum."""
        pooled_ubms = []
        for name, scorer in self.system.scorers.items():
            front_end_name, ubm = self.system.settings.scorers[name].settings.features, scorer.get_ubm()
            front_end = self.system.context.front_ends.get(front_end_name)
            if ubm and isinstance(front_end, Mfcc) and front_end.normalization in ("level", "none"):
                weights, gaussian_counts = ubm.weights / len(ubm.gaussian_counts), np.array([len(ubm.weights)])
                pooled_ubms.append(
                    (
                        front_end_name,
                        front_end.compute_inverse_dct(),
                        replace(ubm, weights=weights, gaussian_counts=gaussian_counts),
                    )
                )
        return pooled_ubms
