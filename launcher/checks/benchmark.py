"""The benchmark against the deployment: lengths that the workers refuse, and keys that its type never reads."""

from __future__ import annotations

import re
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.compiler.workloads.common import concurrencies
from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.base import RoleConfig
from launcher.recipe.flags import Flags

_LENGTHS = "isl osl concurrencies req_rate limits"
_SAMPLING = "num_examples max_tokens num_threads repeat temperature top_p top_k"
_FAILURES = "max_failure_rate"
_AIPERF = f"aiperf_package aiperf_args seed limits {_FAILURES}"
_GOODPUT = "ttft_threshold_ms itl_threshold_ms"
_AGENTS_BY_AIPERF = f"{_AIPERF} {_GOODPUT} trace_file req_rate num_requests"
#: The settings of the benchmark's step, which every type that runs one has.
_STEP = "env container_image stream_output"
#: The keys that each type reads. A key that is in no row belongs to every type.
READS = {
    "manual": frozenset[str](),
    **{
        name: frozenset(f"{_STEP} {keys}".split())
        for name, keys in {
            "sa-bench": f"{_LENGTHS} random_range_ratio num_prompts_mult num_warmup_mult use_chat_template seed "
            "custom_tokenizer tokenizer_mode dataset_name dataset_path reuse_http_connections client_processes "
            f"slow_down_sleep_time slow_down_wait_time auto {_FAILURES}",
            "sglang-bench": f"{_LENGTHS} num_requests {_FAILURES}",
            # Harnesses and `pdctl export` read the lengths and concurrencies of a custom benchmark from the recipe.
            "custom": f"command isl osl concurrencies concurrency {_FAILURES}",
            "gsm8k": f"{_SAMPLING} num_shots",
            "gsm8k-bench": f"{_SAMPLING} num_shots",
            "gpqa": f"{_SAMPLING} {_FAILURES}",
            "mmlu": f"{_SAMPLING} {_FAILURES}",
            "longbenchv2": f"{_SAMPLING} max_context_length categories",
            "lm-eval": f"{_SAMPLING} num_shots concurrencies",
            "router": f"{_AIPERF} isl osl num_requests concurrency concurrencies prefix_ratios",
            "mooncake-router": f"{_AIPERF} {_GOODPUT} mooncake_workload trace_file",
            "replay": f"dump rollouts evaluations offload concurrency {_FAILURES}",
            "trace-replay": f"{_AIPERF} {_GOODPUT} trace_file concurrencies concurrency",
            "agentperf": f"{_AGENTS_BY_AIPERF} concurrencies concurrency agentperf_client_dir agentperf_config",
        }.items()
    },
}
_SPECIFIC = frozenset().union(*READS.values())
_MAX_CONCURRENCY = 100_000
#: Some requests are always with prefill or in a queue, so a load that is only a little larger may never fill a batch.
_MARGIN = 2
#: The KV cache's size is not known before the model loads. Beyond so many tokens, it may be full before a graph is.
_CACHED_TOKENS = 1_000_000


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
    """Report the flag `name` if it is set below `need`, the number of tokens that `what` takes. Engines call this."""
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
                "context-too-short", ("benchmark", key), message, f"lower benchmark.{key}, or raise {role.key(name)}"
            )


def unread_keys(build: Build) -> Iterator[Diagnostic]:
    """Name each key that the recipe sets and that its benchmark does not read."""
    kind, block = build.recipe.benchmark.type, build.source.document.get("benchmark") or {}
    written = [key for key, value in block.items() if value not in (None, {})]
    # An override inherits the keys of its base, even those that it has no use for.
    is_override = build.source.variant and not build.source.variant.startswith("sweep:")
    say = build.source.note if is_override else build.source.warning
    read = READS.get(kind, _SPECIFIC)
    if build.site.environ.get("EVAL_ONLY", "").lower() == "true":
        read |= set(_STEP.split())
    if unread := [key for key in written if key in _SPECIFIC - read]:
        message, fix = f"the benchmark type {kind} does not read {', '.join(unread)}", _removal(unread)
        if kind == "manual":
            state = "is manual" if "type" in block else "is not set"
            message = f"benchmark.type {state}, so no benchmark runs and nothing reads {', '.join(unread)}"
            if reader := next((name for name, keys in READS.items() if keys.issuperset(unread)), None):
                fix = f"set benchmark.type to {reader}, or {fix}"
        yield say("no-effect", ("benchmark", unread[0]), message, fix)
    for keys, reason in _unread_here(build):
        if unread := [key for key in written if key in keys.split()]:
            message = f"this {kind} benchmark does not read {', '.join(unread)}, because {reason}"
            yield say("no-effect", ("benchmark", unread[0]), message, _removal(unread))
    if "aiperf_server_metrics" in written:
        yield from _server_metrics(build)


def _unread_here(build: Build) -> Iterator[tuple[str, str]]:
    """Yield keys that the benchmark's type can read and that the rest of this recipe makes idle, with the reason."""
    benchmark = build.recipe.benchmark
    kind = benchmark.type
    if kind == "sa-bench" and benchmark.dataset_name == "custom":
        yield "isl osl random_range_ratio", "dataset_name is custom and the data set decides the lengths"
    if kind == "sa-bench" and not benchmark.is_auto:
        yield "auto", "concurrencies is not auto"
    if kind in ("router", "trace-replay", "agentperf") and benchmark.concurrency:
        yield "concurrencies", f"concurrency is also set, to {benchmark.concurrency}"
    if kind == "agentperf" and benchmark.agentperf_client_dir:
        yield _AGENTS_BY_AIPERF, f"AgentPerf's client takes its settings from {benchmark.agentperf_config}"
    elif kind == "agentperf" and not benchmark.trace_file:
        yield _GOODPUT, "goodput is measured only for a trace_file"
    if kind == "replay":
        yield "container_image", "it runs on the host"
    if kind == "lm-eval" and build.recipe.post_eval.command:
        yield f"{_SAMPLING} num_shots", "post_eval.command runs the evaluation"
    elif kind == "lm-eval" and build.site.environ.get("INFMAX_WORKSPACE"):
        yield f"{_SAMPLING} num_shots", "INFMAX_WORKSPACE is set and InferenceX's script runs the evaluation"


def _server_metrics(build: Build) -> Iterator[Diagnostic]:
    """Every benchmark is given the workers' metrics. Only where pdctl runs aiperf can `false` turn that off."""
    benchmark, where = build.recipe.benchmark, ("benchmark", "aiperf_server_metrics")
    runs_aiperf = "aiperf_args" in READS.get(benchmark.type, ()) and not benchmark.agentperf_client_dir
    if benchmark.aiperf_server_metrics:
        message = (
            "benchmark.aiperf_server_metrics: true is not needed, because every benchmark gets the addresses of the "
            "workers' metrics in AIPERF_SERVER_METRICS_URLS"
        )
        yield build.source.note("no-effect", where, message, "remove benchmark.aiperf_server_metrics")
    elif runs_aiperf and "server-metrics" in Flags(benchmark.aiperf_args, ()):
        message = "benchmark.aiperf_server_metrics: false has no effect, because aiperf_args sets server-metrics"
        yield build.source.warning("no-effect", where, message, "remove one of the two")
    elif not runs_aiperf:
        message = (
            "benchmark.aiperf_server_metrics: false has no effect, because pdctl does not run aiperf for this "
            f"{benchmark.type} benchmark"
        )
        fix = "remove it; if your own command runs aiperf, pass it --no-server-metrics"
        yield build.source.warning("no-effect", where, message, fix)


def _removal(keys: list[str]) -> str:
    return f"remove {', '.join(keys)} from benchmark"


def implausible_values(build: Build) -> Iterator[Diagnostic]:
    benchmark = build.recipe.benchmark
    counts = [int(word) for word in re.findall(r"[0-9]{1,18}", str(benchmark.concurrencies or ""))]
    if counts and max(counts) > _MAX_CONCURRENCY:
        message = f"benchmark.concurrencies has {max(counts):,}, which is more connections than one client can hold"
        fix = "separate the values with x, as in 1024x2048"
        yield build.source.warning("implausible-value", ("benchmark", "concurrencies"), message, fix)
    for key in ("first", "most") if benchmark.is_auto else ():
        if (count := getattr(benchmark.auto, key) or 0) > _MAX_CONCURRENCY:
            message = f"benchmark.auto.{key} is {count:,}, which is more connections than one client can hold"
            yield build.source.warning("implausible-value", ("benchmark", "auto", key), message, "lower or remove it")
    for key in ("isl", "osl"):
        if (getattr(benchmark, key) or 0) > 10**7:
            message = f"benchmark.{key} is {getattr(benchmark, key):,} tokens, which is more than any model's context"
            fix = f"write the tokens of one request, as in {key}: 1024"
            yield build.source.warning("implausible-value", ("benchmark", key), message, fix)
    if benchmark.dataset_path and benchmark.type == "sa-bench" and benchmark.dataset_name != "custom":
        message = f"benchmark.dataset_path ({benchmark.dataset_path}) is not read, because the prompts are random"
        yield build.source.warning("no-effect", ("benchmark", "dataset_path"), message, "add dataset_name: custom")


def request_tokens(build: Build) -> tuple[int, int]:
    """Return the benchmark's input and output lengths, or zeros if they are not known."""
    benchmark = build.recipe.benchmark
    if build.mode.serve_only or benchmark.dataset_name == "custom":
        return 0, 0
    if benchmark.type == "router":
        return benchmark.isl or 14000, benchmark.osl or 200
    return (benchmark.isl or 0, benchmark.osl or 0) if benchmark.type in ("sa-bench", "sglang-bench") else (0, 0)


def batch_fits_graph(role: RoleConfig, flag: str, graph: int, groups: int, admits: int) -> Iterator[Diagnostic]:
    """Engines call this. `flag` limits a graph to `graph` requests, and a worker runs `groups` batches side by side.

    Each batch `admits` so many requests, or 0 if the recipe does not say. A larger one runs with no graph, in silence.
    """
    build = role.build
    is_closed_loop = build.recipe.benchmark.req_rate == float("inf")
    if role.name == "prefill" or not (is_closed_loop and 0 < graph * sum(request_tokens(build)) <= _CACHED_TOKENS):
        return
    load = max(concurrencies(build), default=0)
    share = load // (len(role.workers) * groups)
    batch = min(share, admits or share)
    if share >= _MARGIN * graph and batch > graph:
        message = (
            f"at concurrency {load} a batch in {role.name} has up to {batch} requests, but {role.key(flag)} "
            f"gives CUDA graphs for only {graph}, and a larger batch decodes much more slowly"
        )
        fix = f"raise {role.key(flag)} to {batch}, or limit the running requests to what the graphs hold"
        yield role.source.warning("graph-too-small", role.path(flag), message, fix)
