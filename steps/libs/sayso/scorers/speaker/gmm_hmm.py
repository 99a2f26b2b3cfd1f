"""The text-dependent GMM-HMM: MAP-adapted states, scored on the speech frames of the claimed phrase's alignment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ints, Ragged, TrialIndices, group_by_label
from sayso.core.errors import SaysoError
from sayso.models.gmm.diag_gmm import DiagGmmSet, prepend_labels
from sayso.models.gmm.em import iterate_mixture_blocks
from sayso.models.gmm.likelihood_ratio import compute_mean_llrs
from sayso.models.gmm.map_adaptation import (
    AdaptedGmmBatch,
    accumulate_adaptation_stats,
    adapt_means,
    append_posteriors,
    build_adapted_gmm,
)
from sayso.models.hmm.model import Hmm
from sayso.scorers.base import Scorer, ScorerSettings, after_training
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.training_set import TrainingSet


@dataclass(frozen=True)
class GmmHmmScorerSettings(ScorerSettings):
    tau: float = after_training(15.0)  # MAP relevance factor, in frames
    # realign each test with each speaker model; much slower
    realign_with_speaker_model: bool = after_training(False, key="own_path")
    gaussians: int | None = None  # train new state GMMs on `features` instead of using the HMM's

    def __post_init__(self) -> None:
        if self.tau < 0:
            raise SaysoError(f"tau must be >= 0, got {self.tau}.")
        if self.gaussians is not None and not 1 <= self.gaussians <= 100_000:
            raise SaysoError(f"gaussians must be in the range 1 to 100000, got {self.gaussians}.")


@dataclass(frozen=True, eq=False)
class GmmHmmScorer(Scorer[GmmHmmScorerSettings]):
    Settings = GmmHmmScorerSettings

    settings: GmmHmmScorerSettings
    hmm: Hmm
    ubm: DiagGmmSet  # one mixture per pdf

    @classmethod
    def train(cls, settings: GmmHmmScorerSettings, context: ScorerContext, training_set: TrainingSet) -> GmmHmmScorer:
        from sayso.training.gmm import train_state_gmms

        hmm, front_end = context.require_hmm("gmm_hmm"), context.get_spectral_front_end(settings.features)
        if front_end.vad != "none":
            raise SaysoError(
                f"A gmm_hmm scorer requires all frames, but front end '{settings.features}' has "
                f"`vad: {front_end.vad}`. Set `vad: none` on it."
            )
        if settings.gaussians is None and settings.features != context.hmm_features:
            raise SaysoError(
                f"The gmm_hmm scorer's features ('{settings.features}') differ from hmm.features "
                f"('{context.hmm_features}'). Set `gaussians` on the scorer to train its state GMMs."
            )
        if settings.gaussians is None:
            return cls(settings, hmm, hmm.gmms)
        ubm = train_state_gmms(
            training_set, settings, front_end.dimension, len(hmm.gmms.gaussian_counts), settings.gaussians
        )
        return cls(settings, hmm, ubm)

    @classmethod
    def from_arrays(cls, settings: GmmHmmScorerSettings, context: ScorerContext, arrays: Arrays) -> GmmHmmScorer:
        hmm = context.require_hmm("gmm_hmm")
        return cls(settings, hmm, hmm.gmms if settings.gaussians is None else DiagGmmSet.from_arrays(arrays))

    def arrays(self) -> Arrays:
        return {} if self.settings.gaussians is None else self.ubm.to_arrays()

    def get_ubm(self) -> DiagGmmSet:
        return self.ubm

    def observe(self, batch: Batch) -> Ragged:
        """Return [pdf, features] rows for the speech frames, or for all frames if `realign_with_speaker_model`."""
        alignment = batch.alignment
        # Pruning the best background path would inflate the likelihood ratio.
        if self.settings.realign_with_speaker_model and batch.context.beam is not None:
            alignment = self.hmm.align_frames(batch.get_features(batch.context.hmm_features), batch.phrases)
        all_frames = batch.full_batch.get_features(self.settings.features)
        frame_mask = alignment.is_speech | self.settings.realign_with_speaker_model
        frame_indices = all_frames.get_row_indices(batch.recording_indices).filter_rows(frame_mask)
        return frame_indices.with_data(
            prepend_labels(all_frames.data, frame_indices.data, alignment.pdf_ids[frame_mask])
        )

    def observe_enrollment(self, batch: Batch) -> Ragged:
        frames = batch.get_features(self.settings.features)
        return frames.with_data(append_posteriors(self.ubm, frames.data, batch.alignment.pdf_ids))

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        return adapt_means(self.ubm, *accumulate_adaptation_stats(self.ubm, statistics.data), self.settings.tau)

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        if self.settings.realign_with_speaker_model:
            return models
        return AdaptedGmmBatch.from_adapted_means(self.ubm, models, self.hmm.get_speech_pdfs(phrase))

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        frames, pdfs = tests.with_data(tests.data[:, 1:]), tests.data[:, 0].astype(np.intp)
        if self.settings.realign_with_speaker_model:
            return self._compute_realigned_scores(models, frames, pdfs, trials, phrase)[:, None]
        return compute_mean_llrs(self.ubm, models, frames, pdfs, trials)[:, None]

    def compute_frame_scores(self, model: Floats, frames: Floats, pdfs: Ints) -> Floats:
        """Return each frame's LLR along the path `pdfs`. The trial score is their mean over speech frames."""
        return _compute_path_log_likelihoods(
            build_adapted_gmm(self.ubm, model), frames, pdfs
        ) - _compute_path_log_likelihoods(self.ubm, frames, pdfs)

    def _compute_realigned_scores(
        self, models: Sequence[Floats], frames: Ragged, pdfs: Ints, trials: TrialIndices, phrase: str
    ) -> Floats:
        """Return the mean LLRs after realignment with each model, over the speech frames of the UBM alignment."""
        ubm_log_likelihoods = frames.with_data(_compute_path_log_likelihoods(self.ubm, frames.data, pdfs))
        is_speech = frames.with_data(self.hmm.is_speech_pdf[pdfs])
        scores = np.empty(len(trials))
        for model_index, trial_rows in group_by_label(trials.model_indices):
            test_indices = trials.test_indices[trial_rows]
            adapted_hmm = replace(self.hmm, gmms=build_adapted_gmm(self.ubm, models[model_index]))
            test_frames = frames.take(test_indices)
            path = adapted_hmm.align_frames(test_frames, [phrase] * len(test_frames)).pdf_ids
            llrs = test_frames.with_data(
                _compute_path_log_likelihoods(adapted_hmm.gmms, test_frames.data, path)
                - ubm_log_likelihoods.take(test_indices).data
            )
            scores[trial_rows] = llrs.filter_rows(is_speech.take(test_indices).data).compute_means()
        return scores


def _compute_path_log_likelihoods(gmms: DiagGmmSet, frames: Floats, pdfs: Ints) -> Floats:
    log_likelihoods = np.empty(len(frames))
    for pdf, rows, terms in iterate_mixture_blocks(gmms, frames, pdfs):
        log_likelihoods[rows] = gmms.compute_posteriors(terms, pdf)[1]
    return log_likelihoods
