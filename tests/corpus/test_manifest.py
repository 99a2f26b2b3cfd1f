import pytest

from sayso.core.errors import SaysoError
from sayso.corpus.manifest import read_manifest, read_speaker_directories
from sayso.corpus.utterance import Utterance

VALID_MANIFEST = 'path,speaker,text,gender,session\na/é 1.wav,Ana B,"yes, please",f,1\na/2.wav,007,no,m,2\n'


@pytest.fixture
def read_manifest_text(tmp_path):
    def read_manifest_text(text):
        (tmp_path / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_manifest(tmp_path / "list.csv")

    create_empty_files(tmp_path, "a/é 1.wav", "a/2.wav", "a/run |")
    return read_manifest_text


def create_empty_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.mark.parametrize(
    "text",
    [
        VALID_MANIFEST,
        "\ufeff" + VALID_MANIFEST.replace("\n", "\r\n").rstrip(),
        "My corpus;;;;\n;;;;\nFile Name;Speaker ID;Phrase;Sex;Session\na\\é 1.wav;Ana B;yes, please;Female;1\n;;;;\n"
        "a\\2.wav;007;no;M;2\n",
        "speaker\tnotes\tsession\tpath\ttext\tgender\n007 \t\t2\t./a/2.wav\t no\tmale\n"
        "Ana\u00a0B\tloud\t1\ta/e\u0301 1.wav\tyes,  please\tF\n",
        "sep=,\n" + VALID_MANIFEST.replace(",f,", ", f, ").replace(',"', ', "'),
        VALID_MANIFEST + VALID_MANIFEST,
    ],
)
def test_read_manifest_accepts_spreadsheet_export_variants(read_manifest_text, tmp_path, text):
    assert read_manifest_text(text) == [
        Utterance("007-0001-2", f"{tmp_path}/a/2.wav", "007", "no", "m", "2"),
        Utterance("Ana_B-0001-é_1", f"{tmp_path}/a/é 1.wav", "Ana_B", "yes, please", "f", "1"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_MANIFEST.replace("speaker", "who"), ":1: no header"),
        (VALID_MANIFEST.replace("gender", "text"), ":1: duplicate column heading"),
        (VALID_MANIFEST.replace('"', ""), ":2: 6 cells"),
        (VALID_MANIFEST.replace('please"', "please"), ":2: a quotation mark"),
        (VALID_MANIFEST.replace("2.wav", "3.wav"), ":3: file .* does not exist"),
        (VALID_MANIFEST.replace("007", ""), ":3: column 'speaker' is empty"),
        (VALID_MANIFEST.replace(",no,", ",,"), ":3: column 'text' is empty"),
        (VALID_MANIFEST.replace("Ana B", "7"), ":3: speaker '007' differs only in spelling from '7'"),
        *(
            (VALID_MANIFEST.replace("007", name), ":3: speaker .* differs only in spelling")
            for name in ("Ana B.", "Ａｎａ Ｂ", "ana-b", "A\u00adna B")
        ),
        (VALID_MANIFEST.replace("Ana B", "007"), ":3: gender 'm' of speaker '007' conflicts"),
        (VALID_MANIFEST.replace("2.wav", "é 1.wav"), ":3: .* also listed"),
        (VALID_MANIFEST.replace("2.wav", "run |"), "not a valid wav.scp entry"),
        (VALID_MANIFEST.split("\n")[0], "no data rows"),
        (VALID_MANIFEST.encode("latin-1"), ":2: this is not UTF-8"),
    ],
)
def test_read_manifest_reports_invalid_or_ambiguous_input(read_manifest_text, text, message):
    with pytest.raises(SaysoError, match=message):
        read_manifest_text(text)


@pytest.mark.parametrize("suffix", [".mp3", ""])
@pytest.mark.parametrize("texts", [['"Who is it? she asked.', "No.", 'Go."'], ['"Hi," he said.', '"', "No."]])
def test_read_manifest_accepts_common_voice_layout(read_manifest_text, tmp_path, suffix, texts):
    create_empty_files(tmp_path, *(f"clips/{index}.mp3" for index in range(3)))
    genders = ["male_masculine", "female_feminine", "do_not_wish_to_say"]
    rows = "".join(f"c{index}\t{index}{suffix}\t{texts[index]}\t{genders[index]}\t\n" for index in range(3))
    utterances = read_manifest_text(f"client_id\tpath\tsentence\tgender\tsegment\n{rows}")
    assert [(utterance.audio, utterance.text, utterance.gender) for utterance in utterances] == [
        (f"{tmp_path}/clips/{index}.mp3", texts[index], gender) for index, gender in enumerate(["m", "f", ""])
    ]


def test_read_manifest_unquotes_spreadsheet_tsv(read_manifest_text):
    [utterance] = read_manifest_text('path\tspeaker\ttext\n"a/2.wav"\tana\t"say ""yes""\nnow"\n')
    assert utterance.text == 'say "yes" now'


def test_read_manifest_reports_conflicting_and_duplicate_rows(read_manifest_text, caplog):
    with pytest.raises(SaysoError, match=r":3: .* also listed"):
        read_manifest_text("path,speaker,part\na/2.wav,ana,1\na/2.wav,ana,2\n")
    assert len(read_manifest_text(VALID_MANIFEST + VALID_MANIFEST)) == 2 and "Excluded 2 duplicate rows" in caplog.text


def test_read_speaker_directories_parses_layout_and_rejects_mixed_depths(tmp_path):
    create_empty_files(tmp_path, "ana/open_up/monday/1.WAV", "ana/open_up/monday/._1.WAV", "ana/notes.txt")
    (tmp_path / "loop").symlink_to(tmp_path)
    [utterance] = read_speaker_directories(tmp_path)
    assert (utterance.speaker, utterance.text, utterance.session) == ("ana", "open up", "monday")
    [utterance] = read_speaker_directories(tmp_path / "ana" / "open_up")
    assert (utterance.speaker, utterance.text) == ("monday", "")
    create_empty_files(tmp_path, "ana/stray.wav")
    with pytest.raises(SaysoError, match="same directory depth"):
        read_speaker_directories(tmp_path)


def test_read_speaker_directories_logs_excluded_files(tmp_path, caplog):
    create_empty_files(tmp_path, "ana/1.m4a", "bo/1.webm", "cy/1.AMR", "di/1.dss", "di/2.dss")
    assert [utterance.speaker for utterance in read_speaker_directories(tmp_path)] == ["ana", "bo", "cy"]
    assert "Excluded 2 files" in caplog.text and f"{tmp_path}/di/2.dss" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["north/ana/1.wav", "north/bo/1.wav", "south/cy/1.wav", "south/di/1.wav"], "no two speakers .* same phrase"),
        (["ana/yes/1.wav", "ana./yes/1.wav"], "speaker 'ana.* differs only in spelling"),
    ],
)
def test_read_speaker_directories_rejects_ambiguous_layout(tmp_path, names, message):
    create_empty_files(tmp_path, *names)
    with pytest.raises(SaysoError, match=message):
        read_speaker_directories(tmp_path)


def test_read_manifest_converts_categorical_and_numeric_columns_to_labels(read_manifest_text, tmp_path):
    create_empty_files(tmp_path, *(f"{index}.wav" for index in range(5)))
    cells = ["iPhone,a,1.5,x", "iphone.,b,2,x", "n/a,c,2.0,x", "desk  mic,d,4,x", "desk mic,e,5,x"]
    rows = "".join(f"{index}.wav,ana,{row_cells}\n" for index, row_cells in enumerate(cells))
    labels = [
        dict(utterance.labels)
        for utterance in read_manifest_text(f"path,speaker,../My Device,notes,SNR (dB),dur\n{rows}")
    ]
    assert labels[1] == {"my_device": "iPhone", "snr_db": "2", "dur_label": "x"}
    assert labels[2]["snr_db"] == "2"
    assert [utterance_labels.get("my_device") for utterance_labels in labels] == [
        "iPhone",
        "iPhone",
        None,
        "desk mic",
        "desk mic",
    ]
