"""What is planned for a job that can outlive a node, where an update then puts workers, and how a loss is read."""

import json
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.compiler.build import RunningPlan
from launcher.jobs.addresses import addresses_of
from launcher.jobs.history import History
from launcher.jobs.status import Scheduled, status_of
from launcher.measure.point import read_point
from launcher.programs.bench.earlier_points import EarlierPoints
from launcher.programs.bench.folder import ResultsFolder
from launcher.runtime.binding import Binding, swapping
from launcher.runtime.live.absence import absent_steps, indispensable
from launcher.runtime.live.changes import changes
from launcher.runtime.rundir import RunDir
from launcher.runtime.survey.seating import seat
from launcher.step_io import INTERRUPTED_AT
from tests.support.losses import SURVIVOR, WITH_SPARE
from tests.support.recipes import BARE, MOCKER, SGLANG, SHORT_BENCHMARK, changed, plan_of, process, said, topologies

SPARE = {"resources": {"spare_nodes": 1}}


@pytest.mark.parametrize(
    ("recipe", "mode", "outlives"),
    [
        (MOCKER, {}, True),
        (changed(MOCKER, benchmark=SHORT_BENCHMARK), {}, False),
        (changed(MOCKER, benchmark=SHORT_BENCHMARK), {"keep_seconds": 60}, True),
        (changed(MOCKER, SPARE, benchmark=SHORT_BENCHMARK), {}, True),
        (WITH_SPARE, {"local": True}, False),
    ],
)
def test_slurm_is_told_to_keep_only_a_job_that_has_a_use_for_the_rest_of_its_nodes(recipe, mode, outlives):
    plan = plan_of(recipe, **mode)
    assert ("--no-kill" in plan.job.components[0].options) == outlives == bool(plan.recovery)


def test_a_spare_is_a_node_more_that_runs_no_worker_and_is_surveyed_like_theirs():
    without, plan = plan_of(SGLANG), plan_of(changed(SGLANG, SPARE))
    assert (plan.nodes, plan.workers, plan.spares, plan.recovery.fixed) == (3, without.workers, (2,), (0,))
    assert plan.node_needs[2].gpus == plan.node_needs[1].gpus and plan.node_needs[2].container
    assert not [step.name for step in plan.steps if step.serves and 2 in step.nodes]


def test_spares_that_cannot_help_are_named():
    assert [d.code for d in said(changed(BARE, SPARE))] == ["placement"]
    assert [d.code for d in said(changed(SGLANG, resources={"spare_nodes": 1, "het_jobs": True}))] == ["placement"]
    alone = changed(MOCKER, SPARE, roles={"prefill": None, "decode": None, "agg": {"workers": 1, "gpus": 4}})
    assert ["no worker could move" in d.message for d in said(alone, "warning") if d.code == "idle-nodes"] == [True]


def test_a_worker_needs_all_of_its_nodes_and_a_role_one_worker():
    decode = {"workers": 2, "gpus": 8, "critical": False, "args": {"tp-size": 8}}
    plan = plan_of(changed(SGLANG, roles={"decode": decode}))
    assert {name for name in absent_steps(plan, [2]) if process(plan, name).worker} == {"decode-0", "decode-0.1"}
    assert indispensable(plan, absent_steps(plan, [2])) is None
    assert indispensable(plan, absent_steps(plan, [2, 3])).role == "decode"
    assert indispensable(plan, absent_steps(plan, [0])).name == "etcd"


def test_a_step_over_all_nodes_loses_one_and_a_host_that_lives_is_still_torn_down():
    plan = plan_of(WITH_SPARE)
    binding = Binding(tuple("abcde")).without("c", is_dead=False).in_order(swapping(5, 2, 4))
    assert (binding.hosts, binding.lost_nodes) == (tuple("abedc"), {4})
    assert binding.narrowed(process(plan, "sentinel-0")).nodes == (0, 1, 2, 3)
    on_it = process(plan, "decode-0").on([4])
    assert binding.narrowed(on_it) is None and binding.narrowed(on_it.on([4], when="teardown"))


def test_the_supervisors_host_takes_what_cannot_move():
    plan = plan_of(changed(MOCKER, frontend={"placement": {"node": "first_decode"}}, resources={"spare_nodes": 1}))
    surveys = [{"node": name, "gpus": []} for name in "abc"]
    assert seat(plan, surveys, "c")[plan.recovery.fixed[0]] == 2


@given(st.integers(2, 5), st.integers(1, 6), st.sampled_from([1, 2, 4, 8]), st.sampled_from([1, 2, 4]), st.data())
def test_an_update_starts_nothing_on_a_lost_node_and_leaves_survivors_alone(before, after, size, prefill, data):
    def recipe(workers):
        return changed(SURVIVOR, roles={"prefill": {"gpus": prefill}, "decode": {"workers": workers, "gpus": size}})

    first = plan_of(recipe(before))
    lost = {data.draw(st.integers(1, first.nodes - 1)): "dead"}
    gone = absent_steps(first, lost)
    (topology,) = topologies(recipe(after), earlier=RunningPlan(first, lost=lost))
    if topology.status != "ok":
        assert {d.code for d in topology.diagnostics if d.severity == "error"} == {"more-nodes"}
        assert indispensable(first, gone) or plan_of(recipe(after)).nodes > first.nodes
        return
    second = topology.plan
    gpus = [(slot.node, gpu) for worker in second.workers for slot in worker.slots for gpu in slot.gpus]
    assert len(gpus) == len(set(gpus)) == prefill + after * size and second.url == first.url
    found = changes(first, {step.name for step in first.steps} - gone, second, lost=lost)
    assert not [name for name in found.start if lost.keys() & process(second, name).nodes]
    survivors = {worker.name for worker in first.workers if worker.role == "decode"} - gone
    assert len(survivors.intersection(found.keep)) == min(len(survivors), after)


def events(*more):
    start = [
        {"event": "job_started", "nodes": ["a", "b", "c"], "host": "a"},
        {"event": "time_limit", "ends_at": time.time() + 600},
        *({"event": "started", "process": f"agg-{n}", "role": "agg", "node": "ab"[n]} for n in (0, 1)),
        {"event": "serving", "url": "http://a:1"},
    ]
    return History().extend({"time": 1, **event} for event in (*start, *more))


def loss(spare):
    lost = {"event": "node_lost", "node": "b", "spare": spare, "processes": ["agg-1"], "message": "b died"}
    yield lost | {"nodes": ["a", "c", "b"] if spare else ["a", "b", "c"], "heals": bool(spare)}
    yield {"event": "worker_lost", "worker": "agg-1", "process": "agg-1", "returns": bool(spare)}
    yield {"event": "stopped", "process": "agg-1", "status": 0}


def status(history, tmp_path, state="RUNNING"):
    return status_of(RunDir(tmp_path, "1"), {}, history, Scheduled(state, is_over=state != "RUNNING"))


def test_a_status_says_what_is_lost_and_whether_it_comes_back(tmp_path):
    assert status(events(), tmp_path).whole and 500 < status(events(), tmp_path).seconds_left <= 600
    for spare, detail in ((None, "agg-1 is down (b lost)"), ("c", "agg-1 is coming back (b lost)")):
        found = status(history := events(*loss(spare)), tmp_path)
        assert (found.state, found.whole, found.lost_nodes, found.detail) == ("ready", False, ("b",), detail)
        assert (history.is_mending, history.lost_nodes) == (bool(spare), {2 if spare else 1: "b"})
    healed = events(*loss("c"), {"event": "worker_back", "worker": "agg-1"}, {"event": "healed"})
    assert status(healed, tmp_path).whole
    assert status(events(), tmp_path, "NODE_FAIL").cause["nodes"] == ["a"]


def test_no_trainer_is_given_a_worker_that_is_down(tmp_path):
    workers = [{"name": f"agg-{n}", "url": f"http://{host}:2", "gpus": 4} for n, host in enumerate("ab")]
    flags = ["--rollout-external-engine-addrs", "a:2", "b:2", "--rollout-num-gpus", "8"]
    stored = {"router": None, "workers": workers, "variables": {"PDCTL_ENGINE_ADDRS": "a:2 b:2"}}
    (tmp_path / "endpoints.json").write_text(json.dumps(stored | {"trainers": {"miles": {"flags": flags}}}))
    history = events(*loss(None))
    job = SimpleNamespace(id="1", run=RunDir(tmp_path, "1"), history=lambda: history)
    job.status = lambda: status(history, tmp_path)
    found = addresses_of(job)
    assert found["variables"] == {"PDCTL_ENGINE_ADDRS": "a:2"}
    assert found["trainers"]["miles"]["flags"] == ["--rollout-external-engine-addrs", "a:2", "--rollout-num-gpus", "4"]


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_client_that_starts_again_keeps_its_sound_points_and_sets_the_spoilt_one_aside(
    tmp_path, monkeypatch, has_ended
):
    (tmp_path / "bench").mkdir()
    for level in (1, 2)[: 1 + has_ended]:
        result = {"max_concurrency": level, "ended_at": 10 * level, "output_throughput": 1, "total_token_throughput": 2}
        (tmp_path / f"bench/results_concurrency_{level}_.json").write_text(json.dumps(result | {"failed": level - 1}))
    monkeypatch.setenv(INTERRUPTED_AT, "15")
    earlier = EarlierPoints(ResultsFolder(tmp_path), "bench")
    assert earlier.next_if_at(1)["ended_at"] == 10 and earlier.next_if_at(2) is None
    earlier.record_interrupted("bench", "results_concurrency_2_.json", {"max_concurrency": 2})
    aside, sound = map(read_point, sorted(tmp_path.glob("bench/*")))
    assert (aside.concurrency, aside.is_measured_again, aside.counts, aside.reason) == (2, True, False, None)
    assert (sound.concurrency, sound.counts) == (1, True)
