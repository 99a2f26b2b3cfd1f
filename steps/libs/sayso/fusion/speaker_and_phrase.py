"""The default fuser: the conjunction of correct speaker and correct phrase, as one calibrated log-likelihood ratio.

A non-target is an impostor or a wrong phrase. With a and b as their respective fractions,

    llr = -log(a exp(-voice) + b exp(-phrase))

where `voice` is the LLR of targets against impostors and `phrase` is the LLR of targets against wrong phrases. Unlike
in a weighted sum, a high speaker score cannot compensate for a wrong phrase. The LLRs are fitted separately and then
refined jointly.
"""

import numpy as np

from sayso.core.arrays import Arrays, Floats
from sayso.core.errors import SaysoError
from sayso.fusion.fusers import BIAS_PENALTY, FuserConfig, FusionExamples, append_bias_column
from sayso.fusion.labels import IC, IW, TC, TW
from sayso.models.logistic import compute_soft_and, fit_llr, fit_soft_and

MIN_WRONG_PHRASE_TRIALS = 20  # required to fit the phrase LLR
DEFAULT_WRONG_PHRASE_FRACTION = 0.5  # among non-targets, if the development set has too few to estimate it
REFINEMENT_PENALTY = 1.0  # keeps each LLR near its separate fit, so that neither degenerates in joint training
QUALITY_PERCENTILES = (0.5, 99.5)  # quality measures are clipped to this range to prevent extrapolation


def fit_speaker_and_phrase_fuser(examples: FusionExamples, config: FuserConfig) -> Arrays:
    """Return the parameters of the speaker LLR and, if `examples` has phrase scores, of the phrase LLR."""
    roles, trial_types = examples.roles, examples.labels.trial_types
    quality_mask, phrase_mask = roles == "quality", roles == "phrase"
    speaker_mask = ~np.isin(roles, ("quality", "phrase", "words"))
    is_impostor = trial_types == (IC if (trial_types == IC).any() else IW)
    if not is_impostor.any():
        raise SaysoError(
            "The development trials contain no impostors (trial type IC or IW). Add different-speaker trials."
        )
    can_fit_phrase = phrase_mask.any() and (trial_types == TW).sum() >= MIN_WRONG_PHRASE_TRIALS
    if "words" in roles and not can_fit_phrase:  # the "words" upper bound makes unfitted phrase scores redundant
        phrase_mask = np.zeros_like(phrase_mask)

    _, center, scale = examples.standardize_scores()
    limits = np.tile(np.finfo(np.float32).max * np.array([[-1], [1]], np.float32), len(roles))
    if quality_mask.any():
        limits[:, quality_mask] = np.percentile(examples.raw_scores[:, quality_mask], QUALITY_PERCENTILES, axis=0)
    interactions = np.nonzero(np.outer(~quality_mask, quality_mask & config.quality_slopes))
    parameters: Arrays = {"centre": center, "scale": scale, "limits": limits}
    if config.quality_slopes and quality_mask.any():
        parameters |= {"sloped": interactions[0], "sloped_by": interactions[1]}
    inputs = _build_inputs(parameters, examples.raw_scores)
    penalties = examples.make_penalties(config.penalty)[:-1]
    penalties = np.r_[penalties, penalties[interactions[0]], BIAS_PENALTY]

    def get_input_mask(score_mask: np.ndarray) -> np.ndarray:
        """Return the mask of the inputs that are available to an LLR with the scores in `score_mask`."""
        return np.r_[score_mask | quality_mask, score_mask[interactions[0]], True]

    def fit_single_llr(input_mask: np.ndarray, is_nontarget: np.ndarray) -> Floats:
        trial_mask = (trial_types == TC) | is_nontarget
        return fit_llr(
            inputs[trial_mask][:, input_mask], trial_types[trial_mask] == TC, config.target_prior, penalties[input_mask]
        )

    if not phrase_mask.any():
        weights = np.zeros(inputs.shape[1])
        weights[get_input_mask(speaker_mask)] = fit_single_llr(
            get_input_mask(speaker_mask), trial_types != TW if "words" in roles else trial_types != TC
        )
        return parameters | {"ratios": weights[None], "log_shares": np.zeros(1)}

    shared_mask = (speaker_mask | phrase_mask) & (config.use_shared_scores and can_fit_phrase)
    input_mask = np.array([get_input_mask(speaker_mask | shared_mask), get_input_mask(phrase_mask | shared_mask)])
    llr_weights = np.zeros(input_mask.shape)
    llr_weights[0, input_mask[0]] = fit_single_llr(input_mask[0], is_impostor)
    if can_fit_phrase:
        llr_weights[1, input_mask[1]] = fit_single_llr(input_mask[1], trial_types == TW)
        wrong_phrase_fraction = (trial_types == TW).sum() / (is_impostor | (trial_types == TW)).sum()
        log_fractions = np.log([1 - wrong_phrase_fraction, wrong_phrase_fraction])
    else:
        # The mean of the raw phrase scores, expressed in terms of the standardized scores.
        llr_weights[1, np.flatnonzero(phrase_mask)] = scale[phrase_mask] / phrase_mask.sum()
        llr_weights[1, -1] = center[phrase_mask].mean()
        log_fractions = np.log([1, DEFAULT_WRONG_PHRASE_FRACTION])
        input_mask[1] = False

    llr_weights[:, -1] -= log_fractions
    llr_weights[input_mask] = fit_soft_and(
        [inputs[:, row] for row in input_mask if row.any()],
        trial_types == TC,
        config.target_prior,
        np.maximum(np.tile(penalties, (2, 1))[input_mask], REFINEMENT_PENALTY),
        initial_weights=llr_weights[input_mask],
        fixed_llrs=None if can_fit_phrase else inputs @ llr_weights[1].astype(np.float32),
    )
    llr_weights[:, -1] += log_fractions
    return parameters | {"ratios": llr_weights, "log_shares": log_fractions}


def compute_speaker_and_phrase_llrs(parameters: Arrays, raw_scores: Floats) -> Floats:
    """Return the speaker and phrase LLRs, shape (2, trials), or (1, trials) if there are no phrase scores."""
    return parameters["ratios"] @ _build_inputs(parameters, raw_scores).T


def apply_speaker_and_phrase_fuser(parameters: Arrays, raw_scores: Floats, min_speaker_llrs: Floats) -> Floats:
    """Return the soft AND of the LLRs of each trial, with the speaker LLR floored at `min_speaker_llrs`."""
    llrs = compute_speaker_and_phrase_llrs(parameters, raw_scores)
    llrs[0] = np.maximum(llrs[0], min_speaker_llrs)
    return compute_soft_and(llrs - parameters["log_shares"][:, None])


def _build_inputs(parameters: Arrays, raw_scores: Floats) -> Floats:
    """Return the design matrix: standardized `raw_scores`, optional score-by-quality products and a bias column."""
    inputs = (raw_scores.clip(*parameters["limits"]) - parameters["centre"]) / parameters["scale"]
    if "sloped" in parameters:
        inputs = np.hstack([inputs, inputs[:, parameters["sloped"]] * inputs[:, parameters["sloped_by"]]])
    return append_bias_column(inputs)
