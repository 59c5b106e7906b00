"""Whether the workers have let go of every request. One that they still hold has leaked, and slows what follows."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from launcher.plan import Signals
from launcher.web import UNREACHABLE, fetch, parse_metrics

DRAIN_SECONDS = 30.0
_SIGNALS = Signals.from_environment(os.environ)


def drain(workers: Mapping[str, str], seconds: float = DRAIN_SECONDS) -> dict[str, int | None]:
    """Wait for each worker, given by name and URL, to be idle.

    Return the requests that each still holds: 0 if it was seen idle, and None if it does not say.
    """
    deadline = time.monotonic() + seconds

    def wait(url: str) -> int | None:
        while (count := held(url)) and time.monotonic() < deadline:
            time.sleep(0.2)
        return count

    with ThreadPoolExecutor(32) as pool:
        return dict(zip(workers, pool.map(wait, workers.values())))


def held(url: str) -> int | None:
    """Return how many requests a worker runs or queues now."""
    try:
        status, text = fetch(url + "/metrics", timeout=5)
        series = parse_metrics(text) if status == 200 else {}
        counts = [value for name, value in series.items() if _counts_requests(name)]
        if counts:
            return round(sum(counts))
        status, text = fetch(url + "/v1/loads", timeout=5)
        if status == 200:
            return sum(int(rank["num_running_reqs"] + rank["num_waiting_reqs"]) for rank in json.loads(text)["loads"])
        status, text = fetch(url + "/get_load", timeout=5)
        return sum(int(rank["num_reqs"]) for rank in json.loads(text)) if status == 200 else None
    except (*UNREACHABLE, ValueError, KeyError, TypeError):
        return None


def _counts_requests(series: str) -> bool:
    name, _, labels = series.partition("{")
    if name == "dynamo_component_inflight_requests":
        return 'dynamo_endpoint="generate"' in labels
    return name in _SIGNALS.held
