"""External measurement of the wall time and peak memory of a run."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sayso.core.errors import SaysoError
from sayso.core.executors import get_cpu_count
from sayso.evaluation.metrics import compute_eer, compute_min_dcf
from sayso.io.trials import Trials, read_scores
from sayso.recipe.workspace import STAGE_NAMES

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
STARTUP_STAGE = "start-up"  # time outside the stages: interpreter startup, imports and table validation
SAMPLE_INTERVAL_SECONDS = 0.5  # sampling memory takes CPU time from the measured run
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # unset, so that each BLAS selects its kernels


@dataclass(frozen=True)
class Measurement:
    stage_seconds: dict[str, float]  # sums to the wall time
    stage_peak_bytes: dict[str, int]  # each sample is attributed to the most recently logged stage

    @property
    def total_seconds(self) -> float:
        return sum(self.stage_seconds.values())

    @property
    def peak_bytes(self) -> int:
        return max(self.stage_peak_bytes.values(), default=0)


def measure_command(
    command: Sequence[object], output_directory: Path, environment: Mapping[str, str], cwd: Path | None = None
) -> Measurement:
    """Run `command` and return its time and memory per stage.

    `output_directory` must not exist, and the command must write seconds.json to it.
    """
    output_directory.mkdir(parents=True)
    inherited_environment = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    stage, peak_bytes_by_stage, finished, output = STARTUP_STAGE, dict[str, int](), threading.Event(), []

    def sample_memory() -> None:
        while not finished.wait(SAMPLE_INTERVAL_SECONDS):
            peak_bytes_by_stage[stage] = max(
                peak_bytes_by_stage.get(stage, 0), _measure_process_tree_bytes(process.pid)
            )

    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env={**inherited_environment, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        sampler = threading.Thread(target=sample_memory, daemon=True)
        sampler.start()
        for line in process.stdout or ():
            output.append(line)
            if stage_match := re.search(r"\] Stage (\d):", line):
                stage = STAGE_NAMES[int(stage_match[1])]
    wall_seconds = time.perf_counter() - start
    finished.set()
    sampler.join()
    if process.returncode:
        raise SaysoError(
            f"{output_directory}: the run failed with exit status {process.returncode}:\n{''.join(output[-30:])}"
        )
    stage_seconds = json.loads((output_directory / "seconds.json").read_text())
    return Measurement(
        {STARTUP_STAGE: wall_seconds - sum(stage_seconds.values()), **stage_seconds}, peak_bytes_by_stage
    )


def measure_recipe(system: str, data_directory: Path, output_directory: Path, *flags: object) -> Measurement:
    path_flags = ["--data", data_directory, "--exp", output_directory.parent, "--name", output_directory.name]
    return measure_command(
        [REPOSITORY_ROOT / "run.sh", "--system", system, *path_flags, *flags],
        output_directory,
        {"SAYSO_VENV": sys.prefix},
    )


def _measure_process_tree_bytes(pid: int) -> int:
    """Return the memory of process `pid` and its descendants in bytes.

    Linux uses PSS, which counts a page shared by forked workers once. Other platforms use RSS.
    """
    total_bytes = 0
    with suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.Error):
                total_bytes += process.memory_full_info().pss if sys.platform == "linux" else process.memory_info().rss
    return total_bytes


def compute_eer_and_min_dcf(scores_file: Path, trials: Trials) -> tuple[float, float]:
    """Return (EER in percent, minDCF) of `scores_file` on the labeled `trials`."""
    assert trials.target is not None
    scores = read_scores(scores_file, trials)
    scores_by_class = scores[trials.target], scores[~trials.target]
    return 100 * compute_eer(*scores_by_class), compute_min_dcf(*scores_by_class)


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nj", type=int, choices=range(1, 1025), default=2, metavar="N", help="jobs (default: 2)")
    parser.add_argument(
        "--work", type=Path, metavar="DIR", help="directory for the corpus and runs (default: temporary)"
    )


@contextmanager
def create_work_directories(persistent_directory: Path | None) -> Iterator[tuple[Path, Path]]:
    """Yield (a reusable directory for generated corpora, a new subdirectory for this run)."""
    with tempfile.TemporaryDirectory(prefix="sayso-benchmark-") as temporary_directory:
        work_directory = (persistent_directory or Path(temporary_directory)).absolute()
        work_directory.mkdir(parents=True, exist_ok=True)
        yield work_directory, Path(tempfile.mkdtemp(prefix="run-", dir=work_directory))


def describe_machine(job_count: int) -> str:
    processor_name = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor_name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"--nj {job_count} on {get_cpu_count()} cores of {processor_name}, Python {platform.python_version()}"


def format_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as a Markdown table, with `rows[0]` as the header."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
