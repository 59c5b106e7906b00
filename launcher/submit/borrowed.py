"""Runs topologies in an allocation that the user holds. Each supervisor is a step of it, and nothing cancels it."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from launcher.compiler.assemble import secrets_of
from launcher.diagnostics import Refusal, plural, refusal
from launcher.pipeline import Topology
from launcher.plan import Component, Plan
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import SlurmError, new_mark, outside_any_job, run_slurm
from launcher.runtime.supervise.spawners import host_names
from launcher.runtime.tail import last_lines, size_of
from launcher.submit.jobs import remember
from launcher.submit.launch import is_local, launch_errors, prepared
from launcher.submit.outputs import write_outputs
from launcher.submit.script import choose_python
from launcher.submit.step_job import StepJob, step_name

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


def start_in(
    allocation: str,
    topologies: Sequence[Topology],
    tags: Sequence[str] = (),
    most_seconds: float | None = None,
    avoid: Collection[str] = (),
) -> list[StepJob]:
    """Return a run for each topology. Runs wait for free nodes. Raises Refusal, and then none goes on.

    A run cancels itself after `most_seconds`, and uses the nodes in `avoid` only if it cannot do without.
    """
    options = [f"--avoid={host}" for host in avoid] + ([f"--most-seconds={most_seconds}"] if most_seconds else [])
    hosts = hosts_of(allocation)
    for topology in topologies:
        if is_local(topology):
            raise refusal("allocation", "a local run cannot use an allocation", "plan it without `local`")
        if topology.plan and topology.plan.nodes > len(hosts):
            needed = plural(topology.plan.nodes, "node")
            message = f"the recipe needs {needed}, and allocation {allocation} has {len(hosts)}"
            fix = "hold a larger allocation, or leave out --jobid to queue a job of its own"
            raise Refusal(topology.loaded.source.error("more-nodes", ("roles",), message, fix))
    jobs: list[StepJob] = []
    try:
        for topology in topologies:
            with launch_errors(topology):
                jobs.append(job := _write(allocation, hosts[0], topology, tags, options))
                _start(job, topology)
            remember(job.run)
            remember(job.run, allocation)
    except BaseException:
        for job in jobs:
            job.ask_to_end()
        raise
    return jobs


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


def _write(allocation: str, host: str, topology: Topology, tags: Sequence[str], options: Sequence[str]) -> StepJob:
    plan, mark = _borrowing(prepared(topology, tags), allocation), new_mark()
    for number in itertools.count(1):
        run = RunDir(Path(plan.output_root, f"{allocation}-{number}"), f"{allocation}-{number}")
        try:
            run.path.mkdir()
        except FileExistsError:
            continue
        break
    arguments = shlex.join(
        [str(run.bundle), "supervise", str(run.path), run.job_id, f"--step-name={step_name(mark)}", *options]
    )
    # It writes its log itself, so that it does not depend on the srun that stays on the login node.
    step = f'exec >>{shlex.quote(str(run.job_log))} 2>&1\n{choose_python(plan.python)}\nexec "$python" {arguments}'
    script = _SCRIPT.format(job=allocation, name=step_name(mark), host=shlex.quote(host), step=shlex.quote(step))
    try:
        write_outputs(run, topology, plan, script, tags, mark)
    except BaseException:
        shutil.rmtree(run.path, ignore_errors=True)
        raise
    return StepJob(run)


def _borrowing(plan: Plan, allocation: str) -> Plan:
    """The allocation is one component, whatever the job would have asked for."""
    other = plan.with_other_ports and _borrowing(plan.with_other_ports, allocation)
    options = plan.components[0].options
    # It has no other nodes to turn to, whatever the job that it is a retry of had.
    plan = replace(plan, survey=replace(plan.survey, retries=0))
    return replace(plan, allocation=allocation, components=(Component(plan.nodes, options),), with_other_ports=other)


def _start(job: StepJob, topology: Topology) -> None:
    run = job.run
    env = {**outside_any_job(os.environ), **secrets_of(topology.loaded.source, topology.site)}
    with open(run.job_log, "ab") as log:
        # In a session of its own, it outlives Ctrl-C and a logout.
        starter = subprocess.Popen(
            ["bash", run.script], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, start_new_session=True
        )
    deadline = time.monotonic() + _STEP_SECONDS
    # Its first line says that it has its nodes or waits for them, so a later run cannot overtake it before that.
    while not (job.events() or (size_of(run.job_log) and job.has_step())):
        if (starter.poll() is not None and not job.events()) or time.monotonic() > deadline:
            said = "; ".join(last_lines(run.job_log, 3)) or "srun printed nothing"
            raise refusal("allocation", f"the run could not be started in it: {said}", f"read {run.job_log}")
        time.sleep(0.1)
