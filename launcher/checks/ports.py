"""Ports that a recipe fixes in ways that the compiler passes through: variables, endpoints and addresses."""

from __future__ import annotations

import re
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
from launcher.plan import Plan, Process
from launcher.recipe.document import Path

_VARIABLES = (
    "DYN_SYSTEM_PORT",
    "VLLM_NIXL_SIDE_CHANNEL_PORT",
    "DYN_VLLM_KV_EVENT_PORT",
    "VLLM_MOONCAKE_BOOTSTRAP_PORT",
)
#: Flags that hold a port which the worker's first node listens on.
_FLAGS = {
    "kv-events-config": r"tcp://\*:(\d{1,5})\b",
    "dist-init-addr": r":(\d{1,5})$",
    "master-port": r"^(\d{1,5})$",
    "grpc-port": r"^(\d{1,5})$",
}
_PORT_FLAGS = ("port", "disaggregation-bootstrap-port")


def fixed_ports(b: Build, plan: Plan) -> Iterator[Diagnostic]:
    roles = {worker.role for worker in plan.workers}
    written = {name for role in roles for name in (*b.role(role).env, *b.flags(role).keys)} | set(b.recipe.environment)
    if written.isdisjoint((*_VARIABLES, *_FLAGS)):
        return
    holders = {
        (0 if plan.local else claim.node, claim.number + n): claim.owner
        for claim in plan.ports
        if claim.pinned or not plan.port_window
        for n in range(claim.count)
    }
    reported = set()
    for process in plan.processes:
        for number, path in _fixed(b, process) if process.role in roles and process.worker else ():
            holder = holders.setdefault((0 if plan.local else process.node, number), process.name)
            if holder != process.name and path not in reported:
                reported.add(path)
                place = f"port {number} on node {process.node}"
                message = f"{process.name} and {holder} both need {place}, set by {b.source.spell(path)}"
                yield b.source.error("port-clash", path, message, "remove it; pdctl gives each process its own port")


def port_numbers(b: Build, plan: Plan) -> Iterator[Diagnostic]:
    for role in dict.fromkeys(worker.role for worker in plan.workers):
        flags = b.flags(role)
        for name in _PORT_FLAGS:
            number = flags.integer(name, default=1024)
            if not 1024 <= number <= 65535:
                message = f"{flags.keys[name]} in {role} is {number}, and a job can listen only on 1024 to 65535"
                yield b.source.error("bad-flag-value", flags.path(name), message, "remove it; pdctl chooses a port")


def _fixed(b: Build, process: Process) -> Iterator[tuple[int, Path]]:
    """Yield the recipe's own ports that really reach the process."""
    role, flags = b.role(process.role), b.flags(process.role)
    for name in _VARIABLES:
        shared = name in b.recipe.environment
        value = b.recipe.environment[name] if shared else role.env.get(name, "")
        if re.fullmatch(r"[1-9][0-9]{0,4}", value) and process.env.get(name) == value:
            yield int(value), ("environment", name) if shared else ("roles", process.role, "env", name)
    for name, pattern in _FLAGS.items() if process.name == process.worker else ():
        found = re.search(pattern, str(flags.get(name, "")))
        if found and any(found[0] in word for word in process.argv if isinstance(word, str)):
            yield int(found[1]), flags.path(name)
