"""Whether the benchmark fits in the KV pools, and its sessions in the caches. A pool is an estimate, so these warn."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
from launcher.engines.base import TP, RoleConfig
from launcher.plan import Plan
from launcher.recipe.model_files import Model

if TYPE_CHECKING:
    from launcher.sizing.capacity import Capacity
    from launcher.sizing.forecast import Forecaster
    from launcher.sizing.outlook import Outlook

#: Some of a point's requests are always on their way to decode, so it is too large only at this many times its room.
_CROWDED = 2


def known_capacities(build: Build, model: Model | None) -> dict[str, Capacity]:
    if not model:
        return {}
    from launcher.sizing.capacity import Capacity

    found = (role.engine.capacity(role, model) for role in build.roles.values() if role.engine.capacity)
    return {own.role: own for own in found if isinstance(own, Capacity)}


def forecaster_for(build: Build, plan: Plan, model: Model | None, is_quick: bool) -> Forecaster | None:
    """Return one if the benchmark sends sessions to caches of known sizes. With `is_quick`, no large trace is read."""
    role, is_run = build.reader, plan.benchmark.type == build.recipe.benchmark.type and not plan.rehearsal
    if not (role and model and build.workload.has_sessions and role.caches_prefixes and is_run):
        return None
    own = known_capacities(build, model).get(role.name)
    traffic = build.workload.session_traffic(role.facts.container, is_quick) if own and own.gpu else None
    if not (own and traffic):
        return None
    from launcher.compiler.cache_system import forecaster_of

    return forecaster_of(build, plan, own, model.shape, traffic)


def outlook_for(build: Build, plan: Plan, model: Model | None) -> Outlook | None:
    """Return what the deployment is expected to carry, if it has a forecaster."""
    if not (forecaster := forecaster_for(build, plan, model, is_quick=False)):
        return None
    from launcher.sizing.outlook import outlook_of

    own = known_capacities(build, model).get("decode") or known_capacities(build, model).get("agg")
    tokens = len(build.roles[own.role].workers) * own.caches * own.gpu if own and own.gpu else math.inf
    return outlook_of(forecaster.system, forecaster.traffic, forecaster.speeds, tokens)


def pools(build: Build, plan: Plan, model: Model | None, is_quick: bool = True) -> Iterator[Diagnostic]:
    """Without `is_quick`, it also reads a large trace."""
    if not (capacities := known_capacities(build, model)):
        return
    forecaster = None if build.mode.is_sizing else forecaster_for(build, plan, model, is_quick)
    for name, own in capacities.items():
        role = build.roles[name]
        lengths = forecaster.traffic.longest if forecaster else role.facts.traffic[:2]
        if found := _too_small(role, own, *lengths, is_of_sessions=bool(forecaster)) or _too_crowded(role, own):
            yield found
    if forecaster:
        yield from _past_the_cliff(build, forecaster)


def _more_room(role: RoleConfig) -> str:
    if "max-total-tokens" in role:
        return f"raise or remove {role.key('max-total-tokens')}"
    return f"raise {role.key(role.memory_fraction_flag)}, or give each worker more GPUs; pdctl size shows the sums"


def _too_small(role: RoleConfig, own: Capacity, prompt: int, answer: int, is_of_sessions: bool) -> Diagnostic | None:
    where = role.path("max-total-tokens", role.memory_fraction_flag, TP)
    if not own.gpu_at_most:
        message = f"the weights leave {role.name} no room for a KV cache"
        return role.source.warning("kv-capacity", where, message, _more_room(role))
    # A limit that the recipe wrote is held against fixed lengths already.
    is_checked = not is_of_sessions and 0 < role.tokens("max-total-tokens") < role.context_needed(prompt, answer)
    if role.context_needed(prompt, answer) > own.gpu_at_most and not is_checked:
        message = f"a request has up to {prompt + answer:,} tokens, and the KV pool of {role.name} about {own.gpu:,}"
        return role.source.warning("kv-capacity", where, message, _more_room(role))
    return None


def _too_crowded(role: RoleConfig, own: Capacity) -> Diagnostic | None:
    isl, osl, concurrency = role.facts.traffic
    most, likely = (
        len(role.workers) * own.caches * (pool // (isl + osl // 2 or 1)) for pool in (own.gpu_at_most, own.gpu)
    )
    if role.name == "prefill" or not 0 < _CROWDED * most < concurrency:
        return None
    message = (
        f"the KV pools of {role.name} hold about {likely:,} requests, so at concurrency {concurrency:,} most only wait"
    )
    fix = f"lower the concurrency, or {_more_room(role)}"
    return role.source.warning("kv-capacity", ("benchmark", "concurrencies"), message, fix)


def _past_the_cliff(build: Build, forecaster: Forecaster) -> Iterator[Diagnostic]:
    past = []
    for level in sorted(set(build.workload.levels), reverse=True):
        if not (hits := forecaster.surely_collapses(level)):
            break
        past.append((level, hits))
    if past:
        level, hits = past[-1]
        message = (
            f"{'from' if past[1:] else 'at'} concurrency {level:,} the sessions outgrow the caches: at best "
            f"{hits.total:.0%} of the prompts will come from a cache, and not {hits.unlimited:.0%}"
        )
        fix = "pdctl size says how many sessions fit, and which sizes would carry these"
        yield build.source.warning("lost-prefixes", ("benchmark", "concurrencies"), message, fix)
