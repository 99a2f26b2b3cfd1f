"""Static features: MFCC, LFCC and log filterbank energies, computed as Kaldi does."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import scipy  # loads scipy.fft on first use
from numpy.typing import NDArray

from sayso.core.arrays import Floats, Ints, Ragged
from sayso.core.errors import SaysoError
from sayso.core.jit import jit, log
from sayso.features.frontend import FRAME_LENGTH_MS, FRAME_SHIFT_MS, Fbank, SpectralFrontEnd

INT16_FULL_SCALE = 32768  # Kaldi reads samples as 16-bit integers
PREEMPHASIS = np.float32(0.97)
MIN_ENERGY_FLOOR = 1e-36  # smaller values risk float32 underflow before the logarithm
BLOCK_FRAMES = 496  # amortizes the cost of an FFT call; a power of two would cause cache conflict misses


def convert_ms_to_samples(milliseconds: float, rate: int) -> int:
    return int(rate * milliseconds / 1000)


def count_frames(sample_count: int, rate: int) -> int:
    """Return the number of complete frames in `sample_count` samples at `rate` Hz."""
    length, shift = convert_ms_to_samples(FRAME_LENGTH_MS, rate), convert_ms_to_samples(FRAME_SHIFT_MS, rate)
    return max(0, 1 + (sample_count - length) // shift)


def get_fft_size(window_length: int) -> int:
    """Return `window_length` rounded up to a power of two, as in Kaldi."""
    return max(4, 1 << (window_length - 1).bit_length())


def extract_static_features(
    recordings: Sequence[Floats], rate: int, front_ends: Mapping[str, SpectralFrontEnd]
) -> dict[str, Ragged]:
    """Return static features by front-end name, for samples in [-1, 1]. Front ends with equal windows use one FFT."""
    lengths = np.array([count_frames(len(samples), rate) for samples in recordings])
    # SciPy's FFT is faster, but importing it takes far longer than a verdict on one recording.
    rfft = scipy.fft.rfft if len(recordings) > 1 else np.fft.rfft
    features = {}
    for window_ms, window_type in {(front_end.window_ms, front_end.window_type) for front_end in front_ends.values()}:
        window_front_ends = {
            name: front_end
            for name, front_end in front_ends.items()
            if (front_end.window_ms, front_end.window_type) == (window_ms, window_type)
        }
        filterbanks = {name: _make_filterbank(front_end, rate) for name, front_end in window_front_ends.items()}
        log_bands = {
            name: np.empty((lengths.sum(), front_end.filters), np.float32)
            for name, front_end in window_front_ends.items()
        }
        energy, frame_offset = np.empty(lengths.sum(), np.float32), 0
        window = _make_window(convert_ms_to_samples(window_ms, rate), window_type)
        for frames in _iterate_frame_blocks(recordings, rate, window, energy):
            power = _compute_power(rfft(frames, norm="forward"))  # NumPy's default norm computes in float64
            for name, filterbank in filterbanks.items():
                _compute_log_bands(power, *filterbank, log_bands[name][frame_offset:])
            frame_offset += len(frames)
        for name, front_end in window_front_ends.items():
            features[name] = Ragged(
                front_end.compute_static_features(log_bands[name], energy * INT16_FULL_SCALE**2), lengths
            )
    return features


def _iterate_frame_blocks(recordings: Sequence[Floats], rate: int, window: Floats, energy: Floats) -> Iterator[Floats]:
    """Yield windowed, zero-padded frames in one reused buffer, and write the frame energies to `energy`."""
    block, filled_count = np.zeros((BLOCK_FRAMES, get_fft_size(len(window))), np.float32), 0
    shift = convert_ms_to_samples(FRAME_SHIFT_MS, rate)
    extra_samples = len(window) - convert_ms_to_samples(FRAME_LENGTH_MS, rate)
    for recording in recordings:
        remaining_count = count_frames(len(recording), rate)
        samples = (
            _align_window_centers(np.ascontiguousarray(recording, np.float32), extra_samples)
            if remaining_count
            else recording
        )
        while frame_count := min(remaining_count, len(block) - filled_count):
            _extract_frames(samples, shift, window, block[filled_count : filled_count + frame_count], energy)
            samples, energy = samples[frame_count * shift :], energy[frame_count:]
            remaining_count, filled_count = remaining_count - frame_count, filled_count + frame_count
            if filled_count == len(block) or not len(energy):
                yield block[:filled_count]
                filled_count = 0


def _align_window_centers(samples: Floats, extra_samples: int) -> Floats:
    """Pad or trim `samples` so that windows longer than FRAME_LENGTH_MS by `extra_samples` keep the frame centers."""
    if extra_samples <= 0:
        return samples[-extra_samples // 2 :]
    before, after = extra_samples // 2, extra_samples - extra_samples // 2
    if len(samples) <= after:
        return np.pad(samples, (before, after), "reflect")
    return np.concatenate([samples[before:0:-1], samples, samples[-2 : -2 - after : -1]])  # faster than np.pad


@jit
def _extract_frames(samples: Floats, shift: int, window: Floats, frames: Floats, energy: Floats) -> None:
    """Fill `frames` with DC-free, pre-emphasized, windowed frames, and `energy` with their raw energies."""
    window_length = len(window)
    for row in range(len(frames)):
        frame_samples = samples[row * shift :]
        total, sum_of_squares = np.float32(0), np.float32(0)
        for i in range(window_length):
            total += frame_samples[i]
        mean = total / np.float32(window_length)
        for i in range(window_length):
            frames[row, i] = frame_samples[i] - mean
            sum_of_squares += frames[row, i] * frames[row, i]
        energy[row] = sum_of_squares
        frames[row, 0] *= (1 - PREEMPHASIS) * window[0]  # the first sample is used as its predecessor
        for i in range(window_length - 1):
            frames[row, i + 1] = (frames[row, i + 1] - PREEMPHASIS * (frame_samples[i] - mean)) * window[i + 1]


@jit
def _compute_power(spectra: NDArray[np.complex64]) -> Floats:
    """Return the power (bins, frames) of `spectra` (frames, bins), which were divided by the FFT size."""
    frame_count, bin_count = spectra.shape
    power, scale = np.empty((bin_count, frame_count), np.float32), np.float32((2 * (bin_count - 1)) ** 2)
    for i in range(bin_count):
        for frame in range(frame_count):
            power[i, frame] = scale * (spectra[frame, i].real ** 2 + spectra[frame, i].imag ** 2)
    return power


@jit
def _compute_log_bands(power: Floats, weights: Floats, bin_ranges: Ints, floor: np.float32, log_bands: Floats) -> None:
    """Write the log filterbank energies of `power` (bins, frames) to the first rows of `log_bands`."""
    band_energies = np.empty(power.shape[1], np.float32)
    for band in range(len(weights)):
        for frame in range(len(band_energies)):
            band_energies[frame] = 0
        for i in range(bin_ranges[band, 0], bin_ranges[band, 1]):
            weight = weights[band, i]
            for frame in range(len(band_energies)):
                band_energies[frame] += weight * power[i, frame]
        for frame in range(len(band_energies)):
            band_energies[frame] = log(max(band_energies[frame], floor))
        for frame in range(len(band_energies)):
            log_bands[frame, band] = band_energies[frame]


@lru_cache
def _make_window(window_length: int, window_type: str) -> Floats:
    """Return a Hamming or Povey (Kaldi's default) window, scaled by INT16_FULL_SCALE."""
    window = np.hamming(window_length) if window_type == "hamming" else np.hanning(window_length) ** 0.85
    return (INT16_FULL_SCALE * window).astype(np.float32)


@lru_cache
def _make_filterbank(front_end: SpectralFrontEnd, rate: int) -> tuple[Floats, Ints, np.float32]:
    """Return the weights (filters, bins), the half-open bin range of each filter (filters, 2) and the energy floor."""
    weights = np.ascontiguousarray(_make_triangular_filters(front_end, rate).T, np.float32)
    first_bins = (weights > 0).argmax(axis=1)
    bin_ranges = np.column_stack([first_bins, first_bins + (weights > 0).sum(axis=1)])
    return weights, bin_ranges, np.float32(max(front_end.energy_floor, MIN_ENERGY_FLOOR))


def compute_filter_centers(front_end: Fbank, rate: int) -> Floats:
    """Return the center frequency of each filter of `front_end`, in Hz."""
    return front_end.convert_mel_to_hz(_compute_filter_edges(front_end, rate)[1:-1])


def _make_triangular_filters(front_end: SpectralFrontEnd, rate: int) -> Floats:
    frequencies_hz = np.fft.rfftfreq(get_fft_size(convert_ms_to_samples(front_end.window_ms, rate)), 1 / rate)
    edges = _compute_filter_edges(front_end, rate)
    return np.maximum(
        0, 1 - np.abs(front_end.warp_frequencies(frequencies_hz)[:, None] - edges[1:-1]) / (edges[1] - edges[0])
    )


def _compute_filter_edges(front_end: SpectralFrontEnd, rate: int) -> Floats:
    high = front_end.high_hz if front_end.high_hz > 0 else rate / 2 + front_end.high_hz
    if not 0 <= front_end.low_hz < high <= rate / 2:
        raise SaysoError(
            f"low_hz and high_hz must satisfy 0 <= low_hz < high_hz <= {rate / 2:g} at a sample rate of {rate} Hz, "
            f"got {front_end.low_hz:g} and {high:g} Hz."
        )
    low, high = front_end.warp_frequencies(np.array([front_end.low_hz, high]))
    return np.linspace(low, high, front_end.filters + 2)
