"""Engines. Each is one module with a function from a worker to its processes, and one entry here."""

from __future__ import annotations

from collections.abc import Callable

from launcher.compiler.build import Build, Endpoint
from launcher.compiler.engines import mocker, sglang
from launcher.diagnostics import Refusal, choose_from
from launcher.plan import Worker

ENGINES: dict[str, Callable[[Build, Worker], Endpoint]] = {
    "sglang": sglang.launch,
    "mocker": mocker.launch,
}


def launch_workers(b: Build) -> list[Endpoint]:
    endpoints = []
    for worker in b.layout.workers:
        name = b.engine(worker.role).type
        if name not in ENGINES:
            where = ("roles", worker.role, "engine") if b.role(worker.role).engine else ("engine", "type")
            raise Refusal(b.source.error("engine", where, f"there is no engine {name}", choose_from(name, ENGINES)))
        endpoints.append(ENGINES[name](b, worker))
    return endpoints
