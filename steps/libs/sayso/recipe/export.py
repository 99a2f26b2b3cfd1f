"""Export of an experiment directory as a bundle."""

import logging
import shutil
from pathlib import Path

from sayso.augmentation.noises import load_noises
from sayso.bundle.directory import Bundle, write_bundle
from sayso.bundle.manifest import Manifest
from sayso.bundle.schema import serialize_settings
from sayso.core.errors import SaysoError, translate_os_errors
from sayso.core.paths import is_file, path_exists
from sayso.decision.thresholds import DEFAULT_FALSE_ACCEPT_RATE
from sayso.features.speech_detector import BUILTIN_DETECTOR_PATH
from sayso.io.atomic import PathLike, read_json
from sayso.recipe.storage.checksums import FUSION_STAGE, ChecksumManifest
from sayso.report.decisions import format_worst_channel
from sayso.system.files import DECISIONS_FILE, FUSION_FILE
from sayso.system.settings import SETTINGS_FILE, SystemSettings, load_settings

NOISE_DIRECTORY = "noises"
DETECTOR_FILE = "networks/speech_detector.ark"
log = logging.getLogger("sayso")


@translate_os_errors()
def export(experiment: PathLike, bundle: PathLike, *, replace: bool = False) -> Bundle:
    """Write the system trained in `experiment` (EXP/NAME) to `bundle` atomically, and return the bundle.

    Enrollments are specific to a bundle, so a different bundle at that path is overwritten only if `replace` is set.
    """
    checksums = _load_checksum_manifest(Path(experiment))
    exported_bundle = write_bundle(
        bundle, lambda staging_directory: _assemble_bundle(Path(experiment), checksums, staging_directory), replace
    )
    _log_bundle_limitations(exported_bundle)
    return exported_bundle


def _load_checksum_manifest(experiment_directory: Path) -> ChecksumManifest:
    checksums = ChecksumManifest.from_directory(experiment_directory)
    if checksums is None:
        system_directories = sorted(str(path.parent) for path in experiment_directory.glob(f"*/{SETTINGS_FILE}"))
        remedy = (
            f"Pass one of {', '.join(system_directories)}."
            if system_directories
            else "Pass EXP/NAME after run.sh has finished."
        )
        raise SaysoError(f"{experiment_directory}: no trained system in this directory. {remedy}")
    return checksums


def _assemble_bundle(experiment_directory: Path, checksums: ChecksumManifest, staging_directory: Path) -> Manifest:
    networks = {name: f"networks/{name}.onnx" for name in checksums.networks}
    source_by_name = {name: name for name in checksums.experiment_files}
    source_by_name |= {networks[name]: path for name, path in checksums.networks.items()}
    source_by_name |= {DETECTOR_FILE: checksums.detector} if checksums.detector else {}
    for name, source in source_by_name.items():
        (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
        if is_file(experiment_directory / source):
            shutil.copyfile(experiment_directory / source, staging_directory / name)
        # Verify the copy, since a run may be rewriting the original.
        checksums.verify_file(experiment_directory, source, staging_directory / name)
    for path in checksums.noises:
        checksums.verify_file(experiment_directory, path)

    settings = load_settings(str(staging_directory / SETTINGS_FILE))
    if settings.fusion is not None and FUSION_FILE not in source_by_name:
        raise SaysoError(
            f"{experiment_directory}: the fusion is not trained yet. Run the recipe through stage {FUSION_STAGE}."
        )
    settings = settings.with_files(networks, _copy_noises(checksums.noises, settings, staging_directory))
    if not checksums.detector:
        (staging_directory / DETECTOR_FILE).parent.mkdir(exist_ok=True)
        shutil.copyfile(BUILTIN_DETECTOR_PATH, staging_directory / DETECTOR_FILE)
    # settings.yaml is for users and --system, which defaults to the built-in detector. Bundle reads the manifest.
    settings.with_detector(checksums.detector and DETECTOR_FILE).write_yaml(staging_directory)
    return Manifest.from_files(staging_directory, serialize_settings(settings.with_detector(DETECTOR_FILE)))


def _copy_noises(paths: list[str], settings: SystemSettings, staging_directory: Path) -> str | None:
    """Write the noise samples that enrollment uses, and return their directory name, or None if there are none.

    Samples are not quantized, so that the bundle produces the same augmented copies as the recipe.
    """
    sample_rate = settings.audio.effective_sample_rate
    noises = load_noises(tuple(map(Path, paths)), sample_rate)
    if not noises:
        return None
    from scipy.io import wavfile  # libsndfile writes a timestamp into float files

    (staging_directory / NOISE_DIRECTORY).mkdir()
    for index, samples in enumerate(noises):
        wavfile.write(staging_directory / NOISE_DIRECTORY / f"{index:04}.wav", sample_rate, samples)
    return NOISE_DIRECTORY


def _log_bundle_limitations(bundle: Bundle) -> None:
    decisions = read_json(bundle.folder / DECISIONS_FILE) if path_exists(bundle.folder / DECISIONS_FILE) else {}
    if decisions.get("note"):
        log.warning("Note on the training data: %s", decisions["note"])
    if decisions.get("channels"):
        log.info("On dev, its worst simulated channel was %s.", format_worst_channel(decisions["channels"]))
    if bundle.policy.mismatch_detector is None and bundle.system.settings.has_audio_input:
        log.warning(
            "Warning: the bundle has no fitted guard (channel mismatch detector), so impostors who share the "
            "enrollment's channel or background noise may be accepted. Stage 5 fits one on a labelled dev set with "
            "usable audio, unless channels.random is 0."
        )
    if bundle.thresholds is None:
        log.warning(
            "Warning: the bundle has no threshold, so `sayso verify` will need --threshold. "
            "To get one, run stage 5 with a labelled dev set, and export again."
        )
    elif bundle.thresholds.min_false_accept_rate > DEFAULT_FALSE_ACCEPT_RATE:
        log.warning(
            "Warning: the dev set is too small to estimate false-accept rates below %.2g%%, so the default threshold "
            "is unverified. Add speakers to dev.",
            100 * bundle.thresholds.min_false_accept_rate,
        )
