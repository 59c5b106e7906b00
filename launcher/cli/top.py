"""Show each worker's state, requests, KV cache, hits, speed and GPUs, the benchmark's progress, and the time left.

On a terminal it is live until the job ends or you press Ctrl-C. Elsewhere it prints one table after another.

examples:
  pdctl top 4711
  pdctl top 4711 --once --json
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import asdict

from launcher.cli import options
from launcher.cli.output import Output, show
from launcher.diagnostics import refusal
from launcher.durations import spoken
from launcher.jobs.history import History
from launcher.jobs.status import Status
from launcher.jobs.watch import watch_one
from launcher.plan import Plan
from launcher.results.activity import Activity, activities, store_traffic
from launcher.results.runs import signals_of
from launcher.runtime.events import describe

_HEADINGS = ("worker", "state", "running>", "queued>", "KV cache>", "tokens/s>", "GPU use>", "GPU GiB>", "watts>")
_SECONDS_ON_TERMINAL, _SECONDS_ELSEWHERE = 1, 5
_CLEAR = "\x1b[H\x1b[2J"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_job(parser)
    parser.add_argument("--once", action="store_true", help="print it once, and end")


def run(args: argparse.Namespace, out: Output) -> int:
    job = options.job_named(args)
    is_live = out.is_terminal and not (args.once or out.as_json)
    plans: dict[tuple[int, bool], Plan] = {}
    for one in watch_one(job, _SECONDS_ON_TERMINAL if is_live else _SECONDS_ELSEWHERE):
        job, status, live = one.job, one.status, one.job.folder.history
        if live.retried:
            continue
        if status.has_ended:
            if not plans:
                raise refusal("not-serving", f"job {status.job_id} has ended", f"run pdctl status {status.job_id}")
            out.say(f"Job {status.job_id} has ended: {status.state}.")
            break
        if (key := (live.revision, live.has_other_ports)) not in plans:
            plans[key] = job.plan()
        plan = plans[key]
        workers = activities(plan, live, job.run.logs, signals_of(plan))
        show(_CLEAR if is_live else "", out.prose, end="")
        for line in _about(status, live):
            out.tell(line)
        for worker in workers:
            out.object(asdict(worker))
        if not out.as_json:
            has_hits = any(worker.cache_hit_rate for worker in workers)
            headings = [*_HEADINGS, *["hits (GPU + host + store)>"] * has_hits, ""]
            out.table(headings, [_cells(live, worker, has_hits) for worker in workers])
        if store := store_traffic(job.run.logs, signals_of(plan)):
            counts = (f"{count:,} {name.removeprefix('store_')}" for name, count in store.items())
            out.tell(f"The store, in the last minute: {', '.join(counts)}")
        if args.once:
            break
        out.say()
    return 0


def _about(status: Status, live: History) -> Iterator[str]:
    left = "" if status.seconds_left is None else f", {spoken(status.seconds_left)} left"
    yield f"{status.job_id}: {status.name} is {status.state}, at revision {live.revision}{left}"
    if status.state == "benchmarking" and (last := live.progress):
        yield f"{describe(last)} ({spoken(max(time.time() - last.get('time', 0), 0))} ago)"
    yield from live.lost_hosts.values()
    if not status.whole:
        yield status.detail


def _cells(live: History, activity: Activity, has_hits: bool) -> list[str]:
    def shown(value: float | None, spec: str) -> str:
        return "-" if value is None else format(value, spec)

    phase = live.phases.get(activity.worker) if activity.state == "starting" else ""
    memory = None if activity.gpu_memory_bytes is None else activity.gpu_memory_bytes / 2**30
    figures = [(activity.running, ",d"), (activity.queued, ",d"), (activity.kv_usage, ".0%")]
    figures += [(activity.tokens_per_second, ",.0f"), (activity.gpu_utilization, ".0%")]
    figures += [(memory, ",.0f"), (activity.power_watts, ",.0f")]
    throttled = f"throttled: {', '.join(activity.throttled)}" if activity.throttled else ""
    tiers = activity.cache_hit_rate_gpu, activity.cache_hit_rate_host, activity.cache_hit_rate_store
    hits = shown(activity.cache_hit_rate, ".0%")
    hits += "" if None in tiers else f" ({' + '.join(shown(100 * (share or 0), '.0f') for share in tiers)})"
    cells = [*(shown(*figure) for figure in figures), *[hits] * has_hits]
    return [activity.worker, activity.state, *cells, phase or throttled]
