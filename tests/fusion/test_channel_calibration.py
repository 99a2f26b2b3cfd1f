from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from sayso.decision.margin import MarginModel
from sayso.decision.thresholds import Thresholds
from sayso.fusion.fusers import FuserConfig
from sayso.fusion.labels import TrialLabels
from sayso.fusion.model import Fusion
from support.scored_trials import sample_labels

LABEL_FIELDS = ("trial_types", "model_speaker_ids", "test_speaker_ids")


def test_margin_tracks_known_impostor_score_shift():
    rng = np.random.default_rng(0)
    is_original = np.arange(20_000) < 4000
    novelty = np.where(is_original, rng.normal(0, 0.1, 20_000), rng.uniform(0, 3, 20_000))
    measures = np.column_stack([novelty, rng.normal(size=20_000)]).astype(np.float32)
    fitted = MarginModel.fit(measures, rng.normal(2 * novelty.clip(0)), is_original, norm.isf(0.01))
    margin = MarginModel.from_arrays(fitted.to_arrays())
    expected, predicted = np.array([2, 4, 10]), margin(np.array([[1, 0], [2, 0], [5, 0]]))
    assert (expected <= predicted).all() and (predicted < 1.3 * expected).all()
    assert (margin(measures[is_original]) == 0).mean() > 0.93


def test_margin_is_zero_if_channels_do_not_raise_impostor_scores():
    rng = np.random.default_rng(0)
    measures = rng.normal(size=(5000, 3)).astype(np.float32)
    assert not MarginModel.fit(measures, rng.normal(size=5000), np.arange(5000) < 500, 3.5)(10 * measures).any()


def test_channel_aware_fusion_ignores_fragile_score_on_unseen_channel():
    """Use a discriminative score that is high for all trials on an unseen channel, and a weaker robust score."""
    rng = np.random.default_rng(0)

    def sample_trials(is_unseen_channel):
        labels = sample_labels(rng, 600, 0, 6000)
        fragile_scores = rng.normal(8, 4, len(labels)) if is_unseen_channel else rng.normal(5.0 * labels.is_target)
        return np.column_stack(
            [fragile_scores, rng.normal(2.5 * labels.is_target), rng.normal(3 * is_unseen_channel, 0.3, len(labels))]
        ), labels

    def measure_error_rates(fusion, is_unseen_channel):
        raw_scores, labels = sample_trials(is_unseen_channel)
        accepted = fusion.fuse_scores(raw_scores) > 2
        return accepted[~labels.is_target].mean(), 1 - accepted[labels.is_target].mean()

    (original_scores, original_labels), (augmented_scores, augmented_labels), roles = (
        sample_trials(False),
        sample_trials(True),
        ["voice", "voice", "quality"],
    )
    assert (
        measure_error_rates(Fusion.fit(FuserConfig("voice_and_phrase"), roles, original_scores, original_labels), True)[
            0
        ]
        > 0.5
    )
    combined_labels = TrialLabels(
        *(np.r_[vars(original_labels)[name], vars(augmented_labels)[name]] for name in LABEL_FIELDS)
    )
    combined_labels = replace(combined_labels, is_augmented=np.arange(len(combined_labels)) >= len(original_labels))
    fitted = Fusion.fit(
        FuserConfig("voice_and_phrase"), roles, np.vstack([original_scores, augmented_scores]), combined_labels
    )
    fusion = Fusion.from_arrays(roles, fitted.to_arrays())
    assert np.less(measure_error_rates(fusion, False), (0.005, 0.03)).all()
    assert np.less(measure_error_rates(fusion, True), (0.035, 0.42)).all()  # the robust score alone gives 2% and 33%


@pytest.mark.parametrize("fragile_score", [12, -8], ids=["matched channel", "mismatched channel"])
def test_channel_aware_fusion_uses_robust_score_without_quality_measure(fragile_score):
    rng, roles = np.random.default_rng(0), ["voice", "voice"]

    def sample_trials(unseen_fraction):
        labels = sample_labels(rng, 2000, 0, 20_000)
        is_unseen_channel = rng.random(len(labels)) < unseen_fraction
        fragile = rng.normal(
            np.where(
                is_unseen_channel, np.where(rng.random(len(is_unseen_channel)) < 0.5, 12, -8), 2.0 * labels.is_target
            )
        )
        return np.column_stack([fragile, rng.normal(4.5 * labels.is_target)]), labels

    (original_scores, original_labels), (augmented_scores, augmented_labels), (raw_scores, labels) = (
        sample_trials(0),
        sample_trials(0.5),
        sample_trials(0),
    )
    combined_labels = TrialLabels(
        *(np.r_[vars(original_labels)[name], vars(augmented_labels)[name]] for name in LABEL_FIELDS)
    )
    combined_labels = replace(combined_labels, is_augmented=np.arange(len(combined_labels)) >= len(original_labels))
    channel_aware_fusion = Fusion.fit(
        FuserConfig("voice_and_phrase"), roles, np.vstack([original_scores, augmented_scores]), combined_labels
    )
    baseline_fusion = Fusion.fit(FuserConfig("voice_and_phrase"), roles, original_scores, original_labels)
    raw_scores[:, 0] = fragile_score
    for fusion, should_fail in (
        (baseline_fusion, True),
        (Fusion.from_arrays(roles, channel_aware_fusion.to_arrays()), False),
    ):
        accepted = fusion.fuse_scores(raw_scores) > 2
        false_accept_rate, false_reject_rate = accepted[~labels.is_target].mean(), 1 - accepted[labels.is_target].mean()
        assert (
            (false_accept_rate + false_reject_rate > 0.5)
            if should_fail
            else (false_accept_rate < 0.02 and false_reject_rate < 0.12)
        )


def test_threshold_limits_false_accepts_on_augmented_trials():
    rng = np.random.default_rng(0)
    labels = sample_labels(rng, 200, 0, 20_000)
    thresholds = Thresholds.fit(
        rng.normal(6.0 * labels.is_target), labels, augmented_impostor_scores=rng.normal(2, 1, 20_000)
    )
    assert abs(thresholds.get_threshold(0.01) - 2 - norm.isf(0.02)) < 0.08
