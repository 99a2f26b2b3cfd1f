"""Checks and corrections for Ogg, FLAC and MP3, where libsndfile stops at a declared end although frames follow."""

import re
import zlib
from functools import reduce

from sayso.io.audio.recording import check_payload_size, make_truncation_error
from sayso.io.audio.signatures import ID3V1_BYTES, ID3V2, SIGNATURES, skip_id3v2
from sayso.io.audio.splicing import AudioFile, Extent

_OGG_PAGE = re.compile(rb"OggS\0[\0-\7]")
_OGG_END_PAGE = re.compile(rb"OggS\0[\4\5]")
_OGG_END_FLAG = 4
_MAX_OGG_PAGE_BYTES = 65_307
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_FLAC_FRAME = re.compile(rb"\xff[\xf8\xf9](?=.{14})", re.DOTALL)
_CRC8_TABLE = [reduce(lambda crc, _: crc << 1 ^ (crc >> 7) * 0x107, range(8), byte) for byte in range(256)]
_FLAC_TAIL_BYTES = 1 << 16
_XING = re.compile(rb"\xff[\xe0-\xff].{11,36}?(?:Xing|Info)\0\0\0[\3\7\13\17]....(....)", re.DOTALL)


def find_ogg_end(file: AudioFile, start: int) -> int:
    """Return the end offset of the chain link at start. Multiplexed streams, which start together, are one link."""
    while SIGNATURES["ogg"].match(file.read_at(start, 14)):
        start += _get_page_size(file.read_at(start, 27 + 255))
    return file.find_pattern(SIGNATURES["ogg"], start, file.size)


def patch_ogg_pages(file: AudioFile, start: int, end: int) -> dict[int, bytes] | None:
    """Return page headers, by offset, that clear premature end-of-stream flags, or None if streams are multiplexed."""
    tail_offset = max(start, end - _MAX_OGG_PAGE_BYTES)
    tail = file.read_at(tail_offset, end - tail_offset)
    last_offset = tail_offset + max((match.start() for match in _OGG_PAGE.finditer(tail)), default=len(tail))
    if last_offset + _get_page_size(tail[last_offset - tail_offset :]) > end:
        raise make_truncation_error(file.name, "its last Ogg page is incomplete")
    if file.read_at(last_offset + 14, 4) != file.read_at(start + 14, 4):  # serial numbers
        return None
    patches, offset = {}, start
    while (offset := file.find_pattern(_OGG_END_PAGE, offset, last_offset)) < last_offset:
        page = bytearray(file.read_at(offset, _get_page_size(file.read_at(offset, 27 + 255))))
        checksum = page[22:26]
        if checksum == _compute_page_checksum(page):
            page[5] &= ~_OGG_END_FLAG
            patches[offset] = bytes(page[:22]) + _compute_page_checksum(page)
        offset += len(page)
    return patches


def _get_page_size(page: bytes) -> int:
    """Return the size in bytes of the Ogg page that starts with `page`: its header, segment table and body."""
    segment_count = page[26] if len(page) > 26 else 0
    return 27 + segment_count + sum(page[27 : 27 + segment_count])


def _compute_page_checksum(page: bytearray) -> bytes:
    """Return Ogg's CRC-32, which is zlib's with the bit order reversed and no inversion."""
    crc = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_REVERSED_BITS)


def patch_flac_length(file: AudioFile, start: int, end: int) -> dict[int, bytes]:
    """Return a patch, by offset, that sets STREAMINFO's sample count to unknown if frames start beyond that count."""
    info = file.read_at(start + 8, 18).ljust(18, b"\0")
    block_size, sample_count = int.from_bytes(info[2:4]), int.from_bytes(info[13:]) & (1 << 36) - 1
    tail_offset = max(start + 42, end - _FLAC_TAIL_BYTES)
    tail = file.read_at(tail_offset, end - tail_offset)
    first_samples = {
        _parse_frame_position(tail[match.start() : match.start() + 16], block_size)
        for match in _FLAC_FRAME.finditer(tail)
    }
    # Audio data can match a frame header, so require the header of the preceding frame too.
    if any(first >= max(sample_count, 1) and first - block_size in first_samples for first in first_samples):
        return {start + 21: bytes([info[13] & 0xF0, 0, 0, 0, 0])}
    return {}


def _parse_frame_position(header: bytes, block_size: int) -> int:
    """Return the first sample index of the FLAC frame with this header, or -1 if its CRC-8 fails (RFC 9639, 9.1)."""
    prefix_bits = 8 - (header[4] ^ 0xFF).bit_length()  # the number is coded as in UTF-8
    number_end = 4 + max(prefix_bits, 1)
    number = reduce(lambda high, byte: high << 6 | byte & 0x3F, header[5:number_end], header[4] & 0x7F >> prefix_bits)
    crc_offset = number_end + {6: 1, 7: 2}.get(header[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(header[2] & 15, 0)
    crc = reduce(lambda value, byte: _CRC8_TABLE[value ^ byte], header[: crc_offset + 1], 0)
    return -1 if crc else number * (1 if header[1] & 1 else block_size)


def find_mp3_end(file: AudioFile, start: int) -> int | None:
    """Return the end offset of the MP3 file at start if its Xing header covers it exactly, else None.

    It is also None if the next file has another format, so that FFmpeg reads and converts both.
    """
    frame_offset = skip_id3v2(file, start)
    if not (xing := _XING.match(file.read_at(frame_offset, 64))):
        return None
    byte_count = int.from_bytes(xing[1])
    check_payload_size(file.name, byte_count, file.size - start)  # some encoders count the tags too
    end = frame_offset + byte_count
    if file.read_at(end, 3) == b"TAG":
        end += ID3V1_BYTES
    if end == file.size:
        return end
    following = _XING.match(file.read_at(skip_id3v2(file, end), 64))
    return end if byte_count and following and _get_mp3_format(following[0]) == _get_mp3_format(xing[0]) else None


def exclude_id3_tags(file: AudioFile, start: int) -> list[Extent]:
    """Return the extents from start on, without the ID3 tags between frames, at each of which FFmpeg drops a frame."""
    extents: list[Extent] = []
    while start < file.size:
        end = tag_offset = file.find_pattern(ID3V2, start, file.size)
        if end - ID3V1_BYTES >= start and file.read_at(end - ID3V1_BYTES, 3) == b"TAG":
            end -= ID3V1_BYTES
        extents.append(range(start, end))
        start = skip_id3v2(file, tag_offset)
    return extents


def _get_mp3_format(header: bytes) -> tuple[int, int, bool]:
    """Return a frame header's MPEG version, its sample rate index, and whether it is mono."""
    return header[1] & 0x18, header[2] & 0x0C, header[3] >= 0xC0
