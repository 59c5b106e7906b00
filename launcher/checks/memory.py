"""Whether a job fits in memory: the model's weights on the GPUs, and what a node's processes pin on the host."""

import re
from collections import Counter
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.compiler.services.mooncake import OWN_SEGMENT
from launcher.diagnostics import Diagnostic
from launcher.engines.base import DP, EP, TP, RoleConfig
from launcher.engines.interface import SEGMENT
from launcher.hardware import SIZED_GPUS
from launcher.plan import Pinned, Plan
from launcher.recipe.document import Path
from launcher.recipe.model_files import Model
from launcher.sizes import GB, GIB, MIB, format_size, parse_size

#: A checkpoint holds a little that is never loaded, such as an unused draft layer.
_UNLOADED = 0.03
#: Weights that take more of the room than this leave too little for a KV cache.
_FULLEST = 0.9
#: SGLang refuses a pool that would leave less than this free.
_RESERVE = 10 * GIB


def weights(role: RoleConfig, model: Model | None) -> Iterator[Diagnostic]:
    if not role.uses_gpus:
        return
    if obstacle := _obstacle(role, model):
        if role.worker == role.facts.workers[0]:
            message = f"pdctl cannot tell whether the weights fit in GPU memory, because {obstacle[0]}"
            yield role.source.note("gpu-memory", ("model", "path"), message, obstacle[1])
        return
    assert model is not None
    name, whole = role.memory_fraction_flag, role.facts.hardware.gpu_memory or 0
    fraction = role.memory_fraction if role.fraction_holds_weights else None
    room = whole * fraction if fraction and 0 < fraction < 1 else whole
    need = weights_per_rank(role, model)
    if need <= room * (1 - _UNLOADED):
        return
    given = f"{role.show(name)} allows only {format_size(room)} of the GPU's" if room < whole else "the GPU has"
    message = (
        f"the model's {'' if model.has_total else 'estimated '}{format_size(model.bytes)} of weights take "
        f"{format_size(need)} on each {role.name} GPU, but "
        f"{given} {format_size(whole)} for the weights and the KV cache together"
    )
    by_fraction = room < whole and need < whole * 0.85
    fix = f"raise {role.key(name)} above {need / whole + 0.05:.2f}, or " if by_fraction else ""
    report = role.source.error if need * (1 - _UNLOADED) > room and model.has_total else role.source.warning
    path = role.path(name) if by_fraction else role.path(TP)
    yield report("gpu-memory", path, message, fix + _more_gpus(role, model, room if room < whole else whole * 0.85))


def _more_gpus(role: RoleConfig, model: Model, room: float) -> str:
    fitting = (1 << power for power in range(1, 12) if weights_per_rank(role, model, 1 << power) <= _FULLEST * room)
    if not (times := next(fitting, 0)):
        return "split attention over more ranks, since with DP attention each group has all of its weights"
    sizes = [f"{role.key(TP)}: {role.tp * times}"]
    sizes += [f"{role.key(DP)}: {role.attention_dp * times}"] if role.attention_dp > 1 else []
    sizes += [f"{role.key(EP)}: {role.tp * times}"] if role.integer(EP) == role.tp > 1 else []
    return f"give each {role.name} worker {role.ranks * times} GPUs, with {' and '.join(sizes)}"


def weights_per_rank(role: RoleConfig, model: Model, times: int = 1) -> float:
    """Return a lower bound on one rank's bytes of weights, with `times` as many ranks. Copies add to it."""
    wide, parts = role.expert_ranks * times, model.parts
    is_sparse = any("experts" in key for key in model.config)
    if not model.has_tensors or (is_sparse and "experts" not in parts):
        # Any weight may be an expert's.
        return model.bytes / (wide if is_sparse else role.tp * times) / role.pp
    experts = parts.get("experts", 0) + parts.get("draft", 0)
    attention = sum(parts.get(part, 0) for part in ("attention", "kv_heads", "latent_heads", "copied"))
    width = role.attention_ranks * (times if role.attention_dp == 1 else 1)
    return (experts / wide + (model.bytes - experts - attention) / (role.tp * times) + attention / width) / role.pp


def has_known_shape(role: RoleConfig) -> bool:
    """Whether the model's config and the role's ranks can be compared."""
    return role.ranks_are_known and not role.tp % role.attention_dp and not role.first(*role.model_override_flags)


def attention_heads(role: RoleConfig, model: Model | None) -> Iterator[Diagnostic]:
    if model is None or not has_known_shape(role):
        return
    heads, width = model.config.get("num_attention_heads"), role.tp // role.attention_dp
    if isinstance(heads, int) and heads % width and role.splits_heads_evenly:
        setting = role.show(TP)
        message = f"the model's {heads} attention heads cannot be split over {width} ranks ({setting} in {role.name})"
        yield role.source.error("parallelism", role.path(TP), message, f"choose a {role.key(TP)} that divides {heads}")


def _obstacle(role: RoleConfig, model: Model | None) -> tuple[str, str] | None:
    if not (model and model.bytes):
        fix = "run pdctl fetch -f RECIPE to download an hf: model, or run pdctl check where model.path can be read"
        return "the model's safetensors files are missing or incomplete on this machine", fix
    if not role.facts.hardware.gpu_memory:
        return "the GPU's size is not known", f"set resources.gpu_type, if it is one of {', '.join(SIZED_GPUS)}"
    if not role.ranks_are_known:
        return "the number of ranks is not known", "write the parallel sizes in the recipe"
    changed = role.changes_weights(model.quantized)
    fix = "compare the size of the loaded weights with the GPUs' memory yourself"
    return (f"{role.key(changed)} changes what is loaded", fix) if changed else None


def budget(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    totals: Counter[int] = Counter()
    for pin in plan.host_memory:
        totals[pin.node] += pin.bytes
    limit, named = _limit(build, plan)
    room = host_room(build, plan)
    reported = set()
    for node, total in totals.most_common():
        if limit and total <= room:
            return
        pins = [pin for pin in plan.host_memory if pin.node == node]
        path, reason, advice = _largest(build, pins, total - room)
        if path in reported:
            continue
        reported.add(path)
        uses: Counter[str] = Counter()
        for pin in pins:
            uses[pin.use] += pin.bytes
        parts = " + ".join(f"{use} {format_size(size)}" for use, size in uses.most_common() if size * 200 > total)
        pinned = f"node {node} pins {format_size(total)} of host memory ({parts})"
        if limit:
            certain = sum(pin.bytes for pin in pins if not pin.estimated)
            report = build.source.error if certain > limit else build.source.warning
            yield report("host-memory", path, f"{pinned} but has {format_size(limit)}{named}: {reason}", advice)
        elif total > room:
            message = f"{pinned}, which is more than such a node usually has: {reason}"
            fix = f"{advice}, or set host_memory in the cluster file"
            yield build.source.warning("host-memory", path, message, fix)
        elif total > _RESERVE and not plan.local:
            message = f"{pinned}, and pdctl does not know how much the node has"
            yield build.source.note("host-memory", path, message, "set host_memory in the cluster file")
            return


def host_room(build: Build, plan: Plan) -> int:
    """Return the bytes that a node's processes may pin, by its kind if the cluster file does not say."""
    limit, _ = _limit(build, plan)
    return limit - _RESERVE if limit else build.hardware.usual_host_memory


def _limit(build: Build, plan: Plan) -> tuple[int | None, str]:
    """Slurm holds a job to its `--mem`, whatever the node has."""
    text = (build.site.cluster.default_sbatch_directives | build.recipe.sbatch_directives).get("mem", "0")
    asked = (parse_size(text) or 0) * (MIB if text.isdecimal() else 1)
    if asked and asked < (plan.host_memory_limit or asked + 1) and not plan.local:
        return asked, f" (sbatch_directives.mem {text})"
    return plan.host_memory_limit, ""


def _largest(build: Build, pins: list[Pinned], excess: int) -> tuple[Path, str, str]:
    """Return the path of the setting that pins the most on a node, why it pins so much, and the fix."""
    owners = {pin.owner for pin in pins}
    candidates: list[tuple[int, Path, str, str, str]] = []
    for role in build.roles.values():
        ranks = role.local_ranks * sum(worker.name in owners for worker in role.workers)
        for pin in role.pins:
            key, value, path = pin.setting
            reason = f"{key} is {pin.rule}, and {ranks} {role.name} ranks share the node"
            candidates.append((pin.bytes * ranks, path, key, str(value), reason))
    for name, role in build.roles.items():
        workers = {worker.name for worker in role.workers}
        if own_pins := [held for held in pins if held.estimated and held.owner in workers]:
            key = role.key("hicache-size" if "hicache-size" in role else "hicache-ratio")
            reason = f"{own_pins[0].use} on the {name} ranks is estimated, and {key} sets its size"
            candidates.append((sum(held.bytes for held in own_pins), role.path(key), key, str(role.get(key)), reason))
    for index, service in enumerate(build.recipe.services):
        named = rf"{re.escape(service.name)}(-[0-9]+)?$"
        own = [p.bytes for p in pins if p.use == "store segment" and re.match(named, p.owner)]
        if own:
            reason = f"each of the {len(own)} {service.name} processes on the node mounts {SEGMENT}"
            candidates.append((sum(own), ("services", index, "env", SEGMENT), SEGMENT, f"{own[0] // GIB}gb", reason))
        if own := [p.bytes for p in pins if p.use == OWN_SEGMENT and p.bytes and re.match(named, p.owner)]:
            reason = f"each of the {len(own)} {service.name} processes on the node mounts a segment"
            candidates.append(
                (sum(own), ("services", index, "args"), "global_segment_size", f"{own[0] // GIB}GB", reason)
            )
    if not candidates:
        return ("services",), "the Mooncake stores hold that memory", f"lower {SEGMENT} in the store services"
    size, path, key, value, reason = max(candidates, key=lambda candidate: candidate[0])
    number = re.fullmatch(r"([0-9.]{1,20}) *([A-Za-z]*)", value)
    share = (size - excess) / max(size, 1)
    if number and parse_size(number[1]) and (fits := int(float(number[1]) * share)) > 0 and size > GB:
        return path, reason, f"set {key} to {fits}{number[2]} or less"
    return path, reason, f"lower {key} and the node's other caches"
