"""A channel-robust speaker LLR that bounds the speaker LLR of a calibrated fusion.

The fusion is fitted on the original dev set and extrapolates poorly: its most discriminative scores increase for all
impostors on a matched unseen channel, and decrease for targets on a mismatched one. This LLR uses only the
channel-robust scores, and is fitted on both original and augmented dev trials.

If the robust scores are much less discriminative than the others, two-sided bounds cost too much on in-domain audio.
The LLR then uses all scores and is only an upper bound, fitted as the second term of a soft AND so that it is inactive
on in-domain audio.
"""

import numpy as np

from sayso.core.arrays import Arrays, Bools, Floats
from sayso.fusion.fusers import BIAS_PENALTY, append_bias_column
from sayso.models.logistic import compute_soft_and, compute_trial_weights, fit_llr, fit_soft_and

L2_PENALTY = 10.0
MAX_ROBUST_EER_RATIO = 1.35  # relative to the lowest speaker score EER, pooled over the simulated channels
UPPER_MARGIN, LOWER_MARGIN = 1.3, 1.0  # allowed deviation of the fusion's speaker LLR from this LLR
# Below the knee the lower bound falls faster, because raising weak matches only benefits impostors.
LOWER_BOUND_KNEE, LOWER_BOUND_SLOPE = 2.0, 3.0
MAX_LOSS_INCREASE = 0.15  # nats per target trial on in-domain audio; about 0.03 for the default systems
QUALITY_KNEE, SOFTPLUS_SHARPNESS = 1.0, 3.0  # the knee is in standard deviations from the in-domain mean


def fit_channel_robust_llr(
    raw_scores: Floats, roles: np.ndarray, is_target: Bools, is_augmented: Bools, speaker_llrs: Floats, prior: float
) -> Arrays:
    """Return the parameters of the LLR bounds, fitted on target and impostor trials.

    Augmented trials have half of the total weight. `speaker_llrs` are the fusion's unbounded speaker LLRs.
    """
    is_original = ~is_augmented
    parameters = {
        "limits": np.array([raw_scores.min(axis=0), raw_scores.max(axis=0)]),
        "centre": raw_scores[is_original].mean(axis=0),
        # Some columns vary only in augmented trials.
        "scale": np.maximum(raw_scores[is_original].std(axis=0), 0.2 * raw_scores.std(axis=0)) + 1e-6,
    }
    trial_weights = np.empty(len(is_target), np.float32)
    trial_weights[is_original] = compute_trial_weights(is_target[is_original], prior)
    trial_weights[is_augmented] = (
        is_target[is_original].sum()
        / is_target[is_augmented].sum()
        * compute_trial_weights(is_target[is_augmented], prior)
    )

    def compute_loss(llrs: Floats) -> float:
        margins = np.where(is_target[is_original], 1, -1) * (llrs + np.log(prior / (1 - prior)))
        return float(trial_weights[is_original] @ np.logaddexp(0, -margins) / is_target[is_original].sum())

    is_robust = _find_robust_scores(raw_scores[is_augmented], roles, is_target[is_augmented])
    two_sided = parameters | {"steady": np.flatnonzero(is_robust), "reach": np.array([UPPER_MARGIN + LOWER_MARGIN])}
    inputs = _build_inputs(two_sided, raw_scores, roles)
    score_mask = (is_robust | (roles == "quality"))[_get_input_mask(roles)]
    input_mask = np.append(score_mask, np.ones(inputs.shape[1]))[: inputs.shape[1]] > 0
    two_sided["weights"] = weights = np.zeros(len(input_mask))
    weights[input_mask] = fit_llr(
        inputs[:, input_mask], is_target, prior, _make_penalties(int(input_mask.sum())), trial_weights
    )
    weights[-1] += UPPER_MARGIN
    lower_bounds, upper_bounds = compute_speaker_llr_bounds(two_sided, raw_scores[is_original], roles)
    bounded_llrs = compute_soft_and(np.array([np.maximum(speaker_llrs[is_original], lower_bounds), upper_bounds]))
    if compute_loss(bounded_llrs) <= compute_loss(speaker_llrs[is_original]) + MAX_LOSS_INCREASE:
        return two_sided

    inputs = _build_inputs(parameters, raw_scores, roles)
    initial_weights = fit_llr(inputs, is_target, prior, penalties := _make_penalties(inputs.shape[1]), trial_weights)
    return parameters | {
        "weights": fit_soft_and(
            [inputs], is_target, prior, penalties, initial_weights, speaker_llrs.astype(np.float32), trial_weights
        )
    }


def compute_speaker_llr_bounds(parameters: Arrays, raw_scores: Floats, roles: np.ndarray) -> tuple[Floats, Floats]:
    """Return the lower and upper bounds on each trial's speaker LLR."""
    upper_bounds = _build_inputs(parameters, raw_scores, roles) @ parameters["weights"]
    lower_bounds = upper_bounds - parameters.get("reach", np.inf)
    steeper_bounds = LOWER_BOUND_KNEE + LOWER_BOUND_SLOPE * (lower_bounds - LOWER_BOUND_KNEE)
    return np.minimum(lower_bounds, steeper_bounds), upper_bounds


def _find_robust_scores(raw_scores: Floats, roles: np.ndarray, is_target: Bools) -> Bools:
    from sayso.evaluation.metrics import compute_eer

    is_speaker_score = _get_input_mask(roles) & ~np.isin(roles, ("quality", "group"))
    eers = np.full(len(roles), np.inf)
    eers[is_speaker_score] = [
        compute_eer(column[is_target], column[~is_target]) for column in raw_scores.T[is_speaker_score]
    ]
    return is_speaker_score & (eers <= MAX_ROBUST_EER_RATIO * eers.min())


def _make_penalties(weight_count: int) -> Floats:
    return np.append(np.full(weight_count - 1, L2_PENALTY), BIAS_PENALTY)


def _get_input_mask(roles: np.ndarray) -> Bools:
    return ~np.isin(roles, ("phrase", "words"))


def _build_inputs(parameters: Arrays, raw_scores: Floats, roles: np.ndarray) -> Floats:
    """Return the design matrix for `raw_scores`.

    Its columns are the standardized non-phrase scores, each quality measure's softplus excess in both directions, its
    product with the mean robust score, and a bias.
    """
    standardized = (raw_scores.clip(*parameters["limits"]) - parameters["centre"]) / parameters["scale"]
    quality = standardized[:, roles == "quality"]
    quality_excess = (
        np.logaddexp(np.float32(0), SOFTPLUS_SHARPNESS * (np.hstack([quality, -quality]) - QUALITY_KNEE))
        / SOFTPLUS_SHARPNESS
    )
    interactions = (
        [quality * standardized[:, parameters["steady"]].mean(axis=1, keepdims=True)] if "steady" in parameters else []
    )
    return append_bias_column(
        np.hstack([standardized[:, _get_input_mask(roles)], quality_excess, *interactions]).astype(np.float32)
    )
