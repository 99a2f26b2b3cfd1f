"""Significance tests for the difference between two systems."""

import math

import numpy as np

from sayso.core.arrays import Floats


def run_proportion_test(
    first: tuple[float, float], second: tuple[float, float], target_count: int, nontarget_count: int
) -> tuple[float | None, float]:
    """Return z and the two-sided p-value for the HTER of `second` minus that of `first`, each given as (FAR, FRR).

    Trials are assumed independent, as in Mariéthoz and Bengio's paper, so the test overstates significance when there
    are few speakers. z is None if all rates are 0 or 1, because the normal approximation then has zero variance.
    """
    variance = sum(
        far * (1 - far) / (4 * nontarget_count) + frr * (1 - frr) / (4 * target_count) for far, frr in (first, second)
    )
    difference = (sum(second) - sum(first)) / 2
    if variance == 0:
        return None, float(difference == 0)
    z = difference / math.sqrt(variance)
    return z, math.erfc(abs(z) / math.sqrt(2))


def compute_bootstrap_p_value(differences: Floats) -> float:
    """Return the two-sided p-value: twice the fraction of paired `differences` on the less frequent side of zero.

    The result is never 0, because the number of resamples is finite.
    """
    tail_count = min(np.count_nonzero(differences <= 0), np.count_nonzero(differences >= 0))
    return min(1.0, 2 * (int(tail_count) + 1) / (len(differences) + 1))
