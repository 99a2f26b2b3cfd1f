"""Stage 5: fitting of the fusion, thresholds and channel mismatch detector on dev, and each set's final scores."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ints
from sayso.core.errors import SaysoError
from sayso.core.executors import Workers
from sayso.core.keyed_fields import to_keyed_dict
from sayso.decision.channel_mismatch import ChannelMismatchDetector
from sayso.decision.margin import MarginModel
from sayso.decision.thresholds import Thresholds
from sayso.fusion.labels import TrialLabels
from sayso.fusion.model import POOLED_GROUP, FusionSettings
from sayso.io.atomic import write_json
from sayso.io.kaldi.archive import write_arrays
from sayso.io.trials import write_scores
from sayso.recipe.channel_trials import (
    AugmentedTrials,
    augment_trials,
    count_decisions,
    fit_training_novelty,
    is_augmentable,
)
from sayso.recipe.data import DataSplit, TrialSet
from sayso.recipe.experiment import Experiment, ScoringJob
from sayso.recipe.stages.score import write_final_scores
from sayso.recipe.storage.checksums import require_trained_fusion
from sayso.recipe.storage.scores import RawScores
from sayso.recipe.word_error_trials import count_word_error_decisions
from sayso.system.files import DECISIONS_FILE, FUSION_SELECTION_FILE
from sayso.system.trained import FLOOR_SCORE, has_valid_scores
from sayso.training.cross_validation import (
    CrossValidationResult,
    SpeakerFolds,
    cross_validate_fusion,
    select_training_trials,
)

log = logging.getLogger("sayso")


def run_fuse_stage(experiment: Experiment) -> None:
    for trial_set in experiment.trial_sets.values():
        experiment.get_raw_scores_artifact(trial_set).require_current()
    settings, dev = experiment.settings.fusion, experiment.trial_sets.get(experiment.dev_name)
    if dev and settings is None:
        _fit_raw_thresholds(experiment, dev)
    elif (
        dev
        and settings
        and not (experiment.get_fusion_artifact().is_current() and experiment.get_scores_artifact(dev).is_current())
    ):
        train_decision_components(experiment, dev, settings, experiment.train_split)
    elif settings:
        log.info("The fusion is up to date")
    for trial_set in experiment.trial_sets.values():
        write_final_scores(experiment, trial_set)


def apply_trained_fusion(experiment: ScoringJob, trial_set: TrialSet) -> None:
    """Write the final scores of `trial_set` with the fusion that an earlier run trained."""
    if experiment.settings.fusion is not None:
        require_trained_fusion(experiment.system_directory)
    write_final_scores(experiment, trial_set)


def fit_fusion_on_raw_scores(
    score_store: RawScores,
    labels: TrialLabels,
    settings: FusionSettings,
    augmented_trials: AugmentedTrials | None = None,
    workers: Workers | None = None,
) -> tuple[CrossValidationResult, Floats]:
    """Return the cross-validation result and each trial's out-of-fold score.

    Only one shard and the training sample are in memory at a time.
    """
    folds = SpeakerFolds.from_labels(settings, labels)
    rows = select_training_trials(settings, labels, len(score_store.score_specs))
    raw_scores = _gather_raw_scores(score_store, rows)
    rows, raw_scores = rows[has_valid_scores(raw_scores)], raw_scores[has_valid_scores(raw_scores)]
    training_labels = labels.take(rows)
    if settings.channel_aware and augmented_trials:
        training_labels = labels.take(np.r_[rows, augmented_trials.trial_rows])
        raw_scores = np.vstack([raw_scores, augmented_trials.raw_scores])
        training_labels = replace(training_labels, is_augmented=np.arange(len(training_labels)) >= len(rows))
    result = cross_validate_fusion(
        settings, [spec.role for spec in score_store.score_specs], raw_scores, training_labels, folds, workers
    )
    scores = np.full(len(labels), FLOOR_SCORE)
    for trial_rows, raw_scores in score_store:
        is_valid = has_valid_scores(raw_scores)
        scores[trial_rows[is_valid]] = result.compute_out_of_fold_scores(
            raw_scores[is_valid], labels.model_speaker_ids[trial_rows[is_valid]]
        )
    return result, np.fmax(scores, FLOOR_SCORE)


def train_decision_components(
    experiment: ScoringJob, dev: TrialSet, settings: FusionSettings, reference_split: DataSplit
) -> None:
    """Fit and write the fusion, thresholds and mismatch detector, and write the out-of-fold scores of `dev`.

    The audio of `reference_split` defines the detector's in-distribution channels.
    """
    score_store = RawScores(experiment, dev)
    directory = experiment.output_directory
    fusion_artifact = experiment.get_dev_fusion_artifact(dev)
    augmented_trials = augment_trials(experiment, dev)
    result, scores = fit_fusion_on_raw_scores(score_store, dev.labels, settings, augmented_trials, experiment.workers)
    impostor_trials = augmented_trials.select_impostor_trials(dev) if augmented_trials else None
    threshold_scores, margin_scores = (
        _score_augmented_impostors(result, dev, impostor_trials) if impostor_trials else (None, None)
    )
    thresholds = _fit_thresholds(scores, dev, threshold_scores, result.fusion.is_calibrated)
    components = {"fusion": result.fusion.to_arrays(), "thresholds": thresholds.to_arrays()}
    if impostor_trials and margin_scores is not None:
        components["guard"] = _fit_mismatch_detector(
            experiment, dev, reference_split, impostor_trials, margin_scores, thresholds
        )
    with fusion_artifact.write_outputs():
        _write_components(experiment, dev, components)
        write_json(
            directory / FUSION_SELECTION_FILE,
            _describe_fusion_selection(result, settings, [spec.name for spec in score_store.score_specs]),
        )
    with experiment.get_scores_artifact(dev, fusion_artifact).write_outputs():
        write_scores(experiment.get_scores_path(dev.name), score_store.trials, scores)
    for config, criterion_value in result.criterion_by_config.items():
        log.debug("Fusion candidate %s: out-of-fold %s %.4f", config, settings.criterion, criterion_value)
    log.info(
        "Fused %d columns with %s; %s's scores are out of fold",
        len(score_store.score_specs),
        result.best_config,
        dev.name,
    )


def _score_augmented_impostors(
    result: CrossValidationResult, dev: TrialSet, impostor_trials: AugmentedTrials
) -> tuple[Floats | None, Floats]:
    """Return the scores for fitting the threshold (None unless the fusion is channel-aware) and the margin."""
    scores = result.compute_out_of_fold_scores(
        impostor_trials.raw_scores, dev.labels.model_speaker_ids[impostor_trials.trial_rows]
    )
    if not result.fusion.is_channel_aware:
        return None, scores
    # Augmentation also degrades the phrase score, which a real channel may not. So the margin uses the voice term.
    return scores, result.fusion.compute_llr_terms(impostor_trials.raw_scores).get("voice", scores)


def _fit_raw_thresholds(experiment: Experiment, dev: TrialSet) -> None:
    """Fit the thresholds of a system without fusion, if `dev` has target and non-target trials."""
    is_target = dev.test_split.data.load_trials().target
    if (
        is_target is not None
        and is_target.any()
        and not is_target.all()
        and not experiment.get_fusion_artifact().is_current()
    ):
        thresholds = _fit_thresholds(RawScores(experiment, dev).compute_final_scores(), dev)
        components = {"thresholds": thresholds.to_arrays()}
        if (augmented_trials := augment_trials(experiment, dev)) and (
            impostor_trials := augmented_trials.select_impostor_trials(dev)
        ):
            components["guard"] = _fit_mismatch_detector(
                experiment, dev, experiment.train_split, impostor_trials, impostor_trials.raw_scores[:, 0], thresholds
            )
        with experiment.get_fusion_artifact().write_outputs():
            _write_components(experiment, dev, components)


def _fit_mismatch_detector(
    job: ScoringJob,
    dev: TrialSet,
    reference_split: DataSplit,
    impostor_trials: AugmentedTrials,
    scores: Floats,
    thresholds: Thresholds,
) -> Arrays:
    novelty_model = fit_training_novelty(job, reference_split if reference_split.data.audio else dev.enrollment_split)
    profiles = (impostor_trials.model_profiles, impostor_trials.test_profiles)
    detector = ChannelMismatchDetector.fit(
        novelty_model, np.vstack(profiles), impostor_trials.test_seconds, thresholds.score_scale
    )
    margin_model = MarginModel.fit(
        detector.compute_trial_measures(*profiles), scores, impostor_trials.is_unaugmented, thresholds.get_threshold()
    )
    return replace(detector, margin_model=margin_model).to_arrays()


def _write_components(job: ScoringJob, dev: TrialSet, components: dict[str, Arrays]) -> None:
    for name, arrays in components.items():
        write_arrays(job.output_directory / f"{name}.ark", arrays)
    channels = (
        count_decisions(job, dev, components) | count_word_error_decisions(job, dev, components)
        if is_augmentable(job, dev)
        else {}
    )
    write_json(job.output_directory / DECISIONS_FILE, {"note": job.data_note, "channels": channels})


def _fit_thresholds(
    scores: Floats, dev: TrialSet, augmented_scores: Floats | None = None, is_calibrated: bool = False
) -> Thresholds:
    """Return thresholds fitted on `scores`. Floor scores are excluded, since they do not bound impostor scores."""
    labels, is_scored = dev.labels, scores > FLOOR_SCORE
    if len(np.unique(labels.is_target[is_scored])) < 2:
        raise SaysoError(
            f"{dev.test_split.data.path}: only {is_scored.sum():,} of {len(scores):,} trials could be scored, and a "
            "threshold requires both target and non-target scores. Fix the recordings that the log lists."
        )
    return Thresholds.fit(scores[is_scored], labels.take(np.flatnonzero(is_scored)), augmented_scores, is_calibrated)


def _gather_raw_scores(score_store: RawScores, rows: Ints) -> Floats:
    """Return the raw scores of the trials `rows`, with shape (rows, columns); NaN for unscored trials."""
    output_index = np.full(len(score_store.trials), -1, np.int32)
    output_index[rows] = np.arange(len(rows))
    gathered = np.full((len(rows), len(score_store.score_specs)), np.nan, np.float32)
    for trial_rows, raw_scores in score_store:
        is_selected = output_index[trial_rows] >= 0
        gathered[output_index[trial_rows[is_selected]]] = raw_scores[is_selected]
    return gathered


def _describe_fusion_selection(
    result: CrossValidationResult, settings: FusionSettings, column_names: Sequence[str]
) -> dict[str, object]:
    return {
        "chosen": to_keyed_dict(result.best_config),
        "criterion": settings.criterion,
        "candidates": {str(config): criterion_value for config, criterion_value in result.criterion_by_config.items()},
        "groups": [group for group in result.fusion.parameters_by_group if group != POOLED_GROUP],
        "columns": list(column_names),
    }
