"""Records the samples in tests/results/recorded, from jobs on the lab that are each held back by one thing.

It depends on timing, so it is no part of the suite. Run it on a quiet machine after an upgrade of SGLang or Dynamo:

    pytest tests/cluster/record_bottlenecks.py
"""

import contextlib
import json
import threading

import pytest

from tests.results import recordings
from tests.support import sglang
from tests.support.recipes import MOCKER, changed


def load(isl, osl, concurrency, rounds):
    lengths = {"isl": isl, "osl": osl, "random_range_ratio": 1.0, "use_chat_template": False}
    counts = {"concurrencies": [concurrency], "num_prompts_mult": rounds, "num_warmup_mult": 0}
    return {"type": "sa-bench", **lengths, **counts}


def bench(login, run, benchmark):
    file = login.write("benchmark.yaml", {"benchmark": benchmark})
    *_, row = [row for row in login("bench", run.id, "-f", file, "--json", timeout=500).objects if "bottleneck" in row]
    return row


@pytest.mark.sglang
def test_real_sglang_bound_by_each_thing_in_turn(login, lab):
    # A prompt takes several passes, so that on a busy machine too it costs more than tokenizing and routing it.
    prefill = {"chunked-prefill-size": 48, "max-prefill-tokens": 48}
    decode = {"max-running-requests": 6, "max-total-tokens": 2048, "num-reserved-decode-tokens": 8}
    recipe = changed(
        sglang.with_tiny_model(sglang.cpu_recipe(login.cwd), login.cwd),
        frontend={"type": "sglang-router"},
        observability={"scrape_interval_seconds": 0.2},
        roles={
            role: {"args": {"decode-log-interval": 2, **args}}
            for role, args in (("prefill", prefill), ("decode", decode))
        },
    )
    (run,) = login.launch(recipe)
    run.await_event("serving", 500)

    rows = {
        "neither": bench(login, run, load(64, 60, 1, 3)),
        "prefill": bench(login, run, load(256, 2, 6, 5)),
        "decode": bench(login, run, load(16, 40, 24, 1)),
        "kv_cache": bench(login, run, load(500, 100, 9, 1)),
    }
    node = next(event["node"] for event in run.events("started") if event["process"] == "prefill-0")
    # A request's KV cache is 100 kB, which now takes two seconds.
    with throttled(lab, node, "400kbit"):
        rows["transfer"] = bench(login, run, load(200, 4, 1, 3))
    assert {kind: row["bottleneck"] for kind, row in rows.items()} == {kind: kind for kind in rows}
    for number, kind in enumerate(rows, 1):
        recordings.save(run.path, number, f"sglang-{kind}")


@contextlib.contextmanager
def throttled(lab, node, rate):
    lab("on", node, *f"tc qdisc add dev bond0 root tbf rate {rate} burst 8k latency 100ms".split())
    try:
        yield
    finally:
        lab("on", node, "tc", "qdisc", "del", "dev", "bond0", "root")


def test_a_slow_worker_and_a_router_that_favours_one(login):
    """Real SGLang workers that share this machine's cores would never be equally fast, so these are mockers."""
    recipe = changed(
        MOCKER,
        engine={"engine_type": "vllm", "speedup_ratio": 0.3},
        roles={"prefill": None, "decode": None, "agg": {"workers": 3, "gpus": 4}},
        observability={"scrape_interval_seconds": 0.25},
    )
    (run,) = login.launch(recipe)
    run.await_event("serving")
    (victim,) = (p for p in run.processes() if p.environ().get("PDCTL_STEP", "").endswith("/agg-1") and is_mocker(p))

    assert bench(login, run, load(64, 20, 6, 5))["bottleneck"] != "slow_worker"
    with slowed(victim):
        row = bench(login, run, load(64, 20, 6, 3))
    assert (row["bottleneck"], row["bottleneck_worker"]) == ("slow_worker", "agg-1")

    # This router goes by the cache alone. Every prompt is the same, and the first point leaves it with one worker.
    login.update(
        run,
        "frontend.args.router-mode=kv",
        "frontend.args.router-prefill-load-scale=1000",
        "frontend.args.no-router-kv-events=true",
    )
    line = json.dumps({"messages": [{"role": "user", "content": "Tell me a story. " * 100}], "max_tokens": 20})
    dataset = login.write("same.jsonl", (line + "\n") * 40)
    same = {"dataset_name": "custom", "dataset_path": str(dataset), "num_warmup_mult": 0, "num_prompts_mult": 6}
    assert bench(login, run, {"type": "sa-bench", "concurrencies": [1, 4], **same})["bottleneck"] == "routing"
    for number, name in enumerate(("even", "slow_worker", "routing"), 1):
        recordings.save(run.path, number, f"mocker-{name}")


def is_mocker(process):
    return "dynamo.mocker" in process.cmdline()


@contextlib.contextmanager
def slowed(process):
    """Let a process run for a tenth of the time."""
    is_over = threading.Event()

    def hinder():
        while not is_over.wait(0.01):
            process.suspend()
            is_over.wait(0.09)
            process.resume()

    (thread := threading.Thread(target=hinder)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
