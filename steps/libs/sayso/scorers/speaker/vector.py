"""The base class of scorers that compare one vector per recording. Subclasses provide the encoder."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ints, Ragged, TrialIndices
from sayso.models.vector_backend import BackendSettings, VectorBackend
from sayso.scorers.base import Scorer, ScorerSettings, ScoreSpec, after_training
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.training_set import TrainingSet

MAX_VECTORS = 200_000  # for back-end training, including augmented copies
MAX_TRAINING_ELEMENTS = 100_000_000  # total elements of those vectors: 400 MB


@dataclass(frozen=True)
class VectorScorerSettings(ScorerSettings):
    backend: BackendSettings = field(default_factory=BackendSettings)
    agreement: bool = after_training(False)  # output the enrollment similarity, which favors consistent speakers


class VectorSource(Protocol):
    """An extractor of one vector per recording."""

    @abstractmethod
    def extract_vectors(self, batch: Batch) -> Floats:
        """Return (recordings, dimension) float32 vectors. A recording without speech gets a zero vector."""


class VectorEncoder[SettingsType: VectorScorerSettings](VectorSource, Protocol):
    """A VectorSource that a VectorScorer can train and serialize."""

    @classmethod
    @abstractmethod
    def from_training_set(
        cls, settings: SettingsType, context: ScorerContext, training_set: TrainingSet
    ) -> VectorEncoder[SettingsType]: ...

    @classmethod
    @abstractmethod
    def from_arrays(
        cls, settings: SettingsType, context: ScorerContext, arrays: Arrays
    ) -> VectorEncoder[SettingsType]: ...

    @abstractmethod
    def to_arrays(self) -> Arrays: ...


@dataclass(frozen=True, eq=False)
class VectorScorer[SettingsType: VectorScorerSettings](Scorer[SettingsType]):
    """A scorer made of an encoder and a back end. A subclass sets `Settings` and `encoder_class`."""

    encoder_class: ClassVar[type[VectorEncoder[Any]]]

    settings: VectorScorerSettings
    encoder: VectorEncoder[SettingsType]
    backend: VectorBackend

    @property
    def columns(self) -> Sequence[ScoreSpec]:
        return (
            [ScoreSpec("score"), ScoreSpec("agreement", "quality")] if self.settings.agreement else [ScoreSpec("score")]
        )

    @classmethod
    def train(
        cls, settings: SettingsType, context: ScorerContext, training_set: TrainingSet
    ) -> VectorScorer[SettingsType]:
        encoder = cls.encoder_class.from_training_set(settings, context, training_set)
        return cls(settings, encoder, train_backend(settings, encoder, training_set))

    @classmethod
    def from_arrays(cls, settings: SettingsType, context: ScorerContext, arrays: Arrays) -> VectorScorer[SettingsType]:
        return cls(
            settings, cls.encoder_class.from_arrays(settings, context, arrays), VectorBackend.from_arrays(arrays)
        )

    def arrays(self) -> Arrays:
        return {**self.encoder.to_arrays(), **self.backend.to_arrays()}

    def observe(self, batch: Batch) -> Ragged:
        vectors = self.encoder.extract_vectors(batch)
        has_speech = np.asarray(vectors.any(axis=1))
        return Ragged.from_vectors(self.backend.transform(vectors, batch.phrases)).filter_rows(has_speech)

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        return self.backend.enroll_model(statistics.data)

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        stacked = self.backend.stack_models(models)
        return stacked, self.backend.compute_enrollment_similarity(models) if self.settings.agreement else None

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        stacked, agreement = models
        scores = self.backend.score_trials(stacked, tests.data, trials)
        return scores[:, None] if agreement is None else np.column_stack([scores, agreement[trials.model_indices]])


def train_backend(settings: VectorScorerSettings, encoder: VectorSource, training_set: TrainingSet) -> VectorBackend:
    """Return a back end trained on the first shards, up to MAX_VECTORS and MAX_TRAINING_ELEMENTS."""
    version_count, _, dimension = next(
        training_set.map(_encode_batch_versions, settings, encoder, shards=[training_set.shards[0][:1]])
    ).shape
    shards = truncate_shards(training_set.shards, min(MAX_VECTORS, MAX_TRAINING_ELEMENTS // dimension) // version_count)
    vectors = np.empty((version_count * sum(map(len, shards)), dimension), np.float32)
    recording_indices: list[int] = []
    for shard, encoded in zip(shards, training_set.map(_encode_batch_versions, settings, encoder, shards=shards)):
        for version in encoded:
            has_speech = version.any(axis=1)
            vectors[len(recording_indices) : len(recording_indices) + has_speech.sum()] = version[has_speech]
            recording_indices += shard[has_speech].tolist()
    speakers, phrases = (
        [labels[index] for index in recording_indices] for labels in (training_set.speakers, training_set.phrases)
    )
    return VectorBackend.fit(settings.backend, vectors[: len(recording_indices)], speakers, phrases)


def truncate_shards(shards: Sequence[Ints], max_recordings: int) -> list[Ints]:
    """Return `shards` truncated to a total of `max_recordings` recordings."""
    starts = np.cumsum([0, *map(len, shards)])
    return [shard[: max_recordings - start] for shard, start in zip(shards, starts) if start < max_recordings]


def _encode_batch_versions(batch: Batch, settings: VectorScorerSettings, encoder: VectorSource) -> Floats:
    return np.stack([encoder.extract_vectors(version) for version in settings.list_batch_versions(batch)])
