"""The readiness gate: ends once every router lists every planned worker, and every worker has served a request.

Neither test is enough alone. A router calls itself healthy with no workers, lists them before it can route to them, and
answers as soon as it has one of each role. One token is not enough either: prefill alone produces that.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from launcher.programs import report
from launcher.programs.health import transport
from launcher.programs.health.registry import GARBLED, REGISTRIES, Listing
from launcher.programs.health.workers import WorkerAddress, add_workers, workers_of
from launcher.web import UNREACHABLE, fetch, metric_total

TOKENS = 8
# The first request may compile kernels. The supervisor holds the deadline of the whole start.
_ANSWER_SECONDS = 3600
#: A router that has all its workers and still refuses requests after this long is not going to stop.
_REFUSAL_SECONDS = 60
_BURSTS = 6


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="canary")
    parser.add_argument("--model", required=True)
    parser.add_argument("--url", required=True, help="the address that clients use")
    parser.add_argument("--router", action="append", default=[], help="the address of each router behind it")
    parser.add_argument("--registry", choices=[*REGISTRIES, "none"], default="none")
    parser.add_argument("--prefill", type=int, default=0)
    parser.add_argument("--decode", type=int, default=0)
    parser.add_argument("--direct", action="store_true", help="the workers take SGLang's own requests")
    add_workers(parser)
    transport.add_options(parser)
    args = parser.parse_args(argv)
    if args.registry in REGISTRIES:
        for router in args.router:
            _until(_missing_workers, REGISTRIES[args.registry], router, args.prefill, args.decode)
        report("progress", f"all {args.prefill + args.decode} workers have registered")
    if not transport.transport_is_acceptable(args):
        return 1
    workers = workers_of(args)
    trials: list[tuple[Any, ...]] = [(_no_answer, url, args.model) for url in dict.fromkeys([*args.router, args.url])]
    if args.prefill + args.decode > 1 + bool(args.prefill):
        trials.append((_a_worker_fails, workers) if args.direct else (_a_burst_fails, args.url, args.model, workers))
    for trial in trials:
        if obstacle := _until(*trial, seconds=_REFUSAL_SECONDS):
            fix = "read the logs of the router and the workers"
            report("cause", f"the workers have started, but {obstacle}", kind="not_serving", fix=fix)
            return 1
    report("progress", f"requests come back with {TOKENS} tokens")
    return 0


def _until(obstacle: Callable[..., str | None], *args: Any, seconds: float = math.inf) -> str | None:
    """Try until nothing is in the way, and report each new obstacle. Return the last one if the time runs out."""
    last, pause, deadline = None, 0.05, math.inf
    while time.monotonic() < deadline:
        try:
            now = obstacle(*args)
        except (*UNREACHABLE, *GARBLED) as error:
            now = f"there is no usable answer: {error}"
        if now is None:
            return None
        deadline = min(deadline, time.monotonic() + seconds)
        if now != last:
            report("progress", last := now)
        time.sleep(pause := min(pause * 1.03, 2))
    return last


def _missing_workers(listing: Callable[[str], Listing], url: str, prefill: int, decode: int) -> str | None:
    listed = listing(url)
    has_prefill = sum(is_prefill for is_prefill, _ in listed)
    has_decode = len(listed) - has_prefill
    if has_prefill >= prefill and has_decode >= decode:
        return None
    if not prefill:
        return f"{has_decode} of {decode} workers have registered"
    return f"{has_prefill} of {prefill} prefill and {has_decode} of {decode} decode workers have registered"


def _prompt() -> str:
    """A new prefix each time, or a router that follows caches would send them all to one worker."""
    return f"{random.getrandbits(40)}. The capital of France is"


def _no_answer(url: str, model: str) -> str | None:
    request = {"model": model, "max_tokens": TOKENS, "temperature": 0, "ignore_eos": True}
    status, text = fetch(url + "/v1/completions", {**request, "prompt": _prompt()}, _ANSWER_SECONDS)
    if status == 404:  # A deployment may serve chat alone.
        messages = [{"role": "user", "content": _prompt()}]
        status, text = fetch(url + "/v1/chat/completions", {**request, "messages": messages}, _ANSWER_SECONDS)
    return _fault("a request", status, text, "usage")


def _fault(what: str, status: int, text: str, counts: str) -> str | None:
    if status != 200:
        return f"{what} got {status} {' '.join(text.split())[:200]}".strip()
    tokens = (json.loads(text).get(counts) or {}).get("completion_tokens") or 0
    return None if tokens >= TOKENS else f"{what} for {TOKENS} tokens came back with {tokens}"


def _a_burst_fails(url: str, model: str, workers: Sequence[WorkerAddress]) -> str | None:
    """Send requests side by side, which every routing policy spreads, until each worker has counted one."""
    idle = list(workers)
    for burst in range(1, _BURSTS + 1):
        size = min(burst * 2 * max(len(workers), 2), 256)
        with ThreadPoolExecutor(size) as pool:
            if fault := next(filter(None, list(pool.map(_no_answer, [url] * size, [model] * size))), None):
                return fault
            idle = [worker for worker, count in zip(idle, pool.map(_requests_served, idle)) if count == 0]
        if not idle:
            return None
    report(
        "warning",
        f"the router sent no request to {', '.join(worker.name for worker in idle)}, so it is not known that they work",
    )
    return None


def _requests_served(worker: WorkerAddress) -> float | None:
    """None if the worker does not say."""
    try:
        lines = fetch(worker.url + "/metrics")[1].splitlines()
    except UNREACHABLE:
        return None
    generate = "\n".join(line for line in lines if 'dynamo_endpoint="generate"' in line)
    return metric_total(generate, "dynamo_component_requests_total")


def _a_worker_fails(workers: Sequence[WorkerAddress]) -> str | None:
    """Ask SGLang's own servers as its router does: a prefill and a decode worker get the same request."""
    prefill = [worker for worker in workers if worker.role == "prefill"]
    others = [worker for worker in workers if worker.role != "prefill"]

    def ask(turn: int) -> str | None:
        last, first = others[turn % len(others)], prefill[turn % len(prefill)] if prefill else None
        sampling = {"max_new_tokens": TOKENS, "temperature": 0, "ignore_eos": True}
        body: dict[str, Any] = {"text": _prompt(), "sampling_params": sampling}
        with ThreadPoolExecutor(1) as beside:
            if first:
                room = random.getrandbits(62)
                body.update(bootstrap_host=first.host, bootstrap_port=int(first.bootstrap), bootstrap_room=room)
                beside.submit(fetch, first.url + "/generate", body, _ANSWER_SECONDS)
            answer = fetch(last.url + "/generate", body, _ANSWER_SECONDS)
        return _fault(f"a request to {first.name + ' and ' if first else ''}{last.name}", *answer, "meta_info")

    turns = max(len(prefill), len(others))
    with ThreadPoolExecutor(min(turns, 64)) as pool:
        return next(filter(None, list(pool.map(ask, range(turns)))), None)
