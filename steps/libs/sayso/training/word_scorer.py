"""Word scorer training on simulated trials: enrollments, each with one correct test utterance and word errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # loads scipy.linalg on first use
from numpy.typing import NDArray

from sayso.core.arrays import Bools, Floats, Ints, Ragged, TrialIndices
from sayso.models.worst_segment import SegmentGroup, combine_segment_scores, fit_segment_weights
from sayso.scorers.phrase import default_weights
from sayso.scorers.phrase.word_measures import POSITIONS_PER_WORD
from sayso.scorers.phrase.words import (
    COMPARISON_MEASURES,
    GAP_MEASURE_SIGNS,
    WORD_MEASURE_SIGNS,
    SegmentWeights,
    WordScorer,
    compute_word_keys,
)
from sayso.scorers.speaker.neural import NeuralScorer
from sayso.training.word_errors import (
    CORRECT_PHRASE,
    GARBLED_WORD,
    SUBSTITUTED_WORD,
    TRUNCATED_WORD,
    WORD_ERROR_GENERATORS,
)

PROJECTION_DIMENSION = 48
SHRINKAGE = 0.5  # of the within-class covariance, toward isotropy
FOLD_COUNT = 3
MISSING_WORD_PROBABILITY = 0.02  # that a recording omits a word of its transcript
# Label noise of the simulated errors. It is higher for truncation, which also occurs in natural speech.
UNDETECTABLE_ERROR_PROBABILITY, UNDETECTABLE_TRUNCATION_PROBABILITY = 0.02, 0.25
MAX_ERROR_ACCEPT_RATE = 0.03
MAX_GARBLED_ACCEPT_RATE = 0.15  # garbled words are more similar to the original than substitutions
MAX_EMPTY_GAP_SCORE = 5.0  # a higher value accepts quiet insertions; a lower one rejects long phrases with a breath
MIN_SUBSTITUTION_FRACTION = 0.1  # if this fraction of the simulations has a substitution, garbled words are excluded

type TrialTypes = NDArray[np.str_]  # one per test utterance


@dataclass(frozen=True)
class PhraseTrialFeatures:
    """The word scorer's features for one `SimulatedPhraseTrials`."""

    speaker: str
    claimed_text: str
    enrollment_features: Ragged
    test_features: Ragged
    trial_types: Sequence[str]  # one per test utterance, CORRECT_PHRASE first

    def exclude_trial_types(self, *excluded_types: str) -> PhraseTrialFeatures:
        type_by_row = {
            row: trial_type for row, trial_type in enumerate(self.trial_types) if trial_type not in excluded_types
        }
        return replace(
            self, test_features=self.test_features.take(np.array([*type_by_row])), trial_types=[*type_by_row.values()]
        )


def make_default_word_scorer(neural: NeuralScorer) -> WordScorer:
    """Return a word scorer with the default weights and an identity projection."""
    hidden_width = neural.ensemble.hidden_width
    return WordScorer(
        neural,
        default_weights.UNENROLLED_WEIGHTS,
        default_weights.ENROLLED_WEIGHTS,
        np.eye(hidden_width + 1, hidden_width, dtype=np.float32),
        default_weights.TARGET_SIMILARITIES,
    )


def fit_word_scorer(scorer: WordScorer, simulations: Sequence[PhraseTrialFeatures]) -> WordScorer:
    """Return `scorer` with its weights and LDA projection fitted to `simulations`, or unchanged if there are none."""
    if not simulations:
        return scorer
    substitution_count = sum(SUBSTITUTED_WORD in simulation.trial_types for simulation in simulations)
    if substitution_count >= MIN_SUBSTITUTION_FRACTION * len(simulations):
        simulations = [simulation.exclude_trial_types(GARBLED_WORD) for simulation in simulations]
    # Truncated and garbled words are detectable only by comparison with an enrollment.
    unenrolled_simulations = [
        simulation.exclude_trial_types(TRUNCATED_WORD, GARBLED_WORD) for simulation in simulations
    ]
    scorer = replace(scorer, unenrolled_weights=_fit_unenrolled_weights(scorer, unenrolled_simulations))

    # Fit the weights on out-of-fold projections, because test speakers are also unseen by the projection.
    folds = np.unique([simulation.speaker for simulation in simulations], return_inverse=True)[1] % FOLD_COUNT
    scatters = np.zeros((folds.max() + 1, 2, len(scorer.projection), len(scorer.projection)))
    for fold, simulation in zip(folds, simulations):
        scatters[fold] += _compute_scatter_matrices(scorer, simulation)
    total_scatter = scatters.sum(axis=0)
    fold_scorers = [
        replace(scorer, projection=_fit_lda_projection(total_scatter - fold_scatter * (len(scatters) > 1)))
        for fold_scatter in scatters
    ]
    comparisons = [
        (_compare_with_enrollment(fold_scorers[fold], simulation), simulation)
        for fold, simulation in zip(folds, simulations)
        if len(simulation.enrollment_features)
    ]
    scorer = replace(scorer, projection=_fit_lda_projection(total_scatter))
    if not comparisons:
        return scorer
    words, gaps, is_enrolled = (
        Ragged.from_arrays([values for comparison, _ in comparisons for values in comparison[index]])
        for index in range(3)
    )
    trial_types = np.array([trial_type for _, simulation in comparisons for trial_type in simulation.trial_types])
    return _fit_enrolled_weights(scorer, words, gaps, is_enrolled.data, trial_types)


def _fit_unenrolled_weights(scorer: WordScorer, simulations: Sequence[PhraseTrialFeatures]) -> SegmentWeights:
    test_features = Ragged.from_concatenation([simulation.test_features for simulation in simulations])
    fields, is_word = scorer.split_fields(test_features.data), np.diff(test_features.row_ids, append=-1) == 0
    words = test_features.with_data(fields.word_measures).filter_rows(is_word)
    gaps = test_features.with_data(fields.gap_measures)
    groups = [
        SegmentGroup(words, WORD_MEASURE_SIGNS, scorer.unenrolled_weights.word_weights),
        SegmentGroup(gaps, GAP_MEASURE_SIGNS, scorer.unenrolled_weights.gap_weights),
    ]
    return SegmentWeights(
        *_fit_group_weights(
            groups,
            np.array([trial_type for simulation in simulations for trial_type in simulation.trial_types]),
            words.lengths,
        )
    )


def _fit_enrolled_weights(
    scorer: WordScorer, words: Ragged, gaps: Ragged, is_enrolled: Bools, trial_types: TrialTypes
) -> WordScorer:
    word_signs = np.r_[WORD_MEASURE_SIGNS, -np.ones_like(WORD_MEASURE_SIGNS), [*COMPARISON_MEASURES.values()]]
    groups = [
        SegmentGroup(words.filter_rows(is_enrolled), word_signs, scorer.enrolled_weights.word_weights),
        SegmentGroup(
            gaps, np.r_[GAP_MEASURE_SIGNS, -np.ones_like(GAP_MEASURE_SIGNS)], scorer.enrolled_weights.gap_weights
        ),
        SegmentGroup(
            words.with_data(words.data[:, : len(WORD_MEASURE_SIGNS)]).filter_rows(~is_enrolled),
            WORD_MEASURE_SIGNS,
            scorer.unenrolled_weights.word_weights,
        ),
    ]
    word_weights, gap_weights, _ = _fit_group_weights(groups, trial_types, words.lengths)
    fitted_scorer = replace(scorer, enrolled_weights=SegmentWeights(word_weights, gap_weights))
    word_and_gap_scores = fitted_scorer.compute_segment_scores(words.data, gaps.data, is_enrolled)
    scores_by_trial = list(zip(*map(Ragged.with_data, (words, gaps), word_and_gap_scores)))
    scores = np.array(
        [combine_segment_scores(np.concatenate(segment_scores)[None])[0] for segment_scores in scores_by_trial]
    )
    shifted_weights = np.append(
        word_weights[:-1], word_weights[-1] - _compute_bias_correction(scores, trial_types)
    ).astype(np.float32)
    scorer = replace(
        scorer,
        enrolled_weights=SegmentWeights(
            shifted_weights, np.append(gap_weights[:-1], min(gap_weights[-1], np.float32(MAX_EMPTY_GAP_SCORE)))
        ),
    )

    if len(correct_words := words.data[is_enrolled & (trial_types == CORRECT_PHRASE)[words.row_ids]]):
        values_by_measure = dict(zip(COMPARISON_MEASURES, correct_words[:, -len(COMPARISON_MEASURES) :].T))
        scorer = replace(
            scorer,
            target_similarities=np.median(
                [values_by_measure[name] for name in ("trajectory_similarity", "embedding_similarity")], axis=1
            ),
        )
    return scorer


def _compute_bias_correction(scores: Floats, trial_types: TrialTypes) -> float:
    """Return the offset >= 0 to subtract from `scores` so that a threshold of 0 meets the maximum accept rates.

    It is positive if correct utterances vary widely, as they do with little training data.
    """
    mask_by_max_rate = {
        MAX_ERROR_ACCEPT_RATE: ~np.isin(trial_types, (CORRECT_PHRASE, TRUNCATED_WORD, GARBLED_WORD)),
        MAX_GARBLED_ACCEPT_RATE: trial_types == GARBLED_WORD,
    }
    quantiles = [np.quantile(scores[mask], 1 - max_rate) for max_rate, mask in mask_by_max_rate.items() if mask.any()]
    return max([0.0, *map(float, quantiles)])


def _fit_group_weights(groups: Sequence[SegmentGroup], trial_types: TrialTypes, word_counts: Ints) -> list[Floats]:
    undetectable_probabilities = np.where(
        trial_types == TRUNCATED_WORD, UNDETECTABLE_TRUNCATION_PROBABILITY, UNDETECTABLE_ERROR_PROBABILITY
    )
    mislabel_probabilities = np.where(
        trial_types == CORRECT_PHRASE, 1 - (1 - MISSING_WORD_PROBABILITY) ** word_counts, undetectable_probabilities
    )
    return fit_segment_weights(
        groups,
        np.array([[CORRECT_PHRASE, *WORD_ERROR_GENERATORS].index(trial_type) for trial_type in trial_types]),
        mislabel_probabilities,
    )


def _compare_with_enrollment(scorer: WordScorer, simulation: PhraseTrialFeatures) -> tuple[Floats, Floats, Bools]:
    """Return the word measures, gap measures and enrolled-word mask of each test utterance in `simulation`."""
    model, is_enrolled = scorer.stack(
        [scorer.enroll(scorer.project_word_features(simulation.enrollment_features), "")], simulation.claimed_text
    )
    trials = TrialIndices.from_counts(1, len(simulation.test_features))
    test_features = scorer.project_word_features(simulation.test_features)
    return *scorer.compare_segments(model, test_features, trials), is_enrolled[trials.model_indices]


def _compute_scatter_matrices(scorer: WordScorer, simulation: PhraseTrialFeatures) -> Floats:
    """Return the scatter matrices of the correct utterance's trajectories and of their differences from the enrollment.

    A constant 1 is appended to each row, so each matrix also contains the sum and the count.
    """
    test, enrollment = (
        scorer.split_fields(rows) for rows in (simulation.test_features[0][:-1], simulation.enrollment_features.data)
    )
    is_same_word = (compute_word_keys(simulation.claimed_text)[:, None] == enrollment.word_key).all(axis=2)
    weights = (is_same_word / is_same_word.sum(axis=1, keepdims=True).clip(1)).astype(np.float32)
    is_enrolled = is_same_word.any(axis=1)

    def compute_scatter(trajectories: Floats) -> Floats:
        rows = trajectories.reshape(POSITIONS_PER_WORD * len(trajectories), len(scorer.projection) - 1)
        rows = np.column_stack([rows, np.ones(len(rows), np.float32)])
        return rows.T @ rows

    return np.array(
        [
            compute_scatter(test.trajectory),
            compute_scatter((test.trajectory - weights @ enrollment.trajectory)[is_enrolled]),
        ]
    )


def _fit_lda_projection(scatters: Floats) -> Floats:
    """Return the affine LDA projection that maximizes total variance relative to the variance between repetitions."""
    moments, within_covariance = scatters[0] / scatters[0, -1, -1], scatters[1, :-1, :-1] / max(scatters[1, -1, -1], 1)
    mean = moments[-1, :-1]
    covariance = moments[:-1, :-1] - np.outer(mean, mean)
    variances = covariance.diagonal() + 1e-3 * covariance.diagonal().mean() + 1e-9
    floor = SHRINKAGE * (np.mean(within_covariance.diagonal() / variances) or 1)
    eigenvectors = scipy.linalg.eigh(covariance, within_covariance + np.diag(floor * variances))[1]
    directions = eigenvectors[:, ::-1][:, :PROJECTION_DIMENSION]
    return np.vstack([directions, -mean @ directions]).astype(np.float32)
