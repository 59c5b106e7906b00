"""Small HTTP requests to a job's own servers, which never go through a proxy. Runs on nodes: standard library only."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from launcher.step_io import API_KEY

#: What `fetch` raises when a server is not there, or not itself.
UNREACHABLE = (OSError, http.client.HTTPException)


def authorization() -> dict[str, str]:
    """Return the header that lets a request through to the job's own servers. No other server may get it."""
    key = os.environ.get(API_KEY)
    return {"Authorization": f"Bearer {key}"} if key else {}


def fetch(
    url: str, body: Any = None, timeout: float = 10, headers: Mapping[str, str] | None = None, method: str = "GET"
) -> tuple[int, str]:
    """Ask for `url`, or POST `body` to it as JSON. Return the status and the text of the answer."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)
    try:
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        headers = authorization() if headers is None else headers
        if body is None:
            connection.request(method, path, headers=headers)
        else:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json", **headers})
        answer = connection.getresponse()
        return answer.status, answer.read().decode("utf-8", "replace")
    finally:
        connection.close()


def metric_total(text: str, name: str) -> float | None:
    """Return the sum of a Prometheus series over its labels, or None if `text` lacks it."""
    values = re.findall(rf"^{re.escape(name)}(?:\{{.*\}})? +([-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?)", text, re.MULTILINE)
    return sum(map(float, values)) if values else None


_SAMPLE = re.compile(r"^([A-Za-z_:][\w:]*)(?<!_bucket)(?<!_created)(\{.*\})? +([-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?)", re.M)


def parse_metrics(text: str) -> dict[str, float]:
    """Return each finite series of a Prometheus page by its name and labels, without the buckets of histograms."""
    values = {}
    for name, labels, number in _SAMPLE.findall(text):
        with contextlib.suppress(ValueError):
            values[name + labels] = float(number)
    return values
