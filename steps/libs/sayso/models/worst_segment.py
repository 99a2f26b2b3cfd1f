"""A log-likelihood ratio for an utterance that is correct only if all of its segments are.

A segment's score is an affine function of a few features. An error may be in any one segment, so

    llr = -log(sum over segments of exp(-score))

Correct segments cannot compensate for an incorrect one. Training requires only utterance labels, not the locations
of the errors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # imports its submodules lazily

from sayso.core.arrays import Floats, Ints, Ragged
from sayso.models.logistic import compute_soft_and

WEIGHT_PENALTY = 1.0  # precision of the prior on a weight, for a feature of unit standard deviation
BIAS_PENALTY = 0.05
MIN_STANDARD_DEVIATION = 0.05  # of a feature; one that is constant in training retains its initial weight
MAX_ABS_SCORE = 50.0  # scores are clipped to this, so that their exponentials are finite
CORRECT_OUTCOME = 0  # the outcome label of a correct utterance


class SegmentGroup(NamedTuple):
    """Segments of one type, which are scored with the same weights."""

    features: Ragged  # (segments, features) for each utterance
    weight_signs: Floats  # 1 constrains a weight to >= 0 and -1 to <= 0, so that an error never raises the score
    initial_weights: Floats  # the weights, then the bias; also the mean of the prior


def compute_segment_scores(features: Floats, weights: Floats) -> Floats:
    """Return the score of each row of `features`. The last element of `weights` is the bias."""
    return features @ weights[:-1] + weights[-1]


def combine_segment_scores(scores: Floats) -> Floats:
    """Return the (utterances,) log-likelihood ratios for segment `scores` of shape (utterances, segments)."""
    return compute_soft_and(scores.T)


def fit_segment_weights(groups: Sequence[SegmentGroup], outcomes: Ints, noise_rates: Floats) -> list[Floats]:
    """Return the weights and bias of each of `groups`.

    `outcomes` gives each utterance's error type. All error types have equal weight, and their total equals that of
    CORRECT_OUTCOME. `noise_rates` is the probability that each label is wrong: real recordings occasionally omit a
    word, and the model must not learn to accept omissions.
    """
    outcome_counts, label_signs = np.bincount(outcomes), np.where(outcomes == CORRECT_OUTCOME, 1, -1)
    sample_weights = (
        outcome_counts[CORRECT_OUTCOME]
        / outcome_counts[outcomes]
        / np.where(outcomes == CORRECT_OUTCOME, 1, max(int(np.count_nonzero(outcome_counts)) - 1, 1))
    )
    group_features = [group.features for group in groups]
    split_indices = np.cumsum([len(group.initial_weights) for group in groups])[:-1]
    # The optimization variable is the change of each weight, for standardized features.
    basis = scipy.linalg.block_diag(*(_make_standardization_matrix(ragged.data) for ragged in group_features))
    initial_weights = np.concatenate([group.initial_weights for group in groups])
    penalties = np.concatenate([[WEIGHT_PENALTY] * len(group.weight_signs) + [BIAS_PENALTY] for group in groups])

    def compute_loss_and_gradient(delta: Floats) -> tuple[float, Floats]:
        weights = np.split(initial_weights + basis @ delta, split_indices)
        error_odds = [
            np.exp(-compute_segment_scores(ragged.data, group_weights).clip(-MAX_ABS_SCORE, MAX_ABS_SCORE))
            for ragged, group_weights in zip(group_features, weights)
        ]
        total_odds = np.sum(
            [ragged.with_data(odds).compute_sums() for ragged, odds in zip(group_features, error_odds)], axis=0
        )
        posterior = scipy.special.expit(-label_signs * np.log(total_odds))
        likelihood = noise_rates + (1 - noise_rates) * posterior
        odds_gradient = (
            -sample_weights * label_signs * (1 - noise_rates) * posterior * (1 - posterior) / likelihood / total_odds
        )
        gradients = [odds * odds_gradient[ragged.row_ids] for ragged, odds in zip(group_features, error_odds)]
        weight_gradient = np.concatenate(
            [np.append(gradient @ ragged.data, gradient.sum()) for ragged, gradient in zip(group_features, gradients)]
        )
        loss = float(penalties @ delta**2 / 2 - sample_weights @ np.log(likelihood))
        return loss, weight_gradient @ basis + penalties * delta

    signs = np.concatenate([np.append(group.weight_signs, 0) for group in groups])
    delta_at_zero = -initial_weights / basis.diagonal()
    bounds = scipy.optimize.Bounds(
        np.where(signs > 0, delta_at_zero, -np.inf), np.where(signs < 0, delta_at_zero, np.inf)
    )
    best_delta = scipy.optimize.minimize(
        compute_loss_and_gradient, np.zeros(len(initial_weights)), jac=True, method="L-BFGS-B", bounds=bounds
    ).x
    return np.split((initial_weights + basis @ best_delta).astype(np.float32), split_indices)


def _make_standardization_matrix(features: Floats) -> Floats:
    """Return the matrix that maps weights and a bias for standardized `features` to those for the raw features."""
    if not len(features):
        return np.eye(features.shape[1] + 1)
    matrix = np.diag(np.append(1 / np.maximum(features.std(axis=0), MIN_STANDARD_DEVIATION), 1))
    matrix[-1, :-1] = -features.mean(axis=0) * matrix.diagonal()[:-1]
    return matrix
