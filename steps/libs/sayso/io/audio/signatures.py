"""The bytes that start each container. They also mark the boundaries between concatenated files."""

import re

from sayso.io.audio.splicing import AudioFile

# Each pattern starts with a literal, for a fast search, and is too long to occur randomly in audio data.
SIGNATURES = {
    container: re.compile(pattern, re.DOTALL)
    for container, pattern in {
        "wav": rb"RIFF....WAVE",
        "flac": rb"fLaC[\0\x80]\0\0\x22",
        "ogg": rb"OggS\0\x02[\0\xff]{8}",  # a beginning-of-stream page
        "sphere": rb"NIST_1A",
        "rifx": rb"RIFX....WAVE",
        "rf64": rb"RF64....WAVE",
        "w64": rb"riff\x2e\x91\xcf\x11\xa5\xd6",
        "aiff": rb"FORM....AIF[FC]",
        "caf": rb"caff\0\x01\0\0",
        "au": rb"\.snd\0\0......\0\0\0",
        "matroska": rb"\x1a\x45\xdf\xa3.{1,36}?\x42\x82.{1,8}?(?:webm|matroska)",
        "mp4": rb"\0\0\0[\x10-\x80]ftyp",
        "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
        "amr": rb"#!AMR(?:-WB)?\n",
    }.items()
}
ID3V2 = re.compile(rb"ID3[\2-\4]\0[\0\x10\x20\x40\x80][\0-\x7f]{4}")
ID3V1_BYTES = 128


def detect_container(file: AudioFile, offset: int) -> str | None:
    """Return the key in SIGNATURES of the container that starts at offset, or None."""
    prefix = file.read_at(offset, 64)
    return next((container for container, signature in SIGNATURES.items() if signature.match(prefix)), None)


def skip_id3v2(file: AudioFile, offset: int) -> int:
    """Return the offset after the ID3v2 tag at offset, or offset if there is none."""
    if not ID3V2.match(header := file.read_at(offset, 10)):
        return offset
    footer_bytes = 10 if header[5] & 0x10 else 0
    return offset + 10 + sum(byte << 7 * index for index, byte in enumerate(header[:5:-1])) + footer_bytes
