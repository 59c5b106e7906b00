"""The model's files against the GPUs: whether the weights fit, and whether its heads and experts can be split."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.evidence import Model
from launcher.checks.flag_values import FRACTIONS
from launcher.compiler.engine_setup import DP, EP, TP, Setup
from launcher.compiler.memory import has_host_cache, host_memory_limit
from launcher.diagnostics import Diagnostic
from launcher.sizes import MIB, format_size

#: One GPU's memory, as nvidia-smi gives it.
HBM = {
    name: mebibytes * MIB
    for name, mebibytes in (
        ("gb200", 189_471),
        ("gb300", 284_208),
        ("b200", 183_359),
        ("b300", 275_040),
        ("h200", 143_771),
        ("h100", 81_559),
    )
}
#: A checkpoint holds a little that is never loaded, such as an unused draft layer.
_UNLOADED = 0.03
_OFFLOADS = ("cpu-offload-gb", "offload-group-size", "kt-weight-path", "json-model-override-args", "hf-overrides")


def weights(s: Setup, model: Model | None) -> Iterator[Diagnostic]:
    if s.engine not in FRACTIONS or s.get("device") == "cpu":
        return
    if obstacle := _obstacle(s, model):
        if s.worker == s.b.layout.workers[0]:
            message = f"whether the weights fit in GPU memory is not known: {obstacle[0]}"
            yield s.source.note("gpu-memory", ("model", "path"), message, obstacle[1])
        return
    assert model is not None
    name, whole = FRACTIONS[s.engine], HBM[s.b.gpu_type]
    # TensorRT-LLM's fraction is of what the weights leave.
    fraction = s.number(name) if s.engine != "trtllm" else None
    room = whole * fraction if fraction and 0 < fraction < 1 else whole
    need = weights_per_rank(s, model)
    if need <= room * (1 - _UNLOADED):
        return
    given = f"{s.show(name)} gives {format_size(room)} of" if room < whole else "each has"
    message = (
        f"the model's {format_size(model.bytes)} of weights take {format_size(need)} on each {s.role} GPU, and "
        f"{given} its {format_size(whole)}, for the KV cache too"
    )
    by_fraction = room < whole and need < whole * 0.85
    fix = f"raise {s.key(name)} above {need / whole + 0.05:.2f}, or " if by_fraction else ""
    say = s.source.error if need * (1 - _UNLOADED) > room else s.source.warning
    path = s.path(name) if by_fraction else s.path(TP)
    yield say("gpu-memory", path, message, f"{fix}give each worker more GPUs and raise {s.key(TP)}")


def weights_per_rank(s: Setup, model: Model) -> float:
    """Return the least that one rank can hold. What every rank holds a copy of only adds to it."""
    # vLLM spreads experts over its data-parallel ranks too. With only an index, any weight may be an expert's.
    wide = s.tp * (s.integer(DP) if s.engine == "vllm" else 1)
    is_sparse = any("experts" in key for key in model.config)
    other = model.other / (wide if is_sparse and not model.experts else s.tp)
    return (model.experts / wide + other + model.attention / max(s.tp // s.attention_dp, 1)) / s.pp


def model_shape(s: Setup, model: Model | None) -> Iterator[Diagnostic]:
    if model is None or not s.ranks_are_known or s.tp % s.attention_dp or any(name in s for name in _OFFLOADS[3:]):
        return
    heads, width = model.config.get("num_attention_heads"), s.tp // s.attention_dp
    # SGLang pads the heads on a CPU, and context parallelism narrows the group.
    exempt = s.get("device") == "cpu" or "attention-context-parallel-size" in s
    if isinstance(heads, int) and heads % width and not exempt:
        message = f"the model's {heads} attention heads cannot be split over {width} ranks ({s.show(TP)} in {s.role})"
        yield s.source.error("parallelism", s.path(TP), message, f"choose a {s.key(TP)} that divides {heads}")
    counts = (model.config.get(key) for key in ("n_routed_experts", "num_experts", "num_local_experts"))
    experts = next((count for count in counts if isinstance(count, int)), 0)
    ep = s.tp if s.ep_follows_tp else s.integer(EP)
    if s.engine == "sglang" and experts and (total := experts + s.integer("ep-num-redundant-experts", 0)) % ep:
        message = f"the model's {total} experts, with the redundant ones, cannot be split over {ep} ranks in {s.role}"
        fix = f"change {s.key(EP)}, or set ep-num-redundant-experts to {-experts % ep}"
        yield s.source.error("parallelism", s.path(EP, TP), message, fix)


def hicache_ratio(s: Setup, model: Model | None) -> Iterator[Diagnostic]:
    """A ratio multiplies the KV pool, which is what the weights leave of the GPU."""
    ratio, whole, limit = s.number("hicache-ratio"), HBM.get(s.b.gpu_type), host_memory_limit(s.b)
    if not (ratio and whole and limit and has_host_cache(s)) or s.integer("hicache-size", 0) or "max-total-tokens" in s:
        return
    static = whole * (s.number(FRACTIONS["sglang"]) or 0.85)
    ranks = s.local_ranks * sum(worker.leader == s.worker.leader for worker in s.workers)
    # With no files, the weights are taken to fill nine tenths of it, which errs towards silence.
    pool = static - weights_per_rank(s, model) if model else static / 10
    fix = f"set hicache-size, in GB per rank, to {int(limit * 0.9 / ranks / 1e9)} or less"
    if ratio * pool * ranks > limit:
        message = (
            f"{s.show('hicache-ratio')} pins {'about' if model else 'probably over'} "
            f"{format_size(ratio * pool * ranks)} of host memory for {ranks} {s.role} ranks, "
            f"on a node that has {format_size(limit)}"
        )
        yield s.source.warning("host-memory", s.path("hicache-ratio"), message, fix)
    elif not model and ratio * static * ranks > limit:
        message = f"whether {s.show('hicache-ratio')} fits in host memory depends on the size of the model's weights"
        yield s.source.note("host-memory", s.path("hicache-ratio"), message, fix)


def _obstacle(s: Setup, model: Model | None) -> tuple[str, str] | None:
    if model is None:
        return "the model's safetensors files are not at hand", "check where the model's folder can be read"
    if s.b.gpu_type not in HBM:
        return "the GPU's size is not known", f"set resources.gpu_type, if it is one of {', '.join(HBM)}"
    if not s.ranks_are_known:
        return "the number of ranks is not known", "write the parallel sizes in the recipe"
    changed = [name for name in _OFFLOADS if name in s] or (
        ["quantization"] * ("quantization" in s) * (not model.quantized)
    )
    return (f"{s.key(changed[0])} changes what is loaded", "work it out by hand") if changed else None
