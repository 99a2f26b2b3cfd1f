"""A failed TLS connection does not break the other connections of its thread."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Security

from sayso.recipe.tls import isolate_tls_errors


@pytest.fixture
def connect_pair(monkeypatch):
    """Return a function that returns both ends of a new TLS connection."""
    monkeypatch.setattr(ssl.SSLContext, "sslsocket_class", ssl.SSLSocket)
    isolate_tls_errors()
    security = Security.temporary()
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    client_context = security.get_connection_args("client")["ssl_context"]

    def create_connection():
        server_socket, client_socket = socket.socketpair()
        server = executor.submit(server_context.wrap_socket, server_socket, server_side=True)
        return stack.enter_context(client_context.wrap_socket(client_socket)), stack.enter_context(server.result())

    with ExitStack() as stack, ThreadPoolExecutor(1) as executor:
        yield create_connection


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (lambda connection: connection.recv(1), ssl.SSLWantReadError),
        (lambda connection: connection.recv_into(bytearray(1)), ssl.SSLWantReadError),
        (lambda connection: connection.sendall(bytes(1 << 24)), ssl.SSLWantWriteError),
    ],
    ids=["recv", "recv_into", "sendall"],
)
def test_broken_pipe_does_not_affect_other_connection(connect_pair, operation, expected):
    (_, open_socket), (closed_socket, broken_socket) = connect_pair(), connect_pair()
    open_socket.setblocking(False)
    closed_socket.close()
    with pytest.raises(OSError):
        broken_socket.send(b"x")
    with pytest.raises(expected):
        operation(open_socket)
