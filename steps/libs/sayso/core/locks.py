"""File locks that are released when their process exits, where the file system has them, and fork-safe thread locks."""

import errno
import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_fork_lock = threading.RLock()  # held across a fork, and while either registry changes
_lock_descriptors: set[int] = set()
_thread_locks: WeakSet[ForkSafeLock] = WeakSet()


def acquire_lock_if_supported(acquire: Callable[[], object]) -> bool:
    """Call `acquire`. Return False if the file system does not support locks, as on some Lustre and NFS mounts."""
    try:
        acquire()
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise
        return False
    return True


@contextmanager
def hold_file_lock(path: Path) -> Iterator[bool]:
    """Hold an exclusive flock on the existing file `path`. Yield False if its file system has no locks.

    A forked child shares its parent's flock, so it closes the descriptor, and the parent also unlocks explicitly.
    """
    with _fork_lock:
        _lock_descriptors.add(descriptor := os.open(path, os.O_RDWR))
    is_locked = False
    try:
        is_locked = acquire_lock_if_supported(lambda: fcntl.flock(descriptor, fcntl.LOCK_EX))
        yield is_locked
    finally:
        with _fork_lock:
            if descriptor in _lock_descriptors:
                _lock_descriptors.remove(descriptor)
                try:
                    if is_locked:
                        fcntl.flock(descriptor, fcntl.LOCK_UN)
                finally:
                    os.close(descriptor)


class ForkSafeLock:
    """A thread lock that is unlocked in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        with _fork_lock:
            _thread_locks.add(self)

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


def _reset_locks_in_child() -> None:
    while _lock_descriptors:
        os.close(_lock_descriptors.pop())
    for thread_lock in _thread_locks:
        thread_lock.lock = threading.Lock()
    _fork_lock.release()


os.register_at_fork(before=_fork_lock.acquire, after_in_parent=_fork_lock.release, after_in_child=_reset_locks_in_child)
