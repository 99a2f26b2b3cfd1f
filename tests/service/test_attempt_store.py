import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso import SaysoError
from sayso.service.attempt_store import ATTEMPT_DATABASE_FILE, IDENTIFICATION_USER_ID, AttemptStore
from sayso.service.http_error import HttpError
from sayso.service.options import ServiceOptions

OPTIONS = ServiceOptions("", "", max_failures=3, max_unidentified=4, lockout_seconds=900, prompt_seconds=60)


@pytest.fixture
def clock():
    return [1000.0]


@pytest.fixture
def attempt_store(tmp_path, clock):
    return AttemptStore(tmp_path, OPTIONS, lambda: clock[0])


def capture_http_error(function, *arguments):
    with pytest.raises(HttpError) as error_info:
        function(*arguments)
    return error_info.value.status_code, error_info.value.retry_after_seconds


def test_failure_counts_against_one_user_until_expiry(attempt_store, clock):
    for clock[0] in (1000, 1100, 1200):
        attempt_store.record_failure(attempt_store.begin_attempt("ada"))
    assert capture_http_error(attempt_store.begin_attempt, "ada") == (429, 700) and not attempt_store.is_locked_out(
        "bob"
    )
    clock[0] = 1900
    attempt_store.record_failure(attempt_store.begin_attempt("ada"))
    assert capture_http_error(attempt_store.begin_attempt, "ada") == (429, 100)


def test_record_success_clears_failures_but_not_attempts_in_progress(attempt_store):
    attempt_store.record_failure(attempt_store.begin_attempt("ada"))
    pending_attempt_id = attempt_store.begin_attempt("ada")
    attempt_store.record_success(attempt_store.begin_attempt("ada"), "ada")
    attempt_store.record_failure(pending_attempt_id)
    for _ in range(2):
        attempt_store.record_failure(attempt_store.begin_attempt("ada"))
    assert attempt_store.is_locked_out("ada")


def test_interrupted_attempt_counts_as_failure(attempt_store, clock):
    for _ in range(3):
        attempt_store.begin_attempt("ada")
    clock[0] += 30
    assert capture_http_error(attempt_store.begin_attempt, "ada") == (429, 870)


@pytest.mark.parametrize(("is_success", "expected_count"), [(False, 3), (True, 8)])
def test_concurrent_attempts_respect_limit_and_successes_wait(tmp_path, is_success, expected_count):
    def run_attempt(attempt_store):
        attempt_id = attempt_store.begin_attempt("ada")
        time.sleep(0.05)
        attempt_store.record_success(attempt_id, "ada") if is_success else attempt_store.record_failure(attempt_id)

    with ThreadPoolExecutor(8) as pool:
        futures = [
            pool.submit(run_attempt, attempt_store)
            for attempt_store in [AttemptStore(tmp_path, OPTIONS) for _ in range(8)]
        ]
    assert [future.exception().status_code for future in futures if future.exception()] == [429] * (8 - expected_count)


def test_consume_prompt_succeeds_once_for_its_user_before_expiry(attempt_store, clock, tmp_path):
    for prompt in ("one two", "two one"):
        attempt_store.begin_attempt("ada", prompt)
    assert (
        capture_http_error(attempt_store.consume_prompt, "bob", "one two")[0]
        == capture_http_error(attempt_store.consume_prompt, "ada", "one one")[0]
        == 410
    )
    clock[0] += 59
    AttemptStore(tmp_path, OPTIONS, lambda: clock[0]).consume_prompt("ada", "one two")
    assert capture_http_error(attempt_store.consume_prompt, "ada", "one two")[0] == 410
    clock[0] += 2
    assert capture_http_error(attempt_store.consume_prompt, "ada", "two one")[0] == 410


def test_issued_prompts_count_toward_failure_limit(attempt_store):
    for prompt in "abc":
        attempt_store.begin_attempt("ada", prompt)
    assert capture_http_error(attempt_store.begin_attempt, "ada", "d")[0] == 429


def test_failed_identifications_are_limited_and_count_fractionally_per_user(attempt_store):
    for _ in range(4):
        attempt_store.record_failure(attempt_store.begin_attempt(IDENTIFICATION_USER_ID), weight=1 / 2)
    assert capture_http_error(attempt_store.begin_attempt, IDENTIFICATION_USER_ID)[0] == 429
    attempt_store.record_failure(attempt_store.begin_attempt("ada"))
    assert capture_http_error(attempt_store.begin_attempt, "ada")[0] == 429 and not attempt_store.is_locked_out("bob")


def test_database_files_are_private_and_contain_no_user_id(attempt_store, tmp_path):
    attempt_store.begin_attempt("a name")
    assert {(path.stat().st_mode & 0o077, b"a name" in path.read_bytes()) for path in tmp_path.iterdir()} == {
        (0, False)
    }


def test_attempt_store_raises_on_damaged_database(tmp_path):
    (tmp_path / ATTEMPT_DATABASE_FILE).write_bytes(b"not a database" * 100)
    with pytest.raises(SaysoError, match="delete it"):
        AttemptStore(tmp_path, OPTIONS)
