"""The readiness gate: ends once every router lists every planned worker and has answered with several tokens.

Neither half is enough. A router calls itself healthy with no workers, lists them before it can route to them, and
answers as soon as it has one of each role. One token is not enough either: prefill alone produces that.
"""

from __future__ import annotations

import argparse
import json
import math
import time
from collections.abc import Callable
from typing import Any

from launcher.clients import report
from launcher.web import UNREACHABLE, fetch

TOKENS = 8
_PROMPT = "The capital of France is"
# The first request may compile kernels.
_ANSWER_SECONDS = 600
#: A router that has all its workers and still refuses requests after this long is not going to stop.
_REFUSAL_SECONDS = 120


def _dynamo(url: str) -> tuple[int, int]:
    instances = json.loads(fetch(url + "/health")[1]).get("instances") or []
    components = [instance.get("component") for instance in instances if instance.get("endpoint") == "generate"]
    return components.count("prefill"), sum(map(components.count, ("backend", "decode", "tensorrt_llm")))


def _sglang_router(url: str) -> tuple[int, int]:
    workers = json.loads(fetch(url + "/workers")[1]).get("workers") or []
    kinds = [str(worker.get("worker_type")).lower() for worker in workers if worker.get("is_healthy", True)]
    return kinds.count("prefill"), len(kinds) - kinds.count("prefill")


#: How each kind of router counts its prefill workers, and its decode or aggregated ones.
REGISTRIES: dict[str, Callable[[str], tuple[int, int]]] = {"dynamo": _dynamo, "sglang-router": _sglang_router}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="canary")
    parser.add_argument("--model", required=True)
    parser.add_argument("--url", required=True, help="the address that clients use")
    parser.add_argument("--router", action="append", default=[], help="the address of each router behind it")
    parser.add_argument("--registry", choices=[*REGISTRIES, "none"], default="none")
    parser.add_argument("--prefill", type=int, default=0)
    parser.add_argument("--decode", type=int, default=0)
    args = parser.parse_args(argv)
    if args.registry in REGISTRIES:
        for router in args.router:
            _until(_missing_workers, REGISTRIES[args.registry], router, args.prefill, args.decode)
        report("progress", f"all {args.prefill + args.decode} workers have registered")
    for url in dict.fromkeys([*args.router, args.url]):
        if not _until(_no_answer, url, args.model, seconds=_REFUSAL_SECONDS):
            return 1
    report("progress", f"a request came back with {TOKENS} tokens")
    return 0


def _until(obstacle: Callable[..., str | None], *args: Any, seconds: float = math.inf) -> bool:
    """Try until nothing is in the way, and report each new obstacle. The supervisor holds the overall deadline."""
    last, pause, deadline = None, 0.05, time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            now = obstacle(*args)
        except (*UNREACHABLE, ValueError, AttributeError, TypeError) as error:
            now = f"no usable answer from the router: {error}"
        if now is None:
            return True
        if now != last:
            report("progress", last := now)
        time.sleep(pause := min(pause * 1.03, 2))
    return False


def _missing_workers(count: Callable[[str], tuple[int, int]], url: str, prefill: int, decode: int) -> str | None:
    has_prefill, has_decode = count(url)
    if has_prefill >= prefill and has_decode >= decode:
        return None
    if not prefill:
        return f"{has_decode} of {decode} workers have registered"
    return f"{has_prefill} of {prefill} prefill and {has_decode} of {decode} decode workers have registered"


def _no_answer(url: str, model: str) -> str | None:
    request = {"model": model, "max_tokens": TOKENS, "temperature": 0, "ignore_eos": True}
    status, text = fetch(url + "/v1/completions", {**request, "prompt": _PROMPT}, _ANSWER_SECONDS)
    if status == 404:  # A deployment may serve chat alone.
        messages = [{"role": "user", "content": _PROMPT}]
        status, text = fetch(url + "/v1/chat/completions", {**request, "messages": messages}, _ANSWER_SECONDS)
    if status != 200:
        return f"a request got {status}: {' '.join(text.split())[:200]}"
    tokens = (json.loads(text).get("usage") or {}).get("completion_tokens") or 0
    return None if tokens >= TOKENS else f"a request for {TOKENS} tokens came back with {tokens}"
