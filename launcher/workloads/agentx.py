"""`agentx`: InferenceX's benchmark of coding agents, by its official client, for points that are to be published."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping

from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig
from launcher.holes import Text
from launcher.measure.agentic import AGENTX_FAILURE_RATE, corpus_in
from launcher.measure.sessions.traces import Trace
from launcher.recipe.document import Path
from launcher.recipe.flags import Flags, flag_name, options
from launcher.recipe.model_files import users_hub
from launcher.steps import Container, Mount, Step
from launcher.values import replace
from launcher.workloads.base import Preparation, Target, checked, stem_of, trusts_remote_code
from launcher.workloads.sessions import SESSION_HEADERS, OfSessions, stamps_of

#: The corpora that InferenceX publishes on, and the most tokens of a request in each.
CORPORA = {"062126": 990_016, "062126_256k": 256_000}
LOADER_PREFIX = "semianalysis_cc_traces_weka_"
_SHORTEST_SECONDS = 900
#: Where a container sees the folder that `fetch` fills, and the trace.
_HOME, _TRACE = "/pdctl-agentx", "/pdctl-trace"
#: Flags of the client that pdctl sets, each with the key of the recipe that gives it, if one does.
_OUR_FLAGS = dict.fromkeys(
    ("url", "artifact-dir", "output-artifact-dir", "profile-export-prefix", "model", "tokenizer"), ""
)
_OUR_FLAGS |= {"concurrency": "concurrencies", "benchmark-duration": "duration", "random-seed": "seed"}
_OUR_FLAGS |= {"public-dataset": "corpus", "input-file": "trace_file", "failed-request-threshold": "max_failure_rate"}


class AgentX(OfSessions):
    reads = "concurrencies auto duration corpus trace_file limits seed aiperf_args aiperf_package max_failure_rate"
    traffic_keys = "aiperf_args"
    holds_connections, default_duration, client_folder = True, "1h", "agentx"

    @property
    def corpus(self) -> str:
        return (self.settings.corpus or "").removeprefix(LOADER_PREFIX)

    @property
    def folder(self) -> str:
        return f"agentx_{self.corpus or stem_of(self.settings.trace_file or '')}"

    @property
    def traffic(self) -> str:
        return f"duration={self.seconds:g}s {super().traffic}".strip()

    @property
    def max_failure_rate(self) -> float:
        is_written = self.source.has(("benchmark", "max_failure_rate"))
        return self.settings.max_failure_rate if is_written else AGENTX_FAILURE_RATE

    def check(self, roles: Mapping[str, RoleConfig]) -> Iterator[Diagnostic]:
        yield from super().check(roles)
        if longest := CORPORA.get(self.corpus):
            other_fix = "use a shorter corpus" if longest > min(CORPORA.values()) else "expect the longest to fail"
            yield from self.check_lengths(longest - 1, 1, roles, "the corpus has requests of up to", other_fix)
        elif self.corpus:
            message = f"the corpus {self.corpus} is not one that InferenceX is known to publish on"
            yield self.source.warning("benchmark", ("benchmark", "corpus"), message, f"use {' or '.join(CORPORA)}")
        if self._is_unofficial:
            key = "trace_file" if self.settings.trace_file else "duration"
            message = "AgentX's client will mark these points not_for_submission, since "
            message += "the trace is your own" if self.settings.trace_file else "they last under 15 minutes"
            fix = "to publish them, use a corpus and at least 15m; otherwise type: sessions starts sooner"
            yield self.source.note("benchmark", ("benchmark", key), message, fix)

    def recorded_sessions(self, container: Container | None) -> str:
        """A corpus is in the cache of `pdctl fetch`, or in the user's own."""
        if not self.corpus:
            return super().recorded_sessions(container)
        hubs = os.path.join(self._home, "huggingface", "hub"), users_hub(self.site)
        return next(filter(None, (corpus_in(hub, self.data_set) for hub in hubs)), "")

    @property
    def data_set(self) -> str:
        """The corpus's name on Hugging Face."""
        return "semianalysisai/cc-traces-weka-" + self.corpus.replace("_", "-")

    def check_trace(self, trace: Trace, roles: Mapping[str, RoleConfig]) -> Iterator[Diagnostic]:
        yield from super().check_trace(trace, roles)
        has_a_file_each = len(trace.files) >= len(trace.sessions) and all(f.endswith(".json") for f in trace.files)
        if not (trace.is_weka and has_a_file_each):
            message = "AgentX's client reads only Weka's format, with each session in a .json file of its own"
            fix = "split the trace into such a folder, or use type: sessions"
            yield self.source.error("bad-trace", ("benchmark", "trace_file"), message, fix)

    def steps(self, target: Target) -> list[Step]:
        self.require_points()
        if bool(self.corpus) == bool(self.settings.trace_file):
            message = f"the agentx benchmark needs corpus or trace_file, and has {'both' if self.corpus else 'neither'}"
            raise self.mistake(message, 'write corpus: "062126", or "062126_256k" for a model with a shorter context')
        written = Flags(self.settings.aiperf_args, ("benchmark", "aiperf_args"))
        if taken := written.first(*_OUR_FLAGS):
            key, message = _OUR_FLAGS[flag_name(taken.key)], f"pdctl sets the client's --{flag_name(taken.key)} itself"
            fix = f"remove {taken.key} from aiperf_args" + (f", and set benchmark.{key}" if key else "")
            target.diagnostics.error("benchmark", taken.path, message, fix)
        container = target.client.container
        argv = [*self.measuring_command(target, "agentx"), *options(self.sweep_options())]
        argv.append(f"--seconds={self.seconds:g}")
        if self.settings.is_auto:
            argv += [
                "--chat-template",
                *self.player_options(target),
                *[f"--data-set={self.data_set}"] * bool(self.corpus),
            ]
        argv += self._client_words(container, target.resolve)
        if self.source.has(("benchmark", "aiperf_server_metrics")) and not self.settings.aiperf_server_metrics:
            argv += [] if "server-metrics" in written else ["--no-server-metrics"]
        # Each variable makes the client send that header, with the id of the agent that asks.
        env = {f"AIPERF_HTTP_{name.upper().replace('-', '_')}_FROM_CORRELATION_ID": "true" for name in SESSION_HEADERS}
        check, run = checked(target.step(argv, env, container=self._with_mounts(container)))
        return [replace(check, timeout=7200), run]

    def preparation(
        self, served_name: str, model: str, container: Container | None, roles: Mapping[str, RoleConfig]
    ) -> Preparation:
        words = ["agentx_prepare", f"--model={served_name}", "--tokenizer", model]
        words += ["--trust-remote-code"] * trusts_remote_code(roles)
        words += map(str, self._client_words(container, lambda text, where: text))
        trace = sorted(stamps_of(self.trace_on_host(container))) if self.settings.trace_file else ()
        image = self.settings.container_image or self.recipe.model.container
        known = (words, trace, self.site.model(self.recipe.model.path), image, self.settings.env)
        record = os.path.join(self._home, "prepared", hashlib.sha256(repr(known).encode()).hexdigest()[:32])
        name = f"AgentX's client with {self.corpus or self.settings.trace_file}"
        return Preparation(name, tuple(words), self._with_mounts(container), record)

    @property
    def _is_unofficial(self) -> bool:
        return bool(self.settings.trace_file) or self.seconds < _SHORTEST_SECONDS

    @property
    def _home(self) -> str:
        return self.site.fetched.client_folder(self.client_folder)

    def _with_mounts(self, container: Container | None) -> Container | None:
        if not container:
            return None
        mounts = [Mount(self._home, _HOME)]
        if self.settings.trace_file:
            mounts.append(Mount(self.trace_on_host(container), self._trace(container), "ro"))
        return replace(container, mounts=(*container.mounts, *mounts))

    def _trace(self, container: Container | None) -> str:
        path = self.trace_on_host(container)
        return f"{_TRACE}/{os.path.basename(path)}" if container else path

    def _client_words(self, container: Container | None, resolve: Callable[[str, Path], Text]) -> list[Text]:
        """Return what decides the client's text: the last options of pdctl's program, and then the client's own."""
        settings = self.settings
        home = _HOME if container else self._home
        ours = {
            "home": home,
            "package": settings.aiperf_package,
            "trace": settings.trace_file and self._trace(container),
        }
        theirs = {
            "public-dataset": LOADER_PREFIX + self.corpus if self.corpus else None,
            "random-seed": str(settings.seed) if self.source.has(("benchmark", "seed")) else None,
        }
        written = Flags(settings.aiperf_args, ("benchmark", "aiperf_args"))
        return [*options(ours), "--", *options(theirs), *written.render(resolve)]
