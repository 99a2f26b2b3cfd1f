"""Prior-weighted logistic regression, for one linear score or for the soft AND of several."""

import math
from collections.abc import Sequence

import numpy as np

from sayso.core.arrays import Bools, Floats, Ints, make_slices

MAX_ITERATIONS = 50
TRIALS_PER_BLOCK = 2048  # so that the inputs of a block fit in the CPU cache
TOLERANCE = 1e-3  # in nats; each target trial contributes about 1 to the loss


def compute_soft_and(llrs: Floats) -> Floats:
    """Return -log(sum(exp(-llrs))), (conditions, trials) -> (trials,). It never exceeds the minimum LLR."""
    min_llrs = llrs.min(axis=0)
    return min_llrs if len(llrs) == 1 else min_llrs - np.log(np.exp(min_llrs - llrs).sum(axis=0))


def compute_trial_weights(is_target: Bools, target_prior: float) -> Floats:
    """Return weight 1 for each target trial, and non-target weights that make the weighted prior `target_prior`."""
    target_count = int(is_target.sum())
    nontarget_weight = target_count * (1 - target_prior) / target_prior / (len(is_target) - target_count)
    return np.where(is_target, 1, nontarget_weight).astype(np.float32)


def fit_llr(
    inputs: Floats, is_target: Bools, target_prior: float, penalty: Floats, trial_weights: Floats | None = None
) -> Floats:
    """Return weights such that `inputs @ weights` is a log-likelihood ratio. `inputs` includes a column of ones."""
    return fit_soft_and(
        [inputs], is_target, target_prior, penalty, np.zeros(inputs.shape[1]), trial_weights=trial_weights
    )


def fit_soft_and(
    inputs: Sequence[Floats],
    is_target: Bools,
    target_prior: float,
    penalty: Floats,
    initial_weights: Floats,
    fixed_llrs: Floats | None = None,
    trial_weights: Floats | None = None,
) -> Floats:
    """Return concatenated weights such that the soft AND of one linear score per matrix in `inputs` is an LLR.

    `penalty` is the precision of a Gaussian prior centered on `initial_weights`, which keeps the solution finite for
    separable classes. `fixed_llrs`, (trials,), is an additional untrained condition. `trial_weights` defaults to
    `compute_trial_weights`. The solver is Fisher scoring.
    """
    inputs = [np.ascontiguousarray(matrix) for matrix in inputs]  # rows are gathered in every iteration
    split_indices = np.cumsum([matrix.shape[1] for matrix in inputs])[:-1]
    trial_weights = compute_trial_weights(is_target, target_prior) if trial_weights is None else trial_weights
    label_signs = np.where(is_target, 1, -1).astype(np.float32)
    prior_log_odds = math.log(target_prior / (1 - target_prior))

    def evaluate_loss(weights: Floats) -> tuple[float, Floats, Floats]:
        """Return the loss, each trial's misclassification probability, and each condition's responsibility for it."""
        linear_scores = [
            matrix @ condition_weights
            for matrix, condition_weights in zip(inputs, np.split(weights.astype(np.float32), split_indices))
        ]
        condition_llrs = np.array(linear_scores if fixed_llrs is None else [*linear_scores, fixed_llrs])
        llr = compute_soft_and(condition_llrs)
        margin = label_signs * (llr + prior_log_odds)
        losses = np.log1p(_compute_clipped_exp_decay(np.abs(margin))) - np.minimum(margin, 0)
        loss = (trial_weights * losses).sum(dtype=np.float64) + penalty @ (weights - initial_weights) ** 2 / 2
        return float(loss), -np.expm1(-losses), _compute_clipped_exp_decay(condition_llrs - llr)

    weights = initial_weights.astype(np.float64)
    loss, error_probabilities, responsibilities = evaluate_loss(weights)
    for _ in range(MAX_ITERATIONS):
        residuals = responsibilities * (trial_weights * label_signs * error_probabilities)
        negative_gradient = _compute_weighted_sums(inputs, residuals) - penalty * (weights - initial_weights)
        sqrt_information = np.sqrt(trial_weights * error_probabilities * (1 - error_probabilities))
        # The other trials contribute negligibly to the information matrix.
        active_trials = np.flatnonzero(sqrt_information > 1e-2 * sqrt_information.mean())
        information_matrix = _compute_gram_matrix(inputs, responsibilities * sqrt_information, active_trials)
        # Damping keeps the matrix non-singular when columns are duplicated, despite float32 rounding.
        damping = 1e-6 * information_matrix.diagonal()
        step = np.linalg.solve(information_matrix + np.diag(penalty + damping), negative_gradient)
        while step @ negative_gradient > TOLERANCE and (candidate := evaluate_loss(weights + step))[0] >= loss:
            step /= 2
        if step @ negative_gradient <= TOLERANCE:
            break
        weights, (loss, error_probabilities, responsibilities) = weights + step, candidate
    return weights


def _compute_gram_matrix(inputs: Sequence[Floats], factors: Floats, trial_indices: Ints) -> Floats:
    """Return the Gram matrix of the rows `trial_indices` of `inputs`, scaled by `factors` and joined by column."""
    gram_matrix = np.zeros((sum(matrix.shape[1] for matrix in inputs),) * 2)
    for block in make_slices(len(trial_indices), TRIALS_PER_BLOCK):
        rows = trial_indices[block]
        jacobian = np.hstack(
            [matrix.take(rows, axis=0) * factor[rows, None] for matrix, factor in zip(inputs, factors)]
        )
        gram_matrix += jacobian.T @ jacobian
    return gram_matrix


def _compute_weighted_sums(inputs: Sequence[Floats], factors: Floats) -> Floats:
    return np.concatenate([factor @ matrix for factor, matrix in zip(factors, inputs)])


def _compute_clipped_exp_decay(x: Floats) -> Floats:
    """Return exp(-min(x, 20)). The clipping avoids subnormal numbers, on which arithmetic is slow."""
    return np.exp(-np.minimum(x, 20))
