"""Detection of identical audio in training, enrollment and test data, regardless of ids and paths."""

import os
import re
import shutil

import numpy as np
import pytest

from sayso.io.audio import write_wav
from sayso.io.data.tree import find_validation_errors

TREE_FILES = {
    "train/wav.scp": "t1 0.wav\nt2 1.wav",
    "dev_enroll/wav.scp": "de 2.wav",
    "dev_enroll/model2utt": "d de",
    "dev_test/wav.scp": "dt 3.wav",
    "dev_test/trials": "d dt target",
    "eval_enroll/wav.scp": "e1 4.wav\ne2 5.wav",
    "eval_enroll/model2utt": "m e1\nn e2",
    "eval_test/wav.scp": "u 6.wav\nv 7.wav",
    "eval_test/trials": "m u target\nm v nontarget\nn u nontarget",
}
SELF_TRIAL_PATTERN = r"trials:1: the test of 'm u' is 'e1' \(eval_enroll/(wav.scp|segments):1\)"
TRAINING_LEAK_PATTERN = r"'v' \(eval_test/wav.scp:2\) is 't2' \(train/wav.scp:2\)"


def make_segment_files(enrollment_span, test_span):
    return {
        "eval_enroll/wav.scp": "r 4.wav",
        "eval_enroll/segments": f"e1 r {enrollment_span}\ne2 r 0.9 1",
        "eval_test/wav.scp": "r 4.wav",
        "eval_test/segments": f"u r {test_span}\nv r 0.8 0.9",
    }


@pytest.fixture
def validate_tree(tmp_path, monkeypatch):
    """Return a function that writes TREE_FILES, updated with `changes`, and returns the validation errors."""
    monkeypatch.chdir(tmp_path)
    for index in range(8):  # equal sizes and middle bytes, so that only the checksums differ
        write_wav(f"{index}.wav", np.r_[np.random.default_rng(index).uniform(-1, 1, 3000), np.zeros(5000)], 8000)
    write_wav("silent.wav", np.zeros(8000), 8000)
    for index in (1, 4):
        shutil.copy(f"{index}.wav", f"copy{index}.wav")
    os.symlink("1.wav", "link.wav")

    def apply_and_validate(changes):
        for name, text in (TREE_FILES | changes).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return find_validation_errors(".")

    return apply_and_validate


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eval_test/wav.scp": "u 4.wav\nv 7.wav"}, SELF_TRIAL_PATTERN),
        ({"eval_test/wav.scp": "u copy4.wav\nv 7.wav"}, SELF_TRIAL_PATTERN),
        (
            {"eval_enroll/wav.scp": "e1 cat 4.wav |\ne2 5.wav", "eval_test/wav.scp": "u cat  4.wav|\nv 7.wav"},
            SELF_TRIAL_PATTERN,
        ),
        (make_segment_files("0 0.3", "0.1 0.4"), SELF_TRIAL_PATTERN),
        (make_segment_files("0 0.3 0", "0 0.3"), SELF_TRIAL_PATTERN),
        ({"eval_test/wav.scp": "u 6.wav\nv copy1.wav"}, TRAINING_LEAK_PATTERN),
        ({"eval_test/wav.scp": "u 6.wav\nv link.wav"}, TRAINING_LEAK_PATTERN),
        ({"dev_test/wav.scp": "dt 7.wav"}, r"'v' .* is 'dt' \(dev_test/wav.scp:1\)"),
        ({"dev_enroll/wav.scp": "de 0.wav"}, "'de' .* is 't1'"),
    ],
)
def test_validation_reports_leak_with_line_numbers(validate_tree, changes, message):
    [error] = validate_tree(changes)
    assert re.search(message, error)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"eval_test/wav.scp": "u 6.wav\nv 5.wav"},  # 5.wav enrolls n, but is tested only against m
        {"dev_enroll/wav.scp": "de 4.wav"},  # the same model in both sets
        {"train/wav.scp": "t1 0.wav\nt2 silent.wav", "eval_test/wav.scp": "u 6.wav\nv silent.wav"},
        {"eval_test/wav.scp": "u 4.wav\nv 1.wav", "eval_test/trials": "m u\nm v"},  # unlabeled, so no metrics
        make_segment_files("0 0.3", "0.25 0.6"),
        make_segment_files("0 0.3 0", "0 0.3 1"),
    ],
)
def test_validation_accepts_protocol_without_leak(validate_tree, changes):
    assert validate_tree(changes) == []
