"""A time-delay neural network that outputs frame-level state posteriors and a vector per branch (voice, phrase)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from sayso.core.arrays import Arrays, Floats, Ints, add_key_prefix, select_by_prefix
from sayso.models.nnet.convolution import convolve_frames, transform_kernel
from sayso.models.nnet.layers import (
    BackwardFunction,
    apply_attentive_pooling,
    apply_inference_batch_norm,
    apply_linear,
    apply_training_batch_norm,
    compute_cross_entropy,
    compute_margin_loss,
)

FIRST_LAYERS = ((4, 2), (3, 1), (4, 2))  # (kernel size, stride); the third has a receptive field of 14 input frames
LATER_LAYER = (3, 1)  # each adds 8 input frames to the receptive field
STRIDE = 4  # input frames per output frame
BATCH_NORM_MOMENTUM = 0.95
STATE_SMOOTHING = 0.05


def get_trunk_layers(depth: int) -> list[tuple[int, int]]:
    """Return the (kernel size, stride) of each of the `depth` trunk layers."""
    return [*FIRST_LAYERS, *[LATER_LAYER] * (depth - len(FIRST_LAYERS))]


class Branch(NamedTuple):
    """A layer whose pooled statistics are trained with a classification loss on their embedding."""

    width: int
    embedding_dimension: int
    class_count: int
    margin: float
    scale: float  # multiplies the cosine logits
    loss_weight: float


class Minibatch(NamedTuple):
    """Training inputs and labels. Negative labels are ignored."""

    inputs: Floats  # (batch, frames, bands)
    state_labels: Ints  # (batch, frames / STRIDE)
    labels: dict[str, Ints]  # (batch,) for each branch


@dataclass
class Network:
    """The trainable `weights`, and the batch normalization statistics of each layer in `running_mean_variance`."""

    weights: Arrays
    running_mean_variance: Arrays
    _kernels: Arrays = field(default_factory=dict, init=False)  # transformed kernels for inference; cleared by training

    @classmethod
    def create_random(
        cls, band_count: int, width: int, state_count: int, branches: dict[str, Branch], rng: Generator, depth: int = 4
    ) -> Network:
        weights: Arrays = {"states.output": np.zeros((width, state_count)), "states.bias": np.zeros(state_count)}

        def add_layer(name: str, input_count: int, output_count: int) -> None:
            weights[f"{name}.matrix"] = rng.standard_normal((input_count, output_count)) / np.sqrt(input_count)
            weights[f"{name}.gain"], weights[f"{name}.bias"] = np.ones(output_count), np.zeros(output_count)

        for layer, (kernel_size, _) in enumerate(get_trunk_layers(depth)):
            add_layer(f"trunk{layer}", kernel_size * (width if layer else band_count), width)
        for name, branch in branches.items():
            add_layer(name, width, branch.width)
            add_layer(f"{name}_embedding", 2 * branch.width, branch.embedding_dimension)
            weights[f"{name}.attention"] = np.zeros(branch.width)
            weights[f"{name}.centres"] = 0.05 * rng.standard_normal((branch.class_count, branch.embedding_dimension))
        return cls({name: array.astype(np.float32) for name, array in weights.items()}, {})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Network:
        return cls(select_by_prefix(arrays, "weights/"), select_by_prefix(arrays, "moments/"))

    def to_arrays(self) -> Arrays:
        return add_key_prefix("weights/", self.weights) | add_key_prefix("moments/", self.running_mean_variance)

    @cached_property
    def depth(self) -> int:
        return sum(name.startswith("trunk") and name.endswith(".matrix") for name in self.weights)

    def compute_hidden_activations(
        self, inputs: Floats, gradients: Arrays | None = None
    ) -> tuple[Floats, BackwardFunction]:
        """Return the (batch, frames / STRIDE, width) trunk output for `inputs`, and the backward function.

        `inputs` has shape (batch, frames, bands). Passing `gradients`, a dictionary to fill, selects training mode.
        """
        x, tape = inputs, []
        for layer, (_, stride) in enumerate(get_trunk_layers(self.depth)):
            y, layer_backward = self._apply_layer(f"trunk{layer}", x, gradients, stride=stride)
            tape.append((layer_backward, x.shape, stride))
            x = y + x if stride == 1 else y

        def backpropagate_gradient(gradient: Floats) -> None:
            for layer_backward, shape, stride in tape[:0:-1]:
                # Layers with stride 1 have a skip connection.
                x_gradient = gradient if stride == 1 else np.zeros(shape, gradient.dtype)
                layer_backward(gradient, x_gradient)
                gradient = x_gradient
            tape[0][0](gradient, None)

        return x, backpropagate_gradient

    def compute_state_logits(self, hidden: Floats) -> Floats:
        return hidden.reshape(-1, hidden.shape[2]) @ self.weights["states.output"] + self.weights["states.bias"]

    def compute_branch_frames(self, branch: str, hidden: Floats) -> Floats:
        """Return the (..., branch width) activations of `branch` for `hidden`, (..., width)."""
        return self._apply_layer(branch, hidden)[0]

    def compute_pooled_statistics(self, branch: str, hidden: Floats, log_weights: Floats | float = 0.0) -> Floats:
        """Return the (batch, 2 * branch width) pooled statistics of `branch` for `hidden`.

        `log_weights`, (batch, frames), is added to the attention logits.
        """
        return apply_attentive_pooling(
            self.compute_branch_frames(branch, hidden), self.weights[f"{branch}.attention"], log_weights
        )[0]

    def compute_embedding(self, branch: str, pooled: Floats) -> Floats:
        return self._apply_layer(f"{branch}_embedding", pooled, apply_relu=False)[0]

    def compute_loss(self, minibatch: Minibatch, branches: dict[str, Branch]) -> float:
        """Return the loss on `minibatch` in inference mode, using the running statistics without updating them."""
        hidden = self.compute_hidden_activations(minibatch.inputs)[0]
        loss = compute_cross_entropy(
            self.compute_state_logits(hidden), minibatch.state_labels.ravel(), STATE_SMOOTHING
        )[0]
        for name, branch in branches.items():
            embeddings = self.compute_embedding(name, self.compute_pooled_statistics(name, hidden))
            centers = self.weights[f"{name}.centres"]
            loss += compute_margin_loss(
                embeddings, centers, minibatch.labels[name], branch.margin, branch.scale, branch.loss_weight
            )[0]
        return loss

    def compute_gradients(self, minibatch: Minibatch, branches: dict[str, Branch]) -> tuple[float, Arrays]:
        """Return the total loss on `minibatch` and the gradient of each weight. Update the running statistics."""
        gradients: Arrays = {}
        self._kernels.clear()
        hidden, trunk_backward = self.compute_hidden_activations(minibatch.inputs, gradients)
        loss, logit_gradient = compute_cross_entropy(
            self.compute_state_logits(hidden), minibatch.state_labels.ravel(), STATE_SMOOTHING
        )
        gradients["states.output"] = hidden.reshape(len(logit_gradient), -1).T @ logit_gradient
        gradients["states.bias"] = logit_gradient.sum(0)
        hidden_gradient = (logit_gradient @ self.weights["states.output"].T).reshape(hidden.shape)
        for name, branch in branches.items():
            frames, frame_backward = self._apply_layer(name, hidden, gradients)
            pooled, pooling_backward = apply_attentive_pooling(frames, self.weights[f"{name}.attention"])
            embeddings, embedding_backward = self._apply_layer(f"{name}_embedding", pooled, gradients, apply_relu=False)
            centers, labels = self.weights[f"{name}.centres"], minibatch.labels[name]
            branch_loss, embedding_gradient, gradients[f"{name}.centres"] = compute_margin_loss(
                embeddings, centers, labels, branch.margin, branch.scale, branch.loss_weight
            )
            embedding_backward(embedding_gradient, pooled_gradient := np.zeros_like(pooled))
            frame_gradient, gradients[f"{name}.attention"] = pooling_backward(pooled_gradient)
            frame_backward(frame_gradient, hidden_gradient)
            loss += branch_loss
        trunk_backward(hidden_gradient)
        return loss, gradients

    def _apply_layer(
        self, name: str, x: Floats, gradients: Arrays | None = None, apply_relu: bool = True, stride: int | None = None
    ) -> tuple[Floats, Callable[[Floats, Floats | None], None]]:
        """Apply the layer `name` to `x`: a linear map (a convolution if `stride` is given), batch normalization, ReLU.

        Return the output and the backward function, which adds the input gradient to its second argument.
        """
        matrix, gain, bias = (self.weights[f"{name}.{suffix}"] for suffix in ("matrix", "gain", "bias"))
        if stride is None:
            y, linear_backward = apply_linear(x, matrix)
        else:
            kernels = self._kernels if gradients is None else {}
            if name not in kernels:
                kernels[name] = transform_kernel(matrix, len(matrix) // (stride * x.shape[2]))
            y, linear_backward = convolve_frames(x, kernels[name], stride)
        rows = y.reshape(-1, len(gain))
        if gradients is None:
            apply_inference_batch_norm(rows, self.running_mean_variance[name], gain, bias, apply_relu)
        else:
            rows, norm_backward, batch_stats = apply_training_batch_norm(rows, gain, bias, apply_relu)
            self.running_mean_variance[name] = (
                BATCH_NORM_MOMENTUM * self.running_mean_variance.get(name, batch_stats)
                + (1 - BATCH_NORM_MOMENTUM) * batch_stats
            )

        def backpropagate_gradient(gradient: Floats, x_gradient: Floats | None) -> None:
            assert gradients is not None
            row_gradient, gradients[f"{name}.gain"], gradients[f"{name}.bias"] = norm_backward(
                gradient.reshape(rows.shape)
            )
            gradients[f"{name}.matrix"] = linear_backward(row_gradient.reshape(y.shape), x_gradient)

        return rows.reshape(y.shape), backpropagate_gradient
