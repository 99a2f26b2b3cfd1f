"""Sampling of a set's trials for channel augmentation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from sayso.augmentation.channels import ChannelFunction
from sayso.core.arrays import Floats, Ints, Ragged, TrialIndices, renumber_labels
from sayso.core.errors import SaysoError
from sayso.fusion.labels import TC, TW
from sayso.io.audio import AudioSource, read_audio_sources
from sayso.recipe.data import TrialSet
from sayso.system.settings import AudioSettings
from sayso.system.trained import Claims

TEST_COUNT_BY_TRIAL_TYPE = {TC: 2, TW: 1}  # sampled per model of a group
MAX_RECORDINGS_PER_MODEL = 10
MAX_SAMPLED_RECORDING_SECONDS = 30  # longer recordings are truncated


@dataclass(frozen=True)
class TrialSample:
    """A subset of a set's trials, with the audio sources and texts that a worker needs to score them."""

    trial_rows: Ints  # row indices in the trial list
    trial_indices: TrialIndices
    claims: Claims
    enrollment_sources: Sequence[Sequence[AudioSource]]
    enrollment_texts: Sequence[Sequence[str]]  # parallel to enrollment_sources
    test_sources: Sequence[AudioSource]

    def read_recordings(self, settings: AudioSettings) -> tuple[list[list[Floats]], list[Floats]]:
        """Return the samples of each model's enrollment recordings, and those of the test recordings."""
        return [_read_samples(sources, settings) for sources in self.enrollment_sources], _read_samples(
            self.test_sources, settings
        )


class TrialSampler:
    """Samples groups of speakers who share trials, so that few recordings yield many trials."""

    def __init__(self, trial_set: TrialSet) -> None:
        self.trial_set, self.trials, self.labels = trial_set, trial_set.test_split.data.load_trials(), trial_set.labels
        self._trials_by_model = Ragged(self.trials.model.argsort(kind="stable"), np.bincount(self.trials.model))
        self._target_model_by_test = np.full(
            len(self.trials.tests), -1
        )  # a model for which the test is a target, or -1
        self._target_model_by_test[self.trials.test[self.labels.is_target]] = self.trials.model[self.labels.is_target]
        self._models_with_targets = np.unique(self.trials.model[self.labels.is_target])

    def sample_group(self, max_speaker_count: int, rng: Generator) -> Ints:
        """Return the trial rows among a random model, some of its impostors' models, and a few tests of each."""
        seed_model = int(rng.choice(self._models_with_targets))
        model_trials = self._trials_by_model[seed_model]
        models, tests, speakers = [seed_model], [], {self.labels.model_speaker_ids[model_trials[0]]}
        for trial in rng.permutation(
            model_trials[~np.isin(self.labels.trial_types[model_trials], list(TEST_COUNT_BY_TRIAL_TYPE))]
        )[: 4 * max_speaker_count]:
            target_model = int(self._target_model_by_test[self.trials.test[trial]])
            speaker = (
                self.labels.model_speaker_ids[self._trials_by_model[target_model][0]]
                if target_model >= 0
                else -1 - trial
            )
            if speaker not in speakers and len(speakers) < max_speaker_count:
                speakers.add(speaker)
                tests.append(self.trials.test[trial])
                models += [target_model] if target_model >= 0 else []
        for model in models:
            for trial_type, test_count in TEST_COUNT_BY_TRIAL_TYPE.items():
                model_trials = self._trials_by_model[model]
                remaining_count = test_count - (
                    trial_type == TC and model != seed_model
                )  # the loop above already added one
                tests += self.trials.test[
                    rng.permutation(model_trials[self.labels.trial_types[model_trials] == trial_type])[:remaining_count]
                ].tolist()
        trials = self._trials_by_model.take(np.array(models)).data
        return trials[np.isin(self.trials.test[trials], tests)]

    def build_sample(self, trial_rows: Ints, max_recordings: int = MAX_RECORDINGS_PER_MODEL) -> TrialSample:
        """Return the TrialSample of `trial_rows`, with at most `max_recordings` enrollment recordings per model."""
        enrollment_split, sources = self.trial_set.enrollment_split, _get_audio_sources(self.trial_set)
        models, model_indices = renumber_labels(self.trials.model[trial_rows])
        tests, test_indices = renumber_labels(self.trials.test[trial_rows])
        model_ids = [self.trials.models[index] for index in models]
        utterances = [enrollment_split.data.models[model_id][:max_recordings] for model_id in model_ids]
        return TrialSample(
            trial_rows,
            TrialIndices(model_indices, test_indices),
            self.trial_set.claims.take(trial_rows).drop_unused_texts(),
            [[sources[0][utterance] for utterance in model_utterances] for model_utterances in utterances],
            [
                [enrollment_split.phrases.get(utterance, "") for utterance in model_utterances]
                for model_utterances in utterances
            ],
            [sources[1][self.trials.tests[index]] for index in tests],
        )


def apply_channel_to_recordings(
    channel: ChannelFunction, recordings: Sequence[Floats], sample_rate: int
) -> Iterator[Floats]:
    """Yield each of `recordings` with `channel` applied. Recordings of at most 0.1 s are unchanged."""
    return (channel(samples, sample_rate) if len(samples) > sample_rate // 10 else samples for samples in recordings)


def _get_audio_sources(trial_set: TrialSet) -> tuple[Mapping[str, AudioSource], Mapping[str, AudioSource]]:
    assert trial_set.enrollment_split.data.audio is not None and trial_set.test_split.data.audio is not None
    return trial_set.enrollment_split.data.audio, trial_set.test_split.data.audio


def _read_samples(sources: Sequence[AudioSource], settings: AudioSettings) -> list[Floats]:
    """Return the truncated samples of each source; empty for an unreadable one, which stage 1 has reported."""
    return [
        np.zeros(0, np.float32)
        if isinstance(audio, SaysoError)
        else audio.samples[: MAX_SAMPLED_RECORDING_SECONDS * audio.sample_rate].copy()
        for audio in read_audio_sources(sources, settings.effective_sample_rate, settings.channel)
    ]
