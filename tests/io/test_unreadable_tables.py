"""An unreadable path raises a permission error, and is never treated as absent."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from sayso.core.errors import SaysoError
from sayso.corpus.background import copy_background
from sayso.corpus.manifest import read_manifest, read_speaker_directories
from sayso.io.data.directory import read_data_dir, read_labels
from sayso.io.data.fix import fix_data_dir
from sayso.io.data.tree import find_sets, find_validation_errors
from sayso.io.lexicon import find_lexicon_file
from sayso.report.inputs import read_protocol

NOBODY_UID = 65534


@pytest.fixture
def root():
    """Yield a directory whose subdirectory `locked` is unreadable. Root ignores permissions, so its uid is changed."""
    original_uid = os.geteuid()
    os.seteuid(original_uid or NOBODY_UID)
    directory = Path(tempfile.mkdtemp(dir="/tmp"))
    try:
        files = {
            "locked/a.wav": "",
            "b.wav": "",
            "list.csv": "path,speaker\nlocked/a.wav,ana\n",
            "data/wav.scp": f"a {directory}/locked/a.wav\nb {directory}/b.wav\n",
            "eval_test/trials": "m a target\nm b nontarget\n",
        }
        for name, text in files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text(text)
        (directory / "eval_enroll").symlink_to("locked")
        (directory / "locked").chmod(0)
        yield directory
    finally:
        (directory / "locked").chmod(0o700)
        os.seteuid(original_uid)
        shutil.rmtree(directory)


@pytest.mark.parametrize(
    ("read_path", "name"),
    [
        *(
            (read_path, "locked")
            for read_path in (
                read_data_dir,
                read_labels,
                find_sets,
                find_validation_errors,
                find_lexicon_file,
                fix_data_dir,
            )
        ),
        (read_speaker_directories, "locked/corpus"),
        (read_manifest, "list.csv"),
        (read_protocol, "eval_test"),
        (lambda path: copy_background(path, path.parent), "locked"),
        (lambda path: fix_data_dir(path, drop_missing_audio=True), "data"),
    ],
)
def test_readers_report_permission_errors(root, read_path, name):
    with pytest.raises((PermissionError, SaysoError), match="Permission denied"):
        read_path(root / name)


def test_validation_reports_unreadable_audio(root):
    [error] = find_validation_errors(root / "data")
    assert "wav.scp:1: the audio file cannot be read" in error
