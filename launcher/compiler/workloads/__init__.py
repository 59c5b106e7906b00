"""Workloads: what runs once the deployment is ready. Each type is one function, and one entry here."""

from __future__ import annotations

from collections.abc import Callable

from launcher.compiler.build import Build
from launcher.compiler.workloads import accuracy, aiperf, custom, observers, replay, sa_bench, sglang_bench
from launcher.compiler.workloads.common import Deployment
from launcher.diagnostics import Refusal, choose_from
from launcher.plan import Process

__all__ = ["WORKLOADS", "Deployment", "compile_workload"]

WORKLOADS: dict[str, Callable[[Build, Deployment], list[Process]]] = {
    "manual": lambda b, deployment: [],
    "sa-bench": sa_bench.tasks,
    "custom": custom.tasks,
    "replay": replay.tasks,
    "sglang-bench": sglang_bench.tasks,
    "router": aiperf.router,
    "mooncake-router": aiperf.mooncake_router,
    "trace-replay": aiperf.trace_replay,
    "agentperf": aiperf.agentic,
    "lm-eval": accuracy.lm_eval,
    **dict.fromkeys(accuracy.DEFAULTS, accuracy.tasks),
}


def compile_workload(b: Build, deployment: Deployment) -> list[Process]:
    """Return the tasks whose end is the job's, and what watches them. With no task, the job serves until cancelled."""
    name = "manual" if b.mode.serve_only else b.recipe.benchmark.type
    if name not in WORKLOADS:
        message = f"there is no benchmark type {name}"
        raise Refusal(b.source.error("benchmark", ("benchmark", "type"), message, choose_from(name, WORKLOADS)))
    if accuracy.asked_for(b, deployment, "EVAL_ONLY"):
        work = accuracy.instead(b, deployment)
    else:
        work = WORKLOADS[name](b, deployment)
        if work and accuracy.asked_for(b, deployment, "RUN_EVAL"):
            work = [*work, accuracy.afterwards(b, deployment, work)]
    return [*observers.metrics(b, deployment), *observers.echo(b, work), *work]
