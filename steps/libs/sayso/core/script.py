"""The argument parser and the exit handling that all scripts use."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from sayso.core.errors import SaysoError, describe_os_error


class Parser(argparse.ArgumentParser):
    """An argument parser that rejects abbreviations and suggests the closest match for an unknown flag."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "allow_abbrev": False})
        self._arguments: list[str] = []

    def add_switch(self, flag: str, help: str, default: bool = False) -> None:
        """Add the boolean option `flag`, accepted as --flag or, as in Kaldi, as --flag=true or --flag=false."""
        destination = flag.lstrip("-").replace("-", "_")
        self.add_argument(flag, action="store_true", default=default, help=help)
        for value in (True, False):
            explicit_flag = f"{flag}={str(value).lower()}"
            self.add_argument(
                explicit_flag, dest=destination, action="store_const", const=value, help=argparse.SUPPRESS
            )

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._arguments = [str(arg) for arg in (sys.argv[1:] if args is None else args)]
        return super().parse_known_args(self._arguments, namespace)

    def error(self, message: str) -> NoReturn:
        # argparse parses the value of an unknown flag as a positional, so `message` may describe another error.
        known_flags = [flag for flag in self._list_flags() if "=" not in flag]
        option_arguments = (
            self._arguments[: self._arguments.index("--")] if "--" in self._arguments else self._arguments
        )
        for flag in (arg.split("=")[0] for arg in option_arguments if arg.startswith("--")):
            if flag not in known_flags:
                message = f"unknown option {flag}.{format_suggestion(flag, known_flags)}"
                break
        self.exit(2, f"{self.format_usage()}{self.prog}: error: {message}\n")

    def _list_flags(self) -> list[str]:
        """Return the flags of this parser and of the selected subcommand."""
        flags = list(self._option_string_actions)
        for action in self._actions:
            if isinstance(action.choices, dict):
                subparsers = [action.choices[arg] for arg in self._arguments if arg in action.choices]
                flags += [
                    flag for parser in subparsers[:1] if isinstance(parser, Parser) for flag in parser._list_flags()
                ]
        return flags


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    """Add --nj and --cmd to `parser`."""
    parser.add_argument(
        "--nj", type=parse_positive_int, metavar="N", help="number of parallel jobs (default: CPU count)"
    )
    parser.add_argument("--cmd", default="local", help="job executor: local, tcp://HOST:PORT, slurm, sge or pbs")


def parse_positive_int(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= 10_000):
        raise argparse.ArgumentTypeError(f"expected an integer in the range 1 to 10000, got '{text}'")
    return int(text)


def format_suggestion(word: str, candidates: Sequence[str]) -> str:
    """Return " Did you mean X?" for the closest match to `word` in `candidates`, or "" if there is none."""
    from difflib import get_close_matches

    matches = get_close_matches(word, candidates, n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def run_main(main: Callable[[], int | None], error_status: int = 1) -> NoReturn:
    """Call `main` and exit. Print a SaysoError or OSError without a traceback, and exit with `error_status`."""
    log = logging.getLogger("sayso")
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # UTF-8 like all output files, regardless of the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    atexit.register(gc.freeze)  # skip the final garbage collection, which takes 0.1 s with numba loaded
    program_name = os.path.basename(sys.argv[0])
    try:
        exit_status = main() or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes stdout again at exit
        exit_status = 141
    except (SaysoError, OSError) as error:
        print(
            f"{program_name}: error: {describe_os_error(error) if isinstance(error, OSError) else error}",
            file=sys.stderr,
        )
        exit_status = error_status
    except KeyboardInterrupt:
        print(f"{program_name}: interrupted.", file=sys.stderr)
        exit_status = 130
    sys.exit(exit_status)
