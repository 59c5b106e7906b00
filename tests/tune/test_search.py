"""The search behind `pdctl tune`, in a small part of the simulated rack."""

import itertools
from dataclasses import replace
from statistics import fmean

import pytest

from bench.rack import RACK
from bench.simulate import Cluster, brute_force, share_of_limits
from launcher.tune.answers import answers
from launcher.tune.search import next_trials, preview
from launcher.tune.trials import TrialFailure, TrialOutcome

WORLD = replace(RACK, gpus=32, shapes=tuple(shape for shape in RACK.shapes if shape.gpus < 32))
SHAPES = {(shape.role, shape.name): shape for shape in WORLD.shapes}
PROBLEM = WORLD.problem(4096, 1024, 2000, 20)


def search(problem, seed=0, fail=lambda trial: None):
    """Return the history, with each trial failing as `fail` says."""
    cluster, history = Cluster(WORLD, seed), []
    while trials := next_trials(problem, history):
        for trial in trials:
            failure = fail(trial)
            history.append(TrialOutcome(trial, (), 1, failure) if failure else cluster.run(problem, trial))
        assert len(history) < 60
    assert len({outcome.trial.key for outcome in history}) == len(history)
    return history


def best(problem, history):
    return answers(problem, history).by_limit[0].best


def truth(problem, pick):
    return WORLD.measure(pick.split, problem.isl, problem.osl, pick.measured.concurrency)


@pytest.mark.parametrize("case", [(4096, 1024, 2000, 20), (1024, 1024, 1000, 16), (8192, 512, 3000, 30)])
def test_it_recommends_a_measured_point_near_the_optimum_and_within_the_limits(case):
    problem, shares = WORLD.problem(*case), []
    optimum, most = brute_force(WORLD, problem), preview(problem)
    for seed in range(4):
        history = search(problem, seed)
        pick = best(problem, history)
        (outcome,) = [outcome for outcome in history if outcome.trial.key == pick.trial]
        assert outcome.trial.split == pick.split
        assert pick.measured.concurrency in [reading.concurrency for reading in outcome.readings[-1]]
        assert share_of_limits(problem.limits(case[3]), truth(problem, pick)) <= 1.01
        assert len(history) <= len(next_trials(problem, [])) + most.most_further_trials
        assert answers(problem, history).gpu_hours <= most.most_gpu_hours
        shares.append(truth(problem, pick)["requests_per_second"] / pick.split.gpus / optimum.rate)
    assert fmean(shares) > 0.93


def test_the_same_history_gives_the_same_trials_in_any_order():
    history = search(PROBLEM)
    profiles = len(next_trials(PROBLEM, []))
    assert [outcome.trial for outcome in history[:profiles]] == next_trials(PROBLEM, [])
    for done in range(profiles, len(history)):
        assert next_trials(PROBLEM, history[:done]) == [history[done].trial]
    assert next_trials(PROBLEM, history[:profiles][::-1])[0].key == history[profiles].trial.key


def test_each_shape_is_profiled_before_any_is_deployed():
    first = next_trials(PROBLEM, [])
    assert {trial.purpose for trial in first} == {"profile"}
    assert {shape for trial in first for shape in trial.split.shapes} == set(WORLD.shapes)


@pytest.mark.parametrize("gpu_hours", [1, 10, 30, 50, 60, 70, 90])
def test_it_stays_within_its_gpu_hours(gpu_hours):
    problem = replace(PROBLEM, max_gpu_hours=gpu_hours)
    for seed in range(2):
        found = answers(problem, search(problem, seed))
        assert found.gpu_hours <= gpu_hours
        assert bool(found.by_limit[0].best) == (gpu_hours > 1)
    assert preview(problem).most_gpu_hours <= gpu_hours


def test_it_starts_only_splits_that_can_start_and_counts_what_they_are_charged():
    splits = {split: 64 for split in PROBLEM.every_split() if split.prefill_workers % 2}
    problem = replace(PROBLEM, splits=splits)
    assert all(outcome.trial.split in splits for outcome in search(problem))
    assert all(trial.gpu_hours > 64 / 3 for trial in next_trials(problem, []))


@pytest.mark.parametrize("names_the_role", [True, False])
@pytest.mark.parametrize("broken", [("decode", "dep16"), ("prefill", "dep4"), ("aggregated", "tp8")])
def test_a_failing_shape_is_dropped_and_its_partner_is_not(broken, names_the_role):
    shape = SHAPES[broken]
    failure = TrialFailure("gpu_memory_exhausted", shape.role if names_the_role else None)
    history = search(PROBLEM, fail=lambda trial: failure if shape in trial.split.shapes else None)
    found = answers(PROBLEM, history)
    assert [(entry.shape, entry.kind) for entry in found.dropped] == [(shape, "gpu_memory_exhausted")]
    worked = {one for outcome in history if not outcome.failure for one in outcome.trial.split.shapes}
    assert worked == set(WORLD.shapes) - {shape}
    assert shape not in found.by_limit[0].best.split.shapes


def test_a_fault_of_a_node_is_retried_and_blames_no_shape():
    seen = set()

    def fail_once(trial):
        is_new = (trial.purpose, trial.split) not in seen
        seen.add((trial.purpose, trial.split))
        return TrialFailure("node_failed", "decode", is_transient=True) if is_new else None

    history = search(PROBLEM, fail=fail_once)
    assert not answers(PROBLEM, history).dropped
    assert best(PROBLEM, history).trial.endswith("-2")


@pytest.mark.parametrize(
    "failure", [TrialFailure("x"), TrialFailure("x", "decode"), TrialFailure("x", is_transient=True)]
)
@pytest.mark.parametrize("purposes", [("profile",), ("probe", "deploy")])
def test_it_ends_when_everything_fails(failure, purposes):
    history = search(PROBLEM, fail=lambda trial: failure if trial.purpose in purposes else None)
    pick = best(PROBLEM, history)
    assert pick is None if "profile" in purposes else pick.trial.startswith("profile-")


def test_an_aggregated_shape_wins_where_it_is_best():
    # Only the aggregated shape answers within this TTFT, since it transfers no KV cache.
    problem = WORLD.problem(8192, 1024, 350, 20)
    assert brute_force(WORLD, problem).split.prefill is None
    assert best(problem, search(problem)).split.prefill is None


def test_several_limits_share_the_profiles_and_give_a_front():
    problem = replace(PROBLEM, tpot_ms=(11, 16, 25))
    history = search(problem)
    assert sum(outcome.trial.purpose == "profile" for outcome in history) == len(next_trials(PROBLEM, []))
    front = answers(problem, history).by_limit
    assert all(answer.best.measured.tpot_ms <= answer.tpot_ms for answer in front)
    assert all(low.best.tokens_per_gpu < high.best.tokens_per_gpu for low, high in itertools.pairwise(front))


def test_if_nothing_meets_the_limits_it_gives_the_nearest_point():
    problem = replace(PROBLEM, tpot_ms=(5,))
    (answer,) = answers(problem, search(problem)).by_limit
    assert answer.best is None
    assert answer.nearest.split.decode.name == "tp8"
    assert answer.nearest.share_of_limit == answer.nearest.measured.tpot_ms / 5 > 1


@pytest.mark.parametrize(
    ("osl", "ttft_ms", "tpot_ms"), [(1024, None, 20), (1024, 2000, None), (1024, None, None), (1, 900, None)]
)
def test_either_limit_may_be_left_out(osl, ttft_ms, tpot_ms):
    problem = WORLD.problem(4096, osl, ttft_ms, tpot_ms)
    pick = best(problem, search(problem))
    assert share_of_limits(problem.limits(tpot_ms), truth(problem, pick)) <= 1.01
    # Looser limits must not do much worse than the optimum within tighter ones.
    floor = brute_force(WORLD, WORLD.problem(4096, osl, 900, 20))
    assert truth(problem, pick)["requests_per_second"] / pick.split.gpus > 0.85 * floor.rate
