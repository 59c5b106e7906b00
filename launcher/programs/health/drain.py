"""Whether the workers have let go of every request. One that they still hold has leaked, and slows what follows."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from launcher.plan import Signals
from launcher.web import UNREACHABLE, fetch, parse_metrics

DRAIN_SECONDS = 30.0
_SETTLE_SECONDS = 2.0
_SIGNALS = Signals.from_environment(os.environ)


def drain(workers: Mapping[str, str], seconds: float = DRAIN_SECONDS) -> dict[str, int | None]:
    """Wait for each worker, given by name and URL, to be idle.

    Return the requests that each still holds: 0 if it was seen idle, and None if it does not say.
    """
    deadline = time.monotonic() + seconds

    def wait(url: str) -> int | None:
        refresh_at = time.monotonic() + min(seconds / 3, _SETTLE_SECONDS)
        while (count := held(url)) and time.monotonic() < deadline:
            if time.monotonic() >= refresh_at:
                refresh_at = deadline
                refresh_gauges(url, max(deadline - time.monotonic(), 1))
            time.sleep(0.2)
        return count

    with ThreadPoolExecutor(32) as pool:
        return dict(zip(workers, pool.map(wait, workers.values())))


def held(url: str) -> int | None:
    """Return how many requests a worker runs or queues now."""
    try:
        status, text = fetch(url + "/metrics", timeout=5)
        series = parse_metrics(text) if status == 200 else {}
        # Dynamo's own count falls when a request is cancelled, and the engine's may not.
        counts = _in_dynamo(series) or _in_engine(series)
        if counts:
            return round(sum(counts))
        status, text = fetch(url + "/v1/loads", timeout=5)
        if status == 200:
            return sum(int(rank["num_running_reqs"] + rank["num_waiting_reqs"]) for rank in json.loads(text)["loads"])
        status, text = fetch(url + "/get_load", timeout=5)
        return sum(int(rank["num_reqs"]) for rank in json.loads(text)) if status == 200 else None
    except (*UNREACHABLE, ValueError, KeyError, TypeError):
        return None


def refresh_gauges(url: str, timeout: float) -> None:
    """Send one request for one token to a worker whose count of requests may be stale.

    vLLM updates its gauges only with the output of a step. If its last requests are aborted it takes no further step,
    and goes on counting them until the next request.
    """
    with contextlib.suppress(*UNREACHABLE, ValueError, LookupError, TypeError):
        series = parse_metrics(fetch(url + "/metrics", timeout=5)[1])
        if _in_engine(series) and not _in_dynamo(series):
            model = json.loads(fetch(url + "/v1/models", timeout=5)[1])["data"][0]["id"]
            fetch(url + "/v1/completions", {"model": model, "prompt": "1", "max_tokens": 1}, timeout)


def _in_dynamo(series: Mapping[str, float]) -> list[float]:
    inflight = "dynamo_component_inflight_requests{"
    return [count for name, count in series.items() if name.startswith(inflight) and 'endpoint="generate"' in name]


def _in_engine(series: Mapping[str, float]) -> list[float]:
    return [count for name, count in series.items() if name.partition("{")[0] in _SIGNALS.held]
