"""A verifier that is open while its bundle changes returns the same verdicts, or raises SaysoError."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from sayso import Bundle, SaysoError, Verifier, pretrained
from sayso.io import atomic_directory
from support.onnx_models import write_embedding_model

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_2" / "starter_passphrase"
GENUINE_PATH = FIXTURE_DIRECTORY / "audio" / "genuine.wav"


@pytest.fixture
def verifier(tmp_path):
    """Return a verifier on copies of a stored bundle and its store, which has the user "user"."""
    return Verifier(*(shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / name) for name in ("bundle", "store")))


def raise_thresholds(bundle):
    thresholds = bundle.components["thresholds"]
    return bundle.replace_components(thresholds=thresholds | {"thresholds": thresholds["thresholds"] + 0.01})


def test_verifier_opened_after_interrupted_calibration_survives_next_calibration(verifier, monkeypatch):
    def fail_installation(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    directory, expected_score = verifier.bundle.folder, verifier.verify("user", GENUINE_PATH).score
    with monkeypatch.context() as patch, pytest.raises(SaysoError, match="disk is full"):
        patch.setattr(atomic_directory, "_install_journal", fail_installation)
        raise_thresholds(verifier.bundle)
    assert (directory / atomic_directory.JOURNAL_NAME).exists()
    later_verifier = Verifier(directory, verifier.store)
    raise_thresholds(Bundle.open(directory))
    assert not (directory / atomic_directory.JOURNAL_NAME).exists()
    assert later_verifier.verify("user", GENUINE_PATH).score == expected_score


def test_deleted_bundle_raises_sayso_error_until_it_is_restored(verifier):
    expected_verdict = verifier.verify("user", GENUINE_PATH)
    shutil.rmtree(verifier.bundle.folder)
    for call in (
        lambda: verifier.verify("user", GENUINE_PATH),
        lambda: verifier.identify(GENUINE_PATH),
        lambda: verifier.enroll("grace", [GENUINE_PATH]),
    ):
        with pytest.raises(SaysoError, match=r"speech_detector\.ark: the file was deleted or replaced"):
            call()
    shutil.copytree(FIXTURE_DIRECTORY / "bundle", verifier.bundle.folder)
    assert verifier.verify("user", GENUINE_PATH) == expected_verdict


def test_verifier_does_not_enroll_with_another_bundles_embedding_model(tmp_path):
    def write_bundle(bin_count):
        model_path = write_embedding_model(tmp_path / "model.onnx", shape=("batch", "frames", bin_count))
        return pretrained(tmp_path / "bundle", embedding_model=model_path, embedding_family="wespeaker", replace=True)

    old_verifier = Verifier(write_bundle(80), tmp_path / "store")
    write_bundle(40)
    with pytest.raises(SaysoError, match=r"embedding\.onnx: the file was deleted or replaced"):
        old_verifier.enroll("ada", [GENUINE_PATH])


def test_calibration_under_strict_umask_leaves_bundle_readable(verifier):
    directory = verifier.bundle.folder
    (directory / "bundle.json").chmod(0o644)
    previous_umask = os.umask(0o077)
    try:
        raise_thresholds(verifier.bundle)
    finally:
        os.umask(previous_umask)
    assert [(directory / name).stat().st_mode & 0o777 for name in ("bundle.json", "thresholds.ark")] == [0o644] * 2
