import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sayso.io.audio import write_wav
from sayso.io.data.edit import DataTables
from sayso.io.data.subsets import split_utterances
from sayso.io.kaldi.archive import read_archive, write_archive
from sayso.io.kaldi.model import write_gmm, write_model
from support.kaldi_files import make_small_model, read_files, write_files

REPOSITORY_ROOT = Path(__file__).parents[2]
DATA_FILES = {
    "wav.scp": "r1 r1.wav\nr2 r2.wav\n",
    "segments": "a1 r1 0 3\na2 r1 3 4\na3 r1 4 9\nb1 r2 0 2\nc1 r2 2 8\nc2 r2 8 12\n",
    "utt2spk": "a1 a\na2 a\na3 a\nb1 b\nc1 c\nc2 c\n",
    "spk2utt": "a a1 a2 a3\nb b1\nc c1 c2\n",
    "text": "a1 one\na2 two\na3 été\nb1 four\nc1 five\nc2 six\n",
    "spk2gender": "a f\nb m\nc f\n",
    "model2utt": "m a1 a2\nn c1\n",
    "trials": "m a3 target\nm b1 nontarget\n",
}
MATRICES = [("a", np.float32([[1, 2], [3, 4.5]])), ("b", np.float32([[5, 6]]))]


@pytest.fixture
def shell(tmp_path):
    """Return a function that runs a shell line in a directory that contains `data`, with utils/ on PATH.

    The function returns stdout, or stderr if `expected_status` is nonzero.
    """
    write_files(tmp_path / "data", DATA_FILES)
    search_path = os.pathsep.join(
        [str(REPOSITORY_ROOT / "utils"), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    env = {**os.environ, "PATH": search_path, "PYTHONPATH": str(REPOSITORY_ROOT / "steps/libs")}

    def run_command(line, expected_status=0):
        command = ["bash", "-o", "pipefail", "-ec", line]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == expected_status and "Traceback" not in result.stderr, result.stderr
        return result.stderr if expected_status else result.stdout

    return run_command


def test_validate_data_dir_reports_missing_audio_unless_no_wav(shell):
    assert "wav.scp:1: the audio file does not exist" in shell("validate_data_dir.sh --no-feats data", 1)
    assert "no problems" in shell("validate_data_dir.sh --no-wav data")


def test_fix_data_dir_backs_up_every_original(shell, tmp_path):
    irregular_files = DATA_FILES | {
        "wav.scp": "\ufeffr2\tr2.wav\r\nr1 r1.wav\r\nr1 r1.wav\r\nr3 r3.wav",
        "segments": DATA_FILES["segments"] + "d1 r3 0 1\ne1 r9 0 1\n",
        "utt2spk": "d1 d\ne1 e\n" + DATA_FILES["utt2spk"],
        "spk2utt": "stale a1\n",
        "spk2gender": "d m\n" + DATA_FILES["spk2gender"].replace("b m", "b Male"),
        "model2utt": "m a1 d1 a2\nn c1\no d1\n",
        "trials": DATA_FILES["trials"] + "m d1 nontarget\n",
    }
    write_files(tmp_path / "data", irregular_files)
    assert "Kept 6 of 8" in shell("fix_data_dir.sh data")
    assert read_files(tmp_path / "data") == DATA_FILES
    assert "No changes were required" in shell("fix_data_dir.sh data")
    assert "Kept 3 of 6" in shell("touch r1.wav; fix_data_dir.sh --drop-missing-audio data")
    assert [read_files(tmp_path / "data" / name) for name in (".backup", ".backup2")] == [irregular_files, DATA_FILES]


@pytest.mark.parametrize(
    ("text", "message"), [("a1 one\na1 two\n", "text:2: 'a1' is 'two' here"), ("x y\n", "no utterance is valid")]
)
def test_fix_data_dir_preserves_files_on_error(shell, tmp_path, text, message):
    write_files(tmp_path / "data", {"text": text})
    assert message in shell("fix_data_dir.sh data", 1)
    assert read_files(tmp_path / "data") == DATA_FILES | {"text": text}


@pytest.mark.parametrize(
    ("arguments", "spk2utt"),
    [
        ("data 3", "a a1 a3\nc c1\n"),
        ("--first data 2", "a a1 a2\n"),
        ("--last data 3", "b b1\nc c1 c2\n"),
        ("--shortest data 2", "a a2\nb b1\n"),
        ("--per-spk data 1", "a a1\nb b1\nc c1\n"),
        ("--utt-list <(echo c2 x; echo a1) data", "a a1\nc c2\n"),
    ],
)
def test_subset_data_dir_selects_expected_utterances(shell, arguments, spk2utt):
    assert shell(f"subset_data_dir.sh {arguments} subset >&2; cat subset/spk2utt") == spk2utt


def test_subset_data_dir_filters_tables_by_speaker_and_removes_stale_files(shell, tmp_path):
    shell("mkdir subset; echo old x > subset/feats.scp; subset_data_dir.sh --spk-list <(echo b) data subset")
    assert read_files(tmp_path / "subset") == {
        "wav.scp": "r2 r2.wav\n",
        "segments": "b1 r2 0 2\n",
        "utt2spk": "b1 b\n",
        "spk2utt": "b b1\n",
        "text": "b1 four\n",
        "spk2gender": "b m\n",
        "trials": "m b1 nontarget\n",
    }
    sampled_lines = shell("subset_data_dir.sh --speakers data 3 subset >&2; cat subset/spk2utt").splitlines()
    assert set(sampled_lines) < set(DATA_FILES["spk2utt"].splitlines())
    assert len(" ".join(sampled_lines).split()) - len(sampled_lines) >= 3


def test_subset_data_dir_selects_shortest_audio_file(shell, tmp_path):
    for name, length in [("a", 90), ("b", 10)]:
        write_wav(tmp_path / f"{name}.wav", np.zeros(length), 8000)
    write_files(tmp_path / "unsegmented", {"wav.scp": "a a.wav\nb b.wav\n"})
    assert shell("subset_data_dir.sh --shortest unsegmented 1 subset >&2; cat subset/wav.scp") == "b b.wav\n"


def test_split_and_combine_restore_original_directory(shell, tmp_path):
    shell("split_data.sh data 2; combine_data.sh joined data/split2/{1,2}")
    assert (tmp_path / "data/split2/2/spk2utt").read_text() == "b b1\nc c1 c2\n"
    assert read_files(tmp_path / "joined") == read_files(tmp_path / "data") == DATA_FILES


def test_split_utterances_returns_no_empty_shard(tmp_path):
    keys = [f"u{index:02}" for index in range(23)]
    speakers = ["a", "b", *["c"] * 20, "d"]
    files = {"wav.scp": "".join(f"{key} x\n" for key in keys), "utt2spk": "\n".join(map(" ".join, zip(keys, speakers)))}
    data = DataTables.from_directory(write_files(tmp_path, files))
    assert [len(shard) for shard in split_utterances(data, 4, by_speaker=True)] == [1, 1, 20, 1]
    assert sorted(len(shard) for shard in split_utterances(data, 4, by_speaker=False)) == [5, 6, 6, 6]


def test_combine_data_adds_segments_for_unsegmented_recordings(shell, tmp_path):
    write_files(tmp_path / "more", {"wav.scp": "z z.wav\n", "utt2spk": "z a\n"})
    shell("combine_data.sh joined data more")
    combined_files = read_files(tmp_path / "joined")
    assert combined_files["segments"] == DATA_FILES["segments"] + "z z 0 -1\n"
    assert "text" not in combined_files


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("subset_data_dir.sh data 2 ./data/", "one of the inputs"),
        ("subset_data_dir.sh data 7 subset", "count must be <= 6, the number of utterances, got 7"),
        ("split_data.sh data 4", "Cannot divide 3 speakers into 4 splits"),
        ("cp -r data b; sed -i s/one/ten/ b/text; combine_data.sh c data b", "b/text:1: 'a1' is 'ten' here, but 'one'"),
        ("echo a b c | utt2spk_to_spk2utt.pl", "-:1: expected `utterance speaker`"),
        ("copy_feats.py data/text ark:x", "not a Kaldi specifier"),
        ("echo 'a [ 1 ]' | copy_vector.py ark:- 'ark:| exit 3'", "failed with status 3"),
    ],
)
def test_tools_reject_invalid_input_without_modifying_data(shell, tmp_path, line, message):
    assert message in shell(line, 1)
    assert read_files(tmp_path / "data") == DATA_FILES


def test_speaker_table_scripts_convert_in_both_directions(shell):
    assert shell("utt2spk_to_spk2utt.pl data/utt2spk") == DATA_FILES["spk2utt"]
    assert shell("tac data/spk2utt | spk2utt_to_utt2spk.pl") == DATA_FILES["utt2spk"]


def test_copy_feats_preserves_matrices_across_specifier_types(shell, tmp_path):
    write_archive(tmp_path / "a.ark.gz", MATRICES)
    shell(
        "copy_feats.py ark:a.ark.gz ark,t:- | copy_feats.py --compress=true ark,s,cs:- ark,scp:b.ark,b.scp;"
        "copy_feats.py 'scp:cat b.scp |' 'ark:| gzip > c.gz'"
    )
    assert b"CM2" in (tmp_path / "b.ark").read_bytes()
    for (key, actual), (expected_key, expected) in zip(read_archive(tmp_path / "c.gz"), MATRICES, strict=True):
        assert key == expected_key
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_copy_vector_tools_convert_archives_and_single_objects(shell):
    assert shell("echo 'a 1 -2' | copy_int_vector.py ark:- ark:- | copy_int_vector.py ark:- ark,t:-") == "a 1 -2 \n"
    assert shell("echo '[ 1 2.5 ]' | copy_vector.py - v; copy_vector.py --binary=false v -") == " [ 1 2.5 ]\n"


def test_archive_info_prints_records_and_summary(shell, tmp_path):
    write_archive(tmp_path / "a.ark", [*MATRICES, ("c", np.float64([np.nan] * 4))], tmp_path / "a.scp")
    assert shell("archive_info.py --list a.scp") == "a float32 2 2\nb float32 1 2\nc float64 4\n"
    assert shell("archive_info.py a.ark").splitlines() == [
        "records 3",
        "  2 float32 matrices of 2 columns",
        "  1 float64 vectors",
        "lengths: total 7, shortest 1, longest 4",
        "records with NaN or infinity 1 c",
    ]


def test_gmm_tools_match_kaldi_output(shell, tmp_path, kaldi):
    write_model(tmp_path / "mdl", make_small_model())
    write_gmm(tmp_path / "dubm", make_small_model().gmms[2])
    assert shell("gmm_copy.py --binary=false mdl - | tee text | gmm_info.py -") == kaldi("gmm-info text", tmp_path)
    assert (tmp_path / "text").read_text().startswith("<TransitionModel>")
    assert sorted(shell("gmm_info.py dubm").splitlines()) == sorted(
        kaldi("gmm-global-info dubm", tmp_path).splitlines()
    )
