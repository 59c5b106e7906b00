"""A decode worker that never forgets a prefill worker's ports restarts with it: after a crash, a loss or an update."""

import signal
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from launcher.compiler.build import RunningPlan
from launcher.runtime.diagnose import Failure
from launcher.runtime.live.changes import changes
from launcher.runtime.live.repairs import repairs_for
from tests.support.command import Run, eventually
from tests.support.recipes import SGLANG, argv, changed, plan_of, process
from tests.unit.test_supervisor import supervising_one

REMEMBERS = {"environment": {"SGLANG_DISAGGREGATION_HEARTBEAT_MAX_FAILURE": "100000"}}
RESTARTED = changed(SGLANG, roles={"prefill": {"restart": {"backoff_seconds": 0}}})


def test_decode_may_leave_the_router_meanwhile_and_is_probed_before_it_counts_as_back():
    plan = plan_of(changed(RESTARTED, REMEMBERS))
    assert "--optional=decode" in argv(plan, "watchdog") and process(plan, "decode-0").restart.probes
    assert "--optional=decode" not in argv(plan_of(RESTARTED), "watchdog")


@pytest.mark.parametrize(("more", "restarted"), [(REMEMBERS, ["decode-0", "prefill-0"]), ({}, ["prefill-0"])])
def test_a_crash_of_prefill_restarts_it_and_its_own_crash_still_ends_the_job(tmp_path, more, restarted):
    planned = plan_of(changed(RESTARTED, more))
    idle = {"argv": ("sleep", "999"), "env": {}, "shell": (), "container": None, "after": (), "node": 0}
    steps = [
        replace(step, **idle, log=step.name, restart=step.restart and replace(step.restart, probes=()))
        for step in planned.steps
        if step.worker
    ]
    run = Run(tmp_path)
    with supervising_one(tmp_path, steps[0], lambda: time.sleep(0.01)) as (supervisor, plan):
        supervisor.deploy(replace(plan, steps=steps, ready_after=("prefill-0", "decode-0")), steps)
        first = {name: child.handle for name, child in supervisor.children.items()}
        first["prefill-0"].send_signal(signal.SIGKILL)
        eventually(lambda: supervisor.tick() or len(run.events("worker_back")) == len(restarted))
        assert sorted(name for name, handle in first.items() if handle.poll() is not None) == restarted
        assert [
            (event["worker"], event["returns"])
            for event in sorted(run.events("worker_lost"), key=lambda event: event["worker"])
        ] == [(name, True) for name in restarted]

        supervisor.children["decode-0"].handle.send_signal(signal.SIGKILL)
        with pytest.raises(Failure) as failure:
            eventually(supervisor.tick)
    assert failure.value.cause.message == "decode-0 was killed by signal 9"


@pytest.mark.parametrize(("lost", "restarted"), [(1, {"prefill-0", "decode-0"}), (0, {"prefill-0"})])
def test_after_a_lost_node_it_restarts_only_if_prefill_keeps_its_address(lost, restarted):
    plan = plan_of(changed(SGLANG, REMEMBERS, roles={"prefill": {"gpus": 8, "args": {"tp-size": 8}}}))
    children = {
        step.name: SimpleNamespace(name=step.name, process=step, gone=False, hosts=(f"n{step.node}",))
        for step in plan.steps
        if step.worker
    }
    supervisor = SimpleNamespace(children=children, absent=set(), rebound=list, as_it_can_wait=lambda step: step)
    assert {step.worker for step in repairs_for(plan, supervisor, [f"n{lost}"], {lost}, None).again} == restarted


@pytest.mark.parametrize(("more", "started"), [(REMEMBERS, ("decode-0",)), ({}, ())])
def test_it_restarts_when_a_prefill_worker_is_removed_whose_address_another_may_get(more, started):
    two = plan_of(changed(SGLANG, more, roles={"prefill": {"workers": 2}}))
    one = plan_of(changed(SGLANG, more), earlier=RunningPlan(two))
    assert changes(two, {step.name for step in two.steps}, one).start == started
    again = plan_of(changed(SGLANG, more, roles={"prefill": {"workers": 2}}), earlier=RunningPlan(one))
    assert changes(one, {step.name for step in one.steps}, again).start == ("prefill-1",)
