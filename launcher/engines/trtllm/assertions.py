"""The combinations of settings that TensorRT-LLM refuses. With no catalogue of its releases, most are warnings."""

from __future__ import annotations

from functools import partial

from launcher.engines.base import Assertion

_refuses = partial(Assertion, by="TensorRT-LLM")
_TRANSCEIVER = "cache-transceiver-config"

ASSERTIONS = (
    _refuses("enable-lm-head-tp-in-adp", "enable-attention-dp", severity="error"),
    _refuses("moe-config.backend=WIDEEP", "enable-attention-dp"),
    _refuses(f"{_TRANSCEIVER}.transceiver_runtime=PYTHON {_TRANSCEIVER}.backend!=NIXL|DEFAULT"),
    _refuses(f"{_TRANSCEIVER}.enable_pipelined_transfer", "enable-chunked-prefill"),
    _refuses(f"{_TRANSCEIVER}.enable_pipelined_transfer {_TRANSCEIVER}.kv_cache_bounce_size_mb"),
    _refuses("scheduler-config.capacity_scheduler_policy!=GUARANTEED_NO_EVICT kv-connector-config"),
)
