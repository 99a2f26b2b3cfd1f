"""Text-dependent class scores per GMM-HMM phone, state or Gaussian along the alignment, including silence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged, TrialIndices
from sayso.core.errors import SaysoError
from sayso.models.gmm.class_scores import accumulate_class_totals
from sayso.models.gmm.map_adaptation import AdaptedGmmBatch
from sayso.scorers.base import ScoreSpec, after_training
from sayso.scorers.batch import Batch
from sayso.scorers.speaker.gmm_classes import ClassScoreSettings
from sayso.scorers.speaker.gmm_hmm import GmmHmmScorer, GmmHmmScorerSettings

CLASS_LEVELS = ("phones", "states", "gaussians")


@dataclass(frozen=True)
class HmmClassScorerSettings(ClassScoreSettings, GmmHmmScorerSettings):
    class_level: Literal["phones", "states", "gaussians"] = after_training("states", key="classes")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.validate_class_settings()
        if self.realign_with_speaker_model:
            raise SaysoError(
                "own_path must be false, got true. Class scores require the same alignment for both models."
            )


@dataclass(frozen=True, eq=False)
class HmmClassScorer(GmmHmmScorer):
    """Columns are named PHONE, PHONE/STATE or PHONE/STATE/GAUSSIAN."""

    Settings = HmmClassScorerSettings

    settings: HmmClassScorerSettings

    @cached_property
    def class_names_and_indices(self) -> tuple[list[str], Ints]:
        """Return the class names, and the class index of each Gaussian."""
        states = {
            pdf: (name, str(state))
            for name, phone in self.hmm.phone_ids.items()
            for state, pdf in enumerate(self.hmm.transitions.get_phone_pdfs(phone))
        }
        depth = CLASS_LEVELS.index(self.settings.class_level) + 1
        names = [
            "/".join((*states[pdf], str(rank))[:depth])
            for pdf, gaussian_count in enumerate(self.ubm.gaussian_counts.tolist())
            for rank in range(gaussian_count)
        ]
        indices_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
        return list(indices_by_name), np.array([indices_by_name[name] for name in names])

    def get_class_phone(self, class_name: str) -> str:
        return class_name.rsplit("/", CLASS_LEVELS.index(self.settings.class_level))[0]

    @cached_property
    def columns(self) -> Sequence[ScoreSpec]:
        return self.settings.make_score_specs(self.class_names_and_indices[0])

    def observe(self, batch: Batch) -> Ragged:
        """Return a [pdf, features] row for every frame."""
        frames = batch.get_features(self.settings.features)
        return frames.with_data(np.column_stack([batch.alignment.pdf_ids.astype(np.float32), frames.data]))

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        return AdaptedGmmBatch.from_adapted_means(
            self.ubm, models, self.hmm.graph_compiler.compile_graph(phrase).used_pdfs[0]
        )

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        frames, pdfs = tests.with_data(tests.data[:, 1:]), tests.data[:, 0].astype(np.intp)
        scores = np.empty((len(trials), len(self.columns)), np.float32)
        for trial_rows, totals in accumulate_class_totals(
            self.ubm, models, frames, pdfs, trials, self.settings.alpha, self.class_names_and_indices[1]
        ):
            scores[trial_rows] = self.settings.compute_class_scores(totals)
        return scores
