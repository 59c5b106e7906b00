"""The points that a client of sessions measures: the recipe's list, or the screens and full points of `auto`."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import asdict

from launcher.durations import spoken
from launcher.measure import screening
from launcher.measure.auto import PREDICTED_SESSIONS, Search
from launcher.measure.curves import Measurement, measurement_of, strain
from launcher.measure.early_end import COLLAPSED_RATE, EarlyEnd
from launcher.measure.point import ENDED_EARLY, SEARCHED, point_of, why_invalid
from launcher.measure.sessions.script import means_of
from launcher.programs.bench.recording import Points, limits_of
from launcher.programs.bench.sessions.player import Measured, Player, Wanted
from launcher.programs.bench.sweep import add_sweep_options, latencies_of, search_of
from launcher.step_io import report
from launcher.values import replace

#: By default only `screens` and `full_points` limit a search.
_MOST_POINTS = 1000
#: A search ends after so many points that something disturbed.
_MOST_SPOILT = 3
#: With its warm-up and its end, a full point takes about so many times its duration.
_FULL_POINT = 1.25


def add_session_sweep_options(parser: argparse.ArgumentParser) -> None:
    add_sweep_options(parser)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--screen-seconds", type=float)


def sweep(
    args: argparse.Namespace, points: Points, in_full: Callable[[Wanted], Measured], player: Player | None
) -> int:
    """Measure all points, and return the client's exit status. The `player` is needed for screens."""
    if args.concurrencies == "auto":
        assert player
        _Screening(args, points, in_full, player).run()
    else:
        for level in map(int, args.concurrencies.split(",")):
            if points.recall(level):
                continue
            result, problems, has_cancelled, also_sent = in_full(Wanted(level, args.seconds))
            if not points.add(result, "", problems, has_cancelled, also_sent):
                break
    return points.status()


class _Screening:
    def __init__(
        self, args: argparse.Namespace, points: Points, in_full: Callable[[Wanted], Measured], player: Player
    ) -> None:
        self._args, self._points, self._in_full, self._player = args, points, in_full, player
        self._predicted = 0 if args.auto_first else int(os.environ.get(PREDICTED_SESSIONS) or 0)
        first = args.auto_first or self._predicted or screening.FIRST_SESSIONS
        self._search: Search = replace(search_of(args), first=first, points=args.auto_points or _MOST_POINTS)
        self._short = args.screen_seconds or screening.screen_seconds(args.seconds, means_of(player.script).pause)
        self._readings: list[Measurement] = []
        self._ceiling = "benchmark.auto.most"

    def run(self) -> None:
        search, spoilt = self._search, 0
        goal = f"the most throughput within {search.limits}" if search.limits.seconds else "the most throughput"
        origin = ", which pdctl size expects to be the most" * (0 < self._predicted <= search.most)
        start = f"screens of {spoken(self._short)}" if search.screens else "no screens"
        start += f", from concurrency {min(search.first, search.most):,}{origin}"
        report("progress", f"searching for {goal}, with {start}")
        while spoilt < _MOST_SPOILT and (wanted := screening.next_point(self._search, self._readings)):
            if self._is_too_late():
                self._conclude("more may be better, but the job's time limit leaves no room for another point")
                return
            goes_on = self._points.recall(wanted.concurrency) or self._measure(wanted)
            point = point_of(self._points.results[-1])
            if not goes_on or (point.reason and ENDED_EARLY not in point.result):
                report("warning", f"the search stops, because the point at concurrency {wanted.concurrency} is invalid")
                return
            if point.steers:
                self._readings.append(measurement_of(point, self._args.limit_statistic))
                continue
            # It is measured again, or lower if the client could not keep up.
            spoilt += 1
            if "client_bottleneck" in point.marks:
                self._ceiling = "the load client"
                self._search = replace(self._search, most=max(wanted.concurrency * 3 // 4, 1))
        self._conclude(f"{spoilt} of its points could not be ranked" if spoilt == _MOST_SPOILT else "")

    def _is_too_late(self) -> bool:
        """Whether there is a winner, and the job would be killed during another full point."""
        left = float(os.environ.get("SLURM_JOB_END_TIME") or "inf") - time.time()
        has_winner = screening.best_within(self._search, [one for one in self._readings if not one.is_screen])
        return bool(has_winner) and 0 < left < _FULL_POINT * self._args.seconds

    def _measure(self, wanted: screening.NextPoint) -> bool:
        """Return whether another point is worth running."""
        args, seconds = self._args, self._short if wanted.is_screen else self._args.seconds
        starts_slowly = self._player.script.is_recorded and not wanted.is_screen
        end = EarlyEnd(self._search.limits, seconds, screening.SETTLING * self._short, wanted.known_rate, starts_slowly)
        self._points.referee.empty_caches(is_repeated=False)
        measure = self._player.measure if wanted.is_screen else self._in_full
        result, problems, has_cancelled, also_sent = measure(Wanted(wanted.concurrency, seconds, wanted.is_screen, end))
        why = end.why
        if not why and result.get("completed") and why_invalid(result, args.max_failure_rate):
            # Requests that fail at a load which is too high anyway are no fault of the deployment.
            reading = measurement_of(point_of(result), args.limit_statistic)
            if strain(self._search.limits, reading) > 1 or reading.throughput < COLLAPSED_RATE * wanted.known_rate:
                why = "requests failed under its load"
        result |= {SEARCHED: True, "screen": wanted.is_screen or bool(why), **({ENDED_EARLY: why} if why else {})}
        return self._points.add(result, "", problems, has_cancelled, also_sent)

    def _conclude(self, why: str) -> None:
        search, readings, statistic = self._search, self._readings, self._args.limit_statistic
        found = screening.conclusion(search, readings)
        if found.reason == "screened":
            edge = f"the screens put the most sessions at about {screening.sessions_at_edge(search, readings):,.0f}"
            report("result", f"{edge}; that is no answer, and benchmark.auto.full_points is 0", search=asdict(found))
            return
        if found.concurrency is None:
            message = f"the search has no winner, because {why or 'no point of full length went well'}"
            full = [one for one in readings if not one.is_screen]
            if search.limits.seconds and readings and not why:
                nearest = min(full or readings, key=lambda one: (one.ended_early, strain(search.limits, one)))
                message = f"no concurrency that was measured{' in full' * bool(full)} meets {search.limits}; "
                message += f"the nearest is {nearest.concurrency}, with {latencies_of(nearest, statistic)}"
            report("warning", message, search=asdict(found), kind="unmet")
            return
        winner = next(one for one in readings if one.concurrency == found.concurrency and not one.is_screen)
        reasons = {
            "limit": f"more sessions break {limits_of(self._args)}",
            "collapsed": "throughput collapses with more sessions",
            "saturated": "throughput no longer rises beyond it",
            "most": f"more may be better, but {self._ceiling} allows only {search.most:,}",
            "points": "another may be better, but benchmark.auto allows no further point",
        }
        figures = f"{winner.throughput:,.2f} requests/s and {latencies_of(winner, statistic)}"
        message = f"the search chose concurrency {found.concurrency}, with {figures}; {why or reasons[found.reason]}"
        report("result", message, search=asdict(found))
