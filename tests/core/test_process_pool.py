"""The local process pool preserves result order and terminates immediately in any state."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from sayso.core.errors import SaysoError
from sayso.core.executors import start_workers
from support.processes import is_alive, restore_default_sigint

LARGE_RESULTS_PROGRAM = """
from sayso.core import executors, script

def main():
    with executors.start_workers(2) as workers:
        for index, _ in enumerate(workers.map(bytes, [(1 << 24,)] * 100_000, "")):
            if index == 2:
                print(flush=True)

script.run_main(main)
"""

START_METHOD_PROGRAM = """
import sys, threading
from sayso.core.executors import start_workers

def print_start_method():
    with start_workers(2) as workers:
        print(*workers.map(eval, [("getattr(__import__('sys'), 'start_method', 'spawned')",)], ""), flush=True)

sys.start_method = "forked"
for _ in range(20):
    print_start_method()
threading.Thread(target=threading.Event().wait, daemon=True).start()
print_start_method()
"""


def test_map_preserves_result_order_and_remote_traceback():
    with start_workers(2) as workers:
        processes = [psutil.Process(pid) for pid in workers.run_tasks([os.getpid] * 20, "")]
        assert list(workers.map(pow, [(2, exponent) for exponent in range(20)], "")) == [
            2**exponent for exponent in range(20)
        ]
        with pytest.raises(json.JSONDecodeError) as exception_info:
            list(workers.map(json.loads, [("{",)], ""))
    assert "in raw_decode" in str(exception_info.value.__cause__)
    assert not any(process.is_running() for process in processes)


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms never fork")
def test_pool_forks_only_in_single_threaded_process():
    output = subprocess.check_output([sys.executable, "-c", START_METHOD_PROGRAM], stderr=subprocess.STDOUT, text=True)
    assert output.split() == ["forked"] * 20 + ["spawned"]


def test_worker_exit_interrupts_blocked_parent():
    with pytest.raises(SaysoError, match="A worker process died"), start_workers(2) as workers:
        [worker_pid] = workers.run_tasks([os.getpid], "")
        os.kill(worker_pid, signal.SIGKILL)
        time.sleep(30)


def test_worker_exit_raises_in_non_main_thread():
    errors = []

    def run_exiting_task():
        with pytest.raises(SaysoError) as exception_info, start_workers(2) as workers:
            list(workers.map(os._exit, [(1,)], ""))
        errors.append(exception_info.value)

    (thread := threading.Thread(target=run_exiting_task, daemon=True)).start()
    thread.join(30)
    assert "A worker process died" in str(errors[0])


@pytest.mark.parametrize("expected_status", [130, 1] * 3)
def test_pool_terminates_on_signal_during_result_transfer(expected_status):
    """Signal while the workers send large results, which would block the reader of a shared pipe."""
    options = {"stdout": subprocess.PIPE, "start_new_session": True, "preexec_fn": restore_default_sigint}
    with subprocess.Popen([sys.executable, "-c", LARGE_RESULTS_PROGRAM], **options) as process:
        try:
            process.stdout.readline()
            workers = psutil.Process(process.pid).children()
            os.killpg(process.pid, signal.SIGINT) if expected_status == 130 else workers[0].kill()
            assert process.wait(20) == expected_status and not any(map(is_alive, workers))
        finally:
            process.kill()
