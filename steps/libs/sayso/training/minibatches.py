"""Online minibatch generation: speech crops with tempo perturbation, channel simulation and VTLP."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from sayso.core.arrays import Bools, Floats, Ints, Ragged, group_by_label
from sayso.core.jit import exp, jit
from sayso.models.nnet.inputs import (
    OTHER_STATE,
    SILENCE_STATE,
    TRAINING_VTLP_FACTORS,
    compute_network_input,
    make_warp_matrix,
)
from sayso.models.nnet.network import STRIDE, Minibatch
from sayso.training.perturbation import MelPerturbation

MAX_TEMPO_CHANGE = 0.15  # relative
MAX_JITTER_FRAMES = 8  # by which a crop may extend past the speech
REVERSED_FRACTION, SPLICED_FRACTION = 0.04, 0.04  # fractions of each minibatch
NO_PHRASE_LABEL, IGNORED_LABEL = 0, -1
LOG_POWER_STEP = np.float32(1 / 256)  # quantization step of the int16 log powers


def quantize_log_powers(log_powers: Floats) -> Ints:
    """Return `log_powers` as int16, which halves the memory and converts to float32 faster than float16 does."""
    return np.divide(log_powers, LOG_POWER_STEP, out=np.empty(log_powers.shape, np.int16), casting="unsafe")


@jit
def _dequantize_powers(log_powers: Ints, rows: Ints) -> Floats:
    """Return linear powers (crops, frames, bands) for `rows` (crops, frames) of the output of `quantize_log_powers`."""
    powers = np.empty((*rows.shape, log_powers.shape[1]), np.float32)
    for crop in range(len(rows)):
        for frame, row in enumerate(rows[crop]):
            for band in range(log_powers.shape[1]):
                powers[crop, frame, band] = exp(np.float32(log_powers[row, band]) * LOG_POWER_STEP)
    return powers


@dataclass(frozen=True)
class MinibatchSampler:
    """Sampler of perturbed minibatches from labeled recordings."""

    log_powers: Ints  # (frames, bands), from `quantize_log_powers`
    state_labels: Ragged  # one per frame
    speaker_labels: Ints  # one per recording
    phrase_labels: Ints
    band_centers_hz: Floats
    recording_mask: Bools | bool = True  # recordings that may be sampled
    warp_factors: tuple[float, ...] = TRAINING_VTLP_FACTORS

    def sample_minibatch(self, crop_count: int, frame_count: int, rng: Generator) -> Minibatch:
        """Return a minibatch of `crop_count` perturbed crops, each of `frame_count` frames."""
        recording_indices = np.searchsorted(self._cumulative_probabilities, rng.random(crop_count), side="right")
        rows = self._sample_crop_rows(recording_indices, frame_count, rng)
        warp_indices = rng.integers(len(self.warp_factors), size=crop_count)
        speakers = self.speaker_labels[recording_indices] * len(self.warp_factors) + warp_indices
        phrases = self.phrase_labels[recording_indices]

        # Two types of synthetic negative represent speech that is absent from training: splices of two phrases,
        # and time-reversed speech, which also matches no HMM state.
        spliced_indices = np.arange(round(SPLICED_FRACTION * crop_count))
        reversed_indices = np.arange(crop_count - round(REVERSED_FRACTION * crop_count), crop_count)
        source_indices = spliced_indices + len(spliced_indices)
        splice_frame = int(frame_count * rng.uniform(0.42, 0.58))
        rows[spliced_indices, splice_frame:] = rows[source_indices, splice_frame:]
        speakers[spliced_indices] = IGNORED_LABEL
        phrases[spliced_indices] = np.where(
            phrases[spliced_indices] == phrases[source_indices], phrases[spliced_indices], NO_PHRASE_LABEL
        )
        rows[reversed_indices], phrases[reversed_indices] = rows[reversed_indices, ::-1], NO_PHRASE_LABEL
        states = self.state_labels.data[rows[:, STRIDE // 2 :: STRIDE]]
        states[reversed_indices] = np.minimum(states[reversed_indices], OTHER_STATE)

        inputs = compute_network_input(self._perturbation(_dequantize_powers(self.log_powers, rows), rng))
        for warp_index, crop_indices in group_by_label(warp_indices):
            if self.warp_factors[warp_index] != 1:
                inputs[crop_indices] = np.tensordot(inputs[crop_indices], self._warp_matrices[warp_index], 1)
        return Minibatch(inputs, states, {"voice": speakers, "phrase": phrases})

    def _sample_crop_rows(self, recording_indices: Ints, frame_count: int, rng: Generator) -> Ints:
        """Return `log_powers` row indices (crops, frame_count): one speech crop per recording, at a random tempo."""
        first, last = self._speech_bounds[:, recording_indices]
        max_offsets = np.maximum(last - first - frame_count, 0) / 2 + MAX_JITTER_FRAMES
        centers = (first + last) / 2 + rng.uniform(-max_offsets, max_offsets)
        tempos = rng.uniform(1 - MAX_TEMPO_CHANGE, 1 + MAX_TEMPO_CHANGE, len(recording_indices))
        rows = np.rint(centers[:, None] + np.outer(tempos, np.arange(frame_count) - frame_count / 2)).astype(np.intp)
        starts = self.state_labels.start_offsets[recording_indices, None]
        return rows.clip(starts, starts + self.state_labels.lengths[recording_indices, None] - 1)

    @cached_property
    def _speech_bounds(self) -> Ints:
        """Return each recording's first and last speech row, shape (2, recordings); reversed if it has no speech."""
        is_speech, starts = self.state_labels.data != SILENCE_STATE, self.state_labels.start_offsets
        rows, ends = np.arange(len(is_speech)), starts + self.state_labels.lengths - 1
        first = np.minimum.reduceat(np.where(is_speech, rows, ends[self.state_labels.row_ids]), starts)
        return np.array(
            [first, np.maximum.reduceat(np.where(is_speech, rows, starts[self.state_labels.row_ids]), starts)]
        )

    @cached_property
    def _cumulative_probabilities(self) -> Floats:
        """Return the cumulative sampling probabilities of the recordings. Rare phrases are oversampled."""
        _, phrase_indices, counts = np.unique(self.phrase_labels, return_inverse=True, return_counts=True)
        cumulative_weights = np.cumsum(
            self.recording_mask
            * np.where(self.phrase_labels == IGNORED_LABEL, np.median(counts), counts[phrase_indices]) ** -0.5
        )
        return cumulative_weights / cumulative_weights[-1]

    @cached_property
    def _warp_matrices(self) -> Floats:
        return np.stack([make_warp_matrix(self.band_centers_hz, factor) for factor in self.warp_factors])

    @cached_property
    def _perturbation(self) -> MelPerturbation:
        return MelPerturbation(self.band_centers_hz.astype(np.float32))
