"""Settings that SGLang's parser accepts, but that later crash it, do nothing, or keep prefill and decode apart."""

from collections.abc import Iterator

from launcher.checks.benchmark import must_hold
from launcher.checks.transfer import (
    KV_DTYPE,
    QUANTIZATION,
    SERVED_NAME,
    Agreement,
    only_for,
    settings_agree,
    variables_agree,
)
from launcher.diagnostics import Diagnostic, plural
from launcher.engines.base import PP
from launcher.engines.sglang.config import DECODE_OFFLOAD, TRANSFER_BACKEND, SglangConfig

_SPECULATION = ("speculative-num-steps", "speculative-num-draft-tokens", "speculative-draft-model-path")
POOL = "SGLANG_MOONCAKE_CUSTOM_MEM_POOL"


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
        setting = role.show("dist-init-addr")
        message = f"{setting} must be each {role.name} worker's first node, which Slurm has yet to choose"
        is_fatal = _is_loopback(role.get("dist-init-addr")) or len(role.workers) > 1
        report = role.source.error if is_fatal else role.source.warning
        yield report("launcher-flag", role.path("dist-init-addr"), message, remove("dist-init-addr"))
    if _is_loopback(role.get("host")) and role.facts.nodes > 1 and not role.facts.is_local and role.name != "decode":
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
        message = f"{path[-1]} puts the last {role.name} rank on GPU {last}, but the worker sees only its own GPUs, "
        message += f"numbered 0 to {own - 1}"
        fix = f"remove {path[-1]}, since pdctl gives each worker its own GPUs"
        yield role.source.error("gpu-overlap", path, message, fix)


def token_budget(role: SglangConfig) -> Iterator[Diagnostic]:
    """Any request must fit in the KV cache."""
    isl, osl, _ = role.facts.traffic
    return must_hold(role, "max-total-tokens", isl + (0 if role.name == "prefill" else osl), f"a request (isl {isl})")


def decode_only(role: SglangConfig) -> Iterator[Diagnostic]:
    return only_for(role, DECODE_OFFLOAD, "decode")


def same_settings(prefill: SglangConfig, decode: SglangConfig) -> Iterator[Diagnostic]:
    pages, model = Agreement("page-size", "page size"), Agreement("model-path", "model", "warning")
    backend = Agreement(TRANSFER_BACKEND, "transfer backend", default="mooncake")
    return settings_agree(prefill, decode, pages, KV_DTYPE, backend, model, SERVED_NAME, QUANTIZATION)


def pipeline_stages(prefill: SglangConfig, decode: SglangConfig) -> Iterator[Diagnostic]:
    if prefill.ranks_are_known and decode.ranks_are_known and decode.pp not in (1, prefill.pp):
        message = f"decode has {decode.show(PP)} and prefill has {prefill.pp}, "
        message += "but SGLang transfers the KV cache only to one pipeline stage, or to as many as prefill has"
        fix = f"set decode's {decode.key(PP)} to {' or '.join(map(str, sorted({1, prefill.pp})))}"
        yield decode.source.error("prefill-decode-mismatch", decode.path(PP), message, fix)


def staging(prefill: SglangConfig, decode: SglangConfig) -> Iterator[Diagnostic]:
    """Only a transfer between attention groups of different widths goes through the buffer."""

    def is_on(value: str | None) -> bool:
        return str(value).lower() in ("1", "true", "yes", "y")

    effect = "only one end of a transfer has a staging buffer"
    if prefill.attention_width != decode.attention_width:
        yield from variables_agree(prefill, decode, "SGLANG_DISAGG_STAGING_BUFFER", effect, is_on)


def nvlink_pool(role: SglangConfig) -> Iterator[Diagnostic]:
    """KV transfer over NVLink takes a rack, a variable for Mooncake's transport, and one for its allocator."""
    pool, hardware = role.env.get(POOL), role.facts.hardware
    if role.name == "agg" or role.kv_transport not in ("nvlink", "mooncake"):
        return
    is_for_nvlink = pool and (pool.value.lower() == "true" or pool.value == "NVLINK")
    if role.kv_transport == "mooncake":
        if pool and is_for_nvlink and hardware.has_nvlink_racks:
            message = f"{role.name} has {POOL} without MC_FORCE_MNNVL, so Mooncake uses RDMA if it finds a device"
            yield role.source.warning("no-effect", pool.path, message, f'set MC_FORCE_MNNVL to "1", or remove {POOL}')
        return
    force = role.env["MC_FORCE_MNNVL"]
    is_in_both = all(force.key in spec.env for spec in role.facts.recipe.roles.values())
    remove = f"remove {force.key}{' from both roles' * is_in_both}"
    if hardware.gpu_memory and not hardware.has_nvlink_racks and role.facts.spans_nodes:
        message = f"MC_FORCE_MNNVL sends the KV cache over NVLink, which does not join {role.facts.gpu_type} nodes"
        yield role.source.warning("nvlink-domain", force.path, message, remove)
    elif not is_for_nvlink:
        state = f"is {pool.value!r}, not NVLINK or true" if pool else "is not set"
        message = f"{role.name} has MC_FORCE_MNNVL, but {POOL} {state}, so the KV cache cannot be sent over NVLink"
        fix = f"set {POOL} to NVLINK, or {remove}"
        yield role.source.warning("bad-variable", (pool or force).path, message, fix)
