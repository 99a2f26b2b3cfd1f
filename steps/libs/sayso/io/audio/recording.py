"""The decoder-independent interface to an open recording, and the limits on its size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError

SAMPLE_RATE_RANGE = range(1000, 768_001)  # Hz
BLOCK_SAMPLES = 1 << 20  # per read, so that memory is bounded by the actual data, not by the header
_PCM16_SCALE = np.float32(1 / 32768)
_MAX_IN_MEMORY_BYTES = 1 << 25  # decoded audio beyond this is spooled to an unnamed temporary file


class AudioLimits(NamedTuple):
    max_seconds: float = 4 * 3600.0
    max_sample_count: int = 1 << 31  # total over all channels
    max_piped_bytes: int = 1 << 30  # non-seekable input is fully buffered in memory

    def check_length(self, name: object, frame_count: int, rate: int, channel_count: int) -> None:
        """Raise SaysoError if `frame_count` frames at `rate` Hz exceed `max_seconds` or `max_sample_count`."""
        if frame_count > self.max_seconds * rate:
            raise SaysoError(
                f"{name}: {math.ceil(frame_count / rate):,} s of audio exceeds the limit of {self.max_seconds:,.0f} s. "
                "Extract a shorter segment."
            )
        if frame_count * channel_count > self.max_sample_count:
            raise SaysoError(
                f"{name}: {frame_count / rate:,.0f} s at {rate:,} Hz in {channel_count} channels exceeds the limit of "
                f"{self.max_sample_count:,} samples. Extract a shorter segment, or convert it to mono at 16 kHz."
            )

    def check_piped_size(self, name: str, byte_count: int) -> None:
        if byte_count > self.max_piped_bytes:
            raise SaysoError(
                f"{name}: streamed audio exceeds the limit of {self.max_piped_bytes:,} bytes. Save it as a WAV file."
            )


class AudioReader(ABC):
    name: str
    sample_rate: int
    channel_count: int
    frame_count: int
    source_stream: IO[bytes] | None = None  # closed with the recording

    @abstractmethod
    def read(self, start_frame: int, end_frame: int) -> Floats:
        """Return frames `start_frame` to `end_frame` (exclusive) as (frames, channels) float32 in [-1, 1]."""

    @abstractmethod
    def iterate_blocks(self) -> Iterator[Floats]:
        """Yield all samples as (frames, channels) float32 blocks, with no scaling of floats beyond [-1, 1]."""

    def close(self) -> None:
        if self.source_stream:
            self.source_stream.close()


@dataclass
class RawAudioReader(AudioReader):
    """Interleaved 16-bit or float samples in a stream."""

    name: str
    sample_rate: int
    channel_count: int
    frame_count: int
    stream: IO[bytes]
    is_float: bool = False

    def read(self, start_frame: int, end_frame: int) -> Floats:
        samples = self._read_unscaled(start_frame, end_frame)
        return scale_to_unit_range(samples, self.name) if self.is_float else samples

    def iterate_blocks(self) -> Iterator[Floats]:
        block_frames = BLOCK_SAMPLES // self.channel_count
        for start_frame in range(0, self.frame_count, block_frames):
            yield self._read_unscaled(start_frame, min(start_frame + block_frames, self.frame_count))

    def _read_unscaled(self, start_frame: int, end_frame: int) -> Floats:
        frame_bytes = (4 if self.is_float else 2) * self.channel_count
        self.stream.seek(start_frame * frame_bytes)
        data = self.stream.read((end_frame - start_frame) * frame_bytes)
        if len(data) < (end_frame - start_frame) * frame_bytes:
            raise make_truncation_error(self.name, "its size decreased during the read")
        if self.is_float:
            return np.frombuffer(data, np.float32).reshape(-1, self.channel_count).copy()
        samples = np.frombuffer(data, "<i2").astype(np.float32)
        samples *= _PCM16_SCALE
        return samples.reshape(-1, self.channel_count)

    def close(self) -> None:
        self.stream.close()
        super().close()


def spool_decoded_blocks(
    name: str, rate: int, channel_count: int, blocks: Iterable[Floats], limits: AudioLimits
) -> AudioReader:
    """Return a reader of a spooled copy of `blocks`, for audio that declares no length or is not seekable.

    Raise SaysoError as soon as the decoded audio exceeds `limits`.
    """
    from tempfile import SpooledTemporaryFile

    check_sample_rate_range(name, rate)
    stream, frame_count = SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES), 0  # noqa: SIM115
    try:
        for block in blocks:
            frame_count += len(block)
            limits.check_length(name, frame_count, rate, channel_count)
            stream.write(block.tobytes())
    except BaseException:
        stream.close()
        raise
    return RawAudioReader(name, rate, channel_count, frame_count, stream, is_float=True)


def scale_to_unit_range(samples: Floats, name: object) -> Floats:
    """Scale `samples` in place to [-1, 1] and return them. Floats may have any scale, so clipping would distort."""
    peak = np.maximum(samples.max(initial=0), -samples.min(initial=0))
    if not np.isfinite(peak):
        raise SaysoError(f"{name}: some samples are NaN or infinite. Export the recording again.")
    if peak > 1:
        samples /= peak
    return samples


def check_sample_rate_range(name: str, rate: int) -> None:
    if rate not in SAMPLE_RATE_RANGE:
        raise SaysoError(
            f"{name}: the sample rate must be in the range {SAMPLE_RATE_RANGE[0]} to {SAMPLE_RATE_RANGE[-1]} Hz, got "
            f"{rate} Hz."
        )


def make_truncation_error(name: str, cause: str) -> SaysoError:
    return SaysoError(f"{name}: the recording is truncated or corrupt: {cause}. Copy or record it again.")


def check_payload_size(name: str, declared_bytes: int, actual_bytes: int) -> None:
    if declared_bytes > actual_bytes:
        raise make_truncation_error(
            name, f"its header declares {declared_bytes:,} bytes of audio, but it contains {max(actual_bytes, 0):,}"
        )
