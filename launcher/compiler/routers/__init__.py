"""Routers: what stands in front of the workers. Each is one function, and one entry here."""

from collections.abc import Callable, Sequence

from launcher.compiler.build import Build
from launcher.compiler.routers import dynamo, static
from launcher.compiler.routers.common import Front, no_router
from launcher.compiler.services.common import Services
from launcher.diagnostics import Refusal, choose_from
from launcher.engines.base import built_in_engines, find_engine
from launcher.engines.interface import Endpoint

Router = Callable[[Build, Sequence[Endpoint], Services], Front]


def _no_router(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    if endpoints:
        message = "frontend.type is none, but the job has workers"
        fix = "set frontend.type: dynamo, or remove the roles"
        raise build.source.refused("frontend", ("frontend", "type"), message, fix)
    return Front((), build.layout.head, "")


#: An engine that `serves_alone` is a frontend too, under its own name.
ROUTERS: dict[str, Router] = {
    "dynamo": dynamo.route,
    "sglang-router": static.sglang_router,
    "sgl-router": static.sgl_router,
    "smg": static.smg,
    "vllm-router": static.vllm_router,
    "trtllm_serve": static.trtllm_serve,
    "none": _no_router,
}
#: The routers that work with one engine only.
_ENGINE_OF = {"sglang-router": "sglang", "sgl-router": "sglang", "vllm-router": "vllm", "trtllm_serve": "trtllm"}
_SRTCTL_ONLY = ("atomesh", "tilert-router", "llm-d", "infera")


def choose(build: Build) -> Router:
    name = build.recipe.frontend.type

    def refuse(message: str, fix: str) -> Refusal:
        return build.source.refused("frontend", ("frontend", "type"), message, fix)

    alone = None if name in ROUTERS else find_engine(name)
    if name not in ROUTERS and not (alone and alone.serves_alone):
        choices = [*ROUTERS, *(engine.name for engine in built_in_engines() if engine.serves_alone)]
        if name in _SRTCTL_ONLY:
            raise refuse(f"pdctl does not implement the frontend {name}", f"use one of {', '.join(choices)}")
        raise refuse(f"there is no frontend {name}", choose_from(name, choices))
    needed = name if alone else _ENGINE_OF.get(name)
    for role in build.roles.values():
        if needed not in (None, role.engine.name):
            message = f"the frontend {name} works only with {needed}, but the engine is {role.engine.name}"
            raise refuse(message, "set frontend.type: dynamo")
    if build.serves_directly and [worker.role for worker in build.layout.workers] != ["agg"]:
        message = f"frontend.type {name} starts no router, so it needs exactly one agg worker, "
        message += f"but the job has {len(build.layout.workers)} workers"
        router = next((router for router, engine in _ENGINE_OF.items() if engine == name), "dynamo")
        raise refuse(message, f"set frontend.type: {router}")
    return ROUTERS.get(name, no_router)
