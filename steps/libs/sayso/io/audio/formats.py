"""Split a file into the containers concatenated in it, and select each one's decoder by its content.

16-bit WAV is read directly. libsndfile and FFmpeg are imported only when a file needs them.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.io.audio.framing import exclude_id3_tags, find_mp3_end, find_ogg_end, patch_flac_length, patch_ogg_pages
from sayso.io.audio.headers import Header, parse_header
from sayso.io.audio.payload import correct_sizes, locate_payload
from sayso.io.audio.recording import (
    AudioLimits,
    AudioReader,
    RawAudioReader,
    check_sample_rate_range,
    make_truncation_error,
    spool_decoded_blocks,
)
from sayso.io.audio.signatures import SIGNATURES, detect_container, skip_id3v2
from sayso.io.audio.splicing import AudioFile, Extent, SplicedStream, apply_patches

_PCM_FORMAT_TAG = 1  # WAV format tag
# GSM, whose padding byte libsndfile decodes as a burst of noise, and MPEG, whose length it only estimates.
_FFMPEG_FORMAT_TAGS = (0x31, 0x50, 0x55)
_CANONICAL_WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
_MAX_CONTAINERS = 30_000  # ten minutes of 20 ms buffers


class _Container(NamedTuple):
    end: int  # file offset
    extents: list[Extent] | None  # the bytes to decode; None for the unmodified file
    # Given an unrecognized format, libsndfile looks for a Macintosh resource fork in other files.
    use_sndfile: bool = False
    pcm16_format: tuple[int, int] | None = None  # rate and channels, if the extents are raw samples


def open_recording(stream: BinaryIO, name: str, limits: AudioLimits) -> AudioReader:
    """Return a reader of the audio file in `stream`. `limits` apply to audio that must be fully decoded.

    `stream` is closed, either before this function returns or with the reader.
    """
    with ExitStack() as stack:
        stack.enter_context(stream)
        file = AudioFile(stream, name)
        if not file.size:
            raise SaysoError(f"{name}: the audio file is empty (0 bytes). Record or copy it again.")
        container = _parse_canonical_wav(file) or _parse_container(file, 0)
        recording = _open_container(file, container, limits)
        if container.end < file.size:
            with closing(recording):
                blocks = chain(recording.iterate_blocks(), _decode_remainder(file, container.end, recording, limits))
                return spool_decoded_blocks(name, recording.sample_rate, recording.channel_count, blocks, limits)
        recording.source_stream = stream
        stack.pop_all()
        return recording


def _decode_remainder(file: AudioFile, offset: int, first: AudioReader, limits: AudioLimits) -> Iterator[Floats]:
    """Yield the samples of the containers from offset on, which must have the rate and channels of the first."""
    for _ in range(_MAX_CONTAINERS - 1):
        container = _parse_container(file, offset)
        with closing(_open_container(file, container, limits)) as recording:
            if (recording.sample_rate, recording.channel_count) != (first.sample_rate, first.channel_count):
                raise SaysoError(
                    f"{file.name}: it concatenates recordings of different formats: rate {first.sample_rate} Hz and "
                    f"channel count {first.channel_count} at byte 0, but {recording.sample_rate} Hz and "
                    f"{recording.channel_count} at byte {offset:,}. "
                    "Save them as separate files, or convert them to one format."
                )
            yield from recording.iterate_blocks()
        if (offset := container.end) >= file.size:
            return
    raise SaysoError(f"{file.name}: it concatenates over {_MAX_CONTAINERS:,} recordings. Save it with one header.")


def _parse_canonical_wav(file: AudioFile) -> _Container | None:
    """Return the container of a 16-bit WAV file with a 44-byte header and exact sizes, or None for any other file.

    Most corpora consist of such files, and `_parse_container` takes longer than reading a short one.
    """
    if len(header := file.read_at(0, _CANONICAL_WAV_HEADER.size)) < _CANONICAL_WAV_HEADER.size:
        return None
    fields, data_bytes = _CANONICAL_WAV_HEADER.unpack(header), file.size - len(header)
    channel_count, rate = fields[5:7]
    wav_format = (_PCM_FORMAT_TAG, channel_count, rate, 2 * channel_count * rate, 2 * channel_count, 16)
    if not channel_count or fields != (b"RIFF", file.size - 8, b"WAVEfmt ", 16, *wav_format, b"data", data_bytes):
        return None
    return _Container(file.size, [range(len(header), file.size)], pcm16_format=(rate, channel_count))


def _parse_container(file: AudioFile, offset: int) -> _Container:
    """Return the container that starts at offset, after any ID3v2 tag."""
    start = skip_id3v2(file, offset)
    if not (container := detect_container(file, start)):
        end = find_mp3_end(file, offset)
        if end is None and file.read_at(start, 2) >= b"\xff\xe0":  # the sync word of MP3 and raw AAC
            return _Container(file.size, exclude_id3_tags(file, start))
        use_sndfile = end is not None or file.read_at(offset, 4) == b"dns."  # little-endian AU
        return _patch_container(file, range(offset, end or file.size), {}, use_sndfile)
    if header := parse_header(file, start, container):
        return _correct_container(file, start, container, header)
    if container == "ogg":
        end = find_ogg_end(file, start)
        patches = patch_ogg_pages(file, start, end)
        return _patch_container(file, range(start, end), patches or {}, use_sndfile=patches is not None)
    end = file.find_pattern(SIGNATURES[container], start + 1, file.size)
    patches = patch_flac_length(file, start, end) if container == "flac" else {}
    return _patch_container(file, range(start, end), patches, use_sndfile=container == "flac")


def _patch_container(file: AudioFile, source: range, patches: dict[int, bytes], use_sndfile: bool) -> _Container:
    is_unmodified = source == range(file.size) and not patches
    return _Container(source.stop, None if is_unmodified else apply_patches(source, patches), use_sndfile)


def _correct_container(file: AudioFile, start: int, container: str, header: Header) -> _Container:
    """Return the container with this header, with corrected size fields."""
    payload, end = locate_payload(file, start, container, header)
    use_sndfile = container != "caf" or not any(payload)  # FFmpeg rejects a header with no samples
    if container == "wav":
        if len(header.wav_format) < 16:
            raise make_truncation_error(file.name, "its WAV header is incomplete")
        encoding, channel_count, rate, _, frame_bytes, bits = struct.unpack("<HHIIHH", header.wav_format)
        if encoding == _PCM_FORMAT_TAG and bits == 16 and frame_bytes == 2 * channel_count > 0:
            return _Container(end, [*payload], pcm16_format=(rate, channel_count))
        use_sndfile = encoding not in _FFMPEG_FORMAT_TAGS
    return _Container(end, correct_sizes(start, header, payload, end), use_sndfile)


def _open_container(file: AudioFile, container: _Container, limits: AudioLimits) -> AudioReader:
    stream: Any = file.stream if container.extents is None else SplicedStream(file, container.extents)
    if container.pcm16_format:
        rate, channel_count = container.pcm16_format
        check_sample_rate_range(file.name, rate)
        return RawAudioReader(
            file.name, rate, channel_count, stream.seek(0, io.SEEK_END) // (2 * channel_count), stream
        )
    if container.use_sndfile:
        from sayso.io.audio.sndfile import open_sndfile

        if recording := open_sndfile(stream, file.name, limits):
            return recording
    from sayso.io.audio.ffmpeg import open_ffmpeg

    return open_ffmpeg(stream, file.name, limits)
