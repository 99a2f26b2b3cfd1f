"""Language-independent speech detection with a small time-delay neural network.

Speaker scores are undefined for non-speech audio. The network uses only the band below 4 kHz, which every channel
preserves.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from sayso.core.arrays import Arrays, Floats, make_slices
from sayso.features.frontend import FRAME_SHIFT_MS, Fbank
from sayso.features.spectral import extract_static_features
from sayso.io.audio import resample_audio
from sayso.io.kaldi.archive import read_arrays
from sayso.models.nnet.inputs import compute_network_input
from sayso.models.nnet.network import STRIDE, Network

BUILTIN_DETECTOR_PATH = Path(__file__).with_name("speech_detector.ark")  # from utils/train_speech_detector.py
DETECTOR_SAMPLE_RATE = 8000
# A 50 ms window resolves the harmonics of a low-pitched voice.
DETECTOR_FRONT_END = Fbank(filters=64, low_hz=60, high_hz=3800, window_ms=50)
DETECTOR_STEP_MS = STRIDE * FRAME_SHIFT_MS
BLOCK_FRAMES = 3000  # levels are normalized per block, so one transient cannot mask a long recording


@dataclass(frozen=True, eq=False)
class SpeechDetector:
    network: Network
    min_evidence: float  # threshold on `compute_speech_evidence`

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> SpeechDetector:
        return cls(Network.from_arrays(arrays), float(arrays["least_evidence"][0]))

    def to_arrays(self) -> Arrays:
        return self.network.to_arrays() | {"least_evidence": np.array([self.min_evidence], np.float32)}

    def compute_log_odds(self, samples: Floats, rate: int) -> Floats:
        """Return the log odds of speech for each DETECTOR_STEP_MS of `samples`."""
        inputs = compute_detector_input(resample_audio(samples, rate, DETECTOR_SAMPLE_RATE))
        logits = [np.zeros((0, 2), np.float32)]
        for block in make_slices(len(inputs), BLOCK_FRAMES):
            activations = self.network.compute_hidden_activations(inputs[None, block])[0]
            logits.append(self.network.compute_state_logits(activations))
        return np.concatenate(logits) @ np.array([-1, 1], np.float32)

    def contains_speech(self, log_odds: Floats) -> bool:
        return compute_speech_evidence(log_odds) >= self.min_evidence


def load_detector(path: str | Path = BUILTIN_DETECTOR_PATH) -> SpeechDetector:
    """Return the detector in `path`, which is read again only if the file was replaced."""
    return _load_detector(path, Path(path).stat().st_mtime_ns)


@lru_cache(4)
def _load_detector(path: str | Path, mtime_ns: int) -> SpeechDetector:
    return SpeechDetector.from_arrays(read_arrays(path))


def compute_detector_input(samples: Floats) -> Floats:
    """Return network input (frames, bands) for `samples` at DETECTOR_SAMPLE_RATE, padded to a multiple of STRIDE."""
    log_powers = extract_static_features([samples], DETECTOR_SAMPLE_RATE, {"bands": DETECTOR_FRONT_END})["bands"].data
    if len(log_powers) == 0:
        return log_powers
    powers = np.exp(log_powers.take(np.arange(len(log_powers) + -len(log_powers) % STRIDE), axis=0, mode="clip"))
    return np.concatenate(
        [compute_network_input(powers[None, block])[0] for block in make_slices(len(powers), BLOCK_FRAMES)]
    )


def compute_speech_evidence(log_odds: Floats) -> float:
    """Return the maximum subarray sum of `log_odds`, which is at least 0."""
    prefix_sums = np.append(0, np.cumsum(log_odds))
    return float((prefix_sums - np.minimum.accumulate(prefix_sums)).max())
