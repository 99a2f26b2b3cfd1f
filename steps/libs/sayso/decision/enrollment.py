"""Validation of enrollment recordings, and construction of the user's model from them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sayso.core.arrays import Floats, Ints, TrialIndices, add_key_prefix
from sayso.decision import gop
from sayso.decision.phrase_check import describe_mismatch, find_transcript_errors
from sayso.decision.policy import (
    CHANNEL_PROFILE_KEY,
    EXCESS_DEVIATION_KEY,
    INLIER_MODEL_PREFIX,
    NO_SPEECH_MESSAGE,
    OUTLIER_FALSE_ACCEPT_RATE,
    SHORT_RECORDING_SECONDS,
    DecisionPolicy,
    PreprocessedRecording,
)
from sayso.scorers.batch import Batch
from sayso.system.trained import Claims, Enrollment

MAX_FOLDS = 8  # each recording is scored against a model of the other folds
MAX_SILENT_FRACTION = 1 / 3  # maximum fraction of the recordings that may be skipped as silent
SILENT_LEVEL_RATIO = 0.25  # -12 dB relative to the lowest-level recording that contains speech


class EnrollmentError(Exception):
    """A rejected enrollment. `problems` maps the index of each invalid recording to its error message."""

    def __init__(self, problems: dict[int, str]) -> None:
        self.problems = problems


def validate_enrollment(
    policy: DecisionPolicy,
    recordings: Sequence[PreprocessedRecording],
    text: str | Sequence[str],
    warn: Callable[[int, str], None] | None = None,
    strict: bool = False,
) -> Enrollment:
    """Return the enrollment of `recordings`, or raise EnrollmentError if any of them is invalid.

    `text` is a passphrase, or one transcript per recording for a prompted user. `warn(index, message)` is called for
    non-fatal word errors and for silent recordings, which are skipped unless `strict` is true.
    """
    is_passphrase = isinstance(text, str)
    texts = [text] * len(recordings) if isinstance(text, str) else text
    silent_indices = [] if strict else _find_silent_recordings(recordings)
    retained_indices = [index for index in range(len(recordings)) if index not in silent_indices]
    try:
        enrollment, warnings = _build_enrollment(
            policy,
            [recordings[index] for index in retained_indices],
            [texts[index] for index in retained_indices],
            is_passphrase,
        )
    except EnrollmentError as error:
        problems = {retained_indices[row]: problem for row, problem in error.problems.items()} | dict.fromkeys(
            silent_indices, NO_SPEECH_MESSAGE
        )
        raise EnrollmentError(dict(sorted(problems.items()))) from None
    if warn is not None:
        for index in silent_indices:
            warn(index, "nothing is said, so it was left out")
        for row, warning in warnings.items():
            warn(retained_indices[row], warning)
    return enrollment if is_passphrase else replace(enrollment, phrase="")


def _find_silent_recordings(recordings: Sequence[PreprocessedRecording]) -> list[int]:
    """Return the indices of recordings with only low-level noise, or [] if they exceed MAX_SILENT_FRACTION."""
    min_speech_level = min(
        (recording.samples.std() for recording in recordings if not recording.quality_error), default=0
    )
    silent_indices = [
        index
        for index, recording in enumerate(recordings)
        if recording.quality_error == NO_SPEECH_MESSAGE
        and recording.samples.std() < SILENT_LEVEL_RATIO * min_speech_level
    ]
    return silent_indices if len(silent_indices) <= MAX_SILENT_FRACTION * len(recordings) else []


def _build_enrollment(
    policy: DecisionPolicy, recordings: Sequence[PreprocessedRecording], texts: Sequence[str], is_passphrase: bool
) -> tuple[Enrollment, dict[int, str]]:
    """Return the enrollment, including its mismatch statistics and inlier model, and warnings by recording index."""
    (batch, warnings) = _extract_validated_batch(policy, recordings, texts, is_passphrase)
    rows = np.arange(len(recordings))
    (enrollment,) = policy.system.enroll_models(batch, [rows])
    assert enrollment is not None  # each recording was validated as usable
    profiles = [recording.channel_profile for recording in recordings]
    enrollment.matrices[CHANNEL_PROFILE_KEY] = np.mean(profiles, axis=0)[None]  # type: ignore[arg-type]
    if policy.mismatch_detector is None:
        enrollment.matrices[EXCESS_DEVIATION_KEY] = (
            policy.unfitted_mismatch_detector.compute_excess_deviation(batch).max().astype(np.float32).reshape(1, 1)
        )

    # A test must also match an inlier model, which excludes padding and any speaker outlier.
    inlier_rows = _select_speaker_inliers(policy, batch)
    has_padding = any(recording.unpadded_samples is not recording.samples for recording in recordings)
    if has_padding:
        del batch  # free its features before extracting the next ones
        batch = _extract_augmented_batch(policy, [recording.unpadded_samples for recording in recordings], texts)
    if (has_padding or len(inlier_rows) < len(rows)) and (
        inlier_model := policy.system.enroll_models(batch, [inlier_rows])[0]
    ):
        enrollment.matrices.update(add_key_prefix(INLIER_MODEL_PREFIX, inlier_model.matrices))
    return enrollment, warnings


def _extract_validated_batch(
    policy: DecisionPolicy, recordings: Sequence[PreprocessedRecording], texts: Sequence[str], is_passphrase: bool
) -> tuple[Batch, dict[int, str]]:
    """Return the enrollment batch and warnings by index. Raise EnrollmentError for unusable audio or wrong words."""
    problems = {index: recording.quality_error for index, recording in enumerate(recordings) if recording.quality_error}
    warnings: dict[int, str] = {}
    if valid_indices := [index for index in range(len(recordings)) if index not in problems]:
        batch = _extract_augmented_batch(
            policy, [recordings[index].samples for index in valid_indices], [texts[index] for index in valid_indices]
        )
        usable_rows = np.flatnonzero(policy.system.extract_statistics(batch)[0])
        problems |= {
            index: policy.too_short_message for row, index in enumerate(valid_indices) if row not in usable_rows
        }
        phrase_errors, warnings = (
            _find_phrase_errors(policy, batch.take(usable_rows), is_passphrase) if len(usable_rows) else ({}, {})
        )
        for row, problem in phrase_errors.items():
            index = valid_indices[usable_rows[row]]
            is_short = policy.get_duration_seconds(recordings[index]) < SHORT_RECORDING_SECONDS
            problems[index] = policy.too_short_message if is_short else problem
    if problems:
        raise EnrollmentError(problems)
    return batch, warnings


def _find_phrase_errors(
    policy: DecisionPolicy, batch: Batch, is_passphrase: bool
) -> tuple[dict[int, str], dict[int, str]]:
    """Return the phrase errors and the phrase warnings, each keyed by row of `batch`."""
    if policy.phrase_checker is not None:
        return find_transcript_errors(
            policy.phrase_checker.score_without_enrollment(batch), is_passphrase=is_passphrase
        )
    hmm = policy.system.context.hmm
    mismatched_rows = [
        row for row in range(len(batch)) if hmm and gop.is_clear_phrase_mismatch(hmm, batch.take(np.array([row])))
    ]
    return {row: describe_mismatch(batch.phrases[row], is_secret=is_passphrase) for row in mismatched_rows}, {}


def _select_speaker_inliers(policy: DecisionPolicy, batch: Batch) -> Ints:
    """Return the rows of `batch`, without the lowest-scoring one if it is a speaker outlier.

    Raise EnrollmentError if that row scores below a typical non-target.
    """
    rows = np.arange(len(batch))
    if len(rows) < 3 or policy.thresholds is None:  # with two recordings, the outlier is ambiguous
        return rows
    folds = rows % MAX_FOLDS
    fold_models = policy.system.enroll_models(batch, [rows[folds != fold] for fold in np.unique(folds)])
    raw_scores = policy.compute_batch_raw_scores(
        [model for model in fold_models if model], batch, TrialIndices(folds, rows), Claims.from_texts(batch.phrases)
    )
    speaker_scores = np.nan_to_num(policy.compute_speaker_scores(raw_scores), nan=np.inf)
    worst_row = int(speaker_scores.argmin())
    if speaker_scores[worst_row] < policy.thresholds.get_typical_nontarget_score():
        raise EnrollmentError(
            {worst_row: "another voice than that of the other recordings, or a very different microphone"}
        )
    return (
        np.delete(rows, worst_row)
        if speaker_scores[worst_row] < policy.thresholds.get_threshold(OUTLIER_FALSE_ACCEPT_RATE)
        else rows
    )


def _extract_augmented_batch(policy: DecisionPolicy, recordings: Sequence[Floats], texts: Sequence[str]) -> Batch:
    return policy.system.extract_batch(recordings, texts, policy.system.settings.augment.enroll_copies)
