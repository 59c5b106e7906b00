"""The one loop that follows jobs: through their attempts, and while Slurm or their directories are out of reach."""

import time
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from launcher.jobs.find import remember
from launcher.jobs.history import MILESTONES
from launcher.jobs.job import Job, poll
from launcher.jobs.loading import Loading
from launcher.jobs.status import UNKNOWN
from launcher.measure.point import number
from launcher.runtime.events import Event, describe
from launcher.schedulers import POLL_SECONDS

_SLOWEST_POLL = 15.0
#: How long Slurm usually takes to finish with a job after its last event.
_EPILOG_SECONDS = 1.0
#: The time between two lines about the loading of a model. It doubles with each, from the first to the second.
_LOADING_GAPS = 30.0, 600.0
_PRESENCE = {
    "here": "its output directory can be read again",
    "unreachable": "its output directory cannot be reached; still waiting for the job",
    "gone": "its output directory is missing, so only the job's exit status will tell how it ended",
}


class Listener(NamedTuple):
    """Is told a job's news. If it can `redraw` a line, it gets the loading of the model that way."""

    tell: Callable[[str], None]
    redraw: Callable[[str], None] | None = None

    def hear(self, one: "Followed") -> None:
        for line in one.lines(with_loading=not self.redraw):
            self.tell(line)
        if self.redraw:
            line = one.job.folder.history.loading.line
            self.redraw(line and f"[{one.job.id}] {line}")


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
        # The history is ahead of the events that are being told.
        self._loading = Loading()
        for event in job.folder.history.events[:seen]:
            self._loading.take(event)
        #: What was last said of the loading, when more may be said, and how long to wait after that.
        self._said, self._next_at, self._gap = "", 0.0, _LOADING_GAPS[0]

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

    def lines(self, kinds: Collection[str] = MILESTONES, with_loading: bool = False) -> list[str]:
        """Return in words what has happened since the look before. Call it once for each look."""
        origin = next((span[0] for span in self.job.folder.history.spans), 0)
        said = []
        for event in self.events:
            at = number(event.get("time")) or origin
            if self._loading.take(event):
                said.append((at, self._news_of_loading(at) if with_loading else ""))
            elif event["event"] in kinds:
                said.append((at, describe(event)))
            if not self._loading.line:
                self._said, self._next_at, self._gap = "", 0.0, _LOADING_GAPS[0]
        # A worker that hangs sends no event that would bring out the last phase.
        if with_loading and self._said and not self.events and not self.status.has_ended:
            said.append((time.time(), self._news_of_loading(time.time())))
        return [*(f"[{self.job.id} {at - origin:5.1f}s] {text}" for at, text in said if text), *self._changes]

    def _news_of_loading(self, now: float) -> str:
        if now < self._next_at or self._loading.line == self._said:
            return ""
        self._said, self._next_at, self._gap = self._loading.line, now + self._gap, min(2 * self._gap, _LOADING_GAPS[1])
        return self._said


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
