"""From a job's history, and what its scheduler says, to its status. Slurm's reasons are put in plain words."""

import math
import os
import re
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from launcher.files import look_again
from launcher.jobs.history import History, worker_of
from launcher.jobs.metadata import Metadata, age_of, tags_in
from launcher.runtime.diagnose import Cause
from launcher.runtime.diagnose.logscan import scan_file
from launcher.runtime.diagnose.signatures import slurm_cause
from launcher.runtime.events import describe
from launcher.runtime.rundir import RunDir
from launcher.tail import last_lines
from launcher.values import Value

FINAL_STATES = ("succeeded", "failed", "cancelled")

#: The state of a job when Slurm was not asked, or did not answer.
UNKNOWN = "UNKNOWN"
#: Slurm knows no such job: it ended a while ago on a cluster with no accounting, or its id is another job's now.
FORGOTTEN = "FORGOTTEN"

#: A pattern for the reason, and what it means.
_WAITS = {
    "Resources": "it waits for nodes to become free",
    "OtherRuns": "it waits for other runs in its allocation to free their nodes",
    "Priority": "it waits behind jobs of higher priority",
    "Dependency": "it waits for another job",
    "BeginTime": "it waits for its start time",
    "Reservation": "it waits for its reservation to begin",
    "JobHeldUser": "it is held; scontrol release lets it go on, and pdctl cancel removes it",
    "JobHeldAdmin": "an administrator has held it",
    "PartitionDown|PartitionInactive": "its partition is not running jobs",
    "ReqNodeNotAvail.*|Nodes required.*|NodeDown": "nodes that it needs are down, drained or reserved",
    # Slurm gives this reason for both, so it is not among those that are final.
    "PartitionNodeLimit": "it needs more nodes than the partition allows, or than are working",
    r"(QOS|Assoc)\w+|Max\w+": "it waits until you or your account use less of a limit",
}
#: A pattern for the reason, what it means, and the fix. Nothing that other jobs do can change these.
_NEVER = {
    "BadConstraints|PartitionConfig": (
        "no node of its partition has what it asks for",
        "lower cpus-per-task, mem or the GPUs in sbatch_directives, or correct its constraint",
    ),
    "PartitionTimeLimit": ("its time limit is above the partition's", "lower slurm.time_limit"),
    "DependencyNeverSatisfied": ("the job that it depends on did not end as required", "correct the dependency"),
    "InvalidAccount|AccountNotAllowed": ("its account may not be used there", "correct slurm.account"),
    "InvalidQOS|QOSNotAllowed": ("its QOS may not be used there", "correct sbatch_directives.qos"),
    r"(QOS|Assoc)(Max\w*Per(Job|Node)\w*|Min\w+)": (
        "it is outside the limits that its QOS or account sets for one job",
        "change its size or time limit, or choose another sbatch_directives.qos",
    ),
}
ENDED = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "BOOT_FAIL"),
    *("DEADLINE", "REVOKED", FORGOTTEN),
}


class Status(Value):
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
    #: What went wrong without failing it.
    warnings: tuple[str, ...] = ()
    #: Whether it serves with all that its recipe has; the hosts that it has lost; and the time until its limit.
    whole: bool = False
    lost_nodes: tuple[str, ...] = ()
    seconds_left: int | None = None
    #: In seconds since 1970. Of a job that was killed before it could record its end, the end is not known.
    launched_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    #: For how long it has run, without its waits in the queue.
    seconds_run: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in FINAL_STATES


class Scheduled(NamedTuple):
    """What Slurm says of a job. For a local run, whether its supervisor is alive is said in the same words."""

    state: str = UNKNOWN
    reason: str = ""
    is_over: bool = False
    #: Its name there, and whether it is held.
    name: str = ""
    is_held: bool = False


class Outcome(NamedTuple):
    state: str
    url: str | None = None
    cause: dict[str, Any] | None = None


def status_of(run: RunDir, metadata: Metadata, history: History, scheduled: Scheduled) -> Status:
    state, url, cause = outcome_of(run, history, scheduled)
    down: tuple[str, ...] = ()
    warnings = tuple(dict.fromkeys(history.shortfalls))
    is_lacking = bool(history.down or history.down_workers or history.absent or history.is_mending)
    if state in FINAL_STATES:
        detail = cause["message"] if cause else "; ".join(warnings[:2])
    elif state != "pending" and not history.verdict and is_lacking:
        cause, down = history.down, tuple(history.down_workers)
        detail = _what_lacks(history) + (f"; pdctl update {run.job_id} starts it again" if cause else "")
        detail += f"; {history.loading.line}" if history.loading.line else ""
    elif history.down_links and not history.verdict:
        detail = "; ".join(list(history.down_links.values())[-2:])
    else:
        waits = why_pending(scheduled.reason) if scheduled.state == "PENDING" else ""
        if scheduled.state == "PENDING" and os.path.exists(look_again(run.cancel_request)):
            waits = f"it was to be cancelled, and is still queued; run pdctl cancel {run.job_id}"
        loads = history.loading.line if state == "starting" else ""
        # Once it serves, the start of one of pdctl's own watchers is no news.
        news = (e for e in reversed(history.events) if state == "starting" or e["event"] not in ("started", "ready"))
        detail = waits or loads or next(filter(None, map(describe, news)), "")
    name, rehearsal = str(metadata.get("job_name", "")), bool(metadata.get("rehearsal"))
    is_whole = state in ("ready", "benchmarking") and not (is_lacking or history.verdict)
    ends_at = None if state in ("pending", *FINAL_STATES) else history.ends_at
    left = None if ends_at is None else max(round(ends_at - time.time()), 0)
    more = down, history.revision, tags_in(metadata), warnings, is_whole, tuple(history.lost_hosts), left
    times = _times(metadata, history, state)
    return Status(run.job_id, name, state, url, str(run.path), cause, rehearsal, detail, *more, *times)


def _times(
    metadata: Metadata, history: History, state: str
) -> tuple[float | None, float | None, float | None, int | None]:
    launched, spans = age_of(metadata, history.spans)[0] or None, history.spans
    if not spans:
        return launched, None, None, None
    if state in FINAL_STATES and not history.verdict:
        return launched, spans[0][0], None, None
    seconds = sum(last - first for first, last in spans)
    if state not in ("pending", *FINAL_STATES):
        seconds += max(time.time() - spans[-1][1], 0)
    ended = spans[-1][1] if state in FINAL_STATES else None
    return launched, spans[0][0], ended, round(seconds) if 0 <= seconds < math.inf else None


def _what_lacks(history: History) -> str:
    def said(names: Collection[str], state: str) -> list[str]:
        return [f"{', '.join(names)} {'are' if len(names) > 1 else 'is'} {state}"] if names else []

    down = list(dict.fromkeys((*history.down_workers, *map(worker_of, sorted(history.absent)))))
    parts = said(down or ["the deployment"] * bool(history.down), "down")
    parts += said(sorted(history.returning) or ["the deployment"] * history.is_healing, "coming back")
    is_of_a_loss = history.absent or history.is_healing
    return ", and ".join(parts) + (f" ({', '.join(history.lost_hosts)} lost)" if is_of_a_loss else "")


def status_without_folder(
    run: RunDir, metadata: Metadata, history: History, scheduled: Scheduled, is_gone: bool
) -> Status:
    """Return the status of a job whose directory cannot be read, from its events until then and Slurm's word."""
    state, url, cause = outcome_of(run, history, Scheduled("RUNNING"))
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
    known: dict[str, Any] = {"tags": tags_in(metadata), "launched_at": age_of(metadata, history.spans)[0] or None}
    return Status(run.job_id, name, state, url, str(run.path), cause, rehearsal, detail, **known)


def outcome_of(run: RunDir, history: History, scheduled: Scheduled) -> Outcome:
    """For `status` and `report` alike. Only the supervisor can say `succeeded`."""
    state, url, verdict = history.state, history.url, history.verdict
    if verdict and verdict.state == "requeued":
        state, url, verdict = "pending", None, None
    if scheduled.state == "PENDING" and not verdict and (never := never_starts(run, scheduled.reason)):
        return Outcome("failed", cause=never.to_json())
    if (
        scheduled.state == "CANCELLED"
        and not history.events
        and (misfit := cancelled_for_segment(run, scheduled.reason))
    ):
        return Outcome("cancelled", cause=misfit.to_json())
    cause = None
    # A job that has given its verdict is still stopping, unless it has ended or there is no one to ask.
    if verdict and (history.has_ended or scheduled.is_over or scheduled.state == UNKNOWN):
        state, cause = verdict
    # The supervisor is only signalled, and may not have learnt why; or it was killed, and learnt nothing.
    if scheduled.is_over and (not verdict or state == "cancelled"):
        state, cause = _ended_from_outside(run, scheduled.state, started=bool(history.events), cancelled=bool(verdict))
    if cause and not verdict and history.own_host and cause["kind"] in ("node_lost", "supervisor_lost"):
        # Had it been another node, the supervisor would have lived to say so.
        where = f"{cause['message']}: {history.own_host}, which ran the job's supervisor"
        message = where if cause["kind"] == "node_lost" else f"{cause['message']} from {history.own_host}"
        cause |= {"message": message, "node": history.own_host, "nodes": [history.own_host]}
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


def why_pending(reason: str) -> str:
    if reason in ("", "None"):
        return ""
    meaning = next((meaning for pattern, meaning in _WAITS.items() if re.fullmatch(pattern, reason)), None)
    return f"{meaning} ({reason})" if meaning else f"it waits, and Slurm's reason is {reason}"


def never_starts(run: RunDir, reason: str) -> Cause | None:
    """Return the cause if a job that is pending for this reason cannot start unless someone changes it."""
    for pattern, (meaning, fix) in _NEVER.items():
        if re.fullmatch(pattern, reason):
            message = f"Slurm will never start the job, because {meaning} ({reason})"
            remedy = f"it is still queued, so run pdctl cancel {run.job_id}; then {fix}"
            return Cause("never_scheduled", message, remedy)
    return None


def cancelled_for_segment(run: RunDir, reason: str) -> Cause | None:
    """Slurm cancels a job as it starts if the nodes that it was planned on cannot form its segments.

    A job that someone cancels while it waits for nodes looks the same, unless that was `pdctl cancel`.
    """
    try:
        segment = re.search(r"^#SBATCH (--segment\S*)", run.script.read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return None
    if reason != "Resources" or not segment or run.cancel_request.exists():
        return None
    message = "the job was cancelled before it ran, with the reason Resources; unless someone used scancel, "
    message += f"Slurm could not fit {segment[1]} on the nodes that were free"
    fix = (
        "on a single rack, set use_segment_sbatch_directive: false in the cluster file; else ask for a smaller segment"
    )
    return Cause("slurm_segment", message, fix)
