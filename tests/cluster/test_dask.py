"""Tests of --cmd with a real Dask scheduler and workers, all on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from itertools import pairwise

import psutil
import pytest
from threadpoolctl import threadpool_info

from sayso.core.errors import SaysoError
from sayso.core.executors import start_workers
from support.processes import wait_until
from support.runs import RecipeRun, assert_same_scores

distributed = pytest.importorskip("distributed")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, directory, worker_count):
        self.work_directory, self.processes = directory, []
        self.scheduler = self.start_process("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        scheduler_file = directory / "scheduler.json"
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        self.address = json.loads(scheduler_file.read_text())["address"]
        self.workers = [
            self.start_process("worker", self.address, "--no-nanny", "--nthreads", "2") for _ in range(worker_count)
        ]
        with distributed.Client(self.address, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == worker_count)

    def start_process(self, program, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *arguments, *LOOPBACK]
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "2", "DASK_TEMPORARY_DIRECTORY": str(self.work_directory)}
        self.processes.append(
            subprocess.Popen(command, cwd=self.work_directory, env=environment, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]

    def stop_processes(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("dask"), worker_count=2)
    yield cluster
    cluster.stop_processes()


def test_cluster_scores_equal_local_scores(cluster, tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers have another working directory, but must resolve relative paths
    run = RecipeRun(tiny_run.data_directory, tmp_path / "exp")
    run.run_in_process("--cmd", cluster.address, "--exp", "exp", "--stop-stage", 4)
    assert_same_scores(run.read_scores(), tiny_run.read_scores())


def test_threaded_workers_run_tasks_serially_with_one_blas_thread(cluster):
    def record_execution():
        start = time.time()
        time.sleep(0.05)
        return os.getpid(), start, time.time(), {pool["num_threads"] for pool in threadpool_info()}

    with start_workers(2, cluster.address) as workers:
        results = sorted(workers.map(record_execution, [()] * 12, "test"))
    assert os.getpid() not in {pid for pid, *_ in results} and all(threads <= {1} for *_, threads in results)
    assert all(previous[0] != current[0] or previous[2] <= current[1] for previous, current in pairwise(results))


def test_run_reports_input_error_raised_on_worker(cluster, tiny_copy, tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    wav_scp = tiny_copy / "eval_test" / "wav.scp"
    first_line, *other_lines = wav_scp.read_text().splitlines(keepends=True)
    wav_scp.write_text("".join([f"{first_line.split()[0]} {tmp_path / 'notes.wav'}\n", *other_lines]))
    output = RecipeRun(tiny_copy, tmp_path).run_in_process("--cmd", cluster.address, expected_status=1)
    assert f"{wav_scp}:1: " in output and "notes.wav" in output


def test_map_names_module_missing_on_workers(cluster):
    with start_workers(2, cluster.address) as workers, pytest.raises(SaysoError, match="cannot import support"):
        list(workers.map(wait_until, [(dict,)], "test"))


def test_run_produces_same_scores_after_worker_is_killed(cluster, tiny_run, tiny_copy, read_barrier, tmp_path):
    run = RecipeRun(tiny_copy, tmp_path / "exp")
    process = run.start_process("--cmd", cluster.address, "--stop-stage", 4)
    ancestors = {parent.pid for parent in read_barrier.wait_for_reader().parents()}
    (busy_worker,) = [worker for worker in cluster.workers if worker.pid in ancestors]
    busy_worker.kill()
    read_barrier.release_reader()
    output, _ = process.communicate()
    assert process.returncode == 0, output
    assert_same_scores(run.read_scores(), tiny_run.read_scores())


def test_executor_reports_missing_workers_and_lost_scheduler(tiny_corpus, tmp_path):
    empty_cluster = Cluster(tmp_path, worker_count=0)
    try:
        output = RecipeRun(tiny_corpus, tmp_path).run_in_process(
            "--cmd", f"{empty_cluster.address} --wait 3", expected_status=1
        )
        assert "no workers for 3 s" in output and f"dask worker {empty_cluster.address}" in output
        with (
            start_workers(2, f"{empty_cluster.address} --wait 3") as workers,
            pytest.raises(SaysoError, match="scheduler was lost"),
        ):
            empty_cluster.scheduler.kill()
            wait_until(lambda: psutil.Process(empty_cluster.scheduler.pid).status() == psutil.STATUS_ZOMBIE)
            list(workers.map(abs, [(1,)], "test"))
    finally:
        empty_cluster.stop_processes()


def test_run_names_unreachable_scheduler(tiny_corpus, tmp_path):
    with socket.socket() as unused_socket:  # bound to reserve the port, but not listening
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        output = RecipeRun(tiny_corpus, tmp_path).run_in_process("--cmd", f"{address} --wait 0.3", expected_status=1)
    assert f"--cmd {address}: cannot reach a Dask scheduler" in output
