"""Claim-independent network outputs of recordings, and alignment to a claimed phrase using them.

A frame's goodness of pronunciation (GOP) is the log posterior of its aligned state minus that of its best state.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged, concatenate_ranges, make_slices
from sayso.models.hmm.emissions import Emissions
from sayso.models.hmm.model import Alignment
from sayso.models.nnet.inference import SPEECH_CONTEXT_FRAMES
from sayso.models.nnet.inputs import SILENCE_STATE
from sayso.models.nnet.network import STRIDE
from sayso.scorers.batch import EMISSIONS_CACHE_KEY, Batch
from sayso.scorers.speaker.neural import NeuralScorer

MIN_FRAME_GOP = -6.0  # limits the effect of one frame on a word's score
# Alignment weights: the networks are channel-robust, and the GMMs have a finer time resolution.
NETWORK_SCALE, GMM_SCALE = 3.0, 0.3
EMISSION_BLOCK_FRAMES = 512  # frames of the score table computed per block


class ScoredAlignment(NamedTuple):
    """An alignment to the claimed phrase, with the GOP of each frame."""

    alignment: Alignment
    frame_gops: Floats


class AcousticOutputs(NamedTuple):
    """Network outputs for all recordings of `Batch.full_batch`."""

    pdf_labels: Ints  # the network label of each HMM pdf
    hidden_activations: Ragged  # (steps, width)
    phrase_activations: list[tuple[Floats, Floats]]  # attention includes the probability of nearby speech
    posterior_ratios: Floats  # (labels, steps) posterior of each state divided by that of the best state
    # Each frame is interpolated between the centers of this step and the next one.
    previous_step_indices: Ragged
    next_step_weights: Floats

    @classmethod
    def from_batch(cls, batch: Batch, neural_scorer: NeuralScorer) -> AcousticOutputs:
        return batch.recordings.get_or_compute(
            (neural_scorer, "acoustic_outputs", batch.copy_index),
            partial(_compute_acoustic_outputs, batch.full_batch, neural_scorer),
        )

    def compute_gops(self, frames: Ints, labels: Ints | int) -> Floats:
        """Return the GOPs of `frames`: one per frame, or (labels, frames) if `labels` is a column vector."""
        weights = self.next_step_weights[frames]
        flat_indices = self.previous_step_indices.data[frames] + self.posterior_ratios.shape[1] * np.intp(labels)
        previous_ratios = self.posterior_ratios.take(flat_indices)
        next_ratios = self.posterior_ratios.take(flat_indices + (weights > 0))
        return np.log(previous_ratios + weights * (next_ratios - previous_ratios) + np.exp(np.float32(MIN_FRAME_GOP)))

    def align_claimed_phrases(self, batch: Batch) -> ScoredAlignment:
        """Return the alignment of each recording to its phrase, using the combined network and GMM scores."""
        hmm, log_likelihoods = batch.context.require_hmm("words"), batch.cached_log_likelihoods
        starts = self.previous_step_indices.start_offsets[batch.recording_indices]
        lengths = self.previous_step_indices.lengths[batch.recording_indices]

        def compute_emissions(rows: Ints, pdfs: Ints) -> Emissions:
            frames = concatenate_ranges(starts[rows], lengths[rows])
            return Emissions.from_table(
                self._combine_scores(frames, pdfs, batch.compute_state_log_likelihoods(rows, pdfs))
            )

        if log_likelihoods is None or len(set(batch.phrases)) > 1:
            alignment = hmm.align_with_emission_function(compute_emissions, lengths, batch.phrases)
        else:  # one cached score table serves all claims on these recordings
            pdfs, frames = map(np.arange, log_likelihoods.shape)
            table = batch.recordings.get_or_compute(
                (id(self), EMISSIONS_CACHE_KEY), partial(self._combine_scores, frames, pdfs, log_likelihoods)
            )
            alignment = hmm.align_emissions(Emissions.from_table(table), starts, lengths, batch.phrases[0], beam=None)
        return ScoredAlignment(
            alignment, self.compute_gops(concatenate_ranges(starts, lengths), self.pdf_labels[alignment.pdf_ids])
        )

    def _combine_scores(self, frames: Ints, pdfs: Ints, log_likelihoods: Floats) -> Floats:
        """Return the (pdfs, frames) alignment scores: a weighted sum of the GOPs and the GMM `log_likelihoods`."""
        table, labels = np.empty_like(log_likelihoods), self.pdf_labels[pdfs][:, None]
        for block in make_slices(len(frames), EMISSION_BLOCK_FRAMES):
            table[:, block] = (
                NETWORK_SCALE * self.compute_gops(frames[block], labels) + GMM_SCALE * log_likelihoods[:, block]
            )
        return table


def _compute_acoustic_outputs(batch: Batch, neural_scorer: NeuralScorer) -> AcousticOutputs:
    (_, log_posteriors, hidden) = neural_scorer.ensemble.forward_full_batch(batch)
    frames = batch.get_static_features(batch.context.hmm_features)
    step_positions = (np.arange(len(frames.data)) - frames.start_offsets[frames.row_ids] - STRIDE // 2) / STRIDE
    step_positions = log_posteriors.start_offsets[frames.row_ids] + step_positions.clip(
        0, log_posteriors.lengths[frames.row_ids] - 1
    )
    previous_steps = frames.with_data(step_positions.astype(np.intp))

    context_steps = (
        np.arange(len(log_posteriors.data)) + np.arange(-SPEECH_CONTEXT_FRAMES, SPEECH_CONTEXT_FRAMES + 1)[:, None]
    )
    context_steps = context_steps.clip(
        log_posteriors.start_offsets[log_posteriors.row_ids],
        (log_posteriors.start_offsets + log_posteriors.lengths - 1)[log_posteriors.row_ids],
    )
    speech_log_probabilities = np.log(1e-6 - np.expm1(log_posteriors.data[context_steps, SILENCE_STATE].min(axis=0)))
    phrase_activations = [
        (layer, attention + speech_log_probabilities)
        for layer, attention in neural_scorer.ensemble.compute_phrase_activations(hidden.data)
    ]

    posterior_ratios = log_posteriors.data.T.copy()
    np.exp(posterior_ratios - posterior_ratios.max(axis=0), out=posterior_ratios)
    return AcousticOutputs(
        neural_scorer.pdf_labels,
        hidden,
        phrase_activations,
        posterior_ratios,
        previous_steps,
        (step_positions - previous_steps.data).astype(np.float32),
    )
