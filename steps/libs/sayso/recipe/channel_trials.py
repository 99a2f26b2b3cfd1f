"""Channel augmentation of dev: random channels to train the fusion and the mismatch detector, named ones to report."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress

import numpy as np

from sayso.augmentation.channels import NAMED_CHANNEL_PAIRS, ChannelFunction, RandomChannel, apply_identity_channel
from sayso.core.arrays import Arrays, Bools, Floats, Ints, Ragged, TrialIndices, subsample_evenly
from sayso.core.errors import SaysoError
from sayso.decision.channel_mismatch import extract_channel_profiles
from sayso.decision.enrollment import EnrollmentError, validate_enrollment
from sayso.decision.policy import DecisionPolicy, PreprocessedRecording
from sayso.features.novelty import NoveltyModel
from sayso.features.usability import get_unusable_reason
from sayso.fusion.labels import IC, IW
from sayso.io.trials import TRIAL_TYPES
from sayso.recipe.augmented_trials import (
    MAX_RECORDINGS_PER_MODEL,
    MAX_SAMPLED_RECORDING_SECONDS,
    TrialSample,
    TrialSampler,
    apply_channel_to_recordings,
)
from sayso.recipe.data import DataSplit, TrialSet
from sayso.recipe.experiment import ScoringJob
from sayso.recipe.probe import estimate_mean_duration_seconds
from sayso.recipe.storage.audio import FeatureExtractor
from sayso.recipe.storage.models import SystemReference
from sayso.report.decisions import ERROR_TITLES, DecisionErrorCounts
from sayso.system.trained import Enrollment, has_valid_scores

SPEAKERS_PER_GROUP = 4  # a group shares one channel
CHANNEL_CYCLE_LENGTH = 7  # per cycle, one group is unaugmented and one has only its tests augmented
SHORT_ENROLLMENT_FRACTION = 0.15  # of the groups; their models have only 1 or 2 recordings
MAX_CHANNELS_PER_MODEL = 2  # more would only resample a small set
MAX_RANDOM_CHANNEL_HOURS, MAX_NAMED_CHANNEL_HOURS = 5.0, 2.5  # total audio over all channels of each type
MAX_PROFILED_RECORDINGS = 1000  # of the training set
ERROR_KEY_BY_TRIAL_TYPE = {"TC": "users_rejected", "IC": "impostors_accepted", "TW": "wrong_phrases_accepted"}

DecisionCounter = Counter[tuple[str, str, bool]]  # key: (row name, error key, whether the error occurred)


@dataclass(frozen=True)
class AugmentedTrials:
    """The augmented trials that have valid scores. A dev trial may occur several times."""

    trial_rows: Ints  # row indices in dev's trial list
    raw_scores: Floats
    model_profiles: Floats
    test_profiles: Floats
    test_seconds: Floats
    is_unaugmented: Bools  # whether no channel was applied

    def select_impostor_trials(self, dev: TrialSet) -> AugmentedTrials | None:
        """Return the IC and IW trials, or None if there are none."""
        rows = np.isin(dev.labels.trial_types[self.trial_rows], (IC, IW))
        return AugmentedTrials(*(array[rows] for array in vars(self).values())) if rows.any() else None


def is_augmentable(job: ScoringJob, dev: TrialSet) -> bool:
    return bool(dev.enrollment_split.data.audio and dev.test_split.data.audio) and job.settings.has_audio_input


def augment_trials(job: ScoringJob, dev: TrialSet) -> AugmentedTrials | None:
    """Return dev trials scored through random channels, or None if `dev` has no audio or none could be scored."""
    if not is_augmentable(job, dev):
        return None
    sampler, rng, tasks = TrialSampler(dev), np.random.default_rng(0), []
    for seed in range(
        min(
            job.settings.channels.random_channel_count,
            _compute_max_group_count(dev, MAX_RANDOM_CHANNEL_HOURS),
            MAX_CHANNELS_PER_MODEL * len(dev.enrollment_split.data.models),
        )
    ):
        channel = RandomChannel(seed)
        channels = (
            apply_identity_channel if seed % CHANNEL_CYCLE_LENGTH < 2 else channel,
            apply_identity_channel if seed % CHANNEL_CYCLE_LENGTH < 1 else channel,
        )
        max_recordings = (
            int(rng.integers(1, 3)) if rng.random() < SHORT_ENROLLMENT_FRACTION else MAX_RECORDINGS_PER_MODEL
        )
        tasks.append(
            (
                SystemReference.from_experiment(job),
                sampler.build_sample(sampler.sample_group(SPEAKERS_PER_GROUP, rng), max_recordings),
                *channels,
            )
        )
    shard_arrays = [vars(shard).values() for shard in job.workers.map(_score_sample, tasks, "channels") if shard]
    return AugmentedTrials(*map(np.concatenate, zip(*shard_arrays))) if shard_arrays else None


def fit_training_novelty(job: ScoringJob, train: DataSplit) -> NoveltyModel:
    """Return a novelty model fitted on the channel profiles of at most about one hour of `train`."""
    extractor = job.make_extractor(train)
    assert extractor is not None
    utterances = subsample_evenly(
        train.utterances, max(1, min(MAX_PROFILED_RECORDINGS, int(3600 / estimate_mean_duration_seconds(train))))
    )
    tasks = [(extractor.select_utterances(utterances[start::8]),) for start in range(min(8, len(utterances)))]
    return NoveltyModel.fit(
        np.vstack([row for rows in job.workers.map(_extract_profiles, tasks, "profiles") for row in rows])
    )


def count_decisions(job: ScoringJob, dev: TrialSet, components: dict[str, Arrays]) -> dict[str, DecisionErrorCounts]:
    """Return the error count and the decision count for each named channel and error type."""
    sampler, rng = TrialSampler(dev), np.random.default_rng(1)
    user_count = min(job.settings.channels.user_count, len(dev.enrollment_split.data.models))
    groups = [
        sampler.sample_group(SPEAKERS_PER_GROUP, rng)
        for _ in range(
            min(
                -(-user_count // SPEAKERS_PER_GROUP),
                _compute_max_group_count(dev, MAX_NAMED_CHANNEL_HOURS / len(NAMED_CHANNEL_PAIRS)),
            )
        )
    ]
    tasks = [
        (
            SystemReference.from_experiment(job),
            components,
            sampler.build_sample(trial_rows),
            dev.labels.trial_types[trial_rows],
        )
        for trial_rows in groups
    ]
    return build_error_count_rows(
        sum(job.workers.map(_count_sample_decisions, tasks, "decisions"), DecisionCounter()), NAMED_CHANNEL_PAIRS
    )


def build_error_count_rows(counter: DecisionCounter, row_names: Iterable[str]) -> dict[str, DecisionErrorCounts]:
    """Return [error count, decision count] by row name and error key, omitting entries without decisions."""
    rows = {
        name: {
            error: [counter[name, error, True], decision_count]
            for error in ERROR_TITLES
            if (decision_count := counter[name, error, True] + counter[name, error, False])
        }
        for name in row_names
    }
    return {name: counts for name, counts in rows.items() if counts}


def _compute_max_group_count(dev: TrialSet, max_hours: float) -> int:
    recording_count = min(max(map(len, dev.enrollment_split.data.models.values())), MAX_RECORDINGS_PER_MODEL)
    enrollment_seconds, test_seconds = (
        min(estimate_mean_duration_seconds(split), MAX_SAMPLED_RECORDING_SECONDS)
        for split in (dev.enrollment_split, dev.test_split)
    )
    return max(
        1, int(max_hours * 3600 / (SPEAKERS_PER_GROUP * (recording_count * enrollment_seconds + 2 * test_seconds)))
    )


def _score_sample(
    system_reference: SystemReference,
    sample: TrialSample,
    enrollment_channel: ChannelFunction,
    test_channel: ChannelFunction,
) -> AugmentedTrials | None:
    """Score `sample` through the two channels, and return None if no trial can be scored.

    An unusable test is dropped with its trials, and an unusable enrollment recording is dropped from its model.
    """
    system = system_reference.load_system()
    audio_settings, sample_rate = system.settings.audio, system.context.sample_rate

    def preprocess_recordings(channel: ChannelFunction, recordings: Iterable[Floats]) -> tuple[list[Floats], Bools]:
        trimmed_recordings = [
            audio_settings.trim_non_speech(samples, sample_rate)
            for samples in apply_channel_to_recordings(channel, list(recordings), sample_rate)
        ]
        is_usable = np.array([not get_unusable_reason(samples, sample_rate) for samples in trimmed_recordings])
        return list(compress(trimmed_recordings, is_usable)), is_usable

    enrollments, test_recordings = sample.read_recordings(audio_settings)
    enrollment_recordings, is_usable_enrollment = preprocess_recordings(enrollment_channel, chain(*enrollments))
    tests, is_usable_test = preprocess_recordings(test_channel, test_recordings)
    if not enrollment_recordings or not tests:
        return None
    enrollment_sizes = (
        Ragged(is_usable_enrollment, np.array([len(recordings) for recordings in enrollments]))
        .compute_sums()
        .astype(np.intp)
    )
    rows = Ragged(np.arange(len(enrollment_recordings)), enrollment_sizes[enrollment_sizes > 0])
    texts = list(compress(chain(*sample.enrollment_texts), is_usable_enrollment))
    batch = system.extract_batch(enrollment_recordings, texts, system.settings.augment.enroll_copies)
    model_by_index = dict(zip(np.flatnonzero(enrollment_sizes).tolist(), system.enroll_models(batch, list(rows))))
    models = {model_index: model for model_index, model in model_by_index.items() if model}
    scored_rows = np.flatnonzero(
        np.isin(sample.trial_indices.model_indices, list(models)) & is_usable_test[sample.trial_indices.test_indices]
    )
    if not len(scored_rows):
        return None
    trial_indices = TrialIndices(
        sample.trial_indices.model_indices[scored_rows],
        (np.cumsum(is_usable_test) - 1)[sample.trial_indices.test_indices[scored_rows]],
    )
    claims = sample.claims.take(scored_rows)
    raw_scores = system.score_trials(
        system.extract_batch(tests),
        lambda model_indices: [models[model_index] for model_index in model_indices],
        trial_indices,
        claims,
    )
    is_valid = has_valid_scores(raw_scores)
    return AugmentedTrials(
        sample.trial_rows[scored_rows[is_valid]],
        raw_scores[is_valid],
        rows.with_data(extract_channel_profiles(enrollment_recordings, sample_rate)).compute_means()[
            (np.cumsum(enrollment_sizes > 0) - 1)[trial_indices.model_indices[is_valid]]
        ],
        extract_channel_profiles(tests, sample_rate)[trial_indices.test_indices[is_valid]],
        np.array([len(samples) / sample_rate for samples in tests])[trial_indices.test_indices[is_valid]],
        np.full(is_valid.sum(), test_channel is apply_identity_channel),
    )


def _extract_profiles(extractor: FeatureExtractor) -> list[Floats]:
    recordings = (audio for audio in extractor.read_recordings() if not isinstance(audio, SaysoError))
    return [
        extract_channel_profiles([audio.samples], audio.sample_rate)
        for audio in recordings
        if not get_unusable_reason(audio.samples, audio.sample_rate)
    ]


def _count_sample_decisions(
    system_reference: SystemReference, components: dict[str, Arrays], sample: TrialSample, trial_types: Ints
) -> DecisionCounter:
    """Count the decisions on `sample` per named channel. A rejected enrollment counts as rejected target trials."""
    system, counts = system_reference.load_system(), DecisionCounter()
    policy, sample_rate = DecisionPolicy(system, components, is_diagnosis_enabled=False), system.context.sample_rate
    assert policy.thresholds is not None
    enrollments, tests = sample.read_recordings(system.settings.audio)

    @cache  # several channel pairs contain the same channel
    def enroll_through_channel(channel: ChannelFunction) -> tuple[list[Enrollment], Bools]:
        models, is_enrolled = [], np.zeros(len(enrollments), bool)
        for model_index, (model_recordings, texts) in enumerate(zip(enrollments, sample.enrollment_texts)):
            with suppress(EnrollmentError):
                recordings = [
                    policy.check_audio_quality(samples)
                    for samples in apply_channel_to_recordings(channel, model_recordings, sample_rate)
                ]
                models.append(validate_enrollment(policy, recordings, texts[0] if len(set(texts)) == 1 else texts))
                is_enrolled[model_index] = True
        return models, is_enrolled

    @cache
    def preprocess_tests(channel: ChannelFunction) -> list[PreprocessedRecording]:
        return [
            policy.check_audio_quality(samples) for samples in apply_channel_to_recordings(channel, tests, sample_rate)
        ]

    for name, (enrollment_channel, test_channel) in NAMED_CHANNEL_PAIRS.items():
        models, is_enrolled = enroll_through_channel(enrollment_channel)
        test_recordings = preprocess_tests(test_channel)
        has_model, accepted = is_enrolled[sample.trial_indices.model_indices], np.zeros(len(trial_types), bool)
        trial_indices = TrialIndices(
            (np.cumsum(is_enrolled) - 1)[sample.trial_indices.model_indices], sample.trial_indices.test_indices
        ).take(has_model)
        verdicts = policy.decide_trials(
            models, test_recordings, trial_indices, sample.claims.take(has_model), policy.thresholds.get_threshold()
        )
        accepted[has_model] = [verdict.accepted for verdict in verdicts]
        counts.update((name, "enrolments_refused", not succeeded) for succeeded in is_enrolled.tolist())
        for trial_type, is_accepted, was_scored in zip(
            (TRIAL_TYPES[type_index] for type_index in trial_types), accepted.tolist(), has_model
        ):
            if trial_type in ERROR_KEY_BY_TRIAL_TYPE and (was_scored or trial_type == "TC"):
                counts[name, ERROR_KEY_BY_TRIAL_TYPE[trial_type], is_accepted != (trial_type == "TC")] += 1
    return counts
