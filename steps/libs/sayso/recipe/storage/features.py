"""Feature storage: one Kaldi archive per stream and shard, one script file per stream, and an index."""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sayso.core.arrays import Ragged
from sayso.core.keyed_fields import from_keyed_dict, keyed_field, to_keyed_dict
from sayso.io.atomic import read_json, write_text
from sayso.io.kaldi.archive import KeyedArray, RecordBatch, read_entries, write_archive
from sayso.io.tables import read_table, write_table
from sayso.recipe.storage.audio import SPEECH_ODDS_STREAM, FeatureExtractor
from sayso.scorers.batch import Batch, RecordingStreams, ScorerContext

type StreamLocations = dict[str, dict[str, str]]  # stream -> key -> archive:offset
INDEX_FILE = "index.json"


@dataclass
class FeatureIndex:
    streams: list[str] = field(default_factory=list)
    shards: list[list[str]] = field(default_factory=list)  # the usable utterances
    frame_counts: dict[str, int] = field(default_factory=dict, metadata={"key": "frames"})
    # utterance -> reason
    excluded_utterances: dict[str, str] = field(default_factory=dict, metadata={"key": "left_out"})
    checksums: dict[str, str] = field(default_factory=dict)  # of each usable utterance's samples
    copy_count: int = keyed_field("copies", 0)
    is_complete: bool = keyed_field("complete", True)  # whether every stream was stored

    def write_file(self, directory: Path) -> None:
        write_text(directory / INDEX_FILE, json.dumps(to_keyed_dict(self), ensure_ascii=False))  # indent is 10x slower


@dataclass(frozen=True)
class StoredRecordings:
    """The locations of recordings' streams. It is cheap to send to a worker, which reads the streams on demand."""

    recording_count: int
    locations: Mapping[str, Sequence[str]]
    copy_count: int = 0
    extractor: FeatureExtractor | None = None  # for the streams that were too large to store

    def open(self, is_lazy: bool = False) -> RecordingStreams:
        """Return the streams. Unstored ones are recomputed in one audio pass, or per front end if `is_lazy`."""
        cache: dict[Hashable, Any] = {}

        def read_stream(name: str) -> Ragged:
            if name in self.locations:
                return Ragged.from_arrays(list(read_entries(self.locations[name], "any")))
            if name not in cache:
                assert self.extractor is not None
                front_end, is_copy = name.partition(".")[0], ".copy" in name  # few scorers read the copies
                unstored_front_ends = [
                    front_end_name
                    for front_end_name in self.extractor.settings.spectral_front_ends
                    if front_end_name not in self.locations
                ]
                front_ends = [front_end] if is_lazy or is_copy else unstored_front_ends
                cache.update(self.extractor.recompute_streams(front_ends, self.copy_count * is_copy).items())
            return cache[name]

        return RecordingStreams(self.recording_count, read_stream, self.copy_count, cache)


class StoredFeatures:
    """The stage 1 output for one data directory."""

    def __init__(self, experiment_directory: Path, split_name: str, extractor: FeatureExtractor | None = None) -> None:
        self.feature_directory, self.extractor = get_feature_directory(experiment_directory, split_name), extractor
        self.index = from_keyed_dict(FeatureIndex, read_json(self.feature_directory / INDEX_FILE))

    @cached_property
    def locations(self) -> StreamLocations:
        return read_scp_files(self.feature_directory, self.index.streams)

    def select_recordings(self, utterances: Sequence[str], with_copies: bool = False) -> StoredRecordings:
        """Return the locations of `utterances`. Copies are included only if all have them (see augment.max_hours)."""
        complete_streams = {
            name: location_by_key
            for name, location_by_key in self.locations.items()
            if all(map(location_by_key.__contains__, utterances))
        }
        locations = {
            name: [location_by_key[utterance] for utterance in utterances]
            for name, location_by_key in complete_streams.items()
        }
        has_copies = with_copies and not any(
            ".copy" in name for name in self.locations.keys() - complete_streams.keys()
        )
        extractor = (
            self.extractor.select_utterances(utterances) if self.extractor and not self.index.is_complete else None
        )
        if extractor and SPEECH_ODDS_STREAM in locations:
            extractor = replace(extractor, speech_odds_locations=dict(zip(utterances, locations[SPEECH_ODDS_STREAM])))
        return StoredRecordings(len(utterances), locations, self.index.copy_count if has_copies else 0, extractor)

    def read_batches(self, context: ScorerContext) -> Iterator[tuple[list[str], Batch]]:
        """Yield each shard's utterance ids and batch, read in this process."""
        for utterances in self.index.shards:
            yield utterances, Batch.from_recordings(context, self.select_recordings(utterances).open())


def get_feature_directory(experiment_directory: Path, split_name: str) -> Path:
    return experiment_directory / "feats" / split_name


def write_shard(
    directory: Path, name: str, shard_index: int, items: Iterable[KeyedArray] | RecordBatch
) -> dict[str, str]:
    """Write `items` to one archive of the stream `name`, and return key -> archive:offset."""
    path = str(directory.absolute() / f"{name}.{shard_index + 1}.ark")
    records: list[Any] = [items] if isinstance(items, RecordBatch) else list(items)
    keys = items.keys if isinstance(items, RecordBatch) else [key for key, _ in records]
    return {key: f"{path}:{offset}" for key, offset in zip(keys, write_archive(path, records))}


def write_scp_files(directory: Path, locations: StreamLocations) -> None:
    for name, location_by_key in locations.items():
        write_table(directory / f"{name}.scp", location_by_key)


def read_scp_files(directory: Path, names: Iterable[str]) -> StreamLocations:
    return {name: dict(read_table(directory / f"{name}.scp", allow_empty=True)) for name in names}


def merge_locations(target: StreamLocations, source: StreamLocations) -> None:
    for name, location_by_key in source.items():
        target.setdefault(name, {}).update(location_by_key)
