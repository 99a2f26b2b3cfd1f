"""Transcript graphs: each word in any of its pronunciations, with optional silence before, between and after."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sayso.core.arrays import Bools, Ints
from sayso.models.hmm.transitions import SILENCE_PHONE_ID, TransitionModel

type Pronunciations = Sequence[tuple[int, ...]]  # the phone ids of each pronunciation of one word
type Exits = tuple[tuple[int, int], ...]  # (node index relative to the end of a subgraph, transition-id)
MAX_CACHED_GRAPHS = 4096


@dataclass(frozen=True, eq=False)
class TranscriptGraph:
    """A graph with one node per HMM state, in left-to-right order. Each node lists its incoming arcs."""

    source_offsets: Ints  # (nodes, arcs) source minus destination, which is invariant under concatenation
    arc_transition_ids: Ints  # (nodes, arcs) transition-ids, the self-loop first; padded with 0
    pdf_ids: Ints  # (nodes,)
    is_initial: Bools  # (nodes,)
    final_transition_ids: Ints  # (nodes,) the transition-id that leaves the graph; 0 where none does
    word_indices: Ints  # (nodes,) word index in the transcript; -1 in optional silence

    def __len__(self) -> int:
        return len(self.pdf_ids)

    @cached_property
    def used_pdfs(self) -> tuple[Ints, Ints]:
        """Return the distinct pdfs, and the index of each node's pdf among them."""
        return np.unique(self.pdf_ids, return_inverse=True)

    @classmethod
    def from_concatenation(cls, graphs: Sequence[TranscriptGraph]) -> TranscriptGraph:
        if len(graphs) == 1:
            return graphs[0]
        max_arc_count = max(graph.arc_transition_ids.shape[1] for graph in graphs)

        def pad_arcs(table: Ints) -> Ints:
            return (
                table
                if table.shape[1] == max_arc_count
                else np.pad(table, ((0, 0), (0, max_arc_count - table.shape[1])))
            )

        return cls(
            np.concatenate([pad_arcs(graph.source_offsets) for graph in graphs]),
            np.concatenate([pad_arcs(graph.arc_transition_ids) for graph in graphs]),
            np.concatenate([graph.pdf_ids for graph in graphs]),
            np.concatenate([graph.is_initial for graph in graphs]),
            np.concatenate([graph.final_transition_ids for graph in graphs]),
            np.concatenate([graph.word_indices for graph in graphs]),
        )


class GraphCompiler:
    """A compiler that concatenates cached per-word subgraphs, which is fast even if all transcripts differ."""

    def __init__(self, transitions: TransitionModel, pronunciations: Mapping[str, Pronunciations]) -> None:
        self.transitions, self.pronunciations = transitions, pronunciations
        self._subgraphs: dict[tuple[Exits, bool, str | None], tuple[TranscriptGraph, Exits]] = {}
        self._graphs: dict[str, TranscriptGraph] = {}

    def compile_graph(self, phrase: str) -> TranscriptGraph:
        """Return the graph of `phrase`, from the cache if possible."""
        graph = self._graphs.get(phrase)
        if graph is None:
            if len(self._graphs) >= MAX_CACHED_GRAPHS:
                self._graphs.clear()
            graph = self._graphs[phrase] = self._assemble_graph(phrase.split())
        return graph

    def _assemble_graph(self, words: list[str]) -> TranscriptGraph:
        subgraphs: list[TranscriptGraph] = []
        exits: Exits = ()
        for index, word in enumerate([None, *words]):
            key = (exits, index <= 1, word)
            if key not in self._subgraphs:
                self._subgraphs[key] = self._build_word_subgraph(*key)
            subgraph, exits = self._subgraphs[key]
            subgraphs.append(subgraph)
        graph = TranscriptGraph.from_concatenation(subgraphs)
        final_ids = np.zeros(len(graph), np.int32)
        for node, transition_id in exits:
            final_ids[node] = transition_id
        word_indices = np.arange(-1, len(words), dtype=np.int32).repeat([len(subgraph) for subgraph in subgraphs])
        return TranscriptGraph(
            graph.source_offsets,
            graph.arc_transition_ids,
            graph.pdf_ids,
            graph.is_initial,
            final_ids,
            np.where(graph.word_indices < 0, -1, word_indices),
        )

    def _build_word_subgraph(
        self, entries: Exits, is_initial_allowed: bool, word: str | None
    ) -> tuple[TranscriptGraph, Exits]:
        """Return the subgraph of `word` and its optional silence, and its exits. None gives the leading silence."""
        incoming: list[list[tuple[int, int]]] = []  # (source, transition-id) for each node
        pdfs: list[int] = []
        start_nodes: list[int] = []

        def add_phone(phone: int, sources: list[tuple[int, int]]) -> list[tuple[int, int]]:
            first_node, transitions = len(pdfs), self.transitions
            pdfs.extend(transitions.get_phone_pdfs(phone))
            incoming.extend([(node, 0)] for node in range(first_node, len(pdfs)))  # placeholder for the self-loop
            incoming[first_node] += sources
            exit_arcs: list[tuple[int, int]] = []
            for transition_id in np.flatnonzero(transitions.phone_ids[1:] == phone) + 1:
                state = int(transitions.source_states[transition_id])
                destination = int(transitions.destination_states[transition_id])
                if state == destination:
                    incoming[first_node + state][0] = (first_node + state, int(transition_id))
                else:
                    arcs = (
                        exit_arcs if transitions.is_phone_final[transition_id] else incoming[first_node + destination]
                    )
                    arcs.append((first_node + state, int(transition_id)))
            return exit_arcs

        word_exits: list[tuple[int, int]] = []
        for phones in [] if word is None else self.pronunciations[word]:
            start_nodes.append(len(pdfs))
            sources = list(entries)
            for phone in phones:
                sources = add_phone(phone, sources)
            word_exits += sources
        speech_node_count = len(pdfs)
        word_exits += add_phone(SILENCE_PHONE_ID, list(word_exits))

        offsets, arcs = np.zeros((2, len(pdfs), max(map(len, incoming))), np.int32)
        for node, node_arcs in enumerate(incoming):
            for arc_index, (source, transition_id) in enumerate(node_arcs):
                offsets[node, arc_index], arcs[node, arc_index] = source - node, transition_id
        nodes = np.arange(len(pdfs))
        is_initial = np.isin(nodes, start_nodes or [0]) & is_initial_allowed
        subgraph = TranscriptGraph(
            offsets, arcs, np.array(pdfs), is_initial, np.zeros_like(nodes), np.where(nodes < speech_node_count, 0, -1)
        )
        return subgraph, tuple((node - len(pdfs), transition_id) for node, transition_id in word_exits)
