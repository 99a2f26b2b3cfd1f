"""Atomic file writes. All output files are written through this module."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from sayso.core.errors import SaysoError

type PathLike = str | os.PathLike[str]
_PARTIAL_SUFFIX = ".sayso-partial"
_BUFFER_BYTES = 1 << 19  # the default would cost system calls for each record of an archive


def is_stream(path: PathLike) -> bool:
    """Return whether `path` is a device, a pipe or a directory, none of which may be replaced by a regular file."""
    return str(path).startswith(("/dev/std", "/dev/fd/")) or (os.path.exists(path) and not os.path.isfile(path))


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary stream on a temporary file, which is renamed to `path` if the block raises no exception."""
    path = Path(path)
    if is_stream(path):
        with open(os.dup(1), "wb") if str(path) == "/dev/stdout" else open(path, "ab") as stream:
            yield stream
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.urandom(8).hex()}{_PARTIAL_SUFFIX}")
    try:
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        with open(descriptor, "wb", _BUFFER_BYTES) as stream:
            yield stream
        os.replace(temporary_path, path)
    except BaseException as error:
        temporary_path.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno and str(error.filename or temporary_path) == str(temporary_path):
            error.filename = str(path)
        raise


def write_text(path: PathLike, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as stream:
        stream.write(text.encode(errors="surrogateescape"))  # a file name that is not UTF-8 keeps its bytes


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: PathLike) -> Any:
    """Return the value that `write_json` wrote to `path`."""
    return json.loads(Path(path).read_text(encoding="utf-8", errors="surrogateescape"))


def check_output_is_not_input(output_path: Path, input_paths: Iterable[Path]) -> None:
    """Raise SaysoError if `output_path` resolves to one of `input_paths`."""
    if output_path.resolve() in {path.resolve() for path in input_paths}:
        raise SaysoError(
            f"{output_path}: the output path is one of the inputs, which would be overwritten. Use another path."
        )


def remove_partial_files(directory: PathLike) -> None:
    """Delete killed writers' temporary files under `directory`. No process may be writing under it."""
    for temporary_path in Path(directory).rglob(f".*{_PARTIAL_SUFFIX}"):
        temporary_path.unlink(missing_ok=True)
