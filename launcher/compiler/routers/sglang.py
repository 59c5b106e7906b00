"""The SGLang router, which is given every worker's address when it starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.routers.common import Front, front_of, frontend_flags, static_router
from launcher.compiler.services.offers import Services
from launcher.compiler.workers.builder import Endpoint
from launcher.plan import Process, Text, address, cat, url
from launcher.recipe.flags import Flags, options

_METRICS_PORT = 29000


def route(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    workers: list[Text] = ["--worker-urls"] if build.layout.of("agg") else ["--pd-disaggregation"]
    for endpoint in endpoints:
        role = endpoint.worker.role
        scheme = "grpc://" if build.roles[role].speaks_grpc else "http://"
        workers += [] if role == "agg" else [f"--{role}"]
        workers.append(cat(scheme, address(endpoint.worker.leader, endpoint.http or "")))
        workers += [endpoint.bootstrap] if endpoint.bootstrap else []
    flags = Flags(build.recipe.frontend.args, ("frontend", "args"))
    metrics: list[tuple[str, Text]] = []

    def make(index: int, name: str, node: int, port: Text) -> Process:
        own: dict[str, Text | None] = {"host": build.listen, "port": port}
        if chosen := flags.integer("prometheus-port", default=0):
            metrics_port: Text = build.pin(node, chosen, name, "router metrics", flags.path("prometheus-port"))
        elif (metrics_port := build.ports.take(node, _METRICS_PORT, name, "router metrics")) != str(_METRICS_PORT):
            own |= {"prometheus-host": build.listen, "prometheus-port": metrics_port}
        metrics.append((name, url(node, metrics_port, "/metrics")))
        argv = [build.python, "-m", "sglang_router.launch_router", *workers, *options(own, unless=flags)]
        return static_router(
            build, endpoints, index, name, node, port, [*argv, *frontend_flags(build, node, ("port",))]
        )

    front = front_of(build, "router", "sglang-router", make)
    return replace(front, metrics=tuple(metrics))
