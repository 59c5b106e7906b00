"""The benchmark against the deployment: lengths that the workers refuse, and keys that its type never reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from launcher.compiler.build import Build
from launcher.compiler.engine_setup import Setup
from launcher.diagnostics import Diagnostic

CONTEXT = {"sglang": "context-length", "vllm": "max-model-len", "trtllm": "max-seq-len"}

_LENGTHS = "isl osl concurrencies req_rate"
_SAMPLING = "num_examples max_tokens num_threads repeat temperature top_p top_k"
_AIPERF = "ttft_threshold_ms itl_threshold_ms aiperf_package aiperf_args"
#: The keys of each type. A key that no row has belongs to every type, and a type with no row is not checked.
READS = {
    name: frozenset(keys.split())
    for name, keys in {
        "manual": "",
        "sa-bench": f"{_LENGTHS} random_range_ratio num_prompts_mult num_warmup_mult custom_tokenizer dataset_name "
        "dataset_path reuse_http_connections slow_down_sleep_time slow_down_wait_time",
        "sglang-bench": f"{_LENGTHS} num_requests",
        # Harnesses read the lengths and concurrencies of a custom benchmark from the recipe.
        "custom": "command isl osl concurrencies concurrency",
        "gsm8k": f"{_SAMPLING} num_shots",
        "gsm8k-bench": f"{_SAMPLING} num_shots",
        "gpqa": _SAMPLING,
        "mmlu": _SAMPLING,
        "longbenchv2": f"{_SAMPLING} max_context_length categories",
        "router": "isl osl num_requests concurrency prefix_ratios concurrencies aiperf_args aiperf_package",
        "mooncake-router": f"{_AIPERF} mooncake_workload trace_file",
        "replay": "dump rollouts evaluations offload concurrency",
        "trace-replay": f"{_AIPERF} trace_file concurrencies",
    }.items()
}
_SPECIFIC = frozenset().union(*READS.values())
_MAX_CONCURRENCY = 100_000


def request_lengths(s: Setup) -> Iterator[Diagnostic]:
    isl, osl = _lengths(s.b)
    name = CONTEXT.get(s.engine, "")
    limit = _tokens(s, name)
    if not isl or not limit or isl + osl <= limit:
        return
    # A prefill worker makes one token, though behind sglang-router it is sent the whole request.
    least = isl if s.engine == "trtllm" else isl + 1
    if s.role == "prefill" and least <= limit and (s.engine != "sglang" or s.b.recipe.frontend.type == "dynamo"):
        return
    message = (
        f"the benchmark's requests reach {isl + osl:,} tokens (isl {isl} + osl {osl}), and the context length of "
        f"{s.role} is {limit:,} ({s.key(name)})"
    )
    say = s.source.warning if s.on("allow-auto-truncate") else s.source.error
    yield say("context-too-short", s.path(name), message, f"raise {s.key(name)} to {isl + osl}, or lower isl or osl")


def token_budgets(s: Setup) -> Iterator[Diagnostic]:
    """A prompt that is not split must fit in one batch, and any request must fit in the KV cache."""
    isl, osl = _lengths(s.b)
    budgets = {"sglang": {"max-total-tokens": isl + (0 if s.role == "prefill" else osl)}}.get(s.engine, {})
    if s.engine == "trtllm" and s.role != "decode" and not s.on("enable-chunked-prefill"):
        budgets = {"max-num-tokens": isl}
    elif s.engine == "vllm" and s.on("no-enable-chunked-prefill"):
        budgets = {"max-num-batched-tokens": _tokens(s, "max-model-len") or isl}
    for name, need in budgets.items():
        if 0 < _tokens(s, name) < need:
            what = "max-model-len" if s.engine == "vllm" and "max-model-len" in s else f"a request (isl {isl})"
            message = f"{s.show(name)} in {s.role} cannot hold {what}, which takes {need:,} tokens at once"
            fix = f"raise {s.key(name)} to {need}" + ("" if s.engine == "sglang" else ", or turn chunked prefill on")
            # With no catalogue of TensorRT-LLM, whether an image splits prompts by default is not known.
            say = s.source.warning if s.engine == "trtllm" else s.source.error
            yield say("context-too-short", s.path(name), message, fix)


def generation_lengths(s: Setup) -> Iterator[Diagnostic]:
    benchmark, name = s.b.recipe.benchmark, CONTEXT.get(s.engine, "")
    if s.role == "prefill" or s.b.mode.serve_only:
        return
    for key in READS.get(benchmark.type, frozenset()) & {"max_tokens", "max_context_length"}:
        wanted = getattr(benchmark, key)
        if wanted and 0 < _tokens(s, name) < wanted + (key == "max_tokens"):
            message = f"benchmark.{key} is {wanted:,}, and the context length of {s.role} is only {s.show(name)}"
            yield s.source.warning(
                "context-too-short", ("benchmark", key), message, f"lower it, or raise {s.key(name)}"
            )


def unread_keys(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    kind, written = b.recipe.benchmark.type, b.source.document.get("benchmark") or {}
    unread = [key for key, value in written.items() if key in _SPECIFIC and value is not None]
    unread = [key for key in unread if key not in READS.get(kind, _SPECIFIC)]
    if not unread:
        return
    readers = [name for name, keys in READS.items() if keys.issuperset(unread)]
    fix = f"set benchmark.type to {readers[0]}, or remove" if readers and kind == "manual" else "remove"
    if kind == "manual":
        state = "is manual" if "type" in written else "is not set"
        message = f"benchmark.type {state}, so no benchmark runs and nothing reads {', '.join(unread)}"
    else:
        message = f"the benchmark type {kind} does not read {', '.join(unread)}"
    # An override that changes the type inherits the keys of the one before.
    say = b.source.note if b.source.variant and not b.source.variant.startswith("sweep:") else b.source.warning
    yield say("no-effect", ("benchmark", unread[0]), message, f"{fix} {'them' if len(unread) > 1 else 'it'}")


def implausible_values(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    benchmark = b.recipe.benchmark
    counts = [int(word) for word in re.findall(r"[0-9]{1,18}", str(benchmark.concurrencies or ""))]
    if counts and max(counts) > _MAX_CONCURRENCY:
        message = f"benchmark.concurrencies has {max(counts):,}, more connections than one client can hold"
        fix = "separate the values with x, as in 1024x2048"
        yield b.source.warning("implausible-value", ("benchmark", "concurrencies"), message, fix)
    for key in ("isl", "osl"):
        if (getattr(benchmark, key) or 0) > 10**7:
            message = f"benchmark.{key} is {getattr(benchmark, key):,} tokens, beyond any model's context"
            yield b.source.warning("implausible-value", ("benchmark", key), message, "give a number of tokens")
    if benchmark.dataset_path and benchmark.type == "sa-bench" and benchmark.dataset_name != "custom":
        message = "benchmark.dataset_path is not read, since the prompts are random"
        yield b.source.warning("no-effect", ("benchmark", "dataset_path"), message, "add dataset_name: custom")


def _lengths(b: Build) -> tuple[int, int]:
    benchmark = b.recipe.benchmark
    if b.mode.serve_only or benchmark.dataset_name == "custom":
        return 0, 0
    if benchmark.type == "router":
        return benchmark.isl or 14000, benchmark.osl or 200
    return (benchmark.isl or 0, benchmark.osl or 0) if benchmark.type in ("sa-bench", "sglang-bench") else (0, 0)


def _tokens(s: Setup, name: str) -> int:
    """Both engines read 8k as 8,000 and 8K as 8,192."""
    short = re.fullmatch(r"([0-9]{1,9})([kK])", str(s.get(name)))
    return int(short[1]) * (1000 if short[2] == "k" else 1024) if short else s.integer(name, 0)
