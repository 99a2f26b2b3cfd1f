"""The executor for --cmd: a running Dask scheduler, or Dask workers submitted to Slurm, SGE or PBS."""

import argparse
import atexit
import gc
import logging
import math
import os
import pickle
import re
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sayso.core.errors import SaysoError
from sayso.core.resources import format_install_command
from sayso.core.script import Parser, format_suggestion
from sayso.recipe.tls import isolate_tls_errors

QUEUE_BY_COMMAND = {
    "slurm": "slurm",
    "sge": "sge",
    "pbs": "pbs",
    "slurm.pl": "slurm",
    "queue.pl": "sge",
    "pbs.pl": "pbs",
}
ADDRESS_PATTERN = re.compile(r"(tcp://|tls://)?([\w.-]+|\[[\da-fA-F:]+\]):(?P<port>\d{1,5})")
EXPORTED_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")  # required by the commands in wav.scp
POLL_SECONDS = 0.5
log = logging.getLogger("sayso")


@contextmanager
def connect_cluster(cmd: str, job_count: int) -> Iterator[tuple[Executor, int]]:
    """Yield an executor for `cmd` and its worker count. Jobs submitted to a queue are cancelled on exit."""
    target, options = _parse_cmd(cmd)
    required_modules = (
        ("distributed", "dask_jobqueue", "cryptography") if target in QUEUE_BY_COMMAND else ("distributed",)
    )
    if missing_modules := [name for name in required_modules if find_spec(name) is None]:
        raise SaysoError(
            f"--cmd {target} needs the `cluster` extra ({missing_modules[0]} is not installed). "
            f"Install it: {format_install_command('dask-jobqueue', 'distributed', 'cryptography')}"
        )
    import dask
    from distributed import Client

    isolate_tls_errors()
    for name in ("distributed", "tornado.application"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # this module reports each failure once
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}))
        if target in QUEUE_BY_COMMAND:
            scheduler = stack.enter_context(_start_queue_cluster(target, options, job_count))
            remedy = f"See the job logs in {options.job_dir}. Increase --time if they expired, or --wait if pending."
        else:
            scheduler, remedy = target, f"Start workers with `dask worker {target} --nthreads 1 --memory-limit 0`."
        try:
            client = stack.enter_context(Client(scheduler, timeout=min(options.wait, 15), set_as_default=False))
        except (OSError, TypeError) as error:  # TypeError: tls:// with no keys configured
            raise SaysoError(
                f"--cmd {target}: cannot reach a Dask scheduler at this address ({error.__cause__ or error}). "
                "Start one with `dask scheduler`, or correct the address."
            ) from None
        yield _DaskExecutor(client, options.wait, remedy), max(job_count, len(client.nthreads()))


class _DaskExecutor(Executor):
    """Replaces Dask's executor, which blocks forever without workers and unpacks tuple and list arguments."""

    def __init__(self, client: Any, worker_timeout_seconds: float, remedy: str) -> None:
        self.client, self.worker_timeout_seconds, self.remedy = client, worker_timeout_seconds, remedy

    def submit(self, function: Callable[..., Any], /, *args: Any) -> Future[Any]:  # type: ignore[override]
        import cloudpickle

        with self._translate_errors():
            return _TaskFuture(
                self, self.client.submit(pickle.loads, cloudpickle.dumps(_DeferredCall(function, args)), pure=False)
            )

    def wait_for_result(self, dask_future: Any) -> Any:
        """Return the result of `dask_future`. Raise SaysoError after `worker_timeout_seconds` without workers."""
        last_worker_time = time.monotonic()
        with self._translate_errors():
            while True:
                try:
                    return dask_future.result(POLL_SECONDS)
                except TimeoutError:
                    if dask_future.status == "error":  # the task itself raised TimeoutError
                        raise dask_future.exception() from None
                if self.client.status != "running":
                    raise CancelledError
                if self.client.nthreads():
                    last_worker_time = time.monotonic()
                elif time.monotonic() - last_worker_time > self.worker_timeout_seconds:
                    raise SaysoError(
                        f"The cluster has had no workers for {self.worker_timeout_seconds:g} s (--wait). {self.remedy}"
                    )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        try:
            yield
        except KilledWorker:
            raise SaysoError(
                "Every worker that ran one task was killed, possibly for exceeding its memory limit. Increase the "
                "workers' memory and rerun; completed artifacts are reused."
            ) from None
        except CancelledError, CommClosedError, ClosedClientError:
            raise SaysoError(
                "The connection to the Dask scheduler was lost. Restart it and rerun; completed artifacts are reused."
            ) from None
        except ModuleNotFoundError as error:
            raise SaysoError(f"A worker cannot import {error.name}. Start the workers after `. ./path.sh`.") from None


class _TaskFuture(Future[Any]):
    def __init__(self, executor: _DaskExecutor, dask_future: Any) -> None:
        super().__init__()
        self.executor, self.dask_future = executor, dask_future

    def result(self, timeout: float | None = None) -> Any:
        return self.executor.wait_for_result(self.dask_future)


class _DeferredCall:
    """Calls `function` when unpickled, so the scheduler handles only bytes and does not need this package."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.function, self.args = function, args

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self.function, self.args


@contextmanager
def _start_queue_cluster(queue: str, options: argparse.Namespace, job_count: int) -> Iterator[Any]:
    """Yield a cluster whose scheduler runs in this process, with one single-core job per worker."""
    sigint_handler = signal.getsignal(signal.SIGINT)
    import dask_jobqueue
    from distributed.core import Status

    signal.signal(signal.SIGINT, sigint_handler)  # the import installs a handler that exits silently with 0
    atexit.unregister(gc.freeze)  # Dask relies on garbage collection to delete its TLS keys
    cluster_class = getattr(dask_jobqueue, f"{queue.upper()}Cluster")
    if shutil.which(cluster_class.job_cls.submit_command) is None:
        raise SaysoError(f"--cmd {queue}: {cluster_class.job_cls.submit_command} is not on PATH. Run on a submit host.")
    options.job_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        cluster = cluster_class(**_build_job_settings(queue, options))
    except ValueError as error:  # for example, an unknown --interface
        raise SaysoError(f"--cmd {queue}: {error}") from None

    async def submit_jobs() -> None:
        cluster.scale(job_count)
        await cluster._correct_state()  # scale() alone only logs a rejected submission

    with cluster:
        try:
            cluster.sync(submit_jobs)
        except RuntimeError as error:
            for job in cluster.workers.values():
                job.status = Status.failed  # closing asserts that no job is still starting
            reason = str(error).rpartition("stderr:")[2].strip()
            raise SaysoError(
                f"--cmd {queue}: the queue rejected the job. Correct the options in --cmd.\n{reason}"
            ) from None
        log.info(
            "Submitted %d jobs to %s; processing starts with the first running job. Logs: %s",
            job_count,
            queue,
            options.job_dir,
        )
        yield cluster


def _build_job_settings(queue: str, options: argparse.Namespace) -> dict[str, Any]:
    environment = [
        f"export {name}={shlex.quote(os.environ[name])}" for name in EXPORTED_VARIABLES if name in os.environ
    ]
    settings = {
        "job_name": "sayso",
        "silence_logs": logging.CRITICAL,
        "cores": 1,
        "processes": 1,
        "memory": f"{options.mem}iB",
        "queue": options.queue,
        "walltime": options.time,
        "project" if queue == "sge" else "account": options.account,
        "job_extra_directives": options.directive or None,
        "log_directory": str(options.job_dir),
        "python": shlex.quote(sys.executable),
        "job_script_prologue": environment,
        # Any client of a Dask port can execute code, so use per-run TLS keys and bind the HTTP servers to loopback.
        "security": True,
        "shared_temp_directory": str(options.job_dir),
        "interface": options.interface,
        "scheduler_options": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "worker_extra_args": [
            *("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            # The queue enforces --mem. Dask cannot spill our caches, so its limit would pause a worker permanently.
            *("--memory-limit", "0"),
            *("--preload", "sayso.recipe.tls", "--preload-nanny", "sayso.recipe.tls"),
        ],
    }
    if queue == "sge":
        settings |= {
            "resource_spec": f"mem_free={options.mem}",
            "job_extra_directives": ["-S /bin/bash", *options.directive],  # SGE ignores the #! line by default
        }
    elif queue == "pbs":
        # Torque ignores PBS Pro's select=. PBS Pro converts nodes=, but rejects a job that has both.
        directives = " ".join(options.directive)
        if "select=" in directives:
            settings["job_directives_skip"] = ["select="]
        elif "place=" not in directives:
            settings["resource_spec"] = f"nodes=1:ppn=1,mem={_convert_to_megabytes(options.mem)}mb"
    return settings


def _parse_cmd(cmd: str) -> tuple[str, argparse.Namespace]:
    """Return the scheduler address or queue type in `cmd`, and its parsed options."""
    try:
        command, *arguments = shlex.split(cmd) or [""]
    except ValueError as error:
        raise SaysoError(f"--cmd {cmd}: {str(error).lower()}. Correct the quoting.") from None
    queue, address = QUEUE_BY_COMMAND.get(os.path.basename(command).lower()), ADDRESS_PATTERN.fullmatch(command)
    if not queue and not (address and int(address["port"]) < 65536):
        raise SaysoError(
            f"--cmd must be local, slurm, sge, pbs or a Dask scheduler address such as tcp://HOST:8786, "
            f"got '{command}'." + format_suggestion(command, ["local", "run.pl", *QUEUE_BY_COMMAND])
        )
    parser = Parser(prog=f"--cmd {command}")
    default_wait_seconds = 3600 if queue else 60
    parser.add_argument(
        "--wait",
        type=_parse_seconds,
        default=default_wait_seconds,
        help=f"seconds to wait for a worker (default: {default_wait_seconds})",
    )
    if queue:
        parser.add_argument("--queue", "--partition", "-q", "-p", help="the queue or partition")
        parser.add_argument("--mem", type=_parse_memory_size, default="4G", help="memory for each job (default: 4G)")
        parser.add_argument("--time", default="04:00:00", help="each job's time limit (default: 04:00:00)")
        parser.add_argument("--account", help="the account or project to charge")
        parser.add_argument("--directive", action="append", default=[], help="an additional job script directive")
        parser.add_argument("--interface", help="the network interface to listen on, such as ib0")
        parser.add_argument(
            "--job-dir",
            type=_parse_job_directory,
            default="~/.cache/sayso/jobs",
            help="directory for job logs and TLS keys",
        )
    return queue or command, parser.parse_args(arguments)


def _parse_seconds(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
        raise argparse.ArgumentTypeError(f"expected a number of seconds > 0, got '{text}'")
    return float(text)


def _parse_memory_size(text: str) -> str:
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?[MGT])(?:I?B)?", text.upper())):
        raise argparse.ArgumentTypeError(f"expected a size such as 8G or 500M, got '{text}'")
    return size[1]


def _convert_to_megabytes(size: str) -> int:
    return math.ceil(float(size[:-1]) * 1024 ** "MGT".index(size[-1]))


def _parse_job_directory(text: str) -> Path:
    path = os.path.abspath(os.path.expanduser(text))
    if re.search(r"[^\w./+-]", path):
        raise argparse.ArgumentTypeError(
            f"expected a path without spaces or special characters, which job scripts cannot quote, got '{path}'"
        )
    return Path(path)
