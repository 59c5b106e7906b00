"""Which trial to run next for sessions: a screen of the split that promises most, and last the winner in full."""

from launcher.measure.auto import Search
from launcher.measure.curves import Measurement
from launcher.measure.screening import FIRST_SESSIONS, KINDNESS
from launcher.tune.answers import answer
from launcher.tune.history import History, cost, gpu_hours_left, new_key, succeeded, usable_splits
from launcher.tune.sessions.predict import Screened, SessionPredictor
from launcher.tune.trials import Preview, Purpose, SearchProblem, Split, Stop, Trial, TrialBenchmark

#: A split is screened, or confirmed, if it promises this many times the best so far.
_WORTH = 1.03
#: Each limit may have so many screened splits, beside one for each shape and frontend; and so many confirmed ones.
_MORE_SCREENED, _MOST_CONFIRMED = 4, 3
#: The screens that a split is expected to need, and the most. A warm-up and the pause after it add this share.
_USUAL_SCREENS, _MOST_SCREENS, _BETWEEN = 6, 9, 0.4


def next_trials(problem: SearchProblem, history: History) -> list[Trial]:
    """Return the next trial, or none when the search is done. A screen must leave enough to confirm a winner."""
    left, limits = gpu_hours_left(problem, history), list(dict.fromkeys(problem.tpot_ms))
    predictors = {tpot_ms: SessionPredictor(problem, history, tpot_ms) for tpot_ms in limits}
    leaders = {tpot_ms: _leaders(problem, history, own) for tpot_ms, own in predictors.items()}
    for predictor in predictors.values():
        for split in _promising(problem, history, predictor):
            finalists = [split, *(own[0].split for own in leaders.values() if own)]
            kept = len(limits) * max(_price(problem, history, "confirm", one) for one in finalists)
            if (trial := _screen(problem, history, split, predictors)).gpu_hours + kept <= left:
                return [trial]
    for tpot_ms, own in leaders.items():
        wanted = _to_confirm(problem, history, tpot_ms, own)
        if wanted and _price(problem, history, "confirm", wanted.split) <= left:
            return [_confirm(problem, history, wanted, tpot_ms, predictors[tpot_ms])]
    return []


def preview(problem: SearchProblem) -> Preview:
    candidates, limits = tuple(problem.startable()), len(set(problem.tpot_ms))
    if not candidates:
        return Preview(candidates, 0, 0)
    largest, counts = max(candidates, key=problem.charged), (limits * _most_screened(problem), limits * _MOST_CONFIRMED)
    total = counts[0] * _price(problem, [], "screen", largest) + counts[1] * _price(problem, [], "confirm", largest)
    return Preview(candidates, sum(counts) - 1, min(total, gpu_hours_left(problem, [])))


def why_stopped(problem: SearchProblem, history: History) -> Stop:
    screened = {one.trial.split for one in history if one.trial.purpose == "screen"}
    if screened >= set(usable_splits(problem, history)):
        return "exhausted"
    return "trials" if _is_at_most(problem, history) else "nothing_better"


def _most_screened(problem: SearchProblem) -> int:
    return _MORE_SCREENED + len(problem.shapes) + len(problem.frontends) - 1


def _is_at_most(problem: SearchProblem, history: History) -> bool:
    """A trial that failed before its first screen counts half."""
    count = sum(1 if any(one.readings) else 0.5 for one in history if one.trial.purpose == "screen")
    return count >= len(set(problem.tpot_ms)) * _most_screened(problem)


def _tokens(problem: SearchProblem, one: Screened) -> float:
    return problem.tokens_per_gpu(one.split, one.best.throughput)


def _leaders(problem: SearchProblem, history: History, predictor: SessionPredictor) -> list[Screened]:
    """Return the screened splits that met the limits and can still start, the best first."""
    usable = set(usable_splits(problem, history))
    return sorted(
        (one for one in predictor.seen if one.good and one.split in usable), key=lambda o: -_tokens(problem, o)
    )


def _promising(problem: SearchProblem, history: History, predictor: SessionPredictor) -> list[Split]:
    """Return the splits that are worth a screen, the most wanted first."""
    if _is_at_most(problem, history):
        return []
    done = {one.trial.split for one in succeeded(history)}
    splits = [split for split in usable_splits(problem, history) if split not in done]
    assert problem.sessions
    if not (predictor.seen or (splits and problem.sessions.outlook(splits[0]).is_known)):
        # With nothing to go by, it starts small, and with about as many GPUs in each role.
        return sorted(splits, key=lambda s: problem.charged(s) + 4 * abs(s.gpus - 2 * s.decode.gpus * s.decode_workers))
    bar = _WORTH * max((_tokens(problem, one) for one in predictor.seen), default=0)
    return [s for s, point in predictor.ranked(splits).items() if problem.tokens_per_gpu(s, point.throughput) > bar]


def _to_confirm(
    problem: SearchProblem, history: History, tpot_ms: float | None, leaders: list[Screened]
) -> Screened | None:
    """Return the leader; and then the runner-up, if the leader in full fell clearly below that one's screens."""
    done = {
        one.trial.split for one in succeeded(history) if one.trial.purpose == "confirm" and tpot_ms in one.trial.tpot_ms
    }
    best, wanted = answer(problem, history, tpot_ms).best, next((one for one in leaders if one.split not in done), None)
    if not wanted or len(done) >= _MOST_CONFIRMED:
        return None
    return wanted if not best or _tokens(problem, wanted) / KINDNESS > _WORTH * best.tokens_per_gpu else None


def _price(problem: SearchProblem, history: History, purpose: Purpose, split: Split) -> float:
    terms = problem.sessions
    assert terms
    screens = [(1 + _BETWEEN) * terms.screen_seconds] * _USUAL_SCREENS * len(set(problem.tpot_ms))
    return cost(problem, history, split, screens if purpose == "screen" else [terms.full_seconds] * 2)


def _screen(
    problem: SearchProblem, history: History, split: Split, predictors: dict[float | None, SessionPredictor]
) -> Trial:
    """It is screened for every limit, since the load is paid for. The tightest goes first."""
    limits = tuple(sorted(predictors, key=lambda tpot_ms: tpot_ms or float("inf")))
    predicted: list[Measurement | None] = [predictors[tpot_ms].predict(split) for tpot_ms in limits]
    benchmarks = []
    for tpot_ms, point in zip(limits, predicted, strict=True):
        ceiling = predictors[tpot_ms].ceilings.of(split)
        # A prediction is hopeful, and a screen past the cliff says less than one before it.
        first = max(min(round(0.85 * point.concurrency) if point else FIRST_SESSIONS, ceiling.first), 1)
        search = Search(
            problem.limits(tpot_ms), first, ceiling.most, _MOST_SCREENS, screens=_MOST_SCREENS, full_points=0
        )
        benchmarks.append(TrialBenchmark(problem.osl, search=search))
    price = _price(problem, history, "screen", split)
    return Trial(new_key(history, "screen", split), "screen", split, tuple(benchmarks), price, limits, tuple(predicted))


def _confirm(
    problem: SearchProblem, history: History, wanted: Screened, tpot_ms: float | None, predictor: SessionPredictor
) -> Trial:
    assert problem.sessions
    split, ceiling = wanted.split, predictor.ceilings.of(wanted.split)
    first, full = max(min(wanted.best.concurrency, ceiling.first), 1), problem.sessions.full_points
    search = Search(problem.limits(tpot_ms), first, ceiling.most, screens=0, full_points=full)
    price, benchmarks = _price(problem, history, "confirm", split), (TrialBenchmark(problem.osl, search=search),)
    return Trial(new_key(history, "confirm", split), "confirm", split, benchmarks, price, (tpot_ms,), (wanted.best,))
