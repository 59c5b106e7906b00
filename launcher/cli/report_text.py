"""A report in the terminal: the answers first, and then each group's tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from launcher.cli.output import Output
from launcher.diagnostics import plural
from launcher.results import notes, rows, tables
from launcher.results.bottleneck import PARTS
from launcher.results.caches import cache_notes, cache_record
from launcher.results.collect import RunPoint
from launcher.results.ranking import Group, Report
from launcher.results.shortlist import Shortlist

if TYPE_CHECKING:
    from launcher.results.compare import Comparison

_INDENT = "  "
_MOST_SETTINGS, _MOST_FIRST_TOKENS, _MOST_EXAMPLES, _MOST_LINES = 3, 8, 2, 10
#: What a narrow terminal does without, in this order, and then the settings and the workers.
_OPTIONAL = ("J/out tok", "W/GPU", "out/GPU", "GPUs", "bottleneck")


def show_report(report: Report, out: Output, shortlist: Shortlist) -> None:
    if out.as_json:
        for record in rows.records(report, shortlist.of):
            out.object(record)
        for group in report.groups:
            for sentence in (*group.verdict, *(f"warning: {warning}" for warning in group.warnings)):
                out.tell(sentence)
        return
    _show_answers(report, out)
    measured = [group for group in report.groups if any(point.file for point in group.points)]
    for group in measured:
        out.say()
        if measured[1:]:
            out.paragraph(_title(group))
        _show_group(report, group, shortlist.of(report, group), out)
    if report.found.scores:
        out.say("\nAccuracy" if measured else "Accuracy")
        out.table(*tables.score_table(report).parts, indent=_INDENT, optional=("tool", "answers"))
    if missing := notes.faults(point for point in report.found.points if not point.file):
        out.say("\nNo result")
        for line in missing:
            out.paragraph(line, _INDENT)
    if len(measured) > 1:
        out.say()
        out.paragraph("Each table has a front of its own; --together compares all points.")


def _title(group: Group) -> str:
    return group.title + (f" ({', '.join(group.marks)})" if group.marks else "")


def _show_answers(report: Report, out: Output) -> None:
    for group in (group for group in report.groups if any(point.file for point in group.points)):
        out.paragraph(_title(group))
        for decision in group.decisions:
            for sentence in (*decision.sentences, *(f"warning: {warning}" for warning in decision.warnings)):
                out.paragraph(sentence, _INDENT)
            if (best := decision.winner) and (command := notes.command_for(best.mean.run, best.mean.concurrency)):
                out.tell(f"{_INDENT}Run it again: {command}")
        for sentence in group.notes:
            out.paragraph(sentence, _INDENT)
    if any(decision.winner and not decision.limits for group in report.groups for decision in group.decisions):
        out.paragraph(notes.NO_LIMITS)
    if failed := [run for run in report.runs if run.verdict[0] == "failed"]:
        out.paragraph(
            f"FAILED: {notes.named(failed)}. pdctl explain {failed[0].job_id} gives the evidence and the fix."
        )


def _show_group(report: Report, group: Group, chosen: Sequence[RunPoint], out: Output) -> None:
    points, columns = [point for point in chosen if point.file], tables.columns(report, group, _MOST_SETTINGS)
    cells = {column.heading: [column.cell(point) for point in points] for column in columns}
    shown = {heading: own for heading, own in cells.items() if set(own) - {"", "-"} or heading.endswith(">")}
    settings = [column.heading for column in columns if column.setting]
    optional, once = (*_OPTIONAL, *reversed(settings), "workers"), ("job", "name", "workers", *settings)
    if points:
        out.table(list(shown), zip(*shown.values(), strict=True), indent=_INDENT, optional=optional, once=once)
    if left_out := sum(bool(point.file) for point in group.points) - len(points):
        out.paragraph(f"{plural(left_out, 'other point')} left out.", _INDENT)
    show_caches(points, out, _INDENT)
    notable = sorted(points, key=lambda point: (point not in group.best, point not in group.front))
    _show_first_tokens(report, notable, out)
    _show_findings(report, notable, out)
    lists = (notes.throttling(notable), notes.revisions(report, points), notes.spreads(report, group, notable))
    for lines in lists:
        for line in lines[:_MOST_LINES]:
            out.paragraph(line, _INDENT)
        if lines[_MOST_LINES:]:
            out.paragraph(f"--html and --json have {len(lines) - _MOST_LINES:,} more of these.", _INDENT)
    for line in notes.faults(points):
        out.paragraph(line, _INDENT)


def show_caches(points: Sequence[RunPoint], out: Output, indent: str = "") -> None:
    if table := tables.cache_table(points):
        out.say()
        out.table(*table.parts, indent=indent, optional=("evictions", "gets", "puts", "predicted hits"))
        for note in cache_notes(points):
            out.paragraph(note, indent)


def _show_first_tokens(report: Report, notable: Sequence[RunPoint], out: Output) -> None:
    splits = {p: held.first_token for p in notable if (held := report.bottlenecks.get(p)) and held.first_token}
    shown, cells = set(list(splits)[:_MOST_FIRST_TOKENS]), []
    for point in (point for point in report.found.points if point in shown):
        seconds = (splits[point].total, *splits[point].parts.values())
        times = ("-" if part is None else f"{part * 1000:,.0f}" for part in seconds)
        cells.append([point.run.label, str(point.concurrency or "-"), *times])
    if cells:
        out.say()
        out.table(("job", "conc>", "mean TTFT ms>", *(f"{name}>" for name in PARTS.values())), cells, indent=_INDENT)
    if len(splits) > len(shown):
        out.paragraph("--html and --json explain every point.", _INDENT)


def _show_findings(report: Report, notable: Sequence[RunPoint], out: Output) -> None:
    for finding in notes.findings(report, notable):
        (point, held), *others = examples = list(finding.points.items())
        if held.role == "neither":
            continue
        if not others:
            out.paragraph(f"{notes.label_of(point)}: {finding.sentence}", _INDENT)
            continue
        out.paragraph(f"At {len(examples):,} points: {finding.sentence}", _INDENT)
        for point, held in examples[:_MOST_EXAMPLES]:
            out.paragraph(f"{notes.label_of(point)}: {held.evidence}.", 2 * _INDENT)


def show_comparison(comparison: Comparison, out: Output) -> None:
    for setting in comparison.settings:
        out.object({"kind": "setting", **asdict(setting)})
    for figure in comparison.figures:
        out.object({"kind": "figure", **asdict(figure)})
    for point in comparison.cached:
        place = {"job": point.run.label, "workload": point.workload, "concurrency": point.concurrency}
        out.object({"kind": "cache", **place, "rollout_id": point.rollout, **cache_record(point)})
    if comparison.settings:
        out.table(*comparison.differences.parts)
    else:
        out.say("Nothing differed in their settings.")
    if comparison.figures:
        out.say()
        out.table(*comparison.table.parts, optional=("spread", "runs"), once=("point",))
    show_caches(comparison.cached, out)
    for note in comparison.notes:
        out.paragraph(note)
