"""Whether a worker that has failed is started again, and when it serves again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from launcher.runtime.diagnose import Cause
from launcher.runtime.supervise.child import Child
from launcher.runtime.supervise.probes import Prober


class Restarts:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        #: The processes of each worker that is starting again, and the probes that show that it serves.
        self._returning: dict[str, Sequence[Child]] = {}
        self._probers: dict[str, Prober] = {}

    def is_due(self, child: Child) -> bool:
        policy = child.process.restart
        return bool(policy and self._count(child) < policy.attempts and (policy.always or child.handle.returncode != 0))

    def explain(self, child: Child, cause: Cause) -> Cause:
        """Add to a cause why the worker's `restart` did not save it."""
        policy, role = child.process.restart, child.process.role
        if not policy:
            return cause
        if self._count(child) >= policy.attempts:
            return replace(
                cause, message=f"{cause.message}; its restarts are used up (max_restarts: {policy.attempts})"
            )
        message = f"{cause.message}; restart: on-failure does not restart a worker that exits with 0"
        return replace(cause, message=message, fix=f"{cause.fix}; or set roles.{role}.restart: always")

    def begin(self, child: Child, unit: Sequence[Child]) -> tuple[float, str]:
        """Count a restart of `child` and the rest of its worker. Return the pause before it, and words for it."""
        policy, attempt, worker = child.process.restart, self._count(child), child.process.worker or child.name
        assert policy
        self._counts[worker] += 1
        self._returning[worker] = unit
        pause = min(policy.pause * 2 ** min(attempt, 30), policy.longest_pause)
        return pause, f"restart {attempt + 1} of {policy.attempts} in {pause:g} s"

    def forget(self, worker: str) -> None:
        self._returning.pop(worker, None)
        if prober := self._probers.pop(worker, None):
            prober.cancelled.set()

    def start_afresh(self, worker: str) -> None:
        self.forget(worker)
        del self._counts[worker]

    def returned(self, children: Mapping[str, Child]) -> Iterator[str]:
        """Yield the workers that serve again."""
        for worker, unit in list(self._returning.items()):
            if any(children[old.name].gone or not children[old.name].ready for old in unit):
                continue
            leader = children[unit[0].name]
            probes = leader.process.restart.probes if leader.process.restart else ()
            if probes and worker not in self._probers:
                self._probers[worker] = Prober(probes, leader.log, leader.offset, lambda: None)
                self._probers[worker].start()
            if not probes or not self._probers[worker].pending:
                self.forget(worker)
                yield worker

    def _count(self, child: Child) -> int:
        return self._counts[child.process.worker or child.name]
