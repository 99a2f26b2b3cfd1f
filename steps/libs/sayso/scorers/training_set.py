"""The training data interface: labels, and passes over shards of recordings."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from sayso.core.arrays import Arrays, Ints
from sayso.core.executors import Workers


class TrainingSet(ABC):
    """The usable training recordings, grouped by speaker.

    Speakers are in a fixed random order, so the first shards are an unbiased sample. If augmentation is capped, the
    first shards are those with augmented copies.
    """

    speakers: Sequence[str]  # one per recording, like `phrases` and `frame_counts`
    phrases: Sequence[str]
    frame_counts: Ints
    genders: Mapping[str, str]  # by speaker, where known
    shards: Sequence[Ints]
    workers: Workers  # for work that is not a pass over the data

    @abstractmethod
    def map[Result](
        self,
        function: Callable[..., Result],
        *args: Any,
        shards: Sequence[Ints] | None = None,
        shard_args: Sequence[Any] | None = None,
    ) -> Iterator[Result]:
        """Yield `function(batch, *args)`, computed on the workers for each of `shards` (default: all shards).

        If `shard_args` is given, its item for the shard is passed as the last argument.
        """

    @abstractmethod
    def load_checkpoint(self, name: str = "") -> tuple[int, Arrays] | None:
        """Return the pass count and arrays of an interrupted run with the same settings and data, or None."""

    @abstractmethod
    def save_checkpoint(self, pass_count: int, arrays: Arrays, name: str = "", **metrics: float) -> None:
        """Save `arrays` after `pass_count` passes, and append `metrics`, such as loss, to the training curve."""

    def sum_over_shards[Result](
        self, function: Callable[..., Result], *args: Any, shards: Sequence[Ints] | None = None
    ) -> Result:
        return reduce(operator.add, self.map(function, *args, shards=shards))

    def select_shards(self, frame_count: int, shards: Sequence[Ints] | None = None) -> Sequence[Ints]:
        """Return the shortest prefix of `shards` with at least `frame_count` frames, or all of them."""
        shards = self.shards if shards is None else shards
        cumulative_frame_counts = np.cumsum([self.frame_counts[shard].sum() for shard in shards])
        return shards[: int(np.searchsorted(cumulative_frame_counts, frame_count)) + 1]
