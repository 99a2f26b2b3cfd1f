import subprocess
import sys

import numpy as np
import pytest

from sayso.core.errors import SaysoError
from sayso.evaluation.metrics import compute_actual_dcf, compute_eer, compute_min_dcf
from sayso.fusion.fusers import FuserConfig, FusionExamples
from sayso.fusion.labels import IC, IW, TC, TW, TrialLabels
from sayso.fusion.model import FUSER_FIT_FUNCTIONS, POOLED_GROUP, Fusion, FusionSettings
from sayso.io.kaldi.archive import read_arrays, write_arrays
from sayso.io.trials import Trials
from sayso.training.cross_validation import (
    MAX_FIT_ELEMENTS,
    SpeakerFolds,
    cross_validate_fusion,
    select_training_trials,
)
from support.scored_trials import sample_labels, sample_llrs, sample_speaker_and_phrase_llrs


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def train_fusion(settings, roles, raw_scores, labels):
    """Return the cross-validated fusion and the out-of-fold score of every trial."""
    rows = select_training_trials(settings, labels, len(roles))
    result = cross_validate_fusion(
        settings, roles, raw_scores[rows], labels.take(rows), SpeakerFolds.from_labels(settings, labels)
    )
    return result.fusion, result.compute_out_of_fold_scores(raw_scores, labels.model_speaker_ids)


def split_by_target(scores, labels):
    return scores[labels.is_target], scores[~labels.is_target]


def sample_scores_with_noise_columns(rng, labels):
    return np.c_[sample_llrs(rng, labels.is_target, 3), 10 * rng.normal(size=(len(labels), 3))].astype(np.float32)


def test_speaker_and_phrase_fuser_recovers_true_llrs(rng):
    labels = sample_labels(rng, 5000, 10000, 40000)
    true_llrs = sample_speaker_and_phrase_llrs(rng, labels)
    raw_scores = true_llrs * [0.01, 30] + [5, -100]
    fusion = Fusion.fit(FuserConfig("voice_and_phrase"), ["voice", "phrase"], raw_scores, labels)

    is_in_range = (np.abs(true_llrs) < 6).all(axis=1)
    expected = -np.log(0.8 * np.exp(-true_llrs[:, 0]) + 0.2 * np.exp(-true_llrs[:, 1]))
    assert np.abs(fusion.fuse_scores(raw_scores) - expected)[is_in_range].mean() < 0.15
    llr_terms = fusion.compute_llr_terms(raw_scores)
    assert np.abs(np.c_[llr_terms["voice"], llr_terms["phrase"]] - true_llrs)[is_in_range].mean() < 0.2


def test_soft_and_outperforms_logistic_and_is_calibrated_out_of_fold(rng):
    labels = sample_labels(rng, 3000, 15000, 20000)
    raw_scores = sample_speaker_and_phrase_llrs(rng, labels)
    _, soft_and_scores = train_fusion(FusionSettings(), ["voice", "phrase"], raw_scores, labels)
    _, logistic_scores = train_fusion(FusionSettings(fusers=("logistic",)), ["voice", "phrase"], raw_scores, labels)
    assert compute_min_dcf(*split_by_target(soft_and_scores, labels)) < 0.8 * compute_min_dcf(
        *split_by_target(logistic_scores, labels)
    )
    assert compute_actual_dcf(*split_by_target(soft_and_scores, labels)) < 1.05 * compute_min_dcf(
        *split_by_target(soft_and_scores, labels)
    )


def test_fusion_rejects_wrong_phrase_without_wrong_phrase_training_trials(rng):
    labels = sample_labels(rng)
    fusion = Fusion.fit(
        FuserConfig("voice_and_phrase"), ["voice", "phrase"], sample_speaker_and_phrase_llrs(rng, labels), labels
    )
    correct_phrase_score, wrong_phrase_score = fusion.fuse_scores(np.array([[30.0, 8.0], [30.0, -8.0]]))
    assert correct_phrase_score > 7
    assert wrong_phrase_score < -7


@pytest.mark.parametrize("wrong_phrases", [0, 500])
def test_negative_word_llr_bounds_fused_score(rng, wrong_phrases):
    labels = sample_labels(rng, 500, wrong_phrases, 3000)
    raw_scores = np.c_[
        sample_speaker_and_phrase_llrs(rng, labels),
        np.where(labels.trial_types == TW, -30, 5) + rng.random(len(labels)),
    ]
    fusion = Fusion.fit(FuserConfig("voice_and_phrase"), ["voice", "phrase", "words"], raw_scores, labels)
    word_error_score, correct_score = fusion.fuse_scores(np.array([[30, 30, -0.5], [30, 30, 2]]))
    assert word_error_score < 0 and correct_score > 10


def test_quality_measure_scales_scores_and_is_clipped(rng):
    labels = sample_labels(rng, 5000, 0, 30000)
    is_clean = rng.random(len(labels)) < 0.5
    true_llrs = np.where(is_clean, sample_llrs(rng, labels.is_target, 4), sample_llrs(rng, labels.is_target, 2))
    raw_scores = np.c_[true_llrs / np.where(is_clean, 4, 1), is_clean]
    fusion = Fusion.fit(FuserConfig("voice_and_phrase", quality_slopes=True), ["voice", "quality"], raw_scores, labels)
    assert np.abs(fusion.fuse_scores(raw_scores) - true_llrs)[np.abs(true_llrs) < 5].mean() < 0.15
    assert fusion.fuse_scores(np.array([[1.0, 1000.0]])) == pytest.approx(fusion.fuse_scores(np.array([[1.0, 1.0]])))


@pytest.mark.parametrize("fuser", ["voice_and_phrase", "logistic"])
def test_llrs_are_bounded_on_small_separable_set_with_degenerate_columns(rng, fuser):
    labels = sample_labels(rng, 15, 0, 40, speaker_count=5)
    score = np.where(labels.is_target, 1, -1) + 0.05 * rng.normal(size=len(labels))
    raw_scores = np.c_[score, score, np.full(len(labels), 7.3)]
    _, scores = train_fusion(FusionSettings(fusers=(fuser,)), ["voice"] * 3, raw_scores, labels)
    assert ((scores > 0) == labels.is_target).all()
    assert 2 < np.abs(scores).max() < 12


def test_logistic_matches_scikit_learn(rng):
    from sklearn.linear_model import LogisticRegression

    labels = sample_labels(rng, 500, 0, 3000)
    raw_scores = sample_scores_with_noise_columns(rng, labels)
    fusion = Fusion.fit(FuserConfig("logistic", penalty=1e-4, target_prior=0.5), ["voice"] * 4, raw_scores, labels)
    reference = LogisticRegression(alpha=1e-6, class_weight="balanced", tol=1e-8).fit(
        raw_scores.astype(float), labels.is_target
    )
    np.testing.assert_allclose(fusion.fuse_scores(raw_scores), reference.decision_function(raw_scores), atol=0.1)


def test_linear_mlp_is_least_squares_on_balanced_classes(rng):
    labels = sample_labels(rng, 100, 0, 500)
    raw_scores = sample_scores_with_noise_columns(rng, labels)
    inputs, repeats = np.c_[raw_scores, np.ones(600)], np.where(labels.is_target, 5, 1)
    weights = np.linalg.lstsq(inputs.repeat(repeats, axis=0), (2.0 * labels.is_target - 1).repeat(repeats), rcond=None)[
        0
    ]
    fusion = Fusion.fit(FuserConfig("linear_mlp", penalty=1e-6), ["class"] * 4, raw_scores, labels)
    np.testing.assert_allclose(fusion.fuse_scores(raw_scores), inputs @ weights, atol=1e-3)


def test_gaussian_svm_matches_scikit_learn_rbf_kernel(rng):
    from sklearn.svm import SVC

    labels = sample_labels(rng, 200, 0, 200)
    raw_scores = sample_scores_with_noise_columns(rng, labels)
    standardized = FusionExamples(raw_scores, np.array(["voice"] * 4), labels).standardize_scores()[0]
    reference = SVC(gamma=1 / 8, C=4).fit(standardized, labels.is_target)  # sigma^2 = 2 * 4 columns
    fusion = Fusion.fit(FuserConfig("gaussian_svm", penalty=1), ["voice"] * 4, raw_scores, labels)
    np.testing.assert_allclose(fusion.fuse_scores(raw_scores), reference.decision_function(standardized), atol=0.02)


@pytest.mark.parametrize("fuser", ["gaussian_svm", "mlp"])
def test_nonlinear_fusers_separate_concentric_classes(rng, fuser):
    labels = sample_labels(rng, 300, 0, 600)
    raw_scores = rng.normal(size=(900, 2)) * np.where(labels.is_target, 0.3, 3)[:, None]
    fusion = Fusion.fit(FuserConfig(fuser, kernel_width=0.5), ["class"] * 2, raw_scores, labels)
    assert compute_eer(*split_by_target(fusion.fuse_scores(raw_scores), labels)) < 0.1


@pytest.mark.parametrize("fuser", FUSER_FIT_FUNCTIONS)
def test_fuser_weights_scores_and_round_trips_through_archive(rng, tmp_path, fuser):
    labels = sample_labels(rng, 300, 0, 900)
    raw_scores, roles = sample_scores_with_noise_columns(rng, labels), ["class"] * 4
    fusion = Fusion.fit(FuserConfig(fuser, penalty=3), roles, raw_scores, labels)
    scores = fusion.fuse_scores(raw_scores)
    if fuser == "mean":
        np.testing.assert_allclose(scores, raw_scores.mean(axis=1), atol=1e-5)
    else:
        assert compute_eer(*split_by_target(scores, labels)) < 0.09  # the optimum is 6.7%; the mean fuser gives 31%

    write_arrays(tmp_path / "fusion.ark", fusion.to_arrays())
    loaded = Fusion.from_arrays(roles, read_arrays(tmp_path / "fusion.ark"))
    np.testing.assert_array_equal(loaded.fuse_scores(raw_scores), scores)
    np.testing.assert_allclose(loaded.fuse_scores(raw_scores[7:8]), scores[7:8], atol=1e-4)


def test_large_groups_have_separate_fusers_and_small_group_uses_pooled(rng):
    labels = sample_labels(rng, speaker_count=42)
    group = labels.model_speaker_ids // 20
    true_llrs = sample_llrs(rng, labels.is_target, 3)
    raw_scores = np.c_[group, np.where(group == 1, true_llrs + 10, true_llrs)]
    fusion = Fusion.fit(FuserConfig("logistic"), ["group", "voice"], raw_scores, labels)
    assert set(fusion.parameters_by_group) == {POOLED_GROUP, 0, 1}
    assert np.abs(fusion.fuse_scores(raw_scores) - true_llrs)[group < 2].mean() < 0.3
    pooled = Fusion.fit(FuserConfig("logistic"), ["voice"], raw_scores[:, 1:], labels)
    np.testing.assert_allclose(
        fusion.fuse_scores(raw_scores)[group == 2], pooled.fuse_scores(raw_scores[group == 2, 1:]), atol=1e-4
    )


def test_fold_fusion_is_independent_of_held_out_speakers(rng):
    labels, settings = sample_labels(rng, 400, 0, 2000, speaker_count=15), FusionSettings()
    raw_scores = sample_scores_with_noise_columns(rng, labels)
    folds = SpeakerFolds.from_labels(settings, labels)
    assert np.bincount(folds.fold_by_speaker).tolist() == [3] * 5
    held_out = np.flatnonzero(folds.fold_by_speaker == 2)
    corrupted_scores = raw_scores.copy()
    corrupted_scores[np.isin(labels.model_speaker_ids, held_out) | np.isin(labels.test_speaker_ids, held_out)] *= -1

    before, after = (
        cross_validate_fusion(settings, ["voice"] * 4, training_scores, labels, folds).compute_out_of_fold_scores(
            raw_scores, labels.model_speaker_ids
        )
        for training_scores in (raw_scores, corrupted_scores)
    )
    np.testing.assert_array_equal(before == after, np.isin(labels.model_speaker_ids, held_out))


def test_cross_validation_selects_penalty_that_generalizes(rng):
    labels = sample_labels(rng, 100, 0, 400)
    raw_scores = np.column_stack([sample_llrs(rng, labels.is_target, 0.25) for _ in range(120)])
    settings = FusionSettings(fusers=("linear_mlp",), penalties=(1e-3, 1e3))
    result = cross_validate_fusion(
        settings, ["class"] * 120, raw_scores, labels, SpeakerFolds.from_labels(settings, labels)
    )
    assert result.best_config.penalty == 1e3


def test_select_training_trials_limits_count_and_retains_targets(rng):
    labels = sample_labels(rng, 1000, 0, 50000)
    rows = select_training_trials(FusionSettings(), labels, column_count=4096)
    assert len(set(rows)) == MAX_FIT_ELEMENTS // 4096
    assert labels.is_target[rows].sum() == 1000


def test_trial_types_and_test_speakers_are_inferred_from_target_labels():
    model, test = np.divmod(np.arange(20), 5)
    trials = Trials(["a-go", "a-no", "b-go", "b-no"], list("01234"), model, test, model == test, None)
    labels = TrialLabels.from_trials(trials, list("aabb"), ["go", "no"] * 2)
    assert labels.trial_types[:5].tolist() == [TC, TW, IC, IW, IC]
    assert labels.test_speaker_ids[:5].tolist() == [0, 0, 1, 1, -1]


def test_folds_group_models_of_same_inferred_speaker():
    """Use six speakers with two phrases each, and a trial list without speaker ids."""
    model, test = np.divmod(np.arange(144), 12)
    trial_types = np.where(
        model // 2 == test // 2, np.where(model == test, TC, TW), np.where((model - test) % 2, IW, IC)
    )
    names = [f"{number:02}" for number in range(12)]
    labels = TrialLabels.from_trials(Trials(names, names, model, test, trial_types == TC, trial_types))
    assert (labels.model_speaker_ids == model // 2).all() and (labels.test_speaker_ids == test // 2).all()
    folds = SpeakerFolds.from_labels(FusionSettings(), labels)
    for fold in range(5):
        training_mask, test_mask = (
            folds.get_training_mask(fold, labels),
            folds.fold_by_speaker[labels.model_speaker_ids] == fold,
        )
        assert not set(model[test_mask] // 2) & {*model[training_mask] // 2, *test[training_mask] // 2}


def test_too_few_speakers_and_invalid_settings_raise_errors(rng):
    with pytest.raises(SaysoError, match=r"has 4 speakers.*fusion.folds=4"):
        SpeakerFolds.from_labels(FusionSettings(), sample_labels(rng, speaker_count=4))
    with pytest.raises(SaysoError, match="'svm' is not a fuser"):
        FusionSettings(fusers=("svm",))
    with pytest.raises(SaysoError, match=r"fusion\.penalties"):
        FusionSettings(penalties=(0.0,))


def test_fusion_import_does_not_load_sklearn_or_scipy():
    code = "import sys, sayso.fusion.model, sayso.decision.thresholds; print({'sklearn', 'scipy'} & set(sys.modules))"
    setup = f"import sys; sys.path[:0] = {sys.path!r}; "
    assert subprocess.check_output([sys.executable, "-c", setup + code], text=True).strip() == "set()"
