"""What the page shows of one job: its nodes, its start, what it ran on, and its recipe."""

import re
from collections import defaultdict

from launcher.recipe.writer import write
from launcher.results.notes import command_for
from launcher.results.provenance import summary_of
from launcher.results.runs import Run
from launcher.secrets import hide_in_file
from launcher.values import Value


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


class JobDetails(Value):
    nodes: list[_Node]
    bars: list[_Bar]
    #: When the deployment was ready.
    ready: float | None
    ran_on: list[tuple[str, str]]
    command: str | None
    recipe: str | None

    @property
    def span(self) -> float:
        return max([self.ready or 0, *(bar.end for bar in self.bars), 0.001])


def details_of(run: Run) -> JobDetails:
    loaded = run.loaded
    recipe = hide_in_file(write(loaded.written), loaded.source.secrets) if loaded and loaded.written else None
    return JobDetails(_nodes(run), *_start_up(run), summary_of(run), command_for(run), recipe)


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
