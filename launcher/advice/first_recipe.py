"""Writes a first recipe for a model: the smallest SGLang workers that hold it, shapes to tune, and a store."""

import math
import os
import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from launcher.advice.cache_settings import store_service, store_transport
from launcher.checks import Checker
from launcher.compiler.build import Mode
from launcher.diagnostics import plural, refusal
from launcher.engines.interface import SEGMENT
from launcher.engines.sglang import ENGINE
from launcher.engines.sglang.capacity import host_setting, memory_fraction
from launcher.engines.sglang.config import HICACHE, STORE_BACKEND, TRANSFER_BACKEND, SglangConfig
from launcher.hardware import RACK_NODES, SIZED_GPUS, hardware_of
from launcher.pipeline import Topology, plan_one
from launcher.recipe.cluster import Site
from launcher.recipe.document import wrap
from launcher.recipe.load import load_document
from launcher.recipe.model_files import Model, ModelFiles
from launcher.recipe.source import Source
from launcher.sizes import TIB, format_size
from launcher.sizing.capacity import Capacity

_SIZES = (1, 2, 4, 8, 16, 32, 64)
#: A worker fits if its weights take no more than this share of its memory, and its pool holds so many tokens.
_FULLEST, _FEWEST_TOKENS = 0.85, 65_536
#: The caches get this share of a node's memory. A node that is not known is taken to have so much.
_HOST_SHARE, _USUAL_NODE = 0.75, TIB
#: With write_through, a host pool is of use only from the first of these times the GPU's. More than the second is left.
_LEAST_RATIO, _MOST_RATIO = 1.5, 3
_NVLINK = {"NCCL_MNNVL_ENABLE": "1", "NCCL_CUMEM_ENABLE": "1"}
_COMMENTS = {
    "roles": "`args` are SGLang's own flags. For a larger worker, raise `gpus` and the parallel sizes together.",
    "benchmark": "To serve until you cancel the job, launch with --serve-only.",
    "tune": "The shapes among which pdctl tune finds the best split. pdctl launch runs `roles` as they are.",
    "override_store": "Commands take this variant, unless given FILE:base. To tune it, remove its `tune: null`.",
}


class FirstRecipe(NamedTuple):
    text: str
    #: What was chosen, and what is left to the user.
    remarks: list[str]


class _Shape(NamedTuple):
    """A worker that the checks accept, and the topology of one prefill and one decode worker like it."""

    name: str
    block: dict[str, Any]
    topology: Topology


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


class RecipeDrafter:
    def __init__(self, model: str, image: str, gpu_type: str | None, site: Site) -> None:
        stem = re.sub(r"[^a-z0-9.]+", "-", os.path.basename(model.removeprefix("hf:").rstrip("/")).lower())
        self._start = {
            "name": f"{stem[:50].strip('-.') or 'model'}-1p1d",
            "model": {"path": model, "container": image},
            **({"resources": {"gpu_type": gpu_type}} if gpu_type else {}),
            "engine": ENGINE.name,
            "frontend": {"type": "sglang-router", "enable_multiple_frontends": False},
        }
        self._site, self._checker, self._model = site, Checker(site), ModelFiles(site).get(site.model(model))
        self._hardware = hardware_of(gpu_type or (site.cluster.default_gpu_type or "").lower())

    def draft(self, with_store: bool) -> FirstRecipe:
        """Raises Refusal."""
        model = self._model
        if not (model and model.bytes and self._hardware.gpu_memory):
            why = "the model's config.json is not here, or does not give its size"
            fix = "make the model's folder or Hugging Face reachable from here"
            if not self._hardware.gpu_memory:
                why, fix = "the GPU's size is not known", f"give --gpu, as one of {', '.join(SIZED_GPUS)}"
            if with_store:
                raise refusal("gpu-memory", f"a store cannot be sized, because {why}", fix)
            benchmark = {"type": "sa-bench", "isl": 1024, "osl": 128, "concurrencies": [1, 8]}
            recipe = self._recipe({"gpus": 1, "args": {"tp-size": 1}}) | {"benchmark": benchmark}
            return FirstRecipe(_text(recipe), [f"Each worker has one GPU, which may be too few: {why}; {fix}."])
        shapes = [shape for gpus in _SIZES for shape in self._shapes(model, gpus)]
        if not shapes:
            message = f"the model's {format_size(model.bytes)} of weights fit in no worker of up to {_SIZES[-1]} GPUs"
            raise refusal("gpu-memory", message, "use a quantized checkpoint, or write a recipe with pp-size")
        first = shapes[0]
        isl = min(8192, (model.shape.context or 16384) // 2)
        benchmark = {"type": "sa-bench", "isl": isl, "osl": isl // 8, "concurrencies": "auto"}
        recipe = self._recipe(first.block) | {"benchmark": benchmark | {"limits": {"ttft": "2s", "tpot": "25ms"}}}
        recipe["tune"] = self._tune(shapes)
        remarks = [
            f"Each worker has {plural(first.block['gpus'], 'GPU')} ({first.name}), the fewest that leave room for KV."
        ]
        remarks += (f"  {own}" for own in first.topology.capacities)
        if "auto_map" in model.config:
            remarks.append(
                "The model comes with code. If SGLang needs it and you trust it, add trust-remote-code: true."
            )
        if with_store:
            recipe = {"schema": recipe.pop("schema"), "base": recipe, "override_store": self._store(first, model)}
        return FirstRecipe(_text(recipe), remarks)

    def _recipe(self, block: dict[str, Any]) -> dict[str, Any]:
        role = {"workers": 1, **block, "args": block["args"] | {TRANSFER_BACKEND: "mooncake"}}
        return {"schema": 2, **self._start, "roles": {"prefill": role, "decode": role}}

    def _shapes(self, model: Model, gpus: int) -> Iterator[_Shape]:
        """Yield the layouts on so many GPUs that fit, the likeliest first."""
        shape, tp = model.shape, {"tp-size": gpus}
        layouts: dict[str, list[dict[str, Any]]] = {}
        if gpus > 1 and shape.experts and not shape.experts % gpus:
            tp |= {"ep-size": gpus}
            # Tensor parallelism would copy a token's KV to several ranks. Releases spell DP attention in two ways.
            if shape.latent or shape.kv_heads < gpus:
                ways = {"dp-size": gpus, "enable-dp-attention": True}, {"attn-dp-size": gpus}
                layouts["dep"] = [tp | way | {"enable-dp-lm-head": True} for way in ways]
        layouts["tep" if "ep-size" in tp else "tp"] = [tp]
        spans_rack = self._hardware.has_nvlink_racks and gpus > (self._hardware.gpus_per_node or gpus)
        for name, spellings in layouts.items():
            for args in spellings:
                block = {"gpus": gpus, **({"env": _NVLINK} if spans_rack else {}), "args": args}
                loaded = load_document(Source("recipe.yaml", "", wrap(self._recipe(block))))
                topology = plan_one(loaded, self._site, Mode(only_checks=True), checker=self._checker)
                if all(d.severity == "note" for d in topology.diagnostics if d.code in _OF_A_SHAPE) and _fits(
                    topology, model
                ):
                    yield _Shape(f"{name}{gpus}", block, topology)
                    break

    def _tune(self, shapes: list[_Shape]) -> dict[str, Any]:
        """Prefill is seldom better for being larger. Decode is, since its batch grows with its free memory."""
        first, rack = shapes[0].block, RACK_NODES * (self._hardware.gpus_per_node or 0)
        gpus = min(8 * first["gpus"], rack if rack >= 2 * first["gpus"] else 8 * first["gpus"])

        def among(times: int) -> dict[str, Any]:
            chosen = (one for one in shapes if one.block["gpus"] <= min(times * first["gpus"], gpus - first["gpus"]))
            # A shape is laid over its role, so it must take back what it does not have.
            return {one.name: one.block | {"args": dict.fromkeys(first["args"]) | one.block["args"]} for one in chosen}

        return {"gpus": gpus, "prefill": among(2), "decode": among(4)}

    def _store(self, shape: _Shape, model: Model) -> dict[str, Any]:
        """Return a variant in which HiCache has most of prefill's host memory, and the store most of decode's."""
        role, own = shape.topology.build.roles["prefill"], shape.topology.capacities[0]
        assert isinstance(role, SglangConfig)
        room = _HOST_SHARE * (role.facts.host_memory or _USUAL_NODE)
        pool = own.gpu * own.token_bytes.gpu if isinstance(own, Capacity) else _static(role, model) - own.weights
        ratio = math.floor(10 * min(room / role.ranks_on_a_node / pool, _MOST_RATIO)) / 10
        size = (
            host_setting(role, model, own, int(ratio * own.gpu))
            if isinstance(own, Capacity)
            else ("hicache-ratio", ratio)
        )
        policy = "write_through" if ratio >= _LEAST_RATIO else "write_back"
        args = {HICACHE: True, size[0]: size[1], "hicache-write-policy": policy, STORE_BACKEND: "mooncake"}
        scale, transport = min((model.shape.context or 65536) // 16, 4096), store_transport(role)
        sessions = {"shared": scale, "first": 4 * scale, "turn": [scale // 8, scale // 2], "turns": [4, 16]}
        sessions |= {"output": scale // 16, "think": "10s"}
        held = own.caches * own.gpu // (7 * scale) if isinstance(own, Capacity) else 64
        # These lie on both sides of what the GPUs alone hold.
        levels = [(1 << max(held, 2).bit_length() - 1) * factor // 2 for factor in (1, 2, 4)]
        return {
            "roles": {"prefill": {"env": transport | {SEGMENT: "1gb"}, "args": args}},
            # Decode keeps some of its nodes' memory for itself.
            "services": [{"name": "mooncake-master", "type": "mooncake-master"}, store_service(transport, 0.8 * room)],
            "benchmark": dict.fromkeys(("isl", "osl", "limits"))
            | {"type": "sessions", "sessions": sessions, "concurrencies": levels},
            "tune": None,
        }


#: The codes of what can be wrong with a worker's flags and size.
_OF_A_SHAPE = ("parallelism", "gpu-memory", "kv-capacity", "unknown-flag", "removed-flag", "ranks-exceed-gpus")


def _static(role: SglangConfig, model: Model) -> float:
    return (role.facts.hardware.gpu_memory or 0) * memory_fraction(role, model.shape)


def _fits(topology: Topology, model: Model) -> bool:
    tokens = min(model.shape.context or _FEWEST_TOKENS, _FEWEST_TOKENS)
    roles = topology.build.roles.values() if topology.plan else ()
    return bool(roles) and all(
        isinstance(role, SglangConfig)
        and own.weights <= _FULLEST * _static(role, model)
        and (not isinstance(own, Capacity) or own.gpu >= tokens)
        for role, own in zip(roles, topology.capacities, strict=True)
    )


def _text(recipe: dict[str, Any]) -> str:
    return "# One prefill worker and one decode worker of SGLang, behind SGLang's router.\n" + _sections(recipe)


def _sections(recipe: dict[str, Any]) -> str:
    parts = []
    for key, value in recipe.items():
        comment = f"\n# {_COMMENTS[key]}\n" if key in _COMMENTS else ""
        flow = False if key in ("schema", "name", "engine", "model", "roles") else None
        dumped = yaml.dump(
            {key: value}, None, _Dumper, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=116
        )
        parts.append(comment + ("base:\n" + textwrap.indent(_sections(value), "  ") if key == "base" else dumped))
    return "".join(parts)
