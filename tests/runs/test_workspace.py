"""The experiment directory's lock, and paths that cannot be read."""

import errno
import os
import subprocess
import sys

import pytest

from sayso.recipe.cache.artifact import Artifact
from sayso.recipe.setup import load_trained_settings
from sayso.recipe.storage.checksums import require_trained_system

FORK_THEN_RELOCK = r"""
import os, subprocess, sys
from pathlib import Path
from sayso.recipe.workspace import open_workspace

LOCK = "import sys, pathlib, sayso.recipe.workspace as ws\nwith ws.open_workspace(pathlib.Path(sys.argv[1])): pass"

def try_lock():
    return subprocess.run([sys.executable, "-c", LOCK, sys.argv[1]], stderr=subprocess.DEVNULL).returncode == 0

reader, writer = os.pipe()
with open_workspace(Path(sys.argv[1])):
    if os.fork() == 0:
        os.close(writer)
        os.read(reader, 1)  # until the parent exits
        os._exit(0)
    print(try_lock())
print(try_lock())
"""


@pytest.fixture
def deny_access(monkeypatch):
    """Return a function that makes a directory behave as with mode 000. Real modes do not restrict root."""

    def deny_directory(directory):
        def patch_function(name, prefix):
            original = getattr(os, name)

            def check_access(path, *args, **kwargs):
                if f"{path}".startswith(prefix):
                    raise PermissionError(errno.EACCES, "Permission denied", str(path))
                return original(path, *args, **kwargs)

            monkeypatch.setattr(os, name, check_access)

        patch_function("stat", f"{directory}/")
        patch_function("scandir", str(directory))

    return deny_directory


def test_forked_child_does_not_hold_lock_after_run_ends(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", FORK_THEN_RELOCK, tmp_path], text=True)
    assert output.split() == ["False", "True"]


def test_unreadable_data_tree_reports_permission_error(run, deny_access):
    deny_access(run.data_directory)
    assert "Permission denied" in run.run_in_process(expected_status=1)


def test_load_trained_settings_raises_on_unreadable_directory(tmp_path, deny_access):
    deny_access(tmp_path)
    with pytest.raises(PermissionError):
        load_trained_settings(tmp_path)


def test_require_trained_system_raises_on_unreadable_stamps(tmp_path, deny_access):
    (tmp_path / "stamps").mkdir()
    deny_access(tmp_path / "stamps")
    with pytest.raises(PermissionError):
        require_trained_system(tmp_path)


def test_is_current_raises_on_unreadable_output(tmp_path, deny_access):
    (tmp_path / "models").mkdir()
    artifact = Artifact(tmp_path, "models", 3, "inputs", [tmp_path / "models/*.ark"])
    with artifact.write_outputs():
        (tmp_path / "models/1.ark").touch()
    deny_access(tmp_path / "models")
    with pytest.raises(PermissionError):
        artifact.require_current()
