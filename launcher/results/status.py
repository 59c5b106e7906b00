"""From a job's events, and what its scheduler says, to its status."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from launcher.results.live import live_state
from launcher.results.pending import cancelled_for_segment, never_starts, why_pending
from launcher.runtime.diagnose import Cause
from launcher.runtime.diagnose.logscan import scan_file
from launcher.runtime.diagnose.signatures import slurm_cause
from launcher.runtime.events import Event, describe
from launcher.runtime.rundir import RunDir
from launcher.runtime.tail import last_lines

FINAL_STATES = ("succeeded", "failed", "cancelled")

#: The state of a job when Slurm was not asked, or did not answer.
UNKNOWN = "UNKNOWN"
#: Slurm knows no such job: it ended a while ago on a cluster with no accounting, or its id is another job's now.
FORGOTTEN = "FORGOTTEN"

#: A kept job whose deployment is down has not ended, and does not serve. It is `starting`, and has a cause.
_STATE_AFTER = {
    **dict.fromkeys(("job_started", "update_started", "deployment_failed"), "starting"),
    **dict.fromkeys(("serving", "benchmark_ended"), "ready"),
    **dict.fromkeys(("benchmarking", "benchmark_started"), "benchmarking"),
}


@dataclass(frozen=True)
class Status:
    job_id: str
    name: str
    state: str
    url: str | None
    output_dir: str
    cause: dict[str, Any] | None
    rehearsal: bool
    #: What it is doing, or why it waits.
    detail: str
    #: The workers that do not run although the job does, and the number of the Plan that it runs, from 1.
    down: tuple[str, ...] = ()
    revision: int = 1
    tags: tuple[str, ...] = ()

    @property
    def has_ended(self) -> bool:
        return self.state in FINAL_STATES


class Scheduled(NamedTuple):
    """What Slurm says of a job. For a local run, whether its supervisor is alive is said in the same words."""

    state: str = UNKNOWN
    reason: str = ""
    is_over: bool = False


class Outcome(NamedTuple):
    state: str
    url: str | None = None
    cause: dict[str, Any] | None = None


def tags_in(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    tags = metadata.get("tags")
    return tuple(map(str, tags)) if isinstance(tags, list) else ()


def status_of(
    run: RunDir, metadata: Mapping[str, Any], events: Sequence[Event], scheduler: str, is_over: bool, reason: str = ""
) -> Status:
    state, url, cause = outcome_of(run, events, Scheduled(scheduler, reason, is_over))
    live = live_state(events)
    down: tuple[str, ...] = ()
    if state in FINAL_STATES:
        detail = cause["message"] if cause else ""
    elif state != "pending" and not live.is_ending and (live.down or live.down_workers):
        cause, down = live.down, tuple(live.down_workers)
        detail = f"{', '.join(down) or 'the deployment'} {'are' if len(down) > 1 else 'is'} down"
        detail += f"; pdctl update {run.job_id} starts it again" if cause else ""
    else:
        waits = why_pending(reason) if scheduler == "PENDING" else ""
        if scheduler == "PENDING" and os.path.exists(run.cancel_request):
            waits = f"it was to be cancelled, and is still queued; run pdctl cancel {run.job_id}"
        detail = waits or next((text for text in map(describe, reversed(events)) if text), "")
    name, rehearsal = str(metadata.get("job_name", "")), bool(metadata.get("rehearsal"))
    return Status(
        run.job_id, name, state, url, str(run.path), cause, rehearsal, detail, down, live.revision, tags_in(metadata)
    )


def status_without_folder(
    run: RunDir, metadata: Mapping[str, Any], events: Sequence[Event], scheduled: Scheduled, is_gone: bool
) -> Status:
    """Return the status of a job whose directory cannot be read, from its events until then and Slurm's word."""
    state, url, cause = outcome_of(run, events, Scheduled("RUNNING"))
    detail = f"its output directory {'is missing' if is_gone else 'cannot be reached'}"
    if state in FINAL_STATES:
        detail = cause["message"] if cause else detail
    elif not scheduled.is_over:
        if state == "pending" and scheduled.state not in ("PENDING", UNKNOWN):
            state = "starting"
        if scheduled.state not in (UNKNOWN, FORGOTTEN):
            detail += f", and it is {scheduled.state}"
        if is_gone:
            detail += f"; pdctl cancel {run.job_id} ends it"
    else:
        detail += ", so its verdict is lost" if scheduled.state == FORGOTTEN else f", and it ended as {scheduled.state}"
        # The supervisor exits with 0 only if its verdict is `succeeded`.
        state = {"COMPLETED": "succeeded", "CANCELLED": "cancelled"}.get(scheduled.state, "failed")
        if state == "failed":
            fix = f"launch it again, and leave {run.path} in place until it has ended"
            cause = (slurm_cause(scheduled.state) or Cause("unknown", detail, fix)).to_json()
    name, rehearsal = str(metadata.get("job_name", "")), bool(metadata.get("rehearsal"))
    return Status(run.job_id, name, state, url, str(run.path), cause, rehearsal, detail, tags=tags_in(metadata))


def outcome_of(run: RunDir, events: Sequence[Event], scheduled: Scheduled) -> Outcome:
    """The one reading of a job's record, for `status` and `report`. Only the supervisor can say `succeeded`."""
    state, url = "pending", None
    verdict: Event | None = None
    for event in events:
        kind = event["event"]
        state = _STATE_AFTER.get(kind, state)
        if kind == "job_started":
            url = verdict = None
        elif kind == "serving":
            url = event.get("url") or None
        elif kind in ("verdict", "ended"):
            verdict = event
    if verdict and verdict.get("state") == "requeued":
        state, url, verdict = "pending", None, None
    if scheduled.state == "PENDING" and not verdict and (never := never_starts(run, scheduled.reason)):
        return Outcome("failed", cause=never.to_json())
    if scheduled.state == "CANCELLED" and not events and (misfit := cancelled_for_segment(run, scheduled.reason)):
        return Outcome("cancelled", cause=misfit.to_json())
    cause = None
    # A job that has given its verdict is still stopping, unless it has ended or there is no one to ask.
    if verdict and (verdict["event"] == "ended" or scheduled.is_over or scheduled.state == UNKNOWN):
        state = str(verdict.get("state"))
        cause = verdict["cause"] if isinstance(verdict.get("cause"), dict) else None
    # The supervisor is only signalled, and may not have learnt why; or it was killed, and learnt nothing.
    if scheduled.is_over and (not verdict or state == "cancelled"):
        state, cause = _ended_from_outside(run, scheduled.state, started=bool(events), cancelled=bool(verdict))
    return Outcome(state, url, cause)


def _ended_from_outside(
    run: RunDir, scheduler: str, started: bool, cancelled: bool
) -> tuple[str, dict[str, Any] | None]:
    """If Slurm has forgotten the job, the lines that it wrote in the job's log can still say why it ended."""
    try:
        finding = scan_file(run.job_log, last_bytes=4096)
    except OSError:
        finding = None
    logged = finding.cause() if finding and finding.is_cause else None
    if cancelled and logged and logged.kind not in ("time_limit", "node_lost", "preempted"):
        logged = None
    last = last_lines(run.job_log, 5)
    if cause := slurm_cause(scheduler) or (None if scheduler == "CANCELLED" else logged):
        return "failed", cause.to_json()
    # A job that left no trace never ran: it was cancelled in the queue.
    untouched = scheduler not in ("FAILED", "COMPLETED") and not (started or last)
    if cancelled or scheduler == "CANCELLED" or untouched or any("CANCELLED AT" in line for line in last):
        return "cancelled", None
    fix = f"read {run.job_log}; if it is empty, check that the nodes can write to that folder"
    return "failed", Cause("supervisor_lost", "the job ended without a verdict", fix, evidence=last).to_json()
