import numpy as np
import pytest

from sayso.core.errors import SaysoError
from sayso.scorers.normalization import apply_score_normalization, compute_cohort_stats


@pytest.mark.parametrize(("method", "expected"), [("z", 4), ("t", 1), ("s", 2.5), ("as", 2.5)])
def test_apply_score_normalization_matches_worked_example(method, expected):
    model_stats = compute_cohort_stats(np.array([[1.0, 3.0]]))
    test_stats = compute_cohort_stats(np.array([[-4.0, 6.0]]))
    assert apply_score_normalization(np.array([6.0]), method, model_stats, test_stats) == pytest.approx([expected])


def test_compute_cohort_stats_uses_top_scores_of_each_row():
    scores = np.array([[0.0, 7, -50, 9], [4, -2, 2, -9]])
    np.testing.assert_allclose(compute_cohort_stats(scores, top_count=2), [[8, 1], [3, 1]])
    np.testing.assert_array_equal(compute_cohort_stats(scores, top_count=99), compute_cohort_stats(scores))


def test_zero_variance_cohort_only_shifts_score():
    stats = compute_cohort_stats(np.full((1, 7), 0.1, np.float32))
    assert apply_score_normalization(np.array([0.6]), "z", stats, None) == pytest.approx([0.5])


def test_apply_score_normalization_rejects_unknown_method():
    with pytest.raises(SaysoError, match="method must be one of z, t, s, as, got 'zt'"):
        apply_score_normalization(np.zeros(1), "zt", None, None)
