"""Speech duration and dynamic range of a trial. Target scores fall with both, and the fusion compensates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ragged, TrialIndices
from sayso.features.vad import compute_energy_percentiles, detect_speech
from sayso.scorers.base import Scorer, ScorerSettings, ScoreSpec
from sayso.scorers.batch import Batch, ScorerContext


@dataclass(frozen=True)
class QualityScorerSettings(ScorerSettings):
    augment: bool = False  # measure only the original recordings


@dataclass(frozen=True)
class QualityScorer(Scorer[QualityScorerSettings]):
    Settings = QualityScorerSettings

    front_end_name: str

    @property
    def columns(self) -> Sequence[ScoreSpec]:
        return [ScoreSpec(name, "quality") for name in ("test_length", "test_range", "model_length")]

    @classmethod
    def from_arrays(cls, settings: QualityScorerSettings, context: ScorerContext, arrays: Arrays) -> QualityScorer:
        context.get_spectral_front_end(settings.features)  # raises SaysoError unless the front end is frame-level
        return cls(settings.features)

    def observe(self, batch: Batch) -> Ragged:
        return batch.get_or_compute_shared(("quality", self.front_end_name), self._compute_measures)

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        return np.logaddexp.reduce(statistics.data[:, :1], keepdims=True)  # the log of the summed lengths

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        return np.hstack([tests.data[trials.test_indices], models[trials.model_indices, 0]])

    def _compute_measures(self, batch: Batch) -> Ragged:
        """Return, per recording, the log speech frame count and the range between low and high log energy."""
        static_features = batch.get_static_features(self.front_end_name)
        front_end = batch.context.get_spectral_front_end(self.front_end_name)
        low_energy, high_energy = compute_energy_percentiles(front_end.compute_log_energy(static_features))
        detector = replace(front_end, vad="range") if front_end.vad == "none" else front_end
        log_frame_counts = np.log1p(detect_speech(static_features, detector).compute_sums())
        return Ragged.from_vectors(np.column_stack([log_frame_counts, high_energy - low_energy]).astype(np.float32))
