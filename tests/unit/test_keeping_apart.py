"""What the compiler plans so that jobs stay apart, keys are sent, and answers are checked."""

from dataclasses import replace

import pytest

from launcher.plan_file import dumps, loads
from launcher.runtime.port_locks import Locks
from tests.support.recipes import SGLANG, argv, changed, env, plan_of, said, site, topologies

ROUTED = changed(SGLANG, frontend={"type": "sglang-router"}, benchmark={"type": "custom", "command": "true"})
EXTERNAL = changed(SGLANG, services=[{"name": "etcd", "type": "etcd", "external": "http://etcd:2379"}])


def to_launch(recipe, **options):
    (topology,) = topologies(recipe, **options)
    return topology.plan_to_launch()


def keyed(recipe, router=None, prefill=None, decode=None):
    roles = {"prefill": {"args": {"api-key": prefill}}, "decode": {"args": {"api-key": decode}}}
    return changed(recipe, frontend={"args": {"api-key": router} if router else {}}, roles=roles)


def test_a_launch_can_move_its_ports():
    plan = to_launch(ROUTED)
    assert plan.settled(has_moved=True).port_window and not plan.port_window
    assert plan.settled() == plan_of(ROUTED)
    assert loads(dumps(plan)) == plan


@pytest.mark.parametrize(
    "benchmark",
    [{"command": "curl localhost:8000/v1/models"}, {"command": "bench --port 8000"}, {"env": {"PORT": "8000"}}],
)
def test_ports_that_the_recipe_spells_out_do_not_move(benchmark):
    assert to_launch(changed(ROUTED, benchmark=benchmark)).moved_ports == ()


def test_a_job_with_its_nodes_to_itself_and_a_plan_that_a_program_changed_keep_their_ports():
    assert to_launch(ROUTED, at=site(use_exclusive_sbatch_directive=True)).moved_ports == ()
    (topology,) = topologies(ROUTED)
    assert replace(topology, plan=replace(topology.plan, name="mine")).plan_to_launch().moved_ports == ()


def test_a_port_has_one_holder_until_it_lets_go():
    # No job holds ports as low as these.
    first, second = Locks(), Locks()
    assert first.take([1, 2], ()) == [] and second.take([2, 3], ()) == [2]
    first.release()
    assert second.take([1, 2], ()) == []
    second.release()


@pytest.mark.parametrize("recipe", [EXTERNAL, changed(SGLANG, environment={"ETCD_ENDPOINTS": "http://etcd:2379"})])
def test_a_job_that_shares_its_discovery_has_its_own_namespace(recipe):
    plan = plan_of(recipe)
    names = {env(plan, name)["DYN_NAMESPACE"] for name in ("prefill-0", "decode-0", "frontend-0")}
    assert names == {env(plan, name)["PDCTL_NAMESPACE"] for name in ("canary", "watchdog")} == {"pdctl_<run_id>"}


def test_a_fixed_namespace_on_a_shared_etcd_is_warned_of():
    fixed = {"environment": {"DYN_NAMESPACE": "mine"}}
    assert [d.code for d in said(changed(EXTERNAL, fixed), "warning")] == ["shared-namespace"]
    assert not said(changed(SGLANG, fixed), "warning")


def test_every_step_that_sends_requests_gets_the_key():
    plan = plan_of(keyed(ROUTED, "same-key-123", "same-key-123", "same-key-123"))
    steps = [p for p in plan.steps if p.stage == "workload" and p.role not in ("owners", "vacate", "ports", "keeper")]
    assert {"canary", "watchdog", "benchmark", "last-look"} <= {step.name for step in steps}
    assert {step.env["PDCTL_API_KEY"].kind for step in steps} == {"secret"}


@pytest.mark.parametrize(
    ("recipe", "severity", "words"),
    [
        (keyed(SGLANG, router="k"), "error", "Dynamo's frontend has no"),
        (keyed(SGLANG, decode="k"), "warning", "protects nothing"),
        (keyed(ROUTED, "one", "one", "two"), "error", "differs from"),
        (keyed(ROUTED, "cl\u00e9"), "error", "cannot be sent"),
    ],
)
def test_a_key_that_cannot_work(recipe, severity, words):
    assert [words in d.message for d in said(recipe, severity) if d.code == "api-key"] == [True]


def test_a_prompt_needs_its_answer_and_real_weights():
    asked = {"prompt": "2+2=", "answer_contains": "4"}
    assert "--answer-contains=4" in argv(plan_of(changed(SGLANG, health_check=asked)), "canary")
    assert "--check-answers" not in argv(plan_of(changed(SGLANG, health_check=asked), rehearse=True), "canary")
    assert [d.code for d in said(changed(SGLANG, health_check={"prompt": "2+2="}))] == ["bad-value"]
    dummy = changed(SGLANG, health_check=asked, roles={"decode": {"args": {"load-format": "dummy"}}})
    assert "no-effect" in [d.code for d in said(dummy, "warning")]


@pytest.mark.parametrize(
    ("change", "asks"),
    [
        ({}, True),
        ({"services": [{"name": "etcd", "type": "etcd", "options": {"auth": False}}]}, False),
        ({"services": [{"name": "etcd", "type": "etcd", "external": "other:2379"}]}, False),
        ({"roles": {"decode": {"env": {"NIXL_ETCD_ENDPOINTS": "{infra_ip}:2379"}}}}, False),
    ],
)
def test_etcd_asks_for_a_password_if_it_is_the_jobs_and_all_its_clients_can_give_one(change, asks):
    assert ("ETCD_AUTH_PASSWORD" in plan_of(changed(SGLANG, change)).env) == asks
