"""Score normalization with an impostor cohort.

Z-norm standardizes a score by its model's scores on cohort tests, and T-norm by its test's scores on cohort models.
S-norm is the mean of the two. Adaptive S-norm uses only the highest cohort scores of each side.
"""

import numpy as np

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError

NORMALIZATION_METHODS = ("z", "t", "s", "as")
RELATIVE_DEVIATION_FLOOR = 1e-3  # fraction of abs(mean); nearly equal cohort scores underestimate the deviation


def compute_cohort_stats(cohort_scores: Floats, top_count: int | None = None) -> Floats:
    """Return the (n, 2) mean and standard deviation of each row of the (n, cohort) `cohort_scores`.

    If `top_count` is given, only that many highest scores are used. A row with no variance gets a deviation of 1, so
    that its scores are only shifted.
    """
    cohort_size = cohort_scores.shape[1]
    if cohort_size == 0:
        return np.tile(np.array([0, 1], np.float32), (len(cohort_scores), 1))
    if top_count is not None and 0 < top_count < cohort_size:
        cohort_scores = np.partition(cohort_scores, cohort_size - top_count, axis=1)[:, cohort_size - top_count :]
    mean, deviation = cohort_scores.mean(axis=1), cohort_scores.std(axis=1)
    has_variance = deviation > 1e-6 * np.abs(mean) + 1e-12  # more than float32 rounding
    return np.stack(
        [mean, np.where(has_variance, np.maximum(deviation, RELATIVE_DEVIATION_FLOOR * np.abs(mean)), 1)], axis=1
    )


def apply_score_normalization(
    scores: Floats, method: str, model_stats: Floats | None, test_stats: Floats | None
) -> Floats:
    """Return `scores` normalized by `method`.

    `model_stats` and `test_stats` are (trials, 2) rows from `compute_cohort_stats`, or None if unused by `method`.
    """
    if method not in NORMALIZATION_METHODS:
        raise SaysoError(f"method must be one of {', '.join(NORMALIZATION_METHODS)}, got '{method}'.")
    required_stats = {"z": [model_stats], "t": [test_stats]}.get(method, [model_stats, test_stats])
    total = np.zeros_like(scores)
    for stats in required_stats:
        if stats is None:
            raise ValueError(f"method '{method}' requires cohort statistics, but model_stats or test_stats is None.")
        total += (scores - stats[..., 0]) / stats[..., 1]
    return total / len(required_stats)
