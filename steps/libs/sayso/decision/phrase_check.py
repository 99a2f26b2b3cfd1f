"""Word-level phrase verification of single recordings, for enrollment validation, diagnosis and rejection.

A bundle that has networks but no `words` scorer uses the same check with default weights, which needs neither training
nor enrollment data.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Floats, Ragged, TrialIndices
from sayso.models.worst_segment import combine_segment_scores, compute_segment_scores
from sayso.scorers.base import ScoreSpec
from sayso.scorers.batch import Batch
from sayso.scorers.phrase import default_weights
from sayso.scorers.phrase.word_measures import WordSegmentation
from sayso.scorers.phrase.words import WordScorer
from sayso.scorers.speaker.neural import NeuralScorer
from sayso.system.trained import Enrollment, System

WORD_ERROR_LLR = -3.5  # a log-likelihood ratio: odds of 33 to 1 against a word
MIN_DEFAULT_PHRASE_LLR = -0.5  # minimum phrase LLR of a test under the default weights


@dataclass(frozen=True)
class WordScores:
    """A log-likelihood ratio for each word of a claim, and for each gap before, between and after them."""

    words: Sequence[str]
    word_llrs: Floats
    gap_llrs: Floats

    @property
    def phrase_llr(self) -> float:
        return float(combine_segment_scores(np.r_[self.word_llrs, self.gap_llrs][None])[0])

    @property
    def is_partial_match(self) -> bool:
        """Return whether the phrase has several words, at least half of which have a positive LLR."""
        return bool(len(self.words) > 1 and np.mean(self.word_llrs > 0) >= 0.5)

    def describe_worst_segment(self, is_secret: bool) -> str:
        """Return a description of the worst word or gap. If `is_secret`, words are given by position, not quoted."""
        if self.word_llrs.min() > self.gap_llrs.min():
            return self.describe_insertion(is_secret)
        # A wrong word often lowers the LLR of an adjacent word, so all failing words are listed.
        max_failing_llr = max(self.word_llrs.min(), 0)
        labels = [
            self._format_word(index, is_secret)
            for index, score in enumerate(self.word_llrs)
            if score <= max_failing_llr
        ]
        return f"the word {' or '.join(labels)} is wrong or missing"

    def describe_insertion(self, is_secret: bool) -> str:
        """Return a description of the worst gap, with `is_secret` as in `describe_worst_segment`."""
        gap_index = int(self.gap_llrs.argmin())
        word = self._format_word(max(gap_index - 1, 0), is_secret)
        return f"something else is said {'after' if gap_index else 'before'} {'the word ' * is_secret}{word}"

    def _format_word(self, index: int, is_secret: bool) -> str:
        return f"at position {index + 1}" if is_secret else f"'{self.words[index]}'"


@dataclass(frozen=True, eq=False)
class PhraseChecker:
    """Word-level verification of recordings that have been aligned to their claimed text."""

    neural_scorer: NeuralScorer
    words_scorer: WordScorer | None = None
    scorer_name: str = ""  # the name of words_scorer
    llr_column_index: int = 0  # the index of its LLR in System.score_specs

    @classmethod
    def from_system(cls, system: System) -> PhraseChecker | None:
        """Return the checker of `system`, or None if it has no networks or no HMM for word segmentation."""
        if system.context.hmm is None:
            return None
        for name, scorer in system.scorers.items():
            if isinstance(scorer, WordScorer):
                return cls(
                    scorer.neural_scorer, scorer, name, system.score_specs.index(ScoreSpec(f"{name}.llr", "words"))
                )
        return next((cls(scorer) for scorer in system.scorers.values() if isinstance(scorer, NeuralScorer)), None)

    def score_without_enrollment(self, batch: Batch) -> list[WordScores]:
        """Return the word and gap LLRs of each recording in `batch`, using no enrollment data."""
        segmentation = WordSegmentation(batch, self.neural_scorer)
        weights = (
            default_weights.UNENROLLED_WEIGHTS if self.words_scorer is None else self.words_scorer.unenrolled_weights
        )
        word_llrs = compute_segment_scores(segmentation.compute_word_measures(), weights.word_weights)
        gap_llrs = compute_segment_scores(segmentation.compute_gap_measures(), weights.gap_weights)
        claimed_words = (phrase.split() for phrase in batch.phrases)
        return list(
            map(
                WordScores,
                claimed_words,
                Ragged(word_llrs, segmentation.word_counts),
                Ragged(gap_llrs, segmentation.word_counts + 1),
            )
        )

    def score_with_enrollment(self, enrollment: Enrollment, batch: Batch) -> WordScores:
        """Return the word and gap LLRs of the single recording in `batch` against `enrollment`."""
        if self.words_scorer is None:
            return self.score_without_enrollment(batch)[0]
        model, is_enrolled = self.words_scorer.stack([enrollment.matrices[self.scorer_name]], batch.phrases[0])
        segment_measures = self.words_scorer.compare_segments(
            model, self.words_scorer.observe(batch), TrialIndices.from_counts(1, 1)
        )
        word_llrs, gap_llrs = self.words_scorer.compute_segment_scores(*segment_measures, is_enrolled)
        return WordScores(batch.phrases[0].split(), word_llrs[0], gap_llrs[0])

    def is_phrase_accepted(self, batch: Batch, raw_scores: Floats) -> bool:
        """Return whether the single recording in `batch` passes the word check, independently of the threshold.

        `raw_scores` is the row of its trial.
        """
        if self.words_scorer is not None:
            return bool(raw_scores[self.llr_column_index] >= 0)
        return self.score_without_enrollment(batch)[0].phrase_llr >= MIN_DEFAULT_PHRASE_LLR

    def select_reliable_words(self, enrollment: Enrollment, words: Sequence[str]) -> list[str]:
        """Return the `words` that `enrollment` contains with an LLR of at least WORD_ERROR_LLR."""
        assert self.words_scorer is not None
        model, is_enrolled = self.words_scorer.stack([enrollment.matrices[self.scorer_name]], " ".join(words))
        scores = compute_segment_scores(
            self.words_scorer.split_fields(model[0]).word_measures, self.words_scorer.unenrolled_weights.word_weights
        )
        return [word for word, is_reliable in zip(words, is_enrolled[0] & (scores >= WORD_ERROR_LLR)) if is_reliable]


def describe_mismatch(phrase: str, is_secret: bool) -> str:
    """Return the message for a recording that does not match `phrase`, which is quoted unless `is_secret`."""
    return "not the phrase" if is_secret else f"not the phrase '{phrase}'"


def find_transcript_errors(
    recordings: Sequence[WordScores], is_passphrase: bool
) -> tuple[dict[int, str], dict[int, str]]:
    """Return the fatal errors and the warnings of enrollment `recordings`, each keyed by recording index.

    An error is fatal if most words are below WORD_ERROR_LLR and their LLRs sum to less than twice that value, since 1%
    of correct words fall below it. If `is_passphrase`, an error common to all recordings is also fatal; otherwise a
    correct instance remains from which to model the word. Messages are logged, so they quote no word of a passphrase.
    """
    errors_by_position = defaultdict(list)
    for word_scores in recordings:
        for position, score in enumerate([*word_scores.word_llrs, word_scores.gap_llrs.min()]):
            errors_by_position[position].append(score < WORD_ERROR_LLR)
    common_error_positions = [
        position for position, is_error in errors_by_position.items() if is_passphrase and all(is_error)
    ]
    errors, warnings = {}, {}
    for index, word_scores in enumerate(recordings):
        is_error = np.append(word_scores.word_llrs, word_scores.gap_llrs.min()) < WORD_ERROR_LLR
        error_llr_sum = word_scores.word_llrs[is_error[:-1]].sum()
        if (is_error[:-1].mean() > 0.5 and error_llr_sum < 2 * WORD_ERROR_LLR) or is_error[
            common_error_positions
        ].any():
            describe_error = (
                word_scores.describe_insertion
                if common_error_positions == [len(word_scores.words)]
                else word_scores.describe_worst_segment
            )
            mismatch = describe_mismatch(" ".join(word_scores.words), is_secret=is_passphrase)
            errors[index] = mismatch + f": {describe_error(is_secret=is_passphrase)}" * word_scores.is_partial_match
        elif is_error.any():
            warnings[index] = word_scores.describe_worst_segment(is_secret=is_passphrase)
    return errors, warnings
