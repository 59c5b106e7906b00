"""Import the recipe's images, download its hf: model and prepare AgentX, so that no job holds GPUs meanwhile.

The work is done in small Slurm jobs, with no GPU where the site allows that, and this command waits for them. What is
already in the cache is not fetched again. A later launch uses the cache by itself.

Then it asks each image of SGLang or vLLM, after the recipe's setup script and its install of Dynamo: whether the
parser takes the workers' commands, whether Dynamo's worker can be imported, and which CUDA it has. check and launch
remember the answers until the image, its setup or the flags change.

examples:
  pdctl fetch -f recipe.yaml
  pdctl fetch -f recipe.yaml --slurm time=04:00:00
  pdctl fetch -f recipe.yaml --local --arch aarch64     # where only the login node has a network
"""

import argparse
import re
import shutil

from launcher.checks import Checker
from launcher.cli import options
from launcher.cli.output import Output
from launcher.compiler.build import Mode
from launcher.diagnostics import refuse_errors, writing
from launcher.pipeline import Topology, plan_all, plan_one
from launcher.recipe.cluster import Site
from launcher.recipe.fetched import Fetched, read_fetched
from launcher.recipe.flags import flag_name
from launcher.submit.fetch import OTHER_NODES, FetchOutcome, FetchSettings
from launcher.submit.fetch.answers import ask_images
from launcher.submit.fetch.clients import fetch_clients
from launcher.submit.fetch.images import fetch_images
from launcher.submit.fetch.models import fetch_models
from launcher.submit.registry import images_of
from launcher.values import replace


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_recipes(parser)
    parser.add_argument("--local", action="store_true", help="fetch on this machine (the default with no Slurm)")
    about = "the compute nodes' architecture (default: the fetching node's)"
    parser.add_argument("--arch", choices=("aarch64", "x86_64"), help=about)
    options.add_repeated(parser, "--slurm", "KEY=VALUE", "an option of srun for the jobs", type=_option)


def _option(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not re.fullmatch(r"(--)?[a-z][a-z_-]+", key):
        raise argparse.ArgumentTypeError(f"{text!r} is not a long option of srun; write it as time=04:00:00")
    if flag_name(key) in ("job-name", "output", "error"):
        raise argparse.ArgumentTypeError(f"pdctl cannot follow a job with {text!r}; leave it out")
    return flag_name(key), value


def run(args: argparse.Namespace, out: Output) -> int:
    if args.local and args.slurm:
        args.parser.error("--local starts no job, so it cannot be used with --slurm")
    site = options.site_of(args)
    # Planned with an empty cache, a topology names its images, and not their files.
    unfetched = replace(site, fetched=Fetched(site.fetched.folder))
    planned = list(plan_all(options.recipes_of(args), unfetched, edits=options.edits_of(args), guess_local=False))
    refuse_errors(d for topology in planned for d in topology.diagnostics)
    topologies = [own for topology in planned if topology.status == "ok" for own in (topology, *topology.later)]
    elsewhere = [key for key, _ in args.slurm if key in OTHER_NODES]
    if elsewhere and not args.arch and any(map(images_of, topologies)):
        args.parser.error(f"--slurm {elsewhere[0]} may choose another kind of node; add --arch with the compute nodes'")
    settings = FetchSettings(site.fetched, out.say, args.local or not shutil.which("srun"), args.arch, dict(args.slurm))
    outcomes = []
    with writing(site.fetched.folder, "set cache_dir in the cluster file to a folder that you can write to"):
        for outcome in fetch_images(topologies, settings):
            outcomes.append(_shown(out, outcome))
        failed = [outcome.name for outcome in outcomes if outcome.status == "failed"]
        outcomes += (_shown(out, outcome) for outcome in fetch_models(topologies, settings, failed))
        outcomes += (_shown(out, outcome) for outcome in fetch_clients(topologies, settings, failed))
        refuse_errors(outcome.diagnostic for outcome in outcomes if outcome.diagnostic)
        site = replace(site, fetched=read_fetched(site.fetched.folder))
        outcomes += (_shown(out, outcome) for outcome in ask_images(_again(planned, site), settings))
    if any(outcome.kind == "answer" for outcome in outcomes):
        known = {d for topology in planned for d in topology.diagnostics}
        said = [d for topology in _again(planned, site) for d in topology.diagnostics if d not in known]
        out.diagnostics(d for d in said if d.severity == "warning")
        refuse_errors(said)
    if not outcomes:
        out.say("There is nothing to fetch: the recipe uses no registry's image, no hf: model and no AgentX.")
    return 0


def _again(planned: list[Topology], site: Site) -> list[Topology]:
    """Plan with what is in the cache by now."""
    checker = Checker(site)
    return [plan_one(one.loaded, site, Mode(), checker=checker) for one in planned if one.status == "ok"]


def _shown(out: Output, outcome: FetchOutcome) -> FetchOutcome:
    fields = {"kind": outcome.kind, "name": outcome.name, "status": outcome.status, "path": outcome.path}
    out.object(fields | outcome.details)
    if outcome.kind == "answer" and outcome.path:
        versions = ", ".join(f"{name} {version}" for name, version in outcome.details.items())
        out.tell(f"{'Asked' if outcome.status == 'fetched' else 'Already asked'} {outcome.name}: it has {versions}")
    elif outcome.path:
        verb = "Fetched" if outcome.status == "fetched" else "Already in the cache:"
        out.tell(f"{verb} {outcome.name}, as {outcome.path}")
    elif outcome.diagnostic and outcome.status == "skipped":
        out.diagnostics([outcome.diagnostic])
    return outcome
