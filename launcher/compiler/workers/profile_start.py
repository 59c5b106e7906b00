"""The task that starts every worker's profiler once the deployment is ready."""

from __future__ import annotations

import json
from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.workers.builder import Endpoint
from launcher.compiler.workers.profiling import BLOCKS, capture_of, is_selected
from launcher.holes import Text, url
from launcher.steps import Step, program


def start_profilers(build: Build, deployment: Deployment) -> tuple[Step, ...]:
    """Return the task that arms every worker's profiler once the deployment is ready. Some engines arm their own."""
    kind, endpoints, after = build.recipe.profiling.type, deployment.endpoints, deployment.ready_after
    argv: list[Text] = []
    profiled = {e.worker.role for e in endpoints if _selected_ranks(build, e)}
    for role in dict.fromkeys(e.worker.role for e in endpoints if kind != "none" and e.worker.role not in profiled):
        message = f"profiling.{BLOCKS[role]} selects a process that the job does not have"
        fix = "lower worker_index or worker_rank, which both count from 0"
        build.diagnostics.error("profiling", ("profiling", BLOCKS[role]), message, fix)
    for endpoint in endpoints if kind in ("nsys", "torch") else ():
        request, selected = capture_of(build.roles[endpoint.worker.role], "").request, _selected_ranks(build, endpoint)
        # The process that takes requests starts its whole worker's profilers. If several take requests, ask each.
        for rank, process in enumerate(endpoint.processes[: endpoint.instances]):
            if request is not None and (rank in selected if endpoint.instances > 1 else selected):
                port = process.env.get("DYN_SYSTEM_PORT") if endpoint.system else endpoint.http
                argv += ["--worker", process.name, url(process.node, port or ""), json.dumps(request)]
    if not argv:
        return ()
    argv = [*program("start_profile"), *argv]
    node = build.layout.client
    task = Step("profile", "profile", "workload", node, tuple(argv), "profile.out", "task", after=after)
    # A worker that an update keeps may refuse to start its profiler a second time.
    return (replace(task, reports=True, critical=not build.mode.earlier),)


def _selected_ranks(build: Build, endpoint: Endpoint) -> list[int]:
    return [rank for rank in range(len(endpoint.processes)) if is_selected(build, endpoint.worker, rank)]
