"""Stage 4: the raw scores of every trial, stored by shard to bound memory use."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sayso.core.arrays import Ints, TrialIndices, group_by_label, renumber_labels
from sayso.core.errors import SaysoError
from sayso.fusion.model import Fusion
from sayso.io.atomic import write_json
from sayso.io.kaldi.archive import read_arrays, write_arrays
from sayso.io.trials import write_scores
from sayso.recipe.data import TrialSet
from sayso.recipe.excluded_utterances import log_excluded_utterances, write_excluded_utterances
from sayso.recipe.experiment import ScoringJob
from sayso.recipe.storage.features import INDEX_FILE, StoredRecordings
from sayso.recipe.storage.models import StoredModels, SystemReference
from sayso.recipe.storage.scores import RawScores, get_score_shard_path
from sayso.recipe.trial_shards import assign_test_shards
from sayso.scorers.batch import Batch
from sayso.system.files import FUSION_FILE
from sayso.system.trained import Claims, has_valid_scores

log = logging.getLogger("sayso")


@dataclass(frozen=True)
class _ScoringTask:
    system: SystemReference
    models: StoredModels
    test_ids: list[str]
    recordings: StoredRecordings  # parallel to test_ids
    trial_indices: TrialIndices
    claims: Claims
    trial_rows: Ints  # row indices in the trial list
    output_path: Path

    def __call__(self) -> list[str]:
        """Score and write the shard, and return the ids of the tests that have an unscorable trial."""
        system = self.system.load_system()
        batch = Batch.from_recordings(system.context, self.recordings.open())
        raw_scores = system.score_trials(batch, self.models.load_enrollments, self.trial_indices, self.claims)
        write_arrays(self.output_path, {"trials": self.trial_rows, "columns": raw_scores})
        return [
            self.test_ids[test] for test in np.unique(self.trial_indices.test_indices[~has_valid_scores(raw_scores)])
        ]


def run_score_stage(experiment: ScoringJob) -> None:
    for trial_set in experiment.trial_sets.values():
        score_trials(experiment, trial_set)
        if experiment.settings.fusion is None:
            write_final_scores(experiment, trial_set)


def score_trials(experiment: ScoringJob, trial_set: TrialSet) -> None:
    """Compute and store the raw scores of `trial_set`, unless they are up to date."""
    artifact = experiment.get_raw_scores_artifact(trial_set)
    shard_directory = experiment.get_raw_scores_directory(trial_set.name)
    if artifact.is_current():
        log.info("%s: raw scores are up to date", trial_set.name)
        return
    experiment.get_features_artifact(trial_set.test_split).require_current()
    experiment.get_enrollment_artifact(trial_set.enrollment_split).require_current()
    score_specs = SystemReference.from_experiment(experiment).load_system().score_specs
    if len(score_specs) > 1 and experiment.settings.fusion is None:
        raise SaysoError(
            f"The scorers produce {len(score_specs)} scores per trial, but fusion is not set. Add a `fusion` block to "
            "combine them."
        )
    tasks = _plan_tasks(experiment, trial_set, len(score_specs), shard_directory)
    with artifact.write_outputs():
        failed_tests = [test for tests in experiment.workers.run_tasks(tasks, trial_set.name) for test in tests]
        excluded_utterances = dict.fromkeys(failed_tests, "too short for a claimed phrase, or without speech")
        write_json(shard_directory / INDEX_FILE, {"columns": score_specs, "shards": len(tasks)})
        write_excluded_utterances(shard_directory, excluded_utterances)
    log_excluded_utterances(trial_set.test_split, excluded_utterances)
    log.info("%s: scored %s trials", trial_set.name, f"{len(trial_set.test_split.data.load_trials()):,}")


def write_final_scores(experiment: ScoringJob, trial_set: TrialSet) -> None:
    """Write the score file of `trial_set` unless it is up to date, applying the trained fusion if there is one."""
    if not (artifact := experiment.get_scores_artifact(trial_set)).is_current():
        raw_scores = RawScores(experiment, trial_set)
        fuse_scores = load_fusion(experiment).fuse_scores if experiment.settings.fusion else None
        with artifact.write_outputs():
            write_scores(
                experiment.get_scores_path(trial_set.name),
                raw_scores.trials,
                raw_scores.compute_final_scores(fuse_scores),
            )


def load_fusion(experiment: ScoringJob) -> Fusion:
    return (
        SystemReference.from_experiment(experiment)
        .load_system()
        .load_fusion(read_arrays(experiment.system_directory / FUSION_FILE))
    )


def _plan_tasks(
    experiment: ScoringJob, trial_set: TrialSet, column_count: int, shard_directory: Path
) -> list[_ScoringTask]:
    trials, features = trial_set.test_split.data.load_trials(), experiment.open_features(trial_set.test_split)
    models = StoredModels.from_experiment(experiment, trial_set.enrollment_split, trials.models)
    frame_counts = np.array([features.index.frame_counts.get(test_id, 0) for test_id in trials.tests])
    shard_by_test = assign_test_shards(
        TrialIndices(trials.model, trials.test), models.phrases, frame_counts, column_count
    )
    tasks: list[_ScoringTask] = []
    for shard, trial_rows in group_by_label(shard_by_test[trials.test]):
        if shard == 0:
            continue
        used_models, model_indices = renumber_labels(trials.model[trial_rows])
        used_tests, test_indices = renumber_labels(trials.test[trial_rows])
        test_ids = [trials.tests[test_index] for test_index in used_tests.tolist()]
        task = _ScoringTask(
            SystemReference.from_experiment(experiment),
            models.select_models(used_models),
            test_ids,
            features.select_recordings(test_ids),
            TrialIndices(model_indices.astype(np.int32), test_indices.astype(np.int32)),
            trial_set.claims.take(trial_rows).drop_unused_texts(),
            trial_rows=trial_rows.astype(np.int32),
            output_path=get_score_shard_path(shard_directory, len(tasks)),
        )
        tasks.append(task)
    return tasks
