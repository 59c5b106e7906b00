"""Compare the results of jobs: throughput per GPU against interactivity, the Pareto front, and the best within limits.

A PATH is a job's output directory (srtctl's too), a folder of them, a result file, a job id, or as in 41#2 one of a
job's benchmarks. Points are compared only with those of the same model, traffic and kind of run. Repeats of a
concurrency on one revision of a job are judged by their mean.
If no limit is given, each job's own benchmark.limits apply. A job that was retried gives way to its last run.
--sort, --front and --top apply to the terminal, --json and --csv. The page has every point, and sorts and filters.

examples:
  pdctl report outputs --html report.html --csv report.csv
  pdctl report outputs --max-ttft 2s --max-tpot 25ms --statistic p99
  pdctl report outputs --min-intvty 50 --top 5
  pdctl report outputs --front --sort ttft
  pdctl report --compare 41 42
  pdctl report outputs --tag nightly --baseline last-release --fail-if-worse 3%
"""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from launcher.cli.options import add_filter, add_site, argument, filter_of, site_of
from launcher.cli.output import Output, printable, warn
from launcher.cli.report_text import show_comparison, show_report
from launcher.cli.saving import save_text
from launcher.jobs.find import Filter
from launcher.measure.limits import STATISTICS, Limits, parse_time
from launcher.results import rows
from launcher.results.gate import Gate, gated, tables_of
from launcher.results.gate.checks import Tolerance
from launcher.results.ranking import Report, make_report
from launcher.results.runs import Run, find_runs
from launcher.results.selection import Chosen, choose_runs, no_results, paths_of, skipped
from launcher.results.shortlist import ORDERS, Shortlist

if TYPE_CHECKING:
    from launcher.results.compare import Comparison

_LATENCIES = {"ttft": "time to first token", "tpot": "time per output token", "e2el": "time for a whole request"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="default: every job in the output folder")
    parser.add_argument("--html", metavar="FILE", help="write a self-contained page")
    parser.add_argument("--csv", metavar="FILE", help="write every figure as CSV; - is standard output")
    parser.add_argument("--samples", metavar="FILE", help="write the workers' and GPUs' samples over time as CSV")
    seconds = argument(parse_time, "no time; write 2s or 25ms (a bare number is in ms)")
    for name, meaning in _LATENCIES.items():
        parser.add_argument(f"--max-{name}", type=seconds, metavar="TIME", help=f"limit the {meaning}: 2s, 25ms")
    rate = argument(_rate, "not a number above 0; write tokens a second, such as 50")
    parser.add_argument("--min-intvty", type=rate, metavar="N", help="the fewest tokens a second for a user: 1 / TPOT")
    about = "for sessions, the same with the wait for the first token"
    parser.add_argument("--min-e2e-intvty", type=rate, metavar="N", help=about)
    parser.add_argument("--statistic", choices=STATISTICS, help="what the limits apply to (default: median)")
    parser.add_argument("--sort", choices=ORDERS, metavar="BY", help=f"the best first, by one of {', '.join(ORDERS)}")
    parser.add_argument("--front", action="store_true", help="only the points on the Pareto front")
    count = argument(_count, "not a whole number above 0; write one such as 5")
    parser.add_argument("--top", type=count, metavar="N", help="only the best N points that are within the limits")
    parser.add_argument(
        "--compare", action="store_true", help="show what differed between two jobs, and how sure that is"
    )
    parser.add_argument("--together", action="store_true", help="compare all points, however they were measured")
    add_filter(parser)
    parser.add_argument("--all-runs", action="store_true", help="keep the earlier runs of jobs that were retried")
    about = "show the changes from the jobs there with the same names"
    parser.add_argument("--baseline", action="append", metavar="PATH", help=about)
    about = "exit with 1 if a figure is worse by more than this and than its noise, or a result is missing"
    parser.add_argument("--fail-if-worse", type=_tolerance, metavar="PERCENT", help=f"{about}: 3%%, or 3%%,ttft=15%%")
    add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    if args.csv == "-" and args.json:
        args.parser.error("--csv - and --json both want standard output")
    if args.fail_if_worse and not args.baseline:
        args.parser.error("--fail-if-worse needs --baseline PATH")
    if args.baseline and (args.compare or args.csv == "-"):
        args.parser.error("--baseline prints its own comparison, so it cannot go with --compare or --csv -")
    if (args.baseline or args.compare) and _shortlist(args) != Shortlist():
        args.parser.error("--sort, --front and --top choose among points, which --compare and --baseline do not list")
    wanted, paths = filter_of(args), _paths(args, args.paths) or [Path(site_of(args).output_root)]
    limits = Limits(args.max_ttft, args.max_tpot, args.max_e2el, args.statistic)
    limits = limits.with_interactivity(args.min_intvty, args.min_e2e_intvty)
    runs, _, retried, _ = chosen = choose_runs(paths, wanted, args.all_runs or args.compare)
    if args.baseline:
        return _run_gate(args, out, chosen, limits)
    sides = _sides(args, wanted, runs) if args.compare or args.html else []
    if args.compare and len(sides) != 2:
        args.parser.error(f"--compare needs two jobs, or two benchmarks such as 41#2 41#3; these hold {len(sides)}")
    runs = [run for side in sides for run in side] if args.compare else runs
    report = make_report(runs, limits, args.together)
    out.diagnostics(skipped(report.found))
    if not (report.groups or report.found.scores or args.compare or (args.samples and runs)):
        raise no_results(paths)
    comparison = None
    if len(sides) == 2:
        from launcher.results.compare import compare

        comparison = compare(sides, report.found.points, args.together)
    if args.csv == "-":
        print(rows.as_csv(report, _shortlist(args).of), end="")
    elif comparison and args.compare:
        show_comparison(comparison, out)
    else:
        show_report(report, out, _shortlist(args))
    for sentence in retried:
        warn(printable(sentence)) if args.csv == "-" else out.paragraph(sentence)
    _save(args, out, report, comparison)
    return 0


def _paths(args: argparse.Namespace, words: Sequence[str]) -> list[Path]:
    return [path for word in words for path in paths_of(word, lambda: site_of(args).output_root)]


def _sides(args: argparse.Namespace, wanted: Filter, runs: list[Run]) -> list[list[Run]]:
    from launcher.results.compare import two_sides

    if not (args.compare and len(args.paths) == 2):
        return two_sides([runs]) if args.compare or len({run.job_path for run in runs}) <= 2 else []
    # Of a job that was submitted again, the last attempt is meant.
    return two_sides([choose_runs(_paths(args, [word])[-1:], wanted, all_runs=True).runs for word in args.paths])


def _run_gate(args: argparse.Namespace, out: Output, chosen: Chosen, limits: Limits) -> int:
    report, gate, warnings = gated(chosen, _paths(args, args.baseline), args.fail_if_worse, limits, args.together)
    out.diagnostics(warnings)
    for record in gate.records():
        out.object(record)
    if not out.as_json and (tables := list(tables_of(gate))):
        # The verdict leads, and is said again since the end of a CI's log is what is read.
        out.paragraph(gate.sentence)
        for table in tables:
            out.say()
            out.table(*table.parts, optional=("in", "jobs", "allowed"), once=("name", "jobs", "point"))
        out.say()
    for sentence in (*chosen.retried, *gate.notes, gate.sentence):
        out.paragraph(sentence)
    _save(args, out, report, gate=gate)
    return int(gate.has_passed is False)


def _shortlist(args: argparse.Namespace) -> Shortlist:
    return Shortlist(args.sort, args.front, args.top)


def _save(
    args: argparse.Namespace,
    out: Output,
    report: Report,
    comparison: Comparison | None = None,
    gate: Gate | None = None,
) -> None:
    if args.csv and args.csv != "-":
        save_text(args.csv, rows.as_csv(report, _shortlist(args).of))
    if args.html:
        from launcher.results.page import Headline, render

        save_text(args.html, render(report, Headline.of_gate(gate) if gate else None, comparison))
    if args.samples:
        save_text(args.samples, rows.sample_lines(report.runs))
    if args.csv != "-" and (written := [name for name in (args.csv, args.html, args.samples) if name]):
        out.tell(f"Wrote {' and '.join(written)}")


def _tolerance(text: str) -> Tolerance:
    try:
        return Tolerance.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _rate(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        return float(text) if 0 < float(text) < math.inf else None
    return None


def _count(text: str) -> int | None:
    return int(text) or None if text.isdecimal() and len(text) < 10 else None


def show_results(folders: Sequence[Path], out: Output) -> None:
    """Print the report of some benchmarks' folders, if they have anything to report."""
    report = make_report(find_runs(folders), Limits(), False)
    out.diagnostics(skipped(report.found))
    show_report(report, out, Shortlist())
