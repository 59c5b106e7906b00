"""Many jobs at a glance: how many are in each state, each one's result in words, and which rows say the same."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

from launcher.diagnostics import plural
from launcher.jobs.achievement import Achievement, achievements_of
from launcher.jobs.job import Job
from launcher.jobs.status import FINAL_STATES, Status

#: Fewer jobs than this keep their own rows, however alike they are.
_FEWEST_FOLDED = 3
#: So many of the latest jobs that succeeded have their results read. The earlier ones are one row.
LATEST = 50
_MOST_RANGES, _MOST_RESULTS = 3, 2


class JobSummary:
    """A job's status, and its results, which are read when they are first needed."""

    def __init__(self, job: Job, status: Status | None = None) -> None:
        self.job, self.status = job, status or job.status()

    @cached_property
    def achievements(self) -> list[Achievement]:
        return achievements_of(self.job)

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
        said = [one.summary for one in self.achievements]
        if len(said) > _MOST_RESULTS:
            said[1:] = [f"and {len(said) - 1:,} other results"]
        # The job's own warning that no point met the limits would say that twice.
        unmet = {str(event.get("message")) for event in self.job.folder.history.events if event.get("kind") == "unmet"}
        is_said = any(one.kind == "unmet" for one in self.achievements[: len(said)]) and unmet >= set(status.warnings)
        return "; ".join(filter(None, (*said, "" if is_said and status.warnings else status.detail)))

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self.status), "result": self.result, "results": [one.to_json() for one in self.achievements]}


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


def id_ranges(ids: Sequence[str], most: int | None = _MOST_RANGES) -> str:
    """Such as `4-9, 12`. A range holds only these ids. Of more than `most`, only the first and the last are given."""
    ranges: list[tuple[str, int | None, int | None]] = []
    numbered = ((re.fullmatch(r"(.*?)([1-9][0-9]{0,18})", job_id), job_id) for job_id in ids)
    for prefix, number in sorted((found[1], int(found[2])) if found else (name, -1) for found, name in numbered):
        if ranges and ranges[-1][0] == prefix and ranges[-1][2] == number - 1:
            ranges[-1] = prefix, ranges[-1][1], number
        else:
            ranges.append((prefix, None, None) if number < 0 else (prefix, number, number))
    words = [
        f"{prefix}{first or ''}" + (f"{'..' if prefix else '-'}{last}" if last != first else "")
        for prefix, first, last in ranges
    ]
    return ", ".join(words if most is None or len(words) <= most else (words[0], "...", words[-1]))


def shared_name(jobs: Sequence[JobSummary]) -> str:
    """Return the jobs' one name, or a pattern that all of their names match."""
    names = list(dict.fromkeys(job.name for job in jobs))
    return names[0] if len(names) == 1 else os.path.commonprefix(names) + "*"  # noqa: RUF071
