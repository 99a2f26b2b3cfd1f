"""Kaldi's text tables: each line has a key, followed by a value that extends to the end of the line."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.io.atomic import PathLike, write_text
from sayso.io.streams import open_input

_MAX_EXAMPLES = 5  # names listed in an error message
_EMBEDDED_CR_PATTERN = re.compile(r"[^\r\n]\r+\S")


class Table(dict[str, str]):
    """A mapping of each line's key to its value, in file order, with the line numbers."""

    def __init__(self, path: PathLike = "") -> None:
        super().__init__()
        self.path = Path(path)
        self.line_numbers: dict[str, int] = {}

    def where(self, key: str) -> str:
        """Return `path:line` of `key`, or only the path if its line number is unknown."""
        return f"{self.path}:{self.line_numbers[key]}" if key in self.line_numbers else str(self.path)


def format_examples(names: Sequence[str]) -> str:
    """Return the first _MAX_EXAMPLES of `names`, quoted, and the count of the remainder, for an error message."""
    suffix = f" and {len(names) - _MAX_EXAMPLES:,} more" if len(names) > _MAX_EXAMPLES else ""
    return ", ".join(f"'{name}'" for name in names[:_MAX_EXAMPLES]) + suffix


def decode_text(data: bytes, path: PathLike, first_line: int = 1) -> str:
    """Return `data` decoded as UTF-8, with LF line endings. `path` and `first_line` locate it in error messages."""
    try:
        text = data.decode("utf-8-sig")
        invalid_offset = data.find(b"\0")
    except UnicodeDecodeError as error:
        invalid_offset = error.start + len(data) - len(error.object)
    if invalid_offset >= 0:
        line_number = first_line + data.count(b"\n", 0, invalid_offset)
        raise SaysoError(
            f"{path}:{line_number}: this is not UTF-8 text. Save the file as UTF-8, or convert it with iconv."
        )
    # Concatenated files contain byte-order marks at any offset.
    text = text.replace("\ufeff", "").replace("\r\n", "\n")
    if "\n" not in text:
        return text.replace("\r", "\n")
    # In text with LF line endings, a CR is an artifact of pasting. It is ambiguous if a new line could start after it.
    if "\r" in text and (match := _EMBEDDED_CR_PATTERN.search(text)):
        line_number = first_line + text.count("\n", 0, match.start())
        raise SaysoError(
            f"{path}:{line_number}: a carriage return (^M) is inside this line. Delete it, or end the line there."
        )
    return text.replace("\r", "")


def read_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Return an iterator of (line number, stripped line) over the non-blank lines of `path`."""
    with open_input(path) as stream:
        data = stream.read()
    return enumerate_nonblank_lines(decode_text(data, path))


def enumerate_nonblank_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((line_number, line) for line_number, line in enumerate(map(str.strip, text.split("\n")), 1) if line)


def parse_table(lines: Iterable[tuple[int, str]], path: PathLike) -> tuple[Table, list[tuple[int, str]]]:
    """Return the table of each key's first occurrence in `lines`, and the (line number, key) of each duplicate."""
    table, duplicates = Table(path), []
    for line_number, line in lines:
        fields = line.split(None, 1)
        if table.line_numbers.setdefault(key := fields[0], line_number) == line_number:
            table[key] = fields[1] if len(fields) == 2 else ""
        else:
            duplicates.append((line_number, key))
    return table, duplicates


def read_table(path: PathLike, allow_empty: bool = False) -> Table:
    """Return the table in `path`. Raise SaysoError if a key is duplicated, or it is empty and not `allow_empty`."""
    return parse_unique_table(read_lines(path), path, allow_empty)


def parse_unique_table(lines: Iterable[tuple[int, str]], path: PathLike, allow_empty: bool) -> Table:
    table, duplicates = parse_table(lines, path)
    if duplicates:
        line_number, key = duplicates[0]
        summary = f" {len(duplicates):,} lines in total have a duplicate id." if len(duplicates) > 1 else ""
        raise SaysoError(
            f"{path}:{line_number}: the id '{key}' is repeated from line {table.line_numbers[key]}.{summary} "
            "Make the ids unique, or remove the duplicate lines."
        )
    if not table and not allow_empty:
        raise SaysoError(f"{path}: the table is empty. Add one `id value` line per entry.")
    return table


def format_table(table: Mapping[str, str]) -> str:
    """Return `table` as text, sorted by key in C-locale order, which for UTF-8 is code point order."""
    for key, value in table.items():
        if key.split() != [key]:
            raise SaysoError(f"A table id must be non-empty and contain no whitespace, got {key!r}.")
        if "\n" in value or "\r" in value:
            raise SaysoError(f"The table value of {key!r} must be a single line, got {value!r}.")
    return "".join(f"{key} {table[key]}\n" if table[key] else f"{key}\n" for key in sorted(table))


def write_table(path: PathLike, table: Mapping[str, str]) -> None:
    write_text(path, format_table(table))


def read_symbols(path: PathLike) -> dict[str, int]:
    """Return the integer id of each symbol in the symbol table `path`, such as phones.txt or words.txt."""
    table = read_table(path)
    symbol_by_id: dict[int, str] = {}
    for symbol, symbol_id in table.items():
        if not re.fullmatch("[0-9]{1,9}", symbol_id):
            raise SaysoError(f"{table.where(symbol)}: expected `symbol integer`, got `{symbol} {symbol_id}`.")
        if (first_symbol := symbol_by_id.setdefault(int(symbol_id), symbol)) != symbol:
            raise SaysoError(
                f"{table.where(symbol)}: '{symbol}' has the same id, {symbol_id}, as '{first_symbol}'. "
                "Make the ids unique."
            )
    return {symbol: symbol_id for symbol_id, symbol in symbol_by_id.items()}


def write_symbols(path: PathLike, symbols: Mapping[str, int]) -> None:
    write_text(path, "".join(f"{symbol} {symbols[symbol]}\n" for symbol in sorted(symbols, key=symbols.__getitem__)))
