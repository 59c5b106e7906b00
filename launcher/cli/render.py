"""Print the sbatch script of each topology. With --to, write one topology as a folder that sbatch can be given.

A printed script runs the plan that launch puts in the job's output directory, so it cannot be submitted alone.

examples:
  pdctl render -f recipe.yaml
  sbatch --parsable "$(pdctl render -f recipe.yaml:override_x --to rendered)"
"""

from __future__ import annotations

import argparse

from launcher.cli import options
from launcher.cli.output import Output
from launcher.compiler.build import Mode
from launcher.diagnostics import Refusal, refusal
from launcher.pipeline import plan_all
from launcher.submit.preflight import obstacles
from launcher.submit.rendered import render_to
from launcher.submit.script import render_script


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    options.add_site(parser)
    options.add_edits(parser)
    parser.add_argument("--to", metavar="DIR", help="write the job into this new folder, and print its script's path")
    parser.add_argument("--rehearse", action="store_true", help="put Dynamo's mocker in each worker's place")
    parser.add_argument("--serve-only", action="store_true", help="serve until cancelled, with no benchmark")
    parser.add_argument("--setup-script", metavar="NAME", help="replace the recipe's setup_script")
    parser.add_argument("--no-preflight", action="store_true", help="with --to, do not look for the model and image")


def run(args: argparse.Namespace, out: Output) -> int:
    mode = Mode(rehearse=args.rehearse, serve_only=args.serve_only)
    recipes = options.recipes_of(args)
    topologies = list(plan_all(recipes, options.site_of(args), mode, options.edits_of(args), guess_local=False))
    diagnostics = [
        d for one in topologies for d in (obstacles(one, not args.no_preflight) if args.to else one.diagnostics)
    ]
    if errors := [d for d in diagnostics if d.severity == "error"]:
        raise Refusal(*Output(False).new(errors))
    out.diagnostics(d for d in diagnostics if d.severity == "warning")
    jobs = [(topology, topology.plan) for topology in topologies if topology.plan and topology.status == "ok"]
    if args.to and len(jobs) != 1:
        message = f"--to takes one topology, but there are {len(jobs):,} in {' and '.join(recipes)}"
        raise refusal("selector", message, "select one topology with -f FILE:SELECTOR", recipes[0])
    for topology, plan in jobs:
        key, text = (
            ("script_path", str(render_to(args.to, topology, plan))) if args.to else ("script", render_script(plan))
        )
        source = topology.loaded.source
        out.object({"file": source.file, "variant": source.variant, "name": plan.name, key: text})
        if not out.as_json:
            out.say(text)
    return 0
