"""A replacement that is interrupted, fails or is read concurrently leaves the old or the new bundle."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sayso import Bundle, SaysoError, calibrate, export, pretrained
from sayso.io.atomic_directory import JOURNAL_NAME, read_directory, replace_directory
from support.marks import allow_fork

pytestmark = allow_fork

OLD_FILES = {"version": "old", "same": "same", "models/a": "old a", "obsolete/b": "old b"}
NEW_FILES = {"version": "new", "same": "same", "models/a": "new a", "added/c": "new c"}
MUTATING_FUNCTIONS = ("mkdir", "rename", "replace", "link", "unlink", "rmdir")
STORED_BUNDLE = Path(__file__).parent / "format_2" / "gmm_hmm" / "bundle"


def write_files(directory, files):
    with replace_directory(directory) as staging_directory:
        for name, text in files.items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).write_text(text)


def read_all_files(directory):
    """Return every file, including hidden ones."""
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_visible_files(directory):
    def read_files(path):
        return {name: data.decode() for name, data in read_all_files(path).items() if not name.startswith(".")}

    return read_directory(directory, read_files, "version")


def inject_fault(monkeypatch, call_index, fault, function_names=MUTATING_FUNCTIONS):
    """Call `fault` before the file system call at `call_index`. Return a list that is non-empty once it was called."""
    counter, triggered_functions = itertools.count(), []

    def wrap_function(function):
        def call_with_fault(*args, **kwargs):
            if next(counter) == call_index:
                triggered_functions.append(function)
                fault()
            return function(*args, **kwargs)

        return call_with_fault

    for name in function_names:
        monkeypatch.setattr(os, name, wrap_function(getattr(os, name)))
    return triggered_functions


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def write_in_child(directory, files, call_index, signal_number):
    """Return whether a forked writer finished before the call at `call_index`, where it signals itself."""
    if (pid := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            inject_fault(pytest.MonkeyPatch(), call_index, lambda: signal.raise_signal(signal_number))
            write_files(directory, files)
            status = 0
        except KeyboardInterrupt:
            status = 2
        finally:
            os._exit(status)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert exit_code in (0, 2, -signal_number)
    return exit_code == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_at_any_call_leaves_old_or_new_files(tmp_path, monkeypatch, signal_number):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # slow, and relevant only to power failures
    versions = set()
    for call_index in itertools.count():
        write_files(tmp_path, OLD_FILES)
        assert read_all_files(tmp_path).keys() == OLD_FILES.keys()
        assert sorted(os.listdir(tmp_path)) == ["models", "obsolete", "same", "version"]
        if write_in_child(tmp_path, NEW_FILES, call_index, signal_number):
            break
        files = read_visible_files(tmp_path)
        assert files in (OLD_FILES, NEW_FILES)
        versions.add(files["version"])
        if signal_number == signal.SIGINT:
            assert read_all_files(tmp_path).keys() == files.keys()
        write_in_child(tmp_path, NEW_FILES, call_index % 12, signal_number)  # the recovery is interrupted too
        assert read_visible_files(tmp_path) in (files, NEW_FILES)
    assert versions == {"old", "new"}


def test_replacement_works_without_hard_links(tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", raise_permission_error)
    write_files(tmp_path, OLD_FILES)
    write_files(tmp_path, NEW_FILES)
    assert read_all_files(tmp_path) == {name: text.encode() for name, text in NEW_FILES.items()}


def test_read_is_repeated_if_files_are_replaced_during_it(tmp_path):
    def read_with_replacement(path):
        if (version := (path / "version").read_text()) == "old":
            write_files(tmp_path, NEW_FILES)
        return version, (path / "models/a").read_text()

    write_files(tmp_path, OLD_FILES)
    assert read_directory(tmp_path, read_with_replacement, "version") == ("new", "new a")


def test_concurrent_writers_and_reader_see_complete_bundles(tmp_path):
    def write_repeatedly(free_speech):
        return [pretrained(tmp_path, free_speech=free_speech, replace=True).identity for _ in range(2)]

    identities = {pretrained(tmp_path, free_speech=value, replace=True).identity for value in (False, True)}
    with ThreadPoolExecutor() as executor:
        writers = [executor.submit(write_repeatedly, value) for value in (False, True)]
        while not all(writer.done() for writer in writers):
            assert Bundle.open(tmp_path).identity in identities
    assert {identity for writer in writers for identity in writer.result()} <= identities


def test_partly_installed_bundle_opens_and_can_be_updated(tmp_path, monkeypatch):
    directory = shutil.copytree(STORED_BUNDLE, tmp_path / "bundle")
    expected_identity = pretrained(tmp_path / "reference").identity
    replace_file = os.replace
    with monkeypatch.context() as patch:
        failing_path = directory / "scorers" / "neural.ark"
        patch.setattr(
            os,
            "replace",
            lambda source, destination: (raise_disk_full if destination == failing_path else replace_file)(
                source, destination
            ),
        )
        with pytest.raises(SaysoError, match="disk is full"):
            pretrained(directory, replace=True)
    assert (directory / JOURNAL_NAME).exists()
    (directory / "notes.txt").write_text("not part of the bundle")
    bundle = Bundle.open(directory)
    assert bundle.identity == expected_identity
    with pytest.raises(SaysoError, match=r"notes\.txt"):
        bundle.replace_components()
    (directory / "notes.txt").unlink()
    assert bundle.replace_components().folder == directory
    assert read_all_files(directory) == read_all_files(tmp_path / "reference")


def test_working_directory_and_symlink_are_replaced_in_place(tmp_path, monkeypatch):
    directory = shutil.copytree(STORED_BUNDLE, tmp_path / "bundle")
    (tmp_path / "link").symlink_to(directory)
    monkeypatch.chdir(directory)
    parent_mtime = tmp_path.stat().st_mtime_ns
    for path, free_speech in ((".", True), (tmp_path / "link", False)):
        identity = pretrained(path, free_speech=free_speech, replace=True).identity
        assert Bundle.open(path).replace_components().identity == Bundle.open(".").identity == identity
    assert (tmp_path / "link").is_symlink() and tmp_path.stat().st_mtime_ns == parent_mtime


MOUNT_POINT_SCRIPT = """
import os, pytest, sayso
sayso.pretrained("bundle", free_speech=True)
bundle = sayso.pretrained("bundle", replace=True).replace_components()
names = sorted(os.listdir("bundle"))
os.system("mount -o remount,size=%d bundle" % (sum(p.stat().st_size for p in bundle.folder.rglob("*")) + 500_000))
for write in (bundle.replace_components, lambda: sayso.pretrained("bundle", free_speech=True, replace=True)):
    with pytest.raises(sayso.SaysoError, match=f"^{bundle.folder}: the disk is full"):
        write()
    assert sayso.Bundle.open("bundle").identity == bundle.identity and sorted(os.listdir("bundle")) == names
"""


def test_mount_point_is_replaced_and_survives_full_disk(tmp_path):
    (tmp_path / "bundle").mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", 'mount -t tmpfs tmpfs bundle; exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("a private mount namespace is not available")
    subprocess.run([*command, sys.executable, "-c", MOUNT_POINT_SCRIPT], cwd=tmp_path, check=True)


@pytest.mark.parametrize("function_name", ["mkdir", "replace", "fsync", "rename"])
def test_full_disk_raises_sayso_error_and_keeps_bundle(finished_run, tmp_path, monkeypatch, function_name):
    directory = shutil.copytree(STORED_BUNDLE, tmp_path / "bundle")
    bundle, expected_files = Bundle.open(directory), read_all_files(directory)
    for write in (
        lambda: export(finished_run.output_directory, directory, replace=True),
        lambda: pretrained(directory, replace=True),
        lambda: bundle.replace_components(thresholds=bundle.components["thresholds"]),
    ):
        with monkeypatch.context() as patch, pytest.raises(SaysoError, match=f"^{directory}: the disk is full"):
            inject_fault(patch, int(function_name == "mkdir"), raise_disk_full, [function_name])
            write()
        assert read_all_files(directory) == expected_files


@pytest.mark.parametrize("unreadable_name", ["bundle.json", "thresholds.ark", "scorers/gmm_hmm.ark"])
def test_unreadable_bundle_is_not_reported_as_absent(tmp_path, monkeypatch, unreadable_name):
    """Inject the permission error, because file modes do not restrict root."""
    directory, get_status = shutil.copytree(STORED_BUNDLE, tmp_path / "bundle"), os.stat

    def deny_access(path, **options):
        if str(path) == str(directory / unreadable_name):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return get_status(path, **options)

    monkeypatch.setattr(os, "stat", deny_access)
    for operation in (Bundle.open, lambda path: calibrate(path, tmp_path)):
        with pytest.raises(SaysoError, match=f"{unreadable_name}: Permission denied"):
            operation(directory)
