"""`bench --vary` in this process: what it reads and checks, the order of its steps, and what it calls a difference."""

import errno
import fcntl
import itertools
import os
import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import launcher
from bench import tune_flags
from launcher.diagnostics import Refusal
from launcher.jobs.history import History
from launcher.jobs.job import job_of
from launcher.recipe.edits import parse_edits
from launcher.runtime.rundir import RunDir
from launcher.submit.outputs import with_records, write_outputs
from launcher.tune.vary import check, command
from launcher.tune.vary.combinations import combinations_of
from launcher.tune.vary.journal import ALIVE, Combination, Figures, Variation, VaryJournal, VaryStep
from launcher.tune.vary.search import VarySearch
from launcher.tune.vary.standings import Standings
from launcher.tune.vary.summary import settings_of, summarise, write_best
from tests.results.outputs import put
from tests.support.recipes import SGLANG, SHORT_BENCHMARK, changed, write

DECODE, PREFILL = "roles.decode.args.", "roles.prefill.args."
REQUESTS = DECODE + "max-running-requests"
RECIPE = changed(SGLANG, benchmark=SHORT_BENCHMARK | {"concurrencies": [2, 4]})


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Check a variation of a job that is only a directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)
    monkeypatch.setattr(check, "serving", lambda job, command: History())
    write(tmp_path / "srtslurm.yaml", {"preflight": False})
    numbers = itertools.count(1)

    def run(*vary, recipe=RECIPE, file=None, edits=(), most_tried=None):
        (topology,) = launcher.plan_recipe(write(tmp_path / "r.yaml", recipe), keep_seconds=60)
        folder = RunDir(tmp_path / str(number := next(numbers)), str(number))
        folder.path.mkdir()
        write_outputs(topology, (), folder, with_records(topology, topology.plan, (), ()), None, None)
        run.job = job_of(folder)
        return command.checked(run.job, command.VaryOptions(vary, file, parse_edits(edits), 3, None, most_tried))[0]

    return run


def every(variation):
    return [settings_of(variation, number) for number in range(len(variation.combinations))]


def with_decode(args, **more):
    return changed(RECIPE, roles={"decode": {"args": args, **more}})


@given(st.lists(st.sampled_from(["1", "a b", "[1,2]", '{"a":1,"b":[2,3]}', "'x,y'", "0.5"]), min_size=2, unique=True))
def test_values_are_split_only_at_the_commas_between_them(values):
    assert [edits[0].raw for edits in combinations_of(["a.b=" + ", ".join(values)], {})] == values


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ([REQUESTS], "has no values"),
        ([f"{REQUESTS}=1,,2"], "empty value"),
        ([f"{REQUESTS}=1,1"], "has 1 twice"),
        ([f"{REQUESTS}=1"], "only one combination"),
        ([f"{REQUESTS}=1,2", f"{REQUESTS}=3,4"], "varied twice"),
        ([f"{DECODE}{key}={','.join(map(str, range(20)))}" for key in "abc"], "8,000 combinations"),
        ([f"{REQUESTS}={','.join(map(str, range(1, 40)))}"], "need a budget"),
        (["roles.decode.arg.x=1,2"], "unknown key"),
        ([f"{DECODE}tp-size=4,8"], "ranks"),
        (["roles.decode.workers=1,9"], "nodes"),
        (["slurm.time_limit=10,20"], "changes nothing"),
        (["environment.HF_TOKEN=hf_abcdefghijklmnop1234,hf_abcdefghijklmnop5678"], "holds a secret"),
    ],
)
def test_a_mistake_is_refused_before_anything_restarts(checked, vary, words):
    with pytest.raises(Refusal, match=words) as caught:
        checked(*vary)
    assert caught.value.diagnostics[0].fix
    assert not (checked.job.run.path / "vary").exists()


@pytest.mark.parametrize(
    ("benchmark", "words"), [({"type": "gsm8k"}, "measures speed"), ([SHORT_BENCHMARK] * 2, "list of benchmarks")]
)
def test_the_benchmark_must_rank_them_and_a_file_can_give_one(checked, tmp_path, benchmark, words):
    recipe, other = RECIPE | {"benchmark": benchmark}, write(tmp_path / "b.yaml", {"benchmark": SHORT_BENCHMARK})
    with pytest.raises(Refusal, match=words):
        checked(f"{REQUESTS}=1,2", recipe=recipe)
    (common,) = checked(f"{REQUESTS}=1,2", recipe=recipe, file=str(other), edits=["benchmark.isl=99"]).common
    assert common.value == SHORT_BENCHMARK | {"isl": 99}


def test_a_combination_that_the_checks_refuse_is_left_out_with_its_reason(checked):
    variation = checked(f"{DECODE}tp-size=2,4,8", f"{PREFILL}max-total-tokens=null,9000")
    assert [bool(one.refused) for one in variation.combinations] == [False] * 4 + [True] * 2
    assert (
        command.foreseen(variation).sentences[0].startswith("Left out: decode.tp-size=8, max-total-tokens=unset and 1")
    )


GRAPH, BUFFER = DECODE + "cuda-graph-max-bs", "roles.decode.env.SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"
DP = {"dp-size": 4, "enable-dp-attention": True}
CHAIN = {"speculative-algorithm": "EAGLE", "speculative-eagle-topk": 1}
CHAIN |= {"speculative-num-steps": 1, "speculative-num-draft-tokens": 2}


@pytest.mark.parametrize(
    ("recipe", "vary", "follows"),
    [
        (with_decode({"cuda-graph-max-bs": 64}), f"{REQUESTS}=64,512", {GRAPH: "512"}),
        (with_decode({"cuda-graph-max-bs": 64, **DP}), f"{REQUESTS}=64,512", {GRAPH: "128"}),
        (
            with_decode({"cuda-graph-bs": [8, 16]}),
            f"{REQUESTS}=8,32",
            {DECODE + "cuda-graph-bs": "[8, 16, 20, 24, 28, 32]"},
        ),
        (with_decode({"disable-cuda-graph": True}), f"{REQUESTS}=64,512", {}),
        (RECIPE, f"{REQUESTS}=64,128", {}),
        (changed(RECIPE, identity={"frameworks": {"sglang": "0.5.8"}}), f"{REQUESTS}=64,999", {GRAPH: "999"}),
        (
            changed(RECIPE, identity={"frameworks": {"sglang": "0.5.21"}}),
            f"{REQUESTS}=64,999",
            {f"{GRAPH}-decode": "999"},
        ),
        (
            with_decode({"cuda-graph-max-bs": 16, "moe-a2a-backend": "deepep", **DP}),
            f"{REQUESTS}=64,1024",
            {GRAPH: "256", BUFFER: '"256"'},
        ),
        (with_decode(CHAIN), f"{DECODE}speculative-num-steps=1,3", {DECODE + "speculative-num-draft-tokens": "4"}),
        (RECIPE, f"{DECODE}page-size=16,64", {PREFILL + "page-size": "64"}),
        (
            changed(RECIPE, roles={"prefill": {"args": {"max-prefill-tokens": 8192}}}),
            f"{PREFILL}chunked-prefill-size=4096,32768",
            {PREFILL + "max-prefill-tokens": "32768"},
        ),
    ],
)
def test_flags_follow_the_one_that_is_varied(checked, recipe, vary, follows):
    key, _, values = vary.partition("=")
    assert every(checked(vary, recipe=recipe))[-1] == {key: values.rpartition(",")[2], **follows}


@pytest.mark.parametrize(
    ("engine", "args", "leader", "follower"),
    [
        (
            "vllm",
            {"tensor-parallel-size": 4, "max-cudagraph-capture-size": 8},
            "max-num-seqs",
            "max-cudagraph-capture-size",
        ),
        (
            "trtllm",
            {"tensor_parallel_size": 4, "cuda_graph_config": {"max_batch_size": 8}},
            "max_batch_size",
            "cuda_graph_config.max_batch_size",
        ),
    ],
)
def test_other_engines_graphs_follow_too(checked, engine, args, leader, follower):
    recipe = RECIPE | {"engine": engine, "roles": {"agg": {"workers": 1, "gpus": 4, "args": args}}}
    assert every(checked(f"roles.agg.args.{leader}=8,64", recipe=recipe))[1][f"roles.agg.args.{follower}"] == "64"


def test_a_flag_that_is_varied_itself_follows_nothing(checked):
    variation = checked(f"{REQUESTS}=64,512", f"{GRAPH}=32,48", recipe=with_decode({"cuda-graph-max-bs": 64}))
    assert [settings[GRAPH] for settings in every(variation)] == ["32", "48"] * 2


def test_a_file_of_variants_is_laid_over_the_job_unless_it_has_whole_recipes(checked, tmp_path):
    def of(name, document):
        return every(checked(str(write(tmp_path / name, document)), recipe=with_decode({"max-total-tokens": 9000})))

    def decode(**args):
        return {"roles": {"decode": {"args": args}}}

    tokens, interval = DECODE + "max-total-tokens", DECODE + "stream_interval"
    overrides = {"override_a": decode(**{"max-total-tokens": 5000}), "override_b": decode(stream_interval=2)}
    assert of("a.yaml", overrides) == [{tokens: "5000", interval: None}, {tokens: "9000", interval: "2"}]
    whole = {"schema": 2, "base": changed(RECIPE, schema=None, slurm={"time_limit": "9"}), **overrides}
    assert of("b.yaml", whole) == [{tokens: "5000", interval: None}, {tokens: None, interval: "2"}]
    both = [{interval: "2"}, {interval: "3"}]
    assert of("c.yaml", {"zip_override_a": decode(stream_interval=[2, 3])}) == both
    assert of("d.yaml", {"sweep": {"n": [2, 3]}, **decode(stream_interval="{n}")}) == both
    with pytest.raises(Refusal, match="no two variants"):
        of("e.yaml", decode(stream_interval=2))


def test_the_role_with_more_gpus_restarts_least_and_a_router_restarts_no_worker(checked):
    recipe = with_decode({"tp-size": 8, "max-running-requests": 128}, gpus=8)
    keys = f"{PREFILL}max-total-tokens=9000,9999", f"{REQUESTS}=64,128,256", "frontend.args.router-mode=random,kv"
    steps = command.foreseen(checked(*keys, recipe=recipe)).fields["steps"]
    restarts = [role for step in steps for role in step["restarts"]]
    assert (len(steps), steps[0]["settings"][REQUESTS]) == (12, "128")
    assert (restarts.count("decode"), restarts.count("prefill")) == (2, 4)


def played(rates, noise=0.005, drift=0, seed=0, **terms):
    """Return the steps for combinations of these throughputs. None crashes, and a pair has a share of the limits."""
    combinations = tuple(Combination((str(n),), parts={"decode": (4, str(n))}) for n in range(len(rates)))
    variation, steps, rng = (
        Variation(1, ("key",), combinations, (), combinations[0].parts, **terms),
        [],
        random.Random(seed),
    )
    while step := VarySearch(variation).next_step(steps):
        rate, strain = own if isinstance(own := rates[step.combination], tuple) else (own, 0)
        step.start_seconds = 60 * bool(steps and steps[-1].combination != step.combination)
        step.run_seconds, step.failure = 30, None if rate else "it crashed"
        step.points = (Figures(8, rate * (1 + rng.gauss(0, noise) + drift * len(steps)), strain),) if rate else ()
        steps.append(step)
    return steps


def verdicts(steps):
    standings = Standings(steps)
    return [standings.verdict(standings.each[number]) for number in sorted(standings.each)]


def test_repeats_go_to_the_contenders_and_the_first_is_measured_last():
    steps = played([50, None, 100, 99.9, 70, (200, 1.2)])
    assert [sum(step.combination == number for step in steps) for number in range(6)] == [2, 1, 3, 3, 1, 1]
    assert (steps[-1].combination, steps[-1].purpose) == (0, "drift")
    first, *close, slow, late = verdicts(steps)
    assert (first, sorted(close), slow, late) == ("worse", ["best", "unclear"], "worse", "past a limit")


def test_noise_or_drift_alone_is_seldom_called_a_difference():
    false = ["worse" in verdicts(played([100] * 6, noise=0.015, seed=seed)) for seed in range(100)]
    assert fmean(false) <= 0.1
    assert "worse" not in verdicts(played([100] * 6, noise=0.001, drift=0.01))
    assert verdicts(played([100, 110], noise=0.005)) == ["worse", "best"]


@given(st.lists(st.none() | st.floats(1, 9), min_size=2, max_size=12), st.integers(400, 2000), st.integers(1, 4))
def test_it_ends_within_its_budget_whatever_crashes(rates, seconds, repeats):
    steps = played(rates, most_seconds=seconds, repeats=repeats)
    tried = [step.combination for step in steps if step.purpose == "try"]
    assert len(tried) == len(set(tried)) >= 2
    # Until a benchmark has run, its length is not known.
    assert not all(rates[:2]) or sum(step.start_seconds + step.run_seconds for step in steps) <= seconds + 90


def test_with_a_budget_it_comes_near_the_best_of_many_combinations():
    outcomes = [tune_flags.by_vary(seed, 600, most_tried=25) for seed in range(3)]
    assert [one.tried for one in outcomes] == [25] * 3
    assert fmean(one.share_of_optimum for one in outcomes) > 0.93


def test_the_best_is_an_ordinary_recipe_with_its_followers_and_its_concurrency(checked, tmp_path):
    variation = checked(f"{REQUESTS}=8,32", recipe=with_decode({"cuda-graph-bs": [8, 16]}))
    runs = [(0, 50, 0.5), (1, 100, 0.9), (1, 101, 0.9)]
    steps = [VaryStep(n, "try", points=(Figures(2, rate, used), Figures(4, 2 * rate, 3))) for n, rate, used in runs]
    write_best(checked.job, tmp_path, journal := VaryJournal(variation, steps, end="done"))
    summary = summarise(checked.job, tmp_path, journal)
    (best,) = launcher.load(summary.fields["recipe"])
    assert best.roles["decode"].args == {
        "tp-size": 4,
        "max-running-requests": 32,
        "cuda-graph-bs": [8, 16, 20, 24, 28, 32],
    }
    assert best.benchmark.concurrencies == [2]
    assert summary.tables[0].headings[:2] == ["max-running-requests", "cuda-graph-bs"]
    assert "more than noise" in summary.sentences[0]

    steps[0].points = (Figures(2, 50, traffic="other"),)
    write_best(checked.job, tmp_path, journal)
    assert [one["verdict"] for one in summarise(checked.job, tmp_path, journal).fields["combinations"]] == ["best"] * 2
    assert not (tmp_path / "best.yaml").exists()


def test_without_locks_a_driver_is_known_by_its_sign_of_life(checked, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    checked(f"{REQUESTS}=8,32")
    monkeypatch.setattr(fcntl, "flock", flock)
    alive = put(checked.job.run.path / "vary" / ALIVE, "")
    assert command.is_varied(checked.job)
    os.utime(alive, (0, 0))
    assert not command.is_varied(checked.job)
