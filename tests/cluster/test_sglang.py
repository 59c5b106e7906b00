"""Real SGLang on a CPU, under Dynamo, on the lab."""

import json
import re
import subprocess

import pytest

from tests.results.outputs import put
from tests.support import sglang
from tests.support.command import Run, eventually
from tests.support.recipes import MASTER, changed

pytestmark = pytest.mark.sglang

ASK = """
import json, os, time, urllib.request

def ask(text, tokens):
    body = {"model": "gpt2", "messages": [{"role": "user", "content": text}], "max_tokens": tokens, "temperature": 0}
    url = "http://{SRT_FRONTEND_HOST}:{SRT_FRONTEND_PORT}/v1/chat/completions".format(**os.environ)
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request, timeout=200))

print("ANSWER", json.dumps(ask(os.environ["QUESTION"], 6)))
"""
KEYS = """
while True:
    metrics = urllib.request.urlopen("http://{SRT_SERVICE_MOONCAKE_MASTER_IPS}:8702/metrics".format(**os.environ)).read()
    if b"master_key_count 0" not in metrics:
        break
    time.sleep(0.5)
print(metrics.decode())
"""
FEW = {"num_prompts_mult": 2, "num_warmup_mult": 0}


def asking(script):
    return {"type": "custom", "command": 'python3 -c "$SCRIPT"', "env": {"SCRIPT": script, "QUESTION": sglang.QUESTION}}


def installed():
    """Return the environment's packages, as its own importlib has them."""
    script = "import importlib.metadata as m, json; print(json.dumps({d.name: d.version for d in m.distributions()}))"
    found = json.loads(subprocess.check_output([sglang.PYTHON, "-I", "-c", script]))
    return {name.replace("_", "-"): version for name, version in found.items()}


def answer(run):
    return json.loads(re.search("ANSWER (.*)", run.log("benchmark.out"))[1])


def test_prefill_and_decode_on_two_nodes_answer_and_fill_the_store_before_and_after_an_update(login, lab):
    hicache = {
        "enable-hierarchical-cache": True,
        "hicache-ratio": 2,
        "hicache-io-backend": "direct",
        "hicache-mem-layout": "page_first_direct",
        "hicache-storage-backend": "mooncake",
    }
    store = {"MOONCAKE_PROTOCOL": "tcp", "MC_FORCE_TCP": "1", "MOONCAKE_GLOBAL_SEGMENT_SIZE": str(256 << 20)}
    revision = (sglang.MODEL / ".cache/huggingface/download/config.json.metadata").read_text().split()[0]
    # Both points send these same prompts.
    data = put(login.cwd / "data.jsonl", [{"prompt": f"{n} {sglang.QUESTION}", "expected_output_len": 2} for n in "12"])
    twice = {"type": "sa-bench", "dataset_name": "custom", "dataset_path": str(data), "concurrencies": [1, 2]} | FEW
    recipe = changed(
        sglang.cpu_recipe(login.cwd),
        # Otherwise decode has no gauges until it has made 40 tokens or is 30 seconds old.
        roles={"prefill": {"args": hicache, "env": store}, "decode": {"args": {"decode-log-interval": 1}}},
        services=[MASTER],
        identity={"model": {"revision": revision}, "frameworks": {"sglang": (pip := installed())["sglang"]}},
        benchmark=[asking(ASK + KEYS), twice],
    )
    (run,) = login.launch(recipe, "--keep", "30m")
    run.await_event("kept", 500)

    assert sglang.ANSWER in answer(run)["choices"][0]["message"]["content"]
    nodes = {event["process"]: event["node"] for event in run.events("started")}
    assert nodes["prefill-0"] != nodes["decode-0"]
    assert "Prefill batch" in run.log("*_prefill_w0.out")
    assert "TcpTransport" in run.log("*_decode_w0.out")
    assert int(re.search(r"^master_key_count (\d+)", run.log("benchmark.out"), re.MULTILINE)[1]) > 0

    prefill = run.pid("prefill-0")
    done = login("update", run.id, "--set", "roles.decode.args.max-running-requests=7", "--json", timeout=500)
    assert (done.objects[0]["stop"], done.objects[0]["state"]) == (["decode-0"], "ready")
    assert re.search(r"max_running_requests\W{1,3}7\b", run.log("*_decode_w0.out"))
    logged = len(run.log("*_prefill_w0.out"))
    login("bench", run.id, timeout=500)
    again = Run(run.path / "benchmarks/3")
    assert answer(again)["choices"][0]["message"] == answer(run)["choices"][0]["message"]
    # Every prompt was sent before, and neither prefill's cache nor the store has it any more.
    assert set(re.findall(r"#cached-token: (\d+)", run.log("*_prefill_w0.out")[logged:])) == {"0"}
    assert run.pid("prefill-0") == prefill
    rows = login("report", run.id, "--json").objects
    assert [(row["valid"], row["warm_cache"], row["settings"]) for row in rows] == [
        (True, False, {"roles.decode.args.max-running-requests": value}) for value in (None, None, "7", "7")
    ]
    names = ("sglang", "ai-dynamo", "mooncake-transfer-engine-non-cuda", "torch")
    assert all(row["versions"][name] == pip[name] for row in rows for name in names)
    assert json.loads((again.path / "provenance.json").read_text())["models"]["decode"]["revision"] == revision
    assert [event for event in run.events("warning") if event.get("kind") in ("identity", "drift")] == []

    def top_has_figures():
        prefill, decode = login("top", run.id, "--once", "--json").objects
        return None not in [worker[key] for worker in (prefill, decode) for key in ("running", "queued", "kv_usage")]

    eventually(top_has_figures)
    login("cancel", run.id)
    assert lab.final_state(run) == "CANCELLED"
    run.assert_nothing_left()


def test_one_worker_runs_across_two_nodes_and_its_concurrency_is_searched(login, lab):
    recipe = sglang.cpu_recipe(login.cwd)
    agg = {
        "workers": 1,
        "gpus": 2,
        "args": sglang.FLAGS | {"tp-size": 2},
        "env": recipe["roles"]["decode"]["env"] | {"SGLANG_CPU_OMP_THREADS_BIND": "0|1"},
    }
    benchmark = {"type": "sa-bench", "isl": 64, "osl": 6, "concurrencies": "auto", "num_prompts_mult": 2}
    benchmark |= {"num_warmup_mult": 1, "limits": {"tpot": "100s"}, "auto": {"first": 2, "most": 3}}
    roles = {"prefill": None, "decode": None, "agg": agg}
    (run,) = login.launch(
        sglang.with_tiny_model(changed(recipe, roles=roles, benchmark=benchmark), login.cwd), "--wait", timeout=500
    )

    assert len({event["node"] for event in run.events("started") if event["role"] == "agg"}) == 2
    assert "TP1" in run.log("*_agg_w0.out")
    result = run.results()["results_concurrency_2_gpus_2.json"]
    assert (result["completed"], result["chat_template"]) == (4, True)
    assert 0.75 * 64 <= result["total_input_tokens"] / 4 <= 66
    chosen = run.events("result")[-1]["search"]["concurrency"]
    rows = login("report", run.path, "--json").objects
    assert [(row["repeats"], row["meets_limits"]) for row in rows if row["concurrency"] == chosen] == [(2, True)] * 2
    assert {row["concurrency"] for row in rows} == {2, 3}
    assert lab.final_state(run) == "COMPLETED"
    run.assert_nothing_left()


def test_a_flag_of_prefill_is_varied_although_decode_never_forgets_a_prefill_worker(login, lab):
    waits = ("HEARTBEAT_MAX_FAILURE", "BOOTSTRAP_TIMEOUT", "WAITING_TIMEOUT")
    benchmark = {"type": "sa-bench", "isl": 32, "osl": 4, "concurrencies": [2]} | FEW
    environment = {f"SGLANG_DISAGGREGATION_{name}": "100000" for name in waits}
    recipe = changed(sglang.cpu_recipe(login.cwd), environment=environment, benchmark=benchmark)
    (run,) = login.launch(recipe, "--serve-only")
    run.await_event("serving", 500)
    key = "roles.prefill.args.max-running-requests"
    with login.start("bench", run.id, "--vary", f"{key}=null,3", "--repeats", "1") as terminal:
        run.await_event("benchmark_ended", 500, number=2, state="succeeded")
        login("cancel", run.id)
        said = terminal.communicate(timeout=200)[0]
    assert run.events("update_started")[0]["start"] == ["prefill-0", "decode-0"]
    assert "The job ended after 2 of 2 combinations" in said
    assert (run.path / "vary/1/best.yaml").exists()
    run.assert_nothing_left()
