"""Encoding and decoding of one Kaldi vector or matrix. This is the only module that uses kaldi-io.

kaldi-io decodes uncompressed records and encodes binary floats. It receives only in-memory streams that hold one
validated record: it executes a file name that ends in `|`, trusts the sizes in a header, and misses some truncation.
It has no text encoder, and its decoder of compressed matrices does not work.
"""

import io
import os
import re
import struct
import warnings
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.io.kaldi import compressed
from sayso.io.streams import READ_CHUNK_BYTES, read_bounded_bytes


def _import_kaldi_io() -> Any:
    """Return the kaldi_io module, imported without its banner, its shell, or its changes to PATH and KALDI_ROOT."""
    original_environment = {name: os.environ.get(name) for name in ("PATH", "KALDI_ROOT")}
    original_popen = os.popen
    os.environ.update(KALDI_ROOT=os.sep, PATH=original_environment["PATH"] or "")
    os.popen = lambda command: io.StringIO()  # type: ignore[assignment,misc]
    try:
        with warnings.catch_warnings(action="ignore"):  # its source has invalid escape sequences
            import kaldi_io
    finally:
        os.popen = original_popen
        for name, value in original_environment.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
    return kaldi_io


_kaldi_io = _import_kaldi_io()  # at module level, so that the import lock keeps two threads from patching `os` at once

BINARY_MARKER = b"\0B"
_FLOAT_TYPES = {b"FV ": (4, 1), b"DV ": (8, 1), b"FM ": (4, 2), b"DM ": (8, 2)}  # token -> (item size in bytes, ndim)
_SHAPE_HEADERS = {1: struct.Struct("<bi"), 2: struct.Struct("<bibi")}  # by ndim; each int32 follows its size, 4
_TAGGED_INT32 = np.dtype([("size", "i1"), ("value", "<i4")])
_MAX_KALDI_IO_BYTES = 2**31 - 1  # kaldi-io computes the size of a record's body in int32
_MAX_TOKEN_BYTES = 4096
# A newline after the token is not consumed, because it may terminate an empty text record.
_TOKEN_PATTERN = re.compile(rb"\s*(\S{1,%d})(?:[ \t]|(?=\s))" % _MAX_TOKEN_BYTES)


class KaldiFormatError(ValueError):
    """The input is not the expected Kaldi object. Callers add the file name and the remedy."""


class _OutputBuffer(io.BytesIO):
    mode = "wb"  # kaldi-io asserts this value


class _RecordStream:
    """A stream over one binary record. It returns `body` uncopied, so the array that kaldi-io makes is writable."""

    __slots__ = ("_body", "_read_header")

    def __init__(self, header: bytes, body: NDArray[np.uint8]) -> None:
        self._read_header, self._body = io.BytesIO(BINARY_MARKER + header).read, body

    def read(self, byte_count: int) -> bytes | NDArray[np.uint8]:
        """Return the next `byte_count` bytes of the header or, after the header, the entire body."""
        return self._read_header(byte_count) or self._body


def encode_record(array: NDArray[Any], text: bool = False, compress: bool = False) -> bytes:
    """Return the bytes that follow the key of `array` in an archive.

    `array` is a float vector, a float matrix or an integer vector. `compress` applies only to binary matrices.
    """
    if array.dtype.kind in "iub" and array.ndim == 1:
        vector = _convert_to_int32(array)
        return _format_int_vector(vector) if text else _encode_int_vector(vector)
    if array.dtype.kind != "f" or array.ndim not in (1, 2):
        raise ValueError(f"array must be a vector or a float matrix, got dtype {array.dtype} and shape {array.shape}")
    array = array.astype(np.float64 if array.itemsize >= 8 else np.float32, copy=False)
    if array.ndim == 2 and not array.size:
        array = array.reshape(0, 0)  # Kaldi reads an empty matrix only in this shape, and only uncompressed
    if text:
        return _format_float_array(array)
    if compress and array.ndim == 2 and array.size and (compressed_bytes := compressed.compress_matrix(array)):
        return BINARY_MARKER + compressed_bytes
    return _encode_array(_kaldi_io.write_mat if array.ndim == 2 else _kaldi_io.write_vec_flt, array)


def _encode_array(write_array: Callable[[Any, NDArray[Any]], None], array: NDArray[Any]) -> bytes:
    """Return the bytes that the kaldi-io function `write_array` writes for `array`."""
    buffer = _OutputBuffer()
    write_array(buffer, array)
    return buffer.getvalue()


def _encode_int_vector(vector: NDArray[np.int32]) -> bytes:
    """Return `vector` as a binary record. kaldi-io writes each element with two calls, which is 40 times slower."""
    elements = np.empty(len(vector), _TAGGED_INT32)
    elements["size"], elements["value"] = 4, vector
    return BINARY_MARKER + _SHAPE_HEADERS[1].pack(4, len(vector)) + elements.tobytes()


def _convert_to_int32(vector: NDArray[Any]) -> NDArray[np.int32]:
    """Return `vector` as int32. Raise ValueError if a value is out of range."""
    converted = vector.astype(np.int32, copy=False)
    if vector.itemsize >= 4 and converted is not vector and (overflow_mask := converted != vector).any():
        raise ValueError(f"integer values must fit in int32, got {vector[overflow_mask][0]}")
    return converted


def _format_int_vector(vector: NDArray[np.int32]) -> bytes:
    """Return `vector` as one line of decimal integers."""
    try:
        return _build_decimal_table().take(vector.astype(np.uint32)).tobytes().translate(None, b"\0") + b"\n"
    except IndexError:
        return b"%d " * len(vector) % tuple(vector.tolist()) + b"\n"


@cache
def _build_decimal_table() -> NDArray[np.bytes_]:
    """Return the decimal strings of 0 to 32767. A table lookup is several times faster than formatting."""
    return np.array([b"%d " % value for value in range(1 << 15)], "S8")


def _format_float_array(array: NDArray[Any]) -> bytes:
    """Return `array` in Kaldi's bracketed text format, with enough digits for an exact round trip."""
    row_format = ("%.9g " if array.itemsize == 4 else "%r ") * array.shape[-1]
    body_format = f"\n  {row_format}" * len(array) if array.ndim == 2 and array.size else f" {row_format}"
    return f" [{body_format % tuple(array.ravel().tolist())}]\n".encode()


def _make_truncation_error(expected_bytes: int, actual_bytes: int) -> KaldiFormatError:
    """Return the error for a read of `expected_bytes` that returned only `actual_bytes`."""
    return KaldiFormatError(
        f"truncated data: expected {expected_bytes:,} more bytes, but the input ends after {actual_bytes:,}"
    )


def _parse_int_line(line: bytes) -> NDArray[np.int32]:
    """Return the integer vector in `line`, which includes its newline."""
    if not line.endswith(b"\n"):
        raise KaldiFormatError("truncated data: expected a line that ends in a newline, got the end of the input")
    try:
        if line.translate(None, b"0123456789+- \t\n\r\v\f"):  # kaldi-io would discard a stray bracket
            raise ValueError
        return _kaldi_io.read_vec_int(io.BytesIO(line))
    except ValueError, OverflowError:
        excerpt = line.strip()[:40].decode(errors="replace")
        raise KaldiFormatError(f"expected floats in brackets or a line of int32 values, got {excerpt!r}") from None


def _parse_floats(body: bytes, is_vector: bool) -> NDArray[np.float32]:
    """Return the float32 vector or matrix in `body`, the text between a record's brackets."""
    if not (body := body.decode().strip().encode()):  # kaldi-io fails on an empty matrix
        return np.zeros(0, np.float32)
    stream = io.BytesIO(b" [ %b ]\n" % body)  # kaldi-io requires this spacing; Kaldi does not
    try:
        if b"_" in body or b"[" in body:  # kaldi-io would read 1_0 as 10
            raise ValueError
        with np.errstate(over="ignore"):
            return _kaldi_io.read_vec_flt(stream).astype(np.float32) if is_vector else _kaldi_io.read_mat(stream)
    except ValueError:
        raise KaldiFormatError("the brackets contain a non-numeric token, or rows of unequal length") from None


class RecordReader:
    """A reader of Kaldi objects from a stream. A corrupt header cannot make it allocate more than READ_CHUNK_BYTES."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self.stream = stream

    def read_bytes(self, byte_count: int) -> bytes:
        """Return exactly `byte_count` bytes. Raise KaldiFormatError if the stream ends first."""
        data = read_bounded_bytes(self.stream, byte_count)
        if len(data) < byte_count:
            raise _make_truncation_error(byte_count, len(data))
        return data

    def read_token(self) -> bytes:
        """Return the next whitespace-delimited token, or b"" at the end of the stream. Consume one space after it."""
        if match := _TOKEN_PATTERN.match(self.stream.peek(1)):
            self.stream.read(match.end())
            return match[1]
        token = b""  # the token extends to the end of the buffer or of the stream
        while (byte := self.stream.peek(1)[:1]) and not (token and byte.isspace() and byte not in b" \t"):
            self.stream.read(1)
            if token and byte.isspace():
                break
            token += byte.strip()
            if len(token) > _MAX_TOKEN_BYTES:
                raise KaldiFormatError(f"not in Kaldi's format: a token is longer than {_MAX_TOKEN_BYTES:,} bytes")
        return token

    def read_binary_marker(self) -> None:
        """Consume the second byte of BINARY_MARKER. The caller has consumed the first."""
        if (byte := self.read_bytes(1)) != BINARY_MARKER[1:]:
            raise KaldiFormatError(f"not in Kaldi's format: expected b'B' after a NUL byte, got {byte!r}")

    def read_record(self) -> NDArray[Any]:
        """Return the next vector or matrix, binary or text, as a writable C-contiguous array."""
        if (first_byte := self.stream.read(1)) != b"\0":  # peek() would copy the entire buffer
            return self.read_text_array(first_byte)
        self.read_binary_marker()
        return self.read_binary_array()

    def read_binary_array(self) -> NDArray[Any]:
        """Return the binary vector or matrix at the current offset, which is after any BINARY_MARKER."""
        token = self.read_bytes(3)
        if token in _FLOAT_TYPES:
            return self._read_binary_floats(token)
        if token[0] == 4:
            return self._read_binary_ints(token + self.read_bytes(2))
        if token == b"CM " or (token in compressed.FORMAT_TOKENS and self.read_bytes(1) == b" "):
            return compressed.read_compressed_matrix(token.strip(), self.read_bytes)
        raise KaldiFormatError(f"expected the type token of a Kaldi vector or matrix, got {token!r}")

    def read_text_array(self, prefix: bytes = b"") -> NDArray[Any]:
        """Return a line of integers, or floats in brackets: a vector if they are on one line, else a matrix.

        `prefix` is the record's first byte, if the caller has consumed it.
        """
        lines = [prefix if prefix == b"\n" else prefix + self.stream.readline()]
        if not lines[0].lstrip().startswith(b"["):
            return _parse_int_line(lines[0])
        while b"]" not in lines[-1]:
            lines.append(self.stream.readline())
            if not lines[-1] or b"[" in lines[-1]:
                raise KaldiFormatError("truncated data: the closing ] is missing")
        body, _, suffix = b"".join(lines).lstrip()[1:].partition(b"]")
        if suffix.strip() or not body.isascii():
            raise KaldiFormatError("the record has text after the closing ], or a non-ASCII character before it")
        return _parse_floats(body, is_vector=len(lines) == 1)

    def _read_body(self, byte_count: int) -> NDArray[np.uint8]:
        """Return exactly `byte_count` bytes as a writable array."""
        if byte_count > READ_CHUNK_BYTES:
            return np.frombuffer(self.read_bytes(byte_count), np.uint8).copy()
        body = np.empty(byte_count, np.uint8)
        if (actual_bytes := self.stream.readinto(body)) < byte_count:
            raise _make_truncation_error(byte_count, actual_bytes)
        return body

    def _read_binary_ints(self, header: bytes) -> NDArray[np.int32]:
        """Return the integer vector that follows the 5-byte `header`."""
        _, length = _SHAPE_HEADERS[1].unpack(header)
        if length < 0:
            raise KaldiFormatError(f"corrupt header: the vector length must be >= 0, got {length}")
        body = self.read_bytes(_TAGGED_INT32.itemsize * length)
        if body[:: _TAGGED_INT32.itemsize] != b"\4" * length:  # kaldi-io checks only the first element
            raise KaldiFormatError("not a vector of 32-bit integers: an element's size byte is not 4")
        if len(body) > _MAX_KALDI_IO_BYTES:
            return np.frombuffer(body, _TAGGED_INT32)["value"].copy()
        return _kaldi_io.read_vec_int(io.BytesIO(BINARY_MARKER + header + body)).copy()  # it returns a strided view

    def _read_binary_floats(self, token: bytes) -> NDArray[Any]:
        """Return the float vector or matrix that follows the type token `token`."""
        item_bytes, ndim = _FLOAT_TYPES[token]
        header = self.read_bytes(_SHAPE_HEADERS[ndim].size)
        shape = _SHAPE_HEADERS[ndim].unpack(header)[1::2]
        if header[::5] != b"\4" * ndim or min(shape) < 0:
            raise KaldiFormatError(f"corrupt header: expected non-negative int32 dimensions, got {header.hex(' ')}")
        byte_count = prod(shape) * item_bytes
        body = self._read_body(byte_count)
        if not 0 < byte_count <= _MAX_KALDI_IO_BYTES:  # kaldi-io reads an empty float64 vector as float32
            return body.view(f"<f{item_bytes}").reshape(shape if byte_count else (0,) * ndim)
        # A matrix is decoded as a flat vector: read_mat parses a dtype string on every call, and is 4 times slower.
        vector_header = token[:1] + b"V " + _SHAPE_HEADERS[1].pack(4, byte_count // item_bytes)
        return _kaldi_io.read_vec_flt(_RecordStream(vector_header, body)).reshape(shape)
