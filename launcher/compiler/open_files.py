"""The limit of open files. Each request holds sockets, and Slurm hands a job the login node's soft limit of 1,024."""

from __future__ import annotations

from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.workloads.common import concurrencies
from launcher.plan import Plan
from launcher.steps import Shell, Step, program

#: More than any concurrency needs, so that a later benchmark restarts nothing. A hard limit may be a billion, and
#: some programs try to close every descriptor below theirs.
_PLENTY = 1 << 20
RAISE = Shell(
    "open files",
    f'[ "$(ulimit -Sn)" -ge {_PLENTY} ] 2>/dev/null || ulimit -Sn {_PLENTY} 2>/dev/null'
    ' || ulimit -Sn "$(ulimit -Hn)" || true',
)
#: No node's hard limit is lower.
_ALWAYS_THERE = 1024
#: A process has at least these open for other things.
_OTHER_FILES = 16


def with_open_files(build: Build, plan: Plan, deployment: Deployment) -> Plan:
    """Raise the soft limit of all that holds requests, and check the hard one before the model has loaded."""
    processes = [
        replace(p, shell=(RAISE, *p.shell)) if p.worker or p.role in ("frontend", "benchmark", "eval", "trainer") else p
        for p in plan.processes
    ]
    checks = _checks(build, deployment) if any(p.role == "benchmark" for p in processes) else []
    names = tuple(check.name for check in checks)
    processes = [replace(p, after=(*p.after, *names)) if p.role == "benchmark" else p for p in processes]
    return replace(plan, processes=(*processes, *checks))


def _checks(build: Build, deployment: Deployment) -> list[Step]:
    benchmark, front = build.recipe.benchmark, deployment.front
    if not deployment.endpoints or benchmark.type not in ("sa-bench", "sglang-bench", "trace-replay", "agentperf"):
        return []
    routers = [process for process in front.processes if process.role == "frontend"]
    requests = max(concurrencies(build), default=0) // max(len(routers), 1)
    # A router has a socket to each client, and as a rule one to each worker that the request is with.
    likely = requests * (1 + len(build.roles) * bool(routers)) + _OTHER_FILES
    # With a limited rate, so many requests may never be under way at once.
    least = requests + _OTHER_FILES if benchmark.req_rate == float("inf") else 0
    if likely <= _ALWAYS_THERE:
        return []
    server = routers[0] if routers else deployment.endpoints[0].processes[0]
    argv = (*program("open_files"), server.name, f"--requests={requests}", f"--least={least}", f"--likely={likely}")
    return [
        Step("open-files", "benchmark-check", "workload", server.node, argv, "open-files.out", "task", reports=True)
    ]
