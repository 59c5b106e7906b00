"""A service that the recipe spells out: any command, on any of the job's nodes."""

from __future__ import annotations

from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.services.common import Entry, instances_of, step, written_probes
from launcher.diagnostics import Refusal
from launcher.plan import Process, Text

_FIRST_PORT = 9200


def instances(b: Build, entry: Entry) -> list[Process]:
    service = entry.service
    if not service.command:
        raise Refusal(b.source.error("service", entry.path, f"{service.name} has no command", "add command: [...]"))
    asks_for_port = any("{port}" in text for text in (*service.command, *service.args, *service.env.values()))
    processes = []
    for instance in instances_of(b, entry, "head"):
        port: Text | None = None
        if asks_for_port:
            port = b.ports.take(instance.node, entry.probed_port or _FIRST_PORT, instance.name, "service")
            instance = replace(instance, values={**instance.values, "port": port})
        elif entry.probed_port:
            port = b.pin(instance.node, entry.probed_port, instance.name, "service", (*entry.path, "readiness"))
        env = dict(b.discovery_env) if service.inherit_discovery_env else {}
        if instance.gpus:
            env[b.site.cluster.visible_devices_env] = instance.values["worker_gpus"]
        probes = written_probes(b, entry, instance.node, port)
        processes.append(step(b, entry, instance, command=(), env=env, probes=probes))
    return processes
