"""Parallel map over shards, on a local process pool or a cluster executor."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from typing import Any

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory
from sayso.core.process_pool import open_local_pool

MAX_PENDING_TASKS_PER_WORKER = 3  # bounds the number of completed results in memory
_TASK_LOCK = threading.Lock()  # a Dask worker may have threads, but the working directory and caches are process-wide


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


class Workers:
    """A task runner that yields results in task order, so that sums do not depend on the worker count."""

    def __init__(self, executor: Executor | None = None, job_count: int = 1) -> None:
        self.executor, self.job_count = executor, job_count

    def map[Result](
        self, function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]], label: str
    ) -> Iterator[Result]:
        """Yield function(*task) for each of `tasks`. Show a progress bar titled `label` if stderr is a terminal."""
        results = (function(*task) for task in tasks) if self.executor is None else self._submit_tasks(function, tasks)
        if sys.stderr.isatty():
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # no monitor thread, because workers may be forked later
            yield from tqdm(results, label, len(tasks), leave=False, unit="shard", delay=0.3)
        else:
            yield from results

    def run_tasks[Result](self, tasks: Sequence[Callable[[], Result]], label: str) -> Iterator[Result]:
        """Return an iterator over the results of `tasks`, which are callables without arguments, as `map` does."""
        return self.map(_call_task, [(task,) for task in tasks], label)

    def _submit_tasks[Result](
        self, function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]]
    ) -> Iterator[Result]:
        assert self.executor is not None
        pending: deque[Future[Result]] = deque()
        for task in tasks:
            pending.append(self.executor.submit(_run_task_in_directory, os.getcwd(), function, task))
            if len(pending) >= MAX_PENDING_TASKS_PER_WORKER * self.job_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def start_workers(job_count: int | None = None, cmd: str = "local") -> Iterator[Workers]:
    """Yield `job_count` workers, local or on the cluster that `cmd` specifies. Stop them on exit."""
    job_count = job_count or get_cpu_count()
    with ExitStack() as stack:
        _limit_blas_threads()
        if os.path.basename(cmd.strip().partition(" ")[0]) not in ("local", "run.pl"):  # run.pl ignores its options
            from sayso.recipe.cluster import connect_cluster

            yield Workers(*stack.enter_context(connect_cluster(cmd, job_count)))
        elif job_count == 1:
            yield Workers()
        else:
            yield Workers(stack.enter_context(open_local_pool(job_count)), job_count)


def _call_task[Result](task: Callable[[], Result]) -> Result:
    return task()


def _run_task_in_directory[Result](
    working_directory: str, function: Callable[..., Result], task: tuple[Any, ...]
) -> Result:
    with _TASK_LOCK:
        _limit_blas_threads()
        if not is_directory(working_directory):
            raise SaysoError(
                f"{working_directory}: working directory not found on a worker. Run from a shared file system."
            )
        os.chdir(working_directory)  # wav.scp may hold relative paths and commands
        return function(*task)


def _limit_blas_threads() -> None:
    """Limit BLAS and OpenMP to one thread. Shards run in parallel, so more threads would contend for the cores."""
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        from threadpoolctl import threadpool_limits

        os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
        threadpool_limits(1)
