"""Cohort score normalization for any scorer, using training speakers with the same phrase."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ints, Ragged, TrialIndices, group_by_name, select_by_prefix
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import keyed_field
from sayso.scorers.base import Scorer, ScorerSettings, ScoreSpec
from sayso.scorers.batch import Batch
from sayso.scorers.normalization import apply_score_normalization, compute_cohort_stats
from sayso.scorers.training_set import TrainingSet

MIN_SPEAKERS = 5
MAX_PHRASES = 50


@dataclass(frozen=True)
class NormSettings:
    method: Literal["z", "t", "s", "as"] = "as"
    # maximum number of cohort models per phrase, and likewise of cohort tests
    max_cohort_size: int = keyed_field("size", 200)
    # adaptive S-norm: the highest-scoring fraction of the cohort that is used
    top_fraction: float = keyed_field("top", 0.3)
    max_recordings_per_model: int = keyed_field("recordings", 3)
    keep_raw: bool = False  # also output the raw scores

    def __post_init__(self) -> None:
        if self.max_cohort_size < MIN_SPEAKERS:
            raise SaysoError(f"size must be >= {MIN_SPEAKERS}, got {self.max_cohort_size}.")
        if not 0 < self.top_fraction <= 1:
            raise SaysoError(f"top must be > 0 and <= 1, got {self.top_fraction}.")
        if self.max_recordings_per_model < 1:
            raise SaysoError(f"recordings must be >= 1, got {self.max_recordings_per_model}.")


class _PhraseCohort(NamedTuple):
    models: Ragged
    tests: Ragged
    default_stats: Floats  # the mean of its models' statistics


@dataclass(eq=False)
class Cohort:
    """Cohort models and tests by phrase. Statistics have shape (rows, speaker scores, 2): mean, standard deviation."""

    settings: NormSettings
    scorer: Scorer
    models_by_phrase: dict[str, Ragged]
    tests_by_phrase: dict[str, Ragged]
    default_stats: Floats  # (speaker columns, 2); keeps the score scale for a phrase without a cohort
    _stacked_models_by_phrase: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_training_set(
        cls, settings: NormSettings, scorer: Scorer, scorer_settings: ScorerSettings, training_set: TrainingSet
    ) -> Cohort:
        if not _get_speaker_columns(scorer):
            raise SaysoError(
                f"`norm` requires a score column with the role 'voice', but {type(scorer).__name__} has none. "
                "Remove the `norm` block."
            )
        rows_by_phrase = _select_cohort_recordings(training_set, settings)
        rows = [model_rows.data for model_rows in rows_by_phrase.values()]
        recording_counts = [model_rows.lengths for model_rows in rows_by_phrase.values()]
        results = training_set.map(
            _build_phrase_cohort, settings, scorer, scorer_settings, shards=rows, shard_args=recording_counts
        )
        cohorts = {phrase: result for phrase, result in zip(rows_by_phrase, results) if result is not None}
        models = {phrase: cohort.models for phrase, cohort in cohorts.items()}
        tests = {phrase: cohort.tests for phrase, cohort in cohorts.items()}
        identity_stats = np.tile([0.0, 1.0], (len(_get_speaker_columns(scorer)), 1))
        default_stats = np.mean([cohort.default_stats for cohort in cohorts.values()] or [identity_stats], axis=0)
        return cls(settings, scorer, models, tests, default_stats)

    @classmethod
    def from_arrays(cls, settings: NormSettings, scorer: Scorer, arrays: Arrays) -> Cohort:
        phrases = list(select_by_prefix(arrays, "models/"))
        models, tests = (
            {phrase: Ragged(arrays[f"{side}/{phrase}"], arrays[f"{side}.rows/{phrase}"]) for phrase in phrases}
            for side in ("models", "tests")
        )
        return cls(settings, scorer, models, tests, arrays["typical"])

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {"typical": self.default_stats}
        for side, matrices_by_phrase in (("models", self.models_by_phrase), ("tests", self.tests_by_phrase)):
            for phrase, matrices in matrices_by_phrase.items():
                arrays |= {
                    f"{side}/{phrase}": matrices.data,
                    f"{side}.rows/{phrase}": matrices.lengths.astype(np.int32),
                }
        return arrays

    @property
    def score_specs(self) -> list[ScoreSpec]:
        specs = list(self.scorer.columns)
        raw_specs = [ScoreSpec(f"{specs[index].name}_raw") for index in _get_speaker_columns(self.scorer)]
        return specs + raw_specs if self.settings.keep_raw else specs

    def compute_model_stats(self, models: Sequence[Floats], phrase: str) -> Floats:
        """Return the Z-norm statistics of each of `models`, from its scores on the cohort tests of `phrase`."""
        if phrase not in self.tests_by_phrase or self.settings.method == "t":
            return np.tile(self.default_stats, (len(models), 1, 1))
        score_matrix = _compute_score_matrix(
            self.scorer, self.scorer.stack(models, phrase), len(models), self.tests_by_phrase[phrase], phrase
        )
        return _compute_score_stats(score_matrix, self.settings)

    def compute_test_stats(self, tests: Ragged, phrase: str) -> Floats:
        """Return the T-norm statistics of each of `tests`, from its scores on the cohort models of `phrase`."""
        if phrase not in self.models_by_phrase or self.settings.method == "z":
            return np.tile(self.default_stats, (len(tests), 1, 1))
        if phrase not in self._stacked_models_by_phrase:
            self._stacked_models_by_phrase[phrase] = self.scorer.stack(list(self.models_by_phrase[phrase]), phrase)
        score_matrix = _compute_score_matrix(
            self.scorer, self._stacked_models_by_phrase[phrase], len(self.models_by_phrase[phrase]), tests, phrase
        )
        return _compute_score_stats(score_matrix.transpose(1, 0, 2), self.settings)

    def normalize_scores(self, scores: Floats, model_stats: Floats, test_stats: Floats) -> Floats:
        """Return `scores` with normalized speaker columns. `model_stats` and `test_stats` have one row per trial."""
        speaker_columns = _get_speaker_columns(self.scorer)
        normalized = np.hstack([scores, scores[:, speaker_columns]]) if self.settings.keep_raw else scores.copy()
        normalized[:, speaker_columns] = apply_score_normalization(
            scores[:, speaker_columns], self.settings.method, model_stats, test_stats
        )
        return normalized


def _get_speaker_columns(scorer: Scorer) -> list[int]:
    return [index for index, column in enumerate(scorer.columns) if column.role == "voice"]


def _compute_score_matrix(scorer: Scorer, models: Any, model_count: int, tests: Ragged, phrase: str) -> Floats:
    """Return the (models, tests, speaker columns) scores of all combinations."""
    scores = scorer.score(models, tests, TrialIndices.from_counts(model_count, len(tests)), phrase)
    return scores[:, _get_speaker_columns(scorer)].reshape(model_count, len(tests), -1)


def _compute_score_stats(score_matrix: Floats, settings: NormSettings) -> Floats:
    row_count, cohort_size, column_count = score_matrix.shape
    top_count = max(MIN_SPEAKERS, round(settings.top_fraction * cohort_size)) if settings.method == "as" else None
    return compute_cohort_stats(score_matrix.transpose(0, 2, 1).reshape(-1, cohort_size), top_count).reshape(
        row_count, column_count, 2
    )


def _select_cohort_recordings(training_set: TrainingSet, settings: NormSettings) -> dict[str, Ragged]:
    """Return the training rows of each cohort model, for the MAX_PHRASES most frequent phrases.

    Models with the most recordings are preferred, then the first model of each speaker.
    """
    rows_by_phrase = {}
    for phrase, rows in sorted(group_by_name(training_set.phrases).items(), key=lambda item: -len(item[1]))[
        :MAX_PHRASES
    ]:
        speaker_groups = group_by_name([training_set.speakers[row] for row in rows]).values()
        candidates = [
            (start, rows[speaker_rows[start : start + settings.max_recordings_per_model]])
            for speaker_rows in speaker_groups
            for start in range(
                0, max(1, len(speaker_rows) - settings.max_recordings_per_model + 1), settings.max_recordings_per_model
            )
        ]
        candidates.sort(key=lambda candidate: (-len(candidate[1]), candidate[0]))
        if len(speaker_groups) >= MIN_SPEAKERS:
            rows_by_phrase[phrase] = Ragged.from_arrays(
                [model_rows for _, model_rows in candidates[: settings.max_cohort_size]]
            )
    return rows_by_phrase


def _build_phrase_cohort(
    batch: Batch, settings: NormSettings, scorer: Scorer, scorer_settings: ScorerSettings, recording_counts: Ints
) -> _PhraseCohort | None:
    """Return the cohort of one phrase, or None if fewer than MIN_SPEAKERS models are usable.

    `recording_counts` gives the number of consecutive recordings of `batch` in each model.
    """
    phrase, model_rows = batch.phrases[0], Ragged(np.arange(len(batch)), recording_counts)
    enrolled = scorer.enroll_models(scorer_settings.list_batch_versions(batch), list(model_rows))
    batch_versions = scorer_settings.list_batch_versions(batch.select_with_phrase(model_rows.start_offsets, phrase))[:2]
    model_indices = np.arange(len(model_rows))
    tests = Ragged.from_concatenation([scorer.observe(version) for version in batch_versions])
    # odd-numbered cohort tests are augmented copies
    tests = tests.take(model_indices + len(model_indices) * (model_indices % len(batch_versions)))
    usable_indices = [index for index, model in enumerate(enrolled) if model is not None and tests.lengths[index]]
    if len(usable_indices) < MIN_SPEAKERS:
        return None
    models = [model for index in usable_indices if (model := enrolled[index]) is not None]
    tests = tests.take(np.array(usable_indices))
    score_matrix = _compute_score_matrix(scorer, scorer.stack(models, phrase), len(models), tests, phrase)
    nontarget_scores = score_matrix[~np.eye(len(usable_indices), dtype=bool)].reshape(
        len(usable_indices), len(usable_indices) - 1, -1
    )
    return _PhraseCohort(
        Ragged.from_arrays(models), tests, _compute_score_stats(nontarget_scores, settings).mean(axis=0)
    )
