"""The first trials: each shape is started once, in a small job that measures a prefill and a decode shape together."""

from __future__ import annotations

import math

from launcher.programs.bench.auto import Hunt
from launcher.programs.bench.readings import Limits
from launcher.tune.history import Ceilings, History, cost, failure_of, measured_shapes, new_key, overload, usable_splits
from launcher.tune.trials import Benchmark, Problem, Shape, Split, Trial

_PREFILL_POINTS, _LIMIT_POINTS, _DECODE_POINTS = 6, 3, 3
#: Decode's first point has about so many tokens of context for each GPU.
_FIRST_TOKENS = 32768
#: For the cost of a profile when there is no limit to go by.
_USUAL_TPOT_MS, _USUAL_TTFT_MS = 50, 2000


def profiles(problem: Problem, history: History) -> list[Trial]:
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
    pairs: dict[tuple[Shape, ...], Split] = {}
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


def _misfit(problem: Problem, split: Split) -> tuple[int, int]:
    """Return how far a split is from the ideal profile of its shapes."""
    # With long prompts, one small prefill worker cannot fill a large decode worker's batch.
    is_hungry = split.prefill and problem.isl >= 4 * problem.osl
    ideal = max(1, split.decode.gpus // split.prefill.gpus) if split.prefill and is_hungry else 1
    return split.decode_workers, abs(split.prefill_workers - ideal)


def _trial(problem: Problem, history: History, split: Split) -> Trial:
    ceilings = Ceilings(problem, history)
    ceiling = ceilings.of(split)

    def hunting(osl: int, limits: Limits, first: int, points: int, fit: bool = True) -> Benchmark:
        return Benchmark(osl, hunt=Hunt(limits, max(1, min(first, ceiling.first)), ceiling.most, points, fit))

    benchmarks = []
    # After an overload, prefill is not measured again, since that could end the job before decode's turn.
    is_capped = any(map(ceilings.is_capped, split.shapes))
    if split.prefill and not (is_capped and split.prefill in measured_shapes(history)):
        # The lone request is kept out of the hunt: a rate may rise little from there and still be far from its top.
        workers = split.prefill_workers
        lone = Benchmark(1, (min(workers, ceiling.most),))
        benchmarks += [lone, hunting(1, Limits(), 4 * workers, _PREFILL_POINTS, fit=False)]
        if problem.ttft_ms:
            # The climb takes wide steps, and what counts is the rate at a TTFT that leaves time for the KV transfer.
            benchmarks.append(hunting(1, Limits(ttft_ms=0.7 * problem.ttft_ms), 6 * workers, _LIMIT_POINTS))
    seconds = [_USUAL_TTFT_MS / 1000] * sum(benchmark.most_points for benchmark in benchmarks)
    first = _FIRST_TOKENS * split.decode.gpus * split.decode_workers // (problem.isl + problem.osl // 2)
    # The tightest limit goes first, so that its readings are kept if a looser one's load ends the job.
    for tpot_ms in sorted(set(problem.tpot_ms), key=lambda limit: limit or math.inf):
        decode_ms = (tpot_ms or _USUAL_TPOT_MS) * problem.mean_osl
        # The limit on TTFT is not decode's to meet. This one only stops the climb once requests pile up before prefill.
        ttft_ms = max(problem.ttft_ms or 0, decode_ms / 2) if split.prefill else problem.ttft_ms
        points = _DECODE_POINTS + (0 if tpot_ms else 3)
        benchmarks.append(hunting(problem.osl, Limits(ttft_ms, tpot_ms), first, points))
        seconds += [(decode_ms + (ttft_ms or _USUAL_TTFT_MS)) / 1000] * points
    return Trial(
        new_key(history, "profile", split), "profile", split, tuple(benchmarks), cost(problem, history, split, seconds)
    )
