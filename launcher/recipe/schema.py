"""The recipe: srtctl's schema 2, and the few keys that pdctl adds. Schema 1 is translated into this.

Annotations here are not postponed: evaluating them from text would take a tenth of a dry run.
"""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from launcher.durations import DURATION

MAX_NODES = 4096

Count = Annotated[int, Meta(ge=0, le=10**9)]
Positive = Annotated[int, Meta(ge=1, le=10**9)]
Nodes = Annotated[int, Meta(ge=1, le=MAX_NODES)]
GpusPerNode = Annotated[int, Meta(ge=1, le=128)]
PortNumber = Annotated[int, Meta(ge=1, le=65535)]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Name = Annotated[str, Meta(min_length=1, max_length=1024)]
Duration = Annotated[
    str,
    Meta(pattern=r"^(?=.*[1-9])[0-9]{0,9}\.?[0-9]{1,9} ?m?s$", description="a time with its unit (such as 2s or 20ms)"),
]
Period = Annotated[
    str, Meta(pattern=f"^(?:{DURATION})$", description="a length of time (such as 0.5s, 90s, 10m or 1h)")
]
#: A number, or the least and the most of a uniform draw.
Drawn = Annotated[int, Meta(ge=1, le=10**7)] | list[Annotated[int, Meta(ge=1, le=10**7)]]
TokenRate = Annotated[float, Meta(ge=0.001, le=10**9)]
Env = dict[Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", description="a variable name")], str]
Options = dict[Annotated[str, Meta(pattern=r"^-{0,2}[A-Za-z][A-Za-z0-9_-]*$", description="an option name")], str]
#: A mapping with any keys. It is passed to another program, or only the checks read it.
Free = dict[str, Any]


class Block(Struct, frozen=True, forbid_unknown_fields=True):
    """A mapping with fixed keys."""


class ModelBlock(Block, frozen=True):
    path: Name
    container: Name
    precision: str = ""
    stage_dir: str | None = None


class Resources(Block, frozen=True):
    gpu_type: str | None = None
    gpus_per_node: GpusPerNode | None = None
    spread_workers: bool = False
    het_jobs: bool | None = None
    #: Decode goes on where prefill ends, and the job gets only as many nodes as that takes.
    pack_prefill_decode: bool = False
    #: Other jobs may run on its nodes, so its ports are picked from those that are free.
    shared_nodes: bool = False
    #: Nodes that stand by, to take over from one that is lost.
    spare_nodes: Annotated[int, Meta(ge=0, le=MAX_NODES)] = 0


class EngineBlock(Block, frozen=True):
    """`engine: sglang` is short for `engine: {type: sglang}`."""

    type: str = "sglang"
    gpu_type: str | None = None
    # vllm
    connector: str | None = "nixl"
    dp_launch_mode: Literal["per_node", "per_gpu"] = "per_node"
    set_visible_devices: bool = False
    allow_prefill_decode_colocation: bool = False
    allow_prefill_decode_colocation_across_nodes: bool = False
    vllm_serve_binary: str = "vllm"
    failover: Any = None
    # trtllm
    served_model_name: str | None = None
    publish_metrics: bool = True
    publish_events_and_metrics: bool | None = None
    sequential_node_start: Count = 0
    numa_cpu_bind: bool = False
    numa_memory_bind: bool | Literal["local"] | None = None
    # mocker
    engine_type: str = "vllm"
    speedup_ratio: float = 100.0
    decode_speedup_ratio: float = 1.0
    num_gpu_blocks_override: Positive = 16384
    max_num_seqs: Positive = 256
    max_num_batched_tokens: Positive = 8192
    data_parallel_size: Positive = 1
    num_workers: Positive = 1
    enable_prefix_caching: bool = True
    enable_chunked_prefill: bool = True
    block_size: Positive | None = None
    startup_time: float | None = None
    kv_transfer_bandwidth: float | None = None
    kv_cache_dtype: str | None = None
    preemption_mode: str | None = None


class RestartBlock(Block, frozen=True):
    """`restart: always` is short for `restart: {policy: always}`."""

    policy: Literal["never", "on-failure", "always"] = "on-failure"
    max_restarts: Count = 3
    backoff_seconds: Annotated[float, Meta(ge=0, le=10**9)] = 10
    max_backoff_seconds: Seconds = 300


class Role(Block, frozen=True):
    nodes: Nodes | Literal["colocate"] | None = None
    workers: Annotated[int, Meta(ge=0, le=MAX_NODES)] | None = None
    gpus: Annotated[int, Meta(ge=1, le=MAX_NODES)] | None = None
    env: Env = {}
    args: Free = {}
    extra_args: list[str] = []
    kv_events: bool | Free = False
    critical: bool = True
    restart: RestartBlock | None = None
    container: Name | None = None
    srun_options: Options = {}
    engine: EngineBlock | None = None
    sidecar: bool = False
    gpu_indices: list[Any] | None = None
    mooncake_store_config: Free = {}


class FrontendPlacement(Block, frozen=True):
    node: Literal["head", "first_decode", "last_decode", "dedicated"] = "head"


class Frontend(Block, frozen=True):
    type: str = "dynamo"
    args: Free = {}
    env: Env = {}
    container_image: Name | None = None
    placement: FrontendPlacement = FrontendPlacement()
    enable_multiple_frontends: bool = True
    num_additional_frontends: Count = 9
    nginx_container: Name = "nginx:1.27.4"
    nginx_session_affinity: bool = False
    nginx_session_affinity_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$", description="a header name")] = (
        "X-Dynamo-Session-ID"
    )
    nginx_keepalive_timeout: Annotated[str, Meta(pattern=r"^[0-9]+(ms|[smhd])?$", description="a time like 600s")] = (
        "600s"
    )
    nginx_raise_ulimit: bool | None = None
    numa_bind: bool = False
    worker_selection: Any = None
    router_policy_config: Any = None
    ctx_router: Free = {}
    gen_router: Free = {}
    server_config_extra: Free = {}


class DynamoSource(Block, frozen=True):
    pypi: str | None = None
    wheel: str | None = None
    git: str | None = None
    rev: str | None = None
    sha: str | None = None
    patches: list[str] = []


class Dynamo(Block, frozen=True):
    install: bool = True
    request_plane: Literal["tcp", "nats", "http"] = "tcp"
    event_plane: Literal["nats", "zmq"] | None = None
    top_of_tree: bool = False
    source: DynamoSource = field(default_factory=DynamoSource)
    sidecar: bool | None = None
    sidecar_port: PortNumber | None = None
    sidecar_binary: str | None = None
    sidecar_startup_timeout: Seconds | None = None
    sidecar_context_length: Positive | None = None
    sidecar_args: list[str] = []

    @property
    def ref(self) -> str | None:
        """The commit or branch that it is built from, if it is not a release."""
        return self.source.sha or self.source.rev or ("HEAD" if self.top_of_tree else None)


class LimitsBlock(Block, frozen=True):
    """Limits on latency. `intvty` is one user's tokens a second, which is 1 / `tpot`. A list is for `pdctl tune`."""

    ttft: Duration | None = None
    tpot: Duration | list[Duration] | None = None
    intvty: TokenRate | list[TokenRate] | None = None
    #: For sessions: an answer's tokens for each second of the whole request, the wait for the first token included.
    e2e_intvty: TokenRate | None = None
    statistic: Literal["median", "p90", "p99"] = "median"


class Aim(Block, frozen=True):
    """The latencies that a search looks for in place of the limits, as to keep a margin."""

    ttft: Duration | None = None
    tpot: Duration | None = None


class Auto(Block, frozen=True):
    """How `concurrencies: auto` searches."""

    #: The concurrency to start from, the highest to try, and the most points to measure.
    first: Positive | None = None
    most: Positive | None = None
    points: Annotated[int, Meta(ge=2, le=1000)] | None = None
    #: In place of bracketing, spend every point where a line through the results meets the limit.
    fit: bool | None = None
    aim: Aim = Aim()
    #: For sessions: the length of a screen, the most screens, and the most points of full length.
    screen: Period | None = None
    screens: Annotated[int, Meta(ge=0, le=100)] | None = None
    full_points: Annotated[int, Meta(ge=0, le=100)] | None = None


class SessionsBlock(Block, frozen=True):
    """Made-up sessions. All start with the same `shared` tokens and `first` of their own, and each turn adds `turn`."""

    shared: Annotated[int, Meta(ge=0, le=10**7)] = 1024
    first: Drawn = 3072
    turn: Drawn = field(default_factory=lambda: [256, 1024])
    turns: Drawn = field(default_factory=lambda: [4, 12])
    output: Drawn = 128
    #: The mean of an exponential pause before each turn.
    think: Period = "0.5s"


class BenchmarkBlock(Block, frozen=True):
    type: str = "manual"
    placement: FrontendPlacement = FrontendPlacement()
    colocate_with_frontend: bool = True
    stream_output: bool = False
    export_node_metrics: bool = False
    sweep: Any = None
    #: A list, text such as `4x8x16`, or `auto`.
    concurrencies: list[Positive] | str | None = None
    limits: LimitsBlock = LimitsBlock()
    auto: Auto = Auto()
    aiperf_args: Free = {}
    aiperf_package: str | None = None
    aiperf_server_metrics: bool = False
    max_failure_rate: Annotated[float, Meta(ge=0, lt=1)] = 0
    # sa-bench and its relatives
    isl: Positive | None = None
    osl: Positive | None = None
    req_rate: Annotated[float, Meta(gt=0)] = float("inf")
    random_range_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.8
    num_prompts_mult: Positive = 10
    num_warmup_mult: Count = 2
    use_chat_template: bool = True
    custom_tokenizer: str | None = None
    tokenizer_mode: str | None = None
    dataset_name: Literal["random", "custom"] = "random"
    dataset_path: str | None = None
    reuse_http_connections: bool = False
    slow_down_sleep_time: float | None = None
    slow_down_wait_time: float | None = None
    seed: Count = 0
    client_processes: Annotated[int, Meta(ge=1, le=256)] | None = None
    # sessions and agentx
    duration: Period | None = None
    warm_start: bool = True
    sessions: SessionsBlock | None = None
    corpus: Annotated[str, Meta(pattern=r"^\w{1,99}$", description='a corpus, such as "062126"')] | None = None
    # custom
    command: str | None = None
    container_image: Name | None = None
    env: Env = {}
    # replay
    dump: str | None = None
    rollouts: Annotated[int, Meta(ge=1, le=10_000)] = 1
    evaluations: bool = False
    offload: bool = False
    # accuracy
    num_examples: Positive | None = None
    #: An evaluation with a lower score fails the job.
    min_score: Annotated[float, Meta(gt=0, le=1)] | None = None
    num_shots: Count | None = None
    max_tokens: Positive | None = None
    num_threads: Positive | None = None
    repeat: Positive | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    max_context_length: Positive | None = None
    categories: list[str] | str | None = None
    # router and trace replay
    num_requests: Positive | None = None
    concurrency: Positive | None = None
    prefix_ratios: list[float] | str | None = None
    mooncake_workload: Literal["conversation", "mooncake", "synthetic", "toolagent"] = "conversation"
    ttft_threshold_ms: Positive = 2000
    itl_threshold_ms: Positive = 25
    trace_file: str | None = None
    agentperf_client_dir: str | None = None
    agentperf_config: str | None = None

    @property
    def is_auto(self) -> bool:
        """Whether the client picks the concurrencies as it measures."""
        return isinstance(self.concurrencies, str) and self.concurrencies.strip().lower() == "auto"


class ServicePlacement(Block, frozen=True):
    node: Literal["head", "infra", "dedicated", "prefill", "decode", "agg", "workers", "compute", "all"] | None = None
    per: Literal["node", "worker"] = "node"
    pool: str | None = None


class TcpProbe(Block, frozen=True):
    port: PortNumber


class HttpProbe(Block, frozen=True):
    port: PortNumber
    path: str = "/health"
    status: Annotated[int, Meta(ge=100, le=599)] = 200


class LogProbe(Block, frozen=True):
    pattern: str


class FileProbe(Block, frozen=True):
    path: Name


class Readiness(Block, frozen=True):
    port: PortNumber | None = None
    tcp: TcpProbe | None = None
    http: HttpProbe | None = None
    log: LogProbe | None = None
    file: FileProbe | None = None
    timeout_seconds: Seconds = 120
    interval_seconds: Seconds = 2


class Service(Block, frozen=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$", description="letters, digits, - _ and .")]
    type: str = "generic"
    enabled: bool = True
    command: list[str] = []
    args: list[str] = []
    container: Name | None = None
    env: Env = {}
    preamble: str | None = None
    placement: ServicePlacement = ServicePlacement()
    nodes: Nodes | None = None
    count: Annotated[int, Meta(ge=1, le=64)] = 1
    start: Literal["infra", "before_workers", "after_frontend"] | None = None
    readiness: Readiness | None = None
    critical: bool | None = None
    terminal: bool = False
    inherit_discovery_env: bool = True
    external: str | None = None
    options: Free = {}
    metrics: Any = None
    source: Free = {}
    build_command: list[str] | str | None = None
    build_timeout_seconds: Seconds = 1800
    cpus_per_task: Positive | None = None
    cpu_bind: str | None = None
    srun_options: Options = {}


class Slurm(Block, frozen=True):
    account: str | None = None
    partition: str | None = None
    time_limit: str | None = None


class HostSetup(Block, frozen=True):
    commands: list[str] = []
    teardown: list[str] = []
    nodes: Literal["all", "workers"] = "all"
    ignore_failure: bool = False
    timeout_seconds: Seconds = 300


class HealthCheck(Block, frozen=True):
    max_attempts: Positive = 180
    interval_seconds: Seconds = 10
    fatal_log_markers: bool = True
    extra_fatal_log_patterns: list[str] = []
    stall_seconds: Seconds | None = None
    slot_leak_probe: bool = False
    check_answers: bool = True
    prompt: str | None = None
    answer_contains: str | None = None


class ModelIdentity(Block, frozen=True):
    repo: str | None = None
    revision: str | None = None


class ContainerIdentity(Block, frozen=True):
    image: str | None = None


class Identity(Block, frozen=True):
    model: ModelIdentity = ModelIdentity()
    container: ContainerIdentity = ContainerIdentity()
    frameworks: dict[str, str] = {}


class Observability(Block, frozen=True):
    #: `full` is true. `minimal` is false, and also keeps Dynamo's logs to warnings.
    enabled: bool | Literal["minimal", "full"] = False
    enable_otel: bool = False
    otel_endpoint: str | None = None
    scrape_metrics: bool | None = None
    build_dashboard: bool | None = None
    scrape_interval_seconds: Seconds = 1.0
    scrape_output: str = "raw_prometheus.jsonl"
    tachometer: Free = {}
    nsys: Any = None

    @property
    def is_full(self) -> bool:
        return self.enabled in (True, "full")


class Steps(Block, frozen=True):
    start_step: Count | None = None
    stop_step: Count | None = None
    #: `selected` profiles one process: number `worker_rank` of worker `worker_index`.
    capture_scope: Literal["all", "selected"] = "all"
    worker_index: Count = 0
    worker_rank: Count = 0


class Profiling(Block, frozen=True):
    type: Literal["none", "nsys", "nsys-time", "torch"] = "none"
    prefill: Steps | None = None
    decode: Steps | None = None
    aggregated: Steps | None = None
    extra_nsys_args: list[str] = []
    nsys_trace: str = "cuda,nvtx"
    trace_fork_before_exec: bool | None = None
    capture_range_end: str = "stop"
    nsys_library_paths: list[str] = []
    delay_secs: Count | None = None
    duration_secs: Positive | None = None
    benchmark_duration_secs: Positive = 300


class PostEval(Block, frozen=True):
    command: list[str] = []
    passthrough_env: list[str] = []


class OutputBlock(Block, frozen=True):
    log_dir: str | None = None


ShapeName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}$", description="a short name, such as tp4")]


class Tune(Block, frozen=True):
    """What `pdctl tune` may choose from. Each shape is laid over the role of the same name."""

    #: The most GPUs that a deployment may use.
    gpus: Annotated[int, Meta(ge=1, le=MAX_NODES)]
    max_gpu_hours: Annotated[float, Meta(gt=0, le=10**9)] | None = None
    prefill: dict[ShapeName, Role] = {}
    decode: dict[ShapeName, Role] = {}
    agg: dict[ShapeName, Role] = {}
    #: For sessions: settings of the router to choose from, each laid over `frontend`; and whether it may resize caches.
    frontend: dict[ShapeName, Frontend] = {}
    size_caches: bool = True


class Recipe(Block, frozen=True):
    """One topology. `schema` is the version that its file is written in."""

    name: Name
    model: ModelBlock
    schema: Annotated[int, Meta(ge=1, le=2)] = 2
    resources: Resources = Resources()
    engine: EngineBlock = EngineBlock()
    roles: dict[Literal["prefill", "decode", "agg"], Role] = {}
    frontend: Frontend = field(default_factory=Frontend)
    dynamo: Dynamo = field(default_factory=Dynamo)
    benchmark: BenchmarkBlock = field(default_factory=BenchmarkBlock)
    tune: Tune | None = None
    services: list[Service] = []
    slurm: Slurm = Slurm()
    sbatch_directives: Options = {}
    srun_options: Options = {}
    environment: Env = {}
    extra_mount: list[str] = []
    container_mounts: dict[str, str] = {}
    setup_script: str | None = None
    host_setup: HostSetup | None = None
    health_check: HealthCheck | None = None
    identity: Identity = field(default_factory=Identity)
    observability: Observability = field(default_factory=Observability)
    profiling: Profiling = field(default_factory=Profiling)
    post_eval: PostEval = field(default_factory=PostEval)
    output: OutputBlock = OutputBlock()
    telemetry: Free = {}
    reporting: Free = {}
    enable_config_dump: bool = True
    reuse_container: bool = False
    chaos: Any = None
    host_memory_check: Any = None


#: Blocks that may be written as the value of one of their keys.
SHORTHANDS: dict[type, str] = {EngineBlock: "type", RestartBlock: "policy"}


def dynamo_release(recipe: Recipe) -> tuple[int, int] | None:
    """Return the release that the job installs, or that the recipe says its image has."""
    dynamo = recipe.dynamo
    named = (dynamo.source.wheel or dynamo.source.pypi) if dynamo.install else recipe.identity.frameworks.get("dynamo")
    version = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", named or "")
    return (int(version[1]), int(version[2])) if version else None
