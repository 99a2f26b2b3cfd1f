"""Phrase verification by comparing the state means of test and enrollment, which needs no competing phrases.

A network only discriminates among its training phrases, and forced alignment maps any speech to the claimed states.
Comparing the frames of those states directly also rejects words that were unseen in training.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ragged, TrialIndices, group_by_name
from sayso.core.errors import SaysoError
from sayso.models.hmm.model import Hmm
from sayso.models.subspaces import compute_trial_dot_products, normalize_length
from sayso.scorers.base import Scorer, ScorerSettings, ScoreSpec, after_training
from sayso.scorers.batch import Batch, ScorerContext


@dataclass(frozen=True)
class TemplateScorerSettings(ScorerSettings):
    features: str = ""  # always the HMM's front end, because its state means are the prior
    augment: bool = False
    # weight of the HMM's state means in a model, in recordings
    prior_weight: float = after_training(1.0, key="prior")

    def __post_init__(self) -> None:
        if not 0 <= self.prior_weight < np.inf:
            raise SaysoError(f"prior must be finite and >= 0, got {self.prior_weight}.")
        if self.features:
            raise SaysoError(
                f"features must be unset, got '{self.features}'. A template scorer uses the HMM's front end."
            )

    @property
    def front_end_names(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class TemplateScorer(Scorer[TemplateScorerSettings]):
    """Cosine scoring of templates. A template concatenates the mean frame of each state of a phrase."""

    Settings = TemplateScorerSettings
    needs_passphrase = True

    settings: TemplateScorerSettings
    hmm: Hmm

    @property
    def columns(self) -> Sequence[ScoreSpec]:
        return (ScoreSpec("score", "likeness"),)

    @classmethod
    def from_arrays(cls, settings: TemplateScorerSettings, context: ScorerContext, arrays: Arrays) -> TemplateScorer:
        return cls(settings, context.require_hmm("template"))

    def observe(self, batch: Batch) -> Ragged:
        """Return one row per speech state of the claimed phrase. States of unused pronunciations are zero."""
        frames, alignment = batch.get_features(batch.context.hmm_features), batch.alignment
        state_counts = np.zeros(len(batch), np.intp)
        state_indices = np.zeros((len(batch), len(self.hmm.is_speech_pdf)), np.int32)
        for phrase, phrase_rows in group_by_name(batch.phrases).items():
            states = self.hmm.get_speech_pdfs(phrase)
            state_counts[phrase_rows], state_indices[phrase_rows[:, None], states] = len(states), np.arange(len(states))
        speech_frames = np.flatnonzero(alignment.is_speech)
        recording_indices = frames.row_ids[speech_frames]
        rows = (np.cumsum(state_counts) - state_counts)[recording_indices] + state_indices[
            recording_indices, alignment.pdf_ids[speech_frames]
        ]
        frames_by_state = Ragged(
            frames.data[speech_frames[rows.argsort(kind="stable")]], np.bincount(rows, minlength=state_counts.sum())
        )
        center, scale, _ = self._speech_stats
        return Ragged(
            (frames_by_state.compute_means() - center) / scale * (frames_by_state.lengths > 0)[:, None], state_counts
        )

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        prior_template = self._speech_stats[2][self.hmm.get_speech_pdfs(phrase)].reshape(1, -1)
        return normalize_length(
            _flatten_templates(statistics).sum(axis=0) + self.settings.prior_weight * normalize_length(prior_template)
        )

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        return np.concatenate(models)

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        return compute_trial_dot_products(models, _flatten_templates(tests), trials)[:, None]

    @cached_property
    def _speech_stats(self) -> tuple[Floats, Floats, Floats]:
        """Return the mean and standard deviation of speech frames, and the state means standardized by them."""
        gmms, is_speech = self.hmm.gmms, self.hmm.is_speech_pdf
        means, second_moments = (
            Ragged((gmms.weights[:, None] * moment).astype(np.float32), gmms.gaussian_counts).compute_sums()
            for moment in (gmms.means, gmms.variances + gmms.means**2)
        )
        center = means[is_speech].mean(axis=0)
        scale = np.sqrt(np.maximum(second_moments[is_speech].mean(axis=0) - center**2, 1e-6))
        return center, scale, (means - center) / scale


def _flatten_templates(statistics: Ragged) -> Floats:
    """Return (recordings, states * dimension) unit-length templates. All recordings must claim the same phrase."""
    return normalize_length(statistics.data.reshape(len(statistics), -1).copy())
