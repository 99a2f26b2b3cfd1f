"""A monophone GMM-HMM with its lexicon, and its forced alignments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import UUID, uuid4

import numpy as np

from sayso.core.arrays import Bools, Floats, Ints, Ragged, concatenate_ranges, group_by_name
from sayso.core.errors import SaysoError
from sayso.io.lexicon import Lexicon
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.hmm.emissions import Emissions
from sayso.models.hmm.graph import GraphCompiler, Pronunciations, TranscriptGraph
from sayso.models.hmm.transitions import ACOUSTIC_SCALE, SILENCE_PHONE_ID, TransitionModel
from sayso.models.hmm.viterbi import find_best_paths

_latest_compiler: dict[UUID, GraphCompiler] = {}


@dataclass(frozen=True, eq=False)
class Alignment:
    transitions: TransitionModel
    transition_ids: Ragged  # one per frame, in Kaldi's order; all zero for a recording that could not be aligned
    word_indices: Ragged | None = None  # each frame's word index, -1 in silence; not stored in archives

    @cached_property
    def is_aligned(self) -> Bools:
        return self.transition_ids.with_data(self.transition_ids.data > 0).compute_sums() > 0

    @cached_property
    def pdf_ids(self) -> Ints:
        return self.transitions.pdf_ids[self.transition_ids.data]

    @cached_property
    def phone_ids(self) -> Ints:
        return self.transitions.phone_ids[self.transition_ids.data]

    @cached_property
    def is_speech(self) -> Bools:
        return self.phone_ids != SILENCE_PHONE_ID

    def take(self, recording_indices: Ints) -> Alignment:
        word_indices = None if self.word_indices is None else self.word_indices.take(recording_indices)
        return Alignment(self.transitions, self.transition_ids.take(recording_indices), word_indices)

    def get_phone_segments(self, recording_index: int) -> list[tuple[int, int, int]]:
        """Return (phone id, start frame, frame count) for each phone of the recording at `recording_index`."""
        transition_ids = self.transition_ids[recording_index]
        # In Kaldi's order, the first frame in a state has the forward transition.
        state_starts = np.flatnonzero(self.transitions.self_loop_ids[transition_ids] != transition_ids)
        starts = np.append(0, state_starts[1:][self.transitions.is_phone_final[transition_ids[state_starts[:-1]]]])
        lengths = np.diff(starts, append=len(transition_ids))
        return list(zip(self.transitions.phone_ids[transition_ids[starts]].tolist(), starts.tolist(), lengths.tolist()))

    def get_word_segments(self, recording_index: int) -> list[tuple[int, int, int]]:
        """Return (word index, start frame, frame count) for each word of the recording at `recording_index`."""
        assert self.word_indices is not None
        word_indices = self.word_indices[recording_index]
        starts = np.flatnonzero(np.diff(word_indices, prepend=-2))
        segments = zip(
            word_indices[starts].tolist(), starts.tolist(), np.diff(starts, append=len(word_indices)).tolist()
        )
        return [segment for segment in segments if segment[0] >= 0]


class PronunciationCache(dict[str, Pronunciations]):
    """A lazy mapping from words to pronunciations as phone ids. Pronunciations with an untrained phone are skipped."""

    def __init__(self, lexicon: Lexicon, phone_ids: Mapping[str, int]) -> None:
        self.lexicon, self.phone_ids = lexicon, phone_ids

    def __missing__(self, word: str) -> Pronunciations:
        pronunciations = self.lexicon.pronunciations[word]
        usable_pronunciations = [
            phones for phones in pronunciations if all(phone in self.phone_ids for phone in phones)
        ]
        if not usable_pronunciations:
            untrained_phone = next(phone for phone in pronunciations[0] if phone not in self.phone_ids)
            raise SaysoError(
                f"word '{word}' has the phone '{untrained_phone}', which is not in the training data. "
                "Add a pronunciation that uses only trained phones, or add training data with this phone."
            )
        self[word] = [tuple(self.phone_ids[phone] for phone in phones) for phones in usable_pronunciations]
        return self[word]


@dataclass(frozen=True, eq=False)
class Hmm:
    transitions: TransitionModel
    gmms: DiagGmmSet
    phone_ids: dict[str, int]  # as in phones.txt, without <eps>
    lexicon: Lexicon
    # graph cache key; unchanged by re-estimation, which preserves the graphs
    lineage: UUID = field(default_factory=uuid4)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hmm, (self.transitions, self.gmms, self.phone_ids, self.lexicon, self.lineage)

    @cached_property
    def graph_compiler(self) -> GraphCompiler:
        """Return the compiler cached for `lineage`, so that a worker compiles each transcript only once."""
        compiler = _latest_compiler.get(self.lineage)
        if compiler is None:
            compiler = GraphCompiler(self.transitions, PronunciationCache(self.lexicon, self.phone_ids))
            _latest_compiler.clear()
            _latest_compiler[self.lineage] = compiler
        return compiler

    def with_lexicon(self, lexicon: Lexicon) -> Hmm:
        return Hmm(self.transitions, self.gmms, self.phone_ids, lexicon)

    @cached_property
    def is_speech_pdf(self) -> Bools:
        is_speech = np.ones(len(self.gmms.gaussian_counts), bool)
        is_speech[self.transitions.get_phone_pdfs(SILENCE_PHONE_ID)] = False
        return is_speech

    def get_speech_pdfs(self, phrase: str) -> Ints:
        """Return the non-silence pdfs of all pronunciations of `phrase`, in ascending order."""
        used_pdfs = self.graph_compiler.compile_graph(phrase).used_pdfs[0]
        return used_pdfs[self.is_speech_pdf[used_pdfs]]

    def make_emissions(self, frames: Floats, beam: float | None, pdfs: Ints | None = None) -> Emissions:
        """Return the emissions of `pdfs` (default: all) on `frames`.

        A search with a `beam` reaches few pdfs at each frame, so their scores are then computed lazily.
        """
        pdfs = np.arange(len(self.gmms.gaussian_counts)) if pdfs is None else pdfs
        if beam is None:
            return Emissions.from_table(self.gmms.compute_log_likelihoods(frames, pdfs))
        return Emissions.from_gmms(self.gmms, frames, pdfs)

    def align_frames(self, frames: Ragged, phrases: Sequence[str], beam: float | None = None) -> Alignment:
        """Align each recording in `frames` to its entry in `phrases`."""
        return self.align_with_emission_function(
            lambda recording_indices, pdfs: self.make_emissions(frames.take(recording_indices).data, beam, pdfs),
            frames.lengths,
            phrases,
            beam,
        )

    def align_with_emission_function(
        self,
        get_emissions: Callable[[Ints, Ints], Emissions],
        lengths: Ints,
        phrases: Sequence[str],
        beam: float | None = None,
    ) -> Alignment:
        """Align recordings of `lengths` frames to `phrases`, scored by `get_emissions(recording_indices, pdfs)`."""
        transition_ids, word_indices = (Ragged(np.zeros(lengths.sum(), np.int32), lengths) for _ in range(2))
        for phrase, recording_indices in group_by_name(phrases).items():
            graph, group_lengths = self.graph_compiler.compile_graph(phrase), lengths[recording_indices]
            used_pdfs, node_rows = graph.used_pdfs
            frame_indices = concatenate_ranges(transition_ids.start_offsets[recording_indices], group_lengths)
            paths = self._search_graph(
                graph,
                get_emissions(recording_indices, used_pdfs),
                node_rows,
                group_lengths.cumsum() - group_lengths,
                group_lengths,
                beam,
            )
            transition_ids.data[frame_indices], word_indices.data[frame_indices] = (path.data for path in paths)
        return Alignment(self.transitions, transition_ids, word_indices)

    def align_emissions(
        self, emissions: Emissions, starts: Ints, lengths: Ints, phrase: str, beam: float | None
    ) -> Alignment:
        """Align the frame ranges (`starts`, `lengths`) of `emissions` to `phrase`.

        `emissions` covers all pdfs, so it can be reused for every phrase that is claimed for a recording.
        """
        graph = self.graph_compiler.compile_graph(phrase)
        return Alignment(self.transitions, *self._search_graph(graph, emissions, graph.pdf_ids, starts, lengths, beam))

    def _search_graph(
        self,
        graph: TranscriptGraph,
        emissions: Emissions,
        node_rows: Ints,
        starts: Ints,
        lengths: Ints,
        beam: float | None,
    ) -> tuple[Ragged, Ragged]:
        """Return the transition-ids and word indices. `beam` is in Kaldi's scaled units; None disables pruning."""
        scaled_beam = np.inf if beam is None else beam / ACOUSTIC_SCALE
        transition_ids, word_indices = find_best_paths(
            graph, self.transitions.arc_scores, emissions, node_rows, starts, lengths, scaled_beam
        )
        return transition_ids.with_data(
            _reorder_transitions(transition_ids.data, self.transitions.self_loop_ids)
        ), word_indices


def _reorder_transitions(transition_ids: Ints, self_loop_ids: Ints) -> Ints:
    """Return `transition_ids` in Kaldi's order: within each state, the forward transition precedes the self-loops."""
    reordered = self_loop_ids[transition_ids]
    exit_frames = np.flatnonzero((reordered != transition_ids) | (transition_ids == 0))
    reordered[np.append(0, exit_frames + 1)[:-1]] = transition_ids[exit_frames]
    return reordered
