import errno
import os
import resource
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sayso import Bundle, SaysoError, Store, Verifier, pretrained
from sayso.bundle.user_file import encode_user
from sayso.decision.enrollment import validate_enrollment
from sayso.io.audio import read_audio
from support.deployment import run_cli
from support.marks import allow_fork

pytestmark = allow_fork

TEST_DIRECTORY = Path(__file__).parent
OLD_BUNDLE, NEW_BUNDLE = TEST_DIRECTORY / "format_1/gmm_hmm/bundle", TEST_DIRECTORY / "format_2/gmm_hmm/bundle"
ENROLLMENT_PATHS, TEST_PATH = (
    sorted(TEST_DIRECTORY.glob("format_2/audio/enrol*.wav")),
    TEST_DIRECTORY / "format_2/audio/TC.wav",
)


@pytest.fixture(scope="module")
def free_speech_bundle(tmp_path_factory):
    return pretrained(tmp_path_factory.mktemp("free_speech") / "bundle", free_speech=True)


@pytest.fixture(scope="module")
def passphrase_bundle(tmp_path_factory):
    return pretrained(tmp_path_factory.mktemp("passphrase") / "bundle")


@pytest.fixture
def audio_verifier(tmp_path):
    verifier = Verifier(OLD_BUNDLE, Store(tmp_path / "store", keep_audio=True))
    for user in "abc":
        verifier.enroll(user, ENROLLMENT_PATHS, "Open!")
    return verifier


def compute_score(verifier, user="a"):
    return verifier.verify(user, TEST_PATH, threshold=0).score


def compute_reference_score(bundle, recordings, directory):
    verifier = Verifier(bundle, directory / "fresh")
    verifier.enroll("a", recordings, "open")
    return compute_score(verifier)


def count_audio_copies(store):
    sample_bytes = read_audio(ENROLLMENT_PATHS[0]).samples[3000:3100].tobytes()
    return sum(sample_bytes in path.read_bytes() for path in store.folder.rglob("*") if path.is_file())


def run_in_killed_child(fsync_index, action):
    """Run `action` in a child that is killed at os.fsync call `fsync_index`. A write syncs before and after rename."""
    if (child_id := os.fork()) == 0:
        call_indices = iter(range(100))
        os.fsync = lambda _: next(call_indices) == fsync_index and os.kill(os.getpid(), signal.SIGKILL)
        try:
            action()
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1]) == -signal.SIGKILL


def test_audio_is_stored_only_on_request_and_removed_with_user(audio_verifier):
    store = audio_verifier.store
    assert count_audio_copies(store) == 3 and all(user.audio_kept for user in store.users())
    assert {path.stat().st_mode & 0o077 for path in store.folder.rglob("*")} == {0}
    store.remove("a")
    assert count_audio_copies(store) == 2
    assert (
        not Verifier(OLD_BUNDLE, Store(store.folder, keep_audio=False))
        .enroll("b", ENROLLMENT_PATHS, "open", replace=True)
        .audio_kept
    )
    assert count_audio_copies(store) == 1 and store.read_audio("b") is None


def test_replace_preserves_stored_audio_setting(audio_verifier):
    store = Store(audio_verifier.store.folder)
    assert Verifier(OLD_BUNDLE, store).enroll("a", ENROLLMENT_PATHS[:1], "open", replace=True).audio_kept
    assert not Verifier(OLD_BUNDLE, store).enroll("new", ENROLLMENT_PATHS, "open", replace=True).audio_kept
    arguments = [
        "enroll",
        "--bundle",
        OLD_BUNDLE,
        "--store",
        store.folder,
        "--phrase",
        "open",
        "--replace",
        ENROLLMENT_PATHS[0],
    ]
    run_cli(*arguments, "--user", "b")
    run_cli(*arguments, "--user", "c", "--keep-audio=false")
    assert [len(store.read_audio(user).recordings) for user in "ab"] == [1, 1] and store.read_audio("c") is None


@pytest.mark.parametrize("user", ["a", "new"])
def test_killed_enrollment_leaves_no_audio(audio_verifier, user):
    try:
        os.close(os.open(audio_verifier.store.folder, os.O_WRONLY | os.O_TMPFILE))
    except AttributeError, OSError:
        pytest.skip("the file system does not support O_TMPFILE")
    run_in_killed_child(0, lambda: audio_verifier.enroll(user, ENROLLMENT_PATHS, "open", replace=True))
    assert count_audio_copies(audio_verifier.store) == 3


def test_remove_deletes_partially_written_audio(audio_verifier, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    run_in_killed_child(0, lambda: audio_verifier.enroll("d", ENROLLMENT_PATHS, "open"))
    assert count_audio_copies(audio_verifier.store) == 4 and "d" not in audio_verifier.store
    audio_verifier.store.remove("a")
    assert count_audio_copies(audio_verifier.store) == 2


@pytest.mark.parametrize("fsync_index", range(6))
def test_reenroll_loses_no_user_when_killed_at_any_step(audio_verifier, tmp_path, fsync_index):
    new_verifier = Verifier(NEW_BUNDLE, audio_verifier.store.folder)
    run_in_killed_child(fsync_index, new_verifier.reenroll)
    verifiers_by_identity = {verifier.bundle.identity: verifier for verifier in (audio_verifier, new_verifier)}
    assert [
        compute_score(verifiers_by_identity[user.bundle], user.user) > 0 for user in new_verifier.store.users()
    ] == [True] * 3
    result = new_verifier.reenroll()
    assert (len(result.current), len(result.moved), result.failed) == (
        (fsync_index + 1) // 2,
        3 - (fsync_index + 1) // 2,
        {},
    )
    assert {compute_score(new_verifier, user) for user in "abc"} == {
        compute_reference_score(NEW_BUNDLE, ENROLLMENT_PATHS, tmp_path)
    }
    assert count_audio_copies(new_verifier.store) == 3


def test_reenroll_command_reports_failures_and_leaves_them_unchanged(audio_verifier):
    store, expected_score = audio_verifier.store, compute_score(audio_verifier)
    Verifier(OLD_BUNDLE, store.folder).enroll("no_audio", ENROLLMENT_PATHS, "open")
    store._get_user_path("a").write_bytes(store._get_user_path("a").read_bytes()[:-4])
    store._get_user_path("b").write_bytes(b"")
    *reasons, counts = run_cli(
        "reenroll", "--bundle", NEW_BUNDLE, "--store", store.folder, expected_status=1
    ).stdout.splitlines()
    reasons_by_user = dict(line.split(": ", 1) for line in reasons)
    assert (
        "recordings are damaged" in reasons_by_user["a"]
        and "damaged" in reasons_by_user[str(store._get_user_path("b"))]
    )
    assert (
        "no stored audio" in reasons_by_user["no_audio"] and counts == "1 moved, 0 already of this bundle, 3 not moved."
    )
    assert compute_score(audio_verifier, "a") == compute_score(audio_verifier, "no_audio") == expected_score


@pytest.mark.parametrize("is_removed", [True, False])
def test_add_recordings_does_not_undo_concurrent_change(audio_verifier, monkeypatch, is_removed):
    def validate_with_concurrent_change(*arguments):
        monkeypatch.undo()
        audio_verifier.store.remove("a")
        if not is_removed:
            audio_verifier.enroll("a", ENROLLMENT_PATHS[:1], "open")
        return validate_enrollment(*arguments)

    monkeypatch.setattr("sayso.verifier.api.validate_enrollment", validate_with_concurrent_change)
    with pytest.raises(SaysoError, match="not enrolled" if is_removed else "re-enrolled concurrently"):
        audio_verifier.add_recordings("a", [TEST_PATH])
    assert [len(user.texts) for user in audio_verifier.store.users() if user.user == "a"] == [1] * (not is_removed)


def rewrite_user(store, user, stored_id=None, audio_changes=(), **header_changes):
    """Rewrite the file of `user` with changed fields, bypassing the validation and normalization of `stored_id`."""
    (header, matrices), audio = store.load_user(user), store.read_audio(user)
    header = replace(header, user=stored_id or user, **header_changes)
    (path := store._get_user_path(header.user)).parent.mkdir(exist_ok=True)
    path.write_bytes(encode_user(header, matrices, replace(audio, **dict(audio_changes))))


def test_ids_stored_before_validation_can_be_reenrolled(audio_verifier):
    ids = ["Zo\xeb", "Zoe\u0308", "ada ", "a\u202eb"]
    for user in ids:
        rewrite_user(audio_verifier.store, "a", user)
    verifier = Verifier(NEW_BUNDLE, audio_verifier.store.folder)
    assert sorted(verifier.reenroll().moved) == sorted([*"abc", *ids]) == [user.user for user in verifier.store.users()]
    assert {compute_score(verifier, user) for user in ids} == {compute_score(verifier, "a")}


@pytest.mark.parametrize("has_header_key", [True, False])
@pytest.mark.parametrize("enrollment_type", ["typed", "untyped", "prompted"])
def test_move_to_free_speech_requires_flag(
    tmp_path, passphrase_bundle, free_speech_bundle, enrollment_type, has_header_key
):
    store = Store(tmp_path, keep_audio=True)
    bundle, phrase = (passphrase_bundle, None) if enrollment_type == "untyped" else (NEW_BUNDLE, "open")
    Verifier(bundle, store).enroll("a", ENROLLMENT_PATHS, phrase)
    if enrollment_type == "prompted":
        rewrite_user(store, "a", phrase="", audio_changes={"phrase": None, "texts": ["open"] * len(ENROLLMENT_PATHS)})
    if not has_header_key:
        rewrite_user(store, "a", is_text_dependent=None)
    original, verifier = store._get_user_path("a").read_bytes(), Verifier(free_speech_bundle, store)
    arguments = ["--bundle", free_speech_bundle.folder, "--store", tmp_path]
    assert "--allow-free-speech" in run_cli("reenroll", *arguments, expected_status=1).stdout
    assert "--allow-free-speech" in run_cli("add", *arguments, "--user", "a", TEST_PATH, expected_status=2).stderr
    assert store._get_user_path("a").read_bytes() == original
    run_cli("reenroll", *arguments, "--allow-free-speech")
    assert verifier.verify("a", ENROLLMENT_PATHS[0])
    store._get_user_path("a").write_bytes(original)
    text_arguments = ["--text", "open"] if enrollment_type == "prompted" else []
    run_cli("add", *arguments, "--user", "a", *text_arguments, "--allow-free-speech", ENROLLMENT_PATHS[0])
    verifier.add_recordings("a", [])  # the user is now text-independent
    assert store.read_audio("a").phrase == (phrase if enrollment_type == "typed" else None)


@pytest.mark.parametrize("text_dependent", [False, None])
def test_move_between_free_speech_bundles_needs_no_flag(tmp_path, free_speech_bundle, text_dependent):
    verifier = Verifier(free_speech_bundle, Store(tmp_path, keep_audio=True))
    verifier.enroll("a", ENROLLMENT_PATHS, "ignored phrase")
    rewrite_user(verifier.store, "a", bundle="earlier bundle", is_text_dependent=text_dependent)
    assert verifier.reenroll().moved == ["a"]


def test_repr_and_reenroll_report_omit_stored_passphrase(audio_verifier):
    store = audio_verifier.store
    assert "open" not in repr([store.users(), store.read_audio("a")]).lower()
    rewrite_user(store, "a", audio_changes={"phrase": "open xyzzy"})
    result = Verifier(NEW_BUNDLE, store).reenroll()
    assert "lexicon" in result.failed["a"] and "xyzzy" not in f"{result} {result!r}"


def test_add_recordings_messages_omit_stored_passphrase(audio_verifier, caplog):
    with pytest.raises(SaysoError, match=r"TW.wav: not the phrase") as raised:
        audio_verifier.add_recordings("a", [TEST_PATH.with_name("TW.wav")])
    assert "open" not in f"{raised.value} {caplog.text}"


@pytest.mark.parametrize("operation", ["enroll", "replace", "add_recordings", "reenroll"])
def test_failed_write_raises_sayso_error_and_changes_no_file(audio_verifier, operation):
    verifier = Verifier(NEW_BUNDLE, audio_verifier.store)
    verifier.enroll("d", ENROLLMENT_PATHS, "open")
    operations = {
        "enroll": lambda: verifier.enroll("e", ENROLLMENT_PATHS, "open"),
        "replace": lambda: verifier.enroll("d", ENROLLMENT_PATHS[:1], "open", replace=True),
        "add_recordings": lambda: verifier.add_recordings("d", ENROLLMENT_PATHS[:1]),
        "reenroll": verifier.reenroll,
    }

    def read_files():
        return {path: path.read_bytes() for path in verifier.store.folder.rglob("*") if path.is_file()}

    expected_files, limits = read_files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(SaysoError, match=rf"{verifier.store.folder}/users/.*\.model: File too large"):
            operations[operation]()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_files() == expected_files


def test_remove_reports_full_disk_with_path(audio_verifier, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "unlink", raise_disk_full)
    with pytest.raises(SaysoError, match=f"{audio_verifier.store.folder}: the disk is full"):
        audio_verifier.store.remove("a")
    assert len(audio_verifier.store.users()) == 3


def test_add_recordings_matches_enrollment_with_all_recordings(tmp_path):
    flags = ["--bundle", NEW_BUNDLE, "--store", tmp_path / "store", "--user", "a"]
    run_cli("enroll", *flags, "--keep-audio", "--phrase", "open", ENROLLMENT_PATHS[0])
    assert "from 2 recordings" in run_cli("add", *flags, ENROLLMENT_PATHS[1]).stderr
    verifier = Verifier(NEW_BUNDLE, tmp_path / "store")
    assert compute_score(verifier) == compute_reference_score(NEW_BUNDLE, ENROLLMENT_PATHS, tmp_path)
    with pytest.raises(SaysoError, match="recording 3"):
        verifier.add_recordings("a", [np.zeros(8000)], rate=8000)
    assert len(verifier.store.read_audio("a").recordings) == 2


def test_audio_is_stored_at_native_rate_without_changing_scores(tmp_path):
    wideband_paths = [tmp_path / f"{index}.wav" for index in range(2)]
    for source_path, path in zip(ENROLLMENT_PATHS, wideband_paths):
        soundfile.write(path, read_audio(source_path, 44100).samples, 44100)
    verifier = Verifier(Bundle.open(NEW_BUNDLE), Store(tmp_path / "store", keep_audio=True))
    verifier.enroll("a", wideband_paths, "open")
    samples, rate = verifier.store.read_audio("a").recordings[0]
    assert rate == 44100 and np.array_equal(samples, soundfile.read(wideband_paths[0])[0])
    assert compute_score(verifier) == compute_reference_score(NEW_BUNDLE, wideband_paths, tmp_path)
