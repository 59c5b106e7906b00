"""What to tell someone who follows jobs, while Slurm or a job's directory is out of reach."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from launcher.diagnostics import refusal
from launcher.files import OUTAGE_SECONDS
from launcher.submit.job import Job, LocalJob
from launcher.submit.jobs import slurm_failure

_NEWS = {
    "here": "its output directory can be read again",
    "unreachable": "its output directory cannot be reached; still waiting for the job",
    "gone": "its output directory is missing, so only the job's exit status will tell how it ended",
}


class Troubles:
    def __init__(self, jobs: Sequence[Job], until_ready: bool) -> None:
        self._told = {job: (job.run.path, "here") for job in jobs}
        self._until_ready = until_ready
        self._silent_since: float | None = None

    def news(self) -> Iterator[str]:
        """Yield a line for each change since the last call."""
        for job, (path, presence) in self._told.items():
            if job.run.path != path:
                yield f"[{job.run.job_id}] its output directory is now {job.run.path}"
            elif job.folder.presence != presence:
                yield f"[{job.run.job_id}] {_NEWS[job.folder.presence]}"
            self._told[job] = (job.run.path, job.folder.presence)
        silence = slurm_failure()
        if silence and self._silent_since is None:
            self._silent_since = time.monotonic()
            yield f"Slurm does not answer; still waiting for the jobs ({silence})"
        elif not silence and self._silent_since is not None:
            self._silent_since = None
            yield "Slurm answers again."

    def give_up_if_blind(self, running: Sequence[Job]) -> None:
        """Raise Refusal if nothing can tell any more what we are waiting for. That says nothing about the job."""
        for job in (job for job in running if job.folder.is_lost):
            job_id, path = job.run.job_id, job.run.path
            if self._until_ready and job.status().state not in ("ready", "benchmarking"):
                message = f"{path} cannot be read, so pdctl cannot tell when job {job_id} is ready"
                raise refusal("unreadable", message, f"run pdctl cancel {job_id}, and launch it again")
            is_silent = self._silent_since is not None and time.monotonic() - self._silent_since > OUTAGE_SECONDS
            if is_silent and not isinstance(job, LocalJob):
                message = f"{path} cannot be read and Slurm does not answer, so the state of job {job_id} is not known"
                raise refusal("slurm", message, f"run pdctl wait {job_id} again when one of them is back")
