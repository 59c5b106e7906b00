"""Sends a request to a running job, and waits for its answer. Giving up on the wait leaves the request standing."""

import os
from collections.abc import Callable
from typing import Any

from launcher.diagnostics import refusal
from launcher.jobs.history import History
from launcher.jobs.job import Job
from launcher.jobs.watch import Followed, Listener, watch, watch_one
from launcher.plan_file import PLAN_VERSION
from launcher.runtime.live.requests import Request, send

_TICK = 0.05
NEW_JOB = "start a new job with pdctl launch"


def wait_while_starting(job: Job, listener: Listener) -> Job:
    """Return once the job is not on its way up. Until then it is not known which recipe a request builds on."""
    for one in watch_one(job, _TICK, is_past_known=True):
        listener.hear(one)
        history = one.job.folder.history
        is_busy = history.is_starting or (history.is_healing and not history.verdict)
        if one.job.folder.is_lost or (history.events and not (is_busy or history.retried)):
            break
    return one.job


class GivenUp(Exception):
    """The wait for an answer has ended, and the job goes on with the request."""


def ask(
    job: Job,
    request: Request,
    tell: Listener | Callable[[str], None],
    gives_up: Callable[[], bool] | None = None,
) -> dict[str, Any] | None:
    """Return why the request failed, if it did. `tell` gets all news until then. Raises Refusal if it is refused.

    Raises GivenUp if `gives_up` says so once the job has begun on it.
    """
    listener = tell if isinstance(tell, Listener) else Listener(tell)
    one, starts = Followed(job, is_past_known=True), len(job.folder.history.spans)
    try:
        send(job.run, request)
    except OSError as error:
        message = f"the request cannot be written into {job.run.control}: {error.strerror}"
        raise refusal("output", message, "check that folder's file system, and run the command again") from None
    for _ in watch([one], _TICK):
        history = job.folder.history
        listener.hear(one)
        if answer := history.answers.get(request.id):
            if answer["state"] == "refused":
                message = f"job {job.id} refused, and nothing has changed: {answer['message']}"
                raise refusal("refused", message, answer["fix"])
            return answer.get("cause")
        if one.is_over or history.verdict or job.folder.is_lost or len(history.spans) > starts:
            break
        has_begun = request.id in history.updates or any(own.request == request.id for own in history.benchmarks[-1:])
        if gives_up and has_begun and gives_up():
            raise GivenUp
    is_here = job.folder.presence == "here"
    message = f"job {job.id} ended before it had answered" if is_here else f"{job.run.path} is gone"
    raise refusal("not-serving", message, f"run pdctl status {job.id} to see why")


def running(job: Job, command: str) -> History:
    """Return the state of a job that can take `command` from this user now. Raises Refusal if it cannot."""
    status, live, name = job.status(), job.history(), f"job {job.id}"
    if job.folder.presence != "here":
        raise refusal("unreadable", f"{job.run.path} cannot be read", f"run pdctl status {job.id}")
    if status.state == "pending":
        raise refusal("not-serving", f"{name} has not started", f"run pdctl wait {job.id} --ready first")
    if status.has_ended or live.verdict:
        raise refusal("not-serving", f"{name} has ended", f"{NEW_JOB}; with --keep TIME it stays for more work")
    if not live.can or (command in live.can and command in ("bench", "update") and live.plan_version < PLAN_VERSION):
        message = f"{name} was started by an older pdctl, and cannot take this one's {command}"
        raise refusal("older-job", message, f"use the pdctl that started it, or {NEW_JOB}")
    if command not in live.can:
        message = f"{name} ends with its benchmark, and takes no requests"
        raise refusal("not-kept", message, "launch it with --keep TIME or --serve-only")
    if os.stat(job.run.events).st_uid != os.geteuid():
        raise refusal("not-owner", f"{name} is another user's, and only its owner can use {command}", NEW_JOB)
    return live
