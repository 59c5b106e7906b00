"""Keys of recent srtctl: packing, LMCache, TensorRT-LLM's store, observability, and those that stop a launch."""

import json

import pytest

from tests.support.recipes import MASTER, SGLANG, argv, changed, env, flag, plan_of, process, said, site

LMCACHE = {"name": "cache", "type": "lmcache-server"}
TRANSCEIVER = {"cache_transceiver_config": {"backend": "DEFAULT"}}
TRTLLM = SGLANG | {
    "engine": "trtllm",
    "roles": {
        role: {"workers": 1, "gpus": 4, "args": {"tensor_parallel_size": 4, **TRANSCEIVER}}
        for role in ("prefill", "decode")
    },
}


def packed(prefill, decode, **resources):
    roles = {
        name: {"nodes": 9, "workers": workers, "gpus": gpus, "args": {"tp-size": gpus}}
        for name, (workers, gpus) in (("prefill", prefill), ("decode", decode))
    }
    return changed(SGLANG, roles=roles, resources={"pack_prefill_decode": True, **resources})


@pytest.mark.parametrize(
    ("prefill", "decode", "places"),
    [
        ((1, 2), (3, 2), [(0, 0), (0, 2), (1, 0), (1, 2)]),
        ((1, 3), (2, 3), [(0, 0), (1, 0), (2, 0)]),
        ((1, 2), (1, 8), [(0, 0), (1, 0)]),
    ],
)
def test_packing_takes_only_the_nodes_that_it_fills(prefill, decode, places):
    plan = plan_of(packed(prefill, decode), at=site(use_het_jobs=True))
    assert [(worker.leader, worker.slots[0].gpus[0]) for worker in plan.workers] == places
    assert [component.nodes for component in plan.job.components] == [plan.workers[-1].slots[-1].node + 1]


@pytest.mark.parametrize("key", ["spread_workers", "het_jobs"])
def test_packing_refuses_what_keeps_workers_apart(key):
    assert key in said(packed((1, 2), (1, 2), **{key: True}))[0].message


@pytest.mark.parametrize(
    ("service", "port"), [({}, 8750), ({"options": {"port": 9000}}, 9000), ({"args": ["--port=9001"]}, 9001)]
)
def test_workers_dial_the_port_that_lmcache_listens_on(service, port):
    engine = {"type": "vllm", "connector": "lmcache-mp"}
    roles = {"agg": {"workers": 1, "gpus": 1}}
    plan = plan_of(SGLANG | {"engine": engine, "roles": roles, "services": [LMCACHE | service]})
    dialled = json.loads(flag(plan, "agg-0", "--kv-transfer-config"))["kv_connector_extra_config"]["lmcache.mp.port"]
    assert dialled == int(flag(plan, "cache", "--port")) == port
    assert [str(probe.target) for probe in process(plan, "cache").probes] == ["http://<node0.ip>:8751/healthcheck"]
    assert {claim.number for claim in plan.ports if claim.owner == "cache"} == {port, 8751}


def test_tensorrt_llm_uses_the_store_through_its_connector():
    def codes(recipe):
        return [d for severity in ("warning", "error") for d in said(recipe, severity) if d.code.startswith("store-")]

    connector = {"args": {"kv_connector_config": {"connector": "mooncake-store"}}}
    using = changed(TRTLLM, roles={"prefill": connector, "decode": connector})
    assert codes(using | {"services": [MASTER]}) == []
    assert {d.code for d in codes(using)} == {"store-without-master"}
    assert "kv_connector_config" in codes(TRTLLM | {"services": [MASTER]})[0].fix
    plan = plan_of(using | {"services": [MASTER]})
    files = {f"/{file.path}": str(file.text) for file in plan.files}
    configs = [json.loads(files[env(plan, name)["MOONCAKE_CONFIG_PATH"]]) for name in ("prefill-0", "decode-0")]
    assert [(config["role"], config["model_key"]) for config in configs] == [("both", "m"), ("capacity", "m")]


def test_minimal_observability_only_quietens_dynamo():
    def level(enabled, **more):
        return plan_of(changed(TRTLLM, observability={"enabled": enabled}, **more))

    minimal = level("minimal", roles={"decode": {"env": {"DYN_LOG": "info"}}})
    assert [env(minimal, name)["DYN_LOG"] for name in ("frontend-0", "prefill-0", "decode-0")] == [
        "warn",
        "warn",
        "info",
    ]
    assert "DYN_REQUEST_TRACE" not in env(minimal, "frontend-0")
    assert (argv(minimal, "prefill-0"), minimal.files) == (argv(level(False), "prefill-0"), level(False).files)
    assert level("full") == level(True) != level(False)


def test_replay_and_load_reports_get_ports_that_no_neighbour_has():
    args = {"tp-size": 2, "dp-size": 2, "enable-dp-attention": True, "load-publish-endpoint": "auto"}
    role = {"workers": 2, "gpus": 2, "kv_events": {"replay_endpoint": "auto"}, "args": args}
    plan = plan_of(SGLANG | {"roles": {"agg": role}})
    ports = []
    for name in ("agg-0", "agg-1"):
        events = json.loads(flag(plan, name, "--kv-events-config"))
        for endpoint in (events["endpoint"], events["replay_endpoint"], flag(plan, name, "--load-publish-endpoint")):
            ports += [int(endpoint.removeprefix("tcp://*:")) + rank for rank in range(2)]
    assert len(set(ports)) == 12


@pytest.mark.parametrize(
    ("recipe", "key"),
    [
        (changed(SGLANG, chaos={"kill": "decode"}), "chaos"),
        (changed(SGLANG, engine={"type": "sglang", "failover": {"shadows": 1}}), "engine.failover"),
        (changed(TRTLLM, dynamo={"sidecar": True}), "dynamo.sidecar"),
    ],
)
def test_a_key_that_would_change_what_is_measured_stops_a_launch(pdctl, recipe, key):
    file = pdctl.write("r.yaml", recipe)
    assert f"launch with --unset {key}" in pdctl("launch", "-f", file, "--no-preflight", status=1).err
    assert not (pdctl.cwd / "outputs").exists()
    (without,) = pdctl("dry-run", "-f", file, "--unset", key, "--json").objects
    assert "not-implemented" not in [d["code"] for d in without["diagnostics"]]


def test_keys_that_are_off_or_only_observe_stop_nothing():
    recipe = changed(SGLANG, chaos={"enabled": False}, observability={"nsys": {"enabled": True}}, reuse_container=True)
    assert [warning.stops_launch for warning in said(recipe, "warning")] == [False, False]
    (unknown,) = said(SGLANG | {"services": [LMCACHE | {"options": {"tiers": 2}}]}, "warning")
    assert unknown.stops_launch
