"""From a Recipe to a Plan: placement, ports, commands and the sbatch script."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher import __version__
from launcher.pipeline import plan_all
from launcher.plan_file import dumps, loads
from launcher.recipe.cluster import load_site
from launcher.schedulers.script import choose_python, render_script
from tests.support.recipes import (
    MASTER,
    MOCKER,
    REPO,
    SGLANG,
    STORE,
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


def role(workers, gpus, **more):
    return {"workers": workers, "gpus": gpus, "args": {"tp-size": gpus}, **more}


def slots(plan):
    return {worker.name: [(slot.node, slot.gpus) for slot in worker.slots] for worker in plan.workers}


def test_small_workers_share_a_node_and_a_large_one_spans_two():
    plan = plan_of(changed(SGLANG, roles={"prefill": role(3, 2, kv_events=True), "decode": role(1, 8)}))
    assert slots(plan) == {
        "prefill-0": [(0, (0, 1))],
        "prefill-1": [(0, (2, 3))],
        "prefill-2": [(1, (0, 1))],
        "decode-0": [(2, (0, 1, 2, 3)), (3, (0, 1, 2, 3))],
    }
    assert env(plan, "prefill-1")["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert "CUDA_VISIBLE_DEVICES" not in env(plan, "decode-0")
    assert [flag(plan, f"prefill-{n}", "--disaggregation-bootstrap-port") for n in range(3)] == ["7200", "7201", "7200"]
    assert json.loads(flag(plan, "prefill-1", "--kv-events-config"))["endpoint"] == "tcp://*:5201"
    ranks = [
        [flag(plan, name, f) for f in ("--dist-init-addr", "--nnodes", "--node-rank")]
        for name in ("decode-0", "decode-0.1")
    ]
    assert ranks == [["<node2.ip>:8300", "2", "0"], ["<node2.ip>:8300", "2", "1"]]


def test_colocated_decode_takes_what_prefill_leaves():
    plan = plan_of(changed(SGLANG, roles={"prefill": role(1, 2), "decode": role(1, 2, nodes="colocate")}))
    assert slots(plan) == {"prefill-0": [(0, (0, 1))], "decode-0": [(0, (2, 3))]}


def test_workers_that_do_not_fit_are_refused_with_the_count_that_would_do():
    (error,) = said(changed(SGLANG, roles={"prefill": role(3, 4, nodes=2)}))
    assert error.fix.startswith("raise roles.prefill.nodes to 3")


@st.composite
def layouts(draw):
    def one(name):
        gpus = draw(st.sampled_from([1, 2, 4, 8, 16]))
        nodes = draw(st.none() | st.integers(1, 12) | st.just("colocate" if name == "decode" else None))
        args = {"tp-size": gpus, "dp-size": draw(st.sampled_from([1, gpus])), "enable-dp-attention": True}
        if draw(st.integers(0, 5)) == 0:
            args["disaggregation-bootstrap-port"] = draw(st.sampled_from([7201, 7500, 8000, 31000]))
        return {
            "workers": draw(st.integers(1, 5)),
            "gpus": gpus,
            "nodes": nodes,
            "args": args,
            "kv_events": draw(st.booleans()),
        }

    return changed(
        SGLANG,
        resources={"gpus_per_node": draw(st.sampled_from([4, 8])), "spread_workers": draw(st.booleans())},
        frontend={
            "enable_multiple_frontends": draw(st.booleans()),
            "placement": {"node": draw(st.sampled_from(["head", "dedicated"]))},
        },
        roles={name: one(name) for name in ("prefill", "decode")},
        services=[MASTER, STORE | {"count": draw(st.integers(1, 3)), "placement": {"node": "all"}}],
    )


@given(layouts(), st.booleans())
def test_no_accepted_plan_gives_a_gpu_or_a_port_to_two_processes(recipe, local):
    (topology,) = topologies(changed(recipe, model={"container": "none"}), local=local)
    if topology.status != "ok":
        assert {d.code for d in topology.diagnostics if d.severity == "error"} <= {"workers-do-not-fit", "port-clash"}
        return
    plan = topology.plan
    gpus = Counter((p.node, gpu) for p in plan.steps for gpu in p.gpus)
    assert set(gpus.values()) == {1}
    assert all(node < plan.nodes and gpu < plan.gpus_per_node for node, gpu in gpus)
    assert len(gpus) == sum(r["workers"] * r["gpus"] for r in recipe["roles"].values())
    # From the commands themselves, not from the compiler's own list.
    used = Counter()
    # The link test's agents have their workers' variables, and listen on none of those ports.
    for p in (p for p in plan.steps if p.role != "link-agent"):
        words = argv(plan, p.name)
        own = [words[n + 1] for n, word in enumerate(words) if word.endswith(("-port", "--port")) and "=" not in word]
        if "--disaggregation-bootstrap-port" in words and (p.role == "decode" or p.name != p.worker):
            own.pop()  # Only the first node of a prefill worker listens there.
        own += [word.partition("=")[2] for word in words if "port=" in word] + [
            env(plan, p.name).get("DYN_SYSTEM_PORT")
        ]
        used.update((0 if local else p.node, port) for port in own if port not in (None, "0"))
    used.update((0 if local else c.node, ("claim", c.number + n)) for c in plan.ports for n in range(c.count))
    assert set(used.values()) == {1}
    assert loads(dumps(plan)) == plan


@given(layouts(), st.sampled_from(["vllm", "trtllm"]), st.booleans())
def test_nor_does_a_plan_of_the_other_engines(recipe, engine, replicas):
    size = (
        "tensor_parallel_size" if engine == "trtllm" else "data-parallel-size" if replicas else "tensor-parallel-size"
    )
    needed = {"cache_transceiver_config": {"backend": "DEFAULT"}} if engine == "trtllm" else {}
    roles = {
        name: role | {"args": {size: role["gpus"]} | needed, "kv_events": False}
        for name, role in recipe["roles"].items()
    }
    (topology,) = topologies(recipe | {"engine": engine, "roles": roles})
    if topology.status != "ok":
        assert {d.code for d in topology.diagnostics if d.severity == "error"} == {"workers-do-not-fit"}
        return
    plan = topology.plan
    gpus = Counter((node, gpu) for p in plan.steps for node in (p.node, *p.more_nodes) for gpu in p.gpus)
    assert set(gpus.values()) == {1}
    assert len(gpus) == sum(role["workers"] * role["gpus"] for role in roles.values())
    ports = Counter((claim.node, claim.number + n) for claim in plan.ports for n in range(claim.count))
    assert set(ports.values()) == {1}


def test_a_pinned_port_moves_ours_aside_and_clashes_with_itself():
    pinned = {"args": {"disaggregation-bootstrap-port": 7500}}
    plan = plan_of(changed(SGLANG, roles={"prefill": pinned}))
    assert flag(plan, "prefill-0", "--disaggregation-bootstrap-port") == "7500"
    assert env(plan, "prefill-0")["DYN_SYSTEM_PORT"] == "7501"
    (error,) = said(changed(changed(SGLANG, roles={"prefill": role(2, 2)}), roles={"prefill": pinned}))
    assert "prefill-1 and prefill-0 both need port 7500" in error.message


def test_flags_pass_through():
    args = {
        "trust_remote_code": True,
        "disable-radix-cache": False,
        "cuda-graph-bs": [1, 2],
        "json-model-override-args": {"a": True},
    }
    words = argv(plan_of(changed(SGLANG, roles={"decode": {"args": args}})), "decode-0")
    assert words[-8:] == [
        "--cuda-graph-bs",
        "1",
        "2",
        "--json-model-override-args",
        '{"a":true}',
        "--tp-size",
        "4",
        "--trust-remote-code",
    ]


def test_variables_keep_their_braces_and_the_masters_address_wins():
    own = {"J": '{"a": "{node}"} {rollout_id} $HOME', "BOTH": "role", "MOONCAKE_MASTER": "elsewhere"}
    recipe = changed(SGLANG, roles={"decode": {"env": own}}, environment={"BOTH": "top"}, services=[MASTER])
    got = env(plan_of(recipe), "decode-0")
    assert (got["J"], got["BOTH"]) == ('{"a": "<node1.host>"} {rollout_id} $HOME', "top")
    assert got["MOONCAKE_MASTER"] == "<node0.ip>:8700"


@pytest.mark.parametrize(
    ("dynamo", "wanted"), [({}, False), ({"request_plane": "nats"}, True), ({"event_plane": "nats"}, True)]
)
def test_nats_runs_when_a_plane_needs_it(dynamo, wanted):
    plan = plan_of(changed(SGLANG, dynamo=dynamo))
    assert ("nats" in process(plan, "decode-0").after) == ("NATS_SERVER" in env(plan, "decode-0")) == wanted


def test_stores_are_ready_only_at_the_planned_capacity():
    plan = plan_of(changed(MOCKER, services=[MASTER, STORE | {"count": 2, "placement": {"node": "workers"}}]))
    stores = [p for p in plan.steps if p.role == "mooncake-store"]
    assert [(p.node, flag(plan, p.name, "--port")) for p in stores] == [
        (0, "8800"),
        (0, "8801"),
        (1, "8800"),
        (1, "8801"),
    ]
    assert {p.probes[-1].value for p in stores} == {4 * 64 << 20}
    assert {p.name for p in stores} <= set(process(plan, "prefill-0").after)


def test_a_rehearsal_keeps_the_topology_and_needs_no_image():
    recipe = changed(
        SGLANG,
        roles={"decode": role(1, 8)},
        services=[MASTER, changed(STORE, env={"MOONCAKE_GLOBAL_SEGMENT_SIZE": "600gb"})],
    )
    real, rehearsal = plan_of(recipe), plan_of(recipe, rehearse=True)
    assert rehearsal.workers == real.workers
    assert not any(p.container for p in rehearsal.steps)
    assert "dynamo.mocker" in argv(rehearsal, "decode-0")
    assert env(rehearsal, "store")["MOONCAKE_GLOBAL_SEGMENT_SIZE"] == str(64 << 20)
    assert "--rehearsal" in argv(rehearsal, "benchmark")


def test_the_exact_script():
    recipe = changed(
        SGLANG, name='a "b"', slurm={"time_limit": "4:00:00"}, sbatch_directives={"segment": "1", "exclusive": ""}
    )
    assert (
        render_script(plan_of(recipe, at=site(default_account="acc")))
        == f"""\
#!/bin/bash
# Written by pdctl {__version__}. What the job does is in plan.json, beside this script.
#SBATCH --job-name="a \\"b\\""
#SBATCH --output=/work/outputs/%j/logs/sweep_%j.log
#SBATCH --open-mode=append
#SBATCH --no-requeue
#SBATCH --nodes=2
#SBATCH --ntasks=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --no-kill
#SBATCH --account=acc
#SBATCH --time=4:00:00
#SBATCH --segment=1
#SBATCH --exclusive

run=/work/outputs/"$SLURM_JOB_ID"
{choose_python("python3")}
# With exec, Slurm's signals reach the supervisor, and its exit status is the job's.
exec "$python" "$run/runtime.pyz" supervise "$run" "$SLURM_JOB_ID"
"""
    )


def test_a_plan_from_a_newer_release_is_refused():
    with pytest.raises(ValueError, match="newer pdctl"):
        loads('{"version": 3, "plan": {}}')


@pytest.mark.parametrize("hardware", ["gb200", "gb300"])
def test_the_shipped_recipes_pass_with_the_shipped_cluster_files(hardware):
    at = load_site(str(REPO / f"slurm/{hardware}.yaml"))
    planned = list(plan_all([str(REPO / "recipes")], at, guess_local=False))
    assert len(planned) >= 5
    said = [d for topology in planned for d in topology.diagnostics if d.severity != "note"]
    # The fork's flag is a warning until its parser is recorded.
    assert [
        str(d) for d in said if (d.severity, d.excerpt.split(":")[0].strip()) != ("warning", "rl-on-policy-target")
    ] == []


def test_the_dry_run_shows_workers_at_a_glance_and_writes_nothing(pdctl):
    recipe = REPO / "recipes/gb200/minimax-m3.1-flash.yaml"
    glance = pdctl("dry-run", "-f", f"{recipe}:override_2p1d_dep4_dep8").out
    assert "2 prefill x 4 GPUs + 1 decode x 8 GPUs, on 4 nodes" in glance
    assert "3  decode-0 (2/2)  0-3" in glance
    assert "--tp-size" not in glance
    everything = pdctl("dry-run", "-f", recipe, "-v").out
    assert all(text in everything for text in ("--tp-size 16", "export DYN_TOKENIZER=fastokens", "#SBATCH --nodes=7"))
    assert list(pdctl.cwd.iterdir()) == []


@pytest.mark.parametrize("name", ["canary", "decode-0", "sentinel-0"])
def test_a_service_cannot_take_another_processs_name(name):
    (error,) = said(changed(SGLANG, services=[{"name": name, "command": ["true"]}]))
    assert error.fix == "rename it"
