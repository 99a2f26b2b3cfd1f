"""The scorer interface: training on background data, model enrollment and trial scoring."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ints, Ragged, TrialIndices
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.scorers.batch import Batch, InputSettings, ScorerContext
from sayso.scorers.training_set import TrainingSet


class ScoreSpec(NamedTuple):
    """One output column of a scorer. `role` determines how the fusion uses it."""

    name: str
    role: Literal["voice", "phrase", "words", "likeness", "quality", "class", "group"] = "voice"


@dataclass(frozen=True)
class ScorerSettings(InputSettings):
    @property
    def scorer_dependencies(self) -> Mapping[str, str]:
        """Return the type, by name, of each earlier scorer that this one reads from `ScorerContext.scorers`."""
        return {}

    def get_training_settings(self) -> dict[str, Any]:
        """Return the settings that require retraining when they change, by field name."""
        return {
            setting.name: getattr(self, setting.name)
            for setting in fields(self)
            if "after_training" not in setting.metadata
        }


def after_training(default: Any, **metadata: Any) -> Any:
    """Return a dataclass field for a setting that affects only enrollment or scoring."""
    return field(default=default, metadata={"after_training": True, **metadata})


class Scorer[SettingsType: ScorerSettings](ABC):
    """The base class of scorers. A trial's score must be independent of all other tests and models.

    `phrase` is the enrollment text in `enroll`, and the claimed text of the trials in `stack` and `score`.
    """

    Settings: ClassVar[type[ScorerSettings]] = ScorerSettings
    needs_passphrase: ClassVar[bool] = False  # whether test words are compared with enrollment words
    is_enrollment_augmented: ClassVar[bool] = True  # whether `enroll_models` uses the augmented batches

    @property
    def columns(self) -> Sequence[ScoreSpec]:
        return (ScoreSpec("score"),)

    @classmethod
    def train(cls, settings: SettingsType, context: ScorerContext, training_set: TrainingSet) -> Scorer[SettingsType]:
        """Return a trained scorer. A scorer without trained parameters overrides neither this nor `arrays`."""
        return cls.from_arrays(settings, context, {})

    @classmethod
    @abstractmethod
    def from_arrays(cls, settings: SettingsType, context: ScorerContext, arrays: Arrays) -> Scorer[SettingsType]: ...

    def arrays(self) -> Arrays:
        """Return all trained parameters as named vectors and matrices."""
        return {}

    def get_ubm(self) -> DiagGmmSet | None:
        """Return the background GMM of this scorer's features, or None if it has none."""
        return None

    @abstractmethod
    def observe(self, batch: Batch) -> Ragged:
        """Return the float32 scoring statistics of each recording. A recording with no rows cannot be scored.

        `batch` may include unaligned recordings, which have no speech frames; their scores are discarded.
        """

    def observe_enrollment(self, batch: Batch) -> Ragged:
        return self.observe(batch)

    @abstractmethod
    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        """Return a model matrix from the `statistics` of its recordings, followed by those of their copies."""

    def enroll_models(self, batch_versions: Sequence[Batch], model_rows: Sequence[Ints]) -> list[Floats | None]:
        """Return one model per array in `model_rows`, or None where no row has statistics.

        `batch_versions` is the original batch followed by its augmented copies.
        """
        statistics = Ragged.from_concatenation([self.observe_enrollment(batch) for batch in batch_versions])
        offsets = len(batch_versions[0]) * np.arange(len(batch_versions))[:, None]
        models: list[Floats | None] = []
        for rows in model_rows:
            usable_rows = (offsets + rows[statistics.lengths[rows] > 0]).ravel()
            usable_rows = usable_rows[statistics.lengths[usable_rows] > 0]
            model = (
                self.enroll(statistics.take(usable_rows), batch_versions[0].phrases[rows[0]])
                if len(usable_rows)
                else None
            )
            models.append(None if model is None else np.asarray(model, np.float32))
        return models

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        """Return `models` in the form that `score` takes for the claimed `phrase`."""
        return np.stack(models)

    @abstractmethod
    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        """Return the (trials, columns) scores. Every model and test occurs in `trials`, which may be in any order."""
