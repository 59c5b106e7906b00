"""Jobs as their output directories tell them, srtctl's included: finding them, and what they ran on."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Hashable, Iterable, Iterator
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from launcher.diagnostics import Refusal
from launcher.jobs.history import BenchmarkRun, History, read_history
from launcher.jobs.job import Job, job_of, poll
from launcher.jobs.metadata import age_of, metadata_in, tags_in
from launcher.jobs.status import FINAL_STATES, Outcome, Scheduled, outcome_of
from launcher.measure.point import RESULT_FILES, ROLLOUT_FILES, Gpus, number
from launcher.plan import ROLES, Plan, Signals, Worker
from launcher.plan_file import read_plan
from launcher.runtime.incidents import Incidents
from launcher.runtime.rundir import RunDir

if TYPE_CHECKING:
    from launcher.recipe.load import Loaded


_DEEPEST = 6


class Run:
    """One job, or one of its benchmarks that has a folder of its own.

    Each of its files is read when first needed, and any may be absent or damaged.
    """

    def __init__(self, path: Path, logs: Path, only: Path | None = None, job_run: Run | None = None) -> None:
        self.path, self.logs = path, logs
        #: The one result file, or folder of them, that was asked for.
        self.only = only
        #: The directory of its job, and its number there unless it is the job itself.
        self.job_path, self.number = job_and_number(path)
        self.metadata = metadata_in(path) or metadata_in(logs)
        self.job_id = str(self.metadata.get("job_id") or path.name)
        self.name = str(self.metadata.get("job_name") or (self.plan and self.plan.name) or path.name)
        #: The job's own run, which reads what all of its benchmarks share.
        self.job_run: Run = job_run or (Run(self.job_path, self.job_path / "logs") if self.number else self)
        #: If its job was retried: what the later runs have measured, in place of its own.
        self.replaced: Collection[Hashable] | None = None

    @cached_property
    def plan(self) -> Plan | None:
        return read_plan(self.path)

    @property
    def label(self) -> str:
        """Such as `41`, or `41#2` for that job's second benchmark."""
        return f"{self.job_id}#{self.number}" if self.number else self.job_id

    @cached_property
    def history(self) -> History:
        return self.job_run.history if self.number else read_history(self.path)

    @cached_property
    def job(self) -> Job | None:
        """Its job, if that is pdctl's and its own record does not settle how it ended. Only its scheduler knows."""
        if self.number:
            return self.job_run.job
        verdict = self.history.verdict
        is_settled = self.history.has_ended and verdict and verdict.state in ("succeeded", "failed")
        return None if is_settled or "pdctl" not in self.metadata else job_of(RunDir(self.path, self.job_id))

    @cached_property
    def outcome(self) -> Outcome:
        """Its job's, as `status` shows it. srtctl records none."""
        if self.number:
            return self.job_run.outcome
        if not (self.history.events or "pdctl" in self.metadata):
            return Outcome("unknown")
        scheduled = self.job.scheduled() if self.job else Scheduled()
        return outcome_of(RunDir(self.job_path, self.job_id), self.history, scheduled)

    @cached_property
    def _benchmark(self) -> BenchmarkRun | None:
        return self.job_run._by_folder.get(str(self.path.relative_to(self.job_path)) if self.number else "")

    @cached_property
    def _by_folder(self) -> dict[str, BenchmarkRun]:
        return {one.folder: one for one in reversed(self.history.benchmarks)}

    @cached_property
    def incidents(self) -> Incidents:
        """Those of its whole job."""
        return self.job_run.incidents if self.number else Incidents(self.history.attempt, self.plan)

    @cached_property
    def launched_at(self) -> tuple[float, int, int, str]:
        """A key that sorts runs by the launch of their jobs."""
        return self.job_run.launched_at if self.number else age_of(self.metadata, self.history.spans)

    @property
    def launched(self) -> datetime | None:
        """When its job was launched."""
        with contextlib.suppress(ValueError, OverflowError, OSError):
            return datetime.fromtimestamp(self.launched_at[0], timezone.utc) if self.launched_at[0] else None
        return None

    @property
    def tags(self) -> tuple[str, ...]:
        return tags_in(self.job_run.metadata)

    @cached_property
    def traffic(self) -> str:
        """What its benchmark sends, less the digest of its data. Older plans and srtctl leave that to the recipe."""
        if self.plan and self.plan.benchmark.traffic:
            return self.plan.benchmark.traffic
        from launcher.recipe.cluster import Site
        from launcher.workloads.base import workload_of

        with contextlib.suppress(Refusal):
            if self.loaded and self.loaded.recipe:
                return workload_of(self.loaded.recipe, self.loaded.source, Site()).traffic
        return ""

    @property
    def revision(self) -> int:
        """The revision of the job's deployment that it measured."""
        return self._benchmark.revision if self._benchmark else 1

    @property
    def has_no_benchmark(self) -> bool:
        """Whether it is a job that only served, or whose own benchmark ran in another folder after an update."""
        if self.number or self._benchmark:
            return False
        return any(one.is_own for one in self.history.benchmarks) or bool(self.plan and not self.plan.benchmark.until)

    @property
    def ending(self) -> tuple[str, dict[str, Any] | None]:
        """Its own state and cause if it has ended, or else its job's."""
        return (self._benchmark and self._benchmark.ending) or (self.outcome.state, self.outcome.cause)

    @cached_property
    def verdict(self) -> tuple[str, str | None]:
        """Its state, and why it failed."""
        state, cause = self.ending
        message = str(cause.get("message")) if cause else None
        return state if state in (*FINAL_STATES, "unknown") else "unfinished", message

    @cached_property
    def marks(self) -> tuple[str, ...]:
        """Those of MARKS that apply to it."""
        is_rehearsal = bool(self.metadata.get("rehearsal"))
        marks = {
            "rehearsal": is_rehearsal,
            "mocker": not is_rehearsal and self.metadata.get("backend_type") == "mocker",
            "deterministic": self.metadata.get("deterministic") is True,
            "tcp_fallback": self.revision in self.history.over_tcp,
            "warm_cache": bool(self._benchmark and self._benchmark.has_warm_cache),
        }
        return tuple(mark for mark, holds in marks.items() if holds)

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
        from launcher.compiler.layout import place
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
        name = self.plan and self.plan.metrics_file
        # One sampler serves all of a job's benchmarks.
        return (self.job_path / "logs" if self.number else self.logs) / (name or "raw_prometheus.jsonl")


def signals_of(plan: Plan | None) -> Signals:
    """Return the names of a job's metrics. If its plan has none, they may be those of any of pdctl's own engines."""
    if plan and plan.signals.gpu_hits:
        return plan.signals
    from launcher.engines.base import built_in_engines

    known = sum((engine.signals for engine in built_in_engines()), Signals())
    if not plan or plan.signals == Signals():
        return known
    # An earlier release did not name the tiers' counters, and sampled them all the same.
    of_caches = (name for name in vars(known) if name.endswith(("_hits", "_fetches", "_pool")))
    return Signals(**{name: getattr(known, name) for name in of_caches}) + plan.signals


def find_runs(paths: Iterable[Path]) -> list[Run]:
    """Return each job at or under the paths, once. A path may also be a job's `logs/`, or a result or folder in it."""
    runs: dict[tuple[Path, Path | None], Run] = {}
    seen: set[Path] = set()
    for path in paths:
        for run in _visit(path.resolve(), seen, _DEEPEST):
            runs.setdefault((run.logs, run.only), run)
    poll([run.job for run in runs.values() if run.job])
    return [run for run in runs.values() if not run.only or (run.logs, None) not in runs]


def runs_of(job: Path) -> list[Run]:
    """Return a job's own run, and then those of its later benchmarks."""
    first = Run(job, job / "logs")
    return [first, *(Run(own, own / "logs", job_run=first) for own in benchmark_folders(job))]


def _visit(path: Path, seen: set[Path], depth: int) -> Iterator[Run]:
    if path in seen:
        return
    seen.add(path)
    logs = path / "logs"
    if os.path.isfile(path):
        yield _around(path.parent.parent, path)
    elif os.path.isdir(logs) and (_has_results(logs) or metadata_in(path)):
        job, *later = runs_of(path)
        yield from later if later and job.has_no_benchmark else [job, *later]
    elif any(path.glob(RESULT_FILES)) or any(path.glob("rollout_*.json")):
        yield _around(path.parent, path)
    elif _has_results(path) or metadata_in(path):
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


def job_and_number(folder: Path) -> tuple[Path, int | None]:
    """Return the job's directory that a folder is or lies in, and its number if it is a benchmark's own."""
    job = folder.parent.parent
    is_number = folder.name.isdecimal() and len(folder.name) < 10
    is_later = is_number and RunDir(job, "").benchmark(int(folder.name)).path == folder
    return (job, int(folder.name)) if is_later and os.path.isfile(RunDir(job, "").events) else (folder, None)


def benchmark_folders(job: Path) -> list[Path]:
    """Return the folders of a job's later benchmarks, in order."""
    found = [path for path in RunDir(job, "").benchmark(1).path.parent.glob("[0-9]*") if os.path.isdir(path / "logs")]
    return sorted(found, key=lambda path: (len(path.name), path.name))
