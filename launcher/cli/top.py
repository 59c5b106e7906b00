"""Show each worker's state, requests, KV cache, tokens a second and GPUs, the benchmark's progress, and the time left.

On a terminal it is live until the job ends or you press Ctrl-C. Elsewhere it prints one table after another.

examples:
  pdctl top 4711
  pdctl top 4711 --once --json
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from dataclasses import asdict

from launcher.cli import options
from launcher.cli.attempts import last_attempt
from launcher.cli.output import Output, printable, show
from launcher.diagnostics import refusal
from launcher.plan import Plan
from launcher.results.activity import Activity, activities
from launcher.results.live import Live, live_state
from launcher.results.runs import signals_of
from launcher.results.status import Status
from launcher.runtime.events import describe, spoken
from launcher.runtime.slurm import job_times
from launcher.submit.job import Job
from launcher.submit.jobs import find_job, poll
from launcher.submit.live import plan_in_force

_HEADINGS = ("worker", "state", "running>", "queued>", "KV cache>", "tokens/s>", "GPU use>", "GPU GiB>", "watts>", "")
_SECONDS_ON_TERMINAL, _SECONDS_ELSEWHERE = 1, 5
_ASK_SLURM_SECONDS = 60
_CLEAR = "\x1b[H\x1b[2J"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a job id or an output directory")
    parser.add_argument("--once", action="store_true", help="print it once, and end")
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    job = last_attempt(find_job(args.job, options.site_of(args).output_root))
    job.folder.keep_in_sight()
    is_live = out.is_terminal and not (args.once or out.as_json)
    plans: dict[tuple[int, bool], Plan] = {}
    end, next_question = None, 0.0
    while True:
        poll([job])
        status, live = job.status(), live_state(job.events())
        if status.has_ended:
            if not plans:
                raise refusal("not-serving", f"job {status.job_id} has ended", f"run pdctl status {status.job_id}")
            out.say(f"Job {status.job_id} has ended: {status.state}.")
            return 0
        if (key := (live.revision, live.has_other_ports)) not in plans:
            plans[key] = plan_in_force(job, live)
        plan = plans[key]
        if time.monotonic() >= next_question and status.state != "pending" and not plan.local:
            times = job_times(plan.allocation or status.job_id)
            end, next_question = times[1] if times else end, time.monotonic() + _ASK_SLURM_SECONDS
        live.is_starting |= status.state == "pending"
        workers = activities(plan, live, job.run.logs, signals_of(plan))
        show(_CLEAR if is_live else "", out.prose, end="")
        for line in _about(job, status, live, end):
            out.say(printable(line))
        for worker in workers:
            out.object(asdict(worker))
        if not out.as_json:
            out.table(_HEADINGS, [_cells(job, worker) for worker in workers])
        if args.once:
            return 0
        time.sleep(_SECONDS_ON_TERMINAL if is_live else _SECONDS_ELSEWHERE)
        out.say()


def _about(job: Job, status: Status, live: Live, end: float | None) -> Iterator[str]:
    left = f", {spoken(max(end - time.time(), 0))} left" if end else ""
    yield f"{status.job_id}: {status.name} is {status.state}, at revision {live.revision}{left}"
    if status.state == "benchmarking":
        kinds = ("benchmarking", "benchmark_started", "progress", "result")
        last = next(event for event in reversed(job.events()) if event["event"] in kinds)
        yield f"{describe(last)} ({spoken(max(time.time() - last.get('time', 0), 0))} ago)"
    if status.down or status.state not in ("ready", "benchmarking"):
        yield status.detail


def _cells(job: Job, activity: Activity) -> list[str]:
    def shown(value: float | None, spec: str) -> str:
        return "-" if value is None else format(value, spec)

    phase = ""
    for event in job.events() if activity.state == "starting" else ():
        if event["event"] in ("started", "phase") and event.get("process") == activity.worker:
            phase = str(event.get("message", ""))
    memory = None if activity.gpu_memory_bytes is None else activity.gpu_memory_bytes / 2**30
    figures = [(activity.running, ",d"), (activity.queued, ",d"), (activity.kv_usage, ".0%")]
    figures += [(activity.tokens_per_second, ",.0f"), (activity.gpu_utilization, ".0%")]
    figures += [(memory, ",.0f"), (activity.power_watts, ",.0f")]
    throttled = f"throttled: {', '.join(activity.throttled)}" if activity.throttled else ""
    return [activity.worker, activity.state, *(shown(*figure) for figure in figures), phase or throttled]
