"""The HTTP routes and their OpenAPI description. Each route delegates to a `VerificationService` method."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, File, Form, Query, Request, Response, Security, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer

from sayso import __version__
from sayso.decision.policy import Verdict
from sayso.service.http_error import HttpError
from sayso.service.middleware import RequestValidationMiddleware, make_error_response
from sayso.service.operations import BundleCapabilities, Enrolled, Identified, Prompt, VerificationService
from sayso.service.options import ServiceOptions

STATIC_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/microphone.js": ("microphone.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
NO_TELEMETRY: Any = dict.fromkeys(("auto_configure", "tracing", "metrics", "logs"), False)
type ServiceCaller = Callable[..., Awaitable[Any]]  # takes a VerificationService method and its arguments

# A user id may be any text, including "..", so it is never a path segment.
UserId = Annotated[str, Form(description="The user's id.")]
Recording = Annotated[UploadFile, File(description="WAV, FLAC, WebM, Ogg, MP4, MP3 or another supported format.")]


@dataclass(frozen=True)
class Problem:
    detail: str


def make_app(options: ServiceOptions, token: str, call_service: ServiceCaller) -> RequestValidationMiddleware:
    """Return the ASGI application, which requires `token` and runs each operation through `call_service`."""
    app = FastAPI(
        title="sayso",
        summary="Speaker verification.",
        version=__version__,
        docs_url=None,  # both built-in documentation pages load scripts from the internet
        redoc_url=None,
        telemetry=NO_TELEMETRY,
        generate_unique_id_function=lambda route: route.name,
        # Route names are the released operation ids.
        exception_handlers={HttpError: _handle_error, RequestValidationError: _handle_error},
    )

    @app.get("/health", name="health")
    async def get_health() -> dict[str, str]:
        """Return the service status. No token is required."""
        return {"status": "ok"}

    for path, (name, media_type) in STATIC_FILES.items():
        app.add_route(
            path, _make_file_handler(Path(__file__).with_name("page") / name, media_type), include_in_schema=False
        )
    security_dependencies = [Security(HTTPBearer(auto_error=False))]  # for OpenAPI; the middleware checks the token
    app.include_router(
        _make_verifier_router(call_service),
        dependencies=security_dependencies,
        responses=_describe_error_responses(401, 403, 422),
    )
    return RequestValidationMiddleware(app, options, token, public_paths={*STATIC_FILES, "/health", "/openapi.json"})


def _make_verifier_router(call_service: ServiceCaller) -> APIRouter:
    router = APIRouter()

    @router.get("/bundle", name="abilities")
    async def get_capabilities() -> BundleCapabilities:
        """Return the bundle's enrollment requirements, and whether it supports prompts."""
        return await call_service(VerificationService.get_capabilities)

    @router.post("/words", status_code=204)
    async def check_words(text: Annotated[str, Form()]) -> None:
        """Validate that the bundle's lexicon contains the words of `text`. Call it before recording them."""
        await call_service(VerificationService.check_words, text)

    @router.get("/users")
    async def list_users() -> list[Enrolled]:
        """Return all enrolled users."""
        return await call_service(VerificationService.list_users)

    @router.delete("/users", name="remove", status_code=204, responses=_describe_error_responses(404))
    async def remove_user(user: Annotated[str, Query(description="The user's id.")]) -> None:
        """Delete `user`, including any stored audio."""
        await call_service(VerificationService.remove_user, user)

    @router.post("/enroll", name="enroll", status_code=201, responses=_describe_error_responses(408, 409, 413))
    async def enroll_user(
        user: UserId,
        recordings: Annotated[list[UploadFile], File(description="Typically three audio files.")],
        phrase: Annotated[str | None, Form(description="The passphrase spoken in every recording.")] = None,
        texts: Annotated[
            list[str] | None, Form(description="One transcript per recording, for a prompted user.")
        ] = None,
        replace: Annotated[bool, Form(description="Overwrite an existing enrollment.")] = False,
    ) -> Enrolled:
        """Enroll `user`. If one of `recordings` is invalid, nothing is stored, and the error identifies it."""
        return await call_service(
            VerificationService.enroll_user,
            user,
            [await recording.read() for recording in recordings],
            phrase,
            texts or None,
            replace,
        )

    @router.post("/prompt", name="prompt", responses=_describe_error_responses(404, 429))
    async def issue_prompt(user: UserId) -> Prompt:
        """Issue a single-use prompt for `user`. It counts as a failed attempt until it is verified successfully."""
        return await call_service(VerificationService.issue_prompt, user)

    @router.post("/verify", name="verify", responses=_describe_error_responses(404, 408, 410, 413, 429))
    async def verify_user(
        user: UserId,
        recording: Recording,
        prompt: Annotated[str | None, Form(description="For a prompted user, exactly as it was issued.")] = None,
    ) -> Verdict:
        """Verify `recording` against `user`. A rejection also has status 200, so check `accepted`."""
        return await call_service(VerificationService.verify_user, user, await recording.read(), prompt)

    @router.post("/identify", name="identify", responses=_describe_error_responses(408, 413, 429))
    async def identify_user(recording: Recording) -> Identified:
        """Identify the user in `recording`, if any. Prompted and locked-out users are never returned."""
        return await call_service(VerificationService.identify_user, await recording.read())

    return router


def _describe_error_responses(*status_codes: int) -> dict[int | str, dict[str, Any]]:
    return {status_code: {"model": Problem} for status_code in status_codes}


def _make_file_handler(path: Path, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = path.read_bytes()

    async def serve_file(_: Request) -> Response:
        return Response(content, media_type=media_type)

    return serve_file


async def _handle_error(_: Request, error: Any) -> Response:
    """Return the JSON response for `error`. FastAPI's default would echo invalid input, which may be audio."""
    if isinstance(error, RequestValidationError):
        messages = dict.fromkeys(
            f"`{field_error['loc'][:2][-1]}`: {field_error['msg']}." for field_error in error.errors()
        )
        error = HttpError(422, " ".join([*messages, "Send a multipart form, as /openapi.json describes."]))
    return make_error_response(error)
