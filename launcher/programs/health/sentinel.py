"""Runs on each node for as long as the job does: reports the job's frozen processes, and leaves none behind.

A process is the job's if it inherited the supervisor's mark, or descends from one that did: SGLang's workers overwrite
their environment when they set their titles. No other process is ever signalled. Children that a step had before its
script began are not the job's: with squashfuse, pyxis keeps such helpers stopped on purpose.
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

from launcher.programs.health import Suspicions
from launcher.step_io import STEP_BEGAN, STEP_MARK, report

_PERIOD = 0.5
#: Less than the 30 s after which Slurm kills a cancelled job's steps, this one included.
_GRACE_SECONDS = 25
#: A step that Slurm is just starting when it ends the job still runs briefly. By this age, its processes can be seen.
_STARTING_SECONDS = 2


class Task(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    step: str


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    #: In clock ticks since the machine booted.
    started: int


class WatchedStep(NamedTuple):
    name: str
    #: The start time and process id that all of the step's children come after. It is empty outside a container.
    began: tuple[int, ...]


class Census:
    """The job's live processes on this node."""

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._steps: dict[int, WatchedStep] = {}
        #: What runs already is looked at once, and not four times in a row as a new process is.
        self._looks = {int(name): 7 for name in os.listdir("/proc") if name.isdigit()}

    def take(self) -> list[Task]:
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}
        self._steps = {pid: step for pid, step in self._steps.items() if pid in pids}
        self._looks = {pid: self._looks.get(pid, 0) + 1 for pid in pids}
        tasks = []
        for pid in sorted(pids):
            # A step's shell has the mark only once it has run its preamble and become the command.
            if pid in self._steps or self._looks[pid] <= 4 or self._looks[pid] % 8 == 0:
                with contextlib.suppress(OSError, ValueError):
                    stat = stat_of(pid)
                    step = self._steps.get(pid) or self._inherited(pid, stat) or self._marked(pid)
                    if step and stat.state != "Z":
                        self._steps[pid] = step
                        tasks.append(Task(pid, stat.name, stat.state, stat.parent, step.name))
        return tasks

    def take_all(self) -> list[Task]:
        self._looks.clear()
        return self.take()

    def _inherited(self, pid: int, stat: Stat) -> WatchedStep | None:
        step = self._steps.get(stat.parent)
        return step if step and (stat.started, pid) > step.began else None

    def _marked(self, pid: int) -> WatchedStep | None:
        data = _read(pid, "environ")
        if self._mark.encode() not in data:
            return None
        environ = dict(entry.partition("=")[::2] for entry in os.fsdecode(data).split("\0"))
        mark, _, name = environ.get(STEP_MARK, "").partition("/")
        return WatchedStep(name, tuple(map(int, environ.get(STEP_BEGAN, "").split()))) if mark == self._mark else None


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()


def stat_of(pid: int) -> Stat:
    head, _, rest = _read(pid, "stat").decode("utf-8", "replace").rpartition(")")
    fields = rest.split(None, 20)
    return Stat(head.partition("(")[2], fields[0], int(fields[1]), int(fields[19]))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="sentinel")
    parser.add_argument("--mark", required=True)
    parser.add_argument("--scratch", required=True, help="a directory to remove at the end")
    parser.add_argument("--parent", type=int, default=os.getppid(), help="clear up when this process is gone")
    args = parser.parse_args(argv)
    told_to_end, parent = threading.Event(), args.parent
    signal.signal(signal.SIGTERM, lambda number, frame: told_to_end.set())
    census, suspicions = Census(args.mark), Suspicions()
    report("answer", "", is_last=True)
    while os.getppid() == parent and not told_to_end.wait(_PERIOD):
        stopped = {task.step: task for task in census.take() if task.state in "Tt"}
        said = {(s, "frozen"): (f"{s} ({t.name}, pid {t.pid}) has been stopped", 0) for s, t in stopped.items()}
        suspicions.update(said)
    _clear_up(census, orphaned=os.getppid() != parent, parent=parent)
    shutil.rmtree(args.scratch, ignore_errors=True)
    return 0


def _clear_up(census: Census, orphaned: bool, parent: int) -> None:
    """Wait for steps that are still stopping, as they are when Slurm ends the job, then kill what is left."""

    def is_step(task: Task) -> bool:
        with contextlib.suppress(OSError, ValueError):
            return orphaned or task.parent == parent or stat_of(task.parent).name == "slurmstepd"
        return False

    if orphaned:  # The supervisor of a local run was killed, so no one else will ask them.
        _signal(census.take_all(), signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    if "SLURM_STEP_ID" in os.environ:
        time.sleep(max(_STARTING_SECONDS - _age_of_newest_step(), 0))
    left = census.take_all()
    while time.monotonic() < deadline and any(is_step(t) and not t.step.startswith("sentinel") for t in left):
        time.sleep(0.1)
        left = census.take_all()
    _signal(left, signal.SIGKILL)
    # One of them may have forked since it was counted.
    if left:
        _signal(census.take_all(), signal.SIGKILL)


def _age_of_newest_step() -> float:
    ticks = 0
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):
            if (stat := stat_of(int(name))).name == "slurmstepd" and stat.state != "Z":
                ticks = max(ticks, stat.started)
    return max(time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"), 0)


def _signal(tasks: list[Task], number: int) -> None:
    for task in tasks:
        with contextlib.suppress(OSError):
            os.kill(task.pid, number)
