"""Compiles the Plan that a job turns to if another job on its nodes has the usual ports."""

from __future__ import annotations

import re
from dataclasses import replace

from launcher.compiler.assemble import compile_plan
from launcher.compiler.build import Mode
from launcher.compiler.setup.preambles import FLAG_PROBE
from launcher.diagnostics import Refusal, has_errors
from launcher.plan import Plan
from launcher.recipe.cluster import Site
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Source

_PORT_IN_TEXT = re.compile(r"(?i)(?::|port[ =]{1,4})([0-9]{4,5})\b")


def with_other_ports(plan: Plan, recipe: Recipe, source: Source, site: Site, mode: Mode) -> Plan:
    """Return `plan` with its second Plan, unless it has its nodes to itself or its ports cannot move."""
    is_exclusive = all({"--exclusive", "--exclusive="} & set(part.options) for part in plan.components)
    if is_exclusive or plan.local or plan.port_window or not plan.ports:
        return plan
    try:
        other, build = compile_plan(recipe, source, site, replace(mode, other_ports=True))
    except Refusal:
        return plan
    moved = {port.number for port in plan.ports} - {port.number for port in other.ports if port.pinned}
    if has_errors(build.diagnostics.found) or moved & _ports_written_in(other):
        return plan
    probes = (process for process in plan.processes if process.name.startswith(f"{FLAG_PROBE}-"))
    return replace(plan, with_other_ports=replace(other, processes=(*other.processes, *probes)))


def _ports_written_in(plan: Plan) -> set[int]:
    """Return the ports that the recipe spells out, as in `curl localhost:8000`. There it would find the other job."""
    lines = [line for process in plan.processes for line in (process.argv, *process.env.items())]
    texts = (" ".join(map(str, line)) for line in (*lines, *plan.env.items()))
    return {int(number) for text in texts for number in _PORT_IN_TEXT.findall(text)}
