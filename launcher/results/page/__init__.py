"""The report as one HTML page that needs no other file and no network.

The answers and the tables are plain HTML. Scripts add the charts, which Plotly draws, and the ways to explore. What
only scripts need is packed, as gzip in base64, and so are the details of all but the first few jobs.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any, Literal

import jinja2

from launcher.diagnostics import plural
from launcher.measure.marks import KINDS
from launcher.results import notes, tables
from launcher.results.bottleneck import PARTS
from launcher.results.collect import RunPoint
from launcher.results.compare import Comparison
from launcher.results.gate import Gate, tables_of
from launcher.results.page.jobs import details_of
from launcher.results.page.section import Section
from launcher.results.page.timeline import timeline
from launcher.results.ranking import Report, Y
from launcher.results.rows import Table
from launcher.results.runs import Run
from launcher.results.settings import spelt
from launcher.values import Value

_HERE = Path(__file__).parent
_SCRIPTS = ("common.js", "tables.js", "charts.js", "explore.js", "jobs.js")
#: No job's details or samples are added to a page of this size. The tables are always whole.
MOST_BYTES = 4_900_000
#: The jobs whose details read without scripts, and the answers that stand at the top.
_PLAIN_JOBS, _FIRST_ANSWERS = 12, 4


class Headline(Value):
    """What a tuning or a gate has decided. Its first sentence leads the page."""

    kind: Literal["answer", "passed", "failed"]
    sentences: Sequence[str]
    tables: Sequence[Table] = ()
    command: str | None = None
    #: A few figures that stand out, by their labels.
    figures: Mapping[str, str] = field(default_factory=dict)
    #: What made a gate fail.
    faults: Table | None = None

    @staticmethod
    def of_gate(gate: Gate) -> Headline:
        kind: Any = {True: "passed", False: "failed", None: "answer"}[gate.has_passed]
        return Headline(kind, [gate.sentence, *gate.notes], list(tables_of(gate)), faults=gate.failing_table)


def render(report: Report, headline: Headline | None = None, comparison: Comparison | None = None) -> str:
    anchors = {run: f"job{number}" for number, run in enumerate(report.runs)}
    measured = (group for group in report.groups if any(point.file for point in group.points))
    sections = [Section(report, group, f"g{number}", anchors) for number, group in enumerate(measured)]
    by_interest, dates = _by_interest(report), sorted(filter(None, (run.launched for run in report.runs)))
    macros, (packed_library, library_hash) = _environment().get_template("parts.html.j2").module, _plotly()
    script = "\n".join(['"use strict";', *((_HERE / name).read_text(encoding="utf-8") for name in _SCRIPTS)])
    page = (
        _environment()
        .get_template("page.html.j2")
        .render(
            report=report,
            headline=headline,
            comparison=comparison,
            sections=sections,
            answered=[section for section in sections if section.group.verdict][:_FIRST_ANSWERS],
            failures=notes.failures(report),
            missing=notes.faults(point for point in report.found.points if not point.file),
            scores=tables.score_table(report),
            anchors=anchors,
            plain={run: details_of(run) for run in by_interest[:_PLAIN_JOBS]},
            opened=by_interest[: 3 if len(by_interest) <= 3 else 1],
            days=list(dict.fromkeys(f"{date:%Y-%m-%d}" for date in dates[:1] + dates[-1:])),
            now=datetime.now(timezone.utc),
            style=(_HERE / "page.css").read_text(encoding="utf-8"),
            hashes=(_hash(script), library_hash),
        )
    )
    end = f"<script>{script}</script>\n</body>\n</html>\n"
    blocks = [
        _block("plotly", packed_library),
        _packed("groups", [section.data() for section in sections if section.is_drawn]),
    ]
    room = MOST_BYTES - len("".join([page, *blocks, end]).encode("utf-8", "backslashreplace"))
    for block in _of_jobs(report, by_interest, anchors, macros):
        if (room := room - len(block)) < 0:
            break
        blocks.append(block)
    return "".join([page, *blocks, end])


def _by_interest(report: Report) -> list[Run]:
    """Return the jobs of the answers first, then those that failed, those on a front, and those with any result."""
    winners = [one.winner.mean for group in report.groups for one in group.decisions if one.winner]
    best = [*winners, *(point for group in report.groups for point in group.points if point in group.best)]
    failed = [failure.runs[0] for failure in notes.failures(report)]
    front = [point for group in report.groups for point in group.points if point in group.front]
    others = (point.run for point in (*front, *report.found.points) if point.file)
    return list(dict.fromkeys([*(point.run for point in best), *failed, *others, *report.runs]))


def _of_jobs(report: Report, runs: Sequence[Run], anchors: dict[Run, str], macros: Any) -> Iterator[str]:
    """Yield what matters most first, since the page may have no room for all."""
    for run in runs[_PLAIN_JOBS:]:
        yield _packed(f"{anchors[run]}-details", str(macros.details(details_of(run), report.varied.get(run))))
    points: dict[Run, list[RunPoint]] = {run: [] for run in runs}
    for point in report.found.points:
        points[point.run].append(point)
    for run in runs:
        yield _packed(f"{anchors[run]}-timeline", timeline(run, points[run], len(runs)))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(notes=notes, tables=tables, plural=plural, spelt=spelt, marks=KINDS, parts=PARTS, Y=Y)
    return environment


@cache
def _plotly() -> tuple[bytes, str]:
    """Return the library packed, which is under a third of its size, and the hash that allows it to run."""
    from plotly.offline import get_plotlyjs

    return gzip.compress((script := get_plotlyjs()).encode(), 5, mtime=0), _hash(script)


def _hash(script: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _packed(name: str, value: Any) -> str:
    return _block(name, gzip.compress(json.dumps(value, separators=(",", ":")).encode(), 6, mtime=0))


def _block(name: str, packed: bytes) -> str:
    return f'<script type="application/gzip" id="{name}">{base64.b64encode(packed).decode()}</script>\n'
