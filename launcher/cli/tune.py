"""Find the topology and concurrency that give the most tokens for each GPU within the recipe's limits, by measuring.

The recipe's `tune` block lists the shapes to try and the budget. Each trial is an ordinary job. The answer is
best.yaml in the tuning's folder. The exit status is 1 if nothing met the limits.

examples:
  pdctl tune -f recipe.yaml --dry-run
  pdctl tune -f recipe.yaml
  pdctl tune -f recipe.yaml --jobid 41
  pdctl tune --resume outputs/tune-1 --set tune.max_gpu_hours=300
"""

import argparse
import contextlib
from typing import Any

from launcher.cli import options
from launcher.cli.output import CannotPrint, Output, printable, warn
from launcher.diagnostics import Diagnostic
from launcher.tune import command
from launcher.tune.summary import Summary


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--file", metavar="RECIPE", help="FILE, FILE:SELECTOR, or - for standard input")
    parser.add_argument("--resume", metavar="DIR", help="go on with the tuning in this folder")
    about = "show the candidates, the first jobs and the cost, and write nothing"
    parser.add_argument("--dry-run", action="store_true", help=about)
    options.add_site(parser)
    options.add_edits(parser)
    options.add_allocation(parser)
    parser.add_argument("--local", action="store_true", help="run the trials on this machine, in turn")
    parser.add_argument("--no-preflight", action="store_true", help="do not look for the model, image and mounts here")


def run(args: argparse.Namespace, out: Output) -> int:
    if not (args.file or args.resume):
        args.parser.error("give a recipe with -f, or a tuning's folder with --resume")
    if args.jobid and args.local:
        args.parser.error("--jobid runs on the nodes of that allocation, so it cannot go with --local")

    def tell(text: str, fields: dict[str, Any] | None = None) -> None:
        out.tell(text)
        if fields:
            out.object(fields)

    def caution(what: Diagnostic | str) -> None:
        with contextlib.suppress(CannotPrint):
            out.diagnostics([what]) if isinstance(what, Diagnostic) else warn(printable(what))

    places = args.file, args.resume, args.cluster, args.output
    request = command.TuneOptions(*places, options.edits_of(args), args.local, args.jobid, not args.no_preflight)
    summary = command.preview(request, caution) if args.dry_run else command.tune(request, tell, caution)
    show_summary(summary, out)
    return 0 if summary.fields["status"] in ("tuned", "planned") else 1


def show_summary(summary: Summary, out: Output) -> None:
    for table in summary.tables:
        out.say(f"\n{table.title}" if table.title else "")
        out.table(table.headings, table.rows, indent="  ")
    out.say()
    for sentence in summary.sentences:
        out.paragraph(sentence)
    out.object(summary.fields)
