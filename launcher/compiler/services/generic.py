"""Services that are a command: the recipe's own, and those of srtctl's types that pdctl knows the command of."""

from msgspec import Struct, structs

from launcher.compiler.build import Build
from launcher.compiler.services.common import ServiceEntry, Services, instances_of, step, written_probes
from launcher.holes import Text, address, cat
from launcher.recipe.flags import Flags, flags_in
from launcher.recipe.schema import HttpProbe, LogProbe, Readiness
from launcher.steps import Shell, Step, logs_dir, program
from launcher.values import replace

_FIRST_PORT = 9200


def instances(build: Build, entry: ServiceEntry, earlier: Services, default_place: str = "head") -> Services:
    service = entry.service
    if not service.command:
        message = f"the service {service.name} has no command"
        raise build.source.refused("service", entry.path, message, "add command: [...]")
    asks_for_port = any("{port}" in text for text in (*service.command, *service.args, *service.env.values()))
    processes = []
    for instance in instances_of(build, entry, earlier, default_place):
        port: Text | None = None
        if asks_for_port:
            port = build.ports.take(instance.node, entry.probed_port or _FIRST_PORT, instance.name, "service")
            instance = replace(instance, values={**instance.values, "port": port})
        elif entry.probed_port:
            port = build.pin(instance.node, entry.probed_port, instance.name, "service", (*entry.path, "readiness"))
        env = dict(earlier.discovery_env) if service.inherit_discovery_env else {}
        if instance.gpus:
            env[build.site.cluster.visible_devices_env] = instance.values["worker_gpus"]
        probes = written_probes(build, entry, instance.node, port)
        processes.append(step(build, entry, instance, command=(), env=env, probes=probes))
    if service.source or service.build_command:
        processes = _from_source(build, entry, processes)
    return Services(tuple(processes))


def _from_source(build: Build, entry: ServiceEntry, processes: list[Step]) -> list[Step]:
    """Fetch the service's repository on the host, build it in its image, and run the service in that folder."""
    service, first = entry.service, processes[0]
    source, where = service.source, (*entry.path, "source")
    revision = source.get("sha") or source.get("rev")
    if not (source.get("git") and revision) or source.keys() - {"git", "rev", "sha", "path"}:
        message = f"the source of the service {service.name} must have git and rev, and may also have sha and path"
        raise build.source.refused("service", where, message, "write source: {git: URL, rev: COMMIT}")
    folder = f"/services/{service.name}"
    enter = Shell("source", 'cd "$PDCTL_SOURCE"')
    place = {"PDCTL_SOURCE": cat(logs_dir(first.container), folder, "/", str(source.get("path") or ""))}
    argv = (*program("checkout"), f"--git={source['git']}", f"--rev={revision}", cat("--into=", logs_dir(None), folder))
    log, seconds = f"service_{service.name}_build.out", service.build_timeout_seconds
    tasks = [Step(f"{service.name}.fetch", "build", first.stage, first.node, argv, log, "task", timeout=seconds)]
    entered = [replace(p, env={**p.env, **place}, shell=(enter, *p.shell)) for p in processes]
    if command := service.build_command:
        words = ("bash", "-c", command) if isinstance(command, str) else tuple(command)
        making = replace(tasks[0], name=f"{service.name}.build", argv=words, after=(tasks[0].name,), srun=first.srun)
        tasks.append(replace(making, env=entered[0].env, shell=entered[0].shell, container=first.container))
    return [
        *(replace(task, critical=first.critical) for task in tasks),
        *(replace(p, after=(tasks[-1].name,)) for p in entered),
    ]


def _with_defaults(entry: ServiceEntry, command: list[str], ready: Readiness | None, is_needed: bool) -> ServiceEntry:
    """Return a service with what its type implies, where the recipe does not say otherwise."""
    own = entry.service
    critical = is_needed if own.critical is None else own.critical
    filled = structs.replace(own, command=own.command or command, readiness=own.readiness or ready, critical=critical)
    return replace(entry, service=filled)


class Kind(Struct, frozen=True):
    phase: str
    place: str
    #: The command and the port that it takes by default. With no command, the recipe must give one.
    command: tuple[str, ...] = ()
    port: int = 0
    #: Whether the workers need it. A service that they do not need only monitors, and needs its own image.
    needed: bool = False


KINDS = {
    "gms": Kind("before_workers", "workers", needed=True),
    "dcgm-exporter": Kind("after_frontend", "compute", ("dcgm-exporter", "--address", ":{port}"), 9401),
    "node-exporter": Kind("after_frontend", "compute", ("node_exporter", "--web.listen-address=:{port}"), 9101),
    "process-exporter": Kind("after_frontend", "all"),
    "otel-collector": Kind("after_frontend", "head"),
}
_RAY_PORT = 6379
#: Recipes dial these, which are srtctl's. LMCache's own lie among the ports that workers and routers get.
_LMCACHE_PORT, _LMCACHE_HTTP_PORT = 8750, 8751


def known_instances(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    service, kind = entry.service, KINDS[entry.service.type]
    if not service.command and not (kind.command and (kind.needed or service.container)):
        message = f"pdctl has no {'image' if kind.command else 'command'} for the {service.type} service {service.name}"
        fix = f"give {service.name} a {'container' if kind.command else 'command'}, or set enabled: false"
        if kind.needed:
            raise build.source.refused("service", entry.path, message, fix)
        build.diagnostics.warning("not-implemented", entry.path, message + ", so the job runs without it", fix)
        return Services()
    port = _port(build, entry, kind.port)
    command = [word.replace("{port}", str(port)) for word in kind.command]
    ready = None if service.command else Readiness(port=port, timeout_seconds=build.startup_seconds)
    return instances(build, _with_defaults(entry, command, ready, kind.needed), earlier, kind.place)


def lmcache(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    """LMCache's server, which each worker finds on its own node. Its port is open before its memory is pinned."""
    service, port = entry.service, _lmcache_port(build, entry)
    http = _port_in_args(entry, "http-port") or _LMCACHE_HTTP_PORT
    command = ["lmcache", "server", "--host", build.listen, "--port", str(port)]
    command += ["--http-host", build.listen, "--http-port", str(http)]
    ready = Readiness(http=HttpProbe(http, "/healthcheck"), timeout_seconds=build.startup_seconds)
    entry, is_ours = _with_defaults(entry, command, None if service.command else ready, True), not service.command
    made = instances(build, entry, earlier, "workers")
    for process in made.processes if is_ours and entry.probed_port != port else ():
        if process.role == "service":
            build.pin(process.node, port, process.name, "LMCache", entry.path)
    return made


def lmcache_port(build: Build) -> int:
    """Return the port on which workers find the job's LMCache server."""
    for index, service in enumerate(build.recipe.services):
        if service.enabled and service.type == "lmcache-server":
            return _lmcache_port(build, ServiceEntry(service, ("services", index)))
    return _LMCACHE_PORT


def _lmcache_port(build: Build, entry: ServiceEntry) -> int:
    return _port_in_args(entry, "port") or _port(build, entry, _LMCACHE_PORT)


def _port_in_args(entry: ServiceEntry, name: str) -> int:
    flags = flags_in([*entry.service.command, *entry.service.args], entry.path)
    number = Flags({}, entry.path, flags).integer(name, default=0)
    return number if 0 < number < 65536 else 0


def ray(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    """A Ray cluster: its head on the first of the service's nodes, and the others join once that is up."""
    service, port = entry.service, _port(build, entry, _RAY_PORT)
    start = ["ray", "start", "--block", "--node-ip-address={node_ip}"]
    start += [f"--num-gpus={service.options['num_gpus']}"] if "num_gpus" in service.options else []
    leads = ["--head", f"--port={port}", f"--dashboard-port={service.options.get('dashboard_port', 8265)}"]
    ready = Readiness(log=LogProbe("Ray runtime started"), timeout_seconds=build.startup_seconds)
    made = instances(build, _with_defaults(entry, start, ready, True), earlier, "workers")
    if entry.service.command:
        return made
    head, *members = (process for process in made.processes if process.role == "service")
    build.pin(head.node, port, head.name, "Ray", entry.path)
    joins = cat("--address=", address(head.node, str(port)))
    processes = (
        *(process for process in made.processes if process.role != "service"),
        replace(head, argv=(*head.argv, *leads)),
        *(replace(member, argv=(*member.argv, joins), after=(head.name,)) for member in members),
    )
    return Services(processes)


def _port(build: Build, entry: ServiceEntry, default: int) -> int:
    written = str(entry.service.options.get("port", default))
    if not (written.isdecimal() and len(written) < 6 and int(written) < 65536):
        where = (*entry.path, "options", "port")
        message = f"options.port is {written!r}, which is not a port number"
        raise build.source.refused("bad-value", where, message, "write a number up to 65535")
    return int(written)
