"""Follows jobs to their end, with live progress on a terminal and plain lines elsewhere, and sums them up."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator, Sequence

from launcher.cli.columns import wrapped
from launcher.cli.job_table import show_details, show_overview
from launcher.cli.output import Output, printable, warn
from launcher.diagnostics import Refusal, refusal
from launcher.files import OUTAGE_SECONDS
from launcher.jobs.find import slurm_failure
from launcher.jobs.job import Job, poll
from launcher.jobs.overview import JobSummary
from launcher.jobs.status import Status
from launcher.jobs.watch import Followed, watch

_TICK = 0.1
_STYLES = {"succeeded": "green", "failed": "red", "cancelled": "yellow", "pending": "dim"}


def follow(jobs: Sequence[Job], out: Output, fail_fast: bool = False, until_ready: bool = False) -> list[Job]:
    """Return each job's last attempt, once all are over. Ctrl-C stops a local run, and only stops following another."""
    followed, cancelled = list(map(Followed, jobs)), set[Job]()
    silent_since: float | None = None
    with _interrupts_cancel(jobs), _display(out) as (say, show):
        for _ in watch(followed, _TICK if len(jobs) < 10 else 1):
            for one in followed:
                if one.replaced:
                    show([])
                    show_details([JobSummary(one.replaced)], out)
                for line in one.lines(with_loading=not out.is_terminal):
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


def summarise(jobs: Sequence[JobSummary], out: Output) -> int:
    """Print each job's results or cause, and last the overview, which stays in sight. Return 0 if all succeeded."""
    show_details(jobs, out)
    out.say()
    show_overview(jobs, out)
    return int(any(job.status.state != "succeeded" for job in jobs))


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
    from rich.console import Console, Group
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console, spinner = Console(file=out.prose, highlight=False), Spinner("dots")
    with Live(console=console, transient=True, auto_refresh=False) as live:

        def show(statuses: Sequence[Status]) -> None:
            shown = sorted(statuses, key=lambda s: s.has_ended)[: max(console.height - 4, 1)]
            # The name gives way to the detail, which is what changes.
            cells = [(s.job_id, s.state, printable(s.name)[: console.width // 4]) for s in shown]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            frame, lines = str(spinner.render(time.monotonic())), []
            for s, own in zip(shown, cells, strict=True):
                job_id, state, name = (f"{cell:{width}}  " for cell, width in zip(own, widths, strict=True))
                mark, style = " " if s.has_ended else frame, _STYLES.get(s.state, "cyan")
                parts = f"{mark} ", job_id, (state, style), name, printable(s.detail)
                lines.append(Text.assemble(*parts, no_wrap=True, overflow="ellipsis"))
            live.update(Group(*lines), refresh=True)

        yield lambda line: console.print(Text("\n".join(wrapped(line, out.width, "  "))), soft_wrap=True), show
