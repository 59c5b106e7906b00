"""How far a deployment's workers are with loading the model, in one line for all of them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from launcher.plan import ROLES
from launcher.runtime.events import Event

_PERCENT = re.compile(r"(.*), ([0-9]{1,3})%")
#: What the readiness check says for each worker that it waits for, and once it has them all.
_AWAITED = re.compile(r"[0-9]+ of [0-9]+ .*have registered|\S+ does not serve yet")
_ARRIVED = re.compile(r"all [0-9]+ workers have registered|requests come back .*")
_ENDS = ("job_started", "update_started", "serving", "healed", "deployment_failed", "verdict", "ended")
#: Up to this many workers in one phase are named.
_MOST_NAMED = 2


class Loading:
    def __init__(self) -> None:
        #: The last phase of each worker that is on its way up, and what the readiness check waits for.
        self._phases: dict[str, str] = {}
        self._awaited = ""

    def take(self, event: Event) -> bool:
        """Return whether the event is only a step of the loading, which `line` then stands for."""
        kind, process, message = event["event"], str(event.get("process")), str(event.get("message"))
        worker = process.partition(".")[0]
        if kind == "phase":
            # Only a worker's first process logs that it has loaded.
            if process == worker or self._phases.get(worker) != "loaded":
                self._phases[worker] = message
            return True
        if kind == "progress" and process == "canary":
            self._awaited = message if _AWAITED.fullmatch(message) else ""
            self._phases = {} if _ARRIVED.fullmatch(message) else self._phases
            return bool(self._awaited)
        if kind == "started" and event.get("role") in ROLES:
            self._phases[worker] = ""
        elif kind == "worker_back":
            self._phases.pop(str(event.get("worker")), None)
        elif kind in _ENDS:
            self._phases, self._awaited = {}, ""
        return False

    @property
    def line(self) -> str:
        """Such as `6 workers: loading weights, 20-60%; decode-0: loaded`, or nothing if none is loading."""
        by_phase: dict[str, dict[str, int | None]] = defaultdict(dict)
        for worker, phase in self._phases.items() if any(self._phases.values()) else ():
            share = _PERCENT.fullmatch(phase)
            by_phase[share[1] if share else phase or "starting"][worker] = int(share[2]) if share else None
        parts = [
            f"{_named(list(workers))}: {phase}{_shares([share for share in workers.values() if share is not None])}"
            # What is waited for comes first, since a narrow terminal cuts the line.
            for phase, workers in sorted(by_phase.items(), key=lambda entry: entry[0] == "loaded")
        ]
        says_more = self._awaited and set(by_phase) <= {"loaded"}
        return "; ".join([*parts, *[self._awaited] * bool(says_more)])


def _named(workers: Sequence[str]) -> str:
    return " and ".join(workers) if len(workers) <= _MOST_NAMED else f"{len(workers)} workers"


def _shares(shares: Sequence[int]) -> str:
    if not shares:
        return ""
    return f", {min(shares)}%" if min(shares) == max(shares) else f", {min(shares)}-{max(shares)}%"
