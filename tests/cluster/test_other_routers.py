"""The real SMG and vLLM router in front of a stand-in engine, and Dynamo's real sidecar beside real SGLang."""

import json
import re
import subprocess
import sys

import pytest

from tests.support import sglang
from tests.support.command import eventually
from tests.support.faulty import faulty_recipe
from tests.support.recipes import SGLANG, SHORT_BENCHMARK, argv, changed, process, topologies

pytestmark = pytest.mark.sglang

ROUTERS = sglang.ENV / "routers" / "bin"
KEY = "sk-0123456789"
PARSE = """
import argparse, importlib, json, sys
for package, words in json.load(sys.stdin):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    importlib.import_module(package + ".router_args").RouterArgs.add_cli_args(parser)
    print("UNKNOWN", parser.parse_known_args(words)[1])
"""


@pytest.mark.parametrize(
    ("router", "counter"), [("smg", "smg_router_requests"), ("vllm-router", "vllm_router_requests")]
)
def test_a_router_is_gated_sampled_updated_and_watched(login, router, counter):
    frontend = {"type": router, "args": {"api-key": KEY, "policy": "round_robin"}}
    frontend["env"] = {"PATH": f"{ROUTERS}:/usr/bin:/bin"}
    recipe = faulty_recipe(script="post('/v1/completions', model='unused', prompt='a', max_tokens=1).getresponse()")
    recipe = changed(recipe, frontend=frontend, observability=None, health_check={"stall_seconds": 20})
    recipe["roles"]["agg"] |= {"workers": 2, "args": {"api-key": KEY, "served-model-name": "unused"}}
    if router == "vllm-router":
        server = login.write("vllm", f'#!/bin/sh\nexec {sys.executable} -m sglang.launch_server "$@"\n')
        server.chmod(0o755)
        recipe["engine"] = {"type": "vllm", "vllm_serve_binary": str(server)}
    (run,) = login.launch(recipe, "--keep", "10m")

    run.await_event("kept")
    assert [event["state"] for event in run.events("benchmark_ended")] == ["succeeded"], run.story()
    assert "all 2 workers have registered" in run.story()
    assert counter in run.log("raw_prometheus.jsonl")
    assert login.update(run, "roles.agg.env.A=1") == {
        "keep": [],
        "stop": ["agg-0", "agg-1", "router-0"],
        "start": ["agg-0", "agg-1", "router-0"],
        "revision": 2,
        "state": "ready",
        "cause": None,
    }
    assert KEY not in run.story()
    login("cancel", run.path)
    run.assert_nothing_left()


def test_the_routers_parsers_take_every_flag_that_we_add():
    role = {"workers": 1, "gpus": 8, "args": {"data-parallel-size": 8}}
    commands = []
    for router, engine, package in (("smg", "sglang", "smg"), ("vllm-router", "vllm", "vllm_router")):
        for roles in ({"agg": role}, {"prefill": role, "decode": role}):
            recipe = changed(SGLANG | {"roles": roles}, engine=engine, frontend={"type": router})
            words = [
                re.sub(r"<node\d+\.ip>", "127.0.0.1", word) for word in argv(topologies(recipe)[0].plan, "router-0")
            ]
            commands.append((package, [*words[2 if router == "smg" else 1 :], "--no-such-flag"]))
    done = subprocess.run(
        [ROUTERS / "python", "-c", PARSE], input=json.dumps(commands), capture_output=True, text=True, timeout=200
    )
    assert done.stdout.splitlines() == ["UNKNOWN ['--no-such-flag']"] * 4, done.stderr[-3000:]


def test_vllms_sidecar_has_every_flag_that_we_add():
    role = {"workers": 1, "gpus": 1}
    recipe = changed(SGLANG | {"roles": {"prefill": role, "decode": role}}, engine="vllm", dynamo={"sidecar": True})
    (step,) = (step for step in process(topologies(recipe)[0].plan, "prefill-0").shell if step.name == "sidecar")
    module, *flags = re.findall(r"'(--[\w-]+|dynamo\.[\w.]+)'", str(step.text))
    usage = subprocess.run([sglang.PYTHON, "-m", module, "--help"], capture_output=True, text=True)
    assert flags == [flag for flag in flags if f" {flag} <" in usage.stdout] != []


def test_sglang_serves_through_its_sidecar_and_fails_with_it(login):
    recipe = sglang.cpu_recipe(login.cwd)
    agg = changed(recipe["roles"]["prefill"], args={"disaggregation-transfer-backend": None})
    recipe = changed(recipe | {"roles": {"agg": agg}}, dynamo={"sidecar": True}, benchmark=SHORT_BENCHMARK)
    (run,) = login.launch(sglang.with_tiny_model(recipe, login.cwd), "--keep", "10m")

    assert run.await_event("benchmark_ended", 600)["state"] == "succeeded", run.story()
    assert "sglang:" in run.log("raw_prometheus.jsonl")
    (beside,) = (p for p in run.processes() if p.cmdline()[1:3] == ["-m", "dynamo.sglang.sidecar"])
    beside.kill()
    assert "sidecar exited with status 137" in str(eventually(lambda: login.status(run)["cause"]))
    login("cancel", run.path)
    run.assert_nothing_left()
