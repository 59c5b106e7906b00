"""`plan.json`: writes a Plan, and reads that of this or any earlier release.

A default is left out, so it is part of the format. This module travels to compute nodes: standard library only.
"""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import MISSING, fields
from functools import cache
from pathlib import Path
from typing import Any

from launcher import plan as plans
from launcher import steps
from launcher.files import look_again
from launcher.holes import Joined, Ref
from launcher.plan import JobSettings, Plan, PlannedBenchmark, Survey
from launcher.steps import Step
from launcher.values import Value

PLAN_VERSION = 2
_TYPES = {name: cls for name, cls in (vars(steps) | vars(plans)).items() if cls in Value.__subclasses__()}
_TYPES |= {"Ref": Ref, "Joined": Joined}
#: In version 1 a step's role decided its life: for each, its owner, and its kind if it was a task or else a service.
_ROLES_OF_VERSION_1 = {
    **dict.fromkeys(("benchmark", "eval", "trainer"), ("benchmark", "task", "service")),
    **dict.fromkeys(("benchmark-check", "benchmark-start", "closing", "echo"), ("benchmark", "check", "watcher")),
    **dict.fromkeys(
        ("canary", "profile", "watchdog", "metrics", "store-watch", "traffic"), ("deployment", "check", "watcher")
    ),
}


def dumps(plan: Plan) -> str:
    return json.dumps({"version": PLAN_VERSION, "plan": plan}, default=_encode, separators=(",", ":")) + "\n"


def loads(text: str, has_moved: bool | None = None) -> Plan:
    """Raises ValueError if it is damaged, or from a newer pdctl. Its ports stay movable unless `has_moved` is given."""
    stored = json.loads(text)
    if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
        raise ValueError("not a pdctl plan")
    if stored["version"] > PLAN_VERSION:
        raise ValueError(f"a plan of version {stored['version']} needs a newer pdctl")
    try:
        plan = _decode(stored["plan"]) if stored["version"] > 1 else _of_version_1(stored["plan"], bool(has_moved))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"a damaged plan: {error}") from error
    if not isinstance(plan, Plan):
        raise ValueError("not a pdctl plan")
    return plan if has_moved is None else plan.settled(has_moved)


def read_plan(folder: Path, has_moved: bool = False) -> Plan | None:
    """Return the Plan in the directory of a job, revision or benchmark, if it has one that can be read."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        return loads(look_again(folder / "plan.json").read_text(encoding="utf-8", errors="replace"), has_moved)
    return None


def _encode(value: Any) -> dict[str, Any]:
    defaults = _defaults(value.__class__)
    return {"@": type(value).__name__, **{k: v for k, v in vars(value).items() if v != defaults[k]}}


@cache
def _defaults(cls: Any) -> dict[str, Any]:
    return {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(cls)}


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    items = {key: _decode(item) for key, item in value.items() if key != "@"}
    return _TYPES[value["@"]](**items) if "@" in value else items


def _of_version_1(outer: dict[str, Any], has_moved: bool) -> Plan:
    """It held a whole Plan for other ports, and one for each later benchmark."""
    old = outer.get("with_other_ports", outer) if has_moved else outer
    found, benchmarks = [], []
    for index, own in enumerate((old, *old.get("later", ()))):
        for when in ("start", "closing", "parting", "teardown"):
            stored = own.get("processes" if when == "start" else when, ())
            found += [s for s in (_step(one, when, index) for one in stored) if s.owner == "benchmark" or not index]
        results: dict[str, Any] = next((one["results"] for one in own["processes"] if "results" in one), {})
        # The first release had these facts only in the benchmark's command.
        folder = results.get("folder") or _option(own, "benchmark", "--results").rpartition("/")[2]
        levels = results.get("concurrencies") or re.findall(r"[0-9]{1,9}", _option(own, "benchmark", "--concurrencies"))
        until, rate = tuple(own.get("until", ())), own.get("max_failure_rate", 0)
        benchmarks.append(PlannedBenchmark(own.get("benchmark", ""), until, folder, tuple(map(int, levels)), "", rate))
    survey = outer.get("survey", {})
    made = {
        "job": _decode(_only(JobSettings, outer | survey)),
        "survey": _decode(_only(Survey, survey)),
        "steps": tuple(found),
        "benchmarks": tuple(benchmarks),
        "ports_float": "port_window" in old,
        "metrics_file": old.get("metrics_file") or _option(old, "metrics", "--output").partition("/logs/")[2],
        "gpu_sample_seconds": old.get("telemetry", {}).get("interval_seconds", 0),
    }
    plan: Plan = _decode(_only(Plan, old | made))
    return plan


def _step(old: dict[str, Any], when: str, index: int) -> Step:
    owner, task, service = _ROLES_OF_VERSION_1.get(old["role"], ("deployment", "task", "service"))
    life = {"kind": task if old.get("kind") == "task" else service, "owner": owner, "when": when, "benchmark": index}
    step: Step = _decode(_only(Step, old | life))
    return step


def _only(cls: type, stored: dict[str, Any]) -> dict[str, Any]:
    return {"@": cls.__name__, **{key: value for key, value in stored.items() if key in _defaults(cls)}}


def _option(plan: dict[str, Any], name: str, flag: str) -> str:
    words = next((list(map(str, _decode(one["argv"]))) for one in plan["processes"] if one["name"] == name), [])
    return words[words.index(flag) + 1] if flag in words[:-1] else ""
