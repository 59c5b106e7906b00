"""Services: what runs beside the workers. Each type is a function from one entry of `services` to `Services`."""

from collections.abc import Callable, Sequence

from launcher.compiler.build import Build
from launcher.compiler.services import discovery, generic, mooncake
from launcher.compiler.services.common import ServiceEntry, Services
from launcher.diagnostics import choose_from
from launcher.recipe.schema import Service
from launcher.steps import Step
from launcher.values import replace

#: Each type, the phase that it starts in, and its function, which is also given the services that came before.
TYPES: dict[str, tuple[str, Callable[[Build, ServiceEntry, Services], Services]]] = {
    "etcd": ("infra", discovery.etcd),
    "nats": ("infra", discovery.nats),
    "mooncake-master": ("before_workers", mooncake.master),
    "mooncake-store": ("before_workers", mooncake.store),
    "generic": ("after_frontend", generic.instances),
    # It starts when the deployment is ready, and `rl.trainers` makes its processes.
    "trainer": ("when_ready", generic.instances),
    "lmcache-server": ("before_workers", generic.lmcache),
    "ray": ("before_workers", generic.ray),
    **{name: (kind.phase, generic.known_instances) for name, kind in generic.KINDS.items()},
}
#: These start first within a phase, in this order. The others start in the recipe's.
_FIRST = ("etcd", "nats", "mooncake-master", "mooncake-store")


def before_workers(build: Build) -> Services:
    """Return the services that start first. The workers wait for them all."""
    started = Services(discovery_env=discovery.local_env(build))
    for phase in ("infra", "before_workers"):
        started += _phase(build, phase, started)
    return mooncake.await_capacity(started)


def after_frontend(build: Build, early: Services, frontend: Sequence[Step]) -> Services:
    """Return the services that start once the early ones and the routers are ready."""
    return _phase(build, "after_frontend", early + Services(tuple(frontend)))


def terminal(processes: Sequence[Step]) -> tuple[str, ...]:
    """Return the services that end the job when they end."""
    return tuple(process.name for process in processes if process.is_task and process.role == "service")


def _entries(build: Build) -> list[ServiceEntry]:
    declared = [ServiceEntry(service, ("services", index)) for index, service in enumerate(build.recipe.services)]
    seen: set[str] = set()
    for entry in declared:
        service = entry.service
        single = service.type in ("etcd", "nats", "mooncake-master") and service.enabled
        for key in {f"name {service.name}", *([f"type {service.type}"] if single else [])}:
            if key in seen:
                fix = f"remove one of the two services, or change its {key.split()[0]}"
                raise build.source.refused("service", entry.path, f"two services have the {key}", fix)
            seen.add(key)
        if service.enabled and service.type not in TYPES:
            message = f"there is no service type {service.type}"
            raise build.source.refused("service", (*entry.path, "type"), message, choose_from(service.type, TYPES))
    # An entry named after an implied service takes its place.
    taken = {word for entry in declared for word in (entry.service.name, entry.service.type)}
    implied = [ServiceEntry(Service(name, name), ()) for name in discovery.implied(build) if name not in taken]
    enabled = [entry for entry in (*implied, *declared) if entry.service.enabled]
    return sorted(enabled, key=lambda entry: (*_FIRST, entry.service.type).index(entry.service.type))


def _phase(build: Build, phase: str, earlier: Services) -> Services:
    started = Services()
    for entry in _entries(build):
        default_phase, compile_entry = TYPES[entry.service.type]
        if (entry.service.start or default_phase) != phase or default_phase == "when_ready":
            continue
        before = earlier + started
        made = compile_entry(build, entry, before)
        if entry.service.type not in _FIRST:
            # A recipe can say what a service needs only by its place in the list, so it waits for all before it.
            needs = tuple(process.name for process in before.processes)
            waiting = (replace(p, after=(*needs, *p.after), stage=f"{phase} services") for p in made.processes)
            made = replace(made, processes=tuple(waiting))
        started += made
    return started
