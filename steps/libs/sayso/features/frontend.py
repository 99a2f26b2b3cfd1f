"""Front-end settings, one class per feature type. Defaults match Kaldi's compute-mfcc-feats without dither."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Literal

import numpy as np

from sayso.core.arrays import Floats, Ragged
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import keyed_field
from sayso.features.transforms import add_deltas, apply_cmvn, find_high_energy_frames
from sayso.io.audio import resample_audio

FRAME_LENGTH_MS = 25  # all front ends use the same frame grid, so one alignment is valid for all
FRAME_SHIFT_MS = 10


@dataclass(frozen=True)
class FrontEnd:
    kind: ClassVar[str]  # feature type name in the system's YAML file


@dataclass(frozen=True)
class SpectralFrontEnd(FrontEnd):
    """Frame-level features from a triangular filterbank. Other front ends produce one vector per recording."""

    window_type: ClassVar[Literal["povey", "hamming"]] = "povey"

    filters: int = 23
    low_hz: float = 20.0
    high_hz: float = 0.0  # a value <= 0 is an offset from the Nyquist frequency
    window_ms: float = FRAME_LENGTH_MS  # windows of other lengths have the same frame centers
    energy_floor: float = keyed_field("floor", 1.1920929e-07)  # minimum filter energy, on the int16 sample scale
    # applied per recording
    normalization: Literal["mean", "loud_mean", "level", "mean_variance", "none"] = keyed_field("normalise", "mean")
    deltas: int = 0
    vad: Literal["none", "energy", "range", "two_gaussians"] = "none"  # frames classified as silence are dropped
    vad_threshold: float = 5.5  # for vad=energy: added to half the mean log energy
    # for vad=range: the threshold, as a fraction of the range from the 5th to the 95th energy percentile
    vad_fraction: float = keyed_field("vad_share", 0.25)

    def __post_init__(self) -> None:
        if not 1 <= self.filters <= 512:
            raise SaysoError(f"filters must be in the range 1 to 512, got {self.filters}.")
        if not 0 <= self.deltas <= 3:
            raise SaysoError(f"deltas must be in the range 0 to 3, got {self.deltas}.")
        if not 5 <= self.window_ms <= 200:
            raise SaysoError(f"window_ms must be in the range 5 to 200, got {self.window_ms}.")
        if self.energy_floor <= 0:
            raise SaysoError(f"floor must be > 0, got {self.energy_floor}.")
        if not 0 <= self.vad_fraction < 1:
            raise SaysoError(f"vad_share must be >= 0 and < 1, got {self.vad_fraction}.")

    @property
    def static_dimension(self) -> int:
        return self.filters

    @property
    def dimension(self) -> int:
        return self.static_dimension * (self.deltas + 1)

    def replace_static_dimension(self, static_dimension: int) -> SpectralFrontEnd:
        return replace(self, filters=static_dimension)

    def warp_frequencies(self, frequencies_hz: Floats) -> Floats:
        """Map `frequencies_hz` to the scale on which the filters are evenly spaced: mel, up to a constant factor."""
        return np.log1p(frequencies_hz / 700)

    def compute_static_features(self, log_bands: Floats, energy: Floats) -> Floats:
        return log_bands

    def compute_log_energy(self, static: Ragged) -> Ragged:
        return static.with_data(static.data.mean(axis=1))

    def compute_full_features(self, static: Ragged) -> Ragged:
        """Return `static` with per-recording normalization and deltas, including the static energy column."""
        if self.normalization != "none":
            reference_frames = (
                static.filter_rows(find_high_energy_frames(self.compute_log_energy(static)))
                if self.normalization == "loud_mean"
                else static
            )
            offsets = (
                self._extract_level_offsets(reference_frames.compute_means())
                if self.normalization == "level"
                else reference_frames.compute_means()
            )
            static = apply_cmvn(static, offsets, unit_variance=self.normalization == "mean_variance")
        return add_deltas(static, self.deltas)

    def apply_cmvn_and_deltas(self, static: Ragged) -> Ragged:
        """Return the model input features for `static`, before VAD frame selection."""
        return self.compute_full_features(static)

    def _extract_level_offsets(self, means: Floats) -> Floats:
        """Return the component of the per-recording `means` that is due to signal level, not spectral shape."""
        return means.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Fbank(SpectralFrontEnd):
    kind = "fbank"

    def convert_mel_to_hz(self, mels: Floats) -> Floats:
        return 700 * np.expm1(mels)


@dataclass(frozen=True)
class Mfcc(SpectralFrontEnd):
    kind = "mfcc"

    cepstra: int = 13  # including C0
    lifter: float = 22.0
    energy: Literal["log", "c0", "deltas_only"] = "log"  # content of the first coefficient

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.cepstra <= self.filters:
            raise SaysoError(f"cepstra must be in the range 1 to filters ({self.filters}), got {self.cepstra}.")

    @property
    def static_dimension(self) -> int:
        return self.cepstra

    @property
    def dimension(self) -> int:
        return super().dimension - (self.energy == "deltas_only")

    def replace_static_dimension(self, static_dimension: int) -> SpectralFrontEnd:
        return replace(self, cepstra=static_dimension, filters=max(static_dimension, self.filters))

    def compute_static_features(self, log_bands: Floats, energy: Floats) -> Floats:
        cepstra = log_bands @ make_dct_matrix(self.filters, self.cepstra, self.lifter)
        if self.energy != "c0":
            cepstra[:, 0] = np.log(np.maximum(energy, 1))
        return cepstra

    def compute_inverse_dct(self) -> Floats:
        """Return the (static coefficients, filters) matrix that maps cepstra to a log spectrum without its level."""
        inverse = np.linalg.pinv(make_dct_matrix(self.filters, self.cepstra, self.lifter))
        return inverse[1:] if self.energy == "deltas_only" else inverse * (np.arange(self.cepstra) > 0)[:, None]

    def compute_log_energy(self, static: Ragged) -> Ragged:
        return static.with_data(static.data[:, 0])

    def apply_cmvn_and_deltas(self, static: Ragged) -> Ragged:
        frames = self.compute_full_features(static)
        return frames.with_data(np.ascontiguousarray(frames.data[:, 1:])) if self.energy == "deltas_only" else frames

    def _extract_level_offsets(self, means: Floats) -> Floats:
        return means * (np.arange(means.shape[1]) == 0)


@dataclass(frozen=True)
class Lfcc(Mfcc):
    kind = "lfcc"

    def warp_frequencies(self, frequencies_hz: Floats) -> Floats:
        return frequencies_hz


@dataclass(frozen=True)
class OnnxFrontEnd(FrontEnd):
    """Speaker embeddings from a pretrained ONNX model."""

    kind = "onnx"

    model: str = ""  # path of the ONNX file
    family: Literal["auto", "wespeaker", "3d-speaker", "kaldi"] = "auto"  # toolkit that trained the model
    sample_rate: int | None = None  # Hz; defaults to the value in the model metadata, else 16000

    def __post_init__(self) -> None:
        if not self.model:
            raise SaysoError("model is required for an onnx front end. Set it with --embedding-model.")
        if self.sample_rate is not None and not 4000 <= self.sample_rate <= 192_000:
            raise SaysoError(f"sample_rate must be in the range 4000 to 192000 Hz, got {self.sample_rate}.")

    def resolve_defaults(self) -> OnnxFrontEnd:
        """Return settings with `family` and `sample_rate` read from the model if unset, so stored values are exact."""
        if self.family != "auto" and self.sample_rate is not None:
            return self
        from sayso.features.embedding import detect_model_family, read_model_sample_rate

        family: Any = detect_model_family(self.model) if self.family == "auto" else self.family
        return replace(self, family=family, sample_rate=self.sample_rate or read_model_sample_rate(self.model))

    def extract_embeddings(self, recordings: Sequence[Floats], rate: int) -> Floats:
        """Return embeddings (recordings, dimension), after resampling from `rate` to the model's sample rate."""
        from sayso.features.embedding import extract_onnx_embeddings

        resolved = self.resolve_defaults()
        assert resolved.sample_rate is not None
        resampled = [resample_audio(samples, rate, resolved.sample_rate) for samples in recordings]
        return extract_onnx_embeddings(resolved.model, resampled, resolved.family, resolved.sample_rate)


@dataclass(frozen=True)
class ArchiveFrontEnd(FrontEnd):
    """Precomputed embeddings, read from a Kaldi archive."""

    kind = "archive"

    scp: str = "xvector.scp"  # name of the scp file in each data directory


FRONT_END_CLASSES: dict[str, type[FrontEnd]] = {
    front_end_class.kind: front_end_class for front_end_class in (Mfcc, Lfcc, Fbank, OnnxFrontEnd, ArchiveFrontEnd)
}


@lru_cache
def make_dct_matrix(filter_count: int, cepstrum_count: int, lifter: float) -> Floats:
    """Return the orthonormal DCT-II matrix (filter_count, cepstrum_count), liftered unless `lifter` is 0."""
    orders = np.arange(cepstrum_count)
    basis = np.cos(np.pi / filter_count * np.outer(np.arange(filter_count) + 0.5, orders))
    basis *= np.sqrt(np.where(orders == 0, 1, 2) / filter_count)
    if lifter:
        basis *= 1 + lifter / 2 * np.sin(np.pi * orders / lifter)
    return basis.astype(np.float32)
