"""Uncompressed records go through kaldi-io, and each of its defects is corrected."""

import io
import struct
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sayso.io.kaldi import records
from sayso.io.kaldi.records import KaldiFormatError, RecordReader, encode_record

pytestmark = pytest.mark.filterwarnings("error")

PLAIN_ARRAYS = [
    (np.float32([[1, 2, 3], [4, 5, 6.1]]), "mat"),
    (np.float64([[1, 2.5]]), "mat"),
    (np.float32([1, 2.1]), "vec_flt"),
    (np.float64([1, 2.5]), "vec_flt"),
    (np.int32([7, -(2**31)]), "vec_int"),
]


def make_reader(content, buffer_size=64):
    return RecordReader(io.BufferedReader(io.BytesIO(content), buffer_size))


@pytest.fixture
def kaldi_io_spy(monkeypatch):
    spy = Mock(wraps=records._kaldi_io)
    monkeypatch.setattr(records, "_kaldi_io", spy)
    return spy


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(("array", "function_suffix"), PLAIN_ARRAYS)
def test_plain_record_round_trips_through_kaldi_io(kaldi_io_spy, array, function_suffix, text):
    actual = make_reader(encode_record(array, text)).read_record()
    is_read_only = text or array.dtype.kind == "i"
    expected_calls = [f"read_{function_suffix}"] if is_read_only else [f"write_{function_suffix}", "read_vec_flt"]
    assert [name for name, _, _ in kaldi_io_spy.mock_calls] == expected_calls
    assert_array_equal(actual, array.astype(np.float32) if text and array.dtype.kind == "f" else array, strict=True)
    assert actual.flags.writeable and actual.flags.c_contiguous and actual.flags.aligned


@pytest.mark.parametrize("array", [array for array, _ in PLAIN_ARRAYS])
def test_record_above_int32_size_limit_bypasses_kaldi_io(monkeypatch, kaldi_io_spy, array):
    reader = make_reader(encode_record(array))
    kaldi_io_spy.reset_mock()
    monkeypatch.setattr(records, "_MAX_KALDI_IO_BYTES", 4)
    monkeypatch.setattr(records, "READ_CHUNK_BYTES", 4)
    actual = reader.read_record()
    assert_array_equal(actual, array, strict=True)
    assert actual.flags.writeable and not kaldi_io_spy.mock_calls


@pytest.mark.parametrize("array", [np.zeros(0), np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros((0, 0))])
def test_empty_binary_record_preserves_dtype_and_shape(array):
    assert_array_equal(make_reader(encode_record(array)).read_record(), array, strict=True)


@pytest.mark.parametrize("array", [array for array, _ in PLAIN_ARRAYS])
def test_reader_rejects_every_truncation(array):
    content = encode_record(array)
    for byte_count in range(len(content)):
        with pytest.raises(KaldiFormatError, match="truncated"):
            make_reader(content[:byte_count]).read_record()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\0BFV " + struct.pack("<bif", 4, -1, 0), "non-negative int32 dimensions"),
        (b"\0BFM " + struct.pack("<bibif", 4, 1, 8, 1, 0), "non-negative int32 dimensions"),
        (b"\0BFM " + struct.pack("<bibi", 4, 2**16, 4, 2**16), "expected 17,179,869,184 more bytes"),
        (b"\0B" + struct.pack("<bi", 4, -1), "length must be >= 0, got -1"),
        (b"\0B" + struct.pack("<bibibi", 4, 2, 4, 7, 8, 7), "size byte is not 4"),
        (b"\0BXY ", "type token"),
        (b"\0C", "expected b'B'"),
        (b"1 [ 2\n", "line of int32 values, got '1 \\[ 2'"),
        (b"2147483648\n", "line of int32 values"),
        (b"1 - 2\n", "line of int32 values"),
        (b"1 2", "truncated"),
        (b" [ 1 2\n", "closing ] is missing"),
        (b" [ 1 [ 2 ]\n", "non-numeric"),
        (b" [ 1_0 ]\n", "non-numeric"),
        (b" [ 1 ] 2\n", "after the closing ]"),
        (b" [\n 1 2\n 3 ]\n", "unequal length"),
    ],
)
def test_reader_rejects_malformed_record(content, message):
    with pytest.raises(KaldiFormatError, match=message):
        make_reader(content).read_record()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\n", np.int32([])),
        (b"5\n", np.int32([5])),
        (b"[1 2]\r\n", np.float32([1, 2])),
        (b" [ 1e99 ]\n", np.float32([np.inf])),
        (b"[\n]\n", np.float32([])),
        (b"[ 1 2\r\n\r\n3 4\r\n]\r\n", np.float32([[1, 2], [3, 4]])),
    ],
)
def test_reader_accepts_text_variants_and_stops_at_record_end(content, expected):
    reader = make_reader(content + b"next ")
    assert_array_equal(reader.read_record(), expected, strict=True)
    assert reader.read_token() == b"next"


@pytest.mark.parametrize("buffer_size", [1, 2, 3, 5, 7])
def test_reader_handles_records_that_span_buffer_boundaries(buffer_size):
    reader = make_reader(b"".join(b"key " + encode_record(array) for array, _ in PLAIN_ARRAYS), buffer_size)
    for expected, _ in PLAIN_ARRAYS:
        assert reader.read_token() == b"key"
        assert_array_equal(reader.read_record(), expected, strict=True)


def test_encode_converts_integers_only_within_int32_range():
    assert encode_record(np.int64([1, -2])) == b"\0B" + struct.pack("<bibibi", 4, 2, 4, 1, 4, -2)
    with pytest.raises(ValueError, match="must fit in int32, got 2147483648"):
        encode_record(np.int64([1, 2**31]))
