"""The recipe: srtctl's schema 2, and the few keys that pdctl adds. Schema 1 is translated into this.

The `#:` comment above each key is its meaning for users: `pdctl schema` and `make reference` read it from this file.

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
    #: A folder, which containers see as `/model`; an alias from the cluster file's `model_paths`; `hf:org/name`; or
    #: `builtin:tiny`, a tokenizer that pdctl writes for the mocker.
    path: Name
    #: The image: a file (a path, or a name that ends in `.sqsh`, `.sqfs` or `.squashfs`), a registry's name, or an
    #: alias from the cluster file's `containers`. `none` runs on the host, with the `python3` on `PATH`.
    container: Name
    #: A label such as `fp8`, for the checks and for InferenceX's files. The engine is not told.
    precision: str = ""
    #: A folder on the nodes' own disks. The model is first copied there on each worker's node, and that copy becomes
    #: `/model`. Unchanged files are not copied again.
    stage_dir: str | None = None


class Resources(Block, frozen=True):
    #: Such as `gb200`, `gb300`, `b200`, `b300`, `h200` or `h100`. The checks of memory and NVLink go by it. Default:
    #: the cluster file's `default_gpu_type`.
    gpu_type: str | None = None
    #: The GPUs of each node. Default: the cluster file's `gpus_per_node`, or else 4.
    gpus_per_node: GpusPerNode | None = None
    #: Put at most one worker on a node.
    spread_workers: bool = False
    #: Submit prefill and decode as two components of a heterogeneous job. A job with spare nodes is never
    #: heterogeneous. Default: the cluster file's `use_het_jobs`.
    het_jobs: bool | None = None
    #: Start decode on the GPU after prefill's last, not on a fresh node, and ask only for the nodes that this fills.
    pack_prefill_decode: bool = False
    #: Other jobs may run on these nodes, so always pick free ports. Without it, the ports move only if another pdctl
    #: job holds the usual ones.
    shared_nodes: bool = False
    #: Extra nodes that stand by to replace a lost or faulty one. They count in a tuning's GPU-hours, but not in
    #: tokens/s/GPU. A local run has none.
    spare_nodes: Annotated[int, Meta(ge=0, le=MAX_NODES)] = 0


class EngineBlock(Block, frozen=True):
    #: `sglang`, `vllm`, `trtllm`, `mocker` (Dynamo's simulated engine, which needs no GPU), or an engine that another
    #: package provides.
    type: str = "sglang"
    #: Ignored, with a note. Use `resources.gpu_type`.
    gpu_type: str | None = None
    # vllm
    #: How the KV cache is transferred: `nixl`, `lmcache`, `lmcache-mp`, `kvbm`, JSON, or null. A role's own `connector`
    #: or `kv-transfer-config` flag overrides it.
    connector: str | None = "nixl"
    #: With data parallelism behind `dynamo` or `vllm-router`, and replicas that fit on a node: start one process for
    #: each node, or with `per_gpu` one for each replica.
    dp_launch_mode: Literal["per_node", "per_gpu"] = "per_node"
    #: Always give a worker its GPUs with `CUDA_VISIBLE_DEVICES`. Otherwise `--device-ids` is used, if vLLM is known to
    #: be 0.24 or later.
    set_visible_devices: bool = False
    #: Put both roles on one node if they fit.
    allow_prefill_decode_colocation: bool = False
    #: Pack both roles onto as few nodes as possible.
    allow_prefill_decode_colocation_across_nodes: bool = False
    #: The program to run for a worker that is not behind Dynamo.
    vllm_serve_binary: str = "vllm"
    #: Not implemented. It stops a launch, because the job would measure something else.
    failover: Any = None
    # trtllm
    #: The model name that clients ask for.
    served_model_name: str | None = None
    #: Dynamo's `--publish-metrics`. It is left out for a Dynamo older than 1.5.
    publish_metrics: bool = True
    #: Dynamo's `--publish-events-and-metrics`. `false` also turns off `publish_metrics`.
    publish_events_and_metrics: bool | None = None
    #: How many of a node's workers load at a time. 0 means all.
    sequential_node_start: Count = 0
    #: Bind each rank to the CPUs nearest its GPU.
    numa_cpu_bind: bool = False
    #: `true` runs under `numactl -m 0,1`, and `local` binds each rank to the CPUs and memory nearest its GPU. Default:
    #: true for prefill and decode on GB200, GB300 and VRNVL72.
    numa_memory_bind: bool | Literal["local"] | None = None
    # mocker
    #: Whose scheduler to simulate: `vllm`, `sglang` or `trtllm`.
    engine_type: str = "vllm"
    #: How many times faster than its timing model it runs. 0 removes all delays.
    speedup_ratio: float = 100.0
    #: A further factor for decode steps, as speculative decoding would give.
    decode_speedup_ratio: float = 1.0
    #: The size of the simulated KV cache, in blocks.
    num_gpu_blocks_override: Positive = 16384
    #: The most requests in one step.
    max_num_seqs: Positive = 256
    #: The most tokens in one step.
    max_num_batched_tokens: Positive = 8192
    #: The data-parallel replicas that each worker simulates.
    data_parallel_size: Positive = 1
    #: How many Dynamo workers each process registers.
    num_workers: Positive = 1
    #: Simulate a prefix cache.
    enable_prefix_caching: bool = True
    #: Simulate chunked prefill.
    enable_chunked_prefill: bool = True
    #: The tokens in a block. Dynamo's default is 64 for `vllm`, 1 for `sglang` and 32 for `trtllm`.
    block_size: Positive | None = None
    #: The seconds that it pretends to load for.
    startup_time: float | None = None
    #: The simulated speed from prefill to decode, in GB/s. 0 removes the delay. Dynamo's default is 64.
    kv_transfer_bandwidth: float | None = None
    #: The data type that sizes that transfer, such as `bfloat16` or `fp8`. Dynamo's default is `auto`.
    kv_cache_dtype: str | None = None
    #: Which request is evicted when the cache is full: the newest (`lifo`, Dynamo's default) or the oldest (`fifo`).
    preemption_mode: str | None = None


class RestartBlock(Block, frozen=True):
    #: When to restart. `on-failure` does not restart a worker that exits with 0, as many do on SIGTERM.
    policy: Literal["never", "on-failure", "always"] = "on-failure"
    #: How many times each worker may be restarted.
    max_restarts: Count = 3
    #: The wait before the first restart. It doubles each time.
    backoff_seconds: Annotated[float, Meta(ge=0, le=10**9)] = 10
    #: The longest wait before a restart.
    max_backoff_seconds: Seconds = 300


class Role(Block, frozen=True):
    #: The nodes to ask for. `colocate` puts decode on the GPUs that prefill leaves free. Default: as many as the
    #: workers need.
    nodes: Nodes | Literal["colocate"] | None = None
    #: How many workers the role has.
    workers: Annotated[int, Meta(ge=0, le=MAX_NODES)] | None = None
    #: The GPUs of each worker. Default: an equal share of the role's `nodes`; without `nodes`, one node; with
    #: `colocate`, as many as a prefill worker has.
    gpus: Annotated[int, Meta(ge=1, le=MAX_NODES)] | None = None
    #: Variables. `{node}`, `{node_ip}` and `{node_id}` are filled in; other braces and `$` stay as written.
    env: Env = {}
    #: The engine's flags. In a name `_` becomes `-`; `true` gives the flag alone, `false` and null leave it out, a list
    #: gives several values, and a mapping becomes JSON. pdctl adds the model, served name, ports, disaggregation mode
    #: and node ranks, but never parallel sizes such as `tp-size`. For TensorRT-LLM, this is its YAML configuration,
    #: written unchanged to `logs/trtllm_config_<role>.yaml`.
    args: Free = {}
    #: Further flags for `trtllm-serve`.
    extra_args: list[str] = []
    #: SGLang and vLLM: publish KV events for the router, on a port that pdctl picks. A mapping adds settings, and
    #: `replay_endpoint: auto` gets a port too.
    kv_events: bool | Free = False
    #: Whether losing a worker fails the job. With `false` the job goes on, provided that it was already ready and the
    #: role has another worker.
    critical: bool = True
    #: Start a failed worker again, with all of its processes. `restart: always` is short for `restart: {policy:
    #: always}`. Without this key, no worker is restarted.
    restart: RestartBlock | None = None
    #: The role's own image. Default: `model.container`.
    container: Name | None = None
    #: Further options of `srun` for this role's steps.
    srun_options: Options = {}
    #: The role's own engine, in place of the recipe's.
    engine: EngineBlock | None = None
    #: Run Dynamo's sidecar, as `dynamo.sidecar` does. Set it on every role or on none.
    sidecar: bool = False
    #: Which GPUs to use, for workers that take part of a node. Give one list for all workers, a list for each, or a
    #: list for each of the workers that share a node, which every node then repeats.
    gpu_indices: list[Any] | None = None
    #: vLLM and TensorRT-LLM: overrides keys of the Mooncake master's `options.store_config` for this role.
    mooncake_store_config: Free = {}


class FrontendPlacement(Block, frozen=True):
    #: The job's first node, the first node of the first or last decode worker, or an extra node that has no worker.
    node: Literal["head", "first_decode", "last_decode", "dedicated"] = "head"


class Frontend(Block, frozen=True):
    #: Which router runs: one of the frontend types.
    type: str = "dynamo"
    #: The router's flags.
    args: Free = {}
    #: The router's variables.
    env: Env = {}
    #: The router's image. Default: `model.container`.
    container_image: Name | None = None
    #: Where it runs, if there is only one router.
    placement: FrontendPlacement = FrontendPlacement()
    #: On a job of several nodes, run several routers with nginx in front of them. `false` runs one router and no nginx.
    enable_multiple_frontends: bool = True
    #: How many routers run beside the first, at most. Each has a worker's node of its own, other than the job's first.
    num_additional_frontends: Count = 9
    #: The image of nginx.
    nginx_container: Name = "nginx:1.27.4"
    #: Have nginx send requests with the same value in `nginx_session_affinity_header` to the same router.
    nginx_session_affinity: bool = False
    #: The header that identifies a session.
    nginx_session_affinity_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$", description="a header name")] = (
        "X-Dynamo-Session-ID"
    )
    #: nginx's `keepalive_timeout`.
    nginx_keepalive_timeout: Annotated[str, Meta(pattern=r"^[0-9]+(ms|[smhd])?$", description="a time like 600s")] = (
        "600s"
    )
    #: Try to raise nginx's limit of open files to 1,048,576, and log it if that fails. Otherwise nginx gets the node's
    #: hard limit. Default: the cluster file's key of this name.
    nginx_raise_ulimit: bool | None = None
    #: Run the router on NUMA node 0, with `numactl`.
    numa_bind: bool = False
    #: For `dynamo`: the `worker_selection` of its router's policy file.
    worker_selection: Any = None
    #: For `dynamo`: the contents of its router's policy file, which pdctl writes to `logs/`.
    router_policy_config: Any = None
    #: For `trtllm_serve`: the prefill side's router settings, written to `logs/ser.yaml`.
    ctx_router: Free = {}
    #: For `trtllm_serve`: the decode side's router settings.
    gen_router: Free = {}
    #: For `trtllm_serve`: further keys of `logs/ser.yaml`.
    server_config_extra: Free = {}


class DynamoSource(Block, frozen=True):
    #: A release, which is installed with its dependencies.
    pypi: str | None = None
    #: A nightly build's version, which is installed without its dependencies.
    wheel: str | None = None
    #: The repository to build from, if it is not Dynamo's own. It needs `rev`.
    git: str | None = None
    #: A commit, tag or branch to build. Missing build tools are installed in the container.
    rev: str | None = None
    #: A commit to build. It overrides `rev`.
    sha: str | None = None
    #: For a build: lines that each replace the same crate's line in every `Cargo.toml`.
    patches: list[str] = []


class Dynamo(Block, frozen=True):
    #: Install Dynamo once in each container that runs a worker or a Dynamo frontend, after the setup script. Later jobs
    #: reuse its wheels, from `configs/dynamo-wheels/`.
    install: bool = True
    #: What carries requests to the workers. With `nats`, pdctl starts a NATS server.
    request_plane: Literal["tcp", "nats", "http"] = "tcp"
    #: What carries KV events. With `nats`, pdctl starts a NATS server. Default: Dynamo's own.
    event_plane: Literal["nats", "zmq"] | None = None
    #: Build Dynamo's newest commit. All nodes of the job use the same one.
    top_of_tree: bool = False
    #: Which Dynamo to install. Without it, an image's own Dynamo is kept and any other image gets 0.8.0, which is
    #: refused beside a recent engine.
    source: DynamoSource = field(default_factory=DynamoSource)
    #: SGLang and vLLM: run the engine's own server, with Dynamo's sidecar beside it in the same step. If either ends,
    #: so does the other.
    sidecar: bool | None = None
    #: The first of the engines' gRPC ports. Default: 50051.
    sidecar_port: PortNumber | None = None
    #: The sidecar's program. Default: `python3 -m dynamo.<engine>.sidecar`.
    sidecar_binary: str | None = None
    #: The seconds until the engine's gRPC port must be open. Default: the time that `health_check` allows for start-up.
    sidecar_startup_timeout: Seconds | None = None
    #: Has no effect: it is for TensorRT-LLM's sidecar, which pdctl does not implement.
    sidecar_context_length: Positive | None = None
    #: Further flags for the sidecar.
    sidecar_args: list[str] = []

    @property
    def ref(self) -> str | None:
        """The commit or branch that it is built from, if it is not a release."""
        return self.source.sha or self.source.rev or ("HEAD" if self.top_of_tree else None)


class LimitsBlock(Block, frozen=True):
    #: The longest time to the first token, with its unit: `2s` or `500ms`.
    ttft: Duration | None = None
    #: The longest time for each later token, such as `20ms`. For `pdctl tune` it may be a list of up to 8, and each
    #: gets its own answer.
    tpot: Duration | list[Duration] | None = None
    #: In place of `tpot`: the fewest tokens a second for one user, which is 1 / `tpot`. For `pdctl tune` it may be a
    #: list too.
    intvty: TokenRate | list[TokenRate] | None = None
    #: For sessions: the fewest tokens a second over a whole request, including the wait for the first token.
    e2e_intvty: TokenRate | None = None
    #: Which statistic must meet the limits. InferenceX judges sessions at `p90`.
    statistic: Literal["median", "p90", "p99"] = "median"


class Aim(Block, frozen=True):
    #: The time to the first token to search for.
    ttft: Duration | None = None
    #: The time for each later token to search for.
    tpot: Duration | None = None


class Auto(Block, frozen=True):
    #: The concurrency to start from. The search goes below it if it must. Default: 1; for sessions, what `pdctl size`
    #: expects the deployment to carry, or else 8.
    first: Positive | None = None
    #: The highest concurrency to try, also under `pdctl tune`. It is never above the size of your own data set.
    #: Default: 65536.
    most: Positive | None = None
    #: The most points to measure, counting the winner's repeat and any screens. Default for `sa-bench`: 12.
    points: Annotated[int, Meta(ge=2, le=1000)] | None = None
    #: For `sa-bench` with noisy figures: in place of bracketing, spend every point where a line through the results
    #: meets the limit. It needs a limit.
    fit: bool | None = None
    #: For `sa-bench`: latencies to search for in place of `limits`, to keep a margin.
    aim: Aim = Aim()
    #: For sessions: the length of a screen, which is a short point that only steers the search. Default: a tenth of
    #: `duration`, but at least 12 of a session's mean pauses, and at most half of `duration`.
    screen: Period | None = None
    #: For sessions: the most screens. With 0, full points start just under `first`, which is then required. Default:
    #: 12.
    screens: Annotated[int, Meta(ge=0, le=100)] | None = None
    #: For sessions: the most points of full length. With 0 the search only screens, and gives no answer. Default: 3.
    full_points: Annotated[int, Meta(ge=0, le=100)] | None = None


class SessionsBlock(Block, frozen=True):
    #: The tokens that all sessions start with, like a system prompt.
    shared: Annotated[int, Meta(ge=0, le=10**7)] = 1024
    #: The tokens that a session's first turn adds to those.
    first: Drawn = 3072
    #: The tokens that each later turn adds, beside the last answer.
    turn: Drawn = field(default_factory=lambda: [256, 1024])
    #: The turns of a session.
    turns: Drawn = field(default_factory=lambda: [4, 12])
    #: The tokens of an answer.
    output: Drawn = 128
    #: The mean pause before each turn. Pauses are drawn from an exponential distribution.
    think: Period = "0.5s"


class BenchmarkBlock(Block, frozen=True):
    #: Which benchmark runs: one of the benchmark types, or one that another package provides.
    type: str = "manual"
    #: Where the client runs.
    placement: FrontendPlacement = FrontendPlacement()
    #: Whether the frontend, the client and the services that ask for a `dedicated` node share one. With `false` they
    #: get one each.
    colocate_with_frontend: bool = True
    #: Copy the benchmark's output into the job's log.
    stream_output: bool = False
    #: Not implemented.
    export_node_metrics: bool = False
    #: Not implemented. Use the top-level `sweep`.
    sweep: Any = None
    #: One point is measured for each: a list, or text such as `4x8x16`. Repeat a number to measure it again. `auto`
    #: searches for the most throughput within `limits`. For sessions, a concurrency is the number of open sessions.
    concurrencies: list[Positive] | str | None = None
    #: Limits on latency. `concurrencies: auto` and `pdctl tune` search within them, and `pdctl report` uses them to
    #: name the best point.
    limits: LimitsBlock = LimitsBlock()
    #: How `concurrencies: auto` searches.
    auto: Auto = Auto()
    #: Further flags for aiperf or AgentX's client. Those that pdctl sets for each run, such as `url` and `concurrency`,
    #: are refused.
    aiperf_args: Free = {}
    #: What pip installs as the client, such as another release. A job without a container installs aiperf only if this
    #: is set.
    aiperf_package: str | None = None
    #: Write `false` to stop aiperf from reading the workers' metrics. It reads them if this key is left out.
    aiperf_server_metrics: bool = False
    #: The share of a point's requests that may fail before the point is invalid. At 0, a failure in the warm-up counts
    #: too. If it is left out, `agentx` allows 0.1.
    max_failure_rate: Annotated[float, Meta(ge=0, lt=1)] = 0
    # sa-bench and its relatives
    #: The tokens of a prompt. For `router` the default is 14000.
    isl: Positive | None = None
    #: The tokens of an answer. For `router` the default is 200.
    osl: Positive | None = None
    #: Requests a second, arriving as a Poisson process.
    req_rate: Annotated[float, Meta(gt=0)] = float("inf")
    #: Each length is drawn uniformly from this share of `isl` or `osl` up to all of it.
    random_range_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.8
    #: A point measures this many times its concurrency in requests.
    num_prompts_mult: Positive = 10
    #: A point first sends this many times its concurrency to warm up, at 250 requests a second.
    num_warmup_mult: Count = 2
    #: Wrap prompts in the model's chat template, whose tokens count towards their length.
    use_chat_template: bool = True
    #: The name of a tokenizer class that has `from_pretrained`. srtctl's DeepSeek-V4 classes are built in.
    custom_tokenizer: str | None = None
    #: `auto`, `hf`, `slow` or `deepseek_v4`.
    tokenizer_mode: str | None = None
    #: `custom` sends the requests in `dataset_path` in place of random prompts.
    dataset_name: Literal["random", "custom"] = "random"
    #: A file with one JSON object on each line: `prompt` or `messages` (with any `tools`), and the answer's length in
    #: `expected_output_len`, `max_tokens` or `max_completion_tokens` (128 if left out). A point sends each request at
    #: most once.
    dataset_path: str | None = None
    #: Keep connections open between requests. Otherwise each request has its own.
    reuse_http_connections: bool = False
    #: Behind SGLang's router: the seconds that decode sleeps in every step at the start of a point, so that prefill can
    #: fill its batches.
    slow_down_sleep_time: float | None = None
    #: For how many seconds of each point decode is slowed down. Set both keys or neither.
    slow_down_wait_time: float | None = None
    #: The same seed gives the same requests. For a trace that aiperf replays, 0 stands for 42, as in srtctl.
    seed: Count = 0
    #: How many processes send requests. Default: one for every 128 streams, up to the number of cores.
    client_processes: Annotated[int, Meta(ge=1, le=256)] | None = None
    # sessions and agentx
    #: How long each point lasts after its warm-up, from a second to a week. A bare number is seconds. Default: `10m`,
    #: and `1h` for `agentx`.
    duration: Period | None = None
    #: Start each session part of the way through, with its earlier turn already cached. `false` starts every session at
    #: its first turn, and counts every request.
    warm_start: bool = True
    #: The shape of generated sessions, which are sent if there is no `trace_file`. A pair `[least, most]` is drawn
    #: uniformly.
    sessions: SessionsBlock | None = None
    #: AgentX's corpus: `"062126"`, or `"062126_256k"` for a model with a shorter context. Give this or `trace_file`.
    corpus: Annotated[str, Meta(pattern=r"^\w{1,99}$", description='a corpus, such as "062126"')] | None = None
    # custom
    #: The command, which bash runs. It gets the variables of a custom benchmark.
    command: str | None = None
    #: The client's image. Default: `model.container`. `sessions` and `replay` run on the host.
    container_image: Name | None = None
    #: The client's variables.
    env: Env = {}
    # replay
    #: The path on the host of a file from a trainer's `--save-debug-rollout-data`, of up to 512 MiB of samples and 200
    #: million tokens. With `{rollout_id}` in the path, rollout N reads file N, or file 0 if that is missing.
    dump: str | None = None
    #: How many rollouts to replay.
    rollouts: Annotated[int, Meta(ge=1, le=10_000)] = 1
    #: Also replay the file `eval_N` after rollout N, if it exists.
    evaluations: bool = False
    #: Between rollouts, have the engines release and resume their memory, and time that. Memory is really freed only
    #: with `enable-memory-saver`.
    offload: bool = False
    # accuracy
    #: How many questions to ask.
    num_examples: Positive | None = None
    #: A lower score fails the job with `low_score`.
    min_score: Annotated[float, Meta(gt=0, le=1)] | None = None
    #: How many worked examples each prompt has.
    num_shots: Count | None = None
    #: The longest answer, in tokens.
    max_tokens: Positive | None = None
    #: How many requests are in flight.
    num_threads: Positive | None = None
    #: How many times the evaluation runs.
    repeat: Positive | None = None
    #: The sampling temperature.
    temperature: float | None = None
    #: The sampler's top-p.
    top_p: float | None = None
    #: The sampler's top-k.
    top_k: int | None = None
    #: The longest context of a question, in tokens.
    max_context_length: Positive | None = None
    #: Which of LongBench's categories to ask. Default: all.
    categories: list[str] | str | None = None
    # router and trace replay
    #: The requests of each point. Default: 200 for `router`; for `sglang-bench` 128, and at least the concurrency.
    num_requests: Positive | None = None
    #: One concurrency, in place of `concurrencies`. For `router` the default is 20. For `replay` it is the requests in
    #: flight, and the default is a whole rollout.
    concurrency: Positive | None = None
    #: The shares of each prompt that are a common prefix. Each gets a run. Default: 0.1, 0.3, 0.5, 0.7, 0.9.
    prefix_ratios: list[float] | str | None = None
    #: Which public trace to download, if there is no `trace_file`.
    mooncake_workload: Literal["conversation", "mooncake", "synthetic", "toolagent"] = "conversation"
    #: The limit on TTFT for aiperf's goodput.
    ttft_threshold_ms: Positive = 2000
    #: The limit on the time between tokens for aiperf's goodput.
    itl_threshold_ms: Positive = 25
    #: A trace. `sessions` takes a file or folder in Weka's or Mooncake's format, `agentx` a folder in Weka's, and the
    #: other types a file in Mooncake's.
    trace_file: str | None = None
    #: A checkout of AgentPerf's own client, which then runs in place of aiperf. The image needs `uv` and `cargo`, and
    #: the report does not read its figures. Give it more flags in `env.AGENTPERF_EXTRA_ARGS`.
    agentperf_client_dir: str | None = None
    #: The settings file of that client. Set both keys or neither.
    agentperf_config: str | None = None

    @property
    def is_auto(self) -> bool:
        """Whether the client picks the concurrencies as it measures."""
        return isinstance(self.concurrencies, str) and self.concurrencies.strip().lower() == "auto"


class ServicePlacement(Block, frozen=True):
    #: `head`, `infra` and `dedicated` are one node. The others mean each node of that role, of any worker, of any
    #: worker or pool (`compute`), or of the job less its spares. Default: the type's own, or else `head`.
    node: Literal["head", "infra", "dedicated", "prefill", "decode", "agg", "workers", "compute", "all"] | None = None
    #: `worker` runs a copy for each worker, on each of its nodes, with that worker's GPUs.
    per: Literal["node", "worker"] = "node"
    #: Run on the nodes of the service of this name, which must have `nodes`.
    pool: str | None = None


class TcpProbe(Block, frozen=True):
    #: The port that must take a connection.
    port: PortNumber


class HttpProbe(Block, frozen=True):
    #: The port to ask.
    port: PortNumber
    #: The path to ask for.
    path: str = "/health"
    #: The status that it must answer with.
    status: Annotated[int, Meta(ge=100, le=599)] = 200


class LogProbe(Block, frozen=True):
    #: A regular expression that its log must match.
    pattern: str


class FileProbe(Block, frozen=True):
    #: The file that must exist.
    path: Name


class Readiness(Block, frozen=True):
    #: Short for `tcp: {port: N}`.
    port: PortNumber | None = None
    #: It is ready when a port is open.
    tcp: TcpProbe | None = None
    #: It is ready when it answers a request. If it later stops answering for `health_check.stall_seconds`, it has
    #: failed.
    http: HttpProbe | None = None
    #: It is ready when it logs a line.
    log: LogProbe | None = None
    #: It is ready when a file exists.
    file: FileProbe | None = None
    #: How long it may take to become ready.
    timeout_seconds: Seconds = 120
    #: Ignored, with a note. pdctl probes at least every two seconds.
    interval_seconds: Seconds = 2


class Service(Block, frozen=True):
    #: Its name, which must be unique. Its log is `logs/service_<name>.out`, with the node's name added if it has
    #: several copies.
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$", description="letters, digits, - _ and .")]
    #: One of the service types.
    type: str = "generic"
    #: `false` leaves it out.
    enabled: bool = True
    #: The program and its arguments. No shell reads them, so use `bash -c` to expand variables. It replaces the type's
    #: own command.
    command: list[str] = []
    #: Further arguments.
    args: list[str] = []
    #: Its image. Default: `model.container`.
    container: Name | None = None
    #: Its variables, which override pdctl's.
    env: Env = {}
    #: Shell text that runs before the command.
    preamble: str | None = None
    #: Where it runs.
    placement: ServicePlacement = ServicePlacement()
    #: Give it this many nodes of its own, called a pool.
    nodes: Nodes | None = None
    #: How many copies run on each node.
    count: Annotated[int, Meta(ge=1, le=64)] = 1
    #: When it starts. It also waits for the services of that phase that are listed before it. Default: the type's own.
    start: Literal["infra", "before_workers", "after_frontend"] | None = None
    #: How to tell that it is ready. Without this, a generic service is ready once it has started.
    readiness: Readiness | None = None
    #: Whether its exit fails the job. By default a generic service fails the job if it exits before it is ready or with
    #: a status other than 0, and an exporter or collector never does.
    critical: bool | None = None
    #: End the job when it exits. It has no effect if the recipe has a benchmark.
    terminal: bool = False
    #: Give it the variables by which Dynamo's processes find etcd and NATS.
    inherit_discovery_env: bool = True
    #: For `etcd`, `nats` and `mooncake-master`: the address of a server that is already running, to use in place of
    #: starting one.
    external: str | None = None
    #: Settings of its type: see the options of services.
    options: Free = {}
    #: Not implemented.
    metrics: Any = None
    #: `{git: URL, rev: COMMIT}`, and optionally `sha` and `path`. The service runs in that checkout, under
    #: `logs/services/`.
    source: Free = {}
    #: Runs in the checkout, in the service's image, before the service starts.
    build_command: list[str] | str | None = None
    #: How long the checkout and the build may each take.
    build_timeout_seconds: Seconds = 1800
    #: `--cpus-per-task` for its step.
    cpus_per_task: Positive | None = None
    #: `--cpu-bind` for its step.
    cpu_bind: str | None = None
    #: Further options of `srun` for its step.
    srun_options: Options = {}


class Slurm(Block, frozen=True):
    #: The account to charge. Default: the cluster file's `default_account`.
    account: str | None = None
    #: The partition to run in. Default: the cluster file's `default_partition`.
    partition: str | None = None
    #: As Slurm writes it, such as `"03:00:00"`. Under `pdctl tune` it applies to each trial. Default: the cluster
    #: file's `default_time_limit`.
    time_limit: str | None = None


class HostSetup(Block, frozen=True):
    #: Shell commands that run after the survey, before anything else starts.
    commands: list[str] = []
    #: Shell commands that run when the job ends.
    teardown: list[str] = []
    #: Run them on all nodes, or only on those with workers.
    nodes: Literal["all", "workers"] = "all"
    #: Go on if a command fails.
    ignore_failure: bool = False
    #: How long the commands may take.
    timeout_seconds: Seconds = 300


class HealthCheck(Block, frozen=True):
    #: Start-up may take `max_attempts` times `interval_seconds` seconds. After that, it fails once no worker has
    #: reached a new phase of loading for `stall_seconds`.
    max_attempts: Positive = 180
    #: See `max_attempts`.
    interval_seconds: Seconds = 10
    #: Whether the engines' known fatal log lines fail the job.
    fatal_log_markers: bool = True
    #: Regular expressions for further fatal lines. One that takes over 2 s of CPU for a megabyte of log is dropped,
    #: with a warning.
    extra_fatal_log_patterns: list[str] = []
    #: How long a process may be frozen, silent, without progress or missing from the router's list before it counts as
    #: failed. Default: 600, which leaves time for a first request that compiles kernels.
    stall_seconds: Seconds | None = None
    #: Before the deployment counts as ready, test each aggregated SGLang worker for leaked request slots, with 20
    #: requests for no tokens. It is off by default because it leaves a faulty engine unusable.
    slot_leak_probe: bool = False
    #: Fail the job if the first answers are empty or repeat one token. Set it to `false` for random weights. Answers
    #: are never checked under the mocker, `load-format: dummy` or an engine's own simulation.
    check_answers: bool = True
    #: A prompt to send before the deployment counts as ready, with no chat template, for up to 128 greedy tokens.
    prompt: str | None = None
    #: Text that the answer to `prompt` must contain.
    answer_contains: str | None = None


class ModelIdentity(Block, frozen=True):
    #: Its repository on Hugging Face.
    repo: str | None = None
    #: Its commit.
    revision: str | None = None


class ContainerIdentity(Block, frozen=True):
    #: Its name, with a tag or digest. Another registry or folder, as in a mirror, is no contradiction.
    image: str | None = None


class Identity(Block, frozen=True):
    #: The model that `model.path` should be.
    model: ModelIdentity = ModelIdentity()
    #: The image that `model.container` should be.
    container: ContainerIdentity = ContainerIdentity()
    #: Versions by package name, such as `sglang: 0.5.21`. The checks also use them to choose which release's flags to
    #: accept.
    frameworks: dict[str, str] = {}


class Observability(Block, frozen=True):
    #: `true` or `full` turns on Dynamo's debug logs and request traces, and TensorRT-LLM's statistics. `minimal` turns
    #: on none, and keeps Dynamo's logs to warnings.
    enabled: bool | Literal["minimal", "full"] = False
    #: Have Dynamo export OpenTelemetry traces. It needs `otel_endpoint`.
    enable_otel: bool = False
    #: The OTLP address that gets those traces.
    otel_endpoint: str | None = None
    #: `false` stops the job from sampling the metrics of its workers, routers and Mooncake master. `pdctl top` and the
    #: report's bottlenecks need those samples. Default: true.
    scrape_metrics: bool | None = None
    #: Not implemented.
    build_dashboard: bool | None = None
    #: The time between samples. It doubles with every 100 MiB that is written.
    scrape_interval_seconds: Seconds = 1.0
    #: The name of the samples' file in `logs/`.
    scrape_output: str = "raw_prometheus.jsonl"
    #: Not implemented.
    tachometer: Free = {}
    #: Not implemented. Use `profiling`.
    nsys: Any = None

    @property
    def is_full(self) -> bool:
        return self.enabled in (True, "full")


class Steps(Block, frozen=True):
    #: The engine's step at which the capture starts. Default: 0.
    start_step: Count | None = None
    #: The step at which it stops. It must be above `start_step`.
    stop_step: Count | None = None
    #: `selected` profiles only the process that `worker_index` and `worker_rank` name.
    capture_scope: Literal["all", "selected"] = "all"
    #: Which of the role's workers, from 0.
    worker_index: Count = 0
    #: Which of that worker's processes, from 0.
    worker_rank: Count = 0


class Profiling(Block, frozen=True):
    #: `torch` and `nsys` capture a range of steps, which each role must give. `nsys-time` captures a stretch of time.
    type: Literal["none", "nsys", "nsys-time", "torch"] = "none"
    #: The steps to capture on prefill workers.
    prefill: Steps | None = None
    #: The steps to capture on decode workers.
    decode: Steps | None = None
    #: The steps to capture on `agg` workers.
    aggregated: Steps | None = None
    #: Further arguments of `nsys profile`.
    extra_nsys_args: list[str] = []
    #: nsys's `--trace`.
    nsys_trace: str = "cuda,nvtx"
    #: nsys's `--trace-fork-before-exec`. Default: true, except for TensorRT-LLM.
    trace_fork_before_exec: bool | None = None
    #: For `nsys`: its `--capture-range-end`.
    capture_range_end: str = "stop"
    #: Folders to put first in `LD_LIBRARY_PATH` under nsys.
    nsys_library_paths: list[str] = []
    #: Required for `nsys-time`: the seconds from the worker's start to the capture.
    delay_secs: Count | None = None
    #: Required for `nsys-time`: the length of the capture.
    duration_secs: Positive | None = None
    #: Ignored, with a note. pdctl does not limit how long a benchmark runs.
    benchmark_duration_secs: Positive = 300


class PostEval(Block, frozen=True):
    #: The evaluation's command, with `{endpoint}` and `{infmax_workspace}` filled in. Only its exit status is checked.
    #: Default: InferenceX's script if `INFMAX_WORKSPACE` is set, or else lm-eval on `$EVAL_TASKS_DIR` or `gsm8k`.
    command: list[str] = []
    #: Variables of your shell to give it, beside `MODEL_NAME`, `EVAL_CONC` and InferenceX's own. Only numbers, switches
    #: and paths override a value that the image sets.
    passthrough_env: list[str] = []


class OutputBlock(Block, frozen=True):
    #: Not implemented. Use `-o`, or the cluster file's `output_dir`.
    log_dir: str | None = None


ShapeName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}$", description="a short name, such as tp4")]


class Tune(Block, frozen=True):
    #: The most GPUs for one deployment's workers. The answer may use fewer.
    gpus: Annotated[int, Meta(ge=1, le=MAX_NODES)]
    #: The budget. A job costs all the GPUs of its nodes while it runs, even if it fails. Without this, only the
    #: search's own limit on trials applies.
    max_gpu_hours: Annotated[float, Meta(gt=0, le=10**9)] | None = None
    #: Up to 16 named shapes of a prefill worker. Each is merged over `roles.prefill`, as a variant is. The shape or the
    #: role must give `gpus`, and a shape cannot give `workers` or a number of `nodes`.
    prefill: dict[ShapeName, Role] = {}
    #: The same for decode. If only one of the two roles lists shapes, the other has one, `base`, which is the role as
    #: written.
    decode: dict[ShapeName, Role] = {}
    #: The same for aggregated workers, which compete with the pairs. With no `roles.agg`, they are merged over
    #: `roles.decode` without its settings for disaggregation.
    agg: dict[ShapeName, Role] = {}
    #: For sessions: up to 16 named settings of the router, each merged over `frontend`.
    frontend: dict[ShapeName, Frontend] = {}
    #: For sessions: resize HiCache or the store for each split of the GPUs, within 85% of a node's memory. `false`
    #: keeps your sizes.
    size_caches: bool = True


class Recipe(Block, frozen=True):
    """One topology."""

    #: The job's name.
    name: Name
    #: The model, and the image that serves it.
    model: ModelBlock
    #: Write `schema: 2`. A file without this key is read as schema 1, which `pdctl migrate` rewrites.
    schema: Annotated[int, Meta(ge=1, le=2)] = 2
    #: The nodes, and how workers are placed on them.
    resources: Resources = Resources()
    #: The engine of every role. `engine: vllm` is short for `engine: {type: vllm}`.
    engine: EngineBlock = EngineBlock()
    #: The workers: either `prefill` and `decode`, or `agg` alone.
    roles: dict[Literal["prefill", "decode", "agg"], Role] = {}
    #: The router. Clients send requests to its port 8000, unless the job has had to pick free ports.
    frontend: Frontend = field(default_factory=Frontend)
    #: How Dynamo is installed and run, if `frontend.type` is `dynamo`.
    dynamo: Dynamo = field(default_factory=Dynamo)
    #: What runs once the deployment is ready. It may be a list of up to 32, which run in order on one load of the
    #: model.
    benchmark: BenchmarkBlock = field(default_factory=BenchmarkBlock)
    #: What `pdctl tune` may choose from. `pdctl launch` runs the roles as they are written.
    tune: Tune | None = None
    #: What runs beside the workers.
    services: list[Service] = []
    #: What to ask of Slurm.
    slurm: Slurm = Slurm()
    #: Further options of `sbatch`, such as `qos` or `exclude`. An empty value gives an option with no value. They
    #: override the cluster file's `default_sbatch_directives` key by key.
    sbatch_directives: Options = {}
    #: Further options of `srun`, written in the same way.
    srun_options: Options = {}
    #: Variables for every step. They override a role's `env`.
    environment: Env = {}
    #: Mounts, each as `host:container` or `host:container:ro`. `$VAR` and `~` are expanded.
    extra_mount: list[str] = []
    #: Mounts, as `host path: container path`.
    container_mounts: dict[str, str] = {}
    #: A script in `configs/` or `configs/patches/`. It runs once in each container that has a worker or a Dynamo
    #: frontend, before they start. So it must not depend on one role's variables, or leave its results in `/tmp`.
    setup_script: str | None = None
    #: Commands that run on the nodes, outside any container. A rehearsal leaves them out. This block replaces the
    #: cluster file's `default_host_setup`.
    host_setup: HostSetup | None = None
    #: How long start-up and a stall may take, and what counts as a failure. This block replaces the cluster file's
    #: `default_health_check`.
    health_check: HealthCheck | None = None
    #: What the recipe was written for. A job that runs on something else gets a warning.
    identity: Identity = field(default_factory=Identity)
    #: Dynamo's logs and traces, and the job's samples of metrics.
    observability: Observability = field(default_factory=Observability)
    #: Profiles of the workers, which go to `logs/profiles/<role>/`. Steps are captured from when the deployment is
    #: ready.
    profiling: Profiling = field(default_factory=Profiling)
    #: The evaluation that a harness asks for. `EVAL_ONLY=true` in your shell runs it in place of the benchmark, and
    #: `RUN_EVAL=true` after it, where its failure does not fail the job.
    post_eval: PostEval = field(default_factory=PostEval)
    #: Where srtctl writes its logs.
    output: OutputBlock = OutputBlock()
    #: Samples of the GPUs, which every job with a real engine takes, and the power package that InferenceX reads. Other
    #: keys than pdctl's, such as those for the power of CPUs, get a warning.
    telemetry: Free = {}
    #: Not implemented.
    reporting: Free = {}
    #: `false` is ignored, with a note: Dynamo's workers always write their settings to `logs/`.
    enable_config_dump: bool = True
    #: Not implemented. The steps of a job share their containers anyway.
    reuse_container: bool = False
    #: Not implemented. It stops a launch, because the job would measure something else.
    chaos: Any = None
    #: Not implemented. pdctl always checks host memory.
    host_memory_check: Any = None


#: Blocks that may be written as the value of one of their keys.
SHORTHANDS: dict[type, str] = {EngineBlock: "type", RestartBlock: "policy"}


def dynamo_release(recipe: Recipe) -> tuple[int, int] | None:
    """Return the release that the job installs, or that the recipe says its image has."""
    dynamo = recipe.dynamo
    named = (dynamo.source.wheel or dynamo.source.pypi) if dynamo.install else recipe.identity.frameworks.get("dynamo")
    version = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", named or "")
    return (int(version[1]), int(version[2])) if version else None
