"""What a run was measured under: the keys of its recipe, and those in which runs differ."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from launcher.results.runs import Run
from launcher.secrets import hide

#: For each run, the value that it had of some keys. None is a key that is not set.
Varied = dict[Run, dict[str, str | None]]
#: A report has these in its titles and columns.
_OF_WORKLOADS = ("benchmark.type", "benchmark.isl", "benchmark.osl", "benchmark.concurrencies")
_OF_TOPOLOGIES = re.compile(r"roles\.\w+\.(workers|gpus|nodes)")
#: The role or service that a key belongs to. A service's type stands for the service itself.
_OWNER = re.compile(r"roles\.\w+\.|services\.[^.]+\.(?!type$)|")
#: These say how a job was queued, steered or labelled, and explain no figure.
_NO_EFFECT = ("slurm.", "sbatch_directives.", "identity.", "benchmark.auto.", "benchmark.limits.", "health_check.")
_LONGEST_VALUE = 40


def settings_of(run: Run) -> dict[str, str]:
    """Return each key of its recipe by its path, with its value as text. A service goes by its name."""
    if not run.loaded:
        return {}
    secrets = run.loaded.source.secrets

    def leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
        if key == "services":
            value = {service.pop("name"): service for service in value}
        if isinstance(value, dict):
            for name, item in value.items():
                yield from leaves(item, f"{key}.{name}".lstrip("."))
        elif value is not None and key not in ("name", "schema"):
            yield key, hide(_as_text(value), secrets)

    return dict(leaves(msgspec.to_builtins(run.loaded.recipe), ""))


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={_as_text(item)}" for key, item in value.items() if item is not None)
    return f"[{', '.join(map(_as_text, value))}]" if isinstance(value, (list, tuple)) else str(value)


def changed_since_launch(runs: Sequence[Run]) -> Varied:
    """For each run of a job with later benchmarks, return its value of every key that is not always as at launch."""
    by_job: dict[Path, list[Run]] = defaultdict(list)
    for run in runs:
        by_job[run.job_path].append(run)
    varied: Varied = {}
    for own in by_job.values():
        if not any(run.number for run in own):
            continue
        launch, each = settings_of(own[0].job_run), {run: settings_of(run) for run in own}
        keys = {
            key: None
            for settings in each.values()
            for key in launch | settings
            if settings and launch.get(key) != settings.get(key) and key not in _OF_WORKLOADS
            # Another type of benchmark has other keys altogether.
            if not key.startswith("benchmark.") or launch.get("benchmark.type") == settings.get("benchmark.type")
        }
        varied |= {run: {key: settings.get(key) for key in keys} for run, settings in each.items() if settings}
    return varied


def differing(each: Mapping[Run, Mapping[str, str | None]]) -> Varied:
    """Return the settings in which runs differ, apart from their topology and workload.

    The keys of a role or a service are compared only among the runs that have it.
    """
    known = {run: settings for run, settings in each.items() if settings}
    owners = {key: _owner(key) for key in dict.fromkeys(key for settings in known.values() for key in settings)}
    has = {run: {"", *(owners[key] for key, value in own.items() if value is not None)} for run, own in known.items()}
    keys = [
        key
        for key, owner in owners.items()
        if key not in _OF_WORKLOADS and not _OF_TOPOLOGIES.fullmatch(key)
        if len({settings.get(key) for run, settings in known.items() if owner in has[run]}) > 1
    ]
    return {run: {key: settings.get(key) for key in keys} for run, settings in known.items() if keys}


def _owner(key: str) -> str:
    return match[0] if (match := _OWNER.match(key)) else ""


def telling_keys(varied: Varied, most: int) -> list[str]:
    """Return up to `most` keys: first those that tell apart runs of one topology, and then the others."""
    left = [key for key in next(iter(varied.values()), ()) if not key.startswith(_NO_EFFECT)]
    chosen: list[str] = []

    def kinds(*more: str) -> int:
        return len({(run.topology, *map(own.get, (*chosen, *more))) for run, own in varied.items()})

    while len(chosen) < most and left and kinds(key := max(left, key=kinds)) > kinds():
        chosen.append(key)
        left.remove(key)
    return [*chosen, *left][:most]


def short_names(keys: Sequence[str]) -> dict[str, str]:
    """Leave out the parts of each key that all recipes have, and its role unless another key needs that."""
    parts = {key: [part for part in key.split(".") if part not in ("roles", "args", "env")] or [key] for key in keys}
    lasts = Counter(own[-1] for own in parts.values())
    is_plain = {key: lasts[own[-1]] == 1 and len(own[-1]) > 8 and not own[-1].isdecimal() for key, own in parts.items()}
    return {key: own[-1] if is_plain[key] else ".".join(own) for key, own in parts.items()}


def short_value(value: str | None) -> str:
    if value is None:
        return "unset"
    # Paths and images' names differ at their ends.
    half = _LONGEST_VALUE // 2
    return value if len(value) <= _LONGEST_VALUE else f"{value[: half - 3]}...{value[-half:]}"


def spelt(settings: Mapping[str, str | None]) -> str:
    return ", ".join(f"{key} unset" if value is None else f"{key}={value}" for key, value in settings.items())
