import numpy as np
import pytest
import soundfile

from sayso.core.errors import SaysoError
from sayso.corpus.manifest import read_manifest
from sayso.io.audio import read_audio

SAMPLE_RATE = 8000
SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (4 * SAMPLE_RATE, 2), np.int16)


@pytest.fixture
def read_rows(tmp_path):
    """Return a function that reads a manifest whose rows all name one stereo recording of 4 s."""
    soundfile.write(tmp_path / "a.wav", SAMPLES, SAMPLE_RATE)

    def read_rows(header, *rows):
        (tmp_path / "list.csv").write_text(f"wav;spk_id;{header}\n" + "".join(f"a.wav;ana;{row}\n" for row in rows))
        return read_manifest(tmp_path / "list.csv")

    return read_rows


@pytest.mark.parametrize(
    "lines",
    [
        ("duration;start;stop", "1.0;4000;12000", "1.5;16000;28000"),
        ("duration;start;stop", "4.0;4000;12000", "4.0;16000;28000"),
        ("duration;start;stop", "1.0;500;1500", "1.5;2000;3500"),
        ("start;stop", "16000;28000", "4000;12000"),
        ("start;end;duration", "0.5;1.5;1", "2;3.5;2"),
        ("from;to", "0.5;1.5", "2;3.5"),
        ("start;stop;sample_rate", "8000;24000;16000", "32000;56000;16000"),
        ("offset;duration", "0.5;1", "2;1.5"),
        ("start_time;end_time", "0,5;1,5", "2;3,5"),
        ("onset;offset", "0.5;1.5", "2;3.5"),
        ("start_ms;end_ms", "500;1500", "2000;3500"),
        ("Start (ms);End", "500;1500", "2000;3500"),
        ("segmentStartSample;num_samples", "4000;8000", "16000;12000"),
        ("sample_offset;duration", "4000;1.0", "16000;1.5"),
        ("begin;end", "0:00:00.5;0:01.5", "00:02;00:00:03,500"),
    ],
)
def test_read_manifest_selects_segments(read_rows, lines):
    first, second = read_rows(*lines)
    assert np.array_equal(read_audio(first.source, channel=0).samples * 32768, SAMPLES[4000:12000, 0])
    assert np.array_equal(read_audio(second.source, channel=0).samples * 32768, SAMPLES[16000:28000, 0])
    assert not {"start", "stop", "offset", "duration"} & dict(first.labels).keys()


@pytest.mark.parametrize("cells", [("0", "1"), ("1", "2"), ("A", "B"), ("left", "right")])
def test_read_manifest_selects_channels(read_rows, cells):
    channels = [read_audio(utterance.source).samples * 32768 for utterance in read_rows("channel", *cells)]
    assert np.array_equal(channels, SAMPLES.T)


@pytest.mark.parametrize(
    "lines", [("duration", "4.0"), ("duration", "4000"), ("start;end", ";"), ("start;end", "0;-1"), ("channel", "gsm")]
)
def test_read_manifest_selects_entire_recording(read_rows, lines):
    [utterance] = read_rows(*lines)
    assert len(read_audio(utterance.source).samples) == len(SAMPLES)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("start;end", "0;2000", "2000;4000"), ":2: the time unit is ambiguous.* milliseconds.* samples"),
        (("start;end", "0;1000", "1000;2000", "2000;9000"), "ambiguous"),
        (("start;end", "0;1", "1;2", "2;9"), ":4: the segment from 2 to 9 s is not within"),
        (("start;end", "50;60"), "do not give segments within"),
        (("start_s;end_s", "2;1"), ":2: .* is not within"),
        (("start_s;end_s;duration_s", "0;1;1", "1;2;2"), ":3: .* disagrees with the duration"),
        (("start;end", "0;1", "1;"), ":3: only one of"),
        (("offset;duration", "0;1", "NaN;1"), ":3: only one of"),
        (("start;end", "0;1", "1;soon"), ":3: end 'soon' is not a valid time"),
        (("start;end", "0;16,000"), "decimal or a thousands separator"),
        (("start_frame;end_frame", "0;100"), "frame length"),
        (("start;offset", "0;1"), "both specify the start"),
        (("vad_start;vad_end", "0;1"), "'vad_start' may be a segment boundary"),
        (("duration", "1.0"), "shorter than the recording"),
        (("duration", "2"), "shorter than the recording"),
        (("duration", "1,500"), "shorter than the recording"),
        (("start;end", "50;150", "200;350"), "ambiguous.* 10 ms frames"),
        (("from;to", "0.5s;1.5s"), "'0.5s' is not a valid time"),
        (("channel", "2"), "may be a channel count"),
        (("channel", "1"), "zero-based or one-based"),
        (("start;end;text", "0;1;yes", "0;1;no"), ":3: this segment .* also listed"),
    ],
)
def test_read_manifest_rejects_ambiguous_segments(read_rows, lines, message):
    with pytest.raises(SaysoError, match=message):
        read_rows(*lines)


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        *(("duration", cell) for cell in ("3", "4", "0:03", "3,900", "0", "-1")),
        ("duration_ms", "3,900"),
        ("speech_duration", "2.1"),
        ("start_time", "2024-03-14 10:00:00"),
        ("start", "14/03/2024"),
        ("start_year", "2001"),
        ("age_of_onset", "5"),
        ("dc_offset", "0.01"),
        ("stop", "p"),
        ("to", "2"),
        ("from", "1"),
    ],
)
def test_read_manifest_ignores_rounded_durations_and_unrelated_columns(tmp_path, heading, cell):
    soundfile.write(tmp_path / "a.wav", SAMPLES[:31200], SAMPLE_RATE)  # 3.9 s
    (tmp_path / "list.csv").write_text(f"wav;spk_id;{heading}\na.wav;ana;{cell}\n")
    [utterance] = read_manifest(tmp_path / "list.csv")
    assert len(read_audio(utterance.source).samples) == 31200
