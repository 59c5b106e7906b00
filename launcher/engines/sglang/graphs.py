"""The CUDA graphs that SGLang captures for decoding."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.graphs import batch_fits_graph
from launcher.diagnostics import Diagnostic
from launcher.engines.base import DP
from launcher.engines.sglang.config import SglangConfig

#: The default of max-running-requests with speculation.
SPECULATING_REQUESTS = 48


def are_known(role: SglangConfig) -> bool:
    """Whether there are any, and the usual flags give their sizes."""
    is_off = role.on("disable-cuda-graph") or role.on("disable-decode-cuda-graph")
    return not (is_off or role.get("cuda-graph-backend-decode") == "disabled" or "cuda-graph-config" in role)


def largest(role: SglangConfig) -> tuple[str, int] | None:
    """Return the flag that sets the largest graph, and its number of requests."""
    if sizes := role.first("cuda-graph-bs-decode", "cuda-graph-bs"):
        words = map(str, sizes.value if isinstance(sizes.value, list) else [sizes.value])
        return sizes.key, max((int(word) for word in words if word.isdecimal() and len(word) < 19), default=0)
    most = role.first("cuda-graph-max-bs-decode", "cuda-graph-max-bs")
    return (most.key, role.integer(role.usual_name(most.key), 0)) if most else None


def holds_load(role: SglangConfig) -> Iterator[Diagnostic]:
    if are_known(role) and (found := largest(role)):
        admits = role.integer("max-running-requests", SPECULATING_REQUESTS if role.speculates else 0)
        groups = max(role.attention_dp, role.integer(DP))
        yield from batch_fits_graph(role, *found, groups, -(-admits // role.attention_dp))
