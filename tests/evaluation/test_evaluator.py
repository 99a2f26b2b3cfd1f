from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from sayso.evaluation import metrics
from sayso.evaluation.evaluator import Evaluator
from sayso.evaluation.protocol import BreakdownFactor
from sayso.io.trials import Trials
from sayso.io.trials.speakers import TrialSpeakers
from support.trial_grid import make_scored_trials


def is_same_partition(first, second):
    return np.array_equal(first[:, None] == first, second[:, None] == second)


def test_trial_speakers_are_inferred_from_trials():
    scored_trials = make_scored_trials()
    speakers = TrialSpeakers.from_trials(scored_trials.trials, scored_trials.trials.models, scored_trials.trials.tests)
    assert speakers.enrolled_speaker_count == 12
    assert is_same_partition(
        np.r_[speakers.model_speaker_ids, speakers.test_speaker_ids],
        np.r_[scored_trials.model_speaker, scored_trials.test_speaker],
    )


def test_trial_speakers_match_connected_components_of_target_trials():
    model, test = np.random.default_rng(0).integers(200, size=(2, 260))
    names = [str(number) for number in range(200)]
    speakers = TrialSpeakers.from_trials(Trials(names, names, model, test, np.ones(260, bool)), names, names)
    expected = connected_components(coo_matrix((np.ones(260), (model, test + 200)), (400, 400)))[1]
    assert is_same_partition(np.r_[speakers.model_speaker_ids, speakers.test_speaker_ids], expected)


def test_breakdown_factor_bins_numeric_labels_into_quartiles():
    factor = BreakdownFactor.from_labels([*map(str, range(21)), "unknown"], np.array([0, 4, 5, 20, 21]))
    assert [factor.group_names[group_index] for group_index in factor.group_indices] == [
        "0 to 5",
        "0 to 5",
        "5 to 10",
        "15 to 20",
        "unknown",
    ]


def test_cross_factor_avoids_uint8_overflow():
    indices = np.arange(100)
    crossed = BreakdownFactor.from_labels(["c"] * 99 + ["a"], indices).cross_factor(
        BreakdownFactor.from_labels([f"x{n:03}" for n in range(200)], indices + 100)
    )
    assert [crossed.group_names[group_index] for group_index in crossed.group_indices[[0, 99]]] == [
        "c, x100",
        "a, x199",
    ]


def test_breakdown_rows_use_only_group_trials():
    scored_trials = make_scored_trials()
    trials, scores = scored_trials.trials, scored_trials.scores
    rooms = ["hall", "street", "hall", "car"] * 30
    protocol = replace(scored_trials.protocol, factors={"room": BreakdownFactor.from_labels(rooms, trials.test)})
    table = Evaluator(protocol, scores, threshold=1).compute_metrics_table()

    tw_row = table["breakdowns"]["trial type"]["TW"]
    assert tw_row["eer"] == table["pooled"]["eer_TW"]
    assert tw_row["eer"] == 100 * metrics.compute_eer(scores[trials.target], scores[trials.trial_type == 1])
    is_street, row = trials.test % 4 == 1, table["breakdowns"]["room"]["street"]
    targets = scores[is_street & trials.target]
    assert row["min_dcf"] == metrics.compute_min_dcf(targets, scores[is_street & ~trials.target])
    assert row["eer_IC"] == 100 * metrics.compute_eer(targets, scores[is_street & (trials.trial_type == 2)])
    assert row["frr"] == pytest.approx(100 * np.mean(targets < 1))


def test_breakdown_returns_only_counts_for_group_without_targets():
    scored_trials = make_scored_trials()
    factor = BreakdownFactor(["odd", "rest"], (scored_trials.trials.trial_type != 3).astype(int))
    rows = Evaluator(replace(scored_trials.protocol, factors={"x": factor}), scored_trials.scores).compute_breakdown(
        "x", include_det=True
    )
    assert rows["odd"] == {"targets": 0, "nontargets": 1320}


def test_evaluator_omits_calibration_metrics_for_raw_scores():
    scored_trials = make_scored_trials()
    evaluator = Evaluator(scored_trials.protocol, scored_trials.scores, is_calibrated=False)
    assert set(evaluator.pooled_metrics) == {"targets", "nontargets", "eer", "min_dcf", "min_cllr"}
    assert "bayes_errors" not in evaluator.compute_diagnostics()


def test_hardest_trials_exclude_floor_scores_and_repeated_tests():
    scored_trials = make_scored_trials()
    trials, scores = scored_trials.trials, scored_trials.scores
    scores[trials.test == 0], scores[trials.test == 1], scores[trials.test == 2] = -1000, -9, 9
    diagnostics = Evaluator(scored_trials.protocol, scores).compute_diagnostics(floor_score=-1000)
    assert diagnostics["hardest"]["targets"][0] == {
        "model": "m0",
        "test": "t1",
        "phrase": None,
        "type": "TC",
        "score": -9,
    }
    tests = [trial["test"] for trial in diagnostics["hardest"]["nontargets"]]
    assert tests[0] == "t2" and len(set(tests)) == 8
    assert diagnostics["histograms"]["edges"][0] > -20


def test_calibration_curves_match_definitions():
    scored_trials = make_scored_trials(speaker_count=40, repetition_count=40)
    rng, is_target = np.random.default_rng(0), scored_trials.trials.target
    scores = rng.normal(np.where(is_target, 2, -2), 2)  # true log-likelihood ratios
    diagnostics = Evaluator(scored_trials.protocol, scores).compute_diagnostics()
    empirical_llrs, bayes_errors = diagnostics["observed_llrs"], diagnostics["bayes_errors"]
    assert np.median(np.abs(np.subtract(empirical_llrs["llr"], empirical_llrs["score"]))) < 0.15
    expected_dcf = metrics.compute_actual_dcf(scores[is_target], scores[~is_target], metrics.Costs(1, np.exp(2), 0.5))
    assert bayes_errors["act_dcf"][bayes_errors["threshold"].index(2)] == pytest.approx(expected_dcf, rel=1e-4)
