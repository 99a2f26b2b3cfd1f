"""A TrainingSet backed by stored feature shards, with parallel mapping and checkpoints."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sayso.core.arrays import Arrays, Ints, Ragged
from sayso.core.paths import list_matching_paths, path_exists
from sayso.io.atomic import read_json, write_json
from sayso.io.kaldi.archive import read_arrays, write_arrays
from sayso.models.hmm.model import Alignment
from sayso.recipe.cache.artifact import Artifact
from sayso.recipe.experiment import Experiment
from sayso.recipe.storage.features import StoredRecordings, StreamLocations
from sayso.scorers.batch import Batch, RecordingStreams, ScorerContext
from sayso.scorers.training_set import TrainingSet

ALIGNMENT_STREAM = "alignment"  # the stream of stored transition-ids
MAX_CACHE_BYTES = 400 << 20  # per worker, across passes; other features are streamed from disk
log = logging.getLogger("sayso")


@dataclass(frozen=True)
class _Shard:
    """The inputs from which a worker builds one batch."""

    artifact: Artifact  # the artifact being trained; a worker's cache is reset when it changes
    context: ScorerContext
    recordings: StoredRecordings
    phrases: list[str]
    speakers: list[str]

    def apply_function[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        recordings = _cache.open_recordings(self.artifact, self.recordings)
        batch = Batch.from_recordings(self.context, recordings, self.phrases, self.speakers)
        return function(replace(batch, aligner=_read_stored_alignment), *args)


def _read_stored_alignment(batch: Batch) -> Alignment:
    assert batch.context.hmm is not None
    return Alignment(
        batch.context.hmm.transitions, batch.recordings.read_stream(ALIGNMENT_STREAM).take(batch.recording_indices)
    )


class StoredTrainingSet(TrainingSet):
    def __init__(
        self,
        experiment: Experiment,
        artifact: Artifact,
        context: ScorerContext,
        alignments: StreamLocations | None = None,
        excluded_utterances: Collection[str] = (),
    ) -> None:
        train, features = experiment.train_split, experiment.open_features(experiment.train_split)
        index = features.index
        shard_utterances = [
            utterances
            for shard in index.shards
            if (utterances := [utterance for utterance in shard if utterance not in excluded_utterances])
        ]
        self.utterances = [utterance for shard in shard_utterances for utterance in shard]
        self.shards = list(
            Ragged(np.arange(len(self.utterances)), np.array([len(shard) for shard in shard_utterances]))
        )
        self.speakers = [train.data.speaker_by_utterance[utterance] for utterance in self.utterances]
        self.phrases = [train.phrases.get(utterance, "") for utterance in self.utterances]
        self.frame_counts = np.array([index.frame_counts[utterance] for utterance in self.utterances])
        self.genders, self.workers, self.context = train.data.gender_by_speaker, experiment.workers, context
        self._artifact, self._features = artifact, features
        features.locations.update(alignments or {})
        self._shard_cache: dict[bytes, _Shard] = {}

    def map[Result](
        self,
        function: Callable[..., Result],
        *args: Any,
        shards: Sequence[Ints] | None = None,
        shard_args: Sequence[Any] | None = None,
    ) -> Iterator[Result]:
        selected_shards = self.shards if shards is None else shards
        extra_args = [()] * len(selected_shards) if shard_args is None else [(item,) for item in shard_args]
        tasks = [(self._get_shard(rows), function, *args, *extra) for rows, extra in zip(selected_shards, extra_args)]
        return self.workers.map(_Shard.apply_function, tasks, self._artifact.name)

    def load_checkpoint(self, name: str = "") -> tuple[int, Arrays] | None:
        if not path_exists(self._get_checkpoint_path(name)):
            return None
        arrays = read_arrays(self._get_checkpoint_path(name))
        passes = int(arrays.pop("checkpoint/passes")[0])
        log.info("%s: resuming after pass %d", self._qualify_name(name), passes)
        return passes, arrays

    def save_checkpoint(self, pass_count: int, arrays: Arrays, name: str = "", **metrics: float) -> None:
        path = self._artifact.experiment_directory / "curves" / f"{self._qualify_name(name)}.json"
        previous_rows = read_json(path) if path_exists(path) else []
        row = {"pass": pass_count, **{key: float(value) for key, value in metrics.items()}}
        write_json(path, [*(previous_row for previous_row in previous_rows if previous_row["pass"] < pass_count), row])
        write_arrays(self._get_checkpoint_path(name), {**arrays, "checkpoint/passes": np.array([pass_count], np.int32)})
        log.debug("%s: %s", self._qualify_name(name), ", ".join(f"{key} {value:.6g}" for key, value in row.items()))

    def remove_checkpoints(self) -> None:
        """Delete all checkpoints of the artifact, including those with other fingerprints."""
        for path in list_matching_paths(
            self._artifact.experiment_directory / "checkpoints", f"{self._artifact.name}.*"
        ):
            path.unlink()

    def _get_shard(self, rows: Ints) -> _Shard:
        key = rows.tobytes()
        if key not in self._shard_cache:
            row_indices = rows.tolist()
            stored_recordings = self._features.select_recordings(
                [self.utterances[row] for row in row_indices], with_copies=True
            )
            phrases, speakers = [self.phrases[row] for row in row_indices], [self.speakers[row] for row in row_indices]
            self._shard_cache[key] = _Shard(self._artifact, self.context, stored_recordings, phrases, speakers)
        return self._shard_cache[key]

    def _qualify_name(self, name: str) -> str:
        return f"{self._artifact.name}.{name}" if name else self._artifact.name

    def _get_checkpoint_path(self, name: str) -> Path:
        return (
            self._artifact.experiment_directory
            / "checkpoints"
            / f"{self._qualify_name(name)}.{self._artifact.fingerprint}.ark"
        )


class _FeatureCache:
    """Caches the first shards that fit. Access is cyclic, so LRU eviction would never produce a hit."""

    def __init__(self) -> None:
        self.artifact: Artifact | None = None
        self.entries: dict[int, RecordingStreams] = {}

    def open_recordings(self, artifact: Artifact, stored_recordings: StoredRecordings) -> RecordingStreams:
        if artifact != self.artifact:
            self.artifact, self.entries = artifact, {}
        key = hash(tuple(next(iter(stored_recordings.locations.values()))))  # at least one stream is always stored
        if key in self.entries:
            return self.entries[key]
        recordings = stored_recordings.open(is_lazy=True)  # a pass seldom reads more than one front end
        if sum(entry.cached_byte_count for entry in self.entries.values()) < MAX_CACHE_BYTES:
            self.entries[key] = recordings
        return recordings


_cache = _FeatureCache()


def clear_feature_cache() -> None:
    _cache.artifact, _cache.entries = None, {}
