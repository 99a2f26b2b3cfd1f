"""Inference with a trained network on full recordings."""

from typing import NamedTuple

import numpy as np

from sayso.core.arrays import Floats, Ragged, concatenate_ranges, group_by_label, make_slices
from sayso.models.nnet.inputs import SILENCE_STATE, compute_network_input
from sayso.models.nnet.layers import compute_log_softmax
from sayso.models.nnet.network import STRIDE, Network

MAX_BLOCK_FRAMES = 4096
SPEECH_CONTEXT_FRAMES = 2  # output frames on each side of speech that are pooled with it


class NetworkOutputs(NamedTuple):
    speaker_statistics: Floats  # (recordings, 2 * branch width) pooled; they generalize better than the embedding
    state_log_posteriors: Ragged  # (ceil(frames / STRIDE), states)
    hidden_activations: Ragged  # (ceil(frames / STRIDE), width) output of the last trunk layer


def run_forward_pass(network: Network, log_powers: Ragged) -> NetworkOutputs:
    """Return the outputs of `network` for `log_powers`. Only recordings of equal output length are batched together.

    The padding of a recording therefore never depends on the other recordings.
    """
    weights, lengths = network.weights, -(-log_powers.lengths // STRIDE)
    speaker_statistics = np.zeros((len(lengths), 2 * len(weights["voice.gain"])), np.float32)
    state_outputs = Ragged(np.empty((lengths.sum(), len(weights["states.bias"])), np.float32), lengths)
    hidden_outputs = state_outputs.with_data(np.empty((lengths.sum(), len(weights["states.output"])), np.float32))
    for length, group_indices in group_by_label(lengths):
        for block in make_slices(len(group_indices), max(MAX_BLOCK_FRAMES // (length * STRIDE), 1)) if length else ():
            indices = group_indices[block]
            frame_indices = np.minimum(np.arange(length * STRIDE), log_powers.lengths[indices, None] - 1)
            powers = np.exp(log_powers.data.take(log_powers.start_offsets[indices, None] + frame_indices, axis=0))
            hidden = network.compute_hidden_activations(compute_network_input(powers))[0]
            log_posteriors = compute_log_softmax(network.compute_state_logits(hidden))
            rows = concatenate_ranges(state_outputs.start_offsets[indices], lengths[indices])
            state_outputs.data[rows], hidden_outputs.data[rows] = log_posteriors, hidden.reshape(len(rows), -1)
            log_weights = compute_speech_log_weights(log_posteriors[:, SILENCE_STATE].reshape(len(indices), length))
            speaker_statistics[indices] = network.compute_pooled_statistics("voice", hidden, log_weights)
    return NetworkOutputs(speaker_statistics, state_outputs, hidden_outputs)


def compute_speech_log_weights(silence_log_posteriors: Floats) -> Floats:
    """Return the (batch, frames) log probability of speech within SPEECH_CONTEXT_FRAMES of each frame.

    These weights exclude silence from pooling: training crops contain little silence, but a recording may contain much.
    """
    window_minima = silence_log_posteriors.copy()
    for shift in range(1, SPEECH_CONTEXT_FRAMES + 1):
        np.minimum(window_minima[:, shift:], silence_log_posteriors[:, :-shift], out=window_minima[:, shift:])
        np.minimum(window_minima[:, :-shift], silence_log_posteriors[:, shift:], out=window_minima[:, :-shift])
    return np.log(1e-6 - np.expm1(window_minima))
