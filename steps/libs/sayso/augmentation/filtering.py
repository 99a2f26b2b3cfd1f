"""Overlap-add filtering of recordings of any length."""

from collections.abc import Callable

import numpy as np
import scipy  # loads scipy.fft on first use; most runs never need it

from sayso.core.arrays import Floats

BLOCKS_PER_FFT_BATCH = 4  # SciPy vectorizes a batch this size, at little more than the cost of one FFT
MAX_BLOCK_SAMPLES = 1 << 14  # longer transforms exceed the CPU cache


def apply_frequency_response(
    samples: Floats, compute_response: Callable[[int], np.ndarray], precursor_length: int, tail_length: int
) -> Floats:
    """Return `samples` filtered by the spectrum `compute_response(fft_size)`, with the same length and timing.

    The impulse response extends `precursor_length` samples before time 0 and `tail_length` samples after it.
    """
    batch_count = max(1, -(-len(samples) // (BLOCKS_PER_FFT_BATCH * MAX_BLOCK_SAMPLES)))
    block_length = -(-len(samples) // (batch_count * BLOCKS_PER_FFT_BATCH))
    fft_size = get_fast_fft_size(precursor_length + block_length + tail_length)
    spectrum, padded_blocks = compute_response(fft_size), np.zeros((BLOCKS_PER_FFT_BATCH, fft_size), np.float32)
    input_batches = np.zeros((batch_count, BLOCKS_PER_FFT_BATCH, block_length), np.float32)
    output = np.zeros(batch_count * BLOCKS_PER_FFT_BATCH * block_length + fft_size, np.float32)
    input_batches.reshape(-1)[: len(samples)] = samples
    for batch_index, blocks in enumerate(input_batches):
        padded_blocks[:, precursor_length : precursor_length + block_length] = blocks
        for block_index, filtered_block in enumerate(
            scipy.fft.irfft(scipy.fft.rfft(padded_blocks) * spectrum, fft_size), batch_index * BLOCKS_PER_FFT_BATCH
        ):
            output[block_index * block_length :][:fft_size] += filtered_block
    return output[precursor_length:][: len(samples)]


def get_fast_fft_size(length: int) -> int:
    """Return a fast FFT size >= `length`. It is a multiple of 512, so its bins include those of a 512-point FFT."""
    return 512 * scipy.fft.next_fast_len(-(-length // 512), real=True)
