"""Workers with Dynamo's sidecar: their commands, and that engine and sidecar end together."""

import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from launcher.runtime.bind import script
from tests.support.command import eventually
from tests.support.recipes import SGLANG, argv, changed, env, flag, plan_of, process, said

WITH = changed(SGLANG, dynamo={"sidecar": True})


def sidecar(plan, name):
    """Return the words that follow the engine's pid: its port, the time limit, and the sidecar's command."""
    texts = [str(step.text) for step in process(plan, name).shell if step.name == "sidecar"]
    return texts[0].rpartition('"$$" ')[2].replace("'", "").removesuffix(" &") if texts else None


def aggregated(engine, gpus, **role):
    return WITH | {"engine": engine, "roles": {"agg": {"workers": 1, "gpus": gpus, **role}}}


def test_sglang_runs_its_own_server():
    plan = plan_of(changed(WITH, dynamo={"sidecar_args": ["--grpc-connections", "4"]}))
    assert argv(plan, "prefill-0")[:3] == ["python3", "-m", "sglang.launch_server"]
    assert {"--incremental-streaming-output", "--grpc-port"} <= set(argv(plan, "decode-0"))
    assert not {"--request-plane", "--dump-config-to"} & set(argv(plan, "decode-0"))
    assert sidecar(plan, "prefill-0") == (
        "50051 1800 python3 -m dynamo.sglang.sidecar --grpc-endpoint 127.0.0.1:50051 --bootstrap-host <node0.ip>"
        " --grpc-connections 4"
    )
    by_role = changed(SGLANG, roles={"prefill": {"sidecar": True}, "decode": {"sidecar": True}})
    assert plan_of(by_role) == plan_of(WITH)
    assert "decode has none" in said(changed(by_role, roles={"decode": {"sidecar": False}}))[0].message


@pytest.mark.parametrize(
    ("events", "nodes"), [(True, [True, False, True, False]), (False, [True, False, False, False])]
)
def test_another_node_has_a_sidecar_only_if_it_publishes_events(events, nodes):
    args = {"tp-size": 16, "dp-size": 2, "enable-dp-attention": True}
    plan = plan_of(aggregated("sglang", 16, kv_events=events, args=args))
    assert [bool(sidecar(plan, p.name)) for p in plan.steps if p.worker] == nodes
    assert flag(plan, "canary", "--decode") == "1"


def test_vllm_on_one_node_runs_its_rust_server():
    plan = plan_of(aggregated({"type": "vllm", "connector": None}, 2, args={"tp": 2}))
    assert " ".join(argv(plan, "agg-0")) == (
        "vllm-rs serve /model --host 127.0.0.1 --port 6100 --served-model-name m --grpc-port 50051"
        " --tensor-parallel-size 2"
    )
    assert (env(plan, "agg-0")["VLLM_PLUGINS"], env(plan, "agg-0")["CUDA_VISIBLE_DEVICES"]) == ("", "0,1")


@pytest.mark.parametrize(("args", "serving"), [({"dp": 8}, 2), ({"tp": 8}, 1)])
def test_vllm_on_two_nodes_has_a_sidecar_for_each_server(args, serving):
    plan = plan_of(aggregated("vllm", 8, args=args))
    assert argv(plan, "agg-0.1")[:4] == ["python3", "-m", "vllm.entrypoints.cli.main", "serve"]
    assert bool(sidecar(plan, "agg-0.1")) == ("--headless" not in argv(plan, "agg-0.1")) == (serving == 2)
    assert flag(plan, "canary", "--decode") == str(serving)


def test_vllm_cannot_have_several_replicas_that_span_nodes():
    assert "only one replica" in said(aggregated("vllm", 16, args={"tp": 8, "dp": 2}))[0].message


def test_settings_of_a_sidecar_that_is_not_there_are_named():
    assert "has no effect" in said(changed(SGLANG, dynamo={"sidecar_port": 9000}), "warning")[0].message
    assert said(changed(WITH, dynamo={"sidecar_port": 9000}), "warning", rehearse=True) == []


@pytest.mark.parametrize("first", ["engine", "sidecar"])
def test_each_ends_when_the_other_does(tmp_path, first):
    odd, note = 'it\'s $HOME `x` "y"', tmp_path / "note"
    program = tmp_path / "sidecar"
    program.write_text(f'#!/bin/sh\nprintf "%s\\n%s" $$ "$3" >{note}.new; mv {note}.new {note}; exec sleep 600\n')
    program.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as grpc:
        dynamo = {"sidecar_binary": str(program), "sidecar_args": [odd], "sidecar_port": 20000}
        step = process(plan_of(changed(aggregated("sglang", 1), dynamo=dynamo)), "agg-0")
        text = script(replace(step, env={}, argv=(sys.executable, "-c", "import time; time.sleep(600)")))
        text = text.replace("20000", str(grpc.getsockname()[1]))
        with subprocess.Popen(["sh", "-c", text], stdout=subprocess.PIPE, text=True) as engine:
            eventually(note.exists)
            pid, given = note.read_text().split("\n")
            beside = psutil.Process(int(pid))
            os.kill(engine.pid if first == "engine" else beside.pid, signal.SIGKILL)
            status, log = engine.wait(120), engine.stdout.read()
    assert given == odd
    assert not beside.is_running()
    assert status == -(signal.SIGKILL if first == "engine" else signal.SIGTERM)
    assert ("sidecar exited with status 137" in log) == (first == "sidecar")
