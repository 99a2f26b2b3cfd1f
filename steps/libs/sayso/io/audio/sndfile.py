"""Decoding with libsndfile: FLAC, SPHERE, AIFF, most WAV and Ogg encodings, and MP3 that declares its length."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np
import soundfile

from sayso.core.arrays import Floats
from sayso.io.audio.recording import (
    BLOCK_SAMPLES,
    AudioLimits,
    AudioReader,
    check_sample_rate_range,
    make_truncation_error,
    scale_to_unit_range,
    spool_decoded_blocks,
)

_UNKNOWN_LENGTH = 1 << 62  # libsndfile's frame count for FLAC that was written to a pipe is above this


class _Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        return False  # else each read ends in a seek, which fails at the end of FLAC of unknown length

    def has_random_access(self) -> bool:
        """Return whether the length is known and the codec supports seeking. G.721, for example, does not."""
        return bool(super().seekable() and self.frames < _UNKNOWN_LENGTH)


class _SndfileReader(AudioReader):
    def __init__(self, decoder: _Decoder, name: str) -> None:
        self.name, self.sample_rate = name, decoder.samplerate
        self.channel_count, self.frame_count = decoder.channels, decoder.frames
        self._decoder = decoder

    def read(self, start_frame: int, end_frame: int) -> Floats:
        samples = np.concatenate(
            [np.empty((0, self.channel_count), np.float32), *self.decode_blocks(end_frame - start_frame, start_frame)]
        )
        self._check_frame_count(len(samples), end_frame - start_frame)
        return scale_to_unit_range(samples, self.name)

    def iterate_blocks(self) -> Iterator[Floats]:
        frame_count = 0
        for block in self.decode_blocks(self.frame_count):
            frame_count += len(block)
            yield block
        self._check_frame_count(frame_count, self.frame_count)

    def _check_frame_count(self, frame_count: int, expected_count: int) -> None:
        if frame_count < expected_count:
            raise make_truncation_error(
                self.name, f"its header declares {self.frame_count:,} samples, but it contains fewer"
            )

    def decode_blocks(self, frame_count: int, start_frame: int | None = None) -> Iterator[Floats]:
        """Yield up to `frame_count` frames in float32 blocks, from `start_frame` or else from the current offset."""
        try:
            if start_frame is not None and self._decoder.tell() != start_frame:
                self._decoder.seek(start_frame)
            while frame_count > 0:
                block_frames = min(frame_count, BLOCK_SAMPLES // self.channel_count)
                yield (block := self._decoder.read(block_frames, dtype="float32", always_2d=True))
                frame_count = frame_count - block_frames if len(block) == block_frames else 0
        except soundfile.LibsndfileError as error:
            raise make_truncation_error(self.name, f"the decoder reports '{error.error_string}'") from None

    def close(self) -> None:
        self._decoder.close()
        super().close()


def open_sndfile(stream: BinaryIO, name: str, limits: AudioLimits) -> AudioReader | None:
    """Return a reader of `stream`, or None if libsndfile does not support its codec."""
    stream.seek(0)
    try:
        # libsndfile reads a descriptor without calling back into Python, and closes it even when it fails.
        decoder = _Decoder(os.dup(stream.fileno()) if isinstance(stream, io.FileIO) else stream)
    except soundfile.LibsndfileError:
        return None
    with ExitStack() as stack:
        stack.enter_context(decoder)
        check_sample_rate_range(name, decoder.samplerate)
        recording = _SndfileReader(decoder, name)
        if not decoder.has_random_access():
            return spool_decoded_blocks(
                name,
                recording.sample_rate,
                recording.channel_count,
                recording.decode_blocks(recording.frame_count),
                limits,
            )
        stack.pop_all()
        return recording
