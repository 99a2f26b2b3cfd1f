"""Inference of data-dependent settings from a small sample of recordings."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sayso.core.arrays import Floats, subsample_evenly
from sayso.core.errors import SaysoError
from sayso.features.frontend import FRAME_SHIFT_MS, ArchiveFrontEnd
from sayso.io.audio import Audio, read_audio_sources, read_sample_rate
from sayso.io.kaldi.archive import read_entries
from sayso.recipe.data import DataSplit
from sayso.system.settings import DEFAULT_SAMPLE_RATE, SystemSettings

PROBE_COUNT = 9


def estimate_mean_duration_seconds(split: DataSplit) -> float:
    """Return the mean duration of up to PROBE_COUNT utterances of `split`, with a floor of 0.1 s."""
    if split.data.audio is None:
        return max(0.1, float(np.mean([len(matrix) for matrix in _read_probe_matrices(split)])) * FRAME_SHIFT_MS / 1000)
    recordings = (
        audio
        for audio in read_audio_sources(split.data.audio[utterance] for utterance in _select_probe_utterances(split))
        if isinstance(audio, Audio)
    )
    return max(0.1, float(np.mean([len(audio.samples) / audio.sample_rate for audio in recordings] or [1])))


def infer_settings_from_data(settings: SystemSettings, splits: list[DataSplit]) -> SystemSettings:
    """Return `settings` with the sample rate inferred, and the feature dimension if splits[0] has no audio."""
    if settings.audio.sample_rate is None:
        settings = replace(settings, audio=replace(settings.audio, sample_rate=_infer_sample_rate(splits)))
    check_feature_only_splits(settings, splits)
    if splits[0].data.audio is None and settings.spectral_front_ends:
        ((name, front_end),) = settings.spectral_front_ends.items()
        dimension = max(matrix.shape[1] for matrix in _read_probe_matrices(splits[0]))
        if dimension and dimension != front_end.static_dimension:
            settings = replace(
                settings, features={**settings.features, name: front_end.replace_static_dimension(dimension)}
            )
    return settings


def check_feature_only_splits(settings: SystemSettings, splits: list[DataSplit]) -> None:
    """Raise SaysoError if a split has no audio and `settings` has several audio front ends or an ONNX network."""
    audio_front_ends = [
        front_end for front_end in settings.features.values() if not isinstance(front_end, ArchiveFrontEnd)
    ]
    for split in splits:
        if split.data.audio is None and (len(audio_front_ends) > 1 or settings.network_paths):
            raise SaysoError(
                f"{split.data.path} has feats.scp but no wav.scp, and this system has {len(audio_front_ends)} front "
                "ends that read audio. Add wav.scp, or choose a system with one front end, such as gmm_hmm or gmm_ubm."
            )


def _infer_sample_rate(splits: list[DataSplit]) -> int:
    for split in splits:
        if split.data.audio is None:
            continue
        rate_counts: Counter[int] = Counter()
        for utterance in _select_probe_utterances(split):
            with suppress(SaysoError):  # stage 1 reports it
                rate_counts[read_sample_rate(split.data.audio[utterance])] += 1
        if rate_counts:
            return min(
                DEFAULT_SAMPLE_RATE, max(rate_counts, key=lambda sample_rate: (rate_counts[sample_rate], sample_rate))
            )
    return DEFAULT_SAMPLE_RATE


def _select_probe_utterances(split: DataSplit) -> Sequence[str]:
    return subsample_evenly(split.utterances, PROBE_COUNT)


def _read_probe_matrices(split: DataSplit) -> list[Floats]:
    assert split.data.feats is not None
    return list(read_entries((split.data.feats[utterance] for utterance in _select_probe_utterances(split)), "matrix"))
