"""The on-disk store of enrolled users, with one private file per user."""

import dataclasses
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from sayso.bundle.attempt_database import erase_attempts
from sayso.bundle.user_file import StoredAudio, User, encode_user, read_header, read_stored_audio, read_user
from sayso.bundle.user_ids import check_new_user_id, check_user_id, hash_user_id, list_equivalent_ids, normalize_user_id
from sayso.core.errors import SaysoError, describe_os_error, translate_os_errors
from sayso.core.locks import hold_file_lock
from sayso.core.paths import is_directory, is_file, path_exists
from sayso.io.atomic import PathLike, remove_partial_files
from sayso.io.private_files import create_private_file, make_private_directory, write_private_file

if TYPE_CHECKING:
    from sayso.core.arrays import Arrays

_PRIVATE_DIRECTORY_MODE = 0o700
log = logging.getLogger("sayso")


class NotEnrolledError(SaysoError):
    """The user's file does not exist."""


class VersionConflictError(SaysoError):
    """The user's file was replaced after it was read."""


class UserFileVersion(NamedTuple):
    """The version of a user file. It changes on every enrollment, and on a change of the file's owner or mode."""

    inode: int
    mtime_ns: int
    size_bytes: int
    owner_id: int
    mode: int

    @classmethod
    def from_stat(cls, status: os.stat_result) -> UserFileVersion:
        return cls(status.st_ino, status.st_mtime_ns, status.st_size, status.st_uid, status.st_mode)


class Store:
    """The enrolled users in the directory `folder`. Readers need no lock, because files are replaced atomically.

    `keep_audio` sets whether enrollments through this object store their recordings in the user file. If it is None,
    a new user's recordings are not stored, and a replaced user retains the previous setting.
    """

    def __init__(self, folder: PathLike, *, keep_audio: bool | None = None) -> None:
        self.folder, self.keep_audio = Path(folder).absolute(), keep_audio
        self._users_directory = self.folder / "users"
        self._lock_path = self.folder / "users.lock"

    def __contains__(self, user: str) -> bool:
        return self._find_stored_id(user) is not None

    def users(self) -> list[User]:
        """Return all users, sorted by id. Skip an unreadable file with a warning."""
        users = []
        for path in self.get_versions_by_path(lambda _, message: log.warning("Warning: %s", message)):
            try:
                users.append(self.read_user_header(path))
            except NotEnrolledError:  # removed concurrently
                continue
            except SaysoError as error:
                log.warning("Warning: %s", error)
        return sorted(users, key=lambda user: user.user)

    def get_versions_by_path(self, on_error: Callable[[str, str], None]) -> dict[str, UserFileVersion]:
        """Return each user file's version by path. Call `on_error(path, message)` for an unreadable subdirectory."""
        with translate_os_errors(self.folder):
            if not is_directory(self.folder):
                raise self._make_missing_store_error()
            subdirectories = _list_entries(self._users_directory)
        versions = {}
        for subdirectory in subdirectories:
            try:
                for entry in _list_entries(subdirectory):
                    if entry.name.endswith(".model"):
                        with suppress(FileNotFoundError):  # removed concurrently
                            versions[entry.path] = UserFileVersion.from_stat(entry.stat())
            except OSError as error:
                on_error(subdirectory.path, describe_os_error(error))
        return versions

    def get_version(self, user: str) -> UserFileVersion:
        with self._open_user_file(user) as (stream, _):
            return UserFileVersion.from_stat(os.fstat(stream.fileno()))

    def read_user_header(self, path: str) -> User:
        with translate_os_errors(path):
            try:
                with open(path, "rb") as stream:
                    return read_header(stream, Path(path))[0]
            except FileNotFoundError:
                raise NotEnrolledError(f"{path}: the user has been removed.") from None

    def load_user(self, user: str) -> tuple[User, Arrays]:
        """Return the header and the model matrices of `user`. Raise NotEnrolledError if there is no such user."""
        with self._open_user_file(user) as (stream, stored_id):
            return read_user(stream, Path(stream.name), stored_id)

    def read_audio(self, user: str) -> StoredAudio | None:
        """Return the stored recordings of `user`, or None if the user was enrolled without `keep_audio`."""
        with self._open_user_file(user) as (stream, stored_id):
            return read_stored_audio(stream, Path(stream.name), stored_id)

    def is_audio_storage_enabled(self, user: str) -> bool:
        """Return `keep_audio` or, if that is None, whether the audio of `user` is stored now."""
        if self.keep_audio is not None:
            return self.keep_audio
        with (
            suppress(NotEnrolledError),
            self._open_user_file(user) as (stream, _),
            suppress(SaysoError),
        ):  # a damaged header
            return read_header(stream, Path(stream.name))[0].audio_kept
        return False

    def ensure_users_directory(self) -> Path:
        """Return the private directory for per-user state. Create the store if it does not exist."""
        with translate_os_errors(self.folder):
            if is_file(self.folder):
                raise SaysoError(
                    f"{self.folder}: the store path is a file. Pass a directory as --store (in Python, store)."
                )
            self.folder.mkdir(_PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
            make_private_directory(self._users_directory)
            self._users_directory.chmod(_PRIVATE_DIRECTORY_MODE)
            if (
                set(self.folder.iterdir()) <= {self._users_directory, self._lock_path}
                and self.folder.stat().st_uid == os.geteuid()
            ):
                self.folder.chmod(_PRIVATE_DIRECTORY_MODE)  # a directory with other content retains its mode
        return self._users_directory

    def save_user(
        self,
        user: User,
        matrices: Arrays,
        replace: bool = False,
        audio: StoredAudio | None = None,
        expected_version: UserFileVersion | None = None,
    ) -> User:
        """Store `user`, and return it with the stored form of its id.

        With `expected_version`, replace only that version, so that a concurrent removal or enrollment is not undone.
        """
        self.check_id_available(user.user, replace=True)  # an invalid id creates no store
        self.ensure_users_directory()
        with translate_os_errors(self.folder), self.hold_write_lock() as is_locked:
            if expected_version is None:
                self.check_id_available(user.user, replace)
            elif self.get_version(user.user) != expected_version:
                raise VersionConflictError(
                    f"User {user.user!r} was re-enrolled concurrently, so this update was not saved. Retry it."
                )
            user = dataclasses.replace(user, user=self._find_stored_id(user.user) or normalize_user_id(user.user))
            path = self._get_user_path(user.user)
            make_private_directory(path.parent)
            if is_locked:  # without a lock, a partial file may belong to an active writer
                remove_partial_files(path.parent)
            write_private_file(path, encode_user(user, matrices, audio))
        return user

    def check_id_available(self, user: str, replace: bool) -> None:
        """Raise SaysoError if `user` is enrolled and `replace` is false, or is new and not a valid id."""
        if user not in self:
            check_new_user_id(user)
        elif not replace:
            raise SaysoError(
                f"{self.folder}: user {user!r} is already enrolled. "
                "To overwrite the enrollment, pass --replace (in Python, replace=True)."
            )

    def remove(self, user: str) -> None:
        """Delete the file of `user`, all temporary files, and the service's record of the user's attempts.

        The last two are deleted even if `user` is not enrolled, which completes an interrupted removal.
        """
        check_user_id(user)
        with translate_os_errors(self.folder):
            if not is_directory(self._users_directory):  # a directory that is not a store gets no lock file
                raise self._make_not_enrolled_error(user)
            with self.hold_write_lock() as is_locked:
                if is_locked:
                    remove_partial_files(self._users_directory)  # a temporary file may contain any user's audio
                if (stored_id := self._find_stored_id(user)) is not None:
                    (path := self._get_user_path(stored_id)).unlink()
                    _sync_directory(path.parent)  # the removal must survive a power failure
                    if is_locked:
                        with suppress(OSError):  # not empty
                            path.parent.rmdir()  # its name is a prefix of the id's hash
                erase_attempts(self._users_directory, user)
            if stored_id is None:
                raise self._make_not_enrolled_error(user)

    @contextmanager
    def hold_write_lock(self) -> Iterator[bool]:
        """Exclude other writers: threads, processes and NFS clients. Yield False if the file system has no locks."""
        create_private_file(self._lock_path)
        with hold_file_lock(self._lock_path) as is_locked:
            yield is_locked

    def _find_stored_id(self, user: str) -> str | None:
        """Return the id under which `user` is stored, or None. Version 0.3.0 stored ids without normalization."""
        check_user_id(user)
        with translate_os_errors(self.folder):
            return next(
                (
                    equivalent_id
                    for equivalent_id in list_equivalent_ids(user)
                    if path_exists(self._get_user_path(equivalent_id))
                ),
                None,
            )

    @contextmanager
    def _open_user_file(self, user: str) -> Iterator[tuple[BinaryIO, str]]:
        """Yield the open file of `user`, and the id under which it is stored."""
        if (stored_id := self._find_stored_id(user)) is None:
            raise self._make_not_enrolled_error(user)
        with translate_os_errors(path := self._get_user_path(stored_id)):
            try:
                with open(path, "rb") as stream:
                    yield stream, stored_id
            except FileNotFoundError:  # removed concurrently
                raise self._make_not_enrolled_error(user) from None

    def _get_user_path(self, stored_id: str) -> Path:
        """Return the file path for `stored_id`. Hashing prevents path traversal and case-insensitive collisions."""
        digest = hash_user_id(stored_id)
        return self._users_directory.joinpath(digest[:2], f"{digest}.model")

    def _make_not_enrolled_error(self, user: str) -> SaysoError:
        if not is_directory(self.folder):
            return self._make_missing_store_error()
        return NotEnrolledError(f"{self.folder}: user {user!r} is not enrolled. Check the id, or run `sayso enroll`.")

    def _make_missing_store_error(self) -> SaysoError:
        return NotEnrolledError(f"{self.folder}: no such store. Check the path, or create a store with `sayso enroll`.")


def _list_entries(directory: PathLike) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except FileNotFoundError, NotADirectoryError:
        return []


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
