"""Tests that the benchmark scripts run, and that their output matches their measurements."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.measure import STARTUP_STAGE, measure_command
from support.miniature import write_lines, write_synthetic_utterance
from support.trees import read_text_table, replace_recording, write_irregular_copy

ALLOCATION_SCRIPT = """
import os, time
child = os.fork()
buffer = os.urandom(1000) * 100_000
time.sleep(1.5)
if child:
    os.wait()
    open("seconds.json", "w").write('{"train": 1.5}')
"""


def run_and_parse_table(script, *flags):
    command = [sys.executable, Path(__file__).with_name(script), *map(str, flags)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    header, _, *rows = (
        [field.strip() for field in line[1:-1].split("|")] for line in result.stdout.splitlines() if "|" in line
    )
    return [dict(zip(header, row)) for row in rows]


def test_measure_command_sums_memory_of_process_tree(tmp_path):
    measurement = measure_command([sys.executable, "-c", ALLOCATION_SCRIPT], tmp_path / "run", {}, cwd=tmp_path / "run")
    assert 200e6 < measurement.peak_bytes < 260e6 and list(measurement.stage_seconds) == [STARTUP_STAGE, "train"]


def test_compare_with_kaldi_reports_low_eer_on_irregular_tree(kaldi, tiny_copy, tmp_path):
    replace_recording(tiny_copy / "eval_test", 1, lambda samples: np.column_stack([samples, samples]), suffix=".flac")
    data_directory = write_irregular_copy(tiny_copy, tmp_path / "my data; é")
    rows = run_and_parse_table(
        "compare_with_kaldi.py",
        "--data",
        data_directory,
        "--work",
        tmp_path / "my work",
        "--systems",
        "gmm_hmm",
        "gmm_ubm_mfcc",
    )
    assert [row["Run by"] for row in rows] == ["Kaldi", "sayso", "speed-up"] * 2
    assert all(float(row["EER %"]) < 35 and row["Model"].endswith("Gaussians") for row in rows if row["EER %"])


def test_reproduce_builds_reference_protocol_from_lists(tmp_path):
    corpus_directory = tmp_path / "corpus"
    set_by_speaker = {"a": "train", "b": "dev", "c": "dev", "d": "eval", "e": "eval"}
    write_lines(
        tmp_path / "commands.txt", [f"{speaker} {name} go:0,1,2,10 up:0" for speaker, name in set_by_speaker.items()]
    )
    command = [
        sys.executable,
        Path(__file__).with_name("reproduce.py"),
        tmp_path / "work",
        "--commands",
        corpus_directory,
    ]
    command += ["--lists", tmp_path, "--nj", "1", "--opus", "--systems", "gmm_ubm_mfcc"]
    assert "25 of the 25 files" in subprocess.run(command, capture_output=True, text=True).stderr
    for speaker in set_by_speaker:
        for word, repetition in (("go", 0), ("go", 1), ("go", 2), ("go", 10), ("up", 0)):
            write_synthetic_utterance(
                corpus_directory / word / f"{speaker}_nohash_{repetition}.wav", speaker, word, sample_rate=16000
            )
    result = subprocess.run(command, capture_output=True, text=True)
    assert "another release" in result.stderr, result.stderr
    # 8 models x 2 conditions x (1 held-out repetition, 1 other word of the speaker, 4 repetitions of an impostor).
    assert result.stdout.splitlines()[1].split()[2:5] == ["pooled", "16", "80"]

    data_directory = tmp_path / "work/commands/data"
    assert read_text_table(data_directory / "eval_enroll/model2utt")["eval_model_00003"].split() == [
        f"d-go-d_nohash_{repetition}" for repetition in (2, 0, 1)
    ]
    assert (data_directory / "lexicon.txt").read_text() == "go G OW\nup AH P\n"
    original, transcoded = (
        soundfile.read(path)[0]
        for path in (corpus_directory / "up/a_nohash_0.wav", data_directory / "wav/a-up-a_nohash_0.wav")
    )
    assert 0.5 < np.corrcoef(original, transcoded)[0, 1] < 0.9999


def test_challenge_scale_reports_stage_times_that_sum_to_total():
    time_row, memory_row = run_and_parse_table(
        "challenge_scale.py", "--scale", 0.0005, "--systems", "gmm_ubm_mfcc", "--nj", 1
    )
    *stage_seconds, total_seconds, _ = map(float, list(time_row.values())[2:])
    assert len(stage_seconds) == 7
    assert abs(sum(stage_seconds) - total_seconds) < 0.5
    assert float(memory_row["Whole run"]) > 0.02
