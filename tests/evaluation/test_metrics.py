import itertools
import math

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from sayso.core.errors import SaysoError
from sayso.evaluation import metrics
from sayso.evaluation.metrics import ErrorCurve
from sayso.io.costs import Costs


def generate_small_score_sets():
    """Yield small (targets, nontargets) score arrays, rounded to produce many ties."""
    rng = np.random.default_rng(0)
    for case_index in range(150):
        targets = rng.normal(rng.uniform(-2, 5), 1, rng.integers(1, 30))
        yield targets.round(case_index % 3), rng.normal(0, 1, rng.integers(1, 60)).round(case_index % 3)


def compute_operating_points(targets, nontargets):
    """Return (threshold, FAR, FRR) for each distinct score, and for an infinite threshold."""
    return [
        (
            threshold,
            sum(score >= threshold for score in nontargets) / len(nontargets),
            sum(score < threshold for score in targets) / len(targets),
        )
        for threshold in [*sorted({*targets, *nontargets}), math.inf]
    ]


def test_metrics_match_worked_example():
    targets, nontargets = np.array([1.0, 3, 4, 5]), np.array([-1.0, 0, 0.5, 2])
    assert metrics.compute_eer(targets, nontargets) == 0.25
    assert metrics.compute_eer_threshold(targets, nontargets) == 2
    assert metrics.compute_error_rates(targets, nontargets, 1) == (0.25, 0)
    assert metrics.compute_min_dcf(targets, nontargets) == 0.25
    assert metrics.compute_actual_dcf(targets, nontargets, Costs(1, 1, 0.2)) == pytest.approx(0.25 + 4 * 0.25)


def test_eer_and_threshold_match_exhaustive_sweep():
    for targets, nontargets in generate_small_score_sets():
        points = compute_operating_points(targets, nontargets)
        (_, far0, frr0), (_, far1, frr1) = next(
            (lower, upper) for lower, upper in itertools.pairwise(points) if upper[2] >= upper[1]
        )
        interpolation_weight = (far0 - frr0) / (far0 - frr0 + frr1 - far1)
        assert metrics.compute_eer(targets, nontargets) == pytest.approx(frr0 + interpolation_weight * (frr1 - frr0))
        far, frr = metrics.compute_error_rates(targets, nontargets, metrics.compute_eer_threshold(targets, nontargets))
        assert abs(far - frr) == pytest.approx(min(abs(far - frr) for _, far, frr in points))


@pytest.mark.parametrize(("miss", "false_alarm", "prior"), [(10, 1, 0.01), (1, 1, 0.05), (5, 1, 0.9)])
def test_min_dcf_matches_definition(miss, false_alarm, prior):
    for targets, nontargets in generate_small_score_sets():
        points = compute_operating_points(targets, nontargets)
        min_cost = min(miss * prior * frr + false_alarm * (1 - prior) * far for _, far, frr in points)
        expected = min_cost / min(miss * prior, false_alarm * (1 - prior))
        assert metrics.compute_min_dcf(targets, nontargets, Costs(miss, false_alarm, prior)) == pytest.approx(expected)


def test_min_cllr_matches_isotonic_regression():
    for targets, nontargets in generate_small_score_sets():
        scores = np.r_[targets, nontargets]
        labels = np.arange(len(scores)) < len(targets)
        weights = np.where(labels, 1 / len(targets), 1 / len(nontargets))
        posterior = IsotonicRegression().fit_transform(scores, labels, sample_weight=weights)
        expected = -(np.log2(posterior[labels]).mean() + np.log2(1 - posterior[~labels]).mean()) / 2
        assert metrics.compute_min_cllr(targets, nontargets) == pytest.approx(expected, abs=1e-9)


def test_true_llrs_have_no_calibration_loss():
    rng = np.random.default_rng(1)
    targets, nontargets = rng.normal(2, 2, 50_000), rng.normal(-2, 2, 50_000)
    assert metrics.compute_eer(targets, nontargets) == pytest.approx(0.1587, abs=0.004)  # the normal tail beyond 1
    assert metrics.compute_cllr(targets, nontargets) == pytest.approx(
        metrics.compute_min_cllr(targets, nontargets), abs=0.003
    )
    assert metrics.compute_actual_dcf(targets, nontargets) == pytest.approx(
        metrics.compute_min_dcf(targets, nontargets), abs=0.01
    )
    assert metrics.compute_cllr(targets + 3, nontargets + 3) > metrics.compute_cllr(targets, nontargets) + 0.3


def test_constant_scores_give_uninformative_metrics():
    constant_scores = np.zeros(3), np.zeros(7)
    assert metrics.compute_eer(*constant_scores) == 0.5
    assert [
        metrics.compute_min_dcf(*constant_scores),
        metrics.compute_cllr(*constant_scores),
        metrics.compute_min_cllr(*constant_scores),
    ] == pytest.approx([1, 1, 1])


def test_cllr_does_not_overflow():
    assert metrics.compute_cllr(np.array([-1e4]), np.array([-1e4])) == pytest.approx(1e4 / math.log(2) / 2)


def test_subsample_points_bounds_length_and_preserves_metrics():
    rng = np.random.default_rng(2)
    curve = ErrorCurve.from_scores(rng.normal(3, 1, 20_000), rng.normal(0, 1, 200_000))
    subsampled = curve.subsample_points(150)
    assert len(subsampled.far) <= 2 * 151
    assert subsampled.compute_eer() == pytest.approx(curve.compute_eer(), rel=0.01)
    assert subsampled.compute_min_dcf(Costs()) == pytest.approx(curve.compute_min_dcf(Costs()), rel=0.01)


def test_eer_rejects_empty_class():
    with pytest.raises(SaysoError, match="0 target and 2 non-target"):
        metrics.compute_eer(np.array([]), np.zeros(2))


@pytest.mark.parametrize("values", [(0, 1, 0.01), (1, math.nan, 0.01), (1, 1, 1), (1, 1, 5)])
def test_costs_reject_invalid_values(values):
    with pytest.raises(SaysoError):
        Costs(*values)
