import numpy as np
import pytest
from scipy.stats import binomtest, norm

from sayso.core.errors import SaysoError
from sayso.decision.thresholds import CONFIDENCE_Z_SCORE, Thresholds
from sayso.fusion.labels import IC, TC, TW, UNKNOWN_ID, TrialLabels
from support.scored_trials import sample_labels


def test_threshold_tightly_bounds_false_accept_rate_of_hardest_trial_type():
    rng = np.random.default_rng(0)
    labels = sample_labels(rng, 2000, 20000, 100000)
    scores = rng.normal(size=len(labels)) + np.select([labels.trial_types == TC, labels.trial_types == TW], [5, 1])
    thresholds = Thresholds.from_arrays(Thresholds.fit(scores, labels).to_arrays())
    for rate in (0.1, 0.01, 0.002):
        threshold = thresholds.get_threshold(rate)
        assert 0.6 * rate < (scores[labels.trial_types == TW] >= threshold).mean() <= rate
        assert thresholds.get_false_reject_rate(rate) == pytest.approx((scores[labels.is_target] < threshold).mean())
    assert len(thresholds.thresholds) <= 400


def test_correlated_speaker_errors_increase_threshold_margin():
    def compute_true_false_accept_rate(seed):
        rng = np.random.default_rng(seed)
        labels = sample_labels(rng, 100, 10000, 0, speaker_count=40)
        scores = 0.6 * rng.normal(size=40)[labels.model_speaker_ids] + 0.8 * rng.normal(size=len(labels))
        return norm.sf(Thresholds.fit(scores, labels).get_threshold(0.01))

    rates = np.array([compute_true_false_accept_rate(seed) for seed in range(60)])
    assert (rates <= 0.01).mean() > 0.75  # the empirical quantile meets the rate in under 50% of runs
    assert np.median(rates) > 0.005


def test_min_false_accept_rate_equals_wilson_bound_on_small_set():
    trial_types = np.repeat([TC, IC], [5, 50]).astype(np.int8)
    scores = np.r_[np.full(5, 9.0), np.linspace(-3, 2, 50)]
    thresholds = Thresholds.fit(scores, TrialLabels(trial_types, np.arange(55), np.full(55, UNKNOWN_ID)))
    wilson = binomtest(0, 50).proportion_ci(2 * norm.cdf(CONFIDENCE_Z_SCORE) - 1, method="wilson")
    assert thresholds.min_false_accept_rate == pytest.approx(wilson.high, rel=1e-4)
    assert 2 < thresholds.get_threshold(1e-4) < 2.001
    with pytest.raises(SaysoError, match=r"0\.01 means 1%"):
        thresholds.get_threshold(1)


def test_rare_low_scoring_trial_type_does_not_determine_threshold():
    rng = np.random.default_rng(0)
    labels = sample_labels(rng, 500, 3, 50000)
    scores = rng.normal(size=len(labels)) + np.select([labels.trial_types == TC, labels.trial_types == TW], [4, -5])
    thresholds = Thresholds.fit(scores, labels)
    assert thresholds.get_threshold(0.01) == pytest.approx(norm.isf(0.01), abs=0.1)
    assert thresholds.min_false_accept_rate > 0.3


@pytest.mark.parametrize(("speaker_count", "empirical_weight"), [(6, 0.2), (15, 0.5), (40, 1)])
def test_calibrated_threshold_shrinks_toward_default_with_few_speakers(speaker_count, empirical_weight):
    rng = np.random.default_rng(0)
    labels = sample_labels(rng, 600, 0, 3000, speaker_count=speaker_count)
    scores = rng.normal(np.where(labels.is_target, 10, -6), 3)
    scores[np.flatnonzero(~labels.is_target)[:40]] = rng.uniform(5, 9, 40)  # simulates one pair of similar speakers
    empirical_threshold, thresholds = (
        Thresholds.fit(scores, labels).get_threshold(),
        Thresholds.fit(scores, labels, is_calibrated=True),
    )
    assert empirical_threshold > 6 and thresholds.get_threshold() == pytest.approx(
        empirical_weight * empirical_threshold + (1 - empirical_weight) * 3, abs=1e-4
    )
    assert thresholds.get_false_reject_rate() == pytest.approx(
        (scores[labels.is_target] < thresholds.get_threshold()).mean()
    )


def test_default_threshold_is_not_used_if_impostor_scores_exceed_it():
    rng = np.random.default_rng(0)
    labels = sample_labels(rng, 600, 0, 3000, speaker_count=6)
    scores = rng.normal(np.where(labels.is_target, 20, 0), 4)
    threshold = Thresholds.fit(scores, labels, is_calibrated=True).get_threshold()
    assert (scores[~labels.is_target] >= threshold).mean() == pytest.approx(0.02, abs=0.001)


@pytest.mark.parametrize("nontarget_mean", [-1.2, -6])  # the floor is within or above the non-target scores
def test_channel_aware_thresholds_have_floor_at_default_and_lower_rates(nontarget_mean):
    rng = np.random.default_rng(0)
    labels = sample_labels(rng, 2000, 20000, 20000)
    scores = rng.normal(np.where(labels.is_target, 3, nontarget_mean))
    baseline, channel_aware = (
        Thresholds.fit(scores, labels, augmented_scores, True)
        for augmented_scores in (None, scores[~labels.is_target] - 1)
    )
    assert baseline.get_threshold() < channel_aware.get_threshold() == 1.5
    assert channel_aware.get_false_reject_rate() == pytest.approx(np.mean(scores[labels.is_target] < 1.5))
    assert channel_aware.get_threshold(0.0005) == pytest.approx(max(1.5, baseline.get_threshold(0.0005)), abs=0.05)
    assert channel_aware.get_threshold(0.1) == pytest.approx(baseline.get_threshold(0.1), abs=0.05)
