"""Run a benchmark on a job that is serving, and print its results. It starts from the job's own recipe.

examples:
  pdctl bench 4711
  pdctl bench 4711 --set benchmark.isl=8192 --set 'benchmark.concurrencies=[64, 128]'
  pdctl bench 4711 -f evaluation.yaml
"""

from __future__ import annotations

import argparse

from launcher.cli import options
from launcher.cli.live import add_request, going_on, settled_job, telling
from launcher.cli.output import Output, printable
from launcher.cli.report import show_results
from launcher.runtime.events import describe_cause
from launcher.runtime.live.requests import Request
from launcher.submit.asking import ask
from launcher.submit.live import prepare_bench, running


def configure(parser: argparse.ArgumentParser) -> None:
    add_request(parser, "a file whose benchmark is run, as FILE or FILE:SELECTOR; it needs no other key")
    parser.add_argument("--stop", action="store_true", help="end the benchmark that is running, and start none")


def run(args: argparse.Namespace, out: Output) -> int:
    edits = options.edits_of(args)
    if args.stop and (edits or args.file):
        args.parser.error("--stop starts no benchmark, so it takes no -f, --set or --unset")
    job = settled_job(args, out, "bench", waits=not args.stop)
    if args.stop:
        if job.status().state == "benchmarking":
            ask(job, Request("stop", running(job, "stop").revision, is_urgent=True), telling(job, out))
        out.say(f"Job {job.run.job_id} is running no benchmark now.")
        return 0
    prepared = prepare_bench(job, args.file, edits)
    out.diagnostics(prepared.warnings)
    with going_on(job, out, f"pdctl bench {job.run.job_id} --stop ends it"):
        cause = ask(job, prepared.request, telling(job, out))["cause"]
    folders = [
        job.run.path / event["folder"]
        for event in job.events()
        if event["event"] == "benchmark_started" and event["request"] == prepared.request.id
    ]
    out.say()
    show_results(folders, out)
    for folder in folders:
        out.say(printable(f"Its files are in {folder / 'logs'}"))
    for line in describe_cause(cause):
        out.say(printable(line))
    return 1 if cause else 0
