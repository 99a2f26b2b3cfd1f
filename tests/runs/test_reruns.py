"""A rerun rebuilds exactly the artifacts that a change affects."""

import os
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import soundfile

from sayso.io.atomic import write_text
from sayso.recipe.cache.artifact import Artifact, compute_digest
from sayso.scorers.speaker.gmm_hmm import GmmHmmScorer
from sayso.system.settings import load_settings
from support.runs import REPOSITORY_ROOT, VOLATILE_PATHS, RecipeRun, assert_same_scores
from support.steps import run_script
from support.trees import (
    append_line,
    read_text_table,
    replace_recording,
    replace_table_value,
    snapshot_directory,
    write_text_table,
)

SCORE_ARTIFACTS = {"raw_scores.eval", "scores.eval"}
MODEL_ARTIFACTS = {"models.eval", *SCORE_ARTIFACTS}
SYSTEM_ARTIFACTS = {"system", "configuration", "seal", *MODEL_ARTIFACTS}
TRAINING_ARTIFACTS = {"hmm", "scorer.gmm_hmm", "world", *SYSTEM_ARTIFACTS}
FEATURE_ARTIFACTS = {"features.train", "features.eval_enroll", "features.eval_test"}


def get_rebuilt_artifacts(run, *flags):
    """Run again with `flags`, and return the names of the rebuilt artifacts, excluding `protocol`."""
    for stamp in run.output_directory.glob("stamps/*"):
        os.utime(stamp, (0, 0))
    run.run_in_process(*flags)
    return {stamp.stem for stamp in run.output_directory.glob("stamps/*") if stamp.stat().st_mtime} - {"protocol"}


def compute_fresh_scores(run, *flags):
    fresh_run = replace(run, experiment_root=run.experiment_root / "fresh")
    fresh_run.run_in_process(*flags)
    return fresh_run.read_scores()


def test_unchanged_rerun_rebuilds_nothing(finished_run):
    original_snapshot = snapshot_directory(finished_run.output_directory, excluded_paths=["log"])
    assert get_rebuilt_artifacts(finished_run) == set()
    assert snapshot_directory(finished_run.output_directory, excluded_paths=["log"]) == original_snapshot


@pytest.mark.parametrize(
    ("setting", "expected_rebuilt", "first_stage"),
    [
        ("features.mfcc.cepstra=12", FEATURE_ARTIFACTS | TRAINING_ARTIFACTS, 1),
        ("hmm.gaussians=40", TRAINING_ARTIFACTS, 2),
        ("scorers.gmm_hmm.tau=3", SYSTEM_ARTIFACTS, 3),
    ],
)
def test_setting_change_rebuilds_dependent_artifacts(
    finished_run, reference_scores, setting, expected_rebuilt, first_stage
):
    output = finished_run.run_in_process("--opt", setting, "--stage", first_stage + 1, expected_status=1)
    assert "is out of date" in output and f"--stage {first_stage}" in output
    assert get_rebuilt_artifacts(finished_run, "--opt", setting) == expected_rebuilt
    assert finished_run.read_scores() != reference_scores
    assert_same_scores(finished_run.read_scores(), compute_fresh_scores(finished_run, "--opt", setting))


@pytest.mark.parametrize(
    ("split_name", "expected_rebuilt"),
    [("train", TRAINING_ARTIFACTS), ("eval_enroll", MODEL_ARTIFACTS), ("eval_test", SCORE_ARTIFACTS)],
)
def test_in_place_audio_change_rebuilds_dependent_artifacts(run, reference_scores, split_name, expected_rebuilt):
    _, path = replace_recording(run.data_directory / split_name, 3, lambda samples: samples)
    run.run_in_process()
    samples, sample_rate = soundfile.read(path, dtype="int16")
    soundfile.write(path, samples[::-1], sample_rate)  # the same name and size
    assert "is out of date" in run.run_in_process("--stage", 4, expected_status=1)
    assert get_rebuilt_artifacts(run) == {f"features.{split_name}", *expected_rebuilt}
    assert run.read_scores() != reference_scores
    assert_same_scores(run.read_scores(), compute_fresh_scores(run))


def change_training_text(data_root):
    replace_table_value(
        data_root / "train" / "text", 1, list(read_text_table(data_root / "train" / "text").values())[-1]
    )


def change_enrolled_text(data_root):
    text = read_text_table(data_root / "eval_enroll" / "text")
    model_utterances = next(iter(read_text_table(data_root / "eval_enroll" / "model2utt").values())).split()
    (other_phrase,) = set(text.values()) - {text[model_utterances[0]]}
    write_text_table(data_root / "eval_enroll" / "text", text | dict.fromkeys(model_utterances, other_phrase))


def change_lexicon(data_root):
    word = next(iter(read_text_table(data_root / "train" / "text").values())).split()[0]
    lines = [line for line in (data_root / "lexicon.txt").read_text().splitlines() if line.split()[0] != word]
    (data_root / "lexicon.txt").write_text("\n".join([*lines, f"{word} one two three"]))


def change_trials(data_root):
    lines = (data_root / "eval_test" / "trials").read_text().splitlines(keepends=True)
    (data_root / "eval_test" / "trials").write_text("".join(reversed(lines[1:])))


@pytest.mark.parametrize(
    ("change", "expected_rebuilt"),
    [
        (change_training_text, TRAINING_ARTIFACTS),
        (change_lexicon, TRAINING_ARTIFACTS),
        (change_enrolled_text, MODEL_ARTIFACTS),
        (change_trials, SCORE_ARTIFACTS),
    ],
)
def test_table_change_rebuilds_dependent_artifacts(finished_run, reference_scores, change, expected_rebuilt):
    change(finished_run.data_directory)
    if expected_rebuilt != SCORE_ARTIFACTS:
        assert "is out of date" in finished_run.run_in_process("--stage", 4, expected_status=1)
    assert get_rebuilt_artifacts(finished_run) == expected_rebuilt
    assert finished_run.read_scores() != reference_scores
    assert list(finished_run.read_scores().items()) == list(compute_fresh_scores(finished_run).items())


@pytest.mark.parametrize(
    "name", ["feats/train/mfcc.2.ark", "final.mdl", "ali/ali.1.ark", "models/eval/gmm_hmm.1.ark", "scores/eval.scores"]
)
def test_rerun_rebuilds_truncated_output(finished_run, reference_scores, name):
    original_bytes = (finished_run.output_directory / name).read_bytes()
    (finished_run.output_directory / name).write_bytes(original_bytes[:100])
    finished_run.run_in_process()
    assert (finished_run.output_directory / name).read_bytes() == original_bytes
    assert_same_scores(finished_run.read_scores(), reference_scores)


def test_later_stages_reject_stale_scores(finished_run):
    finished_run.run_in_process("--opt", "hmm.gaussians=40", "--stop-stage", 2)
    for stage in (4, 5, 6):
        output = finished_run.run_in_process(
            "--opt", "hmm.gaussians=40", "--stage", stage, "--stop-stage", 6, expected_status=1
        )
        assert f"Run with --stage {min(stage - 1, 4)}" in output
    assert not (finished_run.output_directory / "scores/eval.scores").exists()
    assert not (finished_run.output_directory / "results.json").exists()


@pytest.mark.parametrize(
    ("system", "change"),
    [("gmm_hmm", "scorers.gmm_hmm.tau=3"), ("gaussian_fusion", "fusion.fusers=mean")],
)
def test_unselected_set_loses_scores_only_when_system_changes(tiny_corpus, tmp_path, system, change):
    run = RecipeRun(tiny_corpus, tmp_path, system, ("--stop-stage", 5))
    run.run_in_process()
    user_file = shutil.copy(
        run.output_directory / "scores/eval.scores", run.output_directory / "scores/eval.calibrated.scores"
    )
    run.run_in_process("--sets", "dev")
    assert (run.output_directory / "scores/eval.scores").exists()
    assert "Removed" in run.run_in_process("--sets", "dev", "--opt", change)
    assert {path.name for path in run.output_directory.glob("scores/*.scores")} == {
        "dev.scores",
        os.path.basename(user_file),
    }


def test_unchanged_rerun_loads_no_scorer(finished_run):
    with mock.patch.object(GmmHmmScorer, "from_arrays", side_effect=AssertionError):
        finished_run.run_in_process()


def test_enrollment_setting_change_rebuilds_cohort(run):
    norm_flags = ("--opt", "scorers.gmm_hmm.norm={method: z}")
    run.run_in_process(*norm_flags)
    assert get_rebuilt_artifacts(run, *norm_flags, "scorers.gmm_hmm.tau=3") == {"cohort.gmm_hmm", *SYSTEM_ARTIFACTS}


def test_write_outputs_removes_only_dependants_of_previous_version(tmp_path):
    def make_artifact_chain(input_digest):
        artifacts = []
        for name in "abc":
            artifacts.append(Artifact(tmp_path, name, 1, input_digest, [tmp_path / name / "*.ark"], artifacts[-1:]))
        return artifacts

    def build_artifact(artifact, file):
        with artifact.write_outputs():
            write_text(tmp_path / artifact.name / file, "content")
        return {str(path.relative_to(tmp_path)) for path in tmp_path.glob("?/*")}

    write_text(tmp_path / "b/notes", "the user's")
    for artifact in make_artifact_chain("old"):
        build_artifact(artifact, "1.ark")
    assert build_artifact(make_artifact_chain("old")[0], "2.ark") == {"a/2.ark", "b/1.ark", "b/notes", "c/1.ark"}
    assert all(artifact.is_current() for artifact in make_artifact_chain("old"))
    assert build_artifact(make_artifact_chain("new")[0], "2.ark") == {"a/2.ark", "b/notes"}


def test_moved_experiment_does_not_read_previous_path(finished_run, reference_scores, tmp_path):
    moved_run = replace(finished_run, experiment_root=shutil.move(finished_run.experiment_root, tmp_path / "moved"))
    change_trials(moved_run.data_directory)
    moved_run.run_in_process()
    assert_same_scores(moved_run.read_scores(), dict(list(reference_scores.items())[1:]), 1e-5)


def test_separate_stage_runs_produce_same_scores(run, reference_scores):
    for stage in range(1, 5):
        run.run_in_process("--stage", stage, "--stop-stage", stage)
    assert_same_scores(run.read_scores(), reference_scores)


def test_invalid_input_preserves_previous_results(finished_run):
    def snapshot_results():
        return snapshot_directory(
            finished_run.output_directory, excluded_paths=[*VOLATILE_PATHS, "feats", "stamps", "missing_words.txt"]
        )

    original_snapshot, tables = snapshot_results(), snapshot_directory(finished_run.data_directory)
    fault_injectors = [
        lambda: append_line(finished_run.data_directory / "eval_test" / "trials", "nobody nothing target TC"),
        lambda: replace_table_value(finished_run.data_directory / "train" / "text", 1, "passwrod"),
        lambda: replace_table_value(
            finished_run.data_directory / "eval_test" / "wav.scp", 5, finished_run.data_directory / "lexicon.txt"
        ),
        lambda: [
            replace_recording(finished_run.data_directory / "eval_enroll", line, np.zeros_like) for line in range(1, 17)
        ],
        lambda: [
            replace_recording(finished_run.data_directory / "train", line, lambda samples: samples[:400])
            for line in range(1, 20)
        ],
    ]
    for inject_fault in fault_injectors:
        inject_fault()
        finished_run.run_in_process(expected_status=1)
        assert snapshot_results() == original_snapshot
        for name, content in tables.items():
            (finished_run.data_directory / name).write_bytes(content)


def test_run_does_not_modify_input_data(run, tiny_corpus):
    def list_mtimes():
        return [
            (path, path.stat().st_mtime_ns)
            for tree in (run.data_directory, tiny_corpus)
            for path in sorted(tree.rglob("*"))
        ]

    original_snapshot = list_mtimes()
    run.run_in_process("--opt", "fusion.heldout=true", "fusion.folds=3", "--stop-stage", 6)
    assert (run.output_directory / "report.html").exists() and list_mtimes() == original_snapshot


def test_run_rejects_data_directory_as_output_directory(run):
    original_snapshot = snapshot_directory(run.data_directory)
    for directory in (run.data_directory, run.data_directory / "train"):
        assert "Choose a new output directory" in run.run_in_process(
            "--exp", directory.parent, "--name", directory.name, expected_status=1
        )
    assert "this directory contains" in run_script(
        "steps/train_mono.py", run.data_directory / "train", run.data_directory, run.data_directory, expected_status=1
    )
    assert snapshot_directory(run.data_directory) == original_snapshot


@pytest.mark.parametrize("system", sorted(path.stem for path in REPOSITORY_ROOT.glob("conf/*.yaml")))
def test_saved_settings_preserve_digest(system, tmp_path):
    settings = load_settings(system)
    settings.write_yaml(tmp_path)
    assert compute_digest(load_settings(str(tmp_path / "settings.yaml"))) == compute_digest(settings)
