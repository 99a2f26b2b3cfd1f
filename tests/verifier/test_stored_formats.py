"""Bundles and stores that earlier releases wrote must open and give the same verdicts. Never regenerate one to pass.

make_fixtures.py wrote those in tests/fixtures with the releases themselves. Those beside this file are from development
commits, and cover other configurations, such as the template scorer.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from sayso import Store, Verifier
from sayso.bundle import manifest, user_file

TESTS_DIRECTORY = Path(__file__).parents[1]
RELEASE_FIXTURES = sorted(path.parent for path in TESTS_DIRECTORY.glob("fixtures/format_*/*/verdicts.json"))
DEVELOPMENT_FIXTURES = sorted(path.parent for path in TESTS_DIRECTORY.glob("verifier/format_*/*/verdicts.json"))
TRAINED_SYSTEMS = {"gmm_hmm", "text_dependent", "text_independent"}
STARTERS = {"starter_passphrase", "starter_free_speech"}  # since format 2


def get_fixture_id(fixture_directory):
    return f"{fixture_directory.parent.name}/{fixture_directory.name}"


def read_record(fixture_directory):
    return json.loads((fixture_directory / "verdicts.json").read_text(encoding="utf-8"))


def assert_verdict_matches(verdict, expected):
    actual = asdict(verdict)
    approximate_values = {key: pytest.approx(expected[key], abs=1e-3, rel=1e-4) for key in ("score", "threshold")}
    assert {key: actual[key] for key in expected} == expected | approximate_values


def has_deterministic_enrollment(verifier):
    """Return False if enrollment augments its recordings, since NumPy may change its random streams."""
    return verifier.bundle.system.settings.augment.enroll_copies == 0


def verify_tests(verifier, fixture_directory, user):
    """Return {test name: verdict} for `user`, a record of verdicts.json."""
    return {
        name: verifier.verify(user["id"], fixture_directory / "audio" / f"{name}.wav", prompt=user.get("prompt"))
        for name in user["verdicts"]
    }


def assert_only_genuine_is_accepted(verdicts):
    assert {"genuine", "impostor"} <= verdicts.keys()
    assert [name for name, verdict in verdicts.items() if verdict.accepted] == ["genuine"]


@pytest.mark.parametrize(
    "format_version", range(1, max(manifest.BUNDLE_FORMAT_VERSION, user_file.USER_FILE_FORMAT_VERSION) + 1)
)
def test_each_format_has_fixtures(format_version):
    names = {directory.name for directory in RELEASE_FIXTURES if directory.parent.name == f"format_{format_version}"}
    assert names >= (TRAINED_SYSTEMS if format_version == 1 else TRAINED_SYSTEMS | STARTERS)


@pytest.mark.parametrize("fixture_directory", RELEASE_FIXTURES, ids=get_fixture_id)
def test_stored_users_get_recorded_verdicts(fixture_directory):
    verifier = Verifier(fixture_directory / "bundle", fixture_directory / "store")
    users = read_record(fixture_directory)["users"]
    expected_phrases = {user["id"]: user.get("phrase", "") for user in users}
    assert {user.user: user.phrase for user in verifier.store.users()} == expected_phrases
    for user in users:
        verdicts = verify_tests(verifier, fixture_directory, user)
        assert_only_genuine_is_accepted(verdicts)
        assert ("wrong_phrase" in verdicts) == verifier.bundle.text_dependent
        for name, expected in user["verdicts"].items():
            assert_verdict_matches(verdicts[name], expected)


@pytest.mark.parametrize("fixture_directory", RELEASE_FIXTURES, ids=get_fixture_id)
def test_new_user_enrolls_with_stored_bundle_and_store(fixture_directory, tmp_path):
    verifier = Verifier(fixture_directory / "bundle", shutil.copytree(fixture_directory / "store", tmp_path / "store"))
    user = read_record(fixture_directory)["users"][0] | {"id": "new_user"}
    verifier.enroll(user["id"], [fixture_directory / path for path in user["recordings"]], user.get("phrase"))
    verdicts = verify_tests(verifier, fixture_directory, user)
    assert_only_genuine_is_accepted(verdicts)
    if has_deterministic_enrollment(verifier):
        for name, expected in user["verdicts"].items():
            assert_verdict_matches(verdicts[name], expected)


def test_stored_audio_reenrolls_with_another_bundle(tmp_path):
    fixture_directory = TESTS_DIRECTORY / "fixtures/format_2/text_dependent"
    store = Store(shutil.copytree(fixture_directory / "store", tmp_path / "store"))
    verifier = Verifier(fixture_directory.with_name("gmm_hmm") / "bundle", store)
    verifier.reenroll()
    assert [user.user for user in store.users() if user.bundle == verifier.bundle.identity] == ["stored_audio"]
    (user,) = (user for user in read_record(fixture_directory)["users"] if user["id"] == "stored_audio")
    reference = Verifier(verifier.bundle, tmp_path / "reference_store")
    reference.enroll(user["id"], [fixture_directory / path for path in user["recordings"]], user["phrase"])
    verdicts = verify_tests(verifier, fixture_directory, user)
    for name, expected in verify_tests(reference, fixture_directory, user).items():
        assert verdicts[name].score == pytest.approx(expected.score, abs=1e-3)


@pytest.mark.parametrize("fixture_directory", DEVELOPMENT_FIXTURES, ids=get_fixture_id)
def test_development_fixture_gives_recorded_verdicts(fixture_directory, tmp_path):
    audio_directory = fixture_directory.parent / "audio"
    stored_verifier = Verifier(fixture_directory / "bundle", fixture_directory / "store")
    (user,) = stored_verifier.store.users()
    new_verifier = Verifier(stored_verifier.bundle, tmp_path)
    new_verifier.enroll(user.user, sorted(audio_directory.glob("enrol*.wav")), user.phrase)
    verifiers = [stored_verifier, new_verifier] if has_deterministic_enrollment(new_verifier) else [stored_verifier]
    record = read_record(fixture_directory)
    for name, expected in record["verdicts"].items():
        for verifier in verifiers:
            verdict = verifier.verify(user.user, audio_directory / name, false_accept_rate=record["false_accept_rate"])
            assert_verdict_matches(verdict, expected)
