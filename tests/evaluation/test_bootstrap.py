import numpy as np
import pytest

from sayso.evaluation import bootstrap, metrics
from sayso.evaluation.bootstrap import SpeakerBootstrap, compute_confidence_interval
from sayso.evaluation.evaluator import Evaluator, compute_metric_differences
from sayso.evaluation.significance import run_proportion_test
from support.trial_grid import make_scored_trials


def compute_resamples(protocol, scores, threshold=None):
    return Evaluator(protocol, scores, threshold=threshold).compute_bootstrap_metrics(
        SpeakerBootstrap.from_protocol(protocol)
    )


def test_resample_matches_metrics_of_repeated_trials(monkeypatch):
    monkeypatch.setattr(bootstrap, "TRIALS_PER_CHUNK", 500)
    scored_trials = make_scored_trials()
    protocol, trials = scored_trials.protocol, scored_trials.trials
    resamples = compute_resamples(protocol, scored_trials.scores, threshold=0.5)

    model_speakers, test_speakers = (
        protocol.speakers.model_speaker_ids[trials.model],
        protocol.speakers.test_speaker_ids[trials.test],
    )
    for index, multiplicities in enumerate(np.random.default_rng(0).multinomial(12, [1 / 12] * 12, 5)):
        repeat_counts = np.where(
            model_speakers == test_speakers,
            multiplicities[model_speakers],
            multiplicities[model_speakers] * multiplicities[test_speakers],
        )
        scores, is_target = scored_trials.scores.repeat(repeat_counts), trials.target.repeat(repeat_counts)
        class_scores = scores[is_target], scores[~is_target]
        assert resamples["eer"][index] == pytest.approx(100 * metrics.compute_eer(*class_scores), rel=0.03)
        assert resamples["min_dcf"][index] == pytest.approx(metrics.compute_min_dcf(*class_scores), rel=0.01)
        assert resamples["act_dcf"][index] == pytest.approx(metrics.compute_actual_dcf(*class_scores))
        assert resamples["cllr"][index] == pytest.approx(metrics.compute_cllr(*class_scores), rel=1e-5)
        assert resamples["hter"][index] == pytest.approx(50 * sum(metrics.compute_error_rates(*class_scores, 0.5)))


@pytest.mark.parametrize("block_count", [64, 15])
def test_bootstrap_std_matches_std_over_independent_corpora(monkeypatch, block_count):
    monkeypatch.setattr(bootstrap, "MAX_SPEAKER_BLOCKS", block_count)
    monkeypatch.setattr(bootstrap, "RESAMPLE_COUNT", 200)
    corpora = [make_scored_trials(seed, speaker_count=30, speaker_std=1.5) for seed in range(100)]
    expected_std = np.std(
        [Evaluator(scored_trials.protocol, scored_trials.scores).pooled_metrics["eer"] for scored_trials in corpora]
    )
    estimated_std = np.mean(
        [compute_resamples(scored_trials.protocol, scored_trials.scores)["eer"].std() for scored_trials in corpora[:15]]
    )
    assert estimated_std == pytest.approx(expected_std, rel=0.2)


def test_paired_bootstrap_detects_difference_despite_overlapping_intervals():
    scored_trials = make_scored_trials(speaker_count=20, speaker_std=1.2)
    protocol, improved_scores = scored_trials.protocol, scored_trials.scores + 0.4 * scored_trials.trials.target
    resamples = [compute_resamples(protocol, scores) for scores in (scored_trials.scores, improved_scores)]
    difference = compute_metric_differences(
        Evaluator(protocol, scored_trials.scores).pooled_metrics,
        Evaluator(protocol, improved_scores).pooled_metrics,
        *resamples,
    )["eer"]
    assert compute_confidence_interval(resamples[0]["eer"])[0] < compute_confidence_interval(resamples[1]["eer"])[1]
    assert difference["interval"][0] < difference["difference"] < difference["interval"][1] < 0
    assert difference["p_bootstrap"] < 0.01


def test_metric_differences_are_zero_for_identical_systems():
    scored_trials = make_scored_trials()
    pooled, resamples = (
        Evaluator(scored_trials.protocol, scored_trials.scores, threshold=1).pooled_metrics,
        compute_resamples(scored_trials.protocol, scored_trials.scores, 1),
    )
    difference = compute_metric_differences(pooled, pooled, resamples, resamples)["hter"]
    assert difference == {"difference": 0, "interval": [0, 0], "p_bootstrap": 1, "z": 0, "p_proportion": 1}


def test_bootstrap_returns_none_for_too_few_speakers():
    assert SpeakerBootstrap.from_protocol(make_scored_trials(speaker_count=4).protocol) is None


def test_proportion_test_confirms_paper_result_at_99_percent():
    z, p_value = run_proportion_test((0.1300, 0.0972), (0.0883, 0.1202), target_count=6357, nontarget_count=57216)
    # The HTERs differ by 0.00935, and the four variances sum to 8.456e-6.
    assert z == pytest.approx(-3.215, abs=0.002)
    assert p_value == pytest.approx(0.0013, abs=0.0001)


def test_proportion_test_returns_no_z_for_zero_error_rates():
    assert run_proportion_test((0, 0), (0, 0), 10, 10) == (None, 1)
