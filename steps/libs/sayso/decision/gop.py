"""Phrase verification of one recording by goodness of pronunciation (GOP), for an HMM system without networks.

The GOP cost of a path is the log likelihood of each frame's best state minus that of the path. The normalized GOP
divides it by the cost of an average state, which makes it nearly independent of the features and the model size.
"""

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.models.hmm.model import Hmm
from sayso.models.hmm.transitions import SILENCE_PHONE_ID
from sayso.scorers.batch import Batch

LIKELY_MISMATCH_GOP = 0.17  # normalized GOP above which a wrong phrase is the more probable cause
CLEAR_MISMATCH_GOP_EXCESS = 0.14  # normalized GOP above that of a phone loop; correct phrases rarely reach it
PHONE_PENALTY = 10.0  # phone insertion penalty, which prevents a phone change at every frame
DIAGNOSIS_FRAME_STEP = 5  # frame subsampling is sufficient for estimating a rejection reason


def is_clear_phrase_mismatch(hmm: Hmm, batch: Batch) -> bool:
    """Return whether the phrase's normalized GOP exceeds that of a phone loop by CLEAR_MISMATCH_GOP_EXCESS.

    Noise or an accent raises both equally.
    """
    state_costs, phrase_cost, mean_state_cost = _compute_gop_costs(hmm, batch, 1)
    return phrase_cost - _compute_phone_loop_cost(hmm, state_costs) > CLEAR_MISMATCH_GOP_EXCESS * mean_state_cost


def is_likely_phrase_mismatch(hmm: Hmm, batch: Batch) -> bool:
    """Return whether the phrase's normalized GOP exceeds LIKELY_MISMATCH_GOP."""
    _, phrase_cost, mean_state_cost = _compute_gop_costs(hmm, batch, DIAGNOSIS_FRAME_STEP)
    return phrase_cost > LIKELY_MISMATCH_GOP * mean_state_cost


def _compute_gop_costs(hmm: Hmm, batch: Batch, frame_step: int) -> tuple[Floats, float, float]:
    """Return the (pdfs, frames) GOP costs, their sum along the phrase's path, and the mean sum of a speech state."""
    frames = batch.get_features(batch.context.hmm_features).data[::frame_step]
    path = batch.alignment.pdf_ids[::frame_step]
    log_likelihoods = hmm.gmms.compute_log_likelihoods(frames)
    state_costs = log_likelihoods.max(axis=0) - log_likelihoods
    speech_state_costs = state_costs[hmm.is_speech_pdf]
    is_speech = hmm.is_speech_pdf[path] | (speech_state_costs.min(axis=0) == 0)  # a wrong path aligns speech to silence
    state_costs *= is_speech
    return (
        state_costs,
        float(state_costs[path, np.arange(len(path))].sum()),
        max(float(speech_state_costs.mean(axis=0) @ is_speech), 1e-6),
    )


def _compute_phone_loop_cost(hmm: Hmm, state_costs: Floats) -> float:
    """Return the Viterbi cost of a loop over all phones, in which silence states may occur in any order."""
    chains = [hmm.transitions.get_phone_pdfs(phone) for phone in hmm.transitions.topology if phone != SILENCE_PHONE_ID]
    chains += [[pdf] for pdf in hmm.transitions.get_phone_pdfs(SILENCE_PHONE_ID)]
    last_states: Ints = np.cumsum([len(chain) for chain in chains]) - 1
    first_states = np.append(0, last_states[:-1] + 1)
    path_costs, entry_costs = np.zeros((2, last_states[-1] + 1))
    for frame_costs in state_costs[np.concatenate(chains)].T:
        entry_costs[1:] = path_costs[:-1]
        entry_costs[first_states] = path_costs[last_states].min() + PHONE_PENALTY
        path_costs = np.minimum(path_costs, entry_costs) + frame_costs
    return float(path_costs.min())
