"""Tests of the per-user state of the service and the store."""

import hashlib
import sqlite3
from contextlib import closing

import pytest

from sayso import SaysoError, Store, Verifier
from support.deployment import run_cli
from support.service import (
    BUNDLE_DIRECTORY,
    ENROLLMENT_AUDIO_PATHS,
    IMPOSTOR_AUDIO_PATH,
    PHRASE,
    TARGET_AUDIO_PATH,
    enroll_test_user,
    start_test_service,
)

NFC_ID, NFD_ID = "Zo\xeb", "Zoe\u0308"


def find_user_hash_paths(directory, user):
    """Return the paths under `directory` whose name or content has the SHA-256 of `user`, or a directory's prefix."""
    digest = hashlib.sha256(user.encode()).hexdigest()
    return [
        path
        for path in directory.rglob("*")
        if digest.startswith(path.stem) or (path.is_file() and digest.encode() in path.read_bytes())
    ]


@pytest.mark.parametrize("interface", ["command", "api", "service"])
def test_remove_erases_hash_and_keeps_other_users_failures(tmp_path, interface):
    with start_test_service(tmp_path, threshold=2, max_failures=2) as client:
        enroll_test_user(enroll_test_user(client), "bob")
        for user, recording in [
            ("ada", IMPOSTOR_AUDIO_PATH),
            ("ada", TARGET_AUDIO_PATH),
            ("ada", IMPOSTOR_AUDIO_PATH),
            *[("bob", IMPOSTOR_AUDIO_PATH)] * 2,
        ]:
            client.post("/verify", user=user, recording=recording)
        if interface == "command":
            run_cli("remove", "--store", tmp_path, "--user", "ada")
        elif interface == "api":
            Store(tmp_path).remove("ada")
        else:
            assert client.send_request("DELETE", "/users?user=ada").status == 204
        assert client.post("/verify", user="bob", recording=TARGET_AUDIO_PATH).status == 429
        assert find_user_hash_paths(tmp_path, "ada") == [] and len(find_user_hash_paths(tmp_path, "bob")) > 2


def test_remove_erases_free_pages_of_user_who_was_removed_earlier(tmp_path):
    with closing(
        sqlite3.connect(Store(tmp_path).ensure_users_directory() / "attempts.sqlite", autocommit=True)
    ) as database:
        database.executescript("PRAGMA secure_delete = OFF; CREATE TABLE attempts (who TEXT)")
        database.executemany("INSERT INTO attempts VALUES (?)", [(hashlib.sha256(NFD_ID.encode()).hexdigest(),)] * 200)
        database.execute("DELETE FROM attempts WHERE rowid > 1")
    assert find_user_hash_paths(tmp_path, NFD_ID)
    with pytest.raises(SaysoError, match="not enrolled"):
        Store(tmp_path).remove(NFC_ID)
    assert find_user_hash_paths(tmp_path, NFD_ID) == []


def test_prompt_issued_during_removal_leaves_no_user_hash(tmp_path, monkeypatch):
    def remove_and_prompt(verifier, user):
        verifier.store.remove(user)
        return "one two"

    monkeypatch.setattr(Verifier, "prompt", remove_and_prompt)
    with start_test_service(tmp_path) as client:
        assert enroll_test_user(client).post("/prompt", user="ada").status == 200
        assert find_user_hash_paths(tmp_path, "ada") == []


def test_remove_reports_damaged_database(tmp_path):
    Verifier(BUNDLE_DIRECTORY, tmp_path).enroll("ada", ENROLLMENT_AUDIO_PATHS, PHRASE)
    (tmp_path / "users/attempts.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(SaysoError, match=r"attempts\.sqlite: .*no longer enrolled"):
        Store(tmp_path).remove("ada")
    assert "ada" not in Store(tmp_path)


def test_nfc_and_nfd_ids_share_enrollment_and_lockout(tmp_path):
    with start_test_service(tmp_path, threshold=2, max_failures=2) as client:
        enroll_test_user(client, NFD_ID)
        statuses = [
            client.post("/enroll", user=user, phrase=PHRASE, recordings=ENROLLMENT_AUDIO_PATHS).status
            for user in (NFC_ID, "a ")
        ]
        statuses += [
            client.post("/verify", user=user, recording=IMPOSTOR_AUDIO_PATH).status for user in (NFC_ID, NFD_ID) * 2
        ]
        assert statuses == [409, 422, 200, 200, 429, 429]


def test_replace_preserves_stored_audio_setting(tmp_path):
    Verifier(BUNDLE_DIRECTORY, Store(tmp_path, keep_audio=True)).enroll("ada", ENROLLMENT_AUDIO_PATHS[:1], PHRASE)
    with start_test_service(tmp_path) as client:
        enroll_test_user(enroll_test_user(client, replace="true"), "bob")
        assert [user["audio_kept"] for user in client.get("/users").body] == [True, False]
    assert len(Store(tmp_path).read_audio("ada").recordings) == len(ENROLLMENT_AUDIO_PATHS)
