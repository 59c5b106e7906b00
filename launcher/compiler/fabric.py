"""Adds to a Plan what it needs of the nodes and their fabric."""

from __future__ import annotations

from launcher.compiler.build import Build
from launcher.plan import Plan


def with_fabric(b: Build, plan: Plan) -> Plan:
    return plan
