"""The two ways to start and signal a step: `srun` in a Slurm job, or a process group on this machine."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Collection, Mapping, Sequence

from launcher.plan import Plan
from launcher.runtime.bind import revealed, script
from launcher.runtime.binding import Binding
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.slurm import job_times, run_slurm, share_all_cpus
from launcher.steps import Container, Step
from launcher.values import replace

REQUEUED = "REQUEUED"
_STATE_BY_REASON = {"TimeLimit": "TIMEOUT", "NodeDown": "NODE_FAIL", "DeadLine": "DEADLINE"}

#: A step's name, and the process that stands for it here.
Handles = Mapping[str, "subprocess.Popen[bytes]"]


class Spawner:
    """Starts each step as a process group on this machine, where there is no scheduler to ask or to tell."""

    def __init__(self, hosts: Sequence[str], own_host: str) -> None:
        """`hosts` has the name of each of the Plan's nodes. The supervisor runs on `own_host`."""
        self.binding, self.own_host = Binding(tuple(hosts)), own_host

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.binding.hosts

    def command(self, process: Step, shell: str = "bash") -> list[str]:
        return [shell, "-c", script(process)]

    def send(self, steps: Handles, number: signal.Signals) -> None:
        """Send SIGTERM to the steps' own processes, or SIGKILL to all that is left of them."""
        for step in steps.values():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(step.pid, number)

    def clear(self, host: str) -> None:
        """Kill what still runs on a host that was taken for dead, and is back."""

    def ending(self) -> str | None:
        """Return Slurm's state of the job, if Slurm is ending it."""
        return None

    def lost_nodes(self) -> str:
        """Return the job's nodes that Slurm holds to be down."""
        return ""

    def mark_cancelled(self) -> None:
        """Have Slurm record the job as cancelled."""

    def times(self) -> tuple[float, float] | None:
        """Return when the job started and when its time limit ends it, if it has one."""
        return None


class SlurmSpawner(Spawner):
    def __init__(self, job_id: str, components: Sequence[Sequence[str]], own_host: str, prefix: str = "") -> None:
        """`components` are the Plan's hosts. A `prefix` for the steps' names means that the job is not pdctl's own."""
        super().__init__([host for hosts in components for host in hosts], own_host)
        self.job_id, self._prefix = job_id, prefix
        # The recipe's `environment` may replace PATH for the steps.
        self._srun = shutil.which("srun") or "srun"
        self._split = len(components) > 1
        self._group_of = {host: group for group, hosts in enumerate(components) for host in hosts}

    @staticmethod
    def of_own_job(plan: Plan, job_id: str) -> SlurmSpawner:
        components = []
        for group, component in enumerate(plan.job.components):
            variable = "SLURM_JOB_NODELIST" + (f"_HET_GROUP_{group}" if len(plan.job.components) > 1 else "")
            names = host_names(os.environ.get(variable, ""))
            if len(names) < component.nodes:
                message = f"the plan has {component.nodes} nodes, and Slurm gave {len(names)}"
                raise Failure(Cause("allocation", message, "submit the job with pdctl launch, and leave --nodes alone"))
            components.append(names[: component.nodes])
        if any(component.values.get("ntasks-per-node", "1") != "1" for component in plan.job.components):
            share_all_cpus(os.environ)
        return SlurmSpawner(job_id, components, os.environ.get("SLURMD_NODENAME", components[0][0]))

    def command(self, process: Step, shell: str = "bash") -> list[str]:
        hosts = [self.hosts[node] for node in process.nodes]
        group = [f"--het-group={self._group_of[hosts[0]]}"] if self._split else []
        options = srun_options(replace(process, name=self._prefix + process.name), hosts)
        return [self._srun, *group, *options, shell, "-c", script(process, shell == "bash")]

    def ending(self) -> str | None:
        # The job's name comes first on the line and is the user's text, so the last match is the real field.
        line = _ask("scontrol", "-o", "show", "job", self.job_id).partition("\n")[0]
        fields = re.findall(r" JobState=(\w+) Reason=(\S*) .*? Restarts=([0-9]+) ", line)
        if not fields:
            return None
        state, reason, restarts = fields[-1]
        goes_on = state in ("RUNNING", "SUSPENDED", "SIGNALING", "RESIZING")
        if not goes_on and restarts != os.environ.get("SLURM_RESTART_COUNT", "0"):
            return REQUEUED
        if self._is_preempted():
            return "PREEMPTED"
        # Until its steps have ended a job is COMPLETING, and only the reason says why.
        return None if goes_on else _STATE_BY_REASON.get(reason, str(state))

    def _is_preempted(self) -> bool:
        """Its state does not say so yet. With GraceTime, Slurm signals only the steps, and the job is RUNNING."""
        times = _ask("squeue", "-h", "--all", "-j", self.job_id, "-O", "PreemptTime")
        return any(map(str.isdecimal, times))

    def lost_nodes(self) -> str:
        down = _ask("sinfo", "-hN", "-n", ",".join(self.hosts), "-t", "down,no_respond", "-o", "%N")
        return ",".join(sorted(set(down.split())))

    def mark_cancelled(self) -> None:
        if not self._prefix:
            _ask("scancel", self.job_id)

    def times(self) -> tuple[float, float] | None:
        return job_times(self.job_id)

    def send(self, steps: Handles, number: signal.Signals) -> None:
        """It goes through Slurm, since SIGTERM to srun would kill its task outright."""
        if not (steps := {name: step for name, step in steps.items() if step.poll() is None}):
            return
        # A step on a dead node stays listed, under the name that its successor has too.
        wanted = {self._prefix + name: name for name in steps}
        ids = {step_id: wanted[name] for step_id, _, name in self._steps() if name in wanted}
        if ids:
            # Otherwise scancel itself calls each node of a step, and waits for a dead one.
            _ask("scancel", *["--ctld"] * bool(self.binding.dead), f"--signal={number.name[3:]}", *ids)
        for step_name, step in steps.items():
            # Slurm may not have created a step yet, or may no longer reach it.
            if number == signal.SIGKILL or (number == signal.SIGTERM and step_name not in ids.values()):
                step.terminate()

    def clear(self, host: str) -> None:
        if ids := [one for one, nodes, name in self._steps() if nodes == host and name.startswith(self._prefix)]:
            _ask("scancel", "--signal=KILL", *ids)

    def _steps(self) -> list[list[str]]:
        """Return the id, the nodes and the name of each."""
        # Each component of a heterogeneous job has an id of its own, and steps of its own.
        others = [value for key, value in os.environ.items() if key.startswith("SLURM_JOB_ID_HET_GROUP_")]
        jobs = ",".join(dict.fromkeys([self.job_id, *others]))
        rows = (line.strip().split(" ", 2) for line in _ask("squeue", "-hs", "-j", jobs, "-o", "%i %N %j").splitlines())
        return [row for row in rows if len(row) == 3]


def host_names(nodelist: str) -> list[str]:
    return _ask("scontrol", "show", "hostnames", nodelist).split()


def srun_options(process: Step, hosts: Sequence[str]) -> list[str]:
    options = ["--overlap", f"--job-name={process.name}", f"--nodes={len(hosts)}", f"--ntasks={process.tasks}"]
    options += [f"--ntasks-per-node={-(-process.tasks // len(hosts))}", f"--nodelist={','.join(hosts)}"]
    options += ["--kill-on-bad-exit=1", "--export=ALL", *container_options(process.container, process.srun)]
    # pyxis complains of its other options in a step with no image.
    return options + [str(option) for option in process.srun if process.container or "container-" not in str(option)]


def container_options(container: Container | None, own: Collection[str] = ()) -> list[str]:
    """`own` are the step's other options."""
    if not container:
        return []
    mounts = ",".join(":".join(str(part) for part in (m.source, m.target, m.flags) if part) for m in container.mounts)
    options = [f"--container-image={revealed(container.image)}"]
    options += ["--no-container-entrypoint", "--no-container-mount-home"]
    options += [f"--container-mounts={mounts}"] if mounts else []
    # enroot's default is a read-only root, and pyxis refuses to be told both.
    return options + ([] if {"--container-writable", "--container-readonly"} & set(own) else ["--container-writable"])


def _ask(*command: str) -> str:
    """Run a Slurm command. One that fails or hangs answers nothing, and the caller goes on without."""
    # When Slurm ends the job it signals everything in it, the command that is asking why included.
    for _ in range(3):
        done = run_slurm(*command, seconds=20)
        if done.returncode >= 0:
            return done.stdout
    return ""
