"""Matching and mismatched prompts for the test utterances of a protocol."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.random import Generator

from sayso.corpus.utterance import Utterance
from sayso.io.lexicon import fold_text


def add_prompts(tests: Sequence[Utterance], rng: Generator, include_wrong_prompts: bool) -> list[Utterance]:
    """Return `tests` sorted by id, each with its transcript as its prompt.

    If `include_wrong_prompts`, add a copy of each test whose prompt has one word substituted.
    """
    vocabulary = sorted({word for test in tests for word in fold_text(test.text).split()})
    prompted_tests = [replace(test, prompt=test.text) for test in tests]
    for test in tests if include_wrong_prompts and len(vocabulary) > 1 else ():
        if words := fold_text(test.text).split():
            word_index = rng.integers(len(words))
            words[word_index] = vocabulary[
                (vocabulary.index(words[word_index]) + rng.integers(1, len(vocabulary))) % len(vocabulary)
            ]
            prompted_tests.append(replace(test, id=f"{test.id}-misprompted", prompt=" ".join(words)))
    return sorted(prompted_tests, key=lambda test: test.id)
