"""Checks the ports that a recipe sets in variables, endpoints and addresses, which the compiler does not look into."""

from __future__ import annotations

import re
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig
from launcher.plan import Plan, Process
from launcher.recipe.document import Path


def fixed_ports(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    roles = build.roles
    if not any(role.first(*role.address_flags) or role.env.keys() & _variables(role) for role in roles.values()):
        return
    holders = {
        (0 if plan.local else claim.node, claim.number + n): claim.owner
        for claim in plan.ports
        if claim.pinned or not plan.port_window
        for n in range(claim.count)
    }
    reported = set()
    for process in plan.processes:
        for number, path in _fixed(build, process) if process.role in roles and process.worker else ():
            holder = holders.setdefault((0 if plan.local else process.node, number), process.name)
            if holder != process.name and path not in reported:
                reported.add(path)
                place = f"port {number} on node {process.node}"
                message = f"{process.name} and {holder} both need {place}, set by {build.source.spell(path)}"
                fix = f"remove {path[-1]}, since pdctl gives each process its own port"
                yield build.source.error("port-clash", path, message, fix)


def port_numbers(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    for role in build.roles.values():
        for name in role.port_flags:
            number = role.integer(name, default=1024)
            if not 1024 <= number <= 65535:
                message = (
                    f"{role.key(name)} in {role.name} is {number}, but a job can listen only on ports 1024 to 65535"
                )
                fix = f"remove {role.key(name)} to let pdctl choose a port"
                yield build.source.error("bad-flag-value", role.path(name), message, fix)


def _fixed(build: Build, process: Process) -> Iterator[tuple[int, Path]]:
    """Yield the recipe's own ports that really reach the process."""
    role = build.roles[process.role]
    for name, value, path in filter(None, map(role.env.get, _variables(role))):
        if re.fullmatch(r"[1-9][0-9]{0,4}", value) and process.env.get(name) == value:
            yield int(value), path
    for name, pattern in role.address_flags.items() if process.name == process.worker else ():
        found = re.search(pattern, str(role.get(name)))
        if found and any(found[0] in word for word in process.argv if isinstance(word, str)):
            yield int(found[1]), role.path(name)


def _variables(role: RoleConfig) -> tuple[str, ...]:
    return ("DYN_SYSTEM_PORT", *role.port_variables)
