"""Which trials to run next.

Once every shape has a profile, each TPOT limit asks for one trial at a time: the split that promises most, while one
promises clearly more than the best so far. A profile may be wrong, so a decode shape that lost on its profile alone
gets a short probe if a better profile would have made it win. While nothing has met a limit, the decode shapes are
measured from concurrency 1 up, the most promising first. Where TTFT binds, the leader's neighbours are deployed too,
and the leader is then refined.
"""

import math

from launcher.measure.auto import Search
from launcher.measure.curves import Measurement, shares_of_limits
from launcher.measure.limits import Limits
from launcher.tune.answers import Pick, answer
from launcher.tune.history import (
    ATTEMPTS,
    CAUTION,
    Ceilings,
    History,
    cost,
    counted,
    failure_of,
    gpu_hours_left,
    measured_shapes,
    new_key,
    overload,
    readings_at,
    spent,
    succeeded,
    usable_splits,
)
from launcher.tune.predict import Predictor
from launcher.tune.refine import Reach, reach_of
from launcher.tune.sessions import search as for_sessions
from launcher.tune.trials import Preview, Purpose, SearchProblem, Split, Stop, Trial, TrialBenchmark, WorkerShape
from launcher.values import Value, replace

#: A split is deployed if it promises this many times the best so far.
_WORTH = 1.03
#: One that promises this many times more again, and not by its profile alone, is deployed even if that is not cheap.
_FAR_BETTER = 1.08
#: Of splits that promise nearly the same, the one that costs least is deployed.
_SAME = 0.995
#: Profiles are in doubt once a deployment's TPOT has differed from its profile's by this share.
_DOUBT = 0.055
#: How wrong a profile may be while profiles are trusted, and once they are in doubt.
_HOPE, _HOPE_IN_DOUBT = 0.12, 0.25
#: Each limit may have the first number of trials, and up to the second while the search is cheap beside a grid.
_SURE_TRIALS, _MOST_TRIALS = 2, 6
#: Where TTFT may bind, the most trials, and what counts as cheap.
_MOST_NEAR_TTFT, _CHEAP_NEAR_TTFT = 12, 0.4
#: What counts as cheap, while profiles are trusted and once they are in doubt: a share of three points on every split.
_CHEAP, _CHEAP_IN_DOUBT = 0.094, 0.2
#: Up to this many trials for each limit are not counted if they fail before their first reading.
_FAILURES = 4
#: The points of a deployment. It needs more if TTFT, which is the noisier, may bind.
_POINTS, _POINTS_FOR_TTFT = 7, 20
_FEWEST_POINTS, _PROBE_POINTS = 4, 2
#: A refinement's points take as long as so many loads, and are no more than so many. Each limit may have two.
_REFINING_LOADS, _MOST_REFINING_POINTS, _MOST_REFINED = 4, 64, 2
_WORTH_REFINING = 1.025
#: TTFT may bind from this share of its limit. Its predictions are then too rough to rule out the leader's neighbours,
#: which are predicted as if the limit were so many times longer.
_MAY_BIND, _DOUBT_OF_A_NEIGHBOUR = 0.6, 1.5
#: A lone request's TTFT is past its limit beyond doubt at this many times the limit.
_HOPELESS = 1.3
#: A search aims at these shares of the limits, so that its points are within them by more than noise.
_TTFT_AIM, _TPOT_AIM = 0.9, 0.995
_PREFILL_POINTS, _LIMIT_POINTS, _DECODE_POINTS = 6, 3, 3
#: Decode's first point has about so many tokens of context for each GPU.
_FIRST_TOKENS = 32768
#: For the cost of a profile when there is no limit to go by.
_USUAL_TPOT_MS, _USUAL_TTFT_MS = 50, 2000


class _Wish(Value):
    """What one TPOT limit wants run."""

    purpose: Purpose
    split: Split
    tpot_ms: float | None
    #: For a low trial this is no prediction. It gives the first concurrency, and the latencies to reckon the cost by.
    predicted: Measurement
    points: int
    is_worth_any_price: bool = False
    #: The limits to search for, if they are not the usual ones.
    aim: Limits | None = None


def next_trials(problem: SearchProblem, history: History) -> list[Trial]:
    """Return the trials that may run side by side now, or none when the search is done.

    Ask again when all of them have an outcome. Together they are expected to fit in the GPU-hours that remain.
    """
    if problem.sessions:
        return for_sessions.next_trials(problem, history)
    left = gpu_hours_left(problem, history)
    trials = []
    for trial in profiles(problem, history):
        if trial.gpu_hours <= left:
            trials.append(trial)
            left -= trial.gpu_hours
    if trials:
        return trials

    predictor, granted = Predictor(problem, history), list[_Wish]()
    for tpot_ms in dict.fromkeys(problem.tpot_ms):
        cheap = min(left, _allowance(problem, history, predictor, tpot_ms))
        for wish in _wishes(problem, history, predictor, tpot_ms):
            allowed = left if wish.is_worth_any_price else cheap
            shorter = [replace(wish, points=points) for points in range(wish.points - 1, _FEWEST_POINTS - 1, -1)]
            paid = (one for one in (wish, *shorter) if _price(problem, history, [*granted, one]) <= allowed)
            if found := next(paid, None):
                granted.append(found)
                break
    return _trials(problem, history, granted)


def preview(problem: SearchProblem) -> Preview:
    if problem.sessions:
        return for_sessions.preview(problem)
    candidates = tuple(split for split in problem.startable() if split.gpus >= problem.least_gpus)
    first = tuple(next_trials(problem, []))
    if not (first and candidates):
        return Preview(candidates, 0, sum(trial.gpu_hours for trial in first))
    largest = max(candidates, key=problem.charged)
    total = sum(trial.gpu_hours for trial in first)
    most, refinements = (_MOST_NEAR_TTFT, _MOST_REFINED) if problem.ttft_ms else (_MOST_TRIALS, 0)
    for tpot_ms in set(problem.tpot_ms):
        slowest = Measurement(1, 0, problem.ttft_ms or 10_000, tpot_ms or 100)
        seconds = [_seconds(problem, slowest)]
        total += most * cost(problem, [], largest, seconds * _POINTS_FOR_TTFT)
        total += refinements * cost(problem, [], largest, seconds * _refining_points(problem, [], largest, tpot_ms))
    # Each decode shape may get a low trial, which is expected to cost no more than the dearest profile.
    low = len({split.decode for split in candidates})
    total += low * max(trial.gpu_hours for trial in first)
    further = (most + refinements) * len(set(problem.tpot_ms)) + low
    return Preview(candidates, further, min(total, gpu_hours_left(problem, [])))


def why_stopped(problem: SearchProblem, history: History) -> Stop:
    """Return why a search that its budget did not end wants no further trial."""
    if problem.sessions:
        return for_sessions.why_stopped(problem, history)
    deployed = {one.trial.split for one in history if one.trial.purpose == "deploy"}
    if deployed >= {split for split in usable_splits(problem, history) if split.gpus >= problem.least_gpus}:
        return "exhausted"
    if any(len(_done(history, tpot_ms)) >= _most_trials(problem, history, tpot_ms) for tpot_ms in problem.tpot_ms):
        return "trials"
    predictor = Predictor(problem, history)
    is_wanted = any(_wishes(problem, history, predictor, tpot_ms) for tpot_ms in problem.tpot_ms)
    return "not_worth_it" if is_wanted else "nothing_better"


def _allowance(problem: SearchProblem, history: History, predictor: Predictor, tpot_ms: float | None) -> float:
    """Return the GPU-hours that are worth spending on a limit's next trial."""
    best = answer(problem, history, tpot_ms).best
    if not best or len(_done(history, tpot_ms)) < _SURE_TRIALS:
        return math.inf
    splits = [split for split in problem.startable() if split.gpus >= problem.least_gpus]
    each = cost(problem, history, best.split, [_seconds(problem, best.measured)] * 3) / problem.charged(best.split)
    share = _CHEAP_IN_DOUBT if predictor.profile_error > _DOUBT else _CHEAP
    share = _CHEAP_NEAR_TTFT if _is_near_ttft(problem, best) else share
    return share * len(set(problem.tpot_ms)) * each * sum(map(problem.charged, splits)) - CAUTION * spent(history)


def _is_near_ttft(problem: SearchProblem, best: Pick | None) -> bool:
    return bool(best and (best.measured.ttft_ms or 0) > _MAY_BIND * (problem.ttft_ms or math.inf))


def _most_trials(problem: SearchProblem, history: History, tpot_ms: float | None) -> int:
    return _MOST_NEAR_TTFT if _is_near_ttft(problem, answer(problem, history, tpot_ms).best) else _MOST_TRIALS


def _done(history: History, tpot_ms: float | None) -> list[Trial]:
    """Return the probes and deployments that gave readings for a limit."""
    return [
        outcome.trial
        for outcome in counted(history)
        for limit, readings in zip(outcome.trial.tpot_ms, outcome.readings, strict=False)
        if limit == tpot_ms and readings and not outcome.trial.is_profile
    ]


def _wishes(problem: SearchProblem, history: History, predictor: Predictor, tpot_ms: float | None) -> list[_Wish]:
    """Return the trials that are worth running for one limit, the most wanted first."""
    wishes = _promising(problem, history, predictor, tpot_ms)
    if best := answer(problem, history, tpot_ms).best:
        return wishes + _refinements(problem, history, best, tpot_ms)
    low = _low(problem, history, predictor, tpot_ms)
    is_first_deployment = wishes and wishes[0].purpose == "deploy" and not _done(history, tpot_ms)
    return wishes + low if is_first_deployment else low + wishes


def _reaches(problem: SearchProblem, history: History, tpot_ms: float | None) -> list[Reach]:
    """Return what a refinement would make of each deployed split that TTFT holds back, the best first."""
    deployed = dict.fromkeys(trial.split for trial in _done(history, tpot_ms) if trial.purpose == "deploy")
    found = (
        reach_of(problem, history, split, tpot_ms, _refining_points(problem, history, split, tpot_ms))
        for split in deployed
    )
    return sorted(filter(None, found), key=lambda reach: -reach.tokens_per_gpu)


def _refining_points(problem: SearchProblem, history: History, split: Split, tpot_ms: float | None) -> int:
    each = _seconds(problem, Measurement(1, 0, problem.ttft_ms, tpot_ms or _USUAL_TPOT_MS))
    load, with_one = (cost(problem, history, split, [each] * count) for count in (0, 1))
    return max(min(round(_REFINING_LOADS * load / (with_one - load)), _MOST_REFINING_POINTS), _POINTS_FOR_TTFT)


def _refinements(problem: SearchProblem, history: History, best: Pick, tpot_ms: float | None) -> list[_Wish]:
    refined = [one.trial.split for one in history if one.trial.purpose == "refine" and tpot_ms in one.trial.tpot_ms]
    usable = set(usable_splits(problem, history)).difference(refined) if len(refined) < _MOST_REFINED else ()
    return [
        _Wish(
            "refine",
            one.split,
            tpot_ms,
            one.predicted,
            _refining_points(problem, history, one.split, tpot_ms),
            True,
            one.aim,
        )
        for one in _reaches(problem, history, tpot_ms)
        if one.split in usable and one.tokens_per_gpu > _WORTH_REFINING * best.tokens_per_gpu
    ]


def _low(problem: SearchProblem, history: History, predictor: Predictor, tpot_ms: float | None) -> list[_Wish]:
    """Return a low trial for each decode shape that may yet meet a limit, the one that has come nearest first.

    Curves say little far below their readings, so only a reading at concurrency 1 rules a shape out.
    """
    limits, measured = problem.limits(tpot_ms), measured_shapes(history)
    splits = [s for s in usable_splits(problem, history) if s.gpus >= problem.least_gpus and measured >= set(s.shapes)]
    quickest: dict[WorkerShape, Split] = {}
    for split in sorted(splits, key=lambda s: (predictor.lone_ttft(s.prefill), problem.charged(s), s.gpus)):
        quickest.setdefault(split.decode, split)
    seen = [(outcome.trial.split, one) for outcome in counted(history) for one in readings_at(outcome, problem.osl)]
    lone = [(split, one) for split, one in seen if one.concurrency == 1 and split.gpus >= problem.least_gpus]
    found = []
    for decode, split in quickest.items():
        tries = sum(one.trial.purpose == "low" and one.trial.split.decode == decode for one in history)
        is_ruled_out = any(
            other.shapes == split.shapes
            or (other.decode == decode and shares_of_limits(limits, one)[1] > 1)
            or (other.prefill and predictor.lone_ttft(split.prefill) > _HOPELESS * limits.ms("ttft"))
            for other, one in lone
        )
        if tries < ATTEMPTS and not is_ruled_out:
            own = [one for other, one in seen if other.decode == decode]
            nearest = min(own, key=lambda one: max(shares_of_limits(limits, one)))
            alone = replace(nearest, concurrency=1)
            wish = _Wish("low", split, tpot_ms, alone, _FEWEST_POINTS, is_worth_any_price=True)
            found.append((max(shares_of_limits(limits, nearest)), wish))
    return [wish for _, wish in sorted(found, key=lambda pair: pair[0])]


def _promising(problem: SearchProblem, history: History, predictor: Predictor, tpot_ms: float | None) -> list[_Wish]:
    """Return the deployments, or else the probes, that the predictions call for."""
    done = _done(history, tpot_ms)
    started = sum(tpot_ms in outcome.trial.tpot_ms and not outcome.trial.is_profile for outcome in history)
    most = _most_trials(problem, history, tpot_ms)
    if len(done) >= most or started >= most + _FAILURES:
        return []
    deployed = {trial.split for trial in done if trial.purpose == "deploy"}
    splits = [split for split in usable_splits(problem, history) if split.gpus >= problem.least_gpus]
    # A split is deployed again only if overload ended its trial, or if its ceiling has risen since.
    finished = {
        trial.split
        for trial in (outcome.trial for outcome in succeeded(history) if outcome.trial in done)
        if trial.purpose == "deploy"
        and any(one.search and one.search.most >= predictor.ceilings.of(trial.split).most for one in trial.benchmarks)
    }
    splits = [split for split in splits if split not in finished]
    limits, best, bar = _aim(problem, tpot_ms), answer(problem, history, tpot_ms).best, 0.0
    leader = None
    if best and best.is_safe and deployed:
        # Predictions share their errors, so the best split's own prediction is a fairer bar than its noisy figure.
        own = predictor.predict(best.split, limits) if best.split in finished else None
        promised = problem.tokens_per_gpu(best.split, own.throughput) if own else 0
        bar = _WORTH * min(max(promised, best.tokens_per_gpu * 0.97), best.tokens_per_gpu * 1.05)
        if _is_near_ttft(problem, best):
            # Each split is held to what it would give after a refinement.
            limits = replace(limits, ttft=problem.limits(tpot_ms).ttft)
            reaches = [one for one in _reaches(problem, history, tpot_ms) if one.tokens_per_gpu > best.tokens_per_gpu]
            bar, leader = (
                max([bar, *(_WORTH * one.tokens_per_gpu for one in reaches)]),
                reaches[0].split if reaches else best.split,
            )
            splits = [split for split in splits if set(split.shapes) & set(leader.shapes)]

    wishes = []
    for split, predicted in _ranked(problem, predictor, splits, limits, 0, bar, leader):
        may_bind = (predicted.ttft_ms or 0) > _MAY_BIND * limits.ms("ttft")
        is_far_better = problem.tokens_per_gpu(split, predicted.throughput) > bar * _FAR_BETTER
        is_proven = predictor.is_deployed(split.decode)
        points = _POINTS_FOR_TTFT if may_bind else _POINTS
        wishes.append(_Wish("deploy", split, tpot_ms, predicted, points, is_far_better and is_proven))
    # A probe leaves room for the deployment that would follow up its good news.
    if wishes or len(done) + 2 > most:
        return wishes
    is_in_doubt = predictor.profile_error > _DOUBT or not best
    hope = _HOPE_IN_DOUBT if is_in_doubt else _HOPE
    probed = {trial.split for trial in done}
    # Another decode shape is looked at first, since its profile decides the most.
    new_decode = [split for split in splits if not predictor.is_deployed(split.decode)]
    hopeful = _ranked(problem, predictor, new_decode, limits, hope, bar)
    if not hopeful and (is_in_doubt or len(done) < _SURE_TRIALS):
        others = [split for split in splits if is_in_doubt or not all(map(predictor.is_deployed, split.shapes))]
        hopeful = _ranked(problem, predictor, [split for split in others if split not in probed], limits, hope, bar)
    elif not is_in_doubt and any(trial.purpose == "probe" for trial in done):
        return []
    return [_Wish("probe", split, tpot_ms, hoped, _PROBE_POINTS) for split, hoped in hopeful]


def _ranked(
    problem: SearchProblem,
    predictor: Predictor,
    splits: list[Split],
    limits: Limits,
    hope: float,
    bar: float,
    leader: Split | None = None,
) -> list[tuple[Split, Measurement]]:
    """Return the splits that promise more tokens for each GPU than `bar`, the most wanted first."""

    looser = replace(limits, ttft=limits.ttft and _DOUBT_OF_A_NEIGHBOUR * limits.ttft)
    points = (
        (s, predictor.predict(s, looser if leader and _is_neighbour(s, leader) else limits, hope)) for s in splits
    )
    promises = {split: predicted for split, predicted in points if predicted}
    tokens = {split: problem.tokens_per_gpu(split, predicted.throughput) for split, predicted in promises.items()}
    enough = _SAME * max(tokens.values(), default=0)
    order = sorted(tokens, key=lambda split: (-min(tokens[split], enough), problem.charged(split), -tokens[split]))
    return [(split, promises[split]) for split in order if tokens[split] > bar]


def _is_neighbour(split: Split, other: Split) -> bool:
    """Whether the two give each role the same GPUs, and differ in one shape."""
    gpus = [[one.workers(shape) * shape.gpus for shape in one.shapes] for one in (split, other)]
    return gpus[0] == gpus[1] and len(set(split.shapes) - set(other.shapes)) == 1


def _aim(problem: SearchProblem, tpot_ms: float | None) -> Limits:
    return Limits.in_ms(problem.ttft_ms and problem.ttft_ms * _TTFT_AIM, tpot_ms and tpot_ms * _TPOT_AIM)


def _seconds(problem: SearchProblem, reading: Measurement) -> float:
    return ((reading.ttft_ms or 0) + (reading.tpot_ms or 0) * problem.mean_osl) / 1000


def _price(problem: SearchProblem, history: History, wishes: list[_Wish]) -> float:
    return sum(trial.gpu_hours for trial in _trials(problem, history, wishes))


def _trials(problem: SearchProblem, history: History, wishes: list[_Wish]) -> list[Trial]:
    """Return one trial for each split and purpose, so that limits that want the same split share its load."""
    groups: dict[tuple[Purpose, Split], list[_Wish]] = {}
    for wish in wishes:
        groups.setdefault((wish.purpose, wish.split), []).append(wish)
    trials, ceilings = [], Ceilings(problem, history)
    for (purpose, split), group in groups.items():
        # The tightest limit goes first, so that its readings are kept if a looser one's load ends the job.
        group.sort(key=lambda wish: wish.tpot_ms or math.inf)
        ceiling = ceilings.of(split)
        searches = []
        for one in group:
            first = min(one.predicted.concurrency, ceiling.first)
            searches.append(Search(one.aim or _aim(problem, one.tpot_ms), first, ceiling.most, one.points, fit=True))
        seconds = []
        for wish in group:
            # If the prediction is low, the search climbs until a request takes as long as the limits allow.
            ttft_ms = problem.ttft_ms or wish.predicted.ttft_ms
            slowest = Measurement(1, 0, ttft_ms, wish.tpot_ms or wish.predicted.tpot_ms)
            seconds += [_seconds(problem, slowest)] * wish.points
        benchmarks = tuple(TrialBenchmark(problem.osl, search=search) for search in searches)
        limits, price = tuple(wish.tpot_ms for wish in group), cost(problem, history, split, seconds)
        predicted = tuple(None if purpose == "low" else wish.predicted for wish in group)
        trials.append(Trial(new_key(history, purpose, split), purpose, split, benchmarks, price, limits, predicted))
    return trials


def profiles(problem: SearchProblem, history: History) -> list[Trial]:
    """Return the trials that profile the shapes that are neither profiled nor dropped, the cheapest first."""
    profiled = measured_shapes(history)
    # A pair that was overloaded, or that lost a node, may be tried again.
    failures = [(one.trial.split, failure) for one in history if (failure := failure_of(one)) and not overload(one)]
    failed_pairs = {split.shapes for split, failure in failures if not failure.is_transient}
    suspects = {
        shape for split, failure in failures if not (failure.role or failure.is_transient) for shape in split.shapes
    }
    # A pair whose jobs keep failing in those ways is not tried again with other numbers of workers.
    usable = usable_splits(problem, history)
    failed_pairs |= {one.trial.split.shapes for one in history if failure_of(one) and one.trial.split not in usable}
    pairs: dict[tuple[WorkerShape, ...], Split] = {}
    for split in sorted(usable, key=lambda split: _misfit(problem, split)):
        if split.shapes not in failed_pairs:
            pairs.setdefault(split.shapes, split)

    waiting = {shape for shapes in pairs for shape in shapes} - profiled
    chosen = []
    # The largest go together, since a large decode worker needs a fast prefill worker to fill its batch.
    for shape in sorted(waiting, key=lambda shape: (shape.role == "prefill", -shape.gpus, shape.name)):
        if shape not in waiting:
            continue
        options = [split for shapes, split in pairs.items() if shape in shapes]
        # After a failure that named no role, a partner that has worked shows which shape was at fault.
        wanted = profiled if shape in suspects else waiting - suspects
        fresh = [split for split in options if set(split.shapes) - {shape} <= wanted]
        if fresh and shape not in suspects:
            split = max(fresh, key=lambda split: sum(one.gpus for one in split.shapes))
        else:
            proven = [split for split in options if set(split.shapes) - {shape} <= profiled]
            split = min(proven or options, key=problem.charged)
        chosen.append(split)
        waiting -= set(split.shapes)
    return [_trial(problem, history, split) for split in sorted(chosen, key=problem.charged)]


def _misfit(problem: SearchProblem, split: Split) -> tuple[int, int]:
    """Return how far a split is from the ideal profile of its shapes."""
    # With long prompts, one small prefill worker cannot fill a large decode worker's batch.
    is_hungry = split.prefill and problem.isl >= 4 * problem.osl
    ideal = max(1, split.decode.gpus // split.prefill.gpus) if split.prefill and is_hungry else 1
    return split.decode_workers, abs(split.prefill_workers - ideal)


def _trial(problem: SearchProblem, history: History, split: Split) -> Trial:
    ceilings = Ceilings(problem, history)
    ceiling = ceilings.of(split)

    def searching(osl: int, limits: Limits, first: int, points: int, fit: bool = True) -> TrialBenchmark:
        return TrialBenchmark(osl, search=Search(limits, max(1, min(first, ceiling.first)), ceiling.most, points, fit))

    benchmarks = []
    # After an overload, prefill is not measured again, since that could end the job before decode's turn.
    is_capped = any(map(ceilings.is_capped, split.shapes))
    if split.prefill and not (is_capped and split.prefill in measured_shapes(history)):
        # The lone request is kept out of the search: a rate may rise little from there and still be far from its top.
        workers = split.prefill_workers
        lone = TrialBenchmark(1, (min(workers, ceiling.most),))
        benchmarks += [lone, searching(1, Limits(), 4 * workers, _PREFILL_POINTS, fit=False)]
        if problem.ttft_ms:
            # The climb takes wide steps, and what counts is the rate at a TTFT that leaves time for the KV transfer.
            benchmarks.append(searching(1, Limits.in_ms(0.7 * problem.ttft_ms), 6 * workers, _LIMIT_POINTS))
    seconds = [_USUAL_TTFT_MS / 1000] * sum(benchmark.most_points for benchmark in benchmarks)
    first = _FIRST_TOKENS * split.decode.gpus * split.decode_workers // (problem.isl + problem.osl // 2)
    # The tightest limit goes first, so that its readings are kept if a looser one's load ends the job.
    for tpot_ms in sorted(set(problem.tpot_ms), key=lambda limit: limit or math.inf):
        decode_ms = (tpot_ms or _USUAL_TPOT_MS) * problem.mean_osl
        # The limit on TTFT is not decode's to meet. This one only stops the climb once requests pile up before prefill.
        ttft_ms = max(problem.ttft_ms or 0, decode_ms / 2) if split.prefill else problem.ttft_ms
        points = _DECODE_POINTS + (0 if tpot_ms else 3)
        benchmarks.append(searching(problem.osl, Limits.in_ms(ttft_ms, tpot_ms), first, points))
        seconds += [(decode_ms + (ttft_ms or _USUAL_TTFT_MS)) / 1000] * points
    gpu_hours = cost(problem, history, split, seconds)
    return Trial(new_key(history, "profile", split), "profile", split, tuple(benchmarks), gpu_hours)
