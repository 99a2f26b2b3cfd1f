"""Trial lists and score files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.core.arrays import Bools, Floats, Ints
from sayso.core.errors import SaysoError
from sayso.io.atomic import PathLike
from sayso.io.streams import open_output
from sayso.io.trials.columns import ByteStrings, encode_strings, format_decimal_columns, join_columns
from sayso.io.trials.layouts import TrialColumns, find_matching_lines, find_trial_location, read_columns
from sayso.io.trials.roles import (
    IS_TARGET_BY_LABEL,
    TRIAL_TYPES,
    find_labeled_score_roles,
    find_score_roles,
    find_trial_roles,
)

__all__ = [
    "IS_TARGET_BY_LABEL",
    "TRIAL_TYPES",
    "Trials",
    "find_trial_location",
    "read_labeled_scores",
    "read_score_file",
    "read_scores",
    "read_trials",
    "write_scores",
    "write_trials",
]

_LINES_PER_BLOCK = 1 << 14


@dataclass(frozen=True)
class Trials:
    """A trial list. A duplicated trial is stored and counted once, but written once for each of its original lines."""

    models: list[str]  # unique ids
    tests: list[str]
    model: Ints  # (trials,) index into models
    test: Ints  # (trials,) index into tests
    target: Bools | None = None
    trial_type: Ints | None = None  # (trials,) index into TRIAL_TYPES
    line_trial_indices: Ints | None = None  # (lines,) trial index of each line, if the list has duplicates

    @classmethod
    def from_concatenation(cls, trial_lists: Sequence[Trials]) -> Trials:
        """Return the concatenation of `trial_lists`, with labels and trial types only if all lists have them."""
        models = list(dict.fromkeys(name for trials in trial_lists for name in trials.models))
        tests = list(dict.fromkeys(name for trials in trial_lists for name in trials.tests))

        def concatenate_columns(columns: list[Any]) -> Any:
            return None if any(column is None for column in columns) else np.concatenate(columns)

        return cls(
            models,
            tests,
            concatenate_columns([_find_indices(trials.models, models)[trials.model] for trials in trial_lists]),
            concatenate_columns([_find_indices(trials.tests, tests)[trials.test] for trials in trial_lists]),
            concatenate_columns([trials.target for trials in trial_lists]),
            concatenate_columns([trials.trial_type for trials in trial_lists]),
        )

    def __len__(self) -> int:
        return len(self.model)

    def format_name(self, trial_index: Any) -> str:
        """Return `model test`, the ids of the trial at `trial_index`."""
        return f"{self.models[self.model[trial_index]]} {self.tests[self.test[trial_index]]}"

    def pairs(self) -> Ints:
        """Return an int64 key for each trial. Two keys are equal if and only if their model and test are equal."""
        return self.model.astype(np.int64) * len(self.tests) + self.test

    def as_listed(self, values: NDArray[Any]) -> NDArray[Any]:
        """Expand `values`, one per unique trial, to one per line of the original list."""
        return values if self.line_trial_indices is None else values[self.line_trial_indices]

    def take(self, rows: Ints | Bools) -> Trials:
        """Return the trials that the indices or mask `rows` select, without unreferenced model and test ids."""
        models, model = np.unique(self.model[rows], return_inverse=True)
        tests, test = np.unique(self.test[rows], return_inverse=True)
        return Trials(
            [self.models[index] for index in models],
            [self.tests[index] for index in tests],
            model.astype(np.int32),
            test.astype(np.int32),
            None if self.target is None else self.target[rows],
            None if self.trial_type is None else self.trial_type[rows],
        )


def read_trials(path: PathLike) -> Trials:
    """Return the validated and deduplicated trial list in `path`."""
    trials = _build_trials(read_columns(path, find_trial_roles, "model utterance [target|nontarget [TC|TW|IC|IW]]"))
    _check_trial_types(path, trials)
    return _deduplicate_trials(path, trials)


def read_score_file(path: PathLike) -> tuple[Trials, Floats]:
    """Return the unlabeled trials in the score file `path`, and their scores."""
    columns = read_columns(path, find_score_roles, "model utterance score")
    return _build_trials(columns), columns.values["score"]


def read_labeled_scores(path: PathLike) -> tuple[Floats, Bools]:
    """Return the scores and the target mask in `path`, which has the input format of Kaldi's compute-eer."""
    values = read_columns(path, find_labeled_score_roles, "score target|nontarget").values
    return values["score"], values["label"].view(bool)


def read_scores(path: PathLike, trials: Trials) -> Floats:
    """Return the score of each of `trials` from `path`, which may be in any order and contain additional trials."""
    scored_trials, scores = read_score_file(path)
    model = _find_indices(scored_trials.models, trials.models)[scored_trials.model]
    test = _find_indices(scored_trials.tests, trials.tests)[scored_trials.test]
    if np.array_equal(model, trials.model) and np.array_equal(test, trials.test):
        return scores
    scored_keys = np.where((model < 0) | (test < 0), -1, model.astype(np.int64) * len(trials.tests) + test)
    del model, test
    order = np.argsort(scored_keys)
    scored_keys, scores = scored_keys[order], scores[order]
    conflicts = np.flatnonzero(
        (scored_keys[1:] == scored_keys[:-1]) & (scores[1:] != scores[:-1]) & (scored_keys[1:] >= 0)
    )
    if len(conflicts):
        name = scored_trials.format_name(order[conflicts[0]])
        raise SaysoError(f"{find_trial_location(path, name)}: the trial '{name}' has two different scores. Remove one.")
    del scored_trials
    expected_keys = trials.pairs()
    order = np.argsort(expected_keys)  # a binary search for sorted values stays in the cache
    expected_keys = expected_keys[order]
    match_indices = np.searchsorted(scored_keys, expected_keys).clip(max=len(scored_keys) - 1)
    missing_rows = order[scored_keys[match_indices] != expected_keys]
    if len(missing_rows):
        raise SaysoError(
            f"{path}: {len(missing_rows):,} of {len(trials):,} trials have no score; the first is "
            f"'{trials.format_name(missing_rows.min())}'. Score the complete trial list, or specify the list that "
            "matches these scores."
        )
    ordered_scores = np.empty(len(trials))
    ordered_scores[order] = scores[match_indices]
    return ordered_scores


def write_trials(path: PathLike, trials: Trials) -> None:
    labels, type_names = (
        np.array([b" nontarget", b" target"]),
        np.array([f" {trial_type}".encode() for trial_type in TRIAL_TYPES]),
    )

    def format_suffixes(rows: slice | Ints) -> list[ByteStrings]:
        if trials.target is None:
            return []
        return [
            labels.take(trials.target[rows]),
            *([] if trials.trial_type is None else [type_names.take(trials.trial_type[rows])]),
        ]

    _write_lines(path, trials, format_suffixes)


def write_scores(path: PathLike, trials: Trials, scores: Floats) -> None:
    """Write `model test score` lines to `path` atomically. `scores` has one finite value for each of `trials`."""
    if scores.shape != (len(trials),):
        raise ValueError(f"scores must have shape ({len(trials)},), got {scores.shape}")
    if not np.isfinite(scores).all():
        nonfinite_rows = np.flatnonzero(~np.isfinite(scores))
        raise SaysoError(
            f"{path}: not written, because {len(nonfinite_rows):,} scores are not finite; the first is for trial "
            f"'{trials.format_name(nonfinite_rows[0])}'."
        )
    _write_lines(path, trials, lambda rows: [np.array(b" "), *format_decimal_columns(scores[rows])])


def _write_lines(path: PathLike, trials: Trials, format_suffixes: Callable[[slice | Ints], list[ByteStrings]]) -> None:
    """Write one line per listed trial to `path`: its model, its test, then the columns of `format_suffixes(rows)`."""
    models, tests = encode_strings(trials.models, " "), encode_strings(trials.tests, "")
    with open_output(path) as stream:
        for start in range(
            0, len(trials if trials.line_trial_indices is None else trials.line_trial_indices), _LINES_PER_BLOCK
        ):
            lines = slice(start, start + _LINES_PER_BLOCK)
            rows: slice | Ints = lines if trials.line_trial_indices is None else trials.line_trial_indices[lines]
            names = [models.take(trials.model[rows]), tests.take(trials.test[rows])]
            stream.write(join_columns([*names, *format_suffixes(rows), np.array(b"\n")]))


def _check_trial_types(path: PathLike, trials: Trials) -> None:
    """Raise SaysoError if a label contradicts its trial type. TW may have either: text-independent lists use target."""
    if trials.target is None or trials.trial_type is None:
        return
    invalid_rows = np.flatnonzero(
        np.where(
            trials.target, trials.trial_type >= TRIAL_TYPES.index("IC"), trials.trial_type == TRIAL_TYPES.index("TC")
        )
    )
    if len(invalid_rows):
        raise SaysoError(
            f"{path}:{_find_line_number(path, trials, invalid_rows[0])}: the label contradicts the trial type "
            f"({len(invalid_rows):,} trials in total). "
            "Label TC as target, and IC and IW as nontarget."
        )


def _deduplicate_trials(path: PathLike, trials: Trials) -> Trials:
    """Return `trials` without duplicates. Raise SaysoError if duplicates differ in label or trial type."""
    trial_keys = trials.pairs()
    trial_keys.sort()
    if (trial_keys[1:] != trial_keys[:-1]).all():
        return trials
    _, unique_rows, inverse = np.unique(trials.pairs(), return_index=True, return_inverse=True)
    first_rows = unique_rows[inverse]  # (lines,) row of the first occurrence of each line's trial
    for column, description in ((trials.target, "both target and nontarget"), (trials.trial_type, "two trial types")):
        if column is not None and len(conflicts := np.flatnonzero(column != column[first_rows])):
            raise SaysoError(
                f"{path}:{_find_line_number(path, trials, conflicts[0])}: '{trials.format_name(conflicts[0])}' is "
                f"listed as {description}, here and "
                f"on line {_find_line_number(path, trials, first_rows[conflicts[0]])}. Keep one line."
            )
    is_first = first_rows == np.arange(len(trials))
    return replace(trials.take(is_first), line_trial_indices=(is_first.cumsum() - 1).astype(np.int32)[first_rows])


def _find_line_number(path: PathLike, trials: Trials, row: Any) -> int | str:
    """Return the line number in `path` of row `row` of `trials`, or "?" if it cannot be found."""
    duplicate_mask = (trials.model[:row] == trials.model[row]) & (trials.test[:row] == trials.test[row])
    return next(islice(find_matching_lines(path, trials.format_name(row)), int(duplicate_mask.sum()), None), "?")


def _find_indices(names: Sequence[str], known_names: Sequence[str]) -> Ints:
    """Return the index of each of `names` in `known_names`, or -1 where it is absent."""
    index_by_name = {name: index for index, name in enumerate(known_names)}
    return np.array([index_by_name.get(name, -1) for name in names], np.int32)


def _build_trials(columns: TrialColumns) -> Trials:
    values = columns.values
    target = values["label"].view(bool) if "label" in values else None
    return Trials(columns.models, columns.tests, values["model"], values["test"], target, values.get("type"))
