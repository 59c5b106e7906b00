"""Dynamo's frontend, which holds its router. It finds the workers through discovery, so it need not wait for them."""

from __future__ import annotations

from collections.abc import Sequence

from launcher.compiler.build import Build, Endpoint, logs_dir
from launcher.compiler.containers import container
from launcher.compiler.preambles import prepare
from launcher.compiler.routers.common import Front, front_of, frontend_flags
from launcher.compiler.services.discovery import dynamo_env
from launcher.compiler.values import resolve_env
from launcher.plan import Probe, Process, Text, cat, host, url


def route(b: Build, endpoints: Sequence[Endpoint]) -> Front:
    frontend = b.recipe.frontend
    image = container(b, frontend.container_image)
    shell, srun = prepare(b, image)

    def make(index: int, name: str, node: int, port: Text) -> Process:
        argv = [b.python, "-m", "dynamo.frontend", cat("--http-port=", port)]
        argv += [f"--http-host={b.listen}"] if b.mode.local else []
        env = dynamo_env(b, node, "frontend")
        if b.recipe.observability.enabled:
            env |= {
                "DYN_REQUEST_TRACE": "1",
                "DYN_REQUEST_TRACE_FILE_PATH": cat(logs_dir(image), "/dynamo-request-trace"),
            }
        env |= resolve_env(b, b.recipe.environment, ("environment",), node)
        env |= resolve_env(b, frontend.env, ("frontend", "env"), node)
        return Process(
            name=name,
            role="frontend",
            stage="routers",
            node=node,
            argv=(*argv, *frontend_flags(b, node, ("http-port",))),
            log=cat(host(node), f"_frontend_{index}.out"),
            env=env,
            shell=shell,
            container=image,
            after=b.discovery,
            probes=(Probe("http", url(node, port, "/health"), 200),),
            timeout=b.startup_seconds,
            # TensorRT-LLM's images start MPI when Python does, which fails in a step that has none.
            srun=(*srun, "--mpi=pmix") if image and b.recipe.engine.type == "trtllm" else srun,
        )

    return front_of(b, "frontend", "dynamo", make)
