"""Follows jobs to their end, with live progress on a terminal and plain lines elsewhere, and sums them up."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from launcher.cli.output import Output, printable, warn
from launcher.cli.troubles import Troubles
from launcher.diagnostics import Refusal
from launcher.results.incidents import incidents_of
from launcher.results.points import benchmark_folders, read_plan, read_points
from launcher.results.status import UNKNOWN, Status
from launcher.runtime.events import describe, describe_cause
from launcher.submit.job import Job, LocalJob
from launcher.submit.jobs import poll, slurm_failure
from launcher.submit.slurm import POLL_SECONDS

_TICK = 0.1
_SLOWEST_POLL = 15.0
#: How long Slurm usually takes to finish with a job after its last event.
_EPILOG_SECONDS = 1.0
#: The events that get a line. The job's own log has them all.
MILESTONES = (
    *("job_started", "phase", "progress", "result", "warning", "serving", "verdict"),
    *("benchmark_started", "benchmark_ended", "update_started", "deployment_failed", "kept"),
)
_STYLES = {"succeeded": "green", "failed": "red", "cancelled": "yellow", "pending": "dim"}


def follow(jobs: Sequence[Job], out: Output, fail_fast: bool = False, until_ready: bool = False) -> list[Status]:
    """Return when all jobs are over. Ctrl-C stops a local run, and only stops following a Slurm job."""
    start = time.monotonic()
    next_poll = start + (0 if any(job.scheduled().state == UNKNOWN for job in jobs) else _SLOWEST_POLL)
    reasons: dict[Job, str] = {}
    seen = dict.fromkeys(jobs, 0)
    cancelled: set[Job] = set()
    for job in jobs:
        job.folder.keep_in_sight()
    troubles = Troubles(jobs, until_ready)
    with _interrupts_cancel([job for job in jobs if isinstance(job, LocalJob)]), _display(out) as (say, show):
        while True:
            now = time.monotonic()
            if now >= next_poll:
                poll(list(jobs))
                # The events say what a job does. Slurm is needed for its wait and its end, and if it dies.
                next_poll = now + _SLOWEST_POLL
            over = [job.is_over() for job in jobs]
            statuses = [job.status() for job in jobs]
            for job in jobs:
                events = job.events()
                for event in events[seen[job] :]:
                    if event["event"] in MILESTONES:
                        elapsed = event.get("time", 0) - events[0].get("time", 0)
                        say(printable(f"[{job.run.job_id} {elapsed:5.1f}s] {describe(event)}"))
                seen[job] = len(events)
            for job, status, is_over in zip(jobs, statuses, over, strict=True):
                if status.has_ended and not is_over:
                    next_poll = min(next_poll, now + _EPILOG_SECONDS)
                elif job.folder.presence != "here":
                    next_poll = min(next_poll, now + POLL_SECONDS)
                elif status.state == "pending":
                    next_poll = min(next_poll, now + POLL_SECONDS + (now - start) / 20)
                    if status.detail and reasons.get(job) != status.detail:
                        reasons[job] = status.detail
                        say(printable(f"[{job.run.job_id} pending] {status.detail}"))
            for line in troubles.news():
                say(printable(line))
            show(statuses)
            # A kept job whose deployment is down has a cause, and will not get ready by itself.
            serving = [until_ready and (s.state in ("ready", "benchmarking") or _is_down(s)) for s in statuses]
            if all(map(any, zip(over, serving, strict=True))):
                return statuses
            troubles.give_up_if_blind([job for job, is_over in zip(jobs, over, strict=True) if not is_over])
            # A job that cannot be cancelled while Slurm is away is cancelled when it is back.
            if fail_fast and any(status.state == "failed" for status in statuses) and not slurm_failure():
                left = [job for job, status in zip(jobs, statuses, strict=True) if not status.has_ended]
                for job in (job for job in left if job not in cancelled):
                    if try_to_cancel(job) or not slurm_failure():
                        cancelled.add(job)
            time.sleep(_TICK if len(jobs) < 10 else 1)


def _is_down(status: Status) -> bool:
    return bool(status.cause) and not status.has_ended


def try_to_cancel(job: Job) -> bool:
    """Cancel a job, or say why that failed."""
    try:
        job.cancel()
    except Refusal as error:
        warn(str(error))
        poll([job], at_once=True)
        return False
    return True


def summarise(jobs: Sequence[Job], out: Output) -> int:
    """Print each job's results or cause, then one row for each. Return 0 only if all succeeded."""
    statuses = [job.status() for job in jobs]
    for job, status in zip(jobs, statuses, strict=True):
        show_details(job, status, out)
    out.say()
    show_table(statuses, out)
    return int(any(status.state != "succeeded" for status in statuses))


def show_table(statuses: Sequence[Status], out: Output) -> None:
    rows = [
        (s.job_id, _name(s), s.state, s.url if s.state == "ready" and s.url and not s.down else s.detail, s.output_dir)
        for s in statuses
    ]
    out.table(("job", "name", "state", "detail", "output"), rows)


def show_details(job: Job, status: Status, out: Output) -> None:
    points, later = read_points(job.run.logs), benchmark_folders(job.run.path)
    incidents = incidents_of(job.events(), read_plan(job.run.path))
    if points or status.cause or incidents or later:
        out.say("\n" + printable(f"{status.job_id}: {_name(status)}"))
    _show_points(points, out)
    for folder in later:
        if points := read_points(folder / "logs"):
            lengths = f", {points[0]['isl']} in and {points[0].get('osl')} out" if points[0].get("isl") else ""
            out.say(printable(f"  benchmark {folder.name}{lengths}"))
            _show_points(points, out)
    for line in (*dict.fromkeys(incident.sentence for incident in incidents), *describe_cause(status.cause)):
        out.say("  " + printable(line))


def _show_points(points: Sequence[Mapping[str, Any]], out: Output) -> None:
    if points:
        columns = {
            "concurrency>": ("max_concurrency", "d"),
            "requests>": ("completed", ",d"),
            "output tok/s>": ("output_throughput", ",.0f"),
            "total tok/s>": ("total_token_throughput", ",.0f"),
            "median TTFT ms>": ("median_ttft_ms", ",.1f"),
            "median TPOT ms>": ("median_tpot_ms", ",.2f"),
        }
        rows = [
            [
                *(format(p[key], spec) if key in p else "-" for key, spec in columns.values()),
                ", ".join(note for note, applies in _notes(p).items() if applies),
            ]
            for p in points
        ]
        out.table([*columns, ""], rows, indent="  ")


def _notes(point: Mapping[str, Any]) -> dict[str, object]:
    return {"INVALID": not point["valid"], "DISTURBED": point["incidents"], "KV over TCP": point.get("tcp_fallback")}


def _name(status: Status) -> str:
    return status.name + (" (rehearsal)" if status.rehearsal else "")


@contextlib.contextmanager
def _interrupts_cancel(jobs: Sequence[Job]) -> Iterator[None]:
    def cancel(number: int, frame: object) -> None:
        for job in jobs:
            job.cancel()

    earlier = {number: signal.signal(number, cancel) for number in (signal.SIGINT, signal.SIGTERM) if jobs}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _display(out: Output) -> Iterator[tuple[Callable[[str], None], Callable[[Sequence[Status]], None]]]:
    """Yield a function that prints a line, and one that redraws the jobs beneath the lines."""
    if not out.is_terminal:
        yield out.say, lambda statuses: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.table import Table
    from rich.text import Text

    console, spinner = Console(file=out.prose, highlight=False), Spinner("dots")
    with Live(console=console, transient=True, auto_refresh=False) as live:

        def show(statuses: Sequence[Status]) -> None:
            grid = Table.grid(padding=(0, 2))
            for s in sorted(statuses, key=lambda s: s.has_ended)[: max(console.height - 4, 1)]:
                texts = (Text(printable(t), no_wrap=True, overflow="ellipsis") for t in (_name(s), s.detail))
                grid.add_row(
                    " " if s.has_ended else spinner, s.job_id, Text(s.state, _STYLES.get(s.state, "cyan")), *texts
                )
            live.update(grid, refresh=True)

        yield lambda line: console.print(Text(line), soft_wrap=True), show
