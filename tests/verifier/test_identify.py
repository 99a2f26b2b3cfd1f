import json
import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from sayso import Store, Verifier
from sayso.corpus.synthetic.sounds import synthesize_non_speech
from sayso.decision.thresholds import Thresholds
from sayso.fusion.labels import IC, TC, TrialLabels
from sayso.system import trained
from sayso.verifier.identify import extrapolate_threshold
from support.deployment import run_cli


@pytest.fixture(scope="module")
def populated_store(bundle, speakers, tmp_path_factory):
    """Return a store directory with four speakers, each enrolled under two ids with different passphrases."""
    return speakers.enroll_users(Verifier(bundle, tmp_path_factory.mktemp("store"))).store.folder


@pytest.fixture
def populated_verifier(bundle, populated_store, tmp_path):
    return Verifier(bundle, shutil.copytree(populated_store, tmp_path / "store"))


@pytest.fixture
def target_trial(speakers):
    """Return a user id and one of that user's enrollment recordings."""
    return speakers.users[0], speakers.get_enrollment_paths(speakers.users[0])[0]


def test_identify_returns_best_user_that_verify_accepts(populated_verifier, speakers):
    identified_users = set()
    for path in [speakers.get_test_path(test) for test in speakers.trials.tests[::2]]:
        identification = populated_verifier.identify(path, threshold=0.5)
        verdicts = {user: populated_verifier.verify(user, path, threshold=0.5) for user in speakers.users}
        best_user = max(filter(verdicts.get, verdicts), key=lambda user: verdicts[user].score, default=None)
        assert identification.user == best_user and bool(identification) == (best_user is not None)
        assert not identification or identification.score == pytest.approx(verdicts[best_user].score, abs=1e-3)
        identified_users.add(best_user)
    assert len(identified_users - {None}) >= 3


def test_identify_applies_audio_and_phrase_checks_at_any_threshold():
    fixture_directory = Path(__file__).with_name("format_1")
    verifier = Verifier(fixture_directory / "text_dependent/bundle", fixture_directory / "text_dependent/store")
    assert verifier.identify(fixture_directory / "audio/enrol1.wav", threshold=-99)
    noise_result = verifier.identify(synthesize_non_speech("pink noise", 0, 8000), rate=8000, threshold=-99)
    assert (noise_result.user, noise_result.reason) == (None, "unusable_audio") and not noise_result
    wrong_phrase_result = verifier.identify(fixture_directory / "audio/TW.wav", threshold=-99)
    assert (wrong_phrase_result.user, wrong_phrase_result.reason, wrong_phrase_result.detail) == (
        None,
        "phrase",
        "none of the enrolled users",
    )
    assert wrong_phrase_result.score > wrong_phrase_result.threshold


def test_identify_threshold_increases_with_user_count(populated_verifier, speakers, target_trial):
    thresholds = []
    for other_user in reversed(speakers.users[1:]):
        thresholds.append(populated_verifier.identify(target_trial[1]).threshold)
        populated_verifier.store.remove(other_user)
    thresholds.append(populated_verifier.identify(target_trial[1]).threshold)
    assert all(np.diff(thresholds) < 0) and thresholds[-1] == populated_verifier.verify(*target_trial).threshold


@pytest.mark.parametrize("impostor_distribution", [stats.norm(0, 3), stats.logistic(0, 2), stats.norm(0, 0.1)])
@pytest.mark.parametrize("user_count", [3, 100, 100_000])
def test_extrapolate_threshold_bounds_total_false_accept_rate(impostor_distribution, user_count):
    rng, trial_count = np.random.default_rng(0), 3000
    trial_types, speakers = np.repeat([TC, IC], trial_count), rng.integers(0, 500, (2, 2 * trial_count))
    scores = np.r_[np.full(trial_count, 50), impostor_distribution.rvs(trial_count, random_state=rng)].astype(
        np.float32
    )
    thresholds = Thresholds.fit(scores, TrialLabels(trial_types, *speakers))
    threshold = extrapolate_threshold(thresholds, 0.01 / user_count, is_calibrated=False)
    assert user_count * impostor_distribution.sf(threshold) <= 0.01
    assert threshold < 2 * impostor_distribution.isf(0.01 / user_count)


def test_identify_detects_external_store_changes(populated_verifier, speakers, target_trial):
    (user, path), other_verifier = (
        target_trial,
        Verifier(populated_verifier.bundle, Store(populated_verifier.store.folder)),
    )
    assert populated_verifier.identify(path, threshold=2).user == user
    other_verifier.store.remove(user)
    assert not populated_verifier.identify(path, threshold=2)
    for index in range(20):  # exceeds SHORTLIST_SIZE, so the ranking must reflect the replacement
        header, matrices = other_verifier.store.load_user(speakers.users[-1])
        other_verifier.store.save_user(replace(header, user=f"copy{index}"), matrices)
    assert populated_verifier.identify(path, threshold=2).candidates == len(speakers.users) + 19
    for copy_id in ("copy7", "copy11"):
        other_verifier.enroll(copy_id, speakers.get_enrollment_paths(user), speakers.get_phrase(user), replace=True)
        assert populated_verifier.identify(path, threshold=2).user == copy_id
        other_verifier.store.remove(copy_id)


@pytest.mark.parametrize(
    ("header_changes", "expected_warning"),
    [({"bundle": "other"}, "another bundle"), ({"phrase": ""}, None), ({}, "damaged")],
)
def test_identify_excludes_other_bundle_prompted_and_damaged_users(
    populated_verifier, speakers, target_trial, header_changes, expected_warning, caplog
):
    header, matrices = populated_verifier.store.load_user(target_trial[0])
    populated_verifier.store.save_user(replace(header, **header_changes), matrices, replace=True)
    if not header_changes:
        with open(populated_verifier.store._get_user_path(target_trial[0]), "r+b") as file:
            file.truncate(1000)
    with caplog.at_level(logging.WARNING, "sayso"):
        results = [populated_verifier.identify(target_trial[1], threshold=-99) for _ in range(2)]
    assert all(result.user != target_trial[0] and result.candidates == len(speakers.users) - 1 for result in results)
    assert [expected_warning in message for message in caplog.messages] == [True] * bool(expected_warning)


def test_identify_extracts_features_once(populated_verifier, target_trial, monkeypatch):
    calls, extract_streams = [], trained.extract_streams
    monkeypatch.setattr(trained, "extract_streams", lambda *arguments: calls.append(1) or extract_streams(*arguments))
    assert populated_verifier.identify(target_trial[1], threshold=2) and calls == [1]


def test_identify_command_reports_match_non_match_and_errors(populated_verifier, target_trial, tmp_path):
    command = ["identify", "--bundle", populated_verifier.bundle.folder, target_trial[1], "--store"]
    assert (
        json.loads(run_cli(*command, populated_verifier.store.folder, "--threshold", 2, "--json").stdout)["user"]
        == target_trial[0]
    )
    assert run_cli(*command, populated_verifier.store.folder, "--threshold", 99, expected_status=1).stdout.startswith(
        "nobody"
    )
    assert "no such store" in run_cli(*command, tmp_path / "none", expected_status=2).stderr
    (tmp_path / "empty").mkdir()
    assert "no user has enrolled" in run_cli(*command, tmp_path / "empty", expected_status=1).stdout
