"""Speaker embeddings from an ONNX model in the export format of WeSpeaker and 3D-Speaker.

The model maps mean-normalized Kaldi log-mel energies, of shape (batch, frames, bins), to one vector. The toolkits
differ in the window function and in the sample scale.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.features.frontend import Fbank
from sayso.features.known_models import KNOWN_MODELS, require_onnxruntime
from sayso.features.spectral import INT16_FULL_SCALE, extract_static_features

DEFAULT_SAMPLE_RATE = 16000
DEFAULT_MEL_BIN_COUNT = 80  # for a model whose mel axis is dynamic
MIN_FRAMES = 25  # shorter input is tiled, because strides and pooling require a minimum length
MAX_CHUNK_FRAMES = 3000  # longer input is split into equal chunks, because memory grows with input length
EXPECTED_INTERFACE_MESSAGE = "Expected one float input of shape (batch, frames, mel bins) and one output vector."
SIGNATURE_TOLERANCE = 0.01  # unrelated 192-dimensional unit vectors differ by about 0.1 per element
log = logging.getLogger("sayso")


@dataclass(frozen=True)
class _HammingFbank(Fbank):
    window_type = "hamming"


# After mean normalization, the sample scale only affects which band energies are clamped to the floor.
FRONT_END_BY_FAMILY = {
    "kaldi": Fbank(),
    "wespeaker": _HammingFbank(),
    "3d-speaker": Fbank(energy_floor=Fbank.energy_floor * INT16_FULL_SCALE**2),
}


def extract_onnx_embeddings(
    model_path: str, recordings: Sequence[Floats], family: str = "kaldi", rate: int = DEFAULT_SAMPLE_RATE
) -> Floats:
    """Return float32 embeddings (recordings, dimension) for samples in [-1, 1] at the model's sample `rate`."""
    model = _open_model(model_path)
    front_end = replace(FRONT_END_BY_FAMILY[family], filters=model.mel_bin_count)
    return np.array([model.extract_embedding(samples, front_end, rate) for samples in recordings], np.float32)


def detect_model_family(model_path: str) -> str:
    """Return the front-end family from sherpa-onnx metadata, else from the model's signature, else "kaldi"."""
    metadata = _open_model(model_path).metadata
    framework, normalize_samples = metadata.get("framework", "").lower(), metadata.get("normalize_samples")
    if framework == "wespeaker":
        return framework
    if framework not in ("", "3d-speaker"):
        raise SaysoError(
            f"{model_path}: unsupported framework {framework!r:.50} in the model metadata. "
            f"If its front end matches one of {', '.join(FRONT_END_BY_FAMILY)}, set family to that value."
        )
    if framework or normalize_samples:
        return "kaldi" if normalize_samples == "0" else "3d-speaker"
    if name := identify_known_model(model_path):
        return KNOWN_MODELS[name].family
    log.warning(
        "Warning: %s has no front-end metadata, so family defaults to kaldi. For a WeSpeaker or 3D-Speaker model, "
        "set family: see docs/vector-systems.md.",
        model_path,
    )
    return "kaldi"


def read_model_sample_rate(model_path: str) -> int:
    """Return the sample rate in Hz from the model metadata, or DEFAULT_SAMPLE_RATE if it is absent."""
    rate_text = _open_model(model_path).metadata.get("sample_rate", str(DEFAULT_SAMPLE_RATE))
    if not rate_text.isdecimal():
        raise SaysoError(f"{model_path}: metadata sample_rate must be an integer in Hz, got {rate_text!r:.50}.")
    return int(rate_text)


def compute_model_signature(model_path: str) -> Floats:
    """Return the model's L2-normalized output for a fixed test input."""
    model = _open_model(model_path)
    frame_indices, bin_indices = np.ogrid[:200, : model.mel_bin_count]
    test_input = 2 * np.sin(frame_indices / 7 + bin_indices / 5) + np.cos(frame_indices * bin_indices / 90)
    output = model.run_inference(test_input.astype(np.float32))
    return output / (np.linalg.norm(output) or 1)


def identify_known_model(model_path: str) -> str | None:
    """Return the KNOWN_MODELS key whose signature matches the model at `model_path`, or None."""
    signature = compute_model_signature(model_path)
    for name, known_model in KNOWN_MODELS.items():
        expected = known_model.signature
        prefix = signature[: len(expected)]
        if 0 < len(expected) == len(prefix) and np.abs(prefix - expected).max() < SIGNATURE_TOLERANCE:
            return name
    return None


def _open_model(model_path: str) -> _OnnxModel:
    try:
        return _load_model(model_path, os.stat(model_path).st_mtime_ns)
    except FileNotFoundError:
        raise SaysoError(f"{model_path}: no such embedding model file. Check the path.") from None


@dataclass(frozen=True)
class _OnnxModel:
    path: str
    session: Any
    input_name: str
    output_name: str
    mel_bin_count: int
    fixed_frame_count: int | None  # None if the time axis is dynamic

    @property
    def metadata(self) -> dict[str, str]:
        return self.session.get_modelmeta().custom_metadata_map

    def extract_embedding(self, samples: Floats, front_end: Fbank, rate: int) -> Floats:
        """Return the mean embedding of the mean-normalized chunks of `samples`."""
        samples = np.pad(samples, (0, max(0, rate // 40 - len(samples))))  # at least one frame
        energies = extract_static_features([samples], rate, {"mel": front_end})["mel"].data
        chunks = np.array_split(energies, -(-len(energies) // (self.fixed_frame_count or MAX_CHUNK_FRAMES)))
        return np.mean([self.run_inference(chunk - chunk.mean(axis=0)) for chunk in chunks], axis=0)

    def run_inference(self, energies: Floats) -> Floats:
        """Return the output vector for `energies` (frames, bins), tiled to the frame count that the model requires."""
        frame_count = self.fixed_frame_count or max(len(energies), MIN_FRAMES)
        try:
            (output,) = self.session.run(
                [self.output_name], {self.input_name: np.resize(energies, (1, frame_count, self.mel_bin_count))}
            )
        except Exception as error:  # onnxruntime's errors have no common base class
            raise SaysoError(
                f"{self.path}: inference failed on {frame_count} frames ({error}). {EXPECTED_INTERFACE_MESSAGE}"
            ) from None
        if np.squeeze(output).ndim != 1:
            raise SaysoError(
                f"{self.path}: output '{self.output_name}' has shape {np.shape(output)}. {EXPECTED_INTERFACE_MESSAGE}"
            )
        if not np.isfinite(output).all():
            raise SaysoError(
                f"{self.path}: output '{self.output_name}' contains NaN or infinity. Check the model export."
            )
        return np.ravel(output)


@lru_cache(4)
def _load_model(path: str, mtime_ns: int) -> _OnnxModel:
    """Load and validate the model at `path`. `mtime_ns` is in the cache key, so a replaced file is reloaded."""
    require_onnxruntime()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # parallelism comes from the worker processes
    options.log_severity_level = 4  # fatal only: failures are raised as SaysoError
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise SaysoError(f"{path}: onnxruntime cannot load this file ({error}). Specify a valid ONNX model.") from None

    inputs = session.get_inputs()
    if len(inputs) == 1 and inputs[0].type == "tensor(float)" and len(inputs[0].shape) == 3:
        _, frame_count, bin_count = (size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape)
        if bin_count is not None or frame_count is None:  # otherwise the axes are (batch, bins, frames)
            return _OnnxModel(
                path,
                session,
                inputs[0].name,
                session.get_outputs()[-1].name,
                bin_count or DEFAULT_MEL_BIN_COUNT,
                frame_count,
            )
    input_descriptions = ", ".join(
        f"'{model_input.name}' {model_input.type} {model_input.shape}" for model_input in inputs
    )
    raise SaysoError(f"{path}: unsupported model inputs {input_descriptions}. {EXPECTED_INTERFACE_MESSAGE}")
