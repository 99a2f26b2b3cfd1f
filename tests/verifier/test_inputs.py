"""Tests of the accepted recording types and their limits."""

import io
import itertools
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sayso import SaysoError
from support.deployment import run_cli
from support.media import encode_media


@pytest.fixture
def user(verifier, speakers):
    speakers.enroll_users(verifier, speakers.users[:1])
    return speakers.users[0]


class Tensor:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def test_verify_returns_same_verdict_for_every_input_type(verifier, user, speakers):
    path = Path(speakers.get_test_paths(user, "TC")[0])
    (samples, rate), content = soundfile.read(path, dtype="float32"), path.read_bytes()
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, content), os.close(write_descriptor)
    with open(path, "rb") as file, open(read_descriptor, "rb") as pipe:
        encoded_inputs = [content, bytearray(content), memoryview(content), io.BytesIO(content), file, pipe]
        arrays = [samples[None], np.array([samples, samples]), np.c_[samples, -samples], Tensor(samples[None])]
        for recording in encoded_inputs + arrays:
            assert verifier.verify(user, recording, rate=float(rate)) == verifier.verify(user, path)
        assert not file.closed


def test_enroll_accepts_any_iterable(verifier, user, speakers):
    def open_recordings():
        for path in speakers.get_enrollment_paths(user):
            with open(path, "rb") as file:
                yield file

    verifier.enroll("generated", open_recordings(), speakers.get_phrase(user))
    test_path = speakers.get_test_paths(user, "TC")[0]
    assert verifier.verify("generated", test_path) == verifier.verify(user, test_path)


def test_verify_command_reads_m4a(verifier, user, speakers, tmp_path):
    path = speakers.get_test_paths(user, "TC")[0]
    (tmp_path / "a.m4a").write_bytes(encode_media(*soundfile.read(path), "ipod", "alac"))
    flags = ("--bundle", verifier.bundle.folder, "--store", verifier.store.folder, "--user", user, "--threshold=-99")
    assert run_cli("verify", *flags, tmp_path / "a.m4a").stdout == run_cli("verify", *flags, path).stdout


@pytest.mark.parametrize(
    ("recording", "options", "message"),
    [
        (np.zeros(8000), {"rate": "8000"}, "rate must be a number, got str '8000'"),
        (np.zeros(8000), {"rate": 8000, "threshold": "3"}, "threshold must be a number"),
        (np.zeros(8000), {"rate": 8000, "false_accept_rate": "0.1"}, "false_accept_rate must be a number"),
        (np.arange(8000, dtype=np.int32), {"rate": 8000}, "scale of int16"),
        (np.broadcast_to(0.0, (192_000 * 590, 8)), {"rate": 192_000}, "exceeds the limit of 60,000,000 samples"),
        (io.StringIO("RIFF"), {}, "mode 'rb'"),
        (bytes(100), {}, "cannot be read as audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_verify_reports_cause_of_invalid_input(verifier, user, recording, options, message):
    with pytest.raises(SaysoError, match=message):
        verifier.verify(user, recording, **options)


def test_verify_rejects_oversized_audio_from_header(verifier, user):
    soundfile.write(flac := io.BytesIO(), np.zeros((100, 8)), 192_000, format="FLAC")
    content = bytearray(flac.getvalue())
    content[22:26] = (590 * 192_000).to_bytes(4, "big")  # the sample count
    with pytest.raises(SaysoError, match="590 s at 192,000 Hz in 8 channels exceeds the limit"):
        verifier.verify(user, content)


@pytest.mark.parametrize(("seconds", "message"), [(0.1, "1 to 100 recordings"), (301, "recording 2: .* 600 s")])
def test_enroll_stops_infinite_iterable_at_limit(verifier, speakers, seconds, message):
    recordings = itertools.repeat(np.random.default_rng(0).uniform(-1, 1, int(8000 * seconds)))
    with pytest.raises(SaysoError, match=message):
        verifier.enroll("endless", recordings, speakers.get_phrase(speakers.users[0]), rate=8000)
