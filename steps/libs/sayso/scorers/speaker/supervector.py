"""Supervectors: the concatenated offsets of a recording from all Gaussian means."""

from dataclasses import dataclass

from sayso.core.arrays import Arrays, Floats
from sayso.core.errors import SaysoError
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.speaker.background import BackgroundModel, BackgroundModelSettings
from sayso.scorers.speaker.vector import VectorScorer
from sayso.scorers.training_set import TrainingSet


@dataclass(frozen=True)
class SupervectorScorerSettings(BackgroundModelSettings):
    gaussians: int = 64
    tau: float = 1.0  # frames added to each count, which shrinks low-occupancy Gaussians toward zero

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tau <= 0:
            raise SaysoError(f"tau must be > 0, got {self.tau}.")


@dataclass(frozen=True, eq=False)
class SupervectorEncoder:
    background: BackgroundModel
    tau: float

    @classmethod
    def from_training_set(
        cls, settings: SupervectorScorerSettings, context: ScorerContext, training_set: TrainingSet
    ) -> SupervectorEncoder:
        return cls(BackgroundModel.from_training_set(settings, context, training_set), settings.tau)

    @classmethod
    def from_arrays(
        cls, settings: SupervectorScorerSettings, context: ScorerContext, arrays: Arrays
    ) -> SupervectorEncoder:
        return cls(BackgroundModel(settings, DiagGmmSet.from_arrays(arrays)), settings.tau)

    def to_arrays(self) -> Arrays:
        return self.background.ubm.to_arrays()

    def extract_vectors(self, batch: Batch) -> Floats:
        gaussian_count = len(self.background.ubm.weights)
        return self.background.extract_vectors(
            batch, lambda stats: stats.compute_supervectors(gaussian_count, self.tau)
        )


class SupervectorScorer(VectorScorer[SupervectorScorerSettings]):
    Settings = SupervectorScorerSettings
    encoder_class = SupervectorEncoder

    encoder: SupervectorEncoder

    def get_ubm(self) -> DiagGmmSet:
        return self.encoder.background.ubm
