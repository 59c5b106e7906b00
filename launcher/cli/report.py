"""Compare the results of jobs: throughput per GPU against interactivity, the Pareto front, and the best within limits.

A PATH is a job's output directory (srtctl's too), a folder of them, a result file or a job id. Points are compared
only with those of the same model and workload; rehearsals and deterministic runs are kept apart.

examples:
  pdctl report outputs --html report.html --csv report.csv
  pdctl report outputs --max-ttft 2s --max-tpot 25ms --statistic p99
  pdctl report --compare 41 42
"""

from __future__ import annotations

import argparse
import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from launcher.cli.options import add_site, site_of
from launcher.cli.output import Output, printable
from launcher.cli.saving import save_text
from launcher.diagnostics import Diagnostic, refusal
from launcher.results import rows
from launcher.results.decide import Limits, Report, make_report
from launcher.results.runs import Run, find_runs

if TYPE_CHECKING:
    from launcher.results.compare import Comparison

_LATENCIES = {"ttft": "time to first token", "tpot": "time per output token", "e2el": "time for a whole request"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="default: every job in the output folder")
    parser.add_argument("--html", metavar="FILE", help="write a self-contained page")
    parser.add_argument("--csv", metavar="FILE", help="write every figure as CSV; - is standard output")
    for name, meaning in _LATENCIES.items():
        parser.add_argument(f"--max-{name}", type=_seconds, metavar="TIME", help=f"limit the {meaning}: 2s, 25ms")
    parser.add_argument(
        "--statistic", choices=("median", "mean", "p90", "p99"), default="median", help="what the limits apply to"
    )
    parser.add_argument("--compare", action="store_true", help="show what differed between two jobs")
    parser.add_argument("--together", action="store_true", help="compare all points, however they were measured")
    add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    if args.csv == "-" and args.json:
        args.parser.error("--csv - and --json both want standard output")
    paths = [_path(word, args) for word in args.paths] or [Path(site_of(args).output_root)]
    runs = find_runs(paths)
    if args.compare and len(runs) != 2:
        args.parser.error(f"--compare needs two jobs, and these paths hold {len(runs)}")
    _ask_scheduler([run for run in runs if run.needs_scheduler])
    limits = Limits({name: most for name in _LATENCIES if (most := getattr(args, f"max_{name}"))}, args.statistic)
    report = make_report(runs, limits, args.together)
    out.diagnostics(
        Diagnostic(
            "warning", "skipped-result", str(path), None, f"skipped: {reason}", "remove it, or run that point again"
        )
        for path, reason in report.found.skipped
    )
    if not (report.groups or report.found.scores or args.compare):
        message = f"there are no results in {', '.join(map(str, paths))}"
        raise refusal("no-results", message, "give the output directory of a job that ran a benchmark")
    comparison = None
    if len(runs) == 2 and (args.compare or args.html):
        from launcher.results.compare import compare

        comparison = compare(runs[0], runs[1], report.found.points)
    if args.csv == "-":
        print(rows.as_csv(report), end="")
    elif comparison and args.compare:
        _show_comparison(comparison, out)
    elif out.as_json:
        for record in rows.records(report):
            out.object(record)
        for sentence in (sentence for group in report.groups for sentence in group.verdict):
            out.say(printable(sentence))
    else:
        _show(report, out)
    if args.csv and args.csv != "-":
        save_text(args.csv, rows.as_csv(report))
    if args.html:
        from launcher.results.page import render

        save_text(args.html, render(report, comparison))
    if args.csv != "-" and (written := [name for name in (args.csv, args.html) if name]):
        out.say(printable(f"Wrote {' and '.join(written)}"))
    return 0


def _seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) *(ms|s)?", text)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is no time; write 2s or 25ms (a bare number is in ms)")
    return float(match[1]) / (1 if match[2] == "s" else 1000)


def _ask_scheduler(runs: list[Run]) -> None:
    """A job whose supervisor was killed has no verdict of its own. Only Slurm knows that it has ended."""
    if not runs:
        return
    from launcher.submit.jobs import job_of, poll

    jobs = [job_of(run.directory) for run in runs]
    poll(jobs)
    for run, job in zip(runs, jobs, strict=True):
        run.scheduled = job.scheduled()


def _path(word: str, args: argparse.Namespace) -> Path:
    if os.path.exists(word):
        return Path(word)
    if not re.fullmatch(r"(local-)?[0-9]+", word):
        raise refusal(
            "unreadable", f"there is no file or folder named {word}", "give a job's id or its output directory", word
        )
    from launcher.submit.jobs import find_job

    return find_job(word, site_of(args).output_root).run.path


def _show(report: Report, out: Output) -> None:
    for group in report.groups:
        out.say(printable(group.title + (f" ({', '.join(group.marks)})" if group.marks else "")))
        out.table(rows.headings(group), [rows.cells(report, group, point) for point in group.points], indent="  ")
        for sentence in (*rows.faults(group), *group.verdict):
            out.say("  " + printable(sentence))
        out.say()
    if scores := report.found.scores:
        out.say("accuracy")
        cells = [[s.run.job_id, s.run.name, s.metric, f"{s.value:.4f}", s.tool, ", ".join(s.run.marks)] for s in scores]
        out.table(["job", "name", "evaluation", "score>", "tool", "notes"], cells, indent="  ")
        out.say()
    if len(report.groups) > 1:
        out.say("Each table has a front of its own; --together compares all points.")


def _show_comparison(comparison: Comparison, out: Output) -> None:
    for setting in comparison.settings:
        out.object({"kind": "setting", **asdict(setting)})
    for figure in comparison.figures:
        out.object({"kind": "figure", **asdict(figure)})
    names = [f"{run.job_id}: {run.name}" for run in (comparison.first, comparison.second)]
    if comparison.settings:
        out.table(["what differed", *names], [[s.key, s.first or "-", s.second or "-"] for s in comparison.settings])
    else:
        out.say("Nothing differed in their settings.")
    if comparison.figures:
        out.say()
        cells = [[f.point, f.metric, f"{f.first:,.2f}", f"{f.second:,.2f}", f.change] for f in comparison.figures]
        out.table(["point", "figure", *(f"{name}>" for name in names), "change>"], cells)
    for note in comparison.notes:
        out.say(printable(note))
