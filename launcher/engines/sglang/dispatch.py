"""The tokens of one step of a rank, against the experts' buffers and the CUDA graphs that must hold them."""

from collections.abc import Iterator

from launcher.checks.benchmark import batch_fits_graph
from launcher.checks.flags.catalogue import release_of
from launcher.diagnostics import Diagnostic
from launcher.engines.base import DP
from launcher.engines.sglang.config import SPECULATING_REQUESTS, SglangConfig
from launcher.values import Value

_DEEPEP = "SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"
#: By `moe-a2a-backend`: the variable, and its default.
_BUFFERS = {
    "deepep": (_DEEPEP, 128),
    "deepep_v2": ("SGLANG_DEEPEP_V2_NUM_MAX_DISPATCH_TOKENS_PER_RANK", 128),
    "nixl": ("SGLANG_NIXL_EP_NUM_MAX_DISPATCH_TOKENS_PER_RANK", 128),
    "pplx": ("SGLANG_PPLX_NUM_MAX_DISPATCH_TOKENS_PER_RANK", 128),
    "mori": ("SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK", 4096),
    "megamoe": ("SGLANG_OPT_DEEPGEMM_MEGA_MOE_NUM_MAX_TOKENS_PER_RANK", 8192),
}
#: These use the buffer only in their low-latency mode, which `auto` takes for decoding.
_HAVE_MODES = ("deepep", "nixl")
#: SGLang's largest graph and its prefill chunk depend on the GPU. On those that run these backends they are at least:
_DEFAULT_GRAPH, _DEFAULT_CHUNK = 160, 8192
#: The least that max-running-requests is by default, without speculation.
_DEFAULT_REQUESTS = 2048
#: From this release on, CuteDSL's experts turn DeepEP's `auto` into `low_latency`. They can take no other.
_FORCES_LOW_LATENCY = "0.5.17"


class DispatchStep(Value):
    """The most tokens of one attention group in a step, the flag that allows so many, and how that comes about."""

    tokens: int
    flag: str
    reason: str


class Shortage(Value):
    """A step that needs more than the experts' buffer holds."""

    variable: str
    size: int
    need: int
    step: DispatchStep

    @property
    def can_grow(self) -> bool:
        return self.variable != _DEEPEP or self.need <= 1024


def buffers(role: SglangConfig) -> Iterator[Diagnostic]:
    for one in shortages(role):
        name, step, written = one.variable, one.step, role.env.get(one.variable)
        message = f"a {role.name} rank dispatches up to {one.need:,} tokens at once ({step.reason}), "
        message += f"but {name} is {one.size}{'' if written else ' by default'}"
        fix = f"lower {role.key(step.flag)}"
        if one.can_grow:
            fix += f", or set {name} to {one.need}"
        elif not _has_cutedsl(role):
            fix += ", or set deepep-mode to normal"
        yield role.source.warning("buffer-too-small", written.path if written else role.path(step.flag), message, fix)


def _has_cutedsl(role: SglangConfig) -> bool:
    return bool(role.get("moe-runner-backend") == "flashinfer_cutedsl")


def _mode(role: SglangConfig) -> str:
    mode = str(role.get("deepep-mode", "auto"))
    if mode == "auto" and _has_cutedsl(role) and role.engine.flag_source:
        release = release_of(role, role.engine.flag_source, None)
        return "low_latency" if release.bits >= release.catalogue.bit_of(_FORCES_LOW_LATENCY) else mode
    return mode


def shortages(role: SglangConfig) -> Iterator[Shortage]:
    backend = str(role.get("moe-a2a-backend"))
    if backend not in _BUFFERS or not role.ranks_are_known:
        return
    name, default = _BUFFERS[backend]
    written, mode = role.env.get(name), _mode(role)
    size = role.count_in(name) if written else default
    # Before it was a backend, MegaMoE was a variable that took DeepEP's place.
    if not size or (backend == "deepep" and role.setting("SGLANG_OPT_USE_DEEPGEMM_MEGA_MOE")):
        return
    decodes = role.name != "prefill" and not (backend in _HAVE_MODES and mode == "normal")
    prefills = role.name != "decode" and (backend not in _HAVE_MODES or mode == "low_latency")
    steps = (_decode_step(role) if decodes else None, _prefill_step(role, backend) if prefills else None)
    for step in filter(None, steps):
        # The ranks of an attention group share its tokens out.
        need = -(-step.tokens // role.attention_ranks)
        if need > size:
            yield Shortage(name, size, need, step)


def _decode_step(role: SglangConfig) -> DispatchStep | None:
    """The largest CUDA graph, which is run as the worker starts. No graph is larger than a group's requests."""
    if not graphs_are_known(role):
        return None
    default = SPECULATING_REQUESTS if role.speculates else _DEFAULT_REQUESTS
    requests = role.integer("max-running-requests", default)
    limits = {"max-running-requests": requests // role.attention_dp}
    if largest := largest_graph(role):
        limits[largest[0]] = largest[1]
    elif "max-running-requests" in role:
        limits["cuda-graph-max-bs"] = _DEFAULT_GRAPH
    else:
        return None
    flag = min(reversed(limits), key=limits.__getitem__)
    each = role.integer("speculative-num-draft-tokens") if role.speculates else 1
    reason = f"CUDA graphs of {limits[flag]} requests" + (f", with {each} draft tokens each" if each > 1 else "")
    return DispatchStep(limits[flag] * each, flag, reason)


def _prefill_step(role: SglangConfig, backend: str) -> DispatchStep | None:
    """A whole chunk where SGLang asserts that it fits. Elsewhere, no more than one prompt of the benchmark fills."""
    isl, name = role.facts.traffic.isl, "chunked-prefill-size"
    chunk = role.integer(name, 0) // role.attention_dp
    if chunk and (chunk < isl or backend not in _HAVE_MODES):
        return DispatchStep(chunk, name, f"a chunk of prompts, from {role.show(name)}")
    tokens = isl if name in role else min(isl, _DEFAULT_CHUNK // role.attention_dp)
    return DispatchStep(tokens, name, f"a prompt of isl {isl}") if isl else None


def queue_depth(role: SglangConfig) -> Iterator[Diagnostic]:
    """DeepEP's low-latency dispatch asserts that NVSHMEM's queues hold two buffers."""
    depth, size = role.count_in("NVSHMEM_QP_DEPTH"), role.count_in(_DEEPEP)
    is_used = role.get("moe-a2a-backend") == "deepep" and role.get("deepep-mode") != "normal"
    if is_used and role.name != "prefill" and 0 < depth < (need := (size + 1) * 2):
        message = f"NVSHMEM_QP_DEPTH is {depth} in {role.name}, and DeepEP needs {need} with {_DEEPEP} at {size}"
        fix = f"set NVSHMEM_QP_DEPTH to {1 << (need - 1).bit_length()}"
        yield role.source.warning("buffer-too-small", role.env["NVSHMEM_QP_DEPTH"].path, message, fix)


def graphs_are_known(role: SglangConfig) -> bool:
    """Whether there are any, and the usual flags give their sizes."""
    is_off = role.on("disable-cuda-graph") or role.on("disable-decode-cuda-graph")
    return not (is_off or role.get("cuda-graph-backend-decode") == "disabled" or "cuda-graph-config" in role)


def largest_graph(role: SglangConfig) -> tuple[str, int] | None:
    """Return the flag that sets the largest graph, and its number of requests."""
    if sizes := role.first("cuda-graph-bs-decode", "cuda-graph-bs"):
        words = map(str, sizes.value if isinstance(sizes.value, list) else [sizes.value])
        return sizes.key, max((int(word) for word in words if word.isdecimal() and len(word) < 19), default=0)
    most = role.first("cuda-graph-max-bs-decode", "cuda-graph-max-bs")
    return (most.key, role.integer(role.usual_name(most.key), 0)) if most else None


def holds_load(role: SglangConfig) -> Iterator[Diagnostic]:
    if graphs_are_known(role) and (found := largest_graph(role)):
        admits = role.integer("max-running-requests", SPECULATING_REQUESTS if role.speculates else 0)
        groups = max(role.attention_dp, role.integer(DP))
        yield from batch_fits_graph(role, *found, groups, -(-admits // role.attention_dp))
