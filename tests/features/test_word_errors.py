"""Tests of simulated word errors. Each word is a distinct tone, so the transcript can be decoded from samples."""

from itertools import groupby

import numpy as np
import pytest

from sayso.training.word_errors import (
    CORRECT_PHRASE,
    GARBLED_WORD,
    SUBSTITUTED_WORD,
    TRUNCATED_WORD,
    WORD_ERROR_GENERATORS,
    TargetTrial,
    simulate_phrase_trials,
    split_into_words,
)

SAMPLE_RATE, WORD_SAMPLES, PAUSE_SAMPLES = 8000, 2400, 1600
FREQUENCY_BY_WORD = {word: 400 * number for number, word in enumerate("abcdef", 1)}


def synthesize_utterance(words):
    tones = [np.sin(2 * np.pi * FREQUENCY_BY_WORD[word] * np.arange(WORD_SAMPLES) / SAMPLE_RATE) for word in words]
    samples = np.concatenate([np.pad(tone, PAUSE_SAMPLES) for tone in tones]).astype(np.float32)
    starts = PAUSE_SAMPLES + (WORD_SAMPLES + 2 * PAUSE_SAMPLES) * np.arange(len(words))
    return split_into_words(samples, words, list(zip(starts, starts + WORD_SAMPLES)))


def decode_words(samples):
    """Return the words encoded in `samples`. A tone that lasts n word durations counts as n words."""
    spectra = np.abs(np.fft.rfft(samples[: len(samples) // 80 * 80].reshape(-1, 80)))
    frequencies = (100 * spectra.argmax(axis=1))[spectra.max(axis=1) > 30]
    word_by_frequency = {frequency: word for word, frequency in FREQUENCY_BY_WORD.items()}
    return "".join(
        word_by_frequency[frequency] * round(len(list(run)) * 80 / WORD_SAMPLES - 0.2)
        for frequency, run in groupby(frequencies)
    )


def simulate_trials(phrases):
    target_trials = [
        TargetTrial([synthesize_utterance(phrase)] * 2, synthesize_utterance(phrase)) for phrase in phrases
    ]
    return [
        simulate_phrase_trials(target_trials, SAMPLE_RATE, np.random.default_rng(seed), len(WORD_ERROR_GENERATORS))
        for seed in range(12)
    ]


@pytest.mark.parametrize("phrases", ["abcdef", ["abcd"]])
def test_simulated_word_errors_match_their_trial_types(phrases):
    seen_types = set()
    for trials in simulate_trials(phrases):
        claimed = trials.claimed_text.replace(" ", "")
        transcripts = {trial_type: decode_words(samples) for trial_type, samples in trials.test_utterances.items()}
        seen_types |= set(transcripts)
        deletions = {claimed[:index] + claimed[index + 1 :] for index in range(len(claimed))}
        assert (
            transcripts[CORRECT_PHRASE] == claimed
            and [decode_words(samples) for samples in trials.enrollment_utterances] == [claimed] * 2
        )
        assert (
            len(transcripts[SUBSTITUTED_WORD]) == len(claimed)
            and sum(actual != expected for actual, expected in zip(transcripts[SUBSTITUTED_WORD], claimed)) == 1
        )
        assert any(
            transcripts["one word added"][:index] + transcripts["one word added"][index + 1 :] == claimed
            for index in range(6)
        )
        assert (
            transcripts[TRUNCATED_WORD] in deletions
            and np.count_nonzero(trials.test_utterances[TRUNCATED_WORD]) > (len(claimed) - 0.8) * WORD_SAMPLES
        )
        if len(claimed) > 1:
            assert transcripts["one word missing"] in deletions
            assert (
                sorted(transcripts["two words swapped"]) == sorted(claimed)
                and transcripts["two words swapped"] != claimed
            )
    assert seen_types == {CORRECT_PHRASE, *WORD_ERROR_GENERATORS} - {GARBLED_WORD}


def test_correct_phrase_utterance_is_unmodified():
    expected = np.concatenate([segment for word in synthesize_utterance("abcd") for segment in word[1:]])
    assert np.array_equal(simulate_trials(["abcd"])[0].test_utterances[CORRECT_PHRASE], expected)


def test_single_word_vocabulary_produces_garbled_trial():
    assert set(simulate_trials("a")[0].test_utterances) == {
        CORRECT_PHRASE,
        "one word added",
        TRUNCATED_WORD,
        GARBLED_WORD,
    }
