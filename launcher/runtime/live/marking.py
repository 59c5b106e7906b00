"""Writes into a benchmark's results what only the job knows: its model, its marks, and what befell it meanwhile."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launcher.files import replacing, write_whole
from launcher.measure.conditions import CONDITIONS_FILE, Conditions, marking_keys
from launcher.measure.csv_text import csv_text
from launcher.measure.marks import MARKS, in_order
from launcher.measure.point import Unreadable, find_results, read_point
from launcher.plan import Plan
from launcher.runtime.events import Event
from launcher.runtime.incidents import Incidents
from launcher.runtime.provenance.recorder import Recorder
from launcher.runtime.rundir import RunDir
from launcher.runtime.supervise.supervisor import Supervisor
from launcher.values import replace

#: The events after which a point that ends would be marked otherwise.
_TELLING = (
    *("worker_lost", "worker_back", "node_lost", "healed", "suspended", "link_down", "link_up", "warning", "exited"),
)
_ROLLUP_KEYS = ("valid", "invalid_reason", "marks")


class Marker:
    """Nothing here fails a job: the report works all of it out again from the job's record."""

    def __init__(self, supervisor: Supervisor, provenance: Recorder) -> None:
        self._supervisor, self._provenance = supervisor, provenance
        self._events: list[Event] = []
        #: The marks that the deployment and the benchmark have been given by a warning.
        self._warned: set[str] = set()
        #: The Plan of the benchmark that runs, and its number if it has a folder of its own.
        self._plan: Plan | None = None
        self._number: int | None = None
        self._written: Conditions | None = None
        supervisor.record.listeners.append(self._take)

    def begin(self, plan: Plan, number: int | None) -> None:
        self._plan, self._number, self._written = plan, number, None
        self._tell_client()

    def finish(self) -> None:
        """Mark every result of the benchmark that ran last. Its client has ended."""
        if not (plan := self._plan):
            return
        points = []
        with contextlib.suppress(OSError):
            # aiperf's own exports are in its format, and are left as they are.
            for path in (path for path in find_results(self._logs) if "aiperf" not in path.name):
                with contextlib.suppress(Unreadable):
                    points.append(read_point(path, plan.benchmark.max_failure_rate))
            conditions, incidents = self._conditions(), Incidents(self._events, plan).during(points, self._number)
            marked = {}
            for point in points:
                stated = replace(point, key=point.key._replace(traffic=point.key.traffic or plan.benchmark.traffic))
                keys = marking_keys(stated, conditions.model, conditions.marks, incidents[point])
                if point.file and any(point.result.get(key) != keys[key] for key in keys.keys() - {"marks"}):
                    _add_keys(point.file, keys)
                    marked[point.concurrency, f"{point.result['output_throughput']:.9g}"] = {**point.result, **keys}
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, csv.Error):
                _mark_rollup(self._logs, marked)
            (self._logs / CONDITIONS_FILE).unlink(missing_ok=True)
        self._plan = None
        self._warned.discard("warm_cache")

    @property
    def _logs(self) -> Path:
        job = RunDir(self._supervisor.folder.for_us, "")
        return (job.benchmark(self._number) if self._number else job).logs

    def _take(self, event: Event) -> None:
        self._events.append(event)
        if event["event"] == "update_started":
            self._warned.clear()
        elif event["event"] == "warning" and event.get("kind") in MARKS:
            self._warned.add(event["kind"])
        if event["event"] in _TELLING:
            self._tell_client()

    def _conditions(self) -> Conditions:
        assert self._plan
        incidents = tuple(Incidents(self._events, self._plan).of(self._number))
        return Conditions(self._provenance.model, in_order(self._plan.marks, self._warned), incidents)

    def _tell_client(self) -> None:
        if self._plan and (conditions := self._conditions()) != self._written:
            with contextlib.suppress(OSError):
                write_whole(self._logs / CONDITIONS_FILE, conditions.dumps().encode(), makes_folder=False)
                self._written = conditions


def _add_keys(path: Path, keys: Mapping[str, Any]) -> None:
    """The file keeps its time, which may be all that says when its point ended."""
    with contextlib.suppress(OSError, ValueError):
        result = json.loads(path.read_bytes())
        with replacing(path, makes_folder=False) as draft:
            draft.write_text(json.dumps({**result, **keys}, indent=1) + "\n", encoding="utf-8")
            shutil.copystat(path, draft)


def _mark_rollup(logs: Path, marked: Mapping[tuple[int | None, str], Mapping[str, Any]]) -> None:
    """`marked` has the results that have changed, by their concurrency and their output throughput."""
    if not marked or not (path := logs / "benchmark-rollup.json").exists():
        return
    rollup = json.loads(path.read_bytes())
    for run in rollup["runs"]:
        result = marked.get((run["concurrency"], f"{run['throughput_toks']:.9g}"), {})
        run.update({key: result[key] for key in _ROLLUP_KEYS if key in result})
    write_whole(path, (json.dumps(rollup, indent=1) + "\n").encode(), makes_folder=False)
    rows = list(csv.DictReader(io.StringIO((path := path.with_suffix(".csv")).read_text(encoding="utf-8"))))
    for row in rows:
        if result := marked.get((int(row["Concurrency"]), f"{float(row['Output Token Throughput']):.9g}"), {}):
            row |= {"Valid": result.get("valid", row["Valid"]), "Marks": " ".join(result["marks"])}
    write_whole(path, csv_text([rows[0], *(row.values() for row in rows)]).encode(), makes_folder=False)
