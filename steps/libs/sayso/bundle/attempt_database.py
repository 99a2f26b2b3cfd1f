"""The service's SQLite database within a store: its name, its keys, and the erasure of a removed user from it."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from sayso.bundle.user_ids import hash_user_id, list_equivalent_ids, normalize_user_id
from sayso.core.errors import SaysoError
from sayso.core.paths import path_exists

ATTEMPT_DATABASE_FILE = "attempts.sqlite"
BUSY_TIMEOUT_SECONDS = 10.0  # timeout for another process's transaction or verification
BUSY_POLL_INTERVAL_SECONDS = 0.02


def get_attempt_key(user: str) -> str:
    """Return the `who` column for `user`, which is the same for its NFC and NFD forms."""
    return hash_user_id(normalize_user_id(user))


def erase_attempts(directory: Path, user: str) -> None:
    """Erase `user` from the rows, free pages and write-ahead log of the database in `directory`, if there is one."""
    if not path_exists(path := directory / ATTEMPT_DATABASE_FILE):
        return
    keys = [
        (hash_user_id(equivalent_id),) for equivalent_id in list_equivalent_ids(user)
    ]  # version 0.3.0 did not normalize ids
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)) as database:
            if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'attempts'").fetchall():
                database.executemany("DELETE FROM attempts WHERE who = ?", keys)
            database.execute("PRAGMA temp_store = MEMORY")
            database.execute("VACUUM")  # secure_delete would not clear rows that were deleted earlier
            deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
            while database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:  # 1 during another checkpoint
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("database is locked")
                time.sleep(BUSY_POLL_INTERVAL_SECONDS)
    except sqlite3.Error as error:
        raise SaysoError(
            f"{path}: {error}. {user!r} is no longer enrolled, but the hash of the id may remain in this file. "
            "Remove the user again, or delete the file if it is damaged."
        ) from None
