"""Running in an allocation that the user holds. The supervisor is a step on its first node, and takes nodes in turn.

Each run locks the nodes that it uses, so two runs never share a GPU. The locks are abstract Unix sockets on that first
node, which are freed when their holder dies.
"""

import argparse
import itertools
import math
import os
import time
from collections.abc import Sequence

from launcher.plan import Plan
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.port_locks import Locks
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import outside_any_job, run_slurm
from launcher.runtime.supervise.spawners import SlurmSpawner, host_names
from launcher.runtime.supervise.supervisor import Interrupted
from launcher.runtime.supervise.wakeup import Wakeup

#: These last as long as the supervisor does.
_HELD = Locks()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--step-name", default="", help="its own name, as a step of an allocation that the user holds")
    parser.add_argument("--most-seconds", type=float, default=math.inf, help="cancel it when it has run for this long")
    parser.add_argument("--avoid", action="append", default=[], help="a node to do without, if the others are enough")


def take_nodes(plan: Plan, run: RunDir, args: argparse.Namespace, wakeup: Wakeup) -> SlurmSpawner:
    """Wait until enough of the allocation's nodes have no other run on them. Raises Failure or Interrupted."""
    own_host = os.environ["SLURMD_NODENAME"]
    # In a step that was started from outside the job, SLURM_JOB_NODELIST has only the step's own nodes.
    hosts = host_names(run_slurm("squeue", "-h", "--all", "-j", plan.job.allocation, "-o", "%N").stdout.strip())
    if len(hosts) < plan.nodes:
        message = f"the plan has {plan.nodes} nodes, and Slurm lists {len(hosts)} in allocation {plan.job.allocation}"
        raise Failure(Cause("allocation", message, "launch it again when squeue shows the whole allocation"))
    if len(sound := [host for host in hosts if host not in args.avoid]) >= plan.nodes:
        hosts = sound
    # The steps that this one starts must not inherit its one task, one node and CPU binding.
    environ = outside_any_job(os.environ)
    os.environ.clear()
    os.environ.update(environ, SLURM_JOB_ID=plan.job.allocation)
    wakeup.cancel_file = run.cancel_request
    has_waited = False
    while not (taken := _lock(plan.job.allocation, hosts, plan.nodes)):
        if wakeup.requests:
            raise Interrupted
        if not has_waited:
            print(f"waiting for other runs in allocation {plan.job.allocation} to free their nodes", flush=True)
        has_waited = True
        wakeup.sleep(0.5)
    wakeup.deadline = time.monotonic() + args.most_seconds
    return SlurmSpawner(plan.job.allocation, [taken], own_host, prefix=f"{args.step_name}-")


def _lock(allocation: str, hosts: Sequence[str], count: int) -> list[str]:
    """Lock the first `count` hosts that are free, or none."""
    taken = list(itertools.islice((host for host in hosts if _HELD.lock(f"node-{allocation}-{host}")), count))
    if len(taken) < count:
        _HELD.release()
    return taken if len(taken) == count else []
