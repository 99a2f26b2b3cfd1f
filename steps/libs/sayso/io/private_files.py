"""Files and directories that only their owner can read. Those that root creates take their parent directory's owner."""

import errno
import os
from contextlib import ExitStack, suppress
from pathlib import Path

_NO_TMPFILE_ERRNOS = (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL)
_DESCRIPTOR_DIRECTORY = "/proc/self/fd"


def make_private_directory(path: Path) -> None:
    """Create the directory `path` with mode 700, unless it exists."""
    try:
        path.mkdir(0o700)
    except FileExistsError:
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        _inherit_owner(descriptor, path.parent)
    finally:
        os.close(descriptor)


def create_private_file(path: Path) -> None:
    """Create the empty file `path` with mode 600. An existing file is not opened, which would drop its POSIX locks."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return
    try:
        _inherit_owner(descriptor, path.parent)
    finally:
        os.close(descriptor)


def write_private_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically and durably, with mode 600.

    With O_TMPFILE the file has no name until it is complete, so a killed process leaves nothing. A temporary name,
    which `remove_partial_files` deletes, exists only between the link and the rename that replace an existing file.
    Without O_TMPFILE (NFS, macOS), it exists for the entire write.
    """
    temporary_path = path.with_name(f".{os.urandom(8).hex()}.sayso-partial")
    try:
        with ExitStack() as stack:
            stack.callback(os.close, directory_descriptor := os.open(path.parent, os.O_RDONLY))
            stack.callback(temporary_path.unlink, missing_ok=True)
            descriptor = _open_unnamed_file(path.parent)
            is_unnamed = descriptor is not None
            if descriptor is None:
                descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            stream = stack.enter_context(open(descriptor, "wb"))
            _inherit_owner(descriptor, path.parent)
            stream.write(content)
            stream.flush()
            os.fsync(descriptor)
            if is_unnamed:
                try:
                    os.link(f"{_DESCRIPTOR_DIRECTORY}/{descriptor}", path, follow_symlinks=True)
                except FileExistsError:
                    os.link(f"{_DESCRIPTOR_DIRECTORY}/{descriptor}", temporary_path, follow_symlinks=True)
                    os.replace(temporary_path, path)
            else:
                os.replace(temporary_path, path)
            os.fsync(directory_descriptor)
    except OSError as error:
        error.filename = str(path)
        raise


def _open_unnamed_file(directory: Path) -> int | None:
    """Return the descriptor of an O_TMPFILE file in `directory`, or None if such a file could not be linked there."""
    if not hasattr(os, "O_TMPFILE") or not os.path.isdir(_DESCRIPTOR_DIRECTORY):
        return None
    try:
        return os.open(directory, os.O_WRONLY | os.O_TMPFILE, 0o600)
    except OSError as error:
        if error.errno in _NO_TMPFILE_ERRNOS:
            return None
        raise


def _inherit_owner(descriptor: int, directory: Path) -> None:
    """Give the open file the owner and group of `directory`, if this process is root and the owner is not."""
    if os.geteuid() == 0 and (status := directory.stat()).st_uid != 0:
        with suppress(PermissionError):  # NFS with root_squash, or a container without CAP_CHOWN
            os.fchown(descriptor, status.st_uid, status.st_gid)
