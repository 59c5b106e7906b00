"""`benchmark.limits` as a client's options. The client writes them into its results, and `auto` searches by them."""

from __future__ import annotations

from launcher.compiler.build import Build
from launcher.diagnostics import Refusal
from launcher.recipe.schema import LimitsBlock

_WHERE = ("benchmark", "limits")
#: The types whose answers have `osl` tokens.
_FIXED_LENGTHS = ("sa-bench", "sglang-bench", "router")
BOTH_GIVEN = "benchmark.limits has both tpot and intvty, which are the same limit: intvty is 1 / tpot"


def seconds(time: str) -> float:
    """Return the seconds in a time that the schema has accepted, such as `2s` or `20ms`."""
    return float(time[:-2]) / 1000 if time.endswith("ms") else float(time[:-1])


def limit_options(build: Build) -> list[str]:
    """Raises Refusal."""
    limits = build.recipe.benchmark.limits
    given = {"ttft": seconds(limits.ttft) if limits.ttft else None, "tpot": _tpot(build)}
    if limits != LimitsBlock() and limits == LimitsBlock(statistic=limits.statistic):
        message = "benchmark.limits has a statistic, but no limit to apply it to"
        build.diagnostics.warning("no-effect", (*_WHERE, "statistic"), message, "add ttft, tpot or intvty")
    words = [f"--limit-{name}-seconds={value}" for name, value in given.items() if value]
    return [*words, f"--limit-statistic={limits.statistic}"] if words else []


def _tpot(build: Build) -> float | None:
    """Return the limit on the time per output token in seconds, however it is written."""
    benchmark = build.recipe.benchmark
    tpot, intvty = benchmark.limits.tpot, benchmark.limits.intvty
    if tpot is not None and intvty is not None:
        raise Refusal(build.source.error("benchmark", (*_WHERE, "intvty"), BOTH_GIVEN, "remove one of the two"))
    key, written, example = ("intvty", intvty, "50") if tpot is None else ("tpot", tpot, "20ms")
    if isinstance(written, list):
        message = f"benchmark.limits.{key} is a list, and one job can have only one such limit"
        fix = f"give one value, as in {key}: {example}, or use pdctl tune to find the best topology for each"
        raise Refusal(build.source.error("benchmark", (*_WHERE, key), message, fix))
    if written is None:
        return None
    if benchmark.osl == 1 and benchmark.type in _FIXED_LENGTHS and benchmark.dataset_name != "custom":
        message = f"benchmark.limits.{key} has no effect, because an answer of one token (osl: 1) has no TPOT"
        build.diagnostics.warning("no-effect", (*_WHERE, key), message, f"remove {key}, or raise benchmark.osl")
        return None
    return seconds(written) if isinstance(written, str) else 1 / written
