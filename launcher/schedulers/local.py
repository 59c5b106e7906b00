"""A run on this machine. It ends with the process that started it."""

import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
import weakref
from collections.abc import Callable, Sequence

import psutil

from launcher.jobs.directory import JobDirectory
from launcher.jobs.status import FORGOTTEN, Scheduled
from launcher.runtime.rundir import RunDir
from launcher.schedulers import Launch, Scheduler, detached, numbered_directory, start_each


def local_path() -> str:
    """Return the PATH of a local run, on which pdctl's own environment comes first."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath), "/usr/sbin"])


class Local(Scheduler):
    is_attached = True

    def __init__(self) -> None:
        #: The supervisors that this process has started, and those that it has found.
        self._children: dict[JobDirectory, subprocess.Popen[bytes]] = {}
        self._found = weakref.WeakKeyDictionary[JobDirectory, "psutil.Process | None"]()

    def submit(
        self, launches: Sequence[Launch], warn: Callable[[str], None], announce: Callable[[list[JobDirectory]], None]
    ) -> list[JobDirectory]:
        return start_each(self, launches, self._start, announce)

    def _start(self, launch: Launch) -> JobDirectory:
        run = numbered_directory(launch.plan, "local", lambda run: launch.write(run, launch.plan, None, None))
        command = [sys.executable, str(run.bundle), "supervise", str(run.path), run.job_id, f"--parent={os.getpid()}"]
        job = JobDirectory(run)
        self._children[job] = detached(command, run, {**os.environ, "PATH": local_path(), **launch.secrets})
        return job

    def describe(self, job: JobDirectory) -> Scheduled:
        if self._supervisor(job):
            return Scheduled("RUNNING")
        child = self._children.get(job)
        return Scheduled("COMPLETED" if child and child.returncode == 0 else FORGOTTEN, is_over=True)

    def cancel(self, job: JobDirectory, at_once: bool) -> None:
        if supervisor := self._supervisor(job):
            with contextlib.suppress(psutil.NoSuchProcess):
                supervisor.send_signal(signal.SIGINT)

    def _supervisor(self, job: JobDirectory) -> psutil.Process | None:
        if child := self._children.get(job):
            return psutil.Process(child.pid) if child.poll() is None else None
        if not (process := self._found.get(job)):
            # One that has only just started has not yet recorded its pid.
            pids: Sequence[object] = [job.history.pid] if job.refresh().events else psutil.pids()
            process = self._found[job] = next(filter(None, (_supervising(pid, job.run) for pid in pids)), None)
        with contextlib.suppress(psutil.Error):
            # psutil notices if the pid has gone to another process since.
            if process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


def _supervising(pid: object, run: RunDir) -> psutil.Process | None:
    """Return the process if it is this run's supervisor. Files are compared, since links and renames change paths."""
    if not isinstance(pid, int):
        return None
    with contextlib.suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(pid)
        words = process.cmdline()
        command, folder, job_id = words[2:5]
        if (command, job_id) != ("supervise", run.job_id):
            return None
        with contextlib.suppress(OSError):
            if os.path.samefile(f"/proc/{pid}/fd/1", run.job_log):
                return process
        return process if os.path.samefile(folder, run.path) else None
    return None


LOCAL = Local()
