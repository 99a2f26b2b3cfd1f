"""Binary search in a sorted lexicon file, so that only the requested entries of a large lexicon are parsed."""

import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import cache


class SortedEntries(Mapping[str, list[tuple[str, ...]]]):
    """A mapping of word to pronunciations, backed by single-spaced `word phone phone ...` lines in C-locale order."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __getitem__(self, word: str) -> list[tuple[str, ...]]:
        pronunciations, start = [], self._find_lower_bound(f"{word} ")
        while (fields := self._get_line(start).decode().split())[:1] == [word]:
            pronunciations.append(tuple(fields[1:]))
            start += len(self._get_line(start)) + 1
        if not pronunciations:
            raise KeyError(word)
        return pronunciations

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(line.partition(b" ")[0].decode() for line in self._content.splitlines()))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def find_spelling_variants(self, word: str) -> list[str]:
        """Return the lexicon's words that differ from `word` at most in case, accents and punctuation."""
        letters, variants = "".join(map(_get_base_letters, word)), []
        prefixes = [("", letters)]  # a stack of (word prefix in the file, letters that remain to be matched)
        while prefixes:
            prefix, remaining_letters = prefixes.pop()
            for char in self._iterate_next_characters(prefix):
                if char == " ":
                    variants += [] if remaining_letters else [prefix]
                elif remaining_letters.startswith(char_letters := _get_base_letters(char)):
                    prefixes.append((prefix + char, remaining_letters[len(char_letters) :]))
        return variants

    def _iterate_next_characters(self, prefix: str) -> Iterator[str]:
        """Yield each distinct character that follows `prefix` at the start of a line, in ascending order."""
        min_char = " "
        while (line := self._get_line(self._find_lower_bound(prefix + min_char)).decode()).startswith(prefix) and line:
            yield line[len(prefix)]
            min_char = chr(ord(line[len(prefix)]) + 1)

    def _find_lower_bound(self, text: str) -> int:
        """Return the byte offset of the first line that does not sort before `text`."""
        return bisect_left(range(len(self._content)), text.encode(errors="surrogatepass"), key=self._get_line)

    def _get_line(self, offset: int) -> bytes:
        """Return the line that contains the byte at `offset`, or b"" if `offset` is beyond the end."""
        start = self._content.rfind(b"\n", 0, offset) + 1
        return self._content[start : self._content.find(b"\n", start)]


@cache
def _get_base_letters(char: str) -> str:
    """Return `char` case-folded and without accents, or "" if it is neither a letter nor a digit."""
    decomposed = unicodedata.normalize("NFD", char.casefold())
    return "".join(
        code_point for code_point in decomposed if unicodedata.category(code_point) in ("Ll", "Lu", "Lo", "Nd")
    )
