"""The default text-dependent system on synthetic speech, under each condition that phrase verification must handle."""

import json
import shutil
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest

from sayso.bundle.migrations.neural_format_1 import MIN_PATH_STEP_GOP, compute_path_scores
from sayso.core.arrays import Ragged
from sayso.corpus.synthetic import generate_corpus
from sayso.decision.thresholds import Thresholds
from sayso.evaluation.metrics import compute_eer
from sayso.io.audio import read_audio, write_wav
from sayso.io.costs import Costs
from sayso.io.kaldi.archive import read_arrays
from sayso.recipe.storage.training_set import StoredTrainingSet
from sayso.training import networks as network_training
from support.runs import TINY_CORPUS_SIZE, RecipeRun, assert_same_scores
from support.trees import read_text_table, write_text_table

CORPUS_SIZE = replace(TINY_CORPUS_SIZE, train_speakers=16, phrases=3, eval_speakers=6)
LONGER_TRAINING_OPTIONS = ("--opt", "scorers.neural.min_steps=150", "--opt", "scorers.neural.max_steps=150")


def read_trial_rows(directory):
    return [line.split() for line in (directory / "trials").read_text().splitlines()]


def write_trial_rows(directory, rows):
    (directory / "trials").write_text("".join(" ".join(row) + "\n" for row in rows))


def read_scores_by_type(run):
    scores, rows = run.read_scores(), read_trial_rows(run.data_directory / "eval_test")
    return {
        trial_type: np.array([scores[row[0], row[1]] for row in rows if row[3] == trial_type])
        for trial_type in ("TC", "TW", "IC")
    }


def restrict_phrases(data_directory, phrase_count):
    """Restrict train, dev and the models to the first `phrase_count` phrases. The rest remain as eval TW trials."""
    known_phrases = sorted(set(read_text_table(data_directory / "train" / "text").values()))[:phrase_count]
    for name in ("dev", "eval"):
        enrollment_texts, test_texts = (
            read_text_table(data_directory / f"{name}_{split_name}" / "text") for split_name in ("enroll", "test")
        )
        claims = {
            model: enrollment_texts[utterance_ids.split()[0]]
            for model, utterance_ids in read_text_table(data_directory / f"{name}_enroll/model2utt").items()
        }
        rows = [row for row in read_trial_rows(data_directory / f"{name}_test") if claims[row[0]] in known_phrases]
        write_trial_rows(
            data_directory / f"{name}_test",
            [row for row in rows if (test_texts[row[1]] in known_phrases) != (name == "eval" and row[3] == "TW")],
        )
    for name in ("train", "dev_enroll", "eval_enroll"):
        filter_recordings(data_directory / name, known_phrases.__contains__)


def filter_recordings(directory, text_predicate):
    """Retain only the recordings in `directory` whose text satisfies `text_predicate`, and their models."""
    retained_ids = {key for key, text in read_text_table(directory / "text").items() if text_predicate(text)}
    (directory / "spk2utt").unlink(missing_ok=True)
    for path in [directory / "wav.scp", directory / "text", *directory.glob("utt2*"), *directory.glob("model2utt")]:
        write_text_table(
            path, {key: value for key, value in read_text_table(path).items() if retained_ids & {key, *value.split()}}
        )


def run_through_fusion(data_directory, *flags):
    run = RecipeRun(data_directory, data_directory.parent / "exp", "text_dependent", flags)
    run.run_in_process("--stop-stage", 5)
    return run


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("neural") / "data"
    generate_corpus(data_directory, CORPUS_SIZE)
    return data_directory


@pytest.fixture
def data_directory(corpus_directory, tmp_path):
    return shutil.copytree(corpus_directory, tmp_path / "data", ignore=shutil.ignore_patterns("wav"))


@pytest.fixture(scope="module")
def train_with_phrase_count(corpus_directory, tmp_path_factory):
    """Return a cached function from a phrase count to a trained run and its initial scores by trial type."""

    @cache
    def train_system(phrase_count):
        data_directory = shutil.copytree(
            corpus_directory, tmp_path_factory.mktemp("known") / "data", ignore=shutil.ignore_patterns("wav")
        )
        restrict_phrases(data_directory, phrase_count)
        run = run_through_fusion(data_directory, *LONGER_TRAINING_OPTIONS)
        return run, read_scores_by_type(run)

    return train_system


@pytest.mark.parametrize("has_lexicon", [True, False])
def test_text_dependent_system_scores_nontargets_below_targets(data_directory, has_lexicon):
    if not has_lexicon:
        (data_directory / "lexicon.txt").unlink()
    scores = read_scores_by_type(run_through_fusion(data_directory, *LONGER_TRAINING_OPTIONS))
    assert compute_eer(scores["TC"], scores["TW"]) < 0.06
    assert compute_eer(scores["TC"], scores["IC"]) < 0.35


@pytest.mark.parametrize("phrase_count", [1, 2])
def test_text_dependent_system_rejects_unknown_phrases(train_with_phrase_count, phrase_count):
    """Include phrase_count=1, for which neither train nor dev contains a wrong phrase."""
    _, scores = train_with_phrase_count(phrase_count)
    accept_rates = {trial_type: np.mean(type_scores >= Costs().threshold) for trial_type, type_scores in scores.items()}
    assert compute_eer(scores["TC"], scores["TW"]) < 0.25  # a loose bound: 12 to 24 targets and a small network
    assert accept_rates["TW"] < 0.15 and accept_rates["TC"] > 0.3


def test_single_phrase_system_rejects_half_correct_utterance(train_with_phrase_count):
    data_directory = train_with_phrase_count(1)[0].data_directory
    test_directory = data_directory / "eval_test"
    rows, paths = read_trial_rows(test_directory), read_text_table(test_directory / "wav.scp")
    target_paths = {model: paths[name] for model, name, _, trial_type in rows if trial_type == "TC"}
    for model, name, _, trial_type in rows:
        if trial_type == "TW":  # replace the first half with the correct phrase
            target_samples, wrong_phrase_audio = read_audio(target_paths[model]).samples, read_audio(paths[name])
            samples = np.r_[
                target_samples[: len(target_samples) // 2],
                wrong_phrase_audio.samples[len(wrong_phrase_audio.samples) // 2 :],
            ]
            paths[name] = data_directory / f"{name}.wav"
            write_wav(paths[name], samples, wrong_phrase_audio.sample_rate)
    write_text_table(test_directory / "wav.scp", paths)
    run = run_through_fusion(data_directory, *LONGER_TRAINING_OPTIONS)
    thresholds = Thresholds.from_arrays(read_arrays(run.output_directory / "thresholds.ark"))
    scores = read_scores_by_type(run)
    assert np.mean(scores["TW"] >= thresholds.get_threshold()) < 0.2 and np.mean(scores["TC"] > 0) > 0.6


def test_text_dependent_system_verifies_phrases_unseen_in_training(tmp_path):
    data_directory = tmp_path / "data"
    generate_corpus(data_directory, replace(CORPUS_SIZE, free_train_text=True, seconds=1.5))
    enrolled_phrases = set(read_text_table(data_directory / "eval_enroll" / "text").values())
    filter_recordings(data_directory / "train", lambda text: text not in enrolled_phrases)
    scores = read_scores_by_type(run_through_fusion(data_directory, *LONGER_TRAINING_OPTIONS))
    assert compute_eer(scores["TC"], scores["TW"]) < 0.15


def test_score_is_independent_of_labels_and_other_trials(tiny_copy):
    run = run_through_fusion(tiny_copy)
    original_scores = run.read_scores()
    enrollment_directory = tiny_copy / "eval_enroll"
    test_directory = tiny_copy / "eval_test"
    model, utterance, *_ = read_trial_rows(test_directory)[3]
    enrollment_ids = read_text_table(enrollment_directory / "model2utt")[model]
    retained_keys = {
        enrollment_directory: {name: enrollment_ids.split() for name in ("wav.scp", "utt2spk", "text")},
        test_directory: {"wav.scp": [utterance]},
    }
    for directory, tables in retained_keys.items():
        rows = {name: {key: read_text_table(directory / name)[key] for key in keys} for name, keys in tables.items()}
        shutil.rmtree(directory)
        directory.mkdir()
        for name, table_rows in rows.items():
            write_text_table(directory / name, table_rows)
    write_text_table(enrollment_directory / "model2utt", {model: enrollment_ids})
    write_trial_rows(test_directory, [[model, utterance]])
    run.run_in_process("--stop-stage", 5)
    assert_same_scores(run.read_scores(), {(model, utterance): original_scores[model, utterance]}, 1e-3)


def test_chunked_training_is_reproducible_after_resume_and_across_worker_counts(tiny_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(network_training, "MAX_LOADED_FRAMES", 2000)
    monkeypatch.setattr(network_training, "STEPS_PER_PASS", 15)
    reference_run, interrupted_run = (
        RecipeRun(tiny_corpus, tmp_path / name, "text_dependent", ("--stop-stage", 2)) for name in "ab"
    )
    reference_run.run_in_process("--nj", 2)
    save_checkpoint = StoredTrainingSet.save_checkpoint

    def save_and_interrupt(training_set, pass_count, *arguments, **metrics):
        save_checkpoint(training_set, pass_count, *arguments, **metrics)
        if pass_count == 2 and "loss" in metrics:
            raise KeyboardInterrupt

    with mock.patch.object(StoredTrainingSet, "save_checkpoint", save_and_interrupt):
        interrupted_run.run_in_process(expected_status=130)
    assert "resuming after pass 2" in interrupted_run.run_in_process()
    (curve_path,) = reference_run.output_directory.glob("curves/*neural*")
    assert len(json.loads(curve_path.read_text())) == 4
    assert curve_path.read_text() == (interrupted_run.output_directory / "curves" / curve_path.name).read_text()


def test_compute_path_scores_matches_worked_example():
    """Use four states (silence, other and two speech states) and four frames per network step."""
    steps = np.log([[0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.6, 0.2], [0.1, 0.1, 0.6, 0.2], [0.7, 0.1, 0.1, 0.1]])
    posteriors = Ragged.from_arrays([steps, steps, steps, steps[:1]])
    labels = Ragged.from_arrays(
        [np.repeat([0, 2, 2, 0], 4), np.repeat([0, 3, 3, 0], 4), np.zeros(16, int), np.zeros(3, int)]
    )
    totals = MIN_PATH_STEP_GOP + np.array([0, 2 * np.log(0.2 / 0.6), 2 * np.log(0.1 / 0.6), 0])
    np.testing.assert_allclose(compute_path_scores(posteriors, labels), totals / [3, 3, 3, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("scorers.neural.features=mfcc", "kind: fbank"),
        ("scorers.neural.width=0", "width must be in the range 8 to 1024, got 0"),
        ("hmm=null", "HMM"),
        ("scorers.words.features=detail", "features must be unset, got 'detail'"),
        ("scorers.neural=null", "requires a scorer of type neural"),
    ],
)
def test_invalid_setting_reports_error(tiny_corpus, tmp_path, option, message):
    assert message in RecipeRun(tiny_corpus, tmp_path, "text_dependent").run_in_process(
        "--opt", option, expected_status=1
    )
