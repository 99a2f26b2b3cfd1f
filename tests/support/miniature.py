"""Synthetic miniatures of published corpora, and a runner of the recipes in egs/."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from sayso.corpus.synthetic.language import PHONE_PARAMETERS
from sayso.corpus.synthetic.voice import SyntheticVoice
from sayso.io.data.directory import read_data_dir
from sayso.io.data.tree import find_validation_errors

REPOSITORY_ROOT = Path(__file__).parents[2]
SPEECH_PHONES = list(PHONE_PARAMETERS)[1:]
SMALL_MODEL_OPTIONS = {"gmm_hmm": "hmm.gaussians=150", "gmm_ubm": "scorers.gmm_ubm.gaussians=16"}


def _make_seeded_rng(*seed_values):
    return np.random.default_rng(list(hashlib.sha256(repr(seed_values).encode()).digest()))


def write_synthetic_utterance(
    path, speaker, text, sample_rate=8000, duration_seconds=0.8, gender="m", vocal_tract_scale=1.0, **options
):
    """Write a synthetic utterance of `text` to `path`.

    Each word maps to three phones, and each `speaker` to a voice. A greater `vocal_tract_scale` lowers the formants and
    the pitch.
    """
    voice = SyntheticVoice.sample_speaker(gender, _make_seeded_rng(speaker))
    rng = _make_seeded_rng(speaker, text, path.name)
    voice = replace(
        voice, pitch_hz=voice.pitch_hz / vocal_tract_scale**2, formants_hz=voice.formants_hz / vocal_tract_scale
    )
    pronunciations = [_make_seeded_rng(word).choice(SPEECH_PHONES, 3, replace=False).tolist() for word in text.split()]
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(
        path,
        voice.synthesize_speech(pronunciations, duration_seconds, sample_rate, rng).samples,
        sample_rate,
        **options,
    )


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


class RecipeRunner:
    """A copy of egs/NAME in a test's temporary directory, run through its shell scripts."""

    def __init__(self, name, tmp_path):
        self.recipe_directory, self.corpus_directory = tmp_path / "root" / "egs" / name, tmp_path / "my corpus"
        self.data_directory, self.experiment_root = self.recipe_directory / "data", self.recipe_directory / "exp"
        self.recipe_directory.mkdir(parents=True)
        for entry in ("run.sh", "path.sh", "steps", "utils", "local", "conf"):
            (self.recipe_directory / entry).symlink_to(REPOSITORY_ROOT / "egs" / name / entry)

    def run_command(self, *command, expected_status=0):
        environment = {**os.environ, "SAYSO_VENV": sys.prefix}
        result = subprocess.run(command, cwd=self.recipe_directory, env=environment, capture_output=True, text=True)
        assert result.returncode == expected_status and "Traceback" not in result.stderr, result.stdout + result.stderr
        return result.stdout + result.stderr

    def prepare_data(self, *options, expected_status=0):
        output = self.run_command(
            "local/prepare.sh", "data", "--corpus", self.corpus_directory, *options, expected_status=expected_status
        )
        assert expected_status or find_validation_errors(self.data_directory) == []
        return output

    def run_system(self, system, *options):
        """Run all stages with a small model, assert that the eval scores follow the trial order, and return them."""
        flags = ["--system", system, "--nj", "1", "--opt", SMALL_MODEL_OPTIONS[system]]
        self.run_command("./run.sh", *flags, "--corpus", self.corpus_directory, "--", *options)
        assert find_validation_errors(self.data_directory) == []
        assert json.loads((self.experiment_root / system / "results.json").read_text())
        rows = [
            line.split() for line in (self.experiment_root / system / "scores" / "eval.scores").read_text().splitlines()
        ]
        assert [row[:2] for row in rows] == [trial[:2] for trial in self.read_trial_rows()]
        return np.array([float(row[2]) for row in rows])

    def run_and_check_system(self, system, *options):
        """Call `run_system`, and assert that targets outscore non-targets, which requires correctly labeled audio."""
        scores = self.run_system(system, *options)
        is_target = self.read_split("eval_test").load_trials().target
        assert (scores[is_target][:, None] > scores[~is_target]).mean() > 0.85

    def read_split(self, split_name):
        return read_data_dir(self.data_directory / split_name)

    def read_speakers(self, split_name):
        return set(self.read_split(split_name).speaker_by_utterance.values())

    def read_trial_rows(self, set_name="eval"):
        return [line.split() for line in (self.data_directory / f"{set_name}_test" / "trials").read_text().splitlines()]
