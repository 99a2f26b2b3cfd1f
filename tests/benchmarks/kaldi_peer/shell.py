"""Shell command execution, text table I/O, and stage timing.

No user-supplied path or id is interpolated into a command: the data is always ../plain, and file names are numeric.
"""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

FieldTable = dict[str, list[str]]

DATA_DIRECTORY = Path("../plain")
SPLIT_NAMES = ("train", "enroll", "test")


class Shell:
    def __init__(self, job_count: int) -> None:
        self.job_indices = range(job_count)
        self.stage_seconds: dict[str, float] = {}

    def __call__(self, command: str) -> str:
        result = subprocess.run(["bash", "-o", "pipefail", "-ec", command], capture_output=True, encoding="utf-8")
        if result.returncode:
            sys.exit(f"{command}\n{result.stderr[-2000:]}")
        return result.stdout

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with ThreadPoolExecutor(len(self.job_indices)) as pool:
            return list(pool.map(function, items))

    def run_jobs(self, command: str) -> list[str]:
        """Run `command` once per job in parallel, with JOB replaced by the job index, and return each stdout."""
        return self.map(self, self.expand_pattern(command))

    def expand_pattern(self, pattern: str) -> list[str]:
        return [pattern.replace("JOB", str(job)) for job in self.job_indices]

    def join_job_paths(self, pattern: str) -> str:
        """Return `pattern` expanded for every job, as space-separated arguments."""
        return " ".join(self.expand_pattern(pattern))

    def write_job_files(self, pattern: str, lines: Sequence[str]) -> None:
        for job, path in enumerate(self.expand_pattern(pattern)):
            write_text_lines(path, lines[job :: len(self.job_indices)])

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.stage_seconds[name] = time.perf_counter() - start


def parse_field_table(text: str) -> FieldTable:
    return {key: fields for key, *fields in map(str.split, text.splitlines())}


def read_text_lines(path: str | Path) -> list[str]:
    return Path(path).read_text(encoding="utf-8").splitlines()


def read_field_tables(*paths: str | Path) -> FieldTable:
    return parse_field_table("".join(Path(path).read_text(encoding="utf-8") for path in paths))


def write_text_lines(path: str, lines: Iterable[str]) -> None:
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def read_tests_by_model() -> FieldTable:
    tests = defaultdict(list)
    for line in read_text_lines(DATA_DIRECTORY / "test/trials"):
        model, test = line.split()
        tests[model].append(test)
    return tests
