"""The pronunciation lexicon, and the matching of user-entered text to its words."""

import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, path_exists
from sayso.io.atomic import PathLike, write_text
from sayso.io.sorted_lexicon import SortedEntries
from sayso.io.streams import open_input
from sayso.io.tables import format_examples, read_lines

LEXICON_FILE = "lexicon.txt"
_APOSTROPHES = str.maketrans("\u2019\u02bc", "''")  # typographic forms from word processors and mobile devices
_PROBABILITY = re.compile(r"[01]?\.[0-9]+")
_VARIANT = re.compile(r"(?<=.)\([0-9]+\)$")  # CMUdict's READ(2)


def _normalize_case(word: str) -> str:
    """Return `word` in lower case and NFC, with ASCII apostrophes."""
    return unicodedata.normalize("NFC", word.translate(_APOSTROPHES).lower())


def _strip_punctuation(word: str) -> str:
    """Return `word` without leading or trailing punctuation and Unicode format characters."""
    punctuation = "".join(char for char in word if unicodedata.category(char).startswith(("P", "Cf")))
    return word.strip(punctuation)


@lru_cache(maxsize=1 << 16)
def _fold_word(word: str) -> str:
    return _strip_punctuation(_normalize_case(word))


def fold_text(text: str) -> str:
    """Return `text` in lower case, without punctuation around words: its canonical form if there is no lexicon."""
    return " ".join(filter(None, map(_fold_word, text.split())))


@dataclass(frozen=True)
class Lexicon:
    pronunciations: Mapping[str, list[tuple[str, ...]]]

    def resolve_text(self, text: str) -> str:
        """Return `text` in the lexicon's spelling. Raise SaysoError if a word is out of vocabulary."""
        words = [self._resolve_word(word) for word in text.split()]
        if None in words:
            raise SaysoError(
                f"not in the lexicon: {format_examples(self.find_missing_words(text))}. "
                "Correct the text, or add the words to the lexicon."
            )
        return " ".join(filter(None, words))

    def find_missing_words(self, text: str) -> list[str]:
        """Return the distinct out-of-vocabulary words of `text`, in order of appearance."""
        return [word for word in dict.fromkeys(text.split()) if self._resolve_word(word) is None]

    def first_missing(self, texts: Mapping[str, str]) -> dict[str, str]:
        """Map each out-of-vocabulary word of `texts`, in order of appearance, to the first key that has it."""
        first_key_by_text: dict[str, str] = {}
        for key, text in texts.items():
            first_key_by_text.setdefault(text, key)
        key_by_missing_word: dict[str, str] = {}
        for text, key in first_key_by_text.items():
            for word in self.find_missing_words(text):
                key_by_missing_word.setdefault(word, key)
        return key_by_missing_word

    def _resolve_word(self, word: str) -> str | None:
        """Return the lexicon's closest spelling of `word`, "" if it is only punctuation, or None if none matches."""
        if word in self.pronunciations:
            return word
        stripped_word = _strip_punctuation(word)
        if not stripped_word or stripped_word in self.pronunciations:
            return stripped_word
        variants = self._find_words_by_folded_form(_fold_word(word))
        case_variants = [variant for variant in variants if _normalize_case(variant) == _normalize_case(word)]
        if case_variants:
            return max(case_variants)
        # The shortest variant has precedence: `sil` before `!sil`.
        return max(variants, key=lambda variant: (-len(variant), variant), default=None)

    def _find_words_by_folded_form(self, folded_word: str) -> list[str]:
        """Return the lexicon's words whose folded form is `folded_word`."""
        if isinstance(self.pronunciations, SortedEntries):
            return [
                word
                for word in self.pronunciations.find_spelling_variants(folded_word)
                if _fold_word(word) == folded_word
            ]
        return self._words_by_folded_form.get(folded_word, [])

    @cached_property
    def _words_by_folded_form(self) -> dict[str, list[str]]:
        words: dict[str, list[str]] = {}
        for word in self.pronunciations:
            words.setdefault(_fold_word(word), []).append(word)
        return words


def canonicalize_texts(texts: Mapping[str, str], lexicon: Lexicon | None = None) -> dict[str, str]:
    """Return `texts` in the spelling of `lexicon`. Use `fold_text` if it is None or a word is out of vocabulary."""
    canonical_forms = {
        text: lexicon.resolve_text(text) if lexicon and not lexicon.find_missing_words(text) else fold_text(text)
        for text in set(texts.values())
    }
    return {key: canonical_forms[text] for key, text in texts.items()}


def find_lexicon_file(lang: Path) -> Path | None:
    """Return the lexicon path for `lang`, which is a lexicon file or its directory.

    Return None for a directory without lexicon.txt, which selects whole-word models.
    """
    if is_directory(lang):
        path = lang / LEXICON_FILE
        return path if path_exists(path) or os.path.islink(path) else None
    return lang


def read_lexicon(path: PathLike) -> Lexicon:
    """Return the lexicon in `path`: a file of `word phone phone ...` lines, or a directory with lexicon.txt."""
    path = Path(path) / LEXICON_FILE if is_directory(Path(path)) else Path(path)
    pronunciations: dict[str, list[tuple[str, ...]]] = {}
    for line_number, line in read_lines(path):
        if line.startswith(";;;"):  # CMUdict's comments
            continue
        word, *phones = line.split()
        if "#" in phones:
            phones = phones[: phones.index("#")]
        while phones and _PROBABILITY.fullmatch(phones[0]):  # lexiconp.txt
            del phones[0]
        if not phones:
            raise SaysoError(
                f"{path}:{line_number}: '{word}' has no phones. Write `word phone phone ...`, with spaces."
            )
        variants = pronunciations.setdefault(_VARIANT.sub("", word), [])
        if tuple(phones) not in variants:
            variants.append(tuple(phones))
    if not pronunciations:
        raise SaysoError(f"{path}: the lexicon is empty. Add entries, or remove it to use whole-word models.")
    # Sorted, so that the order of the file's lines cannot change a result.
    return Lexicon({word: sorted(pronunciations[word]) for word in sorted(pronunciations)})


def open_stored_lexicon(path: PathLike) -> Lexicon:
    """Return the lexicon that `write_lexicon` wrote to `path`. Entries are parsed lazily, on lookup."""
    with open_input(path) as stream:
        return Lexicon(SortedEntries(stream.read()))


def write_lexicon(path: PathLike, lexicon: Lexicon) -> None:
    """Write `lexicon` to `path` atomically, one pronunciation per line, sorted by word."""
    entries = sorted(lexicon.pronunciations.items())
    write_text(path, "".join(f"{word} {' '.join(phones)}\n" for word, variants in entries for phones in variants))
