"""The one loop that follows jobs: through their attempts, and while Slurm or their directories are out of reach."""

import time
from collections.abc import Collection, Iterator

from launcher.jobs.find import remember
from launcher.jobs.history import MILESTONES
from launcher.jobs.job import Job, poll
from launcher.jobs.status import UNKNOWN
from launcher.runtime.events import Event, describe
from launcher.schedulers import POLL_SECONDS

_SLOWEST_POLL = 15.0
#: How long Slurm usually takes to finish with a job after its last event.
_EPILOG_SECONDS = 1.0
_PRESENCE = {
    "here": "its output directory can be read again",
    "unreachable": "its output directory cannot be reached; still waiting for the job",
    "gone": "its output directory is missing, so only the job's exit status will tell how it ended",
}


class Followed:
    """One job as it was last seen. When an attempt is over, `job` becomes the next."""

    def __init__(self, job: Job, is_past_known: bool = False) -> None:
        self._begin(job, len(job.history().events) if is_past_known else 0)
        self.status, self.is_over = job.status(), False
        #: Since the look before: its events, and the attempt that has given way.
        self.events: list[Event] = []
        self.replaced: Job | None = None
        self._changes: list[str] = []

    def _begin(self, job: Job, seen: int) -> None:
        self.job, self._seen, self._place, self._waits_for = job, seen, (job.run.path, "here"), ""
        job.folder.keep_in_sight()

    @property
    def has_failed(self) -> bool:
        """Whether it has failed with no other attempt to come."""
        return self.status.state == "failed" and not self.job.folder.history.retried

    @property
    def is_up_or_down(self) -> bool:
        """Whether it is as ready as it will get by itself. A kept job whose deployment is down has a cause."""
        history = self.job.folder.history
        serves = self.status.state in ("ready", "benchmarking") and not (history.is_mending or history.verdict)
        return serves or (bool(self.status.cause) and not self.status.has_ended)

    def look(self) -> None:
        self.events, self.replaced, self._changes = [], None, []
        if self.is_over:
            return
        if self.job.folder.history.retried and self.status.has_ended and self._seen:
            self.replaced = self.job
            self._begin(self.job.attempts()[1], 0)
            remember(self.job.run)
        job = self.job
        is_over, self.status, history = job.is_over(), job.status(), job.folder.history
        self.is_over = is_over and not history.retried
        self.events, self._seen = history.events[self._seen :], len(history.events)
        if self.status.state == "pending" and job.folder.presence == "here" and self.status.detail != self._waits_for:
            self._waits_for = self.status.detail
            self._changes += [f"[{job.id} pending] {self._waits_for}"] if self._waits_for else []
        if job.run.path != self._place[0]:
            self._changes.append(f"[{job.id}] its output directory is now {job.run.path}")
        elif job.folder.presence != self._place[1]:
            self._changes.append(f"[{job.id}] {_PRESENCE[job.folder.presence]}")
        self._place = job.run.path, job.folder.presence

    def lines(self, kinds: Collection[str] = MILESTONES) -> list[str]:
        """Return in words what has happened since the look before."""
        origin = next((span[0] for span in self.job.folder.history.spans), 0)
        said = ((e.get("time", origin) - origin, describe(e)) for e in self.events if e["event"] in kinds)
        return [*(f"[{self.job.id} {at:5.1f}s] {text}" for at, text in said if text), *self._changes]


def watch(followed: Collection[Followed], seconds: float) -> Iterator[None]:
    """Look at the jobs and yield, for ever, with `seconds` in between. More may be added to `followed` meanwhile."""
    start = time.monotonic()
    next_poll = start + (0 if any(one.job.scheduled().state == UNKNOWN for one in followed) else _SLOWEST_POLL)
    while True:
        now = time.monotonic()
        if now >= next_poll:
            poll([one.job for one in followed])
            # The events say what a job does. Slurm is needed for its wait and its end, and if it dies.
            next_poll = now + _SLOWEST_POLL
        for one in followed:
            one.look()
            if one.is_over:
                continue
            if one.status.has_ended or one.job.scheduled().state == UNKNOWN:
                next_poll = min(next_poll, now + _EPILOG_SECONDS)
            elif one.job.folder.presence != "here":
                next_poll = min(next_poll, now + POLL_SECONDS)
            elif one.status.state == "pending":
                next_poll = min(next_poll, now + POLL_SECONDS + (now - start) / 20)
        yield
        time.sleep(seconds)


def watch_one(job: Job, seconds: float, is_past_known: bool = False) -> Iterator[Followed]:
    """Yield the job again and again. The last time, it is over."""
    one = Followed(job, is_past_known)
    for _ in watch([one], seconds):
        yield one
        if one.is_over:
            return
