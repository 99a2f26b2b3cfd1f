"""Binary streams on files and shell commands. Failures are raised as SaysoError."""

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from sayso.core.errors import SaysoError
from sayso.io.atomic import PathLike, write_atomically

READ_CHUNK_BYTES = 1 << 24


def open_file(path: PathLike, buffering: int = -1) -> Any:
    """Open `path` as a binary input stream. `path` is never executed as a command."""
    try:
        return open(os.dup(0) if path == "/dev/stdin" else path, "rb", buffering=buffering)
    except FileNotFoundError:
        raise SaysoError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise SaysoError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from None
    except ValueError:
        raise SaysoError(f"{str(path)!r} is not a valid file name. Check the path.") from None


@contextmanager
def open_input(path: PathLike) -> Iterator[io.BufferedReader]:
    """Yield a binary stream of the content of `path`, decompressed if its name ends in .gz."""
    with open_file(path) as stream:
        if not str(path).endswith(".gz"):
            yield stream
            return
        import gzip

        decompressor: Any = gzip.GzipFile(fileobj=stream)
        try:
            yield io.BufferedReader(decompressor)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise SaysoError(
                f"{path}: the gzip file is truncated or corrupt ({error}). Regenerate or copy it again."
            ) from None


@contextmanager
def open_output(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary stream that writes `path` atomically, compressed if its name ends in .gz."""
    with write_atomically(path) as stream:
        if not str(path).endswith(".gz"):
            yield stream
            return
        import gzip

        compressor: Any = gzip.GzipFile("", "wb", 1, stream, mtime=0)  # no name or mtime, for reproducibility
        with io.BufferedWriter(compressor, 1 << 16) as buffered_stream:
            yield buffered_stream


@contextmanager
def open_command_stdin(command: str) -> Iterator[BinaryIO]:
    """Run the shell command `command` and yield its stdin, as for Kaldi's `| command`."""
    import subprocess

    process: Any = subprocess.Popen(command, shell=True, stdin=subprocess.PIPE)
    try:
        with process:
            yield process.stdin
    except BrokenPipeError:
        if not process.wait():
            raise
    if process.returncode:
        raise SaysoError(f"the command `{command.strip()}` failed with status {process.returncode}.")


@contextmanager
def open_command_stdout(command: str) -> Iterator[io.BufferedReader]:
    """Run the shell command `command` and yield its stdout, as for Kaldi's `command |`.

    If the exit status is nonzero, raise a SaysoError that includes the end of its stderr.
    """
    import subprocess
    import tempfile

    command = command.strip().removesuffix("|").rstrip()
    with tempfile.TemporaryFile() as stderr_file:
        process: Any = subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr_file
        )

        def check_exit_status() -> None:
            if process.returncode:
                stderr_file.seek(max(0, stderr_file.seek(0, io.SEEK_END) - 2000))
                stderr = stderr_file.read().decode(errors="replace").strip() or "(nothing on stderr)"
                raise SaysoError(f"the command `{command}` failed with status {process.returncode}: {stderr}") from None

        try:
            yield process.stdout
            while process.stdout.read(1 << 16):
                pass
            process.wait()
            check_exit_status()
        except SaysoError:
            with suppress(subprocess.TimeoutExpired):  # a command failure is the root cause of invalid output
                process.wait(0.5)
                check_exit_status()
            raise
        finally:
            process.stdout.close()
            process.kill()
            process.wait()


def read_bounded_bytes(stream: BinaryIO, size: int) -> bytes:
    """Return at most `size` bytes of `stream`. Memory is bounded by the data read, so `size` may be untrusted."""
    if size <= READ_CHUNK_BYTES:
        return stream.read(size)
    buffer = io.BytesIO()
    while chunk := stream.read(min(READ_CHUNK_BYTES, size - buffer.tell())):
        buffer.write(chunk)
    return buffer.getvalue()
