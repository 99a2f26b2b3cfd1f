"""The user file format: a JSON header line, named arrays in Kaldi format, and optional stored recordings.

The recordings are last and have a separate checksum, so that verification does not read them.
"""

import io
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from sayso.core.errors import SaysoError
from sayso.io.kaldi.records import RecordReader, encode_record
from sayso.io.streams import read_bounded_bytes

if TYPE_CHECKING:
    from sayso.core.arrays import Arrays, Floats

USER_FILE_FORMAT_VERSION = 2  # a release reads every format version <= this value
_MAX_HEADER_BYTES = 1 << 20


@dataclass(frozen=True)
class User:
    """The header of a user file."""

    user: str
    phrase: str = field(repr=False)  # "" if there is no passphrase
    bundle: str  # identity of the bundle used for enrollment
    texts: tuple[str, ...] = field(default=(), repr=False)  # transcript of each recording; not stored in format 1
    audio_kept: bool = False
    is_text_dependent: bool | None = None  # whether that bundle checks the words; None in files of version 0.3.0


@dataclass(frozen=True, repr=False)
class StoredAudio:
    """The inputs of an enrollment. The text is unnormalized, because another bundle may normalize it differently."""

    recordings: Sequence[tuple[Floats, int]]  # (mono samples, sample rate in Hz)
    phrase: str | None
    texts: Sequence[str] | None


def encode_user(user: User, arrays: Arrays, audio: StoredAudio | None = None) -> bytes:
    """Return the content of the user file for `user`, its model `arrays` and optional `audio`."""
    header: dict[str, Any] = {
        "format": USER_FILE_FORMAT_VERSION,
        "user": user.user,
        "phrase": user.phrase,
        "bundle": user.bundle,
    }
    header["texts"] = user.texts
    if user.is_text_dependent is not None:
        header["text_dependent"] = user.is_text_dependent
    header["matrices"], body = list(arrays), b"".join(map(encode_record, arrays.values()))
    audio_bytes = b""
    if audio is not None:
        audio_bytes = b"".join(encode_record(recording[0]) for recording in audio.recordings)
        sample_rates = [recording[1] for recording in audio.recordings]
        header["audio"] = {
            "rates": sample_rates,
            "phrase": audio.phrase,
            "texts": audio.texts,
            "checksum": zlib.crc32(audio_bytes),
        }
        header["matrix_bytes"] = len(body)
    header_line = json.dumps(header | {"checksum": _compute_checksum(header, body)}).encode() + b"\n"
    if len(header_line) > _MAX_HEADER_BYTES:
        raise SaysoError(
            f"The header of user {user.user!r} must be <= {_MAX_HEADER_BYTES:,} bytes, got {len(header_line):,}. "
            "Shorten texts (--text) to the spoken words."
        )
    return header_line + body + audio_bytes


def read_header(stream: BinaryIO, path: Path) -> tuple[User, dict[str, Any]]:
    """Return the user and the raw header from `stream`. A new header key needs a default here for older files."""
    try:
        header = json.loads(stream.readline(_MAX_HEADER_BYTES))
        if header["format"] > USER_FILE_FORMAT_VERSION:
            raise SaysoError(
                f"{path}: the enrollment has format {header['format']}, but the maximum supported format is "
                f"{USER_FILE_FORMAT_VERSION}. Upgrade sayso."
            )
        texts = tuple(header.get("texts", ()))
        user, phrase, bundle = (str(header[key]) for key in ("user", "phrase", "bundle"))
        return User(user, phrase, bundle, texts, "audio" in header, header.get("text_dependent")), header
    except ValueError, KeyError, TypeError:
        raise _make_damage_error(path) from None


def read_user(stream: BinaryIO, path: Path, expected_id: str) -> tuple[User, Arrays]:
    user, header, body = _read_validated_body(stream, path, expected_id)
    reader = _make_record_reader(body)
    return user, {name: reader.read_record() for name in header["matrices"]}


def read_stored_audio(stream: BinaryIO, path: Path, expected_id: str) -> StoredAudio | None:
    if (audio_header := _read_validated_body(stream, path, expected_id)[1].get("audio")) is None:
        return None
    if zlib.crc32(audio_bytes := stream.read()) != audio_header["checksum"]:
        raise SaysoError(
            f"{path}: the stored recordings are damaged (checksum mismatch). "
            "Enroll the user again with --replace (in Python, replace=True)."
        )
    reader = _make_record_reader(audio_bytes)
    return StoredAudio(
        [(reader.read_record(), rate) for rate in audio_header["rates"]], audio_header["phrase"], audio_header["texts"]
    )


def _read_validated_body(stream: BinaryIO, path: Path, expected_id: str) -> tuple[User, dict[str, Any], bytes]:
    """Return the user, header and matrix bytes, validating the id and checksum. Leave `stream` after the matrices."""
    user, header = read_header(stream, path)
    byte_count = header.get("matrix_bytes")
    body = read_bounded_bytes(stream, byte_count) if isinstance(byte_count, int) and byte_count >= 0 else stream.read()
    if user.user != expected_id or header.pop("checksum", None) != _compute_checksum(header, body):
        raise _make_damage_error(path)
    return user, header, body


def _make_record_reader(content: bytes) -> RecordReader:
    return RecordReader(io.BufferedReader(io.BytesIO(content)))


def _compute_checksum(header: dict[str, Any], body: bytes) -> int:
    """Return the CRC-32 of `header` and `body`. It covers four header keys in format 1, and all keys in format 2."""
    checksummed_values = (
        [header.get(key) for key in ("user", "phrase", "bundle", "matrices")] if header["format"] == 1 else header
    )
    return zlib.crc32(body, zlib.crc32(json.dumps(checksummed_values).encode()))


def _make_damage_error(path: Path) -> SaysoError:
    return SaysoError(
        f"{path}: the user file is damaged. "
        "Enroll the user again with --replace (in Python, replace=True), or delete the file."
    )
