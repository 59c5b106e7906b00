"""A service that the recipe spells out: any command, on any of the job's nodes."""

from __future__ import annotations

from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.services.common import ServiceEntry, Services, instances_of, step, written_probes
from launcher.diagnostics import Refusal
from launcher.holes import Text, cat
from launcher.steps import Shell, Step, logs_dir, program

_FIRST_PORT = 9200


def instances(build: Build, entry: ServiceEntry, earlier: Services, default_place: str = "head") -> Services:
    service = entry.service
    if not service.command:
        message = f"the service {service.name} has no command"
        raise Refusal(build.source.error("service", entry.path, message, "add command: [...]"))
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
        raise Refusal(build.source.error("service", where, message, "write source: {git: URL, rev: COMMIT}"))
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
