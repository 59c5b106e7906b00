"""Has each worker's engine make its processes, and adds up the host memory that they pin."""

from __future__ import annotations

from launcher.compiler.build import Build
from launcher.compiler.services.offers import Services
from launcher.compiler.workers.builder import Endpoint, WorkerBuilder
from launcher.plan import Pinned


def launch_workers(build: Build, services: Services, after: tuple[str, ...]) -> list[Endpoint]:
    endpoints: list[Endpoint] = []
    for role in build.roles.values():
        for worker in role.workers:
            endpoints.append(role.engine.launch(WorkerBuilder(build, role, worker, services, after, endpoints)))
    return endpoints


def pinned_by_ranks(build: Build) -> list[Pinned]:
    return [
        Pinned(slot.node, pin.bytes * role.local_ranks, worker.name, pin.use)
        for role in build.roles.values()
        for pin in role.pins
        for worker in role.workers
        for slot in worker.slots
    ]
