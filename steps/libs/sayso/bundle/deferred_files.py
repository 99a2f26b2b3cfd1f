"""The bundle files that are read on use, not on opening: the speech detector, the ONNX models and the noises."""

from collections.abc import Mapping
from pathlib import Path

from sayso.core.errors import SaysoError, translate_os_errors
from sayso.core.paths import is_file
from sayso.io.atomic_directory import get_root_directory, list_files
from sayso.io.fingerprints import compute_file_checksum

_DEFERRED_PREFIXES = ("networks/", "noises/")


class DeferredFiles:
    """The deferred files among `checksums`, the manifest's SHA-256 by path relative to `directory`.

    If `directory` is a journal, the next writer deletes it, so identical installed files are used instead.
    """

    def __init__(self, directory: Path, checksums: Mapping[str, str]) -> None:
        self._checksums = {name: value for name, value in checksums.items() if name.startswith(_DEFERRED_PREFIXES)}
        root_directory = get_root_directory(directory)
        is_installed = root_directory == directory or self._checksums == {
            name: compute_file_checksum(root_directory / name)
            for name in list_files(root_directory)
            if name.startswith(_DEFERRED_PREFIXES)
        }
        self.directory = root_directory if is_installed else directory
        self._versions = {name: self._get_version(name) for name in self._checksums}

    def check_unchanged(self) -> None:
        """Raise SaysoError if a file was deleted or changed, since scoring would then mix two bundles' models."""
        with translate_os_errors(self.directory):
            for name, checksum in self._checksums.items():
                if (version := self._get_version(name)) == self._versions[name]:
                    continue
                if version is None or compute_file_checksum(self.directory / name) != checksum:
                    raise SaysoError(
                        f"{self.directory / name}: the file was deleted or replaced after the bundle was opened. "
                        "Open the bundle again, or restart the service."
                    )
                self._versions[name] = version

    def _get_version(self, name: str) -> tuple[int, int] | None:
        if not is_file(path := self.directory / name):
            return None
        status = path.stat()
        return status.st_ino, status.st_ctime_ns
