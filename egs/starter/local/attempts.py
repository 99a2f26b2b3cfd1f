"""Dev set construction for the starter bundles.

A starter must handle conditions that no single corpus covers, so the sets mix long and short speech, enrollments of one
or several recordings, mismatched channels, and passphrases with one word error.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sayso.augmentation.augment import AugmentSettings, augment_audio
from sayso.core.arrays import Floats, Ragged
from sayso.corpus.protocol import CorpusProtocol
from sayso.corpus.utterance import Utterance, make_wav_scp_entry
from sayso.features.vad import find_high_energy_segments
from sayso.io.audio import read_audio, write_wav
from sayso.io.trials import TRIAL_TYPES, Trials
from sayso.training.word_errors import (
    WORD_ERROR_GENERATORS,
    SegmentedUtterance,
    WordSegment,
    concatenate_words,
    split_into_words,
)

SAMPLE_RATE, FRAME_LENGTH = 16000, 160
MISMATCHED_CHANNEL = AugmentSettings(min_snr_db=10, max_snr_db=30)
MATCHED_CHANNEL = AugmentSettings(echo=0.3, tone=0.5, noise=0.3, transmission=0.5, min_snr_db=10, max_snr_db=30)
SHORT_ENROLLMENT_FRACTION = 0.15  # fraction of enrollments that use only some of their recordings
PASSPHRASES_PER_SPEAKER = 6  # for speakers with at least three repeated words
WORD_ERROR_TYPES = ("one word wrong", "two words swapped", "one word missing", "one word added")


@dataclass
class DevSetBuilder:
    """Accumulator of the audio, models and trials of one dev set."""

    name: str
    staging_directory: Path  # audio is written here
    data_directory: Path  # final location of the tree, used in wav.scp
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    models: dict[str, list[Utterance]] = field(default_factory=dict)
    trials: list[tuple[str, Utterance, str]] = field(default_factory=list)
    written_count: int = 0

    def write_utterance(self, samples: Floats, speaker: str, text: str = "", augment: bool = False) -> Utterance:
        """Write `samples` to a new WAV file and return its utterance. `augment` applies a random channel first."""
        self.written_count += 1
        utterance_id = f"{speaker}-{self.name}{self.written_count:05}"
        output_samples = augment_audio(samples, SAMPLE_RATE, self.rng, MISMATCHED_CHANNEL) if augment else samples
        write_wav(self.staging_directory / "wav" / f"{utterance_id}.wav", output_samples, SAMPLE_RATE)
        return Utterance(
            utterance_id, make_wav_scp_entry(self.data_directory / "wav" / f"{utterance_id}.wav"), speaker, text
        )

    def add_enrollment(self, utterances: Sequence[Utterance]) -> str:
        """Add a model enrolled on `utterances`, or at random on a prefix of them, and return its id."""
        utterance_count = (
            int(self.rng.integers(1, len(utterances)))
            if self.rng.random() < SHORT_ENROLLMENT_FRACTION
            else len(utterances)
        )
        model = f"{utterances[0].speaker}-model{len(self.models):05}"
        self.models[model] = list(utterances[:utterance_count])
        return model

    def sample_items(self, items: Iterable[Any], max_count: int) -> list[Any]:
        """Return up to `max_count` of `items` in random order."""
        items = list(items)
        return [items[index] for index in self.rng.permutation(len(items))[:max_count]]

    def build_protocol(self, test_fraction: float) -> CorpusProtocol:
        """Return the protocol, restricted to a random `test_fraction` of the test utterances."""
        models, tests = list(self.models), list(dict.fromkeys(test for _, test, _ in self.trials))
        tests = [
            test
            for test, random_value in zip(tests, np.random.default_rng(0).random(len(tests)))
            if random_value < test_fraction
        ]
        indices = {item: index for items in (models, tests, TRIAL_TYPES) for index, item in enumerate(items)}
        trial_rows = [[indices[item] for item in trial] for trial in self.trials if trial[1] in indices]
        model_indices, test_indices, trial_types = np.array(trial_rows).T
        trials = Trials(
            models,
            [utterance.id for utterance in tests],
            model_indices,
            test_indices,
            trial_types == TRIAL_TYPES.index("TC"),
            trial_types,
        )
        return CorpusProtocol(self.models, tests, trials)


def add_single_word_trials(
    builder: DevSetBuilder, utterances: Sequence[Utterance], held_out_words: Collection[str]
) -> None:
    """Add trials with one-word passphrases to `builder`.

    TW trials use only models of `held_out_words`, because the networks are trained on the other words.
    """
    versions = {
        utterance: [
            utterance,
            builder.write_utterance(_read_samples(utterance), utterance.speaker, utterance.text, augment=True),
        ]
        for utterance in utterances
    }
    by_word = _group_utterances(utterances, lambda utterance: utterance.text)
    by_speaker = _group_utterances(utterances, lambda utterance: utterance.speaker)
    by_speaker_and_word = _group_utterances(utterances, lambda utterance: (utterance.speaker, utterance.text))
    for (speaker, word), repetitions in by_speaker_and_word.items():
        for _ in range((3 if word in held_out_words else 1) * (len(repetitions) > 3)):
            repetitions = builder.sample_items(repetitions, len(repetitions))
            model, wrong_phrase_count = builder.add_enrollment(repetitions[:3]), 10 if word in held_out_words else 0
            for trial_type, tests in (
                ("TC", repetitions[3:5]),
                (
                    "TW",
                    builder.sample_items(
                        (utterance for utterance in by_speaker[speaker] if utterance.text != word), wrong_phrase_count
                    ),
                ),
                (
                    "IC",
                    builder.sample_items((utterance for utterance in by_word[word] if utterance.speaker != speaker), 6),
                ),
            ):
                builder.trials += [(model, version, trial_type) for test in tests for version in versions[test]]


def add_matched_channel_trials(
    builder: DevSetBuilder, utterances: Sequence[Utterance], held_out_words: Collection[str]
) -> None:
    """Add one-word trials whose enrollment and test share a channel, half of them trimmed to the speech.

    Without these trials, the fusion learns to raise the score of every low-quality recording.
    """
    by_word = _group_utterances(utterances, lambda utterance: utterance.text)
    by_speaker = _group_utterances(utterances, lambda utterance: utterance.speaker)
    repeated_groups = [
        repetitions
        for repetitions in _group_utterances(utterances, lambda utterance: (utterance.speaker, utterance.text)).values()
        if len(repetitions) > 3
    ]

    def write_augmented_utterance(utterance: Utterance, channel_seed: int) -> Utterance:
        samples = _extract_word_segment(utterance).samples if channel_seed % 2 else _read_samples(utterance)
        return builder.write_utterance(
            augment_audio(samples, SAMPLE_RATE, np.random.default_rng(channel_seed), MATCHED_CHANNEL),
            utterance.speaker,
            utterance.text,
        )

    for channel_seed, repetitions in enumerate(repeated_groups):
        repetitions, speaker, word = (
            builder.sample_items(repetitions, len(repetitions)),
            repetitions[0].speaker,
            repetitions[0].text,
        )
        model = builder.add_enrollment(
            [write_augmented_utterance(utterance, channel_seed) for utterance in repetitions[:3]]
        )
        for trial_type, tests in (
            ("TC", repetitions[3:5]),
            (
                "TW",
                builder.sample_items(
                    (utterance for utterance in by_speaker[speaker] if utterance.text != word),
                    4 * (word in held_out_words),
                ),
            ),
            ("IC", builder.sample_items((utterance for utterance in by_word[word] if utterance.speaker != speaker), 7)),
        ):
            builder.trials += [(model, write_augmented_utterance(test, channel_seed), trial_type) for test in tests]


def add_passphrase_trials(builder: DevSetBuilder, utterances: Sequence[Utterance]) -> None:
    """Add trials with passphrases of two to five concatenated words.

    A TW trial is the target speaker's passphrase with one word error.
    """
    by_speaker = _group_utterances(utterances, lambda utterance: utterance.speaker)
    vocabularies = {
        speaker: _group_utterances(speaker_utterances, lambda utterance: utterance.text)
        for speaker, speaker_utterances in by_speaker.items()
    }

    def write_phrase(
        speaker: str, word_segments: SegmentedUtterance, text: str = "", augment_probability: float = 0.3
    ) -> Utterance:
        return builder.write_utterance(
            concatenate_words(word_segments, SAMPLE_RATE, builder.rng),
            speaker,
            text,
            builder.rng.random() < augment_probability,
        )

    for speaker, vocabulary in vocabularies.items():
        repeated_words = [word for word, word_utterances in vocabulary.items() if len(word_utterances) > 3]
        for _ in range(PASSPHRASES_PER_SPEAKER * (len(repeated_words) > 2)):
            words = builder.sample_items(repeated_words, int(builder.rng.integers(2, 6)))
            repetitions = [
                list(map(_extract_word_segment, repetition))
                for repetition in zip(*(builder.sample_items(vocabulary[word], 5) for word in words))
            ]
            model = builder.add_enrollment(
                [
                    write_phrase(speaker, repetition, " ".join(words), augment_probability=0)
                    for repetition in repetitions[:3]
                ]
            )
            builder.trials += [
                (model, write_phrase(speaker, repetition), "TC") for repetition in (repetitions[3], repetitions[-1])
            ]
            unused_segments = [
                _extract_word_segment(word_utterances[-1])
                for word, word_utterances in vocabulary.items()
                if word not in words
            ]
            for error_type in builder.sample_items(WORD_ERROR_TYPES, 2) if unused_segments else ():
                segments = WORD_ERROR_GENERATORS[error_type](
                    repetitions[3], int(builder.rng.integers(len(words))), unused_segments, builder.rng
                )
                builder.trials += [(model, write_phrase(speaker, segments), "TW")] if segments else []
            eligible_speakers = [
                other_speaker
                for other_speaker, other_vocabulary in vocabularies.items()
                if other_speaker != speaker and other_vocabulary.keys() >= set(words)
            ]
            for impostor in builder.sample_items(eligible_speakers, 5):
                segments = [
                    _extract_word_segment(builder.sample_items(vocabularies[impostor][word], 1)[0]) for word in words
                ]
                builder.trials.append((model, write_phrase(impostor, segments), "IC"))


def add_free_speech_trials(
    builder: DevSetBuilder, utterances: Sequence[Utterance], utterances_per_recording: int, recordings_per_model: int
) -> None:
    """Add text-independent trials to `builder`.

    An enrollment has up to `recordings_per_model` recordings, each a concatenation of `utterances_per_recording`
    utterances. A test concatenates up to twice as many utterances.
    """

    def write_concatenation(source_utterances: Sequence[Utterance], augment: bool = False) -> Utterance:
        return builder.write_utterance(
            np.concatenate([_read_samples(utterance) for utterance in source_utterances]),
            source_utterances[0].speaker,
            "",
            augment,
        )

    models, tests = [], []
    for speaker_utterances in _group_utterances(utterances, lambda utterance: utterance.speaker).values():
        if len(speaker_utterances) < utterances_per_recording * (recordings_per_model + 2):
            continue
        speaker_utterances = builder.sample_items(speaker_utterances, len(speaker_utterances))
        enrollment_count = utterances_per_recording * recordings_per_model
        recordings = [
            write_concatenation(speaker_utterances[start : start + utterances_per_recording])
            for start in range(0, enrollment_count, utterances_per_recording)
        ]
        models += [
            builder.add_enrollment(recordings),
            builder.add_enrollment(builder.sample_items(recordings, recordings_per_model // 2 + 1)),
        ]
        for test_index in range(8):
            tests.append(
                write_concatenation(
                    builder.sample_items(
                        speaker_utterances[enrollment_count:],
                        int(builder.rng.integers(1, 2 * utterances_per_recording + 1)),
                    ),
                    augment=test_index % 2 == 1,
                )
            )
    for model in models:
        speaker = builder.models[model][0].speaker
        builder.trials += [(model, test, "TC" if test.speaker == speaker else "IC") for test in tests]


def _group_utterances(
    utterances: Iterable[Utterance], key: Callable[[Utterance], Hashable]
) -> dict[Any, list[Utterance]]:
    groups = defaultdict(list)
    for utterance in utterances:
        groups[key(utterance)].append(utterance)
    return dict(groups)


def _read_samples(utterance: Utterance) -> Floats:
    return read_audio(utterance.audio, SAMPLE_RATE).samples


@cache
def _extract_word_segment(utterance: Utterance) -> WordSegment:
    """Return the word segment of `utterance`: its high-energy frames, plus 40 ms on each side for weak consonants."""
    samples = _read_samples(utterance)
    frames = np.diff(samples, prepend=0)[: len(samples) // FRAME_LENGTH * FRAME_LENGTH].reshape(-1, FRAME_LENGTH)
    high_energy_frames = np.flatnonzero(
        find_high_energy_segments(Ragged.from_arrays([np.log(frames.var(axis=1) + 1e-9)])).data
    )
    return split_into_words(
        samples,
        [utterance.text],
        [(FRAME_LENGTH * max(high_energy_frames[0] - 4, 0), FRAME_LENGTH * (high_energy_frames[-1] + 5))],
    )[0]
