"""The options that several commands share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from launcher.diagnostics import Refusal
from launcher.recipe.cluster import Site, load_site
from launcher.recipe.edits import Edit, parse_edits

if TYPE_CHECKING:
    from launcher.pipeline import Topology
    from launcher.results.selection import Filter


def add_site(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cluster",
        metavar="FILE",
        help="the cluster file (default: $SRTSLURM_CONFIG, or srtslurm.yaml here or up to two folders up)",
    )
    parser.add_argument("-o", "--output", metavar="DIR", help="the folder of the jobs' output directories")


def add_edits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="PATH=VALUE", help="change a key in every variant"
    )
    parser.add_argument("--unset", action="append", default=[], metavar="PATH", help="remove a key from every variant")


def add_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-f",
        "--file",
        action="append",
        required=True,
        metavar="RECIPE",
        help="FILE, FILE:SELECTOR, a folder, a job's output directory, or - for standard input; repeat it for more",
    )


def recipes_of(args: argparse.Namespace) -> list[str]:
    """Return what each -f names, once."""
    return list(dict.fromkeys(args.file))


def add_planning(parser: argparse.ArgumentParser) -> None:
    """Add what decides the plan, so that `dry-run` takes every option of `launch` that does."""
    add_file(parser)
    add_site(parser)
    add_edits(parser)
    parser.add_argument("--local", action="store_true", help="run on this machine, in the foreground")
    parser.add_argument(
        "--rehearse", action="store_true", help="put Dynamo's mocker in each worker's place, with no container"
    )
    parser.add_argument("--serve-only", action="store_true", help="serve until cancelled, with no benchmark")
    parser.add_argument(
        "--keep",
        type=_keep_seconds,
        default=0,
        metavar="TIME",
        help="after the benchmark or a failure, keep the allocation until it has been idle for TIME, such as 30m",
    )
    parser.add_argument("--setup-script", metavar="NAME", help="replace the recipe's setup_script")
    add_caution(parser)
    parser.add_argument("--sweep", action="store_true", help="accepted for srtctl's sake; a sweep is always expanded")
    parser.add_argument(
        "--mock", action="store_true", help="srtctl's name for a run with no cluster: --rehearse --local"
    )
    parser.add_argument("--mock-tick-s", type=float, help=argparse.SUPPRESS)
    parser.add_argument("--bash", action="store_true", help=argparse.SUPPRESS)


def add_caution(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="treat warnings as errors")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask before launching many jobs")


def add_filter(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tag",
        dest="with_tags",
        action="append",
        metavar="TAG",
        help="only jobs with this tag; repeat it to need more",
    )
    parser.add_argument(
        "--state",
        dest="states",
        action="append",
        metavar="STATE",
        help="only jobs in one of these states, such as failed,cancelled; running is any between pending and the end",
    )


def filter_of(args: argparse.Namespace) -> Filter:
    from launcher.results.selection import Filter

    if not all(word.strip(", ") for word in (*(args.with_tags or ()), *(args.states or ()))):
        args.parser.error("--tag and --state need a value, and one is empty")
    try:
        return Filter.of(args.with_tags or (), args.states or ())
    except Refusal as error:
        raise args.parser.error(f"{error.diagnostics[0].message}; {error.diagnostics[0].fix}") from None


def _keep_seconds(text: str) -> float:
    from launcher.checks.slurm import keep_seconds

    if not (seconds := keep_seconds(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no length of time, such as 90s, 30m, 2h or Slurm's 00:30:00")
    return seconds


def add_allocation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobid", type=_job_id, metavar="ID", help="run in this allocation of yours, as from salloc, and leave it held"
    )


def _job_id(text: str) -> str:
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise argparse.ArgumentTypeError(f"{text!r} is not the id of a Slurm job; inside salloc, give $SLURM_JOB_ID")
    return str(int(text))


def site_of(args: argparse.Namespace) -> Site:
    return load_site(args.cluster, args.output)


def edits_of(args: argparse.Namespace) -> tuple[Edit, ...]:
    script = getattr(args, "setup_script", None)
    return (*parse_edits(args.set, args.unset), *([Edit(("setup_script",), script, script)] if script else []))


def topologies_of(args: argparse.Namespace) -> Iterator[Topology]:
    from launcher.compiler.build import Mode
    from launcher.pipeline import plan_all

    if args.bash:
        args.parser.error(
            "pdctl has no --bash: --local runs with no Slurm, and `dry-run --commands` shows each command"
        )
    if args.mock_tick_s is not None:
        print("--mock-tick-s has no effect: a rehearsal runs real processes at their own pace.", file=sys.stderr)
    if args.mock:
        args.local = args.rehearse = True
    mode = Mode(args.local, args.rehearse, args.serve_only, keep_seconds=args.keep)
    return plan_all(recipes_of(args), site_of(args), mode, edits_of(args))
