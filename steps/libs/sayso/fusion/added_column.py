"""Extension of a fitted fusion with one more speaker score. It has three weights, so few speakers are required."""

from collections.abc import Sequence

import numpy as np

from sayso.core.arrays import Arrays, Floats
from sayso.fusion.labels import IC, TC, TrialLabels
from sayso.fusion.model import Fusion
from sayso.models.logistic import compute_soft_and, fit_soft_and

ADDED_WEIGHTS_KEY = "added"  # key of the three weights in the fusion's arrays
L2_PENALTY = 5.0  # toward the base fusion, relative to a loss weight of 1 per target trial
TARGET_PRIOR = 0.1


class ExtendedFusion(Fusion):
    """A fusion whose speaker LLR is an affine function of the base LLR and the last raw score.

    The phrase LLR is unchanged.
    """

    def __init__(self, base: Fusion, weights: Floats) -> None:
        super().__init__(base.fuser_name, base.roles, base.parameters_by_group)
        self.base, self.weights = base, weights

    @classmethod
    def from_arrays(cls, roles: Sequence[str], arrays: Arrays) -> ExtendedFusion:
        base_arrays = {name: array for name, array in arrays.items() if name != ADDED_WEIGHTS_KEY}
        return cls(Fusion.from_arrays(roles[:-1], base_arrays), arrays[ADDED_WEIGHTS_KEY])

    @classmethod
    def from_base_fusion(cls, base: Fusion, raw_scores: Floats, labels: TrialLabels) -> ExtendedFusion:
        """Fit the three weights on the TC and IC trials. The last column of `raw_scores` is the added score."""
        mask = np.isin(labels.trial_types, (TC, IC))
        added_scores, is_target = raw_scores[mask, -1], labels.is_target[mask]
        center = (added_scores[is_target].mean() + added_scores[~is_target].mean()) / 2
        scale = added_scores[~is_target].std() + 1e-6
        inputs = np.column_stack(
            [
                base.compute_llr_terms(raw_scores[mask, :-1])["voice"],
                (added_scores - center) / scale,
                np.ones(len(added_scores)),
            ]
        )
        initial_weights = np.array([1.0, 0.0, 0.0])
        base_weight, weight, bias = fit_soft_and(
            [inputs.astype(np.float32)], is_target, TARGET_PRIOR, np.full(3, L2_PENALTY), initial_weights
        )
        if min(base_weight, weight) < 0:  # a negative weight can only result from overfitting
            base_weight, weight, bias = initial_weights
        return cls(base, np.array([base_weight, weight / scale, bias - weight * center / scale], np.float32))

    def fuse_scores(self, raw_scores: Floats) -> Floats:
        return compute_soft_and(np.array(list(self.compute_llr_terms(raw_scores).values())))

    def compute_llr_terms(self, raw_scores: Floats) -> dict[str, Floats]:
        llr_terms, (base_weight, weight, bias) = self.base.compute_llr_terms(raw_scores[:, :-1]), self.weights
        return llr_terms | {"voice": base_weight * llr_terms["voice"] + weight * raw_scores[:, -1] + bias}

    def to_arrays(self) -> Arrays:
        return self.base.to_arrays() | {ADDED_WEIGHTS_KEY: self.weights}
