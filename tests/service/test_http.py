import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from urllib.parse import urlencode

import psutil
import pytest

from benchmarks.service_client import FORM_HEADERS, ServiceClient, start_service_process
from sayso import Store, Verifier, pretrained
from sayso.io.audio import read_audio
from support.deployment import run_cli
from support.media import encode_media
from support.service import (
    BUNDLE_DIRECTORY,
    ENROLLMENT_AUDIO_PATHS,
    IMPOSTOR_AUDIO_PATH,
    PHRASE,
    TARGET_AUDIO_PATH,
    TOKEN,
    enroll_test_user,
    start_test_service,
)

AUTHORIZATION_HEADERS = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def client(tmp_path):
    with start_test_service(
        tmp_path, threshold=2, max_failures=3, max_megabytes=1, read_timeout_seconds=1
    ) as service_client:
        yield enroll_test_user(service_client)


def request_verification(client, recording, user="ada"):
    response = client.post("/verify", user=user, recording=recording)
    return response.body["accepted"] if response.status == 200 else response.status


def request_identification(client, recording):
    response = client.post("/identify", recording=recording)
    return response.body["user"] if response.status == 200 else response.status


def test_service_enrolls_verifies_identifies_and_removes_user(client, tmp_path):
    user = "../李 & <b>?#"
    enroll_test_user(client, user)
    assert client.post("/enroll", user=user, phrase=PHRASE, recordings=ENROLLMENT_AUDIO_PATHS).status == 409
    enroll_test_user(client, user, replace="true")
    assert client.get("/users").body[0] == {"user": user, "prompted": False, "usable": True, "audio_kept": False}
    for recording in (TARGET_AUDIO_PATH, IMPOSTOR_AUDIO_PATH):
        expected = Verifier(BUNDLE_DIRECTORY, tmp_path).verify(user, recording, threshold=2)
        assert client.post("/verify", user=user, recording=recording).body == asdict(expected)
    assert [client.send_request("DELETE", f"/users?{urlencode({'user': user})}").status for _ in range(2)] == [204, 404]
    assert request_verification(client, TARGET_AUDIO_PATH, user) == 404
    assert [request_identification(client, path) for path in (TARGET_AUDIO_PATH, IMPOSTOR_AUDIO_PATH)] == ["ada", None]


def test_service_enrolls_without_transcript_on_pretrained_bundle(tmp_path):
    with start_test_service(tmp_path / "store", pretrained(tmp_path / "bundle").folder) as client:
        assert client.get("/bundle").body == {
            "passphrase": "learned",
            "prompts": False,
            "words": [],
            "keeps_audio": False,
        }
        assert client.post("/enroll", user="ada", recordings=ENROLLMENT_AUDIO_PATHS).body["prompted"] is False
        assert [
            request_verification(client, TARGET_AUDIO_PATH),
            request_verification(client, IMPOSTOR_AUDIO_PATH),
            request_identification(client, TARGET_AUDIO_PATH),
        ] == [True, False, "ada"]


@pytest.mark.parametrize(("container", "codec"), [("webm", "libopus"), ("ogg", "libopus"), ("mp4", "aac")])
def test_verify_accepts_browser_audio_formats(client, container, codec):
    recording = encode_media(
        read_audio(TARGET_AUDIO_PATH, 48000).samples, 48000, container, codec, is_piped=container != "mp4"
    )
    assert request_verification(client, recording) is True


def test_invalid_input_returns_422_without_paths_audio_or_counted_attempt(client, tmp_path):
    for path, fields, expected_text in [
        # A text field is never interpreted as a path.
        ("/verify", {"user": "ada", "recording": str(TARGET_AUDIO_PATH)}, "`recording`"),
        *[("/verify", {"user": "ada", "recording": b"RIFF private sound"}, "The recording")] * 3,
        ("/verify", {"user": b"private sound", "recording": TARGET_AUDIO_PATH}, "`user`"),
        ("/verify", {"user": "a\nb", "recording": TARGET_AUDIO_PATH}, "control character"),
        ("/enroll", {"user": "bob", "phrase": PHRASE, "recordings": [TARGET_AUDIO_PATH, b""]}, "recording 2"),
        ("/enroll", {"user": "bob", "texts": [PHRASE], "recordings": TARGET_AUDIO_PATH}, "bundle: this bundle cannot"),
        ("/words", {"text": "xyzzy"}, "not in the lexicon"),
        ("/prompt", {"user": "ada"}, "not enrolled for prompts"),
    ]:
        status, body, _ = client.post(path, **fields)
        assert status == 422 and expected_text in body["detail"], body
        assert not any(secret in str(body) for secret in ("private sound", str(BUNDLE_DIRECTORY), str(tmp_path)))
    assert request_verification(client, TARGET_AUDIO_PATH) is True


def test_identify_reports_locked_out_user_as_no_match(client):
    assert [request_verification(client, path) for path in [IMPOSTOR_AUDIO_PATH] * 3 + [TARGET_AUDIO_PATH]] == [
        False
    ] * 3 + [429]
    assert 890 < int(client.post("/verify", user="ada", recording=TARGET_AUDIO_PATH).headers["Retry-After"]) <= 900
    target_body, impostor_body = (
        client.post("/identify", recording=path).body for path in (TARGET_AUDIO_PATH, IMPOSTOR_AUDIO_PATH)
    )
    assert target_body == impostor_body and target_body["user"] is None


def test_failed_identifications_count_toward_user_lockout(client):
    assert [
        request_identification(client, path) for path in (IMPOSTOR_AUDIO_PATH, TARGET_AUDIO_PATH, IMPOSTOR_AUDIO_PATH)
    ] == [
        None,
        "ada",
        None,
    ]
    assert [request_verification(client, path) for path in (IMPOSTOR_AUDIO_PATH, TARGET_AUDIO_PATH)] == [False, 429]


def test_service_rejects_cross_origin_requests(client):
    service_host = f"127.0.0.1:{client.port}"
    for headers in [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]:
        assert client.get("/users", headers).status == 403, headers
        assert client.send_request("DELETE", "/users?user=ada", None, headers).status == 403, headers
        assert (
            client.post("/enroll", headers, user="eve", phrase=PHRASE, recordings=ENROLLMENT_AUDIO_PATHS).status == 403
        ), headers
    for headers in [
        {"Origin": f"http://{service_host}", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost:80"},
        {"Host": "[::1]"},
    ]:
        assert [user["user"] for user in client.get("/users", headers).body] == ["ada"]
    page = client.get("/", {"Sec-Fetch-Site": "cross-site"})  # links are allowed, but framing is not
    assert page.status == 200 and "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_documented_routes_require_token_except_health(tmp_path):
    with start_test_service(tmp_path, keep_audio=True) as client:
        paths = ServiceClient(client.port).get("/openapi.json").body["paths"]
        assert {"/enroll", "/prompt", "/verify", "/identify", "/users", "/health"} <= set(paths)
        assert paths.pop("/health") and ServiceClient(client.port).get("/health").body == {"status": "ok"}
        for path, method in [(route, verb) for route, verbs in paths.items() for verb in verbs]:
            assert paths[path][method]["security"]
            for authorization in (
                "",
                "Bearer",
                f"Bearer {TOKEN[:-1]}",
                f"Bearer {TOKEN}x",
                f"Basic {TOKEN}",
                "Bearer é",
            ):
                assert client.send_request(method.upper(), path, None, {"Authorization": authorization}).status == 401
        enroll_test_user(
            client, headers=AUTHORIZATION_HEADERS | {"Host": "voice.example", "Origin": "https://voice.example"}
        )
        assert [client.get(path, AUTHORIZATION_HEADERS).status for path in ("/users", "/docs", "/redoc")] == [
            200,
            404,
            404,
        ]
    assert len(Store(tmp_path).read_audio("ada").recordings) == len(ENROLLMENT_AUDIO_PATHS)


def test_oversized_upload_returns_413_with_or_without_content_length(client):
    assert client.send_request("POST", "/verify", None, FORM_HEADERS | {"Content-Length": str(10**10)}).status == 413
    assert client.send_request("POST", "/verify", iter([bytes(100_000)] * 11), FORM_HEADERS).status == 413


def test_slow_requests_time_out_without_blocking_others(client):
    request_head = b"POST /verify HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n"
    request_head += f"Authorization: Bearer {TOKEN}\r\n".encode()
    idle_socket, partial_header_socket, slow_body_socket = (
        socket.create_connection(("127.0.0.1", client.port), timeout=20) for _ in range(3)
    )
    with idle_socket, partial_header_socket, slow_body_socket:
        partial_header_socket.sendall(request_head)
        slow_body_socket.sendall(request_head + b"\r\n")
        assert request_verification(client, TARGET_AUDIO_PATH) is True
        slow_body_socket.settimeout(0.2)
        for _ in range(100):  # each stall is shorter than read_timeout_seconds
            try:
                response = slow_body_socket.recv(99)
                break
            except TimeoutError:
                slow_body_socket.sendall(b"-")
        assert response.startswith(b"HTTP/1.1 408") and idle_socket.recv(99) == partial_header_socket.recv(99) == b""


def test_failure_limit_persists_across_workers_servers_and_restart(tmp_path):
    flags, headers = ("--nj", 2, "--threshold", 2), AUTHORIZATION_HEADERS
    with (
        start_service_process(BUNDLE_DIRECTORY, tmp_path, *flags, env={"SAYSO_TOKEN": TOKEN}) as (
            first_client,
            process,
        ),
        start_test_service(tmp_path, threshold=2) as second_client,
        ThreadPoolExecutor(16) as pool,
    ):

        def verify_concurrently(recording):
            responses = pool.map(
                lambda client: client.post("/verify", headers, user="ada", recording=recording),
                [first_client, second_client] * 8,
            )
            return Counter(response.body.get("accepted", response.status) for response in responses)

        enroll_test_user(second_client)
        assert verify_concurrently(TARGET_AUDIO_PATH) == {True: 16} and verify_concurrently(IMPOSTOR_AUDIO_PATH) == {
            False: 5,
            429: 11,
        }
        assert (
            first_client.send_request(
                "POST", "/verify", b"--" + TARGET_AUDIO_PATH.read_bytes(), FORM_HEADERS | AUTHORIZATION_HEADERS
            ).status
            == 400
        )
        workers = psutil.Process(process.pid).children()
        process.kill()
        # The pipe reaches EOF once the workers have exited. Nothing was logged.
        assert len(workers) == 2 and process.stdout.read() == ""
    with start_test_service(tmp_path, threshold=3) as restarted_client:
        assert request_verification(restarted_client, TARGET_AUDIO_PATH) == 429


@pytest.mark.parametrize(("is_worker_killed", "expected_status"), [(False, 0), (True, 2)])
def test_serve_exits_0_on_sigterm_and_2_on_worker_death(tmp_path, is_worker_killed, expected_status):
    with start_service_process(BUNDLE_DIRECTORY, tmp_path, "--nj", 2) as (client, process):
        assert client.get("/users").body == []
        psutil.Process(process.pid).children()[0].kill() if is_worker_killed else process.terminate()
        output = process.stdout.read()
        assert (
            process.wait() == expected_status
            and "Traceback" not in output
            and ("worker process died" in output) == is_worker_killed
        )


def test_serve_rejects_invalid_configuration_at_startup(tmp_path, monkeypatch):
    def capture_startup_error(*flags):
        return run_cli(
            "serve", "--bundle", BUNDLE_DIRECTORY, "--store", tmp_path / "store", "--nj", 1, *flags, expected_status=2
        ).stderr

    monkeypatch.delenv("SAYSO_TOKEN", raising=False)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (short_token_path := tmp_path / "token").write_text("guessable\n")
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        monkeypatch.setattr(
            socket, "create_server", lambda *_, **__: bound_socket.bind(bound_socket.getsockname())
        )  # binds nothing
        assert "another --port" in capture_startup_error()
        assert "16 to 512" in capture_startup_error("--token-file", short_token_path)
        assert "PEM certificate" in capture_startup_error("--certificate", short_token_path)
        assert "too small to estimate" in capture_startup_error("--false-accept-rate", 1e-9)
    monkeypatch.setattr("sayso.service.options.find_spec", lambda _: None)
    assert "pip install fastapi" in capture_startup_error()
