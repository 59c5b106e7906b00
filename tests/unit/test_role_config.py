"""The compiler and the checks read a role's flags in one way, however they are spelt."""

import pytest

from tests.support.recipes import SGLANG, changed, flag, plan_of, said, site


def with_decode(args, gpus, **more):
    recipe = changed(SGLANG, roles={"decode": None}, **more)
    return changed(recipe, roles={"decode": {"workers": 1, "gpus": gpus, "args": args}})


def test_vllms_short_names_give_the_plan_of_the_long_ones():
    def plan(args):
        return plan_of(with_decode(args, 8, engine="vllm"))

    short = plan({"dp": 4, "tp": 2})

    assert flag(short, "decode-0.1", "--data-parallel-start-rank") == "2"
    assert short == plan({"data-parallel-size": 4, "tensor-parallel-size": 2})


@pytest.mark.parametrize("spelling", ["data-parallel-size", "data-parallel", "dp_size", "dp"])
def test_each_of_sglangs_data_parallel_ranks_has_its_own_event_port(spelling):
    role = {"workers": 2, "gpus": 4, "kv_events": True, "args": {spelling: 4}}
    plan = plan_of(
        changed(SGLANG, resources={"gpu_type": "h100", "gpus_per_node": 8}, roles=None) | {"roles": {"agg": role}}
    )

    events = [port for port in plan.ports if port.use == "KV events"]

    assert [(port.node, port.number, port.count) for port in events] == [(0, 5200, 4), (0, 5204, 4)]
    assert '"tcp://*:5204"' in flag(plan, "agg-1", "--kv-events-config")


def test_the_checks_take_the_size_of_a_rack_from_the_cluster_file():
    recipe = with_decode({"tp-size": 44}, 44, environment={"MC_FORCE_MNNVL": "1"}, sbatch_directives={"segment": "12"})

    assert said(recipe) == []
    assert {d.code for d in said(recipe, at=site(rack_nodes=9))} == {"segment", "nvlink-domain"}
