#!/usr/bin/env python3
"""Time utils/copy_*.py against Kaldi's tools, on archives of many small records and of a few large ones.

Times are CPU seconds and include startup. SAYSO_KALDI_BIN is the directory of Kaldi's executables.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import REPOSITORY_ROOT, format_markdown_table

from sayso.core import script
from sayso.io.kaldi.archive import KeyedArray, write_archive

ARCHIVES = [  # (tool, record count, mean record shape)
    ("feats", 40_000, (100, 13)),
    ("feats", 40, (30_000, 40)),
    ("vector", 200_000, (200,)),
    ("int-vector", 100_000, (100,)),
    ("int-vector", 100, (100_000,)),
]
CONVERSIONS = {  # ordered so that Kaldi writes every source archive before it is read
    "binary": "ark:x.ark ark:out",
    "from scp": "scp:x.scp ark:out",
    "to text": "ark:subset.ark ark,t:text",
    "from text": "ark:text ark:out",
    "compress": "--compress=true ark:x.ark ark:compressed.ark",
    "decompress": "ark:compressed.ark ark:out",
}


def generate_records(tool: str, record_count: int, shape: tuple[int, ...]) -> Iterator[KeyedArray]:
    """Yield `record_count` random records for `tool`. Lengths vary by 20% around `shape[0]`, except for vectors."""
    rng = np.random.default_rng(0)
    for index in range(record_count):
        record_shape = shape if tool == "vector" else (round(shape[0] * rng.uniform(0.8, 1.2)), *shape[1:])
        values = (
            rng.integers(1, 3000, record_shape, np.int32)
            if tool == "int-vector"
            else rng.standard_normal(record_shape, np.float32)
        )
        yield f"speaker{index // 20:05}-{index:07}", values


def measure_cpu_seconds(command: list, directory: Path) -> float:
    """Run `command` in `directory`, and return its user and system CPU time in seconds."""
    (directory / command[-1].partition(":")[2]).unlink(missing_ok=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, command)), cwd=directory, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = script.Parser(description=__doc__)
    parser.add_argument(
        "--repeats",
        type=script.parse_positive_int,
        default=3,
        help="runs per measurement; the minimum is reported (default: 3)",
    )
    repeats = range(parser.parse_args().repeats)
    rows = [["Tool", "Records", *CONVERSIONS]]
    with tempfile.TemporaryDirectory(prefix="sayso-benchmark-") as temporary_directory:
        directory = Path(temporary_directory)
        for tool, record_count, shape in ARCHIVES:
            write_archive(directory / "x.ark", generate_records(tool, record_count, shape), directory / "x.scp")
            write_archive(
                directory / "subset.ark",
                generate_records(tool, record_count if tool == "int-vector" else record_count // 10, shape),
            )
            sayso_command = [sys.executable, REPOSITORY_ROOT / "utils" / f"copy_{tool.replace('-', '_')}.py"]
            kaldi_command = [Path(os.environ.get("SAYSO_KALDI_BIN", ""), f"copy-{tool}")]
            row = [tool, f"{record_count:,} of {' by '.join(f'{size:,}' for size in shape)}"]
            for arguments in CONVERSIONS.values():
                if "compressed.ark" in arguments and tool != "feats":
                    row.append("")
                    continue
                sayso_seconds, kaldi_seconds = (
                    min(measure_cpu_seconds(command + arguments.split(), directory) for _ in repeats)
                    for command in (sayso_command, kaldi_command)
                )
                row.append(f"{sayso_seconds:.2f} / {kaldi_seconds:.2f} = {sayso_seconds / kaldi_seconds:.2f}")
            rows.append(row)
    print(f"CPU seconds: sayso / Kaldi.\n\n{format_markdown_table(rows)}")


if __name__ == "__main__":
    script.run_main(main)
