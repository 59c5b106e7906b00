"""The benchmark against the deployment: lengths that the workers refuse, and keys that its type never reads."""

from __future__ import annotations

import re
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.base import RoleConfig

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


def request_lengths(role: RoleConfig) -> Iterator[Diagnostic]:
    isl, osl = request_tokens(role.build)
    name, limit = role.context_flag, role.context_length
    if not isl or not limit or role.context_needed(isl, osl) <= limit:
        return
    message = (
        f"the benchmark's requests reach {isl + osl:,} tokens (isl {isl} + osl {osl}), and the context length of "
        f"{role.name} is {limit:,} ({role.key(name)})"
    )
    say = role.source.warning if role.truncates_prompts else role.source.error
    yield say(
        "context-too-short", role.path(name), message, f"raise {role.key(name)} to {isl + osl}, or lower isl or osl"
    )


def must_hold(
    role: RoleConfig, name: str, need: int, what: str, other_fix: str = "", severity: Severity = "error"
) -> Iterator[Diagnostic]:
    """For engines' own rules: the flag `name`, if it is set, must allow the `need` tokens of `what` at once."""
    if 0 < role.tokens(name) < need:
        message = f"{role.show(name)} in {role.name} cannot hold {what}, which takes {need:,} tokens at once"
        fix = f"raise {role.key(name)} to {need}" + (f", or {other_fix}" if other_fix else "")
        yield role.source.say(severity, "context-too-short", role.path(name), message, fix)


def generation_lengths(role: RoleConfig) -> Iterator[Diagnostic]:
    benchmark, name = role.build.recipe.benchmark, role.context_flag
    if role.name == "prefill" or role.build.mode.serve_only:
        return
    for key in READS.get(benchmark.type, frozenset()) & {"max_tokens", "max_context_length"}:
        wanted = getattr(benchmark, key)
        if wanted and 0 < role.context_length < wanted + (key == "max_tokens"):
            message = f"benchmark.{key} is {wanted:,}, and the context length of {role.name} is only {role.show(name)}"
            yield role.source.warning(
                "context-too-short", ("benchmark", key), message, f"lower it, or raise {role.key(name)}"
            )


def unread_keys(build: Build) -> Iterator[Diagnostic]:
    kind, written = build.recipe.benchmark.type, build.source.document.get("benchmark") or {}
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
    say = (
        build.source.note
        if build.source.variant and not build.source.variant.startswith("sweep:")
        else build.source.warning
    )
    yield say("no-effect", ("benchmark", unread[0]), message, f"{fix} {'them' if len(unread) > 1 else 'it'}")


def implausible_values(build: Build) -> Iterator[Diagnostic]:
    benchmark = build.recipe.benchmark
    counts = [int(word) for word in re.findall(r"[0-9]{1,18}", str(benchmark.concurrencies or ""))]
    if counts and max(counts) > _MAX_CONCURRENCY:
        message = f"benchmark.concurrencies has {max(counts):,}, more connections than one client can hold"
        fix = "separate the values with x, as in 1024x2048"
        yield build.source.warning("implausible-value", ("benchmark", "concurrencies"), message, fix)
    for key in ("isl", "osl"):
        if (getattr(benchmark, key) or 0) > 10**7:
            message = f"benchmark.{key} is {getattr(benchmark, key):,} tokens, beyond any model's context"
            yield build.source.warning("implausible-value", ("benchmark", key), message, "give a number of tokens")
    if benchmark.dataset_path and benchmark.type == "sa-bench" and benchmark.dataset_name != "custom":
        message = "benchmark.dataset_path is not read, since the prompts are random"
        yield build.source.warning("no-effect", ("benchmark", "dataset_path"), message, "add dataset_name: custom")


def request_tokens(build: Build) -> tuple[int, int]:
    """Return the benchmark's input and output lengths, or zeros if they are not known."""
    benchmark = build.recipe.benchmark
    if build.mode.serve_only or benchmark.dataset_name == "custom":
        return 0, 0
    if benchmark.type == "router":
        return benchmark.isl or 14000, benchmark.osl or 200
    return (benchmark.isl or 0, benchmark.osl or 0) if benchmark.type in ("sa-bench", "sglang-bench") else (0, 0)
