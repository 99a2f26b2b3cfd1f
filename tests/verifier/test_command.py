import json
import os
import subprocess
import sys

import pytest

from sayso import Verifier
from support.deployment import run_cli
from support.runs import REPOSITORY_ROOT


@pytest.fixture
def flags(bundle, speakers, tmp_path):
    """Enroll a user, and return the flags that `sayso verify` needs for that user."""
    user, flags = speakers.users[0], ["--bundle", bundle.folder, "--store", tmp_path / "store", "--user", "../Zoë M"]
    run_cli("enroll", *flags, "--phrase", speakers.get_phrase(user), *speakers.get_enrollment_paths(user))
    return flags


def test_verify_exit_status_matches_decision(flags, speakers, tmp_path):
    target_path = speakers.get_enrollment_paths(speakers.users[0])[0]
    wrong_phrase_path = speakers.get_test_paths(speakers.users[0], "TW")[0]
    assert run_cli("verify", *flags, target_path).stdout.startswith("accepted (score")
    verdict = json.loads(run_cli("verify", *flags, "--json", wrong_phrase_path, expected_status=1).stdout)
    assert (verdict["accepted"], verdict["reason"]) == (False, "phrase") and verdict["score"] < verdict["threshold"]
    assert (
        json.loads(run_cli("verify", *flags, "--json", "--threshold", -50, wrong_phrase_path).stdout)["threshold"]
        == -50
    )
    assert "not enrolled" in run_cli("verify", *flags[:-1], "nobody", target_path, expected_status=2).stderr
    assert "missing.wav" in run_cli("verify", *flags, tmp_path / "missing.wav", expected_status=2).stderr
    assert (
        "Did you mean --threshold" in run_cli("verify", *flags, "--treshold", 1, target_path, expected_status=2).stderr
    )


def test_verify_exits_2_on_uncaught_exception(flags, monkeypatch):
    monkeypatch.setattr(Verifier, "verify", lambda *args, **options: 1 / 0)
    monkeypatch.setattr(sys, "excepthook", lambda exception_type, *_: print(exception_type.__name__, file=sys.stderr))
    assert "ZeroDivisionError" in run_cli("verify", *flags, "any.wav", expected_status=2).stderr


def test_verify_does_not_execute_file_name(flags, tmp_path):
    run_cli("verify", *flags, f"touch {tmp_path / 'ran'} |", expected_status=2)
    assert not (tmp_path / "ran").exists()


def test_commands_list_replace_and_remove_user(flags, speakers, bundle):
    store_flags, other_user = flags[2:4], speakers.users[-1]
    enroll_arguments = [
        "enroll",
        *flags,
        "--phrase",
        speakers.get_phrase(other_user),
        *speakers.get_enrollment_paths(other_user),
    ]
    assert "--replace" in run_cli(*enroll_arguments, expected_status=2).stderr
    run_cli(*enroll_arguments, "--replace")
    assert run_cli("list", *store_flags).stdout == "../Zoë M\n"
    records = json.loads(run_cli("list", *store_flags, "--json").stdout)
    assert records == [{"user": "../Zoë M", "bundle": bundle.identity}]
    assert (
        run_cli("list", *store_flags, "--show-passphrases").stdout == f"../Zoë M\t{speakers.get_phrase(other_user)}\n"
    )
    records = json.loads(run_cli("list", *store_flags, "--json", "--show-passphrases").stdout)
    assert records == [{"user": "../Zoë M", "phrase": speakers.get_phrase(other_user), "bundle": bundle.identity}]
    run_cli("remove", *flags[2:])
    assert run_cli("list", *store_flags).stdout == ""
    assert "no such store" in run_cli("list", "--store", store_flags[1] / "typo", expected_status=2).stderr


def test_verify_does_not_import_slow_libraries(flags, speakers):
    path = speakers.get_enrollment_paths(speakers.users[0])[0]
    command = [sys.executable, "-X", "importtime", "-m", "sayso", "verify", *flags, path]
    process = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": str(REPOSITORY_ROOT / "steps/libs")}, capture_output=True, text=True
    )
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and "numpy" in imported_modules
    assert not imported_modules & {
        "sklearn",
        "matplotlib",
        "jinja2",
        "scipy.signal",
        "scipy.optimize",
        "scipy.stats",
        "dask",
    }
