"""Reading of mono audio at a requested sample rate, from files, commands, and segments of either."""

import io
import math
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import BinaryIO, NamedTuple

import numpy as np

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.io.atomic import PathLike, write_atomically
from sayso.io.audio.formats import open_recording
from sayso.io.audio.recording import AudioLimits, AudioReader
from sayso.io.streams import open_command_stdout, open_file, read_bounded_bytes

AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".w64", ".flac", ".sph", ".aif", ".aiff", ".aifc", ".au", ".caf"),
    *(".mp3", ".ogg", ".oga", ".opus", ".spx", ".wma", ".aac", ".amr", ".awb"),
    *(".m4a", ".mp4", ".mov", ".3gp", ".3gpp", ".3ga", ".webm", ".weba", ".mka", ".mkv"),
)
CORPUS_LIMITS = AudioLimits()
MAX_OVERSHOOT_SECONDS = 0.5  # by which a segment's end may exceed its recording's, as in Kaldi's extract-segments
READ_AHEAD_BYTES = 1 << 19  # per file; the kernel extends the read-ahead automatically
MIN_DOWNMIX_ENERGY_RATIO = 0.25  # energy of the channels' sum / total energy; 1 for uncorrelated channels


@dataclass(frozen=True)
class AudioSource:
    path_or_command: str
    is_command: bool = False  # path_or_command is executed only if this is true
    start_seconds: float = 0.0
    end_seconds: float | None = None
    channel: int | None = None  # from the segments file; overrides the system's channel setting
    byte_offset: int | None = None  # within a Kaldi archive of WAV files

    def __str__(self) -> str:
        if self.is_command:
            return f"{self.path_or_command} |"
        return str(self.path_or_command) if self.byte_offset is None else f"{self.path_or_command}:{self.byte_offset}"


class Audio(NamedTuple):
    samples: Floats  # float32, mono, in [-1, 1]
    sample_rate: int
    native_sample_rate: int


def read_audio(
    source: AudioSource | PathLike,
    rate: int | None = None,
    channel: int | None = None,
    limits: AudioLimits = CORPUS_LIMITS,
) -> Audio:
    """Return the mono audio of `source`, resampled to `rate` Hz unless that is None. A plain path is never executed.

    `channel` is a zero-based index. If it is None, the channels are averaged.
    """
    if not isinstance(source, AudioSource):
        source = AudioSource(os.fspath(source))
    with closing(_open_source(source, limits)) as recording:
        return _extract_segment(recording, source, rate, channel, limits)


def read_audio_stream(stream: BinaryIO, name: str, rate: int | None, channel: int | None, limits: AudioLimits) -> Audio:
    """Return the mono audio in `stream` from its current offset, as `read_audio` does. Leave `stream` open."""
    with closing(open_recording(_buffer_stream(stream, name, limits), name, limits)) as recording:
        return _extract_segment(recording, AudioSource(name), rate, channel, limits)


def read_audio_sources(
    sources: Iterable[AudioSource],
    rate: int | None = None,
    channel: int | None = None,
    limits: AudioLimits = CORPUS_LIMITS,
) -> Iterator[Audio | SaysoError]:
    """Yield the Audio or the SaysoError of each of `sources`.

    Consecutive segments of a recording open its file, or run its command, only once.
    """
    for _, group in groupby(sources, lambda source: (source.path_or_command, source.is_command, source.byte_offset)):
        segments = list(group)
        try:
            recording = _open_source(segments[0], limits)
        except SaysoError as error:
            yield from [error] * len(segments)
            continue
        with closing(recording):
            for segment in segments:
                try:
                    yield _extract_segment(recording, segment, rate, channel, limits)
                except SaysoError as error:
                    yield error


def prefetch_sources(sources: Iterable[AudioSource]) -> None:
    """Request asynchronous read-ahead of the files of `sources`, so that their disk latencies overlap."""
    if sys.platform != "linux":
        return
    paths = dict.fromkeys(
        source.path_or_command for source in sources if not (source.is_command or source.start_seconds)
    )
    for path in filter(os.path.isfile, paths):  # opening a named pipe would consume its data
        with suppress(OSError), open(path, "rb", buffering=0) as stream:
            if _is_cached(stream.fileno()):
                return  # assume that the remaining files are cached too
            os.posix_fadvise(stream.fileno(), 0, READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED)


def read_sample_rate(source: AudioSource) -> int:
    with closing(_open_source(source)) as recording:
        return recording.sample_rate


def read_duration(source: AudioSource) -> float:
    """Return the duration of `source` in seconds."""
    if source.end_seconds is not None:
        return source.end_seconds - source.start_seconds
    with closing(_open_source(source)) as recording:
        return recording.frame_count / recording.sample_rate - source.start_seconds


def resample_audio(samples: Floats, from_rate: float, to_rate: float) -> Floats:
    if from_rate == to_rate or not len(samples):
        return samples
    import soxr

    return soxr.resample(samples, from_rate, to_rate)


def write_wav(path: PathLike, samples: Floats, rate: int) -> None:
    """Write mono `samples` in [-1, 1] to `path` atomically, as 16-bit PCM at `rate` Hz."""
    data = np.rint(samples * 32768.0).clip(-32768, 32767).astype("<i2").tobytes()
    with write_atomically(path) as stream:
        stream.write(struct.pack("<4sI4s", b"RIFF", 36 + len(data), b"WAVE"))
        stream.write(struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, 2 * rate, 2, 16))
        stream.write(struct.pack("<4sI", b"data", len(data)) + data)


def _is_cached(descriptor: int) -> bool:
    try:
        return os.preadv(descriptor, [bytearray(1)], 0, os.RWF_NOWAIT) > 0
    except OSError, AttributeError, NotImplementedError:  # the read would block, or RWF_NOWAIT is unsupported
        return False


def _open_source(source: AudioSource, limits: AudioLimits = CORPUS_LIMITS) -> AudioReader:
    if source.start_seconds or source.end_seconds is not None:  # max_seconds limits the segment, not its recording
        limits = limits._replace(max_seconds=math.inf)
    return open_recording(_open_seekable_stream(source, limits), str(source), limits)


def _open_seekable_stream(source: AudioSource, limits: AudioLimits) -> BinaryIO:
    """Return a seekable stream that contains the audio file of `source`."""
    if source.is_command:
        with open_command_stdout(source.path_or_command) as output:
            return _buffer_stream(output, str(source), limits)
    stream: BinaryIO = open_file(source.path_or_command, buffering=0)
    if stream.seekable() and source.byte_offset is None:
        return stream
    with stream:
        if source.byte_offset is None or not stream.seekable():
            return _buffer_stream(stream, str(source), limits)
        stream.seek(source.byte_offset)
        header = stream.read(8)
        if not header.startswith(b"RIFF"):
            raise SaysoError(f"{source}: no WAV file starts at this offset. Regenerate the archive and its wav.scp.")
        return io.BytesIO(header + read_bounded_bytes(stream, int.from_bytes(header[4:], "little")))


def _buffer_stream(stream: BinaryIO, name: str, limits: AudioLimits) -> BinaryIO:
    """Return an in-memory copy of the remainder of `stream`, which may not exceed `limits.max_piped_bytes`."""
    buffer = io.BytesIO()
    while chunk := stream.read(1 << 20):
        buffer.write(chunk)
        limits.check_piped_size(name, buffer.tell())
    return buffer


def _extract_segment(
    recording: AudioReader, source: AudioSource, rate: int | None, channel: int | None, limits: AudioLimits
) -> Audio:
    """Return the segment of `recording` that `source` specifies, as mono audio at `rate` Hz."""
    native_rate, duration_seconds = recording.sample_rate, recording.frame_count / recording.sample_rate
    end_seconds = duration_seconds if source.end_seconds is None else source.end_seconds
    if (
        source.start_seconds and source.start_seconds >= duration_seconds
    ) or end_seconds > duration_seconds + MAX_OVERSHOOT_SECONDS:
        raise SaysoError(
            f"{source}: the segment from {source.start_seconds:g} to {end_seconds:g} s exceeds the recording's "
            "duration of "
            f"{duration_seconds:g} s. Correct its times in the segments file."
        )
    if source.channel is not None:
        channel = source.channel
        _check_channel(channel, recording.channel_count, source)
    start_frame, end_frame = (
        round(source.start_seconds * native_rate),
        min(round(end_seconds * native_rate), recording.frame_count),
    )
    limits.check_length(source, end_frame - start_frame, native_rate, recording.channel_count)
    return convert_to_mono(recording.read(start_frame, end_frame), native_rate, rate, channel, source)


def convert_to_mono(frames: Floats, native_rate: int, rate: int | None, channel: int | None, source: object) -> Audio:
    """Return float32 `frames` of shape (frames, channels) as mono Audio at `rate` Hz. `source` is for errors."""
    if frames.shape[1] == 1:
        samples = frames[:, 0]
    elif channel is None:
        samples = _downmix_channels(frames)
    else:
        _check_channel(channel, frames.shape[1], source)
        samples = frames[:, channel].copy()
    if rate is None or rate == native_rate:
        return Audio(samples, native_rate, native_rate)
    return Audio(resample_audio(samples, native_rate, rate).clip(-1, 1), rate, native_rate)


def _check_channel(channel: int, channel_count: int, source: object) -> None:
    if not 0 <= channel < channel_count:
        raise SaysoError(f"{source}: channel must be in the range 0 to {channel_count - 1}, got {channel}.")


def _downmix_channels(frames: Floats) -> Floats:
    """Return the mean of the channels of `frames`, or the highest-energy channel if opposite polarities cancel."""
    channel_count = frames.shape[1]
    mean, energies = (
        frames @ np.full(channel_count, 1 / channel_count, np.float32),
        np.einsum("fc,fc->c", frames, frames),
    )
    if channel_count**2 * (mean @ mean) < MIN_DOWNMIX_ENERGY_RATIO * energies.sum():
        return frames[:, energies.argmax()].copy()
    return mean
