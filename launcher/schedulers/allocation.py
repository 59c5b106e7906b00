"""A run in an allocation that the user holds. Its supervisor is a step of that, and nothing cancels the allocation."""

import math
import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from functools import cache, partial

from launcher.diagnostics import refusal
from launcher.files import look_again
from launcher.jobs.directory import JobDirectory
from launcher.jobs.metadata import mark_in
from launcher.jobs.status import FORGOTTEN, Scheduled
from launcher.plan import Component
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import SlurmError, has_lost_node, new_mark, outside_any_job, run_slurm
from launcher.runtime.supervise.spawners import host_names
from launcher.schedulers import POLL_SECONDS, Launch, Scheduler, detached, numbered_directory, start_each
from launcher.schedulers.script import choose_python
from launcher.tail import last_lines, size_of

_HOLD_ONE = "hold one with salloc, and give its id"
#: Slurm starts a step at once, unless the nodes are still booting or running their prolog.
_STEP_SECONDS = 300
#: The first line is the supervisor's step. The rest clears up after a supervisor that was killed.
_SCRIPT = """\
#!/bin/bash
# Written by pdctl. It starts the run in allocation {job}; what the run does is in plan.json, beside this script.
srun --jobid={job} --overlap --job-name={name} --nodes=1 --ntasks=1 --nodelist={host} --export=ALL --input=none \\
  bash -c {step}
squeue -hs -j {job} -o '%i %j' | awk 'index($2, "{name}-") == 1 {{print $1}}' | xargs -r scancel --signal=TERM
"""


class InAllocation(Scheduler):
    """Runs wait for free nodes. Each lives as long as its supervisor's step does."""

    def __init__(self, allocation: str) -> None:
        self._allocation, self._asked_at = allocation, -math.inf
        #: Each step's id by its name, or None if squeue failed.
        self._listed: dict[str, str] | None = None
        #: For each supervisor's host: when Slurm was asked whether it is lost, and the answer.
        self._lost: dict[str, tuple[float, bool]] = {}

    def submit(
        self, launches: Sequence[Launch], warn: Callable[[str], None], announce: Callable[[list[JobDirectory]], None]
    ) -> list[JobDirectory]:
        return start_each(self, launches, partial(self._start, hosts_of(self._allocation)[0]), announce)

    def _start(self, host: str, launch: Launch) -> JobDirectory:
        # The allocation is one component, and has no other nodes to turn to.
        whole = Component(launch.plan.nodes, launch.plan.job.components[0].options)
        plan, mark = launch.plan.with_job(allocation=self._allocation, components=(whole,), retries=0), new_mark()
        options = [f"--step-name={_step_name(mark)}", *(f"--avoid={host}" for host in launch.avoid)]
        options += [f"--most-seconds={launch.most_seconds}"] if launch.most_seconds else []

        def write(run: RunDir) -> None:
            arguments = shlex.join([str(run.bundle), "supervise", str(run.path), run.job_id, *options])
            # It writes its log itself, so that it does not depend on the srun that stays on the login node.
            step = f"exec >>{shlex.quote(str(run.job_log))} 2>&1\n{choose_python(plan.job.python)}\n"
            words = {"host": shlex.quote(host), "step": shlex.quote(f'{step}exec "$python" {arguments}')}
            launch.write(run, plan, _SCRIPT.format(job=self._allocation, name=_step_name(mark), **words), mark)

        job = JobDirectory(run := numbered_directory(plan, self._allocation, write))
        starter = detached(["bash", str(run.script)], run, {**outside_any_job(os.environ), **launch.secrets})
        deadline = time.monotonic() + _STEP_SECONDS
        try:
            # Its first line says that it has its nodes or waits for them, so a later run cannot overtake it.
            while not (
                job.refresh().events
                or (size_of(look_again(run.job_log)) and _step_name(mark) in (self._steps(0) or ()))
            ):
                if (starter.poll() is not None and not job.refresh().events) or time.monotonic() > deadline:
                    said = "; ".join(last_lines(run.job_log, 3)) or "srun printed nothing"
                    raise refusal("allocation", f"the run could not be started in it: {said}", f"read {run.job_log}")
                time.sleep(0.1)
        except BaseException:
            job.note_cancellation()
            raise
        return job

    def describe(self, job: JobDirectory) -> Scheduled:
        history, name = job.refresh(), _step_name(mark_in(job.metadata))
        # Only the supervisor's exit is still to come, so Slurm is asked more often. Later it need not be asked at all.
        ended_for = time.time() - history.spans[-1][1] if history.has_ended else None
        steps = {} if (ended_for or 0) > 120 else self._steps(POLL_SECONDS if ended_for is None else 0.5)
        if steps is not None and name not in steps and ended_for is None:
            # The list may be older than the step.
            steps = self._steps(0.5)
        if steps is None or name not in steps:
            return Scheduled() if steps is None else Scheduled(FORGOTTEN, is_over=True)
        if history.own_host and self._has_lost(history.own_host):
            return Scheduled("NODE_FAIL", is_over=True)
        return Scheduled("RUNNING") if history.events else Scheduled("PENDING", "OtherRuns")

    def has_leftovers(self, job: JobDirectory) -> bool:
        """A supervisor that was killed may have left steps."""
        return bool(self._own_steps(job))

    def cancel(self, job: JobDirectory, at_once: bool) -> None:
        """Asked again, or with no supervisor to ask, it has Slurm end its steps."""
        is_asked, steps = job.note_cancellation(), self._own_steps(job)
        if is_asked and _step_name(mark_in(job.metadata)) in steps and not (at_once or job.refresh().verdict):
            return
        if steps and (done := run_slurm("scancel", "--signal=TERM", *steps.values())).returncode:
            # The supervisor is stopping its steps too, so one may have ended since they were listed.
            errors = done.stderr.strip().splitlines()
            if errors and all("Invalid job id" in line or "already complet" in line for line in errors):
                return
            message = f"the steps of {job.run.job_id} were not ended: {SlurmError(done)}"
            raise refusal("slurm", message, "run pdctl cancel again when Slurm answers")

    def _has_lost(self, host: str) -> bool:
        asked_at, answer = self._lost.get(host, (-math.inf, False))
        if not answer and time.monotonic() - asked_at >= POLL_SECONDS:
            self._lost[host] = time.monotonic(), (answer := has_lost_node(self._allocation, host))
        return answer

    def _own_steps(self, job: JobDirectory) -> dict[str, str]:
        own = _step_name(mark_in(job.metadata))
        return {name: step for name, step in (self._steps(0) or {}).items() if f"{name}-".startswith(f"{own}-")}

    def _steps(self, age: float) -> dict[str, str] | None:
        """Return the allocation's steps as they were at most `age` seconds ago."""
        if time.monotonic() - self._asked_at >= age:
            done = run_slurm("squeue", "-hs", "-j", self._allocation, "-o", "%i %j", seconds=60)
            steps = {name.strip(): step for step, _, name in (line.partition(" ") for line in done.stdout.splitlines())}
            has_answered = not done.returncode or "Invalid job id" in done.stderr
            self._asked_at, self._listed = time.monotonic(), steps if has_answered else None
        return self._listed


#: One for each allocation, so that its runs share each call of squeue.
in_allocation = cache(InAllocation)


def _step_name(mark: str | None) -> str:
    """Return the name of a run's supervisor. Those of its other steps start with this and a hyphen."""
    return f"pdctl-{str(mark)[:8]}"


def hosts_of(allocation: str) -> list[str]:
    """Raises Refusal unless the allocation is this user's, and is running."""
    if not shutil.which("srun"):
        raise refusal("no-slurm", "--jobid needs Slurm, and there is no srun on this machine", "use a login node")
    done = run_slurm("squeue", "-h", "--all", "-j", allocation, "-o", "%i|%T|%U|%N")
    if done.returncode and "Invalid job id" not in done.stderr:
        raise refusal("slurm", f"squeue failed: {SlurmError(done)}", "try again when Slurm answers")
    rows = [line.split("|") for line in done.stdout.splitlines() if line.count("|") == 3]
    if not rows:
        raise refusal("allocation", f"there is no allocation {allocation}, or it has ended", _HOLD_ONE)
    _, state, user, nodes = rows[0]
    if user != str(os.getuid()):
        raise refusal("allocation", f"allocation {allocation} is another user's", _HOLD_ONE)
    if any("+" in row[0] for row in rows):
        raise refusal("allocation", f"allocation {allocation} is heterogeneous, which --jobid cannot use", _HOLD_ONE)
    if state != "RUNNING":
        raise refusal("allocation", f"allocation {allocation} is {state}", "launch when squeue shows it as RUNNING")
    if re.search(r"^(sentinel|ports)-0$", run_slurm("squeue", "-hs", "-j", allocation, "-o", "%j").stdout, re.M):
        fix = f"change what it runs with pdctl update {allocation}, or {_HOLD_ONE}"
        raise refusal("allocation", f"job {allocation} is one of pdctl's own, and its GPUs are in use", fix)
    return host_names(nodes)
