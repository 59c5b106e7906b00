"""Reads a replay's dumps before submission, so that a bad one costs no allocation."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from launcher.diagnostics import Diagnostic
from launcher.pipeline import Topology
from launcher.programs.bench.dumps import BadDump, read_dump, rollouts_of

_WHERE = ("benchmark", "dump")


def check_dumps(topology: Topology) -> Iterator[Diagnostic]:
    recipe, source, site = topology.loaded.recipe, topology.loaded.source, topology.site
    assert recipe is not None
    benchmark = recipe.benchmark
    rollouts = list(rollouts_of(site.absolute(benchmark.dump or ""), benchmark.rollouts, benchmark.evaluations))
    longest = 0
    for path in dict.fromkeys(rollout.path for rollout in rollouts):
        found = _longest_sample(path)
        if isinstance(found, str):
            fix = "use a file that slime's or miles's --save-debug-rollout-data wrote, whole"
            yield source.error("bad-dump", _WHERE, f"{path} {found}", fix)
            return
        longest = max(longest, found)
    if borrowed := [rollout.label for rollout in rollouts if rollout.fell_back]:
        message = f"{len(borrowed)} of the rollouts, from {borrowed[0]} on, have no dump and fall back to file 0"
        yield source.warning("dump-fallback", _WHERE, message, "lower benchmark.rollouts, or add their dumps")
    for name, role in topology.build.roles.items():
        if name != "prefill" and 0 < role.context_length < longest:
            message = f"a sample of the dump has {longest:,} tokens, more than {name}'s context length"
            message += f" of {role.context_length:,}"
            fix = f"raise {role.key(role.context_flag)} to {longest}"
            yield source.error("context-too-short", role.path(role.context_flag), message, fix)


@cache
def _longest_sample(path: str) -> int | str:
    """Return its length, or what is wrong with the file. The topologies of a sweep share their dumps."""
    try:
        return max(len(sample.prompt) + sample.response_length for sample in read_dump(path))
    except BadDump as error:
        return str(error)
