"""Slurm from the login node: jobs' states and cancelling, as submitit's classes, and advice when sbatch refuses.

Nothing is pickled and nothing of submitit runs on a node. Its watcher reads `sacct` alone, which many clusters lack,
so ours asks `squeue` first.
"""

from __future__ import annotations

import math
import os
import re
import time
from dataclasses import replace

from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from launcher.diagnostics import Refusal, refusal
from launcher.plan import Component, Plan
from launcher.results.status import FORGOTTEN
from launcher.runtime.slurm import PLAIN_TIMES, Listing, SlurmError, list_jobs, number, own_jobs, run_slurm

#: Every squeue takes a lock in slurmctld that all users share, so sites ask that it is not run in a tight loop.
POLL_SECONDS = 5
ENDED = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "BOOT_FAIL"),
    *("DEADLINE", "REVOKED", FORGOTTEN),
}


class Watcher(SlurmInfoWatcher):
    """Asks once for all jobs that have not ended, and at most every POLL_SECONDS."""

    def __init__(self) -> None:
        super().__init__(delay_s=30)
        #: The last that was heard of each id, whoever's job it is. A controller that does not answer changes nothing.
        self.listings: dict[str, Listing] = {}
        #: What squeue printed, if it failed when it was last run.
        self.failure: str | None = None
        self._asked_at = -math.inf
        self._own: dict[str, Listing] | None = None

    def assume(self, listing: Listing) -> None:
        """Record a job's state, such as one that our own command has just given it, until Slurm is next asked."""
        self.listings[listing.job_id] = listing
        self._info_dict[listing.job_id] = {"State": listing.state, "Reason": listing.reason}
        self._finished.discard(listing.job_id)

    def update(self, at_once: bool = False) -> None:
        asked = sorted(self._registered - self._finished)
        if not asked or (time.monotonic() < self._asked_at + POLL_SECONDS and not at_once):
            return
        found = self._list(f"--jobs={','.join(asked)}")
        self._asked_at, self._own = time.monotonic(), None
        if found is None:
            return
        if gone := [job_id for job_id in asked if job_id not in found]:
            found |= _accounted(gone)
        for job_id in asked:
            self.assume(found.get(job_id) or Listing(job_id, FORGOTTEN))
        self._last_status_check = time.time()
        self._finished.update(job_id for job_id in asked if self.is_done(job_id, mode="cache"))

    def own_jobs(self) -> dict[str, Listing]:
        """Return all of this user's jobs, or none if Slurm does not answer. It is asked once between updates."""
        if self._own is None:
            self._own = self._list(own_jobs()) or {}
            for listing in self._own.values():
                self.assume(listing)
            if self.failure:
                self._asked_at = time.monotonic()
        return self._own

    def _list(self, selection: str) -> dict[str, Listing] | None:
        self._num_calls += 1
        try:
            found = list_jobs(selection)
        except SlurmError as error:
            self.failure = str(error)
            return None
        self.failure = None
        return found

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode) in ENDED


def _accounted(ids: list[str]) -> dict[str, Listing]:
    """Return the latest job with each id. Of the components `12+0` and `12+1`, the first speaks for the job."""
    columns = "JobID,State,Reason,Submit,JobName"
    done = run_slurm("sacct", "-nPX", "-j", ",".join(ids), "-o", columns, env={**os.environ, **PLAIN_TIMES})
    rows = [line.split("|", 4) for line in done.stdout.splitlines() if line.count("|") >= 4]
    listings = (
        Listing(job_id.removesuffix("+0"), state.partition(" ")[0], reason, submitted=number(submitted), name=name)
        for job_id, state, reason, submitted, name in rows
    )
    return {listing.job_id: listing for listing in listings if listing.job_id in ids}


WATCHER = Watcher()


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
    if error.is_unanswered:
        fix = "run pdctl launch again when scontrol ping says that the controller is up"
        return refusal("slurm", f"Slurm did not answer {error.program}: {error}", fix)
    if error.program == "sbatch":
        return refusal("sbatch", f"sbatch refused the job: {error}", sbatch_fix(str(error)))
    return refusal("slurm", f"{error.program} failed during the launch: {error}", "run pdctl launch again")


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
