"""One measured point: reading its file, whoever wrote it, and the figures that InferenceX publishes for it."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RESULT_FILES = "*results_concurrency_*.json"
_LATENCY = re.compile(r"((?:mean|median|std|p[0-9][0-9.]*)_(?:ttft|tpot|itl|e2el))_ms")
_REQUIRED = ("output_throughput", "total_token_throughput")


class Unreadable(Exception):
    """A file has the name of a result, and cannot be read as one."""


@dataclass(frozen=True)
class Gpus:
    """The GPUs of a job's workers. Aggregated workers both prefill and decode, so all three are equal for them."""

    total: int
    prefill: int
    decode: int

    @staticmethod
    def of(prefill: int, decode: int, agg: int) -> Gpus | None:
        total = prefill + decode + agg
        return Gpus(total, prefill + agg or total, decode + agg or total) if total else None


def read_json(path: Path) -> dict[str, Any]:
    """Raises Unreadable."""
    try:
        if not path.is_file():
            raise Unreadable("it is not a file")
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise Unreadable(str(error.strerror)) from None
    except json.JSONDecodeError as error:
        raise Unreadable(f"it is cut short, or not JSON (line {error.lineno}: {error.msg})") from None
    except (ValueError, RecursionError):
        raise Unreadable("it is not JSON") from None
    if not isinstance(value, dict):
        raise Unreadable("it is not a JSON object")
    return value


def number(value: Any) -> float | None:
    """Return a figure, or None for anything that cannot be one."""
    is_figure = isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < 1e18
    return value if is_figure else None


def as_result(data: Mapping[str, Any], *also: str) -> dict[str, Any]:
    """Return a result without its lists of samples. Raises Unreadable if it lacks a figure that results have."""
    if missing := [key for key in (*also, *_REQUIRED) if number(data.get(key)) is None]:
        raise Unreadable(f"it is not a benchmark result: it has no figure for {', '.join(missing)}")
    return {
        key: value
        for key, value in data.items()
        if isinstance(value, (str, bool)) or (isinstance(value, (int, float)) and number(value) is not None)
    }


def why_invalid(result: Mapping[str, Any]) -> str | None:
    """Return why a result is not valid, or None. srtctl's client does not say, so its counts are checked too."""
    sent, completed = number(result.get("num_prompts")), number(result.get("completed"))
    if result.get("valid") is False:
        return str(result.get("invalid_reason") or result.get("reason") or "its client marked it invalid")
    if sent and completed is not None and completed < sent:
        return f"{sent - completed:,.0f} of {sent:,.0f} requests failed"
    if failed := number(result.get("failed")):
        return f"{failed:,.0f} requests failed"
    if not result["output_throughput"] or result.get("total_output_tokens") == 0:
        return "no tokens came back"
    return None


def published(result: Mapping[str, Any], gpus: Gpus | None) -> dict[str, float]:
    """Return the figures under InferenceX's names: rates per GPU, times in seconds, and tokens a second per user."""
    total, output = result["total_token_throughput"], result["output_throughput"]
    metrics = {}
    if gpus:
        metrics["tput_per_gpu"] = total / gpus.total
        metrics["output_tput_per_gpu"] = output / gpus.decode
        metrics["input_tput_per_gpu"] = (total - output) / gpus.prefill
    for key, value in result.items():
        if (match := _LATENCY.fullmatch(key)) and number(value) is not None:
            metrics[match[1]] = value / 1000
            if "tpot" in key and value and math.isfinite(1000 / value):
                metrics[match[1].replace("tpot", "intvty")] = 1000 / value
    return metrics


def read_points(logs: Path) -> list[dict[str, Any]]:
    """Return the results under a job's `logs/`, by concurrency."""
    points = []
    for path in sorted(logs.glob(f"*/{RESULT_FILES}")):
        with contextlib.suppress(Unreadable):
            points.append(as_result(read_json(path), "max_concurrency"))
    return sorted(points, key=lambda point: point["max_concurrency"])
