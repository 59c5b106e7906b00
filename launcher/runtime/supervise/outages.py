"""Knows a step that never ran because slurmctld or the file system was away. Such a step is tried again."""

from __future__ import annotations

import re
import time

from launcher.files import OUTAGE_SECONDS
from launcher.runtime.diagnose import Cause
from launcher.steps import Step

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


class Setbacks:
    """For each step that could not start, since when that has been so."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def is_new(self, name: str) -> bool:
        return name not in self._since

    def is_worth_waiting(self, name: str) -> bool:
        return time.monotonic() - self._since.setdefault(name, time.monotonic()) < OUTAGE_SECONDS

    def forget(self, name: str) -> None:
        self._since.pop(name, None)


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
