"""Whether the workers have let go of every request. One that they still hold has leaked, and slows what follows."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from launcher.measure.metrics import read_loads, read_metrics
from launcher.programs.health.workers import SIGNALS, reading_at
from launcher.web import UNREACHABLE, fetch

DRAIN_SECONDS = 30.0
_SETTLE_SECONDS = 2.0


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
    with contextlib.suppress(*UNREACHABLE, ValueError, KeyError, TypeError, AttributeError):
        reading = read_metrics(url + "/metrics", SIGNALS)
        reading = reading if reading and reading.held is not None else read_loads(url, SIGNALS)
        return None if not reading or reading.held is None else round(reading.held)
    return None


def refresh_gauges(url: str, timeout: float) -> None:
    """Send one request for one token to a worker whose count of requests may be stale.

    An engine may update its gauges only with the output of a step. If its last requests are aborted it takes no
    further step, and goes on counting them until the next request.
    """
    with contextlib.suppress(*UNREACHABLE, ValueError, LookupError, TypeError):
        if reading_at(url + "/metrics").may_be_stale:
            model = json.loads(fetch(url + "/v1/models", timeout=5)[1])["data"][0]["id"]
            fetch(url + "/v1/completions", {"model": model, "prompt": "1", "max_tokens": 1}, timeout)
