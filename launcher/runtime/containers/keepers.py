"""Starts and ends the steps that remove a job's containers (see `launcher.programs.setup.keeper`).

They are not among the supervisor's children, so nothing that stops or kills the job's processes can reach them.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

from launcher.plan import Plan, Process
from launcher.runtime.events import Record
from launcher.runtime.rundir import RunDir
from launcher.runtime.supervise.spawners import Spawner, on_every_node
from launcher.runtime.supervise.wakeup import Wakeup
from launcher.runtime.tail import Tail

LOG = "containers.out"
#: A keeper first removes what killed jobs left on its node.
_START_SECONDS = 600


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
    def __init__(self, run: RunDir, record: Record, spawner: Spawner, wakeup: Wakeup) -> None:
        self._run, self._record, self._spawner, self._wakeup = run, record, spawner, wakeup
        self._steps: list[subprocess.Popen[bytes]] = []

    def start(self, plan: Plan, prefix: str, mark: str, env: Mapping[str, str]) -> None:
        argv: tuple[str, ...] = (
            sys.executable,
            str(self._run.bundle),
            "keeper",
            f"--prefix={prefix}",
            f"--mark={mark}",
        )
        argv += ("--named-only",) if plan.allocation else ()
        # No node's exit may end the others' work.
        options = ("--kill-on-bad-exit=0", "--wait=0", "--input=all")
        keeper = Process("keeper", "keeper", "keeper", 0, argv, LOG, srun=options)
        # The recipe's `environment` may replace PATH with the image's.
        env = {**env, "PATH": os.environ.get("PATH", os.defpath)}
        with contextlib.suppress(OSError), open(self._run.logs / LOG, "ab") as log:
            for step in on_every_node(plan, keeper):
                command = self._spawner.command(step)
                self._steps.append(
                    subprocess.Popen(
                        command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env, start_new_session=True
                    )
                )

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
            if not silent or has_ended or self._wakeup.requests or time.monotonic() > deadline:
                return {**found, **{host: Storage(host, owner=host) for host in silent}}
            self._wakeup.sleep(0.05)

    def remove_containers(self, seconds: float) -> None:
        """Have the containers removed, and wait for that. No request to end cuts it short."""
        for step in self._steps:
            if step.stdin:
                step.stdin.close()
        deadline = time.monotonic() + seconds
        while any(step.poll() is None for step in self._steps) and time.monotonic() < deadline:
            self._wakeup.sleep(0.25)
        if any(step.poll() != 0 for step in self._steps):
            message = (
                f"some of the job's containers may still be on its nodes (see logs/{LOG}); your next job on a node"
                " removes them, or run `enroot list` and `enroot remove -f NAME` there"
            )
            self._record.add("warning", message=message)
