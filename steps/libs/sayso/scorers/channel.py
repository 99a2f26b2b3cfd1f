"""Channel novelty of the enrollment and test audio. A novel channel common to both raises impostor scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ragged, TrialIndices
from sayso.core.errors import SaysoError
from sayso.features.frontend import Fbank
from sayso.features.novelty import NOVELTY_MEASURES, NoveltyModel, compute_channel_profiles, compute_novelty_measures
from sayso.models.subspaces import compute_trial_dot_products
from sayso.scorers.base import Scorer, ScorerSettings, ScoreSpec
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.training_set import TrainingSet

MAX_TRAINING_FRAMES = 1_000_000


@dataclass(frozen=True)
class ChannelScorerSettings(ScorerSettings):
    features: str = "fbank"
    augment: bool = False  # measure only the original recordings


@dataclass(frozen=True, eq=False)
class ChannelScorer(Scorer[ChannelScorerSettings]):
    Settings = ChannelScorerSettings

    front_end_name: str
    novelty: NoveltyModel

    @property
    def columns(self) -> Sequence[ScoreSpec]:
        names = [f"{side}_{measure}" for side in ("model", "test") for measure in NOVELTY_MEASURES]
        return [ScoreSpec(name, "quality") for name in (*names, "mismatch")]

    @classmethod
    def train(cls, settings: ChannelScorerSettings, context: ScorerContext, training_set: TrainingSet) -> ChannelScorer:
        if not isinstance(front_end := context.front_ends[settings.features], Fbank):
            raise SaysoError(
                f"A channel scorer requires log filterbanks, but front end '{settings.features}' has "
                f"`kind: {front_end.kind}`. Set `kind: fbank`."
            )
        shard_profiles = training_set.map(
            _extract_profiles, settings.features, shards=training_set.select_shards(MAX_TRAINING_FRAMES)
        )
        return cls(settings.features, NoveltyModel.fit(np.concatenate(list(shard_profiles))))

    @classmethod
    def from_arrays(cls, settings: ChannelScorerSettings, context: ScorerContext, arrays: Arrays) -> ChannelScorer:
        return cls(settings.features, NoveltyModel.from_arrays(arrays))

    def arrays(self) -> Arrays:
        return self.novelty.to_arrays()

    def observe(self, batch: Batch) -> Ragged:
        return batch.get_or_compute_shared(
            self,
            lambda full_batch: Ragged.from_vectors(
                self.novelty.whiten_profiles(_extract_profiles(full_batch, self.front_end_name))
            ),
        )

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        return statistics.data.mean(axis=0, keepdims=True)

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        return np.concatenate(models)

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        squared_norms = (
            np.square(models).sum(axis=1)[trials.model_indices] + np.square(tests.data).sum(axis=1)[trials.test_indices]
        )
        mean_squared_distances = (
            squared_norms - 2 * compute_trial_dot_products(models, tests.data, trials)
        ) / models.shape[1]
        return np.column_stack(
            [
                compute_novelty_measures(models)[trials.model_indices],
                compute_novelty_measures(tests.data)[trials.test_indices],
                np.log1p(mean_squared_distances),
            ]
        )


def _extract_profiles(batch: Batch, front_end_name: str) -> Floats:
    return compute_channel_profiles(batch.get_static_features(front_end_name))
