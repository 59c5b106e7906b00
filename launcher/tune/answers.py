"""The search's result: for each TPOT limit, the best split and concurrency that were measured."""

import math
from statistics import fmean

from launcher.measure.curves import Measurement, mean_at, shares_of_limits, strain, trend
from launcher.measure.limits import Contender, best_of
from launcher.tune.history import Dropped, History, counted, dropped, overload, readings_at, spent
from launcher.tune.trials import SearchProblem, Split, TrialOutcome
from launcher.values import Value, replace

#: A point is safe if the readings near it, plus so many standard errors, are at most this share of each limit.
ERRORS, TOLERANCE = 2.8, 1.01
#: Readings within this ratio of a concurrency help to estimate its throughput.
_NEAR = 1.15


class Pick(Value):
    """One measured point."""

    split: Split
    #: The mean of the readings at this concurrency, and how many there were.
    measured: Measurement
    count: int
    #: What was predicted for the split before it was deployed. None if only a profile measured it.
    predicted: Measurement | None
    #: Input and output tokens a second for each GPU. Nearby readings are averaged in, to lessen noise.
    tokens_per_gpu: float
    #: The larger of TTFT and TPOT, each as a share of its limit.
    share_of_limit: float
    #: Whether it is within the limits by more than noise.
    is_safe: bool
    #: The key of the last trial that measured it. One that failed later on is named only if no other did.
    trial: str
    #: Only screens measured it, so it may be the nearest or the runner-up, and never the best.
    is_screen: bool = False


class LimitAnswer(Value):
    tpot_ms: float | None
    #: None if nothing met the limits. It is not `is_safe` only if no point was.
    best: Pick | None
    #: If nothing met the limits, the point that came nearest.
    nearest: Pick | None
    #: The best point of any other split.
    runner_up: Pick | None = None


class Answers(Value):
    #: In the order of the problem's `tpot_ms`.
    by_limit: tuple[LimitAnswer, ...]
    dropped: tuple[Dropped, ...]
    gpu_hours: float


def answers(problem: SearchProblem, history: History) -> Answers:
    """Return the best so far. It may be asked at any time."""
    found = tuple(answer(problem, history, tpot_ms) for tpot_ms in problem.tpot_ms)
    return Answers(found, tuple(dropped(history)), spent(history))


def answer(problem: SearchProblem, history: History, tpot_ms: float | None) -> LimitAnswer:
    large = (outcome for outcome in counted(history) if outcome.trial.split.gpus >= problem.least_gpus)
    outcomes = [outcome for outcome in large if any(readings_at(outcome, problem.osl))]
    failed_at: dict[Split, float] = {}
    for outcome in history:
        if overload(outcome) and outcome.failure and (concurrency := outcome.failure.concurrency):
            failed_at[outcome.trial.split] = min(concurrency, failed_at.get(outcome.trial.split, math.inf))
    groups: dict[tuple[Split, bool], list[TrialOutcome]] = {}
    for outcome in outcomes:
        groups.setdefault((outcome.trial.split, outcome.trial.is_profile), []).append(outcome)
    # A profile has few points, so it gives way to the trials that were run in full for this limit.
    trials = [one.trial for one in outcomes if tpot_ms in one.trial.tpot_ms and not one.failure]
    deployed = {trial.split.decode for trial in trials if trial.purpose == "deploy"}
    probed = {trial.split for trial in trials if trial.purpose == "probe"}
    picks, superseded = list[Pick](), list[Pick]()
    for (split, is_profile), own in groups.items():
        gives_way = is_profile and (split.decode in deployed or split in probed)
        (superseded if gives_way else picks).extend(_picks(problem, own, tpot_ms, failed_at.get(split, math.inf)))
    found = _choose(picks, tpot_ms)
    found = found if found.best else _choose(picks + superseded, tpot_ms)
    others = [pick for pick in picks + superseded if found.best and pick.split != found.best.split]
    # A split's screens are kinder than its full points.
    in_full = {pick.split for pick in others if not pick.is_screen}
    within = (pick for pick in others if pick.share_of_limit <= 1 and not (pick.is_screen and pick.split in in_full))
    return replace(found, runner_up=max(within, key=lambda pick: (pick.is_safe, pick.tokens_per_gpu), default=None))


def _choose(picks: list[Pick], tpot_ms: float | None) -> LimitAnswer:
    full = [pick for pick in picks if not pick.is_screen]
    if best := best_of({pick: Contender(pick.tokens_per_gpu, pick.share_of_limit) for pick in full if pick.is_safe}):
        return LimitAnswer(tpot_ms, best, None)
    nearest = min(full or picks, key=lambda pick: pick.share_of_limit, default=None)
    if nearest and nearest.is_screen and nearest.share_of_limit <= 1:
        return LimitAnswer(tpot_ms, None, None)
    is_within = nearest and nearest.share_of_limit <= 1
    return LimitAnswer(tpot_ms, nearest, None) if is_within else LimitAnswer(tpot_ms, None, nearest)


def _picks(problem: SearchProblem, outcomes: list[TrialOutcome], tpot_ms: float | None, failed_at: float) -> list[Pick]:
    """Return each point of one split that is below the concurrency at which it failed."""
    if problem.sessions:
        return _picks_of_sessions(problem, outcomes, tpot_ms, failed_at)
    split, limits = outcomes[0].trial.split, problem.limits(tpot_ms)
    readings = [reading for outcome in outcomes for reading in readings_at(outcome, problem.osl)]
    keys = {
        reading.concurrency: outcome.trial.key
        for outcome in sorted(outcomes, key=lambda outcome: not outcome.failure)
        for reading in readings_at(outcome, problem.osl)
        if reading.concurrency < failed_at
    }
    trials = [outcome.trial for outcome in outcomes if tpot_ms in outcome.trial.tpot_ms]
    predicted = trials[0].predicted[trials[0].tpot_ms.index(tpot_ms)] if trials else None
    picks = []
    for concurrency, key in sorted(keys.items()):
        own = [reading for reading in readings if reading.concurrency == concurrency]
        measured = mean_at(own, concurrency)
        share = max(shares_of_limits(limits, measured))
        # Readings beyond a cliff, as when the KV cache is full, say nothing of this side of it.
        alike = [one for one in readings if one in own or max(shares_of_limits(limits, one)) <= 2]
        is_safe = share <= 1 and trend(limits, alike, concurrency, ERRORS) <= TOLERANCE
        tokens = problem.tokens_per_gpu(split, throughput_at(readings, concurrency))
        picks.append(Pick(split, measured, len(own), predicted, tokens, share, is_safe, key))
    return picks


def _picks_of_sessions(
    problem: SearchProblem, outcomes: list[TrialOutcome], tpot_ms: float | None, failed_at: float
) -> list[Pick]:
    """A full point is long, and stands for itself."""
    picks = []
    for outcome in outcomes:
        trial = outcome.trial
        predicted = dict(zip(trial.tpot_ms, trial.predicted, strict=True)).get(tpot_ms)
        for one in readings_at(outcome, problem.osl):
            share, tokens = strain(problem.limits(tpot_ms), one), problem.tokens_per_gpu(trial.split, one.throughput)
            if one.concurrency < failed_at and (share > 1 or not one.ended_early):
                picks.append(Pick(trial.split, one, 1, predicted, tokens, share, share <= 1, trial.key, one.is_screen))
    return picks


def throughput_at(readings: list[Measurement], concurrency: int) -> float:
    """Return the mean of the nearby throughputs, each moved to this concurrency along a typical slope."""
    near = [reading for reading in readings if abs(math.log(reading.concurrency / concurrency)) <= math.log(_NEAR)]
    return fmean(reading.throughput * (concurrency / reading.concurrency) ** 0.6 for reading in near)
