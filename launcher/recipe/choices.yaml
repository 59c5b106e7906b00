# What the names in a recipe mean that are not keys of schema.py, for `make reference`.
# tests/unit/test_reference.py holds each list to the code.

variants:
  base: The recipe that the overrides are applied to. The selector `FILE:base` runs it as it is.
  override_<name>: >-
    One job: `base` with these changes. Mappings are merged, lists are replaced, and null deletes a key. Select it with
    `FILE:override_<name>`, or a pattern such as `FILE:*tp8*`.
  zip_override_<name>: >-
    One job for each position in its lists. A list of one value is used for every position. Select one with
    `FILE:zip_override_<name>[0]`.
  sweep: >-
    As in `sweep: {tp: [2, 4]}`: one job for each combination, with `{tp}` replaced in every value. Select one with
    `FILE:sweep:tp=4`. A combination that cannot start is skipped.
  lock: >-
    In a lock file: what the job ran on. A launch pins tags and branches to it, and warns of any other `drift`. `--unset
    lock` leaves it out.

benchmarks:
  manual: Nothing. The job serves until it is cancelled.
  sa-bench: >-
    pdctl's load client, with random prompts or your own data set. Requests stream from `/v1/completions` and ignore
    EOS. It needs `concurrencies`, and either `isl` and `osl` or a data set.
  sessions: Sessions of many turns, generated or from a trace, sent by pdctl's own client. It needs `concurrencies`.
  agentx: >-
    InferenceX's benchmark of coding agents, by its official client, for points that you will publish. It needs
    `concurrencies`, `corpus` or `trace_file`, and an image with Python 3.11 to 3.13.
  custom: >-
    Your `command`. The job then judges any result files that it left under `logs/`. Harnesses, `pdctl export` and the
    power package read its lengths and concurrencies.
  replay: A trainer's RL rollouts, from their dumps. It needs `dump`.
  sglang-bench: SGLang's own load client. It needs `isl`, `osl` and `concurrencies`.
  router: aiperf, once for each share of common prefix, to measure what routing by cache gains.
  mooncake-router: aiperf, which sends each request of a public Mooncake trace at its recorded time.
  trace-replay: aiperf, on a trace in Mooncake's format. It needs `trace_file` and `concurrencies`.
  agentperf: >-
    Sessions of many turns, sent by aiperf or by AgentPerf's own client. It needs `concurrencies`, and one of
    `trace_file`, a data set in `aiperf_args`, or `agentperf_client_dir`.
  lm-eval: The evaluation that `post_eval` describes.
  gsm8k: >-
    GSM8K, by SGLang's `run_eval` if the image has it, or else by lm-eval. Behind Dynamo it uses lm-eval. For vLLM it
    sends completions of 256 tokens at temperature 0.
  gsm8k-bench: GSM8K with no chat template.
  gpqa: GPQA, by `run_eval` if the image's release still has it, or else by `sgl-eval`.
  mmlu: MMLU, in the same way as `gpqa`.
  longbenchv2: LongBench v2, by `run_eval`. It needs an image whose SGLang has it, which 0.5.21 does not.

frontends:
  dynamo: Dynamo's frontend, for any engine. The mocker needs it.
  sglang-router: SGLang's router, which starts once the workers are up. Schema 1 calls it `sglang`.
  sgl-router: >-
    For SGLang: the Rust router of its repository, from the image's `PATH` or from `configs/`.
  smg: The Shepherd Model Gateway, for any engine. It hands the KV cache over only between SGLang's workers.
  vllm-router: >-
    vLLM's router. With data parallelism, both roles need the same number of replicas on a node. `setup_script` runs in
    its container too, and can install it.
  trtllm_serve: >-
    For TensorRT-LLM: `trtllm-serve disaggregated`. With one aggregated worker, no router runs.
  sglang: No router. One aggregated SGLang worker takes the requests itself.
  vllm: No router. One aggregated vLLM worker takes the requests itself.
  none: No router and no workers, for a job of services alone.

services:
  etcd: Started by itself when Dynamo needs it. Declare it only to move it, or to name an `external` one.
  nats: The same, for NATS.
  mooncake-master: >-
    The master of a Mooncake store, on the `infra` node. Workers get `MOONCAKE_MASTER` and the other variables that its
    clients need.
  mooncake-store: >-
    A process that lends `MOONCAKE_GLOBAL_SEGMENT_SIZE` of host memory to the store. It is ready when the master's
    capacity reaches the planned total.
  generic: Your `command`.
  trainer: >-
    An RL trainer's `command`, with no time limit but the job's. The job ends when it has finished on every node, and
    the benchmark too. A rehearsal and `--serve-only` leave it out, but still allocate its nodes.
  lmcache-server: >-
    An LMCache server on each worker's node, which `connector: lmcache-mp` uses. It is ready when `/healthcheck` answers
    on port 8751.
  ray: A Ray head on the first of its nodes, and members on the others. By default those are the workers' nodes.
  gms: Your `command`, on each worker's node.
  dcgm-exporter: That exporter, on each `compute` node, if you give it a `container`.
  node-exporter: That exporter, on each `compute` node, if you give it a `container`.
  process-exporter: That exporter, on every node, if you give it a `command`.
  otel-collector: An OpenTelemetry collector, if you give it a `command`.

service options:
  auth: >-
    For `etcd` and `nats`: `false` turns off the job's own password. Steps get it in `ETCD_AUTH_USERNAME`,
    `ETCD_AUTH_PASSWORD`, `ETCDCTL_USER`, `NATS_AUTH_USERNAME` and `NATS_AUTH_PASSWORD`.
  max_payload_mb: >-
    For `nats`: the largest message. With `request_plane: nats`, the default is 16 bytes for each token of the longest
    prompt or context, and at least 16 MB.
  store_config: >-
    For `mooncake-master`: settings that vLLM and TensorRT-LLM get in the file `MOONCAKE_CONFIG_PATH`, beside the
    master's address.
  device_names_by_gpu: >-
    For `mooncake-master`: the RDMA devices of each GPU. Each process of vLLM or TensorRT-LLM gets those of its own
    GPUs.
  output_store: >-
    For `mooncake-master`: `true` makes it miles's output store, whose segments register by handshake (`P2PHANDSHAKE`).
  framework: >-
    For `trainer`: `slime` or `miles`. It sets `PDCTL_TRAINER_FLAGS`, and has pdctl check that the trainer can use the
    deployment.
  port: The port of `lmcache-server` (8750), `ray` (6379), `dcgm-exporter` (9401) or `node-exporter` (9101).
  dashboard_port: >-
    For `ray`: the port of its dashboard (8265).
  num_gpus: >-
    For `ray`: its `--num-gpus`.

telemetry:
  enabled: >-
    `true` also writes the power package after an `sa-bench` or `custom` benchmark, and samples even under the mocker.
    `false` turns all sampling off. A rehearsal never samples.
  required: >-
    Fail the job with `telemetry_missing` if the package is not complete. Otherwise that is a warning. It needs
    `enabled: true`.
  collect_interval_ms: The milliseconds between samples. It overrides `default_frequency`.
  default_frequency: The seconds between samples, in spite of its name.
  storage_subdir: The package's folder in `logs/`.
  startup_timeout_seconds: >-
    How long the first samples may take. Anything under 120 is raised to 120, because NFS can hide a new file for a
    minute.

placeholders:
  node, node_ip, node_id: >-
    This copy's node: its name, its address, and its number from 0.
  index: The number of this copy, from 0. A trainer can use it as its node rank.
  role: The service's `placement.node`.
  port: A free port.
  head_node, head_ip: The job's first node.
  infra_node, infra_ip: The node of etcd, NATS and the Mooncake master.
  gpus_per_node: The GPUs of each node.
  master_port, metadata_port, master_metrics_url: The Mooncake master's two ports, and the address of its metrics.
  pool_node, pool_ip: The first of the service's nodes.
  pool_nodes, pool_ips, pool_node_count: All of the service's nodes, joined by commas, and their number.
  worker_role, worker_index, worker_node_rank: >-
    With `per: worker`: the worker's role, its number, and this node's rank in it.
  worker_gpus, worker_gpu_count: >-
    With `per: worker`: its GPUs on this node, and their number.

references:
  "@fabric.rdma-devices": The node's RDMA devices, such as `mlx5_bond_0,mlx5_bond_1`.
  "@fabric.rdma-device-ports": The same with their ports, such as `mlx5_bond_0:1,mlx5_bond_1:1`.
  "@fabric.rdma-gid-index": >-
    Their GID index, or that of the devices that the recipe names. It stays fixed, so a bond's failover can make it
    wrong.
  "@fabric.rdma-tc": The cluster file's `fabric.traffic_class`.
  "@fabric.socket-ifname": The node's network interface, such as `bond0`.
  "@dram.total-gb, @dram.total-bytes": >-
    The host memory that one prefill worker may pin on a node: its share of 80% of the node's usable memory, or
    `$TOTAL_CPU_DRAM_GB` if you set that.
  "@dram.per-gpu-gb, @dram.per-gpu-bytes": The same, for each of its GPUs.

variables:
  PDCTL_ROUTER_URL, PDCTL_MODEL: Where to send requests, and the served name.
  PDCTL_ENGINE_ADDRS: Each worker's `host:port`, separated by spaces, if the workers are not behind Dynamo.
  PDCTL_STORE_MASTER, PDCTL_STORE_METADATA, PDCTL_STORE_PROTOCOL, PDCTL_STORE_DEVICES: >-
    If the job has a Mooncake master: its address, its metadata server, the protocol, and this node's RDMA devices.
  PDCTL_NODE_IP: >-
    For a trainer: the address of its node.
  PDCTL_TRAINER_FLAGS: >-
    For a trainer with `options.framework`: the flags that point it at the deployment, as `pdctl endpoints --for` prints
    them.
  PDCTL_LOGS: >-
    For a benchmark: its `logs/` folder, as the command sees it.
  SRT_FRONTEND_HOST, SRT_FRONTEND_PORT: >-
    For a benchmark: the router's address and port.
  SRT_<ROLE>_IPS, SRT_<ROLE>_ENDPOINTS: >-
    For a benchmark: the workers of `PREFILL`, `DECODE` or `AGG`, joined by commas.
  SRT_WORKER_NODES, SRT_GPUS_PER_NODE: >-
    For a benchmark: the workers' nodes, and the GPUs of each.
  SRT_SERVICE_<NAME>_NODES, SRT_SERVICE_<NAME>_IPS, SRT_SERVICE_<NAME>_NODE_COUNT: >-
    For a benchmark: the nodes of each declared service.
  AIPERF_SERVER_METRICS_URLS: >-
    For a benchmark: the addresses of the workers' metrics.
