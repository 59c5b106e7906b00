"""A recorded cause as people are shown it: without secrets, and with what has changed since that job last worked."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from launcher.jobs.metadata import age_of, metadata_in
from launcher.results.provenance import provenance_changes
from launcher.results.runs import Run
from launcher.results.settings import settings_of
from launcher.runtime.provenance import Change
from launcher.runtime.rundir import RunDir
from launcher.secrets import hide, secrets_in_environment

#: Of so many earlier jobs of one name, the records are read.
_MOST_EARLIER = 50


def shown_cause(cause: Mapping[str, Any], job: Path | None = None) -> dict[str, Any]:
    """`job` is the directory of the job that failed."""
    secrets, shown = secrets_in_environment(os.environ), dict(cause)
    shown |= {key: hide(str(cause[key]), secrets) for key in ("message", "fix") if key in cause}
    shown["evidence"] = [hide(str(line), secrets) for line in cause.get("evidence") or ()]
    if job and (earlier := _last_success(failed := Run(job, job / "logs"))):
        changes = [dict(zip(("what", "before", "after"), one, strict=True)) for one in _changes(earlier, failed)]
        shown["last_success"] = {"job_id": earlier.job_id, "changes": changes}
    return shown


def _last_success(failed: Run) -> Run | None:
    """A rehearsal says nothing of a real job."""
    with contextlib.suppress(OSError):
        root = failed.path.parent
        namesakes = _jobs_by_name(root, root.stat().st_mtime_ns).get(failed.name, [])
        launched = age_of(failed.metadata)
        for path in [path for age, path in namesakes if age < launched][:_MOST_EARLIER]:
            run = Run(path, path / "logs")
            verdict, is_alike = run.history.verdict, ("rehearsal" in run.marks) == ("rehearsal" in failed.marks)
            if verdict and verdict.state == "succeeded" and is_alike:
                return run
    return None


@lru_cache(maxsize=4)
def _jobs_by_name(root: Path, changed_at: int) -> dict[str, list[tuple[tuple[float, int, int, str], Path]]]:
    """The latest first."""
    found = defaultdict(list)
    for path in root.iterdir():
        if metadata := metadata_in(path):
            found[str(metadata.get("job_name"))].append((age_of(metadata), path))
    return {name: sorted(jobs, reverse=True) for name, jobs in found.items()}


def _changes(earlier: Run, failed: Run) -> list[Change]:
    first, second = _as_last_deployed(earlier), _as_last_deployed(failed)
    before, after = settings_of(first), settings_of(second)
    keys = [key for key in before | after if before.get(key) != after.get(key)] if before and after else []
    found = [Change(key, before.get(key, "unset"), after.get(key, "unset")) for key in keys]
    found += provenance_changes(first, second)
    hosts = [sorted(set(run.history.hosts)) for run in (earlier, failed)]
    if new := [host for host in hosts[1] if host not in hosts[0]]:
        gone = [host for host in hosts[0] if host not in hosts[1]]
        found.append(Change("nodes", ",".join(gone) or "none", ",".join(new)))
    return found


def _as_last_deployed(job: Run) -> Run:
    path = RunDir(job.path, job.job_id).revision(job.history.revision).path
    return job if path == job.path else Run(path, path / "logs")
