"""The concurrencies that the load client measures: the recipe's list, or those that the search of `auto` picks."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from statistics import fmean
from typing import Any

from launcher.measure.auto import Search, conclusion, next_concurrency
from launcher.measure.curves import Measurement, mean_at, measurement_of, shares_of_limits
from launcher.measure.limits import Limits
from launcher.measure.point import point_of
from launcher.programs.bench.recording import limits_of
from launcher.step_io import report
from launcher.values import replace

_SETTINGS = [field.name for field in fields(Search) if field.name != "limits"]


def add_sweep_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--concurrencies", required=True, help="such as 4,8,16; or auto")
    for name in _SETTINGS:
        parser.add_argument(f"--auto-{name.replace('_', '-')}", type=int)
    for latency in ("ttft", "tpot"):
        parser.add_argument(f"--aim-{latency}-seconds", type=float, help="what to search for, in place of the limits")


def search_of(args: argparse.Namespace) -> Search:
    given = {name: value for name in _SETTINGS if (value := getattr(args, f"auto_{name}")) is not None}
    return Search(limits_of(args), **given)


def latencies_of(reading: Measurement, statistic: str) -> str:
    named = (("TTFT", reading.ttft_ms), ("TPOT", reading.tpot_ms))
    return f"{statistic} " + ", ".join(f"{name} {ms:,.2f} ms" for name, ms in named if ms is not None)


def concurrencies(args: argparse.Namespace, results: Sequence[Mapping[str, Any]], data_set_size: int) -> Iterator[int]:
    """Yield each concurrency to measure. The caller adds its result to `results` before it asks for the next."""
    if args.concurrencies == "auto":
        yield from _Searching(args, data_set_size).run(results)
    else:
        yield from map(int, args.concurrencies.split(","))


class _Searching:
    def __init__(self, args: argparse.Namespace, data_set_size: int) -> None:
        search = search_of(args)
        self._limits, self._statistic = search.limits, args.limit_statistic
        aim = Limits(args.aim_ttft_seconds, args.aim_tpot_seconds, statistic=self._statistic)
        self._search, self._ceiling = replace(search, limits=aim) if aim.seconds else search, "benchmark.auto.most"
        self._points = self._search.points
        #: What it searches within, in words. An aim must not read as the user's limit.
        self._goal = f"its aim ({str(aim).replace('<=', 'near')})" if aim.seconds else str(self._limits)
        self._readings: list[Measurement] = []
        # A point sends each of a data set's requests at most once, so no more than those can be in flight.
        if 0 < data_set_size < self._search.most:
            self._search, self._ceiling = replace(self._search, most=data_set_size), "the size of the data set"

    def run(self, results: Sequence[Mapping[str, Any]]) -> Iterator[int]:
        while (level := next_concurrency(self._search, self._readings)) is not None:
            report("progress", self._progress(level, len(results) + 1))
            yield level
            point = point_of(results[-1])
            if point.reason:
                report("warning", f"the search stops, because the point at concurrency {level} is invalid")
                return
            if "warm_cache" in point.marks:
                self._conclude(results, "it stopped early, because a cache may have answered its last point")
                return
            if point.counts:
                self._readings.append(measurement_of(point, self._statistic))
                continue
            # Its figures would mislead the search. It is measured again, or lower if the client could not keep up.
            self._search = replace(self._search, points=self._search.points - 1)
            if "client_bottleneck" in point.marks:
                self._search, self._ceiling = replace(self._search, most=max(level * 3 // 4, 1)), "the load client"
        self._conclude(results)

    def _conclude(self, results: Sequence[Mapping[str, Any]], why: str = "") -> None:
        search, readings = self._search, self._readings
        if not readings:
            report("warning", "the search has no winner, because none of its points can be ranked", kind="unmet")
            return
        found = conclusion(search, readings)
        if found.concurrency is None:
            kind = "unmet" if search.limits is self._limits else "missed_aim"
            report("warning", self._unmet(), search=asdict(found), kind=kind)
            return
        winning = [one for one in results if one["max_concurrency"] == found.concurrency and point_of(one).counts]
        if search.limits.tpot and not any(f"{self._statistic}_tpot_ms" in result for result in winning):
            what = "each reply had one token, or arrived all at once"
            report("warning", f"the limit on TPOT could not be checked: {what}")
        reasons = {
            "limit": f"a little more breaks {self._goal}",
            "saturated": "throughput no longer rises beyond it",
            "most": f"more may be better, but {self._ceiling} allows only {search.most:,}",
            "points": f"more may be better, but benchmark.auto.points allows only {self._points}",
        }
        if search.fit:
            reasons["points"] = f"it is the highest within {self._goal} of the {len(readings)} points measured"
        rate = fmean(result["output_throughput"] for result in winning)
        figures = f"{rate:,.0f} output tokens/s and {self._latencies(mean_at(readings, found.concurrency))}"
        message = f"the search chose concurrency {found.concurrency}, with {figures}; {why or reasons[found.reason]}"
        report("result", message, search=asdict(found))

    def _progress(self, level: int, number: int) -> str:
        again = " again" if any(reading.concurrency == level for reading in self._readings) else ""
        step = f"point {number} of at most {self._points} is concurrency {level}{again}"
        if not self._readings:
            goal = f"the most throughput within {self._goal}"
            if self._limits.seconds and self._search.limits is not self._limits:
                goal += f"; the limits are {self._limits}"
            return f"searching for {goal if self._search.limits.seconds else 'where throughput stops rising'}; {step}"
        last = self._readings[-1]
        used = f" ({share:.0%} of the limit)" if (share := max(shares_of_limits(self._limits, last))) else ""
        return f"concurrency {last.concurrency} had {self._latencies(last)}{used}; {step}"

    def _unmet(self) -> str:
        def worst(level: int) -> Measurement:
            return max((one for one in self._readings if one.concurrency == level), key=share)

        def share(reading: Measurement) -> float:
            return max(shares_of_limits(self._search.limits, reading))

        nearest = min((worst(reading.concurrency) for reading in self._readings), key=share)
        return (
            f"no concurrency that was measured meets {self._goal}; "
            f"the nearest is {nearest.concurrency}, with {self._latencies(nearest)}"
        )

    def _latencies(self, reading: Measurement) -> str:
        return latencies_of(reading, self._statistic)
