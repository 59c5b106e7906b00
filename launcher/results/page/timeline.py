"""A job's workers over time, thinned to what a chart can show."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from launcher.measure.conditions import Span, stated_span
from launcher.results.collect import RunPoint
from launcher.results.gpu_readings import readings_by_gpu
from launcher.results.power import GpuPlace, places_of
from launcher.results.runs import Run
from launcher.results.series import Series, read_series

_MOST_WORKERS, _MOST_BANDS, _FEWEST_STEPS, _MOST_STEPS = 96, 48, 20, 240
#: The steps of all workers together, in one job and on the whole page.
_STEPS_OF_JOB, _STEPS_OF_PAGE = 4800, 72_000

#: A figure for each step of time, or None.
_Line = list[float | None]
#: Each chart of the engines' metrics: its title, and its figure from some of a worker's samples.
_CHARTS: dict[str, Callable[[Series, range], float | None]] = {
    "queued requests, at most": lambda one, at: one.peak("queued", at),
    "running requests": lambda one, at: one.mean("running" if "running" in one.values else "in_flight", at),
    "KV cache in use, %": lambda one, at: _times(one.mean("kv_usage", at), 100),
    "cache hits, % of prompt tokens": lambda one, at: _times(_cache_hits(one, at, "cached_tokens"), 100),
    "hits in host memory, %": lambda one, at: _times(_cache_hits(one, at, "host_hits"), 100),
    "hits in the store, %": lambda one, at: _times(_cache_hits(one, at, "store_hits"), 100),
    "KV transfer, ms": lambda one, at: _times(one.seconds_each("transfer", at), 1000),
    "prefill: tokens read a second": lambda one, at: one.rate("tokens", at) if one.role == "prefill" else None,
    "tokens written a second": lambda one, at: one.rate("tokens", at) if one.role != "prefill" else None,
    "requests a second": lambda one, at: None if "tokens" in one.values else one.rate("request_count", at),
}
#: Each chart of the GPUs' readings: its title, the reading's figure, and a factor. A worker's is the mean of its GPUs'.
_GPU_CHARTS = {"power of each GPU, W": ("power_w", 1), "GPU utilisation, %": ("utilization", 100)}


def timeline(run: Run, points: Sequence[RunPoint], jobs: int = 1) -> dict[str, Any] | None:
    """Return the data of its charts, on a page of so many `jobs`, or None if it has no samples."""
    series = {one.name: one for one in read_series(run)}
    spans = {point: span for point in points if (span := stated_span(point.result))}
    whole = _whole(run, series.values(), spans.values())
    names = [worker.name for worker in run.workers] or list(series)
    if not (whole and names):
        return None
    drawn, seconds = _spread(names), whole.length
    # A step is no shorter than the time between samples, or lines would break.
    gaps = [(one.times[-1] - one.times[0]) / len(one.times) for one in series.values()]
    interval = max([(run.plan and run.plan.gpu_sample_seconds) or 0.1, *gaps]) * 1.25
    share = max(min(_STEPS_OF_JOB, _STEPS_OF_PAGE // jobs) // len(drawn), _FEWEST_STEPS)
    steps = max(min(_MOST_STEPS, share, int(seconds / interval)), 1)
    edges = [whole.start + seconds * step / steps for step in range(steps + 1)]
    lines: dict[str, dict[str, _Line]] = defaultdict(dict)
    for one in (series[name] for name in drawn if name in series):
        samples = [one.during(Span(*pair)) for pair in itertools.pairwise(edges)]
        for title, figure in _CHARTS.items():
            lines[title][one.name] = [figure(one, at) if at else None for at in samples]
    lines |= _gpu_lines(run, drawn, edges)
    known = {
        title: {name: list(map(_rounded, line)) for name, line in own.items() if set(line) - {None}}
        for title, own in lines.items()
    }
    bands = [
        {
            "label": p.concurrency if p.rollout is None else p.rollout,
            "from": start - whole.start,
            "to": end - whole.start,
        }
        for p, (start, end) in sorted(spans.items(), key=lambda item: item[1])[:_MOST_BANDS]
    ]
    charts = {title: own for title, own in known.items() if own}
    about = {"seconds": seconds, "steps": steps, "colours": _colours(drawn), "leftOut": len(names) - len(drawn)}
    return about | {"bands": bands, "charts": charts} if charts else None


def _rounded(value: float | None) -> float | None:
    if value is None or not math.isfinite(value):
        return None
    return round(value) if value >= 100 or value == round(value) else float(f"{value:.3g}")


def _whole(run: Run, series: Iterable[Series], points: Iterable[Span]) -> Span | None:
    """Return the time of the run's points with a margin. A job that has none is shown for as long as it was sampled."""
    if edges := [time for span in points for time in span]:
        margin = max((max(edges) - min(edges)) / 30, 1)
        return Span(min(edges) - margin, max(edges) + margin)
    edges = [] if run.number else [time for one in series for time in (one.times[0], one.times[-1])]
    return Span(min(edges), max(edges)) if edges and min(edges) < max(edges) else None


def _spread(names: Sequence[str]) -> list[str]:
    """Return the workers to draw: the first ones of each role."""
    early = set(sorted(names, key=lambda name: (len(index := name.rpartition("-")[2]), index))[:_MOST_WORKERS])
    return [name for name in names if name in early]


def _gpu_lines(run: Run, drawn: Sequence[str], edges: Sequence[float]) -> dict[str, dict[str, _Line]]:
    plan = run.plan
    places = {worker.name: places_of(plan, worker) for worker in plan.workers if worker.name in drawn} if plan else {}
    means = {
        (title, GpuPlace(node, gpu)): factor * readings.means(figure, edges)
        for node in {place.node for own in places.values() for place in own}
        for gpu, readings in readings_by_gpu(run.job_path / "logs", node, Span(edges[0], edges[-1])).items()
        for title, (figure, factor) in _GPU_CHARTS.items()
    }

    def line(title: str, own: Sequence[GpuPlace]) -> _Line:
        if not all((title, place) in means for place in own):
            return []
        columns = zip(*(means[title, place].tolist() for place in own), strict=True)
        return [_rounded(sum(column) / len(own)) for column in columns]

    return {title: {name: line(title, own) for name, own in places.items()} for title in _GPU_CHARTS}


def _colours(names: Sequence[str]) -> dict[str, str]:
    """Prefill is blue, decode orange and aggregated green, as in the map of nodes. A role's workers differ in shade."""
    colours = {}
    for role, group in itertools.groupby(names, key=lambda name: name.partition("-")[0]):
        own, hue = list(group), {"prefill": 195, "decode": 8}.get(role, 130)
        for at, name in enumerate(own):
            share = at / (len(own) - 1) if len(own) > 1 else 0.4
            colours[name] = f"hsl({hue + 40 * share:.0f},80%,{42 + 18 * share:.0f}%)"
    return colours


def _cache_hits(one: Series, samples: range, counter: str) -> float | None:
    """A counter of hits is not there until the first. Decode only repeats what prefill told it."""
    is_counted = one.role != "decode" and (counter == "cached_tokens" or counter in one.values)
    whole = one.growth("cacheable_tokens", samples) if is_counted else None
    return (one.growth(counter, samples) or 0) / whole if whole else None


def _times(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
