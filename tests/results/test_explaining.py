"""Where a point's first token went and what held it back, from samples of the workers' metrics."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.results.runs import find_runs
from launcher.results.series import read_series
from launcher.web import parse_metrics
from tests.results.outputs import pdctl_job, pick, put, result
from tests.results.sampled import START, sampled_job

WINDOW = {"benchmark_start_time_unix": 200, "benchmark_end_time_unix": 220}
QUEUED = {"allocation": 2}


@pytest.mark.parametrize(
    ("prefills", "decodes", "kind", "worker", "words"),
    [
        ([{}, {}], [{}, {}], "neither", None, "waited 16 of the 136 ms"),
        ([{"queue": 1.5}], [{}], "prefill", None, "waited 1,500 of the 1,626 ms"),
        ([{}], [QUEUED], "decode", None, "waited 2,001 of the 2,131 ms"),
        ([{"transfer": 0.6}], [{}], "transfer", None, "took 600 of the 726 ms"),
        # What looks like a transfer is the batch that a busy prefill worker ran before it looked again.
        ([{"prefill": 0.5, "transfer": 0.6}], [{}], "neither", None, ""),
        # Prefill has a queue only because what it has yet to send fills its cache.
        ([{"queue": 3, "transfer": 1, "kv": 0.95}], [{}], "transfer", None, "prefill-0 used 95%"),
        ([{}], [QUEUED | {"kv": 0.96}], "kv_cache", "decode-0", "decode-0 used 96%"),
        # Two long requests leave a third of the cache free, and no room for another.
        ([{}], [QUEUED | {"kv": 0.66, "running": 2}], "kv_cache", "decode-0", "used 66%"),
        ([{}], [{"kv": 0.9, "preempted": 0.2}], "kv_cache", "decode-0", "put 24 back"),
        ([{}], [{"kv": 0.96}], "neither", None, ""),
        ([{}], [{}, {"token": 0.03, "request": 12}, {}], "slow_worker", "decode-1", "30.0 ms for each token"),
        # A router that weighs load gives a slow worker less, which is not the router's fault.
        ([{}], [{}, {"token": 0.04, "request": 16, "rate": 0.5}], "slow_worker", "decode-1", "30 requests against 120"),
        ([{"prefill": 0.4}, {}], [{}], "slow_worker", "prefill-0", "400.0 ms to prefill"),
        # A worker that is given more has larger batches, and is slower only for that.
        ([{}], [{"rate": 4, "token": 0.02, "request": 8}, {"rate": 0.5}], "routing", "decode-0", "served 240"),
        ([{}], [{}, {}, {"rate": 0, "running": 0}], "routing", "decode-0", "decode-2 0"),
        # Prefills that seldom meet lose nothing on one worker.
        ([{}, {"rate": 0}], [{}], "neither", None, ""),
    ],
)
def test_a_bottleneck_is_named_with_its_evidence(report, tmp_path, prefills, decodes, kind, worker, words):
    (row,) = report(sampled_job(tmp_path, 1, prefills, decodes), "--json").rows
    assert pick([row], "bottleneck", "bottleneck_worker", "bottleneck_certain") == [(kind, worker, True)]
    assert words in row["explanation"]
    assert sum(value for key, value in row.items() if key.startswith("ttft_")) >= row["mean_ttft"] - 1e-9


def test_decode_is_the_bottleneck_once_more_load_only_makes_tokens_slower(report, tmp_path):
    folder = sampled_job(tmp_path, 1, [{}], [{}], levels=(8, 16, 32))
    (path,) = folder.glob("logs/*/results_concurrency_32_*")
    put(path, json.loads(path.read_text()) | {"output_throughput": 1700, "median_tpot_ms": 21})
    rows = report(folder, "--json").rows
    assert pick(rows, "bottleneck") == [("neither",), ("neither",), ("decode",)]
    assert "2.0 times the load gave 1.06 times the throughput" in rows[2]["explanation"]


def test_the_slow_transfer_that_was_recorded_on_an_h100(report, tmp_path, shared):
    folder = pdctl_job(tmp_path, 1, "h100", [result(1, ttft=120), result(16, ttft=1314, mean_e2el_ms=2466, **WINDOW)])
    samples = []
    for role in ("prefill", "decode"):
        page = parse_metrics((shared / f"gpu/recorded/slow-transfer.{role}.metrics").read_text())
        samples += [
            {"time": 200, "source": f"{role}-0", "values": {}},
            {"time": 220, "source": f"{role}-0", "values": page},
        ]
    put(folder / "logs/raw_prometheus.jsonl", samples)
    row = report(folder, "--json").rows[1]
    assert (row["bottleneck"], row["bottleneck_certain"]) == ("transfer", True)
    parts = [round(1000 * row[f"ttft_{name}"]) for name in ("waiting", "prefill", "transfer", "waiting_for_decode")]
    assert parts == [5, 249, 987, 3]
    assert "KV transfer is the bottleneck: it took 987 of the 1,314 ms to the first token" in report(folder).out


def test_without_timers_the_waits_follow_from_the_lengths_of_the_queues(report, tmp_path):
    """This is all that SGLang's /v1/loads gives, at 2 requests a second."""
    folder = pdctl_job(tmp_path, 1, "a", [result(16, ttft=2500, **WINDOW)])
    loads = {
        "prefill-0": {"sglang_queues_waiting": 0.2, "sglang_disagg_prefill_inflight_queue_reqs": 4},
        "decode-0": {"sglang_disagg_decode_prealloc_queue_reqs": 0, "sglang_queues_waiting": 0},
    }
    samples = [{"time": t, "source": source, "values": own} for t in (205, 210) for source, own in loads.items()]
    put(folder / "logs/raw_prometheus.jsonl", samples)
    assert pick(report(folder, "--json").rows, "bottleneck", "ttft_waiting", "ttft_prefill", "ttft_transfer") == [
        ("transfer", 0.1, None, 2)
    ]


def test_what_a_worker_held_before_an_update_is_not_counted_after_it(tmp_path):
    folder = pdctl_job(tmp_path, 1, "a", [])
    gauge = 'dynamo_component_inflight_requests{{dynamo_endpoint="generate",worker_id="{}"}}'
    lines = [(200, {gauge.format("old"): 7}), (300, {gauge.format("new"): 1}), (301, {gauge.format("new"): None})]
    put(folder / "logs/raw_prometheus.jsonl", [{"time": t, "source": "decode-0", "values": v} for t, v in lines])
    put(folder / "events.jsonl", [{"time": t, "event": "started", "process": "metrics"} for t in (199, 299)])
    (series,) = read_series(*find_runs([folder]))
    assert list(map(str, series.values["in_flight"])) == ["7.0", "1.0", "nan"]


def test_samples_are_read_again_only_when_the_job_has_added_some(tmp_path):
    folder = sampled_job(tmp_path, 1, [{}], [{}], seconds=10)
    first, again = (read_series(*find_runs([folder]))[0] for _ in range(2))
    assert again is first

    with open(folder / "logs/raw_prometheus.jsonl", "a") as stream:
        stream.write(json.dumps({"time": START + 99, "source": first.name, "values": {}}) + "\n")
    assert list(read_series(*find_runs([folder]))[0].times) == [*first.times, START + 99]


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
SERIES = st.sampled_from(
    ["sglang:num_queue_reqs", "sglang:token_usage", "sglang:queue_time_seconds_sum", "sglang:queue_time_seconds_count"]
)
LINE = st.fixed_dictionaries(
    {
        "time": st.integers(195, 225) | ANYTHING,
        "source": st.sampled_from(["prefill-0", "decode-0", "decode-9"]) | ANYTHING,
        "values": st.dictionaries(SERIES, st.integers(0, 9) | ANYTHING) | ANYTHING,
    }
)


@given(st.lists(LINE, max_size=12))
def test_no_file_of_samples_breaks_the_report(tmp_path_factory, lines):
    from launcher.measure.limits import Limits
    from launcher.results.page.timeline import timeline
    from launcher.results.ranking import make_report
    from launcher.results.rows import records

    folder = tmp_path_factory.getbasetemp() / "any-samples" / "1"
    if not folder.exists():
        pdctl_job(folder.parent, 1, "a", [result(16, **WINDOW)])
    put(folder / "logs/raw_prometheus.jsonl", lines)
    made = make_report(runs := find_runs([folder]), Limits())
    json.dumps(timeline(runs[0], made.found.points), allow_nan=False)
    assert json.loads(json.dumps(list(records(made)), allow_nan=False))[0]["valid"]


def test_the_samples_are_written_as_one_table(report, tmp_path):
    folder = sampled_job(tmp_path, 1, [{}], [{}], seconds=10)
    (folder / "1.json").unlink()
    folder = folder.rename(folder.with_name("=1+1"))
    report(folder, "--samples", "samples.csv")
    with open(tmp_path / "samples.csv") as stream:
        rows = [row for row in csv.DictReader(stream) if float(row["time"]) == START + 4]
    found = {(row["worker"], row["host"], row["gpu"], row["metric"]): float(row["value"]) for row in rows}
    assert {row["job"] for row in rows} == {"'=1+1"}
    assert (found["decode-0", "", "", "kv_usage"], found["decode-0", "", "", "tokens"]) == (0.3, 1000)
    assert found["decode-0", "tray1", "3", "gpu_power_w"] == 528


def test_a_rate_that_keeps_the_streams_empty_is_what_held_a_point_back(report, tmp_path):
    (row,) = report(sampled_job(tmp_path, 1, [{}], [{}], levels=(64,), request_rate=2), "--json").rows
    assert row["bottleneck"] == "load" and "req_rate is 2" in row["explanation"]


@pytest.mark.parametrize(("prefill_seconds", "is_advised"), [(0.05, True), (0.48, False)])
def test_a_decode_worker_is_advised_only_if_prefill_could_feed_it(report, tmp_path, prefill_seconds, is_advised):
    (row,) = report(sampled_job(tmp_path, 1, [{"prefill": prefill_seconds}], [QUEUED]), "--json").rows
    assert (row["bottleneck"], "add a decode worker" in row["explanation"]) == ("decode", is_advised)
