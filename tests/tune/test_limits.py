"""The search where limits are tight, concurrency is capped, or workers fail under load."""

import math
import random
from dataclasses import replace

import pytest

from bench.simulate import Cluster as Simulated
from bench.simulate import World
from launcher.tune.answers import answers
from launcher.tune.search import next_trials, preview
from launcher.tune.trials import TrialFailure, TrialOutcome, WorkerShape
from tests.tune import test_search
from tests.tune.test_driver import LARGE, PREFILL, PROBLEM, SMALL, Cluster, drive, measure


def search(problem, run):
    history = []
    while trials := next_trials(problem, history):
        history += [run(trial) for trial in trials]
        assert len(history) < 40
    return history


def whole(trial):
    return TrialOutcome(trial, tuple(measure(trial, benchmark) for benchmark in trial.benchmarks), 1)


def overloading(shapes, load, role=None, is_transient=False):
    """Return a way to run trials in which these shapes fail above a concurrency for each worker."""

    def run(trial):
        split, kept = trial.split, []
        for index, readings in enumerate(whole(trial).readings):
            kept.append(())
            for reading in readings:
                working = split.shapes if trial.benchmarks[index].osl > 1 else [split.prefill]
                if any(shape in shapes and reading.concurrency > load * split.workers(shape) for shape in working):
                    return TrialOutcome(
                        trial, tuple(kept), 1, TrialFailure("x", role, is_transient, reading.concurrency, index)
                    )
                kept[-1] += (reading,)
        return TrialOutcome(trial, tuple(kept), 1)

    return run


def test_a_tight_limit_beside_a_loose_one_is_met(tmp_path):
    problem = replace(PROBLEM, tpot_ms=(12, 30))
    journal, _ = drive(Cluster(), tmp_path, problem)
    tight, loose = (answer.best for answer in answers(problem, journal.history).by_limit)
    assert tight.measured.tpot_ms <= 12 < loose.measured.tpot_ms <= 30
    assert (tight.split.decode, tight.measured.concurrency) == (LARGE, pytest.approx(32, abs=3))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("seed", range(10))
def test_a_limit_is_unmet_only_if_no_shape_meets_it_with_one_request(seed, count):
    rng = random.Random(seed)
    shapes = (SMALL, LARGE, WorkerShape("aggregated", "both", 4))
    # Each TPOT is a floor and a power of the load, so the shape that is best under load need not be the best alone.
    curves = {shape: (rng.uniform(5, 15), rng.uniform(0.1, 3), rng.uniform(0.3, 1.2)) for shape in shapes}

    def point(split, isl, osl, concurrency):
        floor, factor, power = curves[split.decode]
        tpot = floor + factor * math.ceil(concurrency / split.decode_workers) ** power
        rate = min(concurrency / (0.1 + tpot * (osl - 1) / 1000), 40 * (split.prefill_workers or 1))
        ttft = 1000 * concurrency / rate - tpot * (osl - 1)
        return {"requests_per_second": rate, "ttft_ms": ttft, "tpot_ms": tpot, "seconds": 5 * concurrency / rate}

    least = min(floor + factor for floor, factor, _ in curves.values())
    limits = [least * rng.choice([0.7, 0.95, 1.02, 1.1]), least * rng.uniform(1.1, 2), least * rng.uniform(2, 9)]
    world = World((PREFILL, *shapes), 8, 0, point, {"requests_per_second": 0.03, "ttft_ms": 0.1, "tpot_ms": 0}, 600)
    problem = world.problem(1000, 100, 2000, *limits[:count])
    history, most = Simulated(world, seed).search(problem), preview(problem)
    assert len(history) <= len(next_trials(problem, [])) + most.most_further_trials
    for answer in answers(problem, history).by_limit:
        assert bool(answer.best) == (answer.tpot_ms >= least)
        assert answer.best or answer.nearest.measured.tpot_ms == pytest.approx(least)


def test_a_front_scores_as_separate_searches_do_and_costs_less():
    def run(*limits):
        problem = replace(test_search.PROBLEM, tpot_ms=limits)
        found = [answers(problem, test_search.search(problem, seed)) for seed in range(6)]
        rates = dict.fromkeys(limits, 0)
        for answer in (answer for one in found for answer in one.by_limit):
            rate = test_search.truth(problem, answer.best)["requests_per_second"]
            rates[answer.tpot_ms] += rate / answer.best.split.gpus
        return rates, sum(one.gpu_hours for one in found)

    (front, cost), (tight, tights_cost), (loose, looses_cost) = run(9, 25), run(9), run(25)
    assert all(front[limit] > 0.95 * rate for limit, rate in (tight | loose).items())
    assert cost < 0.85 * (tights_cost + looses_cost)


@pytest.mark.parametrize("most", [1, 8])
def test_nothing_is_predicted_or_measured_above_the_ceiling(most):
    history = search(replace(PROBLEM, most_concurrency=most), whole)
    points = [one for outcome in history for group in (*outcome.readings, outcome.trial.predicted) for one in group]
    assert max(point.concurrency for point in points) == most
    # So few requests cannot keep the larger shape busy.
    assert {outcome.trial.split.decode for outcome in history if outcome.trial.purpose == "deploy"} == {SMALL}


@pytest.mark.parametrize("names_the_role", [True, False])
@pytest.mark.parametrize(("shapes", "load"), [((SMALL, LARGE), 10), ((SMALL, LARGE), 25), ((PREFILL,), 20)])
def test_overload_caps_a_shape_and_does_not_drop_it(shapes, load, names_the_role):
    history = search(PROBLEM, overloading(shapes, load, shapes[0].role if names_the_role else None))
    found = answers(PROBLEM, history)
    assert not found.dropped
    pick = found.by_limit[0].best
    (shape,) = set(shapes) & set(pick.split.shapes)
    assert 0.6 * load <= pick.measured.concurrency / pick.split.workers(shape) <= load
    first = next(outcome for outcome in history if outcome.failure)
    (failed,) = set(shapes) & set(first.trial.split.shapes)
    for trial in (outcome.trial for outcome in history[2:] if failed in outcome.trial.split.shapes):
        cap = first.failure.concurrency / first.trial.split.workers(failed) * trial.split.workers(failed)
        assert all(benchmark.search.most < cap for benchmark in trial.benchmarks if benchmark.search)
        assert all(predicted.concurrency < cap for predicted in trial.predicted if predicted)


def test_a_prefill_shape_is_not_capped_by_a_load_that_it_bore_with_another_partner():
    def run(trial):
        return overloading([PREFILL] if trial.split.decode == SMALL else [], 3)(trial)

    pick, unharmed = (answers(PROBLEM, search(PROBLEM, way)).by_limit[0].best for way in (run, whole))
    assert pick.split.decode == LARGE
    assert pick.measured.concurrency > 3 * pick.split.prefill_workers
    assert pick.tokens_per_gpu > 0.7 * unharmed.tokens_per_gpu


def test_a_shape_that_serves_no_request_is_dropped_after_a_lower_load():
    history = search(PROBLEM, overloading([LARGE], 0))
    assert [entry.shape for entry in answers(PROBLEM, history).dropped] == [LARGE]
    failures = [outcome.failure.concurrency for outcome in history if outcome.failure]
    assert failures[0] > 1
    assert failures[1:] == [1]


def test_a_concurrency_that_worked_once_and_then_failed_is_not_recommended():
    def run(trial):
        outcome = whole(trial)
        highest = max(one.concurrency for one in outcome.readings[-1] if one.tpot_ms <= 20)
        return replace(outcome, failure=TrialFailure("x", concurrency=highest, benchmark=len(trial.benchmarks) - 1))

    (trial,) = next_trials(PROBLEM, history := [whole(trial) for trial in next_trials(PROBLEM, [])])
    failed = run(trial)
    pick = answers(PROBLEM, [*history, failed]).by_limit[0].best
    assert pick.split != trial.split or pick.measured.concurrency < failed.failure.concurrency


def test_a_nodes_fault_under_load_caps_nothing_and_its_readings_do_not_count():
    history = [overloading([PREFILL], 20, is_transient=True)(trial) for trial in next_trials(PROBLEM, [])]
    assert [trial.benchmarks for trial in next_trials(PROBLEM, history)] == [one.trial.benchmarks for one in history]
