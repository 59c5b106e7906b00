"""Slurm's reasons for a job that is waiting, in plain words, and those with which it will never start."""

from __future__ import annotations

import re

from launcher.runtime.diagnose import Cause
from launcher.runtime.rundir import RunDir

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
            return Cause(
                "never_scheduled", message, f"it is still queued, so run pdctl cancel {run.job_id}; then {fix}"
            )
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
    message = (
        "the job was cancelled before it ran, with the reason Resources; unless someone used scancel, "
        f"Slurm could not fit {segment[1]} on the nodes that were free"
    )
    fix = (
        "on a single rack, set use_segment_sbatch_directive: false in the cluster file; else ask for a smaller segment"
    )
    return Cause("slurm_segment", message, fix)
