"""Process monitoring, and a barrier that blocks a run while it reads one recording."""

import shlex
import signal
import time

import psutil

from sayso.io.tables import read_table, write_table


def wait_until(condition, timeout_seconds=180):
    """Poll `condition` and return its first true value. `timeout_seconds` only prevents a failing test from hanging."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition was not met within {timeout_seconds} s"
        time.sleep(0.02)
    return value


def restore_default_sigint():
    """Restore the default SIGINT handler, as a preexec_fn. Children of a background test run inherit SIG_IGN."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class ReadBarrier:
    """Replacement of one wav.scp entry by a command that blocks its reader until `release_reader` is called."""

    def __init__(self, wav_scp, work_directory):
        self.reader_pid_path, self.release_path = work_directory / "arrived", work_directory / "opened"
        table, script_path = dict(read_table(wav_scp)), work_directory / "barrier.sh"
        utterance = sorted(table)[1]  # the sample rate probe reads the first entry, but not the second
        script_path.write_text(
            f"cd {shlex.quote(str(work_directory))}; echo $$ > arriving; mv arriving arrived\n"
            f"until [ -e opened ]; do sleep 0.05; done; cat {shlex.quote(table[utterance])}\n"
        )
        write_table(wav_scp, table | {utterance: f"sh {shlex.quote(str(script_path))} |"})

    def wait_for_reader(self):
        """Wait until a reader reaches the barrier, and return the blocked command's process."""
        wait_until(self.reader_pid_path.exists)
        return psutil.Process(int(self.reader_pid_path.read_text()))

    def release_reader(self):
        self.release_path.touch()
