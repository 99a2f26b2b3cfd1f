"""Random access to an audio file's bytes, and corrected views of them that copy no audio."""

import io
import re
from bisect import bisect_right
from itertools import accumulate
from typing import Any, BinaryIO

type Extent = range | bytes  # a range of file offsets, or literal bytes

_HEAD_BYTES = 1024
_MIN_SCAN_BYTES, _MAX_SCAN_BYTES = 1 << 12, 1 << 20
_MAX_MATCH_BYTES = 64


class AudioFile:
    """A seekable stream, with the name that error messages give it."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.stream, self.name, self.size = stream, name, stream.seek(0, io.SEEK_END)
        stream.seek(0)
        self._head = stream.read(_HEAD_BYTES)

    def read_at(self, offset: int, byte_count: int) -> bytes:
        """Return byte_count bytes from offset, or fewer at the end of the file."""
        end = min(offset + byte_count, self.size)
        if end <= max(offset, len(self._head)):
            return self._head[offset:end]
        self.stream.seek(offset)
        return self.stream.read(end - offset)

    def find_pattern(self, pattern: re.Pattern[bytes], start: int, end: int) -> int:
        """Return the offset of the first match in range(start, end), or end. A match is at most 64 bytes long."""
        block_size = _MIN_SCAN_BYTES
        while start < end:
            if match := pattern.search(self.read_at(start, min(block_size + _MAX_MATCH_BYTES, end - start))):
                return start + match.start()
            start += block_size
            block_size = min(2 * block_size, _MAX_SCAN_BYTES)
        return end


class SplicedStream(io.RawIOBase):
    """The concatenation of extents, as a read-only stream. Closing it leaves the file open."""

    def __init__(self, file: AudioFile, extents: list[Extent]) -> None:
        self._file, self._extents, self._position = file, extents, 0
        self._offsets = [0, *accumulate(map(len, extents))]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._offsets[-1])[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        blocks, end = [], self._offsets[-1] if size < 0 else min(self._position + size, self._offsets[-1])
        while self._position < end:
            index = bisect_right(self._offsets, self._position) - 1
            extent = self._extents[index][self._position - self._offsets[index] : end - self._offsets[index]]
            if not (block := extent if isinstance(extent, bytes) else self._file.read_at(extent.start, len(extent))):
                break
            blocks.append(block)
            self._position += len(block)
        return b"".join(blocks)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def apply_patches(source: range, patches: dict[int, bytes]) -> list[Extent]:
    """Return the extents of source, with each patch replacing the bytes at its file offset."""
    extents: list[Extent] = []
    start = source.start
    for offset, patch in sorted(patches.items()):
        extents += [range(start, offset), patch]
        start = offset + len(patch)
    return [*extents, range(start, source.stop)]
