"""The one reading of a job's events: its state, its deployment, its benchmarks and the answers to its requests."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from launcher.jobs.loading import Loading
from launcher.measure.point import number
from launcher.plan import ROLES, Plan
from launcher.runtime.events import Event, read_events
from launcher.runtime.rundir import RunDir

#: A kept job whose deployment is down has not ended, and does not serve. It is `starting`, and has a cause.
_STATE_AFTER = {
    **dict.fromkeys(("job_started", "update_started", "deployment_failed"), "starting"),
    **dict.fromkeys(("serving", "benchmark_ended"), "ready"),
    **dict.fromkeys(("benchmarking", "benchmark_started"), "benchmarking"),
}
#: The events that are worth a line to someone who waits. The job's own log has them all.
MILESTONES = (
    *("job_started", "progress", "result", "warning", "link_down", "link_up", "serving", "verdict"),
    *("benchmark_started", "benchmark_ended", "update_started", "deployment_failed", "kept"),
    *("node_lost", "worker_back", "healed"),
)


class Ending(NamedTuple):
    """How a job or a benchmark ended."""

    state: str
    cause: dict[str, Any] | None


@dataclass
class BenchmarkRun:
    number: int
    revision: int
    #: Its folder in the job's directory, which is empty for `logs/`; and the request that it ran for, if any.
    folder: str
    request: str | None
    is_own: bool
    start: float
    ending: Ending | None = None
    has_warm_cache: bool = False


@dataclass
class History:
    """A requeue begins it anew, apart from `events`, `blamed` and `spans`."""

    events: list[Event] = field(default_factory=list)
    blamed: list[str] = field(default_factory=list)
    #: The first and the last time that was recorded, for each time that the job was started.
    spans: list[list[float]] = field(default_factory=list)
    #: The events since the last start that have a time.
    attempt: list[Event] = field(default_factory=list)

    state: str = "pending"
    url: str | None = None
    verdict: Ending | None = None
    #: Whether all has stopped after the verdict.
    has_ended: bool = False
    #: The commands that it supports, the Plans that it reads, its supervisor, and its hosts in the Plan's order.
    can: tuple[str, ...] = ()
    plan_version: int = 1
    pid: int | None = None
    hosts: tuple[str, ...] = ()
    own_host: str | None = None
    #: When its time limit ends it, in seconds since 1970.
    ends_at: float | None = None
    #: What became of each host that it has lost.
    lost_hosts: dict[str, str] = field(default_factory=dict)
    has_other_ports: bool = False
    #: The id and the directory of the attempt that it has submitted in its place.
    retried: tuple[str, str] | None = None

    revision: int = 1
    #: The last revision that became ready, if any has; and those in which the KV cache went over TCP.
    good_revision: int | None = None
    over_tcp: set[int] = field(default_factory=set)
    #: Whether a revision is on its way up, or else why it is down.
    is_starting: bool = False
    down: dict[str, Any] | None = None
    #: Whether what a lost node had is moving to a spare; the workers that start again; and what is done without.
    is_healing: bool = False
    returning: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)
    #: The `started` event of each process that has been started, and the processes that run or ended with 0.
    started: dict[str, Event] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)
    succeeded: set[str] = field(default_factory=set)
    #: The phase of loading that each process last logged.
    phases: dict[str, str] = field(default_factory=dict)
    loading: Loading = field(default_factory=Loading, compare=False)
    #: Each worker that has been started and not removed: `starting`, `ready` or `down`.
    workers: dict[str, str] = field(default_factory=dict)
    #: What is wrong with each port, or member of a bond, that has gone down and is not back.
    down_links: dict[tuple[str, str], str] = field(default_factory=dict)
    #: When the sampler of metrics was started.
    sampler_starts: list[float] = field(default_factory=list)

    benchmarks: list[BenchmarkRun] = field(default_factory=list)
    #: The concurrency of each point that was begun, and the last that was heard of a benchmark.
    points_begun: list[int] = field(default_factory=list)
    progress: Event | None = None
    #: What went wrong without failing the job: no point met the limits, a link went down, or an optional step failed.
    shortfalls: list[str] = field(default_factory=list)
    #: By request: its `update_started`, and its `request_ended`.
    updates: dict[str, Event] = field(default_factory=dict)
    answers: dict[str, Event] = field(default_factory=dict)

    @property
    def down_workers(self) -> list[str]:
        return [name for name, state in self.workers.items() if state == "down"]

    @property
    def is_mending(self) -> bool:
        """Whether something that it has lost is coming back by itself."""
        return bool(self.is_healing or self.returning) and not self.verdict

    @property
    def lost_nodes(self) -> dict[int, str]:
        return {node: host for node, host in enumerate(self.hosts) if host in self.lost_hosts}

    def alive(self, plan: Plan) -> set[str]:
        """Return the Plan's processes that run, and its tasks that have succeeded."""
        return self.running | {p.name for p in plan.steps if p.is_task and p.name in self.succeeded}

    def extend(self, events: Iterable[Event]) -> History:
        for event in events:
            self.events.append(event)
            if event["event"] == "job_started":
                vars(self).update(vars(History(self.events, self.blamed, self.spans)))
            if time := number(event.get("time")):
                self.spans += [] if self.attempt else [[time, time]]
                self.spans[-1][1] = time
                self.attempt.append(event)
            self.state = _STATE_AFTER.get(event["event"], self.state)
            self.loading.take(event)
            # An event that is damaged is passed over.
            with contextlib.suppress(LookupError, TypeError, ValueError, OverflowError):
                self._take_of_job(event["event"], event)
                self._take_of_benchmark(event["event"], event)
                if not self.verdict:
                    self._take_of_deployment(event["event"], event)
        return self

    def _take_of_job(self, kind: str, event: Event) -> None:
        if kind == "job_started":
            self.is_starting, self.pid, self.plan_version = True, event.get("pid"), event.get("plan_version", 1)
            self.can, self.own_host = tuple(event.get("can") or ()), event.get("host")
        if kind in ("job_started", "surveyed", "node_lost"):
            self.hosts = tuple(map(str, event["nodes"]))
        elif kind == "time_limit":
            self.ends_at = number(event["ends_at"])
        elif kind in ("verdict", "ended"):
            self.verdict, self.has_ended, self.is_starting = _ending(event), kind == "ended", False
        elif kind == "blamed":
            self.blamed += map(str, event["nodes"])
        elif kind == "retried":
            self.retried = str(event["job_id"]), str(event["output_dir"])
        elif kind == "request_ended":
            self.answers[event["request"]] = event
        elif event.get("kind") == "other_ports":
            self.has_other_ports = True
        elif event.get("kind") == "tcp_fallback":
            self.over_tcp.add(self.revision)

    def _take_of_benchmark(self, kind: str, event: Event) -> None:
        if kind in ("benchmarking", "benchmark_started", "progress", "result"):
            self.progress = event
        if kind == "benchmark_started":
            which = int(event["number"]), int(event["revision"]), event["folder"], event.get("request")
            self.benchmarks.append(BenchmarkRun(*which, bool(event.get("is_own")), event["time"]))
        elif kind == "benchmark_ended":
            self.benchmarks[-1].ending = _ending(event)
        elif kind == "progress" and "begins" in event:
            self.points_begun.append(event["begins"])
        elif event.get("kind") in ("unmet", "not_critical"):
            self.shortfalls.append(str(event["message"]))
        elif event.get("kind") == "warm_cache":
            self.benchmarks[-1].has_warm_cache = True

    def _take_of_deployment(self, kind: str, event: Event) -> None:
        name = str(event.get("process"))
        if kind == "started":
            self.started[name], self.phases[name] = event, ""
            self.running.add(name)
            self.succeeded.discard(name)
            self._set_worker(name, "starting")
            self.sampler_starts += [float(event["time"])] if name == "metrics" else []
        elif kind == "phase":
            self.phases[name] = str(event["message"])
        elif kind in ("exited", "stopped"):
            self.running.discard(name)
            if kind == "exited" and event.get("status") == 0:
                self.succeeded.add(name)
            # An update has said what it stops.
            is_meant = worker_of(name) in self.returning or (kind == "stopped" and self.is_starting)
            if worker_of(name) in self.workers and not is_meant:
                self._set_worker(name, "down")
        elif kind == "link_down":
            self.down_links[event["node"], event["link"]] = str(event["message"])
            self.shortfalls.append(str(event["message"]))
        elif kind == "link_up":
            del self.down_links[event["node"], event["link"]]
        elif kind in ("node_lost", "worker_lost", "worker_back", "healed"):
            self._take_of_loss(kind, event)
        elif kind == "serving":
            self.is_healing, self.returning = False, set()
            self.is_starting, self.good_revision, self.url = False, self.revision, event.get("url") or None
            self.workers = {w: "ready" if state == "starting" else state for w, state in self.workers.items()}
        elif kind == "update_started":
            self.revision, self.is_starting, self.down = int(event["revision"]), True, None
            self.updates[event["request"]], self.down_links = event, {}
            staying, starting = (set(map(worker_of, event[key])) for key in ("keep", "start"))
            remaining = staying | starting
            self.workers = {
                w: state if w in staying else "starting" for w, state in self.workers.items() if w in remaining
            }
            self.is_healing, self.returning, self.absent = False, set(), set(event.get("absent", ()))
            self.workers |= {worker_of(name): "down" for name in self.absent if name.rpartition("-")[0] in ROLES}
        elif kind == "deployment_failed":
            self.is_starting, self.down = False, event["cause"]
            self.is_healing, self.returning = False, set()
            running = set(map(worker_of, self.running))
            self.workers = {w: state if w in running else "down" for w, state in self.workers.items()}

    def _take_of_loss(self, kind: str, event: Event) -> None:
        worker = str(event.get("worker"))
        if kind == "node_lost":
            self.lost_hosts[event["node"]], self.is_healing = str(event["message"]), event["heals"]
            self.shortfalls.append(str(event["message"]))
            self.absent.update(() if event["spare"] else event["processes"])
            self.down_links = {link: why for link, why in self.down_links.items() if link[0] != event["node"]}
        elif kind == "healed":
            self.is_healing = False
        elif event.get("returns"):
            self.workers[worker] = "starting"
            self.returning.add(worker)
        else:
            self.workers[worker] = "ready" if kind == "worker_back" else "down"
            self.returning.discard(worker)

    def _set_worker(self, process: str, state: str) -> None:
        if self.started.get(process, {}).get("role") in ROLES:
            self.workers[worker_of(process)] = state


def _ending(event: Event) -> Ending:
    cause = event["cause"] if isinstance(event.get("cause"), dict) else None
    # Earlier releases stored only `node`.
    nodes = str(cause["node"]).split(",") if cause and cause.get("node") else []
    return Ending(str(event.get("state")), cause and {**cause, "nodes": cause.get("nodes", nodes)})


def worker_of(process: str) -> str:
    """A worker's first process bears its name, and the others add `.1`, `.2` and so on."""
    return process.partition(".")[0]


def read_history(folder: Path) -> History:
    with contextlib.suppress(OSError, RecursionError):
        return History().extend(read_events(RunDir(folder, "").events))
    return History()
