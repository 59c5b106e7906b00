"""Replay, hand-off and the output store on the lab."""

import json
import sys

import pytest

from tests.support import sglang
from tests.support.dumps import PROMPT_TOKENS, RESPONSE_TOKENS, write_with_torch
from tests.support.recipes import BARE, MASTER, MOCKER, STORE, changed

OUTPUT_STORE = [MASTER | {"options": {"output_store": True}}, changed(STORE, env={"MOONCAKE_LOCAL_BUFFER_SIZE": "0"})]

CLIENT = """
import ctypes, http.client, json, os, socket, sys
from mooncake.store import MooncakeDistributedStore

env, store = os.environ, MooncakeDistributedStore()
own = env["MC_TCP_BIND_ADDRESS"] = socket.gethostbyname(socket.gethostname())
writing = sys.argv[1] == "write"
settings = (env["PDCTL_STORE_METADATA"], 0, writing << 24, env["PDCTL_STORE_PROTOCOL"], env["PDCTL_STORE_DEVICES"])
assert store.setup(own, *settings, env["PDCTL_STORE_MASTER"]) == 0
if writing:
    router = http.client.HTTPConnection(env["PDCTL_ROUTER_URL"].removeprefix("http://"))
    body = {"model": env["PDCTL_MODEL"], "prompt": "hello", "max_tokens": 12, "ignore_eos": True}
    router.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
    output = router.getresponse().read()
    assert store.put("rollout/0", output) == 0
else:
    buffer = ctypes.create_string_buffer(1 << 20)
    assert store.register_buffer(ctypes.addressof(buffer), len(buffer)) == 0
    size = store.get_into("rollout/0", ctypes.addressof(buffer), len(buffer))
    output = buffer.raw[:size]
print(output.decode())
"""


def replays(run):
    results = {path.stem: json.loads(path.read_text()) for path in run.path.glob("logs/replay/*.json")}
    for result in results.values():
        assert (result["total_input_tokens"], result["total_output_tokens"]) == (PROMPT_TOKENS, RESPONSE_TOKENS)
        assert (result["valid"], result["completed"], result["empty_samples"]) == (True, 3, 1)
        assert 0 <= result["tail_seconds"] <= result["duration"]
    return results


@pytest.mark.stack
@pytest.mark.sglang
def test_torchs_dumps_are_replayed_against_mockers(login):
    write_with_torch(login.cwd / "0.pt", login.cwd / "eval_0.pt")
    benchmark = {"type": "replay", "dump": "{rollout_id}.pt", "rollouts": 2, "evaluations": True}
    (run,) = login.launch(changed(MOCKER, benchmark=benchmark), "--wait")

    assert {name: result["fell_back"] for name, result in replays(run).items()} == {
        "rollout_0": False,
        "eval_0": False,
        "rollout_1": True,
    }
    assert "falls back to" in run.story()


@pytest.mark.sglang
def test_real_sglang_behind_its_router_passes_the_probe_and_replays_with_offload(login):
    write_with_torch(login.cwd / "dump.pt")
    recipe = sglang.cpu_recipe(login.cwd)
    agg = {"workers": 1, "env": recipe["roles"]["decode"]["env"], "args": sglang.FLAGS | {"chunked-prefill-size": 128}}
    recipe = changed(
        recipe,
        frontend={"type": "sglang-router"},
        roles={"prefill": None, "decode": None, "agg": agg},
        health_check={"slot_leak_probe": True},
        benchmark={"type": "replay", "dump": "dump.pt", "rollouts": 2, "offload": True},
    )
    (run,) = login.launch(sglang.with_tiny_model(recipe, login.cwd), "--wait", timeout=600)

    assert "no worker leaks" in run.story()
    second = replays(run)["rollout_1"]
    assert second["cache_flushed"]
    assert second["release_seconds"] > 0 < second["resume_weights_seconds"]


@pytest.mark.stack
def test_tasks_on_two_nodes_share_an_output_by_what_endpoints_gave_them(login, lab):
    (run,) = login.launch(changed(MOCKER, services=OUTPUT_STORE))
    exports = login("endpoints", run.id, "--wait", "--env").out

    def on(node, action):
        return lab("on", node, "sh", "-c", exports + '"$@"', "-", sys.executable, "-c", CLIENT, action)

    written = on("node05", "write")
    assert json.loads(written)["usage"]["completion_tokens"] == 12
    assert on("node06", "read") == written
    assert "SGLang's own API" in login("endpoints", run.id, "--for", "slime", status=1).err


@pytest.mark.stack
def test_two_output_stores_share_a_node_and_no_port(login, lab):
    recipe = changed(BARE, benchmark=None, services=OUTPUT_STORE, sbatch_directives={"nodelist": "node03", "mem": "4G"})
    runs = [login.launch(recipe)[0] for _ in range(2)]
    flags = [login("endpoints", run.id, "--wait", "--for", "miles").out.split() for run in runs]

    assert [words[:2] + words[3:] for words in flags] == [
        ["--use-output-store", "--output-store-mooncake-master", "--output-store-protocol", "tcp"]
    ] * 2
    assert len({words[2] for words in flags}) == 2
    assert all(words[2].startswith("10.77.0.3:") for words in flags)
    assert [login.status(run)["state"] for run in runs] == ["ready", "ready"]
