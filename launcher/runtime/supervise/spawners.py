"""The two ways to start and signal a step: `srun` in a Slurm job, or a process group on this machine."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from launcher.plan import Plan
from launcher.runtime.bind import revealed, script
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.slurm import job_times, run_slurm
from launcher.steps import Mount, Step

REQUEUED = "REQUEUED"
_STATE_BY_REASON = {"TimeLimit": "TIMEOUT", "NodeDown": "NODE_FAIL", "DeadLine": "DEADLINE"}

#: A step's name, and the process that stands for it here.
Steps = Mapping[str, "subprocess.Popen[bytes]"]


class Spawner(Protocol):
    #: The name of each of the Plan's nodes.
    hosts: list[str]
    #: The host that the supervisor runs on.
    own_host: str

    def command(self, process: Step, shell: str = "bash") -> list[str]: ...

    def terminate(self, steps: Steps) -> None:
        """Send SIGTERM to the steps' own processes."""

    def kill(self, steps: Steps) -> None: ...

    def ending(self) -> str | None:
        """Return Slurm's state of the job, if Slurm is ending it."""

    def lost_nodes(self) -> str:
        """Return the job's nodes that Slurm holds to be down."""

    def mark_cancelled(self) -> None: ...

    def times(self) -> tuple[float, float] | None:
        """Return when the job started and when its time limit ends it, if it has one."""


class LocalSpawner:
    def __init__(self, plan: Plan) -> None:
        self.own_host = "localhost"
        self.hosts = [self.own_host] * plan.nodes

    def command(self, process: Step, shell: str = "bash") -> list[str]:
        return [shell, "-c", script(process)]

    def terminate(self, steps: Steps) -> None:
        _signal_groups(steps, signal.SIGTERM)

    def kill(self, steps: Steps) -> None:
        _signal_groups(steps, signal.SIGKILL)

    def ending(self) -> str | None:
        return None

    def lost_nodes(self) -> str:
        return ""

    def mark_cancelled(self) -> None:
        """A local run has no scheduler to tell."""

    def times(self) -> tuple[float, float] | None:
        return None


class SlurmSpawner:
    def __init__(self, job_id: str, components: Sequence[Sequence[str]], own_host: str, prefix: str = "") -> None:
        """`components` are the Plan's hosts. A `prefix` for the steps' names means that the job is not pdctl's own."""
        self.job_id, self.own_host, self._prefix = job_id, own_host, prefix
        # The recipe's `environment` may replace PATH for the steps.
        self._srun = shutil.which("srun") or "srun"
        self._split = len(components) > 1
        self.hosts = [host for hosts in components for host in hosts]
        self._group_of = {host: group for group, hosts in enumerate(components) for host in hosts}

    @staticmethod
    def of_own_job(plan: Plan, job_id: str) -> SlurmSpawner:
        components = []
        for group, component in enumerate(plan.components):
            variable = "SLURM_JOB_NODELIST" + (f"_HET_GROUP_{group}" if len(plan.components) > 1 else "")
            names = host_names(os.environ.get(variable, ""))
            if len(names) < component.nodes:
                message = f"the plan has {component.nodes} nodes, and Slurm gave {len(names)}"
                raise Failure(Cause("allocation", message, "submit the job with pdctl launch, and leave --nodes alone"))
            components.append(names[: component.nodes])
        return SlurmSpawner(job_id, components, components[0][0])

    def command(self, process: Step, shell: str = "bash") -> list[str]:
        hosts = [self.hosts[node] for node in (process.node, *process.more_nodes)]
        group = [f"--het-group={self._group_of[hosts[0]]}"] if self._split else []
        options = srun_options(replace(process, name=self._prefix + process.name), hosts)
        return [self._srun, *group, *options, shell, "-c", script(process, shell == "bash")]

    def terminate(self, steps: Steps) -> None:
        # SIGTERM to srun would kill its task outright.
        self._signal(steps, "TERM")

    def kill(self, steps: Steps) -> None:
        running = {name: step for name, step in steps.items() if step.poll() is None}
        self._signal(running, "KILL")
        for step in running.values():
            # For a step that Slurm has not created yet, or can no longer reach.
            step.terminate()

    def ending(self) -> str | None:
        # The job's name comes first on the line and is the user's text, so the last match is the real field.
        line = _ask("scontrol", "-o", "show", "job", self.job_id).partition("\n")[0]
        fields = re.findall(r" JobState=(\w+) Reason=(\S*) .*? Restarts=([0-9]+) ", line)
        if not fields or fields[-1][0] in ("RUNNING", "SUSPENDED", "SIGNALING"):
            return None
        state, reason, restarts = fields[-1]
        if restarts != os.environ.get("SLURM_RESTART_COUNT", "0"):
            return REQUEUED
        # Until its steps have ended a job is COMPLETING, and only the reason says why.
        return _STATE_BY_REASON.get(reason, str(state))

    def lost_nodes(self) -> str:
        down = _ask("sinfo", "-hN", "-n", ",".join(self.hosts), "-t", "down,no_respond", "-o", "%N")
        return ",".join(sorted(set(down.split())))

    def mark_cancelled(self) -> None:
        if not self._prefix:
            _ask("scancel", self.job_id)

    def times(self) -> tuple[float, float] | None:
        return job_times(self.job_id)

    def _signal(self, steps: Steps, name: str) -> None:
        if not steps:
            return
        # Each component of a heterogeneous job has an id of its own, and steps of its own.
        others = [value for key, value in os.environ.items() if key.startswith("SLURM_JOB_ID_HET_GROUP_")]
        jobs = ",".join(dict.fromkeys([self.job_id, *others]))
        listed = [line.split(" ", 1) for line in _ask("squeue", "-hs", "-j", jobs, "-o", "%i %j").splitlines()]
        wanted = {self._prefix + step: step for step in steps}
        ids = {wanted[row[1].strip()]: row[0] for row in listed if len(row) == 2 and row[1].strip() in wanted}
        if ids:
            _ask("scancel", f"--signal={name}", *ids.values())
        for step_name, step in steps.items():
            if step_name not in ids and step.poll() is None:
                step.terminate()


def host_names(nodelist: str) -> list[str]:
    return _ask("scontrol", "show", "hostnames", nodelist).split()


def on_every_node(plan: Plan, process: Step) -> Iterator[Step]:
    """Yield `process` as one numbered step over all nodes of each component, since no step can span two.

    If it names no log, each step gets one under its own name.
    """
    first = 0
    for index, count in enumerate([1] if plan.local else [component.nodes for component in plan.components]):
        others = tuple(range(first + 1, first + count))
        name = f"{process.name}-{index}"
        yield replace(process, name=name, log=process.log or f"{name}.out", node=first, more_nodes=others, tasks=count)
        first += count


def srun_options(process: Step, hosts: Sequence[str]) -> list[str]:
    options = [
        "--overlap",
        f"--job-name={process.name}",
        f"--nodes={len(hosts)}",
        f"--ntasks={process.tasks}",
        f"--ntasks-per-node={-(-process.tasks // len(hosts))}",
        f"--nodelist={','.join(hosts)}",
        "--kill-on-bad-exit=1",
        "--export=ALL",
    ]
    if process.container:
        options += [
            f"--container-image={revealed(process.container.image)}",
            "--no-container-entrypoint",
            "--no-container-mount-home",
        ]
        if process.container.mounts:
            options.append(f"--container-mounts={','.join(map(_mount, process.container.mounts))}")
        # enroot's default is a read-only root, and pyxis refuses to be told both.
        if not {"--container-writable", "--container-readonly"} & set(process.srun):
            options.append("--container-writable")
    # pyxis complains of its other options in a step with no image.
    return options + [str(option) for option in process.srun if process.container or "container-" not in str(option)]


def _mount(mount: Mount) -> str:
    return ":".join(str(part) for part in (mount.source, mount.target, mount.flags) if part)


def _ask(*command: str) -> str:
    """Run a Slurm command. One that fails or hangs answers nothing, and the caller goes on without."""
    # When Slurm ends the job it signals everything in it, the command that is asking why included.
    for _ in range(3):
        done = run_slurm(*command, seconds=20)
        if done.returncode >= 0:
            return done.stdout
    return ""


def _signal_groups(steps: Steps, number: int) -> None:
    for step in steps.values():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(step.pid, number)
