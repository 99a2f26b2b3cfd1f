"""Location of numba's cache of compiled functions, and detection of corrupt cache files."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from sayso.core.locks import ForkSafeLock

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_NUMBA_CONFIG_LOCK = ForkSafeLock()
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def create_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Return `numba.njit(**options)(function)`, cached in `get_jit_cache_directory()` unless that is None."""
    import numba

    config: Any = numba.config
    with _NUMBA_CONFIG_LOCK:
        if (cache_directory := get_jit_cache_directory()) is None:
            return numba.njit(**options)(function)
        previous_directory, config.CACHE_DIR = config.CACHE_DIR, str(cache_directory)
        try:
            return numba.njit(cache=True, **options)(function)
        finally:
            config.CACHE_DIR = previous_directory  # the calling program may use numba too


@contextmanager
def verify_cache_files(dispatcher: Any) -> Iterator[None]:
    """Delete the cache files of `dispatcher` if one is corrupt. On exit, append a checksum to each file that it saved.

    numba executes cache files without validation. They are pickles, so it ignores trailing bytes. No lock is needed:
    numba replaces files atomically, and deleting one that another process has just saved only costs a compilation.
    """
    paths = _list_cache_files(dispatcher)
    if not all(map(_is_intact, paths)):
        for path in paths:  # all of them, because a new index reuses the names of the data files
            path.unlink(missing_ok=True)
    miss_count = dispatcher.stats.cache_misses.total()
    try:
        yield
    finally:
        if dispatcher.stats.cache_misses.total() > miss_count:
            for path in _list_cache_files(dispatcher):
                with suppress(OSError), open(path, "r+b") as stream:
                    if not _ends_with_checksum(path, content := stream.read()):
                        stream.write(_compute_checksum(path, content))


def _list_cache_files(dispatcher: Any) -> list[Path]:
    """Return the index (.nbi) and data (.nbc) files of `dispatcher`."""
    if (directory := dispatcher.stats.cache_path) is None:
        return []
    function = dispatcher.py_func
    return list(Path(directory).glob(f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}-*.nb[ic]"))


def _is_intact(path: Path) -> bool:
    try:
        return _ends_with_checksum(path, path.read_bytes())
    except OSError:
        return False


def _ends_with_checksum(path: Path, content: bytes) -> bool:
    return content[-_CHECKSUM_SIZE:] == _compute_checksum(path, content[:-_CHECKSUM_SIZE])


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(path.name) + payload).digest()


@cache
def get_jit_cache_directory() -> Path | None:
    """Return the first writable JIT cache directory, or None.

    Its name is a hash of all JIT sources, because numba does not detect a change to a callee in another file.
    """
    sources = {path: path.read_bytes() for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))}
    jit_sources = [source for path, source in sources.items() if is_jit_source(path, source)]
    directory_name = "sayso-" + hashlib.sha256(b"".join(jit_sources)).hexdigest()[:16]
    installed_cache = PACKAGE_DIRECTORY / "__pycache__" / directory_name
    for cache_directory in (parent / directory_name for parent in _iterate_cache_parents()):
        with suppress(OSError):
            cache_directory.parent.mkdir(parents=True, exist_ok=True)
            if installed_cache.is_dir() and not cache_directory.exists():  # numba ignores a read-only cache
                _copy_cache_atomically(installed_cache, cache_directory)
            cache_directory.mkdir(exist_ok=True)
            tempfile.TemporaryFile(dir=cache_directory).close()
            return cache_directory
    return None


def is_jit_source(module_path: Path, source: bytes) -> bool:
    """Return whether compiled code depends on the module at `module_path`, whose content is `source`."""
    return b"@jit" in source or module_path.stem in ("arrays", "simd", "simd_llvm")  # JIT functions import these


def _iterate_cache_parents() -> Iterator[Path]:
    """Yield the candidate parent directories of the JIT cache, in order of preference."""
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(configured_directory).absolute()
    yield PACKAGE_DIRECTORY / "__pycache__"
    if (user_cache_directory := Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))).is_absolute():
        yield user_cache_directory / "numba"
    with suppress(OSError):
        private_directory = Path(tempfile.gettempdir(), f"sayso-{os.getuid()}")
        private_directory.mkdir(0o700, exist_ok=True)
        # Cache files are executed, so only this user may have access.
        if (status := private_directory.lstat()).st_uid == os.getuid() and not status.st_mode & 0o077:
            yield private_directory


def _copy_cache_atomically(source_directory: Path, target_directory: Path) -> None:
    """Copy the cache in `source_directory` to `target_directory` atomically, as processes may start concurrently."""
    with tempfile.TemporaryDirectory(dir=target_directory.parent) as staging_directory, suppress(OSError):
        for path in source_directory.glob("*/*.nb?"):  # copy the contents only, not the read-only permissions
            staged_path = Path(staging_directory, target_directory.name, path.parent.name, path.name)
            staged_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, staged_path)
        Path(staging_directory, target_directory.name).rename(target_directory)
