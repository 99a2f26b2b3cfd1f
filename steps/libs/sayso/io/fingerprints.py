"""Change detection for files and arrays: file stamps, sampled checksums and full checksums."""

import hashlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sayso.io.atomic import PathLike

if TYPE_CHECKING:
    from sayso.core.arrays import Floats


def get_file_stamps(paths: Iterable[PathLike]) -> list[tuple[int, int] | None]:
    """Return the (size in bytes, mtime in ns) of each of `paths`, or None where stat fails.

    Hashing all audio on every run would cost as much as feature extraction.
    """
    stamps: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)
            stamps.append((status.st_size, status.st_mtime_ns))
        except OSError, ValueError:
            stamps.append(None)
    return stamps


def compute_file_checksum(path: PathLike) -> str:
    """Return the SHA-256 digest of the file `path`, in hexadecimal."""
    hasher = hashlib.sha256()
    with open(path, "rb", buffering=0) as stream:
        while block := stream.read(1 << 16):
            hasher.update(block)
    return hasher.hexdigest()


def compute_array_checksum(array: Floats) -> str:
    """Return a hash of the length of `array` and about 1,000 of its rows, which suffices to distinguish recordings."""
    return hashlib.blake2b(b"%d " % len(array) + array[:: 1 + len(array) // 1000].tobytes(), digest_size=8).hexdigest()
