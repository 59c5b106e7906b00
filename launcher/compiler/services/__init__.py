"""Services: what runs beside the workers. Each type is a function from one entry of `services` to its processes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.services import discovery, generic, known, mooncake
from launcher.compiler.services.common import Entry
from launcher.diagnostics import Refusal, choose_from
from launcher.plan import Process
from launcher.recipe.schema import Service

#: Each type, the phase that it starts in, and its processes.
TYPES: dict[str, tuple[str, Callable[[Build, Entry], list[Process]]]] = {
    "etcd": ("infra", discovery.etcd),
    "nats": ("infra", discovery.nats),
    "mooncake-master": ("before_workers", mooncake.master),
    "mooncake-store": ("before_workers", mooncake.store),
    "generic": ("after_frontend", generic.instances),
    # It starts when the deployment is ready, which `rl.trainers` sees to.
    "trainer": ("when_ready", generic.instances),
    "ray": ("before_workers", known.ray),
    **{name: (kind.phase, known.instances) for name, kind in known.KINDS.items()},
}
#: These start first within a phase, in this order. The others start in the recipe's.
_FIRST = ("etcd", "nats", "mooncake-master", "mooncake-store")


def before_workers(b: Build) -> list[Process]:
    """Return the services that start first, and record in `b` what the workers wait for and are told."""
    discovery.prepare_local(b)
    processes = _phase(b, "infra", ())
    b.discovery = tuple(process.name for process in processes if process.role in ("etcd", "nats"))
    processes += _phase(b, "before_workers", processes)
    b.before_workers = tuple(process.name for process in processes)
    return mooncake.await_capacity(b, processes)


def after_frontend(b: Build, early: Sequence[Process], frontend: Sequence[Process]) -> list[Process]:
    return _phase(b, "after_frontend", [*early, *frontend])


def terminal(processes: Sequence[Process]) -> tuple[str, ...]:
    """Return the services whose end is the job's."""
    return tuple(process.name for process in processes if process.kind == "task" and process.role == "service")


def _entries(b: Build) -> list[Entry]:
    declared = [Entry(service, ("services", index)) for index, service in enumerate(b.recipe.services)]
    seen: set[str] = set()
    for entry in declared:
        service = entry.service
        single = service.type in ("etcd", "nats", "mooncake-master") and service.enabled
        for key in {f"name {service.name}", *([f"type {service.type}"] if single else [])}:
            if key in seen:
                raise Refusal(b.source.error("service", entry.path, f"two services have the {key}", "keep one"))
            seen.add(key)
        if service.enabled and service.type not in TYPES:
            message = f"there is no service type {service.type}"
            raise Refusal(b.source.error("service", (*entry.path, "type"), message, choose_from(service.type, TYPES)))
    # An entry named after an implied service takes its place.
    taken = {word for entry in declared for word in (entry.service.name, entry.service.type)}
    implied = [Entry(Service(name, name), ()) for name in discovery.implied(b) if name not in taken]
    enabled = [entry for entry in (*implied, *declared) if entry.service.enabled]
    return sorted(enabled, key=lambda entry: (*_FIRST, entry.service.type).index(entry.service.type))


def _phase(b: Build, phase: str, earlier: Sequence[Process]) -> list[Process]:
    processes: list[Process] = []
    for entry in _entries(b):
        default_phase, compile_entry = TYPES[entry.service.type]
        if (entry.service.start or default_phase) != phase or default_phase == "when_ready":
            continue
        made = compile_entry(b, entry)
        if entry.service.type not in _FIRST:
            # Its place in the list is the only way that a recipe has to say what it needs.
            needs = tuple(process.name for process in (*earlier, *processes))
            made = [replace(process, after=(*needs, *process.after), stage=f"{phase} services") for process in made]
        processes += made
    return processes
