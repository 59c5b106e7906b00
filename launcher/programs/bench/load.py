"""The load client behind `sa-bench`: for each concurrency a warm-up, then the measured requests and a result file."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import math
import multiprocessing
import os
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import field
from pathlib import Path
from typing import Any

from launcher.measure.cache_use import CEILING
from launcher.measure.point import SEARCHED
from launcher.measure.sessions.prefixes import repeated_share
from launcher.programs import ProgramError
from launcher.programs.bench.answers import degenerate, fail_miscounted
from launcher.programs.bench.dataset import Conversation, read_dataset
from launcher.programs.bench.figures import figures
from launcher.programs.bench.keys import advice
from launcher.programs.bench.prompts import Prompts
from launcher.programs.bench.recording import Points, digest_of, measuring_parser, window
from launcher.programs.bench.sender import STALL_SECONDS, Batch, LoadRequest, cores, send, strain
from launcher.programs.bench.stream import encode_completion
from launcher.programs.bench.sweep import add_sweep_options, concurrencies
from launcher.programs.bench.tools import guarded
from launcher.programs.bench.verdict import Referee
from launcher.step_io import INTERRUPTED_AT, report
from launcher.values import Value
from launcher.web import UNREACHABLE, fetch

_WARMUP_RATE = 250.0
#: How many prompt tokens make it worth starting another process to write them.
_TOKENS_PER_WRITER = 200_000


class _Source(Value):
    """Where requests come from. A request depends on its seed alone, however many processes write them."""

    args: argparse.Namespace
    prompts: Prompts | None
    rows: list[tuple[str | Conversation, int]]
    #: The rows that a point has sent.
    used: set[int] = field(default_factory=set)
    #: Those that the latest one drew.
    drawn: list[int] = field(default_factory=list)

    def random(self, seed: str) -> tuple[bytes, int]:
        assert self.prompts
        args, rng, overhead = self.args, random.Random(seed), self.prompts.overhead
        limits = (max(args.isl - overhead, 1), args.osl)
        inputs, outputs = (rng.randint(max(int(most * args.range_ratio), 1), most) for most in limits)
        # A later benchmark has the lengths of the first, so that they compare, and other tokens.
        if args.salt:
            rng.seed(f"{seed}/{args.salt}")
        return self.encode(self.prompts.make(inputs + overhead, rng), outputs)

    def look_alike(self, seed: str) -> tuple[bytes, int]:
        """Return a random request with the lengths of one of the data set's. It leaves none of them in a cache."""
        assert self.prompts
        rng = random.Random(seed)
        prompt, tokens = rng.choice(self.rows)
        length = self.prompts.count(prompt if isinstance(prompt, str) else prompt.as_plain_text())
        return self.encode(self.prompts.make(length, rng), tokens)

    def draw(self, count: int, seed: str) -> list[tuple[bytes, int]]:
        """Return up to `count` of the data set's requests. One that an earlier point sent is the last resort."""
        rng = random.Random(seed)
        order = rng.sample(range(len(self.rows)), len(self.rows))
        chosen = sorted(order, key=self.used.__contains__)[:count]
        self.used.update(chosen)
        rng.shuffle(chosen)
        self.drawn[:] = chosen
        return [self.encode(*self.rows[index]) for index in chosen]

    def ceiling(self, requests: int, tokens: int) -> float:
        """Return the share of the latest point's prompts that repeats another's start. Random ones share a template."""
        if not self.rows:
            return min(requests * self.prompts.overhead / tokens, 1) if self.prompts and tokens else 0
        prompts = (self.rows[index][0] for index in self.drawn)
        return repeated_share(prompt if isinstance(prompt, str) else prompt.as_plain_text() for prompt in prompts)

    def encode(self, prompt: str | list[int] | Conversation, tokens: int) -> tuple[bytes, int]:
        if isinstance(prompt, Conversation):
            chat = {"messages": prompt.messages, **({"tools": prompt.tools} if prompt.tools else {})}
            return encode_completion(self.args.url, self.args.model, chat, tokens), tokens
        return encode_completion(self.args.url, self.args.model, prompt, tokens), tokens


# A tokenizer need not pickle, so the processes that write prompts inherit it here.
_inherited: list[_Source] = []


def main(argv: list[str]) -> int:
    parser = measuring_parser("load")
    add_sweep_options(parser)
    for name, default in (("isl", None), ("osl", None), ("prompts-mult", 10), ("warmup-mult", 2), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dataset", type=Path)
    parser.add_argument("--request-rate", type=float, default=math.inf)
    parser.add_argument("--range-ratio", type=float, default=0.8)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--stall-seconds", type=float, default=STALL_SECONDS)
    parser.add_argument("--custom-tokenizer")
    parser.add_argument("--tokenizer-mode")
    parser.add_argument("--chat-template", action="store_true")
    parser.add_argument("--reuse-connections", action="store_true")
    parser.add_argument("--slow-down", type=float, nargs=2, metavar=("SLEEP", "WAIT"))
    parser.add_argument("--slow-down-worker", action="append", default=[], metavar="URL")
    args = parser.parse_args(argv)
    if not (args.dataset or (args.isl and args.osl)):
        parser.error("give --dataset, or --isl and --osl")
    return guarded(lambda: _run(args))


def _run(args: argparse.Namespace) -> int:
    points = Points(args, "sa-bench")
    rows = read_dataset(args.dataset) if args.dataset else []
    tokenizer = (args.custom_tokenizer, args.tokenizer_mode, args.trust_remote_code)
    prompts = Prompts(args.tokenizer, args.chat_template and not rows, *tokenizer)
    sent, is_plain = _rendered(args, prompts, rows)
    source = _Source(args, prompts, sent)
    lacks_template = args.chat_template and (is_plain if rows else not prompts.chat_template)
    marks = {"token_ids": not rows and prompts.format == "token_ids", "no_chat_template": lacks_template}
    if args.check:
        return 0
    if rows:
        lines = (json.dumps([row if isinstance(row, str) else [row.messages, row.tools], n]) for row, n in rows)
        points.sends(digest_of(map(str.encode, lines)))
    if marks["token_ids"] or (lacks_template and not rows):
        report("warning", prompts.shortcoming(args.chat_template))
    levels: list[int] = []
    for number, level in enumerate(concurrencies(args, points.results, len(rows))):
        levels.append(level)
        if points.recall(level):
            continue
        # A point has the same random requests whatever others the recipe lists, and none that another left in a cache.
        seed = f"{args.seed}/{level}/{levels[:number].count(level)}{os.environ.get(INTERRUPTED_AT, '')}"
        result, problems = _point(source, points.referee, level, seed)
        if not points.add(result | marks, problems=problems, also_sent=level * args.warmup_mult):
            break
    return points.status()


def _rendered(
    args: argparse.Namespace, prompts: Prompts, rows: list[tuple[str | Conversation, int]]
) -> tuple[list[tuple[str | Conversation, int]], bool]:
    """Turn each conversation into a prompt, and say whether that is plain text.

    If only the server has the chat template, they stay conversations.
    """
    if args.chat_template:
        rows = [(prompts.render(row) or row if isinstance(row, Conversation) else row, tokens) for row, tokens in rows]
        if args.check or not any(isinstance(row, Conversation) for row, _ in rows):
            return rows, False
        chat = {"messages": [{"role": "user", "content": f"{random.random()}"}]}
        # A healthy deployment may lose one request.
        probes = [LoadRequest(encode_completion(args.url, args.model, chat, 2), 2)] * 3
        errors = [reply.error for reply in send(args.url, probes, 1, stall_seconds=args.stall_seconds).replies]
        if not all(errors):
            return rows, False
        message = f"the model's chat template could not be loaded, and the server took no chat request ({errors[0]})"
        report("warning", f"{message}, so each conversation's messages are joined and sent as plain text")
    return [(row.as_plain_text() if isinstance(row, Conversation) else row, tokens) for row, tokens in rows], True


def _send(
    args: argparse.Namespace, requests: list[LoadRequest], level: int, label: str, begin: Callable[[], None]
) -> Batch:
    batch = send(args.url, requests, level, args.processes, args.reuse_connections, args.stall_seconds, begin, label)
    fail_miscounted(requests, batch.replies, args.stream_interval)
    return batch


def _failed_warm_up(args: argparse.Namespace, requests: list[LoadRequest], level: int) -> Batch | None:
    """Warm up, and return the batch if it went so badly that measuring is pointless."""
    batch = _send(args, requests, level, f"concurrency {level}, warming up", lambda: None) if requests else None
    if not batch or not (failed := [reply for reply in batch.replies if reply.error]):
        return None
    # A warm-up is too short to have a rate, so a recipe that allows failures leaves the verdict to the measurement.
    if args.max_failure_rate and len(failed) < len(requests) and not batch.stall:
        message = f"at concurrency {level}, {len(failed):,} of {len(requests):,} requests of the warm-up failed"
        report("warning", f"{message} (the first: {failed[0].error})")
        return None
    for reply in failed:
        reply.error = f"in the warm-up, {reply.error}"
    return batch


def _point(source: _Source, referee: Referee, level: int, seed: str) -> tuple[dict[str, Any], list[str | None]]:
    """Return a point's figures, and what besides failed requests makes it invalid."""
    args, unused = source.args, len(source.rows) - len(source.used)
    warmup = _requests(source, level * args.warmup_mult, _WARMUP_RATE, f"{seed}/warm-up", is_warm_up=True)
    measured = _requests(source, level * args.prompts_mult, args.request_rate, seed)
    if len(measured) < level * args.prompts_mult:
        wanted = f"concurrency {level} wants {level * args.prompts_mult} requests"
        report("warning", f"{wanted}, but the data set has only {len(measured)}")
    if source.rows:
        referee.empty_caches(is_repeated=len(measured) > unused)
    referee.begin()
    report("progress", f"concurrency {level}: {len(warmup)} requests to warm up, then {len(measured)}", begins=level)
    batch, nonsense = _failed_warm_up(args, warmup, level), None
    if not batch:
        referee.measure()
        with slowed(args) as begin:
            batch = _send(args, measured, level, f"concurrency {level}", begin)
        nonsense = None if args.arbitrary_text else degenerate(measured, batch.replies)
    result = {
        "backend": "pdctl",
        "best_of": 1,
        "num_prompts": len(batch.replies),
        "request_rate": "inf" if args.request_rate == math.inf else args.request_rate,
        "burstiness": 1.0,
        "max_concurrency": level,
        SEARCHED: args.concurrencies == "auto",
        "isl": args.isl,
        "osl": args.osl,
        "seed": args.seed,
        "prompt_format": source.prompts.format if source.prompts and not source.rows else "text",
        "chat_template": bool(source.prompts and source.prompts.chat_template),
        **window(batch.start, batch.start + batch.duration),
        **figures(batch.replies, batch.duration),
    }
    result[CEILING] = source.ceiling(len(measured), result["total_input_tokens"])
    if result["completed"] and not result["total_input_tokens"]:
        report("warning", "the server sent no token counts, so total throughput leaves out the prompts")
    if result["completed"] and not args.arbitrary_text and not any(reply.text_bytes for reply in batch.replies):
        report("warning", f"at concurrency {level} no answer had any text: the model made only special tokens")
    return result | strain(batch, level, result.get("median_ttft_ms", math.inf) / 1000), [batch.stall, nonsense]


def _requests(source: _Source, count: int, rate: float, seed: str, is_warm_up: bool = False) -> list[LoadRequest]:
    """Return requests that arrive at `rate`, as a Poisson process."""
    rng, seeds = random.Random(seed), [f"{seed}/{number}" for number in range(count)]
    if source.rows:
        made = list(map(source.look_alike, seeds)) if is_warm_up else source.draw(count, f"{seed}/rows")
    elif (writers := min(count * source.args.isl // _TOKENS_PER_WRITER, cores(), 64)) > 1:
        _inherited[:] = [source]
        with ProcessPoolExecutor(writers, multiprocessing.get_context("fork")) as pool:
            made = list(pool.map(_write, seeds, chunksize=16))
    else:
        made = list(map(source.random, seeds))
    gaps = (0.0 if rate == math.inf else rng.expovariate(rate) for _ in made)
    return [LoadRequest(data, tokens, at) for (data, tokens), at in zip(made, itertools.accumulate(gaps, initial=0.0))]


def _write(seed: str) -> tuple[bytes, int]:
    return _inherited[0].random(seed)


@contextlib.contextmanager
def slowed(args: argparse.Namespace) -> Iterator[Callable[[], None]]:
    """Yield what makes SGLang's decode workers sleep between steps for a while. They are always released."""
    sleep, wait = args.slow_down or (None, 0)

    def tell(seconds: float | None) -> None:
        for url in args.slow_down_worker:
            try:
                status, text = fetch(f"{url}/slow_down", {"forward_sleep_time": seconds}, timeout=60 + (sleep or 0))
            except UNREACHABLE as error:
                status, text = 0, str(error)
            if status != 200:
                answer = f"HTTP {status}: {text[:200]}" if status else text
                fix = advice(answer) or "remove benchmark.slow_down_*"
                raise ProgramError(f"{url}/slow_down failed: {answer}", fix)

    def release() -> None:
        # It is tried again when the point ends, and fails the job then.
        with contextlib.suppress(ProgramError):
            tell(None)

    timer = threading.Timer(wait, release)

    def begin() -> None:
        if args.slow_down:
            tell(sleep)
            timer.start()

    try:
        yield begin
    finally:
        timer.cancel()
        tell(None)
