"""Batched dynamic time warping. Sequence pairs are on the last axis, so each step is one array operation."""

from typing import NamedTuple

import numpy as np

from sayso.core.arrays import Bools, Floats, Ints


class WarpingPaths(NamedTuple):
    """The (row, column) indices on each pair's path, from end to start, with shape (steps, pairs).

    A path has one entry for each frame of either sequence, so a diagonal step has two. Padding repeats the start index.
    """

    row_indices: Ints
    column_indices: Ints
    lengths: Ints  # (pairs,) entries in each path

    def gather_values(self, table: Floats) -> Floats:
        """Return the (steps, pairs) values of `table`, (rows, columns, pairs), on the paths. Padding is zero."""
        return table[self.row_indices, self.column_indices, np.arange(len(self.lengths))] * self._valid_mask

    def compute_mean(self, values: Floats) -> Floats:
        return values.sum(axis=0) / self.lengths

    def compute_max_window_mean(self, values: Floats, window_length: int) -> Floats:
        """Return each path's maximum mean of non-negative `values` over `window_length` consecutive entries.

        A shorter path is one window.
        """
        cumulative_sums = np.pad(values, ((window_length, 0), (0, 0))).cumsum(axis=0)
        window_sums = cumulative_sums[window_length:] - cumulative_sums[:-window_length]
        return window_sums.max(axis=0) / np.minimum(self.lengths, window_length)

    @property
    def _valid_mask(self) -> Bools:
        return np.arange(len(self.row_indices))[:, None] < self.lengths


def find_warping_paths(costs: Floats, row_counts: Ints, column_counts: Ints, step_penalty: float = 0.0) -> WarpingPaths:
    """Return the minimum-cost path through costs[:row_counts[i], :column_counts[i], i] for each pair i.

    A diagonal step counts its local cost twice (Sakoe and Chiba's symmetric form). Any other step counts it once and
    adds `step_penalty`.
    """
    cumulative_costs = _accumulate_costs(costs, step_penalty)
    # `row` and `column` index `cumulative_costs`, which has one leading row and column of padding.
    pair_indices, row, column = np.arange(len(row_counts)), row_counts.copy(), column_counts.copy()
    rows, columns = np.empty((2, (row_counts + column_counts).max(), len(pair_indices)), np.intp)
    is_mid_diagonal = np.zeros(len(pair_indices), bool)  # between the two entries of a diagonal step
    for step in range(len(rows)):
        rows[step], columns[step] = row - 1, column - 1
        above_cost = cumulative_costs[row - 1, column, pair_indices]
        left_cost = cumulative_costs[row, column - 1, pair_indices]
        diagonal_cost = (
            cumulative_costs[row - 1, column - 1, pair_indices]
            + costs[row - 1, column - 1, pair_indices]
            - step_penalty
        )
        is_non_diagonal = ~is_mid_diagonal & (np.minimum(above_cost, left_cost) < diagonal_cost)
        row = np.maximum(row - (is_mid_diagonal | is_non_diagonal & (above_cost <= left_cost)), 1)
        column = np.maximum(column - (is_mid_diagonal | is_non_diagonal & (above_cost > left_cost)), 1)
        is_mid_diagonal = ~is_mid_diagonal & ~is_non_diagonal
    return WarpingPaths(rows, columns, row_counts + column_counts)


def _accumulate_costs(costs: Floats, step_penalty: float) -> Floats:
    """Return the minimum path cost to each element of `costs`, with shape (1 + rows, 1 + columns, pairs)."""
    cumulative_costs = np.full((costs.shape[0] + 1, costs.shape[1] + 1, costs.shape[2]), np.inf, np.float32)
    cumulative_costs[0, 0] = 0
    for row, row_costs in enumerate(costs):
        entry_costs = row_costs + np.minimum(
            cumulative_costs[row, :-1] + row_costs, cumulative_costs[row, 1:] + step_penalty
        )
        prefix_sums = (row_costs + step_penalty).cumsum(axis=0)  # the cost of horizontal steps is a difference of these
        cumulative_costs[row + 1, 1:] = np.minimum.accumulate(entry_costs - prefix_sums) + prefix_sums
    return cumulative_costs
