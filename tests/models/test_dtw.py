"""Comparison of batched dynamic time warping with a recursive reference implementation."""

from functools import cache

import numpy as np
import pytest

from sayso.models.dtw import find_warping_paths


def compute_reference_path_costs(costs, step_penalty):
    """Return the local costs along the minimum-cost path through `costs`, from end to start."""

    @cache
    def find_best_path(row, column):
        local_cost = costs[row, column]
        if row == column == 0:
            return 2 * local_cost, (local_cost, local_cost)
        steps = [(row - 1, column - 1, 2, 0), (row - 1, column, 1, step_penalty), (row, column - 1, 1, step_penalty)]
        predecessors = [(find_best_path(i, j), count, penalty) for i, j, count, penalty in steps if min(i, j) >= 0]
        return min(
            (total_cost + count * local_cost + penalty, (local_cost,) * count + path_costs)
            for (total_cost, path_costs), count, penalty in predecessors
        )

    return np.array(find_best_path(len(costs) - 1, costs.shape[1] - 1)[1])


@pytest.mark.parametrize("step_penalty", [0, 0.3])
def test_warping_paths_minimize_cost_for_unequal_lengths(step_penalty):
    rng = np.random.default_rng(0)
    row_counts, column_counts = np.array([[1, 1, 9, 9, 4, 7, 2], [1, 12, 1, 12, 11, 7, 3]])
    costs = rng.random((9, 12, len(row_counts)), np.float32)
    paths = find_warping_paths(costs, row_counts, column_counts, step_penalty)
    actual_costs = paths.gather_values(costs)
    for pair, (row_count, column_count) in enumerate(zip(row_counts, column_counts)):
        expected_costs = compute_reference_path_costs(costs[:row_count, :column_count, pair], step_penalty)
        np.testing.assert_array_equal(
            actual_costs[:, pair], np.pad(expected_costs, (0, len(actual_costs) - len(expected_costs)))
        )
        assert paths.compute_mean(actual_costs)[pair] == pytest.approx(expected_costs.mean())
        window_means = [expected_costs[start : start + 4].mean() for start in range(max(len(expected_costs) - 3, 1))]
        assert paths.compute_max_window_mean(actual_costs, 4)[pair] == pytest.approx(max(window_means), abs=1e-5)


def test_max_window_mean_ignores_time_stretch_and_detects_deletion():
    reference = np.repeat(np.arange(20), 2)
    stretched, with_deletion = np.repeat(np.arange(20), 3), np.pad(np.delete(reference, range(10, 16)), (0, 26))
    costs = (reference[:, None, None] != np.stack([stretched, with_deletion], axis=1)).astype(np.float32)
    paths = find_warping_paths(costs, np.array([40, 40]), np.array([60, 34]), 0.1)
    assert paths.compute_mean(paths.gather_values(costs)) == pytest.approx([0, 6 / 74])
    assert paths.compute_max_window_mean(paths.gather_values(costs), 6) == pytest.approx([0, 1])
