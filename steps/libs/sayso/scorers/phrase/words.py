"""Word-level phrase verification, in which the lowest-scoring word or gap determines the score.

A word that occurs in the enrollment is compared with its enrolled model. Other words are scored without one.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sayso.core.arrays import Arrays, Bools, Floats, Ragged, TrialIndices, select_by_prefix
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import keyed_field
from sayso.models.subspaces import compute_trial_dot_products, normalize_length
from sayso.models.worst_segment import combine_segment_scores, compute_segment_scores
from sayso.scorers.base import Scorer, ScorerSettings, ScoreSpec
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.phrase.word_measures import GAP_MEASURES, POSITIONS_PER_WORD, WORD_MEASURES, WordSegmentation
from sayso.scorers.speaker.neural import NeuralScorer

COMPARISON_MEASURES = {
    "trajectory_similarity": 1,
    "min_half_similarity": 1,
    "embedding_similarity": 1,
    "duration_excess": -1,
    "enrollment_trajectory_similarity": -1,
    "enrollment_embedding_similarity": -1,
}
WORD_MEASURE_SIGNS, GAP_MEASURE_SIGNS = (
    np.array([*measures.values()], np.float32) for measures in (WORD_MEASURES, GAP_MEASURES)
)
LOG_DURATION_INDEX, COMPETITOR_MARGIN_INDEX = map(list(WORD_MEASURES).index, ("log_duration", "competitor_margin"))
EMBEDDING_SIMILARITY_INDEX = 2 * len(WORD_MEASURES) + list(COMPARISON_MEASURES).index("embedding_similarity")
# A word instance is excluded from the model if its LLR is below OUTLIER_LLR and OUTLIER_LLR_GAP below the best.
OUTLIER_LLR, OUTLIER_LLR_GAP = -1.0, 2.0


@dataclass(frozen=True)
class WordScorerSettings(ScorerSettings):
    features: str = ""  # always the front ends of the networks and the HMM
    augment: bool = False
    neural_scorer_name: str = keyed_field("networks", "neural")  # the name of a scorer of type neural
    # maximum number of simulated training enrollments, each with a target test and several word-error tests
    max_simulated_enrollments: int = keyed_field("rehearsals", 800)
    seed: int = 0

    def __post_init__(self) -> None:
        if self.features:
            raise SaysoError(
                f"features must be unset, got '{self.features}'. A words scorer uses the front ends of its networks."
            )
        if self.max_simulated_enrollments < 1:
            raise SaysoError(f"rehearsals must be >= 1, got {self.max_simulated_enrollments}.")
        if self.seed < 0:
            raise SaysoError(f"seed must be >= 0, got {self.seed}.")

    @property
    def front_end_names(self) -> tuple[str, ...]:
        return ()

    @property
    def scorer_dependencies(self) -> Mapping[str, str]:
        return {self.neural_scorer_name: "neural"}


class SegmentWeights(NamedTuple):
    """Word and gap weights for `models.worst_segment`."""

    word_weights: Floats
    gap_weights: Floats


class WordFeatures(NamedTuple):
    """The fields of a matrix with one row per word. A recording has an extra row for its final gap only."""

    word_key: Floats  # CRC-32 of the word, as two 16-bit halves that float32 represents exactly
    word_measures: Floats  # WORD_MEASURES
    gap_measures: Floats  # GAP_MEASURES of the preceding gap; in a model, of the gap with the most speech
    enrollment_similarities: Floats  # in a model: trajectory and embedding similarity between its instances
    embedding: Floats  # the phrase embedding of this word
    trajectory: Floats  # the last shared network layer at each position in the word, concatenated

    def to_matrix(self) -> Floats:
        return np.concatenate(self, axis=-1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class WordScorer(Scorer[WordScorerSettings]):
    Settings = WordScorerSettings

    neural_scorer: NeuralScorer
    unenrolled_weights: SegmentWeights
    enrolled_weights: SegmentWeights
    projection: Floats  # (layer width + 1, word-discriminant directions); the last row is the offset
    target_similarities: Floats  # trajectory and embedding similarity of a target trial

    @property
    def columns(self) -> Sequence[ScoreSpec]:
        return ScoreSpec("llr", "words"), ScoreSpec("match", "phrase"), ScoreSpec("choice", "phrase")

    @classmethod
    def from_arrays(cls, settings: WordScorerSettings, context: ScorerContext, arrays: Arrays) -> WordScorer:
        weights = (select_by_prefix(arrays, f"{name}/") for name in ("alone", "enrolled"))
        unenrolled, enrolled = (SegmentWeights(group["words"], group["gaps"]) for group in weights)
        return cls(
            context.scorers[settings.neural_scorer_name], unenrolled, enrolled, arrays["projection"], arrays["usual"]
        )

    def arrays(self) -> Arrays:
        weights = {
            "alone/words": self.unenrolled_weights.word_weights,
            "alone/gaps": self.unenrolled_weights.gap_weights,
        }
        weights |= {
            "enrolled/words": self.enrolled_weights.word_weights,
            "enrolled/gaps": self.enrolled_weights.gap_weights,
        }
        return weights | {"projection": self.projection, "usual": self.target_similarities}

    def observe(self, batch: Batch) -> Ragged:
        return batch.get_or_compute(self, self._extract_projected_features)

    def _extract_projected_features(self, batch: Batch) -> Ragged:
        """Return `project_word_features(extract_word_features(batch))`, projecting first.

        All claims then share the projection, and less data is copied.
        """
        hidden = self.neural_scorer.ensemble.forward_full_batch(batch).hidden_activations.data
        projected = batch.recordings.get_or_compute((self, batch.copy_index), lambda: self._project_activations(hidden))
        return self._build_feature_rows(
            batch, lambda segmentation: _normalize_trajectories(segmentation.compute_word_trajectories(projected))
        )

    def extract_word_features(self, batch: Batch) -> Ragged:
        """Return the WordFeatures rows of each recording, with unprojected trajectories. No fitted value is used."""
        return self._build_feature_rows(
            batch,
            lambda segmentation: segmentation.compute_word_trajectories(
                self.neural_scorer.ensemble.forward_full_batch(batch).hidden_activations.data
            ),
        )

    def _build_feature_rows(self, batch: Batch, compute_trajectories: Callable[[WordSegmentation], Floats]) -> Ragged:
        aligned_rows = np.flatnonzero(batch.alignment.is_aligned)
        lengths = np.zeros(len(batch), np.intp)
        if not len(aligned_rows):
            return Ragged(np.zeros((0, 0), np.float32), lengths)
        segmentation = WordSegmentation(batch.take(aligned_rows), self.neural_scorer)
        keys = compute_word_keys(" ".join(segmentation.batch.phrases))
        gaps = np.zeros((len(keys), len(GAP_MEASURES)))
        similarities = np.zeros((len(keys), len(self.target_similarities)))
        words = WordFeatures(
            keys,
            segmentation.compute_word_measures(),
            gaps,
            similarities,
            segmentation.word_embeddings,
            compute_trajectories(segmentation).reshape(len(keys), -1),
        )
        rows = np.insert(words.to_matrix(), segmentation.word_counts.cumsum(), 0, axis=0)
        self.split_fields(rows).gap_measures[:] = segmentation.compute_gap_measures()
        lengths[aligned_rows] = segmentation.word_counts + 1
        return Ragged(rows, lengths)

    def project_word_features(self, word_features: Ragged) -> Ragged:
        """Return `word_features` with projected and length-normalized trajectories."""
        if not len(word_features.data):
            return word_features
        rows = self.split_fields(word_features.data)
        positions = self._project_activations(rows.trajectory.reshape(-1, len(self.projection) - 1))
        return word_features.with_data(
            rows._replace(trajectory=_normalize_trajectories(positions).reshape(len(rows.word_key), -1)).to_matrix()
        )

    def _project_activations(self, hidden: Floats) -> Floats:
        return hidden @ self.projection[:-1] + self.projection[-1]

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        """Return a model with one WordFeatures row per distinct word."""
        fields = self.split_fields(statistics.data)
        max_gap_measures = np.median(np.maximum.reduceat(fields.gap_measures, statistics.start_offsets), axis=0)
        words = np.delete(statistics.data, statistics.lengths.cumsum() - 1, axis=0)
        keys = _join_key_halves(self.split_fields(words).word_key)
        scores = compute_segment_scores(self.split_fields(words).word_measures, self.unenrolled_weights.word_weights)
        model = []
        for key in np.unique(keys):
            min_llr = min(OUTLIER_LLR, scores[keys == key].max() - OUTLIER_LLR_GAP)
            instances = words[(keys == key) & (scores >= min_llr)]
            mean, instance_count = self.split_fields(instances.mean(axis=0)), len(instances)
            # Mean cosines between instances, with target_similarities as a prior of one instance.
            squared_norms = np.array([mean.trajectory @ mean.trajectory, mean.embedding @ mean.embedding])
            similarities = (instance_count * squared_norms - 1 + self.target_similarities) / instance_count
            measures = np.median(self.split_fields(instances).word_measures, axis=0)
            model.append(
                WordFeatures(
                    self.split_fields(instances[0]).word_key,
                    measures,
                    max_gap_measures,
                    similarities,
                    mean.embedding,
                    mean.trajectory,
                ).to_matrix()
            )
        return np.array(model)

    def stack(self, models: Sequence[Floats], phrase: str) -> tuple[Floats, Bools]:
        """Return each model's row for each word of `phrase`, and a (models, words) mask of the enrolled words."""
        rows = Ragged.from_arrays(models)
        is_same_word = _join_key_halves(self.split_fields(rows.data).word_key)[:, None] == _join_key_halves(
            compute_word_keys(phrase)
        )
        row_indices, word_indices = is_same_word.nonzero()
        selected_rows = np.tile(rows.start_offsets[:, None], is_same_word.shape[1])
        selected_rows[rows.row_ids[row_indices], word_indices] = row_indices
        return rows.data[selected_rows], rows.with_data(is_same_word).compute_sums() > 0

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        """Return each trial's worst-segment LLR, mean embedding similarity and negated mean competitor margin.

        The two means separate wrong phrases from truncated targets.
        """
        (words, gaps), is_enrolled = self.compare_segments(models[0], tests, trials), models[1][trials.model_indices]
        embedding_similarities = np.where(
            is_enrolled, words[..., EMBEDDING_SIMILARITY_INDEX], self.target_similarities[1]
        ).mean(axis=1)
        phrase_llrs = combine_segment_scores(np.hstack(self.compute_segment_scores(words, gaps, is_enrolled)))
        return np.column_stack([phrase_llrs, embedding_similarities, -words[..., COMPETITOR_MARGIN_INDEX].mean(axis=1)])

    def compute_segment_scores(
        self, word_measures: Floats, gap_measures: Floats, is_enrolled: Bools
    ) -> tuple[Floats, Floats]:
        """Return the (trials, words) and (trials, words + 1) LLRs for the output of `compare_segments`."""
        unenrolled_llrs = compute_segment_scores(
            word_measures[..., : len(WORD_MEASURES)], self.unenrolled_weights.word_weights
        )
        word_llrs = np.where(
            is_enrolled, compute_segment_scores(word_measures, self.enrolled_weights.word_weights), unenrolled_llrs
        )
        return word_llrs, compute_segment_scores(gap_measures, self.enrolled_weights.gap_weights)

    def compare_segments(self, models: Floats, tests: Ragged, trials: TrialIndices) -> tuple[Floats, Floats]:
        """Return the word measures and the gap measures of each trial.

        Both have the test's measures and their degradation relative to the model; words also have COMPARISON_MEASURES.
        A poor enrollment can therefore reduce the penalty of a poor test, but never add to its score.
        """
        model = self.split_fields(models)
        test = self.split_fields(tests.data.reshape(len(tests), -1, tests.data.shape[1]))

        def compute_dot_products(model_vectors: Floats, test_vectors: Floats) -> Floats:
            by_word = [
                compute_trial_dot_products(model_vectors[:, index], test_vectors[:, index], trials)
                for index in range(model_vectors.shape[1])
            ]
            return np.column_stack(by_word)

        first_half, second_half = map(
            compute_dot_products, np.split(model.trajectory, 2, axis=2), np.split(test.trajectory, 2, axis=2)
        )
        test_measures, gaps = test.word_measures[trials.test_indices, :-1], test.gap_measures[trials.test_indices]
        gain = (test_measures - model.word_measures[trials.model_indices]) * WORD_MEASURE_SIGNS
        gap_gain = (gaps - model.gap_measures[trials.model_indices, :1]) * GAP_MEASURE_SIGNS
        embedding_similarities = compute_dot_products(model.embedding, test.embedding)
        duration_excess = gain[..., LOG_DURATION_INDEX].clip(0)
        comparisons = np.stack(
            [
                first_half + second_half,
                2 * np.minimum(first_half, second_half),
                embedding_similarities,
                duration_excess,
            ],
            axis=2,
        )
        words = np.concatenate(
            [test_measures, (-gain).clip(0), comparisons, model.enrollment_similarities[trials.model_indices]], axis=2
        )
        return words, np.concatenate([gaps, (-gap_gain).clip(0)], axis=2)

    def split_fields(self, rows: Floats) -> WordFeatures:
        """Return views of `rows`, split along the last axis into WordFeatures fields."""
        return WordFeatures(*(rows[..., field] for field in self._field_slices))

    @cached_property
    def _field_slices(self) -> list[slice]:
        widths = [
            2,
            len(WORD_MEASURES),
            len(GAP_MEASURES),
            len(self.target_similarities),
            self.neural_scorer.ensemble.phrase_centers.shape[1],
        ]
        return [slice(*edges) for edges in pairwise([0, *np.cumsum(widths).tolist(), None])]


def compute_word_keys(text: str) -> Floats:
    """Return the (words, 2) checksums that identify the words of `text` in a model matrix."""
    return np.array([divmod(zlib.crc32(word.encode()), 1 << 16) for word in text.split()], np.float32).reshape(-1, 2)


def _normalize_trajectories(positions: Floats) -> Floats:
    """Return `positions` scaled to equal norms, such that each word's trajectory has unit length."""
    return normalize_length(positions.reshape(-1, positions.shape[-1])) / np.sqrt(np.float32(POSITIONS_PER_WORD))


def _join_key_halves(keys: Floats) -> Floats:
    return keys @ np.array([1 << 16, 1], np.float64)
