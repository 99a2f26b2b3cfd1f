"""Recipe runs on a tiny corpus, either through run.sh or in process, which avoids the startup time."""

import contextlib
import io
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from sayso.core import script
from sayso.corpus.synthetic import CorpusSize
from sayso.recipe.command import run_recipe

REPOSITORY_ROOT = Path(__file__).parents[2]
# Paths whose content changes during a run.
VOLATILE_PATHS = ["log", "checkpoints", "curves", "seconds.json", "seal.json", "stamps/seal.json"]
TINY_CORPUS_SIZE = CorpusSize(
    train_speakers=12, dev_speakers=6, eval_speakers=4, phrases=2, enrollment=2, tests_per_model=2, seconds=1, rate=8000
)
TINY_NETWORK_OPTIONS = [
    f"scorers.neural.{option}" for option in ("width=32", "min_steps=60", "max_steps=60", "epochs=1")
]
TINY_CHANNEL_OPTIONS = ["channels.random=8", "channels.users=0"]
TINY_XVECTOR_OPTIONS = ("width=32", "pooled_width=48", "min_steps=60", "max_steps=60", "backend.lda=80")
TINY_SETTINGS = {
    "text_dependent": ["hmm.gaussians=80", "hmm.rounds=4", "hmm.updates=1", *TINY_NETWORK_OPTIONS],
    "text_independent": [option.replace("neural", "xvector") for option in TINY_NETWORK_OPTIONS],
    "gmm_hmm": ["hmm.gaussians=80", "hmm.rounds=4", "hmm.updates=1"],
    "gaussian_fusion": ["scorers.gmm_ubm.gaussians=8"],
    "gaussian_fusion_short": ["scorers.gmm_ubm.gaussians=8"],
    "hmm_gaussian_fusion": ["hmm.gaussians=80", "hmm.rounds=4", "hmm.updates=1"],
    "ivector_hmm": ["hmm.gaussians=80", "hmm.rounds=4", "hmm.updates=1", "scorers.ivector.gaussians=40"],
    "xvector": [f"scorers.xvector.{option}" for option in TINY_XVECTOR_OPTIONS],
    "gmm_ubm": ["scorers.gmm_ubm.gaussians=8"],
    "gmm_ubm_mfcc": ["scorers.gmm_ubm.gaussians=8"],
}


@dataclass(frozen=True)
class RecipeRun:
    """One system on one data tree. The run methods accept additional flags, such as "--stop-stage", 4."""

    data_directory: Path
    experiment_root: Path
    system: str = "gmm_hmm"
    flags: tuple = ()  # added to every call

    @property
    def output_directory(self):
        return self.experiment_root / Path(self.system).stem

    def build_arguments(self, *flags):
        options = (*TINY_CHANNEL_OPTIONS, *TINY_SETTINGS.get(self.system, []))
        option_flags = [argument for option in options for argument in ("--opt", option)]
        base_flags = ["--system", self.system, "--data", self.data_directory, "--exp", self.experiment_root, "--nj", 1]
        return [str(argument) for argument in (*base_flags, *option_flags, *self.flags, *flags)]

    def run_in_process(self, *flags, expected_status=0):
        """Run the recipe in this process, assert `expected_status`, and return the combined stdout and stderr."""
        scripts = [
            "local/prepare.sh",
            *(f"steps/{path.name}" for path in sorted(REPOSITORY_ROOT.glob("steps/[1-9]_*.py"))),
        ]
        output, log = io.StringIO(), logging.getLogger("sayso")
        with (
            mock.patch.dict(os.environ, SAYSO_RECIPE=str(REPOSITORY_ROOT)),
            mock.patch.object(log, "handlers", []),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            try:
                script.run_main(lambda: run_recipe(scripts, self.build_arguments(*flags)))
            except SystemExit as exit_error:
                assert exit_error.code == expected_status, output.getvalue()
        return output.getvalue()

    def start_process(self, *flags, env=(), **options):
        """Start run.sh in a new process group, as a terminal does, and return the process."""
        environment = {**os.environ, "SAYSO_VENV": sys.prefix, **dict(env)}
        options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        return subprocess.Popen(
            [REPOSITORY_ROOT / "run.sh", *self.build_arguments(*flags)], text=True, start_new_session=True, **options
        )

    def run_subprocess(self, *flags, expected_status=0, **options):
        """Run run.sh, assert `expected_status` and the absence of a traceback, and return its output."""
        process = self.start_process(*flags, **options)
        output, _ = process.communicate()
        assert process.returncode == expected_status and "Traceback" not in output, output
        return output

    def read_scores(self, set_name="eval"):
        """Return {(model, test): score} for `set_name`, in file order."""
        lines = (self.output_directory / "scores" / f"{set_name}.scores").read_text(encoding="utf-8").splitlines()
        return {(model, test): float(score) for model, test, score in map(str.split, lines)}


def assert_same_scores(scores, expected, tolerance=0.0):
    assert scores.keys() == expected.keys()
    np.testing.assert_allclose([scores[trial] for trial in expected], list(expected.values()), rtol=0, atol=tolerance)
