import numpy as np
import pytest

from sayso.core.simd import SIMD_WIDTH
from sayso.models.gmm.matmul import compute_dot_product, fill_tile, multiply_tile

rng = np.random.default_rng(0)

# Running the uncompiled functions checks that `simd` and `simd_llvm` are equivalent.
parametrize_implementation = pytest.mark.parametrize(
    "select_implementation",
    [lambda jit_function: jit_function, lambda jit_function: jit_function.function],
    ids=["compiled", "python"],
)


@parametrize_implementation
@pytest.mark.parametrize("start", [0, 9])
def test_fill_tile_expands_frames_and_pads_with_last_frame(select_implementation, start):
    frames, tile = rng.normal(size=(20, 3)).astype(np.float32), np.empty((7, SIMD_WIDTH), np.float32)
    select_implementation(fill_tile)(frames, start, tile)
    tile_frames = frames.take(range(start, start + SIMD_WIDTH), axis=0, mode="clip")
    np.testing.assert_array_equal(tile, np.column_stack([np.ones(SIMD_WIDTH), tile_frames, tile_frames**2]).T)


@parametrize_implementation
@pytest.mark.parametrize("row_count", range(10))
def test_multiply_tile_writes_exactly_the_requested_rows(select_implementation, row_count):
    matrix, tile = (rng.normal(size=shape).astype(np.float32) for shape in ((30, 9), (7, SIMD_WIDTH)))
    rows, products = rng.choice(30, row_count).astype(np.uint32), np.full((12, SIMD_WIDTH), np.nan, np.float32)
    select_implementation(multiply_tile)(matrix, rows, tile, products)
    np.testing.assert_allclose(products[:row_count], matrix[rows, :7] @ tile, atol=1e-5)
    assert np.isnan(products[row_count:]).all()


@parametrize_implementation
def test_dot_product_matches_numpy(select_implementation):
    left, right = rng.normal(size=(2, 4, 3 * SIMD_WIDTH)).astype(np.float32)
    assert select_implementation(compute_dot_product)(left, 1, right, 3) == pytest.approx(left[1] @ right[3], abs=1e-5)
