"""The real SGLang router in front of real SGLang on a CPU, and the real parsers of every flag that pdctl adds."""

import json
import os
import re
import subprocess

import pytest

from tests.support import sglang
from tests.support.recipes import SGLANG, changed, topologies

pytestmark = pytest.mark.sglang

ASK = """
import json, os, urllib.request
messages = [{"role": "user", "content": os.environ["QUESTION"]}]
body = {"model": "gpt2", "messages": messages, "max_tokens": 6, "temperature": 0}
url = "http://{SRT_FRONTEND_HOST}:{SRT_FRONTEND_PORT}/v1/chat/completions".format(**os.environ)
request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
request.add_header("Authorization", "Bearer " + os.environ["OPENAI_API_KEY"])
print(json.load(urllib.request.urlopen(request, timeout=300))["choices"][0]["message"]["content"])
"""
PARSE = """
import argparse, asyncio, json, sys
import dynamo.frontend.main, dynamo.sglang.args
from sglang.srt.server_args import ServerArgs
from sglang_router.launch_router import parse_router_args

server = argparse.ArgumentParser(allow_abbrev=False)
ServerArgs.add_cli_args(server)
parsers = {
    "sglang.launch_server": server.parse_args,
    "dynamo.sglang": lambda words: asyncio.run(dynamo.sglang.args.parse_args(words)),
    "dynamo.frontend": lambda words: dynamo.frontend.main.parse_args(),
    "sglang_router.launch_router": parse_router_args,
}
for module, *words in json.load(sys.stdin):
    sys.argv = [module, *words]
    try:
        parsers[module](words)
        print("PARSED", module)
    except SystemExit:
        print("REFUSED", module)
"""


def test_the_router_serves_the_newest_sglang_and_the_profiler_writes_traces(login, lab):
    steps = {"start_step": 1, "stop_step": 2}
    keys = {"args": {"api-key": "sesame", "admin-api-key": "sesame"}}
    variables = {"SCRIPT": ASK, "QUESTION": sglang.QUESTION}
    recipe = changed(
        sglang.cpu_recipe(login.cwd, newest=True),
        frontend={"type": "sglang-router", "args": {"api-key": "sesame"}},
        roles={"prefill": keys, "decode": keys},
        profiling={"type": "torch", "prefill": steps, "decode": steps},
        benchmark={"type": "custom", "command": 'python3 -c "$SCRIPT"', "env": variables},
    )
    (run,) = login.launch(recipe, "--wait", timeout=600)

    assert sglang.ANSWER in run.log("benchmark.out")
    assert f"sglang-{sglang.NEWEST}/" in run.log("*_prefill_w0.out")
    assert "Prefill batch" in run.log("*_prefill_w0.out")
    assert "etcd" not in [event["process"] for event in run.events("started")]
    assert list(run.path.glob("logs/profiles/decode/*.trace.json.gz")), run.log("*_decode_w0.out")[-3000:]
    assert lab.final_state(run) == "COMPLETED"
    run.assert_nothing_left()


def test_the_real_parsers_take_every_flag_that_we_add(tmp_path):
    role = {"workers": 1, "gpus": 2, "kv_events": True, "args": {"device": "cpu", "tp-size": 2}}
    base = changed(
        SGLANG | {"roles": {"prefill": role, "decode": role}},
        model={"path": str(sglang.MODEL), "container": "none"},
        resources={"gpus_per_node": 1},
    )
    alone = {"prefill": None, "decode": None, "agg": role}
    recipes = [
        base,
        changed(base, roles=alone, dynamo={"request_plane": "nats"}),
        changed(base, frontend={"type": "sglang-router"}),
        changed(base, frontend={"type": "sglang-router"}, roles=alone),
        changed(base, frontend={"type": "sglang"}, roles=alone),
    ]
    holes = {
        r"<node\d+\.ip>": "127.0.0.1",
        r"<node\d+\.host>": "node",
        r"<port\.\d+>": "23456",
        "<output_dir>": str(tmp_path),
    }
    commands = []
    for recipe in recipes:
        for local in (False, True):
            for process in topologies(recipe, local=local)[0].plan.steps:
                if process.worker or process.role == "frontend":
                    words = json.dumps([str(word) for word in process.argv[2:]])
                    for hole, value in holes.items():
                        words = re.sub(hole, value, words)
                    commands.append(json.loads(words))
    # Each parser is also shown to refuse something.
    wrong = [[*words, "--no-such-flag"] for words in {words[0]: words for words in commands}.values()]
    (tmp_path / "logs").mkdir()

    done = subprocess.run(
        [sglang.PYTHON, "-c", PARSE],
        input=json.dumps(commands + wrong),
        env=os.environ | sglang.VARIABLES,
        capture_output=True,
        text=True,
        timeout=400,
    )

    verdicts = re.findall("^(?:PARSED|REFUSED) .*", done.stdout, re.MULTILINE)
    assert verdicts == [f"PARSED {w[0]}" for w in commands] + [f"REFUSED {w[0]}" for w in wrong], done.stderr[-3000:]
    assert len(wrong) == 4
