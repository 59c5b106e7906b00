"""The settings that a run was measured under, as its recipe has them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from launcher.results.runs import Run
from launcher.secrets import hide

#: A report has these in its titles and columns.
_SHOWN_ELSEWHERE = ("benchmark.type", "benchmark.isl", "benchmark.osl", "benchmark.concurrencies")


def settings_of(run: Run) -> dict[str, str]:
    """Return each key of its recipe by its path, with its value as text."""
    if not run.loaded:
        return {}
    secrets = run.loaded.source.secrets

    def leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for name, item in value.items():
                yield from leaves(item, f"{key}.{name}".lstrip("."))
        elif value is not None and key not in ("name", "schema"):
            yield key, hide(str(value), secrets)

    return dict(leaves(msgspec.to_builtins(run.loaded.recipe), ""))


def varied_settings(runs: Sequence[Run]) -> dict[Run, dict[str, str | None]]:
    """For each run of a job with later benchmarks, return its value of every key that is not always as at launch."""
    by_job: dict[Path, list[Run]] = defaultdict(list)
    for run in runs:
        by_job[run.job_path].append(run)
    varied: dict[Run, dict[str, str | None]] = {}
    for path, own in by_job.items():
        if not any(run.number for run in own):
            continue
        launch, each = settings_of(Run(path, path / "logs")), {run: settings_of(run) for run in own}
        keys = {
            key: None
            for settings in each.values()
            for key in launch | settings
            if settings and launch.get(key) != settings.get(key) and key not in _SHOWN_ELSEWHERE
            # Another type of benchmark has other keys altogether.
            if not key.startswith("benchmark.") or launch.get("benchmark.type") == settings.get("benchmark.type")
        }
        varied |= {run: {key: settings.get(key) for key in keys} for run, settings in each.items() if settings}
    return varied
