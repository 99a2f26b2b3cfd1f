import io
import os
import struct
import sys

import numpy as np
import pytest
import soundfile

from sayso.core.errors import SaysoError
from sayso.io.audio import AudioSource, prefetch_sources, read_audio, read_audio_sources, read_sample_rate, write_wav
from sayso.io.audio.recording import AudioLimits


def make_tone(rate=16000, frequency_hz=440):
    return 0.5 * np.sin(2 * np.pi * frequency_hz * np.arange(rate) / rate)


def encode_audio(samples, container="WAV", subtype="PCM_16", rate=16000):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, subtype, format=container)
    return buffer.getvalue()


def set_size_fields(wav, size):
    size_offset = wav.index(b"data") + 4
    return wav[:4] + struct.pack("<I", size) + wav[8:size_offset] + struct.pack("<I", size) + wav[size_offset + 4 :]


LOSSLESS_FORMATS = [
    ("WAV", "PCM_16"),
    ("WAV", "PCM_24"),
    ("WAV", "FLOAT"),
    ("WAVEX", "PCM_16"),
    ("FLAC", "PCM_16"),
    ("NIST", "PCM_16"),
]


@pytest.mark.parametrize(("container", "subtype"), LOSSLESS_FORMATS)
def test_read_audio_decodes_lossless_formats_exactly(save_file, container, subtype):
    samples = np.rint(make_tone() * 32768) / 32768
    stored_samples = samples if subtype == "FLOAT" else (samples * 32768).astype(np.int16)
    audio = read_audio(AudioSource(save_file(encode_audio(stored_samples, container, subtype))))
    assert (audio.samples.dtype, audio.sample_rate) == (np.float32, 16000)
    np.testing.assert_array_equal(audio.samples, samples)


@pytest.mark.parametrize(
    ("container", "subtype"), [("WAV", "ULAW"), ("NIST", "ALAW"), ("OGG", "VORBIS"), ("MP3", None)]
)
def test_read_audio_decodes_lossy_formats_within_tolerance(save_file, container, subtype):
    samples = read_audio(save_file(encode_audio(make_tone(), container, subtype))).samples
    assert np.std(samples - make_tone()) < 0.02


@pytest.mark.parametrize(
    ("container", "subtype"), [*LOSSLESS_FORMATS, ("AIFF", "PCM_16"), ("RF64", "PCM_16"), ("OGG", "VORBIS")]
)
def test_read_audio_rejects_truncated_file(save_file, container, subtype):
    content = encode_audio(np.random.default_rng(0).uniform(-0.5, 0.5, 48000), container, subtype)
    with pytest.raises(SaysoError, match="truncated"):
        read_audio(save_file(content[: len(content) * 3 // 4]))


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_read_audio_decodes_wav_with_placeholder_sizes(save_file, size, subtype):
    samples = read_audio(save_file(set_size_fields(encode_audio(make_tone(), "WAV", subtype), size))).samples
    np.testing.assert_allclose(samples, make_tone(), atol=1e-4)


def test_read_audio_decodes_flac_of_unknown_length(save_file):
    flac = bytearray(encode_audio(make_tone(), "FLAC"))
    flac[22:26] = bytes(4)  # the sample count, which an encoder on a pipe leaves at 0
    np.testing.assert_allclose(read_audio(save_file(flac)).samples, make_tone(), atol=1e-4)


@pytest.mark.parametrize("metadata", [b"", b"LIST\4\0\0\0INFO"])
@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_read_audio_returns_empty_array_for_zero_samples(save_file, metadata, subtype):
    assert read_audio(save_file(encode_audio(np.zeros(0), "WAV", subtype) + metadata), 8000).samples.shape == (0,)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "0 bytes"),
        (b"not a recording", "cannot be read as audio"),
        (
            set_size_fields(encode_audio(make_tone()), 3_000_000_000),
            "declares 3,000,000,000 bytes of audio, but it contains 32,000",
        ),
        (encode_audio(make_tone())[:30], "truncated"),
        (encode_audio(make_tone(), rate=2), "sample rate must be .*, got 2 Hz"),
        (encode_audio(np.array([0, np.nan]), subtype="FLOAT"), "NaN"),
        (b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head", "sph2pipe -f wav -p '.*' \\|"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_audio_rejects_invalid_file(save_file, content, message):
    with pytest.raises(SaysoError, match=message):
        read_audio(save_file(content))


def test_duration_limit_applies_to_requested_segment(save_file):
    path = save_file(encode_audio(make_tone()))
    with pytest.raises(SaysoError, match="exceeds the limit"):
        read_audio(path, limits=AudioLimits(0.5))
    assert len(read_audio(AudioSource(path, False, 0.25, 0.5), limits=AudioLimits(0.5)).samples) == 4000


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_read_audio_resamples_to_requested_rate(save_file, rate):
    path = save_file(encode_audio(make_tone(rate), rate=rate))
    audio = read_audio(path, 16000)
    assert (audio.sample_rate, audio.native_sample_rate, read_sample_rate(AudioSource(path))) == (16000, rate, rate)
    np.testing.assert_allclose(audio.samples[200:-200], make_tone()[200:-200], atol=1e-3)


def test_read_audio_averages_or_selects_channels(save_file):
    path = save_file(encode_audio(np.stack([make_tone(), make_tone(frequency_hz=100)], axis=1)))
    np.testing.assert_allclose(read_audio(path).samples, (make_tone() + make_tone(frequency_hz=100)) / 2, atol=1e-4)
    np.testing.assert_allclose(read_audio(path, channel=1).samples, make_tone(frequency_hz=100), atol=1e-4)
    with pytest.raises(SaysoError, match="channel must be in the range 0 to 1, got 2"):
        read_audio(path, channel=2)


def test_read_audio_rescales_large_floats_without_clipping(save_file):
    np.testing.assert_allclose(
        read_audio(save_file(encode_audio(make_tone() * 32768, subtype="FLOAT"))).samples, 2 * make_tone(), atol=1e-6
    )


@pytest.mark.parametrize("container", ["WAV", "FLAC"])
def test_read_audio_sources_runs_command_once_for_all_segments(save_file, tmp_path, container):
    command = f"echo run >> {tmp_path}/runs; cat '{save_file(encode_audio(make_tone(), container))}'"
    time_ranges = [(0.5, 0.75), (0, 0.25), (0.9, 3), (0.75, 1.004)]
    middle, first, out_of_range, last = read_audio_sources(
        AudioSource(command, True, *time_range) for time_range in time_ranges
    )
    assert (tmp_path / "runs").read_text() == "run\n"
    assert "exceeds the recording's duration of 1 s" in str(out_of_range)
    for audio, start in [(first, 0), (middle, 8000), (last, 12000)]:
        np.testing.assert_allclose(audio.samples, make_tone()[start : start + 4000], atol=1e-4)


def test_read_audio_reports_stderr_of_failed_command_despite_valid_output(save_file):
    with pytest.raises(SaysoError, match="status 3: decoding failed"):
        read_audio(
            AudioSource(
                f"cat '{save_file(encode_audio(make_tone()))}'; echo decoding failed >&2; exit 3", is_command=True
            )
        )


def test_read_audio_never_executes_file_name(save_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(encode_audio(make_tone()), "touch ran |")
    assert len(read_audio("touch ran |").samples) == 16000
    [error] = read_audio_sources([AudioSource("touch ran too |")])
    assert "no such file" in str(error)
    assert not (tmp_path / "ran").exists()


def test_write_wav_rounds_and_clips_samples(tmp_path):
    write_wav(tmp_path / "a.wav", np.array([-2, -0.5, 0.6 / 32768, 1]), 8000)
    samples, rate = soundfile.read(tmp_path / "a.wav", dtype="int16")
    assert (samples.tolist(), rate) == ([-32768, -16384, 1, 32767], 8000)


@pytest.mark.skipif(sys.platform != "linux", reason="read-ahead is requested only on Linux")
@pytest.mark.parametrize("is_cached", [False, True])
def test_prefetch_sources_requests_only_uncached_regular_files(save_file, tmp_path, monkeypatch, is_cached):
    monkeypatch.setattr("sayso.io.audio._is_cached", lambda _: is_cached)
    path, advised_inodes = str(save_file(encode_audio(make_tone()))), []
    os.mkfifo(tmp_path / "pipe")  # with no writer, opening it would block indefinitely
    monkeypatch.setattr(os, "posix_fadvise", lambda descriptor, *_: advised_inodes.append(os.fstat(descriptor).st_ino))
    ignored_paths = [str(tmp_path / "pipe"), str(tmp_path / "missing"), str(tmp_path), "no\0name"]
    prefetch_sources([*map(AudioSource, [path, *ignored_paths, path]), AudioSource(f"cat '{path}'", is_command=True)])
    assert advised_inodes == ([] if is_cached else [os.stat(path).st_ino])
