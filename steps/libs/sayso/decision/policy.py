"""The verifier's accept or reject decision and its rejection reasons. The recipe evaluates the same policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from sayso.core.arrays import Arrays, Bools, Floats, TrialIndices, renumber_labels, select_by_prefix
from sayso.decision import gop
from sayso.decision.channel_mismatch import ChannelMismatchDetector, extract_channel_profiles
from sayso.decision.phrase_check import PhraseChecker
from sayso.decision.thresholds import Thresholds
from sayso.decision.unfitted_mismatch import UnfittedMismatchDetector
from sayso.features.usability import get_unusable_reason
from sayso.fusion.model import Fusion
from sayso.scorers.batch import Batch
from sayso.system.trained import FLOOR_SCORE, Claims, Enrollment, System, compute_final_scores, has_valid_scores

type Reason = Literal["voice", "phrase", "unusable_audio"]

# Keys of Enrollment.matrices in addition to the scorers' models.
CHANNEL_PROFILE_KEY, EXCESS_DEVIATION_KEY, INLIER_MODEL_PREFIX = "guard/profile", "guard/excess", "core/"
OUTLIER_FALSE_ACCEPT_RATE = 0.03  # a score below the threshold for this rate marks a speaker outlier
# Non-speech more than DEFAULT_MARGIN_MS from speech is padding if it totals more than MIN_PADDING_SECONDS.
DEFAULT_MARGIN_MS, MIN_PADDING_SECONDS = 400, 0.25
SHORT_RECORDING_SECONDS = 0.25  # an invalid recording below this duration is reported as too short
SPEAKER_REJECTION: tuple[Reason, str] = ("voice", "not the enrolled voice")
NO_SPEECH_MESSAGE = "no speech, only noise, tones or music"
CHANNEL_ADVICE = "record in a quieter place, with a better microphone or line"


@dataclass(frozen=True)
class Verdict:
    """The decision on one trial, truthy only if accepted. Audio and phrase checks can reject at any score."""

    accepted: bool
    score: float  # as in the recipe's score files
    threshold: float  # including any channel mismatch margin
    calibrated: bool  # whether the score is a natural-log likelihood ratio
    reason: Reason | None = None  # None if accepted
    detail: str = ""  # human-readable rejection reason

    def __bool__(self) -> bool:
        return self.accepted


@dataclass(frozen=True)
class PreprocessedRecording:
    """Audio trimmed according to the system's settings, with the result of its quality check."""

    samples: Floats
    unpadded_samples: Floats  # the same object as `samples`, unless that contains padding
    channel_profile: Floats | None  # None if the signal is unusable
    quality_error: str | None


@dataclass(frozen=True, eq=False)
class DecisionPolicy:
    """A system with the `components` fitted in stage 5, each of which is optional."""

    system: System
    components: dict[str, Arrays]
    is_diagnosis_enabled: bool = True  # whether to determine the reason for a low score, which rescores the words

    @cached_property
    def fusion(self) -> Fusion | None:
        return self.system.load_fusion(self.components["fusion"]) if self.system.settings.fusion else None

    @cached_property
    def thresholds(self) -> Thresholds | None:
        return Thresholds.from_arrays(self.components["thresholds"]) if "thresholds" in self.components else None

    @cached_property
    def mismatch_detector(self) -> ChannelMismatchDetector | None:
        return ChannelMismatchDetector.from_arrays(self.components["guard"]) if "guard" in self.components else None

    @cached_property
    def unfitted_mismatch_detector(self) -> UnfittedMismatchDetector:
        return UnfittedMismatchDetector(self.system, self.thresholds)

    @cached_property
    def phrase_checker(self) -> PhraseChecker | None:
        return PhraseChecker.from_system(self.system)

    @property
    def is_calibrated(self) -> bool:
        return self.fusion is not None and self.fusion.is_calibrated

    def check_audio_quality(self, samples: Floats) -> PreprocessedRecording:
        """Trim `samples`, given at the system's sample rate, and return them with their profile and quality error."""
        audio_settings, sample_rate = self.system.settings.audio, self.system.context.sample_rate
        log_odds = audio_settings.compute_speech_log_odds(samples, sample_rate)
        trimmed = unpadded = audio_settings.trim_non_speech(samples, sample_rate, log_odds)
        if quality_error := get_unusable_reason(trimmed, sample_rate):
            return PreprocessedRecording(trimmed, trimmed, None, quality_error)
        margin_ms = DEFAULT_MARGIN_MS if audio_settings.margin_ms is None else audio_settings.margin_ms
        if (
            strict_settings := replace(
                audio_settings, drop_digital_silence=True, drop_other_sounds=True, margin_ms=margin_ms
            )
        ) != audio_settings:
            strictly_trimmed = strict_settings.trim_non_speech(samples, sample_rate, log_odds)
            has_padding = len(trimmed) - len(strictly_trimmed) > MIN_PADDING_SECONDS * sample_rate
            if has_padding and not get_unusable_reason(strictly_trimmed, sample_rate):
                unpadded = strictly_trimmed
        profiles = extract_channel_profiles([trimmed], sample_rate)
        if not audio_settings.detector.contains_speech(log_odds):
            quality_error = "too short" if len(samples) < SHORT_RECORDING_SECONDS * sample_rate else NO_SPEECH_MESSAGE
        elif self.mismatch_detector and not self.mismatch_detector.is_within_limits(profiles)[0]:
            quality_error = f"too unlike the audio that the system was trained on; {CHANNEL_ADVICE}"
        return PreprocessedRecording(trimmed, unpadded, profiles[0], quality_error)

    def decide_trials(
        self,
        enrollments: Sequence[Enrollment],
        test_recordings: Sequence[PreprocessedRecording],
        trials: TrialIndices,
        claims: Claims,
        threshold: float,
        batch: Batch | None = None,
    ) -> list[Verdict]:
        """Return one verdict per trial. `batch`, if given, contains the test recordings that have a channel profile."""
        verdicts = [
            Verdict(
                False,
                FLOOR_SCORE,
                threshold,
                self.is_calibrated,
                "unusable_audio",
                test_recordings[test_index].quality_error or "",
            )
            for test_index in trials.test_indices
        ]
        usable_trials = np.flatnonzero(
            [test_recordings[test_index].channel_profile is not None for test_index in trials.test_indices]
        )
        if len(usable_trials) == 0:
            return verdicts
        used_tests, test_indices = renumber_labels(trials.test_indices[usable_trials])
        test_recordings = [test_recordings[index] for index in used_tests]
        trials, claims = TrialIndices(trials.model_indices[usable_trials], test_indices), claims.take(usable_trials)

        batch = batch or self.system.extract_batch(
            [recording.samples for recording in test_recordings], claims.texts[claims.text_indices[0]]
        )
        raw_scores = self.compute_batch_raw_scores(enrollments, batch, trials, claims)
        scores = self._compute_final_scores(raw_scores)
        matches_inliers, required_scores = np.ones(len(scores), bool), np.full(len(scores), threshold, float)
        is_above_threshold = scores >= threshold
        if self.fusion and threshold <= FLOOR_SCORE:  # FLOOR_SCORE also replaces a non-finite fused score
            is_above_threshold &= np.isfinite(self.fusion.fuse_scores(np.nan_to_num(raw_scores)))
        if is_above_threshold.any():
            passing_trials = trials.take(is_above_threshold)
            matches_inliers[is_above_threshold] = self._check_inlier_models(
                enrollments, test_recordings, batch, passing_trials, claims.take(is_above_threshold), threshold
            )
            required_scores[is_above_threshold] += self._compute_margins(
                enrollments, test_recordings, batch, passing_trials
            )

        for index, trial_index in enumerate(usable_trials):
            enrollment = enrollments[trials.model_indices[index]]
            claim_batch = batch.select_with_phrase(
                trials.test_indices[[index]], claims.texts[claims.text_indices[index]]
            )
            reason: Reason | None = "unusable_audio"
            detail = test_recordings[trials.test_indices[index]].quality_error or ""
            if detail or not has_valid_scores(raw_scores[[index]])[0]:
                detail = detail or self.too_short_message
            elif not (is_above_threshold[index] and matches_inliers[index]):
                reason, detail = (
                    self._get_rejection_reason(enrollment, claim_batch, raw_scores[[index]])
                    if not is_above_threshold[index]
                    else SPEAKER_REJECTION
                )
            elif self.phrase_checker and not self.phrase_checker.is_phrase_accepted(claim_batch, raw_scores[index]):
                reason, detail = "phrase", self._describe_phrase_rejection(enrollment, claim_batch)
            elif not scores[index] >= required_scores[index]:  # a NaN margin also rejects
                detail = self._describe_margin_rejection(test_recordings[trials.test_indices[index]])
            else:
                reason = None
            applied_threshold = float(required_scores[index]) if np.isfinite(required_scores[index]) else threshold
            verdicts[trial_index] = Verdict(
                reason is None, float(scores[index]), applied_threshold, self.is_calibrated, reason, detail
            )
        return verdicts

    def compute_scores(
        self, enrollments: Sequence[Enrollment], batch: Batch, trials: TrialIndices, claims: Claims
    ) -> Floats:
        """Return the final score of each trial, without margins, audio checks or phrase checks."""
        return self._compute_final_scores(self.compute_batch_raw_scores(enrollments, batch, trials, claims))

    def _get_rejection_reason(
        self, enrollment: Enrollment, claim_batch: Batch, raw_scores: Floats
    ) -> tuple[Reason, str]:
        """Return the reason and detail: "phrase" if the phrase or word LLR is below the speaker LLR, else "voice"."""
        if not self.is_diagnosis_enabled:
            return SPEAKER_REJECTION
        llr_terms, checker = self.fusion.compute_llr_terms(raw_scores) if self.fusion else {}, self.phrase_checker
        is_phrase_error = "phrase" in llr_terms and llr_terms["phrase"][0] < llr_terms["voice"][0]
        if checker is not None and not is_phrase_error:
            phrase_llr = checker.score_with_enrollment(enrollment, claim_batch).phrase_llr
            is_phrase_error = phrase_llr < (llr_terms["voice"][0] if llr_terms else 0)
        elif checker is None and "phrase" not in llr_terms and (hmm := self.system.context.hmm):
            is_phrase_error = gop.is_likely_phrase_mismatch(hmm, claim_batch)
        return (
            ("phrase", self._describe_phrase_rejection(enrollment, claim_batch))
            if is_phrase_error
            else SPEAKER_REJECTION
        )

    def _describe_phrase_rejection(self, enrollment: Enrollment, claim_batch: Batch) -> str:
        """Return the detail of a phrase rejection. For a passphrase it is constant, independent of the audio."""
        if self.phrase_checker is None or enrollment.phrase:
            return "not the enrolled phrase"
        word_scores = self.phrase_checker.score_with_enrollment(enrollment, claim_batch)
        return f"not the prompt: {word_scores.describe_worst_segment(is_secret=False)}"

    def compute_raw_scores(
        self,
        enrollments: Sequence[Enrollment],
        test_recordings: Sequence[PreprocessedRecording],
        trials: TrialIndices,
        claims: Claims,
    ) -> Floats:
        """Return the (trials, columns) raw scores. `test_recordings` must have no quality errors."""
        return self.compute_batch_raw_scores(
            enrollments, self.system.extract_batch([recording.samples for recording in test_recordings]), trials, claims
        )

    def compute_max_thresholds(
        self,
        enrollments: Sequence[Enrollment],
        test_recordings: Sequence[PreprocessedRecording],
        trials: TrialIndices,
        claims: Claims,
    ) -> Floats:
        """Return each trial's score minus its margin: the threshold above which `decide_trials` rejects it.

        `test_recordings` must have no quality errors.
        """
        batch = self.system.extract_batch(
            [recording.samples for recording in test_recordings], claims.texts[claims.text_indices[0]]
        )
        scores = self.compute_scores(enrollments, batch, trials, claims)
        return scores - self._compute_margins(enrollments, test_recordings, batch, trials)

    @property
    def too_short_message(self) -> str:
        if any(spec.type == "dtw" for spec in self.system.settings.scorers.values()):
            return "too short or too long for a passphrase, which may hold up to 20 s of speech"
        return "too short for the phrase" if self.system.settings.is_text_dependent else "too short"

    def _check_inlier_models(
        self,
        enrollments: Sequence[Enrollment],
        test_recordings: Sequence[PreprocessedRecording],
        batch: Batch,
        trials: TrialIndices,
        claims: Claims,
        threshold: float,
    ) -> Bools:
        """Return whether each trial still passes without test padding and against the inlier model, if one exists."""
        inlier_models = {
            index: select_by_prefix(enrollments[index].matrices, INLIER_MODEL_PREFIX)
            for index in np.unique(trials.model_indices).tolist()
        }
        is_padded: Bools = np.array(
            [recording.unpadded_samples is not recording.samples for recording in test_recordings]
        )[trials.test_indices]
        needs_rescoring = is_padded | [bool(inlier_models[index]) for index in trials.model_indices]
        is_match = np.ones(len(trials), bool)
        if needs_rescoring.any():
            if is_padded.any():
                batch = self.system.extract_batch([recording.unpadded_samples for recording in test_recordings])
            models = [
                replace(enrollment, matrices=inlier_models.get(index) or enrollment.matrices)
                for index, enrollment in enumerate(enrollments)
            ]
            outlier_threshold = (
                min(threshold, self.thresholds.get_threshold(OUTLIER_FALSE_ACCEPT_RATE))
                if self.thresholds
                else threshold
            )
            speaker_scores = self.compute_speaker_scores(
                self.compute_batch_raw_scores(models, batch, trials.take(needs_rescoring), claims.take(needs_rescoring))
            )
            is_match[needs_rescoring] = speaker_scores >= np.where(
                is_padded[needs_rescoring], threshold, outlier_threshold
            )
        return is_match

    def _compute_margins(
        self,
        enrollments: Sequence[Enrollment],
        test_recordings: Sequence[PreprocessedRecording],
        batch: Batch,
        trials: TrialIndices,
    ) -> Floats:
        if self.mismatch_detector is None:
            enrollment_deviations = [
                enrollments[model_index].matrices.get(EXCESS_DEVIATION_KEY, np.full((1, 1), np.inf))[0, 0]
                for model_index in trials.model_indices
            ]
            return self.unfitted_mismatch_detector.compute_margins(
                np.minimum(
                    enrollment_deviations,
                    self.unfitted_mismatch_detector.compute_excess_deviation(batch)[trials.test_indices],
                )
            )
        test_profiles = np.array([recording.channel_profile for recording in test_recordings])[trials.test_indices]
        model_profiles = np.vstack(
            [
                enrollments[model_index].matrices.get(CHANNEL_PROFILE_KEY, test_profile)
                for model_index, test_profile in zip(trials.model_indices, test_profiles)
            ]
        )
        return self.mismatch_detector.compute_margins(
            model_profiles,
            test_profiles,
            np.array([self.get_duration_seconds(recording) for recording in test_recordings])[trials.test_indices],
        )

    def _describe_margin_rejection(self, test_recording: PreprocessedRecording) -> str:
        if self.mismatch_detector and self.mismatch_detector.is_short_duration(
            self.get_duration_seconds(test_recording)
        ):
            return "too weak a match to trust on so little speech; speak for longer"
        return f"too weak a match to trust on audio so unlike the training data; {CHANNEL_ADVICE}"

    def get_duration_seconds(self, recording: PreprocessedRecording) -> float:
        return len(recording.samples) / self.system.context.sample_rate

    def compute_batch_raw_scores(
        self, enrollments: Sequence[Enrollment], batch: Batch, trials: TrialIndices, claims: Claims
    ) -> Floats:
        """Return the (trials, columns) raw scores of the test recordings in `batch`."""
        return self.system.score_trials(
            batch, lambda model_indices: [enrollments[index] for index in model_indices], trials, claims
        )

    def _compute_final_scores(self, raw_scores: Floats) -> Floats:
        return compute_final_scores(raw_scores, self.fusion.fuse_scores if self.fusion else None)

    def compute_speaker_scores(self, raw_scores: Floats) -> Floats:
        """Return the speaker LLR terms, or the final scores if the fusion has no such term. Unscored trials are NaN."""
        llr_terms = self.fusion.compute_llr_terms(np.nan_to_num(raw_scores)) if self.fusion else {}
        return np.where(
            has_valid_scores(raw_scores),
            llr_terms["voice"] if llr_terms else self._compute_final_scores(raw_scores),
            np.nan,
        )
