"""`sa-bench`: requests of fixed lengths, or of a data set, at each concurrency, sent by pdctl's own client."""

import math
from collections.abc import Iterator, Mapping

from msgspec import structs

from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig
from launcher.holes import Text, cat, url
from launcher.measure.limits import parse_time
from launcher.programs.bench import is_built_in
from launcher.recipe.cluster import Site
from launcher.recipe.flags import options
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Source
from launcher.steps import Step
from launcher.workloads.base import OwnClient, Target, checked, stem_of

#: With few prompts for each stream, much of a point is its ramp, and TPOT comes out lower.
_TRAFFIC = (
    "req_rate num_prompts_mult num_warmup_mult use_chat_template custom_tokenizer tokenizer_mode "
    "reuse_http_connections slow_down_sleep_time slow_down_wait_time"
)


class SaBench(OwnClient):
    reads = (
        "isl osl concurrencies req_rate limits random_range_ratio num_prompts_mult num_warmup_mult use_chat_template "
        "seed custom_tokenizer tokenizer_mode dataset_name dataset_path reuse_http_connections client_processes "
        "slow_down_sleep_time slow_down_wait_time auto max_failure_rate"
    )
    search_keys = "first most points fit aim"
    holds_connections = proves_deployment = has_power_windows = True
    may_pause = False

    def __init__(self, recipe: Recipe, source: Source, site: Site) -> None:
        super().__init__(recipe, source, site)
        self.traffic_keys = _TRAFFIC if self.repeats_prompts else f"isl osl random_range_ratio {_TRAFFIC}"

    @property
    def empties_caches(self) -> bool:
        return self.repeats_prompts

    @property
    def repeats_prompts(self) -> bool:
        """Only a data set's. Random prompts are new in each benchmark."""
        return self.settings.dataset_name == "custom"

    @property
    def lengths(self) -> tuple[int, int]:
        return (0, 0) if self.repeats_prompts else (self.settings.isl or 0, self.settings.osl or 0)

    @property
    def folder(self) -> str:
        if self.repeats_prompts:
            return "sa-bench_custom_" + stem_of(self.settings.dataset_path or "")
        return f"sa-bench_isl_{self.settings.isl}_osl_{self.settings.osl}"

    def idle_keys(self) -> Iterator[tuple[str, str]]:
        if self.repeats_prompts:
            yield "isl osl random_range_ratio", "dataset_name is custom and the data set decides the lengths"
        if not self.settings.is_auto:
            yield "auto", "concurrencies is not auto"

    def check(self, roles: Mapping[str, RoleConfig]) -> Iterator[Diagnostic]:
        if (path := self.settings.dataset_path) and not self.repeats_prompts:
            message = f"benchmark.dataset_path ({path}) is not read, because the prompts are random"
            yield self.source.warning("no-effect", ("benchmark", "dataset_path"), message, "add dataset_name: custom")

    def steps(self, target: Target) -> list[Step]:
        benchmark = self.settings
        settings: dict[str, Text | None]
        if self.repeats_prompts:
            self.require("dataset_path", "concurrencies")
            settings = {"dataset": self.path(target, benchmark.dataset_path or "")}
        else:
            self.require("isl", "osl", "concurrencies")
            settings = {"isl": str(benchmark.isl), "osl": str(benchmark.osl)}
            settings["range-ratio"] = str(benchmark.random_range_ratio)
            if benchmark.dataset_path:
                fix = "set benchmark.dataset_name: custom"
                _warn(target, "dataset_path", "is ignored, because the prompts are random", fix)
        settings |= {
            **self.sweep_options(),
            **(self._aim(target) if benchmark.is_auto else {}),
            "request-rate": str(benchmark.req_rate),
            "prompts-mult": str(benchmark.num_prompts_mult),
            "warmup-mult": str(benchmark.num_warmup_mult),
            "seed": str(benchmark.seed),
            "processes": str(benchmark.client_processes) if benchmark.client_processes else None,
            "custom-tokenizer": benchmark.custom_tokenizer,
            "tokenizer-mode": benchmark.tokenizer_mode,
        }
        switches = {"chat-template": benchmark.use_chat_template, "reuse-connections": benchmark.reuse_http_connections}
        argv = [*self.measuring_command(target, "load"), *options(settings), *self._slow_down(target)]
        step = target.step([*argv, *(f"--{name}" for name, on in switches.items() if on)])
        if (mode := benchmark.tokenizer_mode) not in (None, "auto", "hf", "slow", "deepseek_v4"):
            what = f"is {mode!r}, which the client does not know, so it loads the model's own tokenizer"
            fix = "use auto, slow or deepseek_v4, or name a class in benchmark.custom_tokenizer"
            _warn(target, "tokenizer_mode", what, fix)
        can_be_missing = self.repeats_prompts or not is_built_in(benchmark.custom_tokenizer)
        return checked(step) if can_be_missing else [step]

    def _aim(self, target: Target) -> dict[str, str]:
        """Return the latencies that a search looks for in place of the limits."""
        auto, rate = self.settings.auto, self.settings.req_rate
        if rate != math.inf:
            what = f"caps the load at {rate:g} requests a second, so auto may stop before the workers are full"
            _warn(target, "req_rate", what, "remove benchmark.req_rate")
        aim = {f"aim-{name}-seconds": str(parse_time(at)) for name, at in structs.asdict(auto.aim).items() if at}
        if auto.fit and not (aim or self.limits(target).seconds):
            message = "benchmark.auto.fit looks for where a limit is reached, and this benchmark has no limit"
            raise self.mistake(message, "add benchmark.limits, or remove fit", "auto", "fit")
        return aim

    def _slow_down(self, target: Target) -> list[Text]:
        """SGLang's decode workers can be held back while prefill fills their batches."""
        sleep, wait = self.settings.slow_down_sleep_time, self.settings.slow_down_wait_time
        key = "slow_down_wait_time" if sleep is None else "slow_down_sleep_time"
        both = "slow_down_sleep_time and slow_down_wait_time"
        workers = [url(e.worker.leader, e.http) for e in target.endpoints if e.worker.role == "decode" and e.http]
        if sleep is None and wait is None:
            return []
        if not (sleep and wait and sleep > 0 and wait > 0):
            _warn(target, key, "has no effect unless both slow_down times are above 0", f"set {both}, both above 0")
        elif not (target.has_sglang_api and workers):
            _warn(target, key, "has no effect: it needs decode workers behind SGLang's router", f"remove {both}")
        else:
            return ["--slow-down", str(sleep), str(wait), *(cat("--slow-down-worker=", worker) for worker in workers)]
        return []


def _warn(target: Target, key: str, what: str, fix: str) -> None:
    target.diagnostics.warning("benchmark", ("benchmark", key), f"benchmark.{key} {what}", fix)
