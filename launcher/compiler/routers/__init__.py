"""Routers: what stands in front of the workers. Each is one module with one function, and one entry here."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from launcher.compiler.build import Build, Endpoint
from launcher.compiler.engines import ENGINES
from launcher.compiler.routers import direct, dynamo, sglang, trtllm
from launcher.compiler.routers.common import Front
from launcher.diagnostics import Refusal, choose_from

Router = Callable[[Build, Sequence[Endpoint]], Front]


def _no_router(b: Build, endpoints: Sequence[Endpoint]) -> Front:
    if endpoints:
        message = "frontend.type is none, and the job has workers"
        raise Refusal(
            b.source.error("frontend", ("frontend", "type"), message, "choose a frontend, or remove the roles")
        )
    return Front((), b.layout.head, "")


ROUTERS: dict[str, Router] = {
    "dynamo": dynamo.route,
    "sglang-router": sglang.route,
    "trtllm_serve": trtllm.route,
    "sglang": direct.route,
    "vllm": direct.route,
    "none": _no_router,
}
#: The one engine that a frontend can stand before.
_ENGINE_OF = {"sglang-router": "sglang", "sglang": "sglang", "vllm": "vllm", "trtllm_serve": "trtllm"}
_SRTCTL_ONLY = ("vllm-router", "atomesh", "tilert-router", "smg", "llm-d", "infera")


def choose(b: Build) -> Router:
    name = b.recipe.frontend.type

    def refuse(message: str, fix: str) -> Refusal:
        return Refusal(b.source.error("frontend", ("frontend", "type"), message, fix))

    if name in _SRTCTL_ONLY:
        raise refuse(f"pdctl does not implement the frontend {name}", f"use one of {', '.join(ROUTERS)}")
    if name not in ROUTERS:
        raise refuse(f"there is no frontend {name}", choose_from(name, ROUTERS))
    for engine in dict.fromkeys(b.engine(worker.role).type for worker in b.layout.workers):
        if engine in ENGINES and _ENGINE_OF.get(name, engine) != engine:
            message = f"the frontend {name} works with {_ENGINE_OF[name]} alone, and the engine is {engine}"
            raise refuse(message, "use the dynamo frontend")
    if b.serves_directly and [worker.role for worker in b.layout.workers] != ["agg"]:
        message = (
            f"with the frontend {name} one aggregated worker serves alone, and the job has {len(b.layout.workers)}"
        )
        raise refuse(message, f"use the {'sglang-router' if name == 'sglang' else 'dynamo'} frontend")
    return ROUTERS[name]
