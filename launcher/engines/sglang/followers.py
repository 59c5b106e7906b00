"""The flags and variables that `bench --vary` moves along with those that it varies."""

from collections.abc import Collection

from launcher.engines.base import Ways, following
from launcher.engines.sglang import dispatch
from launcher.engines.sglang.config import SglangConfig

#: SGLang's own largest graph is at least this on the GPUs that pdctl knows.
_DEFAULT_GRAPH = 256


def largest_graph(role: SglangConfig, changed: Collection[str]) -> Ways:
    """A batch above the largest CUDA graph decodes much more slowly, which would be blamed on the batch."""
    requests = -(-role.integer("max-running-requests", 0) // role.attention_dp)
    if not (
        "max-running-requests" in changed and requests and role.name != "prefill" and dispatch.graphs_are_known(role)
    ):
        return []
    if not (found := dispatch.largest_graph(role)):
        names = ("cuda-graph-max-bs-decode", "cuda-graph-max-bs") if requests > _DEFAULT_GRAPH else ()
        return [{(*role.block, name): requests} for name in names]
    key, largest = found
    if not isinstance(sizes := role.get(role.usual_name(key)), list):
        return following(role, role.usual_name(key), requests)
    # A batch is padded to the next size, so the list goes on in steps of an eighth.
    more = [*range(largest, requests, max(requests // 8, 1))[1:], requests]
    return [{(*role.block, key): [*sizes, *more]}] if requests > largest else []


def draft_tokens(role: SglangConfig, changed: Collection[str]) -> Ways:
    steps, is_chain = role.integer("speculative-num-steps", 0), role.integer("speculative-eagle-topk") == 1
    is_needed = "speculative-num-steps" in changed and steps and is_chain
    return following(role, "speculative-num-draft-tokens", steps + 1) if is_needed else []


def prefill_budget(role: SglangConfig, changed: Collection[str]) -> Ways:
    chunk = role.integer("chunked-prefill-size", 0) // role.attention_dp
    is_needed = "chunked-prefill-size" in changed and chunk > role.integer("max-prefill-tokens", chunk)
    return following(role, "max-prefill-tokens", chunk) if is_needed else []


def dispatch_buffer(role: SglangConfig, changed: Collection[str]) -> Ways:
    """The experts' buffer must hold the largest step, or the worker dies as it starts."""
    leaders = {"speculative-num-draft-tokens", "max-running-requests"}
    short = (
        one for one in dispatch.shortages(role) if one.can_grow and not {one.step.flag, *leaders}.isdisjoint(changed)
    )
    if not (most := max(short, key=lambda one: one.need, default=None)):
        return []
    written = role.env.get(most.variable)
    return [{written.path if written else ("roles", role.name, "env", most.variable): f'"{most.need}"'}]
