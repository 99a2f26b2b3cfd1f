"""Stage 3: enrollment of one model per line of model2utt."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sayso.core.arrays import Ints, make_slices
from sayso.io.tables import write_table
from sayso.recipe.data import DataSplit
from sayso.recipe.excluded_utterances import (
    check_models_have_audio,
    log_excluded_utterances,
    make_no_usable_audio_error,
    write_excluded_utterances,
)
from sayso.recipe.experiment import ScoringJob
from sayso.recipe.storage.features import (
    StoredRecordings,
    StreamLocations,
    merge_locations,
    write_scp_files,
    write_shard,
)
from sayso.recipe.storage.models import SystemReference
from sayso.scorers.batch import Batch

SHARD_FRAMES = 120_000  # including augmented copies
MIN_SHARDS = 4
log = logging.getLogger("sayso")


@dataclass(frozen=True)
class ShardResult:
    """The result of enrolling one shard of models."""

    locations: StreamLocations
    unaligned_utterances: list[str]
    failed_models: list[str]


@dataclass(frozen=True)
class _EnrollmentTask:
    system: SystemReference
    recordings: StoredRecordings
    phrases: dict[str, str]  # utterance -> transcript, in the order of `recordings`
    model_rows: dict[str, Ints]  # model -> row indices in `recordings`
    output_directory: Path
    shard_index: int

    def __call__(self) -> ShardResult:
        system = self.system.load_system()
        batch = Batch.from_recordings(system.context, self.recordings.open(), list(self.phrases.values()))
        records, failed_models = defaultdict(list), []
        for model, enrollment in zip(self.model_rows, system.enroll_models(batch, list(self.model_rows.values()))):
            if enrollment is None:
                failed_models.append(model)
                continue
            for name, matrix in enrollment.matrices.items():
                records[name].append((model, matrix))
        locations = {
            name: write_shard(self.output_directory, name, self.shard_index, stream_records)
            for name, stream_records in records.items()
        }
        aligned_mask = batch.alignment.is_aligned if system.context.hmm else np.ones(len(batch), bool)
        return ShardResult(
            locations,
            [utterance for utterance, is_aligned in zip(self.phrases, aligned_mask) if not is_aligned],
            failed_models,
        )


def run_enroll_stage(experiment: ScoringJob) -> None:
    for trial_set in experiment.trial_sets.values():
        enroll_models(experiment, trial_set.enrollment_split)


def enroll_models(experiment: ScoringJob, enrollment_split: DataSplit) -> None:
    """Enroll and store every model of `enrollment_split`, unless the stored models are up to date."""
    artifact = experiment.get_enrollment_artifact(enrollment_split)
    model_directory = experiment.get_model_directory(enrollment_split)
    if artifact.is_current():
        log.info("%s: models are up to date", enrollment_split.name)
        return
    experiment.get_features_artifact(enrollment_split).require_current()
    tasks = _plan_tasks(experiment, enrollment_split, model_directory)
    with artifact.write_outputs():
        locations: StreamLocations = {}
        unaligned_utterances: dict[str, str] = {}
        for shard in experiment.workers.run_tasks(tasks, enrollment_split.name):
            if shard.failed_models:
                raise make_no_usable_audio_error(
                    enrollment_split, shard.failed_models[0], "too short for the phrase, or without speech"
                )
            merge_locations(locations, shard.locations)
            unaligned_utterances |= dict.fromkeys(shard.unaligned_utterances, "too short for its phrase")
        write_table(
            model_directory / "text",
            {model: enrollment_split.get_model_phrase(model) for model in enrollment_split.data.models},
        )
        write_scp_files(model_directory, locations)
        write_excluded_utterances(model_directory, unaligned_utterances)
    log_excluded_utterances(enrollment_split, unaligned_utterances)
    log.info("%s: enrolled %s models", enrollment_split.name, f"{len(enrollment_split.data.models):,}")


def _plan_tasks(experiment: ScoringJob, enrollment_split: DataSplit, model_directory: Path) -> list[_EnrollmentTask]:
    features, system = experiment.open_features(enrollment_split), SystemReference.from_experiment(experiment)
    index = features.index
    check_models_have_audio(enrollment_split, index.excluded_utterances)  # model2utt may have changed since stage 1
    usable_utterances = {
        model: [utterance for utterance in utterances if utterance in index.frame_counts]
        for model, utterances in enrollment_split.data.models.items()
    }
    # This order makes models that share recordings adjacent.
    sorted_models = sorted(
        usable_utterances, key=lambda model: (enrollment_split.get_model_phrase(model), min(usable_utterances[model]))
    )
    shard_count = max(MIN_SHARDS, sum(index.frame_counts.values()) * (1 + index.copy_count) // SHARD_FRAMES)
    tasks = []
    for shard_index, shard_slice in enumerate(
        make_slices(len(sorted_models), math.ceil(len(sorted_models) / shard_count))
    ):
        phrases = {
            utterance: enrollment_split.phrases.get(utterance, "")
            for model in sorted_models[shard_slice]
            for utterance in usable_utterances[model]
        }
        row_by_utterance = {utterance: row for row, utterance in enumerate(phrases)}
        model_rows = {
            model: np.array([row_by_utterance[utterance] for utterance in usable_utterances[model]])
            for model in sorted_models[shard_slice]
        }
        recordings = features.select_recordings(list(phrases), with_copies=True)
        tasks.append(_EnrollmentTask(system, recordings, phrases, model_rows, model_directory, shard_index))
    return tasks
