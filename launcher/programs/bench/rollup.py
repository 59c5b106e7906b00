"""`benchmark-rollup.json` and `.csv`: every point of a job in one file, under srtctl's names."""

from __future__ import annotations

import contextlib
import csv
import fnmatch
import io
import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from launcher.programs.bench.figures import percentile
from launcher.programs.bench.folder import Folder
from launcher.programs.bench.unusable import Unusable

_RUN_KEYS = {
    "concurrency": "max_concurrency",
    "throughput_toks": "output_throughput",
    "request_throughput": "request_throughput",
    **{f"{name}_{stat}_ms": f"{stat}_{name}_ms" for name in ("ttft", "tpot", "itl") for stat in ("mean", "p99")},
    "e2el_mean_ms": "mean_e2el_ms",
    "completed_requests": "completed",
    **{key: key for key in ("total_input_tokens", "total_output_tokens", "valid", "invalid_reason", "rehearsal")},
    "failure_rate": "failure_rate",
}
_GPUS = re.compile(r"gpus_([0-9]{1,9})(?:_ctx_([0-9]{1,9})_gen_([0-9]{1,9}))?")
_RUNNING = re.compile(rb"#running-req: *([0-9]+)")
#: How much of the end of each decode log is read.
_LOG_BYTES = 32 << 20


def gpus_in(name: str) -> tuple[int, int, int] | None:
    """Return all, prefill and decode GPUs, from the name of a result file. The last two are 0 if aggregated."""
    match = _GPUS.search(name)
    return (int(match[1]), int(match[2] or 0), int(match[3] or 0)) if match else None


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Return rows as CSV in which no text is a spreadsheet's formula."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        value = value.replace("\0", "")
        return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r") else value
    return float(f"{value:.9g}") if isinstance(value, float) else value


def write_rollup(logs: Folder, kind: str, name: str, suffix: str, results: Sequence[Mapping[str, Any]]) -> None:
    first = results[0]
    rollup = {
        "benchmark_type": kind,
        "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "config": {"model": first["model_id"], "isl": first.get("isl"), "osl": first.get("osl")},
        "runs": [{ours: result.get(key) for ours, key in _RUN_KEYS.items()} for result in results],
    }
    gpus, _, decode = gpus_in(suffix) or (0, 0, 0)
    running = _busy_decode_batch(logs)
    rows = [
        {
            "Config": name or result["model_id"],
            "Total GPU Count": gpus,
            "Decode GPU Count": decode or gpus,
            "Concurrency": result["max_concurrency"],
            "Total Token Throughput": result.get("total_token_throughput"),
            "Output Token Throughput": result.get("output_throughput"),
            **{f"Median {key.upper()}": result.get(f"median_{key}_ms") for key in ("ttft", "tpot", "itl")},
            "P90 Decode Running Requests": running,
            "Output Token Throughput per User": 1000 / tpot if (tpot := result.get("median_tpot_ms")) else None,
            "Total Token Throughput per GPU": result.get("total_token_throughput", 0) / gpus if gpus else None,
            "Valid": result["valid"],
            "Rehearsal": result["rehearsal"],
        }
        for result in sorted(results, key=lambda result: result["max_concurrency"])
    ]
    texts = {"json": json.dumps(rollup, indent=1) + "\n", "csv": csv_text([rows[0], *(row.values() for row in rows)])}
    for ending, text in texts.items():
        logs.write(f"benchmark-rollup.{ending}", text.encode("utf-8", "replace"))


def _busy_decode_batch(logs: Folder) -> int | None:
    """Return the 90th percentile of the batch sizes that SGLang's decode workers logged."""
    sizes: list[int] = []
    for name in fnmatch.filter(logs.names(), "*_decode_w*.out"):
        # This figure is not worth a wait, or a job.
        with contextlib.suppress(Unusable):
            sizes += map(int, _RUNNING.findall(logs.read_from(name, -_LOG_BYTES, is_patient=False)))
    return round(percentile(sorted(sizes), 0.9)) if sizes else None
