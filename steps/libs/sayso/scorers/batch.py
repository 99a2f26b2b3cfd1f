"""Scorer input: recordings with their texts and lazily computed features."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged
from sayso.core.errors import SaysoError
from sayso.features.frontend import FrontEnd, SpectralFrontEnd
from sayso.models.hmm.model import Alignment, Hmm
from sayso.scorers.streams import compute_model_input, format_stream_name

EMISSIONS_CACHE_KEY = "emissions"  # with the beam, the cache key of the HMM emissions shared by several claims


@dataclass(frozen=True)
class ScorerContext:
    """State shared by all scorers of a system."""

    front_ends: Mapping[str, FrontEnd]
    hmm: Hmm | None = None
    hmm_features: str = ""  # the front end that the HMM aligns
    sample_rate: int = 16000
    scorers: Mapping[str, Any] = field(default_factory=dict)  # the current scorer's dependencies, by name
    beam: float | None = None  # Viterbi beam

    def require_hmm(self, scorer_type: str) -> Hmm:
        """Return the HMM. Raise SaysoError, naming `scorer_type`, if the system has none."""
        if self.hmm is None:
            raise SaysoError(
                f"Scorer type '{scorer_type}' requires an HMM, but `hmm` is null. "
                "Add an `hmm` block and provide transcripts."
            )
        return self.hmm

    def get_spectral_front_end(self, name: str) -> SpectralFrontEnd:
        """Return front end `name`. Raise SaysoError if it is not frame-level."""
        front_end = self.front_ends[name]
        if not isinstance(front_end, SpectralFrontEnd):
            raise SaysoError(
                f"Front end '{name}' has `kind: {front_end.kind}`, which produces no frames. "
                "Use a spectral front end, or a scorer of type embedding."
            )
        return front_end


@dataclass(frozen=True)
class InputSettings:
    """Settings that select a model's input from a batch."""

    features: str = "mfcc"  # a front end's name
    augment: bool = True  # use the augmented copies, if the system makes any

    @property
    def front_end_names(self) -> tuple[str, ...]:
        return (self.features,)

    def list_batch_versions(self, batch: Batch) -> list[Batch]:
        """Return `batch`, followed by its augmented copies if `augment` is true."""
        return [batch, *batch.augmented_batches] if self.augment else [batch]


@dataclass(eq=False)
class RecordingStreams:
    """The stored streams of a set of recordings, and a cache of phrase-independent results."""

    recording_count: int
    read_stream: Callable[[str], Ragged]
    copy_count: int = 0  # augmented copies per recording
    cache: dict[Hashable, Any] = field(default_factory=dict)

    def get_or_compute(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]

    @property
    def cached_byte_count(self) -> int:
        return _count_bytes(list(self.cache.values()))


def _count_bytes(value: Any) -> int:
    return sum(map(_count_bytes, value)) if isinstance(value, list | tuple) else int(value.data.nbytes)


def align_batch(batch: Batch) -> Alignment:
    """Return the Viterbi alignment of each recording in `batch` to its phrase."""
    assert batch.context.hmm is not None, "alignment requires context.hmm"
    return batch.context.hmm.align_frames(
        batch.get_features(batch.context.hmm_features), batch.phrases, batch.context.beam
    )


@dataclass(frozen=True, eq=False)
class Batch:
    """A selection from RecordingStreams, with the transcript or claimed phrase of each recording."""

    context: ScorerContext
    recordings: RecordingStreams
    recording_indices: Ints
    phrases: Sequence[str]  # canonical words joined by spaces; "" in a text-independent system
    speakers: Sequence[str] = ()  # known in training only
    copy_index: int = 0
    aligner: Callable[[Batch], Alignment] = align_batch

    @classmethod
    def from_recordings(
        cls,
        context: ScorerContext,
        recordings: RecordingStreams,
        phrases: Sequence[str] = (),
        speakers: Sequence[str] = (),
    ) -> Batch:
        return cls(
            context,
            recordings,
            np.arange(recordings.recording_count),
            phrases or [""] * recordings.recording_count,
            speakers,
        )

    def __len__(self) -> int:
        return len(self.recording_indices)

    def select_with_phrase(self, rows: Ints, phrase: str) -> Batch:
        """Return the batch of `rows`, with `phrase` as the text of every recording."""
        speakers = [self.speakers[row] for row in rows] if self.speakers else ()
        phrases = [phrase] * len(rows)
        if phrases == self.phrases and rows.tolist() == list(range(len(self))):
            return self  # preserves the cached alignment
        return replace(self, recording_indices=self.recording_indices[rows], phrases=phrases, speakers=speakers)

    def take(self, rows: Ints) -> Batch:
        """Return the batch of `rows`, with their phrases unchanged."""
        if len(rows) == len(self) and (rows == np.arange(len(self))).all():
            return self  # preserves the cached alignment
        speakers = [self.speakers[row] for row in rows] if self.speakers else ()
        return replace(
            self,
            recording_indices=self.recording_indices[rows],
            phrases=[self.phrases[row] for row in rows],
            speakers=speakers,
        )

    @property
    def augmented_batches(self) -> list[Batch]:
        """Return the augmented copies, which are frame-aligned with this batch and share its alignment."""
        return [
            replace(self, copy_index=copy_index, aligner=lambda _: self.alignment)
            for copy_index in range(1, self.recordings.copy_count + 1)
        ]

    @property
    def full_batch(self) -> Batch:
        """Return a batch of all recordings in `self.recordings`, without phrases."""
        return replace(Batch.from_recordings(self.context, self.recordings), copy_index=self.copy_index)

    def get_or_compute_shared(self, key: Hashable, compute: Callable[[Batch], Ragged]) -> Ragged:
        """Return this batch's rows of the phrase-independent `compute(full_batch)`, cached for all claims."""
        return self.recordings.get_or_compute((key, self.copy_index), lambda: compute(self.full_batch)).take(
            self.recording_indices
        )

    def get_or_compute(self, key: Hashable, compute: Callable[[Batch], Ragged]) -> Ragged:
        """Return the phrase-dependent `compute(self)`, cached under `key` for this batch only."""
        if key not in self._results:
            self._results[key] = compute(self)
        return self._results[key]

    @cached_property
    def _results(self) -> dict[Hashable, Ragged]:
        return {}

    def get_static_features(self, name: str) -> Ragged:
        """Return the stored features of front end `name`, without normalization, deltas or silence removal."""
        return self.recordings.read_stream(format_stream_name(name, self.copy_index)).take(self.recording_indices)

    def get_features(self, name: str) -> Ragged:
        """Return (frames, dimension) float32 features per recording. The result is shared and must not be modified."""
        read_stream, front_end = self.recordings.read_stream, self.context.front_ends[name]
        return self.get_or_compute_shared(
            ("features", name), lambda _: compute_model_input(read_stream, name, front_end, self.copy_index)
        )

    @property
    def cached_log_likelihoods(self) -> Floats | None:
        """Return the (pdfs, frames of full_batch) log likelihoods cached by an unpruned search, or None."""
        emissions = None if self.copy_index else self.recordings.cache.get((EMISSIONS_CACHE_KEY, None))
        return None if emissions is None else emissions.score_table

    def compute_state_log_likelihoods(self, rows: Ints, pdfs: Ints) -> Floats:
        """Return the (pdfs, frames) HMM log likelihoods of the recordings in `rows`."""
        front_end_name, cached = self.context.hmm_features, self.cached_log_likelihoods
        if cached is None:
            assert self.context.hmm is not None
            return self.context.hmm.gmms.compute_log_likelihoods(
                self.get_features(front_end_name).take(rows).data, pdfs
            )
        return cached[
            pdfs[:, None],
            self.recordings.read_stream(front_end_name).get_row_indices(self.recording_indices[rows]).data,
        ]

    @cached_property
    def alignment(self) -> Alignment:
        return self.aligner(self)
