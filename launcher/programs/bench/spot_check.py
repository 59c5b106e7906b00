"""A few requests of our own after another tool's point, since such a tool does not say what the answers were."""

from __future__ import annotations

import argparse

from launcher.programs.bench.answers import degenerate, fail_miscounted
from launcher.programs.bench.sender import Request, send
from launcher.programs.bench.stream import encode_completion

_PROMPTS = ("The history of Rome", "def quicksort(items):", "To bake bread, first", "Whales are mammals that")
_TOKENS = 32
_STALL_SECONDS = 60.0


def spot_check(args: argparse.Namespace) -> str | None:
    """Return what is wrong with the deployment's answers, if anything. A request that fails proves nothing."""
    if args.arbitrary_text:
        return None
    requests = [Request(encode_completion(args.url, args.model, prompt, _TOKENS), _TOKENS) for prompt in _PROMPTS]
    replies = send(args.url, requests, len(requests), stall_seconds=_STALL_SECONDS).replies
    answered = [reply for reply in replies if not reply.error]
    fail_miscounted(requests, replies, args.stream_interval)
    miscounted = answered[0].error if answered and all(reply.error for reply in answered) else None
    problem = miscounted or degenerate(requests, replies)
    return problem and f"in a check after the point, {problem}"
