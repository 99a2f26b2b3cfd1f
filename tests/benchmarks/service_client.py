"""A launcher of `sayso serve` on a free loopback port, and an HTTP client that uses only the standard library."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

BOUNDARY = "0b5e1f6c9a7d4e38"
FORM_HEADERS = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}


class HttpResponse(NamedTuple):
    status: int
    body: Any
    headers: Any


def encode_multipart_form(**fields):
    """Return `fields` as a multipart body.

    A str is a text field, bytes or a Path is a file, and a list repeats its field.
    """
    chunks = []
    for name, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            content = value.read_bytes() if isinstance(value, Path) else value
            filename_parameter = '; filename="upload"' * isinstance(content, bytes)
            header = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="{name}"{filename_parameter}\r\n\r\n'
            chunks += [header.encode(), content if filename_parameter else content.encode(), b"\r\n"]
    return b"".join([*chunks, f"--{BOUNDARY}--\r\n".encode()])


class ServiceClient:
    def __init__(self, port, token=None):
        self.port, self.token = port, token
        self.default_headers = {"Authorization": f"Bearer {token}"} if token else {}

    def open_connection(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=60))

    def send_request(self, method, path, body=None, headers=()):
        with self.open_connection() as connection:
            return perform_request(connection, method, path, body, self.default_headers | dict(headers))

    def get(self, path, headers=()):
        return self.send_request("GET", path, None, headers)

    def post(self, path, headers=(), **fields):
        return self.send_request("POST", path, encode_multipart_form(**fields), FORM_HEADERS | dict(headers))


def perform_request(connection, method, path, body, headers):
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    content, is_json = response.read(), response.headers.get_content_subtype() == "json"
    return HttpResponse(response.status, json.loads(content) if is_json and content else content, response.headers)


@contextmanager
def start_service_process(bundle, store, *flags, env=()):
    """Start `sayso serve`, and yield (client, process). `process.stdout` has the log after the first line."""
    command = [sys.executable, "-m", "sayso", "serve", "--bundle", bundle, "--store", store, "--port", 0, *flags]
    environment = {**os.environ, "SAYSO_TOKEN": "", **dict(env)}
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            url_match = re.match(
                r"Serving on https?://127\.0\.0\.1:(\d+)/(?:#token=(\S+))? ", line := process.stdout.readline()
            )
            assert url_match, line
            yield ServiceClient(int(url_match[1]), url_match[2] or environment["SAYSO_TOKEN"]), process
        finally:
            process.terminate()
