"""Print a job's own log, or the logs of its processes.

examples:
  pdctl logs 4711
  pdctl logs 4711 --role decode --follow
  pdctl logs 4711 prefill-0 -n 50
"""

import argparse
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from launcher.cli import options
from launcher.cli.output import Output, printable, warn
from launcher.diagnostics import choose_from, refusal
from launcher.files import look_again
from launcher.jobs.history import worker_of
from launcher.jobs.job import Job
from launcher.jobs.watch import watch_one
from launcher.tail import Tail, size_of


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_job(parser, with_attempt=True)
    parser.add_argument("names", nargs="*", metavar="PROCESS", help="a process, a worker or a role")
    parser.add_argument("--role", action="append", default=[], help="such as prefill, decode, frontend or benchmark")
    parser.add_argument("--all", action="store_true", help="the logs of all processes")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    parser.add_argument("-n", "--lines", type=int, metavar="N", help="start with the last N lines of each log")


def run(args: argparse.Namespace, out: Output) -> int:
    job = options.job_named(args)
    job.folder.refresh()
    if job.folder.presence != "here":
        raise refusal("unreadable", f"{job.run.path} cannot be read", f"run pdctl status {args.job} for its state")
    wanted = _processes(job, [*args.names, *args.role], args.all)
    tails: dict[Path, Tail] = {}
    for one in watch_one(job, 0.3):
        job, last_round = one.job, one.is_over or not args.follow or bool(args.attempt and one.status.has_ended)
        for name, path in _logs(job, wanted):
            # The directory may be renamed while we follow.
            key = Path(job.id, os.path.relpath(path, job.run.path))
            first = key not in tails
            if first and one.is_over and not os.path.lexists(look_again(path)):
                warn(printable(f"There is no log of {name} at {path}. pdctl clean --logs may have deleted it."))
            tail = tails.setdefault(key, Tail(path))
            tail.path = path
            # An update moves a restarted process's log aside, and begins a new one.
            if os.path.exists(look_again(path)) and size_of(path) < tail.offset:
                tail = tails[key] = Tail(path)
            lines = tail.to_end() if last_round else (line for chunk in iter(tail.lines, []) for line in chunk)
            for line in deque(lines, max(args.lines, 0)) if first and args.lines is not None else lines:
                out.either({"process": name, "line": line}, f"{name} | {line}" if wanted and len(wanted) > 1 else line)
        if last_round:
            break
    return 0


def _processes(job: Job, words: list[str], everything: bool) -> set[str] | None:
    """Return the names of the processes that the words select, or None for the job's own log."""
    if not (words or everything):
        return None
    # A benchmark that a request brought, or a worker that an update removed, is in the record alone.
    labels = {name: (name, str(event.get("role")), worker_of(name)) for name, event in job.history().started.items()}
    labels |= {step.name: (step.name, step.role, step.worker or step.name) for step in job.plan().at("start")}
    known = list(dict.fromkeys(label for group in labels.values() for label in group))
    for word in words:
        if word not in known:
            raise refusal("no-such-process", f"the job has no process or role {word}", choose_from(word, known))
    return {name for name, group in labels.items() if everything or set(words) & set(group)}


def _logs(job: Job, wanted: set[str] | None) -> Iterator[tuple[str, Path]]:
    if wanted is None:
        yield "job", job.run.job_log
        return
    for event in job.history().events:
        if event["event"] == "started" and event["process"] in wanted:
            yield event["process"], Path(os.path.normpath(job.run.logs / event["log"]))
