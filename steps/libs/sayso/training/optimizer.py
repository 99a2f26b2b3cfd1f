"""Optimizer: Muon (orthogonalized momentum) for the layer matrices, and Adam for the other weights."""

import numpy as np

from sayso.core.arrays import Arrays, Floats

MOMENTUM, SECOND_MOMENT_DECAY = 0.9, 0.99
MUON_LEARNING_RATE, ADAM_LEARNING_RATE, WEIGHT_DECAY = 0.03, 0.01, 0.05
WARM_UP_STEPS, DECAY_FRACTION = 30, 0.7


def orthogonalize_matrix(matrix: Floats, iterations: int = 3) -> Floats:
    """Return `matrix` with its larger singular values moved close to 1 by Newton-Schulz iteration.

    Each iteration multiplies by a polynomial of the Gram matrix, so the iterations run on that smaller matrix.
    """
    is_tall = matrix.shape[0] > matrix.shape[1]
    gram = matrix.T @ matrix if is_tall else matrix @ matrix.T
    bound = float(np.linalg.norm(gram.astype(np.float64))) + 1e-24  # upper bound on the largest squared singular value
    gram /= bound
    polynomial = product = _evaluate_polynomial(gram)
    for _ in range(iterations - 1):
        gram = polynomial @ polynomial.T @ gram
        polynomial = _evaluate_polynomial(gram)
        product = polynomial @ product
    product *= bound**-0.5
    return matrix @ product if is_tall else product @ matrix


def _evaluate_polynomial(gram: Floats) -> Floats:
    polynomial = 2.0315 * (gram @ gram.T) - 4.775 * gram
    polynomial.flat[:: len(gram) + 1] += 3.4445
    return polynomial


def update_weights(weights: Arrays, gradients: Arrays, optimizer_state: Arrays, step: int, step_count: int) -> None:
    """Update `weights` in place for `step` of `step_count`. `optimizer_state` starts empty and holds the moments."""
    rate_scale = min(1, (step + 1) / WARM_UP_STEPS, (1 - step / step_count) / DECAY_FRACTION)
    for name, gradient in gradients.items():
        weight = weights[name]
        if f"{name}.momentum" not in optimizer_state:
            optimizer_state[f"{name}.momentum"] = np.zeros_like(weight)
        momentum = optimizer_state[f"{name}.momentum"]
        momentum *= MOMENTUM
        momentum += gradient
        if name.endswith(".matrix"):
            aspect_scale = max(1, weight.shape[1] / weight.shape[0]) ** 0.5
            weight *= 1 - rate_scale * MUON_LEARNING_RATE * WEIGHT_DECAY
            weight -= (
                rate_scale * MUON_LEARNING_RATE * aspect_scale * orthogonalize_matrix(gradient + MOMENTUM * momentum)
            )
            continue
        # Class centers use one step size, so a class that is absent from a minibatch receives only a small update.
        has_shared_step_size = name.endswith(".centres")
        second_moment = np.vdot(gradient, gradient).reshape(1) / gradient.size if has_shared_step_size else gradient**2
        second_moment = (
            SECOND_MOMENT_DECAY * optimizer_state.get(f"{name}.squares", 0) + (1 - SECOND_MOMENT_DECAY) * second_moment
        )
        optimizer_state[f"{name}.squares"] = second_moment
        deviation = np.sqrt(second_moment / (1 - SECOND_MOMENT_DECAY ** (step + 1))) + 1e-8
        weight -= momentum * (rate_scale * ADAM_LEARNING_RATE * (1 - MOMENTUM) / deviation)
