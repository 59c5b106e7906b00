"""Follow jobs until they end, and then print their results or causes.

Name the jobs, or choose among the output folder's with --tag and --name. Those
that have already ended are included, unless they were retried. The exit status
is 0 only if all succeeded, and 1 if no job matches. Ctrl-C leaves Slurm jobs
running.

examples:
  pdctl wait 4711 4712
  pdctl wait --tag nightly --fail-fast
  pdctl wait 4711 --ready --json
"""

import argparse

from launcher.cli import options
from launcher.cli.follow import follow, summarise
from launcher.cli.job_table import show_overview
from launcher.cli.output import Output
from launcher.diagnostics import refusal
from launcher.durations import spoken
from launcher.jobs.choice import last_runs, matching_jobs
from launcher.jobs.find import find_job
from launcher.jobs.overview import JobSummary


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_jobs(parser, "*")
    options.add_filter(parser, with_states=False)
    until = "wait only until the deployments serve with all that can come back, or have failed"
    parser.add_argument("--ready", action="store_true", help=until)
    parser.add_argument("--fail-fast", action="store_true", help="cancel the other jobs when one fails")


def run(args: argparse.Namespace, out: Output) -> int:
    wanted, root = options.required_filter(args), options.site_of(args).output_root
    if args.jobs:
        jobs = [find_job(name, root) for name in args.jobs]
        jobs = [job for job in jobs if not wanted or wanted.admits_job(job.status())]
    else:
        jobs = last_runs(matching_jobs(root, wanted))
    if not jobs:
        message = f"no job {'that you named' if args.jobs else f'in {root}'} has {wanted}"
        raise refusal("no-such-job", message, "run pdctl status --json to see the jobs' names and tags")
    summaries = list(map(JobSummary, follow(jobs, out, args.fail_fast, args.ready)))
    for one in summaries if out.as_json else ():
        out.object(one.to_json())
    statuses = [one.status for one in summaries]
    if args.ready and not any(status.cause or status.state in ("failed", "cancelled") for status in statuses):
        show_overview(summaries, out)
        if left := [status for status in statuses if status.seconds_left is not None]:
            first, *more = ((status.job_id, spoken(status.seconds_left or 0)) for status in left)
            said = [f"Job {first[0]} has {first[1]} left", *(f"{job_id} has {time}" for job_id, time in more)]
            out.paragraph(", ".join(said) + ".")
        return 0
    return summarise(summaries, out)
