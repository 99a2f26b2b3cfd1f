"""Simulated target-speaker trials with word errors, made by splicing real recordings at word boundaries.

Development sets contain no such trials, and a phrase scorer that is trained without them accepts them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy  # loads scipy.ndimage on first use
from numpy.random import Generator

from sayso.augmentation.channels import ChannelFunction
from sayso.core.arrays import Floats

CORRECT_PHRASE = "the right phrase"
SUBSTITUTED_WORD = "one word wrong"
TRUNCATED_WORD = "half a word missing"
GARBLED_WORD = "one word garbled"
INSERTED_WORD = "one word added"
MAX_JOINED_WORDS = 5  # short phrases are concatenated into passphrases of up to this length
MAX_PAUSE_SECONDS = 0.15  # retained on each side of a concatenated word
FORMANT_SHIFT_RANGE = (1.5, 2.2)  # large enough to change the phone, and well above inter-speaker variation
FADE_SECONDS = 0.005  # prevents clicks at splice points


class WordSegment(NamedTuple):
    """The samples of one word and its adjacent pauses."""

    text: str
    leading_pause: Floats
    samples: Floats
    trailing_pause: Floats


type SegmentedUtterance = list[WordSegment]


def split_into_words(samples: Floats, words: Sequence[str], spans: Sequence[tuple[int, int]]) -> SegmentedUtterance:
    """Split `samples` into word segments at the midpoints of the pauses. `spans` are half-open sample ranges."""
    boundaries = [0, *((end + start) // 2 for (_, end), (start, _) in pairwise(spans)), len(samples)]
    return [
        WordSegment(word, samples[first:start], samples[start:end], samples[end:last])
        for word, (start, end), (first, last) in zip(words, spans, pairwise(boundaries))
    ]


def get_transcript(utterance: SegmentedUtterance) -> str:
    return " ".join(word.text for word in utterance)


class TargetTrial(NamedTuple):
    """A speaker's enrollment utterances and a test utterance that should be accepted against them."""

    enrollment_utterances: Sequence[SegmentedUtterance]
    test_utterance: SegmentedUtterance


@dataclass(frozen=True)
class SimulatedPhraseTrials:
    """One enrollment, and test utterances from the same speaker that all claim `claimed_text`."""

    enrollment_utterances: Sequence[Floats]
    enrollment_texts: Sequence[str]  # one transcript per enrollment utterance
    claimed_text: str
    test_utterances: dict[str, Floats]  # by trial type: CORRECT_PHRASE and a subset of WORD_ERROR_GENERATORS

    def apply_channels(
        self, enrollment_channel: ChannelFunction, test_channel: ChannelFunction, rate: int
    ) -> SimulatedPhraseTrials:
        """Return a copy with `enrollment_channel` and `test_channel` applied to the respective utterances."""
        test_utterances = {
            trial_type: test_channel(samples, rate) for trial_type, samples in self.test_utterances.items()
        }
        return replace(
            self,
            enrollment_utterances=[enrollment_channel(samples, rate) for samples in self.enrollment_utterances],
            test_utterances=test_utterances,
        )


def simulate_phrase_trials(
    target_trials: Sequence[TargetTrial], rate: int, rng: Generator, max_error_types: int
) -> SimulatedPhraseTrials:
    """Return trials built from one or a concatenation of one speaker's `target_trials`.

    They include the correct phrase and at most `max_error_types` types of word error.
    """
    shuffled_trials = [target_trials[index] for index in rng.permutation(len(target_trials))]
    target_word_count = 1 if rng.random() < 0.5 else rng.integers(2, MAX_JOINED_WORDS + 1)
    cumulative_lengths = np.cumsum([len(trial.test_utterance) for trial in shuffled_trials])
    selected_trials = shuffled_trials[: max(int((cumulative_lengths <= target_word_count).sum()), 1)]

    # A single trial may have no enrollment utterances.
    enrollment_count = max(len(trial.enrollment_utterances) for trial in selected_trials)
    enrollment = [
        _join_phrases(
            [trial.enrollment_utterances[repetition % len(trial.enrollment_utterances)] for trial in selected_trials],
            rate,
            rng,
        )
        for repetition in range(enrollment_count)
    ]
    correct_utterance = _join_phrases([trial.test_utterance for trial in selected_trials], rate, rng)
    word_pool = [_shorten_pauses(word, rate, rng) for trial in shuffled_trials for word in trial.test_utterance]
    test_utterances = {CORRECT_PHRASE: correct_utterance}
    for trial_type, utterance in _generate_word_errors(correct_utterance, word_pool, rng):
        if len(test_utterances) <= max_error_types:
            test_utterances[trial_type] = utterance
    return SimulatedPhraseTrials(
        [_render_utterance(utterance, rate) for utterance in enrollment],
        [get_transcript(utterance) for utterance in enrollment],
        get_transcript(correct_utterance),
        {trial_type: _render_utterance(utterance, rate) for trial_type, utterance in test_utterances.items()},
    )


def concatenate_words(utterance: SegmentedUtterance, rate: int, rng: Generator) -> Floats:
    """Return the samples of words from separate recordings, concatenated with short pauses."""
    return _render_utterance([_shorten_pauses(word, rate, rng) for word in utterance], rate)


def _substitute_word(
    utterance: SegmentedUtterance, index: int, word_pool: SegmentedUtterance, rng: Generator
) -> SegmentedUtterance | None:
    candidates = [word for word in word_pool if word.text != utterance[index].text]
    if not candidates:
        return None
    substitute = candidates[rng.integers(len(candidates))]
    return _replace_word(utterance, index, utterance[index]._replace(text=substitute.text, samples=substitute.samples))


def _swap_adjacent_words(
    utterance: SegmentedUtterance, index: int, word_pool: SegmentedUtterance, rng: Generator
) -> SegmentedUtterance | None:
    swappable_indices = [
        first for first in range(len(utterance) - 1) if utterance[first].text != utterance[first + 1].text
    ]
    if not swappable_indices:
        return None
    first = swappable_indices[index % len(swappable_indices)]
    return [*utterance[:first], utterance[first + 1], utterance[first], *utterance[first + 2 :]]


def _delete_word(
    utterance: SegmentedUtterance, index: int, word_pool: SegmentedUtterance, rng: Generator
) -> SegmentedUtterance | None:
    return _replace_word(utterance, index) or None


def _insert_word(
    utterance: SegmentedUtterance, index: int, word_pool: SegmentedUtterance, rng: Generator
) -> SegmentedUtterance | None:
    word_pair = [utterance[index], word_pool[rng.integers(len(word_pool))]]
    return _replace_word(utterance, index, *word_pair[:: rng.choice([1, -1])])


def _truncate_word(
    utterance: SegmentedUtterance, index: int, word_pool: SegmentedUtterance, rng: Generator
) -> SegmentedUtterance | None:
    """Remove half of the word at `index`, measured by signal variation because its alignment may include silence."""
    cumulative_variation = np.abs(np.diff(utterance[index].samples, prepend=0)).cumsum()
    halves = np.split(utterance[index].samples, [cumulative_variation.searchsorted(cumulative_variation[-1] / 2)])
    return _replace_word(utterance, index, utterance[index]._replace(samples=halves[rng.integers(2)]))


def _shift_word_formants(
    utterance: SegmentedUtterance, index: int, word_pool: SegmentedUtterance, rng: Generator
) -> SegmentedUtterance | None:
    """Shift the formants of the word at `index`, which changes its phones.

    Return None if `word_pool` has another word.
    """
    if any(word.text != utterance[index].text for word in word_pool):
        return None
    samples, factor = utterance[index].samples, rng.uniform(*FORMANT_SHIFT_RANGE) ** rng.choice([-1, 1])
    spectrum, bins = np.fft.rfft(samples, 2 * len(samples)), np.arange(len(samples) + 1)
    envelope = np.sqrt(scipy.ndimage.uniform_filter1d(np.abs(spectrum) ** 2, len(bins) // 24 + 1).clip(0)) + 1e-9
    shifted = np.fft.irfft(spectrum * np.interp(bins / factor, bins, envelope) / envelope)[: len(samples)]
    shifted *= np.linalg.norm(samples) / (np.linalg.norm(shifted) or 1)
    return _replace_word(utterance, index, utterance[index]._replace(samples=shifted.astype(np.float32)))


WORD_ERROR_GENERATORS = {
    SUBSTITUTED_WORD: _substitute_word,
    "two words swapped": _swap_adjacent_words,
    "one word missing": _delete_word,
    INSERTED_WORD: _insert_word,
    TRUNCATED_WORD: _truncate_word,
    GARBLED_WORD: _shift_word_formants,
}


def _generate_word_errors(
    correct_utterance: SegmentedUtterance, word_pool: SegmentedUtterance, rng: Generator
) -> Iterator[tuple[str, SegmentedUtterance]]:
    """Yield (trial type, utterance) for each error type that applies to `correct_utterance`, in random order."""
    for trial_type in rng.permutation(list(WORD_ERROR_GENERATORS)).tolist():
        if utterance := WORD_ERROR_GENERATORS[trial_type](
            correct_utterance, int(rng.integers(len(correct_utterance))), word_pool, rng
        ):
            yield trial_type, utterance


def _replace_word(utterance: SegmentedUtterance, index: int, *words: WordSegment) -> SegmentedUtterance:
    return [*utterance[:index], *words, *utterance[index + 1 :]]


def _join_phrases(phrases: Sequence[SegmentedUtterance], rate: int, rng: Generator) -> SegmentedUtterance:
    return (
        phrases[0] if len(phrases) == 1 else [_shorten_pauses(word, rate, rng) for phrase in phrases for word in phrase]
    )


def _shorten_pauses(word: WordSegment, rate: int, rng: Generator) -> WordSegment:
    """Return `word` with each pause cut to a random length below MAX_PAUSE_SECONDS, as in continuous speech."""
    leading_count, trailing_count = rng.integers(1, round(MAX_PAUSE_SECONDS * rate), size=2)
    return word._replace(
        leading_pause=word.leading_pause[-leading_count:], trailing_pause=word.trailing_pause[:trailing_count]
    )


def _render_utterance(utterance: SegmentedUtterance, rate: int) -> Floats:
    """Return the samples of `utterance`, with a fade at each boundary between segments that were not contiguous."""
    segments = [
        segment
        for word in utterance
        for segment in (word.leading_pause, word.samples, word.trailing_pause)
        if len(segment)
    ]
    samples, fade_length = np.concatenate(segments), round(FADE_SECONDS * rate)
    for boundary, (first, second) in zip(np.cumsum([len(segment) for segment in segments]), pairwise(segments)):
        if first.ctypes.data + first.nbytes != second.ctypes.data:
            fade_indices = np.arange(max(boundary - fade_length, 0), min(boundary + fade_length, len(samples)))
            samples[fade_indices] *= np.abs(fade_indices - boundary) / fade_length
    return samples
