"""What watches a workload without being able to fail it: the metrics sampler, and the copy of its output."""

from __future__ import annotations

import os
from collections.abc import Sequence

from launcher.compiler.build import Build, client, logs_dir
from launcher.compiler.workloads.common import Deployment, worker_url
from launcher.plan import JOB_ID, Process, Ref, Text, cat, url


def metrics(b: Build, deployment: Deployment) -> list[Process]:
    """Sample the Prometheus endpoints of the workers, the routers and the Mooncake master."""
    settings = b.recipe.observability
    if settings.scrape_metrics is False:
        return []
    sources: list[tuple[str, Text]] = []
    for endpoint in deployment.endpoints:
        if address := worker_url(endpoint):
            sources.append((endpoint.worker.name, cat(address, "/metrics")))
            # SGLang's server has this even without --enable-metrics.
            if not endpoint.system and b.engine(endpoint.worker.role).type == "sglang":
                sources.append((endpoint.worker.name, cat(address, "/v1/loads?format=prometheus")))
    sources += _routers(b, deployment)
    if master := b.service_values.get("master_metrics_url"):
        sources.append(("mooncake-master", master))
    if not sources:
        return []
    output = os.path.normpath(settings.scrape_output)
    if os.path.isabs(output) or output.split(os.sep)[0] in (".", ".."):
        message = f"observability.scrape_output is {settings.scrape_output!r}, which is no file in the job's logs/"
        b.error("bad-value", ("observability", "scrape_output"), message, "write a name such as metrics.jsonl")
    argv = [*client("metrics"), "--output", cat(logs_dir(None), "/", output)]
    argv += ["--interval", str(settings.scrape_interval_seconds), *(cat(f"{name}=", at) for name, at in sources)]
    return [_observer(b, "metrics", argv, "metrics.out", deployment.ready_after)]


def echo(b: Build, work: Sequence[Process]) -> list[Process]:
    """`stream_output`: a harness follows the job's log alone, and wants to see the benchmark in it."""
    logs = [cat(logs_dir(None), "/", p.log) for p in work if p.role in ("benchmark", "eval")]
    if not (b.recipe.benchmark.stream_output and logs):
        return []
    return [_observer(b, "echo", [*client("echo"), *logs], cat("sweep_", JOB_ID, ".log"), ())]


def _routers(b: Build, deployment: Deployment) -> list[tuple[str, Text]]:
    """Dynamo's frontend has its metrics on its own port. Other routers claim a port for them."""
    if b.recipe.frontend.type == "dynamo":
        return [(f"frontend-{n}", cat(router, "/metrics")) for n, router in enumerate(deployment.front.routers)]
    return [
        (
            p.owner,
            url(
                p.node,
                Ref("port", name=str(p.number)) if b.ports.floating and not p.pinned else str(p.number),
                "/metrics",
            ),
        )
        for p in b.ports.claims
        if p.use == "router metrics"
    ]


def _observer(b: Build, name: str, argv: Sequence[Text], log: Text, after: tuple[str, ...]) -> Process:
    # On the supervisor's node, with its interpreter, and on the node that writes the job's log.
    return Process(name, name, "workload", 0, tuple(argv), log, after=after, critical=False, stop_seconds=5)
