"""Two runs side by side: what differed in what they ran on and in their plans, and in their results."""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property

from launcher.holes import BENCHMARK_NUMBER, Text
from launcher.measure.cache_use import HIT_RATE
from launcher.measure.curves import DAILY_NOISE
from launcher.measure.point import WorkloadKey
from launcher.plan import Plan
from launcher.results.caches import is_worth_showing
from launcher.results.collect import RunPoint, points_of, to_be_judged
from launcher.results.noise import Runs, verdict_on
from launcher.results.notes import disturbance
from launcher.results.provenance import provenance_changes, provenance_gaps
from launcher.results.ranking import Y, is_plotted, pareto_front, what_differs
from launcher.results.repeats import Repeats, as_repeats, find_repeats, of_two_jobs
from launcher.results.rows import Table
from launcher.results.runs import Run, runs_of
from launcher.results.settings import settings_of
from launcher.steps import CLIENTS
from launcher.values import Value, replace

_METRICS = {
    "tput_per_gpu": ("tok/s/GPU", 1),
    "median_intvty": ("tok/s/user", 1),
    "median_ttft": ("median TTFT ms", 1000),
    "p99_ttft": ("p99 TTFT ms", 1000),
    "median_tpot": ("median TPOT ms", 1000),
}
_METRICS_OF_SESSIONS = {
    "p90_e2e_norm_intvty": ("P90 end-to-end tok/s/user", 1),
    "median_ttft": ("median TTFT ms", 1000),
    "p90_ttft": ("P90 TTFT ms", 1000),
}
#: Addresses and ports follow from the placement, which is compared on its own.
_PLACED = re.compile(r"<node[0-9]+\.(ip|host)>|<port\.|[-_]port$", re.IGNORECASE)
#: Two curves are compared at no more places than this.
_MOST_CROSSINGS = 5
#: The benchmark's options and variables that only say where it ran.
_DERIVED = (
    "--name",
    "--suffix",
    "--results",
    "--salt",
    "--traffic",
    "--may-be-warm",
    "--cache-metrics",
    "SRT_",
    "SRTCTL_OUTPUT_DIR",
)


class Difference(Value):
    """None: the run does not have it."""

    key: str
    first: str | None
    second: str | None
    #: Whether it is in what the runs ran on, such as the image, and not in what their recipes asked for.
    provenance: bool = False


class Figure(Value):
    point: str
    metric: str
    first: float
    second: float
    #: For both sides: how many runs the figure is the mean of, and their spread.
    runs: tuple[int, int]
    spread: tuple[float | None, float | None]
    #: Of the second against the first: `better`, `worse` or `unclear`.
    verdict: str

    @property
    def change(self) -> str:
        return f"{self.second / self.first - 1:+.1%}" if self.first else "-"


class Comparison(Value):
    first: Run
    second: Run
    settings: list[Difference]
    figures: list[Figure]
    notes: list[str]
    #: The points of both sides whose caches are worth showing.
    cached: list[RunPoint]

    @property
    def differences(self) -> Table:
        names = [f"{run.label}: {run.name}".rstrip(">") for run in (self.first, self.second)]
        rows = [[one.key, one.first or "-", one.second or "-"] for one in self.settings]
        return Table("What differed", ["what differed", *names], rows)

    @cached_property
    def table(self) -> Table:
        names = [f"{run.label}: {run.name}>" for run in (self.first, self.second)]
        rows = []
        for f in self.figures:
            spread = ", ".join("-" if own is None else f"{own:.1%}" for own in f.spread)
            figures = f"{f.first:,.2f}", f"{f.second:,.2f}", f.change
            rows.append([f.point, f.metric, *figures, f"{f.runs[0]}, {f.runs[1]}", spread, f.verdict])
        return Table("Results", ["point", "figure", *names, "change>", "runs>", "spread>", "verdict"], rows)


def differences(first: Run, second: Run) -> tuple[list[Difference], list[str]]:
    """Return what differed, provenance first, and notes on what could not be compared."""
    notes = []
    if first.marks != second.marks:
        kinds = [" and ".join(run.marks) or "ordinary" for run in (first, second)]
        notes.append(f"These do not measure the same thing: the first is {kinds[0]}, the second {kinds[1]}.")
    if first.plan and second.plan:
        left, right = dict(_of_plan(first.plan)), dict(_of_plan(second.plan))
    elif first.loaded and second.loaded:
        left, right = settings_of(first), settings_of(second)
        notes.append("srtctl keeps no plan, so their recipes are compared.")
    else:
        left, right = {}, {}
        notes.append("One of them has neither a plan nor a recipe that loads, so their settings are not compared.")
    left, right = {"workers": first.topology, **left}, {"workers": second.topology, **right}
    settings = [
        Difference(key, left.get(key), right.get(key)) for key in left | right if left.get(key) != right.get(key)
    ]
    ran_on = [Difference(*change, provenance=True) for change in provenance_changes(first, second)]
    return ran_on + settings, notes + provenance_gaps(first, second)


def two_sides(named: Sequence[Sequence[Run]]) -> list[list[Run]]:
    """Return the sides to compare, of which there should be two. `named` has the runs of each path that was given.

    Two paths are the sides. Otherwise they are the jobs, or else the revisions of the one job, or else its benchmarks.
    """
    sides = [list(own) for own in named]
    if len(sides) != 2 or any(len({run.job_path for run in own}) != 1 for own in sides):
        runs = [run for own in sides for run in own]
        ways: list[Callable[[Run], Hashable]] = [lambda run: run.job_path, lambda run: run.revision, lambda run: run]
        way = next((way for way in ways if len(set(map(way, runs))) > 1), ways[0])
        return [[run for run in runs if way(run) == key] for key in dict.fromkeys(map(way, runs))]
    if len({(run.job_path, run.revision) for own in sides for run in own}) > 1:
        for own in (own for own in sides if len(own) == 1 and not own[0].only):
            # One benchmark brings its repeats.
            keys = {point.key for point in points_of(own[0])}
            others = (run for run in runs_of(own[0].job_path) if run.revision == own[0].revision)
            own[:0] = [run for run in others if run.path != own[0].path and keys & {p.key for p in points_of(run)}]
    return sides


def compare(sides: Sequence[Sequence[Run]], points: Sequence[RunPoint], together: bool = False) -> Comparison:
    """Each side is some runs of one job. With `together`, points are paired even if their traffic differs."""
    first, second = (own[-1] for own in sides)
    settings, notes = differences(first, second)
    ours, theirs = (_by_workload([p for p in points if p.run in own], together, notes) for own in map(set, sides))
    figures: list[Figure] = []
    for key in ours | theirs:
        pair = ours.get(key, []), theirs.get(key, [])
        title = ", ".join(filter(None, (key.name, what_differs(key, (k for k in ours | theirs if k.name == key.name)))))
        figures += _at_each_point(title or "job", pair, (first, second), notes)
        figures += _at_equal_interactivity(title, *(find_repeats(p for p in own if p.counts) for own in pair))
    if any(figure.runs == (1, 1) and figure.verdict == "unclear" for figure in figures):
        notes.append("One run each shows nothing of the noise. Repeat a benchmark with pdctl bench to tell more.")
    both = [point for side in (ours, theirs) for own in side.values() for point in own if point.counts]
    both.sort(key=lambda point: (point.workload, point.rollout or 0, point.concurrency or 0))
    return Comparison(first, second, settings, figures, notes, both if is_worth_showing(both) else [])


def _by_workload(points: Sequence[RunPoint], together: bool, notes: list[str]) -> dict[WorkloadKey, list[RunPoint]]:
    """Another model may be what is compared, and other traffic is not. Of several revisions the last counts."""
    found: dict[WorkloadKey, list[RunPoint]] = defaultdict(list)
    for point in to_be_judged(points):
        found[WorkloadKey(point.workload, "" if together else point.key.traffic)].append(point)
    for key, own in found.items():
        revisions = {point.run.revision for point in own}
        found[key] = [point for point in own if point.run.revision == max(revisions)]
        if len(revisions) > 1:
            job = own[0].run.job_id
            notes.append(f"{key.name}: job {job}'s last revision is compared. Name another's benchmark as {job}#N.")
    return dict(found)


def _at_each_point(
    title: str, pair: Sequence[Sequence[RunPoint]], runs: Sequence[Run], notes: list[str]
) -> Iterator[Figure]:
    sides: list[dict[str, list[RunPoint]]] = [defaultdict(list), defaultdict(list)]
    for side, points in zip(sides, pair, strict=True):
        for point in points:
            is_placed = point.concurrency or point.rollout is not None
            side[f"{title}, {point.label}" if is_placed else title].append(point)
    for label in sides[0] | sides[1]:
        first, second = ([point for point in side[label] if point.counts] for side in sides)
        if first and second:
            yield from _figures(label, as_repeats(first), as_repeats(second))
        for run, own in zip(runs, (side[label] for side in sides), strict=True):
            reasons = (
                [point.reason or disturbance(point) for point in own if not point.counts] if own else ["not measured"]
            )
            notes += [f"{label}, in job {run.label}: {why}" for why in dict.fromkeys(reasons)]


def _figures(label: str, first: Repeats, second: Repeats) -> Iterator[Figure]:
    metrics = {"duration": ("seconds", 1)} if first.mean.rollout is not None else {}
    of_sessions = {Y: _METRICS[Y], first.mean.speed_key: ("P90 tok/s/user", 1), **_METRICS_OF_SESSIONS}
    wanted = of_sessions if first.mean.is_agentic else dict(_METRICS)
    wanted |= {HIT_RATE: ("cache hits %", 100)} if is_worth_showing((first.mean, second.mean)) else {}
    metrics |= {key: how for key, how in wanted.items() if key in first.mean.metrics and key in second.mean.metrics}
    for key, (name, scale) in metrics.items():
        yield _figure(label, name, first.runs(key), second.runs(key), of_two_jobs(first, second), scale)


def _figure(label: str, name: str, first: Runs, second: Runs, across: bool, scale: int = 1, doubt: float = 0) -> Figure:
    means, counts = (first.mean * scale, second.mean * scale), (len(first.values), len(second.values))
    return Figure(label, name, *means, counts, (first.spread, second.spread), verdict_on(first, second, across, doubt))


def _at_equal_interactivity(title: str, first: Sequence[Repeats], second: Sequence[Repeats]) -> Iterator[Figure]:
    """At one concurrency a change may only trade one user's speed for throughput. This shows what it gains."""
    fronts = []
    for side in (first, second):
        by_mean = {one.mean: one for one in side if is_plotted(one.mean) and one.mean.rollout is None}
        fronts.append([by_mean[point] for point in reversed(pareto_front(list(by_mean)))])
    if not all(fronts) or max(map(len, fronts)) < 2:
        return
    low, high = max(own[0].mean.speed for own in fronts), min(own[-1].mean.speed for own in fronts)
    speeds = sorted({speed for own in fronts for one in own if low <= (speed := one.mean.speed) <= high})
    # Two points of nearly one speed would say the same twice.
    speeds = [speed for before, speed in zip([0, *speeds], speeds, strict=False) if speed > 1.05 * before]
    for speed in speeds[:: math.ceil(len(speeds) / _MOST_CROSSINGS) or 1]:
        (ours, doubt), (theirs, more) = (_throughput_at(own, speed) for own in fronts)
        across = of_two_jobs(fronts[0][0], fronts[1][0])
        yield _figure(f"{title}, at {speed:,.1f} tok/s/user", "tok/s/GPU", ours, theirs, across, doubt=doubt + more)


def _throughput_at(front: Sequence[Repeats], speed: float) -> tuple[Runs, float]:
    """Return the nearest point's runs, moved along the front to an interactivity, and the error that this may add.

    A straight line is exact if TPOT grows in step with the concurrency. The error is its gap to a power law, and what
    the noise in the points' own interactivity does on a steep front.
    """
    right = max(bisect_left(front, speed, key=lambda one: one.mean.speed), min(len(front) - 1, 1))
    pair = front[max(right - 1, 0)], front[right]
    (x0, y0), (x1, y1) = ((one.mean.speed, one.mean.metrics[Y]) for one in pair)
    if x0 == x1 or not y1:
        return pair[0].runs(Y), 0
    value, slope = y0 + (y1 - y0) * (speed - x0) / (x1 - x0), math.log(y1 / y0) / math.log(x1 / x0)
    nearest = pair[speed - x0 > x1 - speed]
    runs = nearest.runs(Y)
    blur = abs(slope) * max(nearest.spread(nearest.mean.speed_key) or 0, DAILY_NOISE["tpot"])
    doubt = abs(math.log(value / y0) - slope * math.log(speed / x0)) + blur
    return replace(runs, values=tuple(own * value / runs.mean for own in runs.values)), doubt


def _of_plan(plan: Plan) -> Iterator[tuple[str, str]]:
    """The processes of a role are alike, so its first stands for them."""
    yield from {"nodes": str(plan.nodes), "model": plan.model}.items()
    own = (step for step in plan.with_only(0).at("start") if step.owner != "job" and step.kind != "check")
    steps = [step for step in own if step.is_task or step.stage != CLIENTS]
    roles = [step.role for step in steps]
    for role in dict.fromkeys(roles):
        process = steps[roles.index(role)]
        yield f"{role} processes", str(roles.count(role))
        yield f"{role} container", str(process.container.image) if process.container else "none"
        named = {**_flags(process.argv), **{name: str(value) for name, value in process.env.items()}}
        for name, value in named.items():
            is_derived = role == "benchmark" and name.startswith(_DERIVED)
            if not (_PLACED.search(name) or _PLACED.search(value) or is_derived):
                yield f"{role} {name}", value.replace(f"/benchmarks/{BENCHMARK_NUMBER}", "")
    for file in plan.files:
        # These two only restate the model and the placement.
        if not file.path.startswith(("model/", "endpoints.json")):
            for line in str(file.text).splitlines():
                if not _PLACED.search(line):
                    yield f"{file.path}: {line.strip()[:200]}", "present"
    for component in plan.job.components:
        options = _flags(component.options).items()
        yield from ((f"sbatch {k}", v) for k, v in options if k not in ("command", "--job-name"))


def _flags(argv: Sequence[Text]) -> dict[str, str]:
    flags: dict[str, list[str]] = {}
    values = flags["command"] = []
    for word in map(str, argv):
        if word.startswith("--"):
            name, _, word = word.partition("=")
            values = flags.setdefault(name, [])
        values += [word] if word else []
    return {name: " ".join(words) or "on" for name, words in flags.items()}
