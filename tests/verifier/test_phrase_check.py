import re
from pathlib import Path

import numpy as np
import pytest

from sayso import SaysoError, Verifier
from sayso.decision.phrase_check import WordScores, find_transcript_errors
from sayso.io.audio import read_audio


def test_enroll_rejects_wrong_phrase_with_hmm_only(verifier, speakers):
    speakers.enroll_users(verifier)
    for user in speakers.users:
        wrong_phrase, correct_phrase = speakers.get_test_paths(user, "TW")[0], speakers.get_test_paths(user, "TC")[0]
        with pytest.raises(SaysoError, match=re.escape(f"{wrong_phrase}: not the phrase")) as error_info:
            verifier.enroll("new", [correct_phrase, wrong_phrase], speakers.get_phrase(user))
        assert correct_phrase not in str(error_info.value)


def test_format_1_bundle_checks_phrase_of_stored_users():
    """Use a threshold of -100, so that only the phrase check can reject."""
    fixture_directory = Path(__file__).parent / "format_1"
    verifier = Verifier(fixture_directory / "text_dependent" / "bundle", fixture_directory / "text_dependent" / "store")
    correct_phrase, wrong_phrase = (
        read_audio(fixture_directory / "audio" / f"{trial_type}.wav") for trial_type in ("TC", "TW")
    )
    assert verifier.verify("user", correct_phrase.samples, rate=correct_phrase.sample_rate, threshold=-100)
    for samples in (np.r_[correct_phrase.samples, wrong_phrase.samples], wrong_phrase.samples):
        verdict = verifier.verify("user", samples, rate=correct_phrase.sample_rate, threshold=-100)
        assert (verdict.reason, verdict.detail) == ("phrase", "not the enrolled phrase")


@pytest.mark.parametrize(
    ("scores", "is_passphrase", "expected_errors", "expected_warnings"),
    [
        ([[5, 5, 5], [5, -3, 5], [5, 5, 5]], True, [], []),
        ([[5, 5, 5], [5, -9, 5], [5, 5, 5]], True, [], [1]),
        ([[5, 5, 5], [5, -9, -9], [5, 5, 5]], True, [1], []),
        ([[5, -9, 5], [5, -9, 5], [5, 5, 5]], True, [], [0, 1]),
        ([[5, -9, 5], [5, -9, 5]], True, [0, 1], []),
        ([[5, -9, 5], [5, -9, 5]], False, [], [0, 1]),
        ([[5], [-5], [5]], True, [], [1]),
        ([[5], [-9], [5]], True, [1], []),
        ([[-5], [-5], [-5]], True, [0, 1, 2], []),
    ],
)
def test_find_transcript_errors_requires_strong_evidence(scores, is_passphrase, expected_errors, expected_warnings):
    problems = find_transcript_errors(
        [
            WordScores("abc"[: len(word_scores)], np.array(word_scores), np.full(len(word_scores) + 1, 9))
            for word_scores in scores
        ],
        is_passphrase,
    )
    assert [list(messages) for messages in problems] == [expected_errors, expected_warnings]


def test_find_transcript_errors_reports_common_insertion_before_single_word_error():
    gap_scores = np.array([9, 9, 9, -5])
    errors, _ = find_transcript_errors(
        [WordScores("abc", np.array([5, 5, last_score]), gap_scores) for last_score in (-8, 5, 5)], is_passphrase=True
    )
    assert list(errors.values()) == ["not the phrase: something else is said after the word at position 3"] * 3


@pytest.mark.parametrize("is_passphrase", [True, False])
def test_enrollment_messages_quote_words_only_of_prompt_texts(is_passphrase):
    word_scores = [[5, 5, 5], [5, -9, 5], [-9, -9, -9]]
    recordings = [WordScores(["open", "green", "door"], np.array(scores), np.full(4, 9)) for scores in word_scores]
    errors, warnings = find_transcript_errors(recordings, is_passphrase=is_passphrase)
    assert errors == {2: "not the phrase" if is_passphrase else "not the phrase 'open green door'"}
    assert warnings == {1: f"the word {'at position 2' if is_passphrase else "'green'"} is wrong or missing"}
