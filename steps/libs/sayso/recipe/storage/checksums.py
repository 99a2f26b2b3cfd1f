"""seal.json: checksums of a trained system's files, for `sayso export` and steps without the training data."""

import os
from dataclasses import dataclass
from pathlib import Path

from sayso.augmentation.noises import list_noise_files
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import to_keyed_dict
from sayso.core.paths import is_file, list_matching_paths, path_exists
from sayso.io.atomic import read_json, write_json
from sayso.io.fingerprints import compute_file_checksum, get_file_stamps
from sayso.recipe.cache.artifact import Artifact, compute_digest
from sayso.recipe.experiment import ScoringJob
from sayso.system.files import FUSION_FILE, FUSION_STAGE_FILES, list_trained_files
from sayso.system.settings import SETTINGS_FILE

CHECKSUM_MANIFEST_FILE = "seal.json"
TRAINING_STAGE, FUSION_STAGE = 2, 5


@dataclass(frozen=True)
class ChecksumManifest:
    files: dict[str, str]  # path relative to the experiment directory, or absolute -> SHA-256
    networks: dict[str, str]  # front end -> ONNX file
    noises: list[str]  # noise files for enrollment augmentation
    detector: str | None  # speech detector file; None for the built-in one

    @classmethod
    def from_directory(cls, directory: Path) -> ChecksumManifest | None:
        """Return the manifest in `directory`, or None if it is missing or malformed."""
        try:
            fields = read_json(directory / CHECKSUM_MANIFEST_FILE)
            return cls(fields["files"], fields["networks"], fields["noises"], fields.get("detector"))
        except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
            return None

    @property
    def experiment_files(self) -> list[str]:
        """Return the names of the files that are inside the experiment directory."""
        return [name for name in self.files if not os.path.isabs(name)]

    def verify_file(self, directory: Path, name: str, copy_path: Path | None = None) -> None:
        """Raise SaysoError unless the file `name`, or its copy at `copy_path`, has the recorded checksum."""
        path = copy_path or directory / name
        if not is_file(path) or compute_file_checksum(path) != self.files.get(name):
            stage = FUSION_STAGE if name in FUSION_STAGE_FILES else TRAINING_STAGE
            state = "has changed" if is_file(path) else "was deleted"
            raise SaysoError(
                f"{directory / name}: this file {state} since the system was saved, so the system's files may be "
                f"inconsistent. Run the recipe again, with --stage {stage}."
            )


def require_trained_system(directory: Path) -> None:
    """Raise SaysoError unless the settings and models in `directory` are from the same run.

    Bundles and Kaldi models have no seal.json and are accepted.
    """
    if manifest := ChecksumManifest.from_directory(directory):
        for name in manifest.experiment_files:
            if name not in (*FUSION_STAGE_FILES, "lexicon.txt"):  # users may add words for new phrases
                manifest.verify_file(directory, name)
    elif path_exists(directory / "stamps" / "hmm.json") or list_matching_paths(directory / "stamps", "scorer.*"):
        raise SaysoError(f"{directory}: training has not finished. Run it again, with --stage {TRAINING_STAGE}.")


def require_trained_fusion(directory: Path) -> None:
    """Raise SaysoError unless `directory` has a fusion that was trained on the scores of its current models."""
    manifest = ChecksumManifest.from_directory(directory)
    if not is_file(directory / FUSION_FILE) or (manifest and FUSION_FILE not in manifest.files):
        raise SaysoError(
            f"{directory}: stage {FUSION_STAGE} (fusion) has not run for these models. Run with --stage {FUSION_STAGE}."
        )
    if manifest:
        manifest.verify_file(directory, FUSION_FILE)


def save_system(job: ScoringJob) -> None:
    """Write the settings and the checksum manifest, and remove the outputs of previous versions of the system."""
    directory, settings = job.output_directory, job.settings
    # In the other order, an outdated `system` stamp would remove a fusion that was just trained for this configuration.
    for artifact in (job.get_configuration_artifact(), job.system_artifact):
        if not artifact.is_current():
            with artifact.write_outputs():
                pass  # these artifacts have no files; they exist only as dependencies
    settings.write_yaml(directory)
    networks = {name: str(Path(path).absolute()) for name, path in settings.network_paths.items()}
    noise_directory = settings.augment.noise_directory if settings.augment.enroll_copies else None
    noises = [str(path.absolute()) for path in list_noise_files(noise_directory)]
    detector = settings.audio.speech_detector and str(Path(settings.audio.speech_detector).absolute())
    external_paths = [*networks.values(), *noises, *filter(None, [detector])]
    fusion_artifacts = Artifact.from_stamp(directory, "fusion", FUSION_STAGE)
    inputs = compute_digest(external_paths, get_file_stamps(external_paths))
    dependencies = [job.get_configuration_artifact(), *fusion_artifacts]
    if not (
        manifest_artifact := Artifact(
            directory, "seal", TRAINING_STAGE, inputs, [directory / CHECKSUM_MANIFEST_FILE], dependencies
        )
    ).is_current():
        experiment_files = [str(path.relative_to(directory)) for path in list_trained_files(directory, settings)]
        experiment_files += [
            SETTINGS_FILE,
            *(name for name in FUSION_STAGE_FILES if fusion_artifacts and path_exists(directory / name)),
        ]
        files = {name: compute_file_checksum(directory / name) for name in experiment_files + external_paths}
        with manifest_artifact.write_outputs():
            write_json(
                directory / CHECKSUM_MANIFEST_FILE, to_keyed_dict(ChecksumManifest(files, networks, noises, detector))
            )
