"""Atomic replacement of a directory's files. The directory itself is never renamed, and its parent is not written.

A writer fills a draft inside the directory, and commits it by renaming it to JOURNAL_NAME. While that journal exists,
readers read the files in it. The writer then installs them in the directory and deletes the journal. If it is killed
first, the next writer does so.
"""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sayso.core.locks import acquire_lock_if_supported
from sayso.core.paths import is_file, path_exists
from sayso.io.atomic import read_json, write_json
from sayso.io.fingerprints import compute_file_checksum

JOURNAL_NAME, DRAFT_PREFIX = ".sayso-journal", ".sayso-draft-"
_NEW_FILES, _OBSOLETE_NAMES = "files", "obsolete.json"  # the entries of a draft or journal


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of the files under `directory`, excluding drafts and the journal."""
    names = (path.relative_to(directory).as_posix() for path in directory.rglob("*") if not path.is_dir())
    return sorted(name for name in names if not name.startswith((JOURNAL_NAME, DRAFT_PREFIX)))


@contextmanager
def replace_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty directory, whose files replace all those of `directory` unless the block raises.

    Create `directory` if it does not exist. Exclude other writers until the block ends.
    """
    is_new = not path_exists(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with _lock_directory(directory, fcntl.LOCK_EX):
        draft = _make_draft_path(directory)
        try:
            _recover_directory(directory)
            previous_names = list_files(directory)
            draft.mkdir()
            (draft / _NEW_FILES).mkdir()
            yield draft / _NEW_FILES
            write_json(draft / _OBSOLETE_NAMES, sorted(set(previous_names) - set(list_files(draft / _NEW_FILES))))
            _sync_paths(*draft.rglob("*"), draft)
            os.rename(draft, directory / JOURNAL_NAME)
            _recover_directory(directory)
        except BaseException as error:
            with suppress(OSError):
                _recover_directory(directory)
                if is_new:
                    directory.rmdir()  # fails if the draft was committed
            if isinstance(error, OSError) and DRAFT_PREFIX in f"{error.filename} {error.filename2}":
                error.filename = str(directory)  # not the deleted draft, nor the source of a failed copy
            raise


def read_directory[Result](directory: Path, read: Callable[[Path], Result], version_file: str) -> Result:
    """Return `read(path)`, where `path` holds one complete version of the files of `directory`. Write nothing.

    `version_file` names a file whose content differs between versions. `read` is repeated if a writer interferes.
    """
    path_exists(directory / version_file)  # so that a PermissionError names this file, and not an absent journal
    if (version := _get_version(directory, version_file)) is not None:
        try:
            result = read(directory)
        except Exception:
            if _get_version(directory, version_file) == version:
                raise
        else:
            if _get_version(directory, version_file) == version:
                return result
    with _lock_directory(directory, fcntl.LOCK_SH):
        return read(directory / JOURNAL_NAME / _NEW_FILES if path_exists(directory / JOURNAL_NAME) else directory)


def get_root_directory(path: Path) -> Path:
    """Return the `directory` for which `read_directory` passed `path` to `read`."""
    return path.parents[1] if path.parts[-2:] == (JOURNAL_NAME, _NEW_FILES) else path


def _get_version(directory: Path, version_file: str) -> tuple[int, ...] | None:
    """Return a value that each replacement changes, or None while the files of `directory` may be of two versions."""
    if path_exists(directory / JOURNAL_NAME):
        return None
    version: tuple[int, ...] = ()
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.stat(directory / version_file)
        version = status.st_ino, status.st_ctime_ns
    return None if path_exists(directory / JOURNAL_NAME) else version  # a writer may have committed during the stat


def _recover_directory(directory: Path) -> None:
    """Install and delete the journal, if there is one, and delete all drafts. Safe to interrupt and to repeat."""
    journal = directory / JOURNAL_NAME
    if path_exists(journal):
        _sync_paths(directory)
        _install_journal(journal, directory)
        os.rename(journal, _make_draft_path(directory))  # readers must not see a partly deleted journal
        _sync_paths(directory)
    for draft in directory.glob(f"{DRAFT_PREFIX}*"):
        shutil.rmtree(draft, ignore_errors=True)


def _install_journal(journal: Path, directory: Path) -> None:
    """Make the files of `directory` equal to those of `journal`. Leave unchanged files untouched."""
    for name in set(read_json(journal / _OBSOLETE_NAMES)) & set(list_files(directory)):
        (directory / name).unlink()
        with suppress(OSError):  # the subdirectory is not empty
            for parent in Path(name).parents[:-1]:
                (directory / parent).rmdir()
    (staging_directory := _make_draft_path(directory)).mkdir()
    for index, name in enumerate(list_files(journal / _NEW_FILES)):
        source, staged, target = journal / _NEW_FILES / name, staging_directory / str(index), directory / name
        parents = [directory / parent for parent in reversed(Path(name).parents[:-1])]
        for parent in parents:
            if parent.is_symlink():  # never write outside `directory`
                parent.unlink()
            parent.mkdir(exist_ok=True)
        if target.is_symlink() or not (
            is_file(target) and compute_file_checksum(source) == compute_file_checksum(target)
        ):
            try:
                os.link(source, staged)
            except OSError:  # the file system has no hard links
                shutil.copyfile(source, staged)
                _sync_paths(staged)
            os.replace(staged, target)
            _sync_paths(*parents, directory)


def _make_draft_path(directory: Path) -> Path:
    return directory / f"{DRAFT_PREFIX}{os.urandom(8).hex()}"


def _sync_paths(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _lock_directory(directory: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        acquire_lock_if_supported(lambda: fcntl.flock(descriptor, operation))
        yield
    finally:
        # Unlock explicitly: a forked child's descriptor would keep the lock.
        acquire_lock_if_supported(lambda: fcntl.flock(descriptor, fcntl.LOCK_UN))
        os.close(descriptor)
