"""Follows jobs to their end, with live progress on a terminal and plain lines elsewhere, and sums them up."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator, Sequence

from launcher.cli.output import Output, printable, warn
from launcher.diagnostics import Refusal, refusal
from launcher.files import OUTAGE_SECONDS
from launcher.jobs.find import slurm_failure
from launcher.jobs.job import Job, poll
from launcher.jobs.status import Status
from launcher.jobs.watch import Followed, watch
from launcher.measure.point import Point
from launcher.results.runs import runs_of
from launcher.runtime.events import describe_cause

_TICK = 0.1
_NOTES = {"disturbed": "DISTURBED", "tcp_fallback": "KV over TCP"}
#: The marks that whoever launched the job knows of.
_OF_JOBS = ("rehearsal", "mocker", "deterministic")
_STYLES = {"succeeded": "green", "failed": "red", "cancelled": "yellow", "pending": "dim"}


def follow(jobs: Sequence[Job], out: Output, fail_fast: bool = False, until_ready: bool = False) -> list[Job]:
    """Return each job's last attempt, once all are over. Ctrl-C stops a local run, and only stops following another."""
    followed, cancelled = list(map(Followed, jobs)), set[Job]()
    silent_since: float | None = None
    with _interrupts_cancel(jobs), _display(out) as (say, show):
        for _ in watch(followed, _TICK if len(jobs) < 10 else 1):
            for one in followed:
                if one.replaced:
                    show_details(one.replaced, out)
                for line in one.lines():
                    say(printable(line))
            if (silence := slurm_failure()) and silent_since is None:
                say(printable(f"Slurm does not answer; still waiting for the jobs ({silence})"))
            elif silent_since is not None and not silence:
                say("Slurm answers again.")
            silent_since = (silent_since or time.monotonic()) if silence else None
            show([one.status for one in followed])
            if not (left := [one for one in followed if not (one.is_over or (until_ready and one.is_up_or_down))]):
                break
            for one in (one for one in left if one.job.folder.is_lost):
                _give_up_if_blind(one.job, until_ready, silent_since)
            # A job that cannot be cancelled while Slurm is away is cancelled when it is back.
            for one in followed if fail_fast and not silence and any(one.has_failed for one in followed) else ():
                if not (one.status.has_ended or one.job in cancelled) and (_cancel(one.job) or not slurm_failure()):
                    cancelled.add(one.job)
    return [one.job for one in followed]


def _give_up_if_blind(job: Job, until_ready: bool, silent_since: float | None) -> None:
    """Raise Refusal if nothing can tell any more what we are waiting for. That says nothing about the job."""
    if until_ready:
        message = f"{job.run.path} cannot be read, so pdctl cannot tell when job {job.id} is ready"
        raise refusal("unreadable", message, f"run pdctl cancel {job.id}, and launch it again")
    if silent_since and time.monotonic() - silent_since > OUTAGE_SECONDS and not job.scheduler.is_attached:
        message = f"{job.run.path} cannot be read and Slurm does not answer, so the state of job {job.id} is not known"
        raise refusal("slurm", message, f"run pdctl wait {job.id} again when one of them is back")


def _cancel(job: Job) -> bool:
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
    for job in jobs:
        show_details(job, out)
    out.say()
    show_table(statuses, out)
    return int(any(status.state != "succeeded" for status in statuses))


def show_table(statuses: Sequence[Status], out: Output) -> None:
    rows = [
        (s.job_id, _name(s), s.state, s.url if s.state == "ready" and s.url and s.whole else s.detail, s.output_dir)
        for s in statuses
    ]
    out.table(("job", "name", "state", "detail", "output"), rows)


def show_details(job: Job, out: Output) -> None:
    from launcher.results.caches import with_cache_use
    from launcher.results.collect import points_of

    status, runs = job.status(), runs_of(job.run.path)
    points = {run: [with_cache_use(run, point) for point in points_of(run) if point.rollout is None] for run in runs}
    incidents = [incident for run in runs for incident in run.incidents.of(run.number)]
    if any(points.values()) or status.cause or status.warnings or incidents or runs[1:]:
        out.say("\n" + printable(f"{status.job_id}: {_name(status)}"))
    for run, own in points.items():
        if run.number and own:
            isl, osl = map(own[0].result.get, ("isl", "osl"))
            out.tell(f"  benchmark {run.number}" + (f", {isl} in and {osl} out" if isl else ""))
        _show_points(own, out)
    sentences = dict.fromkeys(incident.sentence for incident in incidents)
    for line in (*sentences, *(f"warning: {one}" for one in status.warnings), *describe_cause(status.cause)):
        out.say("  " + printable(line))


def _show_points(points: Sequence[Point], out: Output) -> None:
    from launcher.results.caches import cache_cells, cache_notes, is_worth_showing

    if points:
        has_hits = is_worth_showing(points)
        columns = {
            "concurrency>": ("max_concurrency", "d"),
            "requests>": ("completed", ",d"),
            "output tok/s>": ("output_throughput", ",.0f"),
            "total tok/s>": ("total_token_throughput", ",.0f"),
            "median TTFT ms>": ("median_ttft_ms", ",.1f"),
            "median TPOT ms>": ("median_tpot_ms", ",.2f"),
        }
        rows = []
        for p in points:
            known = p.result if p.has_figures else {"max_concurrency": p.concurrency}
            figures = (format(known[key], spec) if key in known else "-" for key, spec in columns.values())
            notes = ["INVALID"] * bool(p.reason) + [_NOTES.get(mark, mark) for mark in p.marks if mark not in _OF_JOBS]
            hits, *_, ceiling = cache_cells(p)[:5]
            rows.append([*figures, *[hits, ceiling] * has_hits, ", ".join(notes)])
        out.table([*columns, *["cache hits>", "ceiling>"] * has_hits, ""], rows, indent="  ")
        for note in cache_notes(points) if has_hits else ():
            out.say("  " + note)


def _name(status: Status) -> str:
    return status.name + (" (rehearsal)" if status.rehearsal else "")


@contextlib.contextmanager
def _interrupts_cancel(jobs: Sequence[Job]) -> Iterator[None]:
    def cancel(number: int, frame: object) -> None:
        for job in attached:
            job.cancel()

    attached = [job for job in jobs if job.scheduler.is_attached]
    earlier = {number: signal.signal(number, cancel) for number in (signal.SIGINT, signal.SIGTERM) if attached}
    try:
        yield
    except KeyboardInterrupt:
        warn("\nJobs that were submitted go on; pdctl cancel stops them.")
        raise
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
                state = Text(s.state, _STYLES.get(s.state, "cyan"))
                grid.add_row(" " if s.has_ended else spinner, s.job_id, state, *texts)
            live.update(grid, refresh=True)

        yield lambda line: console.print(Text(line), soft_wrap=True), show
