"""Tests that each built-in system reproduces the recipe's scores after it is exported and moved."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso import SaysoError, Verifier, export
from sayso.corpus.synthetic.sounds import synthesize_non_speech
from sayso.io.audio import write_wav
from support.deployment import run_cli
from support.onnx_models import write_embedding_model
from support.runs import REPOSITORY_ROOT, RecipeRun

SYSTEMS = [path.stem for path in sorted(REPOSITORY_ROOT.glob("conf/*.yaml")) if path.stem != "default"]
SYSTEM_WITH_EXTERNAL_FILES = "text_independent with a network and noises"


@pytest.fixture(scope="module", params=[*SYSTEMS, SYSTEM_WITH_EXTERNAL_FILES])
def deployment(request, tiny_corpus, speakers, tmp_path_factory):
    """Return a verifier with three users, and the recipe's scores. The bundle's source files are deleted."""
    source_directory, deployment_directory, flags = (
        tmp_path_factory.mktemp("source"),
        tmp_path_factory.mktemp("deployment"),
        (),
    )
    if request.param == SYSTEM_WITH_EXTERNAL_FILES:
        for seed, sound_type in enumerate(["pink noise", "buzz"]):
            write_wav(
                source_directory / "noises" / f"{sound_type}.wav", synthesize_non_speech(sound_type, seed, 22050), 22050
            )
        network = write_embedding_model(source_directory / "network.onnx")
        flags = ("--embedding-model", network, "--opt", f"augment.noise_dir={source_directory / 'noises'}")
    run = RecipeRun(tiny_corpus, source_directory, request.param.split()[0], flags)
    run.run_in_process("--stop-stage", 5)
    scores = run.read_scores()
    export(run.output_directory, source_directory / "bundle")
    shutil.move(source_directory / "bundle", deployment_directory / "moved")
    shutil.rmtree(source_directory)
    for path in (deployment_directory / "moved").rglob("*"):
        assert path.is_dir() or str(source_directory).encode() not in path.read_bytes(), path
    return speakers.enroll_users(
        Verifier(deployment_directory / "moved", deployment_directory / "store"), speakers.users[:3]
    ), scores


def test_concurrent_verify_matches_recipe_scores(deployment, speakers):
    verifier, scores = deployment
    new_verifier = Verifier(verifier.bundle.folder, verifier.store)  # its caches fill while the threads run
    trials = [trial for trial in scores if trial[0] in speakers.users[:3]]
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda trial: new_verifier.verify(trial[0], speakers.get_test_path(trial[1])), trials))
    assert len(trials) > 20
    assert [verdict.score for verdict in verdicts] == pytest.approx([scores[trial] for trial in trials], abs=1e-3)
    assert all(verdict.accepted == (verdict.score >= verdict.threshold) for verdict in verdicts)


def test_score_command_matches_recipe_scores(deployment, tiny_corpus, tmp_path):
    verifier, scores = deployment
    data_directories = tiny_corpus / "eval_enroll", tiny_corpus / "eval_test"
    run_cli("score", "--bundle", verifier.bundle.folder, "--nj", 1, *data_directories, tmp_path / "scores")
    lines = [line.split() for line in (tmp_path / "scores").read_text().splitlines()]
    assert [(model, test) for model, test, _ in lines] == list(scores)
    assert [float(score) for *_, score in lines] == pytest.approx(list(scores.values()), abs=1e-3)


@pytest.mark.parametrize("sound_type", ["white noise", "tone", "melody"])
def test_non_speech_is_rejected_at_any_threshold(deployment, speakers, sound_type):
    verifier, sound = deployment[0], synthesize_non_speech(sound_type, 0)
    verdict = verifier.verify(speakers.users[0], sound, rate=16000, threshold=-1000)
    assert (verdict.accepted, verdict.reason) == (False, "unusable_audio")
    with pytest.raises(SaysoError, match="recording 1: no speech"):
        verifier.enroll("new", [sound], speakers.get_phrase(speakers.users[0]), rate=16000)


def test_identify_ranks_user_first_for_enrollment_recording(deployment, speakers, monkeypatch):
    verifier, _ = deployment
    monkeypatch.setattr("sayso.verifier.identify.SHORTLIST_SIZE", 1)
    user = speakers.users[2]  # the other two users are another speaker
    enrollment_path = speakers.get_enrollment_paths(user)[0]
    identification, verdict = (
        verifier.identify(enrollment_path, threshold=-99),
        verifier.verify(user, enrollment_path, threshold=-99),
    )
    assert identification.score == pytest.approx(verdict.score, abs=1e-3) and identification.user == (
        user if verdict else None
    )
