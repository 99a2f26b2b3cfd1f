"""TLS sockets that are unaffected by the errors of other sockets in the same thread.

OpenSSL has one error queue per thread, which must be empty before each read or write. CPython does not clear it
(https://github.com/python/cpython/issues/148594). After a write to a closed connection, a read that would block on
any other connection therefore raises BrokenPipeError, and Dask closes that connection.
"""

import ssl
from contextlib import suppress
from typing import Any

_SCRATCH_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class IsolatedSocket(ssl.SSLSocket):
    """An SSLSocket that clears the error queue before I/O. `recv` and `recv_into` call `read`; `sendall`, `send`."""

    def read(self, *args: Any, **kwargs: Any) -> Any:
        _clear_error_queue()
        return super().read(*args, **kwargs)

    def send(self, *args: Any, **kwargs: Any) -> int:
        _clear_error_queue()
        return super().send(*args, **kwargs)


def isolate_tls_errors() -> None:
    """Make every TLS socket that this process creates from now on an IsolatedSocket."""
    ssl.SSLContext.sslsocket_class = IsolatedSocket


def dask_setup(server: object) -> None:
    """Isolate TLS errors in a Dask scheduler, worker or nanny. Dask calls this for `--preload sayso.recipe.tls`."""
    isolate_tls_errors()


def _clear_error_queue() -> None:
    """Call ERR_clear_error, which `ssl` does not expose but calls when it rejects a certificate."""
    with suppress(ssl.SSLError):
        _SCRATCH_CONTEXT.load_verify_locations(cadata=b"\0")
