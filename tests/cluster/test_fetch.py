"""`pdctl fetch` through real Slurm, with stand-ins for enroot, pyxis, the registry and the Hub."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import hubs
from tests.support.command import BIN, eventually
from tests.support.recipes import BARE, SGLANG, changed

LOGIN = "10.77.0.250"
FETCH = ("fetch", "-f", "recipe.yaml", "--json")
#: As srun answers where a QOS demands GPUs.
STRICT_SRUN = """#!/bin/sh
case "$*" in *--gres=gpu*) exec {srun} "$@" ;; esac
echo "srun: error: QOSMinGRES" >&2
echo "srun: error: Unable to allocate resources: Job violates accounting/QOS policy" >&2
exit 1
"""


@pytest.fixture
def image(login):
    served, tools = login.cwd / "served", login.cwd / "tools"
    hubs.push(served, "v1", "first", variables=[f"PATH={BIN}:/usr/bin:/bin"])
    command = [*login.prefix, sys.executable, hubs.__file__, served, LOGIN]
    with subprocess.Popen(command, env=login.environment(), stdout=subprocess.PIPE, text=True) as server:
        host = f"{LOGIN}:{server.stdout.readline().strip()}"
        login.env |= hubs.install_enroot(tools) | {"HF_ENDPOINT": f"http://{host}"}
        # The lab puts its own enroot first on PATH, and the site's preamble runs after that.
        login.write("srtslurm.yaml", {"default_bash_preamble": f'export PATH="{tools}:$PATH"'})
        login.env["PATH"] = f"{tools}:{login.environment()['PATH']}"
        yield f"{host}/org/engine:v1"
        server.kill()


def requests(lab, login):
    """Return what each of the test's fetch jobs asked for."""
    jobs = lab.slurm("scontrol", "-o", "show", "job").splitlines()
    ours = [job for job in jobs if "JobName=pdctl-fetch" in job and f"WorkDir={login.cwd} " in job]
    return ["gpu" if re.search(r"\b(gres[:/]gpu)", job) else "no gpu" for job in ours]


def test_jobs_without_gpus_fetch_and_a_launch_uses_the_cache(login, lab, image):
    hubs.publish(login.cwd / "served", "main", {"config.json": "{}"})
    login.write("recipe.yaml", changed(SGLANG, model={"path": "hf:org/model", "container": image}))
    imported, model, answer = login(*FETCH).objects
    assert (answer["kind"], answer["status"]) == ("answer", "skipped")
    assert Path(model["path"], "config.json").read_text() == "{}"
    assert requests(lab, login) == ["no gpu"] * 3

    recipe = changed(BARE, model={"container": image}, benchmark={"command": 'echo "saw $BUILD"'})
    (login.cwd / "srtslurm.yaml").unlink()
    (run,) = login.launch(recipe, "--wait")
    assert "saw first-" in run.log("benchmark.out")
    assert imported["path"] in (run.path / "plan.json").read_text()


def test_a_site_that_demands_a_gpu_gets_a_job_with_one(login, lab, image):
    srun = login.cwd / "tools/srun"
    srun.write_text(STRICT_SRUN.format(srun=shutil.which("srun")))
    srun.chmod(0o755)
    login.write("recipe.yaml", changed(BARE, model={"container": image}))
    assert login(*FETCH).objects[0]["status"] == "fetched"
    assert requests(lab, login) == ["gpu"]


def test_a_job_that_slurm_refuses_is_an_error(login, image):
    login.write("recipe.yaml", changed(BARE, model={"container": image}, slurm={"partition": "nowhere"}))
    assert "invalid partition" in login(*FETCH, status=1).err.lower()


def test_ctrl_c_ends_the_job_and_lets_enroot_clean_up(login, lab, image):
    (login.cwd / "tools/hold").touch()
    login.write("recipe.yaml", changed(BARE, model={"container": image}))
    with login.start(*FETCH) as fetch:
        eventually((login.cwd / "tools/imports").read_text)
        os.killpg(fetch.pid, signal.SIGINT)
        assert fetch.wait(120) == 130
    eventually(lambda: not lab.queue(), what="an empty queue")
    assert (login.cwd / "tools/cleaned").exists()
    assert [path.suffix for path in login.cwd.glob("fetched/v1/images/*/*")] == [".lock"]
