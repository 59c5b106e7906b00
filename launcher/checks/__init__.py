"""Checks: one small function per rule, from a compiled topology to diagnostics. A new rule is one entry here."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from launcher.checks import parallelism, unhonoured
from launcher.compiler.build import Build
from launcher.compiler.engine_setup import Setup, setups_of
from launcher.diagnostics import Diagnostic
from launcher.plan import Plan

Rule = Callable[[Build, Plan], Iterable[Diagnostic]]
RoleRule = Callable[[Setup], Iterable[Diagnostic]]

#: Rules about one role's engine.
ROLE_RULES: tuple[RoleRule, ...] = (
    parallelism.ranks_exceed_gpus,
    parallelism.idle_gpus,
    parallelism.ranks_over_nodes,
    parallelism.attention_groups,
    parallelism.dp_attention_switches,
    parallelism.sglang_experts,
    parallelism.trtllm_experts,
    parallelism.pipeline_with_speculation,
    parallelism.prefill_chunks,
)
RULES: tuple[Rule, ...] = (unhonoured.recipe_keys, unhonoured.cluster_keys)


def check(b: Build, plan: Plan) -> list[Diagnostic]:
    said = [diagnostic for setup in setups_of(b).values() for rule in ROLE_RULES for diagnostic in rule(setup)]
    return said + [diagnostic for rule in RULES for diagnostic in rule(b, plan)]
