"""Checks a worker's ranks against its GPUs and nodes. Engines build their own rules about parallel sizes on these."""

from collections.abc import Iterator

from launcher.diagnostics import Diagnostic, plural
from launcher.engines.base import TP, RoleConfig
from launcher.recipe.document import Path


def ranks_exceed_gpus(role: RoleConfig) -> Iterator[Diagnostic]:
    if not role.ranks_are_known or role.ranks <= role.gpus:
        return
    message = f"each {role.name} worker asks for {plural(role.ranks, 'rank')} ({_product(role)}) but has {_gpus(role)}"
    largest = max(role.rank_factors, key=role.integer)
    fix = f"lower {role.key(largest)}, or give each worker {role.ranks} GPUs with {_gpus_key(role)}"
    if explained := role.explain_extra_ranks():
        largest, reason, other_fix = explained
        message, fix = f"{message}: {reason}", f"{other_fix}, or {fix}" if other_fix else fix
    yield role.source.error("ranks-exceed-gpus", role.path(largest), message, fix)


def idle_gpus(role: RoleConfig) -> Iterator[Diagnostic]:
    if not role.ranks_are_known or role.ranks >= role.gpus:
        return
    idle = plural((role.gpus - role.ranks) * len(role.workers), "GPU")
    product = _product(role)
    message = f"each {role.name} worker has {_gpus(role)} but uses {role.ranks} ({product}), which leaves {idle} idle"
    if reason := role.explain_idle_gpus():
        message += f": {reason}"
    fix = f"set {_gpus_key(role)} to {role.ranks}"
    if role.gpus % (role.ranks // role.tp) == 0:
        fix = f"raise {role.key(TP)} to {role.gpus // (role.ranks // role.tp)}, or {fix}"
    written = [name for name in role.rank_factors if name in role]
    yield role.source.warning("idle-gpus", role.path(*written) if written else _gpus_path(role), message, fix)


def ranks_fill_nodes(role: RoleConfig, needs_every_gpu: bool = False) -> Iterator[Diagnostic]:
    """For an engine that starts the same number of ranks on each node of a worker."""
    if not role.ranks_are_known or role.nodes == 1 or role.ranks > role.gpus:
        return
    if role.ranks % role.nodes or (needs_every_gpu and role.ranks < role.gpus):
        message = f"the {plural(role.ranks, 'rank')} of each {role.name} worker ({_product(role)}) do not fill its "
        message += f"{role.nodes} nodes evenly"
        fix = f"raise {role.key(TP)} to use all {role.gpus} GPUs, or lower {_gpus_key(role)}"
        yield role.source.error("parallelism", role.path(*role.rank_factors), message, fix)


def decode_context(role: RoleConfig) -> Iterator[Diagnostic]:
    """For an engine that has decode context parallelism."""
    if role.ranks_are_known:
        yield from must_divide_tp(role, "decode-context-parallel-size")


def must_divide_tp(role: RoleConfig, name: str, when: str = "") -> Iterator[Diagnostic]:
    if role.tp % role.integer(name):
        message = f"{when}{role.show(name)} must divide {role.key(TP)} {role.tp} in {role.name}: "
        message += "it splits the tensor-parallel ranks into equal groups"
        sizes = [str(size) for size in range(1, min(role.tp, 1024) + 1) if role.tp % size == 0]
        fix = f"set {role.key(name)} to one of: {', '.join(sizes)}"
        yield role.source.error("parallelism", role.path(name), message, fix)


def _product(role: RoleConfig) -> str:
    sizes = " x ".join(role.show(name) for name in role.rank_factors if role.integer(name) > 1)
    return sizes or (role.show(TP) if TP in role else f"{role.key(TP)} is not set, so it is 1")


def _gpus_key(role: RoleConfig) -> str:
    return f"resources.gpus_per_{role.name}" if role.facts.recipe.schema == 1 else f"roles.{role.name}.gpus"


def _gpus_path(role: RoleConfig) -> Path:
    return ("roles", role.name, "gpus" if role.spec.gpus else "workers")


def _gpus(role: RoleConfig) -> str:
    """Say where the worker's GPU count comes from, since the recipe often only implies it."""
    spec, count = role.spec, plural(role.gpus, "GPU")
    if spec.gpus:
        return f"{count} ({_gpus_key(role)}{'' if spec.gpus == role.gpus else ', rounded up to whole nodes'})"
    if not isinstance(spec.nodes, int):
        return count
    nodes, workers = (role.source.spell(("roles", role.name, key)) for key in ("nodes", "workers"))
    return f"{count} ({nodes} {spec.nodes} x {role.facts.gpus_per_node} GPUs / {workers} {spec.workers})"
