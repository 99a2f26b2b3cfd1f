"""Tests of dev sets with unscorable or unlabelled trials."""

from dataclasses import replace

import numpy as np

from sayso.io.kaldi.archive import read_arrays
from support.runs import RecipeRun
from support.trees import read_text_table, replace_recording


def test_unscorable_impostors_raise_min_false_accept_rate(run):
    run = replace(run, flags=("--sets", "dev", "--stop-stage", 5))
    test_count, min_rates = len(read_text_table(run.data_directory / "dev_test" / "wav.scp")), []
    for silenced_lines in (range(0), range(1, test_count, 2)):
        for line in silenced_lines:
            replace_recording(run.data_directory / "dev_test", line, np.zeros_like)
        run.run_in_process()
        min_rates.append(read_arrays(run.output_directory / "thresholds.ark")["lowest_rates"])
    assert (min_rates[1] > 1.5 * min_rates[0]).all()  # only half of the trials remain


def test_unscorable_dev_set_produces_no_threshold(tiny_copy, tmp_path):
    for line in range(len(read_text_table(tiny_copy / "dev_test/wav.scp"))):
        replace_recording(tiny_copy / "dev_test", line + 1, np.zeros_like)
    run = RecipeRun(tiny_copy, tmp_path / "exp")
    assert "only 0 of 144 trials could be scored" in run.run_in_process("--stop-stage", 5, expected_status=1)
    assert not (run.output_directory / "thresholds.ark").exists()


def test_unlabelled_dev_set_is_scored_and_fusion_trains_on_heldout_speakers(tiny_copy, tmp_path):
    trials = tiny_copy / "dev_test/trials"
    trials.write_text("".join(" ".join(line.split()[:2]) + "\n" for line in trials.read_text().splitlines()))
    run = RecipeRun(tiny_copy, tmp_path / "exp", "text_independent")
    assert "held out" in run.run_in_process("--opt", "fusion.folds=2")
    assert len(run.read_scores("dev")) == 144 and run.read_scores("dev_heldout") and len(run.read_scores("eval")) == 64
