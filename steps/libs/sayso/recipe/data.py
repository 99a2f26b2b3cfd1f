"""The data splits and trial sets of a run, read and validated before any stage starts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from sayso.core.errors import SaysoError
from sayso.core.script import format_suggestion
from sayso.fusion.labels import TrialLabels
from sayso.io.commands import find_command_input_paths
from sayso.io.data.directory import DataDir, read_data_dir
from sayso.io.data.tree import check_trials, find_sets, list_fold_names
from sayso.io.fingerprints import get_file_stamps
from sayso.io.kaldi.archive import split_location
from sayso.io.lexicon import canonicalize_texts
from sayso.recipe.cache.artifact import compute_digest
from sayso.system.trained import Claims


@dataclass(eq=False)
class DataSplit:
    """A data directory and its role in the run."""

    role: Literal["train", "enroll", "test", "data"]
    data: DataDir
    set_name: str = ""  # set only for the enroll and test roles
    phrases: dict[str, str] = field(default_factory=dict)  # canonical text or prompts; empty if text-independent
    is_prompted: bool = False  # the set's tests have prompts, so a model may be enrolled on mixed phrases

    @property
    def name(self) -> str:
        return f"{self.set_name}_{self.role}" if self.set_name else self.role

    @cached_property
    def utterances(self) -> list[str]:
        """Return the ids of the utterances that the run uses."""
        if self.role == "test":
            return sorted(self.data.load_trials().tests)
        if self.role == "enroll":
            return sorted(
                {utterance for model_utterances in self.data.models.values() for utterance in model_utterances}
            )
        return self.data.utterances

    @cached_property
    def fingerprint(self) -> str:
        """Return a digest of the audio sources and their file stamps, or of the features if there is no audio."""
        if self.data.audio is None:
            assert self.data.feats is not None
            return fingerprint_entries(self.utterances, [self.data.feats[utterance] for utterance in self.utterances])
        sources = [self.data.audio[utterance] for utterance in self.utterances]
        entries = dict.fromkeys((source.path_or_command, source.is_command) for source in sources)
        files = dict.fromkeys(file for entry in entries for file in _list_input_files(*entry))
        source_fields = [tuple(vars(source).values()) for source in sources]
        return compute_digest(self.utterances, source_fields, get_file_stamps(files))

    def get_model_phrase(self, model: str) -> str:
        """Return the phrase of `model`, or "" if its utterances differ in text."""
        first_phrase, *other_phrases = (self.phrases.get(utterance, "") for utterance in self.data.models[model])
        return first_phrase if set(other_phrases) <= {first_phrase} else ""


@dataclass(frozen=True)
class TrialSet:
    name: str
    enrollment_split: DataSplit
    test_split: DataSplit

    @classmethod
    def from_directories(cls, name: str, enrollment_directory: Path, test_directory: Path) -> TrialSet:
        trial_set = cls(
            name,
            DataSplit("enroll", read_data_dir(enrollment_directory), name),
            DataSplit("test", read_data_dir(test_directory), name),
        )
        check_trials(trial_set.enrollment_split.data, trial_set.test_split.data)
        trial_set.enrollment_split.is_prompted = trial_set.test_split.is_prompted = (
            trial_set.test_split.data.prompts is not None
        )
        return trial_set

    @property
    def model_speakers(self) -> list[str]:
        """Return the enrollment directory's speaker id for each model, in the order of `trials.models`."""
        enrollment_data = self.enrollment_split.data
        return [
            enrollment_data.speaker_by_utterance[enrollment_data.models[model][0]]
            for model in self.test_split.data.load_trials().models
        ]

    @cached_property
    def labels(self) -> TrialLabels:
        trials = self.test_split.data.load_trials()
        phrases = (
            None
            if self.test_split.is_prompted
            else [self.enrollment_split.get_model_phrase(model) for model in trials.models]
        )
        return TrialLabels.from_trials(trials, self.model_speakers, phrases)

    @cached_property
    def claims(self) -> Claims:
        """Return the claimed text of each trial: the test's prompt if prompted, else the model's phrase."""
        trials = self.test_split.data.load_trials()
        if self.test_split.is_prompted:
            return Claims.from_texts([self.test_split.phrases.get(test, "") for test in trials.tests]).take(trials.test)
        return Claims.from_texts([self.enrollment_split.get_model_phrase(model) for model in trials.models]).take(
            trials.model
        )


def fingerprint_entries(keys: Sequence[str], locations: Sequence[str]) -> str:
    """Return a digest of a script file's `keys` and `locations`, and of the stamps of the archives they refer to."""
    names = dict.fromkeys(split_location(location)[0] for location in locations)
    return compute_digest(
        keys, locations, get_file_stamps(file for name in names for file in _list_input_files(name, name.endswith("|")))
    )


def _list_input_files(entry: str, is_command: bool) -> list[str]:
    """Return [entry] for a path, or the words of a command that may be input files."""
    if not is_command:
        return [entry]
    return [name for name in find_command_input_paths(entry) if not os.path.isdir(name)]


def select_sets(data_root: Path, requested_names: Sequence[str] | None) -> list[str]:
    """Return `requested_names` without duplicates, or all set names in `data_root`. Raise for an unknown name."""
    if folds := list_fold_names(data_root):
        raise SaysoError(
            f"{data_root}: this data tree contains folds, which only run.sh pools. Pass one fold, such as "
            f"{data_root / folds[0]}."
        )
    available_names = find_sets(data_root)
    for name in requested_names or ():
        if name not in available_names:
            raise SaysoError(
                f"{data_root}: there is no set '{name}' (expected {name}_enroll and {name}_test)."
                + (
                    format_suggestion(name, available_names)
                    or f" The sets are: {', '.join(available_names) or 'none'}."
                )
            )
    return list(dict.fromkeys(requested_names)) if requested_names else available_names


def has_fixed_phrases(train: DataSplit, sets: Sequence[TrialSet]) -> bool:
    """Return whether `train` has transcripts and every model in `sets` is enrolled on a single phrase."""
    enrollments = (trial_set.enrollment_split.data for trial_set in sets)
    return train.data.text is not None and all(
        data.text is not None and not data.find_mixed_phrase_models(canonicalize_texts(data.text))
        for data in enrollments
    )
