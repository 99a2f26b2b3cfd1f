import errno
import fcntl
import hashlib
import json
import os
import signal
import subprocess
import sys
import time
import unicodedata
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from sayso import SaysoError, Store
from sayso.bundle.store import User
from sayso.bundle.user_file import encode_user
from support.deployment import run_cli
from support.runs import REPOSITORY_ROOT


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def save_user(store, user, value=1, replace=False):
    store.save_user(User(user, "open up", "bundle"), {"model": np.full((50, 60), value, np.float32)}, replace)


def read_model_value(store, user):
    (value,) = np.unique(store.load_user(user)[1]["model"])
    return value


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file() and path.name != "users.lock"]


def start_writer(store, code):
    """Start a process that runs `code` with `store` and `save_user` defined."""
    preamble = f"import runpy, sys, sayso; save_user = runpy.run_path({__file__!r})['save_user']\n"
    preamble += "store = sayso.Store(sys.argv[1])\n"
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(REPOSITORY_ROOT / "steps/libs"), str(REPOSITORY_ROOT / "tests")]),
    }
    return subprocess.Popen([sys.executable, "-c", preamble + code, store.folder], env=environment)


def test_store_never_interprets_user_id_as_path(store, tmp_path):
    ids = ["../up", str(tmp_path / "absolute"), ".", "a/b", "a b", "A B", "-x", "*", "نیم\u200cفاصله", "李", "x" * 1000]
    for index, user in enumerate(ids):
        save_user(store, user, index)
    assert [user.user for user in store.users()] == sorted(ids)
    assert [read_model_value(store, user) for user in ids] == list(range(len(ids)))
    assert len(list_files(store.folder / "users")) == len(list_files(tmp_path)) == len(ids)


@pytest.mark.parametrize("user", ["", "  ", "two\nlines", "nul\0", "\udcff", "x" * 2000, 17])
def test_save_user_rejects_invalid_id(store, user):
    with pytest.raises(SaysoError, match="user id"):
        save_user(store, user)


NFC_ID, NFD_ID = (unicodedata.normalize(form, "Zoë 한") for form in ("NFC", "NFD"))
INVALID_NEW_IDS = ["ada ", " ada", "ada\xa0", "a\u2028b", "a\u2029b", "\u202eada", "a\u2066b", "a\u200bb", "\ufeffada"]
INVALID_NEW_IDS += ["a\xadb", "a\u200cb", "a\u200db", "ada\u200d", "\u200cنیم", "نیم\u200c", "نیم\u200c\u200cفاصله"]


def write_unnormalized_user(store, user, value):
    """Write the file of `user` as version 0.3.0 did, named by the hash of the id as given."""
    digest = hashlib.sha256(user.encode()).hexdigest()
    (path := store.folder / "users" / digest[:2] / f"{digest}.model").parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_user(User(user, "open up", "bundle"), {"model": np.full((2, 2), value, np.float32)}))


@pytest.mark.parametrize(("enrolled_id", "other_id"), [(NFC_ID, NFD_ID), (NFD_ID, NFC_ID)])
@pytest.mark.parametrize("write_user", [save_user, write_unnormalized_user])
def test_nfc_and_nfd_ids_are_one_user(store, write_user, enrolled_id, other_id):
    write_user(store, enrolled_id, 1)
    assert other_id in store and read_model_value(store, other_id) == 1
    with pytest.raises(SaysoError, match="already enrolled"):
        save_user(store, other_id, 2)
    save_user(store, other_id, 2, replace=True)
    assert read_model_value(store, enrolled_id) == 2
    assert [user.user for user in store.users()] == [NFC_ID if write_user is save_user else enrolled_id]
    store.remove(other_id)
    assert store.users() == []


@pytest.mark.parametrize("user", INVALID_NEW_IDS)
def test_write_rejects_new_id_with_invisible_character(store, user):
    with pytest.raises(SaysoError, match="user id"):
        save_user(store, user)
    assert not store.folder.exists()


@pytest.mark.parametrize("user", ["علی\u200cرضا", "ශ්\u200dරී", "അവന്\u200d", "👩\u200d💻", "e\u0301" * 1000])
def test_write_accepts_required_joiners_and_long_nfd_id(store, user):
    save_user(store, user, 3)
    assert read_model_value(store, user) == 3


def test_ids_stored_before_validation_can_be_read_replaced_and_removed(store):
    ids = [NFC_ID, NFD_ID, "ada", *INVALID_NEW_IDS]
    for index, user in enumerate(ids):
        write_unnormalized_user(store, user, index)
    assert [user.user for user in store.users()] == sorted(ids)
    for index, user in enumerate(ids):
        assert read_model_value(store, user) == index
        save_user(store, user, -1, replace=True)
        store.remove(user)
        assert len(store.users()) == len(ids) - index - 1


@pytest.mark.parametrize("directory_exists", [False, True])
def test_store_is_accessible_only_to_owner(store, directory_exists):
    previous_umask = os.umask(0)
    try:
        if directory_exists:
            store.folder.mkdir()
        save_user(store, "a")
    finally:
        os.umask(previous_umask)
    assert {path.stat().st_mode & 0o077 for path in (store.folder, *store.folder.rglob("*"))} == {0}


def test_store_preserves_mode_of_directory_with_other_content(store):
    (store.folder / "public").mkdir(parents=True)
    store.folder.chmod(0o755)
    save_user(store, "a")
    assert [path.stat().st_mode & 0o777 for path in (store.folder, store.folder / "users")] == [0o755, 0o700]


def test_store_replaces_and_removes_user(store):
    save_user(store, "a", 1)
    with pytest.raises(SaysoError, match="--replace"):
        save_user(store, "a", 2)
    assert read_model_value(store, "a") == 1
    save_user(store, "a", 3, replace=True)
    assert read_model_value(store, "a") == 3
    store.remove("a")
    assert list_files(store.folder) == []
    for operation in (store.load_user, store.remove):
        with pytest.raises(SaysoError, match="not enrolled"):
            operation("a")


def test_concurrent_saves_of_new_user_succeed_exactly_once(store):
    with ThreadPoolExecutor(8) as pool:
        for user in "abcde":
            futures = [pool.submit(save_user, store, user, value) for value in range(8)]
            assert [value for value, future in enumerate(futures) if not future.exception()] == [
                read_model_value(store, user)
            ]


def test_save_user_waits_for_write_lock(store):
    save_user(store, "a", 1)
    lock_descriptor = os.open(store.folder / "users.lock", os.O_RDWR)
    fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
    with ThreadPoolExecutor(1) as pool:
        pending_futures = wait([pool.submit(save_user, store, "a", 2, True)], timeout=0.5).not_done
        os.close(lock_descriptor)
    assert pending_futures and read_model_value(store, "a") == 2


def test_reader_sees_complete_models_during_concurrent_writes(store):
    save_user(store, "shared", 0)
    code = "for index in range(20): save_user(store, 'shared', {0}, True); save_user(store, f'{0}-{{index}}')"
    writers = [start_writer(store, code.format(index)) for index in (1, 2)]
    while any(process.poll() is None for process in writers):
        assert read_model_value(store, "shared") in (0, 1, 2)
        time.sleep(0.002)
    assert [process.returncode for process in writers] == [0, 0] and len(store.users()) == 41


def test_killed_writer_loses_no_data_and_releases_lock(store):
    save_user(store, "a", 1)
    process = start_writer(
        store, "import os; os.fsync = lambda _: os.kill(os.getpid(), 9); save_user(store, 'a', 2, True)"
    )
    assert process.wait() == -signal.SIGKILL
    assert read_model_value(store, "a") == 1 and len(store.users()) == 1
    store.remove("a")
    assert list_files(store.folder) == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:-1] + b"!",
        lambda data: data.replace(b"open up", b"shut up"),
        lambda data: data.replace(b'"user": "a"', b'"user": "b"'),
    ],
)
def test_load_user_raises_on_damaged_file_until_replaced(store, damage):
    save_user(store, "a")
    (path,) = list_files(store.folder)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SaysoError, match="damaged"):
        store.load_user("a")
    save_user(store, "a", 2, replace=True)
    assert read_model_value(store, "a") == 2


def test_load_user_requests_upgrade_for_later_format(store):
    save_user(store, "a")
    list_files(store.folder)[0].write_text(json.dumps({"format": 3}))
    with pytest.raises(SaysoError, match="Upgrade"):
        store.load_user("a")


def test_list_skips_damaged_file_with_warning(store):
    save_user(store, "a")
    (damaged_path,) = list_files(store.folder)
    damaged_path.write_bytes(b"")
    save_user(store, "b")
    output = run_cli("list", "--store", store.folder)
    assert output.stdout == "b\n" and f"{damaged_path}: the user file is damaged" in output.stderr


@pytest.mark.parametrize("has_locks", [True, False])
def test_partial_file_is_removed_only_under_nfs_compatible_lock(store, monkeypatch, has_locks):
    def emulate_nfs_flock(descriptor, operation):
        if not has_locks:
            raise OSError(errno.ENOLCK, "No locks available")
        fcntl.lockf(descriptor, operation)  # requires a regular file that is open for writing

    save_user(store, "a")
    (partial_path := list_files(store.folder)[0].with_name(".theirs.sayso-partial")).touch()
    monkeypatch.setattr(fcntl, "flock", emulate_nfs_flock)
    save_user(store, "a", 2, replace=True)
    assert read_model_value(store, "a") == 2 and partial_path.exists() != has_locks
