import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sayso.core.errors import SaysoError
from sayso.corpus.synthetic import CorpusSize, generate_corpus
from sayso.corpus.synthetic.corpus import make_synthetic_speakers
from sayso.corpus.synthetic.language import LEXICON, PHONE_PARAMETERS, generate_passphrases
from sayso.corpus.synthetic.voice import SyntheticVoice
from sayso.io.data.directory import read_data_dir
from sayso.io.data.tree import find_validation_errors

TINY_SIZE = CorpusSize(train_speakers=3, dev_speakers=0, eval_speakers=4, phrases=2, tests_per_model=1, rate=8000)


def read_tree_contents(tree):
    files = (path for path in tree.rglob("*") if path.is_file() and path.name != ".prepared.json")
    return {path.relative_to(tree): path.read_bytes().replace(bytes(tree), b"") for path in files}


def get_modification_times(tree):
    return {path: path.stat().st_mtime_ns for path in tree.rglob("*")}


@pytest.mark.parametrize("rate", [8000, 22050])
def test_truth_ctm_matches_transcript_and_audio(tmp_path, rate):
    generate_corpus(tmp_path, replace(TINY_SIZE, rate=rate))
    assert find_validation_errors(tmp_path) == [] and "synthetic" in (tmp_path / "NOTE").read_text()
    segments = defaultdict(list)
    for line in (tmp_path / "truth.ctm").read_text().splitlines():
        utterance_id, _, start, duration, phone = line.split()
        segments[utterance_id].append((float(start), float(start) + float(duration), phone))
    train = read_data_dir(tmp_path / "train")
    for utterance_id, source in train.audio.items():
        samples, actual_rate = soundfile.read(source.path_or_command)
        assert actual_rate == rate and segments[utterance_id][-1][1] == pytest.approx(len(samples) / rate, abs=0.002)
        phones = tuple(phone for *_, phone in segments[utterance_id] if phone != "SIL")
        for word in train.text[utterance_id].split():
            phones = phones[
                len(
                    next(
                        pronunciation
                        for pronunciation in LEXICON[word]
                        if phones[: len(pronunciation)] == pronunciation
                    )
                ) :
            ]
        assert phones == ()
        power = {
            phone: samples[int(start * rate) : int(end * rate)].var() for start, end, phone in segments[utterance_id]
        }
        assert max(power.values()) > 10 * power["SIL"]


def test_synthesized_vowel_matches_voice_pitch():
    rng = np.random.default_rng(0)
    for gender in "fm":
        voice = SyntheticVoice.sample_speaker(gender, rng)
        samples = voice.synthesize_speech([["AA"]], 1.0, 16000, rng).samples[6000:7600]
        lag = 50 + np.correlate(samples, samples, "full")[len(samples) - 1 :][50:200].argmax()
        assert 16000 / lag == pytest.approx(voice.pitch_hz, rel=0.08)


def test_generate_corpus_depends_on_seed_but_not_thread_count(tmp_path):
    for name, options in {"one": {}, "two": {"nj": 2}, "other": {"seed": 1}}.items():
        generate_corpus(tmp_path / name, TINY_SIZE, **options)
    assert (
        read_tree_contents(tmp_path / "one")
        == read_tree_contents(tmp_path / "two")
        != read_tree_contents(tmp_path / "other")
    )


def test_generate_corpus_rewrites_only_after_file_deletion_or_size_change(tmp_path):
    generate_corpus(tmp_path, TINY_SIZE)
    initial_mtimes, expected_contents = get_modification_times(tmp_path), read_tree_contents(tmp_path)
    generate_corpus(tmp_path, TINY_SIZE)
    assert get_modification_times(tmp_path) == initial_mtimes
    for deleted_path in (next(tmp_path.rglob("*.wav")), tmp_path / "train" / "text"):
        deleted_path.unlink()
        generate_corpus(tmp_path, TINY_SIZE)
        assert read_tree_contents(tmp_path) == expected_contents
    generate_corpus(tmp_path, replace(TINY_SIZE, eval_speakers=0))
    assert not list(tmp_path.rglob("eval*"))


def test_generate_corpus_recovers_after_sigkill(tmp_path):
    script = Path(__file__).parents[2] / "local" / "generate_corpus.py"
    arguments = [sys.executable, script, tmp_path / "killed", "--train-speakers", "3000", "--nj", "1"]
    with subprocess.Popen(arguments, env={"PYTHONPATH": str(script.parents[1] / "steps" / "libs")}) as process:
        while process.poll() is None and not any(tmp_path.rglob("*.wav")):
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -9
    for name in ("killed", "clean"):
        generate_corpus(tmp_path / name, TINY_SIZE)
    assert read_tree_contents(tmp_path / "killed") == read_tree_contents(tmp_path / "clean")


def test_generate_corpus_does_not_overwrite_user_tree(tmp_path):
    (tmp_path / "wav").mkdir()
    (tmp_path / "wav" / "mine.wav").write_bytes(b"mine")
    with pytest.raises(SaysoError, match="will not overwrite"):
        generate_corpus(tmp_path, TINY_SIZE)
    assert read_tree_contents(tmp_path) == {Path("wav/mine.wav"): b"mine"}


def test_generate_corpus_supports_free_text_and_long_utterances(tmp_path):
    generate_corpus(tmp_path, replace(TINY_SIZE, free_text=True, seconds=20, phrases=1))
    train = read_data_dir(tmp_path / "train")
    assert len(set(train.text.values())) == len(train.utterances) == 6
    assert all(16 < soundfile.info(source.path_or_command).duration < 25 for source in train.audio.values())
    assert read_data_dir(tmp_path / "eval_test").load_trials().trial_type is None


def test_sdsv_preset_matches_challenge_counts():
    train, evaluation = (make_synthetic_speakers(subset, CorpusSize.sdsv()) for subset in ("train", "eval"))
    assert sum(len(speaker.phrase_session_pairs) for speaker in train) == 101_063
    assert sum(len({phrase for phrase, _ in speaker.phrase_session_pairs}) for speaker in evaluation) == 12_404
    assert sum(len(speaker.phrase_session_pairs) for speaker in evaluation) == 3 * 12_404 + 69_000


def test_passphrases_are_distinct_and_lexicon_phones_are_defined():
    assert len(set(generate_passphrases(200, 1.5))) == 200
    assert {
        phone for pronunciations in LEXICON.values() for pronunciation in pronunciations for phone in pronunciation
    } < set(PHONE_PARAMETERS)


@pytest.mark.parametrize("size", [{"phrases": 0}, {"seconds": float("nan")}, {"dev_speakers": 1}, {"phrases": 10**5}])
def test_generate_corpus_rejects_invalid_size(tmp_path, size):
    with pytest.raises(SaysoError):
        generate_corpus(tmp_path, CorpusSize(**size))
    assert not list(tmp_path.iterdir())
