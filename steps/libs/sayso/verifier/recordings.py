"""Decoding and validation of the verifier's audio inputs: paths, encoded bytes, open files and arrays."""

import io
import os
from collections.abc import Callable, Iterable
from numbers import Real
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.io.audio import Audio, convert_to_mono, read_audio, read_audio_stream
from sayso.io.audio.recording import SAMPLE_RATE_RANGE, scale_to_unit_range
from sayso.verifier import limits

type AudioInput = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | NDArray[Any] | Audio
_RECORDING_COUNT_MESSAGE = f"recordings must be a list of 1 to {limits.MAX_RECORDINGS} recordings"


def read_input_samples(recording: AudioInput, source_rate: int | None, target_rate: int, channel: int | None) -> Floats:
    """Return the mono samples of `recording` at `target_rate` Hz. An array and its WAV file give the same result."""
    return decode_recording(recording, source_rate, target_rate, channel).samples


def decode_recording(
    recording: AudioInput, source_rate: int | None, target_rate: int | None, channel: int | None
) -> Audio:
    """Return `recording` as mono audio at `target_rate` Hz, or at its native rate if that is None."""
    if isinstance(recording, Audio):
        return convert_to_mono(recording.samples[:, None], recording.sample_rate, target_rate, None, "The recording")
    if isinstance(recording, str | os.PathLike):
        return read_audio(recording, target_rate, channel, limits.RECORDING_LIMITS)
    if isinstance(recording, bytes | bytearray | memoryview):
        return read_audio_stream(io.BytesIO(recording), "The recording", target_rate, channel, limits.RECORDING_LIMITS)
    if hasattr(recording, "read"):
        return read_audio_stream(
            _require_binary_file(recording),
            _get_file_name(recording) or "The open file",
            target_rate,
            channel,
            limits.RECORDING_LIMITS,
        )
    if hasattr(recording, "__array__"):
        return _read_array(np.asarray(recording), source_rate, target_rate, channel)
    raise SaysoError(f"recording must be a path, bytes, an open file or a NumPy array, got {type(recording).__name__}.")


def decode_for_storage(recording: AudioInput, source_rate: int | None, channel: int | None) -> Audio:
    """Return `recording` at its native rate, up to MAX_STORED_SAMPLE_RATE, for later wider-band bundles."""
    audio = decode_recording(recording, source_rate, None, channel)
    return decode_recording(audio, None, min(audio.sample_rate, limits.MAX_STORED_SAMPLE_RATE), None)


def read_enrollment_recordings(
    recordings: Iterable[AudioInput], read_samples: Callable[[AudioInput], Floats], sample_rate: int
) -> tuple[list[str], list[Floats]]:
    """Return the names and waveforms of `recordings`. Raise SaysoError once they exceed a limit."""
    check_recording_list(recordings)
    names: list[str] = []
    waveforms: list[Floats] = []
    for recording_number, recording in enumerate(recordings, 1):
        if recording_number > limits.MAX_RECORDINGS:
            raise SaysoError(f"{_RECORDING_COUNT_MESSAGE}, got at least {recording_number}.")
        names.append(_get_file_name(recording) or f"recording {recording_number}")
        try:
            waveforms.append(read_samples(recording))
        except SaysoError as error:
            raise (error if _get_file_name(recording) else SaysoError(f"{names[-1]}: {error}")) from None
        if sum(map(len, waveforms)) > limits.MAX_ENROLLMENT_SECONDS * sample_rate:
            raise SaysoError(
                f"{names[-1]}: the total duration of recordings exceeds the limit of "
                f"{limits.MAX_ENROLLMENT_SECONDS:,} s. Pass fewer or shorter recordings."
            )
    if not waveforms:
        raise SaysoError(f"{_RECORDING_COUNT_MESSAGE}, got 0.")
    return names, waveforms


def check_recording_list(recordings: object) -> None:
    if _is_recording(recordings) or not isinstance(recordings, Iterable):
        raise SaysoError(f"{_RECORDING_COUNT_MESSAGE}, got {type(recordings).__name__}.")


def check_numbers(**arguments: object) -> None:
    """Raise SaysoError unless each of `arguments` is a real number or None. Forms and config files often give str."""
    for name, value in arguments.items():
        if value is not None and (isinstance(value, bool) or not isinstance(value, Real)):
            raise SaysoError(f"{name} must be a number, got {type(value).__name__} {value!r:.50}.")


def check_phrase(phrase: object) -> None:
    if phrase is not None and not (isinstance(phrase, str) and len(phrase) <= limits.MAX_PHRASE_CHARACTERS):
        actual = f"{len(phrase):,} characters" if isinstance(phrase, str) else type(phrase).__name__
        raise SaysoError(
            f"A phrase, text or prompt must be a string of at most {limits.MAX_PHRASE_CHARACTERS:,} characters, "
            f"got {actual}."
        )


def _is_recording(value: object) -> bool:
    is_path_or_bytes = isinstance(value, str | os.PathLike | bytes | bytearray | memoryview)
    return is_path_or_bytes or hasattr(value, "read") or hasattr(value, "__array__")


def _get_file_name(recording: AudioInput) -> str:
    name = recording if isinstance(recording, str | os.PathLike) else getattr(recording, "name", None)
    return str(name) if isinstance(name, str | os.PathLike) else ""


def _require_binary_file(file: Any) -> Any:
    try:
        if isinstance(file.read(0), bytes):
            return file
    except OSError, ValueError, TypeError:
        pass
    raise SaysoError("The recording's file object is not readable as bytes. Open it with mode 'rb', or pass its path.")


def _read_array(array: NDArray[Any], source_rate: int | None, target_rate: int | None, channel: int | None) -> Audio:
    check_numbers(rate=source_rate)
    if source_rate is None or not SAMPLE_RATE_RANGE[0] <= source_rate <= SAMPLE_RATE_RANGE[-1] or source_rate % 1:
        raise SaysoError(
            f"rate must be the array's sample rate, an integer from {SAMPLE_RATE_RANGE[0]} to {SAMPLE_RATE_RANGE[-1]} "
            f"Hz, got {source_rate}. Pass rate=16000, for example."
        )
    frames = array[:, None] if array.ndim == 1 else array
    if frames.ndim == 2 and not 1 <= frames.shape[1] <= limits.MAX_CHANNELS:
        frames = frames.T  # channels-first layout, as in torchaudio and librosa
    if frames.ndim != 2 or not 1 <= frames.shape[1] <= limits.MAX_CHANNELS:
        raise SaysoError(f"The recording array must have shape (samples,) or (samples, channels), got {array.shape}.")
    limits.RECORDING_LIMITS.check_length("The array", len(frames), int(source_rate), frames.shape[1])
    return convert_to_mono(_to_unit_range(frames), int(source_rate), target_rate, channel, "The array")


def _to_unit_range(frames: NDArray[Any]) -> Floats:
    if frames.dtype.kind == "f":
        return scale_to_unit_range(frames.astype(np.float32), "The array")
    if frames.dtype.kind != "i" or frames.itemsize not in (2, 4):
        raise SaysoError(f"The recording array's dtype must be float (-1 to 1), int16 or int32, got {frames.dtype}.")
    if frames.itemsize == 4 and frames.any() and frames.min() >= -(2**15) and frames.max() < 2**15:
        raise SaysoError(
            "The recording array has dtype int32, but its values are on the scale of int16. "
            "Convert it with .astype('int16')."
        )
    samples = frames.astype(np.float32)
    samples /= np.float32(2 ** (8 * frames.itemsize - 1))
    return samples
