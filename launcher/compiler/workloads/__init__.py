"""Workloads: what runs once the deployment is ready. Each type is one function, and one entry here."""

from __future__ import annotations

from collections.abc import Callable

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.workloads import accuracy, aiperf, custom, observers, replay, sa_bench, sglang_bench
from launcher.diagnostics import Refusal, choose_from
from launcher.steps import Step

WORKLOADS: dict[str, Callable[[Build, Deployment], list[Step]]] = {
    "manual": lambda build, deployment: [],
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


def compile_workload(build: Build, deployment: Deployment) -> tuple[str, list[Step]]:
    """Return the type of benchmark that runs, and its tasks and observers. With no task, the job just serves."""
    name = "manual" if build.mode.serve_only else build.recipe.benchmark.type
    if name not in WORKLOADS:
        message = f"there is no benchmark type {name}"
        raise Refusal(build.source.error("benchmark", ("benchmark", "type"), message, choose_from(name, WORKLOADS)))
    if accuracy.asked_for(build, deployment, "EVAL_ONLY"):
        name, work = "lm-eval", accuracy.instead(build, deployment)
    else:
        work = WORKLOADS[name](build, deployment)
        if work and accuracy.asked_for(build, deployment, "RUN_EVAL"):
            work = [*work, accuracy.afterwards(build, deployment, work)]
    return name, [*observers.metrics(build, deployment), *observers.echo(build, work), *work]
