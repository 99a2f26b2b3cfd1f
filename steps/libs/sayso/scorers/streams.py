"""Extraction of a system's feature streams from audio. The recipe stores them; the verifier keeps them in memory."""

import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sayso.augmentation.augment import AugmentSettings, augment_audio
from sayso.core.arrays import Floats, Ragged
from sayso.features.frontend import FrontEnd, OnnxFrontEnd, SpectralFrontEnd
from sayso.features.spectral import extract_static_features
from sayso.features.vad import detect_speech


def format_stream_name(front_end_name: str, copy_index: int = 0, vad: bool = False) -> str:
    """Return the name of a stored stream, such as mfcc, mfcc.vad or mfcc.copy1."""
    return front_end_name + (f".copy{copy_index}" if copy_index else "") + (".vad" if vad else "")


def extract_streams(
    recordings: Sequence[Floats],
    sample_rate: int,
    front_ends: Mapping[str, FrontEnd],
    copy_count: int = 0,
    augmentation: AugmentSettings | None = None,
    noises: Sequence[Floats] = (),
) -> dict[str, Ragged]:
    """Return static features and VAD decisions by stream name, for `recordings` and their augmented copies."""
    spectral_front_ends = {
        name: front_end for name, front_end in front_ends.items() if isinstance(front_end, SpectralFrontEnd)
    }
    streams = add_vad_streams(
        extract_static_features(recordings, sample_rate, spectral_front_ends), spectral_front_ends
    )
    for copy_index in range(1, copy_count + 1):
        assert augmentation is not None
        augmented = [
            augment_audio(
                samples, sample_rate, _create_copy_rng(samples, augmentation, copy_index), augmentation, list(noises)
            )
            for samples in recordings
        ]
        streams |= add_vad_streams(
            extract_static_features(augmented, sample_rate, spectral_front_ends), spectral_front_ends, copy_index
        )
    for name, front_end in front_ends.items():
        if isinstance(front_end, OnnxFrontEnd):
            streams[name] = Ragged.from_vectors(front_end.extract_embeddings(recordings, sample_rate))
    return streams


def add_vad_streams(
    static_features: Mapping[str, Ragged], front_ends: Mapping[str, SpectralFrontEnd], copy_index: int = 0
) -> dict[str, Ragged]:
    """Return `static_features` by stream name, with a VAD stream for each front end that has a VAD."""
    streams = {format_stream_name(name, copy_index): frames for name, frames in static_features.items()}
    for name, frames in static_features.items():
        if front_ends[name].vad != "none":
            is_speech = detect_speech(frames, front_ends[name])
            streams[format_stream_name(name, copy_index, vad=True)] = is_speech.with_data(
                is_speech.data.astype(np.float32)
            )
    return streams


def compute_model_input(
    read_stream: Callable[[str], Ragged], name: str, front_end: FrontEnd, copy_index: int
) -> Ragged:
    """Return the model input of front end `name`, after CMVN, deltas and VAD frame selection."""
    if not isinstance(front_end, SpectralFrontEnd):
        return read_stream(name)  # embeddings have no copies
    frames = front_end.apply_cmvn_and_deltas(read_stream(format_stream_name(name, copy_index)))
    return (
        frames
        if front_end.vad == "none"
        else frames.filter_rows(read_stream(format_stream_name(name, copy_index, vad=True)).data > 0)
    )


def _create_copy_rng(samples: Floats, settings: AugmentSettings, copy_index: int) -> np.random.Generator:
    """Return a generator seeded by `samples`, so that copies are identical across names, recipe and verifier."""
    return np.random.default_rng(
        [settings.seed, copy_index, zlib.crc32(np.ascontiguousarray(samples, np.float32).data)]
    )
