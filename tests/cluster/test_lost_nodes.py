"""Jobs that lose a node, on the lab with mockers."""

import shutil

from tests.support import sysfs
from tests.support.command import BIN, eventually
from tests.support.lab import fake_image
from tests.support.losses import SURVIVOR, WITH_SPARE, Traffic, node_of, starts_on
from tests.support.recipes import MASTER, SGLANG, SHORT_BENCHMARK, STORE, changed
from tests.support.stand_in_nodes import engine_image, give_sysfs, given

WITH_ONE_SPARE = {"frontend": {"placement": {"node": "dedicated"}}, "resources": {"spare_nodes": 1}}


def serving(login, recipe):
    (run,) = login.launch(recipe, "--serve-only")
    run.await_event("serving")
    return run


def ready(login, run):
    return login("wait", run.id, "--ready", "--json").objects[0]


def workers(login, run):
    found = login("endpoints", run.id, "--json").objects[0]
    return {worker["name"]: (worker["state"], worker["node"]) for worker in found["workers"]}


def step_of(lab, run, name):
    rows = map(str.split, lab.slurm("squeue", "-hs", "-j", run.id, "-o", "%j %i").splitlines())
    return next(step for own, step in rows if own == name)


def end(login, lab, run):
    login("cancel", run.id)
    run.await_event("ended")
    lab.revive()
    assert lab.final_state(run) == "CANCELLED"
    run.assert_nothing_left()


def test_a_job_goes_on_without_a_node_and_an_update_moves_its_worker_or_drops_it(login, lab):
    roles = {"prefill": {"gpus": 2}, "decode": {"restart": {"policy": "always"}}}
    run = serving(login, changed(SURVIVOR, roles=roles, benchmark=SHORT_BENCHMARK))
    dead, prefill, other = node_of(run, "decode-0"), run.pid("prefill-0"), run.pid("decode-1")
    with Traffic(login, run) as traffic:
        lab.kill(dead)
        lab.give_up(dead)
        lost = run.await_event("node_lost", node=dead, spare=None)
        traffic.await_answers(8)
        status = ready(login, run)
        assert (status["state"], status["url"], status["whole"]) == ("ready", traffic.url, False)
        assert (status["down"], status["lost_nodes"]) == (["decode-0"], [dead])
        assert 0 < status["seconds_left"] <= 3600
        assert f"decode-0 is down ({dead} lost)" in login("top", run.id, "--once").out
        assert workers(login, run)["decode-0"] == ("down", dead)

        # There is no room for it, so it stays down, and the deployment stays up.
        changed_one = login.update(run, "roles.prefill.env.ONE=1")
        assert (changed_one["start"], changed_one["state"]) == (["prefill-0"], "ready")
        assert login.status(run)["down"] == ["decode-0"] and run.pid("prefill-0") != prefill
        (point,) = login("bench", run.id, "--json", status=None).objects
        assert not point["ranked"] and "decode-0 was lost" in point["incidents"][0]
        assert login.refusal("update", run.id, "--set", "roles.decode.critical=true")["code"] == "more-nodes"

        fewer = login.update(run, "roles.decode.workers=1")
        assert (fewer["stop"], fewer["start"], run.pid("decode-1")) == ([], [], other)
        assert ready(login, run)["whole"] and set(workers(login, run)) == {"prefill-0", "decode-1"}

        login.update(run, "roles.decode.workers=2", "roles.decode.gpus=2")
        assert {state for state, _ in workers(login, run).values()} == {"ready"} and len(workers(login, run)) == 3
        traffic.await_answers(8)
    assert starts_on(run, dead, lost["time"]) == []
    end(login, lab, run)


def test_a_spare_takes_over_from_a_node_that_hangs_and_the_next_loss_is_named(login, lab):
    image = fake_image(login.cwd / "one.sqsh", PATH=f"{BIN}:/usr/sbin:/usr/bin:/bin")
    run = serving(login, changed(WITH_SPARE, model={"container": image}))
    hung, kept = node_of(run, "prefill-0"), [run.pid(name) for name in ("decode-0", "decode-1", "frontend-0")]
    spare = run.events("surveyed")[0]["nodes"][-1]
    eventually(lambda: lab.unpacked()[spare, "one.sqsh"])
    with Traffic(login, run) as traffic:
        lab.freeze(hung)
        run.await_event("node_lost", node=hung, spare=spare)
        status = ready(login, run)
        assert run.events("healed") and (status["whole"], status["url"]) == (True, traffic.url)
        traffic.await_answers(8)
    assert workers(login, run)["prefill-0"] == ("ready", spare) and lab.unpacked()[spare, "one.sqsh"] == 1
    assert kept == [run.pid(name) for name in ("decode-0", "decode-1", "frontend-0")]

    # What the node still ran must not come back as a second prefill-0.
    lab.revive()
    steps = ("squeue", "-hs", "-j", run.id, "-o", "%j %N")
    eventually(lambda: f"prefill-0 {hung}" not in lab.slurm(*steps))
    assert login.status(run)["whole"]

    lab.kill(spare)
    lab.give_up(spare)
    cause = run.await_event("verdict")["cause"]
    assert (cause["kind"], cause["node"]) == ("node_lost", spare) and "no spare is left" in cause["message"]
    run.await_event("ended")
    lab.revive()
    run.assert_nothing_left()


def test_a_point_that_a_loss_disturbed_is_measured_again(login, lab):
    slow = {"osl": 200, "concurrencies": [1, 2, 3], "num_prompts_mult": 4, "num_warmup_mult": 0}
    recipe = changed(WITH_SPARE, benchmark=SHORT_BENCHMARK | slow, engine={"speedup_ratio": 1})
    (run,) = login.launch(recipe)
    run.await_event("progress", begins=3)
    lab.kill(dead := node_of(run, "decode-1"))
    lab.give_up(dead)
    assert run.await_event("ended")["state"] == "succeeded", run.story()
    rows = login("report", run.id, "--json").objects
    assert sorted(row["concurrency"] for row in rows if row["ranked"]) == [1, 2, 3]
    # The loss is dated from the node's last heartbeat, which may have been in the point before.
    (spoilt,) = (row for row in rows if not row["ranked"])
    assert spoilt["measured_again"] and spoilt["concurrency"] in (2, 3)
    assert {row["gpus"] for row in rows} == {12}
    assert [event["begins"] for event in run.events("progress") if "begins" in event].count(1) == 1
    baseline = shutil.copytree(run.path, login.cwd / "earlier" / run.id, symlinks=True)
    login("report", run.id, "--baseline", baseline, "--fail-if-worse", "3%")


def test_a_store_moves_to_the_spare(login, lab):
    store = STORE | {"nodes": 1}
    run = serving(login, changed(WITH_SPARE, roles={"decode": {"workers": 1}}, services=[MASTER, store]))
    name = next(event["process"] for event in run.events("started") if event["process"].startswith("store"))
    kept = [run.pid(name) for name in ("prefill-0", "decode-0")]
    # The master still lists its segment, which must not fail the check of the new one.
    lab.hang(dead := node_of(run, name))
    lab.give_up(dead)
    spare = run.await_event("node_lost", node=dead)["spare"]
    assert ready(login, run)["whole"] and node_of(run, name) == spare
    assert kept == [run.pid(name) for name in ("prefill-0", "decode-0")]
    end(login, lab, run)


def test_nginx_stops_sending_to_a_lost_router(login, lab):
    several = {"enable_multiple_frontends": True, "num_additional_frontends": 2, "nginx_container": "none"}
    run = serving(login, changed(WITH_SPARE, frontend=several))
    routers = {e["node"] for e in run.events("started") if e["role"] == "frontend"}
    dead = next(node for node in (node_of(run, "decode-0"), node_of(run, "prefill-0")) if node in routers)

    def is_listed():
        return f" 10.77.0.{int(dead[-2:])}:" in run.log("nginx.conf")

    with Traffic(login, run) as traffic:
        # A node that is only silent for a while gets its requests back.
        lab.freeze(dead)
        eventually(lambda: not is_listed())
        lab.revive()
        eventually(is_listed)
        assert run.events("node_lost") == []
        lab.hang(dead)
        lab.give_up(dead)
        run.await_event("healed")
        traffic.await_answers(12)
    assert ready(login, run)["url"] == traffic.url
    end(login, lab, run)


def test_a_job_fails_with_the_name_of_a_node_that_cannot_move(login, lab):
    run = serving(login, WITH_SPARE)
    head = run.events("job_started")[0]["host"]
    assert {node_of(run, name) for name in ("etcd", "frontend-0")} == {head}
    lab.kill(head)
    lab.give_up(head)
    cause = login("wait", run.id, "--json", status=1).objects[0]["cause"]
    assert (cause["kind"], cause["node"]) == ("node_lost", head)
    lab.revive()
    assert lab.final_state(run) != "COMPLETED"
    run.assert_nothing_left()


def test_no_spare_can_take_the_jobs_address(login, lab):
    run = serving(login, changed(WITH_SPARE, frontend={"placement": {"node": "first_decode"}}))
    lab.kill(dead := node_of(run, "frontend-0"))
    lab.give_up(dead)
    cause = run.await_event("ended")["cause"]
    assert (cause["kind"], cause["node"]) == ("node_lost", dead) and "cannot move" in cause["message"]


def test_a_job_whose_supervisor_is_lost_before_its_survey_has_ended_gives_its_nodes_back(login, lab):
    login.write("srtslurm.yaml", {"default_bash_preamble": "sleep 600"})
    (run,) = login.launch(WITH_SPARE, "--serve-only")
    head = run.await_event("job_started")["host"]
    eventually(lambda: "deputy-0" in lab.slurm("squeue", "-hs", "-j", run.id, "-o", "%j"))
    run.await_event("started", process="survey-0")
    lab.kill(head)
    lab.give_up(head)
    assert run.await_event("ended")["cause"]["node"] == head and not run.events("surveyed")
    assert lab.final_state(run) == "CANCELLED"


def test_a_node_that_the_survey_blames_gives_its_place_to_a_spare(login, lab):
    rails = [sysfs.infiniband("mlx5_0"), sysfs.infiniband("mlx5_1")]
    dead = [rails[0], sysfs.infiniband("mlx5_1", up=False)]
    give_sysfs(login, lab, node01=rails, node02=dead, node03=rails, node04=rails)
    login.write("srtslurm.yaml", {"fabric": {}})
    recipe = changed(SGLANG, WITH_ONE_SPARE, model=engine_image(login), sbatch_directives={"nodelist": "node[01-04]"})
    (run,) = login.launch(recipe)
    assert given(run, "node04_prefill_*.out")["env"]["SGLANG_HOST_IP"] == "10.77.0.4"
    (lost,) = run.events("node_lost")
    assert (lost["node"], lost["spare"]) == ("node02", "node04") and "mlx5_1" in lost["message"]
    assert starts_on(run, "node02", lost["time"]) == [] and lab.queue() == [run.id]


def test_a_node_that_is_dead_before_slurm_knows_gives_its_place_to_a_spare(login, lab):
    image = fake_image(login.cwd / "one.sqsh", PATH=f"{BIN}:/usr/sbin:/usr/bin:/bin")
    lab.kill("node02")
    recipe = changed(WITH_SPARE, model={"container": image}, sbatch_directives={"nodelist": "node[01-05]"})
    run = serving(login, recipe)
    assert [(lost["node"], lost["spare"]) for lost in run.events("node_lost")] == [("node02", "node05")]
    assert ready(login, run)["whole"] and node_of(run, "prefill-0") == "node05"
    end(login, lab, run)


def test_a_worker_that_loses_a_gpu_moves_within_its_nvlink_domain(login, lab):
    (tools := login.cwd / "tools").mkdir()
    (tools / "nvidia-smi").write_text(f'#!/bin/sh\ncat "{tools}/$SLURMD_NODENAME"\n')
    (tools / "nvidia-smi").chmod(0o755)
    for number in range(1, 7):
        (tools / f"node0{number}").write_text(sysfs.smi_listing("b2" if number == 5 else "a1"))
    login.env["PATH"] = f"{tools}:{login.environment()['PATH']}"
    more = {"resources": {"spare_nodes": 2}, "sbatch_directives": {"nodelist": "node[01-06]"}}
    recipe = changed(SGLANG, WITH_ONE_SPARE | more, model=engine_image(login))
    (run,) = login.launch(changed(recipe, roles={"decode": {"gpus": 8, "args": {"tp-size": 8}}}))
    for node in ("node02", "node03", "node04"):
        given(run, f"{node}_*_w0.out")
    prefill = run.pid("prefill-0")

    (tools / "node03").write_text(sysfs.smi_listing("a1", used=(0, 0, 0)))
    lab.slurm("scancel", "--signal=KILL", step_of(lab, run, "decode-0"))
    assert "has lost a GPU" in run.await_event("node_lost", node="node03", spare="node06")["message"]
    eventually(lambda: "10.77.0.6:" in run.log("node04_decode_w0.out"))
    assert given(run, "node06_decode_w0.out") and run.pid("prefill-0") == prefill

    # The spare that is left is in another domain.
    lab.kill("node04")
    lab.give_up("node04")
    cause = run.await_event("verdict")["cause"]
    assert (cause["kind"], cause["node"]) == ("node_lost", "node04") and "no spare is left" in cause["message"]


def test_a_program_follows_a_loss_through_the_api(login, lab):
    run = serving(login, WITH_SPARE)
    lab.kill(dead := node_of(run, "decode-1"))
    lab.give_up(dead)
    spare = run.await_event("node_lost")["spare"]
    script = f"""
import json, launcher
job = launcher.attach({run.id})
status, found = job.wait_ready(timeout=200), job.endpoints()
print(json.dumps([status.whole, status.lost_nodes, found["workers"][-1]["node"], 0 < found["seconds_left"] <= 3600]))
"""
    assert login.shell(BIN / "python", "-c", script).objects == [[True, [dead], spare, True]]


def test_a_job_that_has_healed_is_still_whole_after_an_update(login, lab):
    image = fake_image(login.cwd / "one.sqsh", PATH=f"{BIN}:/usr/sbin:/usr/bin:/bin")
    run = serving(login, changed(WITH_SPARE, model={"container": image}))
    lab.kill(dead := node_of(run, "decode-1"))
    lab.give_up(dead)
    run.await_event("healed")
    login.update(run, "roles.decode.env.ONE=1")
    assert (status := login.status(run))["whole"], status["detail"]


def test_a_run_in_the_users_allocation_heals_and_never_ends_that(login, lab):
    held = login.shell("salloc", "--no-shell", "--no-kill", "--nodes=5", "--gpus-per-node=4", "--time=30").err.split()
    held = held[held.index("allocation") + 1]
    (run,) = login.launch(WITH_SPARE, "--jobid", held, "--serve-only")
    run.await_event("serving")
    lab.kill(dead := node_of(run, "decode-0"))
    lab.give_up(dead)
    run.await_event("healed")

    lab.kill(head := run.events("job_started")[0]["host"])
    lab.give_up(head)
    cause = login("wait", run.id, "--json", status=1).objects[0]["cause"]
    assert (cause["kind"], cause["node"]) == ("node_lost", head)
    run.assert_nothing_left()
    assert lab.queue() == [held]


def test_a_kept_job_that_lacks_a_worker_waits_for_an_update_that_finds_it_room(login, lab):
    roles = {"prefill": {"workers": 2, "gpus": 2}, "decode": {"workers": 1, "gpus": 2, "critical": True}}
    sessions = {"shared": 64, "first": 64, "turn": 16, "turns": 3, "output": 8, "think": "0.1s"}
    benchmark = {"type": "sessions", "sessions": sessions, "concurrencies": [2], "duration": "2s"}
    (run,) = login.launch(changed(SURVIVOR, roles=roles, benchmark=benchmark), "--keep", "10m")
    run.await_event("kept")
    lab.kill(dead := node_of(run, "decode-0"))
    lab.give_up(dead)
    assert run.await_event("deployment_failed")["cause"]["node"] == dead
    prefill = run.pid("prefill-0")
    assert login.refusal("update", run.id)["code"] == "more-nodes"
    assert login.update(run, "roles.prefill.workers=1")["start"] == ["decode-0"]
    assert ready(login, run)["whole"] and run.pid("prefill-0") == prefill
    assert login("bench", run.id, "--json").objects[0]["ranked"]
    end(login, lab, run)
