"""Results and samples of real jobs, cut down to what names a bottleneck. See tests/cluster/record_bottlenecks.py.

A file's first line has the job's workers and results. The other lines are samples, as in `raw_prometheus.jsonl`.
"""

import json
import re
from collections import defaultdict
from pathlib import Path

from tests.results.outputs import pdctl_job, put

FOLDER = Path(__file__).with_name("recorded")
_SERIES = re.compile(r"running|queue|usage|inflight|retracted|tokens_total|per_stage|latency_seconds|duration_seconds")
_BULK = re.compile(r"routing_key|memory_usage|get_loads|worker_kv_query|fake_output|decode_prepare|^sglang_")
#: The labels that are the same for all of a worker's series.
_CONSTANT = re.compile(r'\b(?:model(?:_name)?|engine_type|\w+_rank|worker_id|dynamo_(?:namespace|component))="[^"]*",?')
_STEPS = 6


def save(job, number, name):
    """Keep one benchmark of a job, with seven samples of each worker."""
    results = [json.loads(path.read_text()) for path in sorted(job.glob(f"benchmarks/{number}/logs/*/results_*.json"))]
    start, end = results[-1]["benchmark_start_time_unix"], results[-1]["benchmark_end_time_unix"]
    states, samples = defaultdict(dict), defaultdict(list)
    for line in map(json.loads, (job / "logs/raw_prometheus.jsonl").read_text().splitlines()):
        if re.fullmatch(r"(prefill|decode|agg)-\d+", source := line["source"]) and line["time"] <= end:
            for series, value in line["values"].items():
                if _SERIES.search(series.partition("{")[0]) and not _BULK.search(series):
                    short = _CONSTANT.sub("", series).replace(",}", "}").removesuffix("{}")
                    states[source][short] = value and round(value, 4)
            # Counters grow from the last sample before the point.
            if line["time"] < start:
                samples[source].clear()
            samples[source].append((line["time"], dict(states[source])))
    lines = []
    for source, own in samples.items():
        before = {}
        for at in sorted({round(n * (len(own) - 1) / _STEPS) for n in range(_STEPS + 1)}):
            time, values = own[at]
            lines.append({"time": time, "source": source, "values": dict(sorted(values.items() - before.items()))})
            before = values
    roles = [source.partition("-")[0] for source in samples]
    figures = [{k: v for k, v in result.items() if not isinstance(v, (str, list, dict))} for result in results]
    head = {"workers": {role: roles.count(role) for role in sorted(set(roles))}, "results": figures}
    lines.sort(key=lambda line: line["time"])
    put(FOLDER / f"{name}.jsonl", "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (head, *lines)))


def recorded_job(root, name, base):
    """Return a job's output directory with a recording in it. `base` changes the recipe to the recording's engine."""
    head, *samples = map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines())
    roles = {"prefill": None, "decode": None} | {role: {"workers": n, "gpus": 4} for role, n in head["workers"].items()}
    levels = [result["max_concurrency"] for result in head["results"]]
    folder = pdctl_job(root, 1, name, head["results"], base | {"roles": roles, "benchmark": {"concurrencies": levels}})
    put(folder / "logs/raw_prometheus.jsonl", samples)
    return folder
