"""Nodes and GPUs: idle nodes, GPUs given twice, Slurm's segments, and the bounds of an NVLink domain."""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, plural
from launcher.engines.base import RoleConfig
from launcher.recipe.flags import flag_name


def idle_nodes(build: Build) -> Iterator[Diagnostic]:
    layout = build.layout
    idle = len(layout.engine_nodes) - len(layout.nodes_of(*build.roles))
    if idle <= 0 or not build.roles:
        return

    def spare(role: str) -> int:
        asked = build.roles[role].spec.nodes
        return asked - len(layout.nodes_of(role)) if isinstance(asked, int) else 0

    role = max(build.roles, key=spare)
    config, path, used = build.roles[role], ("roles", role, "nodes"), len(layout.nodes_of(role))
    message = (
        f"{idle} of the job's {layout.nodes} nodes would be idle: {plural(len(config.workers), f'{role} worker')} of "
        f"{plural(config.gpus, 'GPU')} need only {used}, "
        f"but {build.source.spell(path)} is {build.roles[role].spec.nodes}"
    )
    spread = ", or set resources.spread_workers: true" if len(config.workers) > used else ", or add workers"
    yield build.source.warning("idle-nodes", path, message, f"set {build.source.spell(path)} to {used}{spread}")


def absent_roles(build: Build) -> Iterator[Diagnostic]:
    for name, role in build.recipe.roles.items():
        keys = [key for key in ("args", "env", "extra_args") if getattr(role, key)]
        if name not in build.roles and keys:
            path = ("roles", name, keys[0])
            message = f"{build.source.spell(path)} has no effect, because roles.{name}.workers is 0"
            fix = f"set roles.{name}.workers to 1 or more, or remove roles.{name}"
            yield build.source.warning("settings-for-absent-role", path, message, fix)


def visible_gpus(role: RoleConfig) -> Iterator[Diagnostic]:
    """pdctl gives each worker its GPUs. A recipe that also chooses them can take another worker's, or too few."""
    if role.engine.is_simulated:
        return
    name, own = role.build.site.cluster.visible_devices_env, len(role.worker.slots[0].gpus)
    fix = f"remove {name}, since pdctl gives each worker its own GPUs"
    if chosen := role.env.get(name):
        count = len({gpu for gpu in chosen.value.split(",") if gpu.strip()})
        if own < role.build.layout.gpus_per_node:
            message = (
                f"{name} is {chosen.value} for every {role.name} worker, "
                "but workers that share a node need different GPUs"
            )
            shared = sum(worker.leader == role.worker.leader for worker in role.workers) > 1
            report = role.source.error if shared else role.source.warning
            yield report("gpu-overlap", chosen.path, message, fix)
        elif count < role.local_ranks:
            message = (
                f"{name} is {chosen.value!r}, which is {plural(count, 'GPU')}, "
                f"but each {role.name} worker has {role.local_ranks} ranks on a node"
            )
            yield role.source.error("ranks-exceed-gpus", chosen.path, message, fix)


def segment(build: Build) -> Iterator[Diagnostic]:
    key = next((key for key in build.recipe.sbatch_directives if flag_name(key) == "segment"), None)
    text = build.recipe.sbatch_directives[key] if key else build.site.cluster.default_sbatch_directives.get("segment")
    if text is None or text.lower() == "false" or build.mode.local:
        return
    path = ("sbatch_directives", key or "segment")
    name = f"{'sbatch_directives' if key else 'the cluster file'}'s segment {text}".replace("s's ", "s.")
    size = int(text) if text.isdecimal() and len(text) < 9 else 0
    rack = build.site.cluster.rack_nodes
    widest = max((role.nodes for role in build.roles.values()), default=1)
    sizes = [n for n in range(1, rack + 1) if all(nodes % n == 0 for nodes in build.layout.components)]
    fix = f"set segment to {sizes[-1]}, or remove segment to let pdctl choose"
    if not size:
        yield build.source.error("segment", path, f"{name} is not a number of nodes", fix)
    elif uneven := [nodes for nodes in build.layout.components if nodes % size]:
        message = f"{name} does not divide the job's {plural(uneven[0], 'node')}, so sbatch refuses the job"
        yield build.source.error("segment", path, message, fix)
    elif build.hardware.has_nvlink_racks and size > rack:
        message = (
            f"{name} is more than the {rack} nodes of an NVLink domain, so Slurm refuses the job or ignores the racks"
        )
        yield build.source.error("segment", path, message, fix)
    elif build.hardware.has_nvlink_racks and widest <= rack:
        # Segments may land in different racks.
        split = [w for w in build.layout.workers if w.leader // size != w.slots[-1].node // size]
        if split and len(build.layout.components) == 1:
            message = f"{name} lets Slurm put the {len(split[0].slots)} nodes of {split[0].name} in different racks"
            # A segment of 1 is how a site with one rack turns segments off.
            yield (build.source.note if size == 1 else build.source.warning)("segment", path, message, fix)


def nvlink_domain(build: Build) -> Iterator[Diagnostic]:
    nodes, rack = len(build.layout.nodes_of(*build.roles)), build.site.cluster.rack_nodes
    if not build.hardware.has_nvlink_racks or nodes <= rack:
        return
    for role in build.roles.values():
        if role.nodes > rack:
            message = f"each {role.name} worker spans {role.nodes} nodes, but an NVLink domain has only {rack}"
            fix = f"split each {role.name} worker into {ceil(role.nodes / rack)} or more smaller workers"
            yield build.source.warning("nvlink-domain", ("roles", role.name, "nodes"), message, fix)
    forced = next((role.env["MC_FORCE_MNNVL"] for role in build.roles.values() if "MC_FORCE_MNNVL" in role.env), None)
    if forced and "decode" in build.roles and any(role.kv_transport == "nvlink" for role in build.roles.values()):
        message = (
            f"MC_FORCE_MNNVL sends the KV cache over NVLink, which reaches only {rack} nodes, "
            f"but the workers are on {nodes}"
        )
        fix = f"remove MC_FORCE_MNNVL and SGLANG_MOONCAKE_CUSTOM_MEM_POOL to use RDMA, or use at most {rack} nodes"
        yield build.source.error("nvlink-domain", forced.path, message, fix)
