"""Threshold selection for a requested false-accept rate, from labeled development scores."""

from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Arrays, Floats, group_by_label
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import from_keyed_dict, keyed_field, to_keyed_dict
from sayso.fusion.labels import TC, UNKNOWN_ID, TrialLabels

DEFAULT_FALSE_ACCEPT_RATE = 0.01
CONFIDENCE_Z_SCORE = 1.28  # standard errors: a one-sided 90% bound
AUGMENTED_RATE_TOLERANCE = 2.0  # factor on the rate, because simulated channels are more severe than most real ones
PRIOR_THRESHOLD_LLR = 3.0  # prior threshold for the default rate: odds of 20 to 1
MIN_THRESHOLD_LLR = 1.5  # for the default rate with channel augmentation; leaves a margin for unseen channels
SUFFICIENT_SPEAKER_COUNT = 30  # dev speaker count at which PRIOR_THRESHOLD_LLR has zero weight
TARGET_OUTLIER_FRACTION = 0.005
THRESHOLDS_PER_TRIAL_TYPE = 200  # evenly spaced in log false-accept rate


@dataclass(frozen=True)
class Thresholds:
    """Increasing thresholds with their error rates. A trial is accepted if its score is >= the threshold."""

    thresholds: Floats
    # upper bound for unseen speakers, on the worst non-target trial type that still has false accepts
    false_accept_rates: Floats = keyed_field("false_accepts")
    false_reject_rates: Floats = keyed_field("false_rejects")  # as measured
    lowest_rates: Floats = keyed_field("lowest_rates")  # per trial type, the bound at zero false accepts

    @classmethod
    def fit(
        cls,
        scores: Floats,
        labels: TrialLabels,
        augmented_impostor_scores: Floats | None = None,
        is_calibrated: bool = False,
    ) -> Thresholds:
        """Return thresholds and error rates fitted to dev `scores`.

        `augmented_impostor_scores` come from simulated channels, and may exceed the false-accept rate by the factor
        AUGMENTED_RATE_TOLERANCE. Few speakers give a poor estimate of the impostor tail, so if `is_calibrated`,
        thresholds are shrunk toward PRIOR_THRESHOLD_LLR, but never lowered to where twice the default rate was
        observed. With both arguments, MIN_THRESHOLD_LLR also applies.
        """
        rows_by_type = dict(group_by_label(labels.trial_types))
        target_rows = rows_by_type.pop(TC, None)
        if target_rows is None or not rows_by_type:
            raise SaysoError(
                "Threshold fitting requires target and non-target trials, but one of the two classes is empty. "
                "Check the trial labels of the dev set."
            )
        nontarget_score_sets = [scores[rows] for rows in rows_by_type.values()] + (
            [] if augmented_impostor_scores is None else [augmented_impostor_scores]
        )
        levels = np.concatenate([_sample_score_levels(score_set) for score_set in nontarget_score_sets]).astype(
            np.float32
        )
        thresholds = np.unique(np.nextafter(levels, np.float32(np.inf)))
        bounds_by_type = np.array(
            [compute_wilson_upper_bound(scores[rows], labels.take(rows), thresholds) for rows in rows_by_type.values()]
        )
        # A trial type without false accepts gives no further evidence at higher thresholds, so its bound is dropped.
        # Otherwise a type with few trials would raise the threshold above all scores of the other types.
        has_no_false_accepts = thresholds > np.array(
            [[scores[rows].max()] for rows in rows_by_type.values()], np.float32
        )
        bounds = np.where(has_no_false_accepts, 0, bounds_by_type).max(axis=0)
        if augmented_impostor_scores is not None:
            augmented_rates = 1 - np.sort(augmented_impostor_scores).searchsorted(thresholds) / len(
                augmented_impostor_scores
            )
            bounds = np.maximum(bounds, augmented_rates / AUGMENTED_RATE_TOLERANCE)
        bounds = np.maximum.accumulate(bounds[::-1])[::-1].astype(np.float32)
        if is_calibrated:
            prior_weight = max(0, 1 - len(np.unique(labels.model_speaker_ids[target_rows])) / SUFFICIENT_SPEAKER_COUNT)
            empirical_threshold = thresholds[(bounds > DEFAULT_FALSE_ACCEPT_RATE).sum()]
            double_rate_threshold = max(
                np.quantile(scores[rows], 1 - 2 * DEFAULT_FALSE_ACCEPT_RATE) for rows in rows_by_type.values()
            )
            thresholds = thresholds + np.float32(
                max(
                    prior_weight * (PRIOR_THRESHOLD_LLR - empirical_threshold),
                    min(double_rate_threshold - empirical_threshold, 0),
                )
            )
        if is_calibrated and augmented_impostor_scores is not None:
            thresholds, bounds = _apply_min_threshold(MIN_THRESHOLD_LLR, thresholds, bounds)
        return cls(
            thresholds,
            bounds,
            (np.sort(scores[target_rows]).searchsorted(thresholds) / len(target_rows)).astype(np.float32),
            bounds_by_type[:, -1].astype(np.float32),
        )

    @property
    def min_false_accept_rate(self) -> float:
        """Return the lowest false-accept rate that the size of the dev set can support."""
        return float(self.lowest_rates.max())

    def get_threshold(self, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> float:
        """Return the lowest threshold that meets `false_accept_rate`.

        If a trial type has too few trials to support that rate, the threshold rejects all of them.
        """
        return float(self.thresholds[self._find_threshold_index(false_accept_rate)])

    @property
    def score_scale(self) -> float:
        """Return the default threshold minus the median non-target score, as a unit for scores of any scale."""
        return self.get_threshold() - self.get_threshold(0.5)

    def get_typical_nontarget_score(self) -> float:
        """Return the highest threshold that half the non-targets and nearly all targets reach, or -inf if none."""
        is_candidate = (self.false_accept_rates >= 0.5) & (self.false_reject_rates <= TARGET_OUTLIER_FRACTION)
        return float(self.thresholds[is_candidate].max(initial=-np.inf))

    def get_false_reject_rate(self, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> float:
        """Return the dev false-reject rate at the threshold for `false_accept_rate`."""
        return float(self.false_reject_rates[self._find_threshold_index(false_accept_rate)])

    def to_arrays(self) -> Arrays:
        return to_keyed_dict(self)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Thresholds:
        return from_keyed_dict(cls, arrays)

    def _find_threshold_index(self, false_accept_rate: float) -> int:
        if not 0 < false_accept_rate < 1:
            raise SaysoError(
                f"The false-accept rate must be between 0 and 1 (exclusive), got {false_accept_rate:g}. "
                "Specify a fraction: 0.01 means 1%."
            )
        return int((self.false_accept_rates > false_accept_rate).sum())


def _apply_min_threshold(min_threshold: float, thresholds: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    """Return `thresholds` and `bounds` such that rates up to the default select at least `min_threshold`."""
    index = thresholds.searchsorted(min_threshold)
    if index == 0 or bounds[index - 1] > DEFAULT_FALSE_ACCEPT_RATE:
        return thresholds, bounds
    bounds = np.insert(bounds, index, bounds[index - 1])
    bounds[:index] = np.maximum(bounds[:index], 1.001 * DEFAULT_FALSE_ACCEPT_RATE)
    return np.insert(thresholds, index, min_threshold), bounds


def _sample_score_levels(scores: Floats) -> Floats:
    ranks = np.geomspace(1, len(scores), THRESHOLDS_PER_TRIAL_TYPE).round().astype(int)
    return np.sort(scores)[-ranks]


def compute_wilson_upper_bound(scores: Floats, labels: TrialLabels, thresholds: Floats) -> Floats:
    """Return the Wilson upper bound on the fraction of `scores` accepted at each threshold.

    Errors of one speaker are correlated, so the bound uses the effective sample size: the number of independent trials
    with the same variance. Each trial is assigned to both its model speaker and its test speaker.
    """
    reached_counts = thresholds.searchsorted(scores, side="right")  # number of thresholds that each score reaches
    has_second_speaker = (labels.test_speaker_ids != UNKNOWN_ID) & (labels.test_speaker_ids != labels.model_speaker_ids)
    bin_count = len(thresholds) + 1
    speaker_ids = np.r_[labels.model_speaker_ids, labels.test_speaker_ids[has_second_speaker]].astype(np.int64)
    flat_counts = np.bincount(
        speaker_ids * bin_count + np.r_[reached_counts, reached_counts[has_second_speaker]],
        minlength=(speaker_ids.max() + 1) * bin_count,
    )
    counts = flat_counts.reshape(-1, bin_count)
    speaker_trial_counts = counts.sum(axis=1, keepdims=True)
    accepted_counts = speaker_trial_counts - counts.cumsum(axis=1)[:, :-1]  # (speakers, thresholds)

    trial_count = len(scores)
    accept_rates = 1 - np.bincount(reached_counts, minlength=bin_count).cumsum()[:-1] / trial_count
    variance = ((accepted_counts - accept_rates * speaker_trial_counts) ** 2).sum(axis=0) / trial_count**2
    inverse_effective_size = np.maximum(
        variance / np.maximum(accept_rates * (1 - accept_rates), 1e-12), 1 / trial_count
    )
    wilson_term = CONFIDENCE_Z_SCORE**2 * inverse_effective_size
    return (
        accept_rates + wilson_term / 2 + np.sqrt(wilson_term * accept_rates * (1 - accept_rates) + wilson_term**2 / 4)
    ) / (1 + wilson_term)
