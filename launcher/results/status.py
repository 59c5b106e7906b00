"""From a job's events, and what its scheduler says, to its status."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from launcher.runtime.cause import Cause
from launcher.runtime.events import Event, describe
from launcher.runtime.rundir import RunDir
from launcher.runtime.tail import last_lines

FINAL_STATES = ("succeeded", "failed", "cancelled")

_STATE_AFTER = {"job_started": "starting", "serving": "ready", "benchmarking": "benchmarking"}
_SLURM_CAUSES = {
    "TIMEOUT": ("time_limit", "the job reached its time limit", "raise slurm.time_limit"),
    "NODE_FAIL": ("node_lost", "Slurm lost one of the job's nodes", "submit the job again"),
    "OUT_OF_MEMORY": ("host_memory_exhausted", "the job ran out of host memory", 'set sbatch_directives.mem: "0"'),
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
    if verdict and (is_over or verdict["event"] == "ended"):
        state, cause = verdict["state"], verdict.get("cause")
    elif is_over and scheduler == "CANCELLED":
        state = "cancelled"
    elif is_over:
        silent = ("supervisor_lost", "the job ended without a verdict", f"read {run.job_log}")
        state, cause = (
            "failed",
            Cause(*_SLURM_CAUSES.get(scheduler, silent), evidence=last_lines(run.job_log, 5)).to_json(),
        )
    if state in FINAL_STATES:
        detail = cause["message"] if cause else ""
    name, rehearsal = str(metadata.get("job_name", "")), bool(metadata.get("rehearsal"))
    return Status(run.job_id, name, state, url, str(run.path), cause, rehearsal, detail)
