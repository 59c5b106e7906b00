"""What SGLang's prefill and decode workers must have in common."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.network import spans_nodes
from launcher.checks.transfer import KV_DTYPE, QUANTIZATION, SERVED_NAME, Agreement, settings_agree, variables_agree
from launcher.diagnostics import Diagnostic
from launcher.engines.base import PP
from launcher.engines.sglang.config import TRANSFER_BACKEND, SglangConfig

POOL = "SGLANG_MOONCAKE_CUSTOM_MEM_POOL"


def same_settings(prefill: SglangConfig, decode: SglangConfig) -> Iterator[Diagnostic]:
    return settings_agree(
        prefill,
        decode,
        Agreement("page-size", "page size"),
        KV_DTYPE,
        Agreement(TRANSFER_BACKEND, "transfer backend", default="mooncake"),
        Agreement("model-path", "model", "warning"),
        SERVED_NAME,
        QUANTIZATION,
    )


def pipeline_stages(prefill: SglangConfig, decode: SglangConfig) -> Iterator[Diagnostic]:
    if prefill.ranks_are_known and decode.ranks_are_known and decode.pp not in (1, prefill.pp):
        message = (
            f"decode has {decode.show(PP)} and prefill has {prefill.pp}, "
            "but SGLang transfers the KV cache only to one pipeline stage, or to as many as prefill has"
        )
        fix = f"set decode's {decode.key(PP)} to {' or '.join(map(str, sorted({1, prefill.pp})))}"
        yield decode.source.error("prefill-decode-mismatch", decode.path(PP), message, fix)


def staging(prefill: SglangConfig, decode: SglangConfig) -> Iterator[Diagnostic]:
    def is_on(value: str | None) -> bool:
        return str(value).lower() in ("1", "true", "yes", "y")

    effect = "only one end of a transfer has a staging buffer"
    return variables_agree(prefill, decode, "SGLANG_DISAGG_STAGING_BUFFER", effect, is_on)


def nvlink_pool(role: SglangConfig) -> Iterator[Diagnostic]:
    """KV transfer over NVLink takes a rack, a variable for Mooncake's transport, and one for its allocator."""
    pool, hardware = role.env.get(POOL), role.build.hardware
    if role.name == "agg" or role.kv_transport not in ("nvlink", "mooncake"):
        return
    is_for_nvlink = pool and (pool.value.lower() == "true" or pool.value == "NVLINK")
    if role.kv_transport == "mooncake":
        if pool and is_for_nvlink and hardware.has_nvlink_racks:
            message = f"{role.name} has {POOL} without MC_FORCE_MNNVL, so Mooncake uses RDMA if it finds a device"
            yield role.source.warning("no-effect", pool.path, message, f'set MC_FORCE_MNNVL to "1", or remove {POOL}')
        return
    force = role.env["MC_FORCE_MNNVL"]
    if hardware.gpu_memory and not hardware.has_nvlink_racks and spans_nodes(role.build):
        message = f"MC_FORCE_MNNVL sends the KV cache over NVLink, which does not join {role.build.gpu_type} nodes"
        yield role.source.warning("nvlink-domain", force.path, message, "remove MC_FORCE_MNNVL")
    elif not is_for_nvlink:
        state = f"is {pool.value!r}, not NVLINK or true" if pool else "is not set"
        message = f"{role.name} has MC_FORCE_MNNVL, but {POOL} {state}, so the KV cache cannot be sent over NVLink"
        fix = f"set {POOL} to NVLINK, or remove MC_FORCE_MNNVL"
        yield role.source.warning("bad-variable", (pool or force).path, message, fix)
