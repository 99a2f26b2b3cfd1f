"""Random prompts. Replaying a recording of an earlier attempt succeeds only if its prompt is issued again."""

import secrets
from collections.abc import Collection, Sequence

from sayso.core.errors import SaysoError
from sayso.io.lexicon import Lexicon

MIN_GENERATED_PROMPT_COUNT = 1000  # possible prompts, if the verifier generates the prompt
MIN_SUPPLIED_PROMPT_COUNT = 100  # possible prompts, if the application supplies the prompt
MIN_DEFAULT_LENGTH, MAX_DEFAULT_LENGTH = 4, 8  # words, if no length is requested
MAX_PROMPT_LENGTH = 50


def select_distinguishable_words(texts: Sequence[str], lexicon: Lexicon) -> list[str]:
    """Return the distinct words of `texts`, without single-phone words and with one word per set of homophones."""
    words: list[str] = []
    seen_pronunciations: set[tuple[str, ...]] = set()
    for word in sorted({word for text in texts for word in text.split()}):
        pronunciations = lexicon.pronunciations[word]
        if min(map(len, pronunciations)) > 1 and seen_pronunciations.isdisjoint(pronunciations):
            words.append(word)
            seen_pronunciations.update(pronunciations)
    return words


def count_possible_prompts(vocabulary_size: int, length: int) -> int:
    """Return the number of prompts of `length` words. Adjacent words differ, since a fast repeat sounds like one."""
    return int(vocabulary_size * (vocabulary_size - 1) ** (length - 1))


def generate_prompt(words: Sequence[str], length: int | None = None, excluded_prompts: Collection[str] = ()) -> str:
    """Return a uniformly random prompt of `words` that is not in `excluded_prompts`.

    `length` is its word count, and defaults to the minimum that gives MIN_GENERATED_PROMPT_COUNT possible prompts.
    """
    if length is not None and (
        isinstance(length, bool) or not isinstance(length, int) or not 1 <= length <= MAX_PROMPT_LENGTH
    ):
        raise SaysoError(
            f"words (--words) must be an integer in the range 1 to {MAX_PROMPT_LENGTH}, got {length!r:.50}."
        )
    for word_count in range(MIN_DEFAULT_LENGTH, MAX_DEFAULT_LENGTH + 1) if length is None else [length]:
        if count_possible_prompts(len(words), word_count) >= MIN_GENERATED_PROMPT_COUNT + len(excluded_prompts):
            break
    else:
        raise _make_prompt_count_error(len(words), word_count, MIN_GENERATED_PROMPT_COUNT)
    while True:
        prompt_words = [secrets.choice(words)]
        while len(prompt_words) < word_count:
            prompt_words.append(secrets.choice([word for word in words if word != prompt_words[-1]]))
        if (prompt := " ".join(prompt_words)) not in excluded_prompts:
            return prompt


def check_prompt(prompt: str, texts: Sequence[str]) -> None:
    """Raise SaysoError if an attacker could record every prompt as long as `prompt`, given the enrolled `texts`."""
    words, length = {word for text in (prompt, *texts) for word in text.split()}, len(prompt.split())
    if not length:
        raise SaysoError("prompt (--prompt) has no words. Pass the output of `sayso prompt` or Verifier.prompt.")
    if count_possible_prompts(len(words), min(length, MAX_PROMPT_LENGTH)) < MIN_SUPPLIED_PROMPT_COUNT:
        raise _make_prompt_count_error(len(words), length, MIN_SUPPLIED_PROMPT_COUNT)


def _make_prompt_count_error(vocabulary_size: int, length: int, min_count: int) -> SaysoError:
    return SaysoError(
        f"A prompt of length {length} over {vocabulary_size} enrolled words has too few possibilities to prevent "
        f"replay attacks: got {count_possible_prompts(vocabulary_size, length):,}, expected >= {min_count:,}. "
        "Use a longer prompt, or enroll the user again with more distinct words."
    )
