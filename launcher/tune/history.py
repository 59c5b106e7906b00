"""What the outcomes so far say: which readings count, what has failed, and what a further trial would cost."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from launcher.measure.curves import Measurement
from launcher.tune.trials import Purpose, SearchProblem, Split, TrialFailure, TrialOutcome, WorkerShape
from launcher.values import Value

History = Sequence[TrialOutcome]

#: How often a split is started when each failure is a node's fault.
ATTEMPTS = 3
#: The time between two points, for writing prompts and results.
_PAUSE_SECONDS = 10
#: Costs are estimated this much too high, so that a trial that is started can be paid for.
CAUTION = 1.2
#: A load that failed is not approached further once one that worked is within this ratio of it.
_CLOSE = 1.1


class Dropped(Value):
    shape: WorkerShape
    kind: str
    #: The key of the trial that showed it.
    trial: str


class Ceiling(Value):
    """The concurrencies that a split may be given."""

    #: The highest to start a benchmark at.
    first: int
    #: The highest to predict or try.
    most: int


def failure_of(outcome: TrialOutcome) -> TrialFailure | None:
    """Return why a trial failed. A benchmark that measured nothing is a failure too."""
    measured = [group for group in outcome.readings if any(reading.throughput > 0 for reading in group)]
    return outcome.failure or (TrialFailure("no_result") if len(measured) < len(outcome.trial.benchmarks) else None)


def succeeded(history: History) -> list[TrialOutcome]:
    return [outcome for outcome in history if not failure_of(outcome)]


def counted(history: History) -> list[TrialOutcome]:
    """Return the outcomes whose readings count. A faulty node may have spoilt its job's."""
    return [outcome for outcome in history if not (outcome.failure and outcome.failure.is_transient)]


def readings_at(outcome: TrialOutcome, osl: int) -> Iterator[Measurement]:
    for benchmark, readings in zip(outcome.trial.benchmarks, outcome.readings, strict=False):
        if benchmark.osl == osl:
            yield from (reading for reading in readings if reading.throughput > 0)


def measured_shapes(history: History) -> set[WorkerShape]:
    """Return the shapes that have given a valid reading. One with answers of one token counts only for prefill."""
    return {shape for outcome in counted(history) for shape in outcome.trial.split.shapes if _loads(outcome, shape)}


def overload(outcome: TrialOutcome) -> tuple[WorkerShape, float] | None:
    """Return the shape that failed under load, and the concurrency for each of its workers.

    If the failure names no role, answers of one token overloaded prefill, and longer ones decode.
    """
    failure, trial = outcome.failure, outcome.trial
    if not failure or failure.is_transient or not failure.concurrency:
        return None
    is_prefill_only = any(one.osl == 1 for one in trial.benchmarks[failure.benchmark : failure.benchmark + 1])
    is_prefills = failure.role == "prefill" if failure.role else is_prefill_only
    shape = trial.split.prefill if is_prefills and trial.split.prefill else trial.split.decode
    load = failure.concurrency / trial.split.workers(shape)
    return (shape, load) if load > 1 else None


class Ceilings:
    """The problem's ceiling on concurrency, and those of the shapes that failed under load.

    Such a shape starts at the highest load that worked, and may go half way from there to the lowest that failed.
    """

    def __init__(self, problem: SearchProblem, history: History) -> None:
        self._most = problem.most_concurrency
        failed: dict[WorkerShape, float] = {}
        for shape, load in _overloads(history):
            failed[shape] = min(load, failed.get(shape, load))
        #: For each of those shapes, the first and the highest concurrency for each worker.
        self._loads: dict[WorkerShape, tuple[float, float]] = {}
        for shape, load in failed.items():
            valid = (one for outcome in counted(history) for one in _loads(outcome, shape))
            worked = max((one for one in valid if one < load), default=0)
            between = math.sqrt(worked * load) or load / 2
            self._loads[shape] = (worked, worked if worked * _CLOSE >= load else between)

    def is_capped(self, shape: WorkerShape) -> bool:
        return shape in self._loads

    def of(self, split: Split) -> Ceiling:
        first = most = self._most
        for shape in filter(self.is_capped, split.shapes):
            low, high = (max(1, int(load * split.workers(shape) + 1e-6)) for load in self._loads[shape])
            first, most = min(first, low), min(most, high)
        return Ceiling(first, most)


def failed_splits(history: History) -> set[Split]:
    """Return the splits that are not to be started again."""
    strikes: Counter[Split] = Counter()
    for outcome in history:
        if failure := failure_of(outcome):
            strikes[outcome.trial.split] += 1 if failure.is_transient or overload(outcome) else ATTEMPTS
    return {split for split, count in strikes.items() if count >= ATTEMPTS}


def dropped(history: History) -> list[Dropped]:
    """Return the shapes that failed and gave no valid reading. One that failed under load first gets a lower load."""
    measured, overloaded = measured_shapes(history), set[WorkerShape]()
    found: dict[WorkerShape, Dropped] = {}
    for shape, failure, outcome in _blamed(history):
        if overload(outcome) and shape not in overloaded:
            overloaded.add(shape)
        elif shape not in measured:
            found.setdefault(shape, Dropped(shape, failure.kind, outcome.trial.key))
    return list(found.values())


def usable_splits(problem: SearchProblem, history: History) -> list[Split]:
    """Return the splits that may be started.

    A shape that has worked keeps its readings, but gets no more jobs after two failures that load does not explain.
    """
    strikes = Counter(shape for shape, _, outcome in _blamed(history) if not overload(outcome))
    gone = {entry.shape for entry in dropped(history)} | {shape for shape, count in strikes.items() if count > 1}
    failed = failed_splits(history)
    return [split for split in problem.startable() if split not in failed and gone.isdisjoint(split.shapes)]


def _overloads(history: History) -> Iterator[tuple[WorkerShape, float]]:
    """Yield each overload. One that names no role is the partner's if the shape bore that load with another partner."""
    for outcome in history:
        if not (outcome.failure and (found := overload(outcome))):
            continue
        (shape, load), split = found, outcome.trial.split
        others = [other for other in counted(history) if other.trial.split.shapes != split.shapes]
        if not outcome.failure.role and any(one >= load for other in others for one in _loads(other, shape)):
            partner = next((one for one in split.shapes if one != shape), shape)
            yield partner, load * split.workers(shape) / split.workers(partner)
        else:
            yield shape, load


def _blamed(history: History) -> Iterator[tuple[WorkerShape, TrialFailure, TrialOutcome]]:
    """Yield each failure that is held against a shape.

    That is the shape that was overloaded, or whose role it names, or else the one whose partner has served in full.
    """
    served = [outcome.trial.split for outcome in counted(history) if _loads(outcome, outcome.trial.split.decode)]
    worked = {shape for split in served for shape in split.shapes}
    for outcome in counted(history):
        if failure := failure_of(outcome):
            shapes, overloaded = outcome.trial.split.shapes, overload(outcome)
            suspects = [overloaded[0]] if overloaded else [shape for shape in shapes if shape.role == failure.role]
            suspects = suspects or [shape for shape in shapes if shape not in worked]
            if len(suspects) == 1:
                yield suspects[0], failure, outcome


def _loads(outcome: TrialOutcome, shape: WorkerShape) -> list[float]:
    """Return the concurrency for each of a shape's workers, in each reading that put the shape to work."""
    split, benchmarks = outcome.trial.split, outcome.trial.benchmarks
    if shape not in split.shapes:
        return []
    # A trial's last benchmark has the problem's own workload.
    lengths = {benchmark.osl for benchmark in (benchmarks if shape.role == "prefill" else benchmarks[-1:])}
    return [one.concurrency / split.workers(shape) for osl in lengths for one in readings_at(outcome, osl)]


def new_key(history: History, purpose: Purpose, split: Split) -> str:
    earlier = sum(outcome.trial.purpose == purpose and outcome.trial.split == split for outcome in history)
    return f"{purpose}-{split.name}" + (f"-{earlier + 1}" if earlier else "")


def spent(history: History) -> float:
    return sum(outcome.gpu_hours for outcome in history)


def gpu_hours_left(problem: SearchProblem, history: History) -> float:
    return float("inf") if problem.max_gpu_hours is None else problem.max_gpu_hours - spent(history)


def cost(problem: SearchProblem, history: History, split: Split, request_seconds: Sequence[float]) -> float:
    """Return a trial's GPU-hours, given the seconds of one request in each point, or for sessions of the point."""
    loads = []
    for outcome in succeeded(history):
        readings = [reading for group in outcome.readings for reading in group if reading.throughput > 0]
        seconds = [one.seconds if problem.sessions else one.concurrency / one.throughput for one in readings]
        measuring = _measuring_hours(problem, seconds)
        loads.append(max(0, outcome.gpu_hours / problem.charged(outcome.trial.split) - measuring))
    load = median(loads) if loads else problem.load_minutes / 60
    return CAUTION * problem.charged(split) * (load + _measuring_hours(problem, request_seconds))


def _measuring_hours(problem: SearchProblem, request_seconds: Sequence[float]) -> float:
    return sum(problem.rounds * seconds + _PAUSE_SECONDS for seconds in request_seconds) / 3600
