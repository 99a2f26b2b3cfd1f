"""Irregular but usable data: the run finishes and reports how it handled the data."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soxr

from sayso.system.trained import FLOOR_SCORE
from support.runs import assert_same_scores
from support.trees import read_text_table, replace_recording, replace_table_value

UNSCORABLE_TRANSFORMS = {
    "empty": lambda samples: samples[:0],
    "silent": np.zeros_like,
    "shorter than one frame": lambda samples: samples[4000:4100],
    "too short for a claimed phrase": lambda samples: samples[4000:4500],
}


def read_results(run):
    return json.loads((run.output_directory / "results.json").read_text())


def make_resampler(sample_rate):
    return lambda samples: soxr.resample(samples / 32768, 8000, sample_rate)


def compute_auc(run):
    """Return the fraction of (TC, IW) trial pairs in which the TC trial has the higher score."""
    scores = run.read_scores()
    trials = [line.split() for line in (run.data_directory / "eval_test" / "trials").read_text().splitlines()]
    target_scores, nontarget_scores = (
        [scores[model, test] for model, test, _, trial_type in trials if trial_type == selected_type]
        for selected_type in ("TC", "IW")
    )
    return np.mean(np.greater.outer(target_scores, nontarget_scores))


def test_mixed_rates_and_lossy_formats_correlate_with_reference_scores(run, reference_scores):
    test_directory = run.data_directory / "eval_test"
    resampled_tests = {
        replace_recording(test_directory, line, make_resampler(sample_rate), sample_rate=sample_rate)[0]
        for line, sample_rate in enumerate((16000, 44100, 48000), 1)
    }
    formats = [{"suffix": ".mp3"}, {"suffix": ".ogg"}, {"subtype": "ULAW"}]
    lossy_tests = {
        replace_recording(test_directory, line, lambda samples: samples, **format_options)[0]
        for line, format_options in enumerate(formats, 4)
    }
    output = run.run_in_process()
    assert "Warning" not in output and "sample_rate: 8000" in (run.output_directory / "settings.yaml").read_text()
    for modified_tests, min_correlation in ((resampled_tests, 0.95), (lossy_tests, 0.8)):
        score_pairs = np.array(
            [
                (score, reference_scores[trial])
                for trial, score in run.read_scores().items()
                if trial[1] in modified_tests
            ]
        )
        assert np.corrcoef(score_pairs.T)[0, 1] > min_correlation


def test_run_reports_upsampled_recording_count(run):
    replace_recording(run.data_directory / "eval_test", 1, make_resampler(16000), sample_rate=16000)
    assert "eval_test: 15 recordings were upsampled to 16000 Hz" in run.run_in_process(
        "--opt", "audio.sample_rate=16000"
    )


@pytest.mark.parametrize("system", ["gmm_hmm", "gmm_ubm"])
def test_run_tolerates_digital_silence_clipping_and_dc_offset(run, system):
    run = replace(run, system=system)
    for split_name in ("train", "eval_enroll", "eval_test"):
        replace_recording(run.data_directory / split_name, 1, lambda samples: np.pad(samples, 4000))
        replace_recording(run.data_directory / split_name, 4, lambda samples: np.clip(samples / 300, -1, 1))
        replace_recording(run.data_directory / split_name, 7, lambda samples: samples // 2 + 12000)
    assert "Warning" not in run.run_in_process()
    assert all(FLOOR_SCORE < score < 100 for score in run.read_scores().values())


def test_unscorable_tests_get_floor_score_without_affecting_other_scores(run):
    flags = ("--opt", "fusion.folds=2", "scorers.gmm_hmm.norm.method=s")
    run.run_in_process(*flags, "--stop-stage", 5)
    original_scores = run.read_scores()
    test_directory = run.data_directory / "eval_test"
    reasons = {
        replace_recording(test_directory, line, transform)[0]: reason
        for line, (reason, transform) in enumerate(UNSCORABLE_TRANSFORMS.items(), 1)
    }
    assert "get the floor score" in run.run_in_process(*flags, "--stop-stage", 6)
    assert_same_scores(
        run.read_scores(),
        {trial: FLOOR_SCORE if trial[1] in reasons else original_scores[trial] for trial in original_scores},
        1e-3,
    )
    reported_reasons = read_results(run)["left_out"]["eval_test"]
    assert reported_reasons.keys() == reasons.keys() and all(
        reasons[test] in reported_reasons[test] for test in reasons
    )


def test_fusion_training_excludes_dev_floor_scores(run):
    flags = ("--opt", "fusion.folds=2", "--stop-stage", 5)
    silent_utterance, _ = replace_recording(run.data_directory / "dev_test", 1, np.zeros_like)
    run.run_in_process(*flags)
    scores_with_floor, trials = run.read_scores(), run.data_directory / "dev_test" / "trials"
    trials.write_text(
        "".join(line for line in trials.read_text().splitlines(True) if line.split()[1] != silent_utterance)
    )
    run.run_in_process(*flags)
    assert_same_scores(run.read_scores(), scores_with_floor, 1e-3)


def test_run_excludes_and_lists_invalid_training_files_up_to_limit(run):
    train_directory = run.data_directory / "train"
    invalid_utterances = {
        replace_table_value(train_directory / "wav.scp", 1, train_directory / "lost.wav"),
        replace_table_value(train_directory / "wav.scp", 2, train_directory / "text"),
        replace_table_value(train_directory / "wav.scp", 3, "false |"),
        replace_recording(train_directory, 4, UNSCORABLE_TRANSFORMS["too short for a claimed phrase"])[0],
    }
    assert "are excluded" in run.run_in_process("--stop-stage", 6)
    assert read_results(run)["left_out"]["train"].keys() == invalid_utterances and compute_auc(run) > 0.9
    replace_recording(train_directory, 5, np.zeros_like)
    assert "5 of 48 training recordings are unusable, and audio.max_left_out is 10%" in run.run_in_process(
        expected_status=1
    )


def test_enrollment_ignores_one_silent_recording(run):
    silent_utterance, _ = replace_recording(run.data_directory / "eval_enroll", 1, np.zeros_like)
    assert silent_utterance in run.run_in_process()
    scores_with_silence, model2utt_path = run.read_scores(), run.data_directory / "eval_enroll" / "model2utt"
    model2utt_path.write_text(model2utt_path.read_text().replace(f" {silent_utterance}", ""))
    run.run_in_process()
    assert_same_scores(run.read_scores(), scores_with_silence, 1e-4)


def test_run_trains_whole_word_models_without_lexicon(run):
    (run.data_directory / "lexicon.txt").unlink()
    word = next(iter(read_text_table(run.data_directory / "train" / "text").values())).split()[0]
    for path in run.data_directory.glob("*/text"):
        path.write_text(path.read_text().replace(f" {word}", " 芝麻开门"), encoding="utf-8")
    assert "whole-word models" in run.run_in_process()
    assert compute_auc(run) > 0.9


def test_unlabelled_trials_produce_scores_without_metrics(run, reference_scores):
    (run.data_directory / "eval_test" / "trials").write_text(
        "".join(f"{model} {test}\n" for model, test in reference_scores)
    )
    assert "No error rates" in run.run_in_process("--stop-stage", 6)
    assert_same_scores(run.read_scores(), reference_scores)
    assert "pooled" not in read_results(run)["sets"]["eval"]
