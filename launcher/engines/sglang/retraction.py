"""The host memory in which a decode worker keeps the KV cache of requests that it has to set aside.

From 0.5.18 on, SGLang pins a pool for this without being asked, for models with plain multi-head attention. Each rank's
pool is hicache-size if that is set, or else hicache-ratio times its KV pool on the GPU. With neither, it is a fifth of
that pool but at least one request of the full context, and SGLang shrinks it if the node is short of memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from launcher.checks.flags.catalogue import release_of
from launcher.checks.gpu_memory import weights_per_rank
from launcher.checks.model_files import Model
from launcher.engines.base import RankPin
from launcher.engines.sglang.config import DECODE_OFFLOAD, SglangConfig
from launcher.recipe.flags import Written
from launcher.sizes import GB

_BACKUP = "disaggregation-decode-retraction-backup"
_DEFAULT_RATIO = 0.2
#: With any of these, SGLang copies a request to ordinary memory only when it retracts it.
_INSTEAD = ("disaggregation-decode-enable-radix-cache", "enable-priority-scheduling", DECODE_OFFLOAD)
#: Parts of the keys by which a model's config shows latent attention or recurrent state, which get no pool.
_OTHER_ATTENTION = ("_lora_rank", "linear_", "mamba", "hybrid_override_pattern")


def may_have_pool(role: SglangConfig) -> bool:
    """Whether the role's flags allow the pool. The model and the release decide the rest."""
    if role.name != "decode" or role.has_host_cache or not role.uses_gpus:
        return False
    by_default = not any(map(role.on, _INSTEAD)) and role.integer("decode-context-parallel-size") == 1
    return role.get(_BACKUP) == "host_pool" if _BACKUP in role else by_default


def retraction_pool(role: SglangConfig, model: Model) -> Iterator[RankPin]:
    config, source = model.config, role.engine.flag_source
    if not (may_have_pool(role) and role.ranks_are_known and source):
        return
    release = release_of(role, source, None)
    is_plain = not any(part in key for key in config for part in _OTHER_ATTENTION)
    if not release.catalogue.matches(_BACKUP, release.bits) or not (is_plain or _BACKUP in role):
        return
    use = "decode's retraction pool"
    if role.integer("hicache-size", 0):
        yield from role.pin(role.find("hicache-size"), GB, use, "GB per rank")
    elif (token := _bytes_per_token(role, config)) and (pool := _pool_bytes(role, model, token)):
        longest = min((role.context_length or _count(config, "max_position_embeddings")) * token, pool)
        ratio = role.number("hicache-ratio")
        size = pool * ratio if ratio else max(pool * _DEFAULT_RATIO, longest)
        setting = role.find("hicache-ratio") or Written("hicache-ratio", _DEFAULT_RATIO, role.block)
        yield RankPin(max(int(size), 0), use, setting, "a multiple of each rank's KV pool")


def _bytes_per_token(role: SglangConfig, config: Mapping[str, Any]) -> float:
    """Return the K and V of one token on one rank, or 0 if the config does not say."""
    heads = _count(config, "num_attention_heads")
    kv_heads = max((_count(config, "num_key_value_heads") or heads) // role.attention_ranks, 1)
    head_size = _count(config, "head_dim") or _count(config, "hidden_size") // (heads or 1)
    dtype = str(role.get("kv-cache-dtype"))
    value_bytes = 1 if "fp8" in dtype else 0.5 if "fp4" in dtype else 2
    return 2 * _count(config, "num_hidden_layers") / role.pp * kv_heads * head_size * value_bytes


def _pool_bytes(role: SglangConfig, model: Model, token: float) -> float:
    """Return the KV pool of one rank on its GPU, or 0 if its size is not known."""
    whole = role.build.hardware.gpu_memory
    sizes = [whole * (role.memory_fraction or 0.85) - weights_per_rank(role, model)] if whole else []
    sizes += [role.tokens("max-total-tokens") * token] if role.tokens("max-total-tokens") else []
    return max(min(sizes, default=0), 0)


def _count(config: Mapping[str, Any], key: str) -> int:
    value = config.get(key)
    return value if isinstance(value, int) and 0 < value < 1 << 40 else 0
