from pathlib import PurePosixPath

import pytest

from sayso.core.errors import SaysoError
from sayso.corpus.patterns import PathPattern, read_utterances_by_pattern


@pytest.mark.parametrize(
    ("pattern", "path", "fields"),
    [
        ("R{room}S{speaker}T{phrase}D{session}.wav", "R1S3T2D15.wav", "room=1 speaker=3 text=2 session=15"),
        ("{phrase}_{speaker}_*.wav", "deep/er/7_jackson_32.WAV", "text=7 speaker=jackson"),
        (" {Text}_{ Speaker ID }_*.* ", "7_jean-luc_3_b.flac", "text=7 speaker=jean-luc"),
        ("{speaker}_{phrase+}_{take}", "ana_open_up_2.wav", "speaker=ana text=open_up take=2"),
        ("{sex:1}{speaker:3}{session}", "f0123.wav", "gender=f speaker=012 session=3"),
        ("{speaker}\\{speaker}-({mic}).wav", "x/e\u0301va/éva-(b).wav", "speaker=éva mic=b"),
        ("{speaker}/{speaker}-*", "ana/bob-1.wav", None),
        ("{phrase}_{speaker}_{take}", "7_van_dyke_1.wav", None),
        ("{region}/{speaker}", "ana.wav", None),
    ],
)
def test_parse_path_extracts_fields(pattern, path, fields):
    expected = fields and dict(field.split("=") for field in fields.split())
    assert PathPattern(pattern).parse_path(PurePosixPath(path)) == expected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{phrase}_*", "no {speaker}"),
        ("{speaker_*", "must be balanced"),
        ("{speaker}_{}", "not of the form"),
        ("(?P<speaker>.*)", "no {speaker}"),
        ("{speaker+}_{phrase+}", "both as ana, open_up and as ana_open, up"),
        ("{speaker}{phrase}", "both as"),
    ],
)
def test_path_pattern_rejects_invalid_or_ambiguous_pattern(pattern, message):
    with pytest.raises(SaysoError) as exception_info:
        PathPattern(pattern).parse_path(PurePosixPath("ana_open_up.wav"))
    assert message in str(exception_info.value)


def test_read_utterances_by_pattern_logs_unmatched_file_and_rejects_wrong_pattern(tmp_path, caplog):
    for name in ("ana-m-let_me_in-near-1", "ana-m-let_me_in-near-2", "tone"):
        (tmp_path / f"{name}.wav").touch()
    first, _ = read_utterances_by_pattern(tmp_path, "{speaker}-{gender}-{phrase}-{mic}-*")
    assert (first.speaker, first.gender, first.text, first.labels) == ("ana", "m", "let me in", (("mic", "near"),))
    assert "tone.wav" in caplog.text
    with pytest.raises(SaysoError, match="does not match"):
        read_utterances_by_pattern(tmp_path, "S{speaker}")
