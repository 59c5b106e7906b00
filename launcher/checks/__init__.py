"""Checks: one small function for each rule, from a topology to diagnostics.

The rules here hold for every engine, and a new one is one entry below. An engine lists its own in its `Engine`.
"""

from collections.abc import Callable, Iterable, Iterator

from launcher.checks import (
    answers,
    assertions,
    benchmark,
    capacity,
    faults,
    flags,
    ignored_keys,
    labels,
    memory,
    network,
    parallelism,
    slurm,
    transfer,
    variables,
)
from launcher.checks.flags.catalogue import release_of, shipped_release
from launcher.checks.flags.records import FlagRecords, with_flag_probes
from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, errors_in
from launcher.engines.base import RoleConfig, RoleRule
from launcher.plan import Pinned, Plan
from launcher.recipe.cluster import Site
from launcher.recipe.model_files import Model, ModelFiles
from launcher.values import replace

#: Rules about one role's ranks and GPUs.
LAYOUT_RULES: tuple[RoleRule, ...] = (parallelism.ranks_exceed_gpus, parallelism.idle_gpus)
#: Other rules about one role.
ROLE_RULES: tuple[RoleRule, ...] = (
    slurm.visible_gpus,
    flags.memory_fraction,
    flags.sizes,
    transfer.mode,
    network.transfer_devices,
    network.store_devices,
    network.ucx_devices,
    variables.overridden,
    variables.store_addresses,
    network.loopback,
    network.gloo_interface,
    network.nccl_over_nvlink,
    network.ucx_transports,
    benchmark.request_lengths,
)
#: Rules about one role, given the catalogue of its engine's flags.
FLAG_RULES = (flags.unknown_release, flags.flags, flags.spelt_twice)
#: Rules about one role, given the model's files if they can be read.
MODEL_RULES = (memory.weights, memory.attention_heads)
#: Rules about the roles together.
JOB_RULES: tuple[Callable[[Build], Iterable[Diagnostic]], ...] = (
    slurm.idle_nodes,
    slurm.absent_roles,
    slurm.segment,
    slurm.nvlink_domain,
    transfer.roles_agree,
    network.roles_agree,
    transfer.store_users,
    transfer.service_sizes,
    network.service_devices,
    variables.values,
    variables.missing_secrets,
    benchmark.unread_keys,
    benchmark.implausible_values,
    flags.router_flags,
    slurm.time_limit,
    slurm.unquoted_time,
    benchmark.sessions_find_caches,
    slurm.gpu_requests,
    slurm.srun_options,
    labels.names,
    labels.comments,
)
#: Rules that need the Plan.
PLAN_RULES: tuple[Callable[[Build, Plan], Iterable[Diagnostic]], ...] = (
    memory.budget,
    slurm.benchmark_fits,
    network.fixed_ports,
    network.port_numbers,
    variables.secret_names,
    ignored_keys.recipe_keys,
    ignored_keys.cluster_keys,
)


class Checker:
    """Runs the rules. It remembers the models and the recorded flags that it has read, for the next topology."""

    def __init__(self, site: Site) -> None:
        self._models, self._records = ModelFiles(site), FlagRecords(site)

    def with_estimates(self, build: Build, plan: Plan) -> Plan:
        """Add the host memory that depends on the model's files, which the compiler does not read."""
        model = self.model(build)
        estimates = [
            Pinned(slot.node, pin.bytes * role.local_ranks, worker.name, pin.use, estimated=True)
            for role in build.roles.values()
            if model and role.engine.estimated_memory
            for pin in role.engine.estimated_memory(role, model)
            for worker in role.workers
            for slot in worker.slots
        ]
        sized = {(pin.owner, pin.use) for pin in estimates}
        known = (pin for pin in plan.host_memory if not (pin.is_unknown and (pin.owner, pin.use) in sized))
        return replace(plan, host_memory=(*known, *estimates)) if estimates else plan

    def with_flag_probes(self, build: Build, plan: Plan) -> Plan:
        """Add the steps that remember an image's flags. Only the records on disk tell whether any is needed."""
        return with_flag_probes(build, plan, self._records)

    def check(self, build: Build, plan: Plan) -> list[Diagnostic]:
        found = [
            *self.check_roles(build),
            *(diagnostic for rule in JOB_RULES for diagnostic in rule(build)),
            *(diagnostic for rule in PLAN_RULES for diagnostic in rule(build, plan)),
        ]
        for role in build.roles.values():
            if image := self._image(build, role):
                # The catalogue of the image's flags has said more of the same mistake.
                lines = {d.line for d in found if d.code in answers.FLAG_CODES and d.severity != "note"}
                found += (d for d in answers.refused_command(image, plan) if d.line not in lines)
        # The pools of a worker that cannot start say nothing more.
        return found if errors_in(found) else [*found, *capacity.pools(build, plan, self.model(build))]

    def check_roles(self, build: Build) -> Iterator[Diagnostic]:
        """Run the rules that hold even if the job as a whole cannot be compiled."""
        for role in build.roles.values():
            yield from check_layout(role)
            for rule in (*role.engine.role_rules, *ROLE_RULES):
                yield from rule(role)
            yield from self._check_flags(build, role)
            for model_rule in (*MODEL_RULES, *role.engine.model_rules):
                yield from model_rule(role, self.model(build))

    def _check_flags(self, build: Build, role: RoleConfig) -> Iterator[Diagnostic]:
        source = role.engine.flag_source
        record = self._records.get(build, role, source) if source else None
        if source:
            release = release_of(role, source, record)
            for rule in FLAG_RULES:
                yield from rule(role, release)
        yield from assertions.broken(role, shipped_release(role, source, record) if source else None)
        if image := self._image(build, role):
            yield from faults.known_faults(image, build.roles, self.model(build))
            yield from answers.broken_dynamo(image)

    def _image(self, build: Build, role: RoleConfig) -> faults.Image | None:
        source, records = role.engine.flag_source, self._records
        if not source:
            return None
        return faults.Image(role, source, records.get(build, role, source), records.seen(build, role, source))

    def model(self, build: Build) -> Model | None:
        return self._models.get(build.model_source) if isinstance(build.model_source, str) else None


def check_layout(role: RoleConfig) -> Iterator[Diagnostic]:
    for rule in (*LAYOUT_RULES, *role.engine.layout_rules):
        yield from rule(role)
