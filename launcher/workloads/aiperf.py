"""The workloads that aiperf sends: shared prefixes, Mooncake's traces, a trace of one's own, and agents' sessions."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from launcher.holes import Text, cat
from launcher.recipe.flags import Flags, flag_name, options
from launcher.steps import Step
from launcher.workloads.base import OwnClient, Target, checked, stem_of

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
_KEYS = "aiperf_package aiperf_args seed limits max_failure_rate"
_GOODPUT = "ttft_threshold_ms itl_threshold_ms"


class _Aiperf(OwnClient):
    traffic_keys = "aiperf_args"

    @property
    def empties_caches(self) -> bool:
        return not self.settings.agentperf_client_dir

    @property
    def planned_levels(self) -> list[int]:
        return []

    def idle_keys(self) -> Iterator[tuple[str, str]]:
        if self.settings.concurrency and "concurrency" in self.reads.split():
            yield "concurrencies", f"concurrency is also set, to {self.settings.concurrency}"

    def _levels(self, default: int = 1) -> list[int]:
        return [self.settings.concurrency] if self.settings.concurrency else self.concurrencies() or [default]

    def _trace_flags(self) -> dict[str, str]:
        ttft, itl = self.settings.ttft_threshold_ms, self.settings.itl_threshold_ms
        # srtctl's seed, so that the same trace gives the same text.
        flags = {"custom-dataset-type": "mooncake_trace", "random-seed": str(self.settings.seed or 42)}
        return flags | {"goodput": f"time_to_first_token:{ttft} inter_token_latency:{itl}"}

    def _steps(self, target: Target, ours: Sequence[Text], flags: Mapping[str, str]) -> list[Step]:
        """`ours` are the options of pdctl's program, and `flags` aiperf's own."""
        benchmark = self.settings
        written = Flags(benchmark.aiperf_args, ("benchmark", "aiperf_args"))
        if ours_too := written.first(*_OUR_FLAGS):
            message = f"pdctl sets aiperf's --{flag_name(ours_too.key)} for each run, so aiperf_args cannot set it"
            target.diagnostics.error("benchmark", ours_too.path, message, f"remove {ours_too.key} from aiperf_args")
        for key, flag in _FLAG_OF_KEY.items():
            if flag in written and self.source.has(where := ("benchmark", key)):
                message = f"benchmark.{key}: {getattr(benchmark, key)} has no effect, because aiperf_args sets {flag}"
                fix = f"remove benchmark.{key}, or {flag} from aiperf_args"
                target.diagnostics.warning("no-effect", where, message, fix)
        argv = [*self.measuring_command(target, "aiperf"), *ours, *options({"package": benchmark.aiperf_package})]
        # On the host, aiperf is installed only if the recipe names the package.
        argv += ["--install"] if target.client.container or benchmark.aiperf_package else []
        defaults = {"endpoint-type": "chat", "streaming": "", **flags}
        defaults |= {"tokenizer-trust-remote-code": ""} if target.trusts_remote_code else {}
        # aiperf reads the workers' metrics unless the recipe itself sets this key to false.
        if self.source.has(("benchmark", "aiperf_server_metrics")) and not benchmark.aiperf_server_metrics:
            defaults |= {} if "server-metrics" in written else {"no-server-metrics": ""}
        theirs = [word for word in options(defaults, unless=written) if word != ""]
        return checked(target.step([*argv, "--", *theirs, *written.render(target.resolve)]))


class SharedPrefixes(_Aiperf):
    """Measures what routing by cache gains: prompts of one length, with more and more of each being a shared prefix."""

    reads = f"{_KEYS} isl osl num_requests concurrency concurrencies prefix_ratios"
    traffic_keys = "aiperf_args num_requests"

    @property
    def lengths(self) -> tuple[int, int]:
        return self.settings.isl or 14000, self.settings.osl or 200

    @property
    def folder(self) -> str:
        return "router-bench_{}_{}".format(*self.lengths)

    def steps(self, target: Target) -> list[Step]:
        (isl, osl), seed, count = self.lengths, self.settings.seed, str(self.settings.num_requests or 200)
        runs: list[str] = []
        for number, ratio in enumerate(self._ratios()):
            shared = min(int(isl * ratio), isl - 1)
            for level in self._levels(default=20):
                # Each run has a seed of its own, or it would find the last one's prompts in the cache.
                own = {"synthetic-input-tokens-mean": isl - shared, "random-seed": seed + len(runs) + number}
                own |= {"prefix-prompt-length": shared, "num-prefix-prompts": _PREFIXES} if shared else {}
                runs.append(_run(f"_prefix_{ratio:g}", level, own))
        flags = {"synthetic-input-tokens-stddev": "0", "output-tokens-mean": str(osl), "request-count": count}
        return self._steps(target, runs, flags | {"num-dataset-entries": count, "extra-inputs": "ignore_eos:true"})

    def _ratios(self) -> list[float]:
        written = self.settings.prefix_ratios or _PREFIX_RATIOS
        with contextlib.suppress(ValueError):
            ratios = list(map(float, written.replace(",", " ").split() if isinstance(written, str) else written))
            if ratios and all(0 <= ratio <= 1 for ratio in ratios):
                return ratios
        message = f"benchmark.prefix_ratios is {written!r}, which is not a list of numbers from 0 to 1"
        raise self.mistake(message, "write it as prefix_ratios: [0.1, 0.5, 0.9]", "prefix_ratios")


class MooncakeTrace(_Aiperf):
    """One of Mooncake's public traces, with each request sent at the time that the trace gives."""

    reads = f"{_KEYS} {_GOODPUT} mooncake_workload trace_file"

    @property
    def folder(self) -> str:
        return f"mooncake-router_{self.settings.mooncake_workload}"

    def steps(self, target: Target) -> list[Step]:
        name = f"{self.settings.mooncake_workload}_trace.jsonl"
        source = f"{_RELEASE}/{'arxiv-trace' if name.startswith('mooncake') else 'traces'}/{name}"
        trace = [cat(target.logs, "/traces/", name), "--download", source]
        if self.settings.trace_file:
            trace = [self.path(target, self.settings.trace_file)]
        return self._steps(target, [_run("", 0, {}), "--trace", *trace], {**self._trace_flags(), "fixed-schedule": ""})


class TraceReplay(_Aiperf):
    reads = f"{_KEYS} {_GOODPUT} trace_file concurrencies concurrency"
    holds_connections = True

    @property
    def folder(self) -> str:
        trace = self.settings.trace_file
        return self.settings.type + (f"_{stem_of(trace)}" if trace else "")

    def steps(self, target: Target) -> list[Step]:
        self.require("trace_file", "concurrencies")
        return self._replay(target, {})

    def _replay(self, target: Target, more_flags: Mapping[str, str]) -> list[Step]:
        trace = self.settings.trace_file
        runs = [_run("", level, {}) for level in self._levels()]
        flags = {**(self._trace_flags() if trace else {}), "extra-inputs": "ignore_eos:true", **more_flags}
        return self._steps(target, [*runs, *(["--trace", self.path(target, trace)] if trace else [])], flags)


class AgentPerf(TraceReplay):
    """Sessions of many turns: by AgentPerf's own client if the recipe has a checkout of it, and otherwise by aiperf."""

    _BY_AIPERF = f"{_KEYS} {_GOODPUT} trace_file req_rate num_requests"
    reads = f"{_BY_AIPERF} concurrencies concurrency agentperf_client_dir agentperf_config"
    traffic_keys = "aiperf_args req_rate num_requests"

    @property
    def folder(self) -> str:
        return "agentperf" if self.settings.agentperf_client_dir else super().folder

    @property
    def planned_levels(self) -> list[int]:
        return self._levels() if self.settings.agentperf_client_dir else []

    def idle_keys(self) -> Iterator[tuple[str, str]]:
        yield from super().idle_keys()
        if self.settings.agentperf_client_dir:
            yield self._BY_AIPERF, f"AgentPerf's client takes its settings from {self.settings.agentperf_config}"
        elif not self.settings.trace_file:
            yield _GOODPUT, "goodput is measured only for a trace_file"

    def steps(self, target: Target) -> list[Step]:
        benchmark = self.settings
        if not benchmark.concurrency:
            self.require("concurrencies")
        checkout, config = benchmark.agentperf_client_dir, benchmark.agentperf_config
        if checkout and config:
            message = "pdctl does not read the figures of AgentPerf's client, so the report and the gate will have none"
            fix = "read them in the job's logs/agentperf, or set trace_file in place of agentperf_client_dir"
            target.diagnostics.warning("not-implemented", ("benchmark", "agentperf_client_dir"), message, fix)
            argv = self.measuring_command(target, "agentperf")
            argv += ["--checkout", self.path(target, checkout), "--config", self.path(target, config)]
            return checked(target.step([*argv, "--concurrencies", ",".join(map(str, self._levels()))]))
        if checkout or config or not (benchmark.trace_file or Flags(benchmark.aiperf_args, ()).first(*_DATA_FLAGS)):
            message = "the agentperf benchmark has no sessions to send"
            if checkout or config:
                given, absent = ("client_dir", "config") if checkout else ("config", "client_dir")
                message += f": agentperf_{given} is {checkout or config}, and agentperf_{absent} is not set"
            fix = "set agentperf_client_dir and agentperf_config for AgentPerf's client, or trace_file for aiperf"
            raise self.mistake(message, fix)
        rate = benchmark.req_rate if math.isfinite(benchmark.req_rate) else None
        limits = {"request-rate": rate, "request-count": benchmark.num_requests, "random-seed": benchmark.seed}
        return self._replay(target, {flag: str(value) for flag, value in limits.items() if value})


def _run(ending: str, concurrency: int, flags: Mapping[str, Any]) -> str:
    return "--run=" + ",".join([ending, str(concurrency), *(f"--{name}={value}" for name, value in flags.items())])
