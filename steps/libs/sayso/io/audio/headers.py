"""Headers of the containers that declare their size: WAV, RIFX, RF64, Wave64, AIFF, CAF, AU and SPHERE."""

import re
import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from sayso.core.errors import SaysoError
from sayso.io.audio.recording import make_truncation_error
from sayso.io.audio.splicing import AudioFile

_MAX_CHUNKS = 1000
_CHUNK_ID = re.compile(rb"\w[\w ]{3}")


class SizeField(NamedTuple):
    origin: int  # the file offset from which the size counts
    value: int  # bytes
    offset: int | None = None  # of the field; None if it is text
    format: str = ""  # for struct

    @property
    def end(self) -> int:
        return self.origin + self.value


class Chunk(NamedTuple):
    id: bytes
    body_offset: int
    size: SizeField
    next_offset: int


class ChunkSyntax(NamedTuple):
    size_format: str
    alignment: int = 2
    id_bytes: int = 4
    size_includes_header: bool = False

    def read_chunk(self, file: AudioFile, offset: int) -> Chunk | None:
        """Return the chunk whose header is at offset, or None if the file ends within that header."""
        body_offset = offset + self.id_bytes + struct.calcsize(self.size_format)
        if body_offset > file.size:
            return None
        origin = offset if self.size_includes_header else body_offset
        size = _read_size(file, offset + self.id_bytes, self.size_format, origin)
        next_offset = max(body_offset, size.end + -size.value % self.alignment)
        return Chunk(file.read_at(offset, 4), body_offset, size, next_offset)

    def read_metadata_chunk(self, file: AudioFile, offset: int, end: int) -> Chunk | None:
        """Return the chunk at offset if its body extends exactly to end, or lies before end and its id is text."""
        if not (chunk := self.read_chunk(file, offset)) or chunk.size.end > end:
            return None
        return chunk if _CHUNK_ID.fullmatch(chunk.id) or chunk.body_offset < chunk.size.end == end else None

    def iterate_chunks(self, file: AudioFile, offset: int) -> Iterator[Chunk]:
        while chunk := self.read_chunk(file, offset):
            yield chunk
            offset = chunk.next_offset


class Header(NamedTuple):
    payload_offset: int  # of the first sample
    data_size: SizeField
    container_size: SizeField | None = None
    syntax: ChunkSyntax | None = None
    wav_format: bytes = b""  # the first 16 bytes of a little-endian WAV file's fmt chunk


def parse_header(file: AudioFile, start: int, container: str) -> Header | None:
    """Return the header at offset start, or None if this container does not declare the size of its audio."""
    match container:
        case "wav":
            return _parse_chunks(file, start, ChunkSyntax("<I"), 12)
        case "rifx":
            return _parse_chunks(file, start, ChunkSyntax(">I"), 12)._replace(wav_format=b"")
        case "w64":
            return _parse_chunks(file, start, ChunkSyntax("<Q", 8, 16, size_includes_header=True), 40)
        case "rf64":  # the ds64 chunk has the sizes
            header = _parse_chunks(file, start, ChunkSyntax("<I"), 12)
            return header._replace(
                container_size=_read_size(file, start + 20, "<Q", start + 8),
                data_size=_read_size(file, start + 28, "<Q", header.payload_offset),
            )
        case "aiff":  # the samples follow an offset and a block size
            header = _parse_chunks(file, start, ChunkSyntax(">I"), 12, b"SSND")
            return header._replace(payload_offset=header.payload_offset + 8)
        case "caf":  # the samples follow an edit count
            header = _parse_chunks(file, start, ChunkSyntax(">Q", 1), 8)
            return header._replace(payload_offset=header.payload_offset + 4, container_size=None)
        case "au":
            payload_offset = start + max(24, _read_size(file, start + 4, ">I", start).value)
            return Header(payload_offset, _read_size(file, start + 8, ">I", payload_offset))
        case "sphere":
            return _parse_sphere(file, start)
    return None


def _read_size(file: AudioFile, offset: int, size_format: str, origin: int) -> SizeField:
    byte_count = struct.calcsize(size_format)
    (value,) = struct.unpack(size_format, file.read_at(offset, byte_count).ljust(byte_count, b"\0"))
    return SizeField(origin, value, offset, size_format)


def _parse_chunks(
    file: AudioFile, start: int, syntax: ChunkSyntax, prefix_bytes: int, data_id: bytes = b"data"
) -> Header:
    """Return the header of a container whose first chunk is prefix_bytes after start."""
    container, wav_format = syntax.read_chunk(file, start), b""
    for chunk in islice(syntax.iterate_chunks(file, start + prefix_bytes), _MAX_CHUNKS):
        if chunk.id == b"fmt ":
            wav_format = file.read_at(chunk.body_offset, min(chunk.size.value, 16))
        elif chunk.id == data_id and container:
            return Header(chunk.body_offset, chunk.size, container.size, syntax, wav_format)
    raise make_truncation_error(file.name, "the file ends before the first sample")


def _parse_sphere(file: AudioFile, start: int) -> Header:
    size_text = file.read_at(start + 8, 8).strip()
    header_size = int(size_text) if size_text.isdigit() else 1024
    text = file.read_at(start, header_size).partition(b"end_head")[0]
    if b"shorten" in text:
        import shlex

        raise SaysoError(
            f"{file.name}: this SPHERE file is compressed with shorten, which only sph2pipe reads. "
            f"In wav.scp, write: <id> sph2pipe -f wav -p {shlex.quote(file.name)} |"
        )
    fields = {key: int(value) for key, value in re.findall(rb"(\w+) -(?:i|s\d+) (\d{1,18})\s", text)}
    byte_count = fields.get(b"sample_count", 0) * fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    return Header(start + header_size, SizeField(start + header_size, byte_count))
