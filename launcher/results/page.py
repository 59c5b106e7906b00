"""The report as one HTML page that needs no other file, no network and no script."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from launcher.measure.marks import KINDS
from launcher.results import charts, rows
from launcher.results.bottleneck import PARTS
from launcher.results.caches import cache_notes
from launcher.results.charts import HEIGHT, timeline
from launcher.results.collect import RunPoint
from launcher.results.compare import Comparison
from launcher.results.provenance import summary_of
from launcher.results.ranking import Report, is_plotted
from launcher.results.rows import Table, explained
from launcher.results.runs import Run
from launcher.values import Value

#: Beyond these, a page takes long to make and is no use to read. The tables are always whole.
MOST_CHARTS, MOST_JOBS, MOST_TIMELINES = 6, 200, 20


class _Node(Value):
    name: str
    #: Stretches of GPUs: the worker that has them, its role, and how many.
    gpus: list[tuple[str, str, int]]
    others: list[str]


class _Bar(Value):
    """From the start of a role's first process until its last was ready, in seconds since the job started."""

    role: str
    count: int
    start: float
    end: float
    is_ready: bool


def render(
    report: Report, comparison: Comparison | None, conclusions: Sequence[str] = (), tables: Sequence[Table] = ()
) -> str:
    """`conclusions` and `tables` are a tuning's or a gate's, and come first."""
    drawable = [group for group in report.groups if not group.is_rollouts and any(map(is_plotted, group.points))]
    drawn = sorted(drawable, key=lambda group: -len(group.points))[:MOST_CHARTS]
    sections = []
    for number, group in enumerate(report.groups):
        is_drawn = any(group is other for other in drawn)
        styles = charts.styles_of(group) if is_drawn else {}
        sections.append(
            {
                "group": group,
                "chart": charts.draw(group, styles, str(number)) if is_drawn else None,
                "styles": styles,
                "has_others": any(is_plotted(point) and point.run not in styles for point in group.points),
                "headings": rows.headings(group),
                "rows": [(p, rows.cells(report, group, p)) for p in group.points],
                "caches": rows.cache_table(group.points),
                "cache_notes": cache_notes(group.points),
                "explained": explained(report, group),
                "faults": rows.faults(group),
                "spreads": [*rows.settings(report, group), *rows.spreads(report, group)],
            }
        )
    notable = {point.run for point in report.found.points if not point.steers}
    notable.update(point.run for group in report.groups for point in group.front | group.best)
    ranked = sorted(report.runs, key=lambda run: run not in notable)
    points: dict[Run, list[RunPoint]] = defaultdict(list)
    for point in report.found.points:
        points[point.run].append(point)
    made = ((run, own) for run in ranked[:MOST_JOBS] if (own := timeline(run, points[run])))
    timelines, shown = dict(itertools.islice(made, MOST_TIMELINES)), set(ranked[:MOST_JOBS])
    jobs = [_job(run) | {"timeline": timelines.get(run)} for run in report.runs if run in shown]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8"))
    left_out = {"charts": len(drawable) - len(drawn), "jobs": len(report.runs) - len(jobs)}
    left_out["timelines"] = len(timelines) == MOST_TIMELINES < len(jobs)
    parts = {"sections": sections, "jobs": jobs, "left_out": left_out, "conclusions": conclusions, "tables": tables}
    return template.render(parts, report=report, comparison=comparison, marks=KINDS, parts=PARTS, height=HEIGHT)


def _job(run: Run) -> dict[str, Any]:
    bars, ready = _start_up(run)
    span = max([ready or 0, *(bar.end for bar in bars), 0.001])
    return {"run": run, "nodes": _nodes(run), "bars": bars, "ready": ready, "span": span, "ran_on": summary_of(run)}


def _nodes(run: Run) -> list[_Node]:
    plan = run.plan
    names = run.history.hosts
    owners = {(s.node, gpu): worker for worker in run.workers for s in worker.slots for gpu in s.gpus}
    width = plan.gpus_per_node if plan else max([run.resource("gpus_per_node"), *(gpu + 1 for _, gpu in owners)])
    others: dict[int, list[str]] = defaultdict(list)
    for step in plan.with_only(0).at("start") if plan else ():
        others[step.node] += [] if step.worker or step.owner == "job" else [step.name]
    nodes = []
    for node in range(plan.nodes if plan else max((node + 1 for node, _ in owners), default=0)):
        gpus: list[tuple[str, str, int]] = []
        for gpu in range(min(width, 256)):
            worker = owners.get((node, gpu))
            owner = (worker.name, worker.role) if worker else ("idle", "idle")
            gpus.append((*owner, gpus.pop()[2] + 1 if gpus and gpus[-1][:2] == owner else 1))
        is_named = len(set(names)) > node and not (plan and plan.local)
        nodes.append(_Node(names[node] if is_named else f"node {node}", gpus, others[node]))
    return nodes


def _start_up(run: Run) -> tuple[list[_Bar], float | None]:
    """Return the bars of a job's start, and when the deployment was ready."""
    events = run.history.attempt
    origin = events[0]["time"] if events else 0
    started: dict[str, dict[str, float]] = defaultdict(dict)
    ready: dict[str, float] = {}
    now, serving = 0.0, None
    for event in events:
        now, kind, name = event["time"] - origin, event["event"], str(event.get("process"))
        if kind in ("serving", "verdict"):
            serving = now if kind == "serving" else None
            break
        # These only watch their node, hold its ports or ask beside the canary, and would pass for other steps.
        is_aside = re.fullmatch("(sentinel|pdctl-gpus|ports|owners|flag-probe)-[0-9]+", name)
        if kind == "started" and not is_aside:
            started[str(event.get("role"))][name] = now
        elif kind == "ready" or (kind == "exited" and event.get("status") == 0):
            ready.setdefault(name, now)
    # A worker with no probe of its own is known to be ready only when the deployment is.
    bars = []
    for role, own in started.items():
        end, is_ready = max(ready.get(name, now) for name in own), serving is not None or own.keys() <= ready.keys()
        bars.append(_Bar(role, len(own), min(own.values()), end, is_ready))
    return bars, serving
