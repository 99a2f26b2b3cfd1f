"""Tests of runs that are killed, interrupted, concurrent or out of disk space."""

import itertools
import multiprocessing
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from support.marks import allow_fork
from support.processes import is_alive, restore_default_sigint, wait_until
from support.runs import REPOSITORY_ROOT, VOLATILE_PATHS, assert_same_scores
from support.trees import snapshot_directory

pytestmark = allow_fork


def run_until_killed(run, should_kill, *flags):
    """Return the exit code of a forked run that gets SIGKILL before the first file change where should_kill(path)."""

    def kill_on_file_change(event, arguments):
        if event in ("os.rename", "os.remove") and should_kill(str(arguments[event == "os.rename"])):
            os.kill(os.getpid(), signal.SIGKILL)

    process = multiprocessing.get_context("fork").Process(
        target=lambda: (sys.addaudithook(kill_on_file_change), run.run_in_process(*flags))
    )
    process.start()
    process.join()
    return process.exitcode


def make_nth_change_predicate(change_number, path_substring=""):
    counter = itertools.count(1)
    return lambda path: path_substring in path and next(counter) == change_number


def test_rerun_recovers_from_sigkill_at_random_file_changes(run, tmp_path):
    """Interrupt a settings change each time, so that stale and new files could be confused."""
    run = replace(run, flags=(*run.flags, "--opt", "fusion.folds=2", "--stop-stage", 5))
    old_flags, new_flags = (), ("--opt", "features.mfcc.lifter=0", "scorers.gmm_hmm.tau=5")
    run.run_in_process(*old_flags)
    shutil.copytree(run.output_directory, tmp_path / "old")
    expected_snapshots = {old_flags: snapshot_directory(run.output_directory, VOLATILE_PATHS)}
    change_count = multiprocessing.Value("i", 0)
    assert run_until_killed(run, lambda path: setattr(change_count, "value", change_count.value + 1), *new_flags) == 0
    expected_snapshots[new_flags] = snapshot_directory(run.output_directory, VOLATILE_PATHS)
    assert expected_snapshots[old_flags]["scores/eval.scores"] != expected_snapshots[new_flags]["scores/eval.scores"]

    for iteration, kill_point in enumerate(random.Random(0).sample(range(1, change_count.value + 1), 20)):
        shutil.rmtree(run.output_directory)
        shutil.copytree(tmp_path / "old", run.output_directory)
        assert run_until_killed(run, make_nth_change_predicate(kill_point), *new_flags) == -signal.SIGKILL
        for name, content in snapshot_directory(run.output_directory, VOLATILE_PATHS).items():
            is_complete = content in (expected_snapshots[old_flags].get(name), expected_snapshots[new_flags].get(name))
            assert is_complete or name.endswith(".sayso-partial"), (kill_point, name)
        flags = (old_flags, new_flags)[iteration % 2]
        run.run_in_process(*flags)
        assert snapshot_directory(run.output_directory, VOLATILE_PATHS) == expected_snapshots[flags], kill_point


@pytest.mark.parametrize(
    ("system", "kill_point"),
    [
        ("gmm_hmm", (3, "/checkpoints/")),
        ("gmm_hmm", (1, "/ali/")),
        ("gmm_ubm", (26, "/checkpoints/")),
        ("ivector_hmm", (2, "/checkpoints/scorer.ivector.extractor")),
    ],
)
def test_training_resumes_from_last_checkpoint(run, system, kill_point):
    run = replace(run, system=system)
    assert run_until_killed(run, make_nth_change_predicate(*kill_point)) == -signal.SIGKILL
    run.run_in_process()
    logged_passes = re.findall(r"\S+: pass \d+", (run.output_directory / "log" / "run.log").read_text())
    assert "resuming after pass" in (run.output_directory / "log" / "run.log").read_text()
    assert (
        len(logged_passes) - len(set(logged_passes)) <= 1
    )  # only the HMM's last round is repeated, for its alignments
    uninterrupted_run = replace(run, experiment_root=run.experiment_root / "unbroken")
    uninterrupted_run.run_in_process()
    assert_same_scores(run.read_scores(), uninterrupted_run.read_scores())


def test_lock_rejects_concurrent_run(run, read_barrier, reference_scores):
    first_process = run.start_process()
    read_barrier.wait_for_reader()
    assert f"another run (process {first_process.pid})" in run.run_in_process(expected_status=1)
    read_barrier.release_reader()
    output, _ = first_process.communicate()
    assert first_process.returncode == 0, output
    assert_same_scores(run.read_scores(), reference_scores)


@pytest.mark.parametrize(
    ("stop_run", "status", "message"),
    [
        (lambda run, worker: os.killpg(run.pid, signal.SIGINT), 130, "interrupted"),
        (lambda run, worker: run.send_signal(signal.SIGINT), 130, "interrupted"),
        (lambda run, worker: run.kill(), -signal.SIGKILL, ""),
        (lambda run, worker: worker.kill(), 1, "A worker process died"),
    ],
    ids=["ctrl-c", "sigint-to-parent", "sigkill-to-parent", "sigkill-to-worker"],
)
def test_stopped_run_terminates_workers_and_allows_rerun(
    run, read_barrier, reference_scores, stop_run, status, message
):
    process = run.start_process("--nj", 2, preexec_fn=restore_default_sigint)
    ancestors = read_barrier.wait_for_reader().parents()
    workers = psutil.Process(process.pid).children()
    assert len(workers) == 2
    stop_run(process, next(worker for worker in workers if worker in ancestors))
    wait_until(lambda: process.poll() is not None and not any(map(is_alive, workers)))
    read_barrier.release_reader()
    output, _ = process.communicate()
    assert process.returncode == status and message in output and "Traceback" not in output, output
    run.run_in_process()
    assert_same_scores(run.read_scores(), reference_scores)


@pytest.mark.parametrize("job_count", [1, 2])
def test_full_disk_produces_one_error_message(run, tmp_path, job_count):
    """Run on a small tmpfs in a private mount namespace."""
    run.experiment_root.mkdir()
    unshare_command = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs -o size=300k none "$0"; "$@"',
        run.experiment_root,
    ]
    if not shutil.which("unshare") or subprocess.run([*unshare_command, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a file system")
    command = [*unshare_command, REPOSITORY_ROOT / "run.sh", *run.build_arguments("--nj", job_count)]
    result = subprocess.run(command, env={**os.environ, "SAYSO_VENV": sys.prefix}, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.count("the disk is full") == 1 and "Traceback" not in result.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full, to which every write fails")
@pytest.mark.parametrize("name", ["feats/train/mfcc.3.ark", "final.mdl", "scores/raw/eval/index.json"])
def test_rerun_succeeds_after_disk_space_is_freed(run, reference_scores, name):
    link_path = run.output_directory / name
    link_path.parent.mkdir(parents=True)
    link_path.symlink_to("/dev/full")
    assert run.run_in_process(expected_status=1).count("the disk is full") == 1
    link_path.unlink()
    run.run_in_process()
    assert_same_scores(run.read_scores(), reference_scores)
