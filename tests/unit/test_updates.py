"""What an update restarts and where it puts things, lists of benchmarks, and the clocks of a kept job."""

import json
import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from launcher.checks.slurm import keep_seconds
from launcher.compiler.build import RunningPlan
from launcher.programs.health import canary
from launcher.runtime.live import clock
from launcher.runtime.live.benchmarks import in_own_folder
from launcher.runtime.live.changes import changes, deployment_of
from launcher.runtime.survey import vacate
from tests.support.recipes import MASTER, MOCKER, SGLANG, SHORT_BENCHMARK, STORE, changed, plan_of, said, topologies


def updated(recipe, change, stamps=None, **mode):
    first = replace(plan_of(recipe, **mode), stamps={"/images/sglang.sqsh": "a", "setup": "a"})
    second = plan_of(changed(recipe, change), earlier=RunningPlan(first), **mode)
    second = replace(second, stamps={**first.stamps, **(stamps or {})})
    return changes(first, {process.name for process in first.steps}, second)


DECODE_FLAG = {"roles": {"decode": {"args": {"max-running-requests": 8}}}}
TRTLLM = changed(
    SGLANG,
    engine="trtllm",
    roles={
        r: {"args": {"tp-size": None, "tensor_parallel_size": 4, "cache_transceiver_config": {"backend": "DEFAULT"}}}
        for r in SGLANG["roles"]
    },
)
ALL = ["etcd", "prefill-0", "decode-0", "frontend-0"]


@pytest.mark.parametrize(
    ("recipe", "change", "restarted"),
    [
        (SGLANG, DECODE_FLAG, ["decode-0"]),
        (SGLANG, {"roles": {"prefill": {"env": {"A": "1"}}}}, ["prefill-0"]),
        (SGLANG, {"roles": {"decode": {"container": "/images/other.sqsh"}}}, ["decode-0"]),
        (SGLANG, {"frontend": {"args": {"router-mode": "random"}}}, ["frontend-0"]),
        # With so many heartbeats, decode would never forget the old prefill.
        (
            changed(SGLANG, environment={"SGLANG_DISAGGREGATION_HEARTBEAT_MAX_FAILURE": "100000"}),
            {"roles": {"prefill": {"env": {"A": "1"}}}},
            ["prefill-0", "decode-0"],
        ),
        (SGLANG, {"environment": {"A": "1"}}, ALL),
        (SGLANG, {"name": "other", "benchmark": SHORT_BENCHMARK, "health_check": {"max_attempts": 999}}, []),
        (changed(SGLANG, frontend={"type": "sglang-router"}), DECODE_FLAG, ["decode-0", "router-0"]),
        (
            changed(SGLANG, roles={"decode": {"gpus": 8, "args": {"tp-size": 8}}}),
            DECODE_FLAG,
            ["decode-0", "decode-0.1"],
        ),
        (changed(SGLANG, services=[MASTER, STORE]), DECODE_FLAG, ["decode-0"]),
        # Its settings are only in a file.
        (TRTLLM, {"roles": {"decode": {"args": {"max_batch_size": 8}}}}, ["decode-0"]),
    ],
)
def test_an_update_restarts_only_what_it_touches(recipe, change, restarted):
    found = updated(recipe, change)
    assert list(found.stop) == list(found.start) == restarted


def test_what_depends_on_a_service_restarts_with_it():
    found = updated(changed(SGLANG, services=[MASTER]), {"services": [MASTER | {"env": {"GLOG_v": "1"}}]})
    assert {"mooncake-master", "prefill-0", "decode-0"} <= set(found.stop) and "etcd" in found.keep


def test_a_replaced_image_file_or_setup_script_restarts_what_uses_it():
    assert list(updated(SGLANG, {}, {"/images/sglang.sqsh": "b"}).stop) == ALL
    assert list(updated(changed(SGLANG, setup_script="a.sh"), {}, {"setup": "b"}).stop) == ALL[1:]


def splits(most):
    return st.tuples(st.integers(1, most), st.sampled_from([1, 2, 4, 8]))


@given(splits(3), splits(3), splits(4), splits(4), st.booleans(), st.booleans())
def test_any_new_split_fits_the_jobs_nodes_and_a_change_of_counts_moves_no_worker(p1, d1, p2, d2, is_local, own_client):
    def recipe(prefill, decode):
        roles = {
            role: dict(zip(("workers", "gpus"), own, strict=True))
            for role, own in (("prefill", prefill), ("decode", decode))
        }
        placement = {"placement": {"node": "dedicated"}} if own_client else {}
        return changed(MOCKER, roles=roles, benchmark=SHORT_BENCHMARK | placement)

    first = plan_of(recipe(p1, d1), local=is_local)
    (topology,) = topologies(recipe(p2, d2), local=is_local, earlier=RunningPlan(first))
    if plan_of(recipe(p2, d2)).nodes > first.nodes:
        assert [d.code for d in topology.diagnostics if d.severity == "error"] == ["more-nodes"]
        return
    second = topology.plan
    gpus = [(slot.node, gpu) for worker in second.workers for slot in worker.slots for gpu in slot.gpus]
    assert len(gpus) == len(set(gpus)) == p2[0] * p2[1] + d2[0] * d2[1]
    assert all(node < first.nodes - own_client and gpu < 4 for node, gpu in gpus)
    ports = [(0 if is_local else port.node, port.number + n) for port in second.ports for n in range(port.count)]
    assert len(ports) == len(set(ports)) and second.url == first.url
    assume((p1[1], d1[1]) == (p2[1], d2[1]) and p1[1] == d1[1])
    found = changes(first, {process.name for process in first.steps}, second)
    both = {p.name for p in deployment_of(first)} & {p.name for p in deployment_of(second)}
    assert set(found.keep) == both


def test_every_benchmark_of_a_list_is_checked_at_its_own_line():
    recipe = changed(SGLANG, roles={"decode": {"args": {"context-length": 4096}}})
    long = SHORT_BENCHMARK | {"isl": 8192}
    assert [d.code for d in said(changed(recipe, benchmark=[SHORT_BENCHMARK, long]))] == ["context-too-short"]
    (error,) = said(changed(recipe, benchmark=[SHORT_BENCHMARK, SHORT_BENCHMARK | {"osl": "many"}]))
    assert "benchmark[1].osl" in error.message and "osl: many" in error.excerpt


@pytest.mark.parametrize(
    "listed",
    [
        *([], [SHORT_BENCHMARK] * 33, [SHORT_BENCHMARK, {}], [SHORT_BENCHMARK, 7], [[SHORT_BENCHMARK]]),
        [SHORT_BENCHMARK, SHORT_BENCHMARK | {"placement": {"node": "dedicated"}}],
    ],
)
def test_a_list_that_cannot_run_is_an_error(listed):
    assert said(changed(MOCKER, benchmark=listed))


def test_a_later_benchmark_writes_nowhere_but_in_its_own_folder():
    others = [
        {"type": "custom", "command": "true"},
        {"type": "gsm8k"},
        {"type": "replay", "dump": "a.pt"},
        SHORT_BENCHMARK,
    ]
    for container in ("none", "/images/sglang.sqsh"):
        recipe = changed(SGLANG, model={"container": container}, benchmark=[SHORT_BENCHMARK, *others])
        for number, plan in enumerate(map(plan_of(recipe).with_only, range(1, 5)), 2):
            (step,) = (in_own_folder(step, number) for step in plan.steps if step.role == "benchmark")
            mounts = [mount.source for mount in step.container.mounts] if step.container else []
            text = " ".join(map(str, (*step.argv, *step.env.values(), *mounts)))
            assert "<output_dir>/logs" not in text and f"<output_dir>/benchmarks/{number}/logs" in text
            is_emptied = any(process.name == "benchmark-start" for process in plan.steps)
            assert is_emptied != ("--salt=" in text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    {"90s": 90, "30min": 1800, "1h30m": 5400, "1.5H": 5400, "30": 1800, "00:00:20": 20, "-5m": None, "": None}.items(),
)
def test_the_time_of_keep(text, seconds):
    assert keep_seconds(text) == seconds


def test_a_job_warns_once_before_each_time_limit_and_an_idle_one_ends_before_it(monkeypatch):
    now, times, warned = [0], [0, 3600], []
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: now[0], monotonic=lambda: now[0]))
    record = SimpleNamespace(add=lambda event, kind="", **more: kind and warned.append((now[0], kind)))
    own = clock.Clock(record, SimpleNamespace(times=lambda: tuple(times)))
    for now[0] in range(0, 7200, 20):
        times[1] = 7200 if now[0] >= 3300 else 3600
        own.follow_time_limit()
        own.warn_of_time_limit()
        if own.has_run_out(86400):
            break
    assert warned == [(3000, "time_limit"), (6600, "time_limit"), (7080, "idle")]


def test_a_stale_registration_does_not_pass_for_a_worker():
    def listing(url):
        return [(True, ""), (False, ""), (False, "")]

    assert canary._missing_workers(listing, "", 1, 1, exact=False) is None
    assert "stopped" in canary._missing_workers(listing, "", 1, 1, exact=True)


def test_new_processes_wait_for_ports_and_gpus_and_then_say_what_holds_them(monkeypatch, capsys):
    def request(**wanted):
        return [
            json.dumps(
                {"hosts": {"localhost": {"ports": [], "gpus": [], **wanted}}, "seconds": 0, "mask_variable": "NONE"}
            )
        ]

    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert vacate.main(request(ports=[port])) == 1
    assert vacate.main(request(ports=[port])) == 0
    devices = [
        {"index": n, "uuid": f"GPU-{n}", "total_mib": 80000, "used_mib": 70000 * n, "held_mib": 70000 * n}
        for n in (0, 1)
    ]
    monkeypatch.setattr(vacate.gpus, "query", lambda: {"devices": devices})
    assert (vacate.main(request(gpus=[0])), vacate.main(request(gpus=[1]))) == (0, 1)
    kinds = [json.loads(line.partition(" ")[2])["kind"] for line in capsys.readouterr().out.splitlines()]
    assert kinds == ["port_in_use", "gpu_busy"]
