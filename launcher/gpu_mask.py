"""Which of a node's GPUs a job may use. This module runs on nodes: standard library only, Python 3.9."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def within_mask(devices: Sequence[dict[str, Any]], mask: str | None) -> list[dict[str, Any]]:
    """Return the devices that a value of CUDA_VISIBLE_DEVICES names, in its order. Each has an `index` and a `uuid`."""
    if not mask or "MIG-" in mask:
        return list(devices)
    return [
        device
        for entry in map(str.strip, mask.split(","))
        for device in devices
        if entry == str(device["index"]) or (entry.startswith("GPU-") and device["uuid"].startswith(entry))
    ]
