"""Normalization and deltas, which convert stored static features to model input."""

import numpy as np

from sayso.core.arrays import Bools, Floats, Ints, Ragged
from sayso.core.jit import jit

DELTA_WINDOW = 2  # frames on each side
MIN_PEAK_FRAMES = 10  # frames that must reach the peak energy, so that a click is ignored
HIGH_ENERGY_RANGE = 5.0  # of natural-log energy: 22 dB


def find_high_energy_frames(energy: Ragged) -> Bools:
    """Return a mask of the frames within HIGH_ENERGY_RANGE of their recording's peak.

    It is invariant to silence padding.
    """
    peaks = np.array([np.sort(frame_energies)[-MIN_PEAK_FRAMES:].min(initial=np.inf) for frame_energies in energy])
    return energy.data > peaks[energy.row_ids] - HIGH_ENERGY_RANGE


def apply_cmvn(static: Ragged, offsets: Floats, unit_variance: bool) -> Ragged:
    """Subtract per-recording `offsets` from `static`, and scale to unit variance if `unit_variance` is set."""
    centered = static.data - offsets.repeat(static.lengths, axis=0)
    if unit_variance:
        deviations = np.sqrt(np.maximum(static.with_data(centered**2).compute_means(), 1e-6))
        centered /= deviations.repeat(static.lengths, axis=0)
    return static.with_data(centered)


def add_deltas(static: Ragged, order: int) -> Ragged:
    """Append deltas up to `order`. As in Kaldi's add-deltas, the static frames are edge-padded, not their deltas."""
    if order == 0:
        return static.with_data(static.data.copy())
    frame_count, dimension = static.data.shape
    frames = np.empty((frame_count, order + 1, dimension), np.float32)
    _fill_deltas(np.ascontiguousarray(static.data, np.float32), static.lengths.astype(np.intp), frames)
    return static.with_data(frames.reshape(frame_count, (order + 1) * dimension))


@jit
def _fill_deltas(static: Floats, lengths: Ints, frames: Floats) -> None:
    _, order_count, dimension = frames.shape
    start, margin = 0, DELTA_WINDOW * (order_count - 1)
    for length in lengths:
        if length == 0:
            continue
        current = np.empty((length + 2 * margin) * dimension, np.float32)
        for row in range(length + 2 * margin):
            source_row, padded = start + min(max(row - margin, 0), length - 1), current[row * dimension :]
            for i in range(dimension):
                padded[i] = static[source_row, i]
        for order in range(order_count):
            if order:
                current = _compute_slopes(current, dimension)
            for row in range(length):
                delta_row = current[(row + margin - DELTA_WINDOW * order) * dimension :]
                for i in range(dimension):
                    frames[start + row, order, i] = delta_row[i]
        start += length


@jit
def _compute_slopes(rows: Floats, width: int) -> Floats:
    """Return the five-row least-squares slopes of the flattened matrix `rows`, which lose two rows at each end."""
    slopes = np.empty(len(rows) - 4 * width, np.float32)
    second, fourth, fifth = rows[width:], rows[3 * width :], rows[4 * width :]
    for i in range(len(slopes)):
        slopes[i] = np.float32(0.2) * (fifth[i] - rows[i]) + np.float32(0.1) * (fourth[i] - second[i])
    return slopes
