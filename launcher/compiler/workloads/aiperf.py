"""The workloads that aiperf sends: shared prefixes, Mooncake's traces, a trace of one's own, and agents' sessions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.values import resolve
from launcher.compiler.workloads.common import (
    checked,
    client_container,
    client_path,
    concurrencies,
    measuring_command,
    require,
    stem_of,
    task,
)
from launcher.diagnostics import Refusal
from launcher.holes import Text, cat
from launcher.recipe.flags import Flags, flag_name, options
from launcher.steps import Results, Step, logs_dir

_RELEASE = "https://raw.githubusercontent.com/kvcache-ai/Mooncake/main/FAST25-release"
_PREFIX_RATIOS = (0.1, 0.3, 0.5, 0.7, 0.9)
_PREFIXES = 20
#: Flags of aiperf that give it something to send.
_DATA_FLAGS = ("input-file", "public-dataset", "scenario")
#: Flags of aiperf that pdctl sets for each run, and that a recipe must leave alone.
_OUR_FLAGS = ("url", "artifact-dir", "output-artifact-dir", "concurrency", "profile-export-prefix")
#: Keys of `benchmark`, and the flag of aiperf that each becomes.
_FLAG_OF_KEY = {
    "isl": "synthetic-input-tokens-mean",
    "osl": "output-tokens-mean",
    "num_requests": "request-count",
    "req_rate": "request-rate",
    "seed": "random-seed",
    "ttft_threshold_ms": "goodput",
    "itl_threshold_ms": "goodput",
}


def router(build: Build, deployment: Deployment) -> list[Step]:
    """Measure what routing by cache gains: prompts of one length, with more and more of each being a shared prefix."""
    benchmark = build.recipe.benchmark
    isl, osl, count = benchmark.isl or 14000, benchmark.osl or 200, benchmark.num_requests or 200
    runs: list[str] = []
    for number, ratio in enumerate(_prefix_ratios(build)):
        shared = min(int(isl * ratio), isl - 1)
        for level in _levels(build, default=20):
            # Each run has a seed of its own, or it would find the last one's prompts in the cache.
            own = {"synthetic-input-tokens-mean": isl - shared, "random-seed": benchmark.seed + len(runs) + number}
            own |= {"prefix-prompt-length": shared, "num-prefix-prompts": _PREFIXES} if shared else {}
            runs.append(_run(f"_prefix_{ratio:g}", level, own))
    flags = {
        "synthetic-input-tokens-stddev": "0",
        "output-tokens-mean": str(osl),
        "request-count": str(count),
        "num-dataset-entries": str(count),
        "extra-inputs": "ignore_eos:true",
    }
    return _steps(build, deployment, f"router-bench_{isl}_{osl}", runs, flags)


def mooncake_router(build: Build, deployment: Deployment) -> list[Step]:
    """Replay one of Mooncake's public traces, sending each request at the time that the trace gives."""
    benchmark = build.recipe.benchmark
    name, ours = f"{benchmark.mooncake_workload}_trace.jsonl", []
    trace: Text = cat(logs_dir(client_container(build)), "/traces/", name)
    if benchmark.trace_file:
        trace = client_path(build, benchmark.trace_file)
    else:
        ours = ["--download", f"{_RELEASE}/{'arxiv-trace' if name.startswith('mooncake') else 'traces'}/{name}"]
    flags = {**_trace_flags(build), "fixed-schedule": ""}
    folder = f"mooncake-router_{benchmark.mooncake_workload}"
    return _steps(build, deployment, folder, [_run("", 0, {})], flags, ["--trace", trace, *ours])


def trace_replay(build: Build, deployment: Deployment) -> list[Step]:
    require(build, "trace_file", "concurrencies")
    return _replay(build, deployment, "trace-replay", {})


def agentic(build: Build, deployment: Deployment) -> list[Step]:
    """Sessions of many turns: by AgentPerf's own client if the recipe has a checkout of it, and otherwise by aiperf."""
    benchmark = build.recipe.benchmark
    if not benchmark.concurrency:
        require(build, "concurrencies")
    checkout, config = benchmark.agentperf_client_dir, benchmark.agentperf_config
    if checkout and config:
        argv = measuring_command(build, deployment, "agentperf", "agentperf")
        argv += ["--checkout", client_path(build, checkout), "--config", client_path(build, config)]
        return checked(
            task(
                build,
                deployment,
                [*argv, "--concurrencies", ",".join(map(str, _levels(build)))],
                reports=True,
                results=Results("agentperf", tuple(_levels(build))),
            )
        )
    if checkout or config or not (benchmark.trace_file or Flags(benchmark.aiperf_args, ()).first(*_DATA_FLAGS)):
        message = "the agentperf benchmark has no sessions to send"
        if checkout or config:
            given, absent = ("client_dir", "config") if checkout else ("config", "client_dir")
            message += f": agentperf_{given} is {checkout or config}, and agentperf_{absent} is not set"
        fix = "set agentperf_client_dir and agentperf_config for AgentPerf's client, or trace_file for aiperf"
        raise Refusal(build.source.error("benchmark", ("benchmark",), message, fix))
    limits = {
        "request-rate": str(benchmark.req_rate) if math.isfinite(benchmark.req_rate) else None,
        "request-count": benchmark.num_requests,
        "random-seed": benchmark.seed,
    }
    return _replay(build, deployment, "agentperf", {flag: str(value) for flag, value in limits.items() if value})


def _replay(build: Build, deployment: Deployment, kind: str, more_flags: Mapping[str, str]) -> list[Step]:
    trace = build.recipe.benchmark.trace_file
    runs = [_run("", level, {}) for level in _levels(build)]
    flags = {**(_trace_flags(build) if trace else {}), "extra-inputs": "ignore_eos:true", **more_flags}
    if not trace:
        return _steps(build, deployment, kind, runs, flags)
    folder = f"{kind}_" + stem_of(trace)
    return _steps(build, deployment, folder, runs, flags, ["--trace", client_path(build, trace)])


def _trace_flags(build: Build) -> dict[str, str]:
    benchmark = build.recipe.benchmark
    return {
        "custom-dataset-type": "mooncake_trace",
        # srtctl's seed, so that the same trace gives the same text.
        "random-seed": str(benchmark.seed or 42),
        "goodput": f"time_to_first_token:{benchmark.ttft_threshold_ms} "
        f"inter_token_latency:{benchmark.itl_threshold_ms}",
    }


def _levels(build: Build, default: int = 1) -> list[int]:
    benchmark = build.recipe.benchmark
    return [benchmark.concurrency] if benchmark.concurrency else concurrencies(build) or [default]


def _prefix_ratios(build: Build) -> Sequence[float]:
    written = build.recipe.benchmark.prefix_ratios or _PREFIX_RATIOS
    try:
        ratios = [float(word) for word in (written.replace(",", " ").split() if isinstance(written, str) else written)]
    except ValueError:
        ratios = []
    if not ratios or not all(0 <= ratio <= 1 for ratio in ratios):
        message = f"benchmark.prefix_ratios is {written!r}, which is not a list of numbers from 0 to 1"
        fix = "write it as prefix_ratios: [0.1, 0.5, 0.9]"
        raise Refusal(build.source.error("benchmark", ("benchmark", "prefix_ratios"), message, fix))
    return ratios


def _run(ending: str, concurrency: int, flags: Mapping[str, Any]) -> str:
    return "--run=" + ",".join([ending, str(concurrency), *(f"--{name}={value}" for name, value in flags.items())])


def _steps(
    build: Build,
    deployment: Deployment,
    folder: str,
    runs: Sequence[str],
    flags: Mapping[str, str],
    ours: Sequence[Text] = (),
) -> list[Step]:
    benchmark = build.recipe.benchmark
    written = Flags(benchmark.aiperf_args, ("benchmark", "aiperf_args"))
    if ours_too := written.first(*_OUR_FLAGS):
        message = f"pdctl sets aiperf's --{flag_name(ours_too.key)} for each run, so aiperf_args cannot set it"
        build.diagnostics.error("benchmark", ours_too.path, message, f"remove {ours_too.key} from aiperf_args")
    for key, flag in _FLAG_OF_KEY.items():
        if flag in written and build.source.has(where := ("benchmark", key)):
            message = f"benchmark.{key}: {getattr(benchmark, key)} has no effect, because aiperf_args sets {flag}"
            build.diagnostics.warning(
                "no-effect", where, message, f"remove benchmark.{key}, or {flag} from aiperf_args"
            )
    argv = [*measuring_command(build, deployment, "aiperf", folder), *runs, *ours]
    argv += options({"package": benchmark.aiperf_package})
    # On the host, aiperf is installed only if the recipe names the package.
    argv += ["--install"] if client_container(build) or benchmark.aiperf_package else []
    defaults = {"endpoint-type": "chat", "streaming": "", "tokenizer-trust-remote-code": "", **flags}
    # aiperf reads the workers' metrics unless the recipe itself sets this key to false.
    if build.source.has(("benchmark", "aiperf_server_metrics")) and not benchmark.aiperf_server_metrics:
        defaults |= {} if "server-metrics" in written else {"no-server-metrics": ""}
    theirs = [word for word in options(defaults, unless=written) if word != ""]
    theirs += written.render(lambda text, where: resolve(build, text, where, build.layout.client))
    return checked(task(build, deployment, [*argv, "--", *theirs], reports=True, results=Results(folder)))
