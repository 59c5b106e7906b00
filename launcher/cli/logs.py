"""Print a job's own log, or the logs of its processes.

examples:
  pdctl logs 4711
  pdctl logs 4711 --role decode --follow
  pdctl logs 4711 prefill-0 -n 50
"""

from __future__ import annotations

import argparse
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from launcher.cli import options
from launcher.cli.output import Output
from launcher.diagnostics import choose_from, refusal
from launcher.plan import ROLES, WORK_ROLES, loads
from launcher.results.live import live_state
from launcher.runtime.tail import Tail, size_of
from launcher.submit.job import Job
from launcher.submit.jobs import find_job, poll

_POLL_SECONDS = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a job id or an output directory")
    parser.add_argument("names", nargs="*", metavar="PROCESS", help="a process, a worker or a role")
    parser.add_argument("--role", action="append", default=[], help="such as prefill, decode, frontend or benchmark")
    parser.add_argument("--all", action="store_true", help="the logs of all processes")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    parser.add_argument("-n", "--lines", type=int, metavar="N", help="start with the last N lines of each log")
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    job = find_job(args.job, options.site_of(args).output_root)
    job.folder.refresh()
    if job.folder.presence != "here":
        raise refusal(
            "unreadable", f"{job.run.path} cannot be read", f"run pdctl status {args.job} for the job's state"
        )
    job.folder.keep_in_sight()
    wanted = _processes(job, [*args.names, *args.role], args.all)
    tails: dict[Path, Tail] = {}
    next_poll = 0.0
    while True:
        if args.follow and time.monotonic() >= next_poll:
            poll([job])
            next_poll = time.monotonic() + _POLL_SECONDS
        last_round = not args.follow or job.is_over()
        for name, path in _logs(job, wanted):
            # The directory may be renamed while we follow.
            key = Path(os.path.relpath(path, job.run.path))
            first = key not in tails
            tail = tails.setdefault(key, Tail(path))
            tail.path = path
            # An update moves a restarted process's log aside, and begins a new one.
            if os.path.exists(path) and size_of(path) < tail.offset:
                tail = tails[key] = Tail(path)
            lines = tail.to_end() if last_round else (line for chunk in iter(tail.lines, []) for line in chunk)
            for line in deque(lines, max(args.lines, 0)) if first and args.lines is not None else lines:
                if out.as_json:
                    out.object({"process": name, "line": line})
                else:
                    out.say(f"{name} | {line}" if wanted and len(wanted) > 1 else line)
        if last_round:
            return 0
        time.sleep(0.3)


def _processes(job: Job, words: list[str], everything: bool) -> set[str] | None:
    """Return the names of the processes that the words select, or None for the job's own log."""
    if not (words or everything):
        return None
    try:
        live = live_state(job.events())
        processes = loads(job.run.revision(live.revision).plan.read_text(encoding="utf-8")).processes
    except (OSError, ValueError) as error:
        fix = f"read the logs directly in {job.run.logs}"
        raise refusal("no-plan", f"cannot read the job's plan: {error}", fix) from None
    labels = {name: (name, str(event.get("role")), name) for name, event in live.started.items() if "role" in event}
    labels = {name: own for name, own in labels.items() if own[1] in (*ROLES, *WORK_ROLES)}
    labels |= {p.name: (p.name, p.role, p.worker or p.name) for p in processes}
    known = list(dict.fromkeys(label for group in labels.values() for label in group))
    for word in words:
        if word not in known:
            raise refusal("no-such-process", f"the job has no process or role {word}", choose_from(word, known))
    return {name for name, group in labels.items() if everything or set(words) & set(group)}


def _logs(job: Job, wanted: set[str] | None) -> Iterator[tuple[str, Path]]:
    if wanted is None:
        yield "job", job.run.job_log
        return
    for event in job.events():
        if event["event"] == "started" and event["process"] in wanted:
            yield event["process"], Path(os.path.normpath(job.run.logs / event["log"]))
