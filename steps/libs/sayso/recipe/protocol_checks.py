"""Detection of data leaks that would bias a protocol's error rates, before any training."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.io.data.directory import ValidationErrors
from sayso.io.data.leaks import EvaluationDataDirs, find_leaks, find_speaker_overlaps, select_labeled_sets
from sayso.io.data.same_audio import UtteranceReference, group_duplicates
from sayso.io.data.tree import check_auxiliary_tables
from sayso.recipe.cache.artifact import Artifact, compute_digest
from sayso.recipe.cache.code_fingerprint import fingerprint_module
from sayso.recipe.data import DataSplit, TrialSet
from sayso.recipe.experiment import Experiment
from sayso.system.settings import SystemSettings

log = logging.getLogger("sayso")
LEAK_WARNING = "The same recordings are on both sides of this protocol, so its error rates are too low."


def check_protocol(
    experiment_directory: Path, settings: SystemSettings, train: DataSplit | None, sets: Mapping[str, TrialSet]
) -> list[str]:
    """Validate the protocol, and return the warnings for the report. Raise SaysoError for a disallowed leak."""
    splits = [split for trial_set in sets.values() for split in (trial_set.enrollment_split, trial_set.test_split)]
    splits = [train, *splits] if train else splits
    training_data = train.data if train else None
    errors = ValidationErrors()
    for split in splits:
        check_auxiliary_tables(split.data, errors)
    errors.raise_errors()
    warnings = find_speaker_overlaps(training_data, select_labeled_sets(_get_data_directories(sets)))
    for warning in warnings:
        log.warning("Warning: %s", warning)
    # Duplicate detection reads part of most files, so a successful check is cached.
    inputs = compute_digest(
        *(split.fingerprint for split in splits),
        *map(_fingerprint_trial_set, sets.values()),
        fingerprint_module(__name__),
    )
    artifact = Artifact(experiment_directory, "protocol", 0, inputs)
    if not artifact.is_current():
        if leaks := find_leaks(training_data, _get_data_directories(sets)):
            return [*warnings, _report_leaks(leaks, settings)]
        with artifact.write_outputs():
            pass
    return warnings


def check_decoded_audio_leaks(experiment: Experiment) -> None:
    """Check stage 1's sample checksums for duplicates that are in another format or are read through a command."""
    if LEAK_WARNING in experiment.warnings:
        return
    provided_sets = {
        name: trial_set
        for name, trial_set in experiment.trial_sets.items()
        if trial_set.test_split.data.path.parent == experiment.data_root
    }
    splits = [
        experiment.train_split,
        *(
            split
            for trial_set in provided_sets.values()
            for split in (trial_set.enrollment_split, trial_set.test_split)
        ),
    ]
    checksums = [experiment.open_features(split).index.checksums for split in splits]
    counts = Counter(chain.from_iterable(split_checksums.values() for split_checksums in checksums))
    duplicates = [
        (UtteranceReference(split.data, utterance), checksum)
        for split, split_checksums in zip(splits, checksums)
        for utterance, checksum in split_checksums.items()
        if counts[checksum] > 1
    ]
    duplicate_groups = (
        [reference for reference, _ in group] for group in group_duplicates(duplicates, lambda duplicate: duplicate[1])
    )
    if leaks := find_leaks(experiment.train_split.data, _get_data_directories(provided_sets), duplicate_groups):
        experiment.warnings.append(_report_leaks(leaks, experiment.settings))


def _report_leaks(leaks: Sequence[str], settings: SystemSettings) -> str:
    """Raise SaysoError listing `leaks`, or log them and return LEAK_WARNING if evaluation.allow_leaks is set."""
    if not settings.evaluation.allow_leaks:
        remedy = "To run a published protocol unmodified, pass --opt evaluation.allow_leaks=true."
        raise SaysoError("\n  ".join([LEAK_WARNING, *leaks, remedy]))
    log.warning("\n  ".join([f"Warning: {LEAK_WARNING}", *leaks]))
    return LEAK_WARNING


def _get_data_directories(sets: Mapping[str, TrialSet]) -> EvaluationDataDirs:
    return {name: (trial_set.enrollment_split.data, trial_set.test_split.data) for name, trial_set in sets.items()}


def _fingerprint_trial_set(trial_set: TrialSet) -> str:
    trials = trial_set.test_split.data.load_trials()
    names = (trial_set.name, trial_set.enrollment_split.data.models, trials.models, trials.tests, trials.target is None)
    return compute_digest(*names, trials.model.tobytes(), trials.test.tobytes())
