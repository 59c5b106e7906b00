"""What a type of benchmark must say of itself, and what it is given to make its steps with."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct

from launcher.diagnostics import Diagnostic, Refusal, choose_from
from launcher.engines.base import RoleConfig
from launcher.engines.interface import Endpoint
from launcher.holes import BENCHMARK_NUMBER, RUN_ID, Text, cat
from launcher.measure.limits import Limits, parse_time
from launcher.plan import ROLES
from launcher.plugins import WORKLOADS
from launcher.programs.bench import EMPTIER_FILE
from launcher.recipe.cluster import Site
from launcher.recipe.document import Path
from launcher.recipe.flags import flag_name
from launcher.recipe.schema import Aim, BenchmarkBlock, Recipe
from launcher.recipe.source import Findings, Source
from launcher.secrets import hide, is_secret_name
from launcher.steps import Container, Step, logs_dir, program
from launcher.values import replace

if TYPE_CHECKING:
    from launcher.sizing.system import SessionTraffic

#: The settings of the benchmark's step, which every type that runs one reads.
STEP_KEYS = "env container_image stream_output"
SEARCHING = "sa-bench, sessions and agentx"
BOTH_GIVEN = "benchmark.limits has both tpot and intvty, which are the same limit: intvty is 1 / tpot"


class Target(Struct, frozen=True):
    """The deployment that a benchmark is aimed at, and where its client runs."""

    url: Text
    served_name: str
    roles: Mapping[str, RoleConfig]
    endpoints: Sequence[Endpoint]
    router_node: int
    #: Each source of metrics that has a part in counting the caches' hits, and its URL.
    cache_metrics: Sequence[tuple[str, Text]]
    #: Whether the workers run their own servers with SGLang's API, and whether their answers should make sense.
    has_sglang_api: bool
    has_real_weights: bool
    is_rehearsal: bool
    #: Whether an earlier benchmark may have run on it.
    has_served: bool
    #: Whether a role stores prompts where other jobs do, so that even a new deployment may find them.
    shares_storage: bool
    #: The client's step, without a command and without `written`, the recipe's own variables.
    client: Step
    written: Mapping[str, Text]
    #: The interpreter and the model, as the client names them.
    python: Text
    model: Text
    #: Resolves the references in a value of the recipe.
    resolve: Callable[[str, Path], Text]
    diagnostics: Findings

    @property
    def logs(self) -> Text:
        return logs_dir(self.client.container)

    @property
    def trusts_remote_code(self) -> bool:
        return trusts_remote_code(self.roles)

    def step(self, argv: Iterable[Text], env: Mapping[str, Text] | None = None, **changes: Any) -> Step:
        """Return the benchmark's step. The recipe's variables beat `env`."""
        return replace(self.client, argv=tuple(argv), env={**self.client.env, **(env or {}), **self.written}, **changes)


class Preparation(Struct, frozen=True):
    """What `pdctl fetch` does for a benchmark: it runs one of pdctl's programs where the client will run."""

    name: str
    #: The program and its arguments, and the client's container with all that those name.
    words: tuple[str, ...]
    container: Container | None
    #: The file that says that it has been done.
    record: str


class Workload:
    """One benchmark of a recipe. Its client writes each point to `logs/<folder>/results_concurrency_<n>*.json`."""

    #: What a recipe writes in `benchmark.type`.
    name: ClassVar[str] = ""
    #: A subclass of `BenchmarkBlock` with keys of its own. `settings` is then one of those.
    keys: ClassVar[type[BenchmarkBlock] | None] = None
    #: The keys of `BenchmarkBlock` that it reads beside `STEP_KEYS`, and those of any block that define its traffic.
    reads: str = ""
    traffic_keys: str = ""

    #: Whether its client is one of pdctl's programs. Any other gets the deployment's variables and the power package's,
    #: and afterwards the job judges its results and sees whether it sent any request.
    is_own_client: ClassVar[bool] = False
    #: Whether its client, if it is stopped and started again, measures only the points that it lacks.
    resumes: ClassVar[bool] = False
    #: The keys under `benchmark.auto` that it reads, if it can pick its own concurrencies.
    search_keys: ClassVar[str] = ""
    #: Whether it holds a connection for each stream.
    holds_connections: ClassVar[bool] = False
    #: Whether it may pause an engine, as a trainer does; and whether its success shows that every worker still serves.
    may_pause: ClassVar[bool] = True
    proves_deployment: ClassVar[bool] = False
    #: The name of its client's folder in the cache of `pdctl fetch`, if it has one.
    client_folder: ClassVar[str] = ""
    #: Whether it sends sessions, whose turns should find each other in a cache.
    has_sessions: ClassVar[bool] = False
    #: Whether it measures speed, and whether the power package can be made from its points.
    measures_speed: ClassVar[bool] = True
    has_power_windows: ClassVar[bool] = False

    def __init__(self, recipe: Recipe, source: Source, site: Site) -> None:
        self.recipe, self.source, self.site = recipe, source, site
        self.settings: BenchmarkBlock = recipe.benchmark

    def steps(self, target: Target) -> list[Step]:
        """Return the client's step, after any check of what it needs. Raises Refusal."""
        kind = self.settings.type
        raise self.mistake(f"there is no benchmark type {kind}", choose_from(kind, WORKLOADS.names()), "type")

    @property
    def folder(self) -> str:
        """The folder of `logs/` that gets its results. The report shows it as the workload's name."""
        return ""

    @property
    def lengths(self) -> tuple[int, int]:
        """The tokens of each prompt and each answer, or zeros. The workers are checked against them."""
        return 0, 0

    @property
    def repeats_prompts(self) -> bool:
        """Whether an earlier benchmark may have sent its prompts, so that caches must be emptied first."""
        return True

    @property
    def traffic(self) -> str:
        """What it sends, beside its model and its data. Points are ranked together only if this is the same."""
        words = []
        for key in self.traffic_keys.split():
            value = getattr(self.settings, key)
            pairs = {f"{key}.{k}": value[k] for k in sorted(value)} if isinstance(value, dict) else {key: value}
            words += [f"{name}={own}" for name, own in pairs.items() if not is_secret_name(name)]
        return hide(" ".join("_".join(word.split()) for word in words), self.source.secrets)

    @property
    def empties_caches(self) -> bool:
        """Whether its client asks for the caches to be emptied before each point."""
        return False

    @property
    def planned_levels(self) -> list[int]:
        """The concurrencies of which a job that fails owes a result."""
        return self.levels if self.folder else []

    @property
    def max_failure_rate(self) -> float:
        """The share of a point's requests that may fail."""
        return self.settings.max_failure_rate

    @property
    def least_seconds(self) -> float:
        """How long it must take, however fast the deployment is."""
        return 0

    def preparation(
        self, served_name: str, model: str, container: Container | None, roles: Mapping[str, RoleConfig]
    ) -> Preparation | None:
        """Return what fills its `client_folder` before any GPU is held. `model` is as `container` names it."""
        return None

    def session_traffic(self, container: Container | None, is_quick: bool) -> "SessionTraffic | None":
        """Return the sessions that it sends, if they can be had here. With `is_quick`, no large trace is read."""
        return None

    @property
    def as_sessions(self) -> BenchmarkBlock | None:
        """If it only runs another's client of sessions: the benchmark that sends the same."""
        return None

    def idle_keys(self) -> Iterator[tuple[str, str]]:
        """Yield keys that it can read and that the rest of this recipe makes idle, with the reason."""
        return iter(())

    def check(self, roles: Mapping[str, RoleConfig]) -> Iterable[Diagnostic]:
        """Return what is wrong with the recipe, beside what every benchmark is checked for."""
        return ()

    def preflight(self, roles: Mapping[str, RoleConfig]) -> Iterable[Diagnostic]:
        """Return what is wrong with its files. This is asked only before a launch."""
        return ()

    # For subclasses to call

    @cached_property
    def levels(self) -> list[int]:
        """The concurrencies that the recipe lists. With `auto`, or text that cannot be read, there are none."""
        written = self.settings.concurrencies or []
        if isinstance(written, list):
            return written
        words = re.split(r"\s*[xX,]\s*|\s+", written.strip())
        return list(map(int, words)) if all(w.isdecimal() and len(w) < 10 and int(w) for w in words) else []

    def concurrencies(self) -> list[int]:
        """Return `levels`. Raises Refusal if the recipe's cannot be used."""
        written = self.settings.concurrencies
        if self.settings.is_auto and not self.search_keys:
            kind = self.settings.type
            message = f"benchmark.concurrencies is auto, which only {SEARCHING} can do, and the type is {kind}"
            raise self.mistake(message, "write a list such as [4, 8], or use one of those", "concurrencies")
        if written and not (self.levels or self.settings.is_auto):
            message = f"benchmark.concurrencies is {written!r}, which is not a list of positive whole numbers"
            fix = "write a list such as [4, 8], text such as 4x8, or auto"
            raise self.mistake(message, fix, "concurrencies")
        return self.levels

    def mistake(self, message: str, fix: str, *keys: str) -> Refusal:
        return self.source.refused("benchmark", ("benchmark", *keys), message, fix)

    def require(self, *keys: str) -> None:
        if missing := [key for key in keys if getattr(self.settings, key) in (None, "", [])]:
            message = f"the {self.settings.type} benchmark needs {' and '.join(missing)}"
            raise self.mistake(message, f"add benchmark.{missing[0]}")

    def path(self, target: Target, written: str) -> str:
        """Return a file of the recipe as the client names it."""
        return written if target.client.container else self.site.absolute(written)


class OwnClient(Workload):
    """A benchmark that one of pdctl's programs sends, or has another tool send."""

    is_own_client = resumes = True

    def command(self, target: Target, name: str) -> list[Text]:
        """Return the start of the command of one of `launcher.programs`, aimed at the deployment."""
        if not target.endpoints:
            message = f"the {self.settings.type} benchmark needs workers, but the job has none"
            raise self.mistake(message, "add roles, or use type: custom", "type")
        start = program(name, target.client.container, target.python)
        return [*start, f"--model={target.served_name}", "--url", target.url]

    def measuring_command(self, target: Target, name: str) -> list[Text]:
        """Return the start of the command of a client that writes points."""
        # Harnesses read the GPU counts from the name of a result file.
        prefill, decode, agg = (sum(e.worker.gpu_count for e in target.endpoints if e.worker.role == r) for r in ROLES)
        gpus = f"gpus_{agg}" if agg else f"gpus_{prefill + decode}_ctx_{prefill}_gen_{decode}"
        argv = [*self.command(target, name), f"--name={self.recipe.name}", "--tokenizer", target.model]
        argv += ["--results", cat(target.logs, "/", self.folder), "--suffix", gpus, f"--traffic={self.traffic}"]
        if target.has_served or target.shares_storage:
            argv.append(cat("--salt=", RUN_ID if target.shares_storage else "", BENCHMARK_NUMBER))
        argv += ["--trust-remote-code"] * target.trusts_remote_code
        limits = self.limits(target)
        argv += [f"--limit-{latency}-seconds={most}" for latency, most in limits.seconds.items()]
        argv += [f"--limit-statistic={limits.statistic}"] if limits.seconds or limits.statistic != "median" else []
        return argv + self.judging_options(target, target.logs) + ["--rehearsal"] * target.is_rehearsal

    def sweep_options(self) -> dict[str, Text | None]:
        """Return the client's concurrencies, or how it is to search for them. It has the defaults. Raises Refusal."""
        if not self.settings.is_auto:
            return {"concurrencies": ",".join(map(str, self.concurrencies()))}
        auto = self.settings.auto
        if auto.first and auto.most and auto.first > auto.most:
            message = f"benchmark.auto.first is {auto.first:,}, which is above benchmark.auto.most ({auto.most:,})"
            raise self.mistake(message, "lower first, or raise most", "auto", "first")
        given = {
            key: getattr(auto, key) for key in auto.__struct_fields__ if self.source.has(("benchmark", "auto", key))
        }
        if unread := next((key for key in given if key not in self.search_keys.split()), None):
            message = f"the search of {self.settings.type} has no benchmark.auto.{unread}"
            raise self.mistake(message, f"remove {unread}", "auto", unread)
        numbers = {f"auto-{flag_name(key)}": str(int(value)) for key, value in given.items() if isinstance(value, int)}
        return {"concurrencies": "auto", **numbers}

    def judging_options(self, target: Target, logs: Text) -> list[Text]:
        """Return what a client must know to tell a valid point from an invalid one. It names its folder `logs`."""
        interval = max(role.tokens("stream-interval") for role in target.roles.values())
        argv = [cat(f"--worker={e.worker.name}=", e.url) for e in target.endpoints if e.url]
        argv += [cat(f"--cache-metrics={name}=", page) for name, page in target.cache_metrics]
        argv += [f"--stream-interval={interval}"] if interval > 1 else []
        if self.empties_caches and any(role.caches_prefixes for role in target.roles.values()):
            argv += ["--emptier", cat(logs, "/", EMPTIER_FILE)]
            argv += ["--may-be-warm"] * (self.repeats_prompts and (target.has_served or target.shares_storage))
        return argv + ["--arbitrary-text"] * (not target.has_real_weights) + self.failure_limit

    @property
    def failure_limit(self) -> list[Text]:
        return [f"--max-failure-rate={self.max_failure_rate}"] if self.max_failure_rate else []

    def limits(self, target: Target) -> Limits:
        """Return `benchmark.limits`. Raises Refusal."""
        given, where = self.settings.limits, ("benchmark", "limits")
        if given.tpot is not None and given.intvty is not None:
            raise self.mistake(BOTH_GIVEN, "remove one of the two", "limits", "intvty")
        key, written, example = ("intvty", given.intvty, "50") if given.tpot is None else ("tpot", given.tpot, "20ms")
        if isinstance(written, list):
            message = f"benchmark.limits.{key} is a list, and one job can have only one such limit"
            fix = f"give one value, as in {key}: {example}, or use pdctl tune to find the best topology for each"
            raise self.mistake(message, fix, "limits", key)
        if written and self.lengths[1] == 1:
            message = f"benchmark.limits.{key} has no effect, because an answer of one token (osl: 1) has no TPOT"
            target.diagnostics.warning("no-effect", (*where, key), message, f"remove {key}, or raise benchmark.osl")
            written = None
        elif given.statistic != "median" and not (
            written or given.ttft or given.e2e_intvty or self.settings.auto.aim != Aim()
        ):
            message = "benchmark.limits has a statistic, but no limit to apply it to"
            target.diagnostics.warning("no-effect", (*where, "statistic"), message, "add ttft, tpot or intvty")
        tpot = parse_time(written) if isinstance(written, str) else written and 1 / written
        if given.e2e_intvty and not self.has_sessions:
            message = f"benchmark.limits.e2e_intvty is measured only for sessions, and the type is {self.settings.type}"
            raise self.mistake(message, "limit ttft and intvty in its place", "limits", "e2e_intvty")
        limits = Limits(parse_time(given.ttft or ""), tpot, statistic=given.statistic)
        return limits.with_interactivity(None, given.e2e_intvty)


def trusts_remote_code(roles: Mapping[str, RoleConfig]) -> bool:
    """Whether the workers were told to run the code in the model's repository. Only then may a client."""
    return any(role.on("trust-remote-code") for role in roles.values())


def checked(step: Step) -> list[Step]:
    """Add a step that checks a client's tools and files, so that a missing one fails before the model loads."""
    end, name = step.argv.index("--") if "--" in step.argv else len(step.argv), f"{step.name}-check"
    check = replace(step, argv=(*step.argv[:end], "--check", *step.argv[end:]), kind="check", after=(), timeout=1800)
    return [replace(check, name=name, role="benchmark-check", log=f"{name}.out"), step.waiting_for([name])]


def stem_of(path: str) -> str:
    """Return a file's name without its ending, fit to name a folder."""
    return re.sub(r"[^\w.-]", "_", os.path.splitext(os.path.basename(path.rstrip("/")))[0])


def workload_of(recipe: Recipe, source: Source, site: Site) -> Workload:
    """A type that does not exist is refused only when its steps are asked for."""
    found: type[Workload] = WORKLOADS.find(recipe.benchmark.type) or Workload
    return found(recipe, source, site)
