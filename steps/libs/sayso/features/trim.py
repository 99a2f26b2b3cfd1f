"""Removal of silence and non-speech sounds. Common padding or background noise inflates speaker scores."""

import numpy as np

from sayso.core.arrays import Bools, Floats
from sayso.core.jit import jit
from sayso.features.frontend import FRAME_SHIFT_MS
from sayso.features.spectral import INT16_FULL_SCALE, convert_ms_to_samples
from sayso.features.speech_detector import DETECTOR_STEP_MS

DIGITAL_SILENCE_RANGE = 0.1 / INT16_FULL_SCALE  # nonzero, because resampling does not preserve exact constants
THRESHOLD_LIMITS = (10 ** (-30 / 10), 10 ** (-18 / 10))  # bounds of the threshold, relative to the peak power
MIN_SPEECH_SNR = 4.0  # power ratio: 6 dB
MIN_SOUND_SNR = 10.0  # power ratio: 10 dB
NON_SPEECH_LOG_ODDS = -3.0  # speech log odds below which a block is non-speech
MIN_SOUND_BLOCKS = 10  # a shorter sound may be a consonant
SMOOTHING_BLOCKS = 5  # prevents a click from determining the peak power


def remove_digital_silence(samples: Floats, rate: int) -> Floats:
    """Return `samples` without the constant 10 ms blocks that padding and noise gates produce."""
    blocks = _split_into_blocks(samples, rate)
    is_constant = np.abs(blocks[:, 0] - blocks[:, -1]) < DIGITAL_SILENCE_RANGE
    if not is_constant.any():
        return samples
    is_constant[is_constant] = np.ptp(blocks[is_constant], axis=1) < DIGITAL_SILENCE_RANGE
    return _select_blocks(samples, blocks, ~is_constant, include_remainder=True)


def remove_non_speech_sounds(samples: Floats, rate: int, log_odds: Floats) -> Floats:
    """Return `samples` without high-energy non-speech segments, such as beeps, music and impacts.

    `log_odds` is the output of `SpeechDetector.compute_log_odds` for `samples`.
    """
    blocks, blocks_per_step = _split_into_blocks(samples, rate), DETECTOR_STEP_MS // FRAME_SHIFT_MS
    if not (log_odds > 0).any():
        return samples
    # Frame i is centered on block i + 1.
    frame_indices = np.arange(len(blocks)) * blocks.shape[1] * 1000 // (rate * FRAME_SHIFT_MS) - 1
    block_log_odds = log_odds.take(frame_indices // blocks_per_step, mode="clip")
    power = _compute_block_powers(blocks)
    noise_power = np.partition(power, len(power) // 10)[len(power) // 10]
    is_high_energy = power > max(
        MIN_SOUND_SNR * noise_power, THRESHOLD_LIMITS[0] * power[block_log_odds > 0].max(initial=0)
    )
    is_non_speech, is_removed = is_high_energy & (block_log_odds < NON_SPEECH_LOG_ODDS), np.zeros(len(blocks), bool)
    if np.count_nonzero(is_non_speech) < MIN_SOUND_BLOCKS:
        return samples
    for start, end in _find_true_runs(block_log_odds < 0):
        block_indices = start + np.flatnonzero(is_non_speech[start:end])
        if len(block_indices) >= MIN_SOUND_BLOCKS:
            first, stop = block_indices[0] - blocks_per_step, block_indices[-1] + 1 + blocks_per_step
            is_removed[max(start, first) : min(end, stop)] = True
    return _select_blocks(samples, blocks, ~is_removed, include_remainder=not is_removed[-1])


def trim_low_energy_audio(samples: Floats, rate: int, margin_ms: float) -> Floats:
    """Return the samples that are within `margin_ms` of a high-energy block."""
    blocks = _split_into_blocks(samples, rate)
    if len(blocks) < SMOOTHING_BLOCKS:
        return samples
    power = np.convolve(_compute_block_powers(blocks), np.ones(SMOOTHING_BLOCKS), "same")
    noise_power = np.partition(power, len(power) // 10)[len(power) // 10]
    min_threshold, max_threshold = power.max() * np.array(THRESHOLD_LIMITS)
    is_high_energy = power >= min(max(MIN_SPEECH_SNR * noise_power, min_threshold), max_threshold)
    margin_blocks = min(round(margin_ms / FRAME_SHIFT_MS), len(blocks))
    cumulative_counts, indices = np.append(0, is_high_energy.cumsum()), np.arange(len(blocks))
    counts_at_window_end = cumulative_counts.take(indices + margin_blocks + 1, mode="clip")
    mask = counts_at_window_end > cumulative_counts.take(indices - margin_blocks, mode="clip")
    return _select_blocks(samples, blocks, mask, include_remainder=mask[-1])


def _split_into_blocks(samples: Floats, rate: int) -> Floats:
    block_length = convert_ms_to_samples(FRAME_SHIFT_MS, rate)
    return samples[: len(samples) // block_length * block_length].reshape(-1, block_length)


def _compute_block_powers(blocks: Floats) -> Floats:
    powers = np.empty(len(blocks), np.float32)
    _compute_variances(np.require(blocks, np.float32, ["C", "W"]), powers)
    return powers


@jit
def _compute_variances(blocks: Floats, variances: Floats) -> None:
    block_length = np.float32(blocks.shape[1])
    for block in range(len(blocks)):
        total = sum_of_squares = np.float32(0)
        for sample in range(blocks.shape[1]):
            total += blocks[block, sample]
        mean = total / block_length
        for sample in range(blocks.shape[1]):
            deviation = blocks[block, sample] - mean
            sum_of_squares += deviation * deviation
        variances[block] = sum_of_squares / block_length


def _select_blocks(samples: Floats, blocks: Floats, mask: Bools, include_remainder: bool) -> Floats:
    """Return the blocks in `mask`, and the last partial block if `include_remainder`.

    An all-false mask removes nothing.
    """
    if mask.all() or not mask.any():
        return samples
    return np.concatenate([blocks[mask].ravel(), samples[blocks.size if include_remainder else len(samples) :]])


def _find_true_runs(mask: Bools) -> list[list[int]]:
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
