"""What a job's record says of its deployment now: its revision, which processes run, and which workers are down."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from launcher.plan import ROLES, Plan
from launcher.runtime.events import Event


@dataclass
class Live:
    #: The commands that the job supports. One that an older pdctl started names none.
    can: tuple[str, ...] = ()
    revision: int = 1
    #: The last revision that became ready, if any has.
    good_revision: int | None = None
    #: Whether a revision is on its way up, or else why it is down.
    is_starting: bool = False
    down: dict[str, Any] | None = None
    is_ending: bool = False
    has_other_ports: bool = False
    #: The `started` event of each process that has been started, and the processes that run or ended with 0.
    started: dict[str, Event] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)
    succeeded: set[str] = field(default_factory=set)
    #: Each worker that has been started and not removed: `starting`, `ready` or `down`.
    workers: dict[str, str] = field(default_factory=dict)

    @property
    def down_workers(self) -> list[str]:
        return [name for name, state in self.workers.items() if state == "down"]

    def alive(self, plan: Plan) -> set[str]:
        """Return the Plan's processes that run, and its tasks that have succeeded."""
        return self.running | {p.name for p in plan.processes if p.kind == "task" and p.name in self.succeeded}

    def take(self, event: Event) -> None:
        kind, name = event["event"], str(event.get("process"))
        if kind == "started":
            self.started[name] = event
            self.running.add(name)
            self.succeeded.discard(name)
            self._set_worker(name, "starting")
        elif kind in ("exited", "stopped"):
            self.running.discard(name)
            if kind == "exited" and event.get("status") == 0:
                self.succeeded.add(name)
            # An update has said what it stops.
            if worker_of(name) in self.workers and not (kind == "stopped" and self.is_starting):
                self._set_worker(name, "down")
        elif kind == "worker_back":
            self.workers[str(event.get("worker"))] = "ready"
        elif kind == "serving":
            self.is_starting, self.good_revision = False, self.revision
            self.workers = {w: "ready" if state == "starting" else state for w, state in self.workers.items()}
        elif kind == "update_started":
            self.revision, self.is_starting, self.down = event["revision"], True, None
            staying, starting = (set(map(worker_of, event[key])) for key in ("keep", "start"))
            self.workers = {
                w: state if w in staying else "starting" for w, state in self.workers.items() if w in staying | starting
            }
        elif kind == "deployment_failed":
            self.is_starting, self.down = False, event["cause"]
            running = set(map(worker_of, self.running))
            self.workers = {w: state if w in running else "down" for w, state in self.workers.items()}
        elif kind == "warning" and event.get("kind") == "other_ports":
            self.has_other_ports = True

    def _set_worker(self, process: str, state: str) -> None:
        if self.started.get(process, {}).get("role") in ROLES:
            self.workers[worker_of(process)] = state


def worker_of(process: str) -> str:
    """A worker's first process bears its name, and the others add `.1`, `.2` and so on."""
    return process.partition(".")[0]


def live_state(events: Sequence[Event]) -> Live:
    live = Live()
    for event in events:
        if event["event"] == "job_started":
            live = Live(can=tuple(event.get("can") or ()), is_starting=True)
        elif event["event"] == "verdict":
            live.is_starting, live.is_ending = False, True
        elif not live.is_ending:
            with contextlib.suppress(KeyError, TypeError):
                live.take(event)
    return live
