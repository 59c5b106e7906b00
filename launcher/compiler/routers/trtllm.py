"""`trtllm-serve disaggregated`, one process that reads the workers' addresses from a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from launcher.compiler.build import Build, Endpoint, logs_dir
from launcher.compiler.containers import container
from launcher.compiler.documents import yaml_text
from launcher.compiler.routers import direct
from launcher.compiler.routers.common import Front, frontend_flags, static_router
from launcher.plan import File, address, cat

_NAME = "router-0"


def route(b: Build, endpoints: Sequence[Endpoint]) -> Front:
    if b.serves_directly:
        return direct.route(b, endpoints)
    frontend, node = b.recipe.frontend, b.layout.frontend
    port = b.public_port(node, _NAME)
    config: dict[str, Any] = {"hostname": b.listen}
    for key, role, router in (
        ("context_servers", "prefill", frontend.ctx_router),
        ("generation_servers", "decode", frontend.gen_router),
    ):
        urls = [address(e.worker.leader, e.http or "") for e in endpoints if e.worker.role == role]
        config[key] = {"num_instances": len(urls), "urls": urls, **({"router": router} if router else {})}
    for key in frontend.server_config_extra.keys() & {"port", *config}:
        message = f"server_config_extra.{key} would replace what pdctl writes there"
        b.error("frontend", ("frontend", "server_config_extra", key), message, "remove it")
    # The port must be read as a number, and a hole is written as text.
    b.files.append(File("logs/ser.yaml", cat(yaml_text(config | frontend.server_config_extra), "port: ", port, "\n")))
    image = container(b, frontend.container_image)
    argv = [
        "trtllm-serve",
        "disaggregated",
        "--config",
        cat(logs_dir(image), "/ser.yaml"),
        *frontend_flags(b, node, ()),
    ]
    process = static_router(b, endpoints, 0, _NAME, node, port, argv)
    # Importing TensorRT-LLM starts MPI, which fails in a step that has none.
    return Front((replace(process, srun=("--mpi=pmix",)),), node, port)
