"""The HTTP server: one process handles connections and dispatches each request to an idle worker."""

import asyncio
import logging
import signal
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlencode

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from sayso.bundle.store import Store
from sayso.core.errors import SaysoError
from sayso.core.executors import start_workers
from sayso.service.app import make_app
from sayso.service.operations import VerificationService
from sayso.service.options import ServiceOptions
from sayso.service.token_file import load_or_generate_token
from sayso.verifier.warm_up import warm_up_verifier

SHUTDOWN_TIMEOUT_SECONDS = 10  # for requests in progress at shutdown
log = logging.getLogger("sayso")
_get_service = cache(VerificationService)


def run_service(options: ServiceOptions) -> None:
    """Serve requests until SIGINT or SIGTERM. Raise an error if a worker process dies."""
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs bytes of a malformed upload
    _get_service(options)  # fail at startup, and let forked workers share the bundle's memory
    token, url_fragment = options.token, ""
    if token is None:
        token = load_or_generate_token(Store(options.store))
        url_fragment = f"#{urlencode({'token': token})}"  # browsers do not send a fragment, so no proxy logs it
    warm_up_verifier()
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    with start_workers(options.nj) as workers, ThreadPoolExecutor(1) as fallback_executor:
        executor = workers.executor or fallback_executor
        # The workers fork here, before any thread or socket exists.
        executor.submit(_call_service, options, VerificationService.get_capabilities).result()
        with open_http_server(options, token, executor) as (address, thread):
            if not _is_loopback(options.host) and options.certificate is None:
                log.warning("Warning: without --certificate or an HTTPS proxy, the token and audio are unencrypted.")
            log.info("Serving on %s%s (Ctrl-C stops it).", address, url_fragment)
            while thread.is_alive() and not stop_event.is_set():
                thread.join(0.1)


@contextmanager
def open_http_server(options: ServiceOptions, token: str, executor: Executor) -> Iterator[tuple[str, threading.Thread]]:
    """Yield the server's URL and thread. The main thread remains available for signals and worker failures."""

    async def call_in_worker(*arguments: Any) -> Any:
        return await asyncio.shield(asyncio.wrap_future(executor.submit(_call_service, options, *arguments)))

    config = uvicorn.Config(
        make_app(options, token, call_in_worker),
        http=partial(_HeaderTimeoutProtocol, options.read_timeout_seconds),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,  # the log would contain user ids
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        ssl_certfile=options.certificate,
        ssl_keyfile=options.key,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise SaysoError(f"{options.certificate}: {error.strerror}. Pass a PEM certificate and its --key.") from None
    with _bind_socket(options) as listener:
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        host = f"[{options.host}]" if ":" in options.host else options.host
        address = f"{'https' if options.certificate else 'http'}://{host}:{listener.getsockname()[1]}/"
        thread.start()
        try:
            yield address, thread
        finally:
            server.should_exit = True
            thread.join()


def _call_service(options: ServiceOptions, method: Callable[..., Any], *arguments: object) -> Any:
    return _get_service(options).call_method(method, *arguments)


def _is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address, without resolving it."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _bind_socket(options: ServiceOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise SaysoError(f"{options.host}:{options.port}: {cause}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets that it creates
    return listener


class _HeaderTimeoutProtocol(H11Protocol):
    """Closes a connection whose request headers take longer than `timeout_seconds`. uvicorn has no such timeout."""

    def __init__(self, timeout_seconds: float, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._timeout_seconds = timeout_seconds

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_header_timer()

    def on_response_complete(self) -> None:
        self._start_header_timer()
        super().on_response_complete()

    def _start_header_timer(self) -> None:
        self.loop.call_later(self._timeout_seconds, self._close_if_idle, self.cycle)

    def _close_if_idle(self, previous_cycle: object) -> None:
        if self.cycle is previous_cycle:
            self.transport.close()
