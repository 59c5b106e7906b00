"""sgl-router, the Rust program in SGLang's repository. It asks each worker for its role and its bootstrap port."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.routers.common import Front, front_of, frontend_flags, static_router
from launcher.compiler.services.offers import Services
from launcher.compiler.workers.builder import Endpoint
from launcher.plan import Probe, Process, Shell, Text, cat, url
from launcher.recipe.flags import Flags, options, words_of

#: It is in few images, so sites keep a copy beside their setup scripts.
_IN_CONFIGS = Shell("path", 'PATH="$PATH:/configs"')


def route(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    frontend = build.recipe.frontend
    flags = Flags(frontend.args, ("frontend", "args"))
    if key := flags.find("api-key"):
        message = f"sgl-router has no --{key.key} flag, and leaves it to the workers to ask for a key"
        build.diagnostics.error("api-key", key.path, message, "move it to each role's args")
    for role in build.roles.values():
        if role.speaks_grpc:
            message = f"sgl-router speaks only HTTP to its workers, and the {role.name} workers speak gRPC"
            build.diagnostics.error("frontend", ("frontend", "type"), message, "set frontend.type: smg")
    image = build.container(frontend.container_image)
    model = build.model(image)
    is_folder = not str(build.model_source).startswith("hf:")
    keys = [word for role in build.roles.values() if role.api_key for word in words_of(role.api_key.value)]
    workers = [url(server.node, server.port) for endpoint in endpoints for server in endpoint.servers]

    def make(index: int, name: str, node: int, port: Text) -> Process:
        own: dict[str, Text | None] = {"host": build.listen, "port": port, "model-id": build.served_name}
        if not flags.on("no-tokenizer"):
            own["tokenizer-path"] = cat(model, "/tokenizer.json") if is_folder else model
        # Without the key it cannot read a worker's role, and takes it for one that serves no model.
        own["worker-api-key"] = keys[0] if keys else None
        argv = ["sgl-router", "--worker-urls", *workers, *options(own, unless=flags)]
        argv += frontend_flags(build, node, ("port",))
        process = static_router(build, endpoints, f"sgl-router_{index}", name, node, port, argv)
        # The paths of its health checks differ by release.
        probe = Probe("http", url(node, port, "/metrics"), 200)
        return replace(process, probes=(probe,), shell=(*process.shell, *([_IN_CONFIGS] if image else [])))

    front = front_of(build, "router", "sgl-router", make)
    return replace(front, metrics=tuple((f"router-{n}", cat(at, "/metrics")) for n, at in enumerate(front.routers)))
