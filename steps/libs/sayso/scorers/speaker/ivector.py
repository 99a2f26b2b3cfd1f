"""I-vectors from phrase-aligned statistics (Zeinali, Sameti and Burget, 2017) or from GMM statistics."""

from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Arrays, Floats, make_slices
from sayso.core.errors import SaysoError
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.ivector.extractor import TotalVariabilityModel, TotalVariabilityStats
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.speaker.background import BackgroundModel, BackgroundModelSettings
from sayso.scorers.speaker.vector import VectorScorer, truncate_shards
from sayso.scorers.training_set import TrainingSet

RECORDINGS_PER_DIMENSION = 4  # minimum; limits the i-vector dimension on small training sets
MAX_RECORDINGS = 30_000  # per pass, excluding augmented copies
SHARDS_PER_TASK = 4  # amortizes the transfer of the large model and statistics to and from a worker
MAX_MODEL_ELEMENTS = 1 << 28  # gaussians * dimension^2; 512 MB packed, and training allocates several such arrays


@dataclass(frozen=True)
class IvectorScorerSettings(BackgroundModelSettings):
    dimension: int = 150  # maximum
    passes: int = 2  # from random initialization; with the minimum-divergence step, more give little gain

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dimension < 2:
            raise SaysoError(f"dimension must be >= 2, got {self.dimension}.")
        if self.passes < 1:
            raise SaysoError(f"passes must be >= 1, got {self.passes}.")
        if self.gaussians * self.dimension**2 > MAX_MODEL_ELEMENTS:
            raise SaysoError(
                f"gaussians * dimension^2 must be <= {MAX_MODEL_ELEMENTS}, got {self.gaussians} * {self.dimension}^2."
            )


@dataclass(frozen=True, eq=False)
class IvectorEncoder:
    background: BackgroundModel
    extractor: TotalVariabilityModel

    @classmethod
    def from_training_set(
        cls, settings: IvectorScorerSettings, context: ScorerContext, training_set: TrainingSet
    ) -> IvectorEncoder:
        background = BackgroundModel.from_training_set(settings, context, training_set)
        rank = int(np.clip(len(training_set.speakers) // RECORDINGS_PER_DIMENSION, 2, settings.dimension))
        ubm = background.ubm
        completed_passes = 0
        encoder = cls(background, TotalVariabilityModel.create_random(len(ubm.weights), ubm.dimension, rank))
        if checkpoint := training_set.load_checkpoint("extractor"):
            completed_passes, arrays = checkpoint
            encoder = cls.from_arrays(settings, context, arrays)
        input_shards = truncate_shards(training_set.shards, MAX_RECORDINGS)
        shards = [
            np.concatenate(input_shards[group])
            for group in make_slices(len(input_shards), min(SHARDS_PER_TASK, len(input_shards) // 4))
        ]
        for pass_index in range(completed_passes, settings.passes):
            stats = training_set.sum_over_shards(_accumulate_extractor_stats, encoder, shards=shards)
            encoder = cls(encoder.background, TotalVariabilityModel.from_stats(stats))
            training_set.save_checkpoint(
                pass_index + 1,
                encoder.to_arrays(),
                "extractor",
                log_likelihood=stats.log_likelihood_gain / max(stats.frame_count, 1),
            )
        return encoder

    @classmethod
    def from_arrays(cls, settings: IvectorScorerSettings, context: ScorerContext, arrays: Arrays) -> IvectorEncoder:
        ubm = DiagGmmSet.from_arrays(arrays)
        return cls(
            BackgroundModel(settings, ubm), TotalVariabilityModel(arrays["loadings"].reshape(*ubm.means.shape, -1))
        )

    def to_arrays(self) -> Arrays:
        return {**self.background.ubm.to_arrays(), "loadings": self.extractor.loadings.reshape(-1, self.extractor.rank)}

    def extract_vectors(self, batch: Batch) -> Floats:
        return self.background.extract_vectors(batch, self.extractor.extract_ivectors)


class IvectorScorer(VectorScorer[IvectorScorerSettings]):
    Settings = IvectorScorerSettings
    encoder_class = IvectorEncoder


def _accumulate_extractor_stats(batch: Batch, encoder: IvectorEncoder) -> TotalVariabilityStats:
    background = encoder.background
    blocks = (
        stats
        for version in background.settings.list_batch_versions(batch)
        for _, stats in background.iterate_statistics(version)
    )
    return encoder.extractor.accumulate_stats(blocks)
