"""Where enroot unpacks a job's images: the room there, and the steps that clear it (see `programs.setup.keeper`).

Those are not among the supervisor's children, so nothing that stops or kills the job's processes can reach them.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from launcher.runtime.events import EventLog
from launcher.runtime.rundir import RunDir
from launcher.runtime.supervise.spawners import Spawner
from launcher.runtime.supervise.wakeup import Wakeup
from launcher.runtime.survey.problems import Problem
from launcher.sizes import format_size
from launcher.steps import Step
from launcher.tail import Tail

LOG = "containers.out"
#: A keeper first removes what killed jobs left on its node.
_START_SECONDS = 600
NO_SPACE = "container_no_space"
#: These store a file at its full size, so an unpacked image takes no less than its squashfs file.
_UNCOMPRESSED = ("ext2/ext3", "xfs", "tmpfs")
#: How much a compressed image usually grows.
_GROWTH = 2.5


class Storage(NamedTuple):
    """Where enroot unpacks images on one node. What could not be found out is empty."""

    node: str
    has_enroot: bool = False
    #: The node that removes the containers. Nodes that share the folder, as on an NFS home, have the same owner.
    owner: str = ""
    path: str = ""
    free_bytes: int | None = None
    file_system: str = ""


class Keepers:
    def __init__(self, run: RunDir, record: EventLog, spawner: Spawner, wakeup: Wakeup) -> None:
        self._run, self._record, self._spawner, self._wakeup = run, record, spawner, wakeup
        self._steps: list[subprocess.Popen[bytes]] = []

    def start(self, steps: Sequence[Step], env: Mapping[str, str]) -> None:
        """Start them, unless an earlier Plan's run."""
        if self._steps or not steps:
            return
        # The recipe's `environment` may replace PATH with the image's.
        env = {**env, "PATH": os.environ.get("PATH", os.defpath)}
        with contextlib.suppress(OSError), open(self._run.logs / LOG, "ab") as log:
            for step in steps:
                command = self._spawner.command(step)
                streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
                self._steps.append(subprocess.Popen(command, env=env, start_new_session=True, **streams))

    def abandon(self) -> None:
        """End them before there is any container, so that they can be started on other nodes."""
        while self._steps:
            self._steps.pop().kill()

    def storage(self) -> dict[str, Storage]:
        """Wait for each node's answer. A node that gives none is taken to have no enroot."""
        found: dict[str, Storage] = {}
        tail, deadline = Tail(self._run.logs / LOG), time.monotonic() + _START_SECONDS
        while True:
            has_ended = any(step.poll() is not None for step in self._steps) or not self._steps
            for line in tail.lines():
                with contextlib.suppress(ValueError, TypeError):
                    storage = Storage(**json.loads(line[line.index("{") :]))
                    found[storage.node] = storage
            silent = [host for host in self._spawner.hosts if host not in found]
            if (
                set(silent) <= set(self._spawner.binding.dead)
                or has_ended
                or self._wakeup.requests
                or time.monotonic() > deadline
            ):
                return {**found, **{host: Storage(host, owner=host) for host in silent}}
            self._wakeup.sleep(0.05)

    def remove_containers(self, seconds: float) -> None:
        """Have the containers removed, and wait for that. No request to end cuts it short."""
        for step in self._steps:
            if step.stdin:
                step.stdin.close()
        deadline = time.monotonic() + seconds
        while any(step.poll() is None for step in self._steps) and time.monotonic() < deadline:
            if self._only_the_dead_are_left():
                break
            self._wakeup.sleep(0.25)
        if self._steps and (self._spawner.binding.dead or any(step.poll() != 0 for step in self._steps)):
            for step in self._steps if self._only_the_dead_are_left() else ():
                step.kill()
            message = (
                f"some of the job's containers may still be on its nodes (see logs/{LOG}); your next job on a node"
                " removes them, or run `enroot list` and `enroot remove -f NAME` there"
            )
            self._record.add("warning", message=message)

    def _only_the_dead_are_left(self) -> bool:
        binding = self._spawner.binding
        lines = set(Tail(self._run.logs / LOG).to_end() if binding.dead else ())
        return bool(lines) and all(host in binding.dead or f"{host}: done" in lines for host in binding.hosts)


def space_fix(storage: Storage) -> str:
    return (
        f"free space in {storage.path or 'ENROOT_DATA_PATH'} (`enroot list` on the node shows old containers, and"
        " `enroot remove -f NAME` deletes one), or ask for ENROOT_DATA_PATH in enroot.conf to be on a larger disk"
    )


def space_problems(storage: Storage, file_sizes: Mapping[str, int]) -> Iterator[Problem]:
    """Only what cannot fit is fatal. How far an image grows is a guess, and gives a warning."""
    least = sum(file_sizes.values())
    if storage.free_bytes is None or storage.free_bytes >= least * _GROWTH:
        return
    is_sure = storage.free_bytes < least and storage.file_system in _UNCOMPRESSED
    need = f"at least {format_size(least)}" if is_sure else f"up to about {format_size(least * _GROWTH)}"
    message = f"unpacking {' and '.join(file_sizes)} takes {need}, and {storage.path} has"
    message += f" {format_size(storage.free_bytes)} free"
    yield Problem(NO_SPACE, message, space_fix(storage), is_sure, storage.node)
