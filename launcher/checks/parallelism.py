"""Ranks against a worker's GPUs, and the sizes that each engine needs to divide one another."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.compiler.engine_setup import DP, EP, PP, TP, Setup
from launcher.diagnostics import Diagnostic, plural
from launcher.recipe.document import Path

_ATTENTION_CP = "attention-context-parallel-size"
_DECODE_CP = "decode-context-parallel-size"
_MOE_DP = "moe-data-parallel-size"


def ranks_exceed_gpus(s: Setup) -> Iterator[Diagnostic]:
    if not s.ranks_are_known or s.ranks <= s.gpus:
        return
    message = f"each {s.role} worker asks for {plural(s.ranks, 'rank')} ({_product(s)}) and has {_gpus(s)}"
    largest = max(s.factors, key=s.integer)
    fix = f"lower {s.key(largest)}, or give each worker {s.ranks} GPUs with {_gpus_key(s)}"
    if s.engine == "sglang" and DP in s.factors and s.integer(DP) > 1 and s.tp * s.pp <= s.gpus:
        largest = DP
        message += f": without enable-dp-attention, {s.show(DP)} means that many whole replicas"
        fix = f"add enable-dp-attention: true, which splits the tensor parallel ranks instead, or {fix}"
    elif s.engine == "vllm" and s.integer(DP) > 1 and s.tp > 1:
        message += ": in vLLM, data parallel always multiplies tensor parallel"
    yield s.source.error("ranks-exceed-gpus", s.path(largest), message, fix)


def idle_gpus(s: Setup) -> Iterator[Diagnostic]:
    if not s.ranks_are_known or s.ranks >= s.gpus:
        return
    idle = plural((s.gpus - s.ranks) * len(s.workers), "GPU")
    message = f"each {s.role} worker has {_gpus(s)} and uses {s.ranks} ({_product(s)}), which leaves {idle} idle"
    if s.attention_dp > 1 and s.engine == "sglang" and s.ranks * s.attention_dp <= s.gpus:
        message += f": with enable-dp-attention, {s.key(DP)} splits the ranks and adds none"
    fix = f"set {_gpus_key(s)} to {s.ranks}"
    if s.gpus % (s.ranks // s.tp) == 0:
        fix = f"raise {s.key(TP)} to {s.gpus // (s.ranks // s.tp)}, or {fix}"
    written = [name for name in s.factors if name in s]
    yield s.source.warning("idle-gpus", s.path(*written) if written else _gpus_path(s), message, fix)


def ranks_over_nodes(s: Setup) -> Iterator[Diagnostic]:
    if not s.ranks_are_known or s.nodes == 1 or s.ranks > s.gpus or s.engine == "trtllm":
        return
    if s.engine == "sglang" and DP in s.factors and s.integer(DP) > 1:
        message = f"{s.role} has {s.show(DP)} on {s.nodes} nodes, which SGLang allows only with DP attention"
        fix = f"add enable-dp-attention: true and set {s.key(TP)} to {s.gpus // s.pp}, or run several smaller workers"
        yield s.source.error("parallelism", s.path(DP), message, fix)
    elif s.ranks % s.nodes or (s.engine == "vllm" and s.integer(DP) > 1 and s.ranks < s.gpus):
        message = f"the {plural(s.ranks, 'rank')} of a {s.role} worker ({_product(s)}) do not fill "
        fix = f"raise {s.key(TP)} to use all {s.gpus} GPUs, or lower {_gpus_key(s)}"
        yield s.source.error("parallelism", s.path(*s.factors), f"{message}its {s.nodes} nodes evenly", fix)


def attention_groups(s: Setup) -> Iterator[Diagnostic]:
    if not s.ranks_are_known or s.engine == "trtllm":
        return
    yield from _must_divide_tp(s, _DECODE_CP)
    if s.engine != "sglang":
        return
    context = s.integer(_ATTENTION_CP)
    if s.tp % s.attention_dp:
        yield from _must_divide_tp(s, s.attention_dp_name, "with DP attention (enable-dp-attention), ")
    elif context > 1 and s.tp % (context * s.integer(s.attention_dp_name)):
        sizes = " x ".join(s.show(name) for name in (s.attention_dp_name, _ATTENTION_CP) if name in s)
        message = f"in {s.role}, {sizes} must divide {s.key(TP)} {s.tp}"
        yield s.source.error("parallelism", s.path(_ATTENTION_CP), message, f"lower {s.key(_ATTENTION_CP)}")
    if s.integer("attn-dp-size") > 1 and s.integer(DP) > 1:
        message = f"{s.role} sets both {s.show('attn-dp-size')} and {s.show(DP)}, which SGLang refuses"
        yield s.source.error("parallelism", s.path(DP), message, f"remove {s.key(DP)}")


def dp_attention_switches(s: Setup) -> Iterator[Diagnostic]:
    if s.engine != "sglang" or not s.ranks_are_known:
        return
    if s.on("enable-dp-attention") and DP not in s and "attn-dp-size" not in s and s.tp > 1:
        message = f"{s.key('enable-dp-attention')} does nothing in {s.role}: data-parallel-size (dp-size) is 1"
        fix = f"add data-parallel-size: {s.tp}, or remove the switch"
        yield s.source.warning("no-effect", s.path("enable-dp-attention"), message, fix)
    if s.on("enable-dp-lm-head") and s.integer(DP) > 1 and s.attention_dp == 1:
        message = f"{s.key('enable-dp-lm-head')} needs DP attention, and {s.role} has none"
        yield s.source.error("parallelism", s.path("enable-dp-lm-head"), message, "add enable-dp-attention: true")


def sglang_experts(s: Setup) -> Iterator[Diagnostic]:
    if s.engine != "sglang" or not s.ranks_are_known:
        return
    if not s.ep_follows_tp:
        yield from _must_divide_tp(s, EP)
    if s.integer("moe-dense-tp-size") not in (1, s.tp):
        message = f"{s.role} has {s.show('moe-dense-tp-size')}, and SGLang allows only 1 or {s.key(TP)} ({s.tp})"
        yield s.source.error("parallelism", s.path("moe-dense-tp-size"), message, "set it to 1, or remove it")
    replicas, ep = s.integer(_MOE_DP), s.tp if s.ep_follows_tp else s.integer(EP)
    if replicas == 1:
        return
    needs = {
        f"it must divide {s.key(TP)} {s.tp}": s.tp % replicas == 0,
        f"{s.key(PP)} must be 1": s.pp == 1,
        f"{s.key(EP)} ({ep}) times it must equal {s.key(TP)} ({s.tp})": ep == 1 or ep * replicas == s.tp,
        f"{s.key(_ATTENTION_CP)} must equal it": s.integer(_ATTENTION_CP) == replicas,
    }
    if unmet := [need for need, met in needs.items() if not met]:
        message = f"{s.role} has {s.show(_MOE_DP)}, so {', and '.join(unmet)}"
        yield s.source.error("parallelism", s.path(_MOE_DP), message, f"change those, or remove {s.key(_MOE_DP)}")


def trtllm_experts(s: Setup) -> Iterator[Diagnostic]:
    if s.engine != "trtllm" or not s.ranks_are_known or s.integer("context-parallel-size") > 1:
        return
    ep, tp = "moe-expert-parallel-size", "moe-tensor-parallel-size"
    if s.integer(ep, 0) and s.integer(tp, 0) and s.integer(ep) * s.integer(tp) != s.tp:
        message = f"in {s.role}, {s.show(ep)} x {s.show(tp)} must equal {s.key(TP)} {s.tp}"
        yield s.source.error("parallelism", s.path(tp), message, f"remove {s.key(tp)}, which is then derived")
    else:
        yield from _must_divide_tp(s, ep)
        yield from _must_divide_tp(s, tp)


def pipeline_with_speculation(s: Setup) -> Iterator[Diagnostic]:
    """A warning, since which combinations work changes from release to release."""
    if s.engine != "sglang" or s.pp == 1 or "speculative-algorithm" not in s:
        return
    if s.role != "prefill" and "SGLANG_ENABLE_PP_SPEC" not in s.env:
        message = f"SGLang refuses {s.key(PP)} above 1 with {s.key('speculative-algorithm')}, except on prefill workers"
        yield s.source.warning("pipeline-speculation", s.path(PP), message, f"remove one of them from {s.role}")


def prefill_chunks(s: Setup) -> Iterator[Diagnostic]:
    chunk, page = s.integer("chunked-prefill-size", 0), s.integer("page-size")
    if s.engine != "sglang" or s.role == "decode" or (chunk // s.attention_dp) % page == 0:
        return
    split = f", split over {s.attention_dp} DP attention ranks," if s.attention_dp > 1 else ""
    message = f"in {s.role}, {s.show('chunked-prefill-size')}{split} is no multiple of {s.show('page-size')}"
    step = page * s.attention_dp
    yield s.source.error("parallelism", s.path("chunked-prefill-size"), message, f"use {max(chunk // step, 1) * step}")


def requests_per_rank(s: Setup) -> Iterator[Diagnostic]:
    name = "max-running-requests"
    if s.engine == "sglang" and 0 < s.integer(name, 0) < s.attention_dp:
        message = f"{s.show(name)} in {s.role} is split over {s.attention_dp} DP attention ranks, leaving each none"
        yield s.source.warning("implausible-value", s.path(name), message, f"raise it to {s.attention_dp} or more")


def _must_divide_tp(s: Setup, name: str, when: str = "") -> Iterator[Diagnostic]:
    if s.tp % s.integer(name):
        message = f"{when}{s.show(name)} must divide {s.key(TP)} {s.tp} in {s.role}: its groups are made of those ranks"
        sizes = [str(size) for size in range(1, min(s.tp, 1024) + 1) if s.tp % size == 0]
        yield s.source.error("parallelism", s.path(name), message, f"set {s.key(name)} to one of: {', '.join(sizes)}")


def _product(s: Setup) -> str:
    sizes = " x ".join(s.show(name) for name in s.factors if s.integer(name) > 1)
    return sizes or (s.show(TP) if TP in s else f"{s.key(TP)} is not set, so it is 1")


def _gpus_key(s: Setup) -> str:
    return f"resources.gpus_per_{s.role}" if s.b.recipe.schema == 1 else f"roles.{s.role}.gpus"


def _gpus_path(s: Setup) -> Path:
    return ("roles", s.role, "gpus" if s.b.role(s.role).gpus else "workers")


def _gpus(s: Setup) -> str:
    """Say where the worker's GPU count comes from, since the recipe often only implies it."""
    role, count = s.b.role(s.role), plural(s.gpus, "GPU")
    if role.gpus:
        return f"{count} ({_gpus_key(s)}{'' if role.gpus == s.gpus else ', rounded up to whole nodes'})"
    if not isinstance(role.nodes, int):
        return count
    nodes, workers = (s.source.spell(("roles", s.role, key)) for key in ("nodes", "workers"))
    return f"{count} ({nodes} {role.nodes} x {s.b.layout.gpus_per_node} GPUs / {workers} {role.workers})"
