"""The benchmark's load against decode's largest CUDA graph. A larger batch runs without one, in silence."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.benchmark import request_tokens
from launcher.compiler.workloads.common import concurrencies
from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig

#: Some requests are always with prefill or in a queue, so a load that is only a little larger may never fill a batch.
_MARGIN = 2
#: The KV cache's size is not known before the model loads. Beyond so many tokens, it may be full before a graph is.
_CACHED_TOKENS = 1_000_000


def batch_fits_graph(role: RoleConfig, flag: str, graph: int, groups: int, admits: int) -> Iterator[Diagnostic]:
    """Engines call this. `flag` limits a graph to `graph` requests, and a worker runs `groups` batches side by side.

    Each batch `admits` so many requests, or 0 if the recipe does not say.
    """
    build = role.build
    is_closed_loop = build.recipe.benchmark.req_rate == float("inf")
    if role.name == "prefill" or not (is_closed_loop and 0 < graph * sum(request_tokens(build)) <= _CACHED_TOKENS):
        return
    load = max(concurrencies(build), default=0)
    share = load // (len(role.workers) * groups)
    batch = min(share, admits or share)
    if share >= _MARGIN * graph and batch > graph:
        message = (
            f"at concurrency {load} a batch in {role.name} has up to {batch} requests, but {role.key(flag)} "
            f"gives CUDA graphs for only {graph}, and a larger batch decodes much more slowly"
        )
        fix = f"raise {role.key(flag)} to {batch}, or limit the running requests to what the graphs hold"
        yield role.source.warning("graph-too-small", role.path(flag), message, fix)
