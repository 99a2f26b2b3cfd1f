"""Path queries that raise PermissionError. The pathlib methods report an unreadable path as absent or empty."""

import errno
import fnmatch
import os
import stat
from pathlib import Path

_ABSENT_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def path_exists(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` exists. Raise OSError if that cannot be determined."""
    return _get_mode(path) != 0


def is_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a regular file. Raise OSError if that cannot be determined."""
    return stat.S_ISREG(_get_mode(path))


def is_directory(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a directory. Raise OSError if that cannot be determined."""
    return stat.S_ISDIR(_get_mode(path))


def _get_mode(path: str | os.PathLike[str]) -> int:
    """Return the `st_mode` of `path`, following symbolic links, or 0 if `path` does not exist."""
    try:
        return os.stat(path).st_mode
    except ValueError:  # the path contains a NUL character
        return 0
    except OSError as error:
        if error.errno in _ABSENT_ERRNOS:
            return 0
        raise


def list_matching_paths(directory: Path, pattern: str = "*") -> list[Path]:
    """Return the sorted entries of `directory` whose names match `pattern`; none if `directory` does not exist."""
    try:
        names = os.listdir(directory)
    except FileNotFoundError, NotADirectoryError:
        return []
    return [directory / name for name in sorted(fnmatch.filter(names, pattern))]
