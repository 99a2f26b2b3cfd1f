"""Start the installed `sayso serve` on loopback, enroll a user of the demo's corpus, and verify two utterances.

usage: check_service.py BUNDLE DATA
"""

import json
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path
from typing import Any

from sayso import Verifier
from sayso.io.data.directory import read_data_dir

TOKEN = secrets.token_urlsafe()


def post_form(url: str, *fields: str) -> Any:
    """Return the JSON response to a multipart form. `fields` are in the syntax of curl's --form."""
    options = ["--silent", "--show-error", "--fail", "--noproxy", "*", "--max-time", "120"]
    form = [argument for field in fields for argument in ("--form", field)]
    return json.loads(subprocess.check_output(["curl", *options, "--oauth2-bearer", TOKEN, *form, url]))


def check_verdicts(address: str, bundle: str, data_directory: Path) -> None:
    """Assert that a target is accepted and an impostor rejected, with the scores that the Python API gives."""
    enrollment, tests = read_data_dir(data_directory / "eval_enroll"), read_data_dir(data_directory / "eval_test")
    utterances = next(iter(enrollment.models.values()))
    phrase, speaker = enrollment.text[utterances[0]], enrollment.speaker_by_utterance[utterances[0]]
    paths = [enrollment.audio[utterance].path_or_command for utterance in utterances]
    post_form(f"{address}/enroll", "user=ada", f"phrase={phrase}", *(f"recordings=@{path}" for path in paths))
    verifier = Verifier(bundle, "users")
    scores = {
        utterance: verifier.verify("ada", source.path_or_command).score for utterance, source in tests.audio.items()
    }
    for utterance, is_target in ((max(scores, key=scores.get), True), (min(scores, key=scores.get), False)):
        verdict = post_form(f"{address}/verify", "user=ada", f"recording=@{tests.audio[utterance].path_or_command}")
        assert verdict["accepted"] == is_target and abs(verdict["score"] - scores[utterance]) < 1e-3, verdict
        assert not is_target or tests.speaker_by_utterance[utterance] == speaker, utterance


def main() -> None:
    bundle, data_directory = sys.argv[1:]
    command = ["sayso", "serve", "--bundle", bundle, "--store", "users", "--port", "0", "--nj", "2"]
    with subprocess.Popen(
        command, env=os.environ | {"SAYSO_TOKEN": TOKEN}, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            for line in server.stderr:
                print(line, end="")
                if address := re.search(r"http://127\.0\.0\.1:\d+", line):
                    check_verdicts(address[0], bundle, Path(data_directory))
                    break
            else:
                sys.exit("sayso serve exited before it printed its address.")
        finally:
            server.terminate()
            print(server.stderr.read(), end="")
    assert server.returncode == 0, server.returncode


if __name__ == "__main__":
    main()
