"""Many jobs at a glance: how many are in each state, each one's result in words, and which rows say the same."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

from launcher.diagnostics import plural
from launcher.jobs.achievement import Achievement, achievements_of
from launcher.jobs.ids import id_ranges
from launcher.jobs.job import Job
from launcher.jobs.status import FINAL_STATES, Status

#: Fewer jobs than this keep their own rows, however alike they are.
_FEWEST_FOLDED = 3
#: So many of the latest jobs that succeeded have their results read. The earlier ones are one row.
LATEST = 50
_MOST_RESULTS = 2


class JobSummary:
    """A job's status, and its results, which are read when they are first needed."""

    def __init__(self, job: Job, status: Status | None = None) -> None:
        self.job, self.status = job, status or job.status()

    @cached_property
    def achievements(self) -> list[Achievement]:
        return achievements_of(self.job)

    @cached_property
    def cause(self) -> dict[str, Any] | None:
        from launcher.results.causes import shown_cause

        return self.status.cause and shown_cause(self.status.cause, self.job.run.path)

    @property
    def name(self) -> str:
        return self.status.name + (" (rehearsal)" if self.status.rehearsal else "")

    @property
    def result(self) -> str:
        """Why it failed, or what it is doing, or what it measured."""
        status = self.status
        if not status.has_ended:
            return status.url if status.state == "ready" and status.url and status.whole else status.detail
        if status.cause:
            return status.detail
        are_unlike = len({one.workload for one in self.achievements if one.workload}) > 1
        said = [one.summary + f" ({one.workload})" * bool(are_unlike and one.workload) for one in self.achievements]
        if len(said) > _MOST_RESULTS:
            said[1:] = [f"and {len(said) - 1:,} other results"]
        # The job's own warning that no point met the limits would say that twice.
        unmet = {str(event.get("message")) for event in self.job.folder.history.events if event.get("kind") == "unmet"}
        is_said = any(one.kind == "unmet" for one in self.achievements[: len(said)]) and unmet >= set(status.warnings)
        return "; ".join(filter(None, (*said, "" if is_said and status.warnings else status.detail)))

    def to_json(self) -> dict[str, Any]:
        results = [one.to_json() for one in self.achievements]
        return {**asdict(self.status), "cause": self.cause, "result": self.result, "results": results}


def headline(jobs: Sequence[JobSummary]) -> str:
    """Such as `44 jobs: 2 running, 42 succeeded`. Of one job, its state and its result."""
    if len(jobs) == 1:
        status, result = jobs[0].status, jobs[0].result
        state = {"cancelled": "was cancelled", "succeeded": "succeeded", "failed": "failed"}.get(status.state)
        job = ", ".join(filter(None, (status.job_id, jobs[0].name))) + "," * bool(jobs[0].name)
        return f"Job {job} {state or f'is {status.state}'}" + (f": {result}" if result else "")
    states = ("running", "pending", *FINAL_STATES)
    counts = Counter(job.status.state if job.status.state in states else "running" for job in jobs)
    return f"{plural(len(jobs), 'job')}: " + ", ".join(f"{counts[one]:,} {one}" for one in states if counts[one])


def folded(jobs: Sequence[JobSummary]) -> list[tuple[list[JobSummary], str]]:
    """Return the jobs of each row, and its result. A running job, or one that has figures, has a row of its own."""
    succeeded = [job for job in jobs if job.status.state == "succeeded"]
    earlier = {job for job in succeeded[:-LATEST] if not job.status.detail}
    earlier = earlier if len(earlier) >= _FEWEST_FOLDED else set()
    alike: dict[Hashable, list[JobSummary]] = defaultdict(list)
    for job in jobs:
        status = job.status
        if job in earlier:
            alike["earlier"].append(job)
        elif status.state == "pending" or (status.has_ended and (status.cause or not job.achievements)):
            alike[status.state, (status.cause or {}).get("kind"), job.result, status.rehearsal].append(job)
        else:
            alike[job].append(job)
    rows = [row for own in alike.values() for row in ([own] if len(own) >= _FEWEST_FOLDED else [[job] for job in own])]
    place = {job: index for index, job in enumerate(jobs)}
    rows.sort(key=lambda row: place[row[0]])
    return [(row, "--all shows their results" if row[0] in earlier else row[0].result) for row in rows]


def ids_and_name(jobs: Sequence[JobSummary]) -> tuple[str, str]:
    """Return the ids of a row's jobs, and their one name or a pattern that all of their names match."""
    names = list(dict.fromkeys(job.name for job in jobs))
    name = names[0] if len(names) == 1 else os.path.commonprefix(names) + "*"  # noqa: RUF071
    return id_ranges([job.status.job_id for job in jobs]), name
