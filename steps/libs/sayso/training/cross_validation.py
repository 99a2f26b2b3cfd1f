"""Fuser selection and training on development trials, with speaker-disjoint cross-validation folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Bools, Floats, Ints, group_by_label
from sayso.core.errors import SaysoError
from sayso.core.executors import Workers
from sayso.evaluation import metrics
from sayso.fusion.fusers import FuserConfig
from sayso.fusion.labels import UNKNOWN_ID, TrialLabels
from sayso.fusion.model import Fusion, FusionSettings

MAX_FIT_ELEMENTS = 2**25  # limit on trials * scores for fitting: 128 MB for any number of Gaussians


@dataclass(frozen=True)
class SpeakerFolds:
    fold_by_speaker: Ints

    @classmethod
    def from_labels(cls, settings: FusionSettings, labels: TrialLabels) -> SpeakerFolds:
        """Assign speakers to folds round-robin, starting with those that have target trials so that every fold has
        some.
        """
        speakers = np.random.default_rng(settings.seed).permutation(int(labels.model_speaker_ids.max()) + 1)
        has_targets = np.isin(speakers, labels.model_speaker_ids[labels.is_target])
        _check_speaker_count(settings, int(has_targets.sum()))
        ordered_speakers = np.r_[speakers[has_targets], speakers[~has_targets]]
        return cls(ordered_speakers.argsort() % settings.folds)

    def get_training_mask(self, fold: int, labels: TrialLabels) -> Bools:
        """Return a mask of the trials whose model speaker and test speaker are both outside `fold`."""
        is_test_in_fold = (labels.test_speaker_ids != UNKNOWN_ID) & (
            self.fold_by_speaker[labels.test_speaker_ids] == fold
        )
        return (self.fold_by_speaker[labels.model_speaker_ids] != fold) & ~is_test_in_fold


@dataclass(frozen=True)
class CrossValidationResult:
    fusion: Fusion  # the best configuration, refitted on all speakers
    best_config: FuserConfig
    criterion_by_config: dict[FuserConfig, float]  # computed on out-of-fold scores; lower is better
    folds: SpeakerFolds
    fold_fusions: list[Fusion]  # element i is trained without fold i

    def compute_out_of_fold_scores(self, raw_scores: Floats, model_speaker_ids: Ints) -> Floats:
        """Return each trial's score from the fusion that was trained without its model speaker."""
        return _score_out_of_fold(self.fold_fusions, self.folds.fold_by_speaker[model_speaker_ids], raw_scores)


def _check_speaker_count(settings: FusionSettings, speaker_count: int) -> None:
    """Raise SaysoError unless each fold has a speaker and each training split has two, as impostor trials require."""
    min_count = max(settings.folds, 4 if settings.folds == 2 else 3)
    if speaker_count < min_count:
        remedy = f", or use --opt fusion.folds={speaker_count}" if speaker_count >= 3 else ""
        raise SaysoError(
            f"fusion.folds={settings.folds} requires at least {min_count} speakers with target trials, but the "
            f"development set has {speaker_count} speakers. Add speakers{remedy}."
        )


def select_training_trials(settings: FusionSettings, labels: TrialLabels, column_count: int) -> Ints:
    """Return the indices of the trials to pass to `cross_validate_fusion`, limited by max_trials and memory."""
    return labels.sample_indices(min(settings.max_trials, MAX_FIT_ELEMENTS // column_count), settings.seed)


def cross_validate_fusion(
    settings: FusionSettings,
    roles: Sequence[str],
    raw_scores: Floats,
    labels: TrialLabels,
    folds: SpeakerFolds,
    workers: Workers | None = None,
) -> CrossValidationResult:
    """Select the configuration with the lowest out-of-fold `settings.criterion`, and refit it on all trials."""

    def fit_fusions(config: FuserConfig, masks: Sequence[Bools]) -> list[Fusion]:
        tasks = [(config, roles, raw_scores, labels, mask, settings.min_group_speakers) for mask in masks]
        return list((workers or Workers()).map(_fit_fusion, tasks, "fusion"))

    criterion, configs = getattr(metrics, f"compute_{settings.criterion}"), settings.list_fuser_configs()
    training_masks = [folds.get_training_mask(fold, labels) for fold in range(settings.folds)]
    all_trials = np.ones(len(labels), bool)
    is_original = all_trials if labels.is_augmented is None else ~labels.is_augmented
    fusions, criterion_by_config = {}, {}
    for config in configs:
        # With a single candidate, the final fit runs in parallel with the folds.
        fusions[config] = fit_fusions(config, training_masks + [all_trials] * (len(configs) == 1))
        scores = _score_out_of_fold(fusions[config], folds.fold_by_speaker[labels.model_speaker_ids], raw_scores)
        criterion_by_config[config] = criterion(
            scores[labels.is_target & is_original], scores[~labels.is_target & is_original]
        )
    best_config = min(criterion_by_config, key=criterion_by_config.__getitem__)
    (final_fusion,) = fusions[best_config][settings.folds :] or fit_fusions(best_config, [all_trials])
    return CrossValidationResult(
        final_fusion, best_config, criterion_by_config, folds, fusions[best_config][: settings.folds]
    )


def _fit_fusion(
    config: FuserConfig,
    roles: Sequence[str],
    raw_scores: Floats,
    labels: TrialLabels,
    mask: Bools,
    min_group_speakers: int,
) -> Fusion:
    return Fusion.fit(config, roles, raw_scores[mask], labels.take(mask), min_group_speakers)


def _score_out_of_fold(fold_fusions: Sequence[Fusion], fold_of_trial: Ints, raw_scores: Floats) -> Floats:
    scores = np.empty(len(raw_scores))
    for fold, rows in group_by_label(fold_of_trial):
        scores[rows] = fold_fusions[fold].fuse_scores(raw_scores[rows])
    return scores
