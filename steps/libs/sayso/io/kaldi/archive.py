"""Kaldi archives (ark) and the script files (scp) that index them.

Keys and script files are handled here because kaldi-io decodes keys as Latin-1, skips unreadable script entries,
excludes the last row of a range, and fails on a path that contains a space.
"""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray

from sayso.core.arrays import Arrays, Ragged
from sayso.core.errors import SaysoError
from sayso.core.paths import is_file
from sayso.io.atomic import PathLike, is_stream, write_text
from sayso.io.kaldi.records import KaldiFormatError, RecordReader, encode_record
from sayso.io.streams import open_command_stdout, open_input, open_output
from sayso.io.tables import Table, read_table

# The type that a caller expects. "matrix" and "vector" are float types whose values must also be finite.
type RecordType = Literal["float", "int", "matrix", "vector", "any"]
type KeyedArray = tuple[str, NDArray[Any]]

_TYPE_DESCRIPTIONS = {
    "float": "a float vector or matrix",
    "int": "an integer vector",
    "matrix": "a matrix",
    "vector": "a float vector",
}
_EXPECTED_NDIM = {"matrix": 2, "vector": 1}
_LOCATION_PATTERN = re.compile(r"(?P<name>.*?)(?::(?P<offset>[0-9]{1,18}))?(?:\[(?P<range>[0-9:, ]*)\])?", re.DOTALL)
_RANGE_PATTERN = re.compile(r"([0-9]{1,18}):([0-9]{1,18})")
_ROW_RANGE_TOLERANCE = 3  # Kaldi lets a range exceed the last row by this many rows, to allow for rounded times
_MAX_OPEN_FILES = 128


class RecordBatch(NamedTuple):
    """Several records whose arrays are concatenated in `rows`."""

    keys: list[str]
    rows: Ragged


def write_records(
    stream: BinaryIO, items: Iterable[KeyedArray | RecordBatch], text: bool, compress: bool
) -> tuple[list[str], list[int]]:
    """Write `items` to `stream` as an archive. Return the keys and the byte offset of each key's record."""
    keys, offsets, byte_count = [], [], 0
    for item in items:
        for key, array in zip(item.keys, item.rows) if isinstance(item, RecordBatch) else (item,):
            if key.split() != [key]:
                raise SaysoError(f"An archive key must be non-empty and contain no whitespace, got {key!r}. Rename it.")
            key_bytes, record_bytes = f"{key} ".encode(), encode_record(array, text, compress)
            stream.write(key_bytes)
            stream.write(record_bytes)
            keys.append(key)
            offsets.append(byte_count + len(key_bytes))
            byte_count += len(key_bytes) + len(record_bytes)
    return keys, offsets


def write_archive(
    path: PathLike,
    items: Iterable[KeyedArray | RecordBatch],
    scp: PathLike | None = None,
    text: bool = False,
    compress: bool = False,
) -> list[int]:
    """Write `items` to the archive `path` atomically, and return the byte offset of each record.

    If `scp` is given, also write a script file there that refers to the archive by its absolute path.
    """
    if str(path).endswith(".gz") and scp is not None:
        raise SaysoError(f"{path}: the script file {scp} cannot index a gzipped archive. Omit the .gz or the scp.")
    with open_output(path) as stream:
        keys, offsets = write_records(stream, items, text, compress)
        if scp is not None and not is_stream(scp) and is_file(scp):
            stream.flush()
            os.unlink(scp)  # stale offsets must never coexist with the new archive
    if scp is not None:
        archive_path = str(Path(path).parent.resolve() / Path(path).name)
        write_text(scp, "".join(f"{key} {archive_path}:{offset}\n" for key, offset in zip(keys, offsets)))
    return offsets


def read_records(stream: io.BufferedReader, name: str, record_type: RecordType) -> Iterator[KeyedArray]:
    """Yield each (key, array) of the archive in `stream`, validated as `record_type`. `name` is for errors."""
    reader = RecordReader(stream)
    while True:
        source = name
        try:
            token = reader.read_token()
            if not token:
                return
            if min(token) < 32:
                raise KaldiFormatError(f"not a Kaldi archive, or corrupt: key {token[:40]!r} has a control character")
            key = token.decode().removeprefix("\ufeff")
            source = f"{name}: record '{key}'"
            array = reader.read_record()
        except UnicodeDecodeError:
            raise _make_read_error(name, f"not a Kaldi archive, or corrupt: key {token[:40]!r} is not UTF-8") from None
        except ValueError as error:
            raise _make_read_error(source, error) from None
        yield key, _validate_array(array, record_type, source)


def read_archive(path: PathLike, record_type: RecordType = "float") -> Iterator[KeyedArray]:
    """Yield each (key, array) of the archive at `path`, validated as `record_type`."""
    with open_input(path) as stream:
        yield from read_records(stream, str(path), record_type)


def read_script(scp: PathLike | Table, record_type: RecordType = "float") -> Iterator[KeyedArray]:
    """Yield the (key, array) of each line of the script file `scp`, validated as `record_type`."""
    table = scp if isinstance(scp, Table) else read_table(scp, allow_empty=True)
    with _LocationReader() as reader:
        for key, location in table.items():
            try:
                array = reader.read_entry(location, record_type)
            except SaysoError as error:
                raise SaysoError(f"{table.where(key)}: {error}") from None
            yield key, array


def read_entries(locations: Iterable[str], record_type: RecordType = "float") -> Iterator[NDArray[Any]]:
    """Yield the array at each of `locations`, validated as `record_type`.

    A location is `file`, `file:offset` or `command |`, optionally followed by the range `[rows,columns]`.
    """
    with _LocationReader() as reader:
        for location in locations:
            yield reader.read_entry(location, record_type)


class _LocationReader(ExitStack):  # type: ignore[type-arg]
    """A reader of script file locations that caches up to _MAX_OPEN_FILES open archives."""

    def __init__(self) -> None:
        super().__init__()
        self._readers: dict[str, RecordReader] = {}

    def read_entry(self, location: str, record_type: RecordType) -> NDArray[Any]:
        """Return the array at `location`, validated as `record_type`."""
        name, offset, range_text = split_location(location)
        try:
            if name.endswith("|"):
                with open_command_stdout(name) as output:
                    array = _read_record(RecordReader(output), location)
            else:
                reader = self._readers.get(name) or self._open_archive(name)
                if offset or reader.stream.seekable():
                    reader.stream.seek(offset)
                array = _read_record(reader, location)
        except (io.UnsupportedOperation, OverflowError) as error:
            raise _make_read_error(location, error) from None
        if range_text is not None:
            array = _slice_array(array, range_text, location)
        return _validate_array(array, record_type, location)

    def _open_archive(self, path: str) -> RecordReader:
        """Return a new reader of `path`, and cache it. If the cache is full, close all its files first."""
        if len(self._readers) == _MAX_OPEN_FILES:
            self.close()
            self._readers.clear()
        self._readers[path] = RecordReader(self.enter_context(open_input(path)))
        return self._readers[path]


def split_location(location: str) -> tuple[str, int, str | None]:
    """Return the path or command in `location`, its byte offset (default 0), and its range without the brackets."""
    name, _, offset = location.rpartition(":")
    if offset.isascii() and offset.isdigit() and len(offset) < 13 and name:  # fast path for `file:offset`
        return name, int(offset), None
    match = _LOCATION_PATTERN.fullmatch(location)
    assert match is not None  # every group is optional
    return match["name"].rstrip(), min(int(match["offset"] or 0), 1 << 43), match["range"]


def _read_record(reader: RecordReader, location: str) -> NDArray[Any]:
    """Return the next array of `reader`. Raise a SaysoError that names `location` if it is malformed."""
    try:
        return reader.read_record()
    except ValueError as error:
        raise _make_read_error(location, error) from None


def _slice_array(array: NDArray[Any], range_text: str, location: str) -> NDArray[Any]:
    """Return a copy of the rows and columns of `array` that `range_text` selects. Both bounds are inclusive."""
    axis_ranges = range_text.replace(" ", "").split(",")
    slices = []
    for axis_range, length, tolerance in zip(axis_ranges, array.shape, (_ROW_RANGE_TOLERANCE, 0)):
        if axis_range == ":":
            slices.append(slice(None))
        elif match := _RANGE_PATTERN.fullmatch(axis_range):
            first_index, last_index = int(match[1]), int(match[2])
            if first_index < length and first_index <= last_index < length + tolerance:
                slices.append(slice(first_index, last_index + 1))
    if len(slices) < len(axis_ranges):
        raise SaysoError(
            f"{location}: the range [{range_text}] is invalid for {_describe_array(array)}. "
            "Use [first:last], with zero-based, inclusive indices."
        )
    return array[tuple(slices)].copy()


def _describe_array(array: NDArray[Any]) -> str:
    """Return the type and shape of `array`, for an error message."""
    if array.ndim == 2:
        return f"a {array.shape[0]} by {array.shape[1]} matrix"
    return f"a vector of {len(array)} {'integers' if array.dtype.kind == 'i' else 'floats'}"


def _make_read_error(source: str, cause: object) -> SaysoError:
    """Return the error for a file or record `source` that could not be decoded because of `cause`."""
    return SaysoError(f"{source}: {cause}. Check the path, or regenerate the file.")


def _validate_array(array: NDArray[Any], record_type: RecordType, source: str) -> NDArray[Any]:
    """Return `array` if it is of `record_type`. Otherwise raise a SaysoError that names `source`."""
    if record_type == "any":
        return array
    if record_type == "matrix" and array.dtype.kind == "f" and not array.size:
        return array.reshape(0, 0)  # the text format does not distinguish an empty matrix from an empty vector
    if (array.dtype.kind == "i") != (record_type == "int") or array.ndim != _EXPECTED_NDIM.get(record_type, array.ndim):
        raise SaysoError(
            f"{source}: expected {_TYPE_DESCRIPTIONS[record_type]}, got {_describe_array(array)}. "
            "Check the archive's path."
        )
    if record_type in _EXPECTED_NDIM and np.count_nonzero(finite_mask := np.isfinite(array)) < array.size:
        row_index = np.argwhere(~finite_mask)[0, 0]
        raise SaysoError(f"{source} contains NaN or infinity at row {row_index}. Recompute or remove the record.")
    return array


class _StoredArrays(dict[str, NDArray[Any]]):
    """The arrays of the archive at `path`, by name. A missing name raises SaysoError."""

    path: PathLike

    def __missing__(self, name: str) -> NDArray[Any]:
        raise _make_read_error(
            str(self.path), f"array '{name}' is missing, so the archive is truncated or belongs to another system"
        )


def write_arrays(path: PathLike, arrays: Arrays) -> None:
    """Write `arrays` to the archive `path`. Names are percent-encoded, so any string is a valid name."""
    write_archive(path, ((quote(name, safe="/:,=+@") or "%", np.asarray(array)) for name, array in arrays.items()))


def read_arrays(path: PathLike) -> Arrays:
    """Return the arrays that `write_arrays` wrote to `path`, by name."""
    arrays = _StoredArrays(("" if key == "%" else unquote(key), array) for key, array in read_archive(path, "any"))
    arrays.path = path
    return arrays
