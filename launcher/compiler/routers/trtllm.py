"""`trtllm-serve disaggregated`, one process that reads the workers' addresses from a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from launcher.compiler.build import Build
from launcher.compiler.documents import yaml_text
from launcher.compiler.paths import logs_dir
from launcher.compiler.routers import direct
from launcher.compiler.routers.common import Front, frontend_flags, static_router
from launcher.compiler.services.offers import Services
from launcher.compiler.workers.builder import Endpoint
from launcher.plan import File, address, cat

_NAME = "router-0"


def route(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    if build.serves_directly:
        return direct.route(build, endpoints, services)
    frontend, node = build.recipe.frontend, build.layout.frontend
    port = build.public_port(node, _NAME)
    config: dict[str, Any] = {"hostname": build.listen}
    for key, role, router in (
        ("context_servers", "prefill", frontend.ctx_router),
        ("generation_servers", "decode", frontend.gen_router),
    ):
        urls = [address(e.worker.leader, e.http or "") for e in endpoints if e.worker.role == role]
        config[key] = {"num_instances": len(urls), "urls": urls, **({"router": router} if router else {})}
    for key in frontend.server_config_extra.keys() & {"port", *config}:
        message = (
            f"server_config_extra.{key} cannot be set, because pdctl writes that key of the router's config itself"
        )
        fix = f"remove server_config_extra.{key}"
        build.diagnostics.error("frontend", ("frontend", "server_config_extra", key), message, fix)
    # The port must be read as a number, and a hole is written as text.
    file = File("logs/ser.yaml", cat(yaml_text(config | frontend.server_config_extra), "port: ", port, "\n"))
    image = build.container(frontend.container_image)
    argv = [
        "trtllm-serve",
        "disaggregated",
        "--config",
        cat(logs_dir(image), "/ser.yaml"),
        *frontend_flags(build, node, ()),
    ]
    process = static_router(build, endpoints, "router_0", _NAME, node, port, argv)
    # Importing TensorRT-LLM starts MPI, which fails in a step that has none.
    return Front((replace(process, srun=("--mpi=pmix",)),), node, port, files=(file,))
