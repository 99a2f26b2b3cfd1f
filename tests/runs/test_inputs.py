"""A change to any single input invalidates its artifacts, and the error message names them."""

import os
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import yaml

from sayso import SaysoError, export
from sayso.features.speech_detector import BUILTIN_DETECTOR_PATH
from sayso.io.audio import read_audio, write_wav
from sayso.io.kaldi.archive import write_archive
from sayso.recipe import experiment
from sayso.recipe.cache.artifact import Artifact, compute_digest
from sayso.recipe.cache.code_fingerprint import fingerprint_module
from sayso.recipe.stages import STAGE_MODULE_NAMES
from sayso.recipe.storage.training_set import StoredTrainingSet
from support.onnx_models import write_embedding_model
from support.runs import RecipeRun, assert_same_scores
from support.steps import run_script
from support.trees import read_text_table, replace_recording, replace_table_value, write_text_table


def add_all_source_types(data_root):
    """Make dev's first test a separate file and its second a command, and make eval's tests segments."""
    for line, entry in [(1, "{}"), (2, "cat {} |")]:
        _, path = replace_recording(data_root / "dev_test", line, lambda samples: samples)
        replace_table_value(data_root / "dev_test/wav.scp", line, entry.format(path.rename(data_root / f"{line}.wav")))
    write_text_table(
        data_root / "eval_test/segments",
        {name: f"{name} 0 -1" for name in read_text_table(data_root / "eval_test/wav.scp")},
    )
    rng = np.random.default_rng(0)
    for wav_scp in data_root.glob("*/wav.scp"):
        vectors = [(name, rng.normal(size=4).astype(np.float32)) for name in read_text_table(wav_scp)]
        write_archive(wav_scp.with_name("xvector.ark"), vectors, wav_scp.with_name("xvector.scp"))
        wav_scp.with_name("spk2utt").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def run_with_backup(tiny_corpus, tmp_path_factory):
    """Return a finished run and a backup of it. An experiment is up to date only at its original path."""
    root = tmp_path_factory.mktemp("inputs")
    data_root = shutil.copytree(tiny_corpus, root / "data", ignore=shutil.ignore_patterns("wav"))
    add_all_source_types(data_root)
    write_wav(data_root / "noises/hiss.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 8000), 8000)
    system = {
        "audio": {"speech_detector": str(shutil.copyfile(BUILTIN_DETECTOR_PATH, data_root / "detector.ark"))},
        "features": {
            "mfcc": {},
            "network": {"kind": "onnx", "model": write_embedding_model(data_root / "network.onnx")},
            "stored": {"kind": "archive"},
        },
        "augment": {"train_copies": 1, "noise_dir": str(data_root / "noises")},
        "scorers": {
            "gmm_ubm": {"gaussians": 2, "passes": 3},
            "network": {"type": "embedding", "features": "network"},
            "stored": {"type": "embedding", "features": "stored"},
        },
        "fusion": {"fusers": "logistic", "folds": 3},
    }
    (root / "system.yaml").write_text(yaml.safe_dump(system))
    run = RecipeRun(data_root, root / "exp", str(root / "system.yaml"), ("--stop-stage", 5))
    run.run_in_process()
    assert "The fusion is up to date" in run.run_in_process()
    return run, shutil.copytree(root, tmp_path_factory.mktemp("untouched") / "copy")


@pytest.fixture
def restored_run(run_with_backup):
    run, backup_directory = run_with_backup
    shutil.rmtree(run.data_directory.parent)
    shutil.copytree(backup_directory, run.data_directory.parent)
    return run


def run_failing_stage(run, *flags, stage=6):
    return run.run_in_process("--stage", stage, "--stop-stage", stage, *flags, expected_status=1)


@pytest.mark.parametrize(
    "setting", ["audio.drop_digital_silence=true", "augment.train_copies=2", "augment.seed=1", "features.mfcc.lifter=0"]
)
def test_feature_setting_change_invalidates_scorer(restored_run, setting):
    assert "(scorer.gmm_ubm) is out of date" in run_failing_stage(restored_run, "--opt", setting)


def make_mtime_change(name):
    return lambda data_root: os.utime(data_root / name, (1, 1))


def truncate_preserving_mtime(data_root):
    original_stat = (data_root / "1.wav").stat()
    write_wav(data_root / "1.wav", read_audio(data_root / "1.wav").samples[:-80], 8000)
    os.utime(data_root / "1.wav", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))


def make_line_change(name, transform):
    return lambda data_root: replace_table_value(
        data_root / name, 1, transform(list(read_text_table(data_root / name).values()))
    )


def swap_enrollments(data_root):
    models = read_text_table(data_root / "eval_enroll/model2utt")
    write_text_table(data_root / "eval_enroll/model2utt", dict(zip(models, reversed(models.values()))))


def relabel_trial(data_root):
    trials = data_root / "dev_test/trials"
    trials.write_text(trials.read_text().replace("nontarget IC", "nontarget IW", 1))


CHANGES = {
    "noise": (make_mtime_change("noises/hiss.wav"), 3, "scorer.gmm_ubm"),
    "detector": (make_mtime_change("detector.ark"), 3, "scorer.gmm_ubm"),
    "network": (make_mtime_change("network.onnx"), 3, "scorer.network"),
    "vectors": (make_mtime_change("train/xvector.ark"), 3, "scorer.stored"),
    "gender": (
        make_line_change("train/spk2gender", lambda values: {"f": "m", "m": "f"}[values[0]]),
        3,
        "scorer.gmm_ubm",
    ),
    "speaker": (make_line_change("train/utt2spk", lambda values: values[-1]), 2, "features.train"),
    "enrollment": (swap_enrollments, 4, "models.eval"),
    "size": (truncate_preserving_mtime, 5, "raw_scores.dev"),
    "command": (make_mtime_change("2.wav"), 5, "raw_scores.dev"),
    "segment": (
        make_line_change("eval_test/segments", lambda values: values[0].replace(" 0 ", " 0.1 ")),
        5,
        "raw_scores.eval",
    ),
    "label": (relabel_trial, 6, "scores.dev"),
}


@pytest.mark.parametrize(("change", "stage", "outdated_artifact"), CHANGES.values(), ids=CHANGES)
def test_input_file_change_invalidates_artifact(restored_run, change, stage, outdated_artifact):
    change(restored_run.data_directory)
    assert f"({outdated_artifact}) is out of date" in run_failing_stage(restored_run, stage=stage)


def test_export_rejects_modified_speech_detector(restored_run, tmp_path):
    detector = restored_run.data_directory / "detector.ark"
    assert export(restored_run.output_directory, tmp_path / "a").system.settings.audio.detector.min_evidence > 0
    detector.write_bytes(detector.read_bytes()[:-1] + b"\x01")
    with pytest.raises(SaysoError, match=r"detector\.ark: this file has changed"):
        export(restored_run.output_directory, tmp_path / "b")


def test_code_change_invalidates_recipe_but_not_export_or_single_steps(restored_run, monkeypatch, tmp_path):
    expected_scores = restored_run.read_scores()
    monkeypatch.setattr(experiment, "fingerprint_module", lambda module_name: "upgraded")
    assert "(scorer.gmm_ubm) is out of date" in run_failing_stage(restored_run)
    export(restored_run.output_directory, tmp_path / "bundle")
    output = run_script(
        "steps/score_trials.py",
        restored_run.data_directory / "eval_test",
        restored_run.data_directory,
        restored_run.output_directory,
        "--nj",
        1,
    )
    assert "up to date" not in output
    assert_same_scores(restored_run.read_scores(), expected_scores)


def test_train_fusion_step_keeps_its_output_if_another_version_wrote_the_stamps(restored_run, monkeypatch, tmp_path):
    monkeypatch.setattr(experiment, "compute_digest", lambda *values: compute_digest("another version", *values))
    run_script(
        "steps/train_gaussian_fusion.py",
        restored_run.data_directory / "dev_test",
        restored_run.output_directory,
        "--nj",
        1,
    )
    assert export(restored_run.output_directory, tmp_path / "bundle").thresholds is not None
    assert (restored_run.output_directory / "scores/dev.scores").is_file()


@pytest.mark.parametrize(
    ("stage_number", "artifact_name"),
    [(1, "scorer.gmm_ubm"), (3, "raw_scores.dev"), (4, "raw_scores.dev"), (5, "scores.dev")],
)
def test_stage_code_change_invalidates_dependants(restored_run, monkeypatch, stage_number, artifact_name):
    def fingerprint_edited_module(module_name):
        return "edited" if module_name == STAGE_MODULE_NAMES[stage_number] else fingerprint_module(module_name)

    monkeypatch.setattr(experiment, "fingerprint_module", fingerprint_edited_module)
    assert f"({artifact_name}) is out of date" in run_failing_stage(restored_run)


def test_dev_audio_change_refits_fusion_and_updates_eval_scores(restored_run):
    original_scores = restored_run.read_scores()
    write_wav(
        restored_run.data_directory / "1.wav", read_audio(restored_run.data_directory / "1.wav").samples[::-1], 8000
    )
    assert "eval: raw scores are up to date" in restored_run.run_in_process()
    assert restored_run.read_scores() != original_scores


def test_modified_fusion_of_same_size_fails_step_and_is_rebuilt_by_run(restored_run):
    path = restored_run.output_directory / "fusion.ark"
    original_bytes = path.read_bytes()
    path.write_bytes(original_bytes[:-1] + bytes([original_bytes[-1] ^ 1]))
    step_arguments = (
        "steps/score_trials.py",
        "--nj",
        1,
        restored_run.data_directory / "eval_test",
        restored_run.data_directory,
        restored_run.output_directory,
    )
    assert "fusion.ark: this file has changed" in run_script(*step_arguments, expected_status=1)
    restored_run.run_in_process()
    assert path.read_bytes() == original_bytes


def test_training_ignores_checkpoint_of_other_settings(run):
    run, save_checkpoint = replace(run, system="gmm_ubm_mfcc"), StoredTrainingSet.save_checkpoint

    def save_then_interrupt(*arguments, **metrics):
        save_checkpoint(*arguments, **metrics)
        raise KeyboardInterrupt

    with mock.patch.object(StoredTrainingSet, "save_checkpoint", save_then_interrupt):
        run.run_in_process(expected_status=130)
    assert "resuming" not in run.run_in_process("--opt", "scorers.gmm_ubm.variance_floor=0.5")


def test_seed_change_resamples_heldout_speakers(run):
    def get_heldout_speakers(seed):
        run.run_in_process("--stop-stage", 1, "--opt", "fusion.heldout=true", "fusion.folds=3", f"fusion.seed={seed}")
        return set(read_text_table(run.output_directory / "heldout/dev_enroll/utt2spk").values())

    assert get_heldout_speakers(0) != get_heldout_speakers(1)


def test_moved_experiment_rebuilds_alignments_at_new_path(finished_run, tmp_path):
    moved_run = replace(finished_run, experiment_root=shutil.move(finished_run.experiment_root, tmp_path / "moved"))
    moved_run.run_in_process("--opt", "scorers.gmm_hmm.gaussians=60")
    assert str(finished_run.experiment_root) not in (moved_run.output_directory / "ali/ali.scp").read_text()


def test_score_step_reenrolls_after_lexicon_change(finished_run, reference_scores, tmp_path):
    lexicon = (finished_run.data_directory / "lexicon.txt").read_text().splitlines()
    reversed_entries = [" ".join([word, *reversed(phones)]) for word, *phones in map(str.split, lexicon)]
    (tmp_path / "backwards.txt").write_text("\n".join(reversed_entries))

    def score_with_lexicon(lexicon):
        run_script(
            "steps/score_trials.py",
            "--nj",
            1,
            finished_run.data_directory / "eval_test",
            lexicon,
            finished_run.output_directory,
        )
        return finished_run.read_scores()

    assert score_with_lexicon(tmp_path / "backwards.txt") != reference_scores
    assert_same_scores(score_with_lexicon(finished_run.data_directory / "lexicon.txt"), reference_scores)


def test_interrupted_write_invalidates_old_and_new_artifact(tmp_path):
    old_artifact, new_artifact = (Artifact(tmp_path, "a", 1, inputs, [tmp_path / "file"]) for inputs in ("old", "new"))
    with old_artifact.write_outputs():
        (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), new_artifact.write_outputs():
        (tmp_path / "file").write_text("new")
        raise KeyboardInterrupt
    assert not old_artifact.is_current() and not new_artifact.is_current()


def test_compute_digest_delimits_values():
    assert compute_digest(1, 23) != compute_digest(12, 3)
