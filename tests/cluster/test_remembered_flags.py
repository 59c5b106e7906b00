"""A job remembers its image's flags, so that the next mistake is caught before there is a job."""

import pytest

from tests.support import sglang
from tests.support.command import eventually
from tests.support.lab import fake_image
from tests.support.recipes import changed

#: Stands in for SGLang's parser, and has the flags that are named in two files. Its server never gets ready.
SERVER_ARGS = """
import os, pathlib
if "CRASH" in os.environ:
    os.kill(os.getpid(), 9)
class ServerArgs:
    def add_cli_args(parser):
        files = (pathlib.Path(__file__).with_name("added"), pathlib.Path("/added"))
        ours = "model-path served-model-name port nccl-port host".split()
        for name in ["tp-size", *ours, *(file.read_text().strip() for file in files if file.exists())]:
            parser.add_argument(f"--{name}")
"""
SERVER = "import time\ntime.sleep(600)\n"


def flags_said(login, recipe):
    found = login("check", login.write("checked.yaml", recipe), "--json", status=None).objects
    return [d["severity"] for d in found if d["code"] == "unknown-flag"]


def alone(recipe, args):
    roles = {"agg": {"workers": 1, "args": args}}
    return changed(recipe | {"roles": roles}, frontend={"type": "sglang"}, resources={"gpus_per_node": 1})


@pytest.mark.sglang
def test_a_flag_that_real_sglang_refuses_costs_one_job_and_no_load(login, lab):
    # Earlier releases had this flag, and the image's name does not say which release it is.
    recipe = sglang.cpu_recipe(login.cwd, probe_flags=True)
    recipe = alone(recipe, sglang.FLAGS | {"enable-breakable-cuda-graph": True})
    assert flags_said(login, recipe) == []
    (run,) = login.launch(recipe, "--wait", status=1, timeout=400)

    assert login.status(run)["cause"]["kind"] == "engine_arguments"
    assert "Load weight" not in run.log("*_agg_w0.out")
    assert "are remembered" in run.log("flag-probe-0.out"), run.story()
    refusal = login.refusal("launch", "-f", "recipe.yaml")
    assert (refusal["code"], f"the recorded SGLang {sglang.RELEASE}" in refusal["message"]) == ("unknown-flag", True)
    assert flags_said(login, alone(recipe, sglang.FLAGS)) == []
    run.assert_nothing_left()


def test_a_kept_job_remembers_each_setup_apart_and_outlives_a_probe_that_crashes(login):
    for package in ("code", "fork"):
        (login.cwd / package / "sglang/srt").mkdir(parents=True)
        login.write(f"{package}/sglang/__init__.py", "__version__ = '9.9'\n")
        login.write(f"{package}/sglang/launch_server.py", SERVER)
        login.write(f"{package}/sglang/srt/server_args.py", SERVER_ARGS)
    login.write("fork/sglang/srt/added", "forked")
    (login.cwd / "configs").mkdir()
    login.write("configs/patch.sh", "echo patched >/added; echo the script ran\n")
    image = fake_image(login.cwd / "image.sqsh", PATH=login.environment()["PATH"], PYTHONPATH=login.cwd / "code")
    base = {"schema": 2, "name": "flags", "model": {"path": str(login.cwd / "code"), "container": image}}
    bare = alone(base | {"frontend": {"enable_multiple_frontends": False}}, {"tp-size": 1})
    patched = changed(alone(bare, {"patched": 1}), setup_script="patch.sh")
    forked = changed(alone(bare, {"forked": 1}), extra_mount=[f"{login.cwd}/fork/sglang:{login.cwd}/code/sglang"])
    (run,) = login.launch(patched, "--keep", "30m")

    def probe_ends(count):
        def ends():
            return [event for event in run.events("exited") if event["process"] == "flag-probe-0"]

        eventually(lambda: len(ends()) == count or run.events("ended"), 120, "the probe's end")
        assert [event["status"] for event in ends()] == [0] * count, run.story()

    def update(recipe, count):
        with login.start("update", run.path, "-f", login.write("next.yaml", recipe), "--now") as command:
            probe_ends(count)
            command.kill()

    probe_ends(1)
    assert "the script ran" in run.log("*_agg_w0.out")
    assert (flags_said(login, patched), flags_said(login, forked)) == ([], ["warning"])
    update(forked, 2)
    assert (flags_said(login, forked), flags_said(login, alone(bare, {"forked": 1}))) == ([], ["warning"])
    update(changed(bare, roles={"agg": {"env": {"CRASH": "1"}}}), 3)
    assert "are not remembered: the probe exited with -9" in run.log("flag-probe-0.out")
    update(bare, 4)
    assert flags_said(login, alone(bare, {"patched": 1, "forked": 1})) == ["error", "error"]
    assert (flags_said(login, patched), flags_said(login, forked)) == ([], [])
    assert {event["cause"]["kind"] for event in run.events("deployment_failed")} <= {"stopped"}
    login("cancel", run.id)
    run.assert_nothing_left()
