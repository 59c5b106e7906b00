"""The results of aiperf, SGLang's client and lm-eval, under the keys of sa-bench's files and of pdctl's scores."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from launcher.measure.cache_use import CEILING, TOLD_HITS
from launcher.measure.failed_requests import failure_keys

_STATISTICS = {"mean": "avg", "median": "p50", "std": "std", "p90": "p90", "p99": "p99"}
# What aiperf calls inter-token latency is each request's mean, which is TPOT.
_AIPERF_LATENCIES = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2el": "request_latency",
}


def from_aiperf(export: Mapping[str, Any], concurrency: int | None = None) -> dict[str, Any]:
    """Convert `profile_export_aiperf.json`. A run on a trace's own schedule has a concurrency of 0."""

    def figure(name: str, statistic: str = "avg") -> float:
        value = float((export.get(name) or {}).get(statistic) or 0)
        return value if math.isfinite(value) else 0.0

    completed, duration = round(figure("request_count")), figure("benchmark_duration")
    inputs = figure("total_isl") or figure("input_sequence_length") * completed
    errors, cancelled = [], 0
    for entry in export.get("error_summary") or ():
        details = entry.get("error_details") or {}
        # With --request-cancellation-rate, aiperf cuts requests off itself, and lists them as errors.
        if details.get("type") == "RequestCancellationError":
            cancelled += round(entry.get("count") or 0)
        else:
            error = (f"HTTP {details['code']}: " if details.get("code") else "") + str(details.get("message"))
            errors.append((error[:300], round(entry.get("count") or 1)))
    result: dict[str, Any] = {
        "backend": "aiperf",
        "max_concurrency": _concurrency(export.get("input_config")) if concurrency is None else concurrency,
        "duration": duration,
        "completed": completed,
        "failed": max(round(figure("error_request_count")) - cancelled, 0),
        "cancelled": cancelled,
        **failure_keys(errors),
        "total_input_tokens": round(inputs),
        "total_output_tokens": round(figure("total_osl") or figure("output_sequence_length") * completed),
        "request_throughput": figure("request_throughput"),
        "output_throughput": figure("output_token_throughput"),
        "total_token_throughput": figure("output_token_throughput") + (inputs / duration if duration else 0),
    }
    result["num_prompts"] = completed + result["failed"]
    with contextlib.suppress(KeyError, TypeError, ValueError):
        for edge in ("start", "end"):
            result[f"benchmark_{edge}_time_unix"] = datetime.fromisoformat(export[f"{edge}_time"]).timestamp()
    if "total_usage_prompt_cache_read_tokens" in export:
        result[TOLD_HITS] = round(figure("total_usage_prompt_cache_read_tokens"))
    if pages := figure("theoretical_prefix_cache_hit", "count"):
        result[CEILING] = figure("theoretical_prefix_cache_hit", "sum") / pages
    if "goodput" in export:
        result["request_goodput"] = figure("goodput")
    for ours, theirs in _AIPERF_LATENCIES.items():
        result |= {f"{s}_{ours}_ms": figure(theirs, key) for s, key in _STATISTICS.items() if figure(theirs, key)}
    return result


def _concurrency(config: Any) -> int:
    """Where aiperf records it has moved between versions. Its last phase is the measured one."""
    if isinstance(config, dict) and isinstance(config.get("concurrency"), (int, float)):
        return int(config["concurrency"])
    items = list(config.values()) if isinstance(config, dict) else config if isinstance(config, list) else []
    return next(filter(None, map(_concurrency, reversed(items))), 0)


def cancels_requests(config: Any) -> bool:
    """Whether aiperf's `input_config` has it cut requests off: when a phase's time is up, or at a given rate."""
    if isinstance(config, dict):
        keys = ("duration", "benchmark_duration", "warmup_duration", "cancellation", "request_cancellation_rate")
        return any(map(config.get, keys)) or any(map(cancels_requests, config.values()))
    return isinstance(config, list) and any(map(cancels_requests, config))


def from_sglang(line: Mapping[str, Any], sent: int) -> dict[str, Any]:
    """Convert what SGLang's client writes to `--output-file`, for a run of `sent` requests."""
    counts = ("max_concurrency", "completed", "total_input_tokens", "total_output_tokens")
    result: dict[str, Any] = {key: round(line[key]) for key in counts}
    result |= {key: line[key] for key in ("duration", "request_throughput", "output_throughput")}
    result |= {
        "backend": "sglang",
        "isl": line.get("random_input_len"),
        "osl": line.get("random_output_len"),
        "num_prompts": sent,
        "failed": sent - result["completed"],
        "total_token_throughput": line["input_throughput"] + line["output_throughput"],
    }
    # The client reports the requested lengths, so only its retokenized count shows that no text came back.
    if line.get("total_output_tokens_retokenized") == 0:
        result["total_output_tokens"] = 0
    for key, value in line.items():
        if re.fullmatch(r"(mean|median|std|p90|p99)_(ttft|tpot|itl|e2e_latency)_ms", key) and value and value == value:
            result[key.replace("e2e_latency", "e2el")] = value
    return result


def from_lm_eval(results: Mapping[str, Any]) -> tuple[dict[str, float], dict[str, int]]:
    """Return each score in lm-eval's `results_*.json`, by its task, metric and filter, and the answers behind each."""
    scores, counts = {}, {}
    for task, figures in results["results"].items():
        for key, value in figures.items():
            if "," in key and "stderr" not in key and isinstance(value, (int, float)):
                name = f"{task} {key}".removesuffix(",none")
                scores[name] = float(value)
                if count := results.get("n-samples", {}).get(task, {}).get("effective"):
                    counts[name] = count
    return scores, counts
