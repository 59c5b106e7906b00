"""Work on a running job, on the lab: containers, another user, an allocation of the user's own, and random faults."""

import contextlib
import os
import random
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.clock import MINUTE, advance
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
    assert "bottleneck" in result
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
    """Return the process, the command, and the node and GPUs of each mocker that is alive, by its step."""
    found = {}
    for process in run.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            words, environ = process.cmdline()[1:], process.environ()
            # One that is dying has no variables any more.
            if words[:2] == ["-m", "dynamo.mocker"] and environ:
                name = environ["PDCTL_STEP"].partition("/")[2]
                assert name not in found
                gpus = [(environ["SLURMD_NODENAME"], gpu) for gpu in environ["CUDA_VISIBLE_DEVICES"].split(",")]
                found[name] = (process, words, gpus)
    return found


def values_of(flag, words):
    return [words[at + 1] for at, word in enumerate(words) if word == flag]


def test_after_any_requests_and_faults_what_runs_is_what_was_asked_for_and_the_verdict_is_true(login, lab, fake_clock):
    rng = random.Random(os.environ.get("PDCTL_TEST_SEED", "1"))
    roles = {role: {"gpus": 2, "nodes": 1} for role in ("prefill", "decode")}
    (run,) = login.launch(changed(MOCKER, roles=roles, benchmark=SHORT_BENCHMARK), "--keep", "30m")
    run.await_event("kept")
    good, is_down = {"prefill.workers": 1, "decode.workers": 1}, False
    first = running_workers(run)

    def names(settings):
        return {f"{role}-{n}" for role in roles for n in range(settings[f"{role}.workers"])}

    def flags(settings, name):
        return {key: value for key, value in settings.items() if key.startswith(name.partition("-")[0] + ".args.")}

    def update(change, is_fatal=False):
        nonlocal good, is_down
        before, asked = running_workers(run), good | change
        answer = login.update(run, *(f"roles.{key}={value}" for key, value in change.items()), status=int(is_fatal))
        # Only a worker's own settings restart it.
        kept = {name for name in names(asked) & set(before) if flags(asked, name) == flags(good, name)}
        said = {
            key: {name for name in answer[key] if name.startswith(tuple(roles))} for key in ("keep", "stop", "start")
        }
        assert said == {"keep": kept, "stop": set(before) - kept, "start": names(asked) - kept}
        assert set(answer["stop"]) == said["stop"]
        assert {
            name for name, own in running_workers(run).items() if name in before and own[0] == before[name][0]
        } == kept
        good, is_down = good if is_fatal else asked, is_fatal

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
        assert bool(status["down"]) == is_down
        expected = names(good) - set(status["down"])
        eventually(lambda expected=expected: set(running_workers(run)) == expected, 60)
        workers = running_workers(run)
        for name, (_, words, gpus) in workers.items():
            own = name.partition("-")[0]
            _, first_words, first_gpus = first[f"{own}-0"]
            limit = good.get(f"{own}.args.max-num-seqs")
            assert values_of("--max-num-seqs", words) == (
                [str(limit)] if limit else values_of("--max-num-seqs", first_words)
            )
            assert values_of("--disaggregation-mode", words) == [own] and "--mistyped" not in words
            assert [node for node, _ in gpus] == [node for node, _ in first_gpus]
            assert name != f"{own}-0" or gpus == first_gpus
        assert len({gpu for _, _, gpus in workers.values() for gpu in gpus}) == 2 * len(workers)
    advance(login, run, 30 * MINUTE)
    assert lab.final_state(run) == ("FAILED" if is_down else "COMPLETED")
    assert login.status(run)["state"] == ("failed" if is_down else "succeeded")
    run.assert_nothing_left()
