#!/usr/bin/env python3
"""Train a speech detector like the built-in one, on data directories of speech and on synthetic non-speech sounds."""

from pathlib import Path

import numpy as np

from sayso.core.arrays import Floats, subsample_evenly
from sayso.core.errors import SaysoError
from sayso.core.script import Parser, run_main
from sayso.corpus.synthetic.sounds import SOUND_GENERATORS, synthesize_non_speech
from sayso.features.speech_detector import DETECTOR_SAMPLE_RATE
from sayso.features.usability import get_unusable_reason
from sayso.io.audio import read_audio
from sayso.io.data.directory import read_data_dir
from sayso.io.kaldi.archive import write_arrays
from sayso.training.speech_detector import train_speech_detector

MAX_RECORDINGS, MAX_SECONDS = 5000, 4000  # per data directory
MIN_RECORDINGS = 20


def read_speech_recordings(data_directory: Path) -> list[Floats]:
    """Return the samples of usable recordings from `data_directory`, subsampled to about MAX_SECONDS in total."""
    sources = list((read_data_dir(data_directory).audio or {}).values())
    recordings = [
        read_audio(source, DETECTOR_SAMPLE_RATE).samples for source in subsample_evenly(sources, MAX_RECORDINGS)
    ]
    usable_recordings = [samples for samples in recordings if not get_unusable_reason(samples, DETECTOR_SAMPLE_RATE)]
    if len(usable_recordings) < MIN_RECORDINGS:
        raise SaysoError(
            f"{data_directory}: at least {MIN_RECORDINGS} usable recordings are required, "
            f"got {len(usable_recordings)}. Add recordings."
        )
    max_count = int(len(usable_recordings) * MAX_SECONDS * DETECTOR_SAMPLE_RATE / sum(map(len, usable_recordings))) + 1
    return list(subsample_evenly(usable_recordings, max_count))


def synthesize_random_sound(duration_seconds: float, rng: np.random.Generator) -> Floats:
    return synthesize_non_speech(
        str(rng.choice(list(SOUND_GENERATORS))), int(rng.integers(10**6, 10**9)), DETECTOR_SAMPLE_RATE, duration_seconds
    )


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="data directories whose recordings all contain speech")
    parser.add_argument("detector", type=Path, help="the output file, for the audio.speech_detector setting")
    parser.add_argument("--steps", type=int, default=3000, help="minibatches (default: %(default)s)")
    args = parser.parse_args()
    speech = [samples for data_directory in args.data for samples in read_speech_recordings(data_directory)]
    rng = np.random.default_rng(0)
    detector = train_speech_detector(
        [speech[index] for index in rng.permutation(len(speech))], synthesize_random_sound, args.steps, rng
    )
    write_arrays(args.detector, detector.to_arrays())


if __name__ == "__main__":
    run_main(main)
