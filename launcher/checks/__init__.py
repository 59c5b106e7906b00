"""Checks: one small function per rule, from a compiled topology to diagnostics. A new rule is one entry here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from launcher.checks import (
    allocation,
    benchmark,
    devices,
    engine_flags,
    flag_values,
    gpu_memory,
    host_memory,
    labels,
    parallelism,
    ports,
    slurm,
    store,
    transfer,
    trtllm,
    unhonoured,
    variables,
)
from launcher.checks.catalogue import TITLES, image_of, release_of
from launcher.checks.evidence import Evidence
from launcher.compiler.build import Build
from launcher.compiler.engine_setup import Setup, setups_of
from launcher.diagnostics import Diagnostic
from launcher.plan import Plan

Rule = Callable[[Build, Plan], Iterable[Diagnostic]]

#: Rules about one role's ranks and GPUs.
LAYOUT_RULES: tuple[Callable[[Setup], Iterable[Diagnostic]], ...] = (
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
#: Rules about one role's engine.
ROLE_RULES: tuple[Callable[[Setup], Iterable[Diagnostic]], ...] = (
    *LAYOUT_RULES,
    parallelism.requests_per_rank,
    allocation.visible_gpus,
    flag_values.memory_fraction,
    flag_values.sizes,
    flag_values.served_name,
    flag_values.false_is_not_off,
    flag_values.speculation_without_algorithm,
    flag_values.exclusive_switches,
    flag_values.launcher_flags,
    trtllm.keys,
    trtllm.transceiver,
    transfer.mode,
    transfer.connector_role,
    store.cache_tiers,
    store.host_cache_without_reuse,
    store.hicache_sizes,
    store.segment_size,
    store.store_settings_ignored,
    devices.transfer_devices,
    devices.store_devices,
    devices.ucx_devices,
    variables.overridden,
    variables.store_addresses,
    benchmark.request_lengths,
    benchmark.token_budgets,
    benchmark.generation_lengths,
)
#: Rules about one role, given the catalogue of its engine's flags.
FLAG_RULES = (engine_flags.unknown_release, engine_flags.flags, engine_flags.spelt_twice)
#: Rules about one role, given the model's files if they are at hand.
MODEL_RULES = (gpu_memory.weights, gpu_memory.model_shape, gpu_memory.hicache_ratio)
#: Rules about the roles together.
JOB_RULES: tuple[Callable[[Build, Mapping[str, Setup]], Iterable[Diagnostic]], ...] = (
    allocation.idle_nodes,
    allocation.absent_roles,
    allocation.segment,
    allocation.nvlink_domain,
    transfer.settings_agree,
    transfer.engines_agree,
    transfer.attention_widths,
    store.store_users,
    store.service_sizes,
    devices.service_devices,
    variables.values,
    benchmark.unread_keys,
    benchmark.implausible_values,
    engine_flags.router_flags,
    slurm.time_limit,
    slurm.unquoted_time,
    slurm.gpu_requests,
    labels.names,
    labels.comments,
)
#: Rules that need the Plan.
RULES: tuple[Rule, ...] = (
    host_memory.budget,
    ports.fixed_ports,
    ports.port_numbers,
    unhonoured.recipe_keys,
    unhonoured.cluster_keys,
)


def check(b: Build, plan: Plan, evidence: Evidence) -> list[Diagnostic]:
    roles = setups_of(b)
    said = [*check_roles(roles, evidence), *(diagnostic for rule in JOB_RULES for diagnostic in rule(b, roles))]
    return said + [diagnostic for rule in RULES for diagnostic in rule(b, plan)]


def check_roles(roles: Mapping[str, Setup], evidence: Evidence) -> Iterator[Diagnostic]:
    """Run the rules that hold even if the job as a whole cannot be compiled."""
    for s in roles.values():
        for rule in ROLE_RULES:
            yield from rule(s)
        if s.engine in TITLES:
            release = release_of(s.b, s.role, evidence.recorded(s.engine, image_of(s.b, s.role)))
            for flag_rule in FLAG_RULES:
                yield from flag_rule(s, release)
        model = evidence.model(s.b.model_source) if isinstance(s.b.model_source, str) else None
        for model_rule in MODEL_RULES:
            yield from model_rule(s, model)
