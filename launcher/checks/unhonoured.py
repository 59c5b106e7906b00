"""Nothing is ignored in silence: names each key that loads, for srtctl's sake, and that pdctl does not act on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
from launcher.plan import Plan
from launcher.recipe.document import Path
from launcher.recipe.source import Source

#: `*` is each role or service. A key counts only if it is set to something that is not off.
RECIPE_KEYS = (
    "telemetry",
    "reporting",
    "chaos",
    "host_memory_check",
    "reuse_container",
    "output.log_dir",
    "observability.tachometer",
    "observability.build_dashboard",
    "observability.nsys",
    "engine.failover",
    "dynamo.sidecar",
    "roles.*.sidecar",
    "services.*.metrics",
    "benchmark.export_node_metrics",
    "benchmark.sweep",
)
CLUSTER_KEYS = (
    "reporting",
    "telemetry",
    "cloud",
    "default_gpu_exporter",
    "default_reuse_container",
    "release_nodes_before_postprocess",
    "docker_args",
    "docker_gpus",
)


def recipe_keys(b: Build, plan: Plan) -> Iterator[Diagnostic]:
    return _named(b.source, RECIPE_KEYS)


def cluster_keys(b: Build, plan: Plan) -> Iterator[Diagnostic]:
    if source := b.site.source:
        yield from _named(source, CLUSTER_KEYS)
        if b.site.cluster.launcher != "slurm":
            message = f"launcher: {b.site.cluster.launcher} is not supported"
            yield source.warning("not-implemented", ("launcher",), message, "remove it; --local runs without Slurm")


def _named(source: Source, keys: tuple[str, ...]) -> Iterator[Diagnostic]:
    for key in keys:
        for path, value in _find(source.document, key.split("."), ()):
            if not value or (isinstance(value, dict) and value.get("enabled") is False):
                continue
            name = source.spell(path)
            if isinstance(value, dict) and value.get("required") is True:
                message = f"{name} is marked required, and pdctl does not implement it"
                said = source.warning("not-implemented", path, message, f"launch with --set {name}.required=false")
                yield replace(said, stops_launch=True)
            else:
                message = f"pdctl does not implement {name}; the job runs without it"
                yield source.warning("not-implemented", path, message, "remove it")


def _find(value: Any, steps: list[str], path: Path) -> Iterator[tuple[Path, Any]]:
    if not steps:
        yield path, value
    elif steps[0] == "*" and isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find(item, steps[1:], (*path, key))
    elif isinstance(value, dict) and steps[0] in value:
        yield from _find(value[steps[0]], steps[1:], (*path, steps[0]))
