"""From a job's events, and what its scheduler says, to its status."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from launcher.runtime.diagnose.cause import Cause
from launcher.runtime.diagnose.logscan import scan_file
from launcher.runtime.diagnose.signatures import slurm_cause
from launcher.runtime.events import Event, describe
from launcher.runtime.rundir import RunDir
from launcher.runtime.tail import last_lines

FINAL_STATES = ("succeeded", "failed", "cancelled")

_STATE_AFTER = {"job_started": "starting", "serving": "ready", "benchmarking": "benchmarking"}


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

    @property
    def has_ended(self) -> bool:
        return self.state in FINAL_STATES


def status_of(
    run: RunDir, metadata: Mapping[str, Any], events: Sequence[Event], scheduler: str, is_over: bool, reason: str = ""
) -> Status:
    """Only the supervisor's own verdict makes a job `succeeded`."""
    state, url, cause = "pending", None, None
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
    detail = next((text for text in map(describe, reversed(events)) if text), "" if reason == "None" else reason)
    if verdict and verdict["state"] == "requeued":
        state, url, verdict = "pending", None, None
    if verdict and (is_over or verdict["event"] == "ended"):
        state, cause = verdict["state"], verdict.get("cause")
    # The supervisor is only signalled, and may not have learnt why; or it was killed, and learnt nothing.
    if is_over and (not verdict or state == "cancelled"):
        state, cause = _ended_from_outside(run, scheduler, started=bool(events), cancelled=bool(verdict))
    if state in FINAL_STATES:
        detail = cause["message"] if cause else ""
    name, rehearsal = str(metadata.get("job_name", "")), bool(metadata.get("rehearsal"))
    return Status(run.job_id, name, state, url, str(run.path), cause, rehearsal, detail)


def _ended_from_outside(
    run: RunDir, scheduler: str, started: bool, cancelled: bool
) -> tuple[str, dict[str, Any] | None]:
    """Where Slurm has forgotten the job, the lines that it wrote in the job's log still tell."""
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
