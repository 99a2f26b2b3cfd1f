"""The manifest, bundle.json: format version, settings, identity and checksums. Earlier formats are migrated on read."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from sayso import __version__
from sayso.bundle.migrations.format_1 import migrate_format_1_settings
from sayso.bundle.schema import SettingsBlock
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import to_keyed_dict
from sayso.core.paths import is_file, path_exists
from sayso.io.atomic import write_json
from sayso.io.atomic_directory import list_files
from sayso.io.fingerprints import compute_file_checksum
from sayso.system.files import HMM_FILES, MANIFEST_FILE

BUNDLE_FORMAT_VERSION = 2  # a release reads every format version <= this value
# The identity hashes only these. Other content, such as fusion and thresholds, may change without re-enrollment.
ENROLLMENT_SETTINGS = ("audio", "features", "augment", "hmm", "scorers")
ENROLLMENT_FILES = (*HMM_FILES, "scorers/", "networks/", "noises/")


@dataclass(frozen=True)
class Manifest:
    identity: str
    settings: SettingsBlock  # with the keys of schema.yaml
    files: dict[str, str]  # SHA-256 by relative path

    @classmethod
    def from_files(cls, directory: Path, settings: SettingsBlock, identity: str | None = None) -> Manifest:
        """Return a manifest of the files in `directory`. If `identity` is None, compute it from the models."""
        files = {
            name: compute_file_checksum(directory / name) for name in list_files(directory) if name != MANIFEST_FILE
        }
        model_files = {name: checksum for name, checksum in files.items() if name.startswith(ENROLLMENT_FILES)}
        return cls(
            identity or _compute_digest([model_files, [settings[block] for block in ENROLLMENT_SETTINGS]]),
            settings,
            files,
        )

    @classmethod
    def read_file(cls, directory: Path) -> Manifest:
        """Read the manifest of the bundle in `directory`, and validate its format version and checksum."""
        path = directory / MANIFEST_FILE
        if not is_file(path):
            cause = (
                f"the directory is not a bundle ({path.name} is missing)"
                if path_exists(directory)
                else "no such bundle"
            )
            raise SaysoError(f"{directory}: {cause}. Create one with `sayso export EXP/NAME BUNDLE`.")
        try:
            document = json.loads(path.read_text(encoding="utf-8-sig"))
            if document["format"] > BUNDLE_FORMAT_VERSION:
                raise SaysoError(
                    f"{path}: the bundle has format {document['format']}, but the maximum supported format is "
                    f"{BUNDLE_FORMAT_VERSION}. Upgrade sayso."
                )
            if document["format"] == 1 and document["identity"] == _compute_digest(document["files"]):
                _check_file(directory / "settings.yaml", document["files"]["settings.yaml"])
                settings = migrate_format_1_settings((directory / "settings.yaml").read_bytes())
                return cls(document["identity"], settings, document["files"])
            if (
                document["checksum"]
                == (manifest := cls(document["identity"], document["settings"], document["files"])).checksum
            ):
                return manifest
        except ValueError, KeyError, TypeError, AttributeError:
            pass
        raise make_damage_error(path, "the manifest is truncated or was modified")

    @property
    def checksum(self) -> str:
        # The digest sorts keys, but the order of the scorers is significant.
        return _compute_digest([self.identity, self.settings, self.files, list(self.settings["scorers"])])

    def write_file(self, directory: Path) -> None:
        header = {"format": BUNDLE_FORMAT_VERSION, "written_by": f"sayso {__version__}", "checksum": self.checksum}
        write_json(directory / MANIFEST_FILE, header | to_keyed_dict(self))

    def check_files(self, directory: Path) -> None:
        """Raise SaysoError if a listed file is missing from `directory` or has a different checksum."""
        for name, checksum in self.files.items():
            _check_file(directory / name, checksum)


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _check_file(path: Path, expected_checksum: str) -> None:
    if not is_file(path):
        raise make_damage_error(path, "the file is missing")
    if compute_file_checksum(path) != expected_checksum:
        raise make_damage_error(path, "the file has changed since export (checksum mismatch)")


def make_damage_error(path: Path, cause: str) -> SaysoError:
    """Return the error for the bundle file `path`, which is invalid because of `cause`."""
    return SaysoError(f"{path}: the bundle is damaged: {cause}. Copy it again, or export it with --replace.")
