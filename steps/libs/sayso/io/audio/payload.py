"""Locate the samples in a container whose size fields may be wrong.

The data size is trusted if only metadata, non-audio bytes or another file follow it. Otherwise the samples extend to
the trailing metadata, the next header or the end of the file, and the size fields only decide whether it is truncated.
"""

import re
import struct
import zlib

from sayso.io.audio.headers import ChunkSyntax, Header
from sayso.io.audio.recording import check_payload_size, make_truncation_error
from sayso.io.audio.signatures import ID3V1_BYTES, ID3V2, SIGNATURES, detect_container, skip_id3v2
from sayso.io.audio.splicing import AudioFile, Extent, apply_patches

_METADATA = re.compile(
    rb"LIST|list|id3 |ID3[ \2-\4]|cue |bext|iXML|_PMX|smpl|JUNK|PEAK|COMM|ANNO|NAME|MARK|pakt|info|APETAGEX|TAG"
)
# Padding is zeros, erased flash memory or ASCII text.
_NOT_PADDING = (re.compile(rb"[^\0]"), re.compile(rb"[^\xff]"), re.compile(rb"[^\t\r\n -~]"))
_MAX_PROBE_BYTES = 1 << 16  # examined to classify the bytes after a complete container
_UNCOMPRESSED_FORMAT_TAGS = (1, 3, 6, 7, 0xFFFE)  # WAV: PCM, float, A-law, mu-law, extensible
_MAX_TRAILER_BYTES = 1 << 14  # searched for metadata; an ID3v2 tag is found at any distance
_MAX_TRAILER_ENTRIES = 64  # chunks and tags; bounds the parsing time of a corrupt file
_MIN_AUDIO_BYTES = 8  # fewer after the declared end are padding
_MIN_APPENDED_BYTES = 1024  # fewer after metadata or a complete container are not samples
_SIZE_LIMITS = (10**9, 1 << 30, 2 * 10**9, 4 * 10**9, 1 << 32)
_HEADER_LENGTHS = (8, 36, 44)  # of a chunk, and of a canonical WAV file without and with its RIFF chunk header
_MIN_PAYLOAD_TO_ERROR_RATIO = 20


def is_placeholder(size: int) -> bool:
    """Return whether size, in bytes, is what a writer that cannot seek leaves: 0, or a value near a round limit."""
    if size == 0 or 0x7F000000 <= size <= 0x80010000 or size >= 1 << 62:  # sox rounds 2 GiB down by up to 16 MiB
        return True
    return any(abs(size - limit) <= 1 << 16 for limit in _SIZE_LIMITS)


def locate_payload(file: AudioFile, start: int, container: str, header: Header) -> tuple[list[range], int]:
    """Return the ranges of file offsets that hold samples, and the end offset of the container at start."""
    offset, declared_end = header.payload_offset, header.data_size.end
    if offset > file.size:
        raise make_truncation_error(file.name, "the file ends before the first sample")
    padded_end = declared_end + -header.data_size.value % (header.syntax.alignment if header.syntax else 1)
    trailer_offsets = dict.fromkeys((padded_end, declared_end))  # some writers omit the pad byte
    if offset <= declared_end <= file.size:  # a well-formed file is not scanned: its content may match a signature
        for trailer_offset in trailer_offsets:
            if _skip_metadata(file, header.syntax, trailer_offset, file.size) == (file.size, []):
                return [range(offset, declared_end)], file.size
    end = file.find_pattern(SIGNATURES[container], offset, file.size)
    if offset <= declared_end <= end:
        for trailer_offset in trailer_offsets:
            if trailer := _parse_trailer(file, header, trailer_offset, end):
                return [range(offset, declared_end), *trailer[0]], trailer[1]
    if _is_final_header(file, start, header, end):
        return [range(offset, _find_trailer(file, header, end))], file.size
    payload_end = _find_trailer(file, header, end)
    _check_complete(file, start, header, payload_end, end)
    return [range(offset, payload_end)], end


def correct_sizes(start: int, header: Header, payload: list[range], end: int) -> list[Extent]:
    """Return the extents of the container from `start` to `end`, with the sizes in `header` set to match `payload`."""
    payload_end = header.payload_offset + sum(map(len, payload))
    # AIFF and CAF may describe their samples in a chunk that follows them. A SPHERE decoder would read it as audio.
    trailer = range(payload[-1].stop, end if header.syntax and not header.wav_format else payload[-1].stop)
    patches = {}
    for field, field_end in ((header.data_size, payload_end), (header.container_size, payload_end + len(trailer))):
        if field and field.offset is not None:
            max_size = 256 ** struct.calcsize(field.format) - 1
            patches[field.offset] = struct.pack(field.format, min(field_end - field.origin, max_size))
    return [*apply_patches(range(start, header.payload_offset), patches), *payload, trailer]


def _parse_trailer(file: AudioFile, header: Header, offset: int, end: int) -> tuple[list[range], int] | None:
    """Return the further samples after the data chunk and the container's end, or None if offset is within audio."""
    metadata_end, payload = _skip_metadata(file, header.syntax, offset, end)
    if metadata_end >= end or detect_container(file, metadata_end):
        return payload, min(metadata_end, end)
    container_end = header.container_size.end if header.container_size else 0
    is_complete = offset > header.payload_offset and (not container_end or abs(container_end - metadata_end) <= 1)
    if is_complete and _is_non_audio(file, header, metadata_end, end):
        return payload, end
    prefix = file.read_at(offset, 8)
    if _METADATA.match(prefix) and (metadata_end > offset or not prefix.startswith(b"TAG")):
        is_appended = metadata_end >= max(container_end, offset + 1) and end - metadata_end >= _MIN_APPENDED_BYTES
        if is_appended and not _is_padding(file, metadata_end, end):
            payload.append(range(metadata_end, _find_trailer(file, header, end)))
        return payload, end
    may_be_silence = metadata_end == offset and (container_end == end or offset == header.payload_offset)
    if end - metadata_end < _MIN_AUDIO_BYTES or (not may_be_silence and _is_padding(file, metadata_end, end)):
        return payload, end
    return None


def _is_non_audio(file: AudioFile, header: Header, start: int, end: int) -> bool:
    """Return whether range(start, end), after a complete container, is not samples that a stale header omits.

    That is so if it is very short, UTF-8 text, or incompressible (such as an image) while the samples are compressible.
    """
    if end - start < _MIN_APPENDED_BYTES:
        return end - start not in _HEADER_LENGTHS
    probe = file.read_at(start, min(end - start, _MAX_PROBE_BYTES))
    if len(probe) == end - start and not re.search("[\0\ufffd]", probe.decode(errors="replace")):
        return True
    if header.wav_format and int.from_bytes(header.wav_format[:2], "little") not in _UNCOMPRESSED_FORMAT_TAGS:
        return False
    samples = file.read_at(header.payload_offset, min(header.data_size.end - header.payload_offset, len(probe)))
    return len(zlib.compress(probe)) >= len(probe) and len(zlib.compress(samples)) < len(samples)


def _is_padding(file: AudioFile, start: int, end: int) -> bool:
    return any(file.find_pattern(pattern, start, end) == end for pattern in _NOT_PADDING)


def _skip_metadata(file: AudioFile, syntax: ChunkSyntax | None, offset: int, end: int) -> tuple[int, list[range]]:
    """Return the offset after the consecutive tags and chunks at offset, and the bodies of the data chunks there."""
    payload = []
    for _ in range(_MAX_TRAILER_ENTRIES):
        if offset >= end or detect_container(file, offset):
            break
        prefix = file.read_at(offset, 16)
        if ID3V2.match(prefix):
            offset = skip_id3v2(file, offset)
        elif prefix.startswith(b"APETAGEX"):
            offset += 32 + int.from_bytes(prefix[12:], "little")
        elif prefix.startswith(b"TAG") and offset + ID3V1_BYTES == end:
            offset = end
        elif syntax and (chunk := syntax.read_metadata_chunk(file, offset, end)):
            if chunk.id == b"data":
                payload.append(range(chunk.body_offset, chunk.size.end))
            offset = chunk.size.end if file.read_at(chunk.size.end, 1).strip(b"\0") else chunk.next_offset
        else:
            break
    return offset, payload


def _find_trailer(file: AudioFile, header: Header, end: int) -> int:
    """Return the offset of the metadata that extends to end, or end if there is none."""
    offset = max(header.payload_offset, file.find_pattern(ID3V2, header.payload_offset, end) - _MAX_TRAILER_BYTES)
    for _ in range(_MAX_TRAILER_ENTRIES):
        if (offset := file.find_pattern(_METADATA, offset, end)) >= end:
            break
        metadata_end, _ = _skip_metadata(file, header.syntax, offset, end)
        if metadata_end > offset and abs(end - metadata_end) < _MIN_AUDIO_BYTES:
            return offset
        offset = max(metadata_end, offset + 1)
    return end


def _is_final_header(file: AudioFile, start: int, header: Header, offset: int) -> bool:
    """Return whether only a corrected header remains at offset: a writer's seek back has no effect on a pipe."""
    is_provisional = is_placeholder(header.data_size.value) or header.data_size.end <= header.payload_offset
    return is_provisional and file.size - offset == header.payload_offset - start


def _check_complete(file: AudioFile, start: int, header: Header, payload_end: int, end: int) -> None:
    """Raise SaysoError if a size field exceeds the available data, and no size field accounts for the file."""
    payload_bytes, header_bytes = payload_end - header.payload_offset, header.payload_offset - start
    # A size that counts the header too is indistinguishable from a truncation by exactly that length.
    errors = (*_HEADER_LENGTHS, header_bytes, header_bytes - 8) if header.data_size.offset is not None else ()
    tolerated = {0, *(error for error in errors if error * _MIN_PAYLOAD_TO_ERROR_RATIO <= payload_bytes)}
    excesses = [
        field.end - actual_end
        for field, actual_end in ((header.data_size, payload_end), (header.container_size, end))
        if field and not is_placeholder(field.value)
    ]
    if tolerated.isdisjoint(excesses):
        for excess in excesses:
            check_payload_size(file.name, payload_bytes + excess, payload_bytes)
