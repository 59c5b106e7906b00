"""Print the diagnostics of recipes. Only errors make the exit status 1, and warnings too with --strict.

examples:
  pdctl check recipes/
  pdctl check a.yaml:override_x --strict --json
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter

from launcher.cli import options
from launcher.cli.output import Output
from launcher.diagnostics import plural
from launcher.pipeline import plan_all


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="FILE, FILE:SELECTOR or a folder")
    options.add_site(parser)
    options.add_edits(parser)
    parser.add_argument("--strict", action="store_true", help="treat warnings as errors")


def run(args: argparse.Namespace, out: Output) -> int:
    counts: Counter[str] = Counter()
    topologies = 0
    shown = Output(out.as_json)
    for topology in plan_all(args.paths, options.site_of(args), edits=options.edits_of(args), guess_local=False):
        topologies += 1
        fresh = out.new(topology.diagnostics)
        counts.update(diagnostic.severity for diagnostic in fresh)
        if out.as_json:
            for diagnostic in fresh:
                out.object(diagnostic.to_json())
        else:
            shown.diagnostics(fresh, sys.stdout)
    found = ", ".join(plural(counts[severity], severity) for severity in ("error", "warning", "note"))
    out.say(f"{topologies:,} {'topology' if topologies == 1 else 'topologies'} checked: {found}")
    return int(bool(counts["error"] or (args.strict and counts["warning"])))
