"""When a job that waits for requests gives its nodes back, and its warnings before that and before its time limit."""

import math
import time

from launcher.durations import spoken
from launcher.runtime.events import EventLog
from launcher.runtime.supervise.spawners import Spawner

#: How long a job that was not launched with --keep waits for the next update after one has failed.
KEEP_AFTER_FAILURE = 30 * 60
#: Warnings come this long before the end, or a third of the whole time before it if that is less.
_NOTICE_SECONDS = 10 * 60
#: An idle job ends this long before its time limit, so that it keeps its verdict.
_PARTING_SECONDS = 120
#: A time limit can be changed while the job runs.
_ASK_SECONDS = 60


class Clock:
    def __init__(self, record: EventLog, spawner: Spawner) -> None:
        self._record, self._spawner = record, spawner
        self._idle_since, self._has_warned = time.monotonic(), False
        self._start, self._end = 0.0, math.inf
        self._next_question, self._warned_of_end = -math.inf, math.inf

    def use(self) -> None:
        self._idle_since, self._has_warned = time.monotonic(), False

    def has_run_out(self, keep_seconds: float) -> bool:
        """Whether an idle job should end now. It warns first."""
        left = keep_seconds - (time.monotonic() - self._idle_since)
        if not self._has_warned and left <= min(_NOTICE_SECONDS, keep_seconds / 3):
            self._has_warned = True
            message = f"the job is idle, and gives its nodes back in {spoken(max(left, 0))}"
            self._record.add("warning", message=f"{message}, unless it is used before then", kind="idle")
        if left > 0 and self._is_near_end(min(_PARTING_SECONDS, (self._end - self._start) / 10)):
            self._record.add("warning", message="the job is idle, and ends before its time limit does", kind="idle")
            return True
        return left <= 0

    def follow_time_limit(self) -> None:
        if time.monotonic() >= self._next_question:
            self._ask()

    def warn_of_time_limit(self) -> None:
        if self._end != self._warned_of_end and self._is_near_end(min(_NOTICE_SECONDS, (self._end - self._start) / 3)):
            self._warned_of_end = self._end
            message = f"the job reaches its time limit in {spoken(max(self._end - time.time(), 0))}"
            self._record.add("warning", message=f"{message}; only an administrator can raise it", kind="time_limit")

    def _is_near_end(self, seconds: float) -> bool:
        if self._end == math.inf or self._end - time.time() > seconds:
            return False
        self._ask()
        return self._end - time.time() <= seconds

    def _ask(self) -> None:
        self._next_question = time.monotonic() + _ASK_SECONDS
        before, (self._start, self._end) = self._end, self._spawner.times() or (self._start, self._end)
        if self._end != before:
            self._record.add("time_limit", ends_at=self._end)
