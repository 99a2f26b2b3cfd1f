import re

import pytest

from sayso.core.errors import SaysoError
from sayso.io.audio import AudioSource
from sayso.io.data.directory import read_data_dir
from sayso.io.data.tree import find_sets, find_validation_errors
from support.kaldi_files import write_files

TREE_FILES = {
    "a.wav": "",
    "lexicon.txt": "YES y eh s\nNO n ow\n",
    "train/wav.scp": "t2 a.wav\nt1 a.wav\n",
    "train/utt2spk": "t1 ann\nt2 bob\n",
    "train/text": "t1 yes\nt2 No, no.\n",
    "dev_enroll/wav.scp": "e1 a.wav\ne2 a.wav\n",
    "dev_enroll/utt2spk": "e1 cy\ne2 cy\n",
    "dev_enroll/text": "e1 Yes!\ne2 yes\n",
    "dev_enroll/model2utt": "m e1 e2\n",
    "dev_test/wav.scp": "u a.wav\nv cat a.wav |\n",
    "dev_test/trials": "m u target TC\nm v nontarget IW\n",
}
INDEPENDENT_FAULTS = [
    ({"train/text": "t1 yes\nt2 nope maybe\n"}, r"train/text:2: the word 'nope' .*\(2\): nope maybe"),
    ({"train/wav.scp": "t1 a.wav\nt2 b.wav\n"}, r"train/wav.scp:2: the audio file does not exist .*b.wav"),
    ({"train/spk2gender": "ann x\n"}, "train/spk2gender:1: the gender"),
    ({"train/spk2utt": "ann t1 t2\n"}, "train/spk2utt:1: it disagrees with utt2spk: 't2'"),
    ({"dev_enroll/utt2spk": "e1 ann\ne2 ann\n"}, "utt2spk: these speakers are also in .*train: 'ann'"),
    ({"dev_enroll/text": "e1 yes\ne2 no\n"}, r"model2utt:1: .* differ in text \('NO', 'YES'\): 'm'"),
    ({"dev_enroll/model2utt": "m e1 e2\nn e1 e9\n"}, "model2utt:2: no such utterance .*'e9'"),
    ({"dev_test/trials": "m u target TC\nmm u target TC\n"}, "trials:2: no such model .*'mm'"),
    ({"dev_test/utt2lang": "u en\nu fa\n"}, "utt2lang:2: the id 'u' is repeated"),
    ({"eval_enroll/wav.scp": "e a.wav\n"}, "eval_test: not a data directory"),
]
ADDITIONAL_FAULTS = [
    ({"dev_test/trials": "m u\nm w\n"}, "trials:2: no such utterance .*'w'"),
    ({"dev_test/trials": "m u 1\nm u 0\n"}, "both target and nontarget"),
    ({"dev_test/trials": "m u target TC\nm v target IC\n"}, "trials:2: the label contradicts the trial type"),
    ({"train/utt2spk": "t1 ann\n"}, "train/wav.scp:1: not in .*utt2spk: 't2'"),
    ({"train/utt2spk": "t1 ann lee\nt2 bob\n"}, "utt2spk:1: expected `utterance speaker`"),
    ({"train/text": "t1 yes\nt2 no\nt3 no\n"}, "train/text:3: not in .*wav.scp: 't3'"),
    ({"train/text": "\n"}, "train/text: the table is empty"),
    ({"train/segments": "t1 t1 0 1\nt2 t1 2 1\n"}, "segments:2: expected `utterance recording start end"),
    ({"train/segments": "t1 t1 0 1\nt2 r 0 1\n"}, "segments:2: the recording is not in wav.scp"),
]


@pytest.fixture
def data_tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_files(tmp_path, TREE_FILES)


def test_validation_accepts_valid_tree(data_tree):
    assert find_sets(data_tree) == ["dev"]
    assert find_validation_errors(data_tree) == []
    assert find_validation_errors(data_tree, text_dependent=True) == []


@pytest.mark.parametrize(("files", "message"), INDEPENDENT_FAULTS + ADDITIONAL_FAULTS)
def test_validation_reports_one_error_per_fault(data_tree, files, message):
    [error] = find_validation_errors(write_files(data_tree, files))
    assert re.search(message, error)


def test_validation_reports_all_errors_in_one_pass(data_tree):
    for files, _ in INDEPENDENT_FAULTS:
        write_files(data_tree, files)
    report = "\n".join(find_validation_errors(data_tree))
    assert [message for _, message in INDEPENDENT_FAULTS if not re.search(message, report)] == []


def test_validation_checks_text_only_if_text_dependent(data_tree):
    write_files(data_tree, {"dev_enroll/text": "e1 yes\ne2 other words\n"})
    (data_tree / "train/text").unlink()
    assert find_validation_errors(data_tree, text_dependent=False) == []
    assert len(find_validation_errors(data_tree, text_dependent=True)) == 3


def test_read_data_dir_parses_all_tables(data_tree):
    files = {
        "wav.scp": 'r1 "é b/c:1.wav"\r\nr2\tsox x.sph -t wav -|\r\n',
        "segments": "1_2 r1 0.5 -1\n13_1 r2 0 1.25\n",
        "spk2utt": "ann 13_1 1_2\n",
        "spk2gender": "ann Female\n",
        "utt2room": "1_2 big hall\n",
        "utt2dur": "1_2 3\n",
        "utt2room.bak": "",
    }
    data_dir = read_data_dir(write_files(data_tree / "d", files))
    assert data_dir.utterances == ["13_1", "1_2"]
    assert data_dir.audio == {
        "1_2": AudioSource(f"{data_tree}/é b/c:1.wav", False, 0.5),
        "13_1": AudioSource("sox x.sph -t wav -", True, 0, 1.25),
    }
    assert (data_dir.speaker_by_utterance, data_dir.gender_by_speaker) == ({"13_1": "ann", "1_2": "ann"}, {"ann": "f"})
    assert data_dir.load_labels() == {"room": {"1_2": "big hall"}}
    assert data_dir.get_location("13_1") == f"{data_tree}/d/segments:2"


def test_read_data_dir_accepts_features_without_audio(data_tree):
    data_dir = read_data_dir(write_files(data_tree / "d", {"feats.scp": "u x.ark:2[0:3]\n", "segments": "u r 0 1\n"}))
    assert (data_dir.audio, data_dir.feats, data_dir.speaker_by_utterance) == (None, {"u": "x.ark:2[0:3]"}, {"u": "u"})
    assert "the archive file does not exist (the first is x.ark)" in find_validation_errors(data_tree / "d")[0]


def test_read_data_dir_combines_errors_in_one_exception(data_tree):
    write_files(data_tree, {"train/utt2spk": "t1 ann\n", "train/spk2gender": "ann x\n"})
    with pytest.raises(SaysoError, match=r"(?s)2 errors.*utt2spk.*spk2gender"):
        read_data_dir(data_tree / "train")
