"""Scores `bench --vary` on five flags of a made-up deployment, against Optuna's TPE with a fresh load for each trial.

The flags are those that people vary most. They interact, some combinations run out of memory, and TPOT has a limit.
Each seed has another deployment. Its figures say nothing about any GPU.
"""

from __future__ import annotations

import itertools
import math
import random
from statistics import fmean
from typing import NamedTuple

import optuna

from bench.goals import Goal, print_goals
from launcher.tune.vary.journal import Combination, Figures, Variation, VaryStep
from launcher.tune.vary.search import VarySearch
from launcher.tune.vary.standings import Standings

FLAGS: dict[str, tuple[str, ...]] = {
    "decode.max-running-requests": ("64", "128", "256", "512", "1024"),
    "decode.mem-fraction-static": ("0.7", "0.78", "0.85", "0.92"),
    "decode.speculative-num-steps": ("0", "1", "2", "3"),
    "decode.attention-backend": ("a", "b", "c"),
    "prefill.chunked-prefill-size": ("4096", "8192", "16384", "32768"),
}
Values = tuple[str, ...]
LOAD_SECONDS, RUN_SECONDS, TPE_TRIALS = 20 * 60, 5 * 60, 40
#: The standard deviations of a run's throughput and TPOT.
_NOISE = 0.015, 0.01
#: The optimiser was developed on lower seeds.
_FIRST_SEED = 100
_EVERY: list[Values] = list(itertools.product(*FLAGS.values()))


class FlagWorld:
    def __init__(self, seed: int) -> None:
        self._rng, own = random.Random(f"noise/{seed}"), random.Random(seed).uniform
        self._step, self._each, self._limit = own(0.008, 0.014), own(4e-5, 12e-5), own(0.02, 0.035)
        self._accepted, self._pool, self._room = own(0.5, 0.85), own(1200, 3000), own(0.93, 1.02)
        self._backends = {name: (own(0.85, 1.15), own(0.8, 1.25)) for name in FLAGS["decode.attention-backend"]}
        self._chunk, self._prefill = own(12.5, 14.5), own(9_000, 22_000)
        self.found = random.Random(seed).choice([one for one in _EVERY if self.truth(one)])
        self.optimum = max(map(self.score, _EVERY))

    def truth(self, values: Values) -> tuple[float, float] | None:
        """Return the throughput and the share of the limit on TPOT, or None if a worker runs out of memory."""
        requests, fraction, steps, chunk = (float(value) for value in (*values[:3], values[4]))
        if fraction + 4e-5 * requests * (1 + steps) + 0.01 * steps > self._room:
            return None
        batch, (empty, busy) = min(requests, self._pool * (fraction - 0.6)), self._backends[values[3]]
        seconds = empty * self._step * (1 + 0.15 * steps) + busy * self._each * batch * (1 + 0.6 * steps)
        tpot = seconds / sum(self._accepted**step for step in range(int(steps) + 1))
        fed = self._prefill * (1 - 0.06 * (math.log2(chunk) - self._chunk) ** 2)
        return ((batch / tpot) ** -4 + fed**-4) ** -0.25, tpot / self._limit

    def score(self, values: Values | None) -> float:
        """A pick that is over 1% past the limit is worth nothing."""
        true = self.truth(values) if values else None
        return true[0] if true and true[1] <= 1.01 else 0

    def run(self, values: Values) -> tuple[float, float] | None:
        true = self.truth(values)
        return true and (
            true[0] * math.exp(self._rng.gauss(0, _NOISE[0])),
            true[1] * math.exp(self._rng.gauss(0, _NOISE[1])),
        )


class Outcome(NamedTuple):
    share_of_optimum: float
    seconds: float
    tried: int


def by_tpe(seed: int, trials: int = TPE_TRIALS) -> Outcome:
    """Numbers are given to it in their order, and it is told of each crash and of how far a limit was missed."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    world, seen, seconds = FlagWorld(seed), dict[Values, float](), 0.0
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    for _ in range(trials):
        trial = study.ask()
        values = tuple(
            own[trial.suggest_int(key, 0, len(own) - 1)]
            if own[0][0].isdigit()
            else str(trial.suggest_categorical(key, own))
            for key, own in FLAGS.items()
        )
        result = world.run(values)
        seconds += LOAD_SECONDS + RUN_SECONDS * bool(result)
        study.tell(trial, result[0] / max(result[1], 1) ** 2 if result else 0)
        seen |= {values: result[0]} if result and result[1] <= 1 else {}
    return Outcome(world.score(max(seen, key=seen.__getitem__, default=None)) / world.optimum, seconds, trials)


def by_vary(seed: int, restart_seconds: float, budget: float | None = None, most_tried: int | None = None) -> Outcome:
    """The job's first load counts against the budget."""

    def parts(values: Values) -> dict[str, tuple[int, str]]:
        return {"prefill": (4, values[4]), "decode": (8, str(values[:4]))}

    world, steps = FlagWorld(seed), list[VaryStep]()
    combinations = tuple(Combination(values, parts=parts(values)) for values in _EVERY)
    seconds, loaded = budget and budget - LOAD_SECONDS, world.found
    search = VarySearch(Variation(1, tuple(FLAGS), combinations, (), parts(loaded), 3, seconds, most_tried))
    while step := search.next_step(steps):
        result = world.run(values := _EVERY[step.combination])
        step.start_seconds, step.run_seconds = restart_seconds * (values != loaded), RUN_SECONDS * bool(result)
        step.points, step.failure = ((Figures(1, *result),), None) if result else ((), "out of memory")
        steps, loaded = [*steps, step], values
    spent = sum(step.start_seconds + step.run_seconds for step in steps) + restart_seconds * (loaded != world.found)
    best = next((_EVERY[one.combination] for one in Standings(steps).leaders), None)
    return Outcome(world.score(best) / world.optimum, LOAD_SECONDS + spent, len({step.combination for step in steps}))


def score_flags(seeds: int) -> bool:
    worlds, half = range(_FIRST_SEED, _FIRST_SEED + seeds), TPE_TRIALS // 2
    theirs = [by_tpe(seed) for seed in worlds]

    def for_half(restart_seconds: float) -> list[Outcome]:
        return [by_vary(seed, restart_seconds, one.seconds / 2) for seed, one in zip(worlds, theirs, strict=True)]

    rows = {
        f"TPE, {TPE_TRIALS} trials": theirs,
        "`--vary` with half of those hours": (ours := for_half(LOAD_SECONDS / 2)),
        "The same, if a restart takes as long as a fresh load": for_half(LOAD_SECONDS),
        f"TPE, {half} trials": [by_tpe(seed, half) for seed in worlds],
        f"`--vary`, {half} combinations": [by_vary(seed, LOAD_SECONDS / 2, most_tried=half) for seed in worlds],
    }
    print("| Search | Mean share | Worst | Hours | Combinations |\n" + "| --- " * 5 + "|")
    for name, outcomes in rows.items():
        shares, seconds, tried = zip(*outcomes, strict=True)
        print(
            f"| {name} | {fmean(shares):.1%} | {min(shares):.1%} | {fmean(seconds) / 3600:.1f} | {fmean(tried):.0f} |"
        )
    (share, seconds, _), (their_share, their_seconds, _) = (
        map(fmean, zip(*own, strict=True)) for own in (ours, theirs)
    )
    goals = [
        Goal("Share of the optimum", share, their_share),
        Goal("Of TPE's hours", seconds / their_seconds, most=0.5),
    ]
    return print_goals(goals, seeds)
