"""Detection metrics. A trial is accepted when its score is at or above the threshold; rates are fractions."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.io.costs import DEFAULT_COSTS, Costs

_SCORES_PER_CHUNK = 1 << 14  # small enough to stay in the CPU cache across several operations


@dataclass(frozen=True)
class ErrorCurve:
    """FAR and FRR at increasing thresholds, from accepting all trials to rejecting all trials."""

    thresholds: Floats
    far: Floats
    frr: Floats

    @classmethod
    def from_scores(cls, targets: Floats, nontargets: Floats) -> ErrorCurve:
        """Return the curve's corner points, at and just above each target score. Only the FAR changes between them."""
        _check_both_classes(targets, nontargets)
        values, counts = np.unique(np.asarray(targets, np.float64), return_counts=True)
        nontargets = np.sort(np.asarray(nontargets, np.float64))
        thresholds: Floats = np.r_[-np.inf, np.c_[values, np.nextafter(values, np.inf)].ravel(), np.inf]
        miss_counts = np.r_[0, counts.cumsum()].repeat(2)
        return cls(
            thresholds, 1 - np.searchsorted(nontargets, thresholds) / len(nontargets), miss_counts / len(targets)
        )

    def subsample_points(self, step_count: int) -> ErrorCurve:
        """Return at most two points for each of `step_count` equal log-odds steps, preserving detail in both tails."""
        rates = np.array([self.frr, 1 - self.far])
        min_rates = np.minimum(rates, 1 - rates).min(
            axis=1, where=(rates > 0) & (rates < 1), initial=0.5, keepdims=True
        )
        distance = np.log((rates + min_rates) / (1 + min_rates - rates)).sum(axis=0)
        crosses_step = np.diff(np.floor(distance * (step_count / np.ptp(distance)))) > 0
        mask = np.r_[True, crosses_step[:-1] | crosses_step[1:], True]
        return ErrorCurve(self.thresholds[mask], self.far[mask], self.frr[mask])

    def compute_eer(self) -> float:
        """Return the EER, interpolated where FAR and FRR cross so that tied scores give no advantage."""
        return float(np.interp(0, self.frr - self.far, self.frr))

    def find_min_dcf_index(self, costs: Costs) -> int:
        """Return the index of the point with the lowest DCF under `costs`."""
        return int(costs.compute_dcf(self.far, self.frr).argmin())

    def compute_min_dcf(self, costs: Costs) -> float:
        return float(costs.compute_dcf(self.far, self.frr).min())

    def compute_min_cllr(self) -> float:
        """Return the Cllr after optimal monotonic calibration by the pool-adjacent-violators algorithm."""
        fractions = np.array([np.diff(self.frr), -np.diff(self.far)])  # (2, bins): targets, non-targets
        fractions = fractions[:, fractions.any(axis=0)]
        while not (is_increasing := np.diff(fractions[0] / fractions.sum(axis=0)) > 0).all():
            fractions = np.add.reduceat(fractions, np.flatnonzero(np.r_[True, is_increasing]), axis=1)
        is_nonzero = fractions > 0
        return float(fractions[is_nonzero] @ np.log2(1 / (fractions / fractions.sum(axis=0))[is_nonzero]) / 2)


def compute_eer(targets: Floats, nontargets: Floats) -> float:
    """Return the equal error rate of the `targets` and `nontargets` scores, as a fraction."""
    return ErrorCurve.from_scores(targets, nontargets).compute_eer()


def compute_eer_threshold(targets: Floats, nontargets: Floats) -> float:
    """Return the lowest score in `targets` or `nontargets` that minimizes |FRR - FAR| as a threshold."""
    _check_both_classes(targets, nontargets)
    targets, nontargets = np.sort(np.asarray(targets, np.float64)), np.sort(np.asarray(nontargets, np.float64))

    def compute_rate_difference(threshold: float) -> float:
        far = 1 - nontargets.searchsorted(threshold) / len(nontargets)
        return float(targets.searchsorted(threshold) / len(targets) - far)

    candidates = []
    for scores in (targets, nontargets):
        crossing_index = bisect_left(scores, 0.0, key=compute_rate_difference)
        candidates += scores[max(crossing_index - 1, 0) : crossing_index + 1].tolist()
    return min(sorted(candidates), key=lambda threshold: abs(compute_rate_difference(threshold)))


def compute_error_rates(targets: Floats, nontargets: Floats, threshold: float) -> tuple[float, float]:
    """Return (FAR, FRR) at `threshold`."""
    _check_both_classes(targets, nontargets)
    is_accepted = np.asarray(nontargets, np.float64) >= threshold
    is_rejected = np.asarray(targets, np.float64) < threshold
    return int(np.count_nonzero(is_accepted)) / len(is_accepted), int(np.count_nonzero(is_rejected)) / len(is_rejected)


def compute_min_dcf(targets: Floats, nontargets: Floats, costs: Costs = DEFAULT_COSTS) -> float:
    """Return the minimum normalized DCF under `costs` over all thresholds."""
    return ErrorCurve.from_scores(targets, nontargets).compute_min_dcf(costs)


def compute_actual_dcf(targets: Floats, nontargets: Floats, costs: Costs = DEFAULT_COSTS) -> float:
    """Return the DCF at the Bayes threshold of `costs`, treating scores as natural-log likelihood ratios."""
    return float(costs.compute_dcf(*compute_error_rates(targets, nontargets, costs.threshold)))


def compute_log_loss(llrs: Floats) -> Floats:
    """Return log2(1 + exp(-llrs)), the loss of target trials in bits. Negate `llrs` for non-target trials."""
    return (np.log1p(np.exp(-np.abs(llrs))) - np.minimum(llrs, 0)) / math.log(2)


def compute_cllr(targets: Floats, nontargets: Floats) -> float:
    """Return the log-likelihood-ratio cost over all priors, in bits. A constant score of 0 costs 1."""
    _check_both_classes(targets, nontargets)
    loss_bits = 0.0
    for scores, sign in ((targets, 1), (nontargets, -1)):
        chunks = np.array_split(scores, 1 + len(scores) // _SCORES_PER_CHUNK)
        loss_bits += sum(float(compute_log_loss(sign * chunk).sum(dtype=np.float64)) for chunk in chunks) / len(scores)
    return loss_bits / 2


def compute_min_cllr(targets: Floats, nontargets: Floats) -> float:
    return ErrorCurve.from_scores(targets, nontargets).compute_min_cllr()


def _check_both_classes(targets: Floats, nontargets: Floats) -> None:
    if not len(targets) or not len(nontargets):
        raise SaysoError(
            f"Error rates require at least one trial of each class, got {len(targets)} target and {len(nontargets)} "
            "non-target trials. Check the labels in the trial list."
        )
