"""The GMM-UBM: a universal background model, MAP-adapted means, and the mean frame LLR (eq. 6)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ints, Ragged, TrialIndices
from sayso.core.errors import SaysoError
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.gmm.em import merge_gmms
from sayso.models.gmm.likelihood_ratio import compute_mean_llrs
from sayso.models.gmm.map_adaptation import AdaptedGmmBatch, accumulate_ubm_stats, adapt_means
from sayso.scorers.base import Scorer, ScorerSettings, after_training
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.training_set import TrainingSet


@dataclass(frozen=True)
class GmmUbmScorerSettings(ScorerSettings):
    gaussians: int = 128  # maximum; splitting stops earlier if there is too little data
    passes: int = 20
    variance_floor: float = 0.001  # fraction of the global variance
    by_gender: bool = False  # train half the Gaussians on each gender, where genders are known
    tau: float = after_training(16.0)  # relevance factor of count-dependent MAP, in frames
    map_factor: float | None = after_training(None)  # weight of the UBM mean in fixed-factor MAP; overrides tau
    # score only the top N UBM Gaussians of each frame
    top_gaussian_count: int | None = after_training(None, key="top")

    def __post_init__(self) -> None:
        if not 1 <= self.gaussians <= 16384:
            raise SaysoError(f"gaussians must be in the range 1 to 16384, got {self.gaussians}.")
        if self.passes < 2:
            raise SaysoError(f"passes must be >= 2, got {self.passes}.")
        if self.top_gaussian_count is not None and self.top_gaussian_count < 1:
            raise SaysoError(f"top must be >= 1, got {self.top_gaussian_count}.")
        if self.tau < 0:
            raise SaysoError(f"tau must be >= 0, got {self.tau}.")
        if self.variance_floor < 0:
            raise SaysoError(f"variance_floor must be >= 0, got {self.variance_floor}.")
        if not 0 <= (self.map_factor or 0) <= 1:
            raise SaysoError(f"map_factor must be in the range 0 to 1, got {self.map_factor}.")


@dataclass(frozen=True, eq=False)
class GmmUbmScorer(Scorer[GmmUbmScorerSettings]):
    Settings = GmmUbmScorerSettings

    settings: GmmUbmScorerSettings
    ubm: DiagGmmSet
    gaussian_counts_by_gender: Ints  # female, then male; a single entry for a gender-independent UBM

    @classmethod
    def train(cls, settings: GmmUbmScorerSettings, context: ScorerContext, training_set: TrainingSet) -> GmmUbmScorer:
        from sayso.training.gmm import train_ubm

        context.get_spectral_front_end(settings.features)  # raises SaysoError unless the front end is frame-level
        gender_gmms = train_ubm(
            training_set, settings, settings.gaussians, settings.passes, settings.variance_floor, settings.by_gender
        )
        return cls(settings, merge_gmms(gender_gmms), np.array([len(gmm.weights) for gmm in gender_gmms], np.int32))

    @classmethod
    def from_arrays(cls, settings: GmmUbmScorerSettings, context: ScorerContext, arrays: Arrays) -> GmmUbmScorer:
        return cls(settings, DiagGmmSet.from_arrays(arrays), arrays["parts"])

    def arrays(self) -> Arrays:
        return {**self.ubm.to_arrays(), "parts": self.gaussian_counts_by_gender}

    def get_ubm(self) -> DiagGmmSet:
        return self.ubm

    def observe(self, batch: Batch) -> Ragged:
        return batch.get_features(self.settings.features)

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        stats = accumulate_ubm_stats(self.ubm, statistics.data)
        return adapt_means(self.ubm, np.arange(len(stats)), stats, self.settings.tau, self.settings.map_factor)

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        return AdaptedGmmBatch.from_adapted_means(self.ubm, models)

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        return compute_mean_llrs(self.ubm, models, tests, None, trials, self.settings.top_gaussian_count)[:, None]
