"""Runs the product's search in a simulated world, which it sees only through noisy measurements."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from launcher.measure.auto import next_concurrency
from launcher.measure.curves import Measurement
from launcher.measure.limits import Limits
from launcher.tune.search import next_trials
from launcher.tune.trials import SearchProblem, Split, Trial, TrialBenchmark, TrialFailure, TrialOutcome, WorkerShape

#: A point without noise, from a split, isl, osl and concurrency: requests_per_second, ttft_ms, tpot_ms and seconds.
Measure = Callable[[Split, int, int, int], Mapping[str, float]]


@dataclass(frozen=True)
class World:
    shapes: tuple[WorkerShape, ...]
    gpus: int
    #: The fewest GPUs that an answer may use.
    least_gpus: int
    measure: Measure
    #: For each figure, the standard deviation of the logarithm of its noise.
    noise: Mapping[str, float]
    load_seconds: float

    def problem(self, isl: int, osl: int, ttft_ms: float | None, *tpot_ms: float | None) -> SearchProblem:
        # A point is five rounds of requests, and is charged for a sixth as its warm-up.
        return SearchProblem(self.shapes, self.gpus, isl, osl, ttft_ms, tpot_ms, least_gpus=self.least_gpus, rounds=6)

    def gpu_hours(self, split: Split, point_seconds: list[float]) -> float:
        return split.gpus * (self.load_seconds + sum(1.2 * seconds + 10 for seconds in point_seconds)) / 3600


@dataclass(frozen=True)
class Optimum:
    #: None if nothing meets the limits.
    split: Split | None
    #: Requests a second for each GPU.
    rate: float
    grid_gpu_hours: float


class Cluster:
    """Runs trials in a world. `broken` shapes fail at start. Each shape's profile is off by about `profile_error`."""

    def __init__(
        self, world: World, seed: int | str, broken: tuple[WorkerShape, ...] = (), profile_error: float = 0
    ) -> None:
        self.world, self.broken, self.rng = world, broken, random.Random(seed)
        self.slowness = {shape: math.exp(self.rng.gauss(0, profile_error)) for shape in world.shapes}

    def search(self, problem: SearchProblem) -> list[TrialOutcome]:
        history: list[TrialOutcome] = []
        while trials := next_trials(problem, history):
            history += [self.run(problem, trial) for trial in trials]
        return history

    def run(self, problem: SearchProblem, trial: Trial) -> TrialOutcome:
        for shape in trial.split.shapes:
            if shape in self.broken:
                return TrialOutcome(
                    trial, (), self.world.gpu_hours(trial.split, []), TrialFailure("broken", shape.role)
                )
        seconds: list[float] = []
        readings = tuple(self._benchmark(problem, trial, benchmark, seconds) for benchmark in trial.benchmarks)
        return TrialOutcome(trial, readings, self.world.gpu_hours(trial.split, seconds))

    def _benchmark(
        self, problem: SearchProblem, trial: Trial, benchmark: TrialBenchmark, seconds: list[float]
    ) -> tuple[Measurement, ...]:
        split, fixed, readings = trial.split, iter(benchmark.concurrencies), []
        slowness = 1.0
        if trial.purpose == "profile":
            slowness = self.slowness[split.prefill if split.prefill and benchmark.osl == 1 else split.decode]
        while level := next_concurrency(benchmark.search, readings) if benchmark.search else next(fixed, None):
            true = self.world.measure(split, problem.isl, benchmark.osl, level)
            seen = {name: true[name] * math.exp(self.rng.gauss(0, sigma)) for name, sigma in self.world.noise.items()}
            tpot = seen["tpot_ms"] * slowness if benchmark.osl > 1 else None
            readings.append(
                Measurement(level, seen["requests_per_second"] / slowness, seen["ttft_ms"] * slowness, tpot)
            )
            seconds.append(true["seconds"])
        return tuple(readings)


def share_of_limits(limits: Limits, point: Mapping[str, float]) -> float:
    return max(point["ttft_ms"] / limits.ms("ttft"), point["tpot_ms"] / limits.ms("tpot"))


def brute_force(world: World, problem: SearchProblem, without: tuple[WorkerShape, ...] = ()) -> Optimum:
    """Return the best split for the problem's first TPOT limit, by measuring every one without noise.

    The grid doubles each split's concurrency until a limit breaks. Those that may still win are then bisected.
    """
    limits, grid, brackets = problem.limits(problem.tpot_ms[0]), 0.0, []

    def measure(split: Split, level: int) -> Mapping[str, float]:
        return world.measure(split, problem.isl, problem.osl, level)

    for split in problem.every_split():
        if split.gpus >= world.least_gpus and set(without).isdisjoint(split.shapes):
            points = [measure(split, 1)]
            while share_of_limits(limits, points[-1]) <= 1:
                points.append(measure(split, 2 ** len(points)))
            grid += world.gpu_hours(split, [point["seconds"] for point in points])
            ceiling = max(point["requests_per_second"] for point in points) / split.gpus
            brackets.append((ceiling, split, 2 ** (len(points) - 1)))
    best, winner = 0.0, None
    for ceiling, split, high in sorted(brackets, key=lambda bracket: -bracket[0]):
        low = level = high // 2
        while level and ceiling > best:
            point = measure(split, level)
            rate = point["requests_per_second"] / split.gpus
            if share_of_limits(limits, point) > 1:
                high, ceiling = level, rate * 1.02
            else:
                low = level
                if rate > best:
                    best, winner = rate, split
            level = (low + high) // 2 if high - low > max(1, low // 200) else 0
    return Optimum(winner, best, grid)
