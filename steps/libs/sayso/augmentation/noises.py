"""Loading of user-supplied noise recordings for augmentation."""

from functools import lru_cache
from pathlib import Path

from sayso.core.arrays import Floats, subsample_evenly
from sayso.core.errors import SaysoError
from sayso.features.usability import get_unusable_reason
from sayso.io.audio import AUDIO_SUFFIXES, read_audio
from sayso.io.fingerprints import get_file_stamps

MAX_FILES, MAX_SECONDS = 200, 30  # bounds each worker's memory; a larger directory is subsampled evenly


def list_noise_files(noise_directory: str | None) -> tuple[Path, ...]:
    """Return up to MAX_FILES audio files under `noise_directory`, or an empty tuple if it is None."""
    if noise_directory is None:
        return ()
    paths = sorted(path for path in Path(noise_directory).rglob("[!.]*") if path.suffix.lower() in AUDIO_SUFFIXES)
    if not paths:
        raise SaysoError(
            f"{noise_directory}: augment.noise_dir contains no audio files. Add audio files or remove the setting."
        )
    return tuple(subsample_evenly(paths, MAX_FILES))


def load_noises(paths: tuple[Path, ...], rate: int) -> list[Floats]:
    # The file stamps invalidate the cache, because cluster workers persist between runs.
    """Return the first MAX_SECONDS of each usable recording in `paths`, resampled to `rate`."""
    return _load_noises(paths, tuple(get_file_stamps(paths)), rate)


@lru_cache(maxsize=1)
def _load_noises(paths: tuple[Path, ...], file_stamps: object, rate: int) -> list[Floats]:
    noises = [read_audio(path, rate).samples[: MAX_SECONDS * rate].copy() for path in paths]
    return [samples for samples in noises if get_unusable_reason(samples, rate) is None]
