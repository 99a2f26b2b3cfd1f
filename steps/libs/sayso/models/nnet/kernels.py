"""JIT kernels for `layers`. Each takes one or two passes over the data, where NumPy would take three to ten."""

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.core.jit import jit


@jit
def accumulate_mean_variance(rows: Floats, mean: Floats, variance: Floats) -> None:
    """Write the column means and variances of `rows` to `mean` and `variance`, which must be zero-initialized."""
    for row in range(len(rows)):
        for column in range(len(mean)):
            mean[column] += rows[row, column]
    for column in range(len(mean)):
        mean[column] /= len(rows)
    for row in range(len(rows)):
        for column in range(len(mean)):
            deviation = rows[row, column] - mean[column]
            variance[column] += deviation * deviation
    for column in range(len(mean)):
        variance[column] /= len(rows)


@jit
def apply_affine_relu(rows: Floats, scale: Floats, shift: Floats, floor: np.floating) -> None:
    """Overwrite `rows` with max(rows * scale + shift, floor)."""
    for row in range(len(rows)):
        for column in range(len(scale)):
            value = rows[row, column] * scale[column] + shift[column]
            rows[row, column] = floor if value < floor else value


@jit
def accumulate_batch_norm_gradients(
    gradient: Floats,
    rows: Floats,
    output: Floats,
    floor: np.floating,
    mean: Floats,
    gradient_sums: Floats,
    product_sums: Floats,
) -> None:
    """Accumulate the column sums of `gradient` and of gradient * (rows - mean), where `output` exceeds `floor`."""
    for row in range(len(rows)):
        for column in range(len(mean)):
            masked_gradient = gradient[row, column] * (output[row, column] > floor)
            gradient_sums[column] += masked_gradient
            product_sums[column] += masked_gradient * (rows[row, column] - mean[column])


@jit
def backpropagate_batch_norm(
    gradient: Floats, rows: Floats, output: Floats, floor: np.floating, scale: Floats, slope: Floats, offset: Floats
) -> None:
    """Overwrite `rows` with their gradient. `slope` and `offset` give the term from the batch mean and variance."""
    for row in range(len(rows)):
        for column in range(len(scale)):
            masked_gradient = gradient[row, column] * (output[row, column] > floor)
            rows[row, column] = masked_gradient * scale[column] + rows[row, column] * slope[column] + offset[column]


@jit
def accumulate_weighted_stats(
    rows: Floats, row_indices: Ints, weights: Floats, mean: Floats, mean_square: Floats
) -> None:
    """Accumulate each example's weighted `mean` and `mean_square` of `rows` at `row_indices`, (batch, frames)."""
    for example in range(len(row_indices)):
        for frame in range(row_indices.shape[1]):
            row, weight = row_indices[example, frame], weights[example, frame]
            for channel in range(rows.shape[1]):
                value = rows[row, channel]
                mean[example, channel] += weight * value
                mean_square[example, channel] += weight * value * value


@jit
def backpropagate_pooling(
    x: Floats,
    weights: Floats,
    attention: Floats,
    mean_gradient: Floats,
    square_gradient: Floats,
    x_gradient: Floats,
    attention_gradient: Floats,
) -> None:
    """Write `x_gradient` and accumulate `attention_gradient`, which must be zero-initialized.

    `mean_gradient` and `square_gradient` are the gradients of each example's weighted mean of `x` and of its square.
    """
    weight_gradients = np.empty_like(weights[0])
    for example in range(len(x)):
        weighted_sum = x.dtype.type(0)
        for frame in range(x.shape[1]):
            weight_gradient = x.dtype.type(0)
            for channel in range(len(attention)):
                value = x[example, frame, channel]
                weight_gradient += value * (mean_gradient[example, channel] + value * square_gradient[example, channel])
            weight_gradients[frame] = weight_gradient
            weighted_sum += weights[example, frame] * weight_gradient
        for frame in range(x.shape[1]):
            weight = weights[example, frame]
            logit_gradient = weight * (weight_gradients[frame] - weighted_sum)
            for channel in range(len(attention)):
                value = x[example, frame, channel]
                value_gradient = mean_gradient[example, channel] + (value + value) * square_gradient[example, channel]
                x_gradient[example, frame, channel] = weight * value_gradient + logit_gradient * attention[channel]
                attention_gradient[channel] += logit_gradient * value


@jit
def backpropagate_length_norm(unit_rows: Floats, inverse_lengths: Floats, gradient: Floats) -> None:
    """Replace `gradient` in place with its component orthogonal to `unit_rows`, scaled by `inverse_lengths`."""
    for row in range(len(unit_rows)):
        projection, inverse_length = unit_rows.dtype.type(0), inverse_lengths[row]
        for column in range(unit_rows.shape[1]):
            projection += gradient[row, column] * unit_rows[row, column]
        for column in range(unit_rows.shape[1]):
            gradient[row, column] = (gradient[row, column] - projection * unit_rows[row, column]) * inverse_length
