"""Two runs side by side: what differed in what they ran on and in their plans, and in their results."""

import re
from collections.abc import Iterator, Sequence

from launcher.holes import BENCHMARK_NUMBER, Text
from launcher.plan import Plan
from launcher.results.collect import RunPoint
from launcher.results.provenance import provenance_changes, provenance_gaps, settings_of
from launcher.results.repeats import find_repeats
from launcher.results.rows import disturbance
from launcher.results.runs import Run
from launcher.steps import CLIENTS
from launcher.values import Value

_METRICS = {
    "tput_per_gpu": ("tok/s/GPU", 1),
    "median_intvty": ("tok/s/user", 1),
    "median_ttft": ("median TTFT ms", 1000),
    "p99_ttft": ("p99 TTFT ms", 1000),
    "median_tpot": ("median TPOT ms", 1000),
}
#: Addresses and ports follow from the placement, which is compared on its own.
_PLACED = re.compile(r"<node[0-9]+\.(ip|host)>|<port\.|[-_]port$", re.IGNORECASE)
#: The benchmark's options and variables that only say where it ran.
_DERIVED = ("--name", "--suffix", "--results", "--salt", "--traffic", "SRT_", "SRTCTL_OUTPUT_DIR")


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

    @property
    def change(self) -> str:
        return f"{self.second / self.first - 1:+.1%}" if self.first else "-"


class Comparison(Value):
    first: Run
    second: Run
    settings: list[Difference]
    figures: list[Figure]
    notes: list[str]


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


def compare(first: Run, second: Run, points: Sequence[RunPoint]) -> Comparison:
    settings, notes = differences(first, second)
    means = [repeats.mean for repeats in find_repeats(point for point in points if point.counts)]
    points = [*(point for point in points if not point.counts), *means]
    ours, theirs = ({_label(point): point for point in points if point.run is run} for run in (first, second))
    figures: list[Figure] = []
    for label in ours | theirs:
        pair = ours.get(label), theirs.get(label)
        if pair[0] and pair[1] and pair[0].counts and pair[1].counts:
            figures += _figures(label, pair[0], pair[1])
            continue
        for run, point in zip((first, second), pair, strict=True):
            if why := (point.reason or disturbance(point)) if point else "not measured":
                notes.append(f"{label}, in job {run.label}: {why}")
    return Comparison(first, second, settings, figures, notes)


def _label(point: RunPoint) -> str:
    is_placed = point.concurrency or point.rollout is not None
    return f"{point.workload}, {point.label}" if is_placed else point.workload or "job"


def _figures(label: str, first: RunPoint, second: RunPoint) -> Iterator[Figure]:
    if first.rollout is not None:
        yield Figure(label, "seconds", first.result["duration"], second.result["duration"])
    for key, (name, scale) in _METRICS.items():
        if key in first.metrics and key in second.metrics:
            yield Figure(label, name, first.metrics[key] * scale, second.metrics[key] * scale)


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
