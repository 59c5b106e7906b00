"""Checks that the model's weights fit on the GPUs, and that its attention heads can be split over the ranks."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.model_files import Model
from launcher.diagnostics import Diagnostic
from launcher.engines.base import TP, RoleConfig
from launcher.hardware import SIZED_GPUS
from launcher.sizes import format_size

#: A checkpoint holds a little that is never loaded, such as an unused draft layer.
_UNLOADED = 0.03


def weights(role: RoleConfig, model: Model | None) -> Iterator[Diagnostic]:
    if not role.uses_gpus:
        return
    if obstacle := _obstacle(role, model):
        if role.worker == role.build.layout.workers[0]:
            message = f"pdctl cannot tell whether the weights fit in GPU memory, because {obstacle[0]}"
            yield role.source.note("gpu-memory", ("model", "path"), message, obstacle[1])
        return
    assert model is not None
    name, whole = role.memory_fraction_flag, role.build.hardware.gpu_memory or 0
    fraction = role.memory_fraction if role.fraction_holds_weights else None
    room = whole * fraction if fraction and 0 < fraction < 1 else whole
    need = weights_per_rank(role, model)
    if need <= room * (1 - _UNLOADED):
        return
    given = f"{role.show(name)} allows only {format_size(room)} of the GPU's" if room < whole else "the GPU has"
    message = (
        f"the model's {format_size(model.bytes)} of weights take {format_size(need)} on each {role.name} GPU, but "
        f"{given} {format_size(whole)} for the weights and the KV cache together"
    )
    by_fraction = room < whole and need < whole * 0.85
    fix = f"raise {role.key(name)} above {need / whole + 0.05:.2f}, or " if by_fraction else ""
    report = role.source.error if need * (1 - _UNLOADED) > room else role.source.warning
    path = role.path(name) if by_fraction else role.path(TP)
    yield report("gpu-memory", path, message, f"{fix}give each worker more GPUs and raise {role.key(TP)}")


def weights_per_rank(role: RoleConfig, model: Model) -> float:
    """Return a lower bound on one rank's bytes of weights. Weights that are copied to every rank add to it."""
    # With only an index file, any weight may be an expert's.
    wide = role.expert_ranks
    is_sparse = any("experts" in key for key in model.config)
    other = model.other / (wide if is_sparse and not model.experts else role.tp)
    return (model.experts / wide + other + model.attention / role.attention_ranks) / role.pp


def has_known_shape(role: RoleConfig) -> bool:
    """Whether the model's config and the role's ranks can be compared."""
    return role.ranks_are_known and not role.tp % role.attention_dp and not role.first(*role.model_override_flags)


def attention_heads(role: RoleConfig, model: Model | None) -> Iterator[Diagnostic]:
    if model is None or not has_known_shape(role):
        return
    heads, width = model.config.get("num_attention_heads"), role.tp // role.attention_dp
    if isinstance(heads, int) and heads % width and role.splits_heads_evenly:
        message = (
            f"the model's {heads} attention heads cannot be split over {width} ranks ({role.show(TP)} in {role.name})"
        )
        yield role.source.error("parallelism", role.path(TP), message, f"choose a {role.key(TP)} that divides {heads}")


def _obstacle(role: RoleConfig, model: Model | None) -> tuple[str, str] | None:
    if model is None:
        return (
            "the model's safetensors files are missing or incomplete on this machine",
            "run pdctl fetch -f RECIPE to download an hf: model, or run pdctl check where model.path can be read",
        )
    if not role.build.hardware.gpu_memory:
        return "the GPU's size is not known", f"set resources.gpu_type, if it is one of {', '.join(SIZED_GPUS)}"
    if not role.ranks_are_known:
        return "the number of ranks is not known", "write the parallel sizes in the recipe"
    changed = [name for name in (*role.offload_flags, *role.model_override_flags) if name in role] or (
        ["quantization"] * ("quantization" in role) * (not model.quantized)
    )
    return (
        (
            f"{role.key(changed[0])} changes what is loaded",
            "compare the size of the loaded weights with the GPUs' memory yourself",
        )
        if changed
        else None
    )
