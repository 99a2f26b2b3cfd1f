"""Mobile and browser recording formats, and formats that libsndfile decodes incorrectly."""

import io
import socket
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

from sayso.core.errors import SaysoError
from sayso.io.audio import AudioSource, ffmpeg, read_audio, read_audio_sources, read_audio_stream, write_wav
from sayso.io.audio.recording import AudioLimits
from support.media import encode_media

FRAGMENTED_MP4_OPTIONS = {"movflags": "frag_keyframe+empty_moov+default_base_moof", "frag_duration": "500000"}
MEDIA_FORMATS = {
    "chrome": (48000, "webm", "libopus", True),
    "webm": (48000, "webm", "libopus"),
    "iphone": (44100, "ipod", "aac"),
    "lossless m4a": (44100, "ipod", "alac"),
    "safari": (48000, "mp4", "aac", True, FRAGMENTED_MP4_OPTIONS),
    "video": (44100, "mp4", "aac", False, None, None, True),
    "adts": (16000, "adts", "aac"),
    "piped mp3": (16000, "mp3", "libmp3lame", True),
    "mp3": (44100, "mp3", "libmp3lame"),
    "mp3 in wav": (16000, "wav", "libmp3lame"),
    "g722 in wav": (16000, "wav", "g722"),
    "flac in ogg": (16000, "ogg", "flac"),
    "opus in ogg": (48000, "ogg", "libopus", True),
    "caf": (16000, "caf", "pcm_s16be"),
}


def make_sweep(rate, seconds=2):
    time = np.arange(seconds * rate) / rate
    return 0.4 * np.sin(2 * np.pi * (200 * time + 400 * time**2 / seconds))


def encode_sweep(format_name, seconds=2):
    return encode_media(make_sweep(MEDIA_FORMATS[format_name][0], seconds), *MEDIA_FORMATS[format_name])


def assert_contains_signal(samples, original):
    """Assert that `samples` contains all of `original`, plus at most an encoder's padding."""
    assert 0 <= len(samples) - len(original) < 0.15 * 16000
    assert correlate(samples, original).max() > 0.95 * np.linalg.norm(samples) * np.linalg.norm(original)
    assert np.linalg.norm(samples) == pytest.approx(np.linalg.norm(original), rel=0.1)


@pytest.mark.parametrize("format_name", MEDIA_FORMATS)
def test_read_audio_decodes_each_format_from_file_and_stream(save_file, format_name):
    audio = read_audio(save_file(encode_sweep(format_name)), 16000)
    assert audio.native_sample_rate == MEDIA_FORMATS[format_name][0]
    assert_contains_signal(audio.samples, make_sweep(16000))
    np.testing.assert_array_equal(
        read_audio_stream(io.BytesIO(encode_sweep(format_name)), "", 16000, None, AudioLimits()).samples, audio.samples
    )


def test_read_audio_decodes_all_of_vbr_mp3_without_xing_header(save_file):
    """The first frames are large, so an estimate from their bit rate is far below the true length."""
    buffer, samples = io.BytesIO(), np.r_[np.random.default_rng(0).uniform(-0.3, 0.3, 4000), make_sweep(16000, 4)]
    soundfile.write(buffer, samples, 16000, format="MP3", bitrate_mode="VARIABLE", compression_level=0.5)
    mp3 = buffer.getvalue()
    path = save_file(mp3[mp3.index(mp3[:2], 100) :])
    assert soundfile.info(path).frames < 0.9 * len(samples)
    assert_contains_signal(read_audio(path).samples, samples)


@pytest.mark.parametrize("format_name", ["mp3", "piped mp3", "opus in ogg", "adts"])
def test_read_audio_decodes_all_concatenated_files(save_file, format_name):
    assert (
        5
        <= len(read_audio(save_file(encode_sweep(format_name) + encode_sweep(format_name, 3)), 16000).samples) / 16000
        < 5.3
    )


def test_read_audio_converts_midstream_rate_and_channel_changes(save_file):
    stereo = encode_media(np.c_[make_sweep(32000), make_sweep(32000)], 32000, "adts", "aac")
    assert 4 <= len(read_audio(save_file(encode_sweep("adts") + stereo)).samples) / 16000 < 4.3


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32", "IMA_ADPCM", "MS_ADPCM"])
def test_read_audio_decodes_telephony_codecs_and_their_segments(tmp_path, subtype):
    """The GSM block count is odd, so a padding byte follows the blocks."""
    soundfile.write(path := str(tmp_path / "a.wav"), make_sweep(8000)[:-320], 8000, subtype)
    assert_contains_signal(read_audio(path, 16000).samples, make_sweep(16000)[:-640])
    assert subtype != "GSM610" or len(read_audio(path).samples) == 49 * 320
    second_segment, first_segment = read_audio_sources(
        [AudioSource(path, False, 1, 1.5), AudioSource(path, False, 0.5, 1)]
    )
    np.testing.assert_array_equal(
        np.r_[first_segment.samples, second_segment.samples], read_audio(path).samples[4000:12000]
    )


@pytest.mark.parametrize(
    ("magic", "rate", "frame_bytes", "silence_frame"),
    [(b"#!AMR\n", 8000, 31, b"\x44" + bytes(5)), (b"#!AMR-WB\n", 16000, 58, b"\x4c" + bytes(5))],
)
def test_read_audio_preserves_amr_duration_across_silence_frames(save_file, magic, rate, frame_bytes, silence_frame):
    """In the storage format of RFC 4867, each 20 ms frame is speech (mode 7), comfort noise or no data."""
    speech = b"".join(b"\x3c" + np.random.default_rng(seed).bytes(frame_bytes) for seed in range(25))
    audio = read_audio(save_file(magic + speech + silence_frame + b"\x7c" * 49 + speech))
    assert (audio.sample_rate, len(audio.samples)) == (rate, 2 * rate)
    assert audio.samples[: rate // 2].any() and audio.samples[-rate // 2 :].any()


def test_read_audio_accepts_non_utf8_tags(save_file):
    assert_contains_signal(
        read_audio(save_file(encode_sweep("iphone").replace(b"Lavf", b"\xe9t\xe9 ")), 16000).samples, make_sweep(16000)
    )


def test_read_audio_selects_channel_of_m4a(save_file):
    path = save_file(encode_media(np.c_[np.zeros(32000), make_sweep(16000)], 16000, "ipod", "alac"))
    assert not read_audio(path, channel=0).samples.any()
    assert_contains_signal(read_audio(path, channel=1).samples, make_sweep(16000))


@pytest.mark.parametrize("gain", [-1, -0.7])
def test_downmix_selects_highest_energy_channel_on_cancellation(tmp_path, gain):
    soundfile.write(tmp_path / "a.wav", np.c_[make_sweep(16000), gain * make_sweep(16000)], 16000, "FLOAT")
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav").samples, make_sweep(16000), atol=1e-6)


@pytest.mark.parametrize("format_name", ["webm", "iphone", "mp3", "flac in ogg", "g722 in wav"])
def test_read_audio_rejects_truncated_media(save_file, format_name):
    with pytest.raises(SaysoError, match="truncated"):
        read_audio(save_file(encode_sweep(format_name)[: len(encode_sweep(format_name)) * 2 // 3]))


def test_limits_stop_decoding_and_apply_per_segment(save_file):
    path = save_file(encode_sweep("chrome", 6))
    with pytest.raises(SaysoError, match="2 s of audio exceeds the limit of 1 s"):
        read_audio(path, limits=AudioLimits(1))
    with pytest.raises(SaysoError, match="exceeds the limit of 1,000 samples"):
        read_audio(path, limits=AudioLimits(max_sample_count=1000))
    assert len(read_audio(AudioSource(path, False, 5, 5.5), limits=AudioLimits(1)).samples) == 24000


def test_read_audio_rejects_oversized_packet(save_file):
    with pytest.raises(SaysoError, match="a packet of 20,000,000 bytes"):
        read_audio(save_file(encode_media(np.zeros(5_000_000), 48000, "matroska", "pcm_f32le")))


@pytest.mark.parametrize("removed_option", [None, "format_whitelist", "protocol_whitelist"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{directory}/other.aac\n#EXT-X-ENDLIST\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nhttp://127.0.0.1:{port}/a.aac\n#EXT-X-ENDLIST\n"),
        ("a.wav", "ffconcat version 1.0\nfile other.aac\n"),
    ],
)
def test_read_audio_never_opens_referenced_file_or_url(save_file, tmp_path, monkeypatch, name, text, removed_option):
    """Either whitelist alone prevents the access."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delitem(ffmpeg._OPTIONS, removed_option, raising=False)
    save_file(encode_sweep("adts"), "other.aac")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        with pytest.raises(SaysoError, match="cannot be read as audio"):
            read_audio(save_file(text.format(directory=tmp_path, port=server.getsockname()[1]).encode(), name))
        with pytest.raises(BlockingIOError):
            server.accept()


def test_read_audio_imports_no_decoder_for_pcm16_wav(tmp_path):
    write_wav(tmp_path / "a.wav", make_sweep(8000), 8000)
    code = "import sys, sayso.io.audio as a; a.read_audio(sys.argv[1]); print({'av', 'soundfile'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.wav"], text=True) == "set()\n"
