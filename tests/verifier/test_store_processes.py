"""Tests of a store that is used by several accounts, or across a fork."""

import fcntl
import os
import shutil
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sayso import SaysoError, Store, Verifier
from sayso.service.operations import VerificationService
from sayso.service.options import ServiceOptions
from sayso.service.token_file import load_or_generate_token
from support.marks import allow_fork
from support.service import BUNDLE_DIRECTORY, ENROLLMENT_AUDIO_PATHS, PHRASE, TARGET_AUDIO_PATH

OTHER_BUNDLE = Path(__file__).with_name("format_1") / "gmm_hmm/bundle"
OWNER_ID = 54321
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing the account requires root")
pytestmark = allow_fork


def run_in_child(function, user_id=None):
    """Assert that `function` returns in a forked child, which runs as `user_id` if that is given."""
    if (child_id := os.fork()) == 0:
        try:
            signal.alarm(60)
            if user_id is not None:
                os.setgroups([])
                os.setgid(user_id)
                os.setuid(user_id)
            function()
            os._exit(0)
        except BaseException:
            os.write(2, traceback.format_exc().encode())
        finally:
            os._exit(1)
    assert os.waitpid(child_id, 0)[1] == 0


@pytest.fixture
def verifier():
    """Return a verifier on a store of OWNER_ID, in which root has enrolled ada and bob."""
    with TemporaryDirectory() as directory:  # other accounts cannot access tmp_path
        os.chown(directory, OWNER_ID, OWNER_ID)
        verifier = Verifier(BUNDLE_DIRECTORY, Store(directory, keep_audio=True))
        for user in ("ada", "bob"):
            verifier.enroll(user, ENROLLMENT_AUDIO_PATHS, PHRASE)
        yield verifier


@requires_root
def test_files_created_by_root_belong_to_store_owner(verifier):
    store = verifier.store
    verifier.enroll("ada", ENROLLMENT_AUDIO_PATHS, PHRASE, replace=True)
    load_or_generate_token(store)
    service = VerificationService(ServiceOptions(str(BUNDLE_DIRECTORY), str(store.folder), threshold=2))
    assert service.verify_user("ada", TARGET_AUDIO_PATH.read_bytes(), None)
    statuses = [path.stat() for path in store.folder.rglob("*")]
    assert {(status.st_uid, status.st_gid, status.st_mode & 0o077) for status in statuses} == {(OWNER_ID, OWNER_ID, 0)}


@requires_root
@pytest.mark.parametrize("is_directory", [False, True])
def test_unreadable_user_is_reported_and_other_users_work(verifier, is_directory, caplog):
    store, recording = verifier.store, TARGET_AUDIO_PATH.read_bytes()
    shutil.copytree(BUNDLE_DIRECTORY, store.folder / "bundle")
    other_verifier = Verifier(shutil.copytree(OTHER_BUNDLE, store.folder / "other_bundle"), store)
    service = VerificationService(ServiceOptions(str(store.folder / "bundle"), str(store.folder), threshold=2))
    # Import every module as root, since the checkout may be unreadable to OWNER_ID.
    assert Verifier(BUNDLE_DIRECTORY, store).identify(recording, threshold=2)
    other_verifier.build_enrollment("ada", ENROLLMENT_AUDIO_PATHS, PHRASE, None, None, keep_audio=True)
    unreadable_path = store._get_user_path("bob").parent if is_directory else store._get_user_path("bob")
    os.chown(unreadable_path, 0, 0)

    def use_store():
        assert [user.user for user in store.users()] == [user.user for user in service.list_users()] == ["ada"]
        assert f"{unreadable_path}: Permission denied" in caplog.text
        caplog.clear()
        assert verifier.identify(recording, threshold=2).user == service.identify_user(recording).user == "ada"
        assert f"{unreadable_path}: Permission denied" in caplog.text
        with pytest.raises(SaysoError, match=f"{store._get_user_path('bob')}: Permission denied"):
            verifier.verify("bob", recording)
        with pytest.raises(SaysoError, match=r"Permission denied|already enrolled"):
            verifier.enroll("bob", [recording], PHRASE)
        result = other_verifier.reenroll()
        assert (result.moved, list(result.failed)) == (["ada"], [str(unreadable_path)])

    run_in_child(use_store, OWNER_ID)


@requires_root
@pytest.mark.parametrize(("unreadable_name", "store_name"), [("users", "."), (".", "."), (".", "nested")])
def test_unreadable_store_is_not_reported_as_absent(verifier, unreadable_name, store_name):
    store = Store(verifier.store.folder / store_name)
    os.chown(verifier.store.folder / unreadable_name, 0, 0)

    def use_store():
        for operation in (
            store.users,
            lambda: "ada" in store,
            lambda: store.load_user("ada"),
            lambda: store.remove("ada"),
        ):
            with pytest.raises(SaysoError, match=f"{store.folder}.*: Permission denied"):
                operation()

    run_in_child(use_store, OWNER_ID)


@pytest.mark.parametrize("is_writer_killed", [False, True])
def test_child_forked_during_write_does_not_hold_lock(tmp_path, is_writer_killed):
    store, (read_descriptor, write_descriptor) = Store(tmp_path), os.pipe()

    def fork_during_write():
        with store.hold_write_lock(), ThreadPoolExecutor(1) as pool:
            started_read_descriptor, started_write_descriptor = os.pipe()
            pool.submit(fork_idle_child, started_write_descriptor).result()
            os.read(started_read_descriptor, 1)
            if is_writer_killed:
                os._exit(0)

    def fork_idle_child(started_descriptor):
        if os.fork() == 0:
            os.close(write_descriptor)
            os.write(started_descriptor, b"1")
            os.read(read_descriptor, 1)  # blocks until the test ends
            os._exit(0)

    with open(read_descriptor), open(write_descriptor, "w"):
        run_in_child(fork_during_write)
        with open(tmp_path / "users.lock") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises BlockingIOError if the child holds it


def test_child_forked_during_identify_can_identify(tmp_path, monkeypatch):
    verifier, is_scanning, is_done = Verifier(BUNDLE_DIRECTORY, tmp_path), threading.Event(), threading.Event()
    verifier.enroll("ada", ENROLLMENT_AUDIO_PATHS, PHRASE)

    def block_scan(*_):
        is_scanning.set()
        is_done.wait()
        return {}

    def identify_user():
        monkeypatch.undo()
        assert verifier.identify(TARGET_AUDIO_PATH, threshold=2).user == "ada"

    monkeypatch.setattr(verifier.store, "get_versions_by_path", block_scan)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(verifier.identify, TARGET_AUDIO_PATH, threshold=2)
        try:
            assert is_scanning.wait(60)
            run_in_child(identify_user)
        finally:
            is_done.set()
