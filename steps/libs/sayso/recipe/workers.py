"""Worker pools for the --nj and --cmd options."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, override

from sayso.core.executors import Workers, start_workers
from sayso.core.jit import preload_numba
from sayso.recipe.experiment import FeatureJob


class _PreloadingWorkers(Workers):
    """Local workers that load numba once in the parent process, just before the first task forks them."""

    @override
    def map[Result](
        self, function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]], label: str
    ) -> Iterator[Result]:
        if tasks:
            preload_numba()
        return super().map(function, tasks, label)


@contextmanager
def attach_workers(experiment: FeatureJob, args: argparse.Namespace) -> Iterator[None]:
    """Set `experiment.workers` to the workers that `args.nj` and `args.cmd` specify. They stop when the block ends."""
    with start_workers(args.nj, args.cmd) as workers:
        experiment.workers = _PreloadingWorkers(workers.executor, workers.job_count) if args.cmd == "local" else workers
        yield
