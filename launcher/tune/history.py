"""What the outcomes so far say: which readings count, what has failed, and what a further trial would cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from launcher.programs.bench.auto import Reading
from launcher.tune.trials import Failure, Outcome, Problem, Purpose, Shape, Split

History = Sequence[Outcome]

#: How often a split is started when each failure is a node's fault.
ATTEMPTS = 3
#: The time between two points, for writing prompts and results.
_PAUSE_SECONDS = 10
#: Costs are estimated this much too high, so that a trial that is started can be paid for.
CAUTION = 1.2


@dataclass(frozen=True)
class Dropped:
    shape: Shape
    kind: str
    #: The key of the trial that showed it.
    trial: str


def failure_of(outcome: Outcome) -> Failure | None:
    """Return why an outcome cannot be used. A benchmark that measured nothing is a failure too."""
    measured = [group for group in outcome.readings if any(reading.throughput > 0 for reading in group)]
    return outcome.failure or (Failure("no_result") if len(measured) < len(outcome.trial.benchmarks) else None)


def succeeded(history: History) -> list[Outcome]:
    return [outcome for outcome in history if not failure_of(outcome)]


def readings_at(outcome: Outcome, osl: int) -> Iterator[Reading]:
    for benchmark, readings in zip(outcome.trial.benchmarks, outcome.readings, strict=False):
        if benchmark.osl == osl:
            yield from (reading for reading in readings if reading.throughput > 0)


def failed_splits(history: History) -> set[Split]:
    """Return the splits that are not to be started again."""
    strikes: Counter[Split] = Counter()
    for outcome in history:
        if failure := failure_of(outcome):
            strikes[outcome.trial.split] += 1 if failure.is_transient else ATTEMPTS
    return {split for split, count in strikes.items() if count >= ATTEMPTS}


def dropped(history: History) -> list[Dropped]:
    """Return the shapes that are given up.

    A failure is held against the role that it names. If it names none, it is held against the shape whose partner has
    worked. One failure drops a shape that has never worked, and two drop any.
    """
    worked = {shape for outcome in succeeded(history) for shape in outcome.trial.split.shapes}
    strikes: Counter[Shape] = Counter()
    found: dict[Shape, Dropped] = {}
    for outcome in history:
        if not (failure := failure_of(outcome)) or failure.is_transient:
            continue
        shapes = outcome.trial.split.shapes
        suspects = [shape for shape in shapes if shape.role == failure.role]
        suspects = suspects or [shape for shape in shapes if shape not in worked]
        if len(suspects) == 1:
            shape = suspects[0]
            strikes[shape] += 1
            if shape not in worked or strikes[shape] > 1:
                found.setdefault(shape, Dropped(shape, failure.kind, outcome.trial.key))
    return list(found.values())


def usable_splits(problem: Problem, history: History) -> list[Split]:
    """Return the splits that can start, have not failed, and have no dropped shape."""
    failed, gone = failed_splits(history), {entry.shape for entry in dropped(history)}
    return [split for split in problem.startable() if split not in failed and gone.isdisjoint(split.shapes)]


def new_key(history: History, purpose: Purpose, split: Split) -> str:
    earlier = sum(outcome.trial.purpose == purpose and outcome.trial.split == split for outcome in history)
    return f"{purpose}-{split.name}" + (f"-{earlier + 1}" if earlier else "")


def spent(history: History) -> float:
    return sum(outcome.gpu_hours for outcome in history)


def gpu_hours_left(problem: Problem, history: History) -> float:
    return float("inf") if problem.max_gpu_hours is None else problem.max_gpu_hours - spent(history)


def cost(problem: Problem, history: History, split: Split, request_seconds: Sequence[float]) -> float:
    """Return the GPU-hours of a trial, given how long one request takes in each of its points."""
    loads = []
    for outcome in succeeded(history):
        readings = [reading for group in outcome.readings for reading in group if reading.throughput > 0]
        measuring = _measuring_hours(problem, [reading.concurrency / reading.throughput for reading in readings])
        loads.append(max(0, outcome.gpu_hours / problem.charged(outcome.trial.split) - measuring))
    load = median(loads) if loads else problem.load_minutes / 60
    return CAUTION * problem.charged(split) * (load + _measuring_hours(problem, request_seconds))


def _measuring_hours(problem: Problem, request_seconds: Sequence[float]) -> float:
    return sum(problem.rounds * seconds + _PAUSE_SECONDS for seconds in request_seconds) / 3600
