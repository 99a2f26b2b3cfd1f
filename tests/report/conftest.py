import runpy
import sys
from pathlib import Path

import pytest

from sayso.io.tables import write_table
from sayso.io.trials import write_scores, write_trials
from support.trial_grid import make_scored_trials

UTILS_DIRECTORY = Path(__file__).parents[2] / "utils"


@pytest.fixture
def run_tool(monkeypatch, capsys):
    """Return a function that runs a utils/ script and returns its stdout, or stderr if `expected_status` is nonzero."""

    def run_script(script_name, *args, expected_status=0):
        monkeypatch.setattr(sys, "argv", [script_name, *map(str, args)])
        with pytest.raises(SystemExit) as exit_info:
            runpy.run_path(str(UTILS_DIRECTORY / script_name), run_name="__main__")
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == expected_status, stderr
        return stderr if expected_status else stdout

    return run_script


@pytest.fixture
def eval_scored_trials(tmp_path, monkeypatch):
    """Write audio-free dev and eval sets and two systems' scores to the working directory. Return the eval trials."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["dev", "eval"]):
        scored_trials = make_scored_trials(seed)
        trials = scored_trials.trials
        write_trials(f"{name}_test/trials", trials)
        write_table(f"{name}_test/utt2lang", {test: ["en", "fa"][index % 2] for index, test in enumerate(trials.tests)})
        write_table(f"{name}_enroll/model2utt", {model: f"{model}-a" for model in trials.models})
        write_table(f"{name}_enroll/utt2spk", {f"m{index}-a": f"s{index // 2}" for index in range(24)})
        write_table(f"{name}_enroll/text", {f"m{index}-a": ["open", "close"][index % 2] for index in range(24)})
        write_table(f"{name}_enroll/spk2gender", {f"s{index}": "f" if index < 4 else "m" for index in range(12)})
        write_scores(f"old/scores/{name}.scores", trials, scored_trials.scores)
        write_scores(f"new/scores/{name}.scores", trials, scored_trials.scores + trials.target)
    return scored_trials
