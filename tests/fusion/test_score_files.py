import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from sayso.core.errors import SaysoError
from support.scored_trials import sample_labels, sample_speaker_and_phrase_llrs

UTILS_DIRECTORY = Path(__file__).parents[2] / "utils"


@pytest.fixture
def run_utility(tmp_path, monkeypatch):
    """Return a function that runs a command line in `tmp_path` and returns the fields of each line of `out`."""
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        monkeypatch.setattr(sys, "argv", line.split())
        runpy.run_path(str(UTILS_DIRECTORY / sys.argv[0]))["main"]()
        return [line.split() for line in Path("out").read_text().splitlines()]

    return run_command


def write_lines(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture
def score_files(run_utility):
    """Write trial lists and the scores of two systems, which are affine functions of true log-likelihood ratios."""
    rng = np.random.default_rng(0)
    labels = sample_labels(rng, 3000, 3000, 3000)
    speaker_llrs, phrase_llrs = sample_speaker_and_phrase_llrs(rng, labels).T
    label_texts = ["target TC", "nontarget TW", "nontarget IC"]
    write_lines(
        "trials", [f"m t{index} {label_texts[trial_type]}" for index, trial_type in enumerate(labels.trial_types)]
    )
    write_lines(
        "impostors",
        [
            f"m t{index} {label_texts[trial_type].split()[0]}"
            for index, trial_type in enumerate(labels.trial_types)
            if trial_type != 1
        ],
    )
    write_lines("voice.dev", [f"m t{index} {1e8 + 2 * score:.4f}" for index, score in enumerate(speaker_llrs)][::-1])
    write_lines("phrase.dev", [f"m t{index} {score / 10:.4f}" for index, score in enumerate(phrase_llrs)])
    write_lines("voice.eval", [f"a x {1e8 + 4}", f"a y {1e8 - 4}", f"b x {1e8 + 20}"])
    write_lines("phrase.eval", ["b x -0.3", "a y 1", "a x 1"])


def test_calibration_inverts_affine_transform(run_utility, score_files):
    lines = run_utility("calibrate_scores.py impostors voice.dev voice.eval out")
    assert [line[:2] for line in lines] == [["a", "x"], ["a", "y"], ["b", "x"]]
    assert [float(line[2]) for line in lines] == pytest.approx([2, -2, 10], rel=0.12)


def test_fusion_matches_trials_by_id_and_requires_speaker_and_phrase(run_utility, score_files):
    lines = run_utility("fuse_scores.py trials out --voice voice.dev voice.eval --phrase phrase.dev phrase.eval")
    assert [float(line[2]) for line in lines] == pytest.approx(np.array([2, -2, -3]) + np.log(2), abs=0.8)


def test_calibration_rejects_input_as_output_and_unlabeled_trials(run_utility, score_files):
    with pytest.raises(SaysoError, match="one of the inputs"):
        run_utility("calibrate_scores.py trials voice.dev voice.eval ./voice.eval")
    write_lines("bare", ["m t0"])
    with pytest.raises(SaysoError, match="bare: the trials have no labels"):
        run_utility("calibrate_scores.py bare voice.dev voice.eval out")


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--method z", [4, 0]), ("--method t", [1, 0]), ("--method s", [2.5, 0]), ("--top 2", [2.5, -1])],
)
def test_normalization_supports_unequal_cohort_sizes(run_utility, options, expected):
    write_lines("scores", ["a x 6", "b x 1"])
    write_lines("models", ["b c1 -3", "a c1 1", "b c2 2", "a c2 3", "b c3 4", "unused c1 9"])
    write_lines("tests", ["c1 x -4", "c2 x 6"])
    lines = run_utility(f"normalise_scores.py scores out --model-cohort models --test-cohort tests {options}")
    assert [float(line[2]) for line in lines] == pytest.approx(expected)


def test_normalization_rejects_missing_cohort(run_utility):
    write_lines("scores", ["a x 6", "b x 1"])
    write_lines("models", ["a c1 1", "a c2 3"])
    with pytest.raises(SaysoError, match=r"1 of 2 models.*'b'"):
        run_utility("normalise_scores.py scores out --method z --model-cohort models")
    with pytest.raises(SaysoError, match="Pass --test-cohort"):
        run_utility("normalise_scores.py scores out --method t")
