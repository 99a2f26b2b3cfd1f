"""Protocols that would bias the error rates are rejected, or their metrics carry a warning."""

import errno
import fcntl
import json
import shutil
from dataclasses import replace

import pytest
import soundfile

from sayso.io.kaldi.archive import read_arrays
from support.trees import read_text_table, replace_table_value, write_text_table


def read_results(run):
    return json.loads((run.output_directory / "results.json").read_text())


def test_duplicate_trials_are_scored_but_counted_once(run):
    run = replace(run, flags=("--opt", "fusion.folds=2"))
    run.run_in_process()
    original_results, thresholds = read_results(run)["sets"], read_arrays(run.output_directory / "thresholds.ark")
    for name in ("dev", "eval"):
        lines = (run.data_directory / f"{name}_test/trials").read_text().splitlines(keepends=True)
        (run.data_directory / f"{name}_test/trials").write_text("".join(lines + lines[:20] * 9))
    assert "180 lines repeat a trial" in run.run_in_process()
    for name in ("dev", "eval"):
        assert read_results(run)["sets"][name]["pooled"] == original_results[name]["pooled"]
        paths = (run.data_directory / f"{name}_test/trials", run.output_directory / f"scores/{name}.scores")
        listed_trials, scored_trials = ([line.split()[:2] for line in path.read_text().splitlines()] for path in paths)
        assert listed_trials == scored_trials
    assert all(
        (array == thresholds[key]).all() for key, array in read_arrays(run.output_directory / "thresholds.ark").items()
    )


def test_run_rejects_leak_before_stage_1_unless_allowed(run, tmp_path):
    run = replace(run, flags=("--sets", "eval"))
    run.run_in_process("--stop-stage", 1)  # this cached check must not apply to the modified protocol
    copy_path = shutil.copy(next(iter(read_text_table(run.data_directory / "train/wav.scp").values())), tmp_path)
    replace_table_value(run.data_directory / "eval_test/wav.scp", 3, copy_path)
    output = run.run_in_process(expected_status=1)
    assert "eval_test/wav.scp:3" in output and "train/wav.scp:1" in output and "Stage 1" not in output
    assert "Caution: The same recordings" in run.run_in_process("--opt", "evaluation.allow_leaks=true")
    assert "Caution: The same recordings" in (run.output_directory / "report.html").read_text()
    run.run_in_process(expected_status=1)


def test_run_rejects_transcoded_duplicate_before_training(run, tmp_path):
    source = next(iter(read_text_table(run.data_directory / "train/wav.scp").values()))
    soundfile.write(tmp_path / "copy.flac", *soundfile.read(source, dtype="int16"))
    replace_table_value(run.data_directory / "eval_test/wav.scp", 3, tmp_path / "copy.flac")
    output = run.run_in_process(expected_status=1)
    assert "eval_test/wav.scp:3" in output and "train/wav.scp:1" in output and "Stage 2" not in output


def test_run_rejects_dev_identical_to_eval(run):
    for role in ("enroll", "test"):
        shutil.rmtree(run.data_directory / f"dev_{role}")
        shutil.copytree(run.data_directory / f"eval_{role}", run.data_directory / f"dev_{role}")
    assert "eval_test has recordings that are also in" in run.run_in_process("--sets", "dev eval", expected_status=1)


def test_cost_setting_overrides_costs_file_and_rebuilds_only_report(run):
    run = replace(run, flags=("--sets", "eval"))
    (run.data_directory / "costs").write_text("miss 1\n")
    assert "Cmiss 1, Cfa 1, Ptarget 0.01" in run.run_in_process()
    stamp_times = {
        path: path.stat().st_mtime_ns for path in run.output_directory.glob("stamps/*") if path.stem != "report"
    }
    assert "Cmiss 1, Cfa 1, Ptarget 0.05" in run.run_in_process("--opt", "evaluation.costs.p_target=0.05")
    assert (
        read_results(run)["costs"]["p_target"] == 0.05
        and "Ptarget 0.05" in (run.output_directory / "report.html").read_text()
    )
    assert stamp_times == {path: path.stat().st_mtime_ns for path in stamp_times}
    assert "between 0 and 1" in run.run_in_process("--opt", "evaluation.costs.p_target=5", expected_status=1)


def test_heldout_enrollment_size_matches_eval(run):
    for role in ("enroll", "test"):
        shutil.rmtree(run.data_directory / f"dev_{role}")
    run, model2utt_path = replace(run, system="text_independent"), run.data_directory / "eval_enroll/model2utt"
    for enrollment_size in (2, 1):
        write_text_table(
            model2utt_path,
            {
                model: " ".join(utterance_list.split()[:enrollment_size])
                for model, utterance_list in read_text_table(model2utt_path).items()
            },
        )
        run.run_in_process("--opt", "fusion.folds=2", "--stop-stage", 1)
        assert {
            len(utterance_list.split())
            for utterance_list in read_text_table(run.output_directory / "heldout/dev_enroll/model2utt").values()
        } == {enrollment_size}


@pytest.mark.parametrize("command", ["cat <{} |", "cat {}|cat |"])
def test_features_are_recomputed_when_piped_file_changes(run, tmp_path, command):
    samples, sample_rate = soundfile.read(
        next(iter(read_text_table(run.data_directory / "eval_test/wav.scp").values()))
    )
    replace_table_value(run.data_directory / "eval_test/wav.scp", 1, command.format(tmp_path / "a.wav"))
    frame_counts = []
    for file_samples in (samples, samples[: len(samples) // 2]):
        soundfile.write(tmp_path / "a.wav", file_samples, sample_rate)
        run.run_in_process("--stop-stage", 1)
        frame_counts.append(
            next(iter(json.loads((run.output_directory / "feats/eval_test/index.json").read_text())["frames"].values()))
        )
    assert frame_counts[1] < 0.6 * frame_counts[0]


def test_run_warns_on_file_system_without_locks(run, monkeypatch):
    def raise_enolck(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "lockf", raise_enolck)
    assert "on a file system without lock support" in run.run_in_process("--stop-stage", 1)
