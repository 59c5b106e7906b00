"""From the nodes' surveys to Facts: the values that fill a Plan's holes. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from launcher.plan import Plan
from launcher.runtime.cause import Cause, Failure

FACTS_VERSION = 1

LOOPBACK = {"host": "localhost", "ip": "127.0.0.1", "interface": "lo"}


@dataclass(frozen=True)
class Facts:
    """For each of the Plan's nodes, and for the job, the value of each kind of Ref."""

    nodes: Sequence[Mapping[str, str]]
    job: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()


def facts_from(plan: Plan, surveys: Sequence[Mapping[str, Any]]) -> Facts:
    """Raises Failure if the job cannot run on these nodes."""
    nodes, warnings = [], []
    for survey in surveys:
        interface = _interface(survey, plan.interface)
        nodes.append({"host": survey["node"], "ip": survey["addresses"][interface], "interface": interface})
        if plan.interface and interface != plan.interface:
            warnings.append(f"{survey['node']} has no address on {plan.interface}, so it uses {interface}")
    return Facts(nodes, warnings=warnings)


def _interface(survey: Mapping[str, Any], wanted: str) -> str:
    """The one asked for, else the one that the node's name resolves to, else that of its default route, else any."""
    usable = {name: ip for name, ip in survey["addresses"].items() if name == wanted or not ip.startswith("127.")}
    named = [name for name, ip in usable.items() if ip in survey["resolves_to"]]
    for name in (wanted, *named, survey["default_route"], *usable):
        if name in usable:
            return str(name)
    message = f"{survey['node']} has no IPv4 address but loopback"
    raise Failure(Cause("no_address", message, "exclude the node, or set network_interface", node=survey["node"]))
