"""Pretrained bundles, built from the weights that egs/starter trains and that are distributed with sayso.

A starter consists of a manifest and the bundle files that no other starter contains. NAME+MODEL is the starter NAME
with a known embedding model, and has a separate backend, fusion and thresholds.
"""

import logging
import shutil
from pathlib import Path

import numpy as np

from sayso.bundle.directory import ORIGINAL_FUSION_COMPONENT, ORIGINAL_THRESHOLDS_COMPONENT, Bundle, write_bundle
from sayso.bundle.manifest import Manifest
from sayso.bundle.schema import SettingsBlock, deserialize_settings
from sayso.core.errors import SaysoError, translate_os_errors
from sayso.core.keyed_fields import from_keyed_dict, to_keyed_dict
from sayso.features.embedding import compute_model_signature, identify_known_model
from sayso.features.frontend import OnnxFrontEnd
from sayso.features.known_models import KNOWN_MODELS, resolve_embedding_model
from sayso.io.atomic import PathLike
from sayso.io.fingerprints import compute_file_checksum
from sayso.io.kaldi.archive import write_arrays
from sayso.models.vector_backend import VectorBackend
from sayso.system.files import DECISIONS_FILE, FUSION_FILE, THRESHOLDS_FILE, get_scorer_path

STARTERS_DIRECTORY = Path(__file__).parents[1] / "starters"
EMBEDDING_NAME, MODEL_FILE = (
    "embedding",
    "networks/embedding.onnx",
)  # the names used by `with_embedding` blocks and export
log = logging.getLogger("sayso")


@translate_os_errors()
def pretrained(
    bundle: PathLike,
    *,
    free_speech: bool = False,
    embedding_model: PathLike | None = None,
    embedding_family: str | None = None,
    replace: bool = False,
) -> Bundle:
    """Write a pretrained bundle to the directory `bundle`, and return it.

    It verifies the speaker and a passphrase, or only the speaker if `free_speech` is true. `embedding_model` is an ONNX
    file or the name of a model to download. An unknown model requires `calibrate` afterwards.
    """
    starter = "free_speech" if free_speech else "passphrase"
    if embedding_family and embedding_model is None:
        raise SaysoError(
            f"embedding_family={embedding_family!r} (--embedding-family) requires an embedding model. "
            "Pass embedding_model (--embedding-model)."
        )

    def write_files(staging_directory: Path) -> Manifest:
        if embedding_model is None:
            settings = _copy_starter(starter, staging_directory)
        else:
            settings = _copy_starter_with_model(
                starter, _build_front_end(embedding_model, embedding_family), staging_directory
            )
        deserialize_settings(settings).with_detector(None).write_yaml(staging_directory)
        return Manifest.from_files(staging_directory, settings)

    written_bundle = write_bundle(bundle, write_files, replace)
    if written_bundle.thresholds is None:
        log.warning(
            "Warning: embedding model %s has no calibration. Run `sayso calibrate` before `sayso verify`.",
            embedding_model,
        )
    return written_bundle


def find_starter_file(name: str, checksum: str) -> Path | None:
    """Return the path of a starter file with the relative path `name` and SHA-256 `checksum`, or None."""
    return next(
        (path for path in sorted(STARTERS_DIRECTORY.glob(f"*/{name}")) if compute_file_checksum(path) == checksum), None
    )


def _build_front_end(model: PathLike, family: str | None) -> OnnxFrontEnd:
    options = resolve_embedding_model(model) | ({"family": family} if family else {})
    return from_keyed_dict(OnnxFrontEnd, options).resolve_defaults()


def _copy_starter(starter: str, staging_directory: Path) -> SettingsBlock:
    """Copy the weights of `starter` to `staging_directory`, and return its settings."""
    manifest = Manifest.read_file(STARTERS_DIRECTORY / starter)
    for name, checksum in manifest.files.items():
        (staging_directory / name).parent.mkdir(exist_ok=True)
        if not name.endswith((".onnx", ".yaml")):
            if (source := find_starter_file(name, checksum)) is None:
                raise SaysoError(
                    f"{STARTERS_DIRECTORY / starter}: {name} is missing or has a wrong checksum. Reinstall sayso."
                )
            shutil.copyfile(source, staging_directory / name)
    return manifest.settings


def _copy_starter_with_model(starter: str, front_end: OnnxFrontEnd, staging_directory: Path) -> SettingsBlock:
    model_name = identify_known_model(front_end.model)
    default_front_end = model_name and OnnxFrontEnd(front_end.model, KNOWN_MODELS[model_name].family, 16000)  # type: ignore[arg-type]
    if front_end == default_front_end and (STARTERS_DIRECTORY / f"{starter}+{model_name}").is_dir():
        settings = _copy_starter(f"{starter}+{model_name}", staging_directory)
    else:
        settings = _add_unknown_model(_copy_starter(starter, staging_directory), front_end, staging_directory)
    shutil.copyfile(front_end.model, staging_directory / MODEL_FILE)
    return settings


def _add_unknown_model(settings: SettingsBlock, front_end: OnnxFrontEnd, staging_directory: Path) -> SettingsBlock:
    """Add a cosine scorer for `front_end`, and return `settings`. Calibration starts from the renamed components."""
    backend = VectorBackend(np.zeros_like(compute_model_signature(front_end.model)), {})
    write_arrays(get_scorer_path(staging_directory, EMBEDDING_NAME), backend.to_arrays())
    (staging_directory / FUSION_FILE).rename(staging_directory / f"{ORIGINAL_FUSION_COMPONENT}.ark")
    (staging_directory / THRESHOLDS_FILE).rename(staging_directory / f"{ORIGINAL_THRESHOLDS_COMPONENT}.ark")
    (staging_directory / DECISIONS_FILE).unlink()
    settings["features"][EMBEDDING_NAME] = {"kind": "onnx", **to_keyed_dict(front_end), "model": MODEL_FILE}
    settings["scorers"][EMBEDDING_NAME] = {"type": "embedding", "norm": None}
    return settings
