"""Network inputs: level normalization and frequency warping of mel powers."""

import numpy as np

from sayso.core.arrays import Floats, Ragged
from sayso.core.jit import jit, log

POWER_FLOOR = np.float32(1e-4)  # relative to the maximum frame power; masks lower powers
TRAINING_VTLP_FACTORS = (0.9, 1.0, 1.1)  # frequency warp factors; each yields a new speaker class per real speaker
IMPOSTOR_VTLP_FACTORS = (0.85, 1.18)  # warp factors large enough to change the speaker identity
SILENCE_STATE, OTHER_STATE = 0, 1


def compute_network_input(powers: Floats) -> Floats:
    """Return the log of mel `powers`, (batch, frames, bands), relative to each example's peak frame, at unit scale."""
    inputs = np.array(powers, np.float32, order="C")
    _convert_to_relative_logs(inputs)
    return inputs


@jit
def _convert_to_relative_logs(powers: Floats) -> None:
    for example in range(len(powers)):
        frames, max_amplitude = powers[example], np.float32(0)
        for frame in range(len(frames)):
            amplitude = np.float32(0)
            for band in range(frames.shape[1]):
                amplitude += np.sqrt(frames[frame, band])
            max_amplitude = max(max_amplitude, amplitude)
        gain, values = np.float32((frames.shape[1] / max_amplitude) ** 2), frames.reshape(-1)
        for index in range(len(values)):
            values[index] = np.float32(0.3) * log(values[index] * gain + POWER_FLOOR) + np.float32(1.2)


def make_warp_matrix(frequencies_hz: Floats, factor: float) -> Floats:
    """Return the (bands, bands) matrix that scales the frequencies of a spectrum at `frequencies_hz` by `factor`.

    The interpolation is cubic, to preserve the harmonics.
    """
    bands = np.arange(len(frequencies_hz))
    distance = np.abs(bands[:, None] - np.interp(frequencies_hz / factor, frequencies_hz, bands))
    matrix = np.where(
        distance < 1, np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance) * (distance < 2)
    )
    return (matrix / matrix.sum(0)).astype(np.float32)


def apply_vtlp(log_powers: Ragged, frequencies_hz: Floats, factor: float) -> Ragged:
    """Return `log_powers` warped by `factor` with each band's mean restored: another speaker on the same channel."""
    warped = log_powers.with_data(log_powers.data @ make_warp_matrix(frequencies_hz, factor))
    return warped.with_data(warped.data + (log_powers.compute_means() - warped.compute_means())[warped.row_ids])
