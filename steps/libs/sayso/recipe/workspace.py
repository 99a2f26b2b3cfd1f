"""The lock, log file and stage timings of an experiment directory."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.locks import acquire_lock_if_supported
from sayso.core.paths import is_file, list_matching_paths, path_exists
from sayso.io.atomic import read_json, remove_partial_files, write_json
from sayso.system.settings import SETTINGS_FILE

STAGE_NAMES = ("prepare", "features", "train", "enroll", "score", "fuse", "report")
SECONDS_FILE = "seconds.json"
PROTECTED_FILES = ("wav.scp", "feats.scp", "train/wav.scp", "lexicon.txt", "words.txt", "final.mdl", "final.dubm")
log = logging.getLogger("sayso")


@contextmanager
def open_workspace(directory: Path) -> Iterator[None]:
    """Lock `directory` against other runs, and log to its log/run.log. The OS releases the lock on process exit."""
    _check_no_protected_files(directory)
    (directory / "log").mkdir(parents=True, exist_ok=True)
    with open(directory / "log" / "lock", "a+") as lock_file:
        try:
            # A forked child inherits a flock lock, but not a lockf lock.
            is_locked = acquire_lock_if_supported(lambda: fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError, PermissionError:
            lock_file.seek(0)
            raise SaysoError(
                f"{directory}: another run (process {lock_file.read().strip()}) is using this directory. Wait for it "
                "to finish, or choose another --exp or --name."
            ) from None
        lock_file.truncate(0)
        print(os.getpid(), file=lock_file, flush=True)
        if is_locked:
            remove_partial_files(directory)
        else:
            log.warning(
                "Warning: %s is on a file system without lock support. Ensure that no other run uses this directory.",
                directory,
            )
        with _log_to_file(directory / "log" / "run.log"):
            yield


@contextmanager
def time_stage(stage_number: int, directory: Path) -> Iterator[None]:
    """Log the start of stage `stage_number`, and record the duration of the block in `directory`."""
    log.info("[%s] Stage %d: %s", time.strftime("%H:%M:%S"), stage_number, STAGE_NAMES[stage_number])
    stamp_times, start_time = _read_stamp_times(directory), time.perf_counter()
    yield
    has_rebuilt = _read_stamp_times(directory) != stamp_times
    seconds = read_stage_seconds(directory)
    if STAGE_NAMES[stage_number] not in seconds or has_rebuilt:  # a skipped stage retains its previous duration
        write_json(
            directory / SECONDS_FILE, seconds | {STAGE_NAMES[stage_number]: round(time.perf_counter() - start_time, 3)}
        )


def read_stage_seconds(directory: Path) -> dict[str, float]:
    """Return stage name -> duration in seconds of its last run that rebuilt an artifact."""
    return read_json(directory / SECONDS_FILE) if path_exists(directory / SECONDS_FILE) else {}


def _read_stamp_times(directory: Path) -> dict[str, int]:
    return {path.name: path.stat().st_mtime_ns for path in list_matching_paths(directory / "stamps", "*.json")}


def _check_no_protected_files(directory: Path) -> None:
    """Raise SaysoError if `directory` is a data directory, data tree, lang directory or Kaldi model directory."""
    if path_exists(directory / "log" / "lock") or path_exists(directory / SETTINGS_FILE):
        return
    if protected_files := [name for name in PROTECTED_FILES if is_file(directory / name)]:
        raise SaysoError(
            f"{directory}: this directory contains {protected_files[0]} and is not an experiment directory, so results "
            "could overwrite its files. Choose a new output directory."
        )


@contextmanager
def _log_to_file(path: Path) -> Iterator[None]:
    """Also log to `path` within the block, at DEBUG level, so that the file includes each training pass."""
    logging.raiseExceptions = False  # on a full disk, only the failed output write is reported
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    for existing_handler in log.handlers:
        existing_handler.setLevel(max(existing_handler.level, logging.INFO))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield
    except SaysoError as error:
        handler.handle(logging.makeLogRecord({"msg": f"Error: {error}"}))
        raise
    finally:
        log.removeHandler(handler)
        handler.close()
