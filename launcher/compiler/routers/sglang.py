"""The SGLang router, which is given every worker's address when it starts."""

from __future__ import annotations

from collections.abc import Sequence

from launcher.compiler.build import Build, Endpoint
from launcher.compiler.engines.sglang import speaks_grpc
from launcher.compiler.flags import Flags, options
from launcher.compiler.routers.common import Front, front_of, frontend_flags, static_router
from launcher.plan import Process, Text, address, cat

_METRICS_PORT = 29000


def route(b: Build, endpoints: Sequence[Endpoint]) -> Front:
    workers: list[Text] = ["--worker-urls"] if b.layout.of("agg") else ["--pd-disaggregation"]
    for endpoint in endpoints:
        role = endpoint.worker.role
        scheme = "grpc://" if speaks_grpc(b.flags(role)) else "http://"
        workers += [] if role == "agg" else [f"--{role}"]
        workers.append(cat(scheme, address(endpoint.worker.leader, endpoint.http or "")))
        workers += [endpoint.bootstrap] if endpoint.bootstrap else []
    flags = Flags(b.recipe.frontend.args, ("frontend", "args"))

    def make(index: int, name: str, node: int, port: Text) -> Process:
        own: dict[str, Text | None] = {"host": b.listen, "port": port}
        if chosen := flags.integer("prometheus-port", default=0):
            b.pin(node, chosen, name, "router metrics", flags.path("prometheus-port"))
        elif (metrics := b.ports.take(node, _METRICS_PORT, name, "router metrics")) != str(_METRICS_PORT):
            own |= {"prometheus-host": b.listen, "prometheus-port": metrics}
        argv = [b.python, "-m", "sglang_router.launch_router", *workers, *options(own, unless=flags)]
        return static_router(b, endpoints, index, name, node, port, [*argv, *frontend_flags(b, node, ("port",))])

    return front_of(b, "router", "sglang-router", make)
