"""Runs on each node for as long as the job does: reports the job's frozen processes, and leaves none behind.

A process is the job's if it inherited the supervisor's mark, or descends from one that did: SGLang's workers overwrite
their environment when they set their titles. No other process is ever signalled.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import signal
import threading
import time
from typing import NamedTuple

from launcher.plan import STEP_MARK
from launcher.programs.health.suspicions import Suspicions

_PERIOD = 0.5
#: Less than the 30 s after which Slurm kills a cancelled job's steps, this one included.
_GRACE_SECONDS = 25


class Task(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    step: str


class Census:
    """The job's live processes on this node."""

    def __init__(self, mark: str) -> None:
        self._prefix = f"{STEP_MARK}={mark}/".encode()
        self._steps: dict[int, str] = {}
        self._looks: dict[int, int] = {}

    def take(self) -> list[Task]:
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}
        self._steps = {pid: step for pid, step in self._steps.items() if pid in pids}
        self._looks = {pid: self._looks.get(pid, 0) + 1 for pid in pids}
        tasks = []
        for pid in sorted(pids):
            # A step's shell has the mark only once it has run its preamble and become the command.
            if pid in self._steps or self._looks[pid] <= 4 or self._looks[pid] % 8 == 0:
                with contextlib.suppress(OSError, ValueError):
                    name, state, parent = stat_of(pid)
                    step = self._steps.get(pid) or self._steps.get(parent) or self._marked(pid)
                    if step and state != "Z":
                        self._steps[pid] = step
                        tasks.append(Task(pid, name, state, parent, step))
        return tasks

    def take_all(self) -> list[Task]:
        self._looks.clear()
        return self.take()

    def _marked(self, pid: int) -> str:
        with open(f"/proc/{pid}/environ", "rb") as environ:
            return environ.read().partition(self._prefix)[2].partition(b"\0")[0].decode()


def stat_of(pid: int) -> tuple[str, str, int]:
    with open(f"/proc/{pid}/stat", "rb") as stat:
        head, _, rest = stat.read().decode("utf-8", "replace").rpartition(")")
    state, parent = rest.split()[:2]
    return head.partition("(")[2], state, int(parent)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="sentinel")
    parser.add_argument("--mark", required=True)
    parser.add_argument("--scratch", required=True, help="a directory to remove at the end")
    parser.add_argument("--parent", type=int, default=os.getppid(), help="clear up when this process is gone")
    args = parser.parse_args(argv)
    told_to_end, parent = threading.Event(), args.parent
    signal.signal(signal.SIGTERM, lambda number, frame: told_to_end.set())
    census, suspicions = Census(args.mark), Suspicions()
    while os.getppid() == parent and not told_to_end.wait(_PERIOD):
        stopped = {task.step: task for task in census.take() if task.state in "Tt"}
        suspicions.update(
            {(s, "frozen"): (f"{s} ({t.name}, pid {t.pid}) has been stopped", 0) for s, t in stopped.items()}
        )
    _clear_up(census, orphaned=os.getppid() != parent, parent=parent)
    shutil.rmtree(args.scratch, ignore_errors=True)
    return 0


def _clear_up(census: Census, orphaned: bool, parent: int) -> None:
    """Wait for steps that are still stopping, as they are when Slurm ends the job, then kill what is left."""

    def is_step(task: Task) -> bool:
        with contextlib.suppress(OSError, ValueError):
            return orphaned or task.parent == parent or stat_of(task.parent)[0] == "slurmstepd"
        return False

    if orphaned:  # The supervisor of a local run was killed, so no one else will ask them.
        _signal(census.take_all(), signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while time.monotonic() < deadline and any(
        is_step(t) and not t.step.startswith("sentinel") for t in census.take_all()
    ):
        time.sleep(0.1)
    _signal(census.take_all(), signal.SIGKILL)


def _signal(tasks: list[Task], number: int) -> None:
    for task in tasks:
        with contextlib.suppress(OSError):
            os.kill(task.pid, number)
