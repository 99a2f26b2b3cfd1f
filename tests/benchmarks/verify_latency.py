#!/usr/bin/env python3
"""Measure the verifier's single-core latency: warm, from a cold start, and with many users in the store.

Times are medians. The cases are measured in alternating rounds, so that system load affects them equally. The exit
status is 1 if a target is missed. The large store needs 10,000 times a model's size in $TMPDIR, up to --max-gigabytes.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import statistics
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sayso import Store, Verifier
from sayso.core.script import Parser, run_main
from sayso.features.frontend import Fbank
from sayso.features.spectral import extract_static_features
from sayso.io.audio import read_audio

MAX_COLD_SECONDS, MAX_COLD_MEGABYTES = 1.0, 300
COLD_RUN_COUNT = 5
MAX_SLOWDOWN = 1.15  # latency ratio allowed with many users; the margin is for timing noise
# A child process inherits its parent's peak RSS, so a small intermediate process takes the measurement.
LAUNCHER_SCRIPT = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def measure_median_milliseconds(jobs, repeat_count):
    """Return each job's median CPU time in milliseconds, measured in alternating rounds of ten calls."""
    times = {name: [] for name in jobs}
    for _ in range(max(1, repeat_count // 10)):
        for name, job in jobs.items():
            for _ in range(10):
                start = time.process_time()
                job()
                times[name].append(1000 * (time.process_time() - start))
    return {name: statistics.median(durations) for name, durations in times.items()}


def measure_cold_start(verifier, store, audio_path):
    """Return (wall seconds, CPU seconds, peak megabytes) of the `sayso verify` command."""
    command = [sys.executable, "-m", "sayso", "verify", "--bundle", verifier.bundle.folder, "--store", store.folder]
    command += ["--user", "user0", "--threshold", "0", audio_path]
    runs = [
        subprocess.check_output([sys.executable, "-c", LAUNCHER_SCRIPT, *command]).split()
        for _ in range(COLD_RUN_COUNT)
    ]
    exit_statuses, *timings, peak_rss = np.array(runs, float).T
    if exit_statuses.max() > 1:
        sys.exit(f"sayso verify failed with exit status {exit_statuses.max():.0f}.")
    return *np.median(timings, axis=1), peak_rss.max() / (1e6 if sys.platform == "darwin" else 1e3)


def build_large_store(source_store, store_directory, user_count, max_bytes):
    """Return a store with `user_count` copies of one enrollment.

    Users beyond `max_bytes` are saved without matrices.
    """
    user, matrices = source_store.load_user("user0")
    max_full_models, store = max_bytes // sum(matrix.nbytes for matrix in matrices.values()), Store(store_directory)
    for index in range(user_count):
        store.save_user(replace(user, user=f"user{index}"), matrices if index <= max_full_models else {})
    return store


def make_inference_job(model_path, audio_path):
    """Return a callable that runs only the ONNX inference on `audio_path`, without I/O or feature extraction."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])
    samples = read_audio(audio_path, 16000).samples
    frames = extract_static_features([samples], 16000, {"mel": Fbank(filters=80)})["mel"].data
    return partial(session.run, None, {session.get_inputs()[0].name: (frames - frames.mean(axis=0))[None]})


def benchmark_bundle(bundle, args, temporary_directory):
    """Print the measurements of `bundle`, and return the targets that it missed."""
    small_verifier = Verifier(bundle, temporary_directory / "few")
    small_verifier.enroll("user0", [args.clip] * 3, args.phrase if small_verifier.bundle.text_dependent else None)
    large_verifier = Verifier(
        small_verifier.bundle,
        build_large_store(
            small_verifier.store, temporary_directory / "many", args.users, int(args.max_gigabytes * 1e9)
        ),
    )
    jobs = {
        "accepting": partial(small_verifier.verify, "user0", args.clip, threshold=-99),
        "rejecting": partial(small_verifier.verify, "user0", args.clip, threshold=1e9),
        "large_store": partial(large_verifier.verify, "user0", args.clip, threshold=-99),
    }
    if args.embedding_model:
        jobs["network"] = make_inference_job(args.embedding_model, args.clip)
    times = measure_median_milliseconds(jobs, args.repeats)
    print(f"{bundle}\n  loaded: {times['accepting']:.2f} ms to accept, {times['rejecting']:.2f} ms to reject")
    print(f"  loaded, {args.users:,} users: {times['large_store']:.2f} ms")
    is_target_met = {"many users": times["large_store"] < MAX_SLOWDOWN * times["accepting"]}
    if args.embedding_model:
        latency_ratio = max(times["accepting"], times["rejecting"]) / times["network"]
        print(f"  inference only: {times['network']:.2f} ms; ratio of the slower decision to it: {latency_ratio:.2f}")
        is_target_met["loaded"] = latency_ratio < (
            0.2 if list(small_verifier.bundle.system.scorers) == ["gmm_hmm"] else 1
        )
    for user_count, store in ((1, small_verifier.store), (args.users, large_verifier.store)):
        seconds, cpu_seconds, megabytes = measure_cold_start(small_verifier, store, args.clip)
        print(f"  cold, {user_count:,} enrolled: {seconds:.2f} s, {cpu_seconds:.2f} CPU s, {megabytes:.0f} MB")
        is_target_met[f"cold with {user_count:,}"] = seconds < MAX_COLD_SECONDS and megabytes < MAX_COLD_MEGABYTES
    return [f"{bundle}: {target}" for target, passed in is_target_met.items() if not passed]


def main():
    parser = Parser(description=__doc__)
    parser.add_argument("bundles", nargs="+", type=Path, metavar="BUNDLE")
    parser.add_argument("--clip", required=True, metavar="WAV", help="about one second of speech")
    parser.add_argument("--phrase", metavar="TEXT", help="the transcript of --clip")
    parser.add_argument("--embedding-model", metavar="FILE.onnx", help="the network to compare with, such as CAM++")
    parser.add_argument("--users", type=int, default=10_000, metavar="N", help="users in the large store")
    parser.add_argument("--max-gigabytes", type=float, default=3, metavar="GB", help="size limit of the large store")
    parser.add_argument("--repeats", type=int, default=200, metavar="N", help="calls per warm measurement")
    args = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    missed_targets = []
    for bundle in args.bundles:
        with TemporaryDirectory() as temporary_directory:
            missed_targets += benchmark_bundle(bundle, args, Path(temporary_directory))
    print("\n".join(f"Missed: {target}" for target in missed_targets) or "Every target is met.")
    return int(bool(missed_targets))


if __name__ == "__main__":
    run_main(main)
