"""Cache validation of artifacts. recipe/experiment.py declares each artifact's inputs and output files.

An artifact is current while its stamp has the fingerprint of its inputs and its files are unmodified.
Rebuilding it removes its previous files, and every artifact that depends on a previous version of it.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.core.errors import SaysoError
from sayso.core.paths import is_file, list_matching_paths, path_exists
from sayso.io.atomic import read_json, write_json
from sayso.io.fingerprints import compute_file_checksum

log = logging.getLogger("sayso")


def compute_digest(*values: Any) -> str:
    """Return a 32-digit hex digest of `values`. Each must be bytes, or have a complete and stable repr."""
    hasher = hashlib.sha256()
    for value in values:
        data = value if isinstance(value, bytes) else repr(value).encode(errors="surrogateescape")
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()[:32]


@dataclass(frozen=True)
class Artifact:
    """A group of files in an experiment directory that are built together."""

    experiment_directory: Path
    name: str
    stage: int
    input_digest: str  # digest of its settings, data and code
    outputs: Sequence[Path] = ()  # possible output files; *.ark matches all such files in a directory
    dependencies: Sequence[Artifact] = ()  # its files are invalid if one of these is rebuilt from other inputs
    is_checksummed: bool = False  # validate the files by checksum instead of by size

    @property
    def fingerprint(self) -> str:
        return (
            compute_digest(self.input_digest, *(dependency.fingerprint for dependency in self.dependencies))
            if self.dependencies
            else self.input_digest
        )

    @property
    def stamp(self) -> Path:
        return self.experiment_directory / "stamps" / f"{self.name}.json"

    @classmethod
    def from_stamp(cls, experiment_directory: Path, name: str, stage: int) -> list[Artifact]:
        """Return a list with the stored artifact `name`, whatever its inputs were, or [] if it has no stamp."""
        stamp = _read_stamp(experiment_directory / "stamps" / f"{name}.json")
        return [cls(experiment_directory, name, stage, stamp["fingerprint"])] if stamp else []

    def is_current(self) -> bool:
        """Return whether the stamp has the current fingerprint and every recorded file is unmodified."""
        stamp = _read_stamp(self.stamp)
        return stamp.get("fingerprint") == self.fingerprint and all(
            is_file(self.experiment_directory / name)
            and self._compute_file_signature(self.experiment_directory / name) == signature
            for name, signature in stamp["files"].items()
        )

    def require_current(self) -> None:
        """Raise SaysoError, naming the stage to run, unless the artifact is current."""
        if not self.is_current():
            outdated_state = "is out of date: its settings, inputs, code or files have changed"
            state = outdated_state if path_exists(self.stamp) else "has not run"
            raise SaysoError(
                f"{self.experiment_directory}: stage {self.stage} ({self.name}) {state}. Run with --stage {self.stage}."
            )

    @contextmanager
    def write_outputs(self) -> Iterator[None]:
        """Remove the previous outputs on entry and write the stamp on exit. Until then, the artifact is missing."""
        _remove_dependants(self.stamp, self.fingerprint)
        for path in (self.stamp, *self._list_output_files()):
            path.unlink(missing_ok=True)
        yield
        files = {
            str(path.relative_to(self.experiment_directory)): self._compute_file_signature(path)
            for path in self._list_output_files()
        }
        dependency_fingerprints = {dependency.name: dependency.fingerprint for dependency in self.dependencies}
        write_json(self.stamp, {"fingerprint": self.fingerprint, "needs": dependency_fingerprints, "files": files})

    def _list_output_files(self) -> list[Path]:
        matches = (
            list_matching_paths(output.parent, output.name) if output.stem == "*" else [output]
            for output in self.outputs
        )
        return sorted(path for paths in matches for path in paths if is_file(path))

    def _compute_file_signature(self, path: Path) -> int | str:
        return compute_file_checksum(path) if self.is_checksummed else path.stat().st_size


def get_archive_patterns(directory: Path) -> list[Path]:
    return [directory / pattern for pattern in ("*.ark", "*.scp", "*.json")]


def _remove_dependants(stamp_path: Path, fingerprint: str | None) -> None:
    """Remove every artifact that depends on `stamp_path` with a fingerprint other than `fingerprint`.

    Each stamp is removed after its files and its dependants, so that a killed run leaves no untracked files.
    """
    for path in list_matching_paths(stamp_path.parent, "*.json"):
        stamp = _read_stamp(path)
        if stamp.get("needs", {}).get(stamp_path.stem, fingerprint) != fingerprint:
            _remove_dependants(path, None)
            for name in stamp["files"]:
                (path.parents[1] / name).unlink(missing_ok=True)
                level = logging.INFO if name.endswith(".scores") else logging.DEBUG
                log.log(level, "Removed %s, which is out of date", path.parents[1] / name)
            path.unlink()


def _read_stamp(stamp_path: Path) -> dict[str, Any]:
    try:
        return read_json(stamp_path)
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
