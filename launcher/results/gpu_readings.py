"""The GPUs' readings of a stretch of time as columns, since a long job has millions, and what they say of one GPU."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray

from launcher.measure.conditions import Span
from launcher.measure.point import LARGEST
from launcher.programs.gpus.samples import HEADER, SLOWDOWNS, GpuSample, lines_around, readings

#: The driver's figure for power is the mean of the second before it was read.
_AVERAGING_SECONDS = 1.0
#: Power is not guessed over a gap of more than this many intervals.
_LONGEST_GAP = 3
#: On a GH200 the counter also covers the CPU and its memory. So it is used only if it is this near to the power.
_AGREEMENT = 0.05
_Column = NDArray[numpy.float64]


class GpuReadings:
    """One GPU's, in order of time."""

    def __init__(self, samples: Sequence[GpuSample] | _Column) -> None:
        self._table = _as_table(samples)

    def __len__(self) -> int:
        return len(self._table)

    def known(self, figure: str) -> tuple[_Column, _Column]:
        """Return the times at which a figure of `GpuSample` was read, and its values."""
        values = self._table[:, GpuSample._fields.index(figure)]
        return self._table[~numpy.isnan(values), 0], values[~numpy.isnan(values)]

    def mean(self, figure: str) -> float | None:
        return float(values.mean()) if len(values := self.known(figure)[1]) else None

    def means(self, figure: str, edges: Sequence[float]) -> _Column:
        """Return a figure's mean between each two `edges`, or NaN."""
        times, values = self.known(figure)
        steps = numpy.searchsorted(edges[1:-1], times, side="right")
        sums, counts = (numpy.bincount(steps, weights, len(edges) - 1) for weights in (values, None))
        return numpy.asarray(sums / numpy.where(counts, counts, math.nan))

    def slowdowns(self) -> dict[str, float]:
        """Return the share of the time for which each reason for a lowered clock held."""
        masks = self.known("throttle_reasons")[1].astype(numpy.int64)
        return {why: float((masks & bit > 0).mean()) for bit, why in SLOWDOWNS.items() if len(masks)}

    def energy(self, span: Span, interval: float) -> float | None:
        """Return the joules used in `span`, which all readings lie in. None if they leave too much out.

        The driver's counter gives what lies between its first and last reading, if it agrees with the power. The rest
        is integrated from the power.
        """
        (counted_at, counted), (times, watts) = self.known("energy_j"), self.known("power_w")
        # A reading from the first second is in part of the time before the point.
        is_own = times >= span.start + _AVERAGING_SECONDS
        power, longest = (times[is_own], watts[is_own]), _LONGEST_GAP * max(interval, 1)
        if (numpy.diff(counted) < 0).any() or not _agrees(counted_at, counted, *power, longest):
            return _integral(*power, span, longest)
        ends = [
            _integral(*power, end, longest) for end in (Span(span.start, counted_at[0]), Span(counted_at[-1], span.end))
        ]
        return None if None in ends else float(counted[-1] - counted[0]) + math.fsum(end or 0 for end in ends)


def _agrees(counted_at: _Column, counted: _Column, times: _Column, watts: _Column, longest: float) -> bool:
    """Whether the counter grew as the power says, wherever that was read without a gap between two of its readings."""
    if len(times) < 2:
        return False
    steps, is_inside = numpy.diff(times), (times[0] <= counted_at) & (counted_at <= times[-1])

    def between_counts(each_step: NDArray[Any]) -> _Column:
        so_far = numpy.interp(counted_at[is_inside], times, numpy.cumsum(numpy.append(0, each_step)))
        return numpy.asarray(numpy.diff(so_far), float)

    is_whole = between_counts(steps > longest + _AVERAGING_SECONDS) == 0
    drawn = between_counts(steps * (watts[:-1] + watts[1:]) / 2)[is_whole].sum()
    return bool(drawn and abs(numpy.diff(counted[is_inside])[is_whole].sum() - drawn) <= _AGREEMENT * drawn)


def _integral(times: _Column, watts: _Column, span: Span, longest: float) -> float | None:
    """Join the readings by straight lines, and hold the first and the last level to the ends of the span."""
    if not len(times) or times[0] - span.start > longest + _AVERAGING_SECONDS or span.end - times[-1] > longest:
        return None
    is_crossed = numpy.maximum(times[:-1], span.start) < numpy.minimum(times[1:], span.end)
    if (numpy.diff(times)[is_crossed] > longest + _AVERAGING_SECONDS).any():
        return None
    corners = numpy.concatenate([[span.start], times[(span.start < times) & (times < span.end)], [span.end]])
    levels = numpy.interp(corners, times, watts)
    return float(numpy.diff(corners) @ (levels[:-1] + levels[1:]) / 2)


def readings_by_gpu(logs: Path, node: int, span: Span) -> dict[int, GpuReadings]:
    text = lines_around(logs, node, *span).removeprefix(HEADER.encode())
    # What could not be read is left empty.
    text = text.replace(b",,", b",nan,").replace(b",,", b",nan,").replace(b",\n", b",nan\n")
    try:
        table = _as_table(
            numpy.loadtxt(io.BytesIO(text), delimiter=",", comments=None, ndmin=2) if text.strip() else []
        )
    except ValueError:  # A line is damaged, such as the half that a killed sampler leaves.
        table = _as_table(list(readings(logs, node, *span)))
    times, gpus = table[:, 0], table[:, 1]
    table = table[
        (span.start <= times) & (times <= span.end) & (gpus >= 0) & ~((table < 0) | (table >= LARGEST)).any(1)
    ]
    return {int(gpu): GpuReadings(table[table[:, 1] == gpu]) for gpu in numpy.unique(table[:, 1])}


def _as_table(rows: Any) -> _Column:
    """Raises ValueError unless each row has the fields of a `GpuSample`. None becomes NaN."""
    return numpy.asarray(rows, float).reshape(len(rows), len(GpuSample._fields))
