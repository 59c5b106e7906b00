"""Which steps are started again: a worker that has failed, and any step that an outage kept from running."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from launcher.runtime.diagnose import Cause
from launcher.runtime.supervise.child import Child
from launcher.runtime.supervise.probes import Prober
from launcher.steps import Step
from launcher.values import replace

PAUSE_SECONDS = 2.0

#: srun prints these before it has made a step. The reasons are those of Slurm's `slurm_errno.c` for a lost controller.
_NO_CONTROLLER = re.compile(
    r"^srun: error: Unable to (?:confirm allocation|create step|allocate resources)[^:\n]{0,40}: "
    r"(?:Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|Slurm backup controller"
    r"|Controller is in standby|Connection (?:refused|reset|timed out)|Communication connection failure"
    r"|Message (?:send|receive) failure|Transport endpoint is not connected)",
    re.MULTILINE,
)
#: A controller that has just started refuses steps for some seconds, until it has heard from the nodes, in these words.
_NODE_NOT_BACK = re.compile(
    r"^srun: error: Unable to create step[^:\n]{0,40}: Memory required by task is not available", re.MULTILINE
)
#: Python prints one of these if a node cannot read the job's programs.
_NO_BUNDLE = re.compile(
    r"(?:can't open file|can't find '__main__' module in|can't (?:open|read) Zip file:|Error: \[Errno [^:\n]{1,80}:)"
    r" '[^'\n]{0,1000}/runtime\.pyz'"
)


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
        if not policy or (child.process.restarts_with and not policy.attempts):
            return cause
        if self._count(child) >= policy.attempts:
            message = f"{cause.message}; its restarts are used up (max_restarts: {policy.attempts})"
            return replace(cause, message=message)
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

    def follow(self, child: Child, children: Iterable[Child]) -> list[list[Child]]:
        """Return the processes of each running worker that must restart with `child`. That costs them no attempt."""
        units: dict[str, list[Child]] = {}
        for other in children:
            if other.process.restarts_with == child.process.role and not other.gone:
                units.setdefault(other.process.worker, []).append(other)
        for worker, unit in units.items():
            self.forget(worker)
            self._returning[worker] = unit
        return list(units.values())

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


def outage_in(log: str, process: Step, nodes_have_folder: bool) -> Cause | None:
    """Return the outage that the log of a step that has just failed shows. It is the cause if the outage lasts."""
    asks_for_memory = any(str(option).startswith("--mem") for option in process.srun)
    if match := _NO_CONTROLLER.search(log) or (None if asks_for_memory else _NODE_NOT_BACK.search(log)):
        fix = "ask the cluster's administrators about slurmctld, and launch the job again"
        return Cause("slurm_unreachable", "Slurm's controller does not answer", fix, evidence=(match[0],))
    if nodes_have_folder and (match := _NO_BUNDLE.search(log)):
        fix = "have the file system checked, and launch the job again"
        return Cause("output_unreachable", "a node cannot read the output directory", fix, evidence=(match[0],))
    return None
