"""Runs once a job's work is done, and ends when the deployment has shown that it outlived that work.

A client may give up on an engine that hangs and still exit with 0, long before the watchdog would call that a stall.
So this sends a few requests, and tells the supervisor of each process that is silent, or holds them and does no work.
"""

import argparse
import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

from launcher.measure.point import find_results
from launcher.programs.health import Suspicions, tally
from launcher.programs.health.answers import PROMPTS, KeyRefused, ask_router, varied
from launcher.programs.health.pulses import Pulses
from launcher.programs.health.workers import GARBLED, workers_of
from launcher.step_io import report
from launcher.web import UNREACHABLE

_PERIOD = 0.05
#: The first two readings of a worker show its counters, and whether it holds requests.
_READINGS = 2


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="last_look")
    parser.add_argument("--model", required=True)
    parser.add_argument("--url", required=True)
    parser.add_argument("--tally", type=Path, help="what the canary wrote")
    parser.add_argument("--results-need-requests", type=Path, metavar="LOGS", help="another job has the usual ports")
    Pulses.add_options(parser)
    args = parser.parse_args(argv)
    if args.tally and tally.is_unchanged(args.tally, workers_of(args)) and not _excuse_no_request(args):
        return 1
    pulses, suspicions = Pulses(args, _PERIOD), Suspicions()
    # This ends the wait for an engine that works, but is too slow or too busy to answer.
    deadline = time.monotonic() + 2 * args.stall_seconds

    def watch_until(condition: Callable[[], bool]) -> None:
        while not condition() and time.monotonic() < deadline:
            time.sleep(_PERIOD)
            suspicions.update(pulses.findings(args.stall_seconds / 2))

    watch_until(lambda: all(pulse.replies >= _READINGS for pulse in pulses.all))
    began = time.monotonic()
    # A paused engine would keep these requests, and its router may have no worker to send them to.
    count = 0 if pulses.is_paused else min(2 * len(pulses.workers), 256)
    requests = [threading.Thread(target=_ask, args=(args.url, args.model), daemon=True) for _ in range(count)]
    for request in requests:
        request.start()
    watch_until(lambda: not any(request.is_alive() for request in requests))
    # A worker that holds requests and whose scheduler is alive has only leaked them.
    watch_until(lambda: all(not w.asked and max(w.worked, w.rested, w.beat) > began for w in pulses.workers))
    # What has lasted stays open, for the supervisor to act on.
    lasting = pulses.findings(args.stall_seconds).items()
    suspicions.update({key: (message, seconds) for key, (message, seconds) in lasting if seconds >= args.stall_seconds})
    return 0


def _ask(url: str, model: str) -> None:
    """What it answers does not matter. It may have been told to shed its load."""
    with contextlib.suppress(KeyRefused, *UNREACHABLE, *GARBLED):
        ask_router(url, model, varied(PROMPTS[0]))


def _excuse_no_request(args: argparse.Namespace) -> bool:
    message = "the benchmark sent no request to this job's workers"
    fix = "have it send its requests to $SRT_FRONTEND_HOST:$SRT_FRONTEND_PORT"
    if args.results_need_requests and find_results(args.results_need_requests):
        message += ", and yet wrote results; they are probably those of the other job, which has port 8000 here"
        report("cause", message, kind="invalid_benchmark", fix=fix)
        return False
    report("warning", f"{message}; {fix}")
    return True
