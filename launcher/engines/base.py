"""What an engine must provide: an `Engine`, and a `RoleConfig` that says what a role's flags mean to it.

A role's flags are read once, into its RoleConfig. The compiler, the checks and the exports all ask that.
"""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.interface import Endpoint, RoleFacts, WorkerBuilder
from launcher.holes import Text
from launcher.plan import Signals, Worker
from launcher.plugins import ENGINES
from launcher.recipe.document import Path
from launcher.recipe.flags import Flags, Written, flags_in
from launcher.recipe.model_files import Model
from launcher.recipe.schema import EngineBlock
from launcher.sizes import parse_size
from launcher.values import Value

if TYPE_CHECKING:
    from launcher.sizing.capacity import Capacity, UnknownCapacity

#: The usual names of the parallel sizes. An engine that calls them otherwise lists its names in `spellings`.
TP, PP, DP, EP = "tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size", "expert-parallel-size"
#: Finds the port in the value of `kv-events-config`.
KV_EVENTS_PORT = r"tcp://\*:(\d{1,5})\b"
#: What the KV cache goes over between workers. `mooncake` is Mooncake over RDMA; empty is nothing, or not known.
Transport = Literal["mooncake", "nvlink", "tcp", "ucx", ""]


class RankPin(Value):
    """Host memory that each rank of a role holds, and the setting that decides how much."""

    bytes: int
    use: str
    setting: Written
    #: How the setting's value becomes the bytes of one rank, for a message.
    rule: str


class Parallelism(NamedTuple):
    """A worker's parallelism as results are published: it has `replicas * tp * pp * context_parallel` ranks."""

    tp: int
    replicas: int = 1
    ep: int = 1
    context_parallel: int = 1
    has_dp_attention: bool = False


class RoleConfig(Flags, ABC):
    """One role that has workers: its flags, and what they mean to its engine. The workers are all alike."""

    #: The flag that names the model to clients.
    served_name_flag: ClassVar[str] = "served-model-name"
    #: The flag that names the RDMA devices for KV transfer, if the engine has one.
    rdma_devices_flag: ClassVar[str] = ""
    #: Whether the memory fraction has to hold the weights too, and not the KV cache alone.
    fraction_holds_weights: ClassVar[bool] = True
    #: Flags that keep some weights off the GPUs, and flags that change the model's own config.
    offload_flags: ClassVar[tuple[str, ...]] = ()
    model_override_flags: ClassVar[tuple[str, ...]] = ()
    #: Counts, beside the parallel sizes, that must be 1 or more.
    count_flags: ClassVar[tuple[str, ...]] = ()
    #: Flags whose value is a port. Flags that contain one, each with a pattern that finds it. Variables that are one.
    port_flags: ClassVar[tuple[str, ...]] = ("port",)
    address_flags: ClassVar[Mapping[str, str]] = {}
    port_variables: ClassVar[tuple[str, ...]] = ()
    #: The flag that makes a role a client of a Mooncake store, and what to type to turn it on.
    store_flag: ClassVar[str] = ""
    how_to_use_store: ClassVar[str] = "make a role use the store"
    #: For flags that pdctl adds and only some releases have: what to type so that it does not.
    ways_without: ClassVar[Mapping[str, str]] = {}

    def __init__(self, name: str, engine: Engine, facts: RoleFacts) -> None:
        self.name, self.engine, self.facts, self.source = name, engine, facts, facts.source
        #: The role's block in the recipe, and the `engine` block that applies to it.
        self.spec = next(spec for key, spec in facts.recipe.roles.items() if key == name)
        self.engine_spec = self.spec.engine or facts.recipe.engine
        self.workers = tuple(worker for worker in facts.workers if worker.role == name)
        #: The first worker, which stands for all. `gpus` and `nodes` are those of one worker.
        self.worker = self.workers[0]
        self.gpus, self.nodes = self.worker.gpu_count, len(self.worker.slots)
        extra = flags_in(self.spec.extra_args, ("roles", name, "extra_args")) if self.takes_extra_args else ()
        super().__init__(self.spec.args, ("roles", name, "args"), extra)
        #: The flags that pdctl adds to the recipe's, with their values. It is empty until the role has been launched.
        self.added: dict[str, list[Text]] = {}

    def note_added(self, worker: Worker, argv: Iterable[Text]) -> None:
        """Have the checks hold pdctl's own part of a command to the image's release, as they do the recipe's flags."""
        values: list[Text] = []
        for word in argv if worker is self.worker else ():
            if isinstance(word, str) and word.startswith("--"):
                values = self.added[word[2:]] = []
            else:
                values.append(word)

    # What every engine must say. A plain class attribute will do for a property.

    @property
    @abstractmethod
    def rank_factors(self) -> tuple[str, ...]:
        """The flags whose product is a worker's number of ranks."""

    @property
    @abstractmethod
    def context_flag(self) -> str:
        """The flag that limits a request's length."""

    @property
    @abstractmethod
    def memory_fraction_flag(self) -> str:
        """The flag that gives the engine its share of each GPU's memory."""

    @property
    @abstractmethod
    def kv_transport(self) -> Transport:
        """What a prefill or decode worker's KV cache goes over."""

    @abstractmethod
    def host_memory(self) -> Iterable[RankPin]:
        """Return the host memory that each rank pins. `pin` makes one from a setting."""

    # Ranks

    @cached_property
    def tp(self) -> int:
        return self.integer(TP)

    @cached_property
    def pp(self) -> int:
        return self.integer(PP)

    @cached_property
    def ranks(self) -> int:
        return prod(map(self.integer, self.rank_factors))

    @cached_property
    def ranks_are_known(self) -> bool:
        """False if a file that only the engine reads may set them, or if one of the sizes is not a number."""
        unreadable = any(name in self and not self.integer(name, 0) for name in self.rank_factors)
        return not (self.engine.is_simulated or unreadable or self.has_settings_file)

    @property
    def local_ranks(self) -> int:
        """The ranks of one worker on one of its nodes."""
        return max(1, min(self.ranks, self.gpus) // self.nodes)

    @property
    def ranks_on_a_node(self) -> int:
        """The ranks of all of its workers on the first worker's first node."""
        return self.local_ranks * sum(worker.leader == self.worker.leader for worker in self.workers)

    @property
    def attention_dp(self) -> int:
        """The number of groups that attention splits the tensor-parallel ranks into."""
        return 1

    @property
    def attention_ranks(self) -> int:
        """The ranks of one such group."""
        return max(self.tp // self.attention_dp, 1)

    @property
    def expert_ranks(self) -> int:
        """The most ranks that the experts of one pipeline stage can be spread over."""
        return self.tp

    @property
    def splits_heads_evenly(self) -> bool:
        """Whether `attention_ranks` must divide the model's attention heads."""
        return True

    @property
    def shape(self) -> Parallelism:
        return Parallelism(self.tp, replicas=max(self.ranks // (self.tp * self.pp), 1))

    def explain_extra_ranks(self) -> tuple[str, str, str] | None:
        """If a common misreading of the flags gives too many ranks, return the flag, the reason and another fix."""
        return None

    def explain_idle_gpus(self) -> str | None:
        """If a common misreading of the flags gives too few ranks, return the reason."""
        return None

    # Requests

    @property
    def served_name(self) -> str | None:
        name = self.engine_spec.served_model_name or self.get(self.served_name_flag)
        return str(name[0] if isinstance(name, list) else name) if name else None

    @property
    def context_length(self) -> int:
        """The most tokens of a request, or 0 if the recipe leaves that to the model."""
        return self.tokens(self.context_flag)

    def tokens(self, name: str) -> int:
        """Return a count of tokens, or 0. Engines read 8k as 8,000 and 8K as 8,192."""
        short = re.fullmatch(r"([0-9]{1,9})([kK])", str(self.get(name)))
        return int(short[1]) * (1000 if short[2] == "k" else 1024) if short else self.integer(name, 0)

    def context_needed(self, isl: int, osl: int) -> int:
        """Return the context length that the role needs for a request. A prefill worker makes one token."""
        return isl + (1 if self.name == "prefill" else osl)

    @property
    def has_real_answers(self) -> bool:
        """Whether its answers are the model's own. Dummy weights and simulated steps give arbitrary tokens."""
        dummy = str(self.get("load-format")).lower() == "dummy"
        return not (self.engine.is_simulated or dummy)

    @property
    def api_key_variable(self) -> str:
        """The variable that its server reads in place of the flag, if there is one."""
        return ""

    @property
    def takes_revision(self) -> bool:
        """Whether `--revision` holds it to a commit of an `hf:` model."""
        return False

    @property
    def api_key(self) -> Written | None:
        """The key that its own server asks of clients."""
        return self.find("api-key")

    @property
    def caches_prefixes(self) -> bool:
        """Whether it may still hold an earlier benchmark's prompts."""
        return True

    @property
    def cache_count(self) -> int:
        """The prefix caches of one worker: one for each data-parallel rank."""
        return self.attention_dp * self.shape.replicas

    @property
    def signals(self) -> Signals:
        """What its metrics are called."""
        return self.engine.signals

    @property
    def missing_metrics_flag(self) -> str:
        """The flag that would make it export its metrics, if it does not."""
        return ""

    def cache_routes(self, with_storage: bool) -> tuple[str, ...]:
        """Return the paths of its own server that empty its prefix cache, and `with_storage` the tier behind that."""
        return ()

    @property
    def truncates_prompts(self) -> bool:
        return False

    @property
    def speculates(self) -> bool:
        return False

    @property
    def speaks_grpc(self) -> bool:
        """Whether its own server speaks gRPC in place of HTTP."""
        return False

    @property
    def is_deterministic(self) -> bool:
        """Whether it turns off faster kernels to get repeatable results, so that its figures stand apart."""
        return False

    # Memory and traffic

    @property
    def uses_gpus(self) -> bool:
        return not self.engine.is_simulated and self.get("device") != "cpu"

    @property
    def memory_fraction(self) -> float | None:
        return self.number(self.memory_fraction_flag)

    def changes_weights(self, is_quantized: bool) -> str | None:
        """Return a flag with which the GPUs hold other weights than the checkpoint has."""
        flags = (*self.offload_flags, *self.model_override_flags, *["quantization"] * (not is_quantized))
        return next((name for name in flags if name in self), None)

    @cached_property
    def pins(self) -> list[RankPin]:
        return [pin for pin in self.host_memory() if pin.bytes]

    @property
    def unsized_memory(self) -> list[str]:
        """What else it keeps in host memory, whose size the recipe does not give."""
        return []

    def pin(self, setting: Written | None, unit: float, use: str, rule: str) -> Iterator[RankPin]:
        """Yield the memory of a setting that counts in `unit` bytes for each rank, if it is set to a number."""
        if setting:
            try:
                yield RankPin(max(int(float(self._resolved(setting.value)) * unit), 0), use, setting, rule)
            except (ValueError, OverflowError):
                return  # The checks report a value that is not a number.

    def size(self, value: object) -> int:
        """Return the bytes of a size such as `100gb` or `@dram.total-bytes`, or 0."""
        return parse_size(self._resolved(value)) or 0

    def _resolved(self, value: object) -> str:
        text = str(value)
        return str(self.facts.dram.get(text)) if text.startswith("@dram.") else text

    @property
    def mooncakes_transport(self) -> Transport:
        """What Mooncake's transfer engine takes. It tests only whether these variables are set."""
        return "tcp" if "MC_FORCE_TCP" in self.env else "nvlink" if "MC_FORCE_MNNVL" in self.env else "mooncake"

    @property
    def transfer_backend(self) -> str:
        """The library that moves the KV cache, as results name it."""
        return self.kv_transport

    @property
    def kv_offload(self) -> str | None:
        """What keeps the KV cache in host memory, as results name it."""
        return None

    @property
    def uses_kvbm(self) -> bool:
        """Whether it runs Dynamo's KV block manager."""
        connector = self.env.get("DYN_CONNECTOR")
        return bool(connector and connector.value.lower() == "kvbm")

    @property
    def uses_store(self) -> bool:
        """Whether the role is a client of a Mooncake master. KV transfer between workers does not need one."""
        return False

    @property
    def has_storage_tier(self) -> bool:
        """Whether it keeps prompts outside its own process, in a Mooncake store or another backend."""
        return self.uses_store

    @property
    def least_fetch(self) -> int:
        """The fewest tokens that it asks that tier for."""
        return 1

    @property
    def names_own_master(self) -> bool:
        """Whether the recipe tells the role of a Mooncake master that the job need not start."""
        return any(name in self.env for name in ("MOONCAKE_MASTER", "MOONCAKE_CLIENT", "MOONCAKE_CONFIG_PATH"))

    @property
    def maps_store_devices(self) -> bool:
        """Whether MOONCAKE_DEVICE is a JSON mapping that the engine reads, and not a list of names."""
        return False

    @property
    def writes_output_store(self) -> bool:
        """Whether it puts its outputs into the Mooncake store, for a trainer."""
        return False

    # The rest of the role's block

    @property
    def runs_dynamos_worker(self) -> bool:
        """Whether Dynamo's worker parses its flags. Beside a sidecar, the engine's own server does."""
        return self.facts.under_dynamo and not (self.facts.recipe.dynamo.sidecar or self.spec.sidecar)

    @property
    def fits_default_dynamo(self) -> bool:
        """Whether the Dynamo that is installed if the recipe names none takes the command that pdctl gives it."""
        return True

    @property
    def takes_extra_args(self) -> bool:
        return False

    @cached_property
    def has_settings_file(self) -> bool:
        """Whether the engine takes more settings from a place that pdctl does not read."""
        return self.first("config", "disagg-config", "override-engine-args") is not None

    @cached_property
    def may_be_patched(self) -> bool:
        """Whether a setup script, a mount or a variable looks as if it could put other code in the image's place."""
        container = self.facts.container
        code = (self.engine.name, "site-packages", "dist-packages")
        is_mounted = container and any(word in str(mount.target) for mount in container.mounts for word in code)
        return bool(self.facts.recipe.setup_script or is_mounted or (container and "PYTHONPATH" in self.env))

    def setting(self, name: str) -> Written | None:
        """Return what a name in an `Assertion` stands for. An engine may add to the names that start with @."""
        if name[0] != "@":
            return self.env.get(name) if name.isupper() else self.find(name)
        if name == "@dp-attention":
            return Written("DP attention", True, self.block) if self.attention_dp > 1 else None
        return {
            "@role": Written("role", self.name, self.block),
            "@gpu": Written("gpu_type", self.facts.gpu_type, ("resources", "gpu_type")),
            "@frontend": Written("frontend.type", self.facts.recipe.frontend.type, ("frontend", "type")),
        }[name]

    def count_in(self, variable: str) -> int:
        """Return the whole number in one of the role's variables, or 0."""
        found = self.env.get(variable)
        return int(found.value) if found and re.fullmatch(r"[0-9]{1,18}", found.value) else 0

    @cached_property
    def env(self) -> dict[str, Written]:
        """The recipe's variables for this role's workers. `environment` beats the role's own."""
        own = {name: Written(name, value, ("roles", self.name, "env", name)) for name, value in self.spec.env.items()}
        shared = self.facts.recipe.environment
        return own | {name: Written(name, value, ("environment", name)) for name, value in shared.items()}


class Capture(Value):
    """What a worker needs in order to be profiled."""

    env: Mapping[str, Text] = field(default_factory=dict)
    flags: Mapping[str, Text] = field(default_factory=dict)
    #: The body of the request that starts the capture, or None if the engine starts it by itself.
    request: Mapping[str, Any] | None = None


class FlagSource(Value, eq=False):
    """A program's catalogue of flags (see `scripts/flag-catalogues`), and what the catalogue cannot say."""

    #: The distribution's name, the name to use in messages, and the catalogue's file.
    name: str
    title: str
    path: str
    #: A pattern for the repository of the program's own images, whose tag is its version.
    official_image: str = ""
    #: What to use in place of a removed flag, where no release's parser says so.
    replacements: Mapping[str, str] = field(default_factory=dict)
    #: Keys among the flags that pdctl reads itself.
    own_keys: tuple[str, ...] = ()
    #: Whether the word `None` is no value, in a flag of any type.
    reads_none: bool = True
    #: Whether `programs/setup/flag_probe.py` can read its parser.
    can_be_probed: bool = False


class Assertion(Value):
    """Settings that an engine refuses as it starts: all the terms of `when`, with none of those of `unless`.

    Terms are separated by spaces. `a` is on or has a value; `a=x|y` and `a!=x|y` are set, to one of those or to another
    value; `a~x` contains x; `a>1` and `a>b` compare. A name is a flag, a VARIABLE, or one of `RoleConfig.setting`'s.
    The diagnostic points at the first term.
    """

    when: str
    unless: str = ""
    #: A few words of the assertion in the engine's source, by which `scripts/flag-catalogues` finds its releases.
    quote: str = ""
    #: The first and the last of them that it holds for, if others have the same words under another condition.
    since: str = ""
    until: str = ""
    #: For an assertion of a program that has no catalogue: the program, and how sure it is that any release makes it.
    by: str = ""
    severity: Severity = "warning"
    why: str = ""
    fix: str = ""


#: A check. Each is given the engine's own RoleConfig: one role's, or those of prefill and decode.
RoleRule = Callable[[Any], Iterable[Diagnostic]]
PairRule = Callable[[Any, Any], Iterable[Diagnostic]]


#: Settings by their paths in the recipe. Of several ways to write them, the first that the release knows is taken.
Ways = Sequence[Mapping[Path, Any]]


def following(role: RoleConfig, name: str, value: int) -> Ways:
    """Give a flag a value, if the recipe has that flag as a key of its own."""
    found = role.find(name)
    is_own_key = found and str(found.path[-1]) in (found.key, found.key.rpartition(".")[2])
    return [{found.path: value}] if found and is_own_key and value and str(found.value) != str(value) else []


class Engine(Value, eq=False):
    """Everything that pdctl knows of one engine. One that leaves out a required part cannot be made."""

    #: What a recipe writes in `engine`.
    name: str
    config: type[RoleConfig]
    #: Returns one worker's processes.
    launch: Callable[[WorkerBuilder], Endpoint]
    #: Patterns for log lines after which it never serves again, though it may take a minute to exit.
    fatal_lines: tuple[str, ...]
    #: Its metrics and log lines, for the watchdog and the report. They reach the job in its Plan.
    signals: Signals
    #: Patterns for what it logs as it loads, each with the phase that it shows. `{}` is the pattern's group.
    phases: tuple[tuple[str, str], ...] = ()

    #: Whether it only pretends to compute, and so needs no GPU and no weights.
    is_simulated: bool = False
    #: Whether one aggregated worker can take clients' requests with no router. `frontend.type` is then its name.
    serves_alone: bool = False
    #: Whether its own server has SGLang's API, such as /generate and /v1/loads, which trainers use.
    has_sglang_api: bool = False
    #: Whether a worker is one MPI step with a task for each GPU. It can then use a part of its last node.
    is_mpi: bool = False
    #: Whether the cluster file's `use_het_jobs` applies to it.
    follows_het_default: bool = False
    #: The keys that it reads of those that only some engines do: in the `engine` block, and in a role.
    engine_keys: tuple[str, ...] = ()
    role_keys: tuple[str, ...] = ()
    #: A subclass of `EngineBlock` with keys of its own. A role's `engine_spec` is then one of those.
    keys: type[EngineBlock] | None = None

    #: Its own checks, beside those that every engine gets. A sweep point that fails a layout rule is skipped.
    layout_rules: tuple[RoleRule, ...] = ()
    role_rules: tuple[RoleRule, ...] = ()
    model_rules: tuple[Callable[[Any, Model | None], Iterable[Diagnostic]], ...] = ()
    pair_rules: tuple[PairRule, ...] = ()
    assertions: tuple[Assertion, ...] = ()
    #: Host memory that its ranks pin, and that can only be estimated from the model's files.
    estimated_memory: Callable[[Any, Model], Iterable[RankPin]] | None = None
    #: Works out the tokens that a role's pools hold.
    capacity: Callable[[Any, Model | None], Capacity | UnknownCapacity] | None = None
    flag_source: FlagSource | None = None
    #: For `bench --vary`: flags that prefill and decode must share, and from those that vary to those that follow.
    shared_flags: tuple[str, ...] = ()
    followers: tuple[Callable[[Any, Collection[str]], Ways], ...] = ()
    #: Its name for each setting that other engines have too, for when a recipe uses theirs.
    setting_names: Mapping[str, str] = field(default_factory=dict)

    #: The values of `profiling.type` that it supports.
    profilers: tuple[str, ...] = ()
    #: From a role, the profiler, the range of steps and the traces' folder, to what the worker needs.
    capture: Callable[[Any, str, range, Text], Capture] | None = None
    #: By type of evaluation, the settings in which srtctl's defaults differ for this engine.
    evaluation_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: Its name in InferenceX's `framework`, if that is not `name`.
    published_name: str = ""

    def __post_init__(self) -> None:
        if inspect.isabstract(self.config):
            missing = ", ".join(sorted(self.config.__abstractmethods__))
            raise TypeError(f"the RoleConfig of the engine {self.name} does not define {missing}")


def find_engine(name: str) -> Engine | None:
    """Raises Refusal if its package is broken."""
    engine: Engine | None = ENGINES.find(name)
    return engine


def built_in_engines() -> list[Engine]:
    return list(map(ENGINES.find, ENGINES.built_in))
