"""Workloads: what runs once the deployment is ready. Each type is one function, and one entry here."""

from __future__ import annotations

from collections.abc import Callable

from launcher.compiler.build import Build
from launcher.compiler.workloads import custom, sa_bench
from launcher.compiler.workloads.common import Deployment
from launcher.diagnostics import Refusal, choose_from
from launcher.plan import Process

__all__ = ["WORKLOADS", "Deployment", "compile_workload"]

WORKLOADS: dict[str, Callable[[Build, Deployment], list[Process]]] = {
    "manual": lambda b, deployment: [],
    "sa-bench": sa_bench.tasks,
    "custom": custom.tasks,
}


def compile_workload(b: Build, deployment: Deployment) -> list[Process]:
    """Return the tasks whose end is the job's. With none, the job serves until it is cancelled."""
    name = "manual" if b.mode.serve_only else b.recipe.benchmark.type
    if name not in WORKLOADS:
        message = f"there is no benchmark type {name}"
        raise Refusal(b.source.error("benchmark", ("benchmark", "type"), message, choose_from(name, WORKLOADS)))
    return WORKLOADS[name](b, deployment)
