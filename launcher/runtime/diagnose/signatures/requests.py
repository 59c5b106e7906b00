"""Why requests are turned away, in a server's log or in the answer that a client got."""

from __future__ import annotations

import re

from launcher.runtime.diagnose.records import LogRecord
from launcher.runtime.diagnose.signature import Signature

_TOO_LONG = "prompt_too_long", "a request is longer than the worker takes"
_PARAMETER = re.compile(
    r"""(?i)(?:parameters?(?:\(s\))?|fields?|["']param\\?["']|["']loc\\?["']):? ?[\[(]?(?:\\?["']body\\?["'], ?)?"""
    r"""\\?[`"']([\w.]{1,60})"""
)


def read_refusal(record: LogRecord) -> tuple[str, str] | None:
    if not (named := _PARAMETER.search(record.text)):
        return None
    fix = f"have the client leave out or change {named[1]}, or use a router and an engine that take it"
    return f"the server refuses the requests' parameter {named[1]}", fix


SIGNATURES = (
    Signature(
        *_TOO_LONG,
        "shorten the prompts; or enlarge the KV cache, with a higher mem-fraction-static or max-total-tokens, or more "
        "GPUs for each worker; or raise context-length, if that is the limit in the evidence",
        lasting=(r"Input length \(\d+ tokens\) exceeds the maximum allowed", r"exceeds the maximum number of tokens: "),
        costs_requests=True,
        concerns_workers=True,
    ),
    Signature(
        *_TOO_LONG,
        "shorten the prompts or the answers; or raise context-length (in vLLM max-model-len, in TensorRT-LLM "
        "max_seq_len and max_num_tokens)",
        lasting=(
            r"is longer than the model's context length",
            r"exceeds the model's maximum context length",
            r"model's maximum context length is \d+ tokens",
            r"longer than the maximum model length",
            r"sum of prompt length .*should not exceed max_(?:num_tokens|seq_len)",
        ),
        costs_requests=True,
        concerns_workers=True,
    ),
    Signature(
        "request_refused",
        "the server refuses the requests as invalid",
        "change what the server's answer names, in the benchmark's settings or in the workers' flags",
        (
            r"HTTP 4(?:00|22): ",
            r"Error code: 4(?:00|22) - ",
            r"Bad ?Request.*(?:parameter|field|\bparam\b|validation)",
            r"Unsupported parameter",
            r"Failed to deserialize the JSON body",
        ),
        reading=read_refusal,
        costs_requests=True,
    ),
    Signature(
        "router_no_workers",
        "the router has no worker left that it trusts",
        "read the workers' logs from before this line, since failed or slow requests open the router's circuit "
        "breaker; if the workers were only busy, set disable-circuit-breaker: true in frontend.args, or raise "
        "cb-failure-threshold and lower cb-timeout-duration-secs",
        lasting=(r"all circuits open or unhealthy",),
        consequence=True,
    ),
)
