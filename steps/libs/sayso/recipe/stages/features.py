"""Stage 1: extraction of static features for every recording and its augmented copies."""

import logging
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from sayso.core.arrays import Floats, Ragged, make_slices
from sayso.core.errors import SaysoError
from sayso.features.frontend import FRAME_SHIFT_MS, ArchiveFrontEnd
from sayso.features.spectral import count_frames
from sayso.features.usability import get_unusable_reason
from sayso.io.fingerprints import compute_array_checksum
from sayso.io.kaldi.archive import RecordBatch, read_entries
from sayso.io.tables import format_examples, read_table
from sayso.recipe.data import DataSplit
from sayso.recipe.excluded_utterances import check_excluded_fraction, check_models_have_audio, log_excluded_utterances
from sayso.recipe.experiment import Experiment, FeatureJob, ScoringJob
from sayso.recipe.probe import estimate_mean_duration_seconds
from sayso.recipe.protocol_checks import check_decoded_audio_leaks
from sayso.recipe.storage.audio import SPEECH_ODDS_STREAM, FeatureExtractor
from sayso.recipe.storage.features import (
    FeatureIndex,
    StreamLocations,
    get_feature_directory,
    merge_locations,
    write_scp_files,
    write_shard,
)
from sayso.scorers.batch import ScorerContext
from sayso.scorers.streams import add_vad_streams
from sayso.system.settings import SystemSettings

SHARD_SECONDS = 512
MIN_SHARDS = 8
MAX_STORED_BYTES = 3e9  # per data directory, excluding the streams that are always stored
log = logging.getLogger("sayso")


@dataclass
class ShardResult:
    """The result of extracting the features of one shard."""

    frame_counts: dict[str, int] = field(default_factory=dict)  # usable utterances only
    checksums: dict[str, str] = field(default_factory=dict)
    unusable_reasons: dict[str, str] = field(default_factory=dict)
    read_errors: dict[str, str] = field(default_factory=dict)
    upsampled_count: int = 0
    locations: StreamLocations = field(default_factory=dict)


@dataclass(frozen=True)
class _FeatureTask:
    """Feature extraction for one shard, whose inputs are either all audio or all matrices."""

    settings: SystemSettings
    extractor: FeatureExtractor | None
    matrix_locations: dict[str, str]  # entries of feats.scp
    vector_locations: StreamLocations  # for front ends with `kind: archive`
    copy_count: int
    stores_all_streams: bool
    output_directory: Path
    shard_index: int

    def __call__(self) -> ShardResult:
        shard = ShardResult()
        if self.extractor:
            extraction_args = (
                (self.settings.features, self.copy_count)
                if self.stores_all_streams
                else (_list_always_stored_front_ends(self.settings), 0)
            )
            speech_odds: dict[str, Floats] = {}
            streams = self.extractor.extract_streams(
                _read_usable_audio(self.extractor, shard, speech_odds), *extraction_args
            )
            if speech_odds and shard.frame_counts:
                streams[SPEECH_ODDS_STREAM] = Ragged.from_arrays(
                    [speech_odds[utterance] for utterance in shard.frame_counts]
                )
        else:
            streams = _read_matrix_streams(self.matrix_locations, self.settings, shard)
        if shard.frame_counts:
            for name, table in self.vector_locations.items():
                streams[name] = _read_vectors(name, [table[utterance] for utterance in shard.frame_counts])
        for name, rows in streams.items():
            shard.locations[name] = write_shard(
                self.output_directory, name, self.shard_index, RecordBatch(list(shard.frame_counts), rows)
            )
        return shard


def run_features_stage(experiment: ScoringJob) -> None:
    make_features(experiment, *experiment.splits)
    if isinstance(experiment, Experiment):
        check_decoded_audio_leaks(experiment)


def make_features(experiment: FeatureJob, *splits: DataSplit) -> None:
    """Extract and store the features of each of `splits` that is not up to date.

    All shards share one task queue, so that the workers stay busy while a split's tables are written.
    """
    with ExitStack() as exit_stack:
        plans = []
        for split in splits:
            if (artifact := experiment.get_features_artifact(split)).is_current():
                log.info("%s: features are up to date", split.name)
                continue
            tasks, output_context = _plan_tasks(experiment, split), exit_stack.enter_context(ExitStack())
            output_context.enter_context(artifact.write_outputs())
            plans.append((split, tasks, output_context))
        shards = experiment.workers.run_tasks([task for _, tasks, _ in plans for task in tasks], "features")
        for split, tasks, output_context in plans:
            with output_context:
                _merge_shards(experiment, split, tasks, islice(shards, len(tasks)))
        next(shards, None)  # ends the progress bar


def _merge_shards(
    experiment: FeatureJob, split: DataSplit, tasks: list[_FeatureTask], shards: Iterable[ShardResult]
) -> None:
    index, upsampled_count = FeatureIndex(copy_count=tasks[0].copy_count, is_complete=tasks[-1].stores_all_streams), 0
    locations: StreamLocations = {}
    for shard in shards:
        if shard.read_errors and split.role != "train":
            utterance, error_message = next(iter(shard.read_errors.items()))
            raise SaysoError(f"{split.data.get_location(utterance)}: {error_message}")
        if shard.frame_counts:
            index.shards.append(list(shard.frame_counts))
        index.frame_counts |= shard.frame_counts
        index.checksums |= shard.checksums
        index.excluded_utterances |= shard.read_errors | shard.unusable_reasons
        upsampled_count += shard.upsampled_count
        merge_locations(locations, shard.locations)
    index.streams = sorted(locations)
    if split.role == "train":
        check_excluded_fraction(split, index.excluded_utterances, experiment.settings.audio.max_excluded_fraction)
    elif split.role == "enroll":
        check_models_have_audio(split, index.excluded_utterances)
    write_scp_files(tasks[0].output_directory, locations)
    index.write_file(tasks[0].output_directory)
    log.info(
        "%s: %s recordings, %s frames",
        split.name,
        f"{len(index.frame_counts):,}",
        f"{sum(index.frame_counts.values()):,}",
    )
    log_excluded_utterances(split, index.excluded_utterances)
    if upsampled_count:
        sample_rate = experiment.settings.audio.sample_rate
        log.warning(
            "Warning: %s: %d recordings were upsampled to %s Hz and lack the highest band.",
            split.name,
            upsampled_count,
            sample_rate,
        )


def read_processed_features(experiment: FeatureJob, split: DataSplit, name: str) -> Iterator[tuple[str, Floats]]:
    """Yield (utterance, features) for front end `name`, after the processing that models receive."""
    for utterances, batch in experiment.open_features(split).read_batches(ScorerContext(experiment.settings.features)):
        yield from zip(utterances, batch.get_features(name))


def _plan_tasks(experiment: FeatureJob, split: DataSplit) -> list[_FeatureTask]:
    """Return one task per shard of `split`. The shards depend only on the data, not on the worker count."""
    utterances, mean_seconds = split.utterances, estimate_mean_duration_seconds(split)
    if split.role == "train":
        speaker_by_utterance = split.data.speaker_by_utterance
        utterances = sorted(
            utterances,
            key=lambda utterance: (
                zlib.crc32(speaker_by_utterance[utterance].encode()),
                speaker_by_utterance[utterance],
            ),
        )
    # Rounding to a power of two makes the size insensitive to errors in the duration estimate.
    shard_size = 2 ** max(0, round(math.log2(SHARD_SECONDS / mean_seconds)))
    shard_size = min(shard_size, math.ceil(len(utterances) / MIN_SHARDS))
    settings, copy_count = experiment.settings, experiment.get_copy_count(split)
    max_augmented_count = (
        settings.augment.max_hours * 3600 / mean_seconds / max(copy_count, 1) if split.role == "train" else math.inf
    )
    tables = {
        name: _read_vector_table(split, front_end.scp)
        for name, front_end in settings.features.items()
        if isinstance(front_end, ArchiveFrontEnd)
    }
    max_stored_count = _compute_max_stored_count(settings, split, mean_seconds, copy_count, max_augmented_count)
    extractor, feats = experiment.make_extractor(split), None if split.data.audio else split.data.feats
    return [
        _FeatureTask(
            settings,
            extractor=extractor.select_utterances(utterances[shard_slice]) if extractor else None,
            matrix_locations={utterance: feats[utterance] for utterance in utterances[shard_slice]} if feats else {},
            vector_locations={
                front_end: {utterance: table[utterance] for utterance in utterances[shard_slice]}
                for front_end, table in tables.items()
            },
            copy_count=copy_count if shard_slice.start < max_augmented_count else 0,
            stores_all_streams=shard_slice.start < max_stored_count,
            output_directory=get_feature_directory(experiment.output_directory, split.name),
            shard_index=shard_index,
        )
        for shard_index, shard_slice in enumerate(make_slices(len(utterances), shard_size))
    ]


def _compute_max_stored_count(
    settings: SystemSettings, split: DataSplit, mean_seconds: float, copy_count: int, max_augmented_count: float
) -> float:
    """Return the number of recordings whose streams are all stored. The others are recomputed on demand.

    Training reads its first shards most often, so those are stored. A set is read only once, so it needs no storage.
    """
    dimension = sum(front_end.static_dimension for front_end in settings.spectral_front_ends.values())
    capacity = MAX_STORED_BYTES / max(1, 4 * dimension * mean_seconds * 1000 / FRAME_SHIFT_MS)
    if split.role == "train":
        return max(capacity, max_augmented_count if copy_count else 0)
    return math.inf if split.role == "data" or len(split.utterances) * (1 + copy_count) <= capacity else 0


def _list_always_stored_front_ends(settings: SystemSettings) -> list[str]:
    """Return the names of the primary front end in `settings` and of the embeddings, which are costly to recompute."""
    spectral_front_ends = settings.spectral_front_ends
    primary_name = settings.hmm.features if settings.hmm else next(iter(spectral_front_ends), None)
    return [name for name in settings.features if name == primary_name or name not in spectral_front_ends]


def _read_vector_table(split: DataSplit, scp_name: str) -> Mapping[str, str]:
    table = read_table(split.data.path / scp_name)
    if missing_utterances := [utterance for utterance in split.utterances if utterance not in table]:
        raise SaysoError(
            f"{table.path}: there is no vector for {format_examples(missing_utterances)}. Extract one per utterance."
        )
    return table


def _read_vectors(front_end: str, locations: list[str]) -> Ragged:
    vectors = list(read_entries(locations, "vector"))
    if len({len(vector) for vector in vectors}) > 1:
        raise SaysoError(
            f"The vectors of features.{front_end} must have one dimension, got {sorted(set(map(len, vectors)))}. "
            "Extract them with one model."
        )
    return Ragged.from_vectors(np.array(vectors, np.float32))


def _read_usable_audio(
    extractor: FeatureExtractor, shard: ShardResult, speech_odds: dict[str, Floats]
) -> Iterator[Floats]:
    """Yield the samples of each usable recording, and record every recording's status in `shard`."""
    for utterance, audio in zip(extractor.sources, extractor.read_recordings(speech_odds)):
        if isinstance(audio, SaysoError):
            shard.read_errors[utterance] = str(audio)
        elif reason := get_unusable_reason(audio.samples, audio.sample_rate):
            shard.unusable_reasons[utterance] = reason
        else:
            shard.frame_counts[utterance] = count_frames(len(audio.samples), audio.sample_rate)
            shard.checksums[utterance] = compute_array_checksum(audio.samples)
            shard.upsampled_count += audio.native_sample_rate < audio.sample_rate
            yield audio.samples


def _read_matrix_streams(sources: dict[str, str], settings: SystemSettings, shard: ShardResult) -> dict[str, Ragged]:
    """Return the streams of the system's single front end, read from Kaldi's static features at `sources`."""
    spectral_front_ends, matrices = settings.spectral_front_ends, []
    for (utterance, location), matrix in zip(sources.items(), read_entries(sources.values(), "matrix")):
        if len(matrix) == 0 or (len(matrix) > 1 and (matrix == matrix[0]).all()):
            shard.unusable_reasons[utterance] = "silent" if len(matrix) else "empty"
            continue
        for name, front_end in spectral_front_ends.items():
            if matrix.shape[1] != front_end.static_dimension:
                raise SaysoError(
                    f"{location}: the features of '{utterance}' have {matrix.shape[1]} columns, but the front end "
                    f"'{name}' has {front_end.static_dimension}. Use the same options throughout, without deltas."
                )
        matrices.append(matrix.astype(np.float32))
        shard.frame_counts[utterance], shard.checksums[utterance] = len(matrix), compute_array_checksum(matrices[-1])
    return add_vad_streams(
        {name: Ragged.from_arrays(matrices) for name in spectral_front_ends if matrices}, spectral_front_ends
    )
