"""Runs AgentX's client once for each concurrency, and writes InferenceX's figures of each run as a result file."""

from __future__ import annotations

import argparse
import contextlib
import operator
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher.durations import spoken
from launcher.measure.agentic import REQUESTS_FILE, corpus_in, exchanges_in
from launcher.measure.conditions import stated_span
from launcher.measure.early_end import Answered, EarlyEnd, lateness
from launcher.measure.point import AIPERF_FILE, Unreadable, from_aiperf_files
from launcher.programs import ProgramError
from launcher.programs.bench import keys, tools
from launcher.programs.bench.agentx.prepare import OfficialClient, add_client_options, prepared
from launcher.programs.bench.answers import spot_check
from launcher.programs.bench.progress import Progress
from launcher.programs.bench.recording import Points, digest_of, measuring_parser, window
from launcher.programs.bench.sessions.player import Measured, Player, Wanted, add_player_options, trace_at
from launcher.programs.bench.sessions.sweep import add_session_sweep_options, sweep
from launcher.programs.bench.verdict import Referee
from launcher.step_io import report
from launcher.tail import Tail

#: The client refuses a shorter run, or a trace that is not a corpus, unless it may mark the run as not for submission.
_SHORTEST_SECONDS = 900
_BEGINS, _COMPLETED = "Phase profiling (profiling) started", re.compile(r" done=([0-9,]+) ok=([0-9,]+)")


def main(argv: list[str]) -> int:
    parser = measuring_parser("agentx")
    add_session_sweep_options(parser)
    add_client_options(parser)
    add_player_options(parser)
    parser.add_argument("--data-set", help="the corpus's name on Hugging Face")
    ours, theirs = tools.split(argv)
    args = parser.parse_args(ours)
    return tools.guarded(lambda: _run(args, theirs), args.url)


def _run(args: argparse.Namespace, theirs: Sequence[str]) -> int:
    points, client, levels = Points(args, "agentx"), prepared(args, theirs), list[int]()
    # AgentX's client runs for a quarter of an hour at least, so pdctl's own plays the screens.
    trace = trace_at(str(args.trace or _corpus(args))) if args.concurrencies == "auto" else None
    if args.check:
        return 0
    if args.trace:
        points.sends(digest_of(tools.lines_of(args.trace)))

    def in_full(wanted: Wanted) -> Measured:
        levels.append(level := wanted.level)
        report("progress", f"concurrency {level}: AgentX's warm-up, then {spoken(args.seconds)}", begins=level)
        # Each run of the client starts its prompts with a marker of its own, so no cache needs emptying.
        points.referee.begin()
        repeat = f"_repeat{count}" if (count := levels.count(level)) > 1 else ""
        # InferenceX's scorer looks for the files there.
        with points.logs.staged(f"agentic/conc_{level}{repeat}/aiperf_artifacts") as files:
            result = _profile(args, client, points.referee, wanted, files)
        return Measured(result, [spot_check(args)], has_cancelled=True, also_sent=None)

    return sweep(args, points, in_full, Player(args, trace, points.referee) if trace else None)


def _corpus(args: argparse.Namespace) -> str:
    if not (found := corpus_in(str(args.home / "huggingface" / "hub"), args.data_set)):
        message = f"the screens of concurrencies: auto need the traces of {args.data_set}, and {args.home} has none"
        raise ProgramError(message, "remove that folder and run pdctl fetch again, or list the concurrencies")
    return found


class _Follower:
    """Reads the requests that the client records as they end, for a point that may end early."""

    def __init__(self, early_end: EarlyEnd, files: Path) -> None:
        self._early_end, self._tail, self._began = early_end, Tail(files / REQUESTS_FILE), time.monotonic()
        self._count, self._late = 0, [0, 0, 0]

    def should_end(self) -> bool:
        """It says so once."""
        if self._early_end.why:
            return False
        while lines := self._tail.lines():
            # A very long line comes in pieces.
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                for one in exchanges_in(lines):
                    own = lateness(self._early_end.limits, one.ttft, one.tpot, one.e2el, one.output_tokens)
                    self._count, self._late = self._count + 1, list(map(operator.add, self._late, own))
        return self._early_end.see(time.monotonic() - self._began, Answered(self._count, self._late))


def _profile(
    args: argparse.Namespace, client: OfficialClient, referee: Referee, wanted: Wanted, files: Path
) -> dict[str, Any]:
    level, early_end = wanted.level, wanted.early_end
    command = [*client.command, f"--url={args.url}", f"--concurrency={level}", f"--artifact-dir={files}"]
    command += [f"--benchmark-duration={args.seconds:g}", f"--failed-request-threshold={args.max_failure_rate}"]
    command += ["--unsafe-override"] if args.trace or args.seconds < _SHORTEST_SECONDS else []
    if (pages := os.environ.get("AIPERF_SERVER_METRICS_URLS")) and not any("server-metrics" in w for w in command):
        command += ["--server-metrics", *pages.split(",")]
    clock: Progress | None = None
    follower: _Follower | None = None

    def on_line(line: str) -> bool:
        nonlocal clock, follower
        if _BEGINS in line:
            clock = Progress(f"concurrency {level}", seconds=args.seconds)
            follower = _Follower(early_end, files) if early_end else None
            referee.measure(is_idle=False)
        elif clock and (found := _COMPLETED.search(line)):
            clock.tell(int(found[2].replace(",", "")))
            return bool(follower and follower.should_end())
        return False

    try:
        with keys.as_flag(command[0]) as with_key:
            output, failure = tools.run(command, env={**client.env, **with_key}, on_line=on_line), {}
    except ProgramError as error:
        # It ends with an error if too many requests fail, and has still written what it measured.
        if not (files / AIPERF_FILE).exists():
            raise
        output, failure = list(error.fields["evidence"]), {"valid": False, "invalid_reason": str(error)}
    try:
        result = from_aiperf_files(tools.read_result(files / AIPERF_FILE, "AgentX's client", output), files, level)
    except Unreadable as error:
        raise tools.no_result("AgentX's client", f"left a result that pdctl cannot read: {error}", output) from error
    if early_end and early_end.why:
        # It was told to stop, which is no failure.
        failure, result = {}, {key: value for key, value in result.items() if key not in ("valid", "invalid_reason")}
    return {**failure, **result, **(window(*span) if (span := stated_span(result)) else {})}
