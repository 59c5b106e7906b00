"""Run a benchmark on a job that is serving, and print its results. It starts from the job's own recipe.

With --vary it measures each combination of some settings, names the best, and leaves the deployment as it found it.

examples:
  pdctl bench 4711
  pdctl bench 4711 --set benchmark.isl=8192 --set 'benchmark.concurrencies=[64, 128]'
  pdctl bench 4711 -f evaluation.yaml
  pdctl bench 4711 --vary roles.decode.args.max-running-requests=128,256,512
  pdctl bench 4711 --vary variants.yaml --budget 3h
"""

import argparse
import contextlib
from collections.abc import Iterator

from launcher.cli import options
from launcher.cli.job_table import show_cause
from launcher.cli.live_line import listening
from launcher.cli.output import Output, warn
from launcher.cli.report import show_results
from launcher.cli.tune import show_summary
from launcher.jobs.job import Job
from launcher.jobs.requests import ask, running, wait_while_starting
from launcher.runtime.live.requests import Request
from launcher.submit.live import prepare_bench
from launcher.tune.vary import command as vary
from launcher.tune.vary.journal import Variation


def configure(parser: argparse.ArgumentParser) -> None:
    add_request(parser, "a file whose benchmark is run, as FILE or FILE:SELECTOR; it needs no other key")
    parser.add_argument("--stop", action="store_true", help="end the benchmark or the --vary that is running")
    about = "measure each of these values, or each variant of this file; repeat it for every combination"
    options.add_repeated(parser, "--vary", "KEY=A,B,C", about)
    parser.add_argument(
        "--repeats", type=options.positive, metavar="N", help="the most runs of a contender (default: 3)"
    )
    about = "vary for about this long, such as 3h, and pick each combination from the results so far"
    parser.add_argument("--budget", type=options.length_of_time, metavar="TIME", help=about)
    parser.add_argument("--max-tried", type=options.positive, metavar="N", help="the same, for so many combinations")
    parser.add_argument("--dry-run", action="store_true", help="only check the combinations, and show their order")
    parser.add_argument("--resume", action="store_true", help="follow the job's last --vary, or go on with it")


def run(args: argparse.Namespace, out: Output) -> int:
    edits = options.edits_of(args)
    if (args.stop or args.resume) and (edits or args.file or args.vary or (args.stop and args.resume)):
        args.parser.error(f"--{'stop' if args.stop else 'resume'} takes no -f, --set, --unset, --vary or the other")
    if not args.vary and (args.repeats or args.budget or args.max_tried or args.dry_run):
        args.parser.error("--repeats, --budget, --max-tried and --dry-run go with --vary")
    if args.resume:
        return _follow(job := options.job_named(args), vary.resume(job), out)
    job = settled_job(args, out, "bench", waits=not args.stop)
    if args.vary:
        return _vary(job, args, out)
    if args.stop and vary.is_unfinished(job):
        _follow(job, vary.resume(job, stops=True), out)
        return 0
    if args.stop:
        if job.status().state == "benchmarking":
            ask(job, Request("stop", running(job, "stop").revision, is_urgent=True), out.tell)
        out.say(f"Job {job.id} is running no benchmark now.")
        return 0
    vary.refuse_while_varied(job)
    prepared = prepare_bench(job, args.file, edits)
    out.diagnostics(prepared.warnings)
    with going_on(job, out, f"pdctl bench {job.id} --stop ends it"), listening(out) as listener:
        cause = ask(job, prepared.request, listener)
    folders = [job.run.path / one.folder for one in job.history().benchmarks if one.request == prepared.request.id]
    out.say()
    show_results(folders, out)
    for folder in folders:
        out.tell(f"Its files are in {folder / 'logs'}")
    show_cause(cause, out)
    return 1 if cause else 0


def _vary(job: Job, args: argparse.Namespace, out: Output) -> int:
    vary.refuse_while_varied(job)
    limits = args.repeats or Variation.repeats, args.budget, args.max_tried
    variation, warnings = vary.checked(job, vary.VaryOptions(args.vary, args.file, options.edits_of(args), *limits))
    out.diagnostics(warnings)
    foreseen = vary.foreseen(variation)
    if args.dry_run:
        show_summary(foreseen, out)
        return 0
    for sentence in foreseen.sentences:
        out.paragraph(sentence)
    return _follow(job, vary.start(job, variation), out)


def _follow(job: Job, following: vary.Following, out: Output) -> int:
    with going_on(job, out, f"pdctl bench {job.id} --resume follows it again, and --stop ends it", is_queued=False):
        results, summary = following.answer(out.tell)
    for result in results:
        out.object(result)
    show_summary(summary, out)
    fields = summary.fields
    return 0 if fields["status"] == "best" and fields["stopped"] in ("done", "budget") and fields["restored"] else 1


def add_request(parser: argparse.ArgumentParser, file_help: str) -> None:
    options.add_job(parser)
    parser.add_argument("-f", "--file", metavar="RECIPE", help=file_help)
    options.add_edits(parser)


def settled_job(args: argparse.Namespace, out: Output, command: str, waits: bool = True) -> Job:
    """Return the job, once it is not starting. Raises Refusal if it cannot take the command."""
    job = options.job_named(args)
    if running(job, command).is_starting and waits:
        out.say(f"Job {job.id} is starting its deployment, so this waits for that.")
        with listening(out) as listener:
            return wait_while_starting(job, listener)
    return job


@contextlib.contextmanager
def going_on(job: Job, out: Output, how_to_stop: str, is_queued: bool = True) -> Iterator[None]:
    """Say that the request waits if it does, and on Ctrl-C that it stands."""
    if is_queued and job.status().state == "benchmarking":
        out.say(f"Job {job.id} is running a benchmark, so this comes after that.")
    try:
        yield
    except KeyboardInterrupt:
        warn(f"\nThe job goes on with this request; {how_to_stop}.")
        raise
