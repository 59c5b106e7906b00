"""Measures one point of sessions: its warm-up, its time, and its figures."""

from __future__ import annotations

import argparse
import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from launcher.durations import spoken
from launcher.measure.agentic import Exchange, agentic_figures
from launcher.measure.cache_use import CEILING
from launcher.measure.early_end import EarlyEnd
from launcher.measure.sessions.documents import BadTrace
from launcher.measure.sessions.script import Script, Turn, reusable_tokens
from launcher.measure.sessions.traces import Trace, read_trace
from launcher.programs import ProgramError
from launcher.programs.bench.answers import degenerate, fail_miscounted
from launcher.programs.bench.figures import figures, rates_within
from launcher.programs.bench.progress import Progress
from launcher.programs.bench.recording import window
from launcher.programs.bench.sender import STALL_SECONDS, LoadRequest, Tally, process_count, run_shares, strain
from launcher.programs.bench.sessions.share import CANCELLED, Lateness, Sent, SessionLoad, SessionShare
from launcher.programs.bench.sessions.text import Writer
from launcher.programs.bench.stream import Reply
from launcher.programs.bench.verdict import Referee
from launcher.step_io import report

#: With a larger share of its requests unanswered at the end, a point's latencies leave out the slowest that matter.
_FEW_CANCELLED = 0.1


class Wanted(NamedTuple):
    """A point to measure. One that a search wants may end early."""

    level: int
    seconds: float
    is_screen: bool = False
    early_end: EarlyEnd | None = None


class Measured(NamedTuple):
    """A point's figures, and the arguments of `Points.add` that go with them."""

    result: dict[str, Any]
    problems: Sequence[str | None]
    has_cancelled: bool
    also_sent: int | None


def add_player_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cold-start", action="store_true")
    parser.add_argument("--header", action="append", default=[], help="one that a router keeps sessions together by")
    parser.add_argument("--chat-template", action="store_true")
    parser.add_argument("--ask-for-tiers", action="store_true", help="have SGLang say where it found each prompt")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--reuse-connections", action="store_true")
    parser.add_argument("--stall-seconds", type=float, default=STALL_SECONDS)


def trace_at(path: str) -> Trace:
    try:
        return read_trace(path)
    except BadTrace as error:
        raise ProgramError(str(error), error.fix) from None


class Player:
    def __init__(self, args: argparse.Namespace, script: Script, referee: Referee) -> None:
        self._args, self.script, self._referee = args, script, referee
        self._writer, self._count = _writer(args), 0

    def measure(self, wanted: Wanted) -> Measured:
        args, level, label = self._args, wanted.level, f"concurrency {wanted.level}"
        # Each point plays the same sessions in other words, so it finds nothing that another left in a cache.
        salt, self._count = f"{args.seed}/{args.salt}/{self._count}", self._count + 1
        late = Lateness(wanted.early_end.limits) if wanted.early_end else None
        timing = wanted.seconds, not wanted.is_screen
        load = SessionLoad(args, self.script, self._writer, salt, Tally(level), Tally(), *timing, late)
        phases, origin, seconds = [(Progress(f"{label}, warming up"), load.warm_up)], 0.0, wanted.seconds

        def begin() -> None:
            nonlocal origin
            self._referee.measure()
            phases.append((Progress(label, seconds=wanted.seconds), load.measured))
            origin = time.perf_counter()

        def look() -> None:
            nonlocal seconds
            phases[-1][0].tell(phases[-1][1].completed)
            elapsed = time.perf_counter() - origin
            is_running = origin and elapsed < seconds
            if is_running and late and wanted.early_end and wanted.early_end.see(elapsed, late.of(load.measured)):
                seconds = elapsed
                late.end_the_point()

        self._referee.begin()
        what = f"{'' if args.cold_start else 'a warm-up, then '}{'a screen of ' * wanted.is_screen}{spoken(seconds)}"
        report("progress", f"{label}: {what}", begins=level)
        count = process_count(level, args.processes)
        keys, batch = run_shares([SessionShare(load, range(n, level, count)) for n in range(count)], begin, look)
        sent: dict[Sent, Reply] = dict(zip(keys, batch.replies))
        has_begun, cancelled = any(key.is_measured for key in keys), sum(r.error == CANCELLED for r in batch.replies)
        counted = {key: r for key, r in sent.items() if key.is_measured == has_begun and r.error != CANCELLED}
        # A short point is judged by what was answered after its first wave, and before its load fell away.
        is_short, end = wanted.is_screen or seconds < wanted.seconds, min(seconds, batch.duration)
        start = wanted.early_end.settling if is_short and wanted.early_end and end > wanted.early_end.settling else 0
        if start:
            counted = {key: r for key, r in counted.items() if r.error or origin + start <= r.ended <= origin + end}
        session = functools.lru_cache(None)(self.script.session)
        turns = {key: session(key.play).turns[key.position] for key in keys}
        replies, nonsense = list(counted.values()), None
        if has_begun:
            asked = [LoadRequest(repr(key).encode(), turns[key].output) for key in counted]
            fail_miscounted(asked, replies, args.stream_interval)
            nonsense = None if args.arbitrary_text else degenerate(asked, replies)
        span = end - start if start else None
        result = {
            "backend": "pdctl",
            "max_concurrency": level,
            "seed": args.seed,
            "num_prompts": len(replies),
            "cancelled": cancelled,
            "warm_up_requests": sum(not key.is_measured for key in keys) * has_begun,
            **window(batch.start, batch.start + batch.duration),
            **figures(replies, span or batch.duration),
            **agentic_figures([_exchange(reply) for reply in replies if not reply.error], span),
            CEILING: _ceiling(self.script, sent, turns),
            "no_chat_template": args.chat_template and not self._writer.is_chat,
        }
        if span and not cancelled:
            answered = [reply for key, reply in sent.items() if key.is_measured and not reply.error]
            result |= rates_within(answered, origin + start, origin + end)
        if has_begun and load.warm_up.failed:
            report("warning", f"at {label}, {load.warm_up.failed:,} requests of the warm-up failed")
        if cancelled > _FEW_CANCELLED * len(replies) and not is_short:
            left_out = f"{cancelled:,} requests were still unanswered at the end, beside {len(replies):,} that count"
            report("warning", f"at {label}, {left_out}; raise benchmark.duration, or the slowest are left out")
        unbegun = None if has_begun else "the warm-up failed, so nothing was measured"
        result |= strain(batch, level, result.get("median_ttft_ms", 1e9) / 1000)
        return Measured(result, [batch.stall, nonsense, unbegun], cancelled > 0, len(sent) - len(replies) - cancelled)


def _writer(args: argparse.Namespace) -> Writer:
    extra = {"return_cached_tokens_details": True} if args.ask_for_tiers else {}
    writer = Writer(args.url, args.model, args.chat_template, args.header, extra)
    try:
        writer.probe()
    except ProgramError as error:
        if not writer.is_chat:
            raise
        writer.is_chat = False
        writer.probe()
        report("warning", f"as a chat, {error}; so the prompts are sent as plain text, and so marked")
    return writer


def _exchange(reply: Reply) -> Exchange:
    first, last, later_tokens = reply.chunks[0], reply.chunks[-1], reply.output_tokens - 1
    tpot, until_end = ((end - first) / later_tokens if later_tokens > 0 else 0 for end in (last, reply.ended))
    counts = reply.input_tokens, reply.output_tokens
    return Exchange(reply.sent, reply.ended, *counts, first - reply.sent, last - reply.sent, tpot, until_end)


def _ceiling(script: Script, sent: dict[Sent, Reply], turns: dict[Sent, Turn]) -> float | None:
    """Return the share of the measured prompts' tokens that an earlier request of the point had."""
    order: Sequence[Sent] = sorted(sent, key=lambda key: sent[key].sent)
    reusable = dict(zip(order, reusable_tokens(script, ((key.play, turns[key].prompt) for key in order))))
    good = [key for key in order if key.is_measured and not sent[key].error]
    return sum(map(reusable.__getitem__, good)) / sum(turns[key].prompt.tokens for key in good) if good else None
