"""The exception for user errors, and the translation of OSError to it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


class SaysoError(Exception):
    """An error that the user can correct. The message gives the file, line, cause and remedy."""


def describe_os_error(error: OSError, default_path: str | os.PathLike[str] | None = None) -> str:
    """Return a message with the path and cause of `error`. Use `default_path` if `error` has no filename."""
    path = error.filename or default_path
    prefix = f"{path}: " if path else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{prefix}the disk is full. Free disk space and rerun the command; completed files are preserved."
    return f"{prefix}{error.strerror or error}."


@contextmanager
def translate_os_errors(default_path: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """Re-raise OSError as SaysoError, naming its filename or else `default_path`. Also works as a decorator."""
    try:
        yield
    except OSError as error:
        raise SaysoError(describe_os_error(error, default_path)) from error
