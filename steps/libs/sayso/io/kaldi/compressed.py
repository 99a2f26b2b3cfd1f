"""Kaldi's compressed matrices, which kaldi-io cannot decode.

Every format starts with a header of the minimum, the value range, the row count and the column count. CM2 then stores
a uint16 for each value and CM3 a uint8. CM stores four uint16 quantiles for each column, then a uint8 code for each
value, in column-major order.
"""

import struct
from collections.abc import Callable

import numpy as np

from sayso.core.arrays import Floats

_QUANTIZED_DTYPES = {token: np.dtype(name) for token, name in [(b"CM", "<u2"), (b"CM2", "<u2"), (b"CM3", "u1")]}
FORMAT_TOKENS = tuple(_QUANTIZED_DTYPES)
_HEADER = struct.Struct("<ffii")
_QUANTILE_CODES = (0, 64, 192, 255)  # the codes of a column's minimum, lower quartile, upper quartile and maximum
# The interpolation weight of each quantile in each code's value: (4, 256).
_QUANTILE_WEIGHTS = np.array([np.interp(np.arange(256), _QUANTILE_CODES, row) for row in np.eye(4)], np.float32)
_INTERVAL_CODE_COUNTS = np.diff(_QUANTILE_CODES).astype(np.float32)
_QUANTILE_OFFSETS = np.arange(4, dtype=np.float32)
_MIN_VALUE_RANGE, _MAX_MAGNITUDE = 1e-30, 1e37  # beyond these limits, the scaling overflows float32
_MIN_LOOKUP_ROWS = 16  # with fewer rows, a 256-entry lookup table for each column is much larger than the matrix


def read_compressed_matrix(token: bytes, read_bytes: Callable[[int], bytes]) -> Floats:
    """Return the float32 matrix that follows the format token `token`. `read_bytes(n)` returns the next n bytes."""
    minimum, value_range, row_count, column_count = _HEADER.unpack(read_bytes(_HEADER.size))
    if min(row_count, column_count) < 0:
        raise ValueError(f"corrupt header: the dimensions must be >= 0, got {row_count} by {column_count}")
    if row_count * column_count == 0:
        return np.zeros((0, 0), np.float32)
    dtype = _QUANTIZED_DTYPES[token]
    quantized_count = column_count * (4 if token == b"CM" else row_count)
    quantized_bytes = quantized_count * dtype.itemsize
    body = read_bytes(quantized_bytes + (row_count * column_count if token == b"CM" else 0))
    with np.errstate(all="ignore"):
        values = np.frombuffer(body, dtype, quantized_count).astype(np.float32)
        values *= np.float32(value_range / (256**dtype.itemsize - 1))
        values += np.float32(minimum)
        if token != b"CM":
            return values.reshape(row_count, column_count)
        quantiles = values.reshape(column_count, 4)
        codes = np.frombuffer(body, np.uint8, offset=quantized_bytes).reshape(column_count, row_count)
        if row_count < _MIN_LOOKUP_ROWS:
            return np.ascontiguousarray(np.einsum("cq,qcr->rc", quantiles, _QUANTILE_WEIGHTS[:, codes]))
        table_offsets = np.arange(0, 256 * column_count, 256)[:, None]
        return np.ascontiguousarray(quantiles.dot(_QUANTILE_WEIGHTS).take(codes + table_offsets, mode="wrap").T)


def compress_matrix(matrix: Floats) -> bytes | None:
    """Return the format token and the compressed bytes of the non-empty `matrix`, in the format that Kaldi selects.

    Return None if a value is not finite or its magnitude is at least _MAX_MAGNITUDE.
    """
    row_count, column_count = matrix.shape
    columns = matrix.T.copy()
    quantiles = np.sort(columns).take([0, row_count // 4, 3 * (row_count // 4), -1], axis=1)  # (column_count, 4)
    minimum, maximum = float(quantiles.min()), float(quantiles.max())
    if not -_MAX_MAGNITUDE < minimum <= maximum < _MAX_MAGNITUDE:
        return None
    value_range = max(maximum - minimum, _MIN_VALUE_RANGE) if maximum > minimum else 1 + abs(minimum)
    header = _HEADER.pack(minimum, value_range, row_count, column_count)
    minimum, value_range, _, _ = _HEADER.unpack(header)  # rounded to float32, as a decoder reads them
    scale = 65535 / value_range
    if row_count <= 8:
        return b"CM2 " + header + np.rint((matrix - minimum) * scale).clip(0, 65535).astype("<u2").tobytes()
    # The offsets make each column's quantized quantiles strictly increasing.
    quantiles = np.rint((quantiles - minimum) * scale) - _QUANTILE_OFFSETS
    quantiles = np.maximum.accumulate(np.minimum(np.maximum(quantiles, 0), 65532), axis=1) + _QUANTILE_OFFSETS
    columns -= minimum
    columns *= scale
    bounds = quantiles.T[:, :, None]
    fractions = columns - bounds[:-1]  # (3, column_count, row_count): relative position in each quantile interval
    fractions /= bounds[1:] - bounds[:-1]
    codes = np.rint(_INTERVAL_CODE_COUNTS.dot(fractions.clip(0, 1, out=fractions).reshape(3, -1)))
    return b"CM " + header + quantiles.astype("<u2").tobytes() + codes.astype(np.uint8).tobytes()
