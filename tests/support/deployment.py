"""An in-process runner of the `sayso` command, and access to the speakers of a data tree."""

import contextlib
import io
import logging
import sys
from dataclasses import dataclass
from unittest import mock

from sayso import cli
from sayso.io.data.directory import read_data_dir
from sayso.io.trials import TRIAL_TYPES


@dataclass(frozen=True)
class CapturedOutput:
    stdout: str
    stderr: str


def run_cli(*arguments, expected_status=0):
    """Run `sayso` with `arguments` and return its output. Assert `expected_status` and the absence of a traceback."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["sayso", *map(str, arguments)]),
        mock.patch.object(logging.getLogger("sayso"), "handlers", []),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        logging.getLogger("sayso").setLevel(logging.INFO)
        try:
            cli.main()
        except SystemExit as exit_error:
            assert exit_error.code == expected_status and "Traceback" not in stderr.getvalue(), (
                stdout.getvalue() + stderr.getvalue()
            )
    return CapturedOutput(stdout.getvalue(), stderr.getvalue())


class SpeakerDataset:
    """The models of a set as users, with the paths of their recordings."""

    def __init__(self, data_directory, set_name="eval"):
        self.enrollment_data = read_data_dir(data_directory / f"{set_name}_enroll")
        self.test_data = read_data_dir(data_directory / f"{set_name}_test")
        self.users, self.trials = list(self.enrollment_data.models), self.test_data.load_trials()

    def get_enrollment_paths(self, user):
        return [
            self.enrollment_data.audio[utterance].path_or_command for utterance in self.enrollment_data.models[user]
        ]

    def get_phrase(self, user):
        return self.enrollment_data.text[self.enrollment_data.models[user][0]]

    def get_test_path(self, utterance):
        return self.test_data.audio[utterance].path_or_command

    def get_test_paths(self, user, trial_type):
        """Return the test audio paths of the trials of `user` that have `trial_type`, such as "TC"."""
        mask = (self.trials.model == self.trials.models.index(user)) & (
            self.trials.trial_type == TRIAL_TYPES.index(trial_type)
        )
        return [self.get_test_path(self.trials.tests[test]) for test in self.trials.test[mask]]

    def enroll_users(self, verifier, users=None):
        for user in users or self.users:
            verifier.enroll(
                user, self.get_enrollment_paths(user), self.get_phrase(user) if verifier.bundle.text_dependent else None
            )
        return verifier
