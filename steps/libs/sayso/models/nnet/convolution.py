"""Temporal convolution by Winograd's minimal filtering (Lavin and Gray, 2016), which halves the multiplications.

The frames are split into tiles. Each tile and the kernel are transformed to a few interpolation points, where the
convolution is a matrix product, and the products are transformed back to frames. A stride of n concatenates the
channels of n frames.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from sayso.core.arrays import Floats
from sayso.core.jit import jit

TILE_FRAMES = 4  # output frames per tile; a larger tile is slightly faster but less precise
INTERPOLATION_POINTS = (0, 1, -1, 2, -0.5)  # in addition to infinity; sufficient for three taps

# (output gradient, array to add the input gradient to or None) -> gradient of the weight matrix
type LinearBackward = Callable[[Floats, Floats | None], Floats]


def transform_kernel(matrix: Floats, tap_count: int) -> Floats:
    """Return the Winograd transform of `matrix`, a kernel of tap_count * stride frames.

    Shapes: (kernel size * channels, outputs) -> (points, stride * channels, outputs).
    """
    transformed = _transform_tiles(
        matrix.reshape(1, tap_count, -1), _make_winograd_transforms(tap_count, matrix.dtype)[1]
    )
    return transformed.reshape(len(transformed), -1, matrix.shape[1])


def convolve_frames(x: Floats, kernels: Floats, stride: int) -> tuple[Floats, LinearBackward]:
    """Return the zero-padded convolution of `x` with `kernels` from `transform_kernel`, and its backward function.

    Shapes: (batch, frames, channels) -> (batch, frames / stride, outputs).
    """
    (batch_size, frame_count, _), (point_count, strided_channels, output_count) = x.shape, kernels.shape
    tap_count = point_count - TILE_FRAMES + 1
    input_transform, kernel_transform, output_transform = _make_winograd_transforms(tap_count, x.dtype)
    left_padding = (tap_count - 1) * stride // 2
    inputs = _transform_tiles(x, input_transform, stride, left_padding)
    y = np.zeros((batch_size, frame_count // stride, output_count), x.dtype)
    _add_transposed_tiles(y, inputs @ kernels, output_transform)

    def backpropagate_gradient(gradient: Floats, x_gradient: Floats | None) -> Floats:
        product_gradient = _transform_tiles(gradient, output_transform)
        matrix_gradient = np.zeros((tap_count * strided_channels, output_count), x.dtype)
        if x_gradient is not None:
            _add_transposed_tiles(
                x_gradient, product_gradient @ kernels.swapaxes(1, 2), input_transform, stride, left_padding
            )
        _add_transposed_tiles(
            matrix_gradient.reshape(1, tap_count, -1), inputs.swapaxes(1, 2) @ product_gradient, kernel_transform
        )
        return matrix_gradient

    return y, backpropagate_gradient


def _transform_tiles(x: Floats, transform: Floats, stride: int = 1, left_padding: int = 0) -> Floats:
    """Transform `x`, (batch, frames, channels), to (points, tiles, stride * channels), after `left_padding` frames."""
    batch_size, frame_count, channel_count = x.shape
    planes = np.empty(
        (len(transform), batch_size, -(-frame_count // (stride * TILE_FRAMES)), stride, channel_count), x.dtype
    )
    _write_points(np.ascontiguousarray(x), transform, left_padding, planes)
    return planes.reshape(len(transform), -1, stride * channel_count)


def _add_transposed_tiles(x: Floats, planes: Floats, transform: Floats, stride: int = 1, left_padding: int = 0) -> None:
    """Add to `x` the transpose of `_transform_tiles` applied to `planes`."""
    _accumulate_frames(planes.reshape(len(transform), len(x), -1, stride, x.shape[2]), transform, left_padding, x)


@lru_cache
def _make_winograd_transforms(tap_count: int, dtype: np.dtype) -> list[Floats]:
    """Return the (points, frames) input, kernel and output transforms: the transposed Toom-Cook matrices."""
    point_count = TILE_FRAMES + tap_count - 1

    def make_evaluation_matrix(term_count: int) -> Floats:
        return np.vstack(
            [np.vander(INTERPOLATION_POINTS[: point_count - 1], term_count, increasing=True), np.eye(term_count)[-1]]
        )

    interpolation = np.linalg.inv(make_evaluation_matrix(point_count)).T
    interpolation[np.abs(interpolation) < 1e-9] = 0
    return [
        np.ascontiguousarray(matrix, dtype)
        for matrix in (interpolation, make_evaluation_matrix(tap_count), make_evaluation_matrix(TILE_FRAMES))
    ]


@jit
def _write_points(x: Floats, transform: Floats, left_padding: int, planes: Floats) -> None:
    point_count, batch_size, tile_count, stride, channel_count = planes.shape
    for example in range(batch_size):
        for tile in range(tile_count):
            for phase in range(stride):
                for point in range(point_count):
                    for channel in range(channel_count):
                        planes[point, example, tile, phase, channel] = 0
                    for tap in range(transform.shape[1]):
                        frame = (tile * TILE_FRAMES + tap) * stride + phase - left_padding
                        coefficient = transform[point, tap]
                        if coefficient and 0 <= frame < x.shape[1]:
                            for channel in range(channel_count):
                                planes[point, example, tile, phase, channel] += coefficient * x[example, frame, channel]


@jit
def _accumulate_frames(planes: Floats, transform: Floats, left_padding: int, x: Floats) -> None:
    point_count, batch_size, tile_count, stride, channel_count = planes.shape
    for example in range(batch_size):
        for tile in range(tile_count):
            for phase in range(stride):
                for point in range(point_count):
                    for tap in range(transform.shape[1]):
                        frame = (tile * TILE_FRAMES + tap) * stride + phase - left_padding
                        coefficient = transform[point, tap]
                        if coefficient and 0 <= frame < x.shape[1]:
                            for channel in range(channel_count):
                                x[example, frame, channel] += coefficient * planes[point, example, tile, phase, channel]
