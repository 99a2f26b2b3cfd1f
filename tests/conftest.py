import os
import shutil
import subprocess

import pytest

from sayso.corpus.synthetic import generate_corpus
from support.processes import ReadBarrier
from support.runs import REPOSITORY_ROOT, TINY_CORPUS_SIZE, RecipeRun


def pytest_configure():
    """Make deprecation warnings errors in subprocesses. PYTHONWARNINGS takes module names, not patterns."""
    library_directory = REPOSITORY_ROOT / "steps" / "libs"
    paths = (
        path.relative_to(library_directory).with_suffix("") for path in sorted(library_directory.glob("sayso/**/*.py"))
    )
    modules = ["__main__", "<run_path>", *(".".join(path.parts).removesuffix(".__init__") for path in paths)]
    filters = [f"error::DeprecationWarning:{module}" for module in modules]
    os.environ["PYTHONWARNINGS"] = ",".join([*filters, "error:This process:DeprecationWarning", "error::FutureWarning"])


@pytest.fixture(scope="session")
def kaldi():
    """Return a function that runs a shell command with Kaldi's programs on PATH and returns its stdout."""
    search_path = os.pathsep.join([os.environ["PATH"], os.environ.get("SAYSO_KALDI_BIN", "")])
    if shutil.which("gmm-info", path=search_path) is None:
        reason = "Kaldi's programs are neither on PATH nor in $SAYSO_KALDI_BIN"
        if os.environ.get("SAYSO_REQUIRE_KALDI"):
            pytest.fail(reason)
        pytest.skip(reason)

    def run_kaldi_command(command, cwd=None):
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-ec", command],
            cwd=cwd,
            env={**os.environ, "PATH": search_path, "LC_ALL": "C"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, f"{command}\n{result.stderr}"
        return result.stdout

    return run_kaldi_command


@pytest.fixture(scope="session")
def tiny_corpus(tmp_path_factory):
    """Return a shared, read-only synthetic data tree of 128 one-second recordings, with dev and eval sets."""
    data_directory = tmp_path_factory.mktemp("tiny") / "data"
    generate_corpus(data_directory, TINY_CORPUS_SIZE)
    return data_directory


@pytest.fixture
def tiny_copy(tiny_corpus, tmp_path):
    """Return a writable copy of the tables of `tiny_corpus`. wav.scp still refers to the shared audio."""
    return shutil.copytree(tiny_corpus, tmp_path / "data", ignore=shutil.ignore_patterns("wav"))


@pytest.fixture(scope="session")
def tiny_run(tiny_corpus, tmp_path_factory):
    """Return a shared, read-only gmm_hmm run on `tiny_corpus`, completed through stage 4."""
    run = RecipeRun(tiny_corpus, tmp_path_factory.mktemp("exp"))
    run.run_in_process("--stop-stage", 4)
    return run


@pytest.fixture
def read_barrier(tiny_copy, tmp_path):
    """Yield a barrier that blocks any run on `tiny_copy` during stage 1."""
    barrier = ReadBarrier(tiny_copy / "train" / "wav.scp", tmp_path)
    yield barrier
    barrier.release_reader()
