"""Show the plan that launch would run. It uses no network and no Slurm, and writes no file.

A value that only the job can know is shown as <node2.ip>.

examples:
  pdctl dry-run -f recipe.yaml
  pdctl dry-run -f recipe.yaml:override_x --commands --script
"""

import argparse
import shlex
from collections import defaultdict
from collections.abc import Sequence

from launcher.cli import options
from launcher.cli.output import Output
from launcher.compiler.setup.containers import fetched_images
from launcher.compiler.setup.model import hub_models
from launcher.diagnostics import plural
from launcher.pipeline import Topology
from launcher.plan import ROLES, Plan
from launcher.sizes import format_size
from launcher.steps import Step


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_planning(parser)
    parser.add_argument("--commands", action="store_true", help="also show every command, variable and file")
    parser.add_argument("--script", action="store_true", help="also show the sbatch script")
    parser.add_argument("-v", "--verbose", action="store_true", help="the same as --commands --script")


def run(args: argparse.Namespace, out: Output) -> int:
    failing = ("error", "warning") if args.strict else ("error",)
    status = 0
    for topology in options.topologies_of(args):
        status |= any(diagnostic.severity in failing for diagnostic in topology.diagnostics)
        plan = topology.plan
        script = None
        if plan and not plan.local and (args.script or args.verbose):
            from launcher.schedulers.script import render_script

            script = render_script(plan)
        if out.as_json:
            out.object(topology.to_json() | ({"script": script} if script else {}))
            continue
        if plan and topology.status == "ok":
            _show(out, topology, plan)
            if args.commands or args.verbose:
                _show_commands(out, plan)
            if script:
                out.say(script)
        out.diagnostics(topology.diagnostics)
    return status


def _show(out: Output, topology: Topology, plan: Plan) -> None:
    groups = [[worker for worker in plan.workers if worker.role == role] for role in ROLES]
    shape = " + ".join(f"{len(g)} {g[0].role} x {plural(g[0].gpu_count, 'GPU')}" for g in groups if g)
    where = "folded onto this machine" if plan.local else f"of {plural(plan.gpus_per_node, 'GPU')}"
    out.tell(f"{plan.name}{' (rehearsal)' if plan.rehearsal else ''}  [{topology.label}]")
    out.say(f"  {shape or 'no workers'}, on {plural(plan.nodes, 'node')} {where}")
    workers, others = defaultdict(list), defaultdict(list)
    for worker in plan.workers:
        for rank, slot in enumerate(worker.slots):
            part = f" ({rank + 1}/{len(worker.slots)})" if len(worker.slots) > 1 else ""
            workers[slot.node].append((worker.name + part, _span(slot.gpus)))
    for step in plan.at("start"):
        if not (step.worker or step.owner == "job" or step.benchmark or step.role in ("owners", "link-agent", "spare")):
            others[step.node].append(step.name)
    limit = f" of {format_size(plan.host_memory_limit)}" if plan.host_memory_limit else ""
    rows = []
    for node, (size, uncounted) in enumerate(plan.memory_by_node()):
        first, *more = workers[node] or [("(spare)" if node in plan.spares else "-", "")]
        parts = [*[format_size(size)] * bool(size), *(f"{use} (not counted)" for use in uncounted)]
        held = " + ".join(parts) + limit if parts else "-"
        rows.append((str(node), *first, held, ", ".join(others[node])))
        rows += [("", *other_worker, "", "") for other_worker in more]
    out.table(("node>", "worker", "GPUs", "host memory", "also"), rows, indent="  ")
    for capacity in topology.capacities:
        out.tell(f"  {capacity}")
    if plan.benchmarks[1:]:
        out.say(f"  benchmarks, in this order: {', '.join(own.type for own in plan.benchmarks)}")
    _show_fetched(out, topology, plan)
    out.say()


def _show_fetched(out: Output, topology: Topology, plan: Plan) -> None:
    cache = topology.site.fetched
    for image in fetched_images(plan, topology.build.recipe, topology.site) if cache.images else ():
        out.tell(f"  fetched {image.name}: {cache.file_of(image)}")
    models = hub_models(topology.build).values() if cache.models and not plan.rehearsal else ()
    for model in dict.fromkeys(model.fetched for model in models if model.fetched):
        out.tell(f"  fetched hf:{model.name}: {model.path}")


def _span(gpus: Sequence[int]) -> str:
    in_a_row = len(gpus) > 1 and list(gpus) == list(range(gpus[0], gpus[-1] + 1))
    return f"{gpus[0]}-{gpus[-1]}" if in_a_row else ",".join(map(str, gpus))


def _show_commands(out: Output, plan: Plan) -> None:
    out.say("# every step inherits")
    for name, value in plan.env.items():
        out.say(f"{name}={shlex.quote(str(value))}")
    out.say()
    for process in plan.steps:
        _show_process(out, plan, process)
    for file in plan.files:
        text = str(file.text)
        out.say(f"# file {file.path}" + (f"\n{text}" if file.path.startswith("logs/") else f", {len(text):,} bytes\n"))


def _show_process(out: Output, plan: Plan, process: Step) -> None:
    from launcher.runtime.bind import script
    from launcher.runtime.supervise.spawners import srun_options

    when = {"start": "", "needed": ", when needed"}.get(process.when, f", at {process.when}")
    after = f", after {', '.join(process.after)}" if process.after else ""
    out.say(f"# {process.name}: {process.kind} on node {process.node}{after}{when}; log {process.log}")
    if not plan.local:
        hosts = [f"<node{node}.host>" for node in process.nodes]
        out.tell("# srun " + " ".join(srun_options(process, hosts)))
    out.say(script(process) + "\n")
