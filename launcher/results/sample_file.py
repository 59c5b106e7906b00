"""Reads `raw_prometheus.jsonl`, whose lines have only what changed, into a column for each figure of each worker."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy
from numpy.typing import NDArray

from launcher.jobs.history import worker_of
from launcher.measure.metrics import EXPECTED_HITS, MEANS, ROUTER, STORE, figures_of, group_of, role_of, totals_of
from launcher.measure.point import LARGEST, number
from launcher.plan import ROLES, Signals

_SOURCES = (*ROLES, ROUTER, STORE)
_SOURCE = re.compile(rf"(?:{'|'.join((*ROLES, ROUTER))})-[0-9]+(?:\.[0-9]+)?|{STORE}-master")
_Column = NDArray[numpy.float64]


class _Line(msgspec.Struct, gc=False):
    time: float
    source: str
    values: dict[str, Any]


def read_samples(
    file: Path, restarts: Sequence[float], signals: Signals
) -> Iterator[tuple[str, array[float], dict[str, array[float]]]]:
    """Yield each worker's name, times and figures, and then those of the routers and the Mooncake master.

    A sampler that started at one of `restarts` said everything again, and not what had gone since the last one.
    """
    workers: dict[str, _Changes] = defaultdict(_Changes)
    by_source: dict[str, _Changes | None] = {}
    for line in _lines(file):
        if line.source not in by_source:
            by_source[line.source] = workers[worker_of(line.source)] if _SOURCE.fullmatch(line.source) else None
        if changes := by_source[line.source]:
            changes.add(line)
    for name in sorted(workers, key=lambda name: (_SOURCES.index(role_of(name)), len(name), name)):
        times, figures = workers.pop(name).columns(role_of(name), restarts, signals)
        yield name, array("d", times.tobytes()), {key: array("d", own.tobytes()) for key, own in figures.items()}


def _lines(file: Path) -> Iterator[_Line]:
    decode = msgspec.json.Decoder(_Line).decode
    with contextlib.suppress(OSError), open(file, "rb") as stream:
        for text in stream:
            # A router's lines are long, and only one figure is wanted of them.
            if b'"source":"frontend' in text[:64] and EXPECTED_HITS.encode() not in text:
                continue
            # A job that was killed leaves half a line, and srtctl's file of this name has another form.
            try:
                line = decode(text)
            except (msgspec.DecodeError, ValueError, RecursionError):
                continue
            if 0 < line.time < LARGEST:
                yield line


class _Changes:
    """The lines of one worker, end to end: the number of each series that changed, and its new value."""

    def __init__(self) -> None:
        self._times, self._sizes, self._numbers, self._values = array("d"), array("i"), array("i"), array("d")
        next_number = itertools.count().__next__
        #: Two nodes of a worker may give a series the same labels, so each source has its own numbers.
        self._named: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(next_number))

    def add(self, line: _Line) -> None:
        values = list(line.values.values())
        self._times.append(line.time)
        self._sizes.append(len(values))
        self._numbers.fromlist(list(map(self._named[line.source].__getitem__, line.values)))
        try:
            self._values.fromlist(values)
        except (TypeError, OverflowError):  # A series that has gone is null.
            self._values.fromlist([math.nan if number(value) is None else value for value in values])

    def columns(self, role: str, restarts: Sequence[float], signals: Signals) -> tuple[_Column, dict[str, _Column]]:
        # A worker's two pages are fetched side by side, and either may be written first.
        times, ways = numpy.maximum.accumulate(self._times), figures_of(role, signals)
        wanted = {name for own in ways.values() for names, _ in own for name in names}
        sums, counts = self._totals(wanted, numpy.searchsorted(restarts, times, side="right"))
        figures: dict[str, _Column] = {}
        for figure, own in ways.items():
            for names, factor in (way for way in reversed(own) if way[0][0] in counts):
                total, count = sum(sums[name] for name in names), counts[names[0]]
                value = total / numpy.maximum(count, 1) if figure in MEANS else total * factor
                figures[figure] = numpy.where(count > 0, value, figures.get(figure, math.nan))
        return times, figures

    def _totals(self, wanted: set[str], samplers: NDArray[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return for each total its sum at each line, and how many series it had. `samplers` says who wrote each."""
        every = numpy.arange(len(self._times))
        lines, values = numpy.repeat(every, self._sizes), numpy.asarray(self._values)
        order = numpy.argsort(self._numbers, kind="stable")
        ends = numpy.cumsum([0, *numpy.bincount(numpy.asarray(self._numbers))])
        sums: dict[str, Any] = defaultdict(float)
        counts: dict[str, Any] = defaultdict(int)

        def column(at: int) -> _Column:
            """Return a series' value at each line, or -1."""
            changes = order[ends[at] : ends[at + 1]]
            latest = numpy.searchsorted(lines[changes], every, side="right") - 1
            held, since = values[changes[latest]], lines[changes[latest]]
            is_there = (latest >= 0) & (samplers[since] == samplers) & (held >= 0) & (held < LARGEST)
            return numpy.where(is_there, held, -1)

        groups: dict[object, list[tuple[str, int]]] = defaultdict(list)
        for series, at in (pair for own in self._named.values() for pair in own.items()):
            groups[group_of(series) or at].append((series, at))
        for group in groups.values():
            if totals := wanted.intersection(totals_of(group[0][0])):
                largest = functools.reduce(numpy.maximum, (column(at) for _, at in group))
                for total in totals if (is_there := largest >= 0).any() else ():
                    sums[total] += numpy.maximum(largest, 0)
                    counts[total] += is_there.astype(int)
        return sums, counts
