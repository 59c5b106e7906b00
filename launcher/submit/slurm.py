"""Slurm from the login node: jobs' states and cancelling, as submitit's classes, and advice when sbatch refuses.

Nothing is pickled and nothing of submitit runs on a node. Its watcher reads `sacct` alone, which many clusters lack,
so ours asks `squeue` first.
"""

from __future__ import annotations

import math
import re
import time
from dataclasses import replace

from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from launcher.diagnostics import Refusal, refusal
from launcher.plan import Component, Plan
from launcher.runtime.slurm import SlurmError, run_slurm

#: Slurm knows no such job: it ended a while ago on a cluster with no accounting.
FORGOTTEN = "FORGOTTEN"
#: Every squeue takes a lock in slurmctld that all users share, so sites ask that it is not run in a tight loop.
POLL_SECONDS = 5
ENDED = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "BOOT_FAIL"),
    *("DEADLINE", "REVOKED", FORGOTTEN),
}


class Watcher(SlurmInfoWatcher):
    """Asks once for all jobs that have not ended, and at most every POLL_SECONDS."""

    _asked_at = -math.inf

    def assume(self, job_id: str, state: str) -> None:
        """Record the state that our own command has just given a job, until Slurm is next asked."""
        self._info_dict[job_id] = {"State": state}

    def update(self) -> None:
        asked = sorted(self._registered - self._finished)
        if not asked or time.monotonic() < self._asked_at + POLL_SECONDS:
            return
        self._num_calls += 1
        queue = run_slurm("squeue", "-h", "--states=all", "-j", ",".join(asked), "-o", "%i|%T|%r")
        self._asked_at = time.monotonic()
        found = _rows(queue.stdout)
        # With one job asked for, an id that has left the queue is an error.
        if queue.returncode == 0 or "Invalid job id" in queue.stderr:
            gone = [job_id for job_id in asked if job_id not in found]
            if gone:
                found |= _rows(run_slurm("sacct", "-nPX", "-j", ",".join(gone), "-o", "JobID,State,Reason").stdout)
            found = {job_id: {"State": FORGOTTEN} for job_id in gone} | found
        self._info_dict.update(found)
        self._last_status_check = time.time()
        self._finished.update(job_id for job_id in asked if self.is_done(job_id, mode="cache"))

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode) in ENDED


def _rows(listing: str) -> dict[str, dict[str, str]]:
    """A heterogeneous job is listed as `12+0` and `12+1`; its first component speaks for it."""
    rows = [line.split("|", 2) for line in listing.splitlines() if line.count("|") >= 2]
    return {
        job_id.removesuffix("+0"): {"State": state.partition(" ")[0], "Reason": reason}
        for job_id, state, reason in rows
    }


WATCHER = Watcher(delay_s=30)


class QueuedJob(SlurmJob[None]):
    watcher = WATCHER

    def cancel(self, check: bool = True) -> None:
        done = run_slurm("scancel", self.job_id)
        if check and done.returncode:
            raise refusal(
                "slurm", f"scancel failed: {done.stderr.strip()}", "run pdctl cancel again when Slurm answers"
            )


def lacks_segments(output: str) -> bool:
    """Whether sbatch refused `--segment` as such. It came with Slurm 24.05, and needs the topology/block plugin."""
    if re.search(r"(unrecognized|unknown|invalid) option.*--segment", output, re.IGNORECASE):
        return True
    if not re.search(r"segment|topology", output, re.IGNORECASE):
        return False
    topology = run_slurm("scontrol", "show", "topology")
    return topology.returncode == 0 and "BlockName=" not in topology.stdout


def refusal_of(error: SlurmError) -> Refusal:
    if error.program == "sbatch":
        return refusal("sbatch", f"sbatch refused the job: {error}", sbatch_fix(str(error)))
    return refusal(
        "slurm", f"scontrol could not release the job, so it was cancelled: {error}", "run pdctl launch again"
    )


def sbatch_fix(output: str) -> str:
    fixes = {
        "segment": "correct sbatch_directives.segment, or set use_segment_sbatch_directive: false in the cluster file",
        "topology configuration": "set sbatch_directives.segment to a divisor of the node count, 18 or less",
        "partition": "set slurm.partition, or default_partition in the cluster file",
        "account": "set slurm.account, or default_account in the cluster file",
        "generic resource": "set use_gpus_per_node_directive: false in the cluster file",
        "time limit": "lower slurm.time_limit",
        "node count": "use fewer nodes, or a larger partition",
    }
    return next(
        (fix for words, fix in fixes.items() if words in output.lower()),
        "read the script that was refused with pdctl dry-run --script -f RECIPE",
    )


def without_segments(plan: Plan) -> Plan:
    kept = [tuple(o for o in part.options if not str(o).startswith("--segment")) for part in plan.components]
    return replace(plan, components=tuple(map(Component, (part.nodes for part in plan.components), kept)))
