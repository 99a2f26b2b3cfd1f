"""Differentiable operations.

Each returns its output and a backward function, which maps the output gradient to the input gradients.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.models.nnet import kernels
from sayso.models.nnet.convolution import LinearBackward

type BackwardFunction = Callable[[Floats], Any]
EPSILON = 1e-5


def compute_log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def apply_linear(x: Floats, matrix: Floats) -> tuple[Floats, LinearBackward]:
    """Return `x @ matrix` over the last axis of `x`, and the backward function."""
    rows = x.reshape(-1, len(matrix))

    def backpropagate_gradient(gradient: Floats, x_gradient: Floats | None) -> Floats:
        gradient = gradient.reshape(len(rows), -1)
        if x_gradient is not None:
            x_gradient += (gradient @ matrix.T).reshape(x.shape)
        return rows.T @ gradient

    return (rows @ matrix).reshape(*x.shape[:-1], -1), backpropagate_gradient


def apply_inference_batch_norm(
    rows: Floats, mean_variance: Floats, gain: Floats, bias: Floats, apply_relu: bool
) -> Floats:
    """Apply batch normalization to `rows` in place, with the fixed (2, columns) `mean_variance`, and return them."""
    scale = gain / np.sqrt(mean_variance[1] + EPSILON)
    kernels.apply_affine_relu(rows, scale, bias - mean_variance[0] * scale, _get_activation_floor(rows, apply_relu))
    return rows


def _get_activation_floor(rows: Floats, apply_relu: bool) -> np.floating:
    return rows.dtype.type(0 if apply_relu else -np.inf)


def apply_training_batch_norm(
    rows: Floats, gain: Floats, bias: Floats, apply_relu: bool
) -> tuple[Floats, BackwardFunction, Floats]:
    """Return batch-normalized `rows`, the backward function, and the (2, columns) batch mean and variance.

    A ReLU follows if `apply_relu`. The backward function overwrites `rows`.
    """
    mean, variance = mean_variance = np.zeros((2, len(gain)), rows.dtype)
    kernels.accumulate_mean_variance(rows, mean, variance)
    inverse_std = (variance + EPSILON) ** -0.5
    scale, floor, output = gain * inverse_std, _get_activation_floor(rows, apply_relu), rows.copy()
    apply_inference_batch_norm(output, mean_variance, gain, bias, apply_relu)

    def backpropagate_gradient(gradient: Floats) -> tuple[Floats, Floats, Floats]:
        bias_gradient, gain_gradient = np.zeros_like(mean_variance)
        kernels.accumulate_batch_norm_gradients(gradient, rows, output, floor, mean, bias_gradient, gain_gradient)
        gain_gradient *= inverse_std
        slope = -scale * inverse_std * gain_gradient / len(rows)
        kernels.backpropagate_batch_norm(
            gradient, rows, output, floor, scale, slope, -scale * bias_gradient / len(rows) - mean * slope
        )
        return rows, gain_gradient, bias_gradient

    return output, backpropagate_gradient, mean_variance


def pool_rows(rows: Floats, row_indices: Ints, logits: Floats) -> tuple[Floats, Floats]:
    """Return the weighted mean and standard deviation of `rows` at `row_indices`, (batch, frames), and the weights.

    The weights are the softmax of `logits`.
    """
    weights = np.exp(compute_log_softmax(logits), dtype=rows.dtype)
    mean, mean_square = np.zeros((2, len(row_indices), rows.shape[1]), rows.dtype)
    kernels.accumulate_weighted_stats(rows, row_indices, weights, mean, mean_square)
    return np.concatenate([mean, np.sqrt(np.maximum(mean_square - mean**2, 0) + 100 * EPSILON)], axis=1), weights


def apply_attentive_pooling(
    x: Floats, attention: Floats, log_weights: Floats | float = 0.0
) -> tuple[Floats, BackwardFunction]:
    """Return the attention-weighted mean and standard deviation of `x` over frames, and the backward function.

    `x` has shape (batch, frames, channels). The weights are the softmax of x @ attention + log_weights.
    """
    rows = x.reshape(-1, len(attention))
    row_indices = np.arange(len(rows)).reshape(len(x), -1)
    pooled, weights = pool_rows(rows, row_indices, (rows @ attention).reshape(row_indices.shape) + log_weights)

    def backpropagate_gradient(gradient: Floats) -> tuple[Floats, Floats]:
        (mean, std), (mean_gradient, std_gradient) = np.split(pooled, 2, axis=1), np.split(gradient, 2, axis=1)
        square_gradient = std_gradient / (2 * std)
        x_gradient, attention_gradient = np.empty_like(x), np.zeros_like(attention)
        kernels.backpropagate_pooling(
            x,
            weights,
            attention,
            mean_gradient - 2 * mean * square_gradient,
            square_gradient,
            x_gradient,
            attention_gradient,
        )
        return x_gradient, attention_gradient

    return pooled, backpropagate_gradient


def normalize_rows(rows: Floats) -> tuple[Floats, BackwardFunction]:
    """Return `rows` scaled to unit length, and the backward function, which overwrites its argument."""
    inverse_lengths = (np.einsum("ij,ij->i", rows, rows) + EPSILON**2) ** -0.5
    unit_rows = rows * inverse_lengths[:, None]

    def backpropagate_gradient(gradient: Floats) -> Floats:
        kernels.backpropagate_length_norm(unit_rows, inverse_lengths, gradient)
        return gradient

    return unit_rows, backpropagate_gradient


def compute_cross_entropy(logits: Floats, labels: Ints, smoothing: float = 0.0) -> tuple[float, Floats]:
    """Return the mean label-smoothed cross entropy and its gradient, which overwrites `logits`.

    Rows with a negative label contribute zero.
    """
    rows, row_weights = np.arange(len(labels)), (labels >= 0).astype(logits.dtype) / len(labels)
    logits -= logits.max(1, keepdims=True)
    target_logits = (1 - smoothing) * logits[rows, labels] + (smoothing and smoothing * logits.mean(1))
    gradient = np.exp(logits, out=logits)
    exp_sums = gradient @ np.ones(gradient.shape[1], gradient.dtype)
    gradient *= (row_weights / exp_sums)[:, None]
    gradient[rows, labels] -= (1 - smoothing) * row_weights
    if smoothing:
        gradient -= (smoothing / logits.shape[1]) * row_weights[:, None]
    return float((np.log(exp_sums) - target_logits) @ row_weights), gradient


def compute_margin_loss(
    vectors: Floats, centers: Floats, labels: Ints, margin: float, scale: float, weight: float
) -> tuple[float, Floats, Floats]:
    """Return the additive-margin softmax loss times `weight`, and its gradients for `vectors` and `centers`."""
    vectors, vector_backward = normalize_rows(vectors)
    centers, center_backward = normalize_rows(centers)
    logits = (scale * vectors) @ centers.T
    logits[np.arange(len(labels)), labels] -= scale * margin
    loss, gradient = compute_cross_entropy(logits, labels)
    vector_gradient, center_gradient = weight * scale * (gradient @ centers), gradient.T @ (weight * scale * vectors)
    return weight * loss, vector_backward(vector_gradient), center_backward(center_gradient)
