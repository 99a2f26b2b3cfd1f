"""Recordings in the formats that phones and browsers write, encoded with FFmpeg."""

import io
from types import SimpleNamespace

import av
import numpy as np


def encode_media(samples, sample_rate, container, codec, is_piped=False, options=None, codec_options=None, video=False):
    """Return the bytes of a media file that encodes `samples`, of shape (frames,) or (frames, 2).

    With `is_piped` the output is not seekable, so the muxer cannot update the header.
    """
    buffer, planes = io.BytesIO(), np.ascontiguousarray(np.atleast_2d(samples.T), np.float32)
    layout = ("mono", "stereo")[len(planes) - 1]
    with av.open(SimpleNamespace(write=buffer.write) if is_piped else buffer, "w", container, options) as output:
        video_stream = output.add_stream("mpeg4", 1, width=16, height=16) if video else None
        audio_stream = output.add_stream(codec, sample_rate, codec_options, layout=layout)
        if video_stream:
            output.mux([*video_stream.encode(av.VideoFrame(16, 16, "yuv420p")), *video_stream.encode(None)])
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.sample_rate, frame.pts = sample_rate, 0
        output.mux([*audio_stream.encode(frame), *audio_stream.encode(None)])
    return buffer.getvalue()
