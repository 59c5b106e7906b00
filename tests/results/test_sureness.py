"""What is ranked together, and how often noise decides a gate, a comparison or a winner."""

from __future__ import annotations

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import launcher
from launcher.measure.limits import Limits
from launcher.programs.bench.folder import ResultsFolder
from launcher.programs.bench.recording import measuring_parser
from launcher.programs.bench.verdict import Referee
from launcher.results.ranking import make_report
from launcher.results.runs import find_runs
from tests.results.clients import load
from tests.results.delay_server import serving
from tests.results.outputs import BENCHMARK, pdctl_job, pick, put, result
from tests.support.recipes import SGLANG, argv, changed, plan_of

RESULTS = "logs/sa-bench_isl_1000_osl_100"
#: The gap between the highest and the lowest of four equal runs on an H100. It is 2.06 standard deviations.
SPREAD = {"total": 0.015, "tpot": 0.011, "ttft": 0.10}
#: For each setting, another value, and whether the traffic or the model is then another.
SETTINGS = {
    "benchmark.isl": (900, True),
    "benchmark.osl": (90, True),
    "benchmark.random_range_ratio": (1.0, True),
    "benchmark.req_rate": (5, True),
    "benchmark.num_prompts_mult": (3, True),
    "benchmark.use_chat_template": (False, True),
    "benchmark.reuse_http_connections": (True, True),
    "weights": ("other", True),
    "name": ("other", False),
    "benchmark.seed": (7, False),
    "benchmark.client_processes": (2, False),
    "benchmark.max_failure_rate": (0.05, False),
    "roles.decode.workers": (2, False),
    "roles.decode.args.max-running-requests": (64, False),
}


def job_with(root, number, changes):
    """Return a job whose result says what its client was told, as a real one's does."""
    recipe = changed(SGLANG, benchmark=BENCHMARK)
    for key in changes - {"weights"}:
        change = SETTINGS[key][0]
        for step in reversed(key.split(".")):
            change = {step: change}
        recipe = changed(recipe, change)
    plan, folder = plan_of(recipe), pdctl_job(root, number, "a", [], recipe)
    traffic = next(word for word in argv(plan, "benchmark") if word.startswith("--traffic=")).partition("=")[2]
    model = {"name": "/m/final", "fingerprint": str("weights" in changes)}
    put(folder / "provenance.json", {"version": 1, "pdctl": "0.1.0", "models": {"decode": model}})
    results = folder / "logs" / plan.benchmark.folder
    put(results / "results_concurrency_4_gpus_8_ctx_4_gen_4.json", result(4, traffic=traffic))
    return folder


@pytest.mark.parametrize("changed_one", SETTINGS)
@settings(max_examples=3)
@given(both=st.sets(st.sampled_from(list(SETTINGS)), max_size=3))
def test_points_are_ranked_together_only_if_their_traffic_and_model_are_the_same(tmp_path_factory, both, changed_one):
    root = tmp_path_factory.mktemp("outputs")
    job_with(root, 1, both), job_with(root, 2, both ^ {changed_one})
    groups = [group for group in make_report(find_runs([root]), Limits()).groups if any(p.file for p in group.points)]
    assert len(groups) == 1 + SETTINGS[changed_one][1]


def test_two_data_sets_with_one_name_are_not_ranked_together_and_one_with_two_names_is(tmp_path):
    def key(folder, name, text):
        data = put(tmp_path / folder / name, [{"prompt": f"{text} {n}", "expected_output_len": 2} for n in range(4)])
        return load(tmp_path / folder, url, f"--dataset={data}", levels="1").results[0]["workload_key"]

    with serving() as url:
        assert key("a", "data.jsonl", "one") == key("b", "copy.jsonl", "one") != key("c", "data.jsonl", "two")


def noisy(rng, level, slower=1.0):
    scale = {name: rng.gauss(1, spread / 2.06) for name, spread in SPREAD.items()}
    ttft, tpot = 100 * scale["ttft"] / slower, 10 * scale["tpot"] / slower
    return result(level, 8000 * scale["total"] * slower, ttft, tpot, median_e2el_ms=ttft + 99 * tpot)


@pytest.mark.parametrize("levels", [(4,), (1, 2, 4, 8, 16, 32, 64, 128)])
def test_at_an_h100s_noise_the_gate_passes_equal_runs_and_fails_a_loss(tmp_path, levels):
    rng, passed, pairs = random.Random(0), Counter(), 100
    folders = [pdctl_job(tmp_path / side, 1, "a", [], {"benchmark": {"concurrencies": list(levels)}}) for side in "ab"]
    for share in (1.0, 0.9) * pairs:
        for folder, own in zip(folders, (1.0, share), strict=True):
            for level in levels:
                put(folder / RESULTS / f"results_concurrency_{level}_gpus_8_ctx_4_gen_4.json", noisy(rng, level, own))
        passed[share] += launcher.gate(folders[1], baseline=folders[0], fail_if_worse="3%")["passed"]
    assert pairs - passed[1.0] < pairs / 20 and passed[0.9] < pairs / 20, passed


def repeated(root, number, totals):
    folder = pdctl_job(root, number, f"job{number}", [], {"benchmark": {"concurrencies": [4]}})
    for run, total in enumerate(totals):
        put(folder / RESULTS / f"repeat{run + 2}_results_concurrency_4_gpus_8_ctx_4_gen_4.json", result(4, total))
    return folder


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ([8000], [10080], "unclear"),
        ([8000, 9500, 7000], [10080, 8100, 9000], "unclear"),
        ([8000, 8050, 7960], [8800, 8840, 8790], "better"),
        ([8000, 8050, 7960], [7000, 7040, 6990], "worse"),
    ],
)
def test_a_comparison_gives_its_runs_their_spread_and_a_verdict(tmp_path, report, first, second, verdict):
    rows = report("--compare", repeated(tmp_path, 1, first), repeated(tmp_path, 2, second), "--json").rows
    (figure,) = (row for row in rows if row.get("metric") == "tok/s/GPU")
    assert (figure["runs"], figure["verdict"]) == ([len(first), len(second)], verdict)
    assert (figure["spread"][0] is None) == (len(first) == 1)


def test_a_change_that_only_trades_speed_for_throughput_gains_nothing_at_equal_interactivity(tmp_path, report):
    def curve(number, tpots):
        return pdctl_job(
            tmp_path, number, "a", [result(c, 1000 * t, tpot=t) for c, t in zip((4, 16), tpots, strict=True)]
        )

    rows = report("--compare", curve(1, (10, 40)), curve(2, (20, 80)), "--json").rows
    verdicts = {("tok/s/user" in row["point"], row["verdict"]) for row in rows if row.get("metric") == "tok/s/GPU"}
    assert verdicts == {(False, "better"), (True, "unclear")}


@pytest.mark.parametrize(("total", "words", "winners"), [(8008, "A tie with", 2), (9000, "Best with", 1)])
def test_a_lead_within_the_noise_is_a_tie(tmp_path, report, total, words, winners):
    repeated(tmp_path, 1, [8000]), repeated(tmp_path, 2, [total])
    assert words in report(tmp_path, "--max-ttft", "1s").out
    rows = report(tmp_path, "--max-ttft", "1s", "--json").rows
    assert pick(rows, "best", "tied").count((True, winners > 1)) == winners


def test_a_point_that_a_cache_may_have_answered_says_so_in_its_file_and_is_not_ranked(tmp_path, report):
    data = put(tmp_path / "data.jsonl", [{"prompt": f"a {n}", "expected_output_len": 2} for n in range(8)])
    with serving() as url:
        ran = load(tmp_path, url, f"--dataset={data}", f"--emptier={tmp_path}/logs/absent", levels="1,4")
    assert ["warm_cache" in one["marks"] for one in ran.results] == [False, True]
    assert pick(report(tmp_path, "--max-ttft", "100s", "--json").rows, "concurrency", "best") == [(1, True), (4, False)]


def test_a_point_that_another_client_loaded_says_so_in_its_file(tmp_path):
    with serving(held=5) as url:
        ran = load(tmp_path, url, f"--worker=decode-0={url}", "--drain-seconds=0")
    assert "disturbed" in ran.results[0]["marks"] and "held 5 requests when it began" in ran.results[0]["incidents"][0]


@pytest.mark.parametrize(("others", "is_disturbed"), [(2, False), (20, True)])
def test_requests_that_the_workers_served_beside_ours_disturb_a_point(tmp_path, monkeypatch, others, is_disturbed):
    counts = iter([100, 140 + others, 140 + others])
    monkeypatch.setattr(Referee, "_count_served", lambda _: {"decode-0": next(counts)})
    args = measuring_parser("load").parse_args(
        ["--url=u", "--model=m", "--tokenizer=t", "--suffix=s", f"--results={tmp_path}/a"]
    )
    referee = Referee(args, ResultsFolder(tmp_path))
    referee.begin()
    judged = referee.judge("concurrency 4", "a", result(4))
    assert (judged["valid"], "disturbed" in judged["marks"]) == (not is_disturbed, is_disturbed)


def test_a_retry_replaces_only_the_points_that_it_has_measured(tmp_path, report):
    pdctl_job(tmp_path, 1, "a", [result(4), result(16)])
    later = pdctl_job(tmp_path, 2, "a", [result(4), result(16, completed=1)])
    put(later / "2.json", {"job_id": "2", "job_name": "a", "pdctl": {"replaces": ["1 None a"]}})
    rows = pick(report(tmp_path, "--json").rows, "job_id", "concurrency", "valid")
    assert sorted(rows) == [("1", 16, True), ("2", 4, True), ("2", 16, False)]
