"""Decoding with FFmpeg, through PyAV: mobile and browser formats, and those that libsndfile decodes incorrectly."""

from collections.abc import Iterator
from itertools import chain, groupby
from types import SimpleNamespace
from typing import Any, BinaryIO

import av
import numpy as np

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.io.audio.recording import AudioLimits, AudioReader, make_truncation_error, spool_decoded_blocks

_OPTIONS = {
    # Only self-contained formats. Playlists, concat lists and similar formats reference other files and URLs.
    "format_whitelist": "aac,aiff,amr,asf,caf,flac,matroska,mov,mp3,ogg,wav",
    "protocol_whitelist": "none",  # prevents a demuxer from opening any file or URL
    "codec_whitelist": "none",  # applies to probing, which would otherwise decode video frames
}
_FORMATS_WITH_DURATION = ("mov", "matroska")  # for other formats, FFmpeg may estimate it from the bit rate
_DURATION_TOLERANCE_SECONDS = 0.2
_AMR_FRAME_SECONDS = 0.02
_MAX_PACKET_BYTES = 1 << 24  # a packet is decoded in one call; typical packets have a few thousand bytes
_BLOCK_FRAMES = 1 << 14


def open_ffmpeg(stream: BinaryIO, name: str, limits: AudioLimits) -> AudioReader:
    """Return a reader of the first audio track in `stream`, fully decoded within `limits`. `name` is for errors."""
    stream.seek(0)
    # Hide the file name, so that FFmpeg detects the format from the content alone.
    unnamed_stream: Any = SimpleNamespace(read=stream.read, seek=stream.seek, tell=stream.tell)
    try:
        container = av.open(unnamed_stream, "r", container_options=_OPTIONS)
    except av.FFmpegError, OSError, ValueError:
        raise _make_format_error(name, "its format is unknown, or it is truncated") from None
    with container:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise _make_format_error(name, "it has no audio track with a supported codec")
        try:
            frames = _decode_frames(container, name)
            if (first_frame := next(frames, None)) is None:
                raise make_truncation_error(name, "the file ends before the first sample")
            blocks = _convert_to_float_blocks(chain([first_frame], frames), first_frame.layout, first_frame.sample_rate)
            return spool_decoded_blocks(name, first_frame.sample_rate, first_frame.layout.nb_channels, blocks, limits)
        except (av.FFmpegError, ValueError) as error:
            raise make_truncation_error(name, f"the decoder reports '{getattr(error, 'strerror', error)}'") from None


def _decode_frames(container: Any, name: str) -> Iterator[av.AudioFrame]:
    """Yield the frames of the first audio track of `container`. Raise SaysoError if it is truncated or corrupt."""
    track = container.streams.audio[0]
    track.codec_context.thread_count = 1
    if (container.format.name, track.codec_context.name) == ("caf", "alac"):
        # The last ALAC packet has no padding, but FFmpeg would trim the packet table's remainder frames from it.
        track.codec_context.options = {"flags2": "+skip_manual"}
    packet_count, failure_count, end_seconds = 0, 0, 0.0
    for packet in container.demux(track):
        packet_count += 1
        if packet.size > _MAX_PACKET_BYTES:
            raise _make_format_error(
                name, f"a packet of {packet.size:,} bytes exceeds the limit of {_MAX_PACKET_BYTES:,}"
            )
        if packet.pts is not None:
            end_seconds = max(end_seconds, float((packet.pts + (packet.duration or 0)) * track.time_base))
        try:
            yield from packet.decode()
        except av.FFmpegError:
            if track.codec_context.name.startswith("amr"):  # FFmpeg cannot decode AMR's silence (DTX) frames
                yield _make_amr_silence_frame(16000 if "wb" in track.codec_context.name else 8000)
            else:
                failure_count += 1
    if failure_count > 2 + packet_count // 100:  # tolerate a few, which are embedded tags or padding
        raise make_truncation_error(name, f"{failure_count:,} of its {packet_count:,} packets cannot be decoded")
    if (declared_seconds := _get_declared_seconds(container, track)) > end_seconds + _DURATION_TOLERANCE_SECONDS:
        raise make_truncation_error(
            name, f"its header declares {declared_seconds:.1f} s of audio, but it contains {end_seconds:.1f} s"
        )


def _get_declared_seconds(container: Any, track: Any) -> float:
    """Return the duration of `track` in seconds that `container` declares, or 0 if it has no reliable value."""
    if not container.format.name.startswith(_FORMATS_WITH_DURATION):
        return 0.0
    if track.duration:
        return float(track.duration * track.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0


def _make_amr_silence_frame(rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.zeros((1, round(_AMR_FRAME_SECONDS * rate)), np.float32), "fltp", "mono")
    frame.sample_rate = rate
    return frame


def _convert_to_float_blocks(frames: Iterator[av.AudioFrame], layout: av.AudioLayout, rate: int) -> Iterator[Floats]:
    """Yield `frames` as float32 (frames, channels) blocks with `layout` and `rate` Hz, even if their format changes."""
    for _, group in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        converter = av.AudioResampler("flt", layout, rate, _BLOCK_FRAMES)
        for frame in chain(group, [None]):
            for converted in converter.resample(frame):
                yield np.asarray(converted.to_ndarray(), np.float32).reshape(-1, layout.nb_channels)


def _make_format_error(name: str, cause: str) -> SaysoError:
    return SaysoError(
        f"{name}: cannot be read as audio: {cause}. Use WAV, FLAC, SPHERE, Ogg, MP3, WebM, m4a, MP4, AAC or AMR."
    )
