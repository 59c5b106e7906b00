"""What the parts of the compiler share while one Plan is being built."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from launcher.compiler.flags import Flags
from launcher.compiler.placement import Layout
from launcher.compiler.ports import Ports
from launcher.diagnostics import Diagnostic
from launcher.plan import OUTPUT_DIR, PYTHON, Container, File, Pinned, Process, Text, Worker, cat
from launcher.recipe.cluster import Site
from launcher.recipe.document import Path
from launcher.recipe.schema import Engine, HealthCheck, Recipe, Role
from launcher.recipe.source import Source

NO_CONTAINER = "none"
TINY_MODEL = "builtin:tiny"
PUBLIC_PORT = 8000
BUNDLE = "runtime.pyz"
BUNDLE_IN_CONTAINER = f"/pdctl/{BUNDLE}"


@dataclass(frozen=True)
class Mode:
    """How a recipe is to be run."""

    local: bool = False
    rehearse: bool = False
    #: Serve until cancelled, whatever the recipe's benchmark.
    serve_only: bool = False


@dataclass(frozen=True)
class Endpoint:
    """A worker as routers and clients see it. Its ports are on its first node."""

    worker: Worker
    processes: tuple[Process, ...]
    http: Text | None = None
    bootstrap: Text | None = None
    #: Dynamo's port for health and metrics.
    system: Text | None = None
    #: How many times it registers with the router.
    instances: int = 1


@dataclass
class Build:
    recipe: Recipe
    source: Source
    site: Site
    mode: Mode
    layout: Layout
    ports: Ports
    said: list[Diagnostic] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    pinned: list[Pinned] = field(default_factory=list)
    #: Variables by which Dynamo's processes find one another, and workers find the Mooncake master.
    discovery_env: dict[str, Text] = field(default_factory=dict)
    store_env: dict[str, Text] = field(default_factory=dict)
    #: Placeholders that one service offers to the others.
    service_values: dict[str, Text] = field(default_factory=dict)
    #: The processes that Dynamo's processes wait for, and those that workers wait for.
    discovery: tuple[str, ...] = ()
    before_workers: tuple[str, ...] = ()
    containers: dict[str, Container] = field(default_factory=dict)
    _counts: Counter[object] = field(default_factory=Counter)
    _flags: dict[str, Flags] = field(default_factory=dict)

    def error(self, code: str, where: Path, message: str, fix: str) -> None:
        self.said.append(self.source.error(code, where, message, fix))

    def next(self, *key: object, step: int = 1) -> int:
        """Return how many times `key` has been asked for before, each time counting as its `step`."""
        self._counts[key] += step
        return self._counts[key] - step

    def role(self, name: str) -> Role:
        return next(role for key, role in self.recipe.roles.items() if key == name)

    def engine(self, role: str) -> Engine:
        return self.role(role).engine or self.recipe.engine

    def flags(self, role: str) -> Flags:
        if role not in self._flags:
            self._flags[role] = Flags(self.role(role).args, ("roles", role, "args"))
        return self._flags[role]

    def pin(self, node: int, number: int, owner: str, use: str, where: Path, count: int = 1) -> str:
        """Claim a port that the recipe chose, at `where`."""
        other = self.ports.pin(node, number, owner, use, count)
        if other and not self.next("clash", where):
            place = "this machine" if self.mode.local else f"node {node}"
            message = f"{owner} and {other.owner} both need port {number} on {place}, set by {self.source.spell(where)}"
            self.error("port-clash", where, message, "leave the port for pdctl to choose, or give each its own")
        return str(number)

    def public_port(self, node: int, owner: str) -> Text:
        if self.ports.floating:
            return self.ports.take(node, PUBLIC_PORT, owner, "public")
        return self.pin(node, PUBLIC_PORT, owner, "public", ("frontend",))

    def alias(self, image: str) -> str:
        return self.site.expand(self.site.cluster.containers.get(image, image))

    @cached_property
    def on_host(self) -> bool:
        """Whether the model's processes run without a container."""
        return self.alias(self.recipe.model.container).lower() == NO_CONTAINER

    @cached_property
    def names_addresses(self) -> bool:
        """Whether programs are told their node's address. An image that works by guessing it is left to."""
        return self.on_host or self.site.cluster.fabric is not None

    @property
    def serves_directly(self) -> bool:
        """Whether the one worker takes clients' requests itself."""
        kind = self.recipe.frontend.type
        return kind in ("sglang", "vllm") or (kind == "trtllm_serve" and bool(self.layout.of("agg")))

    @property
    def listen(self) -> str:
        return "127.0.0.1" if self.mode.local else "0.0.0.0"

    @property
    def python(self) -> Text:
        """The interpreter that has the engine."""
        return PYTHON if self.mode.local else "python3"

    @cached_property
    def model_source(self) -> Text:
        """The model's directory on the host, or `hf:` and its name."""
        written = self.recipe.model.path
        path = self.site.expand(self.site.cluster.model_paths.get(written, written))
        if path == TINY_MODEL:
            return cat(OUTPUT_DIR, "/model")
        return path if path.startswith("hf:") else self.site.absolute(path)

    def model(self, container: Container | None) -> Text:
        """Return the model as a process in `container` names it."""
        if isinstance(self.model_source, str) and self.model_source.startswith("hf:"):
            return self.model_source.removeprefix("hf:")
        return "/model" if container else self.model_source

    @cached_property
    def staged_model(self) -> str | None:
        """Where each worker's node gets its own copy of the model."""
        folder, source = self.recipe.model.stage_dir, self.model_source
        if not folder or not isinstance(source, str) or source.startswith("hf:"):
            return None
        staged = f"{self.site.absolute(folder).rstrip('/')}/{source.rpartition('/')[2]}"
        if f"{staged}/".startswith(f"{source}/") or any(letter in staged for letter in ",:"):
            fix = "name a folder outside the model, on the nodes' own disks, with no comma or colon in its path"
            self.error("bad-value", ("model", "stage_dir"), f"the model cannot be staged as {staged}", fix)
        return staged

    @cached_property
    def served_name(self) -> str:
        for role in ("prefill", "agg", "decode"):
            if self.layout.of(role):
                engine = self.engine(role)
                key = {"mocker": "model-name", "trtllm": ""}.get(engine.type, "served-model-name")
                name = engine.served_model_name or self.flags(role).get(key)
                if name:
                    return str(name[0] if isinstance(name, list) else name)
        path = self.model_source
        return path.removeprefix("hf:").rstrip("/").rpartition("/")[2] if isinstance(path, str) else "tiny"

    @cached_property
    def has_output_store(self) -> bool:
        """Whether the Mooncake store holds engines' outputs for a trainer, not a KV cache."""
        return declares_output_store(self.recipe) or any(
            self.flags(worker.role).get("output-store-backend") == "mooncake" for worker in self.layout.workers
        )

    @property
    def health(self) -> HealthCheck:
        return self.recipe.health_check or self.site.cluster.default_health_check or HealthCheck()

    @property
    def startup_seconds(self) -> float:
        return self.health.max_attempts * self.health.interval_seconds

    @property
    def gpu_type(self) -> str:
        return self.recipe.resources.gpu_type or (self.site.cluster.default_gpu_type or "").lower()


def declares_output_store(recipe: Recipe) -> bool:
    return any(s.type == "mooncake-master" and s.enabled and s.options.get("output_store") for s in recipe.services)


def shares_nodes(recipe: Recipe) -> bool:
    """An output store with no engines is there to sit beside other jobs."""
    return recipe.resources.shared_nodes or (not recipe.roles and declares_output_store(recipe))


def logs_dir(container: Container | None) -> Text:
    """Return the job's `logs/` as a process in `container` names it."""
    return "/logs" if container else cat(OUTPUT_DIR, "/logs")


def client(name: str, container: Container | None = None, python: Text = PYTHON) -> tuple[Text, ...]:
    """Return the start of the command that runs one of `launcher.programs`."""
    return ("python3", BUNDLE_IN_CONTAINER, name) if container else (python, cat(OUTPUT_DIR, f"/{BUNDLE}"), name)
