"""The supervisor: starts each process of a Plan when what it needs is ready, and stops them all in reverse.

One loop owns all state. Signal handlers and probe threads only wake it. It knows no engine: a service that exits,
with any status, or a task that exits with another than 0, fails the job, and the first such failure is the cause.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from launcher.plan import REPORT_PREFIX, Plan, Process
from launcher.runtime import probes
from launcher.runtime.cause import Cause, Failure
from launcher.runtime.events import Record
from launcher.runtime.rundir import RunDir
from launcher.runtime.spawners import Spawner
from launcher.runtime.tail import Tail, last_lines, size_of

_TICK = 0.25
#: How long a failed task waits for the service that may have caused it to be seen dead.
_BLAME_SECONDS = 1.0
_KILL_SECONDS = 10.0


class Interrupted(Exception):
    """The job was told to end."""


class Wakeup:
    """Sleeps until a signal comes, a child exits or a probe passes, and counts the requests to end."""

    def __init__(self, parent: int | None = None) -> None:
        self._signals = 0
        self._parent = parent
        self._read, self._write = os.pipe()
        for end in (self._read, self._write):
            os.set_blocking(end, False)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._count)

    @property
    def requests(self) -> int:
        """A local run also ends with the command that started it."""
        return self._signals or int(self._parent not in (None, os.getppid()))

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write, b".")

    def sleep(self, seconds: float) -> None:
        if select.select([self._read], [], [], max(seconds, 0))[0]:
            os.read(self._read, 4096)

    def _count(self, number: int, frame: object) -> None:
        self._signals += 1


@dataclass
class Child:
    process: Process
    handle: subprocess.Popen[bytes]
    started: float
    reports: Tail | None
    prober: probes.Prober | None
    #: Whether what waits for it may start, and whether its exit has been dealt with.
    ready: bool = False
    gone: bool = False
    #: The cause that it reported itself.
    reported: Cause | None = None


class Supervisor:
    def __init__(self, run: RunDir, record: Record, spawner: Spawner, wakeup: Wakeup) -> None:
        self.run = run
        self.record = record
        self.spawner = spawner
        self.wakeup = wakeup
        self.env: Mapping[str, str] = os.environ
        self.children: dict[str, Child] = {}
        self._stages: list[str] = []

    def supervise(self, plan: Plan) -> None:
        """Run a bound Plan until its work is done. Raises Failure or Interrupted; `stop` must follow in any case."""
        self._stages = list(dict.fromkeys(process.stage for process in plan.processes))
        waiting = list(plan.processes)
        serving = False
        while True:
            self._observe()
            if not serving and self._are_ready(plan.ready_after):
                serving = True
                self.record.add("serving", url=str(plan.url))
                if plan.until:
                    self.record.add("benchmarking")
            if plan.until and self._are_ready(plan.until):
                return
            startable = [process for process in waiting if self._are_ready(process.after)]
            for process in startable:
                self._start(process)
            if startable:
                waiting = [process for process in waiting if process.name not in self.children]
            else:
                self.wakeup.sleep(_TICK)

    def run_tasks(self, tasks: Sequence[Process]) -> None:
        """Run tasks side by side, and return when all have ended."""
        for task in tasks:
            self._start(task)
        while True:
            self._observe()
            if self._are_ready(task.name for task in tasks):
                return
            self.wakeup.sleep(_TICK)

    def stop(self) -> None:
        """Stop everything, the last stage first. Each request to end after the first one skips the waiting."""
        patience = max(self.wakeup.requests, 1)
        stages = [*self._stages, *(child.process.stage for child in self.children.values())]
        for stage in reversed(list(dict.fromkeys(stages))):
            group = [child for child in self.children.values() if child.process.stage == stage]
            steps = {child.process.name: child.handle for child in group if child.handle.poll() is None}
            self.spawner.terminate(steps)
            deadline = time.monotonic() + max((child.process.stop_seconds for child in group), default=0)
            self._await(steps.values(), deadline, patience)
            self.spawner.kill({child.process.name: child.handle for child in group if not child.gone})
            self._await(steps.values(), time.monotonic() + _KILL_SECONDS)
            for child in group:
                child.handle.kill()
                self._relay(child)
                child.gone = True
                if child.prober:
                    child.prober.cancelled.set()
                if child.process.name in steps:
                    self.record.add("stopped", process=child.process.name, status=child.handle.poll())

    def tear_down(self, tasks: Sequence[Process]) -> None:
        """Run tasks one after another once the job's verdict stands. Their failure is only reported."""
        for task in tasks:
            with contextlib.suppress(Failure):
                handle = self._start(task).handle
                self._await([handle], time.monotonic() + task.timeout)
                if handle.poll() != 0:
                    self.record.add("warning", message=f"{task.name} did not succeed; see {task.log}")
                self.stop()

    def _await(self, handles: Iterable[subprocess.Popen[bytes]], deadline: float, patience: int | None = None) -> None:
        while any(handle.poll() is None for handle in handles) and time.monotonic() < deadline:
            if patience is not None and self.wakeup.requests > patience:
                return
            self.wakeup.sleep(min(_TICK, deadline - time.monotonic()))

    def _are_ready(self, names: Iterable[str]) -> bool:
        return all(name in self.children and self.children[name].ready for name in names)

    def _start(self, process: Process) -> Child:
        log, node = self.run.logs / str(process.log), self.spawner.hosts[process.node]
        offset = size_of(log)
        try:
            with open(log, "ab") as stream:
                handle = subprocess.Popen(
                    self.spawner.command(process),
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=subprocess.STDOUT,
                    env=self.env,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            message = f"{process.name} could not be started: {error}"
            raise Failure(
                Cause("start_failed", message, "check the output directory's disk", process.name, node)
            ) from error
        prober = probes.Prober(process.probes, log, offset, self.wakeup.wake) if process.probes else None
        child = Child(process, handle, time.monotonic(), Tail(log, offset) if process.reports else None, prober)
        child.ready = process.kind == "service" and not prober
        self.children[process.name] = child
        self.record.add("started", process=process.name, role=process.role, node=node, log=log.name, pid=handle.pid)
        if prober:
            prober.start()
        return child

    def _observe(self) -> None:
        if self.wakeup.requests:
            raise Interrupted
        # Services first: when one dies, the tasks that use it fail too.
        for child in sorted(self.children.values(), key=lambda child: child.process.kind == "task"):
            if child.gone:
                continue
            status = child.handle.poll()
            self._relay(child)
            if status is not None:
                self._exited(child, status)
            elif not child.ready:
                self._check_progress(child)

    def _check_progress(self, child: Child) -> None:
        process = child.process
        pending = child.prober.pending if child.prober else None
        if process.kind == "service" and not pending:
            child.ready = True
            self.record.add("ready", process=process.name)
        elif process.timeout and time.monotonic() - child.started > process.timeout:
            late = f"is not ready: {probes.describe(pending)}" if pending else "has not finished"
            message = f"after {process.timeout:g} s, {process.name} {late}"
            self._fail(child, "startup_timeout", message, "if it is only slow, raise health_check.max_attempts")

    def _exited(self, child: Child, status: int) -> None:
        process = child.process
        child.gone = True
        if child.prober:
            child.prober.cancelled.set()
        self.spawner.kill({process.name: child.handle})
        self.record.add("exited", process=process.name, status=status)
        if process.kind == "task" and status == 0:
            child.ready = True
            return
        deadline = time.monotonic() + (_BLAME_SECONDS if process.kind == "task" and process.critical else 0)
        while time.monotonic() < deadline:
            self.wakeup.sleep(deadline - time.monotonic())
            self._observe()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        self._fail(child, "process_exited", f"{process.name} {how}", f"read logs/{process.log}")

    def _fail(self, child: Child, kind: str, message: str, fix: str) -> None:
        process = child.process
        if process.critical and child.reported:
            raise Failure(child.reported)
        if process.critical:
            evidence = last_lines(self.run.logs / str(process.log), 8)
            raise Failure(Cause(kind, message, fix, process.name, self.spawner.hosts[process.node], evidence))
        child.ready = True
        self.record.add("warning", message=f"{message}; it is not critical")

    def _relay(self, child: Child) -> None:
        for lines in iter(child.reports.lines, []) if child.reports else ():
            for line in lines:
                with contextlib.suppress(ValueError, TypeError, KeyError):
                    if line.startswith(REPORT_PREFIX):
                        report = json.loads(line[len(REPORT_PREFIX) :])
                        if report["event"] == "cause":
                            culprit = self.children.get(report.get("culprit"), child).process
                            node = self.spawner.hosts[culprit.node]
                            words = (report["kind"], report["message"], report.get("fix", ""))
                            child.reported = Cause(*words, culprit.name, node, tuple(report.get("evidence", ())))
                        elif report["event"] in ("progress", "result", "warning"):
                            self.record.add(**{**report, "process": child.process.name})
