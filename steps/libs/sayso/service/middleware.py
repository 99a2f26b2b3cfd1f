"""ASGI middleware that validates each request's token, origin, size and upload rate."""

import asyncio
import hmac
import time
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.service.http_error import HttpError
from sayso.service.options import ServiceOptions

MIN_BYTES_PER_SECOND = 32_000  # minimum mean upload rate, after a grace period of read_timeout_seconds
MAX_CONCURRENT_REQUESTS = 64  # each request is buffered in memory
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class RequestValidationMiddleware:
    """Validates requests to `app`. `public_paths` skip the token and origin checks, and must expose no user data."""

    def __init__(self, app: ASGIApp, options: ServiceOptions, token: str, public_paths: Collection[str]) -> None:
        self._app, self._options, self._public_paths, self._token = app, options, public_paths, token.encode()
        self._active_request_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        try:
            if scope["method"] in ("GET", "HEAD") and scope["path"] in self._public_paths:
                return await self._app(scope, receive, send_with_headers)
            self._check_token(headers)
            self._check_origin(headers)
            self._check_size(int(headers.get("content-length", 0)))
            await self._forward_request(scope, receive, send_with_headers)
        except HttpError as error:
            await make_error_response(error)(scope, receive, send_with_headers)

    def _check_origin(self, headers: Headers) -> None:
        """Reject cross-site browser requests, to which a proxy may have added the token."""
        allowed_origins = [
            f"{scheme}://{headers.get('host')}" for scheme in ("http", "https")
        ]  # a proxy may terminate TLS
        if headers.get("origin", allowed_origins[0]) not in allowed_origins or headers.get("sec-fetch-site") in (
            "same-site",
            "cross-site",
        ):
            raise HttpError(403, "Origin or Sec-Fetch-Site indicates a cross-origin request. Use the same origin.")

    def _check_token(self, headers: Headers) -> None:
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(credentials.strip().encode(), self._token):
            raise HttpError(401, "The token is missing or invalid. Send it as `Authorization: Bearer TOKEN`.")

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._options.max_megabytes * 1_000_000:
            raise HttpError(
                413,
                f"The request exceeds {self._options.max_megabytes} MB (--max-megabytes). Send shorter recordings.",
            )

    async def _forward_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._active_request_count >= MAX_CONCURRENT_REQUESTS:
            detail = f"The limit of {MAX_CONCURRENT_REQUESTS} concurrent requests was reached. Retry in 1 s."
            raise HttpError(503, detail, retry_after_seconds=1)
        self._active_request_count += 1
        try:
            pending_messages = [await self._read_request_body(receive)]

            async def receive_buffered() -> Message:
                return pending_messages.pop() if pending_messages else await receive()

            await self._app(scope, receive_buffered, send)
        finally:
            self._active_request_count -= 1

    async def _read_request_body(self, receive: Receive) -> Message:
        """Return the complete request body as one ASGI message, so that a slow client never blocks a worker."""
        body, start_time, timeout_seconds = bytearray(), time.monotonic(), self._options.read_timeout_seconds
        while True:
            slack_seconds = start_time + len(body) / MIN_BYTES_PER_SECOND - time.monotonic()
            try:
                message = await asyncio.wait_for(receive(), timeout_seconds + min(slack_seconds, 0))
            except TimeoutError:
                raise HttpError(
                    408,
                    f"The upload timed out after {len(body):,} bytes (--patience-seconds is {timeout_seconds}). "
                    "Retry on a faster connection.",
                ) from None
            if message["type"] == "http.disconnect":
                raise HttpError(400, f"The client disconnected after {len(body):,} bytes of the request body.")
            body += message.get("body", b"")
            self._check_size(len(body))
            if not message.get("more_body"):
                return {"type": "http.request", "body": bytes(body)}


def make_error_response(error: HttpError) -> JSONResponse:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
