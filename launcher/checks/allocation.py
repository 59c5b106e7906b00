"""Nodes and GPUs: idle nodes, GPUs given twice, Slurm's segments, and the bounds of an NVLink domain."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import ceil

from launcher.compiler.build import Build
from launcher.compiler.engine_setup import Setup
from launcher.compiler.flags import flag_name
from launcher.diagnostics import Diagnostic, plural

#: The trays of one NVL72 rack.
DOMAIN = 18
_RACKS = ("gb200", "gb300")


def idle_nodes(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    layout = b.layout
    idle = len(layout.engine_nodes) - len(layout.nodes_of(*roles))
    if idle <= 0 or not roles:
        return

    def spare(role: str) -> int:
        asked = b.role(role).nodes
        return asked - len(layout.nodes_of(role)) if isinstance(asked, int) else 0

    role = max(roles, key=spare)
    s, path, used = roles[role], ("roles", role, "nodes"), len(layout.nodes_of(role))
    message = (
        f"{idle} of the job's {layout.nodes} nodes would be idle: {plural(len(s.workers), f'{role} worker')} of "
        f"{plural(s.gpus, 'GPU')} need only {used}, and {b.source.spell(path)} is {b.role(role).nodes}"
    )
    spread = ", or set resources.spread_workers: true" if len(s.workers) > used else ", or add workers"
    yield b.source.warning("idle-nodes", path, message, f"set {b.source.spell(path)} to {used}{spread}")


def absent_roles(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    for name, role in b.recipe.roles.items():
        keys = [key for key in ("args", "env", "extra_args") if getattr(role, key)]
        if name not in roles and keys:
            path = ("roles", name, keys[0])
            message = f"{b.source.spell(path)} reaches no process: roles.{name}.workers is 0"
            yield b.source.warning(
                "settings-for-absent-role", path, message, f"give {name} workers, or remove the role"
            )


def visible_gpus(s: Setup) -> Iterator[Diagnostic]:
    """The launcher gives each worker its GPUs. A recipe that chooses too takes another worker's, or too few."""
    if s.engine == "mocker":
        return
    name, own = s.b.site.cluster.visible_devices_env, len(s.worker.slots[0].gpus)
    fix = "remove it; pdctl gives each worker its own GPUs"
    if chosen := s.env.get(name):
        count = len({gpu for gpu in chosen.value.split(",") if gpu.strip()})
        if own < s.b.layout.gpus_per_node:
            message = (
                f"{name} is {chosen.value} for every {s.role} worker, and workers that share a node need their own"
            )
            shared = sum(worker.leader == s.worker.leader for worker in s.workers) > 1
            say = s.source.error if shared else s.source.warning
            yield say("gpu-overlap", chosen.path, message, fix)
        elif count < s.local_ranks:
            message = f"{name} shows {plural(count, 'GPU')} to the {s.local_ranks} ranks that {s.role} has on a node"
            yield s.source.error("ranks-exceed-gpus", chosen.path, message, fix)
    last = s.integer("base-gpu-id", 0) + (s.local_ranks - 1) * s.integer("gpu-id-step")
    if s.engine == "sglang" and last >= own:
        path = s.path("base-gpu-id", "gpu-id-step")
        message = f"{path[-1]} puts a {s.role} rank on GPU {last}, and the worker sees only its own, 0 to {own - 1}"
        yield s.source.error("gpu-overlap", path, message, fix)


def segment(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    key = next((key for key in b.recipe.sbatch_directives if flag_name(key) == "segment"), None)
    text = b.recipe.sbatch_directives[key] if key else b.site.cluster.default_sbatch_directives.get("segment")
    if text is None or text.lower() == "false" or b.mode.local:
        return
    path = ("sbatch_directives", key or "segment")
    name = f"{'sbatch_directives' if key else 'the cluster file'}'s segment {text}".replace("s's ", "s.")
    size = int(text) if text.isdecimal() and len(text) < 9 else 0
    widest = max((s.nodes for s in roles.values()), default=1)
    sizes = [n for n in range(1, DOMAIN + 1) if all(nodes % n == 0 for nodes in b.layout.components)]
    fix = f"set segment to {sizes[-1]}, or remove it and pdctl chooses"
    if not size:
        yield b.source.error("segment", path, f"{name} is not a number of nodes", fix)
    elif uneven := [nodes for nodes in b.layout.components if nodes % size]:
        message = f"{name} does not divide the job's {plural(uneven[0], 'node')}, so sbatch refuses the job"
        yield b.source.error("segment", path, message, fix)
    elif b.gpu_type in _RACKS and size > DOMAIN:
        message = f"{name} is more than the {DOMAIN} nodes of an NVLink domain: Slurm refuses it, or ignores the racks"
        yield b.source.error("segment", path, message, fix)
    elif b.gpu_type in _RACKS and widest <= DOMAIN:
        # Segments may land in different racks.
        split = [w for w in b.layout.workers if w.leader // size != w.slots[-1].node // size]
        if split and len(b.layout.components) == 1:
            message = f"{name} lets Slurm put the {len(split[0].slots)} nodes of {split[0].name} in different racks"
            # A segment of 1 is how a site with one rack turns segments off.
            yield (b.source.note if size == 1 else b.source.warning)("segment", path, message, fix)


def nvlink_domain(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    nodes = len(b.layout.nodes_of(*roles))
    if b.gpu_type not in _RACKS or nodes <= DOMAIN:
        return
    for s in roles.values():
        if s.nodes > DOMAIN:
            message = f"a {s.role} worker spans {s.nodes} nodes, and an NVLink domain has {DOMAIN}"
            fix = f"use {ceil(s.nodes / DOMAIN)} or more smaller workers"
            yield b.source.warning("nvlink-domain", ("roles", s.role, "nodes"), message, fix)
    forced = next((s.env["MC_FORCE_MNNVL"] for s in roles.values() if "MC_FORCE_MNNVL" in s.env), None)
    if (
        forced
        and "decode" in roles
        and roles["decode"].get("disaggregation-transfer-backend", "mooncake") == "mooncake"
    ):
        message = (
            f"MC_FORCE_MNNVL sends the KV cache over NVLink, which reaches {DOMAIN} nodes, and the workers have {nodes}"
        )
        fix = f"remove MC_FORCE_MNNVL and SGLANG_MOONCAKE_CUSTOM_MEM_POOL to use RDMA, or keep to {DOMAIN} nodes"
        yield b.source.error("nvlink-domain", forced.path, message, fix)
