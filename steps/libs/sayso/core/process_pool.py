"""The executor for `--cmd local`: a process pool that can be terminated at any time.

The standard library's workers use one result pipe, whose reader blocks forever if a worker dies while writing. Here
each worker has a separate pipe, which closes when the worker exits, and shutdown does not wait for tasks.
"""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from sayso.core.errors import SaysoError

_HANDLED_SIGNALS = {signal.SIGINT, signal.SIGCHLD}
_THREAD_TIMEOUT_SECONDS = 1


class _WorkerDiedError(BaseException):
    """A BaseException like KeyboardInterrupt: it can be raised anywhere, and must bypass `except Exception`."""


@contextmanager
def open_local_pool(job_count: int) -> Iterator[Executor]:
    """Yield a pool of `job_count` processes. If a worker dies, interrupt the block immediately with SaysoError."""
    pool, is_main_thread = _ProcessPool(job_count), threading.current_thread() is threading.main_thread()
    previous_handler = signal.signal(signal.SIGCHLD, lambda *_: pool.check_workers()) if is_main_thread else None
    try:
        try:
            yield pool
        finally:
            pool.is_monitored = False
    except _WorkerDiedError:
        raise SaysoError(
            f"A worker process died, possibly out of memory. Rerun with --nj lower than {job_count}; "
            "completed results are preserved."
        ) from None
    finally:
        if is_main_thread:
            signal.signal(signal.SIGCHLD, previous_handler)
        pool.stop_workers()


class _ProcessPool(Executor):
    def __init__(self, job_count: int) -> None:
        self.job_count, self.is_monitored = job_count, True
        self._workers: list[Any] = []
        self._threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[tuple[Future[Any], Any] | None] = SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *args: Any) -> Future[Any]:  # type: ignore[override]
        if not self._workers:
            self._start_workers()
        future: Future[Any] = Future()
        self._tasks.put((future, (function, args)))
        return future

    def check_workers(self) -> None:
        """Raise _WorkerDiedError, at most once, if a worker has exited."""
        if self.is_monitored and not all(worker.is_alive() for worker in self._workers):
            self.is_monitored = False
            raise _WorkerDiedError

    def stop_workers(self) -> None:
        for worker in self._workers:
            worker.kill()
            self._tasks.put(None)
        for worker in self._workers:
            worker.join()
        for thread in self._threads:  # so that the next pool can fork
            thread.join(_THREAD_TIMEOUT_SECONDS)

    def _start_workers(self) -> None:
        """Start the workers with signals blocked: until its handler is set in a worker, and permanently in a thread."""
        context: Any = multiprocessing.get_context(_choose_start_method())
        previous_mask, pipes = signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED_SIGNALS), []
        try:
            for _ in range(self.job_count):
                parent_pipe, child_pipe = context.Pipe()
                worker = context.Process(target=_run_worker_loop, args=(child_pipe,))
                with child_pipe:
                    worker.start()
                self._workers.append(worker)
                pipes.append(parent_pipe)
            for pipe in pipes:  # after all forks, because forking a multithreaded process is unsafe
                (thread := threading.Thread(target=self._dispatch_tasks, args=(pipe,), daemon=True)).start()
                self._threads.append(thread)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def _dispatch_tasks(self, pipe: Connection) -> None:
        with pipe:
            while task := self._tasks.get():
                _execute_remote_call(pipe, *task)
                del task  # release the result, which may be large


def _choose_start_method() -> str:
    """Return "fork", which shares memory and imports, unless another thread could hold a lock that the child needs."""
    thread_count = len(sys._current_frames())  # unlike threading.active_count, includes threads from `_thread`
    return "fork" if sys.platform == "linux" and thread_count == 1 else "spawn"


def _execute_remote_call(pipe: Connection, future: Future[Any], call: Any) -> None:
    """Send `call` to the worker on `pipe`, and set the result or exception of `future` from the response."""
    try:
        pipe.send(call)
        value, remote_traceback = pipe.recv()
    except EOFError, OSError:
        future.set_exception(_WorkerDiedError())
    except Exception as error:  # pickling failed
        future.set_exception(error)
    else:
        if remote_traceback is None:
            future.set_result(value)
        else:
            value.__cause__ = RuntimeError(f"in a worker:\n{remote_traceback}")
            future.set_exception(value)


def _run_worker_loop(pipe: Connection) -> None:
    # The parent handles SIGINT. SIG_IGN would be inherited by the commands in wav.scp.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED_SIGNALS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):  # the parent has exited
        while True:
            _execute_task(pipe, *pipe.recv())


def _execute_task(pipe: Connection, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
    """Send (function(*args), None) on `pipe`, or (exception, traceback) if the call fails."""
    try:
        pipe.send((function(*args), None))
    except Exception as error:
        pipe.send((error, traceback.format_exc()))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
