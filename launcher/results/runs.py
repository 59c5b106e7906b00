"""Jobs as their output directories tell them, srtctl's included: finding them, and what they ran on."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from launcher.diagnostics import Refusal
from launcher.plan import ROLES, Plan, Signals, Worker
from launcher.programs.bench.result_files import RESULT_FILES, ROLLOUT_FILES, Unreadable, number, read_json
from launcher.results.incidents import last_attempt
from launcher.results.points import Gpus, benchmark_folders, job_and_number, read_plan, read_record
from launcher.results.status import FINAL_STATES, Scheduled, outcome_of
from launcher.runtime.events import Event
from launcher.runtime.rundir import RunDir
from launcher.steps import Results

if TYPE_CHECKING:
    from launcher.recipe.load import Loaded

#: What can keep a run's figures from being compared with an ordinary run's.
MARKS = ("rehearsal", "mocker", "deterministic", "tcp_fallback", "warm_cache")
_DEEPEST = 6


class Run:
    """One job, or one of its benchmarks that has a folder of its own.

    Each of its files is read when first needed, and any may be absent or damaged.
    """

    def __init__(self, path: Path, logs: Path, only: Path | None = None) -> None:
        self.path, self.logs = path, logs
        #: The one result file, or folder of them, that was asked for.
        self.only = only
        #: What Slurm says of it. Set this before reading `verdict`, if it `needs_scheduler`.
        self.scheduled = Scheduled()
        #: The directory of its job, and its number there unless it is the job itself.
        self.job_path, self.number = job_and_number(path)
        self.metadata = _metadata(path) or _metadata(logs) or {}
        self.job_id = str(self.metadata.get("job_id") or path.name)
        self.name = str(self.metadata.get("job_name") or (self.plan and self.plan.name) or path.name)

    @cached_property
    def plan(self) -> Plan | None:
        return read_plan(self.path)

    @cached_property
    def events(self) -> list[Event]:
        return read_record(self.job_path)

    @property
    def label(self) -> str:
        """Such as `41`, or `41#2` for that job's second benchmark."""
        return f"{self.job_id}#{self.number}" if self.number else self.job_id

    @cached_property
    def _own_events(self) -> list[Event]:
        """The events from its benchmark's start to its end, if the job recorded those."""
        events = last_attempt(self.events)
        folder = str(self.path.relative_to(self.job_path)) if self.number else ""
        starts = (n for n, e in enumerate(events) if e["event"] == "benchmark_started" and e.get("folder") == folder)
        events = events[next(starts, len(events)) :]
        return events[: next((n + 1 for n, e in enumerate(events) if e["event"] == "benchmark_ended"), None)]

    @property
    def revision(self) -> int:
        """The revision of the job's deployment that it measured."""
        return int(number(self._own_events[0].get("revision")) or 1) if self._own_events else 1

    @property
    def has_no_benchmark(self) -> bool:
        """Whether it is a job that only served, or whose own benchmark ran in another folder after an update."""
        is_moved = any(e["event"] == "benchmark_started" and e.get("is_own") for e in last_attempt(self.events))
        return not self.number and not self._own_events and (is_moved or bool(self.plan and not self.plan.until))

    @cached_property
    def directory(self) -> RunDir:
        return RunDir(self.job_path, self.job_id)

    @property
    def needs_scheduler(self) -> bool:
        """Whether it is pdctl's, and its own record does not settle how it ended."""
        last = self.events[-1] if self.events else {}
        is_settled = last.get("event") == "ended" and last.get("state") in ("succeeded", "failed")
        return "pdctl" in self.metadata and not is_settled

    @cached_property
    def verdict(self) -> tuple[str, str | None]:
        """Its state, and why it failed. srtctl records neither."""
        if not (self.events or "pdctl" in self.metadata):
            return "unknown", None
        if self._own_events and (last := self._own_events[-1])["event"] == "benchmark_ended":
            why = last.get("cause")
            return str(last.get("state")), str(why.get("message")) if isinstance(why, dict) else None
        state, _, cause = outcome_of(self.directory, self.events, self.scheduled)
        return state if state in FINAL_STATES else "unfinished", str(cause.get("message")) if cause else None

    @cached_property
    def marks(self) -> tuple[str, ...]:
        """Those of MARKS that apply to it."""
        is_rehearsal = bool(self.metadata.get("rehearsal"))
        marks = {
            "rehearsal": is_rehearsal,
            "mocker": not is_rehearsal and self.metadata.get("backend_type") == "mocker",
            "deterministic": self.metadata.get("deterministic") is True,
            "tcp_fallback": any(event.get("kind") == "tcp_fallback" for event in self._of_revision()),
            "warm_cache": any(event.get("kind") == "warm_cache" for event in self._own_events),
        }
        return tuple(mark for mark, holds in marks.items() if holds)

    def _of_revision(self) -> Iterator[Event]:
        revision = 1
        for event in self.events:
            revision = event.get("revision", revision) if event["event"] == "update_started" else revision
            yield from [event] if revision == self.revision else ()

    @cached_property
    def loaded(self) -> Loaded | None:
        """The recipe that it was launched from."""
        from launcher.recipe.load import load_file

        # srtctl's lock file has keys of its own, so it comes last.
        for folder in dict.fromkeys((self.path, self.logs)):
            locked = [folder / "recipe.lock.yaml"] if "pdctl" in self.metadata else []
            for path in (*locked, *sorted(folder.glob("config_*.yaml")), folder / "config.yaml"):
                found = [entry for entry in load_file(str(path)) if entry.recipe] if path.is_file() else []
                if chosen := found if len(found) == 1 else [entry for entry in found if entry.name == self.name]:
                    return chosen[0]
        return None

    @cached_property
    def workers(self) -> tuple[Worker, ...]:
        """Where its workers ran. For srtctl's jobs that follows from the recipe."""
        if self.plan:
            return self.plan.workers
        from launcher.compiler.layout.placement import place
        from launcher.recipe.cluster import Cluster

        with contextlib.suppress(Refusal):
            if self.loaded and self.loaded.recipe:
                cluster = Cluster(gpus_per_node=self.resource("gpus_per_node") or None)
                return place(self.loaded.recipe, cluster, self.loaded.source).workers
        return ()

    def resource(self, key: str) -> int:
        resources = self.metadata.get("resources")
        return int(number(resources.get(key)) or 0) if isinstance(resources, dict) else 0

    @cached_property
    def pools(self) -> dict[str, tuple[int, int]]:
        """Each role's number of workers, and the GPUs of one."""
        stated = {role: (self.resource(f"{role}_workers"), self.resource(f"gpus_per_{role}")) for role in ROLES}
        stated = {role: pool for role, pool in stated.items() if pool[0]}
        if stated and all(gpus for _, gpus in stated.values()):
            return stated
        by_role = {role: [worker for worker in self.workers if worker.role == role] for role in ROLES}
        return {role: (len(own), own[0].gpu_count) for role, own in by_role.items() if own}

    @cached_property
    def gpus(self) -> Gpus | None:
        return Gpus.of(*(count * each for count, each in (self.pools.get(role, (0, 0)) for role in ROLES)))

    @property
    def topology(self) -> str:
        """Such as `2Px4 + 1Dx8`: workers, and the GPUs of each."""
        return " + ".join(f"{count}{role[0].upper()}x{each}" for role, (count, each) in self.pools.items())

    @cached_property
    def signals(self) -> Signals:
        return signals_of(self.plan)

    @property
    def metrics_file(self) -> Path:
        name = (self.plan and self.plan.metrics_file) or self._option("metrics", "--output").partition("/logs/")[2]
        # One sampler serves all of a job's benchmarks.
        return (self.job_path / "logs" if self.number else self.logs) / (name or "raw_prometheus.jsonl")

    @property
    def planned_results(self) -> Results:
        """What its benchmark was to measure."""
        planned = (p.results for p in (self.plan.processes if self.plan else ()) if p.name == "benchmark")
        levels = re.findall(r"[0-9]{1,9}", self._option("benchmark", "--concurrencies"))
        folder = self._option("benchmark", "--results").rpartition("/")[2]
        return next(planned, None) or Results(folder, tuple(map(int, levels)))

    def _option(self, process: str, name: str) -> str:
        """Plans of pdctl's first release have these facts only in their commands."""
        words = next(
            (list(map(str, p.argv)) for p in (self.plan.processes if self.plan else ()) if p.name == process), []
        )
        return words[words.index(name) + 1] if name in words[:-1] else ""


def signals_of(plan: Plan | None) -> Signals:
    """Return the names of a job's metrics. If its plan has none, they may be those of any of pdctl's own engines."""
    if plan and plan.signals != Signals():
        return plan.signals
    from launcher.engines.registry import built_in_engines

    return sum((engine.signals for engine in built_in_engines()), Signals())


def find_runs(paths: Iterable[Path]) -> list[Run]:
    """Return each job at or under the paths, once. A path may also be a job's `logs/`, or a result or folder in it."""
    runs: dict[tuple[Path, Path | None], Run] = {}
    seen: set[Path] = set()
    for path in paths:
        for run in _visit(path.resolve(), seen, _DEEPEST):
            runs.setdefault((run.logs, run.only), run)
    return [run for run in runs.values() if not run.only or (run.logs, None) not in runs]


def _visit(path: Path, seen: set[Path], depth: int) -> Iterator[Run]:
    if path in seen:
        return
    seen.add(path)
    logs = path / "logs"
    if os.path.isfile(path):
        yield _around(path.parent.parent, path)
    elif os.path.isdir(logs) and (_has_results(logs) or _metadata(path)):
        job, later = Run(path, logs), [Run(own, own / "logs") for own in benchmark_folders(path)]
        yield from later if later and job.has_no_benchmark else [job, *later]
    elif any(path.glob(RESULT_FILES)) or any(path.glob("rollout_*.json")):
        yield _around(path.parent, path)
    elif _has_results(path) or _metadata(path):
        yield _around(path)
    elif depth:
        with contextlib.suppress(OSError):
            names = [entry.name for entry in os.scandir(path) if entry.is_dir() and not entry.name.startswith(".")]
            for name in sorted(names, key=lambda name: (len(name), name)):
                yield from _visit((path / name).resolve(), seen, depth - 1)


def _around(logs: Path, only: Path | None = None) -> Run:
    return Run(logs.parent if logs.name == "logs" else logs, logs, only)


def _has_results(logs: Path) -> bool:
    patterns = (f"*/{RESULT_FILES}", ROLLOUT_FILES, "artifacts/*/profile_export_aiperf.json", "eval_results/results*")
    return any(any(logs.glob(pattern)) for pattern in patterns)


def _metadata(folder: Path) -> dict[str, Any] | None:
    for path in sorted(folder.glob("*[0-9].json")):
        if re.fullmatch(r"(local-|[0-9]+-)?[0-9_+]+", path.stem):
            with contextlib.suppress(Unreadable):
                if "job_id" in (metadata := read_json(path)):
                    return metadata
    return None
