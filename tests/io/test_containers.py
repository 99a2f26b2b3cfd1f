"""Concatenated files and wrong size fields: all samples are read, and a truncated file is still an error."""

import io
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.core.errors import SaysoError
from sayso.io.audio import AudioSource, read_audio, read_audio_sources, read_audio_stream, read_duration
from sayso.io.audio.recording import AudioLimits
from support.media import encode_media

RATE = 16000
PCM = np.random.default_rng(0).integers(-9000, 9000, 3 * RATE, np.int16)
SAMPLES = PCM / 32768
LIST = b"LIST\x12\0\0\0INFOISFT\6\0\0\0sayso\0"
ID3V2 = b"ID3\3\0\0\0\4\0\0" + np.random.default_rng(1).bytes(1 << 16)
TRAILERS = {
    "none": b"",
    "list": LIST,
    "id3 chunk": LIST + b"id3 " + struct.pack("<I", len(ID3V2)) + ID3V2,
    "id3v2": ID3V2,
    "id3v1": b"TAG" + b"\xe9" * 125,
}
LOSSLESS_FORMATS = [
    *(("WAV", subtype) for subtype in ("PCM_16", "PCM_24", "FLOAT")),
    *((container, "PCM_16") for container in ("WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC")),
]


def encode_sndfile(pcm, container="WAV", subtype="PCM_16", rate=RATE):
    buffer = io.BytesIO()
    soundfile.write(buffer, pcm / 32768 if subtype == "FLOAT" else pcm, rate, subtype, format=container)
    return buffer.getvalue()


def set_sizes(wav, riff_size=None, data_size=None):
    content = bytearray(wav)
    for offset, size in ((4, riff_size), (wav.index(b"data") + 4, data_size)):
        if size is not None:
            struct.pack_into("<I", content, offset, size)
    return bytes(content)


def decode_bytes(content):
    return read_audio_stream(io.BytesIO(content), "input", None, None, AudioLimits()).samples


def assert_decodes_to(content, expected):
    np.testing.assert_array_equal(decode_bytes(content), expected)


@pytest.mark.parametrize(("container", "subtype"), LOSSLESS_FORMATS)
@pytest.mark.parametrize("is_piped", [False, True])
def test_concatenated_files_yield_all_samples_durations_and_segments(save_file, container, subtype, is_piped):
    content = b"".join(encode_sndfile(pcm, container, subtype) for pcm in np.split(PCM, 3))
    assert_decodes_to(content, SAMPLES)
    location = f"cat '{save_file(content)}'" if is_piped else str(save_file(content))
    assert read_duration(AudioSource(location, is_piped)) == 3
    second_segment, first_segment = read_audio_sources(
        [AudioSource(location, is_piped, 1.5, 3), AudioSource(location, is_piped, 0, 1.5)]
    )
    np.testing.assert_array_equal(np.r_[first_segment.samples, second_segment.samples], SAMPLES)


@pytest.mark.parametrize(("container", "subtype"), LOSSLESS_FORMATS)
def test_decoder_rejects_truncation_of_any_concatenated_file(container, subtype):
    content = encode_sndfile(PCM[:RATE], container, subtype)
    for truncated in (content[:-1000], content + content[:-1000], content[:-1000] + content):
        with pytest.raises(SaysoError, match="truncated"):
            decode_bytes(truncated)


@pytest.mark.parametrize(
    "encoder",
    [
        lambda: encode_sndfile(PCM[:RATE], "OGG", "VORBIS"),
        lambda: encode_sndfile(PCM[:RATE], "OGG", "OPUS"),
        lambda: encode_sndfile(PCM[:RATE], "MP3", None),
        lambda: encode_media(SAMPLES[:RATE], RATE, "mp3", "libmp3lame"),
        lambda: encode_media(SAMPLES[:RATE], RATE, "webm", "libopus"),
        lambda: encode_media(SAMPLES[:RATE], RATE, "webm", "libopus", is_piped=True),
        lambda: encode_media(SAMPLES[:RATE], RATE, "ipod", "aac"),
        lambda: encode_media(SAMPLES[:RATE], RATE, "asf", "wmav2", codec_options={"b": "32000"}),
        lambda: encode_media(SAMPLES[:RATE], RATE, "flac", "flac", is_piped=True),
        lambda: encode_media(SAMPLES[:RATE], RATE, "wav", "pcm_mulaw", is_piped=True),
        lambda: encode_media(SAMPLES[:RATE], RATE, "aiff", "pcm_s16be", is_piped=True),
        lambda: encode_media(SAMPLES[:RATE], RATE, "w64", "pcm_s16le", is_piped=True),
        lambda: b"#!AMR\n" + (b"\x3c" + PCM.tobytes()[:31]) * 50,
    ],
)
def test_concatenated_encodings_equal_their_separate_decodings(encoder):
    content = encoder()
    samples = decode_bytes(content)
    assert len(samples) > 0.9 * 8000
    np.testing.assert_allclose(decode_bytes(content * 5), np.tile(samples, 5), atol=1e-6)


def test_concatenated_files_may_differ_in_encoding_but_not_in_rate_or_channels():
    first = encode_sndfile(PCM[:RATE])
    assert_decodes_to(first + encode_sndfile(PCM[RATE:], subtype="PCM_24"), SAMPLES)
    assert_decodes_to(first + encode_sndfile(PCM[RATE:], "FLAC"), SAMPLES)
    with pytest.raises(SaysoError, match=r"different formats: rate 16000 Hz .* 8000 Hz and 1 at byte 32,044"):
        decode_bytes(first + encode_sndfile(PCM, rate=8000))
    with pytest.raises(SaysoError, match="16000 Hz and 2 at byte"):
        decode_bytes(first + encode_sndfile(np.c_[PCM, PCM]))


def test_concatenated_mp3_files_are_converted_to_the_first_rate():
    content = encode_sndfile(PCM[:RATE], "MP3", None) + encode_sndfile(PCM, "MP3", None, rate=48000)
    assert 2 <= len(decode_bytes(content)) / RATE < 2.2


@pytest.mark.parametrize("trailer", ["none", "id3v1"])
def test_decoder_drops_no_frames_at_tags_between_mp3_files(trailer):
    content = encode_media(SAMPLES[:RATE], RATE, "mp3", "libmp3lame", is_piped=True) + TRAILERS[trailer]
    assert len(decode_bytes(content * 20)) == 20 * len(decode_bytes(content))


def test_length_limit_applies_to_the_concatenation(save_file):
    with pytest.raises(SaysoError, match="exceeds the limit of 2 s"):
        read_audio(save_file(encode_sndfile(PCM[:RATE]) * 3), limits=AudioLimits(2))


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_decoder_corrects_invalid_wav_size_fields(subtype, trailer):
    wav = encode_sndfile(PCM, subtype=subtype)
    header_size = wav.index(b"data") + 8
    data_size = len(wav) - header_size
    wav += TRAILERS[trailer]
    riff_size = len(wav) - 8
    placeholders = [0, 0x7FFFFFFF, 0x7FFFF000, 0x7FFF0000, 0x80000000, 2_000_000_000, 0xFFFFFFFF]
    sizes = [
        *((size, size) for size in placeholders),
        *((min(size + header_size - 8, 0xFFFFFFFF), size) for size in [*placeholders, 1200]),
        *((riff_size + error, data_size + error) for error in (-44, 0, 8, 36, 44, header_size)),
        *((riff_size, size) for size in [*placeholders, 1200, data_size // 2, 2 * data_size]),
        *((size, data_size) for size in [*placeholders, 36, 2 * riff_size]),
    ]
    for size_fields in sizes:
        content = set_sizes(wav, *size_fields)
        assert np.array_equal(decode_bytes(content), SAMPLES), size_fields
        assert np.array_equal(decode_bytes(content * 2), np.tile(SAMPLES, 2)), size_fields


@pytest.mark.parametrize("size", [0, 1200, 0x7F000008, 0xFFFFFFFF])
@pytest.mark.parametrize(("container", "marker", "size_offset"), [("AIFF", b"SSND", 4), ("AU", b".snd", 8)])
def test_decoder_corrects_invalid_aiff_and_au_size_fields(container, marker, size_offset, size):
    content = bytearray(encode_sndfile(PCM, container))
    struct.pack_into(">I", content, content.index(marker) + size_offset, size)
    assert_decodes_to(content, SAMPLES)


def test_decoder_ignores_stale_sample_counts():
    assert_decodes_to(encode_sndfile(PCM, "NIST").replace(b"count -i 48000", b"count -i 16000"), SAMPLES)
    flac = bytearray(encode_sndfile(PCM, "FLAC"))
    struct.pack_into(">I", flac, 22, 16000)
    assert_decodes_to(flac, SAMPLES)


@pytest.mark.parametrize("trailer", [b"\n", bytes(500), b"\r\n--boundary--\r\n", LIST[:-5], b"abcd\2\0\0\0\xff\xff"])
def test_decoder_skips_padding_and_unknown_chunks(trailer):
    assert_decodes_to(encode_sndfile(PCM) + trailer, SAMPLES)


@pytest.mark.parametrize(("container", "subtype"), [entry for entry in LOSSLESS_FORMATS if entry[0] != "FLAC"])
@pytest.mark.parametrize(
    "trailer",
    [ID3V2[10:110], ID3V2[10:5000], b"\xff" * 3000, "<p>Grüße</p>\n".encode() * 100],
    ids=["short", "incompressible", "erased flash", "utf-8"],
)
def test_decoder_skips_non_audio_bytes_after_complete_container(container, subtype, trailer):
    assert_decodes_to(encode_sndfile(PCM, container, subtype) + trailer, SAMPLES)


@pytest.mark.parametrize("subtype", ["PCM_U8", "ULAW", "ALAW", "PCM_16", "PCM_24", "PCM_32", "FLOAT"])
@pytest.mark.parametrize("attenuation", [1, 300])
def test_decoder_reads_samples_after_stale_header(subtype, attenuation):
    wav = encode_sndfile(PCM // attenuation, subtype=subtype)
    stale_wav = encode_sndfile(PCM[:RATE] // attenuation, subtype=subtype)
    assert_decodes_to(stale_wav + wav[len(stale_wav) :], decode_bytes(wav))


def test_decoder_reads_samples_after_stale_header_and_long_silence():
    remainder = b"\x55" * 70_000 + encode_sndfile(PCM, subtype="ALAW")[-RATE:]  # A-law silence is valid text
    assert len(decode_bytes(encode_sndfile(PCM, subtype="ALAW") + remainder)) == len(PCM) + len(remainder)


@pytest.mark.parametrize("chunk_id", [b"orig", b"\xa9src"])
def test_signatures_in_samples_or_chunks_do_not_split_well_formed_wav(chunk_id):
    embedded_wav = encode_sndfile(PCM[:100])
    pcm = np.r_[PCM, np.frombuffer(embedded_wav, "<i2"), PCM]
    wav = encode_sndfile(pcm) + chunk_id + struct.pack("<I", len(embedded_wav)) + embedded_wav
    assert_decodes_to(set_sizes(wav, riff_size=len(wav) - 8), pcm / 32768)


@pytest.mark.parametrize("sample_count", [4097, 16000, 16384 + 100])
def test_alac_in_caf_is_decoded_to_the_last_sample(sample_count):
    pcm = PCM[:sample_count] // 64
    assert_decodes_to(encode_sndfile(pcm, "CAF", "ALAC_16"), pcm / 32768)


def test_samples_after_metadata_or_in_a_second_data_chunk_are_read():
    first, remainder = encode_sndfile(PCM[:RATE]), PCM[RATE:].tobytes()
    assert_decodes_to(first + LIST + remainder, SAMPLES)
    assert_decodes_to(first + b"data" + struct.pack("<I", len(remainder)) + remainder, SAMPLES)


def test_decoder_skips_header_rewritten_at_end_of_pipe():
    wav = encode_sndfile(PCM)
    assert_decodes_to(set_sizes(wav, 0x7FFF0024, 0x7FFF0000) + LIST + wav[:44], SAMPLES)
    caf, header = encode_sndfile(PCM, "CAF"), encode_sndfile(PCM[:0], "CAF")
    assert_decodes_to(header * 2 + caf[len(header) :] + caf[: len(header)], SAMPLES)  # as sox writes it


@pytest.mark.parametrize("sizes", [{}, {"riff_size": 0xFFFFFFFF}, {"data_size": 0xFFFFFFFF}, {"data_size": 1200}])
@pytest.mark.parametrize("missing_bytes", [2, 43, 46, 100, 50_000])
def test_one_valid_size_field_detects_truncation(sizes, missing_bytes):
    with pytest.raises(SaysoError, match="truncated"):
        decode_bytes(set_sizes(encode_sndfile(PCM), **sizes)[:-missing_bytes])


@pytest.mark.parametrize("subtype", ["OPUS", "VORBIS"])
def test_premature_end_of_stream_flag_is_ignored(save_file, subtype):
    ogg = encode_sndfile(PCM, "OGG", subtype)
    *pages, flagged_page, last_page = (b"OggS" + page for page in ogg.split(b"OggS")[1:])
    flagged_page = bytearray(flagged_page)
    flagged_page[5] |= 4
    flagged_page[22:26], crc = bytes(4), 0
    for byte in flagged_page:  # RFC 3533
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ (0x104C11DB7 if crc >> 31 else 0)
    struct.pack_into("<I", flagged_page, 22, crc)
    path = save_file(b"".join([*pages, flagged_page, last_page]))
    assert read_duration(AudioSource(str(path))) == 3
    np.testing.assert_array_equal(read_audio(path).samples, decode_bytes(ogg))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("container", "subtype"), [*LOSSLESS_FORMATS, ("OGG", "OPUS")])
def test_corrupt_concatenation_returns_samples_or_raises_sayso_error(container, subtype):
    original = (encode_sndfile(PCM[:40], container, subtype) + LIST) * 2

    @settings(max_examples=40, derandomize=True, database=None, deadline=None)
    @given(st.integers(0, len(original)), st.sampled_from([b"\xff" * 8, bytes(4), b"\x7f"]), st.booleans())
    def check_corruption(offset, patch, truncate):
        content = original[:offset] + patch + (b"" if truncate else original[offset + len(patch) :])
        try:
            assert np.isfinite(decode_bytes(content)).all()
        except SaysoError as error:
            assert str(error).startswith("input: ")

    check_corruption()
