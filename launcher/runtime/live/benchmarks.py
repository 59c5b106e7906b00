"""Runs a job's benchmarks one at a time. Each has a number, and all but a launch's first have a folder of their own."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator

from launcher.holes import BENCHMARK_NUMBER, LOGS, OUTPUT_DIR, cat, map_holes
from launcher.plan import File, Plan
from launcher.plan_file import dumps
from launcher.runtime.allocation import Allocation
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.live.marking import Marker
from launcher.runtime.rundir import RunDir
from launcher.steps import UNPACK, Step
from launcher.values import replace

#: A benchmark that has failed or was stopped has nothing left to finish.
_STOP_SECONDS = 10


def record_files(allocation: Allocation, own: RunDir, plan: Plan) -> list[File]:
    """Return the files that say, in the directory of a benchmark or revision, what it was made from."""
    records = plan.benchmark
    metadata = json.dumps({**json.loads(records.metadata or "{}"), "job_id": own.job_id}, indent=1) + "\n"
    plan = replace(plan, benchmarks=(replace(records, lock_file="", metadata=""), *plan.benchmarks[1:]))
    texts = {own.plan: dumps(plan), **allocation.provenance.files(own, records.lock_file), own.metadata: metadata}
    return [File(str(path.relative_to(allocation.supervisor.run.path)), text) for path, text in texts.items()]


def in_own_folder(step: Step, number: int) -> Step:
    """Return a benchmark's step with its results and its log in `benchmarks/<number>/logs/`."""
    folder = cat(OUTPUT_DIR, f"/benchmarks/{number}")
    values = {LOGS: cat(folder, "/logs"), BENCHMARK_NUMBER: str(number)}
    step = map_holes(step, lambda hole: values.get(hole, hole))
    # A watcher copies into the job's own log.
    log = cat(f"../benchmarks/{number}/logs/", step.log) if step.is_task else step.log
    return replace(step, env={"SRTCTL_OUTPUT_DIR": folder, **step.env}, log=log)


class Benchmarks:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._supervisor = allocation, allocation.supervisor
        self._count = 0
        self.marker = Marker(self._supervisor, allocation.provenance)
        #: The deployment's revision, for the record.
        self.revision = 1
        self.is_running = False
        #: The Plan of the last benchmark that had a folder of its own, with its holes.
        self.plan: Plan | None = None

    def finish_first(self, bound: Plan, is_followed: bool) -> Cause | None:
        """See the launch's own benchmark through, which was started with the deployment. Return why it failed."""
        self._count += 1
        self.marker.begin(bound, None)
        if self._supervisor.is_serving:
            self._supervisor.record.add("benchmarking")
        if not is_followed:
            self._supervisor.work((), bound.benchmark.until, bound.at("closing"))
            return None
        self._announce(bound, "", is_own=True, request=None)
        return self._see_through(bound, is_started=True)

    def run(self, plan: Plan, is_own: bool, request: str | None = None) -> Cause | None:
        """Run one benchmark, and return why it failed. Raises Failure if the deployment did."""
        try:
            own = (in_own_folder(s, self._count + 1) if s.owner == "benchmark" else s for s in plan.steps)
            self.plan = plan.with_steps(own)
            bound = self._allocation.bound(self.plan)
        except Failure as failure:
            self.skip(plan)
            return failure.cause
        self._open(plan, bound, is_own, request)
        self._allocation.open_containers(plan)
        with self._pause_file(self._supervisor.run.benchmark(self._count)):
            return self._see_through(bound, is_started=False)

    def skip(self, plan: Plan) -> None:
        """Record a benchmark that never ran, so that it does not drop out of the report."""
        self._count += 1
        own, top = self._supervisor.run.benchmark(self._count), self._supervisor.folder.path
        with contextlib.suppress(OSError):
            (top / own.logs.relative_to(self._supervisor.run.path)).mkdir(parents=True, exist_ok=True)
            for file in record_files(self._allocation, own, replace(plan, origin=None)):
                (top / file.path).write_text(str(file.text), encoding="utf-8")

    def pass_over_first(self) -> None:
        self._count = self._count or 1

    def _open(self, plan: Plan, bound: Plan, is_own: bool, request: str | None) -> None:
        number, run = self._count + 1, self._supervisor.run
        folder = str(run.benchmark(number).path.relative_to(run.path))
        self._allocation.write(record_files(self._allocation, run.benchmark(number), replace(plan, origin=None)))
        (self._supervisor.folder.path / folder / "logs").mkdir(exist_ok=True)
        self._count = number
        self._announce(bound, folder, is_own, request)
        self.marker.begin(bound, number)

    def _announce(self, bound: Plan, folder: str, is_own: bool, request: str | None) -> None:
        fields = {"type": bound.benchmark.type, "folder": folder, "is_own": is_own, "request": request}
        self._supervisor.record.add("benchmark_started", number=self._count, revision=self.revision, **fields)

    def _see_through(self, bound: Plan, is_started: bool) -> Cause | None:
        supervisor = self._supervisor
        work = [process for process in bound.at("start") if process.owner == "benchmark"]
        names = {process.name for process in (*work, *bound.at("closing"))}
        # The deployment is ready, and only what runs can be waited for.
        known = {*names, *supervisor.children}
        work = [replace(process, after=tuple(name for name in process.after if name in known)) for process in work]
        cause, self.is_running = None, True
        try:
            supervisor.work(() if is_started else work, bound.benchmark.until, bound.at("closing"))
        except Failure as failure:
            cause = failure.cause
            # While a deployment serves, an image is unpacked only for a benchmark.
            if failure.seen not in names and not str(failure.seen).startswith(f"{UNPACK}-"):
                self._end(names, cause)
                raise
            names.add(failure.seen or "")
        self._end(names, cause)
        return cause

    def _end(self, names: set[str], cause: Cause | None) -> None:
        self.is_running = False
        self._supervisor.drop(names, _STOP_SECONDS)
        self.marker.finish()
        state = "failed" if cause else "succeeded"
        self._supervisor.record.add("benchmark_ended", number=self._count, state=state, cause=cause and cause.to_json())

    @contextlib.contextmanager
    def _pause_file(self, own: RunDir) -> Iterator[None]:
        """The watchdog looks for `logs/paused`, and a benchmark that pauses the engines writes it in its own folder."""
        link, is_made = self._supervisor.folder.path / "logs" / "paused", False
        with contextlib.suppress(OSError):
            link.symlink_to(os.path.relpath(own.logs / "paused", self._supervisor.run.logs))
            is_made = True
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if is_made:
                    (self._supervisor.folder.path / "logs" / "paused").unlink()
