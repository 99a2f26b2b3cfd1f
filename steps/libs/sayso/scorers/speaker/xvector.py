"""X-vectors (Snyder et al., 2018), from a network trained on speaker labels only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ragged, TrialIndices, add_index_prefixes, select_by_prefix
from sayso.models.nnet.inference import run_forward_pass
from sayso.models.nnet.network import Network
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.speaker.network_settings import NetworkSettings
from sayso.scorers.speaker.vector import VectorScorer, VectorScorerSettings
from sayso.scorers.training_set import TrainingSet


@dataclass(frozen=True)
class XvectorScorerSettings(NetworkSettings, VectorScorerSettings):
    validation: float = 0.02
    layer: Literal["pooling", "embedding"] = "pooling"  # the layer whose output is the x-vector


@dataclass(frozen=True, eq=False)
class XvectorEncoder:
    """One network per front end. Their vectors are concatenated."""

    settings: XvectorScorerSettings
    networks: Sequence[Network]

    @classmethod
    def from_training_set(
        cls, settings: XvectorScorerSettings, context: ScorerContext, training_set: TrainingSet
    ) -> XvectorEncoder:
        from sayso.training.networks import train_networks

        return cls(settings, train_networks(settings, context, training_set, hmm=None)[0])

    @classmethod
    def from_arrays(cls, settings: XvectorScorerSettings, context: ScorerContext, arrays: Arrays) -> XvectorEncoder:
        indices = range(len(settings.front_end_names))
        return cls(settings, [Network.from_arrays(select_by_prefix(arrays, f"{index}/")) for index in indices])

    def to_arrays(self) -> Arrays:
        return add_index_prefixes([network.to_arrays() for network in self.networks])

    def extract_vectors(self, batch: Batch) -> Floats:
        vectors = []
        for name, network in zip(self.settings.front_end_names, self.networks):
            pooled = run_forward_pass(network, batch.get_static_features(name)).speaker_statistics
            vectors.append(pooled if self.settings.layer == "pooling" else network.compute_embedding("voice", pooled))
        return np.hstack(vectors)


class XvectorScorer(VectorScorer[XvectorScorerSettings]):
    Settings = XvectorScorerSettings
    encoder_class = XvectorEncoder

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        """Return the trial scores. PLDA LLRs are divided by sqrt(dimension), or they could fall below FLOOR_SCORE."""
        scores = super().score(models, tests, trials, phrase)
        if self.backend.plda:
            scores[:, 0] /= np.sqrt(tests.data.shape[1])
        return scores
