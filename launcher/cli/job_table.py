"""Prints the state of jobs: the answer in one line, a table that folds what repeats, and each job's details."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from launcher.cli.output import Output
from launcher.diagnostics import plural
from launcher.durations import spoken
from launcher.jobs.achievement import KNOWN_MARKS
from launcher.jobs.ids import id_ranges
from launcher.jobs.overview import JobSummary, folded, headline, ids_and_name
from launcher.measure.point import Point
from launcher.results.runs import runs_of
from launcher.runtime.events import describe_cause

_NOTES = {"disturbed": "DISTURBED", "tcp_fallback": "KV over TCP"}
_HEADINGS = ("job", "name", "state", "date", "time>", "result", "output")
#: In a terminal that is narrower than the first, cells are shortened. Below the second, columns are left out.
_ROOMY, _USUAL = 110, 80
_FIGURES = {
    "concurrency>": ("max_concurrency", "d"),
    "requests>": ("completed", ",d"),
    "output tok/s>": ("output_throughput", ",.0f"),
    "total tok/s>": ("total_token_throughput", ",.0f"),
    "median TTFT ms>": ("median_ttft_ms", ",.1f"),
    "median TPOT ms>": ("median_tpot_ms", ",.2f"),
}


def show_overview(jobs: Sequence[JobSummary], out: Output, unfolds: bool = False) -> None:
    """Print the answer, and then the table, or of one job its date and its directory."""
    out.paragraph(headline(jobs))
    if len(jobs) == 1:
        status = jobs[0].status
        facts = [f"launched {_date(status.launched_at)}"] if status.launched_at else []
        if status.seconds_run is not None:
            facts.append(f"{'ran' if status.has_ended else 'has run'} for {spoken(status.seconds_run)}")
        out.paragraph("; ".join([*facts, f"output in {status.output_dir}"]), "  ")
        return
    groups = [([job], job.result) for job in jobs] if unfolds else folded(jobs)
    rows = [_row(own, result, is_short=(out.width or _ROOMY) < _ROOMY) for own, result in groups]
    # A path is of no use once it is wrapped.
    widest = sum(max(map(len, column)) + 2 for column in zip(_HEADINGS, *rows, strict=True))
    shown = len(_HEADINGS) - bool(out.width and widest > out.width)
    optional = ("time>", "date") if (out.width or _USUAL) < _USUAL else ()
    out.table(_HEADINGS[:shown], [row[:shown] for row in rows], optional=optional)
    if len(rows) < len(jobs):
        out.paragraph("pdctl status --all gives each job a row of its own.")


def _row(jobs: Sequence[JobSummary], result: str, is_short: bool) -> tuple[str, ...]:
    status = jobs[0].status
    date = _date(status.launched_at, is_short)
    result = result.replace("GPU at concurrency ", "GPU at c=") if is_short else result
    if len(jobs) == 1:
        seconds = "" if status.seconds_run is None else spoken(status.seconds_run)
        return status.job_id, jobs[0].name, status.state, date, seconds, result, status.output_dir
    return *ids_and_name(jobs), status.state, date, "", plural(len(jobs), "job") + f": {result}" * bool(result), ""


def _date(seconds: float | None, is_short: bool = False) -> str:
    """The short form is the time if it is today, the day if it is this year, and else the month."""
    try:
        when = time.localtime(seconds)
    except (ValueError, OverflowError, OSError):
        return ""
    now = time.localtime()
    short = "%H:%M" if when[:3] == now[:3] else "%m-%d" if when[0] == now[0] else "%Y-%m"
    return time.strftime(short if is_short else "%Y-%m-%d %H:%M", when) if seconds else ""


def show_details(jobs: Sequence[JobSummary], out: Output, has_titles: bool = True) -> None:
    """Print each job's points, warnings and cause. What several jobs share is printed for the first."""
    from launcher.results.caches import cache_notes, is_worth_showing, with_cache_use
    from launcher.results.collect import points_of

    first_with: dict[Hashable, str] = {}
    others: dict[tuple[str, str], list[str]] = defaultdict(list)
    said: set[str] = set()

    def is_new(what: str, key: Hashable, job_id: str) -> bool:
        if (first := first_with.setdefault((what, key), job_id)) != job_id:
            others[what, first].append(job_id)
        return first == job_id

    for job in jobs:
        status, runs = job.status, runs_of(job.job.run.path)
        points = {run: [with_cache_use(run, p) for p in points_of(run) if p.rollout is None] for run in runs}
        incidents = (incident.sentence for run in runs for incident in run.incidents.of(run.number))
        notes = tuple(dict.fromkeys((*incidents, *(f"warning: {one}" for one in status.warnings))))
        notes = notes if notes and is_new("warnings", notes, status.job_id) else ()
        cause = status.cause
        if cause and not is_new("cause", (str(cause.get("kind")), str(cause.get("message"))), status.job_id):
            cause = None
        if any(points.values()) or notes or cause:
            out.say()
            if has_titles:
                out.paragraph(f"{status.job_id}: {job.name}")
        for run, own in ((run, own) for run, own in points.items() if own):
            if run.number:
                isl, osl = map(own[0].result.get, ("isl", "osl"))
                out.paragraph(f"benchmark {run.number}" + (f", {isl} in and {osl} out" if isl else ""), "  ")
            _show_points(own, out)
            for note in cache_notes(own) if is_worth_showing(own) else ():
                if note not in said:
                    said.add(note)
                    out.paragraph(note, "  ")
        for note in notes:
            out.paragraph(note, "  ")
        show_cause(cause and job.cause, out, "  ")
    if others:
        out.say()
    for (what, first), ids in others.items():
        subject = f"Job {ids[0]} has" if len(ids) == 1 else f"Jobs {id_ranges(ids, longest=None)} have"
        out.paragraph(f"{subject} the same {what} as job {first}.")


def show_cause(cause: dict[str, Any] | None, out: Output, indent: str = "") -> None:
    for line in describe_cause(cause):
        text = line.lstrip()
        out.paragraph(text, indent + " " * (len(line) - len(text)))


def _show_points(points: Sequence[Point], out: Output) -> None:
    from launcher.results.caches import cache_cells, is_worth_showing

    has_hits, rows = is_worth_showing(points), []
    for p in points:
        known = p.result if p.has_figures else {"max_concurrency": p.concurrency}
        figures = (format(known[key], spec) if key in known else "-" for key, spec in _FIGURES.values())
        notes = ["INVALID"] * bool(p.reason) + [_NOTES.get(mark, mark) for mark in p.marks if mark not in KNOWN_MARKS]
        hits, *_, ceiling = cache_cells(p)[:5]
        rows.append([*figures, *[hits, ceiling] * has_hits, ", ".join(notes)])
    headings = [*_FIGURES, *["cache hits>", "ceiling>"] * has_hits, ""]
    out.table(headings, rows, indent="  ", optional=("ceiling>", "requests>", "output tok/s>", "cache hits>"))
