from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.service_client import ServiceClient, start_service_process
from sayso import Store
from sayso.service.token_file import load_or_generate_token
from support.service import (
    BUNDLE_DIRECTORY,
    ENROLLMENT_AUDIO_PATHS,
    PHRASE,
    TOKEN,
    enroll_test_user,
    start_test_service,
)


def test_serve_generates_private_token_and_prints_it(tmp_path):
    with start_service_process(BUNDLE_DIRECTORY, tmp_path, "--nj", 1) as (client, _):
        assert client.get("/users").body == [] and ServiceClient(client.port).get("/users").status == 401
    token_path = tmp_path / "users/service.token"
    assert token_path.read_text() == f"{client.token}\n" and token_path.stat().st_mode & 0o777 == 0o600
    assert load_or_generate_token(Store(tmp_path)) == client.token != load_or_generate_token(Store(tmp_path / "other"))


def test_serve_neither_prints_nor_saves_given_token(tmp_path):
    (token_path := tmp_path / "token").write_text(f"{TOKEN}\n")
    flags = ("--nj", 1, "--token-file", token_path)
    with start_service_process(BUNDLE_DIRECTORY, tmp_path / "store", *flags) as (client, process):
        assert not client.token and ServiceClient(client.port, TOKEN).get("/users").status == 200
        process.terminate()
        assert TOKEN not in process.stdout.read()
    assert not (tmp_path / "store/users/service.token").exists()


def test_concurrent_services_get_same_token(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(load_or_generate_token, [Store(tmp_path)] * 8))) == 1


@pytest.mark.parametrize(("content", "mode"), [("", 0o600), ("short", 0o600), (TOKEN, 0o644)])
def test_invalid_or_readable_token_file_is_regenerated(tmp_path, content, mode):
    (token_path := Store(tmp_path).ensure_users_directory() / "service.token").write_text(content)
    token_path.chmod(mode)
    assert len(load_or_generate_token(Store(tmp_path))) == 48 and token_path.stat().st_mode & 0o777 == 0o600


def test_request_without_token_gets_401_for_any_host(tmp_path):
    with start_test_service(tmp_path) as client:
        anonymous_client = ServiceClient(enroll_test_user(client).port)
        for host in (f"127.0.0.1:{client.port}", "localhost", "[::1]", "voice.example", ""):
            for headers in ({"Host": host}, {"Host": host, "Origin": "https://other.example"}):
                assert anonymous_client.get("/users", headers).status == 401
                fields = {"user": "ada", "phrase": PHRASE, "recordings": ENROLLMENT_AUDIO_PATHS[0], "replace": "true"}
                assert anonymous_client.post("/enroll", headers, **fields).status == 401
            assert client.get("/users", {"Host": host}).status == 200
