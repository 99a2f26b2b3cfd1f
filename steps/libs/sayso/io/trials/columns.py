"""Chunked, vectorized parsing and formatting of columnar text files with millions of lines.

A field is represented as zero-padded 64-bit words. Each distinct name is converted to a Python string only once.

NumPy's built-in number parsers, a dict of names and pandas each make reading over twice as slow. pyarrow and polars are
nearly as fast on long lists, but add 0.1 s or more to every command, and 160 MB or more to the installation.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.core.arrays import Floats, Ints
from sayso.core.errors import SaysoError
from sayso.io.atomic import PathLike
from sayso.io.streams import open_input
from sayso.io.tables import decode_text

MAX_FIELD_BYTES = 512
type Words = NDArray[np.uint64]  # (words, fields)
type ByteStrings = NDArray[np.bytes_]

_CHUNK_BYTES = 1 << 19  # fits in the CPU cache
_LOW_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_UNICODE_SPACE_PATTERN = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")  # as in str.split
_MAX_EXACT_DIGITS = 15
_POWERS_OF_TEN = np.array([10**power for power in range(_MAX_EXACT_DIGITS + 1)], np.float64)
_THREE_DIGIT_STRINGS = np.array([b"%03d" % number for number in range(1000)], "S4")


def read_chunks(path: PathLike) -> Iterator[tuple[int, bytes]]:
    """Yield (first line number, bytes) for each chunk of `path`. A chunk is complete lines of validated UTF-8."""
    line_number, remainder = 1, b""
    with open_input(path) as stream:
        while True:
            new_bytes = stream.read(_CHUNK_BYTES)
            data = remainder + new_bytes
            end = (data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1) if new_bytes else len(data)
            data, remainder = data[:end], data[end:]
            if len(remainder) > _CHUNK_BYTES:
                raise SaysoError(
                    f"{path}:{line_number}: this line is over {_CHUNK_BYTES:,} bytes long. Check the path."
                )
            if not data.isascii() or b"\r" in data or b"\0" in data:
                text = decode_text(data, path, line_number)
                data = (text if text.isascii() else _UNICODE_SPACE_PATTERN.sub(" ", text)).encode()
            if data:
                yield line_number, data if new_bytes else data + b"\n"
                line_number += int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))
            if not new_bytes:
                return


@dataclass(frozen=True)
class ChunkFields:
    """The byte offsets and lengths of the fields in a chunk."""

    path: PathLike
    first_line: int
    data: bytes  # padded, so that a word can be read from any field's start
    start_offsets: Ints  # (lines, columns)
    lengths: Ints

    @classmethod
    def from_bytes(cls, path: PathLike, first_line: int, data: bytes, column_count: int) -> ChunkFields:
        """Split `data` at whitespace. Raise SaysoError unless each non-blank line has `column_count` fields."""
        text = np.frombuffer(data, np.uint8)
        separator_offsets = np.flatnonzero(text <= 32)
        starts = np.concatenate([[0], separator_offsets[:-1] + 1])
        lengths, ends_line = separator_offsets - starts, text.take(separator_offsets) == 10
        if not lengths.all():  # blank lines or runs of spaces
            nonempty_indices = np.flatnonzero(lengths)
            line_indices = (np.cumsum(ends_line) - ends_line)[nonempty_indices]
            starts, lengths, ends_line = (
                starts[nonempty_indices],
                lengths[nonempty_indices],
                np.diff(line_indices, append=-1) != 0,
            )

        def make_line_error(field_index: Any, cause: str) -> SaysoError:
            line_number = first_line + data.count(b"\n", 0, starts[field_index])
            return SaysoError(f"{path}:{line_number}: {cause}")

        if (
            np.count_nonzero(ends_line) * column_count != len(ends_line)
            or not ends_line[column_count - 1 :: column_count].all()
        ):
            last_fields = np.flatnonzero(ends_line)
            field_counts = np.diff(last_fields, prepend=-1)
            invalid_row = np.argmax(field_counts != column_count)
            cause = f"this line has {field_counts[invalid_row]} fields, but the first has {column_count}."
            raise make_line_error(
                last_fields[invalid_row], f"{cause} Use the same columns on every line, and no spaces in ids."
            )
        if lengths.max(initial=0) > MAX_FIELD_BYTES:
            raise make_line_error(
                lengths.argmax(), f"a field is longer than the limit of {MAX_FIELD_BYTES} bytes. Shorten it."
            )
        padded = data + bytes(MAX_FIELD_BYTES + 8)
        return cls(path, first_line, padded, starts.reshape(-1, column_count), lengths.reshape(-1, column_count))

    def __len__(self) -> int:
        return len(self.start_offsets)

    def get_location(self, row: Any) -> str:
        line_number = self.first_line + self.data.count(b"\n", 0, self.start_offsets[row, 0])
        return f"{self.path}:{line_number}"

    def extract_words(self, column: int) -> Words:
        """Return the fields of column index `column` as zero-padded 64-bit words of shape (words, lines)."""
        lengths = np.ascontiguousarray(self.lengths[:, column])
        word_count = -(-int(lengths.max()) // 8)
        windows: NDArray[Any] = np.ndarray(
            len(self.data) - 8 * word_count, f"V{8 * word_count}", self.data, strides=(1,)
        )
        words = windows[self.start_offsets[:, column]].view("<u8").reshape(-1, word_count).T.copy()
        for index in range(int(lengths.min()) // 8, word_count):
            words[index] &= _LOW_BYTE_MASKS.take(lengths - 8 * index, mode="clip")
        return words

    def parse_numbers(self, column: int) -> Floats:
        """Return column index `column` as float64. Raise SaysoError if a field is not a finite number."""
        strings = _convert_to_strings(self.extract_words(column))
        values = _parse_fixed_point(strings, self.lengths[:, column])
        if len(unparsed_rows := np.flatnonzero(np.isnan(values))):
            try:
                values[unparsed_rows] = strings[unparsed_rows].astype(np.float64)
            except ValueError:
                values[unparsed_rows] = [parse_float_or_nan(string) for string in strings[unparsed_rows].tolist()]
        if not np.isfinite(values).all():
            row = np.argmin(np.isfinite(values))
            raise SaysoError(
                f"{self.get_location(row)}: '{strings[row].decode()}' is not a finite number. "
                "Use a format such as -1.25 or 3e-2."
            )
        return values


def _parse_fixed_point(strings: ByteStrings, lengths: Ints) -> NDArray[np.float64]:
    """Return the value of each short fixed-point string, such as -12.5, else NaN. Several times faster than astype."""
    text = strings.view(np.uint8).reshape(len(strings), -1)[:, : min(lengths.max(), _MAX_EXACT_DIGITS)].T.copy()
    digits = text - np.uint8(ord("0"))  # (characters, strings)
    is_digit, is_point, is_negative = digits < 10, text == ord("."), text[0] == ord("-")
    mantissas, decimal_counts, has_point = np.zeros(len(strings)), np.zeros(len(strings), np.uint8), is_point[0].copy()
    for char_index in range(len(text)):
        mantissas *= is_digit[char_index] * np.uint8(9) + np.uint8(1)
        mantissas += digits[char_index] * is_digit[char_index]
        has_point |= is_point[char_index]
        decimal_counts += has_point & is_digit[char_index]
    digit_counts = is_digit.sum(axis=0, dtype=np.uint8)
    # Both operands of the division are exact, so the result is rounded as in float().
    values = mantissas / _POWERS_OF_TEN.take(decimal_counts) * (1 - 2.0 * is_negative)
    return np.where((digit_counts > 0) & (digit_counts + has_point + is_negative == lengths), values, np.nan)


def parse_float_or_nan(text: str | bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return float("nan")


def _convert_to_strings(words: Words) -> ByteStrings:
    return np.ascontiguousarray(words.T).view(f"S{8 * len(words)}").ravel()


class Vocabulary:
    """A vectorized hash table with linear probing, which indexes names in order of first appearance."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._words: Words = np.zeros((1, 16), np.uint64)  # (words, capacity); the last column is always empty
        self._slots = np.full(128, -1, np.int32)

    def assign_indices(self, words: Words) -> NDArray[np.int32]:
        """Return the index of each name in `words`, of shape (words, fields). Unseen names receive new indices."""
        change_mask = (words[:, 1:] != words[:, :-1]).any(axis=0)
        if np.count_nonzero(change_mask) < len(change_mask) // 4:  # a sorted column: look up the first of each run
            run_starts = np.append(0, np.flatnonzero(change_mask) + 1)
            return self.assign_indices(words[:, run_starts]).repeat(np.diff(run_starts, append=words.shape[1]))
        self._reserve_capacity(len(words), len(self.names))
        if len(words) < len(self._words):
            words = np.pad(words, ((0, len(self._words) - len(words)), (0, 0)))
        indices = self._find_indices(words)
        unknown_rows = np.flatnonzero(indices < 0)
        if len(unknown_rows):
            words = words[:, unknown_rows]
            self._add_names(list(dict.fromkeys(_convert_to_strings(words).tolist())))
            indices[unknown_rows] = self._find_indices(words)
        return indices

    def _add_names(self, names: list[bytes]) -> None:
        width, start, end = len(self._words), len(self.names), len(self.names) + len(names)
        self._reserve_capacity(width, end)
        self._words[:, start:end] = np.array(names, f"S{8 * width}").view("<u8").reshape(-1, width).T
        self.names += [name.decode() for name in names]
        self._insert_indices(np.arange(start, end))

    def _reserve_capacity(self, width: int, count: int) -> None:
        """Grow the table, if necessary, to hold `count` names of `width` 64-bit words, and rehash it."""
        old_width, old_capacity = self._words.shape
        if width > old_width or count >= old_capacity:
            capacity = max(old_capacity, 1 << count.bit_length())
            self._words = np.pad(self._words, ((0, max(0, width - old_width)), (0, capacity - old_capacity)))
            self._slots = np.full(8 * capacity, -1, np.int32)
            self._insert_indices(np.arange(len(self.names)))

    def _compute_hash_slots(self, words: Words) -> Ints:
        """Return the initial probe slot of each name in `words`."""
        hashes = words[0] * _HASH_MULTIPLIER
        for word in words[1:]:
            hashes ^= word
            hashes ^= hashes >> np.uint64(32)
            hashes *= _HASH_MULTIPLIER
        return (hashes >> np.uint64(65 - len(self._slots).bit_length())).view(np.int64)

    def _insert_indices(self, indices: Ints) -> None:
        """Insert each of the name indices `indices` in the first free slot of its probe sequence."""
        slots = self._compute_hash_slots(self._words[:, indices])
        while len(indices):
            is_free = self._slots[slots] < 0
            self._slots[slots[is_free]] = indices[is_free]
            has_collided = self._slots[slots] != indices
            indices, slots = indices[has_collided], (slots[has_collided] + 1) % len(self._slots)

    def _find_indices(self, words: Words) -> NDArray[np.int32]:
        """Return the index of each name in `words`, or -1 where it is absent."""
        slots = self._compute_hash_slots(words)
        indices = self._slots.take(slots)
        collisions = self._find_mismatches(indices, words)
        while len(collisions):
            slots[collisions] += 1
            indices[collisions] = self._slots.take(slots[collisions], mode="wrap")
            collisions = collisions[self._find_mismatches(indices[collisions], words[:, collisions])]
        return indices

    def _find_mismatches(self, indices: Ints, words: Words) -> Ints:
        """Return the columns of `words` for which `indices` refers to a different name."""
        return np.flatnonzero((self._words.take(indices, axis=1) != words).any(axis=0) & (indices >= 0))


def encode_strings(names: Sequence[str], suffix: str) -> ByteStrings:
    return np.array([(name + suffix).encode() for name in names], np.bytes_)


def format_decimal_columns(values: Floats) -> list[ByteStrings]:
    """Return the finite `values` formatted with six decimals, as columns for `join_columns`."""
    if np.abs(values).max() >= 1e9:  # beyond this, float64 cannot represent the millionths exactly
        return [np.char.mod(b"%.6f", values)]
    millionths = np.rint(values.astype(np.float64) * 1e6).astype(np.int64)
    integers, fraction = np.divmod(np.abs(millionths), 1_000_000)
    columns = [(millionths < 0) * np.uint8(ord("-"))]
    for power in reversed(range(len(str(integers.max())))):
        shifted = integers // 10**power
        columns.append((shifted % 10 + ord("0")).astype(np.uint8) * ((shifted > 0) | (power == 0)))
    high_digits, low_digits = np.divmod(fraction, 1000)
    return [
        *(column.view("S1") for column in columns),
        np.array(b"."),
        _THREE_DIGIT_STRINGS.take(high_digits),
        _THREE_DIGIT_STRINGS.take(low_digits),
    ]


def join_columns(columns: Sequence[ByteStrings]) -> bytes:
    """Return the strings of `columns` concatenated row by row. The row count is the length of the first column."""
    rows = np.empty(len(columns[0]), [(str(index), f"V{column.itemsize}") for index, column in enumerate(columns)])
    for index, column in enumerate(columns):
        rows[str(index)] = column.view(f"V{column.itemsize}")
    return rows.tobytes().translate(None, b"\0")
