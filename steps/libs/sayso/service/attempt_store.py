"""Prompts and failed attempts, stored in SQLite so that all workers share them and they persist across restarts.

An attempt is inserted before it is scored, and deleted if it succeeds, so concurrent attempts and those interrupted by
a crash count too. A prompt counts as an attempt once issued. Otherwise an attacker with one recording could request
prompts until one matched it.
"""

import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sayso.bundle.attempt_database import (
    ATTEMPT_DATABASE_FILE,
    BUSY_POLL_INTERVAL_SECONDS,
    BUSY_TIMEOUT_SECONDS,
    get_attempt_key,
)
from sayso.core.errors import SaysoError
from sayso.io.private_files import create_private_file
from sayso.service.http_error import HttpError
from sayso.service.options import ServiceOptions

IDENTIFICATION_USER_ID = ""  # the user id under which identification attempts are recorded
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS attempts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    who TEXT NOT NULL,                 -- a hash of the user's id
    began REAL NOT NULL,
    prompt TEXT,                       -- NULL once consumed
    judging INTEGER NOT NULL,
    share REAL NOT NULL DEFAULT 0      -- per-user weight of a failed identification
);
CREATE INDEX IF NOT EXISTS by_user ON attempts (who);
CREATE INDEX IF NOT EXISTS by_age ON attempts (began);
"""


class _Attempt(NamedTuple):
    start_time: float
    is_in_progress: bool
    weight: float


class AttemptStore:
    """One SQLite connection, for use by one thread at a time. It must not be open across a fork."""

    def __init__(self, directory: Path, options: ServiceOptions, clock: Callable[[], float] = time.time) -> None:
        self._options, self._clock = options, clock
        path = directory / ATTEMPT_DATABASE_FILE
        create_private_file(path)  # SQLite gives its journals the same mode and owner
        try:
            self._database = sqlite3.connect(
                path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise SaysoError(
                f"{path}: {error}. The store must be on a local disk. If this file is damaged, delete it; "
                "only prompts and failure counts are lost."
            ) from None

    def close(self) -> None:
        self._database.close()

    def begin_attempt(self, user: str, prompt: str | None = None) -> int:
        """Record an attempt or issued `prompt` for `user`, and return its id.

        At the failure limit, wait for the attempts in progress, and raise HttpError 429 if the limit still applies.
        """
        limit = self._options.max_unidentified if user == IDENTIFICATION_USER_ID else self._options.max_failures
        while True:
            with self._open_transaction() as now:
                attempts = self._list_attempts(
                    user, include_identifications=user != IDENTIFICATION_USER_ID and prompt is None
                )
                if _sum_weights(attempts) < limit:
                    row = (get_attempt_key(user), now, prompt, prompt is None)
                    statement = "INSERT INTO attempts (who, began, prompt, judging) VALUES (?, ?, ?, ?)"
                    return self._database.execute(statement, row).lastrowid or 0
            if not any(
                attempt.is_in_progress and 0 <= now - attempt.start_time < BUSY_TIMEOUT_SECONDS for attempt in attempts
            ):
                raise self._make_lockout_error(attempts, limit, now)
            time.sleep(BUSY_POLL_INTERVAL_SECONDS)

    def consume_prompt(self, user: str, prompt: str) -> int:
        """Mark `prompt` of `user` as used, and return the id of the attempt that was recorded when it was issued."""
        with self._open_transaction() as now:
            parameters = (get_attempt_key(user), prompt, now - self._options.prompt_seconds, now)
            query = "SELECT id FROM attempts WHERE who = ? AND prompt = ? AND began BETWEEN ? AND ?"
            if (row := self._database.execute(query, parameters).fetchone()) is None:
                raise HttpError(
                    410, "`prompt` has expired, was already used, or was not issued to this user. Request a new prompt."
                )
            self._database.execute("UPDATE attempts SET prompt = NULL, judging = 1 WHERE id = ?", row)
            return int(row[0])

    def record_success(self, attempt_id: int, user: str) -> None:
        """Delete attempt `attempt_id` and the earlier failures of `user`."""
        with self._open_transaction() as now:
            finished_condition = "judging = 0 AND (prompt IS NULL OR began < ?)"
            parameters = (attempt_id, get_attempt_key(user), now - self._options.prompt_seconds)
            self._database.execute(
                f"DELETE FROM attempts WHERE id = ? OR (who = ? AND {finished_condition})", parameters
            )

    def record_failure(self, attempt_id: int, weight: float = 0.0) -> None:
        self._database.execute("UPDATE attempts SET judging = 0, share = ? WHERE id = ?", (weight, attempt_id))

    def cancel_attempt(self, attempt_id: int) -> None:
        """Delete only `attempt_id`, so that an identified user cannot reset the failures against other users."""
        self._database.execute("DELETE FROM attempts WHERE id = ?", (attempt_id,))

    def is_locked_out(self, user: str) -> bool:
        with self._open_transaction():
            return _sum_weights(self._list_attempts(user, include_identifications=True)) >= self._options.max_failures

    def delete_attempts(self, user: str) -> None:
        self._database.execute("DELETE FROM attempts WHERE who = ?", (get_attempt_key(user),))

    def _list_attempts(self, user: str, include_identifications: bool) -> list[_Attempt]:
        """Return the attempts of `user`, oldest first. `include_identifications` adds failed identifications."""
        query = "SELECT began, judging, max(who = ?1, share) FROM attempts WHERE who IN (?1, ?2) ORDER BY began"
        return [
            _Attempt(*row)
            for row in self._database.execute(
                query,
                (get_attempt_key(user), get_attempt_key(IDENTIFICATION_USER_ID if include_identifications else user)),
            )
        ]

    def _make_lockout_error(self, attempts: list[_Attempt], limit: int, now: float) -> HttpError:
        last_to_expire = next(
            attempt for index, attempt in enumerate(attempts) if _sum_weights(attempts[index + 1 :]) < limit
        )
        retry_after_seconds = max(1, math.ceil(last_to_expire.start_time + self._options.lockout_seconds - now))
        delay_text = (
            f"{math.ceil(retry_after_seconds / 60)} minutes" if retry_after_seconds > 90 else f"{retry_after_seconds} s"
        )
        return HttpError(
            429, f"The limit of {limit} failed attempts was reached. Retry in {delay_text}.", retry_after_seconds
        )

    @contextmanager
    def _open_transaction(self) -> Iterator[float]:
        """Begin an exclusive write transaction, delete the expired attempts, and yield the current time in seconds."""
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            now = self._clock()
            self._database.execute("DELETE FROM attempts WHERE began <= ?", (now - self._options.lockout_seconds,))
            yield now


def _sum_weights(attempts: list[_Attempt]) -> float:
    return round(sum(attempt.weight for attempt in attempts), 9)
