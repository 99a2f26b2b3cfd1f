"""Tests of Slurm, SGE and PBS with fake submit commands that save the job script and may run it on loopback."""

import gc
import os
import signal
import ssl
from importlib.util import find_spec

import psutil
import pytest

from sayso.core.executors import start_workers
from sayso.recipe import cluster
from sayso.recipe.tls import IsolatedSocket
from support.processes import is_alive, restore_default_sigint, wait_until
from support.runs import RecipeRun, assert_same_scores

# importorskip would install dask_jobqueue's SIGINT handler for the entire test session.
pytestmark = pytest.mark.skipif(not find_spec("dask_jobqueue"), reason="needs the cluster extra")


@pytest.fixture
def install_fake_queue(tmp_path, monkeypatch):
    """Return a function that installs fake queue commands from `submit_body`, and returns loopback-only options."""

    def install_commands(submit_body):
        commands = {"sbatch": submit_body, "qsub": submit_body, "scancel": "kill $1", "qdel": "kill $1"}
        for name, body in commands.items():
            (tmp_path / name).write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\n{body}\n')
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        loopback = next(
            name for name, addresses in psutil.net_if_addrs().items() if addresses[0].address == "127.0.0.1"
        )
        return f"--interface {loopback} --job-dir {tmp_path / 'jobs'}"

    yield install_commands
    gc.collect()  # dask-jobqueue leaks open key files, whose ResourceWarning would fail a later test


def make_submit_body(command):
    """Return a submit script that runs `command`. Its pid is the job id, which the fake scancel and qdel kill."""
    return f'cp "$1" job.sh; {command} > job.log 2>&1 & echo $! | tee job.id'


def test_queued_worker_matches_local_scores_over_tls_and_exits_with_run(install_fake_queue, tiny_run, tmp_path):
    options = install_fake_queue(make_submit_body("bash job.sh"))
    run = RecipeRun(tiny_run.data_directory, tmp_path / "exp")
    run.run_subprocess("--cmd", f"slurm.pl {options}", "--stop-stage", 4)
    assert_same_scores(run.read_scores(), tiny_run.read_scores())
    assert " tls://127.0.0.1:" in (tmp_path / "job.sh").read_text()
    assert list((tmp_path / "jobs").iterdir()) == []  # the TLS keys were deleted
    wait_until(
        lambda: (
            not any(
                is_alive(process) for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(tmp_path)
            )
        )
    )


def test_scheduler_and_workers_isolate_tls_errors(install_fake_queue, monkeypatch):
    def get_socket_class():
        return ssl.SSLContext.sslsocket_class

    monkeypatch.setattr(ssl.SSLContext, "sslsocket_class", ssl.SSLSocket)
    with start_workers(1, f"slurm --wait 120 {install_fake_queue(make_submit_body('bash job.sh'))}") as workers:
        assert [get_socket_class(), *workers.run_tasks([get_socket_class], "test")] == [IsolatedSocket] * 2


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("slurm", ["#SBATCH -p short", "#SBATCH --mem=8G", "#SBATCH -t 01:00:00", "#SBATCH -A lab", "#SBATCH -x a b"]),
        ("utils/queue.pl", ["#$ -q short", "#$ -l mem_free=8G", "#$ -l h_rt=01:00:00", "#$ -P lab", "#$ -x a b"]),
        (
            "pbs.pl",
            ["#PBS -q short", "#PBS -l nodes=1:ppn=1,mem=8192mb", "#PBS -l walltime=01:00:00", "#PBS -A lab"],
        ),
    ],
)
def test_job_script_contains_cmd_options(install_fake_queue, tmp_path, name, lines):
    options = install_fake_queue(make_submit_body("sleep 600"))
    with start_workers(
        1, f"{name} --queue short --mem 8G --time 01:00:00 --account lab --directive='-x a b' {options}"
    ):
        job = psutil.Process(int((tmp_path / "job.id").read_text()))
    assert set(lines) <= set((tmp_path / "job.sh").read_text().splitlines())
    wait_until(lambda: not is_alive(job))


def test_pbs_select_directive_replaces_nodes_directive(install_fake_queue, tmp_path):
    with start_workers(1, f"pbs --directive='-l select=1:mem=2gb' {install_fake_queue(make_submit_body('sleep 600'))}"):
        script = (tmp_path / "job.sh").read_text()
    assert "#PBS -l select=1:mem=2gb" in script and "nodes=" not in script and script.count("select=") == 1


def test_sigint_cancels_pending_job(install_fake_queue, tiny_corpus, tmp_path):
    options = install_fake_queue(make_submit_body("sleep 600"))
    process = RecipeRun(tiny_corpus, tmp_path).start_process(
        "--cmd", f"slurm {options}", preexec_fn=restore_default_sigint
    )
    assert any("Stage 1" in line for line in process.stdout)
    job = psutil.Process(int((tmp_path / "job.id").read_text()))
    process.send_signal(signal.SIGINT)
    assert (process.stdout.read(), process.wait()) == ("run.sh: interrupted.\n", 130)
    wait_until(lambda: not is_alive(job))


def test_run_reports_queue_stderr_for_rejected_job(install_fake_queue, tiny_corpus, tmp_path):
    options = install_fake_queue("echo 'sbatch: error: invalid partition specified: shrot' >&2; exit 1")
    output = RecipeRun(tiny_corpus, tmp_path).run_subprocess(
        "--cmd", f"slurm --queue shrot {options}", expected_status=1
    )
    assert "the queue rejected the job" in output and "invalid partition specified: shrot" in output


@pytest.mark.parametrize(
    ("cmd", "status", "message"),
    [
        ("slrum --mem 8G", 1, "Did you mean slurm?"),
        ("tcp://127.0.0.1", 1, "such as tcp://HOST:8786"),
        ("", 1, "must be local, slurm, sge, pbs"),
        ("slurm --queue 'short", 1, "no closing quotation"),
        ("slurm --memory 8G", 2, "Did you mean --mem?"),
        ("sge --mem lots", 2, "a size such as 8G"),
        ("pbs --job-dir '/my jobs'", 2, "without spaces"),
        ("pbs", 1, "qsub is not on PATH"),
    ],
)
def test_run_rejects_invalid_cmd(tiny_corpus, tmp_path, monkeypatch, cmd, status, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert message in RecipeRun(tiny_corpus, tmp_path).run_in_process("--cmd", cmd, expected_status=status)


def test_run_names_missing_cluster_extra(tiny_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    assert "pip install dask-jobqueue" in RecipeRun(tiny_corpus, tmp_path).run_in_process(
        "--cmd", "slurm", expected_status=1
    )


@pytest.mark.parametrize("cmd", ["local", "run.pl", "utils/run.pl --mem 4G"])
def test_local_cmd_runs_tasks_in_process(cmd):
    with start_workers(1, cmd) as workers:
        assert list(workers.map(os.getpid, [()], "test")) == [os.getpid()]
