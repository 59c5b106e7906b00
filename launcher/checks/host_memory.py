"""Checks that the host memory that a node's processes pin fits on the node."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.compiler.services.mooncake import SEGMENT
from launcher.diagnostics import Diagnostic
from launcher.plan import Pinned, Plan
from launcher.recipe.document import Path
from launcher.sizes import GB, GIB, MIB, format_size, parse_size

#: SGLang refuses a pool that would leave less than this free.
_RESERVE = 10 * GIB


def budget(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    totals: Counter[int] = Counter()
    for pin in plan.host_memory:
        totals[pin.node] += pin.bytes
    limit, named = _limit(build, plan)
    room = limit - _RESERVE if limit else build.hardware.usual_host_memory
    reported = set()
    for node, total in totals.most_common():
        if limit and total <= room:
            return
        pins = [pin for pin in plan.host_memory if pin.node == node]
        path, reason, advice = _largest(build, pins, total - room)
        if path in reported:
            continue
        reported.add(path)
        uses: Counter[str] = Counter()
        for pin in pins:
            uses[pin.use] += pin.bytes
        parts = " + ".join(f"{use} {format_size(size)}" for use, size in uses.most_common() if size * 200 > total)
        pinned = f"node {node} pins {format_size(total)} of host memory ({parts})"
        if limit:
            certain = sum(pin.bytes for pin in pins if not pin.estimated)
            report = build.source.error if certain > limit else build.source.warning
            yield report("host-memory", path, f"{pinned} but has {format_size(limit)}{named}: {reason}", advice)
        elif total > room:
            message = f"{pinned}, which is more than such a node usually has: {reason}"
            fix = f"{advice}, or set host_memory in the cluster file"
            yield build.source.warning("host-memory", path, message, fix)
        elif total > _RESERVE and not plan.local:
            message = f"{pinned}, and pdctl does not know how much the node has"
            yield build.source.note("host-memory", path, message, "set host_memory in the cluster file")
            return


def _limit(build: Build, plan: Plan) -> tuple[int | None, str]:
    """Slurm holds a job to its `--mem`, whatever the node has."""
    text = (build.site.cluster.default_sbatch_directives | build.recipe.sbatch_directives).get("mem", "0")
    asked = (parse_size(text) or 0) * (MIB if text.isdecimal() else 1)
    if asked and asked < (plan.host_memory_limit or asked + 1) and not plan.local:
        return asked, f" (sbatch_directives.mem {text})"
    return plan.host_memory_limit, ""


def _largest(build: Build, pins: list[Pinned], excess: int) -> tuple[Path, str, str]:
    """Return the path of the setting that pins the most on a node, why it pins so much, and the fix."""
    owners = {pin.owner for pin in pins}
    candidates: list[tuple[int, Path, str, str, str]] = []
    for role in build.roles.values():
        ranks = role.local_ranks * sum(worker.name in owners for worker in role.workers)
        for pin in role.pins:
            key, value, path = pin.setting
            reason = f"{key} is {pin.rule}, and {ranks} {role.name} ranks share the node"
            candidates.append((pin.bytes * ranks, path, key, str(value), reason))
    for name, role in build.roles.items():
        workers = {worker.name for worker in role.workers}
        if own_pins := [held for held in pins if held.estimated and held.owner in workers]:
            key = role.key("hicache-size" if "hicache-size" in role else "hicache-ratio")
            reason = f"{own_pins[0].use} on the {name} ranks is estimated, and {key} sets its size"
            candidates.append((sum(held.bytes for held in own_pins), role.path(key), key, str(role.get(key)), reason))
    for index, service in enumerate(build.recipe.services):
        own = [p.bytes for p in pins if p.use == "store segment" and re.match(rf"{re.escape(service.name)}\b", p.owner)]
        if own:
            reason = f"each of the {len(own)} {service.name} processes on the node mounts {SEGMENT}"
            candidates.append((sum(own), ("services", index, "env", SEGMENT), SEGMENT, f"{own[0] // GIB}gb", reason))
    if not candidates:
        return ("services",), "the Mooncake stores hold that memory", f"lower {SEGMENT} in the store services"
    size, path, key, value, reason = max(candidates, key=lambda candidate: candidate[0])
    number = re.fullmatch(r"([0-9.]{1,20}) *([A-Za-z]*)", value)
    share = (size - excess) / max(size, 1)
    if number and parse_size(number[1]) and (fits := int(float(number[1]) * share)) > 0 and size > GB:
        return path, reason, f"set {key} to {fits}{number[2]} or less"
    return path, reason, f"lower {key} and the node's other caches"
