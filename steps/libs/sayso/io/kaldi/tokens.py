"""The tokens, numbers and arrays of Kaldi's model files, in binary or text format."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.core.errors import SaysoError
from sayso.io.atomic import PathLike
from sayso.io.kaldi.records import BINARY_MARKER, KaldiFormatError, RecordReader, encode_record
from sayso.io.streams import open_input, open_output

# The byte before a binary number is its size in bytes, negated if the type is unsigned.
_SIGNED_SIZE_BYTE, _UNSIGNED_SIZE_BYTE = b"\x04", b"\xfc"
type _Value = str | int | float | list[int] | NDArray[Any]


def _make_token_error(expected: str, token: bytes) -> KaldiFormatError:
    """Return the error for reading `token` in place of `expected`. An empty `token` means the end of the file."""
    if not token:
        return KaldiFormatError(f"truncated data: expected {expected}, got the end of the file")
    return KaldiFormatError(f"expected {expected}, got {token[:40].decode(errors='replace')!r}")


def _parse_number(token: bytes, number_type: type) -> Any:
    """Return `token` as `number_type`, which is int or float. Its magnitude must be below 2**31."""
    try:
        value = number_type(token)
    except ValueError:
        raise _make_token_error("a number", token) from None
    if abs(value) >= 2**31:
        raise _make_token_error("a number of magnitude below 2**31", token)
    return value


class TokenReader(RecordReader):
    """A reader of a model file. It detects the binary or text format from the first byte of the stream."""

    def __init__(self, stream: io.BufferedReader) -> None:
        super().__init__(stream)
        self.is_binary = stream.peek(1).startswith(b"\0")
        if self.is_binary:
            stream.read(1)
            self.read_binary_marker()

    def expect_token(self, *expected_tokens: str) -> str:
        """Return the next token. Raise KaldiFormatError unless it is one of `expected_tokens`."""
        token = self.read_token()
        if (text := token.decode(errors="replace")) not in expected_tokens:
            raise _make_token_error(" or ".join(expected_tokens), token)
        return text

    def read_int(self) -> int:
        """Return the next 32-bit integer."""
        if not self.is_binary:
            return _parse_number(self.read_token(), int)
        data = self.read_bytes(5)
        if data[:1] not in (_SIGNED_SIZE_BYTE, _UNSIGNED_SIZE_BYTE):
            raise KaldiFormatError(f"corrupt integer: the size byte must be 0x04 or 0xfc, got {data[0]:#04x}")
        return int.from_bytes(data[1:], "little", signed=True)

    def read_count(self) -> int:
        """Return the next integer, which must not be negative."""
        if (count := self.read_int()) < 0:
            raise KaldiFormatError(f"a count must be >= 0, got {count}")
        return count

    def read_float(self) -> float:
        """Return the next float32 or float64 value."""
        if not self.is_binary:
            return _parse_number(self.read_token(), float)
        byte_count = self.read_bytes(1)[0]
        if byte_count not in (4, 8):
            raise KaldiFormatError(f"corrupt float: the size byte must be 4 or 8, got {byte_count}")
        return struct.unpack("<f" if byte_count == 4 else "<d", self.read_bytes(byte_count))[0]

    def read_int_list(self) -> list[int]:
        """Return the next list of integers, which is length-prefixed in binary and bracketed in text."""
        if self.is_binary:
            return np.frombuffer(self.read_bytes(4 * self.read_count()), "<i4").tolist()
        self.expect_token("[")
        return self.read_ints_until("]")

    def read_ints_until(self, end_token: str) -> list[int]:
        """Return the text integers before `end_token`, and consume `end_token`."""
        return [_parse_number(token, int) for token in iter(self.read_token, end_token.encode())]

    def read_float_array(self, ndim: int) -> NDArray[Any]:
        """Return the next float array as float64. It must have `ndim` dimensions."""
        while not self.is_binary and self.stream.peek(1)[:1].isspace():
            self.read_bytes(1)
        array = self.read_binary_array() if self.is_binary else self.read_text_array()
        if array.dtype.kind != "f" or array.ndim != ndim:
            expected = "vector" if ndim == 1 else "matrix"
            raise KaldiFormatError(f"expected a float {expected}, got dtype {array.dtype} and shape {array.shape}")
        with np.errstate(invalid="ignore"):
            return array.astype(np.float64)


class TokenWriter:
    """A writer that accumulates a model file in `buffer`, in binary or text format."""

    def __init__(self, binary: bool) -> None:
        self.is_binary = binary
        self.buffer = bytearray(BINARY_MARKER if binary else b"")

    def write_values(self, *values: _Value) -> None:
        """Append `values`. A string is written as a token, and an array as float32."""
        for value in values:
            if isinstance(value, np.ndarray):
                self.buffer += encode_record(value.astype(np.float32), text=not self.is_binary).removeprefix(
                    BINARY_MARKER
                )
            elif isinstance(value, list):
                self._write_int_list(value)
            elif isinstance(value, str) or not self.is_binary:
                self.buffer += f"{value} ".encode()
            else:
                self.buffer += _SIGNED_SIZE_BYTE + struct.pack("<f" if isinstance(value, float) else "<i", value)

    def write_line(self, *values: _Value) -> None:
        """Append `values` and, in text format, a newline."""
        self.write_values(*values)
        if not self.is_binary:
            self.buffer += b"\n"

    def write_uint32(self, value: int) -> None:
        """Append `value` as an unsigned 32-bit integer."""
        self.buffer += _UNSIGNED_SIZE_BYTE + struct.pack("<I", value) if self.is_binary else f"{value} ".encode()

    def _write_int_list(self, values: Sequence[int]) -> None:
        """Append `values`, length-prefixed in binary and bracketed in text."""
        if self.is_binary:
            self.buffer += _SIGNED_SIZE_BYTE + np.array([len(values), *values], "<i4").tobytes()
        else:
            self.write_values("[", *values, "]")


@contextmanager
def open_token_reader(path: PathLike, description: str) -> Iterator[TokenReader]:
    """Yield a reader of `path`. Convert a ValueError to a SaysoError that names `description`, the expected object."""
    with open_input(path) as stream:
        try:
            yield TokenReader(stream)
        except ValueError as error:
            raise SaysoError(
                f"{path}: cannot be read as {description}: {error}. Check the path, or regenerate the file."
            ) from None


@contextmanager
def open_token_writer(path: PathLike, binary: bool) -> Iterator[TokenWriter]:
    """Yield a writer whose buffer is written to `path` atomically if the block raises no exception."""
    writer = TokenWriter(binary)
    yield writer
    with open_output(path) as stream:
        stream.write(writer.buffer)
