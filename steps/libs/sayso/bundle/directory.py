"""Loading and writing of bundles: directories that contain a trained system, its decision components and a manifest."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sayso.bundle.deferred_files import DeferredFiles
from sayso.bundle.manifest import Manifest, make_damage_error
from sayso.bundle.schema import deserialize_settings
from sayso.bundle.validation import validate_fusion, validate_mismatch_detector, validate_thresholds
from sayso.core.arrays import Arrays
from sayso.core.errors import SaysoError, translate_os_errors
from sayso.core.paths import is_directory, path_exists
from sayso.decision.policy import DecisionPolicy
from sayso.decision.thresholds import Thresholds
from sayso.io.atomic import PathLike
from sayso.io.atomic_directory import get_root_directory, list_files, read_directory, replace_directory
from sayso.io.kaldi.archive import write_arrays
from sayso.system.files import DECISIONS_FILE, HMM_FILES, MANIFEST_FILE, read_finite_arrays
from sayso.system.settings import SETTINGS_FILE
from sayso.system.trained import System

# Copies of the uncalibrated components, from which every calibration starts.
ORIGINAL_FUSION_COMPONENT, ORIGINAL_THRESHOLDS_COMPONENT = "original_fusion", "original_thresholds"
_BUNDLE_FILE_PATTERN = re.compile(
    "|".join(
        [
            *map(re.escape, (MANIFEST_FILE, SETTINGS_FILE, DECISIONS_FILE, *HMM_FILES)),
            r"\w+\.ark",
            "(scorers|networks|noises)/[^/]+",
        ]
    )
)


@dataclass(frozen=True, eq=False)
class Bundle:
    """A loaded bundle: a trained system, and the components that turn its scores into decisions."""

    folder: Path
    identity: str  # hash of the files and settings that enrollments depend on; equal for a copy
    system: System
    components: dict[str, Arrays]  # by NAME, for each top-level NAME.ark; excluded from `identity`
    deferred_files: DeferredFiles

    @classmethod
    def open(cls, folder: PathLike) -> Bundle:
        """Load the bundle in the directory `folder`, after validating every file against the manifest."""
        with translate_os_errors(folder):
            return read_directory(get_root_directory(Path(folder).absolute()), cls._load_directory, MANIFEST_FILE)

    @classmethod
    def _load_directory(cls, directory: Path) -> Bundle:
        manifest = Manifest.read_file(directory)
        manifest.check_files(directory)
        try:
            settings = deserialize_settings(manifest.settings)
        except SaysoError as error:
            raise SaysoError(f"{directory / MANIFEST_FILE}: {error}") from None
        # Stored paths are relative, so that a bundle is relocatable.
        deferred_files = DeferredFiles(directory, manifest.files)
        base_directory = deferred_files.directory
        network_paths = {name: str(base_directory / path) for name, path in settings.network_paths.items()}
        noise_directory, detector_path = settings.augment.noise_directory, settings.audio.speech_detector
        settings = settings.with_files(network_paths, noise_directory and str(base_directory / noise_directory))
        settings = settings.with_detector(detector_path and str(base_directory / detector_path))
        if settings.audio.speech_detector:
            read_finite_arrays(Path(settings.audio.speech_detector))
        try:
            system = System.from_directory(directory, settings)
        except (LookupError, TypeError, ValueError) as error:
            cause = f"a model array is missing or has the wrong shape ({error})"
            raise make_damage_error(directory, cause) from error
        archive_paths = [directory / name for name in manifest.files if name.endswith(".ark") and "/" not in name]
        components = {path.stem: _read_component(path, system) for path in archive_paths}
        return cls(directory, manifest.identity, system, components, deferred_files)

    def replace_components(self, **components: Arrays) -> Bundle:
        """Write `components` atomically and return the reopened bundle. Its identity and enrollments stay valid."""
        directory = get_root_directory(self.folder)
        with _replace_bundle(directory) as (staging_directory, old_manifest):
            if old_manifest is None or old_manifest.identity != self.identity:
                raise SaysoError(f"{directory}: the bundle was replaced after it was opened. Retry the operation.")
            old_manifest.check_files(directory)
            for name in old_manifest.files:
                (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(directory / name, staging_directory / name)
                shutil.copymode(directory / name, staging_directory / name)
            old_manifest.check_files(staging_directory)
            for name, arrays in components.items():
                write_arrays(staging_directory / f"{name}.ark", arrays)
            Manifest.from_files(staging_directory, old_manifest.settings, self.identity).write_file(staging_directory)
            read_bits = (directory / MANIFEST_FILE).stat().st_mode & 0o444  # a strict umask must not exclude readers
            for name in (MANIFEST_FILE, *(f"{component}.ark" for component in components)):
                (staging_directory / name).chmod((staging_directory / name).stat().st_mode | read_bits)
        return Bundle.open(directory)

    def require_fusion(self) -> None:
        """Raise SaysoError if the fusion is missing, as in an uncalibrated starter with an unknown embedding model."""
        if self.system.settings.fusion and "fusion" not in self.components:
            raise SaysoError(
                f"{self.folder}: the bundle has no fusion.ark, because its embedding model is not calibrated. "
                "Run `sayso calibrate` on recordings of at least 5 speakers."
            )

    @cached_property
    def policy(self) -> DecisionPolicy:
        return DecisionPolicy(self.system, self.components)

    @property
    def thresholds(self) -> Thresholds | None:
        """Return the decision thresholds, or None if the system never scored a labeled dev set."""
        return self.policy.thresholds

    @property
    def text_dependent(self) -> bool:
        return self.system.settings.is_text_dependent

    @property
    def has_prompt_support(self) -> bool:
        phrase_checker, scorers = self.policy.phrase_checker, self.system.scorers.values()
        return (
            phrase_checker is not None
            and phrase_checker.words_scorer is not None
            and not any(scorer.needs_passphrase for scorer in scorers)
        )

    @property
    def calibrated(self) -> bool:
        """Return whether scores are natural-log likelihood ratios."""
        return "fusion" in self.components and self.policy.is_calibrated

    @property
    def sample_rate(self) -> int:
        return self.system.context.sample_rate


def _read_component(path: Path, system: System) -> Arrays:
    """Return the arrays of the top-level archive at `path`. Raise SaysoError if they are invalid for `system`."""
    arrays, roles = read_finite_arrays(path), [spec.role for spec in system.score_specs]
    try:
        if path.stem in ("thresholds", ORIGINAL_THRESHOLDS_COMPONENT):
            validate_thresholds(arrays)
        elif path.stem in ("fusion", ORIGINAL_FUSION_COMPONENT):
            validate_fusion(arrays, roles[:-1] if path.stem == ORIGINAL_FUSION_COMPONENT else roles)
        elif path.stem == "guard":
            validate_mismatch_detector(arrays)
    except ValueError as error:
        raise make_damage_error(path, str(error)) from None
    return arrays


@contextmanager
def _replace_bundle(destination: Path, allow_damaged: bool = False) -> Iterator[tuple[Path, Manifest | None]]:
    """Yield an empty staging directory that will replace `destination`, and the existing manifest or None.

    Files that do not belong to a bundle are never replaced. `allow_damaged` permits an unreadable manifest.
    """
    with translate_os_errors(destination):
        if path_exists(destination) and not is_directory(destination):
            raise _make_foreign_path_error(destination)
        with replace_directory(destination) as staging_directory:
            yield staging_directory, _read_existing_manifest(destination, allow_damaged)
            Bundle.open(staging_directory)  # only a bundle that loads may replace another


def _make_foreign_path_error(path: Path) -> SaysoError:
    return SaysoError(f"{path}: the path exists and is not a bundle. Choose a new or empty directory.")


def _read_existing_manifest(destination: Path, allow_damaged: bool) -> Manifest | None:
    """Return the manifest in `destination`, or None if it is empty or only its file names identify it as a bundle."""
    if not (file_names := list_files(destination)):
        return None
    marker_names = [name for name in (MANIFEST_FILE, SETTINGS_FILE, "scorers") if path_exists(destination / name)]
    bundle_file_names = [name for name in file_names if _BUNDLE_FILE_PATTERN.fullmatch(name)]
    if len(marker_names) < 2 or (MANIFEST_FILE not in file_names and bundle_file_names != file_names):
        raise _make_foreign_path_error(destination)
    old_manifest = None
    try:
        old_manifest = Manifest.read_file(destination)
        bundle_file_names = [MANIFEST_FILE, *old_manifest.files]
    except SaysoError:
        if not allow_damaged:
            raise SaysoError(
                f"{destination}: the existing bundle's {MANIFEST_FILE} is missing or unreadable. "
                "To overwrite the bundle, pass --replace (in Python, replace=True)."
            ) from None
    if foreign_names := sorted(set(file_names) - set(bundle_file_names)):
        raise SaysoError(
            f"{destination / foreign_names[0]}: the file is not listed in the bundle's manifest. "
            "Move it, or choose a new directory."
        )
    return old_manifest


def write_bundle(bundle: PathLike, write_files: Callable[[Path], Manifest], replace: bool) -> Bundle:
    """Write and open a bundle at the path `bundle`. `write_files` fills an empty directory and returns its manifest."""
    destination = Path(bundle).resolve()
    with _replace_bundle(destination, allow_damaged=replace) as (staging_directory, old_manifest):
        (manifest := write_files(staging_directory)).write_file(staging_directory)
        if old_manifest and old_manifest.checksum != manifest.checksum and not replace:
            has_same_models = old_manifest.identity == manifest.identity
            consequence = "its thresholds would be lost" if has_same_models else "its users would have to enroll again"
            raise SaysoError(
                f"{bundle}: the directory contains another bundle, and {consequence}. "
                "Choose a new directory, or pass --replace (in Python, replace=True)."
            )
    return Bundle.open(destination)
