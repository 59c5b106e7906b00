"""Values that an engine's parser takes, and that then stop it or do nothing."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.compiler.engine_setup import DP, EP, PP, TP, Setup
from launcher.diagnostics import Diagnostic

FRACTIONS = {
    "sglang": "mem-fraction-static",
    "vllm": "gpu-memory-utilization",
    "trtllm": "kv-cache-config.free_gpu_memory_fraction",
}
_POSITIVE = (TP, PP, DP, EP, "page-size", "block-size", "context-length", "max-running-requests", "max-num-seqs")
#: vLLM turns these on unless it gets their `no-` form.
_ON_BY_DEFAULT = ("enable-prefix-caching", "enable-chunked-prefill")
_SPECULATION = ("speculative-num-steps", "speculative-num-draft-tokens", "speculative-draft-model-path")
#: Pairs of switches that SGLang refuses.
_EXCLUSIVE = (
    ("disable-cuda-graph-padding", "enable-torch-compile"),
    ("enable-unified-cache-external-linker", "enable-hierarchical-cache"),
)


def memory_fraction(s: Setup) -> Iterator[Diagnostic]:
    name = FRACTIONS.get(s.engine, "")
    fraction = s.number(name)
    if fraction is None or 0.1 <= fraction < 1:
        return
    message = f"{s.show(name)} in {s.role} is a fraction of the GPU's memory"
    if 0 < fraction <= 1:
        message += ", and leaves nothing for activations" if fraction == 1 else ", and leaves most of it unused"
        if fraction == 1 or s.engine != "trtllm":
            yield s.source.warning("implausible-value", s.path(name), message, "use 0.7 to 0.95")
    else:
        fix = f"write {fraction / 100:g}" if 10 < fraction < 100 else "use 0.7 to 0.95"
        yield s.source.error("bad-flag-value", s.path(name), f"{message}, so it must be between 0 and 1", fix)


def sizes(s: Setup) -> Iterator[Diagnostic]:
    for name in _POSITIVE:
        if name in s and (size := s.number(name)) is not None and size < 1:
            message = f"{s.show(name)} in {s.role} must be 1 or more"
            yield s.source.error("bad-flag-value", s.path(name), message, "raise it, or remove it for the default")


def served_name(s: Setup) -> Iterator[Diagnostic]:
    name = str(s.get("served-model-name", ""))
    if s.engine == "sglang" and ":" in name and "://" not in name:
        message = f"{s.show('served-model-name')} has a colon, which SGLang keeps for model:adapter"
        yield s.source.error("bad-flag-value", s.path("served-model-name"), message, "use a name without one")


def false_is_not_off(s: Setup) -> Iterator[Diagnostic]:
    if s.engine != "vllm":
        return
    for key, value, path in s.written:
        name = key.replace("_", "-")
        if value is False and name in _ON_BY_DEFAULT and f"no-{name}" not in s:
            message = f"{key}: false in {s.role} only leaves the flag out, and vLLM has it on by default"
            yield s.source.warning("no-effect", path, message, f"write no-{name}: true")


def speculation_without_algorithm(s: Setup) -> Iterator[Diagnostic]:
    if s.engine == "sglang" and "speculative-algorithm" not in s and "config" not in s:
        for name in [name for name in _SPECULATION if name in s][:1]:
            message = f"{s.key(name)} does nothing in {s.role}, which has no speculative-algorithm"
            yield s.source.warning("no-effect", s.path(name), message, "add speculative-algorithm, or remove it")


def exclusive_switches(s: Setup) -> Iterator[Diagnostic]:
    for first, second in _EXCLUSIVE if s.engine == "sglang" else ():
        if s.on(first) and s.on(second):
            message = f"SGLang refuses {s.key(first)} together with {s.key(second)}, and {s.role} has both"
            yield s.source.error("conflicting-flags", s.path(first), message, "remove one of them")


def launcher_flags(s: Setup) -> Iterator[Diagnostic]:
    """Flags that say where a process stands. One value cannot be right on every node."""
    if s.engine != "sglang":
        return
    fix = "remove it; pdctl sets it for each process"
    if "nnodes" in s and s.integer("nnodes") != s.nodes:
        message = f"{s.role} sets {s.show('nnodes')}, and each of its workers has {s.nodes}"
        yield s.source.error("launcher-flag", s.path("nnodes"), message, fix)
    if "node-rank" in s and (s.nodes > 1 or s.integer("node-rank", 0)):
        message = f"{s.show('node-rank')} gives every node of a {s.role} worker the same rank"
        yield s.source.error("launcher-flag", s.path("node-rank"), message, fix)
    if "dist-init-addr" in s and s.nodes > 1:
        message = f"{s.show('dist-init-addr')} must be a {s.role} worker's first node, which Slurm has yet to choose"
        say = s.source.error if _is_loopback(s.get("dist-init-addr")) or len(s.workers) > 1 else s.source.warning
        yield say("launcher-flag", s.path("dist-init-addr"), message, fix)
    if _is_loopback(s.get("host")) and s.b.layout.nodes > 1 and not s.b.mode.local and s.role != "decode":
        message = f"with {s.show('host')}, no other node can reach a {s.role} worker"
        yield s.source.warning("launcher-flag", s.path("host"), message, "remove it, or use 0.0.0.0")


def _is_loopback(address: object) -> bool:
    return str(address).startswith(("localhost", "127."))
