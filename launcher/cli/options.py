"""The options that several commands share."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from launcher.diagnostics import Refusal
from launcher.holes import T
from launcher.recipe.cluster import Site, load_site
from launcher.recipe.edits import Edit, parse_edits

if TYPE_CHECKING:
    from launcher.jobs.find import Filter
    from launcher.jobs.job import Job
    from launcher.pipeline import Topology


def argument(parse: Callable[[str], T | None], wanted: str) -> Callable[[str], T]:
    """Return an option's type. `parse` returns None for text that it cannot read, and `wanted` ends the message."""

    def parsed(text: str) -> T:
        if (value := parse(text)) is None:
            raise argparse.ArgumentTypeError(f"{text!r} is {wanted}")
        return value

    return parsed


def whole(pattern: str) -> Callable[[str], int | None]:
    return lambda text: int(text) if re.fullmatch(pattern, text) else None


positive = argument(whole("[1-9][0-9]{0,8}"), "not a whole number of 1 or more")


def add_site(parser: argparse.ArgumentParser) -> None:
    about = "the cluster file (default: $SRTSLURM_CONFIG, or srtslurm.yaml here or up to two folders up)"
    parser.add_argument("--cluster", metavar="FILE", help=about)
    parser.add_argument("-o", "--output", metavar="DIR", help="the folder of the jobs' output directories")


def add_edits(parser: argparse.ArgumentParser) -> None:
    about = "change a key in every variant; a block, as in 'benchmark={type: gsm8k}', is replaced whole"
    add_repeated(parser, "--set", "PATH=VALUE", about)
    add_repeated(parser, "--unset", "PATH", "remove a key from every variant")


def add_repeated(parser: argparse.ArgumentParser, option: str, metavar: str, about: str, **more: Any) -> None:
    parser.add_argument(option, action="append", default=[], metavar=metavar, help=about, **more)


def add_file(parser: argparse.ArgumentParser) -> None:
    about = "FILE, FILE:SELECTOR, a folder, a job's output directory, or - for standard input; repeat it for more"
    parser.add_argument("-f", "--file", action="append", required=True, metavar="RECIPE", help=about)


def add_recipes(parser: argparse.ArgumentParser) -> None:
    add_file(parser)
    add_site(parser)
    add_edits(parser)


def recipes_of(args: argparse.Namespace) -> list[str]:
    """Return what each -f names, once."""
    return list(dict.fromkeys(args.file))


def add_mode(parser: argparse.ArgumentParser) -> None:
    about = "put Dynamo's mocker in each worker's place, with no container"
    parser.add_argument("--rehearse", action="store_true", help=about)
    parser.add_argument("--serve-only", action="store_true", help="serve until cancelled, with no benchmark")
    parser.add_argument("--setup-script", metavar="NAME", help="replace the recipe's setup_script")


def add_planning(parser: argparse.ArgumentParser) -> None:
    """Add what decides the plan, so that `dry-run` takes every option of `launch` that does."""
    add_recipes(parser)
    parser.add_argument("--local", action="store_true", help="run on this machine, in the foreground")
    add_mode(parser)
    about = "after the benchmark or a failure, keep the allocation until it has been idle for TIME, such as 30m"
    parser.add_argument("--keep", type=length_of_time, default=0, metavar="TIME", help=about)
    add_caution(parser)
    parser.add_argument("--sweep", action="store_true", help="accepted for srtctl's sake; a sweep is always expanded")
    parser.add_argument("--mock", action="store_true", help="srtctl's name for --rehearse --local")
    parser.add_argument("--mock-tick-s", type=float, help=argparse.SUPPRESS)
    parser.add_argument("--bash", action="store_true", help=argparse.SUPPRESS)


def add_caution(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="treat warnings as errors")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask before launching many jobs")


def add_filter(parser: argparse.ArgumentParser, with_states: bool = True) -> None:
    about = "only jobs with this tag; repeat it to need more"
    parser.add_argument("--tag", dest="with_tags", action="append", metavar="TAG", help=about)
    about = "only jobs whose name matches, such as 'qwen-*'; repeat it to allow more"
    parser.add_argument("--name", dest="with_names", action="append", metavar="GLOB", help=about)
    if with_states:
        about = "only jobs in one of these states, such as failed,cancelled; running is any between pending and the end"
        parser.add_argument("--state", dest="states", action="append", metavar="STATE", help=about)


def filter_of(args: argparse.Namespace) -> Filter:
    from launcher.jobs.find import Filter

    tags, states, names = args.with_tags or (), getattr(args, "states", None) or (), args.with_names or ()
    if not all(word.strip(", ") for word in (*tags, *states, *names)):
        args.parser.error("--tag, --name and --state need a value, and one is empty")
    try:
        return Filter.of(tags, states, names)
    except Refusal as error:
        raise args.parser.error(f"{error.diagnostics[0].message}; {error.diagnostics[0].fix}") from None


def required_filter(args: argparse.Namespace) -> Filter:
    """Return the filter of a command that must not take every job by default."""
    if not (wanted := filter_of(args)) and not args.jobs:
        args.parser.error("name the jobs, or choose them with --tag or --name")
    return wanted


def _keep_seconds(text: str) -> float | None:
    from launcher.checks.slurm import keep_seconds

    return keep_seconds(text) or None


length_of_time = argument(_keep_seconds, "no length of time, such as 90s, 30m, 2h or Slurm's 00:30:00")


def add_allocation(parser: argparse.ArgumentParser) -> None:
    number = argument(whole("[0-9]{1,19}"), "not the id of a Slurm job; inside salloc, give $SLURM_JOB_ID")
    about = "run in this allocation of yours, as from salloc, and leave it held"
    parser.add_argument("--jobid", type=lambda text: str(number(text)), metavar="ID", help=about)


def site_of(args: argparse.Namespace) -> Site:
    return load_site(args.cluster, args.output)


def edits_of(args: argparse.Namespace) -> tuple[Edit, ...]:
    script = getattr(args, "setup_script", None)
    return (*parse_edits(args.set, args.unset), *([Edit(("setup_script",), script, script)] if script else []))


def topologies_of(args: argparse.Namespace) -> Iterator[Topology]:
    from launcher.compiler.build import Mode
    from launcher.pipeline import plan_all

    if args.bash:
        args.parser.error("pdctl has no --bash: --local runs with no Slurm, and `dry-run --commands` shows commands")
    if args.mock_tick_s is not None:
        print("--mock-tick-s has no effect: a rehearsal runs real processes at their own pace.", file=sys.stderr)
    if args.mock:
        args.local = args.rehearse = True
    mode = Mode(args.local, args.rehearse, args.serve_only, keep_seconds=args.keep)
    return plan_all(recipes_of(args), site_of(args), mode, edits_of(args))


def add_job(parser: argparse.ArgumentParser, with_attempt: bool = False) -> None:
    parser.add_argument("job", metavar="JOB", help="a job id or an output directory")
    add_site(parser)
    if with_attempt:
        add_attempt(parser)


def add_jobs(parser: argparse.ArgumentParser, count: str) -> None:
    parser.add_argument("jobs", nargs=count, metavar="JOB", help="a job id or an output directory")
    add_site(parser)


def add_attempt(parser: argparse.ArgumentParser) -> None:
    about = "of a job that --retries submitted again, the Nth attempt (default: the last)"
    parser.add_argument("--attempt", type=positive, metavar="N", help=about)


def job_named(args: argparse.Namespace, name: str | None = None) -> Job:
    """Return the job that the command is about, as Slurm sees it now. Raises Refusal."""
    from launcher.jobs.find import find_job
    from launcher.jobs.job import poll

    poll([job := find_job(name or args.job, site_of(args).output_root, getattr(args, "attempt", None))])
    return job
