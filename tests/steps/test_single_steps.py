"""Tests of the single-step scripts, run in sequence on synthetic speech with known phone boundaries."""

import json
import os
import shutil
from collections import defaultdict
from unittest import mock

import numpy as np
import pytest

from sayso.corpus.synthetic import CorpusSize, generate_corpus
from sayso.io.kaldi.model import read_gmm
from sayso.recipe.stages import train
from support.runs import REPOSITORY_ROOT, TINY_SETTINGS, RecipeRun, assert_same_scores
from support.steps import run_script
from support.trees import read_text_table

SCRIPTS = sorted(
    str(path.relative_to(REPOSITORY_ROOT))
    for directory in ("steps", "utils")
    for path in REPOSITORY_ROOT.glob(f"{directory}/*.py")
)


def make_tiny_flags(system):
    return [argument for option in TINY_SETTINGS[system] for argument in ("--opt", option)] + ["--nj", 1]


def read_ctm(path):
    segments = defaultdict(list)
    for utterance, _, start, duration, name in map(str.split, path.read_text().splitlines()):
        segments[utterance].append((name, float(start), float(start) + float(duration)))
    return segments


@pytest.mark.parametrize("script", SCRIPTS)
def test_script_is_executable_and_prints_help(script):
    assert os.access(REPOSITORY_ROOT / script, os.X_OK)
    assert "usage:" in run_script(script, "--help")


def test_single_steps_reproduce_recipe_scores(tiny_corpus, tiny_run, tmp_path):
    run_script("steps/train_mono.py", *make_tiny_flags("gmm_hmm"), tiny_corpus / "train", tiny_corpus, tmp_path)
    run_script("steps/adapt_map.py", "--nj", 1, tiny_corpus / "eval_enroll", tiny_corpus, tmp_path)
    run_script("steps/score_trials.py", "--nj", 1, tiny_corpus / "eval_test", tiny_corpus, tmp_path)
    assert (tmp_path / "scores/eval.scores").read_text() == (
        tiny_run.output_directory / "scores/eval.scores"
    ).read_text()


def test_score_trials_names_output_after_test_directory(tiny_copy, tiny_run, tmp_path):
    system_directory = shutil.copytree(tiny_run.output_directory, tmp_path / "system")
    test_directory = shutil.copytree(tiny_copy / "eval_test", tiny_copy / "few_test")
    (test_directory / "trials").write_text(
        "".join((test_directory / "trials").read_text().splitlines(keepends=True)[:3])
    )
    run_script(
        "steps/score_trials.py",
        "--nj",
        1,
        "--enroll",
        tiny_copy / "eval_enroll",
        test_directory,
        tiny_copy,
        system_directory,
    )
    assert len((system_directory / "scores/few.scores").read_text().splitlines()) == 3
    assert (system_directory / "scores/eval.scores").read_text() == (
        tiny_run.output_directory / "scores/eval.scores"
    ).read_text()


def test_score_trials_removes_report_only_when_scores_change(tiny_copy, tmp_path):
    run, trials = RecipeRun(tiny_copy, tmp_path, flags=("--sets", "eval")), tiny_copy / "eval_test/trials"
    run.run_in_process()
    for expect_report in (True, False):
        run_script("steps/score_trials.py", "--nj", 1, trials.parent, tmp_path, run.output_directory)
        assert (
            (run.output_directory / "report.html").exists()
            == (run.output_directory / "results.json").exists()
            == expect_report
        )
        trials.write_text("".join(trials.read_text().splitlines(keepends=True)[:3]))


def test_steps_reject_settings_that_mismatch_trained_models(tiny_corpus, tmp_path):
    run = RecipeRun(tiny_corpus, tmp_path, flags=("--sets", "eval"))
    changed_option = ("--opt", "features.mfcc.filters=30")
    model = next(iter(read_text_table(tiny_corpus / "eval_enroll/model2utt")))
    steps = [
        ("steps/adapt_map.py", "--nj", 1, tiny_corpus / "eval_enroll", tiny_corpus, run.output_directory),
        ("steps/score_trials.py", "--nj", 1, tiny_corpus / "eval_test", tiny_corpus, run.output_directory),
        ("steps/align.py", "--nj", 1, tiny_corpus / "eval_enroll", tiny_corpus, run.output_directory),
        ("utils/write_enrolled_model.py", run.output_directory, "eval", model, tmp_path / "enrolled.mdl"),
    ]
    run.run_in_process("--stop-stage", 3)
    run.run_in_process(*changed_option, "--stop-stage", 1)
    for step in steps:
        error_output = run_script(*step, expected_status=1)
        assert "settings.yaml: this file has changed" in error_output and "--stage 2" in error_output
    run.run_in_process(*changed_option, "--stop-stage", 2)
    # The enrollments of the previous models were invalidated.
    assert "gmm_hmm.scp" in run_script(*steps[-1], expected_status=1)
    for step in steps:
        run_script(*step)


def test_align_accepts_word_added_to_trained_lexicon(tiny_corpus, tiny_run, tmp_path):
    system_directory = shutil.copytree(tiny_run.output_directory, tmp_path / "system")
    lexicon_text = (system_directory / "lexicon.txt").read_text()
    (system_directory / "lexicon.txt").write_text(f"{lexicon_text}novel {lexicon_text.split()[1]}\n")
    run_script("steps/align.py", "--nj", 1, tiny_corpus / "eval_enroll", system_directory, system_directory)
    assert (system_directory / "ali_eval_enroll/ali.scp").is_file()


def test_align_rejects_incomplete_first_training(tiny_corpus, tmp_path):
    run = RecipeRun(tiny_corpus, tmp_path)
    with mock.patch.object(train, "_train_scorer", side_effect=KeyboardInterrupt):
        run.run_in_process(expected_status=130)
    assert "has not finished" in run_script(
        "steps/align.py", tiny_corpus / "train", tiny_corpus, run.output_directory, expected_status=1
    )


def test_score_trials_rejects_stale_fusion(tiny_corpus, tmp_path):
    run = RecipeRun(tiny_corpus, tmp_path, "gaussian_fusion")
    run.run_in_process("--stop-stage", 5)
    run.run_in_process("--stop-stage", 4, "--opt", "scorers.gmm_ubm.tau=3")
    score_command = ("steps/score_trials.py", "--nj", 1, tiny_corpus / "eval_test", tiny_corpus, run.output_directory)
    assert "--stage 5" in run_script(*score_command, expected_status=1)
    run_script("steps/train_gaussian_fusion.py", "--nj", 1, tiny_corpus / "dev_test", run.output_directory)
    run_script(*score_command)


def test_train_stage_writes_final_dubm_from_first_scorer(tiny_corpus, tmp_path):
    scorers = {
        "small": {"type": "gmm_ubm", "gaussians": 2},
        "large": {"type": "gmm_ubm", "gaussians": 4},
        "quality": {},
    }
    system_path, gaussian_counts = tmp_path / "system.yaml", []
    run = RecipeRun(tiny_corpus, tmp_path, str(system_path), ("--stop-stage", 2))
    for first_scorer in scorers:
        ordered_scorers = {first_scorer: scorers[first_scorer], **scorers}
        system_path.write_text(
            json.dumps({"features": {"mfcc": {"kind": "mfcc"}}, "scorers": ordered_scorers, "fusion": {}})
        )
        run.run_in_process()
        gaussian_counts.append([len(read_gmm(path).weights) for path in run.output_directory.glob("final.dubm")])
    assert gaussian_counts == [[2], [4], []]


def test_numbered_steps_run_standalone_and_require_order(tiny_corpus, tiny_run, tmp_path):
    arguments = ["--system", "gmm_hmm", *make_tiny_flags("gmm_hmm"), tiny_corpus, tiny_corpus, tmp_path]
    assert "stage 1" in run_script("steps/2_train.py", *arguments, expected_status=1)
    for step in ("1_features", "2_train", "3_enroll", "4_score"):
        run_script(f"steps/{step}.py", *arguments)
    assert_same_scores(type(tiny_run)(tiny_corpus, tmp_path).read_scores(), tiny_run.read_scores())


def test_train_ubm_allocates_half_of_gaussians_to_each_gender(tiny_corpus, tmp_path):
    run_script("steps/train_ubm.py", *make_tiny_flags("gmm_ubm"), tiny_corpus / "train", tmp_path)
    weights = read_gmm(tmp_path / "final.dubm").weights
    np.testing.assert_allclose([len(weights), weights[:4].sum(), weights[4:].sum()], [8, 0.5, 0.5], atol=1e-6)


def test_align_matches_reference_boundaries_on_free_text(tmp_path):
    data_directory, model_directory = tmp_path / "data", tmp_path / "mono"
    size = {"train_speakers": 40, "dev_speakers": 0, "eval_speakers": 0, "seconds": 2, "rate": 8000}
    generate_corpus(data_directory, CorpusSize(**size, free_train_text=True))
    run_script(
        "steps/train_mono.py",
        "--nj",
        1,
        "--opt",
        "hmm.gaussians=300",
        data_directory / "train",
        data_directory,
        model_directory,
    )
    run_script("steps/align.py", "--nj", 1, data_directory / "train", data_directory, model_directory)

    reference_ctm, boundary_errors = read_ctm(data_directory / "truth.ctm"), []
    for utterance, aligned_segments in read_ctm(model_directory / "ali_train/phones.ctm").items():
        aligned_phones, reference_phones = (
            [segment for segment in segments if segment[0] != "SIL"]
            for segments in (aligned_segments, reference_ctm[utterance])
        )
        if [name for name, *_ in aligned_phones] == [name for name, *_ in reference_phones]:
            boundary_errors.append(
                [
                    abs(aligned[1] - reference[1])
                    for aligned, reference in zip(aligned_phones, reference_phones, strict=True)
                ]
            )
    assert len(boundary_errors) > 0.7 * len(reference_ctm)  # the others use another pronunciation variant
    assert np.mean(np.concatenate(boundary_errors) <= 0.031) > 0.85

    text = dict(line.split(None, 1) for line in (data_directory / "train/text").read_text().splitlines())
    assert {
        key: " ".join(word for word, *_ in segments)
        for key, segments in read_ctm(model_directory / "ali_train/words.ctm").items()
    } == text
