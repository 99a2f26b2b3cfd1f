"""Kaldi's WAV archives and the channel field of `segments`, compared with the output of Kaldi's programs."""

import numpy as np
import pytest
import soundfile

from sayso.core.errors import SaysoError
from sayso.io.audio import read_audio, read_audio_sources
from sayso.io.data.directory import read_data_dir
from sayso.io.data.tree import find_validation_errors


def test_read_audio_sources_matches_kaldi_on_channel_segments_in_archive(tmp_path, kaldi):
    data_directory, extracted_directory = tmp_path / "data", tmp_path / "cut"
    data_directory.mkdir(), extracted_directory.mkdir()
    noise = np.random.default_rng(0).integers(-9000, 9000, (2, 8000, 2), np.int16)
    for name, samples in zip("ab", noise):
        soundfile.write(tmp_path / f"{name}.wav", samples, 8000)
    (data_directory / "segments").write_text("u a 0 0.5 1\nv a 0.25 1 0\nw b 0.5 -1 1\n")
    kaldi(
        f"printf 'a a.wav\\nb b.wav\\n' | wav-copy scp:- ark,scp:{data_directory}/wav.ark,{data_directory}/wav.scp\n"
        f"extract-segments scp:{data_directory}/wav.scp {data_directory}/segments "
        f"ark,scp:{extracted_directory}/wav.ark,{extracted_directory}/wav.scp",
        cwd=tmp_path,
    )
    for directory in (data_directory, extracted_directory):
        assert find_validation_errors(directory) == []
        segments = read_audio_sources(read_data_dir(directory).audio.values(), channel=0)
        for audio, expected in zip(segments, (noise[0, :4000, 1], noise[0, 2000:, 0], noise[1, 4000:, 1]), strict=True):
            np.testing.assert_array_equal(audio.samples * 32768, expected)


def test_read_audio_accepts_colon_in_path_and_rejects_invalid_offset(tmp_path):
    soundfile.write(tmp_path / "utt:3", np.zeros(10), 8000, format="WAV")
    (tmp_path / "wav.scp").write_text(f"a {tmp_path}/utt:3\nb {tmp_path}/utt:3:5\n")
    audio = read_data_dir(tmp_path).audio
    assert len(read_audio(audio["a"]).samples) == 10
    with pytest.raises(SaysoError, match="utt:3:5: no WAV file starts at this offset"):
        read_audio(audio["b"])
