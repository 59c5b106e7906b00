"""`sa-bench`: requests of fixed lengths, or of a data set, at each concurrency, sent by pdctl's own client."""

from __future__ import annotations

import math

from msgspec.structs import asdict

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.workloads.common import (
    checked,
    client_path,
    concurrencies,
    measuring_command,
    require,
    stem_of,
    task,
)
from launcher.compiler.workloads.limits import limit_options
from launcher.diagnostics import Refusal
from launcher.holes import Text, cat, url
from launcher.programs.bench.tokenizer_names import is_built_in
from launcher.recipe.flags import options
from launcher.steps import Results, Step


def tasks(build: Build, deployment: Deployment) -> list[Step]:
    benchmark = build.recipe.benchmark
    settings: dict[str, Text | None]
    if benchmark.dataset_name == "custom":
        require(build, "dataset_path", "concurrencies")
        settings = {"dataset": client_path(build, benchmark.dataset_path or "")}
        folder = "sa-bench_custom_" + stem_of(benchmark.dataset_path or "")
    else:
        require(build, "isl", "osl", "concurrencies")
        settings = {"isl": str(benchmark.isl), "osl": str(benchmark.osl)}
        settings["range-ratio"] = str(benchmark.random_range_ratio)
        folder = f"sa-bench_isl_{benchmark.isl}_osl_{benchmark.osl}"
        if benchmark.dataset_path:
            _warn(
                build,
                "dataset_path",
                "is ignored, because the prompts are random",
                "set benchmark.dataset_name: custom",
            )
    settings |= {
        **(_auto(build) if benchmark.is_auto else {"concurrencies": ",".join(map(str, concurrencies(build)))}),
        "request-rate": str(benchmark.req_rate),
        "prompts-mult": str(benchmark.num_prompts_mult),
        "warmup-mult": str(benchmark.num_warmup_mult),
        "seed": str(benchmark.seed),
        "processes": str(benchmark.client_processes) if benchmark.client_processes else None,
        "custom-tokenizer": benchmark.custom_tokenizer,
        "tokenizer-mode": benchmark.tokenizer_mode,
    }
    switches = {"chat-template": benchmark.use_chat_template, "reuse-connections": benchmark.reuse_http_connections}
    argv = [*measuring_command(build, deployment, "load", folder), *options(settings), *_slow_down(build, deployment)]
    step = task(
        build,
        deployment,
        [*argv, *(f"--{name}" for name, on in switches.items() if on)],
        reports=True,
        results=Results(folder, tuple(concurrencies(build))),
    )
    if benchmark.tokenizer_mode not in (None, "auto", "hf", "slow", "deepseek_v4"):
        fix = "use auto, slow or deepseek_v4, or name a class in benchmark.custom_tokenizer"
        _warn(
            build,
            "tokenizer_mode",
            f"is {benchmark.tokenizer_mode!r}, which the client does not know, so it loads the model's own tokenizer",
            fix,
        )
    can_be_missing = "dataset" in settings or not is_built_in(benchmark.custom_tokenizer)
    return checked(step) if can_be_missing else [step]


def _auto(build: Build) -> dict[str, str]:
    """Return the options with which the client picks its own concurrencies. It has the defaults."""
    benchmark = build.recipe.benchmark
    first, most = benchmark.auto.first, benchmark.auto.most
    if first and most and first > most:
        message = f"benchmark.auto.first is {first:,}, which is above benchmark.auto.most ({most:,})"
        raise Refusal(
            build.source.error("benchmark", ("benchmark", "auto", "first"), message, "lower first, or raise most")
        )
    if benchmark.req_rate != math.inf:
        what = (
            f"caps the load at {benchmark.req_rate:g} requests a second, so auto may stop before the workers are full"
        )
        _warn(build, "req_rate", what, "remove benchmark.req_rate")
    if benchmark.auto.fit and not limit_options(build):
        message = "benchmark.auto.fit looks for where a limit is reached, and this benchmark has no limit"
        fix = "add benchmark.limits, or remove fit"
        raise Refusal(build.source.error("benchmark", ("benchmark", "auto", "fit"), message, fix))
    given = {f"auto-{name}": str(int(value)) for name, value in asdict(benchmark.auto).items() if value is not None}
    return {"concurrencies": "auto", **given}


def _slow_down(build: Build, deployment: Deployment) -> list[Text]:
    """SGLang's decode workers can be held back while prefill fills their batches."""
    sleep, wait = build.recipe.benchmark.slow_down_sleep_time, build.recipe.benchmark.slow_down_wait_time
    if sleep is None and wait is None:
        return []
    key = "slow_down_wait_time" if sleep is None else "slow_down_sleep_time"
    if not (sleep and wait and sleep > 0 and wait > 0):
        _warn(
            build,
            key,
            "has no effect unless both slow_down times are above 0",
            "set slow_down_sleep_time and slow_down_wait_time, both above 0",
        )
        return []
    targets = [url(e.worker.leader, e.http) for e in deployment.endpoints if e.worker.role == "decode" and e.http]
    if not (build.has_sglang_api and targets):
        _warn(
            build,
            key,
            "has no effect: it needs decode workers behind SGLang's router",
            "remove slow_down_sleep_time and slow_down_wait_time",
        )
        return []
    return ["--slow-down", str(sleep), str(wait), *(cat("--slow-down-worker=", target) for target in targets)]


def _warn(build: Build, key: str, what: str, fix: str) -> None:
    build.diagnostics.warning("benchmark", ("benchmark", key), f"benchmark.{key} {what}", fix)
