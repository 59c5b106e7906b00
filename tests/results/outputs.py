"""Output directories with chosen figures, laid out as pdctl and srtctl write them, and readers of their reports."""

import json
from html.parser import HTMLParser
from pathlib import Path

import yaml

from launcher.plan_file import dumps
from tests.support.recipes import SGLANG, changed, plan_of

BENCHMARK = {"type": "sa-bench", "isl": 1000, "osl": 100, "concurrencies": [4, 16]}
AIPERF = {
    "request_count": {"avg": 10},
    "benchmark_duration": {"avg": 2},
    "total_isl": {"avg": 6000},
    "total_osl": {"avg": 400},
    "output_token_throughput": {"avg": 200},
    "inter_token_latency": {"p50": 5},
    "input_config": {"loadgen": {"concurrency": 4}},
}


def result(concurrency, total=8000, ttft=100, tpot=10, **more):
    figures = {"total_token_throughput": total, "output_throughput": total / 10, "duration": 20}
    figures |= {"median_ttft_ms": ttft, "p99_ttft_ms": 3 * ttft, "median_tpot_ms": tpot, "p99_tpot_ms": tpot}
    counts = {"num_prompts": 40, "completed": 40, "total_output_tokens": 4040}
    return {"model_id": "m", "max_concurrency": concurrency, **counts, **figures, **more}


def put(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = value if isinstance(value, list) else [value]
    path.write_text(value if isinstance(value, str) else "".join(json.dumps(line) + "\n" for line in lines))
    return path


def srtctl_job(root, number, name, results, gpus="gpus_12_ctx_4_gen_8", **metadata):
    folder = Path(root, str(number))
    put(folder / f"{number}.json", {"version": "2.0", "job_id": str(number), "job_name": name, **metadata})
    (folder / "logs").mkdir()
    for one in results:
        put(folder / f"logs/sa-bench_isl_1000_osl_100/results_concurrency_{one['max_concurrency']}_{gpus}.json", one)
    return folder


def pdctl_job(root, number, name, results, change=None, cause=None, **metadata):
    folder = srtctl_job(root, number, name, results, "gpus_8_ctx_4_gen_4", pdctl={}, **metadata)
    put(folder / "plan.json", dumps(plan_of(changed(changed(SGLANG, name=name, benchmark=BENCHMARK), change))))
    events = [
        {"time": 100, "event": "job_started", "nodes": ["tray07", "tray08"]},
        {"time": 101, "event": "started", "process": "decode-0", "role": "decode"},
        {"time": 143.5, "event": "ready", "process": "decode-0"},
        {"time": 150, "event": "serving"},
        {"time": 900, "event": "ended", "state": "failed" if cause else "succeeded", "cause": cause},
    ]
    put(folder / "events.jsonl", events)
    return folder


def with_recipe(folder, change=None):
    """Store the recipe that a job was launched from."""
    name = json.loads((folder / f"{folder.name}.json").read_text())["job_name"]
    put(folder / "sbatch_script.sh", "")
    put(folder / "recipe.lock.yaml", yaml.safe_dump(changed(changed(SGLANG, name=name, benchmark=BENCHMARK), change)))
    return folder


class Page(HTMLParser):
    """What reads without scripts."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += "" if self.cdata_elem else data


def pick(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]
