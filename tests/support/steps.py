"""An in-process runner of the scripts in steps/ and utils/."""

import contextlib
import io
import logging
import runpy
import sys
from unittest import mock

from support.runs import REPOSITORY_ROOT


def run_script(path, *arguments, expected_status=0):
    """Run the script at `path`, assert `expected_status`, and return the combined stdout and stderr."""
    output = io.StringIO()
    with (
        mock.patch.object(sys, "argv", [path, *map(str, arguments)]),
        mock.patch.object(logging.getLogger("sayso"), "handlers", []),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        try:
            runpy.run_path(str(REPOSITORY_ROOT / path), run_name="__main__")
        except SystemExit as exit_error:
            assert exit_error.code == expected_status, output.getvalue()
    return output.getvalue()
