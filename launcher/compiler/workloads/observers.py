"""What watches a workload without being able to fail it: the metrics sampler, and the copy of its output."""

from __future__ import annotations

import os
from collections.abc import Sequence

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.holes import JOB_ID, Text, cat
from launcher.steps import Step, logs_dir, program


def metrics(build: Build, deployment: Deployment) -> list[Step]:
    """Sample the Prometheus endpoints of the workers, the routers and the Mooncake master."""
    settings = build.recipe.observability
    if settings.scrape_metrics is False:
        return []
    sources: list[tuple[str, Text]] = []
    for endpoint in deployment.endpoints:
        if address := endpoint.url:
            sources.append((endpoint.worker.name, cat(address, "/metrics")))
            # SGLang's server has this even without --enable-metrics.
            if build.has_sglang_api:
                sources.append((endpoint.worker.name, cat(address, "/v1/loads?format=prometheus")))
        sources += [(endpoint.worker.name, page) for page in endpoint.engine_metrics]
    sources += deployment.front.metrics
    if master := deployment.services.store_metrics_url:
        sources.append(("mooncake-master", master))
    if not sources:
        return []
    output = metrics_file(build)
    if os.path.isabs(output) or output.split(os.sep)[0] in (".", ".."):
        message = f"observability.scrape_output is {settings.scrape_output!r}, which is not a file in the job's logs/"
        build.diagnostics.error(
            "bad-value", ("observability", "scrape_output"), message, "write a name such as metrics.jsonl"
        )
    argv = [*program("metrics"), "--output", cat(logs_dir(None), "/", output)]
    argv += ["--logs", logs_dir(None)] if os.sep in output else []
    argv += ["--interval", str(settings.scrape_interval_seconds), *(cat(f"{name}=", at) for name, at in sources)]
    return [_observer(build, "metrics", argv, "metrics.out", deployment.ready_after)]


def metrics_file(build: Build) -> str:
    return os.path.normpath(build.recipe.observability.scrape_output)


def echo(build: Build, work: Sequence[Step]) -> list[Step]:
    """`stream_output`: a harness follows the job's log alone, and wants to see the benchmark in it."""
    logs = [cat(logs_dir(None), "/", p.log) for p in work if p.role in ("benchmark", "eval")]
    if not (build.recipe.benchmark.stream_output and logs):
        return []
    return [_observer(build, "echo", [*program("echo"), *logs], cat("sweep_", JOB_ID, ".log"), ())]


def _observer(build: Build, name: str, argv: Sequence[Text], log: Text, after: tuple[str, ...]) -> Step:
    # On the supervisor's node, with its interpreter, and on the node that writes the job's log.
    return Step(name, name, "workload", 0, tuple(argv), log, after=after, critical=False, stop_seconds=5)
