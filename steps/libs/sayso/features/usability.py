"""Detection of audio that is empty, shorter than one frame or silent."""

from sayso.core.arrays import Floats
from sayso.features.spectral import INT16_FULL_SCALE, count_frames

MAX_SILENCE_RANGE = 4 / INT16_FULL_SCALE  # peak-to-peak; the two least significant bits of 16-bit audio


def get_unusable_reason(samples: Floats, rate: int) -> str | None:
    """Return the reason that `samples` is unusable, or None if it is usable."""
    if len(samples) == 0:
        return "empty"
    if count_frames(len(samples), rate) == 0:
        return "shorter than one frame"
    middle = len(samples) // 2
    if abs(samples[middle] - samples[middle // 2]) > MAX_SILENCE_RANGE:  # fast path: avoids two scans of `samples`
        return None
    return "silent" if samples.max() - samples.min() <= MAX_SILENCE_RANGE else None
