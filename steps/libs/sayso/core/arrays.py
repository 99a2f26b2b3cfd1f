"""Array type aliases, a ragged array for recordings of unequal length, and indexing helpers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Arrays = dict[str, NDArray[Any]]  # named vectors and matrices: the serialized form of all trained parameters

MIN_LOG_RATIO = -60.0  # lower bound on log ratios: subnormal numbers slow down exp and all later products


@dataclass(frozen=True)
class Ragged:
    """The rows of several recordings, concatenated along axis 0, with the row count of each recording."""

    data: NDArray[Any]  # (rows, ...)
    lengths: Ints  # (recordings,)

    @classmethod
    def from_arrays(cls, arrays: Sequence[NDArray[Any]]) -> Ragged:
        return cls(np.concatenate(arrays), np.array([len(array) for array in arrays]))

    @classmethod
    def from_vectors(cls, vectors: NDArray[Any]) -> Ragged:
        """Return a ragged array with one recording for each row of `vectors`."""
        return cls(vectors, np.ones(len(vectors), np.intp))

    @classmethod
    def from_concatenation(cls, batches: Sequence[Ragged]) -> Ragged:
        if len(batches) == 1:
            return batches[0]
        return cls(
            np.concatenate([batch.data for batch in batches]), np.concatenate([batch.lengths for batch in batches])
        )

    @cached_property
    def start_offsets(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def row_ids(self) -> Ints:
        """Return the recording index of each row."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> NDArray[Any]:
        start = self.start_offsets[index]
        return self.data[start : start + self.lengths[index]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for start, length in zip(self.start_offsets.tolist(), self.lengths.tolist()):
            yield self.data[start : start + length]

    def with_data(self, data: NDArray[Any]) -> Ragged:
        return Ragged(data, self.lengths)

    def take(self, recording_indices: Ints) -> Ragged:
        if len(recording_indices) == len(self) and (recording_indices == np.arange(len(self))).all():
            return self
        row_indices = self.get_row_indices(recording_indices)
        return row_indices.with_data(self.data.take(row_indices.data, axis=0))

    def get_row_indices(self, recording_indices: Ints) -> Ragged:
        """Return the indices in `data` of the rows of the recordings in `recording_indices`."""
        lengths = self.lengths[recording_indices]
        return Ragged(concatenate_ranges(self.start_offsets[recording_indices], lengths), lengths)

    def filter_rows(self, row_mask: Bools) -> Ragged:
        return Ragged(self.data.compress(row_mask, axis=0), np.bincount(self.row_ids[row_mask], minlength=len(self)))

    def compute_sums(self) -> NDArray[Any]:
        """Return the sum of each recording's rows, shape (recordings, ...). An empty recording sums to zero."""
        sums = np.zeros((len(self), *self.data.shape[1:]), np.intp if self.data.dtype == bool else self.data.dtype)
        is_nonempty = self.lengths > 0
        if is_nonempty.any():
            sums[is_nonempty] = np.add.reduceat(self.data, self.start_offsets[is_nonempty], axis=0, dtype=sums.dtype)
        return sums

    def compute_means(self) -> Floats:
        row_counts = np.maximum(self.lengths, 1).astype(np.float32)
        return (self.compute_sums().T / row_counts).T


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return the concatenation of arange(start, start + length) over `starts` and `lengths`."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def group_by_label(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield (label, indices) for each distinct value of the non-negative `labels`, in ascending order."""
    counts = np.bincount(labels)
    order = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")  # a radix sort up to 16 bits
    ends = np.cumsum(counts)
    for label in np.flatnonzero(counts).tolist():
        yield label, order[ends[label] - counts[label] : ends[label]]


def group_by_name(names: Sequence[str]) -> dict[str, Ints]:
    """Return the indices of each distinct value of `names`, in order of first occurrence."""
    indices_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indices_by_name.setdefault(name, []).append(index)
    return {name: np.array(indices) for name, indices in indices_by_name.items()}


def make_slices(item_count: int, max_length: int) -> list[slice]:
    """Return consecutive slices that cover range(item_count). A max_length below 1 is treated as 1."""
    step = max(max_length, 1)
    return [slice(start, min(start + step, item_count)) for start in range(0, item_count, step)]


def subsample_evenly[Item](items: Sequence[Item], max_count: int) -> Sequence[Item]:
    """Return every nth element of `items`, with the smallest n that leaves at most `max_count` elements."""
    return items[:: max(1, math.ceil(len(items) / max_count))]


@dataclass(frozen=True)
class TrialIndices:
    """Trials, as indices into a list of models and a list of tests."""

    model_indices: Ints
    test_indices: Ints

    @classmethod
    def from_counts(cls, model_count: int, test_count: int) -> TrialIndices:
        """Return all (model, test) trials, ordered so that their scores reshape to (model_count, test_count)."""
        return cls(np.repeat(np.arange(model_count), test_count), np.tile(np.arange(test_count), model_count))

    def __len__(self) -> int:
        return len(self.model_indices)

    def take(self, selection: Ints | Bools) -> TrialIndices:
        return TrialIndices(self.model_indices[selection], self.test_indices[selection])


def renumber_labels(labels: Ints) -> tuple[Ints, Ints]:
    """Return np.unique(labels, return_inverse=True) for non-negative `labels`, without sorting."""
    is_present = np.bincount(labels) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[labels]


def add_key_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return `arrays` with `prefix` prepended to each key, so that several objects can be stored in one archive."""
    return {prefix + name: array for name, array in arrays.items()}


def select_by_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """Return the entries of `arrays` whose keys start with `prefix`, without it. This inverts `add_key_prefix`."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def add_index_prefixes(array_dicts: Sequence[Arrays]) -> Arrays:
    """Merge `array_dicts` into one dictionary, prefixing each key with "<index>/"."""
    return {f"{index}/{name}": array for index, arrays in enumerate(array_dicts) for name, array in arrays.items()}
