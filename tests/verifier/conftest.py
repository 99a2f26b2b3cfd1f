import pytest

import sayso
from support.deployment import SpeakerDataset
from support.runs import RecipeRun


@pytest.fixture(scope="session")
def speakers(tiny_corpus):
    return SpeakerDataset(tiny_corpus)


@pytest.fixture(scope="session")
def finished_run(tiny_corpus, tmp_path_factory):
    """Return a finished gmm_hmm run with thresholds. It is shared, so tests must not modify it."""
    run = RecipeRun(tiny_corpus, tmp_path_factory.mktemp("exp"))
    run.run_in_process("--stop-stage", 5)
    return run


@pytest.fixture(scope="session")
def bundle(finished_run, tmp_path_factory):
    return sayso.export(finished_run.output_directory, tmp_path_factory.mktemp("bundle") / "bundle")


@pytest.fixture
def verifier(bundle, tmp_path):
    """Return a verifier with an empty store."""
    return sayso.Verifier(bundle, tmp_path / "store")
