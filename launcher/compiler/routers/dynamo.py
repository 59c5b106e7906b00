"""Dynamo's frontend, which holds its router. It finds the workers through discovery, so it need not wait for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.compiler.build import Build, Endpoint, logs_dir
from launcher.compiler.containers import container
from launcher.compiler.documents import yaml_text
from launcher.compiler.flags import Flags
from launcher.compiler.preambles import prepare
from launcher.compiler.routers.common import Front, front_of, frontend_flags, router_process
from launcher.compiler.services.discovery import dynamo_env
from launcher.plan import SCRATCH, Container, File, Process, Shell, Text, cat


def route(b: Build, endpoints: Sequence[Endpoint]) -> Front:
    frontend = b.recipe.frontend
    image = container(b, frontend.container_image)
    shell, srun = prepare(b, image)
    if image is None:
        # It keeps model cards under HOME, and where it cannot write there it answers 404 for ever.
        shell += (Shell("home", cat('[ -w "$HOME" ] || export HOME=', SCRATCH)),)
    policy = _policy(b, image)

    def make(index: int, name: str, node: int, port: Text) -> Process:
        argv = [b.python, "-m", "dynamo.frontend", cat("--http-port=", port)]
        argv += [f"--http-host={b.listen}"] if b.mode.local else []
        env = dynamo_env(b, node, "frontend")
        if b.recipe.observability.enabled:
            env |= {
                "DYN_REQUEST_TRACE": "1",
                "DYN_REQUEST_TRACE_FILE_PATH": cat(logs_dir(image), "/dynamo-request-trace"),
            }
        argv += [*policy, *frontend_flags(b, node, ("http-port",))]
        process = router_process(b, name, node, port, argv, f"frontend_{index}")
        # TensorRT-LLM's images start MPI when Python does, which fails in a step that has none.
        mpi = ("--mpi=pmix",) if image and any(b.engine(role).type == "trtllm" for role in b.recipe.roles) else ()
        return replace(process, env={**env, **process.env}, shell=shell, after=b.discovery, srun=(*srun, *mpi))

    return front_of(b, "frontend", "dynamo", make)


def _policy(b: Build, image: Container | None) -> list[Text]:
    """Return the flag for a routing policy that the recipe holds, or names by its path."""
    frontend = b.recipe.frontend
    policy, selection = frontend.router_policy_config, frontend.worker_selection
    if not (policy or selection):
        return []
    where = ("frontend", "router_policy_config" if policy else "worker_selection")
    if Flags(frontend.args, ()).find("router-policy-config") or (selection and policy and not isinstance(policy, dict)):
        b.error("frontend", where, "the router is given two policy files", "keep one of them")
    if policy and not isinstance(policy, dict):
        return ["--router-policy-config", str(policy)]
    document = {**(policy or {}), **({"worker_selection": selection} if selection else {})}
    b.files.append(File("logs/router_policy_config.yaml", yaml_text(document)))
    return ["--router-policy-config", cat(logs_dir(image), "/router_policy_config.yaml")]
