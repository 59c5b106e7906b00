"""Do all that launch does before it submits: check the recipes, and look for their models, images and mounts.

examples:
  pdctl preflight -f recipe.yaml
  pdctl preflight -f recipes/ --cluster site.yaml
"""

import argparse

from launcher.cli import options
from launcher.cli.output import Output
from launcher.diagnostics import plural
from launcher.submit.preflight import obstacles


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_planning(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    failing = ("error", "warning") if args.strict else ("error",)
    passed = failed = 0
    for topology in options.topologies_of(args):
        diagnostics = obstacles(topology, look=True)
        status = "error" if any(d.severity in failing for d in diagnostics) else topology.status
        passed, failed = passed + (status == "ok"), failed + (status == "error")
        source = topology.loaded.source
        head = {"file": source.file, "variant": source.variant, "name": topology.loaded.name, "status": status}
        out.object(head | {"diagnostics": [d.to_json() for d in diagnostics]})
        if not out.as_json:
            out.diagnostics(diagnostics)
            out.tell(f"{status}: {topology.label}")
    out.say(f"{plural(passed, 'job')} can be launched" + (f"; {failed:,} cannot." if failed else "."))
    return int(bool(failed))
