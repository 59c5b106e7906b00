"""Print the sbatch script of each topology. With --to, write one topology as a folder that sbatch can be given.

A printed script runs the plan that launch puts in the job's output directory, so it cannot be submitted alone.

examples:
  pdctl render -f recipe.yaml
  sbatch --parsable "$(pdctl render -f recipe.yaml:override_x --to rendered)"
"""

import argparse

from launcher.cli import options
from launcher.cli.output import Output
from launcher.compiler.build import Mode
from launcher.diagnostics import refusal, refuse_errors
from launcher.pipeline import plan_all
from launcher.schedulers.script import render_script
from launcher.submit.outputs import render_to
from launcher.submit.preflight import obstacles


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_recipes(parser)
    parser.add_argument("--to", metavar="DIR", help="write the job into this new folder, and print its script's path")
    options.add_mode(parser)
    parser.add_argument("--no-preflight", action="store_true", help="with --to, do not look for the model and image")


def run(args: argparse.Namespace, out: Output) -> int:
    mode = Mode(rehearse=args.rehearse, serve_only=args.serve_only)
    recipes = options.recipes_of(args)
    topologies = list(plan_all(recipes, options.site_of(args), mode, options.edits_of(args), guess_local=False))
    look = not args.no_preflight
    diagnostics = [d for one in topologies for d in (obstacles(one, look) if args.to else one.diagnostics)]
    refuse_errors(diagnostics)
    out.diagnostics(d for d in diagnostics if d.severity == "warning")
    jobs = [(topology, topology.plan) for topology in topologies if topology.plan and topology.status == "ok"]
    if args.to and len(jobs) != 1:
        message = f"--to takes one topology, but there are {len(jobs):,} in {' and '.join(recipes)}"
        raise refusal("selector", message, "select one topology with -f FILE:SELECTOR", recipes[0])
    for topology, plan in jobs:
        text = str(render_to(args.to, topology, plan)) if args.to else render_script(plan)
        source, key = topology.loaded.source, "script_path" if args.to else "script"
        out.either({"file": source.file, "variant": source.variant, "name": plan.name, key: text}, text)
    return 0
