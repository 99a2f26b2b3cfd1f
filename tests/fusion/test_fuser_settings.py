"""Tests that fuser settings and score roles have their documented effects."""

import numpy as np
import pytest
from scipy.special import expit

from sayso.core.errors import SaysoError
from sayso.fusion.fusers import FuserConfig
from sayso.fusion.model import FUSER_FIT_FUNCTIONS, POOLED_GROUP, Fusion, FusionSettings
from sayso.training.cross_validation import SpeakerFolds, cross_validate_fusion
from support.scored_trials import sample_labels, sample_llrs, sample_speaker_and_phrase_llrs

TRAINABLE_FUSERS = [fuser for fuser in FUSER_FIT_FUNCTIONS if fuser != "mean"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_slopes(function, input_count):
    """Return the coefficients of the affine `function` of `input_count` inputs."""
    return function(np.eye(input_count)) - function(np.zeros((1, input_count)))


def test_mean_fuser_excludes_quality_measures(rng):
    fusion = Fusion.fit(
        FuserConfig("mean"), ["voice", "quality", "class"], rng.normal(size=(9, 3)), sample_labels(rng, 3, 0, 6)
    )
    assert fusion.fuse_scores(np.array([[1.0, 50, 4]])) == pytest.approx([2.5])


@pytest.mark.parametrize("fuser", TRAINABLE_FUSERS)
def test_decision_boundary_is_zero_with_imbalanced_classes(rng, fuser):
    labels = sample_labels(rng, 150, 0, 1500)
    fusion = Fusion.fit(
        FuserConfig(fuser, penalty=1), ["voice"], sample_llrs(rng, labels.is_target, 2)[:, None], labels
    )
    below, above = fusion.fuse_scores(np.array([[-0.8], [0.8]]))  # without class balancing, the boundary is at log(10)
    assert below < 0 < above


@pytest.mark.parametrize("fuser", TRAINABLE_FUSERS)
def test_large_penalty_reduces_score_variance(rng, fuser):
    labels = sample_labels(rng, 100, 0, 100)
    raw_scores = sample_llrs(rng, labels.is_target, 2)[:, None]
    low_penalty_fusion, high_penalty_fusion = (
        Fusion.fit(FuserConfig(fuser, penalty), ["voice"], raw_scores, labels) for penalty in (1, 1e4)
    )
    assert high_penalty_fusion.fuse_scores(raw_scores).std() < 0.2 * low_penalty_fusion.fuse_scores(raw_scores).std()


@pytest.mark.parametrize("fuser", FUSER_FIT_FUNCTIONS)
def test_is_calibrated_is_true_only_for_llr_fusers(rng, fuser):
    labels = sample_labels(rng, 300, 0, 300)
    true_llrs = sample_llrs(rng, labels.is_target, 3)
    fusion = Fusion.fit(FuserConfig(fuser), ["voice"], true_llrs[:, None] / 10, labels)
    assert fusion.is_calibrated == (np.polyfit(true_llrs, fusion.fuse_scores(true_llrs[:, None] / 10), 1)[0] > 0.7)


@pytest.mark.parametrize("fuser", ["logistic", "voice_and_phrase"])
@pytest.mark.parametrize("prior", [0.02, 0.8])
def test_calibration_is_exact_at_target_prior(rng, fuser, prior):
    """Check that expected misses equal expected false alarms at `prior`, although the true LLR is not affine."""
    labels = sample_labels(rng, 1000, 0, 1000)
    raw_scores = np.where(labels.is_target, rng.normal(2, 3, 2000), rng.normal(0, 1, 2000))[:, None]
    scores = Fusion.fit(FuserConfig(fuser, target_prior=prior), ["voice"], raw_scores, labels).fuse_scores(raw_scores)
    posteriors = expit(scores + np.log(prior / (1 - prior)))
    misses, false_alarms = (
        prior * (1 - posteriors[labels.is_target]).mean(),
        (1 - prior) * posteriors[~labels.is_target].mean(),
    )
    assert misses == pytest.approx(false_alarms, rel=0.01)


def test_narrow_kernel_separates_interleaved_classes_and_wide_kernel_does_not(rng):
    labels = sample_labels(rng, 200, 0, 200)
    raw_scores = (2 * rng.integers(5, size=400) + labels.is_target + rng.normal(0, 0.1, 400))[:, None]
    narrow, wide = (
        Fusion.fit(FuserConfig("gaussian_svm", kernel_width=width), ["voice"], raw_scores, labels) for width in (0.1, 3)
    )
    assert np.mean((narrow.fuse_scores(raw_scores) > 0) == labels.is_target) > 0.95
    assert np.mean((wide.fuse_scores(raw_scores) > 0) == labels.is_target) < 0.7


def test_mlp_has_requested_hidden_unit_count(rng):
    fusion = Fusion.fit(
        FuserConfig("mlp", hidden_units=3), ["voice"], rng.normal(size=(20, 1)), sample_labels(rng, 10, 0, 10)
    )
    assert len(fusion.parameters_by_group[POOLED_GROUP]["weights"]) == 3


def test_low_variance_class_score_is_not_amplified(rng):
    labels = sample_labels(rng, 300, 0, 300)
    raw_scores = np.c_[sample_llrs(rng, labels.is_target, 2), sample_llrs(rng, labels.is_target, 2) / 100]
    unit_scale_weight, small_scale_weight = compute_slopes(
        Fusion.fit(FuserConfig("logistic", penalty=10), ["class"] * 2, raw_scores, labels).fuse_scores, 2
    )
    assert 0 < small_scale_weight < unit_scale_weight


def test_utterance_score_is_exempt_from_penalty_with_class_scores(rng):
    labels = sample_labels(rng, 1000, 0, 1000)
    raw_scores = np.c_[sample_llrs(rng, labels.is_target, 2), sample_llrs(rng, labels.is_target, 2)]
    fusion = Fusion.fit(FuserConfig("logistic", penalty=1e6), ["class", "voice"], raw_scores, labels)
    assert compute_slopes(fusion.fuse_scores, 2) == pytest.approx([0, 1], abs=0.15)


@pytest.mark.parametrize(("shared", "weight"), [(True, 1), (False, 0)])
def test_speaker_llr_uses_phrase_score_only_with_shared_scores(rng, shared, weight):
    labels = sample_labels(rng, 2000, 2000, 4000)
    raw_scores = np.c_[sample_speaker_and_phrase_llrs(rng, labels), sample_llrs(rng, labels.is_target, 2)]
    fusion = Fusion.fit(
        FuserConfig("voice_and_phrase", use_shared_scores=shared), ["voice", "phrase", "phrase"], raw_scores, labels
    )
    assert compute_slopes(lambda rows: fusion.compute_llr_terms(rows)["voice"], 3)[2] == pytest.approx(weight, abs=0.2)


@pytest.mark.parametrize(
    ("counts", "message"), [((30, 30, 0), "no impostors"), ((30, 0, 0), "requires both"), ((0, 0, 30), "requires both")]
)
def test_fit_rejects_missing_trial_type(rng, counts, message):
    labels = sample_labels(rng, *counts)
    with pytest.raises(SaysoError, match=message):
        Fusion.fit(
            FuserConfig("voice_and_phrase"), ["voice", "phrase"], sample_speaker_and_phrase_llrs(rng, labels), labels
        )


def test_best_config_is_refitted_on_all_speakers(rng):
    labels, settings = sample_labels(rng, 100, 0, 300), FusionSettings(fusers=("logistic",))
    raw_scores = sample_llrs(rng, labels.is_target, 2)[:, None]
    result = cross_validate_fusion(settings, ["voice"], raw_scores, labels, SpeakerFolds.from_labels(settings, labels))
    expected_fusion = Fusion.fit(result.best_config, ["voice"], raw_scores, labels)
    np.testing.assert_allclose(
        result.fusion.fuse_scores(raw_scores), expected_fusion.fuse_scores(raw_scores), atol=1e-5
    )
