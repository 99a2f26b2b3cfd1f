"""Tests of stage 5, the class-score systems and their steps, on a small synthetic corpus."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from sayso.corpus.synthetic import generate_corpus
from sayso.decision.thresholds import Thresholds
from sayso.evaluation.metrics import compute_eer
from sayso.fusion.model import Fusion
from sayso.io.audio import read_audio, write_wav
from sayso.io.data.directory import read_data_dir
from sayso.io.kaldi.archive import read_archive, read_arrays
from sayso.io.tables import read_table, write_table
from sayso.io.trials import read_scores, read_trials
from sayso.recipe.analysis.class_weights import compute_class_weights
from sayso.recipe.analysis.tuning import build_default_grid, run_coordinate_descent
from sayso.system.settings import load_settings
from sayso.system.trained import FLOOR_SCORE, System
from support.runs import TINY_CORPUS_SIZE, RecipeRun, assert_same_scores
from support.steps import run_script

SMALL_MODEL_FLAGS = ("--opt", "scorers.gmm_ubm.gaussians=8", "--nj", 1)


def run_through_stage_5(data_directory, experiment_root, system, *flags):
    run = RecipeRun(data_directory, experiment_root, system)
    run.run_in_process("--stop-stage", 5, *flags)
    return run


@pytest.fixture(scope="module")
def gmm_run(tiny_corpus, tmp_path_factory):
    return run_through_stage_5(tiny_corpus, tmp_path_factory.mktemp("exp"), "gaussian_fusion")


@pytest.fixture(scope="module")
def hmm_run(tiny_corpus, tmp_path_factory):
    return run_through_stage_5(tiny_corpus, tmp_path_factory.mktemp("exp"), "hmm_gaussian_fusion")


def copy_run(run, experiment_root):
    shutil.copytree(run.experiment_root, experiment_root, dirs_exist_ok=True)
    return replace(run, experiment_root=experiment_root)


def compute_class_scores(run, tmp_path):
    archive_path = tmp_path / "classes.ark"
    stdout = run_script(
        "steps/write_class_scores.py",
        run.data_directory / "eval_test",
        run.output_directory,
        "--ark",
        archive_path,
        "--nj",
        1,
    )
    return stdout.splitlines()[-1].split(), {
        tuple(key.split(",")): vector for key, vector in read_archive(archive_path)
    }


def compute_file_eer(path, test_directory):
    trials = read_trials(test_directory / "trials")
    scores = read_scores(path, trials)
    return compute_eer(scores[trials.target], scores[~trials.target])


def test_fused_score_equals_weighted_sum_of_class_scores(gmm_run, tmp_path):
    names, vectors = compute_class_scores(copy_run(gmm_run, tmp_path), tmp_path)
    fuser = read_arrays(gmm_run.output_directory / "fusion.ark")
    weights, bias = fuser["linear_mlp/-1/weights"], fuser["linear_mlp/-1/bias"][0]
    assert names == [f"gmm_ubm.{gaussian}" for gaussian in range(8)]
    assert_same_scores(
        gmm_run.read_scores(), {trial: vector @ weights + bias for trial, vector in vectors.items()}, 1e-5
    )
    assert compute_file_eer(gmm_run.output_directory / "scores/eval.scores", gmm_run.data_directory / "eval_test") < 0.3


def test_model_gender_is_estimated_from_audio(gmm_run):
    system, enrollment_data = (
        System.from_directory(gmm_run.output_directory),
        read_data_dir(gmm_run.data_directory / "dev_enroll"),
    )
    is_correct = []
    for utterance_ids in enrollment_data.models.values():
        batch = system.extract_batch([read_audio(enrollment_data.audio[name]).samples for name in utterance_ids])
        (model,) = system.enroll_models(batch, [np.arange(len(utterance_ids))])
        is_correct.append(
            "fm"[int(model.matrices["gmm_ubm"][0, -1])]
            == enrollment_data.gender_by_speaker[enrollment_data.speaker_by_utterance[utterance_ids[0]]]
        )
    assert system.score_specs[-1].role == "group"
    assert np.mean(is_correct) > 0.8


def test_dev_scores_are_out_of_fold_and_determine_thresholds(hmm_run, tmp_path):
    rescored_run = copy_run(hmm_run, tmp_path)
    run_script(
        "steps/score_trials.py",
        hmm_run.data_directory / "dev_test",
        hmm_run.data_directory,
        rescored_run.output_directory,
        "--nj",
        1,
    )
    in_sample, out_of_fold = (np.array(list(run.read_scores("dev").values())) for run in (rescored_run, hmm_run))
    assert (in_sample != out_of_fold).mean() > 0.9
    assert np.corrcoef(in_sample, out_of_fold)[0, 1] > 0.8

    trials = read_trials(hmm_run.data_directory / "dev_test/trials")
    nontarget_scores_by_type = [
        out_of_fold[trials.trial_type == trial_type] for trial_type in np.unique(trials.trial_type[~trials.target])
    ]
    # Six speakers give a weight of 0.2; the default threshold of 3 has the remaining weight.
    interpolated = 0.2 * max(map(max, nontarget_scores_by_type)) + 0.8 * 3
    expected = max(interpolated, *(np.quantile(scores, 0.98) for scores in nontarget_scores_by_type))
    thresholds = Thresholds.from_arrays(read_arrays(hmm_run.output_directory / "thresholds.ark"))
    assert thresholds.get_threshold() == pytest.approx(expected, abs=1e-5)


def test_state_and_gaussian_scores_sum_to_phone_scores_including_silence(tiny_corpus, tmp_path):
    def sum_scores_by_phone(level):
        options = [f"scorers.gmm_hmm.classes={level}", "scorers.gmm_hmm.prior_frames=1e6"]  # every T(n) is negligible
        run = run_through_stage_5(tiny_corpus, tmp_path, "hmm_gaussian_fusion", "--opt", *options)
        names, vectors = compute_class_scores(run, tmp_path)
        phones = np.array([name.split("/")[0] for name in names])
        table = 1e6 * np.array([vectors[trial] for trial in sorted(vectors)])
        return len(names), {phone: table[:, phones == phone].sum(axis=1) for phone in phones}

    (phones, by_phone), (states, by_state), (gaussians, by_gaussian) = map(
        sum_scores_by_phone, ("phones", "states", "gaussians")
    )
    assert phones < states < gaussians
    assert by_phone[next(iter(by_phone))].all(), "the first phone is silence"
    for phone, expected in by_phone.items():
        np.testing.assert_allclose([by_state[phone], by_gaussian[phone]], [expected] * 2, atol=0.05)


def test_fuser_change_reruns_only_stage_5_and_null_fusion_removes_artifacts(tiny_corpus, tmp_path):
    run = run_through_stage_5(tiny_corpus, tmp_path, "gaussian_fusion", "--opt", "scorers.gmm_ubm.score=viterbi")
    previous_scores = run.read_scores()
    flags = ("--stop-stage", 5, "--opt", "scorers.gmm_ubm.score=viterbi")
    assert "The fusion is up to date" in run.run_in_process(*flags)
    assert "eval: raw scores are up to date" in run.run_in_process(*flags, "fusion.fusers=mean")
    mean_scores = run.read_scores()
    assert mean_scores != previous_scores

    run.run_in_process(*flags, "fusion=null", "--sets", "eval")
    assert_same_scores(run.read_scores(), mean_scores, 1e-5)
    assert not (run.output_directory / "fusion.ark").exists() and not (run.output_directory / "thresholds.ark").exists()


def test_raw_score_thresholds_persist_until_models_change(tiny_corpus, tmp_path):
    run = run_through_stage_5(tiny_corpus, tmp_path, "gmm_ubm")
    run.run_in_process("--stop-stage", 5, "--sets", "eval")
    assert (run.output_directory / "thresholds.ark").exists()
    run.run_in_process("--stop-stage", 5, "--sets", "eval", "--opt", "scorers.gmm_ubm.map_factor=0.3")
    assert not (run.output_directory / "thresholds.ark").exists()


def test_unusable_dev_utterance_gets_floor_score_only_in_its_trials(tiny_copy, tmp_path):
    recordings = read_table(tiny_copy / "dev_test/wav.scp")
    unusable_id = next(iter(recordings))
    write_wav(tmp_path / "empty.wav", np.zeros(40, np.float32), 8000)
    write_table(tiny_copy / "dev_test/wav.scp", recordings | {unusable_id: str(tmp_path / "empty.wav")})
    run = run_through_stage_5(tiny_copy, tmp_path / "exp", "gaussian_fusion_short")
    assert all((score == FLOOR_SCORE) == (test == unusable_id) for (_, test), score in run.read_scores("dev").items())
    assert min(run.read_scores().values()) > FLOOR_SCORE


def test_training_speakers_are_held_out_without_dev_set(tmp_path):
    generate_corpus(
        tmp_path / "data", replace(TINY_CORPUS_SIZE, train_speakers=24, dev_speakers=0, train_repetitions=5)
    )
    run = RecipeRun(tmp_path / "data", tmp_path / "exp", "gaussian_fusion_short")
    assert "held out" in run.run_in_process("--stop-stage", 5)
    assert compute_file_eer(run.output_directory / "scores/eval.scores", run.data_directory / "eval_test") < 0.3


def test_too_few_speakers_fail_before_feature_extraction(tiny_corpus, tmp_path):
    run = RecipeRun(tiny_corpus, tmp_path, "gaussian_fusion")
    assert "fusion.folds=6" in run.run_in_process("--opt", "fusion.folds=7", expected_status=1)
    assert not (run.output_directory / "feats").exists()


def test_train_gaussian_fusion_replaces_fuser(gmm_run, tmp_path):
    run = copy_run(gmm_run, tmp_path)
    run_script(
        "steps/train_gaussian_fusion.py",
        run.data_directory / "dev_test",
        run.output_directory,
        "--fuser",
        "mean",
        "--nj",
        1,
    )
    assert not (run.output_directory / "scores/eval.scores").exists()
    run_script(
        "steps/score_trials.py", run.data_directory / "eval_test", run.data_directory, run.output_directory, "--nj", 1
    )
    means = {trial: vector.mean() for trial, vector in compute_class_scores(run, tmp_path)[1].items()}
    assert_same_scores(run.read_scores(), means, 1e-5)


def test_paper_table_has_all_rows_and_matches_score_files(gmm_run, tmp_path):
    options = ("--opt", "fusion.penalties=10", "--opt", "fusion.widths=1")
    stdout = run_script("steps/paper_table.py", gmm_run.data_directory, tmp_path, *SMALL_MODEL_FLAGS, *options)
    systems = json.loads((tmp_path / "paper_table.json").read_text())["systems"]
    assert len(systems) == 9
    for row, score_directory in {
        "baseline, silence removed": "gmm_ubm/scores",
        "all frames, no fusion": "gmm_ubm_all_frames/scores",
        "linear MLP": "gaussian_fusion/scores",
        "Gaussian SVM": "gaussian_fusion/fusers/gaussian_svm",
        "gaussian_fusion_short": "gaussian_fusion_short/scores",
    }.items():
        expected = 100 * compute_file_eer(
            tmp_path / score_directory / "eval.scores", gmm_run.data_directory / "eval_test"
        )
        assert systems[row]["pooled"]["eer"] == pytest.approx(expected)
        assert f"{expected:.2f}" in next(line for line in stdout.splitlines() if line.startswith(row)).split()


def test_coordinate_descent_selects_best_value_per_setting():
    def compute_error(options):
        values = {"a": 0, "b": 0} | {option[0]: int(option[2]) for option in options}
        return abs(values["a"] - 2) + abs(values["b"] - values["a"]) / 2

    results = list(run_coordinate_descent({"a": ["1", "2", "3"], "b": ["1", "2"]}, compute_error))
    assert len(results) == 6
    assert min(results, key=lambda result: result[1]) == (["a=2", "b=2"], 0)
    tuned = {key.rpartition(".")[2] for key in build_default_grid(load_settings("gaussian_fusion"))}
    assert tuned == {"gaussians", "map_factor", "variance_floor", "alpha"}


def test_tune_reads_only_dev_set(tiny_copy, tmp_path):
    (tiny_copy / "eval_test/trials").write_text("not a trial list at all\n")
    flags = ("--opt", "scorers.gmm_ubm.map_factor=1", "--try", "scorers.gmm_ubm.map_factor=1,0.5")
    stdout = run_script("steps/tune.py", tiny_copy, tmp_path, *SMALL_MODEL_FLAGS, *flags)
    assert "EER  50.00%  as configured" in stdout  # with a factor of 1, every model equals the UBM
    assert stdout.rstrip().endswith("--opt scorers.gmm_ubm.map_factor=0.5")
    assert "Did you mean" in run_script(
        "steps/tune.py", tiny_copy, tmp_path, "--try", "scorers.gmm_ubm.tua=1", expected_status=1
    )


def test_low_energy_gaussians_have_high_silence_fractions(gmm_run, tmp_path):
    class_weights = compute_class_weights(gmm_run.output_directory)
    assert np.corrcoef(class_weights.relative_energy_db, class_weights.silence_fractions)[0, 1] < -0.8
    assert "correlation with energy" in run_script(
        "utils/plot_class_weights.py", gmm_run.output_directory, tmp_path / "w.svg"
    )
    assert "Silence frames" in (tmp_path / "w.svg").read_text()


def test_phone_weights_match_fuser_state_weights(hmm_run, tmp_path):
    system = System.from_directory(hmm_run.output_directory)
    fusion = Fusion.from_arrays(
        [spec.role for spec in system.score_specs], read_arrays(hmm_run.output_directory / "fusion.ark")
    )
    class_count = fusion.roles.count("class")
    states = np.eye(class_count, len(system.score_specs))
    states[:, class_count] = 1  # a state's score also contributes to the total score
    slopes = fusion.fuse_scores(states) - fusion.fuse_scores(0 * states)
    weights = compute_class_weights(hmm_run.output_directory).weights
    np.testing.assert_allclose(np.concatenate(list(weights.values())), slopes / np.abs(slopes).mean(), atol=1e-4)
    stdout = run_script("utils/plot_class_weights.py", hmm_run.output_directory, tmp_path / "w.png")
    assert {line.split()[0] for line in stdout.splitlines()} == set(system.context.hmm.phone_ids)
