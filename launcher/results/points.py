"""Reads the result files of a job's benchmark."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any


def read_points(logs: Path) -> list[dict[str, Any]]:
    """Return the results under a job's `logs/`, by concurrency."""
    points = []
    for path in logs.glob("*/results_concurrency_*.json"):
        try:
            point = json.loads(path.read_bytes())
        except (OSError, ValueError):
            continue
        if isinstance(point, dict) and isinstance(point.get("max_concurrency"), int):
            points.append(point)
    return sorted(points, key=lambda point: point["max_concurrency"])
