"""The exception for a request that fails with an HTTP error status."""

from dataclasses import dataclass


@dataclass
class HttpError(Exception):
    status_code: int
    detail: str
    retry_after_seconds: int | None = None

    def __post_init__(self) -> None:
        # Unpickling rebuilds the exception from `args` when a worker returns it.
        self.args = (self.status_code, self.detail, self.retry_after_seconds)

    @property
    def headers(self) -> dict[str, str]:
        if self.retry_after_seconds is not None:
            return {"Retry-After": str(self.retry_after_seconds)}
        return {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}.get(self.status_code, {})
