"""Engines. Each is one module with a function from a worker to its processes, and one entry here."""

from __future__ import annotations

from collections.abc import Callable

from launcher.compiler.build import Build, Endpoint
from launcher.compiler.engines import mocker, sglang, trtllm, vllm
from launcher.diagnostics import Refusal, choose_from
from launcher.plan import Worker

ENGINES: dict[str, Callable[[Build, Worker], Endpoint]] = {
    "sglang": sglang.launch,
    "vllm": vllm.launch,
    "trtllm": trtllm.launch,
    "mocker": mocker.launch,
}
_SRTCTL_ONLY = ("atom", "tilert", "tokenspeed")


def launch_workers(b: Build) -> list[Endpoint]:
    endpoints = []
    for worker in b.layout.workers:
        name = b.engine(worker.role).type
        if name not in ENGINES:
            where = ("roles", worker.role, "engine") if b.role(worker.role).engine else ("engine", "type")
            message = f"{'pdctl does not implement the' if name in _SRTCTL_ONLY else 'there is no'} engine {name}"
            raise Refusal(b.source.error("engine", where, message, choose_from(name, ENGINES)))
        endpoints.append(ENGINES[name](b, worker))
    return trtllm.in_turns(b, endpoints)
