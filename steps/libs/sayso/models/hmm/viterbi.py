"""Viterbi beam search.

Graph nodes are ordered left to right, so the active nodes form one window that slides along the graph.
"""

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged
from sayso.core.jit import jit
from sayso.core.simd import SIMD_WIDTH
from sayso.models.gmm.matmul import fill_tile
from sayso.models.hmm.emissions import Emissions, compute_emission_tile
from sayso.models.hmm.graph import TranscriptGraph
from sayso.models.hmm.trellis import Trellis

MAX_TRELLIS_ELEMENTS = 1 << 23  # frames times nodes; a longer recording gets a narrower window, regardless of the beam
MIN_WINDOW_NODES = 256


def find_best_paths(
    graph: TranscriptGraph,
    arc_scores: Floats,
    emissions: Emissions,
    node_rows: Ints,
    starts: Ints,
    lengths: Ints,
    beam: float,
) -> tuple[Ragged, Ragged]:
    """Return the outgoing transition-id and the word index of each frame on each recording's best path.

    Both are all zero for a recording with too few frames. `starts` and `lengths` give each recording's frame range in
    `emissions`, where node n uses row node_rows[n]. A path that scores more than `beam` below the best is pruned.
    """
    # An arc may span all pronunciations of a word.
    min_window_size = max(MIN_WINDOW_NODES, -2 * graph.source_offsets.min())
    window_sizes = np.minimum(np.maximum(MAX_TRELLIS_ELEMENTS // np.maximum(lengths, 1), min_window_size), len(graph))
    segments = np.column_stack([starts, lengths, window_sizes]).astype(np.intp)
    transition_ids, word_indices = np.zeros((2, lengths.sum()), np.int32)
    trellis, node_rows = Trellis.from_graph(graph, arc_scores), node_rows.astype(np.uint32)
    _decode_segments(
        trellis,
        emissions,
        node_rows,
        segments,
        beam,
        graph.arc_transition_ids,
        graph.final_transition_ids,
        graph.word_indices,
        transition_ids,
        word_indices,
    )
    return Ragged(transition_ids, lengths), Ragged(word_indices, lengths)


@jit
def _decode_segments(
    trellis: Trellis,
    emissions: Emissions,
    node_rows: Ints,
    segments: Ints,
    beam: float,
    arc_ids: Ints,
    final_ids: Ints,
    word_indices: Ints,
    path_ids: Ints,
    path_words: Ints,
) -> None:
    """Write the best path of each of `segments`, (start, frame count, window size), to `path_ids` and `path_words`.

    The backtrace recomputes each arc from the previous frame's scores, which is cheaper than storing backpointers.
    """
    offset = 0
    for start, frame_count, window_size in segments:
        windows, score_history = np.empty((frame_count, 2), np.intp), np.empty((frame_count, window_size), np.float32)
        node = _run_forward_pass(trellis, emissions, node_rows, start, beam, windows, score_history)
        transition_id = final_ids[node]
        for frame in range(frame_count - 1 if node >= 0 else -1, -1, -1):
            path_ids[offset + frame], path_words[offset + frame] = transition_id, word_indices[node]
            if frame:
                first, last, best_score, best_arc = windows[frame - 1, 0], windows[frame - 1, 1], -np.inf, 0
                for arc in range(arc_ids.shape[1]):
                    source = trellis.source_nodes[node, arc]
                    if first <= source <= last:
                        score = score_history[frame - 1, source - first] + trellis.arc_scores[node, arc]
                        if score > best_score:
                            best_score, best_arc = score, arc
                transition_id, node = arc_ids[node, best_arc], trellis.source_nodes[node, best_arc]
        offset += frame_count


@jit
def _run_forward_pass(
    trellis: Trellis,
    emissions: Emissions,
    node_rows: Ints,
    start: int,
    beam: float,
    windows: Ints,
    score_history: Floats,
) -> int:
    """Return the last node of the best path, or -1 if there is none.

    Write each frame's first and last active node to `windows`, and their scores relative to the best to
    `score_history`.
    """
    (
        _,
        _,
        self_loop_scores,
        step_scores,
        jumps,
        jump_scores,
        jump_offsets,
        initial_scores,
        final_scores,
        min_successors,
        max_successors,
        frames_to_end,
    ) = trellis
    score_table = emissions.score_table
    frame_count, max_window_size = score_history.shape
    node_count = len(self_loop_scores)
    one = np.uint64(1)
    # The padding gives node 0 a predecessor. In float32, rounding errors would determine the path.
    padded_previous = np.full(node_count + 1, -np.inf)
    previous, current, first, last = padded_previous[1:], initial_scores.copy(), 0, node_count - 1
    tile, tile_start = np.empty((emissions.coefficients.shape[1], SIMD_WIDTH), np.float32), -SIMD_WIDTH
    for frame in range(frame_count):
        # Unsigned indices avoid numba's check for negative indices.
        window = range(np.uint64(first), np.uint64(last + 1))
        column, max_score = np.uint64(start + frame), -np.inf
        if frame:
            for node in window:
                current[node] = max(
                    padded_previous[node + one] + self_loop_scores[node], padded_previous[node] + step_scores[node]
                )
            for jump in range(jump_offsets[first], jump_offsets[last + 1]):
                source, destination = jumps[jump, 0], jumps[jump, 1]
                current[destination] = max(current[destination], previous[source] + jump_scores[jump])
        for node in window:  # prune nodes that cannot reach a final node in the remaining frames
            current[node] = current[node] if frames_to_end[node] < frame_count - frame else -np.inf
        if len(tile):
            for node in window:
                if np.isnan(score_table[node_rows[node], column]) and current[node] > -np.inf:
                    if frame >= tile_start + SIMD_WIDTH:
                        tile_start = frame - frame % SIMD_WIDTH
                        fill_tile(emissions.frames, start + tile_start, tile)
                    compute_emission_tile(emissions, node_rows[node], tile, start + tile_start)
        for node in window:
            score = current[node] + score_table[node_rows[node], column]
            current[node] = score = score if score > -np.inf else -np.inf  # replaces NaN
            max_score = max(max_score, score)
        if not -np.inf < max_score < np.inf:
            return -1
        for node in window:
            previous[node] = current[node] - max_score if current[node] >= max_score - beam else -np.inf
        # Shrink the window to the active nodes. While it is too wide, prune the end with the lower score.
        while first < last:
            weaker_end = first if previous[first] < previous[last] else last
            if previous[weaker_end] > -np.inf and max_successors[last] - min_successors[first] < max_window_size:
                break
            previous[weaker_end] = -np.inf
            first, last = (first + 1, last) if weaker_end == first else (first, last - 1)
        windows[frame, 0], windows[frame, 1] = first, last
        for index, node in enumerate(range(np.uint64(first), np.uint64(last + 1))):
            score_history[frame, index] = previous[node]
        first, last = min_successors[first], min(max_successors[last], min_successors[first] + max_window_size - 1)

    best_node = first
    for node in range(first, last + 1):
        if previous[node] + final_scores[node] >= previous[best_node] + final_scores[best_node]:
            best_node = node
    return best_node if previous[best_node] + final_scores[best_node] > -np.inf else -1
