"""Class scoring, an alternative to silence removal: each Gaussian of a GMM-UBM is a separately scored class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged, TrialIndices
from sayso.core.errors import SaysoError
from sayso.models.gmm.class_scores import ClassTotals, accumulate_class_totals, compute_viterbi_scores
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.gmm.map_adaptation import AdaptedGmmBatch
from sayso.scorers.base import ScoreSpec, after_training
from sayso.scorers.speaker.gmm_ubm import GmmUbmScorer, GmmUbmScorerSettings


@dataclass(frozen=True)
class ClassScoreSettings:
    """Settings shared by the GMM and GMM-HMM class scorers."""

    alpha: float = after_training(0.6)  # weight of the speaker model in selecting each frame's Gaussian (eq. 10)
    prior_frames: float = after_training(0.0)  # added to T(n) in eq. 12: a class with few frames scores near zero
    with_sum: bool = after_training(False)  # add the classes' sum, so that the fusion shrinks toward equal weights
    with_counts: bool = after_training(False)  # add each class's occupancy, T(n) / (T(n) + prior_frames)

    def validate_class_settings(self) -> None:
        if not (self.alpha == 0 or 0.01 <= self.alpha <= 1):
            raise SaysoError(f"alpha must be 0 or in the range 0.01 to 1, got {self.alpha}.")
        if self.prior_frames < 0:
            raise SaysoError(f"prior_frames must be >= 0, got {self.prior_frames}.")

    def make_score_specs(self, class_names: Sequence[str]) -> list[ScoreSpec]:
        specs = [ScoreSpec(name, "class") for name in class_names]
        if self.with_sum:
            specs.append(ScoreSpec("sum"))
        if self.with_counts:
            specs += [ScoreSpec(f"{name}.filled", "quality") for name in class_names]
        return specs

    def compute_class_scores(self, totals: ClassTotals) -> Floats:
        """Return the score matrix of `totals`, with the columns of `make_score_specs`."""
        column_groups = [totals.compute_class_scores(self.prior_frames)]
        if self.with_sum:
            column_groups.append(column_groups[0].sum(axis=1, keepdims=True))
        if self.with_counts:
            column_groups.append(
                ClassTotals(totals.frame_counts, totals.frame_counts).compute_class_scores(self.prior_frames)
            )
        return np.hstack(column_groups)


@dataclass(frozen=True)
class GmmClassScorerSettings(ClassScoreSettings, GmmUbmScorerSettings):
    # eq. 12, eq. 11 or eq. 9
    score_type: Literal["classes", "synchronous", "viterbi"] = after_training("classes", key="score")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.validate_class_settings()
        if self.top_gaussian_count is not None:
            raise SaysoError(
                f"top must be null, got {self.top_gaussian_count}. Class scores use one Gaussian per frame."
            )


@dataclass(frozen=True, eq=False)
class GmmClassScorer(GmmUbmScorer):
    """A model's last column is its gender, 0 or 1: the half of the UBM with the higher enrollment likelihood."""

    Settings = GmmClassScorerSettings

    settings: GmmClassScorerSettings

    @cached_property
    def columns(self) -> Sequence[ScoreSpec]:
        if self.settings.score_type != "classes":
            return [ScoreSpec(self.settings.score_type)]
        class_specs = self.settings.make_score_specs([str(gaussian) for gaussian in range(len(self.ubm.weights))])
        return [*class_specs, ScoreSpec("gender", "group")] if len(self.gaussian_counts_by_gender) > 1 else class_specs

    @cached_property
    def _gender_gmms(self) -> DiagGmmSet:
        return replace(self.ubm, gaussian_counts=self.gaussian_counts_by_gender)

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        model, gender = super().enroll(statistics, phrase), 0
        if len(self.gaussian_counts_by_gender) > 1:
            gender = int(self._gender_gmms.compute_log_likelihoods(statistics.data).sum(axis=1).argmax())
        return np.column_stack([model, np.full(len(model), gender, np.float32)])

    def stack(self, models: Sequence[Floats], phrase: str) -> tuple[AdaptedGmmBatch, Ints]:
        adapted_gmms = AdaptedGmmBatch.from_adapted_means(self.ubm, [model[:, :-1] for model in models])
        return adapted_gmms, np.array([model[0, -1] for model in models])

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        (adapted_gmms, genders), settings = models, self.settings
        if settings.score_type == "viterbi":
            return compute_viterbi_scores(self.ubm, adapted_gmms, tests, trials)[:, None]
        scores = np.empty((len(trials), len(self.columns)), np.float32)
        scores[:, -1] = genders[trials.model_indices]  # overwritten if there is no gender column
        class_indices = np.arange(len(self.ubm.weights))
        for trial_rows, totals in accumulate_class_totals(
            self.ubm, adapted_gmms, tests, None, trials, settings.alpha, class_indices
        ):
            block_scores = (
                settings.compute_class_scores(totals)
                if settings.score_type == "classes"
                else totals.compute_synchronous_scores()[:, None]
            )
            scores[trial_rows, : block_scores.shape[1]] = block_scores
        return scores
