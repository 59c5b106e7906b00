"""`pdctl report`, over output directories whose figures are known."""

import csv
import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.programs.bench.figures import figures
from launcher.programs.bench.stream import Reply
from launcher.results.ranking import Y, pareto_front
from tests.results.outputs import AIPERF, Page, pdctl_job, pick, put, result, srtctl_job
from tests.support.recipes import MOCKER, SHORT_BENCHMARK, changed, said


def test_inferencexs_published_figures(report, tmp_path):
    srtctl_job(tmp_path, 41, "a", [result(4, total=24000, ttft=250, tpot=20, ttfts=[1, 2], std_tpot_ms=0)])
    (row,) = report(tmp_path, "--json").rows
    expected = {"tput_per_gpu": 2000, "output_tput_per_gpu": 300, "input_tput_per_gpu": 5400, "median_intvty": 50}
    expected |= {"median_ttft": 0.25, "p99_ttft": 0.75, "median_tpot": 0.02, "concurrency": 4}
    assert {key: row[key] for key in expected} == pytest.approx(expected)
    assert pick([row], "name", "valid", "pareto") == [("a", True, True)]


def test_gpus_are_those_that_the_workers_used(report, tmp_path):
    stated = {"gpus_per_node": 4, "agg_nodes": 2, "agg_workers": 3}
    srtctl_job(tmp_path, 1, "a", [result(4, total=6000)], "gpus_8", resources=stated | {"gpus_per_agg": 2})
    folder = srtctl_job(tmp_path, 2, "b", [result(4, total=6000)], "gpus_8", resources=stated)
    model = {"path": "/m", "container": "/i.sqsh", "precision": "fp8"}
    put(
        folder / "config.yaml",
        {"name": "b", "model": model, "resources": {**stated, "gpu_type": "gb200", "gpus_per_agg": 1}},
    )
    srtctl_job(tmp_path, 3, "c", [result(4, total=6000)], "gpus_8")
    assert pick(report(tmp_path, "--json").rows, "tput_per_gpu", "output_tput_per_gpu") == [
        (1000, 100),
        (2000, 200),
        (750, 75),
    ]


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6), st.booleans()), max_size=12))
def test_the_front_is_what_nothing_valid_dominates(places):
    points = [SimpleNamespace(n=n, speed=x, metrics={Y: y}, reason=bad) for n, (x, y, bad) in enumerate(places)]
    valid = {n: (x, y) for n, (x, y, bad) in enumerate(places) if not bad}
    free = {n for n, p in valid.items() if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in valid.values())}
    assert {point.n for point in pareto_front(points)} == free


def test_a_point_whose_replies_arrive_all_at_once_is_ranked_by_its_throughput(report, tmp_path):
    at_once = figures([Reply(0, [0.5] * 8, 64, 8)] * 40, 0.01) | {"model_id": "m", "max_concurrency": 64}
    alone = srtctl_job(tmp_path, 1, "burst", [at_once])
    assert pick(report(alone, "--json").rows, "valid", "pareto", "median_intvty") == [(True, True, None)]

    srtctl_job(tmp_path, 2, "others", [result(4), result(8, total=7000, tpot=0)])
    done = report(tmp_path, "--json", "--html", "r.html")
    assert pick(done.rows, "concurrency", "pareto") == [(64, True), (4, True), (8, False)]
    assert "ranked by throughput alone" in done.err
    assert "ranked by throughput alone" in Page(tmp_path / "r.html").text


def test_a_point_with_an_unknown_number_of_gpus_is_named(report, tmp_path):
    srtctl_job(tmp_path, 1, "a", [result(4)], gpus="unknown")
    done = report(tmp_path, "--json")
    assert pick(done.rows, "valid", "pareto") == [(True, False)]
    assert "The number of GPUs is unknown for a (job 1)" in done.err


def test_failed_and_invalid_points_have_a_cause_and_stay_off_the_front(report, tmp_path):
    srtctl_job(tmp_path, 1, "lossy", [result(4, total=1e6, tpot=1, completed=30)])
    pdctl_job(tmp_path, 2, "leaky", [result(4, total=1e6, tpot=1, valid=False, invalid_reason="decode-0 holds 3")])
    pdctl_job(tmp_path, 3, "died", [result(4)], cause={"message": "decode-0 ran out of memory"})
    assert pick(report(tmp_path, "--json").rows, "name", "concurrency", "valid", "pareto", "reason") == [
        ("lossy", 4, False, False, "10 of 40 requests failed"),
        ("leaky", 4, False, False, "decode-0 holds 3"),
        ("died", 4, True, True, None),
        ("died", 16, False, False, "the job failed: decode-0 ran out of memory"),
    ]
    assert "died (job 3), concurrency 16: the job failed: decode-0 ran out of memory" in report(tmp_path).out


def test_the_best_within_limits(report, tmp_path):
    srtctl_job(tmp_path, 1, "wide", [result(4, 12000, 300, 12), result(64, 96000, 2500, 30)])
    srtctl_job(tmp_path, 2, "narrow", [result(4, 6000, 100, 8), result(16, 24000, 900, 15)])

    def best(*limits):
        return pick([row for row in report(tmp_path, "--json", *limits).rows if row["best"]], "name", "concurrency")

    assert best("--max-ttft", "1s") == [("narrow", 16)]
    assert best("--max-ttft", "1s", "--statistic", "p99") == [("wide", 4)]
    assert best("--max-ttft", "3s", "--max-tpot", "10ms") == [("narrow", 4)]
    assert "The nearest is narrow (job 2) at concurrency 4, 60% over" in report(tmp_path, "--max-tpot", "5").out
    assert "No point has the figures" in report(tmp_path, "--max-e2el", "5s").out


@pytest.mark.parametrize("mark", ["rehearsal", "deterministic"])
def test_marked_runs_are_kept_apart_unless_asked(report, tmp_path, mark):
    srtctl_job(tmp_path, 1, "plain", [result(4)])
    srtctl_job(tmp_path, 2, "other", [result(4, total=1e6, tpot=1)], **{mark: True})
    assert pick(report(tmp_path, "--json").rows, "pareto", mark) == [(True, False), (True, True)]
    together = report(tmp_path, "--json", "--together")
    assert pick(together.rows, "pareto") == [(False,), (True,)]
    assert f"Only some of these runs are marked {mark}" in together.err
    assert f"the first is ordinary, the second {mark}" in report(tmp_path, "--compare").out


def test_rollouts_are_ranked_on_those_that_all_replayed(report, tmp_path):
    for number, (name, seconds) in enumerate({"slow": [50, 70, 1], "fast": [40, 60], "broken": [1, 1]}.items(), 1):
        folder = srtctl_job(tmp_path, number, name, [])
        for rollout, duration in enumerate(seconds):
            replayed = result(8, duration=duration, rollout_id=rollout, valid=(name, rollout) != ("broken", 1))
            put(folder / f"logs/replay/rollout_{rollout}.json", replayed)
    assert "Finishes rollouts soonest: fast (job 2), 50.0 s each over 2; next is slow, 60.0 s" in report(tmp_path).out


def test_the_bottleneck_by_queues_and_else_by_latencies(report, tmp_path):
    window = {"benchmark_start_time_unix": 200, "benchmark_end_time_unix": 210, "duration": 4}
    # At 2 requests a second, a prefill of at most 100 ms cannot be what they waited for.
    idle = pdctl_job(tmp_path, 2, "b", [result(4), result(16, ttft=3000)])
    assert pick(report(idle, "--json").rows, "bottleneck") == [(None,), ("decode",)]
    folder = pdctl_job(tmp_path, 1, "a", [result(4), result(16, ttft=3000, **window), result(32, tpot=30), result(8)])
    assert pick(report(folder, "--json").rows, "bottleneck") == [(None,), ("neither",), ("prefill",), ("decode",)]
    assert "prefill?" in report(folder).out
    # The first token is late because decode has no room, which only the queues can show.
    samples = [
        {"time": 190, "source": "prefill-0", "values": {'sglang:num_queue_reqs{dp="0"}': 50}},
        {"time": 195, "source": "decode-0", "values": {"sglang:num_decode_prealloc_queue_reqs": 9}},
        {"time": 201, "source": "prefill-0", "values": {'sglang:num_queue_reqs{dp="0"}': 1}},
        *({"time": t, "source": s, "values": {}} for t in (202, 203) for s in ("prefill-0", "decode-0")),
    ]
    put(folder / "logs/raw_prometheus.jsonl", "".join(json.dumps(sample) + "\n" for sample in samples) + '{"time": 2')
    row = report(folder, "--json").rows[2]
    assert row["bottleneck"] == "decode"
    assert "1.0 requests waited for prefill and 9.0 for decode" in row["bottleneck_evidence"]


def test_comparing_two_runs(report, tmp_path):
    pdctl_job(tmp_path, 1, "a", [result(4), result(16)])
    change = {"roles": {"decode": {"args": {"page-size": 1}, "env": {"A": "1"}}}}
    pdctl_job(tmp_path, 2, "b", [result(4, total=10000)], change)
    done = report(tmp_path / "1", tmp_path / "2", "--compare", "--json")
    assert pick([row for row in done.rows if row["kind"] == "setting"], "key", "first", "second") == [
        ("decode --page-size", None, "1"),
        ("decode A", None, "1"),
    ]
    assert "+25.0%" in done.err
    assert "concurrency 16, in job 2: not measured" in done.err


@pytest.mark.parametrize(
    "content",
    [
        '{"max_concurrency": 8, "output_thr',
        "",
        "[1]",
        '{"a": 1}',
        "[" * 10**5,
        json.dumps(result(8, total=float("nan"))),
    ],
    ids=["truncated", "empty", "list", "foreign", "deep", "nan"],
)
def test_a_bad_file_is_named_and_skipped(report, tmp_path, content):
    folder = srtctl_job(tmp_path, 1, "a", [result(4)])
    bad = put(folder / "logs/sa-bench_isl_1000_osl_100/results_concurrency_8_gpus_8.json", content)
    for damaged in ("plan.json", "events.jsonl", "config.yaml"):
        put(folder / damaged, content)
    done = report(tmp_path, "--json")
    assert pick(done.rows, "concurrency") == [(4,)]
    assert f"{bad}: warning[skipped-result]" in done.err


def test_any_part_of_a_job_can_be_named_and_counts_once(report, tmp_path):
    folder = srtctl_job(tmp_path / "deep" / "outputs", 7, "a", [result(4), result(16)])
    file = min(folder.glob("logs/*/*.json"))
    for paths, count in [([folder / "logs"], 2), ([file.parent], 2), ([file], 1), ([tmp_path, folder, file], 2)]:
        assert pick(report(*paths, "--json").rows, "name") == [("a",)] * count
    (tmp_path / "empty").mkdir()
    refused = [("empty",), ("absent",), (folder, "--csv", file / "r.csv")]
    codes = [report(*words, "--json", status=1).rows[-1]["diagnostics"][0]["code"] for words in refused]
    assert codes == ["no-results", "unreadable", "unwritable"]


def test_srtctls_aiperf_and_lm_eval_files(report, tmp_path):
    folder = srtctl_job(tmp_path, 1, "a", [], resources={"agg_workers": 2, "gpus_per_agg": 2})
    put(folder / "logs/artifacts/m_trace_c4_20260101_120000/profile_export_aiperf.json", AIPERF)
    scores = {"gsm8k": {"alias": "gsm8k", "exact_match,strict": 0.95, "exact_match_stderr,strict": 0.01}}
    put(folder / "logs/eval_results/results_2026.json", {"results": scores})
    point, score = report(tmp_path, "--json").rows
    assert pick([point], "workload", "concurrency", "tput_per_gpu", "median_intvty") == [
        ("aiperf m_trace", 4, 800, 200)
    ]
    assert pick([score], "workload", "score") == [("gsm8k exact_match,strict", 0.95)]


def test_names_stay_text_in_the_page_and_the_csv(report, tmp_path):
    names = ["<script>alert(1)</script> $x^", '=HYPERLINK("x")']
    pdctl_job(tmp_path, 1, "a", [result(4), result(16, tpot=20)], cause={"message": "<img src=x>"}, job_name=names[0])
    srtctl_job(tmp_path, 2, names[1], [result(4, model_id="m")])
    report(tmp_path, "--html", "r.html", "--csv", "r.csv", "--max-ttft", "1s")
    page = Page(tmp_path / "r.html")
    assert all(text in page.text for text in (*names, "<img src=x>", "tray08", "42.5 s"))
    assert not {tag for tag, _ in page.tags} & {"img", "link", "iframe"}
    assert [attrs for tag, attrs in page.tags if tag == "script" and attrs.get("type") != "application/gzip"] == [{}]
    assert all(v.startswith("#") for _, attrs in page.tags for k, v in attrs.items() if k.endswith(("href", "src")))
    assert [row["name"] for row in csv.DictReader((tmp_path / "r.csv").open())] == [names[0], names[0], "'" + names[1]]


def test_the_node_map_has_the_hosts_in_the_order_that_the_survey_gave_them(report, tmp_path):
    folder = pdctl_job(tmp_path, 1, "a", [result(4)])
    events = [
        {"time": 10, "event": "job_started", "nodes": ["gone01", "gone02"]},
        {"time": 11, "event": "surveyed", "nodes": ["gone01", "gone02"]},
        {"time": 100, "event": "job_started", "nodes": ["tray07", "tray08"]},
        {"time": 101, "event": "surveyed", "nodes": ["tray08", "tray07"]},
    ]
    put(folder / "events.jsonl", [*events, {"time": 900, "event": "ended", "state": "succeeded"}])
    report(tmp_path, "--html", "r.html")
    text = Page(tmp_path / "r.html").text
    assert "tray08prefill-0" in text and "tray07decode-0" in text


def test_the_share_of_failed_requests_is_given_and_shown_unless_it_is_0(report, tmp_path):
    pdctl_job(tmp_path, 1, "a", [result(4), result(16, completed=39)], {"benchmark": {"max_failure_rate": 0.05}})
    rows = report(tmp_path, "--json", "--csv", "r.csv").rows
    assert pick(rows, "valid", "failure_rate") == [(True, 0), (True, 0.025)]
    assert [float(row["failure_rate"]) for row in csv.DictReader((tmp_path / "r.csv").open())] == [0, 0.025]
    assert re.findall(r"\S+ failed", report(tmp_path).out) == ["2.5% failed"]


def test_a_failure_rate_written_in_percent_is_refused():
    assert "a number from 0 below 1" in str(said(changed(MOCKER, benchmark=SHORT_BENCHMARK | {"max_failure_rate": 5})))


def test_a_thousand_results(report, tmp_path):
    for job in range(250):
        srtctl_job(tmp_path, job, f"t{job}", [result(4**n, total=job + 1000 * n + 1, tpot=n + 1) for n in range(4)])
    rows = report(tmp_path, "--json", "--html", "r.html").rows
    assert (len(rows), {row["name"] for row in rows if row["pareto"]}) == (1000, {"t249"})
    assert sum(tag == "tr" and "class" in attrs for tag, attrs in Page(tmp_path / "r.html").tags) == 1000


@pytest.mark.stack
def test_from_a_run_to_its_report(pdctl):
    pdctl.env |= {"RUN_EVAL": "true", "KEPT_OUT_TOKEN": "hf_0123456789abcdef"}
    # The job ends with this script, so it waits for the observers to have seen what the test looks for.
    script = """
    echo "$0 $MODEL_NAME $EVAL_CONC ${#KEPT_OUT_TOKEN}"
    until grep -q "$0 $MODEL_NAME" "$PDCTL_LOGS"/sweep_*.log; do sleep 0.05; done
    for source in prefill-0 decode-0 frontend-0; do
        until grep -qs $source "$PDCTL_LOGS/raw_prometheus.jsonl"; do sleep 0.05; done
    done
    exit 3
    """
    post_eval = {"command": ["bash", "-c", script, "{endpoint}"], "passthrough_env": ["KEPT_OUT_TOKEN"]}
    benchmark = SHORT_BENCHMARK | {"stream_output": True}
    recipe = changed(MOCKER, benchmark=benchmark, post_eval=post_eval, observability={"scrape_interval_seconds": 0.1})
    (run,) = pdctl.launch(recipe, "--local")
    assert pdctl.status(run)["state"] == "succeeded"
    said = f"{run.events('serving')[0]['url']} tiny 2 19"
    assert said in run.log("eval.out") and said in run.log("sweep_*.log")
    assert not any(b"hf_0123" in path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    assert [result["drained"] for result in run.results().values()] == [True]
    sources = {json.loads(line)["source"] for line in run.log("raw_prometheus.jsonl").splitlines()}
    assert sources == {"prefill-0", "decode-0", "frontend-0"}
    rows = pdctl("report", run.id, "--json").objects
    assert pick(rows, "concurrency", "valid", "pareto", "mocker", "gpus") == [(2, True, True, True, 8)]
    pdctl("report", run.id, "--html", "report.html")
    assert ">canary<" in (pdctl.cwd / "report.html").read_text()
