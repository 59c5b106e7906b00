"""`concurrencies: auto` and `benchmark.limits`, from the recipe through the load client to the report."""

import argparse
import json
import shutil

import jsonschema
import pytest

from launcher.programs.bench import load as sweep
from launcher.recipe.json_schema import recipe_schema
from launcher.step_io import REPORT_PREFIX
from tests.results.clients import load, measure
from tests.results.delay_server import seen, serving
from tests.results.outputs import pdctl_job, pick, put, result
from tests.support.recipes import MOCKER, SGLANG, argv, changed, flag, plan_of, process, said, site, topologies

AUTO = {"type": "sa-bench", "isl": 64, "osl": 8, "concurrencies": "auto"}
QUICK = ("--prompts-mult=1", "--warmup-mult=0")


def recipe(**benchmark):
    return changed(SGLANG, benchmark=changed(AUTO, benchmark))


def test_the_client_brackets_the_limit_and_repeats_the_winner_with_new_prompts(tmp_path, report):
    options = ("--auto-first=4", "--auto-most=5", "--limit-ttft-seconds=3", "--limit-statistic=p90")
    with serving(fault="late", faulty=[5, 6, 7, 8, 9]) as url:
        ran = load(tmp_path, url, *QUICK, *options, levels="auto")
        prompts = [tuple(request["prompt"][:4]) for request in seen(url)["requests"]]
    assert (ran.status, [one["max_concurrency"] for one in ran.results]) == (0, [4, 4, 5])
    assert len(set(prompts)) == len(prompts) == 13
    assert any("point 3 of at most 12 is concurrency 4 again" in one["message"] for one in ran.reports("progress"))
    assert [one["begins"] for one in ran.reports("progress") if "begins" in one][2:] == [4]
    last = ran.reports("result")[-1]
    assert last["search"] == {"concurrency": 4, "reason": "limit"}
    assert last["message"].endswith("; a little more breaks p90 TTFT <= 3,000 ms")
    # InferenceX would publish any other key of these forms as a measurement.
    published = {key for key in ran.results[0] if key.endswith("ms") or "tpot" in key}
    assert {key.partition("_")[0] for key in published} == {"mean", "std", "median", "p90", "p99"}

    copied = shutil.copytree(ran.logs / "isl_osl", tmp_path / "elsewhere" / "copied")
    rows = report(copied, "--json").rows
    assert pick(rows, "concurrency", "best", "repeats") == [(4, True, 2), (4, True, 2), (5, False, 1)]
    assert all(one["concurrency_searched"] for one in ran.results)
    assert rows[0]["limits"] == "p90 TTFT <= 3,000 ms"


def test_limits_that_nothing_meets_are_an_answer(tmp_path):
    with serving(ttft=0.02) as url:
        ran = load(tmp_path, url, *QUICK, "--auto-first=4", "--limit-ttft-seconds=0.001", levels="auto")
    assert (ran.status, ran.results[0]["max_concurrency"], ran.reports("cause")) == (0, 1, [])
    warning = ran.reports("warning")[-1]
    assert warning["message"].startswith("no concurrency that was measured meets median TTFT <= 1 ms; the nearest is")
    assert warning["search"] == {"concurrency": None, "reason": "unmet"}


def test_an_invalid_point_ends_the_search_and_fails_the_job(tmp_path):
    with serving(fault="refuse", faulty=[3]) as url:
        ran = load(tmp_path, url, *QUICK, levels="auto")
    assert (ran.status, [one["valid"] for one in ran.results]) == (1, [True, False])
    assert ran.reports("cause")[0]["kind"] == "invalid_benchmark"
    assert not any("search" in one for one in ran.reports("result"))


def test_answers_of_one_token_and_no_limits(tmp_path):
    with serving() as url:
        ran = load(tmp_path, url, *QUICK, "--osl=1", "--auto-most=4", levels="auto")
    assert ran.status == 0 and len(ran.results) > 2
    assert not any("tpot" in key or "limit" in key for one in ran.results for key in one)
    assert "TPOT" not in ran.reports("result")[-1]["message"]


def test_no_more_are_in_flight_than_a_data_set_has(tmp_path):
    rows = put(tmp_path / "d.jsonl", [{"prompt": f"p{n}", "expected_output_len": 2} for n in range(3)])
    with serving() as url:
        ran = measure(tmp_path, "load", url, *QUICK, f"--dataset={rows}", "--concurrencies=auto", "--auto-first=8")
    assert [one["max_concurrency"] for one in ran.results] == [3, 3]
    assert ran.reports("result")[-1]["message"].endswith("the size of the data set allows only 3")


def search(capsys, tpot_limit, *settings):
    """Return the results and the last words of a search on a made-up server, which is full at concurrency 256."""
    parser = argparse.ArgumentParser()
    sweep.add_sweep_options(parser)
    parser.set_defaults(limit_ttft_seconds=None, limit_tpot_seconds=tpot_limit, limit_statistic="median")
    parser.set_defaults(limit_e2e_norm_tpot_seconds=None)
    results = []
    for level in sweep.concurrencies(parser.parse_args(["--concurrencies=auto", *settings]), results, 0):
        tpot = 5 + min(level, 256) / 10
        rate = min(level, 256) / tpot
        results.append(result(level, 1000 * rate, tpot=tpot, request_throughput=rate, valid=True))
    return results, json.loads(capsys.readouterr().out.splitlines()[-1].removeprefix(REPORT_PREFIX))


def test_fit_spends_every_point_near_the_limit(capsys):
    results, said_last = search(capsys, 0.02, "--auto-fit=1", "--auto-points=8")
    assert len(results) == 8 and 140 <= said_last["search"]["concurrency"] <= 150


@pytest.mark.parametrize(
    ("tpot_limit", "settings", "ending", "at_edge"),
    [
        (0.02, [], "a little more breaks median TPOT <= 20 ms", False),
        (None, [], "throughput no longer rises beyond it", False),
        (1, [], "throughput no longer rises beyond it", False),
        (0.02, ["--auto-most=40"], "more may be better, but benchmark.auto.most allows only 40", True),
        (0.02, ["--auto-points=3"], "more may be better, but benchmark.auto.points allows only 3", True),
    ],
)
def test_the_conclusion_and_the_report_agree(capsys, tmp_path, report, tpot_limit, settings, ending, at_edge):
    results, said_last = search(capsys, tpot_limit, *settings)
    for number, one in enumerate(results):
        put(tmp_path / f"logs/load/repeat{number}_results_concurrency_{one['max_concurrency']}_gpus_8.json", one)
    assert said_last["message"].endswith(ending)
    rows = report(tmp_path, "--json", f"--max-tpot={tpot_limit or 1}s").rows
    best = next(row for row in rows if row["best"])
    chosen = next(row for row in rows if row["concurrency"] == said_last["search"]["concurrency"])
    assert (best["at_edge"], chosen["repeats"]) == (at_edge, 2)
    assert chosen["tput_per_gpu"] == pytest.approx(best["tput_per_gpu"], rel=0.03)


def test_the_recipes_keys_reach_the_client():
    written = recipe(
        limits={"ttft": "1.5 s", "intvty": 50, "statistic": "p99"}, auto={"first": 8, "points": 6, "fit": True}
    )
    (topology,) = topologies(written)
    plan = topology.plan
    assert [d for d in topology.diagnostics if d.severity != "note"] == []
    names = ("--concurrencies", "--auto-first", "--auto-points", "--auto-fit")
    assert [flag(plan, "benchmark", name) for name in names] == ["auto", "8", "6", "1"]
    limits = ["--limit-ttft-seconds=1.5", "--limit-tpot-seconds=0.02", "--limit-statistic=p99"]
    assert [word for word in argv(plan, "benchmark") if word.startswith("--limit")] == limits
    jsonschema.validate(written, recipe_schema())
    jsonschema.validate(recipe(limits={"tpot": ["20ms", "50ms"]}), recipe_schema())


@pytest.mark.parametrize("kind", ["sa-bench", "sglang-bench", "router"])
def test_limits_with_a_list_of_concurrencies_only_reach_the_results(kind):
    plan = plan_of(recipe(type=kind, concurrencies=[4], limits={"tpot": "20ms"}))
    assert "--limit-tpot-seconds=0.02" in argv(plan, "benchmark")


@pytest.mark.parametrize(
    ("change", "severity", "line", "words"),
    [
        ({"type": "sglang-bench"}, "error", "concurrencies: auto", "only sa-bench, sessions and agentx"),
        ({"type": "router"}, "error", "concurrencies: auto", "only sa-bench"),
        ({"type": "custom", "command": "true"}, "error", "concurrencies: auto", "only sa-bench"),
        ({"concurrencies": "atuo"}, "error", "concurrencies: atuo", "or auto"),
        ({"limits": {"ttft": 2}}, "error", "ttft: 2", "with its unit"),
        ({"limits": {"tpot": 0.02}}, "error", "tpot: 0.02", "with its unit"),
        ({"limits": {"tpot": "0.0ms"}}, "error", "tpot: 0.0ms", "with its unit"),
        ({"limits": {"ttft": "2m"}}, "error", "ttft: 2m", "2s or 20ms"),
        ({"limits": {"intvty": 0}}, "error", "intvty: 0", "a number from"),
        ({"limits": {"tpot": "20ms", "intvty": 50}}, "error", "intvty: 50", "remove one of the two"),
        (
            {"limits": {"tpot": ["20ms", "50ms"]}},
            "error",
            "tpot:",
            "give one value, as in tpot: 20ms, or use pdctl tune",
        ),
        ({"limits": {"intvty": []}}, "error", "intvty: []", "give one value"),
        ({"limits": {"ttft": "2s", "statistic": "p95"}}, "error", "statistic: p95", "median or p90 or p99"),
        ({"limits": {"tpto": "2s"}}, "error", "tpto: 2s", "did you mean tpot?"),
        ({"auto": {"first": 64, "most": 8}}, "error", "first: 64", "lower first"),
        ({"auto": {"fit": True}}, "error", "fit: true", "add benchmark.limits"),
        ({"auto": {"points": 1}}, "error", "points: 1", "from 2"),
        ({"auto": {"most": 10**6}}, "warning", "most: 1000000", "more connections"),
        ({"auto": {"most": 8}, "concurrencies": [4]}, "warning", "auto:", "concurrencies is not auto"),
        ({"limits": {"statistic": "p99"}}, "warning", "statistic: p99", "add ttft, tpot or intvty"),
        ({"limits": {"tpot": "20ms"}, "osl": 1}, "warning", "tpot: 20ms", "has no TPOT"),
        ({"req_rate": 5}, "warning", "req_rate: 5", "remove benchmark.req_rate"),
    ],
)
def test_a_mistake_has_its_line_and_fix(change, severity, line, words):
    (diagnostic,) = said(recipe(**change), severity)
    assert (diagnostic.file, diagnostic.excerpt.strip()) == ("r.yaml", line)
    assert words in str(diagnostic)


def test_a_rehearsal_and_an_evaluation_keep_their_own_concurrency():
    written = recipe(limits={"ttft": "1ms"})
    rehearsal = plan_of(written, rehearse=True)
    assert flag(rehearsal, "benchmark", "--concurrencies") == "4"
    assert not any(word.startswith("--limit") for word in argv(rehearsal, "benchmark"))
    assert process(plan_of(written, at=site({"RUN_EVAL": "true"})), "eval").env["EVAL_CONC"] == "128"


def test_a_search_that_was_cut_short_is_listed_with_its_cause(tmp_path, report):
    pdctl_job(tmp_path, 1, "a", [result(4)], {"benchmark": {"concurrencies": "auto"}}, cause={"message": "it died"})
    rows = report(tmp_path, "--json").rows
    assert pick(rows, "concurrency", "reason") == [(4, None), (None, "the job failed: it died")]


@pytest.mark.stack
def test_a_local_run_with_mockers(pdctl):
    settings = {"limits": {"ttft": "600s"}, "auto": {"first": 2, "most": 3}, "num_prompts_mult": 2}
    (run,) = pdctl.launch(changed(MOCKER, benchmark=AUTO | settings), "--local")
    assert pdctl.status(run)["state"] == "succeeded"
    chosen = run.events("result")[-1]["search"]["concurrency"]
    assert f"the search chose concurrency {chosen}, with" in run.log("sweep_*.log")
    done = pdctl("report", run.id, "--json")
    assert pick([row for row in done.objects if row["concurrency"] == chosen], "repeats") == [(2,), (2,)]
    assert "Best with median TTFT <= 600,000 ms (the recipe's benchmark.limits)" in done.err


def test_a_search_that_misses_only_its_aim_does_not_say_that_the_limits_are_unmet(tmp_path):
    words = ["--limit-ttft-seconds=100", "--aim-ttft-seconds=0.001", "--auto-points=2"]
    with serving(ttft=0.01) as url:
        ran = measure(tmp_path, "load", url, *QUICK, "--isl=8", "--osl=2", "--concurrencies=auto", *words)
    (missed,) = (report for report in ran.reports("warning") if "search" in report)
    assert missed["kind"] == "missed_aim" and "its aim" in missed["message"]
