"""Work on a running job, on the lab: containers, another user, an allocation of the user's own, and random faults."""

import contextlib
import json
import os
import random
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest

from launcher.plan_file import read_plan
from launcher.runtime.bind import bind
from launcher.runtime.live.changes import deployment_of
from launcher.runtime.survey.facts import Facts
from tests.support.command import BIN, Pdctl, Run, eventually
from tests.support.lab import fake_image
from tests.support.recipes import BARE, MOCKER, SHORT_BENCHMARK, changed

NOBODY = 65534


def image(login, name, **variables):
    return fake_image(login.cwd / name, PATH=f"{BIN}:/usr/sbin:/usr/bin:/bin", **variables)


def steps(lab, job_id):
    return set(lab.slurm("squeue", "-hs", "-j", job_id, "-o", "%j").split()) - {"batch", "extern"}


def test_a_flag_that_kills_decode_is_mended_in_the_same_job_and_the_work_goes_on(login, lab):
    roles = {"prefill": {"gpus": 2}, "decode": {"gpus": 2, "args": {"mistyped-flag": 1}}}
    model = {"container": image(login, "one.sqsh", IMAGE="one")}
    recipe = changed(MOCKER, model=model, roles=roles, benchmark=SHORT_BENCHMARK)
    (run,) = login.launch(recipe, "--keep", "30m")
    assert run.await_event("deployment_failed")["cause"]["kind"] == "engine_arguments"
    assert login.status(run)["down"] == ["decode-0"]
    assert "decode-0 is down" in login.refusal("endpoints", run.id)["message"]
    prefill = run.pid("prefill-0")

    mended = login.update(run, options=["--unset", "roles.decode.args.mistyped-flag"])
    assert (mended["keep"], mended["start"]) == (["etcd", "prefill-0", "frontend-0"], ["decode-0"])
    assert "mistyped-flag" in run.log("before-revision-2/*decode*") and "mistyped-flag" not in run.log("*decode*")
    run.await_event("kept")

    # An image that lacks the engine is found out before anything is stopped.
    bare = fake_image(login.cwd / "bare.sqsh", PATH="/usr/bin:/bin")
    assert "no module dynamo" in login.refusal("update", run.id, "--set", f"roles.decode.container={bare}")["message"]
    two = image(login, "two.sqsh", IMAGE="two")
    moved = login.update(run, f"roles.decode.container={two}", "roles.decode.env.MINE=a b", "roles.prefill.workers=2")
    assert (moved["stop"], moved["start"]) == (["decode-0"], ["prefill-1", "decode-0"])
    shown = login("exec", run.id, "decode-0", "--", "bash", "-c", 'echo "$IMAGE/$MINE/$CUDA_VISIBLE_DEVICES"; ls /logs')
    assert shown.out.startswith("two/a b/") and "canary.out" in shown.out
    assert sum(count for (_, name), count in lab.unpacked().items() if name == "two.sqsh") == 1

    slow = ["--set", "benchmark.osl=64", "--set", "benchmark.num_prompts_mult=1000"]
    with login.start("bench", run.id, *slow) as bench:

        def decode():
            return login("top", run.id, "--once", "--json").objects[-1]

        assert eventually(lambda: (seen := decode())["tokens_per_second"] and seen)["state"] == "ready"
        assert "min left" in login("top", run.id, "--once").out
        login("bench", run.id, "--stop")
        assert bench.wait(120) == 1
    (result,) = login("bench", run.id, "--json").objects
    assert (result["valid"], result["prefill_gpus"], result["settings"]["roles.prefill.workers"]) == (True, 4, "2")
    rows = login("report", run.id, "--json").objects
    assert {row["benchmark"]: (row["revision"], row["gpus"], row["valid"]) for row in rows} == {
        1: (2, 4, True),
        2: (3, 6, False),
        3: (3, 6, True),
    }
    assert (run.pid("prefill-0"), lab.queue()) == (prefill, [run.id])
    login("cancel", run.id)
    assert lab.final_state(run) == "CANCELLED"
    run.assert_nothing_left()
    assert lab.containers() == []


def test_a_benchmarks_image_that_fails_to_unpack_fails_only_it_and_is_tried_anew(login, lab):
    login.write("srtslurm.yaml", {"node_local_paths": [str(login.cwd / "later.sqsh")]})
    (run,) = login.launch(BARE, "--serve-only")
    run.await_event("serving")
    command = ("bench", run.id, "--set", f"benchmark.container_image={login.cwd}/later.sqsh")
    assert "cause[container_start_failed]" in login(*command, status=1).out
    image(login, "later.sqsh")
    login(*command)
    login("cancel", run.id)
    assert (lab.final_state(run), lab.containers()) == ("CANCELLED", [])


@pytest.fixture
def open_folder(login):
    """The command in a folder that every user can write to."""
    folder = Path(tempfile.mkdtemp(prefix="pdctl-open-"))
    folder.chmod(0o777)
    yield Pdctl(folder, login.prefix, login.env)
    shutil.rmtree(folder, ignore_errors=True)


def test_only_the_owner_can_send_a_request(open_folder, lab):
    (run,) = open_folder.launch(changed(BARE, benchmark={"command": "touch ran"}), "--serve-only")
    run.await_event("serving")
    run.path.chmod(0o777)
    # It imports all that it needs first, since the other user may not be able to read this checkout.
    script = f"""
import os, sys
from pathlib import Path
import launcher.cli.bench, launcher.results.compare
from launcher import cli
from launcher.runtime.live.requests import Request, send
from launcher.runtime.rundir import RunDir
run = RunDir(Path({str(run.path)!r}), {run.id!r})
# Nor can that user reach the lab's Slurm.
os.environ["PATH"] = ""
os.setgid({NOBODY}), os.setuid({NOBODY})
assert cli.main(["bench", str(run.path)]) == 1
try:
    send(run, Request("stop", 1))
except PermissionError:
    os.rename(run.control, run.path / "aside")
    send(run, Request("stop", 1))
"""
    done = open_folder.shell(BIN / "python", "-c", script)
    assert (done.status, "error[not-owner]" in done.err) == (0, True), done.err
    assert run.await_event("request_ended")["message"] == "only the job's owner can send it a request"
    assert run.events("request_queued") == []
    lab.clear()


def test_runs_take_turns_in_the_users_allocation_and_never_cancel_it(login, lab):
    held = login.shell("salloc", "--no-shell", "--nodes=2", "--gpus-per-node=4", "--time=30").err.split()
    held = held[held.index("allocation") + 1]
    # It has the name that one of pdctl's steps has in a job of its own.
    own = login.write("own.sh", f"srun --jobid={held} --overlap -N1 -n1 --job-name=decode-0 sleep 999 &>/dev/null &")
    login.shell("bash", own)
    eventually(lambda: steps(lab, held) == {"decode-0"})
    recipe = changed(MOCKER, model={"container": image(login, "one.sqsh")}, benchmark=SHORT_BENCHMARK)
    (first,) = login.launch(recipe, "--jobid", held, "--serve-only")
    (second,) = login.launch(changed(BARE, benchmark={"command": "exit 3"}), "--jobid", held)
    assert (first.id, second.id) == (f"{held}-1", f"{held}-2")
    first.await_event("serving")
    assert login.status(second)["state"] == "pending"
    assert login("bench", first.id, "--json").objects[0]["valid"]
    assert (
        login("exec", first.id, "decode-0", "--", "hostname").out.strip() == first.events("job_started")[0]["nodes"][1]
    )
    login("cancel", first.id)
    assert login("wait", held, "--json", status=1).objects[0]["cause"]["process"] == "benchmark"
    assert login.status(first)["state"] == "cancelled"

    # A supervisor that is killed leaves no step behind, and no verdict that says it succeeded.
    (third,) = login.launch(changed(BARE, benchmark={"command": "sleep 999"}), "--jobid", held)
    third.await_event("started", process="benchmark")
    psutil.Process(third.events("job_started")[0]["pid"]).kill()
    assert login("wait", third.id, "--json", status=1).objects[0]["state"] == "failed"
    (fourth,) = login.launch(BARE, "--jobid", held, "--wait")
    assert login.status(fourth)["state"] == "succeeded"

    # This is how pdctl tune keeps to its budget and away from bad nodes, even if it is killed.
    login.write("endless.yaml", changed(BARE, benchmark={"command": "sleep 999"}))
    start = f"start(launcher.plan_recipe('endless.yaml'), print, allocation='{held}', most_seconds=2, avoid=bad)"
    bad = first.events("job_started")[0]["nodes"][:1]
    script = f"import launcher; from launcher.submit.launch import start; bad = {bad}; {start}"
    assert login.shell(BIN / "python", "-c", script).status == 0
    assert login("wait", held, "--json", status=1).objects[0]["state"] == "cancelled"
    assert Run(fourth.path.with_name(f"{held}-5")).events("job_started")[0]["nodes"] != bad
    eventually(lambda: steps(lab, held) == {"decode-0"})
    assert (lab.queue(), lab.containers()) == ([held], [])

    login.write("large.yaml", changed(MOCKER, roles={"decode": {"workers": 2}}))
    assert login.refusal("launch", "-f", "large.yaml", "--jobid", held)["code"] == "more-nodes"
    assert login.refusal("launch", "-f", "recipe.yaml", "--jobid", "999999")["code"] == "allocation"
    login.env["SLURM_JOB_ID"] = held
    assert f"Add --jobid {held}" in login("launch", "-f", "recipe.yaml").err


def running_workers(run):
    """Return the command and the GPUs of each mocker that is alive, by its step."""
    found = {}
    for process in run.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            words, environ = process.cmdline()[1:], process.environ()
            # One that is dying has no variables any more.
            if words[:2] == ["-m", "dynamo.mocker"] and environ:
                name = environ["PDCTL_STEP"].partition("/")[2]
                assert name not in found
                found[name] = (process, words, environ["CUDA_VISIBLE_DEVICES"])
    return found


def planned_workers(run, revision):
    folder = run.path if revision == 1 else run.path / "revisions" / str(revision)
    facts = json.loads((folder / "facts.json").read_text())
    plan = read_plan(folder)
    plan = plan.with_steps(deployment_of(plan))
    plan = bind(plan, Facts(facts["nodes"], facts["job"]))
    return {p.name: (list(p.argv[1:]), p.env["CUDA_VISIBLE_DEVICES"]) for p in plan.steps if p.worker}


def test_after_any_requests_and_faults_what_runs_is_the_plan_and_the_verdict_is_true(login, lab):
    rng = random.Random(os.environ.get("PDCTL_TEST_SEED", "1"))
    roles = {role: {"gpus": 2, "nodes": 1} for role in ("prefill", "decode")}
    (run,) = login.launch(changed(MOCKER, roles=roles, benchmark=SHORT_BENCHMARK), "--keep", "8s")
    run.await_event("started", process="etcd")
    visit = login.start("exec", run.id, "etcd", "--", "bash", "-c", "until [ -e done ]; do sleep .2; done")
    run.await_event("kept")
    good, is_down = {"prefill.workers": 1, "decode.workers": 1}, False

    def update(change, is_fatal=False):
        nonlocal good, is_down
        before = running_workers(run)
        answer = login.update(run, *(f"roles.{key}={value}" for key, value in change.items()), status=int(is_fatal))
        good, is_down = good if is_fatal else good | change, is_fatal
        after = running_workers(run)
        assert all(after[name][0] == before[name][0] for name in answer["keep"] if name in before)
        # Only a worker's own settings restart it.
        assert all(any(key.startswith(name[:6]) for key in (*change, *tried)) for name in answer["stop"]), answer
        tried[:] = change if is_fatal else ()

    def kill():
        nonlocal is_down
        if workers := running_workers(run):
            name, is_down = rng.choice(sorted(workers)), True
            workers[name][0].kill()
            eventually(lambda: name in (status := login.status(run))["down"] and status["cause"])

    def bench(*options):
        login("bench", run.id, *options, status=int(is_down or bool(options)))

    def role():
        return rng.choice(["prefill", "decode"])

    tried = []
    actions = [
        lambda: update({f"{role()}.args.max-num-seqs": rng.randint(8, 99)}),
        lambda: update({f"{(name := role())}.workers": 3 - good[f"{name}.workers"]}),
        lambda: update({f"{role()}.args.mistyped": 1}, is_fatal=True),
        lambda: update({}),
        lambda: login.refusal("update", run.id, "--set", "roles.decode.nodes=2"),
        kill,
        bench,
        lambda: bench("--set", "benchmark.type=custom", "--set", "benchmark.command=false"),
    ]
    actions *= int(os.environ.get("PDCTL_TEST_ROUNDS", "1"))
    for action in rng.sample(actions, len(actions)):
        action()
        status = login.status(run)
        assert (status["state"], bool(status["cause"])) == (("starting", True) if is_down else ("ready", False))
        planned = planned_workers(run, status["revision"])
        expected = {name: own for name, own in planned.items() if name not in status["down"]}
        eventually(lambda expected=expected: {k: v[1:] for k, v in running_workers(run).items()} == expected, 60)
        if not is_down:
            assert len(planned) == good["prefill.workers"] + good["decode.workers"] and not status["down"]
            for key, value in good.items():
                words = planned[f"{key.partition('.')[0]}-0"][0]
                assert key.endswith("workers") or words[words.index("--max-num-seqs") + 1] == str(value)
    (login.cwd / "done").touch()
    visit.communicate(timeout=120)
    assert lab.final_state(run) == ("FAILED" if is_down else "COMPLETED")
    assert login.status(run)["state"] == ("failed" if is_down else "succeeded")
    run.assert_nothing_left()
