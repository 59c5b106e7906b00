"""vLLM, TensorRT-LLM, the routers and the profilers, as the compiler lays them out."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from launcher.programs.setup.near_gpu import cpus_in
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
    site,
    topologies,
)


def recipe(engine, role, **more):
    return changed(SGLANG | {"engine": engine, "roles": {"prefill": dict(role), "decode": dict(role)}}, more)


def aggregated(engine, frontend, role, **more):
    return changed(
        SGLANG | {"engine": engine, "roles": {"agg": {"workers": 1, **role}}}, more, frontend={"type": frontend}
    )


def file(plan, name):
    return str(next(file.text for file in plan.files if file.path == f"logs/{name}"))


def parts(plan, worker):
    return [p.name for p in plan.steps if p.worker == worker]


def vllm(gpus, dp, tp, **engine):
    args = {"data-parallel-size": dp, "tensor-parallel-size": tp}
    return recipe({"type": "vllm", **engine}, {"workers": 1, "gpus": gpus, "args": args})


def test_vllm_replicas_that_fit_a_node_register_node_by_node():
    plan = plan_of(vllm(8, dp=4, tp=2))
    names = parts(plan, "decode-0")
    assert [flag(plan, name, "--data-parallel-start-rank") for name in names] == ["0", "2"]
    assert {flag(plan, name, "--data-parallel-size-local") for name in names} == {"2"}
    assert {flag(plan, name, "--data-parallel-address") for name in names} == {"<node2.ip>"}
    assert all("--data-parallel-hybrid-lb" in argv(plan, name) for name in names)
    assert flag(plan, "canary", "--decode") == "2"


def test_a_vllm_replica_over_two_nodes_has_one_head():
    plan = plan_of(vllm(16, dp=2, tp=8))
    names = parts(plan, "decode-0")
    assert [flag(plan, name, "--node-rank") for name in names] == ["0", "1", "2", "3"]
    assert ["--headless" in argv(plan, name) for name in names] == [False, True, True, True]
    assert "VLLM_PORT" in process(plan, "decode-0").unset
    assert flag(plan, "canary", "--decode") == "1"


def test_only_the_head_of_vllms_own_server_gets_a_count_of_api_servers():
    plan = plan_of(aggregated("vllm", "vllm", {"gpus": 8, "args": {"tensor-parallel-size": 8, "api-server-count": 2}}))
    assert ["--api-server-count" in argv(plan, name) for name in parts(plan, "agg-0")] == [True, False]


def test_vllm_per_gpu_gives_each_rank_a_process_and_a_log():
    plan = plan_of(vllm(8, dp=8, tp=1, dp_launch_mode="per_gpu", set_visible_devices=True))
    names = parts(plan, "prefill-0")
    assert [flag(plan, name, "--data-parallel-rank") for name in names] == list("01234567")
    assert [env(plan, name)["CUDA_VISIBLE_DEVICES"] for name in names] == list("01230123")
    assert len({process(plan, name).log for name in names}) == 8
    assert "--device-ids" not in argv(plan, "prefill-0")


@pytest.mark.parametrize(
    ("connector", "wanted"),
    [("nixl", "NixlConnector"), ("kvbm", "DynamoConnector"), ('{"kv_connector": "Mine"}', "Mine"), ("None", None)],
)
def test_vllm_connectors(connector, wanted):
    plan = plan_of(aggregated({"type": "vllm", "connector": connector}, "dynamo", {"gpus": 1, "workers": 2}))
    words = argv(plan, "agg-0")
    assert (
        "--kv-transfer-config" in words and json.loads(flag(plan, "agg-0", "--kv-transfer-config"))["kv_connector"]
    ) == (wanted or False)
    ports = {env(plan, name).get("DYN_KVBM_LEADER_ZMQ_PUB_PORT") for name in ("agg-0", "agg-1")}
    assert ports == ({"5600", "5602"} if connector == "kvbm" else {None})


def test_the_store_file_has_the_master_the_roles_changes_and_each_workers_devices():
    transfer = {"kv-transfer-config": '{"kv_connector": "MooncakeStoreConnector", "kv_role": "kv_both"}'}
    options = {"store_config": {"protocol": "rdma", "global_segment_size": "4GB"}, "device_names_by_gpu": list("abcd")}
    role = {"workers": 2, "gpus": 2, "args": {"tensor-parallel-size": 2, **transfer}}
    decode = {"decode": {"mooncake_store_config": {"global_segment_size": "1GB"}}}
    plan = plan_of(recipe("vllm", role, services=[MASTER | {"options": options}], roles=decode))
    configs = {
        name: json.loads(file(plan, env(plan, name)["MOONCAKE_CONFIG_PATH"].removeprefix("/logs/")))
        for name in ("prefill-0", "prefill-1", "decode-1")
    }
    assert [(c["device_name"], c["global_segment_size"]) for c in configs.values()] == [
        ("a,b", "4GB"),
        ("c,d", "4GB"),
        ("c,d", "1GB"),
    ]
    assert {c["master_server_address"] for c in configs.values()} == {"<node0.ip>:8700"}


def test_the_trtllm_engine_file_keeps_nulls_and_types():
    args = {"tensor_parallel_size": 8, "cuda_graph_config": None, "eps": 1e-05, "schedule": {1: 4}, "mode": "1"}
    args |= {
        "cache_transceiver_config": {"backend": "UCX"},
        "kv_cache_config": {"host_cache_size": "@dram.per-gpu-bytes"},
    }
    engine = {"type": "trtllm", "publish_metrics": False}
    plan = plan_of(recipe(engine, {"workers": 1, "gpus": 8, "args": args}), at=site({"TOTAL_CPU_DRAM_GB": "40"}))
    assert yaml.safe_load(file(plan, "trtllm_config_decode.yaml")) == args | {
        "kv_cache_config": {"host_cache_size": 10**10}
    }
    step = process(plan, "decode-0")
    assert (step.node, step.more_nodes, step.tasks) == (2, (3,), 8)
    assert "--ntasks-per-node=4" in plan.job.components[0].options


def test_trtllm_workers_of_six_gpus_share_a_node_in_schema_2():
    plan = plan_of(aggregated("trtllm", "dynamo", {"nodes": 3, "workers": 2, "args": {"tensor_parallel_size": 6}}))
    slots = [[(slot.node, slot.gpus) for slot in worker.slots] for worker in plan.workers]
    assert (plan.nodes, slots) == (3, [[(0, (0, 1, 2, 3)), (2, (0, 1))], [(1, (0, 1, 2, 3)), (2, (2, 3))]])


def test_trtllm_workers_of_a_node_load_in_turns():
    plan = plan_of(aggregated({"type": "trtllm", "sequential_node_start": 2}, "dynamo", {"workers": 5, "gpus": 1}))
    waits = [[name for name in process(plan, f"agg-{n}").after if name.startswith("agg")] for n in range(5)]
    assert waits == [[], [], ["agg-0", "agg-1"], ["agg-0", "agg-1"], []]
    assert process(plan, "agg-0").probes


def test_trtllm_serve_is_told_every_worker():
    role = {
        "workers": 2,
        "gpus": 2,
        "args": {"tensor_parallel_size": 2, "cache_transceiver_config": {"backend": "UCX"}},
    }
    frontend = {
        "type": "trtllm_serve",
        "ctx_router": {"type": "kv_cache_aware"},
        "server_config_extra": {"backend": "pytorch"},
    }
    plan = plan_of(recipe("trtllm", role, frontend=frontend, roles={"decode": {"extra_args": ["--x"]}}))
    assert yaml.safe_load(file(plan, "ser.yaml")) == {
        "hostname": "0.0.0.0",
        "port": 8000,
        "backend": "pytorch",
        "context_servers": {
            "num_instances": 2,
            "urls": ["<node0.ip>:6100", "<node0.ip>:6132"],
            "router": {"type": "kv_cache_aware"},
        },
        "generation_servers": {"num_instances": 2, "urls": ["<node1.ip>:6100", "<node1.ip>:6132"]},
    }
    assert (flag(plan, "decode-1", "--port"), argv(plan, "decode-1")[-1]) == ("6132", "--x")
    assert {"prefill-1", "decode-1"} <= set(process(plan, "router-0").after)
    assert "etcd" not in [p.name for p in plan.steps]


@pytest.mark.parametrize(("engine", "frontend"), [("sglang", "sglang"), ("vllm", "vllm"), ("trtllm", "trtllm_serve")])
def test_a_direct_worker_has_the_public_port_and_no_rival(engine, frontend):
    plan = plan_of(aggregated(engine, frontend, {"gpus": 1}))
    assert (flag(plan, "agg-0", "--port"), str(plan.url)) == ("8000", "http://<node0.ip>:8000")
    assert not [p for p in plan.steps if p.role in ("frontend", "etcd", "nginx")]
    (error,) = said(aggregated(engine, frontend, {"gpus": 1, "workers": 2}))
    assert "exactly one agg worker" in error.message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"frontend": {"type": "trtllm_serve"}}, "works only with trtllm"),
        ({"frontend": {"type": "llm-d"}}, "does not implement the frontend llm-d"),
        ({"engine": "atom"}, "does not implement the engine atom"),
        ({"engine": {"type": "vllm", "connector": "nixel"}}, "connector nixel"),
        ({"services": [{"name": "gms", "type": "gms"}]}, "no command"),
        ({"profiling": {"type": "torch", "prefill": {"stop_step": 5}}}, "decode workers no steps"),
        ({"dynamo": {"install": True, "source": {"pypi": "1.0", "rev": "abc1234"}}}, "each say which Dynamo"),
        (
            {"roles": {"decode": {"gpus": 2, "workers": 2, "args": {"tp-size": 2}, "gpu_indices": [0, 2]}}},
            "both get GPU 0",
        ),
        ({"model": {"stage_dir": "/models"}}, "cannot be staged"),
    ],
)
def test_what_cannot_work_is_refused_with_a_fix(change, words):
    (error,) = said(changed(SGLANG, change))
    assert words in error.message
    assert error.fix and error.line > 1


def test_the_sglang_router_is_told_the_bootstrap_port_that_the_worker_has():
    roles = {"prefill": {"args": {"disaggregation-bootstrap-port": 31000}}, "decode": {"args": {"grpc-mode": True}}}
    words = argv(plan_of(changed(SGLANG, frontend={"type": "sglang-router"}, roles=roles)), "router-0")
    assert (
        " ".join(words[3:9])
        == "--pd-disaggregation --prefill http://<node0.ip>:6100 31000 --decode grpc://<node1.ip>:6100"
    )


def test_nsys_wraps_the_selected_worker_and_is_armed_before_the_benchmark():
    steps = {"start_step": 5, "stop_step": 9}
    profiling = {"type": "nsys", "prefill": steps, "decode": steps | {"capture_scope": "selected", "worker_index": 1}}
    benchmark = {"type": "custom", "command": "true"}
    plan = plan_of(changed(SGLANG, roles={"decode": {"workers": 2}}, profiling=profiling, benchmark=benchmark))
    assert [argv(plan, name)[0] for name in ("prefill-0", "decode-0", "decode-1")] == ["nsys", "python3", "nsys"]
    *_, name, url, request = argv(plan, "profile")
    assert (name, url) == ("decode-1", "http://<node2.ip>:7502")
    assert json.loads(request) == {"start_step": 5, "num_steps": 4, "activities": ["CUDA_PROFILER"]}
    assert "decode-0" not in argv(plan, "profile")
    assert "profile" in process(plan, "benchmark").after


def test_a_hub_model_is_downloaded_once_into_the_cache_that_the_recipe_names():
    hub = changed(SGLANG, model={"path": "hf:org/name"})
    plan = plan_of(changed(hub, environment={"HF_HOME": "/cache"}))
    assert [p.name for p in plan.steps if p.role == "model"] == ["download-0"]
    assert (argv(plan, "download-0")[-1], env(plan, "download-0")["HF_HOME"]) == ("--model=org/name", "/cache")
    assert "download-0" in process(plan, "decode-0").after
    assert not [p for p in plan_of(hub).steps if p.role == "model"]


def test_ray_members_join_the_head_of_their_pool():
    plan = plan_of(changed(SGLANG, services=[{"name": "ray", "type": "ray", "nodes": 2}]))
    assert "--head" in argv(plan, "ray-0")
    assert argv(plan, "ray-1")[-2:] == ["--node-ip-address=<node3.ip>", "--address=<node2.ip>:6379"]
    assert "ray-0" in process(plan, "ray-1").after


@given(
    engine=st.sampled_from(["trtllm", "vllm", {"type": "vllm", "dp_launch_mode": "per_gpu", "connector": "kvbm"}]),
    roles=st.lists(
        st.tuples(st.integers(1, 5), st.sampled_from([1, 2, 4, 5, 6, 8]), st.integers(1, 8)), min_size=2, max_size=2
    ),
    colocate=st.booleans(),
    local=st.booleans(),
)
def test_no_gpu_port_name_or_log_is_given_out_twice(engine, roles, colocate, local):
    blocks = [{"workers": n, "gpus": gpus, "args": {"data-parallel-size": dp}} for n, gpus, dp in roles]
    blocks[1] |= {"nodes": "colocate"} if colocate else {}
    whole = changed(SGLANG | {"engine": engine, "roles": dict(zip(("prefill", "decode"), blocks, strict=True))})
    plan = topologies(changed(whole, model={"container": "none"}), local=local)[0].plan
    assert plan is not None
    gpus = [(slot.node, gpu) for worker in plan.workers for slot in worker.slots for gpu in slot.gpus]
    ports = [(0 if local else p.node, p.number + n) for p in plan.ports for n in range(p.count)]
    for things in (gpus, ports, [p.name for p in plan.steps], [p.log for p in plan.steps]):
        assert len(set(things)) == len(things)
    assert max(gpus)[0] < plan.nodes


@given(st.sets(st.integers(0, 300), min_size=1), st.integers(0, 300))
def test_cpu_lists(single, start):
    text = ",".join([*map(str, single), f"{start}-{start + 3}"]) + "\n"
    assert cpus_in(text) == single | set(range(start, start + 4))


def test_a_rank_is_bound_to_the_cpus_of_its_own_gpu(tmp_path):
    """nvidia-smi and sysfs are stand-ins."""
    cpu = max(os.sched_getaffinity(0))
    (tmp_path / "0009:01:00.0").mkdir()
    (tmp_path / "0009:01:00.0/local_cpulist").write_text(f"{cpu}\n")
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\n[ "$4" = 3 ] && echo 00000009:01:00.0\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    code = "import sys, pathlib, launcher.programs.setup.near_gpu as n; n.main(sys.argv[2:], pathlib.Path(sys.argv[1]))"
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "2,3", "SLURM_LOCALID": "1"}
    command = [sys.executable, "-c", code, tmp_path, "grep", "Cpus_allowed_list", "/proc/self/status"]
    assert subprocess.check_output(command, env=os.environ | variables, text=True).split()[1] == str(cpu)


def test_a_secret_is_not_left_out_of_an_engine_file_in_silence():
    (error,) = said(aggregated("trtllm", "dynamo", {"gpus": 1, "args": {"hub_token": "hf_made_up_value"}}))
    assert "trtllm_config_agg.yaml" in error.message
    assert "hf_made_up_value" not in str(error)


@pytest.mark.parametrize("status", [0, 3])
def test_steps_that_share_a_node_run_the_setup_script_once_and_all_get_its_outcome(tmp_path, status):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/it's.sh").write_text(f"sleep 0.2; echo ran >>{tmp_path}/runs; exit {status}")
    host = changed(SGLANG, model={"container": "none"}, setup_script="it's.sh")
    step = process(plan_of(host, at=replace(site(), root=str(tmp_path))), "decode-0").shell[-1]
    text = str(step.text).replace("<scratch>", str(tmp_path / "scratch"))
    racers = [subprocess.Popen(["bash", "-c", text]) for _ in range(4)]
    assert [racer.wait(60) for racer in racers] == [status] * 4
    assert (tmp_path / "runs").read_text() == "ran\n"
