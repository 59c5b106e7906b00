"""What Slurm would never run is refused before it is submitted, or is said to have failed."""

import itertools
import shutil

import pytest

from tests.support.command import eventually
from tests.support.recipes import BARE, changed

CPUS = {"cpus-per-task": "144", "ntasks-per-node": "4", "ntasks": "4"}


def on_nodes(count):
    return changed(BARE, services=[{"name": "pool", "command": ["sleep", "600"], "nodes": count}])


def sbatch_problems(done):
    return [d for line in done.objects for d in line.get("diagnostics", ()) if d["code"] == "sbatch"]


@pytest.fixture
def drained(lab):
    lab.slurm("scontrol", "update", "nodename=node10", "state=drain", "reason=test")
    yield
    lab.slurm("scontrol", "update", "nodename=node10", "state=resume")


@pytest.mark.parametrize(
    ("change", "fix"),
    [
        ({"sbatch_directives": CPUS}, "cpus-per-task to 36 or less"),
        ({"sbatch_directives": {"mem": "2000G"}}, "sbatch_directives.mem"),
        ({"resources": {"gpus_per_node": 8}}, "resources.gpus_per_node"),
        (on_nodes(11), "larger partition"),
    ],
)
def test_one_topology_that_can_never_run_submits_none(login, lab, drained, change, fix):
    recipe = login.write("recipe.yaml", {"base": BARE, "override_a": {}, "override_b": change})

    (problem,) = sbatch_problems(login("launch", "-f", recipe, "--json", status=1))

    assert (problem["severity"], problem["variant"]) == ("error", "override_b")
    assert fix in problem["fix"]
    assert (lab.queue(), list(login.cwd.glob("outputs/*"))) == ([], [])


def test_a_job_that_only_waits_for_a_drained_node_is_submitted_and_says_why(login, lab, drained):
    done = login("launch", "-f", login.write("recipe.yaml", on_nodes(10)), "--json")
    job = done.objects[0]["slurm_job_id"]

    assert "warning[sbatch]" in done.err
    status = eventually(lambda: (found := login("status", job, "--json").objects[0])["detail"] and found)
    assert status["state"] == "pending"
    assert "down, drained or reserved" in status["detail"]


def test_a_queued_job_that_can_never_run_has_failed_and_can_be_cancelled(login, lab):
    recipe = login.write(
        "recipe.yaml", changed(BARE, sbatch_directives={"dependency": "afternotok:" + finished(login, lab)})
    )
    (run,) = login.launch(recipe)

    (status,) = login("wait", run.id, "--json", status=1).objects

    assert (status["state"], status["cause"]["kind"]) == ("failed", "never_scheduled")
    assert lab.queue() == [run.id]
    assert login("cancel", run.id, "--json").objects[0]["state"] == "cancelled"
    assert lab.queue() == []


def finished(login, lab):
    """Return the id of a job that succeeds once a later job is in the queue."""
    script = 'until [ "$(squeue -h | wc -l)" -gt 1 ]; do sleep 0.2; done'
    return lab.slurm("sbatch", "--parsable", "--output=/dev/null", f"--wrap={script}").strip()


def test_secrets_arrive_when_sbatch_exports_nothing_and_squeue_is_seldom_asked(login):
    tools, secret = login.cwd / "tools", "hf_" + "s3cr3t" * 6
    tools.mkdir()
    (tools / "squeue").write_text(f'#!/bin/sh\ndate +%s.%N >>{tools}/asked\nexec {shutil.which("squeue")} "$@"\n')
    (tools / "squeue").chmod(0o755)
    login.env |= {"SBATCH_EXPORT": "NONE", "OF_THE_LOGIN": "x", "PATH": f"{tools}:{login.environment()['PATH']}"}
    # It ends as soon as pdctl has asked once, when pdctl would like to ask again.
    wait = f"until [ -e {tools}/asked ]; do sleep 0.2; done"
    command = f'echo "${{#HF_TOKEN}} letters, and [$OF_THE_LOGIN]"; {wait}'

    (run,) = login.launch(changed(BARE, environment={"HF_TOKEN": secret}, benchmark={"command": command}), "--wait")

    assert f"{len(secret)} letters, and []" in run.log("benchmark.out")
    times = [float(line) for line in (tools / "asked").read_text().split()]
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) >= 5
