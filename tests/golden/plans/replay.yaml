diagnostics: ['line 6: note[engine-version]', 'line 6: note[gpu-memory]']
plan:
  name: replay-1p3d
  nodes: 4
  gpus_per_node: 4
  components:
  - nodes: 4
    options: [--job-name=replay-1p3d, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=4,
      --ntasks=4, --ntasks-per-node=1, --gpus-per-node=4, --segment=4, '--time=01:00:00']
  workers:
  - role: prefill
    index: 0
    slots:
    - node: 0
      gpus: [0, 1, 2, 3]
  - role: decode
    index: 0
    slots:
    - node: 1
      gpus: [0, 1, 2, 3]
  - role: decode
    index: 1
    slots:
    - node: 2
      gpus: [0, 1, 2, 3]
  - role: decode
    index: 2
    slots:
    - node: 3
      gpus: [0, 1, 2, 3]
  processes:
  - name: prefill-0
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, Qwen3-32B, --port, '6100', --nccl-port,
      '17500', --disaggregation-bootstrap-port, '7200', --host, 0.0.0.0, --disaggregation-mode, prefill, --tp-size, '4']
    log: <node0.host>_prefill_w0.out
    env: {HEAD_NODE_IP: <node0.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/Qwen3-32B, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:6100/health', value: 200}
    timeout: 1800
    worker: prefill-0
  - name: decode-0
    role: decode
    stage: workers
    node: 1
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, Qwen3-32B, --port, '6100', --nccl-port,
      '17501', --host, 0.0.0.0, --disaggregation-mode, decode, --tp-size, '4']
    log: <node1.host>_decode_w0.out
    env: {HEAD_NODE_IP: <node0.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/Qwen3-32B, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node1.ip>:6100/health', value: 200}
    timeout: 1800
    worker: decode-0
  - name: decode-1
    role: decode
    stage: workers
    node: 2
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, Qwen3-32B, --port, '6100', --nccl-port,
      '17502', --host, 0.0.0.0, --disaggregation-mode, decode, --tp-size, '4']
    log: <node2.host>_decode_w1.out
    env: {HEAD_NODE_IP: <node0.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/Qwen3-32B, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node2.ip>:6100/health', value: 200}
    timeout: 1800
    worker: decode-1
  - name: decode-2
    role: decode
    stage: workers
    node: 3
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, Qwen3-32B, --port, '6100', --nccl-port,
      '17503', --host, 0.0.0.0, --disaggregation-mode, decode, --tp-size, '4']
    log: <node3.host>_decode_w2.out
    env: {HEAD_NODE_IP: <node0.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/Qwen3-32B, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node3.ip>:6100/health', value: 200}
    timeout: 1800
    worker: decode-2
  - name: router-0
    role: frontend
    stage: routers
    node: 0
    argv: [python3, -m, sglang_router.launch_router, --pd-disaggregation, --prefill, 'http://<node0.ip>:6100', '7200', --decode,
      'http://<node1.ip>:6100', --decode, 'http://<node2.ip>:6100', --decode, 'http://<node3.ip>:6100', --host, 0.0.0.0, --port,
      '8000']
    log: <node0.host>_router_0.out
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/Qwen3-32B, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [prefill-0, decode-0, decode-1, decode-2]
    probes:
    - {kind: http, target: 'http://<node0.ip>:8000/health', value: 200}
    timeout: 1800
  - name: canary
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, canary, --model=Qwen3-32B, --url, 'http://<node0.ip>:8000', --registry, sglang-router,
      --prefill, '1', --decode, '3', --router, 'http://<node0.ip>:8000', --direct, --over-rdma, prefill-0, <output_dir>/logs/<node0.host>_prefill_w0.out,
      --over-rdma, decode-0, <output_dir>/logs/<node1.host>_decode_w0.out, --over-rdma, decode-1, <output_dir>/logs/<node2.host>_decode_w1.out,
      --over-rdma, decode-2, <output_dir>/logs/<node3.host>_decode_w2.out, --check-answers, --worker, prefill-0, 'http://<node0.ip>:6100',
      '7200', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, decode-0, 'http://<node1.ip>:6100', '-', <output_dir>/logs/<node1.host>_decode_w0.out,
      --worker, decode-1, 'http://<node2.ip>:6100', '-', <output_dir>/logs/<node2.host>_decode_w1.out, --worker, decode-2,
      'http://<node3.ip>:6100', '-', <output_dir>/logs/<node3.host>_decode_w2.out]
    log: canary.out
    kind: task
    after: [router-0, prefill-0, decode-0, decode-1, decode-2]
    timeout: 1800
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'prefill-0=http://<node0.ip>:6100/metrics', 'prefill-0=http://<node0.ip>:6100/v1/loads?format=prometheus', 'decode-0=http://<node1.ip>:6100/metrics',
      'decode-0=http://<node1.ip>:6100/v1/loads?format=prometheus', 'decode-1=http://<node2.ip>:6100/metrics', 'decode-1=http://<node2.ip>:6100/v1/loads?format=prometheus',
      'decode-2=http://<node3.ip>:6100/metrics', 'decode-2=http://<node3.ip>:6100/v1/loads?format=prometheus', 'router-0=http://<node0.ip>:29000/metrics']
    log: metrics.out
    after: [prefill-0, decode-0, decode-1, decode-2, router-0, canary]
    stop_seconds: 5
    critical: false
  - name: benchmark-check
    role: benchmark-check
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, replay, --model=Qwen3-32B, --url, 'http://<node0.ip>:8000', '--dump=/work/dumps/rollout_data/{rollout_id}.pt',
      --rollouts=3, --tokenizer=, --suffix=, --results, <output_dir>/logs/replay, --pause-file, <output_dir>/logs/paused,
      '--worker=prefill-0=http://<node0.ip>:6100', '--worker=decode-0=http://<node1.ip>:6100', '--worker=decode-1=http://<node2.ip>:6100',
      '--worker=decode-2=http://<node3.ip>:6100', --native, --check]
    log: benchmark-check.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: sglang, SRT_WORKER_NODES: '<node0.host>,<node1.host>,<node2.host>,<node3.host>', SRT_GPUS_PER_NODE: '4',
      SRT_FRONTEND_HOST: <node0.ip>, SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: Qwen3-32B, SRT_PREFILL_IPS: <node0.ip>, SRT_PREFILL_ENDPOINTS: '<node0.ip>:6100',
      SRT_DECODE_IPS: '<node1.ip>,<node2.ip>,<node3.ip>', SRT_DECODE_ENDPOINTS: '<node1.ip>:6100,<node2.ip>:6100,<node3.ip>:6100',
      AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:6100/metrics,http://<node1.ip>:6100/metrics,http://<node2.ip>:6100/metrics,http://<node3.ip>:6100/metrics',
      PDCTL_LOGS: <output_dir>/logs}
    timeout: 1800
    reports: true
  - name: benchmark
    role: benchmark
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, replay, --model=Qwen3-32B, --url, 'http://<node0.ip>:8000', '--dump=/work/dumps/rollout_data/{rollout_id}.pt',
      --rollouts=3, --tokenizer=, --suffix=, --results, <output_dir>/logs/replay, --pause-file, <output_dir>/logs/paused,
      '--worker=prefill-0=http://<node0.ip>:6100', '--worker=decode-0=http://<node1.ip>:6100', '--worker=decode-1=http://<node2.ip>:6100',
      '--worker=decode-2=http://<node3.ip>:6100', --native]
    log: benchmark.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: sglang, SRT_WORKER_NODES: '<node0.host>,<node1.host>,<node2.host>,<node3.host>', SRT_GPUS_PER_NODE: '4',
      SRT_FRONTEND_HOST: <node0.ip>, SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: Qwen3-32B, SRT_PREFILL_IPS: <node0.ip>, SRT_PREFILL_ENDPOINTS: '<node0.ip>:6100',
      SRT_DECODE_IPS: '<node1.ip>,<node2.ip>,<node3.ip>', SRT_DECODE_ENDPOINTS: '<node1.ip>:6100,<node2.ip>:6100,<node3.ip>:6100',
      AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:6100/metrics,http://<node1.ip>:6100/metrics,http://<node2.ip>:6100/metrics,http://<node3.ip>:6100/metrics',
      PDCTL_LOGS: <output_dir>/logs}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    after: [prefill-0, decode-0, decode-1, decode-2, router-0, canary, benchmark-check]
    reports: true
    results: {folder: replay}
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --registry, sglang-router, 'http://<node0.ip>:8000',
      --pause-file, <output_dir>/logs/paused, --server, router-0, 'http://<node0.ip>:8000/health', --worker, prefill-0, 'http://<node0.ip>:6100',
      '7200', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, decode-0, 'http://<node1.ip>:6100', '-', <output_dir>/logs/<node1.host>_decode_w0.out,
      --worker, decode-1, 'http://<node2.ip>:6100', '-', <output_dir>/logs/<node2.host>_decode_w1.out, --worker, decode-2,
      'http://<node3.ip>:6100', '-', <output_dir>/logs/<node3.host>_decode_w2.out]
    log: watchdog.out
    after: [prefill-0, decode-0, decode-1, decode-2, router-0, canary]
    reports: true
  ready_after: [prefill-0, decode-0, decode-1, decode-2, router-0, canary]
  until: [benchmark-check, benchmark]
  watch:
    fatal: ['(?:Scheduler|Manager|Controller|Router|Thread|Client) hit an exception: ', Received sigquit from a child process]
    phases:
    - [Init torch distributed begin, connecting its ranks]
    - [Load weight begin, loading weights]
    - [Load weight end, weights loaded]
    - [KV Cache is|Memory pool end, KV cache allocated]
    - ['Allocating .{0,40}host memory', allocating host memory]
    - ['Capture [\w ]{0,30}graph begin', capturing CUDA graphs]
    - [The server is fired up, loaded]
    - [Loading weights, loading weights]
    - ['(?i)loading[\w -]{0,40}(?:shards|weights)[\w ]{0,40}: {1,3}([0-9]{1,3})%', 'loading weights, {}%']
    - ['DeepGEMM warmup: {1,3}([0-9]{1,3})%', 'compiling kernels, {}%']
    - [Autotuning process starts, tuning kernels]
    - ['Capturing [^:\n]{0,80}: {1,3}([0-9]{1,3})%', 'capturing CUDA graphs, {}%']
    - [Registered base model|Application startup complete, loaded]
  url: http://<node0.ip>:8000
  model: Qwen3-32B
  ports:
  - {node: 0, number: 6100, owner: prefill-0, use: HTTP}
  - {node: 0, number: 7200, owner: prefill-0, use: bootstrap}
  - {node: 0, number: 17500, owner: prefill-0, use: NCCL}
  - {node: 1, number: 6100, owner: decode-0, use: HTTP}
  - {node: 1, number: 17501, owner: decode-0, use: NCCL}
  - {node: 2, number: 6100, owner: decode-1, use: HTTP}
  - {node: 2, number: 17502, owner: decode-1, use: NCCL}
  - {node: 3, number: 6100, owner: decode-2, use: HTTP}
  - {node: 3, number: 17503, owner: decode-2, use: NCCL}
  - {node: 0, number: 8000, owner: router-0, use: public, pinned: true}
  - {node: 0, number: 29000, owner: router-0, use: router metrics}
  files:
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"Qwen3-32B\",\n  \"router\": {\n    \"type\": \"sglang-router\"\
      ,\n    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 4,\n      \"api\": \"native\"\
      ,\n      \"url\": \"http://<node0.ip>:6100\",\n      \"bootstrap_port\": \"7200\"\n    },\n    {\n      \"name\": \"\
      decode-0\",\n      \"role\": \"decode\",\n      \"gpus\": 4,\n      \"api\": \"native\",\n      \"url\": \"http://<node1.ip>:6100\"\
      ,\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"decode-1\",\n      \"role\": \"decode\",\n     \
      \ \"gpus\": 4,\n      \"api\": \"native\",\n      \"url\": \"http://<node2.ip>:6100\",\n      \"bootstrap_port\": null\n\
      \    },\n    {\n      \"name\": \"decode-2\",\n      \"role\": \"decode\",\n      \"gpus\": 4,\n      \"api\": \"native\"\
      ,\n      \"url\": \"http://<node3.ip>:6100\",\n      \"bootstrap_port\": null\n    }\n  ],\n  \"store\": null,\n  \"\
      variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n    \"PDCTL_MODEL\": \"Qwen3-32B\",\n    \"PDCTL_ENGINE_ADDRS\"\
      : \"<node0.ip>:6100 <node1.ip>:6100 <node2.ip>:6100 <node3.ip>:6100\"\n  },\n  \"trainers\": {\n    \"slime\": {\n \
      \     \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\",\n        \"<node1.ip>:6100\"\
      ,\n        \"<node2.ip>:6100\",\n        \"<node3.ip>:6100\"\n      ],\n      \"refusals\": []\n    },\n    \"miles\"\
      : {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\",\n        \"<node1.ip>:6100\"\
      ,\n        \"<node2.ip>:6100\",\n        \"<node3.ip>:6100\",\n        \"--rollout-num-gpus\",\n        \"16\",\n  \
      \      \"--rollout-num-gpus-per-engine\",\n        \"4\",\n        \"--rollout-external-router-pd\"\n      ],\n    \
      \  \"refusals\": []\n    }\n  }\n}\n"}
  host_memory_limit: 901943132160
  env: {SRTCTL_OUTPUT_DIR: <output_dir>, SRTCTL_SOURCE_DIR: /work}
  directories: [/work/configs]
  output_root: /work/outputs
  survey:
    needs:
    - nodes: [0]
      container:
        image: /images/sglang.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /models/Qwen3-32B, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/Qwen3-32B]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [python3]
      modules: [sglang, sglang_router]
      gpus: [0, 1, 2, 3]
      rdma: wanted
    - nodes: [1, 2, 3]
      container:
        image: /images/sglang.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /models/Qwen3-32B, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/Qwen3-32B]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [python3]
      modules: [sglang]
      gpus: [0, 1, 2, 3]
      rdma: wanted
  signals:
    request_gauges: [num_(running|queue|\w+_queue)_reqs$]
    work_counters: ['num_(used_|total_)?tokens$']
    heartbeats: ['sglang:scheduler_idle_seconds_total']
    work_lines: [Prefill batch, Decode batch]
    pause_lines: [T /pause_generation, T /release_memory_occ]
    resume_lines: [T /continue_generation, T /resume_memory_occ]
    prefill_queues:
    - ['sglang:num_queue_reqs']
    - [sglang_queues_waiting]
    decode_queues:
    - ['sglang:num_decode_prealloc_queue_reqs', 'sglang:num_queue_reqs']
    - [sglang_disagg_decode_prealloc_queue_reqs, sglang_queues_waiting]
    running: ['sglang:num_running_reqs', sglang_num_running_reqs]
    kv_usage: ['sglang:token_usage', sglang_token_usage]
    prompt_tokens: ['sglang:realtime_tokens_total{prefill_compute}', 'sglang:prompt_tokens_total']
    output_tokens: ['sglang:realtime_tokens_total{decode}', 'sglang:generation_tokens_total', 'sglang:inter_token_latency_seconds_count']
    transferring: ['sglang:num_prefill_inflight_queue_reqs', sglang_disagg_prefill_inflight_queue_reqs]
    preemptions: ['sglang:num_retracted_requests_total']
    cache_hits:
    - ['sglang:realtime_tokens_total{prefill_cache}', 'sglang:realtime_tokens_total{prefill_cache}', 'sglang:realtime_tokens_total{prefill_compute}']
    request_time: ['sglang:e2e_request_latency_seconds']
    queue_time: ['sglang:queue_time_seconds']
    prefill_time: ['sglang:per_stage_req_latency_seconds{prefill_forward}']
    transfer_time: ['sglang:kv_transfer_latency_ms', 'sglang:per_stage_req_latency_seconds{prefill_transfer_kv_cache}']
    allocation_time: ['sglang:per_stage_req_latency_seconds{decode_bootstrap}']
    token_time: ['sglang:inter_token_latency_seconds']
  benchmark: replay
  metrics_file: raw_prometheus.jsonl
  telemetry: {interval_seconds: 1.0, clock_node: 0, clock_address: <node0.ip>}
