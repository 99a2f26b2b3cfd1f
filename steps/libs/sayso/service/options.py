"""The options of `sayso serve`. This module does not depend on the `serve` extra."""

import os
import re
from argparse import Namespace
from dataclasses import dataclass, field, fields
from importlib.util import find_spec
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.resources import format_install_command
from sayso.core.script import Parser, parse_positive_int

TOKEN_VARIABLE = "SAYSO_TOKEN"
TOKEN_PATTERN = re.compile(r"[!-~]{16,512}")
_SERVE_PACKAGES = {"fastapi": "fastapi", "uvicorn": "uvicorn", "python_multipart": "python-multipart"}


@dataclass(frozen=True)
class ServiceOptions:
    bundle: str
    store: str
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)  # if None, `serve` uses the store's generated token
    certificate: Path | None = None
    key: Path | None = None
    nj: int | None = None
    keep_audio: bool | None = None
    false_accept_rate: float | None = None
    threshold: float | None = None
    max_failures: int = 5
    max_unidentified: int = 5
    lockout_seconds: int = 900
    prompt_seconds: int = 60
    max_megabytes: int = 16
    read_timeout_seconds: int = 5

    def __post_init__(self) -> None:
        if self.token is not None and not TOKEN_PATTERN.fullmatch(self.token):
            raise SaysoError(
                f"The token (--token-file or ${TOKEN_VARIABLE}) must be 16 to 512 printable ASCII characters without "
                f"spaces, got {len(self.token)} characters. Generate one with `openssl rand -hex 24`."
            )
        if not 0 <= self.port <= 65535:
            raise SaysoError(f"--port must be in the range 1 to 65535, or 0 for any free port, got {self.port}.")
        if self.prompt_seconds > self.lockout_seconds:
            raise SaysoError(
                f"--prompt-seconds must be <= --lockout-seconds ({self.lockout_seconds}), got {self.prompt_seconds}. "
                "Decrease it, so that a prompt counts as an attempt for as long as it is valid."
            )
        if self.key and not self.certificate:
            raise SaysoError(f"--key {self.key} requires a certificate. Pass --certificate.")

    @classmethod
    def from_args(cls, args: Namespace) -> ServiceOptions:
        token = os.environ.get(TOKEN_VARIABLE) or None
        if args.token_file:
            token = args.token_file.read_text(encoding="utf-8-sig", errors="replace").strip()
        return cls(
            **{option.name: getattr(args, option.name) for option in fields(cls) if option.name in args}, token=token
        )


def add_service_options(command: Parser) -> None:
    """Add the service's options to `command`. There is no token argument, since other accounts could read it."""
    command.add_argument("--host", default=ServiceOptions.host, help="the address to listen on (default: %(default)s)")
    command.add_argument("--port", type=int, default=ServiceOptions.port, metavar="N", help="(default: %(default)s)")
    command.add_argument(
        "--token-file",
        type=Path,
        metavar="FILE",
        help=f"a file with the token (default: ${TOKEN_VARIABLE}, or a generated one)",
    )
    command.add_argument("--certificate", type=Path, metavar="PEM", help="serve HTTPS, required for remote microphones")
    command.add_argument("--key", type=Path, metavar="PEM", help="the certificate's private key")
    command.add_argument("--nj", type=parse_positive_int, metavar="N", help="worker processes (default: all cores)")
    command.add_switch("--keep-audio", "store each enrollment's recordings too, for `sayso reenroll`")
    command.set_defaults(keep_audio=None)  # a replaced user retains the previous setting
    for flag, field_name, description in (
        ("--max-failures", "max_failures", "failed attempts that lock a user out"),
        ("--max-unidentified", "max_unidentified", "failed identifications that lock out identification"),
        ("--lockout-seconds", "lockout_seconds", "time until a failed attempt expires"),
        ("--prompt-seconds", "prompt_seconds", "time until a prompt expires"),
        ("--max-megabytes", "max_megabytes", "maximum request size"),
        ("--patience-seconds", "read_timeout_seconds", "read timeout of a request"),
    ):
        default = getattr(ServiceOptions, field_name)
        help_text = f"{description} (default: {default})"
        command.add_argument(
            flag, dest=field_name, type=parse_positive_int, default=default, metavar="N", help=help_text
        )


def require_serve_extra() -> None:
    if missing_packages := [package for module, package in _SERVE_PACKAGES.items() if find_spec(module) is None]:
        raise SaysoError(
            f"`sayso serve` needs the `serve` extra ({missing_packages[0]} is not installed). "
            f"Install it: {format_install_command(*_SERVE_PACKAGES.values())}"
        )
