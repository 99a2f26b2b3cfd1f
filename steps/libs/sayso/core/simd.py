"""SIMD vectors of 16 float32 lanes, which compiled loops hold in registers.

numba vectorizes one loop at a time, so it cannot hold several accumulators across a small matrix product. Each function
here is the NumPy reference implementation; `simd_llvm` lowers it to LLVM IR.
"""

import numpy as np

from sayso.core.arrays import Floats

SIMD_WIDTH = 16


def make_zero_vector() -> Floats:
    return np.zeros(SIMD_WIDTH, np.float32)


def load_vector(matrix: Floats, row: int, column: int) -> Floats:
    return matrix[row, column : column + SIMD_WIDTH]


def store_vector(matrix: Floats, row: int, column: int, vector: Floats) -> None:
    matrix[row, column : column + SIMD_WIDTH] = vector


def sum_lanes(vector: Floats) -> np.floating:
    return vector.sum()
