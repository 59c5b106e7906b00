"""The concurrencies that the load client measures: the recipe's list, or those that `auto` picks from the results."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from statistics import fmean
from typing import Any

from launcher.programs import report
from launcher.programs.bench.auto import Search, conclusion, next_concurrency
from launcher.programs.bench.readings import Limits, Measurement, mean_at, reading_of, shares_of_limits

Results = Sequence[Mapping[str, Any]]

_SETTINGS = [field.name for field in fields(Search) if field.name != "limits"]


def add_sweep_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--concurrencies", required=True, help="such as 4,8,16; or auto")
    for name in _SETTINGS:
        parser.add_argument(f"--auto-{name}", type=int)


def concurrencies(args: argparse.Namespace, results: Results, data_set_size: int) -> Iterator[int]:
    """Yield each concurrency to measure. The caller adds its result to `results` before it asks for the next."""
    if args.concurrencies != "auto":
        yield from map(int, args.concurrencies.split(","))
        return
    search, statistic = _search(args), args.limit_statistic
    ceiling = "benchmark.auto.most"
    # A point sends each of a data set's requests at most once, so no more than those can be in flight.
    if 0 < data_set_size < search.most:
        search, ceiling = replace(search, most=data_set_size), "the size of the data set"
    readings: list[Measurement] = []
    while (level := next_concurrency(search, readings)) is not None:
        report("progress", _progress(search, readings, level, statistic))
        yield level
        # Its figures would mislead the search, and it fails the job in any case.
        if not results[-1]["valid"]:
            report("warning", f"the search stops, because the point at concurrency {level} is invalid")
            return
        readings.append(reading_of(results[-1], statistic))
    found = conclusion(search, readings)
    if found.concurrency is None:
        report("warning", _unmet(search, readings, statistic), search=asdict(found))
        return
    winning = [result for result in results if result["max_concurrency"] == found.concurrency]
    if search.limits.tpot_ms and not any(f"{statistic}_tpot_ms" in result for result in winning):
        report("warning", "the limit on TPOT could not be checked: each reply had one token, or arrived all at once")
    why = {
        "limit": f"a little more breaks {_limits(search.limits, statistic)}",
        "saturated": "throughput no longer rises beyond it",
        "most": f"more may be better, but {ceiling} allows only {search.most:,}",
        "points": f"more may be better, but benchmark.auto.points allows only {search.points}",
    }[found.reason]
    if search.fit and found.reason == "points":
        why = f"it is the highest within {_limits(search.limits, statistic)} of the {len(readings)} points measured"
    rate = fmean(result["output_throughput"] for result in winning)
    figures = f"{rate:,.0f} output tokens/s and {_latencies(mean_at(readings, found.concurrency), statistic)}"
    report("result", f"the search chose concurrency {found.concurrency}, with {figures}; {why}", search=asdict(found))


def _search(args: argparse.Namespace) -> Search:
    ttft, tpot = (seconds and seconds * 1000 for seconds in (args.limit_ttft_seconds, args.limit_tpot_seconds))
    given = {name: value for name in _SETTINGS if (value := getattr(args, f"auto_{name}")) is not None}
    return Search(Limits(ttft, tpot), **given)


def _progress(search: Search, readings: Sequence[Measurement], level: int, statistic: str) -> str:
    again = " again" if any(reading.concurrency == level for reading in readings) else ""
    step = f"point {len(readings) + 1} of at most {search.points} is concurrency {level}{again}"
    if not readings:
        goal = f"the most throughput within {_limits(search.limits, statistic)}"
        return f"searching for {'where throughput stops rising' if search.limits == Limits() else goal}; {step}"
    last = readings[-1]
    share = max(shares_of_limits(search.limits, last))
    used = f" ({share:.0%} of the limit)" if share else ""
    return f"concurrency {last.concurrency} had {_latencies(last, statistic)}{used}; {step}"


def _unmet(search: Search, readings: Sequence[Measurement], statistic: str) -> str:
    def worst(level: int) -> Measurement:
        return max((one for one in readings if one.concurrency == level), key=share)

    def share(reading: Measurement) -> float:
        return max(shares_of_limits(search.limits, reading))

    nearest = min((worst(reading.concurrency) for reading in readings), key=share)
    return (
        f"no concurrency that was measured meets {_limits(search.limits, statistic)}; "
        f"the nearest is {nearest.concurrency}, with {_latencies(nearest, statistic)}"
    )


def _latencies(reading: Measurement, statistic: str) -> str:
    named = (("TTFT", reading.ttft_ms), ("TPOT", reading.tpot_ms))
    return f"{statistic} " + ", ".join(f"{name} {value:,.2f} ms" for name, value in named if value is not None)


def _limits(limits: Limits, statistic: str) -> str:
    named = (("TTFT", limits.ttft_ms), ("TPOT", limits.tpot_ms))
    return f"{statistic} " + " and ".join(f"{name} <= {value:,g} ms" for name, value in named if value)
