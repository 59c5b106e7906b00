"""InferenceX's formats. Here is what each topology declares in its master config, and the entries that hold that."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, refusal
from launcher.engines.base import RoleConfig
from launcher.plan import Plan
from launcher.recipe import yamlfile
from launcher.sizes import GB, MIB
from launcher.values import Value

FIXED, AGENTIC = "fixed-seq-len", "agentic-coding"
#: What a worker's block means by a key that it leaves out.
POOL_DEFAULTS = {"num-worker": 1, "tp": 1, "ep": 1, "dp-attn": False, "pp": 1, "dcp-size": 1, "pcp-size": 1}
#: InferenceX counts no more of a node's memory than this.
_MOST_DRAM = 2_861_022 * MIB
SIZE_FIX = "give the cache a size in GB if the engine takes one for this model, or else write the value by hand"
_RECIPE_ROOTS = ("srt-slurm-recipes", "recipes")


class Given(Value):
    """Values from the command line, for what a recipe does not say or names only by a site's alias."""

    key: str | None = None
    model: str | None = None
    model_prefix: str | None = None
    image: str | None = None
    runner: str | None = None
    #: The path of InferenceX's `runners.yaml`.
    runners: str | None = None
    scenario: str | None = None
    concurrencies: Sequence[int] = ()
    #: `srt-recipe`, or the earlier `config-file`.
    link: str = "srt-recipe"


class Dram(Value):
    """The bytes pinned for one prefill worker on a node, those that InferenceX counts there, and its GPUs there."""

    pinned: int
    available: int
    gpus: int
    gpus_per_node: int

    def declared_gb(self, utilization: float) -> int:
        return int(self.available * utilization * self.gpus / self.gpus_per_node / GB)

    @property
    def utilization(self) -> float | None:
        """The smallest value of two decimals that covers what is pinned, or None if 1 does not."""
        return next((n / 100 for n in range(1, 101) if self.declared_gb(n / 100) * GB >= self.pinned), None)

    def __str__(self) -> str:
        return (
            f"{self.pinned / GB:,.0f} GB pinned {'on a node' if self.gpus == self.gpus_per_node else 'for one worker'}"
        )


class Declared(Value):
    """One topology in InferenceX's terms: the keys of its entry, of its scenario and of its row."""

    key: str
    file: str
    variant: str | None
    entry: Mapping[str, Any]
    scenario: str
    lengths: Mapping[str, int]
    row: Mapping[str, Any]
    #: By role: `prefill` and `decode`, or `agg`.
    pools: Mapping[str, Mapping[str, Any]]
    #: `hicache` or another, if KV is offloaded to host memory; and then how much, if that is known.
    offload: str | None
    dram: Dram | None
    diagnostics: Sequence[Diagnostic] = field(default=())


def declare(build: Build, plan: Plan, given: Given) -> Declared:
    recipe, roles, diagnostics = build.recipe, build.roles, []
    if not roles:
        raise refusal("inferencex", "the recipe has no workers to declare", "add roles", build.source.file, 1)
    first, is_disaggregated = next(iter(roles.values())), "agg" not in roles
    lengths = {key: getattr(recipe.benchmark, key) or _number(build, key.upper()) for key in ("isl", "osl")}
    scenario = given.scenario or (FIXED if all(lengths.values()) else AGENTIC)
    if scenario == FIXED and not all(lengths.values()):
        message = f"the scenario {FIXED} needs input and output lengths"
        fix = "add benchmark.isl and benchmark.osl"
        diagnostics.append(build.source.error("inferencex", ("benchmark",), message, fix))
    model = given.model or recipe.identity.model.repo or _model(build)
    prefix = given.model_prefix or _prefix(model)
    cluster = build.site.cluster.cluster or f"{build.gpu_type}-nv"
    runner = given.runner or (f"cluster:{cluster}" if scenario == AGENTIC else build.gpu_type)
    engine = first.engine.published_name or first.engine.name
    framework = f"dynamo-{engine}" if recipe.frontend.type == "dynamo" else engine + "-disagg" * is_disaggregated
    entry: dict[str, Any] = {
        "image": given.image or recipe.identity.container.image or recipe.model.container,
        "model": model,
        "model-prefix": prefix,
        "runner": runner,
        "precision": recipe.model.precision,
        "framework": framework,
        "multinode": True,
        "disagg": is_disaggregated,
    }
    origin = recipe.dynamo.source
    version = (origin.sha or origin.rev or origin.wheel or origin.pypi) if recipe.dynamo.install else None
    if recipe.frontend.type == "dynamo" and (version := version or recipe.identity.frameworks.get("dynamo")):
        entry["router"] = {"name": "dynamo-router", "version": version}
    if is_disaggregated:
        entry["kv-p2p-transfer"] = first.transfer_backend
    if recipe.benchmark.is_auto and not given.concurrencies:
        message = "benchmark.concurrencies is auto, and InferenceX needs to know the concurrencies beforehand"
        fix = "run the recipe, then write the concurrencies that pdctl report shows, or pass --concurrencies"
        diagnostics.append(build.source.error("inferencex", ("benchmark", "concurrencies"), message, fix))
    levels = [*given.concurrencies] or build.workload.concurrencies() or _levels(build)
    is_speculative = any(role.speculates for role in roles.values())
    row: dict[str, Any] = {**({"spec-decoding": "mtp"} if is_speculative else {}), "conc-list": levels}
    has_store = any(role.uses_store for role in roles.values())
    offload = "mooncake" if has_store else next(filter(None, (role.kv_offload for role in roles.values())), None)
    dram = _dram(plan, _available(given, runner) or plan.host_memory_limit) if offload else None
    if scenario == AGENTIC:
        to_dram = {"kv-offloading": "dram", "kv-offload-backend": {"name": offload}}
        row |= to_dram if offload else {"kv-offloading": "none"}
        if offload and not dram:
            message = "dram-utilization cannot be derived: the size of the cache, or of the node's memory, is not known"
            fix = f"{SIZE_FIX}, and pass --runners or set host_memory in the cluster file"
            where = first.path("enable-hierarchical-cache")
            diagnostics.append(build.source.warning("inferencex", where, message, fix))
        elif dram and not dram.utilization:
            message = f"{dram} is more than InferenceX allots these workers ({dram.declared_gb(1):,} GB)"
            fix = "make the host cache or the store's segments smaller"
            diagnostics.append(build.source.error("inferencex", first.path("hicache-size"), message, fix))
    pools = {name: _pool(role) for name, role in roles.items()}
    parts = (prefix, recipe.model.precision, build.gpu_type, framework, scenario == AGENTIC and "agentic")
    key = given.key or "-".join(part for part in (*parts, is_speculative and "mtp", has_store and "mooncake") if part)
    lengths = lengths if scenario == FIXED else {}
    source = build.source
    return Declared(key, source.file, source.variant, entry, scenario, lengths, row, pools, offload, dram, diagnostics)


def entries(declared: Sequence[Declared], link: str) -> dict[str, dict[str, Any]]:
    """Return the master config's entries. Topologies that agree on an entry's own keys are rows of one."""
    groups: dict[str, list[Declared]] = {}
    for one in declared:
        groups.setdefault(json.dumps([one.key, one.entry]), []).append(one)
    result, taken = {}, Counter[str]()
    for group in groups.values():
        key = group[0].key
        taken[key] += 1
        folder = os.path.commonpath([os.path.dirname(recipe_path(one.file)) for one in group]) or "."
        scenarios: dict[str, list[dict[str, Any]]] = {}
        for one in group:
            utilization = one.dram.utilization if one.dram and one.scenario == AGENTIC else None
            head = {**one.lengths, **({"dram-utilization": utilization} if utilization else {})}
            blocks = scenarios.setdefault(one.scenario, [])
            wanted = {**head, "search-space": 0}
            block = next((block for block in blocks if {**block, "search-space": 0} == wanted), None)
            if block is None:
                blocks.append(block := {**head, "search-space": []})
            block["search-space"].append(_row(one, link, folder))
        place = {"srt-recipe-dir": folder} if link == "srt-recipe" else {}
        result[key if taken[key] == 1 else f"{key}-{taken[key]}"] = {**group[0].entry, **place, "scenarios": scenarios}
    return result


def recipe_path(file: str) -> str:
    """Return a recipe's path under the folder in which InferenceX keeps them, or its name if it is not in one."""
    parts = os.path.abspath(file).split(os.sep)
    root = next((root for root in _RECIPE_ROOTS if root in parts[:-1]), None)
    return "/".join(parts[len(parts) - parts[::-1].index(root) :]) if root else parts[-1]


def _row(one: Declared, link: str, folder: str) -> dict[str, Any]:
    selector = f":{one.variant}" if one.variant else ""
    pools = {role: dict(pool) for role, pool in one.pools.items()}
    if link == "srt-recipe":
        named = {"worker" if role == "agg" else role: pool for role, pool in pools.items()}
        return {**one.row, "srt-recipe": os.path.relpath(recipe_path(one.file), folder) + selector, **named}
    # Before there was a `worker` block, an aggregated job was all prefill.
    if "agg" in pools:
        pools = {"prefill": pools["agg"], "decode": {**pools["agg"], "num-worker": 0}}
    pools["prefill"]["additional-settings"] = [f"CONFIG_FILE=recipes/{recipe_path(one.file)}{selector}"]
    return {**one.row, **pools}


def _pool(role: RoleConfig) -> dict[str, Any]:
    """InferenceX counts a pool's GPUs as num-worker x tp x pp x pcp-size, so its `tp` is not always the engine's."""
    tp, replicas, ep, pcp, is_split = role.shape
    if not role.ranks_are_known:
        tp = max(role.gpus // (role.pp * pcp), 1)
    optional = {"pp": role.pp, "dcp-size": role.integer("decode-context-parallel-size"), "pcp-size": pcp}
    above_one = {k: v for k, v in optional.items() if v > 1}
    return {"num-worker": len(role.workers) * replicas, "tp": tp, "ep": ep, "dp-attn": is_split} | above_one


def _dram(plan: Plan, available: int | None) -> Dram | None:
    """InferenceX goes by one prefill worker's share of a node. The node's stores are shared out among its workers."""
    names, found = {worker.name for worker in plan.workers}, []
    for worker in (worker for worker in plan.workers if worker.role != "decode"):
        slot = worker.slots[0]
        here = [item for item in plan.host_memory if item.node == slot.node and item.owner not in names - {worker.name}]
        if not available or any(item.is_unknown for item in here):
            return None
        gpus = sum(len(other.gpus) for peer in plan.workers for other in peer.slots if other.node == slot.node)
        pinned = sum(item.bytes * (1 if item.owner == worker.name else len(slot.gpus) / gpus) for item in here)
        found.append(Dram(round(pinned), min(available, _MOST_DRAM), len(slot.gpus), plan.gpus_per_node))
    return max((dram for dram in found if dram.pinned), key=lambda dram: dram.pinned / dram.gpus, default=None)


def _available(given: Given, runner: str) -> int | None:
    if not given.runners:
        return None
    root, name = yamlfile.read(given.runners).root, runner.removeprefix("cluster:")
    for section in ("clusters", "hardware"):
        hosts = root.get(section) if isinstance(root, dict) else None
        for label in (runner, name, f"cluster:{name}", f"{name}-nv", f"cluster:{name}-nv"):
            host = hosts.get(label) if isinstance(hosts, dict) else None
            if isinstance(host, dict) and isinstance(size := host.get("available-cpu-dram-mib"), int):
                return size * MIB
    message = f"the runners file has no available-cpu-dram-mib for {runner}"
    raise refusal("inferencex", message, "name one of the file's clusters with --runner", given.runners, 1)


def _model(build: Build) -> str:
    path = build.recipe.model.path
    return path.removeprefix("hf:") if path.startswith("hf:") else build.served_name


def _prefix(model: str) -> str:
    """InferenceX's short names: dsr1, dsv4, gptoss, qwen3.5, kimik2.5."""
    name = re.sub(r"^deepseek-?", "ds", model.rpartition("/")[2].lower())
    short = re.match(r"gpt-oss|[a-z]+-?[a-z]?[0-9]+(\.[0-9]+)?", name)
    return (short[0] if short else name).replace("-", "")


def _number(build: Build, variable: str) -> int:
    text = build.recipe.benchmark.env.get(variable, "")
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _levels(build: Build) -> list[int]:
    env = build.recipe.benchmark.env
    written = env.get("CONC_LIST") or env.get("CONC") or str(build.recipe.benchmark.concurrency or "")
    return [int(word) for word in re.findall(r"[0-9]{1,9}", written)]
