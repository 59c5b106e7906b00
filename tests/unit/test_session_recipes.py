"""What is planned and checked for the benchmarks of sessions, and where hits are read."""

import pytest
import yaml

from launcher.submit.preflight import preflight
from launcher.workloads import sessions
from tests.results.outputs import put
from tests.support.recipes import (
    MASTER,
    SGLANG,
    argv,
    changed,
    env,
    flag,
    plan_of,
    process,
    said,
    topologies,
)
from tests.support.traces import made_up, request, trace, write_folder

SESSIONS = {"type": "sessions", "concurrencies": [4, 8]}
AGENTX = {"type": "agentx", "concurrencies": [4], "corpus": "062126"}
LONG = changed(SGLANG, slurm={"time_limit": "04:00:00"})
DP = {"gpus": 8, "args": {"tp-size": 8, "dp-size": 8, "enable-dp-attention": True}}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"benchmark": SESSIONS | {"sessions": {"turn": [9, 3]}}}, "benchmark.sessions.turn is [9, 3]"),
        ({"benchmark": SESSIONS | {"sessions": {"turns": 10**6}}}, "a session can reach 1,000,000 turns"),
        ({"benchmark": SESSIONS | {"duration": "soon"}}, "must be a length of time"),
        ({"benchmark": SESSIONS | {"duration": "0s"}}, "from a second to a week"),
        ({"benchmark": SESSIONS | {"concurrencies": "auto", "auto": {"fit": True}}}, "has no benchmark.auto.fit"),
        ({"benchmark": SESSIONS | {"concurrencies": "auto", "auto": {"screen": "9h"}}}, "a screen lasts"),
        ({"benchmark": SESSIONS | {"concurrencies": "auto", "auto": {"screens": 0}}}, "where the full points"),
        ({"benchmark": SESSIONS | {"duration": "2h"}}, "points take 4.0 h"),
        ({"benchmark": AGENTX, "slurm": None}, "the job's time limit is 60 min"),
        ({"benchmark": SESSIONS, "roles": {"decode": {"args": {"context-length": 8192}}}}, "can reach 16,896 tokens"),
        ({"benchmark": AGENTX | {"corpus": None}}, "needs corpus or trace_file"),
        ({"benchmark": AGENTX | {"aiperf_args": {"benchmark-duration": 5}}}, "sets the client's --benchmark-duration"),
        ({"benchmark": {"type": "router", "limits": {"e2e_intvty": 5}}}, "measured only for sessions"),
    ],
)
def test_a_mistake_is_refused(change, words):
    (error,) = said(changed(LONG, change))
    assert words in error.message


def test_a_bad_trace_is_found_by_check_or_if_large_before_a_launch(tmp_path, monkeypatch):
    path = put(tmp_path / "t.jsonl", [made_up(0), trace([request(0, [1]) | {"out": "many"}], "b")])
    recipe = changed(LONG, extra_mount=[f"{tmp_path}:/traces"], benchmark=SESSIONS | {"trace_file": "/traces/t.jsonl"})
    assert [(d.code, d.file, d.line) for d in said(recipe)] == [("bad-trace", str(path), 2)]
    monkeypatch.setattr(sessions, "_SMALL_TRACE_BYTES", 100)
    (topology,) = topologies(recipe)
    assert (said(recipe), [d.line for d in preflight(topology) if d.code == "bad-trace"]) == ([], [2])
    path.unlink()
    assert f"the trace {path} does not exist" in [d.message for d in preflight(topology)]


def test_a_trace_is_held_against_the_context_and_against_what_agentx_reads(tmp_path):
    short = changed(LONG, roles={"decode": {"args": {"context-length": 4096}}})
    benchmark = SESSIONS | {"trace_file": str(put(tmp_path / "t.jsonl", [made_up(0)]))}
    assert [d.code for d in said(changed(short, benchmark=benchmark))] == ["context-too-short"]
    assert said(changed(short, benchmark=benchmark | {"max_failure_rate": 0.5})) == []
    assert "a .json file of its own" in said(changed(LONG, benchmark=benchmark | {"type": "agentx"}))[0].message
    folder = write_folder(tmp_path / "traces", [made_up(0), made_up(1)])
    assert said(changed(LONG, benchmark=benchmark | {"type": "agentx", "trace_file": str(folder)})) == []


@pytest.mark.parametrize(
    ("frontend", "prefill", "fix"),
    [
        ({}, {"workers": 2}, "router-mode: kv"),
        ({}, DP, "router-mode: kv"),
        ({}, {}, None),
        ({"args": {"router-mode": "kv"}}, {"workers": 2}, None),
        ({"args": {"router-session-affinity-ttl-secs": 60}}, {"workers": 2}, None),
        ({"type": "sglang-router"}, {"workers": 2}, None),
        (
            {"type": "sglang-router", "args": {"prefill-policy": "random"}},
            {"workers": 2},
            "prefill-policy: cache_aware",
        ),
        ({"type": "sglang-router"}, DP, "use frontend.type: dynamo"),
        ({}, {"args": {"disable-radix-cache": True}}, "turn the prefix cache on"),
    ],
)
def test_a_router_that_scatters_sessions_is_named(frontend, prefill, fix):
    recipe = changed(LONG, frontend=frontend, roles={"prefill": prefill})
    found = [d.fix for d in said(changed(recipe, benchmark=SESSIONS), "warning") if d.code == "lost-prefixes"]
    assert [fix in text for text in found] == [True] * bool(fix)
    assert "lost-prefixes" not in [d.code for d in said(recipe, "warning")]


def test_only_prefill_gets_metrics_unasked_and_others_are_told_that_sessions_need_them():
    plan = plan_of(SGLANG)
    assert ["--enable-metrics" in argv(plan, name) for name in ("prefill-0", "decode-0")] == [True, False]
    for change in (
        {"roles": {"prefill": {"args": {"enable_metrics": False}}}},
        {"observability": {"scrape_metrics": False}},
    ):
        assert "--enable-metrics" not in argv(plan_of(changed(SGLANG, change)), "prefill-0")
    agg = changed(LONG, roles={"prefill": None, "decode": None, "agg": SGLANG["roles"]["decode"]}, benchmark=SESSIONS)
    assert [d.fix for d in said(agg, "warning")] == ["add enable-metrics: true to its args"]


def test_every_node_of_a_data_parallel_worker_is_read():
    plan = plan_of(changed(LONG, roles={"prefill": DP}, services=[MASTER], benchmark=SESSIONS))
    read = [word.split("=")[1] for word in argv(plan, "benchmark") if word.startswith("--cache-metrics")]
    assert read == ["prefill-0", "prefill-0.1", "frontend-0", "mooncake-master"]
    assert any(word.startswith("prefill-0.1=http://<node1.ip>") for word in argv(plan, "metrics"))
    assert env(plan, "benchmark")["AIPERF_SERVER_METRICS_URLS"].count("/metrics") == 3


def test_agentx_has_inferencexs_defaults_and_the_fetched_folder():
    (topology,) = topologies(changed(LONG, benchmark=AGENTX))
    plan, words = topology.plan, argv(topology.plan, "benchmark")
    assert {"--seconds=3600", "--max-failure-rate=0.1", "semianalysis_cc_traces_weka_062126"} <= set(words)
    assert env(plan, "benchmark")["AIPERF_HTTP_X_DYNAMO_SESSION_ID_FROM_CORRELATION_ID"] == "true"
    assert process(plan, "benchmark").container.on_host(flag(plan, "benchmark", "--home")) in plan.directories
    assert any(d.code == "not-fetched" and "AgentX" in d.message for d in preflight(topology))
    assert plan_of(changed(LONG, benchmark=AGENTX | {"max_failure_rate": 0})).benchmark.max_failure_rate == 0


def test_srtctls_script_for_agentx_is_refused_with_a_block_that_works():
    variables = {"MODEL_PREFIX": "dsv4", "CONC": "8", "DURATION": "900"}
    recipe = changed(LONG, benchmark={"type": "custom", "command": "bash /benchmarks/agentx.sh", "env": variables})
    (error,) = said(recipe)
    written = yaml.safe_load(error.fix.removeprefix("write ").partition(", and run")[0])
    assert written["benchmark"] == {"type": "agentx", "concurrencies": [8], "duration": "900s", "corpus": "062126"}
    assert said(changed(LONG, written)) == said(changed(recipe, extra_mount=["/srtctl/benchmarks:/benchmarks"])) == []
