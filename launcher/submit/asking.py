"""Sends a request to a running job, and waits for its answer. Giving up on the wait leaves the request standing."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from launcher.diagnostics import refusal
from launcher.results.live import live_state
from launcher.runtime.events import Event
from launcher.runtime.live.requests import Request, send
from launcher.submit.job import Job
from launcher.submit.jobs import poll

_TICK = 0.05


def wait_while_starting(job: Job, tell: Callable[[Event], None]) -> None:
    """Return once the job is not on its way up. Until then it is not known which recipe a request builds on."""
    events = list(job.events())
    if live_state(events).is_starting:
        for event in _new_events(job, len(events)):
            tell(event)
            if event["event"] in ("serving", "deployment_failed", "verdict"):
                return


def ask(job: Job, request: Request, tell: Callable[[Event], None]) -> Event:
    """Return the job's `request_ended` event. `tell` gets all events until then. Raises Refusal if it is refused."""
    seen, name = len(job.events()), f"job {job.run.job_id}"
    try:
        send(job.run, request)
    except OSError as error:
        message = f"the request cannot be written into {job.run.control}: {error.strerror}"
        raise refusal("output", message, "check that folder's file system, and run the command again") from None
    for event in _new_events(job, seen):
        if event["event"] == "request_ended" and event.get("request") == request.id:
            if event["state"] == "refused":
                raise refusal("refused", f"{name} refused, and nothing has changed: {event['message']}", event["fix"])
            return event
        if event["event"] in ("verdict", "job_started"):
            break
        tell(event)
    message = f"{name} ended before it had answered" if job.folder.presence == "here" else f"{job.run.path} is gone"
    raise refusal("not-serving", message, f"run pdctl status {job.run.job_id} to see why")


def _new_events(job: Job, seen: int) -> Iterator[Event]:
    """Yield events as they come, until the job is over or its directory is lost."""
    job.folder.keep_in_sight()
    while True:
        poll([job])
        is_over = job.scheduled().is_over or job.folder.is_lost
        fresh = job.events()[seen:]
        seen += len(fresh)
        yield from fresh
        if is_over:
            return
        time.sleep(_TICK)
