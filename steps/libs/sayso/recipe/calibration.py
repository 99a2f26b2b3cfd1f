"""Refitting of a bundle's thresholds on a few in-domain speakers. Its models and enrollments remain valid."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sayso.bundle.directory import ORIGINAL_FUSION_COMPONENT, ORIGINAL_THRESHOLDS_COMPONENT, Bundle
from sayso.core.arrays import Arrays, Bools, Floats, TrialIndices, group_by_label, renumber_labels
from sayso.core.errors import SaysoError, translate_os_errors
from sayso.core.paths import is_directory, path_exists
from sayso.corpus.manifest import read_manifest, read_speaker_directories
from sayso.corpus.protocol import (
    CorpusProtocol,
    ProtocolSettings,
    clear_unusable_sessions,
    find_eligible_speakers,
    make_protocol,
    make_speaker_count_error,
)
from sayso.corpus.utterance import Utterance, drop_duplicate_and_unreadable_utterances
from sayso.decision.enrollment import EnrollmentError, validate_enrollment
from sayso.decision.policy import DecisionPolicy, PreprocessedRecording
from sayso.decision.thresholds import Thresholds, compute_wilson_upper_bound
from sayso.fusion.added_column import ExtendedFusion
from sayso.fusion.labels import IC, TC, TW, TrialLabels
from sayso.fusion.model import Fusion
from sayso.io.atomic import PathLike
from sayso.io.audio import read_audio
from sayso.system.trained import FLOOR_SCORE, Claims, Enrollment, has_valid_scores
from sayso.verifier.limits import RECORDING_LIMITS

MIN_SPEAKERS, MAX_RECORDINGS, MAX_TRIALS = 5, 5000, 20_000
PRIOR_SPEAKER_PAIR_COUNT = 45  # with this many pairs (ten speakers), a lower threshold has the weight of the bundle's
FOLD_COUNT, TEST_BATCH_SIZE = 10, 16
ERROR_NAME_BY_TRIAL_TYPE = {TC: "users rejected", IC: "impostors accepted", TW: "wrong phrases accepted"}
log = logging.getLogger("sayso")

type TrialMetric = Callable[[Sequence[Enrollment], Sequence[PreprocessedRecording], TrialIndices, Claims], Floats]


@dataclass(frozen=True)
class ErrorRate:
    """An error rate with one-sided 90% bounds, which allow for correlation among a speaker's trials."""

    error_count: int
    trial_count: int
    lower_bound: float
    upper_bound: float

    def __str__(self) -> str:
        return f"{self.error_count / self.trial_count:.1%} ({self.lower_bound:.1%} to {self.upper_bound:.1%})"


@dataclass(frozen=True)
class Calibration:
    bundle: Bundle  # the calibrated bundle
    speaker_count: int
    previous_threshold: float | None
    before: dict[str, ErrorRate]  # at previous_threshold; empty if that is None
    after: dict[str, ErrorRate]  # cross-validated: each speaker's threshold was fitted without them

    def __str__(self) -> str:
        assert self.bundle.thresholds is not None
        previous_threshold = "none" if self.previous_threshold is None else f"{self.previous_threshold:.2f}"
        rows = [
            ("", "trials", "before", "after"),
            ("threshold", "", previous_threshold, f"{self.bundle.thresholds.get_threshold():.2f}"),
        ]
        rows += [
            (name, f"{error_rate.trial_count:,}", str(self.before.get(name, "")), str(error_rate))
            for name, error_rate in self.after.items()
        ]
        table = "\n".join(
            f"{name:22} {trial_count:>7}  {before:24}  {after}" for name, trial_count, before, after in rows
        )
        return (
            f"Calibrated on {self.speaker_count} speakers. Users stay enrolled.\n\n{table}\n\n"
            "Brackets show 80% intervals. Under 'after', each speaker's threshold was fitted on the other speakers."
        )


@translate_os_errors()
def calibrate(bundle: Bundle | PathLike, recordings: PathLike) -> Calibration:
    """Refit and save the thresholds of `bundle`, and return the error rates before and after.

    `recordings` is a manifest, or a directory of speaker/phrase/file (speaker/file for free speech).
    """
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
    if not bundle.system.settings.has_audio_input:
        raise SaysoError(
            f"{bundle.folder}: this bundle has no audio front end. Run its recipe with your speakers as the dev set."
        )
    protocol, components = _build_protocol(bundle, Path(recordings)), dict(bundle.components)
    if "thresholds" in components:
        components.setdefault(ORIGINAL_THRESHOLDS_COMPONENT, components["thresholds"])
    trials = _CalibrationTrials.from_protocol(bundle, protocol, recordings)
    if ORIGINAL_FUSION_COMPONENT in components:
        components["fusion"] = _fit_extended_fusion(bundle, trials)
    scores = trials.evaluate_trials(DecisionPolicy(bundle.system, components).compute_max_thresholds)[:, 0]
    labels = trials.labels
    scores = np.fmax(scores, FLOOR_SCORE)
    original_threshold = (
        Thresholds.from_arrays(components[ORIGINAL_THRESHOLDS_COMPONENT]).get_threshold()
        if ORIGINAL_THRESHOLDS_COMPONENT in components
        else None
    )

    text_dependent = bundle.text_dependent

    def fit_on_rows(rows: Bools) -> Thresholds:
        rows = rows & (scores > FLOOR_SCORE)  # floor scores are not samples of the impostor distribution
        return _fit_thresholds(scores[rows], labels.take(rows), original_threshold, text_dependent)

    thresholds = fit_on_rows(np.ones(len(scores), bool))
    folds, held_out_thresholds = labels.model_speaker_ids % FOLD_COUNT, np.full(len(scores), thresholds.get_threshold())
    for fold, rows in group_by_label(folds):
        training_mask = (folds != fold) & (labels.test_speaker_ids % FOLD_COUNT != fold)
        if {TC, IC} <= set(labels.trial_types[training_mask & (scores > FLOOR_SCORE)]):
            held_out_thresholds[rows] = fit_on_rows(training_mask).get_threshold()
    if text_dependent and TW not in labels.trial_types:
        log.warning(
            "Warning: no speaker recorded two phrases, so wrong-phrase trials are not measured and no threshold is "
            "lowered."
        )
    previous_threshold = bundle.thresholds.get_threshold() if bundle.thresholds else None
    before = (
        {}
        if previous_threshold is None
        else trials.compute_error_rates(bundle.policy, scores >= previous_threshold, previous_threshold)
    )
    after = trials.compute_error_rates(
        DecisionPolicy(bundle.system, components | {"thresholds": thresholds.to_arrays()}),
        scores >= held_out_thresholds,
        held_out_thresholds.min(),
    )
    changed_components = {
        name: arrays for name, arrays in components.items() if arrays is not bundle.components.get(name)
    }
    bundle = bundle.replace_components(**changed_components, thresholds=thresholds.to_arrays())
    return Calibration(bundle, len(set(labels.model_speaker_ids)), previous_threshold, before, after)


@dataclass(frozen=True)
class _CalibrationTrials:
    """The trials of the models that pass the verifier's enrollment validation."""

    bundle: Bundle
    enrollments: Sequence[Enrollment]
    test_utterances: Sequence[Utterance]
    trial_indices: TrialIndices
    labels: TrialLabels

    @classmethod
    def from_protocol(cls, bundle: Bundle, protocol: CorpusProtocol, source: PathLike) -> _CalibrationTrials:
        trials, enrollments = protocol.trials, {}
        for model_index, utterances in enumerate(protocol.models[name] for name in trials.models):
            try:
                phrase = bundle.system.resolve_text(utterances[0].text)
                enrollments[model_index] = validate_enrollment(
                    bundle.policy, [_preprocess_utterance(bundle, utterance) for utterance in utterances], phrase
                )
            except EnrollmentError as error:
                for utterance_index, problem in error.problems.items():
                    log.warning(
                        "Warning: an enrollment was rejected and is excluded. %s: %s.",
                        utterances[utterance_index].audio,
                        problem,
                    )
            except SaysoError as error:
                raise SaysoError(f"{utterances[0].audio}: {error}") from None
        all_utterances = [protocol.models[name][0] for name in trials.models] + protocol.tests
        speaker_ids = np.unique([utterance.speaker for utterance in all_utterances], return_inverse=True)[1]
        trial_types = np.where(trials.target, TC, IC) if trials.trial_type is None else trials.trial_type  # type: ignore[arg-type]
        is_enrolled = np.isin(trials.model, list(enrollments))
        labels = TrialLabels(
            trial_types, speaker_ids[trials.model], speaker_ids[len(trials.models) + trials.test]
        ).take(is_enrolled)
        if (speaker_count := len(set(labels.model_speaker_ids[labels.is_target]))) < MIN_SPEAKERS:
            raise SaysoError(
                f"{source}: at least {MIN_SPEAKERS} enrollable speakers are required, got {speaker_count}. Add "
                "speakers or recordings."
            )
        trial_indices = TrialIndices(renumber_labels(trials.model[is_enrolled])[1], trials.test[is_enrolled])
        return cls(bundle, list(enrollments.values()), protocol.tests, trial_indices, labels)

    def compute_error_rates(
        self, policy: DecisionPolicy, is_above_threshold: Bools, threshold: float
    ) -> dict[str, ErrorRate]:
        """Return the error rates by name. The policy may still reject trials for which `is_above_threshold` is set.

        `threshold` is the minimum of the trials' thresholds.
        """

        def decide_trials(
            enrollments: Sequence[Enrollment],
            test_recordings: Sequence[PreprocessedRecording],
            trial_indices: TrialIndices,
            claims: Claims,
        ) -> Floats:
            return np.array(
                [
                    verdict.accepted
                    for verdict in policy.decide_trials(enrollments, test_recordings, trial_indices, claims, threshold)
                ],
                float,
            )

        accepted = is_above_threshold.copy()
        if is_above_threshold.any():
            accepted[is_above_threshold] = (
                replace(self, trial_indices=self.trial_indices.take(is_above_threshold)).evaluate_trials(decide_trials)[
                    :, 0
                ]
                == 1
            )
        return _compute_error_rates(accepted, self.labels)

    def evaluate_trials(self, metric: TrialMetric, column_count: int = 1) -> Floats:
        """Return `metric` with shape (trials, column_count); NaN where the test fails the audio quality check.

        At most TEST_BATCH_SIZE test recordings are in memory at a time.
        """
        values = np.full((len(self.trial_indices), column_count), np.nan)
        claims = Claims.from_texts([enrollment.phrase for enrollment in self.enrollments]).take(
            self.trial_indices.model_indices
        )
        for _, trials in group_by_label(self.trial_indices.test_indices // TEST_BATCH_SIZE):
            recordings = {
                test_index: _preprocess_utterance(self.bundle, self.test_utterances[test_index])
                for test_index in set(self.trial_indices.test_indices[trials])
            }
            trials = trials[[not recordings[index].quality_error for index in self.trial_indices.test_indices[trials]]]
            if len(trials):
                tests, test_indices = renumber_labels(self.trial_indices.test_indices[trials])
                test_recordings = [recordings[test_index] for test_index in tests]
                trial_indices = TrialIndices(self.trial_indices.model_indices[trials], test_indices)
                values[trials] = metric(self.enrollments, test_recordings, trial_indices, claims.take(trials)).reshape(
                    -1, column_count
                )
        return values


def _build_protocol(bundle: Bundle, source: Path) -> CorpusProtocol:
    if not path_exists(source):
        raise SaysoError(
            f"{source}: no such directory or manifest. Pass one with recordings of at least {MIN_SPEAKERS} speakers."
        )
    source_utterances = (
        read_speaker_directories(source, bundle.text_dependent) if is_directory(source) else read_manifest(source)
    )
    if len(source_utterances) > MAX_RECORDINGS:
        raise SaysoError(
            f"{source}: the recording count must be <= {MAX_RECORDINGS:,}, got {len(source_utterances):,}. Pass a "
            "subset."
        )
    if bundle.system.context.hmm is not None and not source_utterances[0].text:
        raise SaysoError(
            f"{source}: this bundle requires transcripts. Use the layout speaker/phrase/file, or a manifest with a "
            "text column."
        )
    settings = ProtocolSettings(bundle.text_dependent, max_trials=MAX_TRIALS, trial_types=("TC", "TW", "IC"))
    utterances = clear_unusable_sessions(
        drop_duplicate_and_unreadable_utterances(
            source_utterances, (_read_samples_or_error(bundle, utterance) for utterance in source_utterances)
        )
    )
    if len(find_eligible_speakers(utterances, settings)) < MIN_SPEAKERS:
        raise make_speaker_count_error(f"{source}: to calibrate", utterances, settings, MIN_SPEAKERS)
    speaker_phrases = {(utterance.text, utterance.speaker) for utterance in utterances}
    if bundle.text_dependent and len({utterance.text for utterance in utterances}) == len(speaker_phrases):
        raise SaysoError(
            f"{source}: no two speakers have the same phrase, so there are no impostor trials. Record a common phrase."
        )
    return make_protocol("calibration", utterances, settings)


def _read_samples_or_error(bundle: Bundle, utterance: Utterance) -> Floats | SaysoError:
    try:
        return read_audio(
            utterance.source, bundle.sample_rate, bundle.system.settings.audio.channel, RECORDING_LIMITS
        ).samples
    except SaysoError as error:
        return error


def _preprocess_utterance(bundle: Bundle, utterance: Utterance) -> PreprocessedRecording:
    if isinstance(samples := _read_samples_or_error(bundle, utterance), SaysoError):
        raise samples
    return bundle.policy.check_audio_quality(samples)


def _fit_extended_fusion(bundle: Bundle, trials: _CalibrationTrials) -> Arrays:
    """Return the arrays of a starter bundle's fusion, extended by the score of an added embedding model."""
    base = Fusion.from_arrays(
        [spec.role for spec in bundle.system.score_specs[:-1]], bundle.components[ORIGINAL_FUSION_COMPONENT]
    )
    raw_scores = trials.evaluate_trials(bundle.policy.compute_raw_scores, len(bundle.system.score_specs))
    is_valid = has_valid_scores(raw_scores)
    _require_target_and_impostor_trials(trials.labels.take(is_valid))
    return ExtendedFusion.from_base_fusion(base, raw_scores[is_valid], trials.labels.take(is_valid)).to_arrays()


def _fit_thresholds(
    scores: Floats, labels: TrialLabels, original_threshold: float | None, text_dependent: bool
) -> Thresholds:
    """Return thresholds fitted on `scores`, shrunk towards `original_threshold` if they are lower.

    A small sample may contain no similar speakers, so it is weak evidence for a lower threshold. An increase is
    applied in full, and a decrease by a fraction that grows with the number of speaker pairs.
    """
    _require_target_and_impostor_trials(labels)
    thresholds = Thresholds.fit(scores, labels)
    if original_threshold is None or thresholds.get_threshold() >= original_threshold:
        return thresholds
    speaker_pairs = np.sort([labels.model_speaker_ids, labels.test_speaker_ids], axis=0)[:, labels.trial_types == IC]
    pair_count = 0 if text_dependent and TW not in labels.trial_types else np.unique(speaker_pairs, axis=1).shape[1]
    nontarget_offset = (
        (original_threshold - thresholds.get_threshold())
        * PRIOR_SPEAKER_PAIR_COUNT
        / (PRIOR_SPEAKER_PAIR_COUNT + pair_count)
    )
    return Thresholds.fit(scores + nontarget_offset * ~labels.is_target, labels)


def _require_target_and_impostor_trials(labels: TrialLabels) -> None:
    if not {TC, IC} <= set(labels.trial_types):
        raise SaysoError(
            f"Calibration requires target (TC) and impostor (IC) trials, got {labels.is_target.sum()} and "
            f"{(labels.trial_types == IC).sum()}. Add speakers and repetitions."
        )


def _compute_error_rates(accepted: Bools, labels: TrialLabels) -> dict[str, ErrorRate]:
    error_rates, threshold = {}, np.array([0.5])
    for trial_type, name in ERROR_NAME_BY_TRIAL_TYPE.items():
        if (rows := labels.trial_types == trial_type).any():
            is_error, type_labels = (accepted != labels.is_target)[rows], labels.take(rows)
            lower_bound = 1 - compute_wilson_upper_bound(~is_error * 1.0, type_labels, threshold)[0]
            upper_bound = compute_wilson_upper_bound(is_error * 1.0, type_labels, threshold)[0]
            error_rates[name] = ErrorRate(
                int(is_error.sum()), len(is_error), max(float(lower_bound), 0.0), float(upper_bound)
            )
    return error_rates
