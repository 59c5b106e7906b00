"""Scores `concurrencies: auto` and `pdctl tune` for sessions in the world of session_world.py."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import NamedTuple

from bench.goals import Goal, print_goals
from bench.session_world import Deployment, Point, Request, Traffic
from launcher.measure import screening
from launcher.measure.auto import Search
from launcher.measure.curves import Measurement, strain
from launcher.measure.early_end import Answered, EarlyEnd, has_waited_too_long, lateness
from launcher.measure.limits import Limits
from launcher.measure.sessions.generated import Generated, SessionShape
from launcher.sizing.affinity import Affinity
from launcher.sizing.outlook import Outlook, outlook_of
from launcher.sizing.system import CacheSystem, SessionTraffic, Speeds
from launcher.tune.answers import answers
from launcher.tune.search import next_trials
from launcher.tune.trials import SearchProblem, SessionTerms, Split, Trial, TrialOutcome, WorkerShape

LOAD_SECONDS, FULL_SECONDS = 20 * 60, 3600
#: Between two points: the last replies, the workers' draining, and the emptying of the caches.
_PAUSE_SECONDS = 45
#: The standard deviations of a point's speeds of prefill and decode, beside the chance in its own requests.
_NOISE = 0.02, 0.01
#: The world's speeds and pools are what `size` assumes, times a factor up to this far from 1.
_OFF = 0.25
#: The runs in each world. The searches were developed in the worlds of lower seeds.
_RUNS, _FIRST_SEED = 3, 10
#: What `size` assumes. Prefill: tokens a second, and those of its cache. Decode: as `Deployment` has them.
_PREFILL = {WorkerShape("prefill", "tp2", 2): (17_000, 1.1e6), WorkerShape("prefill", "tp4", 4): (40_000, 3.2e6)}
_DECODE = {
    WorkerShape("decode", "tp4", 4): (0.008, 0.005, 2.5e6),
    WorkerShape("decode", "dep8", 8): (0.011, 0.0016, 8e6),
    WorkerShape("decode", "dep16", 16): (0.012, 0.0007, 20e6),
}
SHAPES = (*_PREFILL, *_DECODE)


@dataclass(frozen=True)
class SessionCase:
    name: str
    traffic: Traffic
    limits: Limits
    #: The tokens that each of decode's GPUs lends to a store.
    store: float = 0
    routers: tuple[str, ...] = ("",)
    gpus: int = 32
    #: It decides how the world differs from what `size` assumes.
    seed: int = 0

    def _off(self, what: str) -> float:
        return random.Random(f"{self.name}/{self.seed}/{what}").uniform(1 - _OFF, 1 + _OFF)

    def deployment(self, split: Split) -> Deployment:
        assert split.prefill
        rate, cache = (own * self._off(f"{split.prefill}{n}") for n, own in enumerate(_PREFILL[split.prefill]))
        decode = (own * self._off(f"{split.decode}{n}") for n, own in enumerate(_DECODE[split.decode]))
        prefill = split.prefill_workers, rate, cache, self._store(split) * self._off("store")
        return Deployment(*prefill, split.frontend != "round_robin", split.decode_workers, *decode)

    def outlook(self, split: Split) -> Outlook:
        """Return what `size` says of a split."""
        assert split.prefill
        (rate, cache), (step, _, pool) = _PREFILL[split.prefill], _DECODE[split.decode]
        affinity = Affinity("in_turn" if split.frontend == "round_robin" else "cost")
        system = CacheSystem(split.prefill_workers, 1, round(cache), 0, self._store(split), 64, affinity=affinity)
        return outlook_of(
            system, session_traffic(self.traffic), Speeds(rate, 0.02, step, 3), split.decode_workers * pool
        )

    def _store(self, split: Split) -> float:
        return self.store * split.decode.gpus * split.decode_workers


@functools.cache
def session_traffic(traffic: Traffic) -> SessionTraffic:
    shape = SessionShape(*traffic)
    return SessionTraffic(Generated(shape, 0), FULL_SECONDS, True, 0, shape.longest)


_CODING = Traffic(8000, (20_000, 60_000), (500, 3000), (10, 40), (200, 800), 20)
_TOOLS = Traffic(4000, (30_000, 90_000), (2000, 9000), (5, 20), (100, 400), 25)
_CHAT = Traffic(2000, (10_000, 40_000), (200, 1000), (6, 30), (400, 1600), 30)
CASES = (
    SessionCase("TTFT binds at the cliff", _CODING, Limits(5, statistic="p90")),
    SessionCase("TPOT binds", _CODING, Limits(10, 0.018, statistic="p90")),
    SessionCase("No limits", _CODING, Limits(statistic="median")),
    SessionCase("A store, and prefill's speed binds", _TOOLS, Limits(4, 0.03, statistic="p90"), store=1.5e6),
    SessionCase(
        "Two routers, end to end", _CHAT, Limits(None, None, None, "p90", 0.025), routers=("round_robin", "kv")
    ),
)


def _reading(requests: list[Request], level: int, seconds: float, statistic: str | None) -> Measurement:
    def ms(values: Iterator[float]) -> float:
        ordered = sorted(values)
        return 1000 * ordered[int({"p90": 0.9, "p99": 0.99}.get(statistic or "", 0.5) * len(ordered))]

    if not requests:
        return Measurement(level, 0, None, None, seconds=seconds)
    latencies = ms(one.ttft for one in requests), ms(one.tpot for one in requests)
    whole = ms(one.ttft / one.output + one.tpot for one in requests)
    hits = sum(one.cached for one in requests) / sum(one.prompt for one in requests)
    return Measurement(level, len(requests) / seconds, *latencies, whole, hits, seconds)


def run_search(case: SessionCase, split: Split, search: Search, seed: str) -> tuple[list[Measurement], float]:
    """Return the readings of one `concurrencies: auto`, and its seconds. The client's part is played here."""
    rng, readings, spent = random.Random(seed), list[Measurement](), 0.0
    short = screening.screen_seconds(FULL_SECONDS, case.traffic.think)
    while wanted := screening.next_point(search, readings):
        own, (prefill, decode) = case.deployment(split), (math.exp(rng.gauss(0, noise)) for noise in _NOISE)
        slower = {"step": own.step * decode, "step_per_million": own.step_per_million * decode}
        own = replace(own, prefill_rate=own.prefill_rate * prefill, **slower)
        point, seconds = Point(own, case.traffic, wanted.concurrency, str(rng.random())), short
        seconds, settling = short if wanted.is_screen else FULL_SECONDS, screening.SETTLING * short
        watch, late, seen = EarlyEnd(search.limits, seconds, settling, wanted.known_rate), [0, 0, 0], 0
        while point.now < seconds and not watch.why:
            point.run_until(min(point.now + 10, seconds))
            for one in point.requests[seen:]:
                past = lateness(search.limits, one.ttft, one.tpot, one.ttft + one.tpot * one.output, one.output)
                late = [a + b for a, b in zip(late, past, strict=True)]
            seen = len(point.requests)
            watch.see(
                point.now, Answered(seen, late, sum(has_waited_too_long(search.limits, s) for s in point.waits()))
            )
        is_cut = point.now < seconds
        start = settling if wanted.is_screen or is_cut else 0
        counted = [one for one in point.requests if one.ended > start]
        reading = _reading(counted, wanted.concurrency, point.now - start, search.limits.statistic)
        readings.append(replace(reading, is_screen=wanted.is_screen or is_cut, ended_early=is_cut))
        spent += point.warm_up_seconds + point.now + _PAUSE_SECONDS
    return readings, spent


@functools.cache
def _hour(deployment: Deployment, traffic: Traffic, level: int, statistic: str | None, run: int) -> Measurement:
    point = Point(deployment, traffic, level, f"truth/{run}")
    point.run_until(FULL_SECONDS)
    return _reading(point.requests, level, FULL_SECONDS, statistic)


def truth(case: SessionCase, split: Split, level: int, runs: int = 5) -> tuple[float, float]:
    """Return a point's requests a second for each GPU and its share of the limits, from several hours without noise."""
    hours = [_hour(case.deployment(split), case.traffic, level, case.limits.statistic, run) for run in range(runs)]
    return fmean(one.throughput for one in hours) / split.gpus, median(strain(case.limits, one) for one in hours)


def ladder(case: SessionCase, split: Split, first: int) -> tuple[Mapping[int, float], float]:
    """Double the sessions, until a limit breaks or throughput stops rising; or halve them if the first is past a limit.

    Return each point's rate, which is 0 past a limit, and the GPU-hours of a fresh load and a full hour for each.
    """
    rates, seconds, level = dict[int, float](), 0.0, first
    while level and level not in rates:
        rate, share = truth(case, split, level, runs=1)
        rates[level] = rate * (share <= 1)
        warm_up = Point(case.deployment(split), case.traffic, level, "").warm_up_seconds
        seconds += LOAD_SECONDS + warm_up + FULL_SECONDS
        level = 2 * level if rates[level] > 1.05 * rates.get(level // 2, 0) else level // 2
    return rates, split.gpus * seconds / 3600


def _well_started(split: Split) -> int:
    """A ladder that starts at about one session for each GPU is near the answer in these worlds."""
    return int(2 ** int(math.log2(split.gpus)))


def ladder_hours(case: SessionCase, split: Split) -> tuple[float, float]:
    """Return the GPU-hours of a ladder from one session, and of one that is well started."""
    rates, hours = ladder(case, split, _well_started(split))
    return hours + int(math.log2(min(rates))) * split.gpus * (LOAD_SECONDS + FULL_SECONDS) / 3600, hours


@functools.cache
def best_level(case: SessionCase, split: Split, runs: int = 5, bar: float = 0) -> tuple[int, float]:
    """Return a split's best concurrency to 1%, and its rate. It gives up once that cannot be above `bar`."""
    rates = dict(ladder(case, split, _well_started(split))[0])

    def rate_at(level: int) -> float:
        rate, share = truth(case, split, level, runs)
        return rate * (share <= 1)

    best = max(rates, key=rates.__getitem__)
    top, step = rate_at(best), 2.0
    # Throughput grows no faster than the sessions do.
    while step > 1.012 and top * step > bar:
        step = math.sqrt(step)
        for level in (round(best * step), round(best / step)):
            if level and (rate := rate_at(level)) > top:
                best, top = level, rate
                break
    return best, top


def problem_of(case: SessionCase) -> SearchProblem:
    traffic, limits = session_traffic(case.traffic), case.limits
    ttft, tpot, whole = (seconds and 1000 * seconds for seconds in (limits.ttft, limits.tpot, limits.e2e_norm_tpot))
    short = screening.screen_seconds(FULL_SECONDS, case.traffic.think)
    terms = SessionTerms(functools.cache(case.outlook), FULL_SECONDS, short, traffic.mean_pause, whole)
    lengths = round(traffic.mean_prompt), round(traffic.mean_output)
    return SearchProblem(
        SHAPES, case.gpus, *lengths, ttft, (tpot,), range_ratio=1, rounds=1, frontends=case.routers, sessions=terms
    )


def run_trial(case: SessionCase, trial: Trial, seed: str) -> TrialOutcome:
    readings, seconds = [], float(LOAD_SECONDS)
    for search in (benchmark.search for benchmark in trial.benchmarks if benchmark.search):
        search = replace(search, limits=replace(search.limits, statistic=case.limits.statistic))
        own, spent = run_search(case, trial.split, search, f"{seed}/{trial.key}")
        readings, seconds = [*readings, tuple(own)], seconds + spent
    return TrialOutcome(trial, tuple(readings), trial.split.gpus * seconds / 3600)


def run_tuning(case: SessionCase, problem: SearchProblem, seed: str) -> list[TrialOutcome]:
    history: list[TrialOutcome] = []
    while trials := next_trials(problem, history):
        history += [run_trial(case, trial, seed) for trial in trials]
    return history


def best_split(case: SessionCase) -> tuple[Split, float]:
    """Return the best split, and its rate."""
    ladders = {split: ladder(case, split, _well_started(split))[0] for split in problem_of(case).every_split()}
    rough, top = {}, 0.0
    for split in sorted(ladders, key=lambda split: -max(ladders[split].values())):
        rough[split] = best_level(case, split, 1, 0.97 * top)[1]
        top = max(top, rough[split])
    rates = {split: best_level(case, split)[1] for split, rate in rough.items() if rate >= 0.97 * top}
    best = max(rates, key=rates.__getitem__)
    return best, rates[best]


class Judged(NamedTuple):
    share_of_optimum: float
    share_of_limit: float
    gpu_hours: float
    #: Those of the ladders from one session, and of those that are well started.
    ladders: tuple[float, float]


def _worlds(case: SessionCase, count: int) -> list[SessionCase]:
    return [replace(case, seed=_FIRST_SEED + number) for number in range(count)]


def _judged(case: SessionCase, split: Split | None, level: int | None, top: float) -> tuple[float, float]:
    rate, share = truth(case, split, level) if split and level else (0, 0)
    return rate / top, share


def _auto_runs(case: SessionCase) -> Iterator[Judged]:
    """Each world has one split, of 16 to 32 GPUs."""
    prefill, decode = list(_PREFILL)[1 - case.seed % 2], list(_DECODE)[1 + case.seed // 2 % 2]
    workers = random.Random(f"{case.name}/{case.seed}").randint(2, 4) * 4 // prefill.gpus
    split = Split(prefill, workers, decode, 1, case.routers[case.seed % len(case.routers)])
    search, top = Search(case.limits, case.outlook(split).sessions, points=100), best_level(case, split)[1]
    for run in range(_RUNS):
        readings, seconds = run_search(case, split, search, f"{case.seed}/{run}")
        judged = _judged(case, split, screening.conclusion(search, readings).concurrency, top)
        yield Judged(*judged, split.gpus * (LOAD_SECONDS + seconds) / 3600, ladder_hours(case, split))


def _tuning_runs(case: SessionCase) -> Iterator[Judged]:
    problem, top = problem_of(case), best_split(case)[1]
    from_one, well_started = map(sum, zip(*(ladder_hours(case, one) for one in problem.every_split()), strict=True))
    for run in range(_RUNS):
        found = answers(problem, run_tuning(case, problem, f"{case.seed}/{run}"))
        best = found.by_limit[0].best
        judged = _judged(case, best and best.split, best and best.measured.concurrency, top)
        yield Judged(*judged, found.gpu_hours, (from_one, well_started))


def _score(runs_of: Callable[[SessionCase], Iterator[Judged]], worlds: int, least: float, most: float) -> bool:
    print("| Case | Mean share | Worst | GPU-hours | Of the ladder's | Past a limit |\n" + "| --- " * 6 + "|")
    every: list[Judged] = []
    for case in CASES:
        runs = [run for world in _worlds(case, worlds) for run in runs_of(world)]
        shares, every = [run.share_of_optimum for run in runs], every + runs
        cost = f"{fmean(run.gpu_hours for run in runs):.0f} | {fmean(r.gpu_hours / r.ladders[0] for r in runs):.1%}"
        past = sum(run.share_of_limit > 1.01 for run in runs)
        print(f"| {case.name} | {fmean(shares):.1%} | {min(shares):.1%} | {cost} | {past} of {len(runs)} |", flush=True)
    goals = [
        Goal("Share of the optimum, mean", fmean(run.share_of_optimum for run in every), least),
        Goal("GPU-hours as a share of the ladder's", fmean(run.gpu_hours / run.ladders[0] for run in every), most=most),
        Goal("The same, if that is well started", fmean(run.gpu_hours / run.ladders[1] for run in every)),
        Goal("Picks more than 1% past a limit", fmean(run.share_of_limit > 1.01 for run in every)),
    ]
    return print_goals(goals, len(every))


def score_auto(worlds: int) -> bool:
    return _score(_auto_runs, worlds, 0.98, 1 / 3)


def score_tunings(worlds: int) -> bool:
    return _score(_tuning_runs, worlds, 0.95, 0.1)
