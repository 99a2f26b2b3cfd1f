"""A transcript graph with arc scores, in the memory layout of the Viterbi search."""

from typing import NamedTuple

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.core.jit import jit
from sayso.models.hmm.graph import TranscriptGraph


class Trellis(NamedTuple):
    """Arcs by type: self-loops and steps to the next node are vectorized over a window; all other arcs are jumps."""

    source_nodes: Ints  # (nodes, arcs) the source of each incoming arc, the self-loop first
    arc_scores: Floats  # (nodes, arcs)
    self_loop_scores: Floats  # (nodes,)
    step_scores: Floats  # (nodes,) of the arc from the preceding node
    jumps: Ints  # (jumps, 2) source and destination nodes, sorted by destination
    jump_scores: Floats
    jump_offsets: Ints  # (nodes + 1,) index of the first jump into each node
    initial_scores: Floats  # (nodes,)
    final_scores: Floats  # (nodes,)
    min_successors: Ints  # (nodes,) the lowest successor of this or any later node
    max_successors: Ints  # (nodes,) the highest successor of this or any earlier node
    frames_to_end: Ints  # (nodes,) the minimum number of further frames to a final node

    @classmethod
    def from_graph(cls, graph: TranscriptGraph, arc_scores: Floats) -> Trellis:
        """Return the trellis of `graph`. `arc_scores` is indexed by transition-id, and is -inf for the padding id 0."""
        source_nodes = np.arange(len(graph))[:, None] + graph.source_offsets
        scores = arc_scores[graph.arc_transition_ids]
        is_self_loop, is_step = graph.source_offsets == 0, graph.source_offsets == -1
        is_jump = ~(is_self_loop | is_step)
        destinations = is_jump.nonzero()[0]
        return cls(
            source_nodes,
            scores,
            np.where(is_self_loop, scores, -np.inf).max(axis=1),
            np.where(is_step, scores, -np.inf).max(axis=1),
            np.column_stack([source_nodes[is_jump], destinations]).astype(np.uint32),
            scores[is_jump],
            destinations.searchsorted(np.arange(len(graph) + 1)).astype(np.uint32),
            np.where(graph.is_initial, 0, -np.inf),
            arc_scores[graph.final_transition_ids],
            *_compute_reachability(source_nodes, graph.final_transition_ids),
        )


@jit
def _compute_reachability(source_nodes: Ints, final_transition_ids: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the `Trellis` fields min_successors, max_successors and frames_to_end."""
    node_count, arc_count = source_nodes.shape
    min_successors = np.arange(node_count)
    max_successors = np.arange(node_count)
    frames_to_end = np.full(node_count, 1 << 40)
    for node in range(node_count):
        if final_transition_ids[node]:
            frames_to_end[node] = 0
        for arc in range(arc_count):
            source = source_nodes[node, arc]
            for spanned_node in range(node, source + 1):  # silence has backward arcs
                min_successors[spanned_node] = min(min_successors[spanned_node], node)
            for spanned_node in range(source, node):
                max_successors[spanned_node] = max(max_successors[spanned_node], node)

    is_converged = False
    while not is_converged:  # one iteration suffices unless a shortest path has a backward arc
        is_converged = True
        for node in range(node_count - 1, -1, -1):
            for source in source_nodes[node]:
                if frames_to_end[node] + 1 < frames_to_end[source]:
                    frames_to_end[source], is_converged = frames_to_end[node] + 1, is_converged and source < node
    return min_successors, max_successors, frames_to_end
