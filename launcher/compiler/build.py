"""What every step of the compiler is given: the recipe, the site, the layout, and the facts that follow from them.

A Build does not change. Steps return what they make, and later steps are passed it. There are two exceptions:
`ports` gives out port numbers, and `diagnostics` collects errors, warnings and notes.
"""

import math
from collections.abc import Collection, Mapping
from functools import cached_property

from msgspec import Struct

from launcher.compiler.layout import Layout
from launcher.compiler.layout.ports import Key, PortAllocator
from launcher.compiler.setup.containers import file_or_name, mounts_of
from launcher.diagnostics import choose_from
from launcher.engines.base import RoleConfig, find_engine
from launcher.engines.interface import RoleFacts, Traffic
from launcher.hardware import Hardware, hardware_of
from launcher.holes import OUTPUT_DIR, PYTHON, Text, cat
from launcher.plan import Plan
from launcher.plugins import ENGINES
from launcher.recipe.cluster import TINY_MODEL, Site
from launcher.recipe.document import Path
from launcher.recipe.schema import HealthCheck, Recipe, Role
from launcher.recipe.source import Findings, Source
from launcher.sizes import GB, parse_size
from launcher.steps import Container, Mount
from launcher.values import Value
from launcher.workloads.base import Preparation, Workload, workload_of

PUBLIC_PORT = 8000
#: Engines that srtctl has and pdctl does not.
_SRTCTL_ONLY = ("atom", "tilert", "tokenspeed")
#: The part of a node's memory that `@dram.*` hands out. The engines themselves need the rest.
DRAM_SHARE = 0.8


class RunningPlan(Struct, frozen=True):
    #: The job's current Plan. Its nodes stay, and its workers keep their GPUs and ports where they can.
    plan: Plan
    #: Each text that is one of the job's secrets or stands for one, and the job's variable that carries the secret.
    carriers: tuple[tuple[str, str], ...] = ()
    #: Its nodes that are lost, each with its host's name.
    lost: Mapping[int, str] = {}


class Mode(Value):
    """How a recipe is to be run."""

    local: bool = False
    rehearse: bool = False
    #: Serve until cancelled, whatever the recipe's benchmark.
    serve_only: bool = False
    #: Take a window of free ports, as if the recipe had said `shared_nodes`.
    other_ports: bool = False
    #: Keep the usual ports, as holes that the job can fill from a window if another job has them.
    movable_ports: bool = False
    #: After the benchmark or a failure, keep the allocation until it has been idle for this long.
    keep_seconds: float = 0
    #: Whether other benchmarks follow this one, and whether it is itself one that follows.
    is_followed: bool = False
    is_later: bool = False
    #: Only the diagnostics are wanted, so what no check looks at is left out: the survey, and the job's own steps.
    only_checks: bool = False
    #: `pdctl size` predicts the hits itself, so the checks do not.
    is_sizing: bool = False
    #: The running job that the Plan is for.
    earlier: RunningPlan | None = None


class Build(Value, eq=False):
    """All that is known before any process is planned. Every step of the compiler reads it, and none changes it."""

    recipe: Recipe
    source: Source
    site: Site
    mode: Mode
    layout: Layout
    #: Ports that the recipe fixes, and that must therefore not be given to anything else.
    reserved_ports: Collection[Key] = ()

    @cached_property
    def ports(self) -> PortAllocator:
        is_shared = self.mode.other_ports or shares_nodes(self.recipe)
        earlier = self.mode.earlier.plan.ports if self.mode.earlier else ()
        return PortAllocator(self.mode.local, is_shared, self.reserved_ports, earlier, self.mode.movable_ports)

    @cached_property
    def diagnostics(self) -> Findings:
        return Findings(self.source)

    @property
    def preparation(self) -> Preparation | None:
        """What `pdctl fetch` does for the benchmark. A model that only a job has cannot be read beforehand."""
        container = self.container(self.recipe.benchmark.container_image)
        model = self.model(container)
        if self.mode.serve_only or not (self.workload.client_folder and self.roles and isinstance(model, str)):
            return None
        return self.workload.preparation(self.served_name, model, container, self.roles)

    @cached_property
    def roles(self) -> dict[str, RoleConfig]:
        """Each role that has workers, prefill first. Raises Refusal if there is no engine for one."""
        specs = {str(name): spec for name, spec in self.recipe.roles.items()}
        roles = {}
        for name in dict.fromkeys(worker.role for worker in self.layout.workers):
            kind = (specs[name].engine or self.recipe.engine).type
            engine = find_engine(kind)
            if engine is None:
                where = ("roles", name, "engine") if specs[name].engine else ("engine", "type")
                message = f"{'pdctl does not implement the' if kind in _SRTCTL_ONLY else 'there is no'} engine {kind}"
                raise self.source.refused("engine", where, message, choose_from(kind, ENGINES.names()))
            roles[name] = engine.config(name, engine, self._facts_of(specs[name]))
        return roles

    @property
    def reader(self) -> RoleConfig | None:
        """The role that reads the prompts, and so has the prefix caches."""
        return self.roles.get("prefill") or self.roles.get("agg")

    def _facts_of(self, role: Role) -> RoleFacts:
        layout, site, workload = self.layout, self.site, self.workload
        # Sessions pause, and a rate may keep requests apart.
        is_closed = self.recipe.benchmark.req_rate == math.inf and not workload.has_sessions
        load = max(workload.levels, default=0) if is_closed else 0
        return RoleFacts(
            *(self.recipe, self.source, layout.workers, layout.nodes, layout.gpus_per_node, self.gpu_type),
            is_local=self.mode.local,
            image=site.image(role.container or self.recipe.model.container) or "",
            container=self.container(role.container),
            host_memory=self.host_memory_limit,
            dram=self.dram_references,
            mask_variable=site.cluster.visible_devices_env,
            traffic=Traffic() if self.mode.serve_only else Traffic(*workload.lengths, load),
        )

    @cached_property
    def workload(self) -> Workload:
        """The recipe's benchmark, whether or not it is to run."""
        return workload_of(self.recipe, self.source, self.site)

    # Ports and addresses

    def pin(
        self, node: int, number: int, owner: str, use: str, where: Path, count: int = 1, may_move: bool = False
    ) -> Text:
        """Claim a port that the recipe chose, at `where`. One that `may_move` gives way where nodes are shared."""
        if may_move and self.ports.floating:
            return self.ports.take(node, number, owner, use, count)
        if other := self.ports.pin(node, number, owner, use, count, may_move):
            place = "this machine" if self.mode.local else f"node {node}"
            message = f"{owner} and {other.owner} both need port {number} on {place}, set by {self.source.spell(where)}"
            fix = "remove the port from the recipe to let pdctl choose one, or give each process a different port"
            self.diagnostics.once("error", "port-clash", where, message, fix)
        return self.ports.movable(node, number, owner, use, count) if may_move else str(number)

    def public_port(self, node: int, owner: str) -> Text:
        return self.pin(node, PUBLIC_PORT, owner, "public", ("frontend",), may_move=True)

    @cached_property
    def names_addresses(self) -> bool:
        """Whether programs are told their node's address. In a container, only if the cluster file has `fabric`."""
        return self.on_host or self.site.cluster.fabric is not None

    @property
    def listen(self) -> str:
        return "127.0.0.1" if self.mode.local else "0.0.0.0"

    # The frontend

    @property
    def under_dynamo(self) -> bool:
        return self.recipe.frontend.type == "dynamo"

    @cached_property
    def serves_directly(self) -> bool:
        """Whether the one worker takes clients' requests itself."""
        kind = self.recipe.frontend.type
        named_after_engine = any(role.engine.name == kind for role in self.roles.values())
        return named_after_engine or (kind == "trtllm_serve" and "agg" in self.roles)

    @property
    def has_sglang_api(self) -> bool:
        """Whether the workers run their own servers, and those have SGLang's API."""
        engines = [role.engine for role in self.roles.values()]
        return bool(engines) and not self.under_dynamo and all(engine.has_sglang_api for engine in engines)

    # Containers and the model

    @cached_property
    def on_host(self) -> bool:
        """Whether the model's processes run without a container."""
        return self.site.image(self.recipe.model.container) is None

    def container(self, name: str | None = None) -> Container | None:
        """Return the container of an image or alias, by default the model's. None runs on the host."""
        image = self.site.image(name or self.recipe.model.container)
        if image is None or self.mode.local or self.mode.rehearse:
            return None
        return Container(file_or_name(image, self.recipe, self.site), self._mounts)

    @cached_property
    def _mounts(self) -> tuple[Mount, ...]:
        return mounts_of(self.recipe, self.site, self.layout, self.model_source, self.diagnostics)

    @property
    def python(self) -> Text:
        """The interpreter that has the engine."""
        return PYTHON if self.mode.local else "python3"

    @cached_property
    def model_source(self) -> Text:
        """The model's directory on the host, or `hf:` and its name."""
        model = self.site.model(self.recipe.model.path)
        return cat(OUTPUT_DIR, "/model") if model == TINY_MODEL else model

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
        return f"{self.site.absolute(folder).rstrip('/')}/{source.rpartition('/')[2]}"

    @cached_property
    def served_name(self) -> str:
        if name := next(filter(None, (role.served_name for role in self.roles.values())), None):
            return name
        path = self.model_source
        return path.removeprefix("hf:").rstrip("/").rpartition("/")[2] if isinstance(path, str) else "tiny"

    @property
    def has_real_weights(self) -> bool:
        """Whether the deployment's answers can be expected to make sense."""
        are_real = all(role.has_real_answers for role in self.roles.values())
        return are_real and self.health.check_answers and not self.mode.rehearse

    @cached_property
    def has_output_store(self) -> bool:
        """Whether the Mooncake store holds engines' outputs for a trainer, not a KV cache."""
        return declares_output_store(self.recipe) or any(role.writes_output_store for role in self.roles.values())

    # Limits

    @property
    def health(self) -> HealthCheck:
        return self.recipe.health_check or self.site.cluster.default_health_check or HealthCheck()

    @property
    def startup_seconds(self) -> float:
        return self.health.max_attempts * self.health.interval_seconds

    @property
    def gpu_type(self) -> str:
        return self.recipe.resources.gpu_type or (self.site.cluster.default_gpu_type or "").lower()

    @cached_property
    def hardware(self) -> Hardware:
        return hardware_of(self.gpu_type)

    @cached_property
    def host_memory_limit(self) -> int | None:
        stated = self.site.cluster.host_memory
        return parse_size(stated) if stated else self.hardware.host_memory

    @cached_property
    def dram_references(self) -> dict[str, int | None]:
        """What one prefill worker may pin on one node. A harness can state it in TOTAL_CPU_DRAM_GB."""
        layout, stated = self.layout, self.site.environ.get("TOTAL_CPU_DRAM_GB", "")
        gpus = len(layout.workers[0].slots[0].gpus) if layout.workers else layout.gpus_per_node
        limit = self.host_memory_limit or 0
        total = int(stated) if stated.isdecimal() else int(limit * DRAM_SHARE * gpus / layout.gpus_per_node / GB)
        sizes = {"total-gb": total, "total-bytes": total * GB}
        sizes |= {"per-gpu-gb": total // gpus, "per-gpu-bytes": total * GB // gpus}
        return {f"@dram.{name}": size or None for name, size in sizes.items()}


def declares_output_store(recipe: Recipe) -> bool:
    return any(s.type == "mooncake-master" and s.enabled and s.options.get("output_store") for s in recipe.services)


def shares_nodes(recipe: Recipe) -> bool:
    """Whether other jobs may run on the nodes. An output store with no engines always lets them."""
    return recipe.resources.shared_nodes or (not recipe.roles and declares_output_store(recipe))
