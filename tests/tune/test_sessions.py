"""`pdctl tune` for sessions: its search in a simulated world, and the recipes that it makes with `size`."""

from dataclasses import replace
from pathlib import Path

import pytest

import launcher
from bench import tune_sessions as world
from launcher.diagnostics import Refusal
from launcher.recipe.cluster import load_site
from launcher.recipe.load import load
from launcher.sizes import parse_size
from launcher.tune.answers import answers
from launcher.tune.block import read_block
from launcher.tune.candidates import find_candidates
from launcher.tune.recipes import TunedPoint
from launcher.tune.search import next_trials, why_stopped
from launcher.tune.trials import TrialFailure, TrialOutcome
from tests.support.models import LATENT, store_recipe, write_config
from tests.support.recipes import SHORT_BENCHMARK, changed, write

CASE = replace(world.CASES[0], gpus=16, routers=("round_robin", "kv"))
PROBLEM = world.problem_of(CASE)


def best(problem, history):
    return answers(problem, history).by_limit[0]


def test_it_screens_a_few_splits_and_recommends_a_full_point_near_the_optimum():
    history = world.run_tuning(CASE, PROBLEM, "0")
    answer = best(PROBLEM, history)
    full = [one.trial.purpose for one in history if any(not reading.is_screen for reading in one.readings[0])]
    assert set(full) == {"confirm"}
    assert (answer.best.measured.is_screen, answer.best.share_of_limit <= 1) == (False, True)
    assert answer.runner_up.split != answer.best.split
    assert len(history) < len(PROBLEM.every_split()) / 4
    assert why_stopped(PROBLEM, history) == "nothing_better"
    # Brute force takes too long here. It finds this split, at this many sessions.
    optimum = next(split for split in PROBLEM.every_split() if split.name == "p2xtp4-d1xdep8-kv")
    rate = world.truth(CASE, answer.best.split, answer.best.measured.concurrency, runs=1)[0]
    assert rate > 0.92 * world.best_level(CASE, optimum, runs=1)[1]
    assert best(PROBLEM, [one for one in history if one.trial.purpose == "screen"]).best is None


@pytest.mark.parametrize("gpu_hours", [10, 70, 100])
def test_a_budget_keeps_enough_for_a_full_point(gpu_hours):
    problem = replace(PROBLEM, max_gpu_hours=gpu_hours)
    found = answers(problem, history := world.run_tuning(CASE, problem, "0"))
    assert found.gpu_hours <= gpu_hours
    assert bool(found.by_limit[0].best) == bool(history) == (gpu_hours > 10)


@pytest.mark.parametrize(
    "fails", [lambda trial: trial.split.decode.name == "tp4", lambda trial: trial.purpose == "confirm"]
)
def test_it_goes_on_past_a_broken_shape_and_ends_if_nothing_can_be_confirmed(fails):
    history = []
    while trials := next_trials(PROBLEM, history):
        (trial,) = trials
        failed = TrialOutcome(trial, (), 1, TrialFailure("engine_arguments", "decode"))
        history.append(failed if fails(trial) else world.run_trial(CASE, trial, "0"))
        assert len(history) < 25
    pick = best(PROBLEM, history).best
    assert pick.split.decode.name == "dep8" if not fails(history[-1].trial) else pick is None


def test_each_limit_gets_its_own_full_point():
    problem = replace(PROBLEM, tpot_ms=(14, 30))
    tight, loose = (one.best for one in answers(problem, world.run_tuning(CASE, problem, "0")).by_limit)
    assert tight.measured.tpot_ms <= 14 and tight.tokens_per_gpu < loose.tokens_per_gpu


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)
    write(tmp_path / "srtslurm.yaml", {"host_memory": "900GB"})
    benchmark = {"type": "sessions", "concurrencies": "auto", "sessions": {"first": 30_000, "think": "60s"}}
    benchmark["limits"] = {"ttft": "5s", "e2e_intvty": 20, "statistic": "p90"}
    routers = {"kv": {}, "turns": {"args": {"router-mode": "round-robin"}}}
    own = changed(store_recipe(write_config(tmp_path / "m", LATENT)), benchmark=benchmark, tune={"gpus": 16})
    own["resources"]["gpu_type"] = "gb300"
    own["services"][1]["env"]["MOONCAKE_GLOBAL_SEGMENT_SIZE"] = "20gb"
    return own | {"tune": own["tune"] | {"frontend": routers}}


def answer_for(recipe, name):
    found = find_candidates(read_block(next(load(str(write(Path("r.yaml"), recipe))))), load_site())
    split = next(split for split in found.problem.startable() if split.name == name)
    path = Path("best.yaml")
    path.write_text(found.recipes.best(TunedPoint(split, 100, None)))
    assert [d for d in launcher.check(path) if d.severity == "error" or d.code == "host-memory"] == []
    return launcher.load(path)[0]


def test_size_grows_the_store_within_the_nodes_and_the_router_is_a_candidate(recipe):
    def segment(answer):
        return parse_size(answer.services[1].env["MOONCAKE_GLOBAL_SEGMENT_SIZE"])

    answer = answer_for(recipe, "p3xbase-d1xbase-turns")
    assert 100e9 < segment(answer) < 900e9
    assert (answer.frontend.args["router-mode"], answer.roles["prefill"].workers) == ("round-robin", 3)
    assert answer.benchmark.limits == launcher.load("r.yaml")[0].benchmark.limits
    assert segment(answer_for(changed(recipe, tune={"size_caches": False}), "p3xbase-d1xbase-kv")) == 20 << 30


@pytest.mark.parametrize("written", [10, 500])
def test_without_a_store_hicache_is_fitted_to_the_node(recipe, written):
    prefill = {"env": None, "args": {"hicache-storage-backend": None, "hicache-size": written}}
    answer = answer_for(changed(recipe, services=None, roles={"prefill": prefill}), "p2xbase-d2xbase-kv")
    assert 10 < answer.roles["prefill"].args["hicache-size"] < 900 / 4


def test_a_dry_run_has_a_first_screen(recipe):
    plan = launcher.tune_recipe(write(Path("r.yaml"), recipe), dry_run=True)
    assert (len(plan["candidates"]), plan["first_jobs"][0]["trial"][:7]) == (12, "screen-")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"benchmark": {"duration": "1h"}}, "time limit"),
        ({"benchmark": {"auto": {"full_points": 0}}}, "only a point of full length"),
        ({"benchmark": {"sessions": None, "trace_file": "none.jsonl"}}, "does not exist"),
        ({"benchmark": {"sessions": None, "type": "agentx", "corpus": "062126_256k"}}, "pdctl fetch"),
        ({"benchmark": SHORT_BENCHMARK | {"sessions": None, "limits": None}}, "tune.frontend is for sessions"),
        ({"tune": {"gpus": 400}}, "limit is 2,000"),
    ],
)
def test_a_mistake_is_found_before_any_job(recipe, change, words):
    with pytest.raises(Refusal, match=words):
        launcher.tune_recipe(write(Path("r.yaml"), changed(recipe, change)), dry_run=True)
