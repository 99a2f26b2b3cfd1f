import errno
import logging

import pytest

from sayso.core.errors import SaysoError
from sayso.core.script import Parser, run_main


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (SaysoError("f:1: wrong."), 2, "error: f:1: wrong."),
        (OSError(errno.ENOSPC, "No space left on device", "exp/f"), 2, "exp/f: the disk is full"),
        (PermissionError(errno.EACCES, "Permission denied", "f"), 2, "f: Permission denied"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_run_main_reports_error_in_one_line(capsys, monkeypatch, error, status, message):
    monkeypatch.setattr(logging.getLogger("sayso"), "handlers", [])

    def raise_error():
        raise error

    with pytest.raises(SystemExit) as exc_info:
        run_main(raise_error, error_status=2)
    [line] = capsys.readouterr().err.splitlines()
    assert exc_info.value.code == status
    assert message in line


@pytest.mark.parametrize("command_line", ["go --stop-stag 3 data", "go data --stop=3", "go --stop_stage 3"])
def test_parser_suggests_closest_flag_for_typo(capsys, command_line):
    parser = Parser()
    command = parser.add_subparsers().add_parser("go")
    command.add_argument("--stop-stage")
    command.add_argument("data")
    with pytest.raises(SystemExit) as exc_info:
        parser.parse_args(command_line.split())
    assert exc_info.value.code == 2
    assert "Did you mean --stop-stage?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command_line", "value"), [("f", False), ("--a-b f", True), ("--a-b=true f", True), ("--a-b=false f", False)]
)
def test_parser_accepts_kaldi_boolean_syntax(command_line, value):
    parser = Parser()
    parser.add_switch("--a-b", "")
    parser.add_argument("file")
    assert vars(parser.parse_args(command_line.split())) == {"a_b": value, "file": "f"}
