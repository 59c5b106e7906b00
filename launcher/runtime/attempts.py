"""A requeued job runs again under the same id. This keeps what its earlier attempts left."""

from __future__ import annotations

from launcher.runtime.events import read_events
from launcher.runtime.rundir import RunDir


def set_aside_earlier_attempt(run: RunDir) -> None:
    """Move the logs and results of the last attempt to `attempts/<n>/`. The job's own log goes on."""
    earlier = sum(event["event"] == "job_started" for event in read_events(run.events))
    if not earlier:
        return
    target = run.path / "attempts" / str(earlier)
    target.mkdir(parents=True, exist_ok=True)
    for path in run.logs.iterdir():
        if path != run.job_log:
            path.rename(target / path.name)
    for path in (run.benchmark(2).path.parent, run.revision(2).path.parent, run.control):
        if path.exists():
            path.rename(target / path.name)
