"""What SGLang's prefill and decode workers must have in common."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.transfer import KV_DTYPE, QUANTIZATION, SERVED_NAME, Agreement, settings_agree
from launcher.diagnostics import Diagnostic
from launcher.engines.sglang.config import TRANSFER_BACKEND, SglangConfig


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
