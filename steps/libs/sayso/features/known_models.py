"""Registry of named pretrained speaker models, and resolution of a model name to a file path."""

import logging
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from sayso.core.errors import SaysoError
from sayso.core.paths import is_file
from sayso.core.resources import format_install_command
from sayso.core.script import format_suggestion

HUB_PREFIX = "hf://"
log = logging.getLogger("sayso")


class KnownModel(NamedTuple):
    repository: str  # on the Hugging Face hub
    filename: str
    family: str
    signature: tuple[float, ...] = ()  # prefix of `compute_model_signature`; identifies the weights in any export


KNOWN_MODELS = {
    "campplus": KnownModel(
        "csukuangfj/speaker-embedding-models",
        "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
        "3d-speaker",
        (-0.044, 0.014, 0.06, -0.082, -0.04, -0.053, 0.024, 0.055, 0.082, 0.007, -0.027, 0.121),
    ),
    "resnet34": KnownModel("Wespeaker/wespeaker-voxceleb-resnet34-LM", "voxceleb_resnet34_LM.onnx", "wespeaker"),
}


def resolve_embedding_model(model: str | os.PathLike[str]) -> dict[str, str]:
    """Return onnx front-end settings for `model`: a path, a known name or repository, or hf://OWNER/REPOSITORY/FILE.

    Only the last three cause network access; a mistyped path does not.
    """
    name = os.fspath(model)
    if is_file(name):
        return {"model": str(Path(name).absolute())}
    for alias, known_model in KNOWN_MODELS.items():
        if name in (alias, known_model.repository, f"{HUB_PREFIX}{known_model.repository}/{known_model.filename}"):
            return {
                "model": _download_model(known_model.repository, known_model.filename),
                "family": known_model.family,
            }
    if name.startswith(HUB_PREFIX) and len(components := name.removeprefix(HUB_PREFIX).split("/", 2)) == 3:
        return {"model": _download_model("/".join(components[:2]), components[2])}
    raise SaysoError(
        f"{name}: no such embedding model.{format_suggestion(name, list(KNOWN_MODELS))} Specify an ONNX file, "
        f"one of the names {', '.join(KNOWN_MODELS)}, or {HUB_PREFIX}OWNER/REPOSITORY/FILE."
    )


def require_onnxruntime() -> None:
    """Raise SaysoError, with the remedy for this version of Python, unless onnxruntime is installed."""
    if find_spec("onnxruntime") is not None:
        return
    if sys.version_info >= (3, 15):
        raise SaysoError(
            f"An ONNX model needs onnxruntime, which has no build for Python 3.{sys.version_info[1]}. Use Python 3.14: "
            "install sayso there with its `onnx` extra or, in a clone, run with PYTHON=python3.14."
        )
    raise SaysoError(f"An ONNX model needs onnxruntime. Run: {format_install_command('onnxruntime')}")


def _download_model(repository: str, filename: str) -> str:
    """Return the path of `filename` in the Hugging Face cache. Access the network only on a cache miss."""
    require_onnxruntime()  # fail before downloading a model that cannot be run
    try:
        import huggingface_hub
    except ImportError:
        raise SaysoError(
            f"Downloading {repository}/{filename} requires huggingface_hub. "
            f"Run: {format_install_command('huggingface_hub')}"
        ) from None
    try:
        if isinstance(cached_path := huggingface_hub.try_to_load_from_cache(repository, filename), str):
            return cached_path
        log.info("Downloading %s from %s on the Hugging Face hub", filename, repository)
        return huggingface_hub.hf_hub_download(repository, filename)
    except Exception as error:  # huggingface_hub and HTTP client errors have no common base class
        cause = str(error).strip().partition("\n")[0]
        raise SaysoError(
            f"{HUB_PREFIX}{repository}/{filename}: the download failed ({cause}). Check the model name and the network "
            "connection, or download the file manually and specify its path."
        ) from None
