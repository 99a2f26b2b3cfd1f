"""Scoring of external embeddings, computed by an ONNX model or read from a Kaldi x-vector archive."""

from dataclasses import dataclass

from sayso.core.arrays import Arrays, Floats
from sayso.core.errors import SaysoError
from sayso.features.frontend import SpectralFrontEnd
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.speaker.vector import VectorScorer, VectorScorerSettings
from sayso.scorers.training_set import TrainingSet


@dataclass(frozen=True)
class EmbeddingScorerSettings(VectorScorerSettings):
    features: str = "embedding"
    augment: bool = False  # embeddings are not extracted for augmented copies


@dataclass(frozen=True)
class EmbeddingEncoder:
    front_end_name: str

    @classmethod
    def from_training_set(
        cls, settings: EmbeddingScorerSettings, context: ScorerContext, training_set: TrainingSet
    ) -> EmbeddingEncoder:
        if isinstance(context.front_ends[settings.features], SpectralFrontEnd):
            raise SaysoError(
                f"An embedding scorer requires one vector per recording, but front end '{settings.features}' "
                "produces frames. Set `features` to a front end of kind onnx or archive."
            )
        return cls(settings.features)

    @classmethod
    def from_arrays(cls, settings: EmbeddingScorerSettings, context: ScorerContext, arrays: Arrays) -> EmbeddingEncoder:
        return cls(settings.features)

    def to_arrays(self) -> Arrays:
        return {}

    def extract_vectors(self, batch: Batch) -> Floats:
        return batch.get_features(self.front_end_name).data


class EmbeddingScorer(VectorScorer[EmbeddingScorerSettings]):
    Settings = EmbeddingScorerSettings
    encoder_class = EmbeddingEncoder
