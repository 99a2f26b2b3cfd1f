"""Segmentation of recordings into their claimed words and the gaps around them, with measures of each segment."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged
from sayso.models.nnet.inputs import SILENCE_STATE
from sayso.models.nnet.network import STRIDE
from sayso.scorers.batch import Batch
from sayso.scorers.phrase.acoustic_outputs import AcousticOutputs, ScoredAlignment
from sayso.scorers.speaker.neural import NeuralScorer

# The sign of each measure: 1 if higher is better, and -1 if lower is better.
WORD_MEASURES = {"mean_gop": 1, "worst_window_gop": 1, "log_duration": 1, "competitor_margin": -1}
GAP_MEASURES = {"speech": -1}

WINDOW_FRAMES = 16  # frames, about a syllable
MAX_GAP_SPEECH = 9.0  # saturation level, equivalent to one short, clearly spoken word
# A word is sampled at points evenly spaced over its states, which are then pooled into positions.
POSITIONS_PER_WORD, TRAJECTORY_POINTS = 6, 12
EMBEDDING_POINTS = 20  # samples over a word and its adjacent pauses, for its embedding
_TRIANGULAR_WEIGHTS = 1 - np.abs(
    (np.arange(TRAJECTORY_POINTS) + 0.5) * POSITIONS_PER_WORD / TRAJECTORY_POINTS
    - 0.5
    - np.arange(POSITIONS_PER_WORD)[:, None]
)
POOLING_MATRIX = (_TRIANGULAR_WEIGHTS.clip(0) / _TRIANGULAR_WEIGHTS.clip(0).sum(axis=1, keepdims=True)).astype(
    np.float32
)  # (positions, points)


@dataclass(frozen=True, eq=False)
class WordSegmentation:
    """Recordings segmented as gap, word, gap, ..., word, gap. A gap may have zero frames."""

    batch: Batch  # every recording must be aligned
    neural_scorer: NeuralScorer

    @cached_property
    def scored_alignment(self) -> ScoredAlignment:
        return self._acoustic_outputs.align_claimed_phrases(self.batch)

    @cached_property
    def word_counts(self) -> Ints:
        """Return the number of claimed words in each recording."""
        return np.array([len(phrase.split()) for phrase in self.batch.phrases], np.intp)

    def compute_word_measures(self) -> Floats:
        """Return the (words, WORD_MEASURES) matrix."""
        segments, gops = self._segments, self.scored_alignment.frame_gops
        cumulative_gops = np.append(0, gops.cumsum(dtype=np.float64))
        ends = np.arange(1, len(cumulative_gops))
        window_gops = (
            cumulative_gops[ends]
            - cumulative_gops[np.maximum(ends - WINDOW_FRAMES, segments.start_offsets[segments.row_ids])]
        ) / WINDOW_FRAMES
        measures = [
            segments.with_data(gops).compute_means()[self._word_segment_indices],
            np.minimum.reduceat(
                np.where(segments.row_ids % 2, window_gops, 0), segments.start_offsets[self._word_segment_indices]
            ),
            np.log(segments.lengths[self._word_segment_indices] / self._state_boundaries[2]),
            self._compute_competitor_margins(),
        ]
        return np.column_stack(measures).astype(np.float32)

    def compute_gap_measures(self) -> Floats:
        """Return the (words + recordings, GAP_MEASURES) speech content of the gaps, discounted below the word level."""
        segments = self._segments
        (levels, silence_costs) = self.batch.get_or_compute_shared(
            (self.neural_scorer, "frame_activity"), self._compute_frame_activity
        ).data.T
        frame_levels = self.scored_alignment.alignment.transition_ids.with_data(levels)
        word_levels = frame_levels.filter_rows(segments.row_ids % 2 == 1).compute_means().repeat(frame_levels.lengths)
        speech_weights = silence_costs * np.minimum(levels / word_levels, 1)
        return np.minimum(
            segments.with_data(speech_weights).compute_sums()[::2, None] / WINDOW_FRAMES, MAX_GAP_SPEECH
        ).astype(np.float32)

    def compute_word_trajectories(self, activations: Floats) -> Floats:
        """Return (words, POSITIONS_PER_WORD, width) trajectories. `activations` has one row per network step."""
        recording_indices = self._word_recording_indices
        boundaries, first_states, state_counts = self._state_boundaries
        points = (
            first_states[:, None] + state_counts[:, None] * (np.arange(TRAJECTORY_POINTS) + 0.5) / TRAJECTORY_POINTS
        )
        frames = (
            np.interp(points, np.arange(len(boundaries)), boundaries).astype(np.intp)
            - self.scored_alignment.alignment.transition_ids.start_offsets[recording_indices, None]
        )
        starts = self._acoustic_outputs.hidden_activations.start_offsets[
            self.batch.recording_indices[recording_indices], None
        ]
        return POOLING_MATRIX @ activations.take(starts + frames // STRIDE, axis=0)

    @cached_property
    def word_embeddings(self) -> Floats:
        """Return the phrase embedding of each word, extended into the adjacent gaps to tolerate alignment errors."""
        outputs, segments = self._acoustic_outputs, self._segments
        is_inner_gap = (np.roll(segments.lengths[1::2], 1) > 0) & (segments.lengths[1::2] > 0)
        gap_extensions = segments.lengths[::2] / (1 + is_inner_gap)
        word_indices = self._word_segment_indices // 2
        start_frames = (
            segments.start_offsets[self._word_segment_indices]
            - gap_extensions[word_indices]
            - self.scored_alignment.alignment.transition_ids.start_offsets[self._word_recording_indices]
        )
        frame_counts = (
            gap_extensions[word_indices]
            + segments.lengths[self._word_segment_indices]
            + gap_extensions[word_indices + 1]
        )
        points = start_frames[:, None] + frame_counts[:, None] * (np.arange(EMBEDDING_POINTS) + 0.5) / EMBEDDING_POINTS
        steps = (
            outputs.hidden_activations.start_offsets[self.batch.recording_indices[self._word_recording_indices], None]
            + points.astype(np.intp) // STRIDE
        )
        return self.neural_scorer.ensemble.compute_phrase_embeddings(outputs.phrase_activations, steps)

    def _compute_frame_activity(self, batch: Batch) -> Ragged:
        """Return, per frame, the relative level and the negated GOP of silence."""
        front_end_name = batch.context.hmm_features
        energy = batch.context.get_spectral_front_end(front_end_name).compute_log_energy(
            batch.get_static_features(front_end_name)
        )
        levels = np.exp((energy.data - energy.compute_means()[energy.row_ids]) / 4)
        silence_gops = self._acoustic_outputs.compute_gops(np.arange(len(levels)), SILENCE_STATE)
        return energy.with_data(np.column_stack([levels, -silence_gops.clip(max=0)]))

    @cached_property
    def _acoustic_outputs(self) -> AcousticOutputs:
        return AcousticOutputs.from_batch(self.batch, self.neural_scorer)

    def _compute_competitor_margins(self) -> Floats:
        """Return the best phrase cosine minus that of the claimed word, or 0 if it is not a training phrase."""
        labels = np.array(
            [self.neural_scorer.phrase_labels.get(word, -1) for word in " ".join(self.batch.phrases).split()]
        )
        cosines = self.word_embeddings @ self.neural_scorer.ensemble.phrase_centers.T
        return (cosines.max(axis=1) - cosines[np.arange(len(labels)), labels]) * (labels >= 0)

    @cached_property
    def _word_recording_indices(self) -> Ints:
        """Return the batch row of each word."""
        return np.arange(len(self.batch)).repeat(self.word_counts)

    @cached_property
    def _segments(self) -> Ragged:
        """Return the frames of each segment. An empty word follows each final gap, so that words have odd indices."""
        word_indices = self.scored_alignment.alignment.word_indices
        assert word_indices is not None
        first_segments = 2 * (np.cumsum(self.word_counts + 1) - self.word_counts - 1)[word_indices.row_ids]
        next_gap = np.maximum.accumulate(first_segments + 2 * word_indices.data + 2)
        return Ragged(
            word_indices.data,
            np.bincount(next_gap - (word_indices.data >= 0), minlength=2 * (self.word_counts + 1).sum()),
        )

    @cached_property
    def _word_segment_indices(self) -> Ints:
        return 2 * np.flatnonzero(self._segments.lengths[1::2]) + 1

    @cached_property
    def _state_boundaries(self) -> tuple[Ints, Ints, Ints]:
        """Return the frames at which the state changes, each word's first index into them, and its state count."""
        segments, pdfs = self._segments, self.scored_alignment.alignment.pdf_ids
        boundaries = np.append(
            np.flatnonzero(np.diff(pdfs, prepend=-1) | np.diff(segments.row_ids, prepend=-1)), len(pdfs)
        )
        starts = segments.start_offsets[self._word_segment_indices]
        first_states, end_states = boundaries.searchsorted(
            [starts, starts + segments.lengths[self._word_segment_indices]]
        )
        return boundaries, first_states, end_states - first_states
