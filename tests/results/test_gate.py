"""`report --baseline`, and which runs a report takes, on output directories with chosen figures."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import launcher
from launcher import cli
from launcher.results.gate.checks import Tolerance
from launcher.results.provenance import summary_of
from launcher.results.runs import find_runs
from tests.results.outputs import Page, pdctl_job, pick, put, result

RESULTS = "logs/sa-bench_isl_1000_osl_100"
CAUSE = {"kind": "unknown", "message": "decode-0 exited"}


def both(**figures):
    return [result(4, **figures), result(16, **figures)]


def repeats(folder, *totals):
    for number, total in enumerate(totals):
        put(folder / RESULTS / f"results_concurrency_4_gpus_8_ctx_4_gen_4_repeat_{number}.json", result(4, total))


def ran_on(folder, sglang="0.5.20", image="1111", **packages):
    versions = {"sglang": sglang, "cuda": "13.0", "driver": None}
    record = {"version": 1, "pdctl": "0.1.0", "versions": {"prefill": versions, "decode": versions}}
    record["packages"] = {"decode": versions | packages}
    put(folder / "provenance.json", record | {"images": {"decode": {"name": "/i.sqsh", "fingerprint": image}}})
    return folder


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


@pytest.fixture
def gate(old, new):
    def failures(fail_if_worse="3%", **options):
        verdict = launcher.gate(new, baseline=old, fail_if_worse=fail_if_worse, **options)
        checks = [check for check in verdict["checks"] if check["outcome"] not in ("ok", "new", "no-baseline")]
        assert verdict["passed"] == bool(verdict["compared"] and not checks)
        return {(check["outcome"], check["concurrency"], check["metric"]) for check in checks}

    return failures


def test_a_loss_fails_with_its_provenance_first_in_the_terminal_json_and_page(old, new, tmp_path, capsys):
    ran_on(pdctl_job(old, 1, "a", both()))
    change = {"roles": {"decode": {"args": {"page-size": 64}}}}
    ran_on(pdctl_job(new, 2, "a", [result(4), result(16, total=2640)], change), "0.5.21", "2222", transformers="5")

    def report(*words):
        return cli.main(["report", str(new), "--baseline", str(old), *words]), capsys.readouterr().out

    status, text = report("--fail-if-worse", "3%", "--html", str(tmp_path / "page.html"))
    assert status == 1
    for shown in (text, Page(tmp_path / "page.html").text):
        order = [shown.index(words) for words in ("image fingerprint", "0.5.21", "transformers", "--page-size")]
        order.append(shown.rindex("-67.0%"))
        assert order == sorted(order)
        assert "The gate FAILED at 3%: 8 figures compared, 2 worse." in shown
    objects = [json.loads(line) for line in report("--fail-if-worse", "3%", "--json")[1].splitlines()]
    assert pick(objects[:1], "key", "baseline", "current", "provenance") == [
        ("image fingerprint", "1111", "2222", True)
    ]
    assert pick(objects[-1:], "kind", "passed", "worse") == [("gate", False, 2)]
    status, text = report()
    assert (status, "-67.0%" in text, "FAILED" in text) == (0, True, False)


@pytest.mark.parametrize(
    ("figures", "options", "worse"),
    [
        ({"total": 7760, "ttft": 103, "tpot": 10.3}, {}, []),
        ({"total": 20000, "ttft": 10, "tpot": 1}, {}, []),
        ({"total": 7700}, {}, ["tput_per_gpu", "output_tput_per_gpu"]),
        ({"ttft": 110}, {}, []),
        ({"ttft": 125}, {}, ["median_ttft"]),
        ({"ttft": 110}, {"fail_if_worse": "3%,ttft=5%"}, ["median_ttft"]),
        ({"ttft": 110, "tpot": 11}, {"fail_if_worse": "3%,ttft=15%"}, ["median_tpot"]),
        ({"p99_ttft_ms": 900}, {"statistic": "p99"}, ["p99_ttft"]),
    ],
)
def test_each_figure_is_judged_in_its_own_direction(old, new, gate, figures, options, worse):
    pdctl_job(old, 1, "a", [result(4)])
    pdctl_job(new, 2, "a", [result(4, **figures)])
    assert {metric for _, _, metric in gate(**options)} == set(worse)


@pytest.mark.parametrize(
    ("before", "now", "passes"),
    [
        ((7600, 8000, 8400), (7300, 7600, 7900), True),
        ((7990, 8000, 8010), (7590, 7600, 7610), False),
        ((7600, 8000, 8400), (6000, 6300, 6600), False),
        ((8000,), (8000, 2000), False),
    ],
)
def test_the_spread_of_repeats_is_allowed_for_but_does_not_excuse_itself(old, new, gate, before, now, passes):
    repeats(pdctl_job(old, 1, "a", []), *before)
    repeats(pdctl_job(new, 2, "a", []), *now)
    assert (not gate()) == passes


def test_like_jobs_in_the_baseline_are_repeats_and_only_the_last_current_job_counts(old, new, gate):
    for number, total in ((1, 7700), (2, 8100)):
        ran_on(pdctl_job(old, number, "a", [result(4, total)]))
    pdctl_job(new, 9, "a", [result(4, 7700)])
    assert gate() == set()
    ran_on(old / "1", image="another")
    assert ("worse", 4, "tput_per_gpu") in gate()
    pdctl_job(new, 10, "a", [result(4, 8400)])
    assert gate() == set()
    pdctl_job(new, 11, "a", [], cause=CAUSE)
    assert gate() == {("missing", 4, None), ("missing", 16, None)}


def test_what_is_missing_invalid_or_disturbed_fails(old, new, gate):
    for number, name in enumerate(("gone", "short", "invalid", "disturbed", "failed", "cut", "fine", "tpot"), 1):
        pdctl_job(old, number, name, both())
    pdctl_job(new, 12, "short", [result(4)])
    pdctl_job(new, 13, "invalid", [result(4), result(16, completed=3)])
    disturbed = pdctl_job(new, 14, "disturbed", [result(4), result(16, start_time=200, end_time=220)])
    events = (disturbed / "events.jsonl").read_text().splitlines()
    events.insert(-1, json.dumps({"time": 210, "event": "suspended", "seconds": 5}))
    put(disturbed / "events.jsonl", "\n".join(events) + "\n")
    pdctl_job(new, 15, "failed", both(), cause=CAUSE)
    put(pdctl_job(new, 16, "cut", both()) / RESULTS / "results_concurrency_64_gpus_8.json", "{")
    pdctl_job(new, 17, "fine", [*both(), result(64)])
    pdctl_job(new, 18, "tpot", [result(4), {k: v for k, v in result(16).items() if "tpot" not in k}])
    pdctl_job(new, 19, "added", [], cause=CAUSE)

    checks = launcher.gate(new, baseline=old, fail_if_worse="3%")["checks"]

    assert {(check["name"], check["outcome"]) for check in checks if check["outcome"] != "ok"} == {
        *((name, "missing") for name in ("gone", "short", "tpot", "added")),
        *((name, "invalid") for name in ("invalid", "failed", "results_concurrency_64_gpus_8.json")),
        ("disturbed", "disturbed"),
        ("fine", "new"),
    }


def test_a_rehearsal_or_a_failed_baseline_matches_nothing_and_that_fails(old, new):
    pdctl_job(old, 1, "a", both())
    pdctl_job(new, 2, "a", both(), rehearsal=True)
    verdict = launcher.gate(new, baseline=old, fail_if_worse="3%")
    assert pick([verdict], "passed", "compared", "missing") == [(False, 0, 2)]
    assert verdict["notes"] == ["a is not compared: the baseline's run is ordinary, and the current one rehearsal."]

    verdict = launcher.gate(old, baseline=pdctl_job(new, 3, "a", [], cause=CAUSE), fail_if_worse="3%")
    assert pick([verdict], "passed", "compared", "missing") == [(False, 0, 0)]


@pytest.mark.parametrize(
    ("scores", "failure"),
    [
        ({"gsm8k": 0.89, "word_perplexity": 5}, None),
        ({"gsm8k": 0.80, "word_perplexity": 9}, "worse"),
        ({"gsm8k": 0.95, "word_perplexity": 12}, "worse"),
        ({"word_perplexity": 9}, "missing"),
    ],
)
def test_a_score_that_fell_or_is_gone_fails(old, new, gate, scores, failure):
    put(pdctl_job(old, 1, "a", []) / "logs/accuracy/scores_x.json", {"scores": {"gsm8k": 0.9, "word_perplexity": 9}})
    put(pdctl_job(new, 2, "a", []) / "logs/accuracy/scores_x.json", {"scores": scores})
    assert gate() == ({(failure, None, "score")} if failure else set())


@pytest.mark.parametrize(
    ("points", "failures"),
    [
        ([(6, 3000, 10), (35, 7900, 19), (50, 9000, 25)], set()),
        ([(6, 3000, 10), (20, 6000, 19), (32, 8000, 24)], {("worse", 20, "tput_per_gpu")}),
        ([(1, 300, 30)], {("missing", None, None)}),
    ],
)
def test_searches_are_compared_by_their_best_points_within_the_limits(old, new, gate, points, failures):
    def search(*levels):
        return [result(c, total, tpot=tpot, concurrency_searched=True) for c, total, tpot in levels]

    pdctl_job(old, 1, "a", search((8, 3000, 10), (32, 8000, 19), (64, 12000, 30)))
    pdctl_job(new, 2, "a", search(*points))
    assert gate(max_tpot="20ms") == failures


def test_a_baseline_inside_the_folder_is_not_its_own_current_run_and_filters_hide_no_missing_job(new):
    kept = pdctl_job(new / "kept", 7, "a", both())
    pdctl_job(new, 1, "a", both(total=4000), tags=["x"])
    for paths in ((new, kept), (new / "1", new)):
        assert launcher.gate(paths[0], baseline=paths[1], fail_if_worse="3%")["worse"] == 4
    for alone in (kept, new / "kept"):
        verdict = launcher.gate(alone, baseline=kept, fail_if_worse="3%")
        assert (verdict["passed"], "no current job" in verdict["notes"][0]) == (False, True)

    for folder, number, name in ((new / "kept", 8, "other"), (new, 2, "other"), (new / "kept", 9, "gone")):
        pdctl_job(folder, number, name, both())
    checks = launcher.gate(new, baseline=new / "kept", tags=["x"])["checks"]
    assert set(pick(checks, "name", "outcome")) == {("a", "compared"), ("gone", "missing")}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--fail-if-worse 3%", "needs --baseline"),
        ("--baseline . --fail-if-worse 0.03", "no percentage"),
        ("--baseline . --fail-if-worse 3%,speed=1%", "no figure 'speed'"),
        ("--baseline . --compare", "cannot go with"),
        ("--state faild", "did you mean failed"),
        ("--tag ,", "one is empty"),
    ],
)
def test_wrong_usage_is_named(capsys, words, said):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["report", ".", *words.split()])
    assert said in capsys.readouterr().err


@given(st.text("0123456789.,%= -tfe", max_size=14))
def test_a_tolerance_is_read_or_refused(text):
    try:
        assert 0 <= Tolerance.parse(text).of("ttft") < 1e8
    except ValueError as error:
        assert "write" in str(error) or "use one of" in str(error)


def test_compare_shows_provenance_first_and_says_when_a_job_has_none(new, tmp_path, capsys):
    ran_on(pdctl_job(new, 1, "a", both()))
    second = ran_on(pdctl_job(new, 2, "a", both(), {"slurm": {"time_limit": "02:00:00"}}), image="2222")
    cli.main(["report", str(new), "--compare", "--json", "--html", str(tmp_path / "page.html")])
    settings = [json.loads(line) for line in capsys.readouterr().out.splitlines()][:2]

    assert pick(settings, "key", "provenance") == [("image fingerprint", True), ("sbatch --time", False)]
    assert "image fingerprint11112222" in Page(tmp_path / "page.html").text
    assert launcher.report(second)[0]["versions"] == {"sglang": "0.5.20", "cuda": "13.0", "driver": None}
    assert summary_of(find_runs([second])[0])[:3] == [("sglang", "0.5.20"), ("cuda", "13.0"), ("image", "/i.sqsh")]
    for damage in ("{", '{"version": 2, "pdctl": "9"}'):
        put(second / "provenance.json", damage)
        assert cli.main(["report", str(new), "--compare"]) == 0
        assert "No versions, image or model are recorded for job 2" in capsys.readouterr().out
        assert launcher.report(second)[0]["versions"] == {}


def test_a_job_gives_way_to_its_last_run_unless_only_it_has_results(new):
    def shown(**options):
        return sorted({row["job_id"] for row in launcher.report(new, **options)})

    pdctl_job(new, 1, "a", [result(4)], cause=CAUSE, tags=["x", "y"])
    pdctl_job(new, 2, "a", [], cause=CAUSE, previous_attempt="1", tags=["x"])
    assert shown() == ["1", "2"]
    pdctl_job(new, 3, "a", both(), previous_attempt="2")
    assert (shown(), shown(all_runs=True)) == (["3"], ["1", "2", "3"])
    assert (shown(tags=["x", "y"]), shown(states=["succeeded", "running"])) == (["1"], ["3"])
    with pytest.raises(launcher.Refusal, match="has the tag z"):
        shown(tags=["z"])
    # Another cluster's job 2 is not the one that was retried.
    shutil.rmtree(new / "2")
    pdctl_job(new, 2, "a", both(), generated_at="2020-01-01 00:00:00")
    assert "2" in shown()
