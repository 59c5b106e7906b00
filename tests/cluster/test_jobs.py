"""Whole jobs on the Slurm lab, with real Dynamo, etcd, NATS, nginx and Mooncake."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.support import sglang
from tests.support.command import eventually
from tests.support.lab import fake_image
from tests.support.recipes import BARE, MASTER, MOCKER, SHORT_BENCHMARK, STORE, changed

pytestmark = pytest.mark.stack

THREE_AND_TWO = changed(
    MOCKER,
    roles={"prefill": {"workers": 3, "gpus": 2}, "decode": {"workers": 2, "gpus": 4}},
    services=[MASTER, STORE | {"placement": {"node": "decode"}}],
    benchmark=SHORT_BENCHMARK,
)


def bare_python():
    """Return a Python 3.9 that has none of pdctl's packages, or else the system's own."""
    older = [sglang.ENV / "bare/bin/python3.9", *Path.home().glob(".pyenv/versions/3.9*/bin/python3.9")]
    for python in (
        *older,
        shutil.which("python3.9"),
        *(() if "PDCTL_TEST_ALL" in os.environ else ["/usr/bin/python3"]),
    ):
        if python and os.path.exists(python):
            probe = subprocess.run([python, "-c", "import msgspec"], capture_output=True, text=True)
            if "No module named" in probe.stderr:
                return str(python)
    pytest.fail("there is no bare Python here")


def test_three_prefill_and_two_decode_in_containers_behind_nginx_over_nats(login, lab):
    image = fake_image(login.cwd / "image.sqsh", PATH=login.environment()["PATH"], DYN_REQUEST_PLANE="the image's own")
    recipe = changed(
        THREE_AND_TWO,
        model={"container": image},
        dynamo={"request_plane": "nats", "event_plane": "nats"},
        frontend={"enable_multiple_frontends": True, "num_additional_frontends": 1, "nginx_session_affinity": True},
    )
    (run,) = login.launch(recipe, "--wait")

    assert lab.final_state(run) == "COMPLETED"
    (result,) = run.results().items()
    assert result[0] == "results_concurrency_2_gpus_14_ctx_6_gen_8.json"
    assert (result[1]["completed"], result[1]["failed"]) == (6, 0)
    stopped = [event["process"].partition("-")[0] for event in run.events("stopped")]
    assert run.events("stopped")[0]["process"] == "store-watch"
    assert [name for name in dict.fromkeys(stopped[1:]) if name not in ("metrics", "watchdog", "ports")] == [
        "nginx",
        "frontend",
        "prefill",
        "decode",
        "store",
        "mooncake",
        "nats",
        "etcd",
        "sentinel",
    ]
    run.assert_nothing_left()


def test_three_prefill_and_two_decode_on_the_host_under_a_bare_python(login, lab):
    python = bare_python()
    login.write("srtslurm.yaml", {"python": python, "network_interface": "bond0"})
    (run,) = login.launch(THREE_AND_TWO, "--wait")

    assert lab.final_state(run) == "COMPLETED"
    facts = json.loads((run.path / "facts.json").read_text())
    assert os.path.samefile(facts["job"]["python"], python)
    assert not os.path.exists(facts["job"]["scratch"])
    assert [result["completed"] for result in run.results().values()] == [6]
    assert login.status(run)["state"] == "succeeded"
    run.assert_nothing_left()


def test_what_runs_is_the_dry_run_with_the_nodes_facts_and_cancel_ends_it(login, lab):
    odd = "a 'b' \"c\" $(touch pwned) `d` {e} \\ \n f"
    recipe = changed(
        MOCKER, roles={"prefill": {"gpus": 2, "env": {"ODD": odd, "HERE": "{node}"}}}, services=[MASTER, STORE]
    )
    (run,) = login.launch(recipe)
    (planned,) = login("dry-run", "-f", "recipe.yaml", "--json").objects
    (status,) = login("wait", run.id, "--ready", "--json").objects
    assert (status["state"], status["url"]) == ("ready", "http://10.77.0.1:8000")

    facts = json.loads((run.path / "facts.json").read_text())

    def bound(text):
        text = re.sub(r"<node(\d+)\.(\w+)>", lambda m: facts["nodes"][int(m[1])][m[2]], text)
        return re.sub(r"<(\w+)>", lambda m: facts["job"][m[1]], text)

    def running(words):
        found = []
        for p in run.processes():
            with contextlib.suppress(psutil.Error):
                if "\0".join(p.cmdline()[1:]).endswith(words) and p.name() != "srun":
                    found.append(p)
        return found

    services = [
        process
        for process in planned["processes"]
        if process["kind"] == "service" and process["owner"] != "job" and process["when"] == "start"
    ]
    assert {"etcd", "store", "prefill-0", "decode-0", "frontend-0", "store-watch"} <= {p["name"] for p in services}
    for process in services:
        words = "\0".join(map(bound, process["argv"][1:]))
        # The watchdog and the metrics' reader only start once the job is ready.
        (actual,) = eventually(partial(running, words), what=process["name"])
        wanted = {name: bound(value) for name, value in process["env"].items()}
        assert {name: actual.environ().get(name) for name in wanted} == wanted
        assert actual.environ()["SLURMD_NODENAME"] == facts["nodes"][process["node"]]["host"]
    assert next(p for p in services if p["name"] == "prefill-0")["env"]["ODD"] == odd
    assert "Mooncake Store Service is running" in login("logs", run.id, "store").out

    login("cancel", run.id)
    assert lab.final_state(run) == "CANCELLED"
    assert login.status(run)["state"] == "cancelled"
    run.assert_nothing_left()


def test_a_worker_that_exits_cleanly_fails_the_job(login, lab):
    (run,) = login.launch(MOCKER)
    run.await_event("serving")
    (decode,) = [p for p in run.processes() if "decode" in p.cmdline() and "dynamo.mocker" in p.cmdline()]
    decode.send_signal(signal.SIGTERM)

    (status,) = login("wait", run.id, "--json", status=1).objects
    assert (status["state"], status["cause"]["process"], status["cause"]["node"]) == ("failed", "decode-0", "node02")
    assert lab.final_state(run) == "FAILED"
    run.assert_nothing_left()


def test_two_variants_make_two_jobs_and_one_failure_fails_the_launch(login, lab):
    bundle = {"schema": 2, "base": BARE, "override_a": {}, "override_b": {"benchmark": {"command": "echo no; exit 3"}}}
    first, second = login.launch(bundle, "--wait", status=1)

    assert [lab.field(run, "JobName") for run in (first, second)] == ["test_a", "test_b"]
    assert [lab.final_state(run) for run in (first, second)] == ["COMPLETED", "FAILED"]
    assert "no" in login.status(second)["cause"]["evidence"]
    assert (second.path / "config_b.yaml").exists()


def test_one_error_submits_nothing(login, lab):
    bundle = {"schema": 2, "base": BARE, "override_a": {}, "override_b": {"slurm": {"partiton": "batch"}}}
    before = lab.slurm("squeue", "-h", "-t", "all", "-o", "%i")
    done = login("launch", "-f", login.write("r.yaml", bundle), status=1)

    assert re.search(r"r\.yaml:\d+: error.*slurm\.partiton[^$]*did you mean partition", done.err)
    # Slurm may have forgotten earlier jobs meanwhile.
    assert set(lab.slurm("squeue", "-h", "-t", "all", "-o", "%i").split()) <= set(before.split())
    assert not (login.cwd / "outputs").exists()


def test_names_and_values_stay_text(login, lab):
    text = "x 'y' \"z\" $(touch pwned) `touch pwned` # \\"
    recipe = changed(
        BARE,
        name=f"{text}\n#SBATCH --nodes=3\ntouch pwned",
        sbatch_directives={"comment": text},
        environment={"VALUE": f"{text}\n{{json}}"},
        benchmark={"command": 'printf %s "$VALUE" > "$PDCTL_LOGS/value"'},
    )
    (run,) = login.launch(recipe, "--wait", "-o", "out $(touch pwned) '%j'")

    assert lab.field(run, "JobName") == f"{text}\\n#SBATCH --nodes=3\\ntouch pwned"
    assert (lab.field(run, "Comment").strip(), lab.field(run, "NumNodes")) == (text, "1")
    assert run.log("value") == f"{text}\n{{json}}"
    assert "the job succeeded" in run.story()
    assert not list(login.cwd.rglob("pwned"))


def test_an_earlier_run_with_the_same_id_is_left_alone(login, lab):
    (first,) = login.launch(BARE, "--wait")
    earlier = first.path.with_name(str(int(first.id) + 1))
    earlier.mkdir()
    (earlier / "keep").write_text("mine")
    (second,) = login.launch(BARE, "--wait")

    assert second.id == str(int(first.id) + 2)
    assert [path.name for path in earlier.iterdir()] == ["keep"]
    assert lab.queue() == []


def test_a_pending_job_can_be_cancelled(login, lab):
    (run,) = login.launch(changed(BARE, sbatch_directives={"begin": "now+1hour"}))
    assert login.status(run)["state"] == "pending"
    login("cancel", run.id)
    assert login.status(run)["state"] == "cancelled"


def test_mounts_and_the_preamble_reach_the_container(login, lab):
    (login.cwd / "data").mkdir()
    (login.cwd / "data/input").write_text("mounted")
    login.write("srtslurm.yaml", {"default_bash_preamble": "export SITE=preamble"})
    command = 'echo "$(cat /data/input) $SITE" > /logs/seen; ! touch /data/output; touch /lost'
    recipe = changed(
        BARE,
        model={"container": fake_image(login.cwd / "image.sqsh")},
        extra_mount=["data:/data:ro"],
        benchmark={"command": command},
    )
    (run,) = login.launch(recipe, "--wait")

    assert run.log("seen") == "mounted preamble\n"
    assert not (login.cwd / "data/output").exists()
    assert not os.path.exists("/lost")
