import pytest

from support.runs import RecipeRun


@pytest.fixture
def run(tiny_copy, tmp_path):
    """Return a gmm_hmm run, not yet started, on a writable copy of the data tables."""
    return RecipeRun(tiny_copy, tmp_path / "exp", flags=("--sets", "eval", "--stop-stage", 4))


@pytest.fixture
def finished_run(run):
    run.run_in_process()
    return run


@pytest.fixture(scope="session")
def reference_scores(tiny_run):
    return tiny_run.read_scores()
