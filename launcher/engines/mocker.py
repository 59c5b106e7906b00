"""Dynamo's mocker: a real Dynamo worker with a simulated engine."""

from launcher.engines.base import TP, Engine, RankPin, RoleConfig
from launcher.engines.interface import Endpoint, WorkerBuilder
from launcher.holes import Text, join
from launcher.plan import Signals
from launcher.recipe import schema
from launcher.recipe.flags import flag_name, options

_ALWAYS = (
    "engine_type",
    "speedup_ratio",
    "data_parallel_size",
    "num_gpu_blocks_override",
    "max_num_seqs",
    "max_num_batched_tokens",
)
_WHEN_SET = (
    "decode_speedup_ratio",
    "num_workers",
    "block_size",
    "startup_time",
    "kv_transfer_bandwidth",
    "kv_cache_dtype",
    "preemption_mode",
)
_SWITCHES = ("enable_prefix_caching", "enable_chunked_prefill")
#: The keys of the recipe's `engine` block that become its flags.
KEYS = (*_ALWAYS, *_WHEN_SET, *_SWITCHES)
_DEFAULT = schema.EngineBlock()


def launch(owner: WorkerBuilder) -> Endpoint:
    role, worker = owner.role, owner.worker
    if not role.facts.under_dynamo:
        message = f"the mocker is a Dynamo worker, but frontend.type is {role.facts.recipe.frontend.type}"
        raise role.source.refused("frontend", ("frontend", "type"), message, "set frontend.type: dynamo")
    engine, builder = role.engine_spec, owner.processes(worker.slots[:1])[0]
    instances = min(role.integer("num-workers", default=engine.num_workers), 1024)
    bootstrap: Text | None = None
    if worker.role == "prefill" and "bootstrap-ports" not in role:
        bootstrap = join(",", [builder.bootstrap_port("") or "" for _ in range(instances)])
    settings = [*_ALWAYS, *(key for key in _WHEN_SET if getattr(engine, key) != getattr(_DEFAULT, key))]
    own: dict[str, Text | None] = {"disaggregation-mode": owner.disaggregation_mode, "bootstrap-ports": bootstrap}
    own |= {flag_name(key): str(getattr(engine, key)) for key in settings}
    argv = [owner.python, "-m", "dynamo.mocker", "--model-path", builder.model, "--model-name", owner.served_name]
    argv += options(own, unless=role)
    argv += [f"--no-{flag_name(key)}" for key in _SWITCHES if not getattr(engine, key)]
    argv += builder.role_flags(without=("model-path", "model-name"))
    # Without this, a mocker's own health endpoint answers 503 while it serves.
    process = builder.process(argv, {"DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS": '["generate"]'})
    return Endpoint(worker, (process,), system=builder.system_port, instances=instances)


class MockerConfig(RoleConfig):
    served_name_flag = "model-name"
    rank_factors = (TP,)
    context_flag = ""
    memory_fraction_flag = ""
    kv_transport = ""

    @property
    def caches_prefixes(self) -> bool:
        return self.engine_spec.enable_prefix_caching and not self.on("no-enable-prefix-caching")

    def host_memory(self) -> list[RankPin]:
        return []


ENGINE = Engine(
    name="mocker",
    config=MockerConfig,
    launch=launch,
    fatal_lines=(),
    signals=Signals(),
    is_simulated=True,
    engine_keys=KEYS,
)
