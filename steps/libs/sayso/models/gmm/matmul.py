"""Small matrix products for compiled loops, where the overhead of a BLAS call would exceed the arithmetic.

A tile holds SIMD_WIDTH frames or models as columns, with shape (terms, SIMD_WIDTH).
"""

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.core.jit import jit, jit_inline
from sayso.core.simd import SIMD_WIDTH, load_vector, make_zero_vector, store_vector, sum_lanes


@jit
def fill_tile(frames: Floats, start: int, tile: Floats) -> None:
    """Fill `tile` with [1, x, x^2] of `frames` from index `start`, repeating the last frame as padding."""
    dimension = frames.shape[1]
    for lane in range(SIMD_WIDTH):
        tile[0, lane], frame = 1, min(start + lane, len(frames) - 1)
        for axis in range(dimension):
            tile[1 + axis, lane] = frames[frame, axis]
    for row in range(1, 1 + dimension):
        store_vector(tile, dimension + row, 0, load_vector(tile, row, 0) * load_vector(tile, row, 0))


@jit_inline
def multiply_tile(matrix: Floats, rows: Ints, tile: Floats, products: Floats) -> None:
    """Set products[: len(rows)] to matrix[rows, : len(tile)] @ tile."""
    last = len(rows) - 1
    for i in range(0, len(rows), 4):  # four independent accumulators hide the multiply-add latency
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        sum_i = sum_j = sum_k = sum_m = make_zero_vector()
        for term in range(len(tile)):
            vector = load_vector(tile, term, 0)
            sum_i, sum_j = sum_i + vector * matrix[rows[i], term], sum_j + vector * matrix[rows[j], term]
            sum_k, sum_m = sum_k + vector * matrix[rows[k], term], sum_m + vector * matrix[rows[m], term]
        store_vector(products, i, 0, sum_i)
        store_vector(products, j, 0, sum_j)
        store_vector(products, k, 0, sum_k)
        store_vector(products, m, 0, sum_m)


@jit_inline
def compute_dot_product(left: Floats, left_row: int, right: Floats, right_row: int) -> np.floating:
    """Return left[left_row] @ right[right_row]. The row length must be a multiple of SIMD_WIDTH."""
    sums = make_zero_vector()
    for term in range(0, left.shape[1], SIMD_WIDTH):
        sums = sums + load_vector(left, left_row, term) * load_vector(right, right_row, term)
    return sum_lanes(sums)
