"""Record the flags of the SGLang or vLLM in an image or environment, from its own parser.

Later checks of a recipe that names the image use the record in place of pdctl's catalogues: a fork's own flags and
choices pass, and a flag that the image lacks is an error. Records are kept in configs/flags/, and count until the
image's file is replaced. A job in an image leaves such a record by itself; this gets one before the first job.

examples:
  pdctl record-flags dynamo-sglang                  # in a one-node Slurm job
  pdctl record-flags --python ~/xorl/bin/python     # for `container: none`
  pdctl record-flags me/fork:1 --run 'docker run --rm me/fork:1 python3'
"""

import argparse
import inspect
import json
import shlex
import subprocess
import sys

import msgspec

from launcher.checks.flags.catalogue import Stored
from launcher.checks.flags.records import record_path, stamp_of
from launcher.cli import options
from launcher.cli.output import Output
from launcher.cli.saving import save
from launcher.diagnostics import refusal
from launcher.engines.base import FlagSource, built_in_engines, find_engine
from launcher.programs.setup import flag_probe
from launcher.recipe.cluster import NO_CONTAINER, Site
from launcher.recipe.schema import EngineBlock
from launcher.schedulers.run_once import run_once, site_options
from launcher.secrets import hide
from launcher.steps import Container


def configure(parser: argparse.ArgumentParser) -> None:
    about = "as recipes name it (default: none, the host)"
    parser.add_argument("image", nargs="?", default=NO_CONTAINER, metavar="IMAGE", help=about)
    engines = [engine.name for engine in built_in_engines() if engine.flag_source]
    parser.add_argument("--engine", choices=engines, default=EngineBlock().type)
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--python", metavar="PATH", help="ask this interpreter, and start no job")
    how.add_argument("--run", dest="command_line", metavar="COMMAND", help="a command that starts the image's Python")
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    site, engine = options.site_of(args), find_engine(args.engine)
    assert engine is not None and engine.flag_source is not None
    source = engine.flag_source
    try:
        python = [args.python] if args.python else shlex.split(args.command_line or "")
    except ValueError as error:
        args.parser.error(f"--run: {error}")
    image = site.image(args.image)
    python = python or ([] if image else [sys.executable])
    out.say(f"Asking {shlex.join(python) or f'python3 in {image}'}")
    stored = msgspec.structs.replace(_ask(python, image or "", source, site, out), stamp=stamp_of(image))
    path = record_path(site, args.engine, args.image)
    save(path, msgspec.json.encode(stored), code="flag-record")
    version = stored.releases[0]
    out.say(f"Recorded {len(stored.flags)} flags of {source.title} {version} for {args.image} in {path}")
    count = len(stored.flags)
    out.object({"image": args.image, "engine": args.engine, "version": version, "flags": count, "file": path})
    return 0


def _ask(python: list[str], image: str, source: FlagSource, site: Site, out: Output) -> Stored:
    """With no `python`, ask the image's in a job."""
    command = [*(python or ["python3"]), "-c", inspect.getsource(flag_probe), source.name]
    fix = "name an interpreter that has the engine with --python, or a command that starts one with --run"
    try:
        if python:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        else:
            # An engine may load its GPU libraries as it is imported.
            gpu = {"gpus-per-node": "1"} if site.cluster.use_gpus_per_node_directive else {}
            asked = {**gpu, **site_options(site), "nodes": "1", "time": "30"}
            done = run_once(site, "record-flags", asked, command, Container(image), out.say).done
    except OSError as error:
        raise refusal("flag-record", f"cannot run {python[0]}: {error.strerror}", fix) from None
    try:
        record = json.loads(done.stdout.rpartition(flag_probe.MARK)[2].partition("\n")[0])
        return msgspec.convert(record | {"releases": [record["version"]]}, Stored)
    except (ValueError, TypeError, KeyError, msgspec.MsgspecError):
        last = done.stderr.strip().splitlines() or ["it printed no record"]
        reason = next((line for line in reversed(last) if not line.startswith("srun:")), last[-1])
        message = f"{source.title}'s parser could not be read: {hide(reason, site.secrets)}"
        raise refusal("flag-record", message, fix) from None
