"""Checks of values that SGLang's parser accepts, but that later crash it or do nothing."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.benchmark import must_hold, request_tokens
from launcher.checks.transfer import only_for
from launcher.diagnostics import Diagnostic, plural
from launcher.engines.sglang.config import DECODE_OFFLOAD, SglangConfig

_SPECULATION = ("speculative-num-steps", "speculative-num-draft-tokens", "speculative-draft-model-path")


def served_name(role: SglangConfig) -> Iterator[Diagnostic]:
    name = str(role.get("served-model-name", ""))
    if ":" in name and "://" not in name:
        message = f"{role.show('served-model-name')} has a colon, which SGLang reserves for LoRA names (model:adapter)"
        yield role.source.error("bad-flag-value", role.path("served-model-name"), message, "use a name without a colon")


def speculation_without_algorithm(role: SglangConfig) -> Iterator[Diagnostic]:
    if "speculative-algorithm" not in role and "config" not in role:
        for name in [name for name in _SPECULATION if name in role][:1]:
            message = f"{role.key(name)} does nothing in {role.name}, which has no speculative-algorithm"
            fix = f"add speculative-algorithm, or remove {role.key(name)}"
            yield role.source.warning("no-effect", role.path(name), message, fix)


def launcher_flags(role: SglangConfig) -> Iterator[Diagnostic]:
    """Flags that give a process its place in a worker. No single value is right on every node."""

    def remove(name: str) -> str:
        return f"remove {role.key(name)}, since pdctl sets it for each process"

    if "nnodes" in role and role.integer("nnodes") != role.nodes:
        message = f"{role.name} sets {role.show('nnodes')}, but each of its workers has {plural(role.nodes, 'node')}"
        yield role.source.error("launcher-flag", role.path("nnodes"), message, remove("nnodes"))
    if "node-rank" in role and (role.nodes > 1 or role.integer("node-rank", 0)):
        message = f"{role.show('node-rank')} gives every node of each {role.name} worker the same rank"
        yield role.source.error("launcher-flag", role.path("node-rank"), message, remove("node-rank"))
    if "dist-init-addr" in role and role.nodes > 1:
        message = (
            f"{role.show('dist-init-addr')} must be each {role.name} worker's first node, which Slurm has yet to choose"
        )
        report = (
            role.source.error
            if _is_loopback(role.get("dist-init-addr")) or len(role.workers) > 1
            else role.source.warning
        )
        yield report("launcher-flag", role.path("dist-init-addr"), message, remove("dist-init-addr"))
    if (
        _is_loopback(role.get("host"))
        and role.build.layout.nodes > 1
        and not role.build.mode.local
        and role.name != "decode"
    ):
        message = f"with {role.show('host')}, no other node can reach the {role.name} workers"
        fix = f"remove {role.key('host')}, or set it to 0.0.0.0"
        yield role.source.warning("launcher-flag", role.path("host"), message, fix)


def _is_loopback(address: object) -> bool:
    return str(address).startswith(("localhost", "127."))


def first_gpu(role: SglangConfig) -> Iterator[Diagnostic]:
    own = len(role.worker.slots[0].gpus)
    last = role.integer("base-gpu-id", 0) + (role.local_ranks - 1) * role.integer("gpu-id-step")
    if last >= own:
        path = role.path("base-gpu-id", "gpu-id-step")
        message = (
            f"{path[-1]} puts the last {role.name} rank on GPU {last}, but the worker sees only its own GPUs, "
            f"numbered 0 to {own - 1}"
        )
        fix = f"remove {path[-1]}, since pdctl gives each worker its own GPUs"
        yield role.source.error("gpu-overlap", path, message, fix)


def token_budget(role: SglangConfig) -> Iterator[Diagnostic]:
    """Any request must fit in the KV cache."""
    isl, osl = request_tokens(role.build)
    return must_hold(role, "max-total-tokens", isl + (0 if role.name == "prefill" else osl), f"a request (isl {isl})")


def decode_only(role: SglangConfig) -> Iterator[Diagnostic]:
    return only_for(role, DECODE_OFFLOAD, "decode")
