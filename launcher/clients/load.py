"""The load client behind `sa-bench`: for each concurrency a warm-up, then the measured requests and a result file."""

from __future__ import annotations

import argparse
import asyncio
import json
import math
import os
import random
import resource
import time
from pathlib import Path
from typing import Any

from launcher.clients import report
from launcher.clients.figures import figures
from launcher.clients.prompts import Prompts
from launcher.clients.stream import Reply, complete, encode_request

_WARMUP_RATE = 250.0

#: A request's bytes, and the number of tokens that it asks for.
Request = tuple[bytes, int]


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    prompts = Prompts(args.tokenizer, args.chat_template)
    rng = random.Random(args.seed)
    for concurrency in map(int, args.concurrencies.split(",")):
        warmup = _requests(args, prompts, rng, concurrency * args.warmup_mult)
        measured = _requests(args, prompts, rng, concurrency * args.prompts_mult)
        report("progress", f"concurrency {concurrency}: {len(warmup)} requests to warm up, then {len(measured)}")
        asyncio.run(_send(args.url, warmup, concurrency, _WARMUP_RATE, rng))
        start = time.perf_counter()
        replies = asyncio.run(_send(args.url, measured, concurrency, args.request_rate, rng))
        result = _result(args, prompts, concurrency, len(measured)) | figures(replies, time.perf_counter() - start)
        result["valid"] = not result["failed"]
        _write(args.results / f"results_concurrency_{concurrency}_{args.suffix}.json", result)
        report("result", f"concurrency {concurrency}: {result['output_throughput']:,.0f} output tokens/s")
        if errors := [reply.error for reply in replies if reply.error]:
            print(f"{len(errors)} of {len(replies)} requests failed; the first: {errors[0]}", flush=True)
            return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="load")
    for name in ("url", "model", "tokenizer", "concurrencies", "suffix"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--isl", type=int, required=True)
    parser.add_argument("--osl", type=int, required=True)
    parser.add_argument("--request-rate", type=float, default=math.inf)
    parser.add_argument("--range-ratio", type=float, default=0.8)
    parser.add_argument("--prompts-mult", type=int, default=10)
    parser.add_argument("--warmup-mult", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chat-template", action="store_true")
    parser.add_argument("--rehearsal", action="store_true")
    return parser


def _requests(args: argparse.Namespace, prompts: Prompts, rng: random.Random, count: int) -> list[Request]:
    requests = []
    for _ in range(count):
        inputs, outputs = (rng.randint(max(int(most * args.range_ratio), 1), most) for most in (args.isl, args.osl))
        body = {
            "model": args.model,
            "prompt": prompts.make(inputs, rng),
            "max_tokens": outputs,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        requests.append((encode_request(args.url, "/v1/completions", body), outputs))
    return requests


async def _send(url: str, requests: list[Request], concurrency: int, rate: float, rng: random.Random) -> list[Reply]:
    """Requests arrive at `rate` as a Poisson process, and at most `concurrency` are in flight."""
    slots = asyncio.Semaphore(concurrency)

    async def one(data: bytes, tokens: int) -> Reply:
        async with slots:
            reply = await complete(url, data)
        if not reply.error and (reply.output_tokens < tokens or not reply.chunks):
            reply.error = f"{reply.output_tokens} of {tokens} tokens came back"
        return reply

    tasks = []
    for request in requests:
        tasks.append(asyncio.ensure_future(one(*request)))
        if rate != math.inf:
            await asyncio.sleep(rng.expovariate(rate))
    return list(await asyncio.gather(*tasks))


def _result(args: argparse.Namespace, prompts: Prompts, concurrency: int, count: int) -> dict[str, Any]:
    return {
        "date": time.strftime("%Y%m%d-%H%M%S"),
        "backend": "pdctl",
        "model_id": args.model,
        "tokenizer_id": args.tokenizer,
        "best_of": 1,
        "num_prompts": count,
        "request_rate": "inf" if args.request_rate == math.inf else args.request_rate,
        "burstiness": 1.0,
        "max_concurrency": concurrency,
        "prompt_format": prompts.format,
        "chat_template": prompts.chat_template,
        "rehearsal": args.rehearsal,
    }


def _write(path: Path, result: dict[str, Any]) -> None:
    """A harness never sees half a file, and a repeated concurrency does not replace the first one's result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    repeat = 1
    while path.exists():
        repeat += 1
        path = path.with_name(f"repeat{repeat}_" + path.name[path.name.index("results_") :])
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(result, indent=1) + "\n")
    os.replace(partial, path)
