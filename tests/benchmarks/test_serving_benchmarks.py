"""Smoke tests of the serving benchmarks. Their exit status depends on timing, so it is not asserted."""

import subprocess
import sys
from pathlib import Path

from support.service import BUNDLE_DIRECTORY, PHRASE, TARGET_AUDIO_PATH


def run_benchmark(script, *flags):
    command = [sys.executable, Path(__file__).with_name(script), BUNDLE_DIRECTORY, *map(str, flags)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout


def test_serve_throughput_completes_all_api_and_service_requests():
    table = run_benchmark(
        "serve_throughput.py", "--clip", TARGET_AUDIO_PATH, "--phrase", PHRASE, "--clients", 4, "--requests", 4
    )
    assert "| API | 12 | 0 |" in table and "| service | 12 | 0 |" in table


def test_identify_users_times_requested_user_count(tiny_corpus):
    stdout = run_benchmark("identify_users.py", "--data", tiny_corpus, "--users", 30, "--attempts", 3)
    assert "Of 3 impostor tests" in stdout and "\n30 users: " in stdout
