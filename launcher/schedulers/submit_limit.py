"""Waits while a QOS or an association has as many jobs in the queue as it may. That says nothing against a job."""

import contextlib
import re
import time
from collections.abc import Callable

from launcher.diagnostics import refusal
from launcher.jobs.status import ENDED
from launcher.runtime.slurm import SlurmError, list_jobs, own_jobs
from launcher.schedulers import POLL_SECONDS

#: As in Slurm's `job_state_reason.c`. Other users' jobs count towards all but those of `_OF_ONE_USER`.
_LIMIT = re.compile(r"\b(?:QOS|Assoc)?(?:Max|Grp)SubmitJob\w*")
_OF_ONE_USER = ("QOSMaxSubmitJobPerUserLimit", "AssocMaxSubmitJobLimit")
_LONGEST_PAUSE = 60
#: A user's own limit that is reached for this long, with no job of theirs in the queue, leaves room for none.
_EMPTY_SECONDS = 600


def submit_limit_in(output: str) -> str | None:
    """Return Slurm's name for the limit on submitted jobs for which sbatch refused one."""
    found = _LIMIT.search(output)
    return found[0] if found else None


class RoomInQueue:
    """The wait for room for one job."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._pause, self._said = warn, float(POLL_SECONDS), ""
        self._last_had_jobs = time.monotonic()

    def wait(self, limit: str, progress: str) -> None:
        """Return when it is time to try again. Raises Refusal if no room can come."""
        if limit not in _OF_ONE_USER or _may_have_jobs():
            self._last_had_jobs = time.monotonic()
        elif time.monotonic() - self._last_had_jobs >= _EMPTY_SECONDS:
            message = f"Slurm refuses the job for {limit}, although you have no job in the queue"
            fix = "see which QOS lets you submit one with: sacctmgr show assoc user=$USER format=account,qos,maxsubmit"
            raise refusal("slurm", message, fix)
        if limit != self._said:
            self._said = limit
            self._warn(f"Slurm takes no more jobs for now ({limit}). {progress}Waiting for room; Ctrl-C stops that.")
        time.sleep(self._pause)
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)


def _may_have_jobs() -> bool:
    with contextlib.suppress(SlurmError):
        return any(job.state not in ENDED for job in list_jobs(own_jobs()).values())
    return True
