"""SMG, vLLM's router and sgl-router: their commands, their workers, and how they list them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from launcher.programs.health.workers import GARBLED, REGISTRIES
from launcher.runtime.live.changes import changes
from tests.support.recipes import SGLANG, argv, changed, flag, plan_of, process, said

ALONE = {"prefill": None, "decode": None}


def behind(router, engine="sglang", args=None, **role):
    role = {"workers": 1, "gpus": 4, "args": {"tensor-parallel-size": 4}} | role
    recipe = SGLANG | {"roles": {"prefill": role, "decode": role}, "engine": engine}
    return changed(recipe, frontend={"type": router, "args": args or {}})


def line(plan, name):
    return " ".join(argv(plan, name))


def test_smg_is_given_each_worker_and_a_port_for_its_metrics():
    plan = plan_of(behind("smg", args={"policy": "cache_aware"}))
    assert line(plan, "router-0") == (
        "smg launch --pd-disaggregation --prefill http://<node0.ip>:6100 7200 --decode http://<node1.ip>:6100"
        " --host 0.0.0.0 --port 8000 --prometheus-host 0.0.0.0 --prometheus-port 29000 --policy cache_aware"
    )
    assert str(process(plan, "router-0").log) == "<node0.host>_smg_0.out"


def test_smg_takes_any_engine_and_says_when_it_cannot_disaggregate():
    recipe = behind("smg", "vllm")
    assert "compute each prompt again" in said(recipe, "warning")[0].message
    aggregated = changed(recipe, roles=ALONE | {"agg": recipe["roles"]["decode"] | {"workers": 2}})
    assert said(aggregated, "warning") == []
    assert "--worker-urls http://<node0.ip>:6100 http://<node1.ip>:6100 " in line(plan_of(aggregated), "router-0")
    assert "--kv-transfer-config" not in argv(plan_of(aggregated), "agg-0")


def test_vllms_router_gets_every_node_of_a_data_parallel_worker():
    recipe = changed(behind("vllm-router", "vllm", gpus=8), setup_script="router.sh")
    recipe["roles"] = {role: {"workers": 1, "gpus": 8, "args": {"dp": 8}} for role in recipe["roles"]}
    plan = plan_of(recipe)
    assert line(plan, "router-0").startswith(
        "vllm-router --vllm-pd-disaggregation --prefill http://<node0.ip>:6100 5400 --prefill http://<node1.ip>:6100"
        " 5400 --decode http://<node2.ip>:6100 --decode http://<node3.ip>:6100 --host"
    )
    assert flag(plan, "router-0", "--intra-node-data-parallel-size") == "4"
    assert "setup_script" in [step.name for step in process(plan, "router-0").shell]
    assert (flag(plan, "canary", "--prefill"), flag(plan, "canary", "--decode")) == ("2", "2")
    second = "decode-0.1"
    assert [flag(plan, second, f"--data-parallel-{x}") for x in ("start-rank", "address")] == ["4", "<node2.ip>"]
    assert "--headless" not in argv(plan, second)
    assert str(process(plan, second).probes[0].target) == "http://<node3.ip>:6100/health"
    assert json.loads(flag(plan, second, "--kv-transfer-config"))["kv_connector"] == "NixlConnector"


def test_vllms_router_gets_only_the_first_node_of_a_replica_that_spans_two():
    recipe = changed(behind("vllm-router", "vllm"), roles=ALONE | {"agg": {"workers": 1, "gpus": 8, "args": {"tp": 8}}})
    plan = plan_of(recipe)
    assert "--worker-urls http://<node0.ip>:6100 --host" in line(plan, "router-0")
    assert "--intra-node-data-parallel-size" not in argv(plan, "router-0")
    assert "--headless" in argv(plan, "agg-0.1")


def test_sgl_router_is_told_the_model_and_the_workers_key():
    recipe = changed(behind("sgl-router"), roles={role: {"args": {"api-key": "short"}} for role in ALONE})
    assert line(plan_of(recipe), "router-0") == (
        "sgl-router --worker-urls http://<node0.ip>:6100 http://<node1.ip>:6100 --host 0.0.0.0 --port 8000"
        " --model-id m --tokenizer-path /model/tokenizer.json --worker-api-key <secret.PDCTL_SECRET_0>"
    )
    assert flag(plan_of(changed(recipe, model={"path": "hf:a/b"})), "router-0", "--tokenizer-path") == "a/b"
    own = plan_of(behind("sgl-router", args={"model-id": "x", "no-tokenizer": True}))
    assert line(own, "router-0").endswith("--port 8000 --model-id x --no-tokenizer")


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        (behind("vllm-router"), "works only with vllm"),
        (behind("sgl-router", "vllm"), "works only with sglang"),
        (behind("sgl-router", args={"api-key": "short"}), "has no --api-key flag"),
        (changed(behind("sgl-router"), roles={"decode": {"args": {"grpc-mode": True}}}), "only HTTP"),
        (behind("smg", args={"port": 1}), "cannot be set"),
        (behind("vllm-router", "vllm", {"intra_node_data_parallel_size": 4}), "servers has 1"),
        (
            changed(behind("vllm-router", "vllm"), roles={"decode": {"args": {"tensor-parallel-size": 1, "dp": 4}}}),
            "prefill has 1 and decode has 4",
        ),
        (
            changed(
                behind("vllm-router", {"type": "vllm", "dp_launch_mode": "per_gpu"}),
                roles={"decode": {"args": {"tensor-parallel-size": 1, "dp": 4}}},
            ),
            "one server for all of a node's replicas",
        ),
    ],
)
def test_what_a_router_cannot_do_is_refused(recipe, words):
    assert any(words in error.message for error in said(recipe)), said(recipe)


@pytest.mark.parametrize(("router", "engine"), [("smg", "sglang"), ("sgl-router", "sglang"), ("vllm-router", "vllm")])
def test_each_is_gated_watched_sampled_and_restarted_with_a_worker(router, engine):
    recipe = changed(behind(router, engine), frontend={"enable_multiple_frontends": True})
    recipe["roles"]["decode"] = recipe["roles"]["decode"] | {"workers": 2}
    plan = plan_of(recipe)
    assert (argv(plan, "canary").count("--router"), flag(plan, "canary", "--decode")) == (2, "2")
    assert flag(plan, "canary", "--registry") == flag(plan, "watchdog", "--registry") != "none"
    assert [word for word in argv(plan, "metrics") if word.startswith("router-1=http://<node2.ip>:")]
    found = changes(plan, {p.name for p in plan.steps}, plan, forced=["decode-1"])
    assert set(found.start) == {"decode-1", "router-0", "router-1"}


def test_sgl_routers_workers_are_counted_from_its_metrics():
    pages = [
        "".join(f'sgl_router_workers{{mode="{m}"}} {n}\n' for m, n in (("plain", 0), ("prefill", 2), ("decode", 1)))
    ]
    pages.append("another_server 1\n")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(pages.pop(0).encode() if self.path == "/metrics" else b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=lambda: [server.handle_request() for _ in range(2)], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert REGISTRIES["sgl-router"](url) == [(True, ""), (True, ""), (False, "")]
        with pytest.raises(GARBLED):
            REGISTRIES["sgl-router"](url)
