diagnostics: ['line 4: note[engine-version]', 'line 4: note[gpu-memory]']
plan:
  name: sglang_router
  nodes: 3
  gpus_per_node: 4
  components:
  - nodes: 3
    options: [--job-name=sglang_router, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=3,
      --ntasks=3, --ntasks-per-node=1, --gpus-per-node=4, --segment=3, '--time=01:00:00']
  workers:
  - role: prefill
    index: 0
    slots:
    - node: 0
      gpus: [0, 1]
  - role: prefill
    index: 1
    slots:
    - node: 0
      gpus: [2, 3]
  - role: decode
    index: 0
    slots:
    - node: 1
      gpus: [0, 1, 2, 3]
    - node: 2
      gpus: [0, 1, 2, 3]
  processes:
  - name: prefill-0
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, m, --port, '6100', --nccl-port, '17500',
      --disaggregation-bootstrap-port, '7200', --host, 0.0.0.0, --disaggregation-mode, prefill, --kv-events-config, '{"publisher":
        "zmq", "topic": "kv-events", "endpoint": "tcp://*:5200"}', --dp-size, '2', --enable-dp-attention, --tp-size, '2']
    log: <node0.host>_prefill_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, PROFILING_MODE: prefill, PROFILE_TYPE: torch, PROFILE_PREFILL_START_STEP: '1', PROFILE_PREFILL_STOP_STEP: '4',
      SGLANG_TORCH_PROFILER_DIR: /logs/profiles/prefill, PDCTL_PROFILES: /logs/profiles/prefill, CUDA_VISIBLE_DEVICES: '0,1'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: profiles, text: mkdir -p "$PDCTL_PROFILES"}
    gpus: [0, 1]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:6100/health', value: 200}
    timeout: 1800
    worker: prefill-0
  - name: prefill-1
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, m, --port, '6132', --nccl-port, '17501',
      --disaggregation-bootstrap-port, '7201', --host, 0.0.0.0, --disaggregation-mode, prefill, --kv-events-config, '{"publisher":
        "zmq", "topic": "kv-events", "endpoint": "tcp://*:5202"}', --dp-size, '2', --enable-dp-attention, --tp-size, '2']
    log: <node0.host>_prefill_w1.out
    env: {HEAD_NODE_IP: <node0.ip>, PROFILING_MODE: prefill, PROFILE_TYPE: torch, PROFILE_PREFILL_START_STEP: '1', PROFILE_PREFILL_STOP_STEP: '4',
      SGLANG_TORCH_PROFILER_DIR: /logs/profiles/prefill, PDCTL_PROFILES: /logs/profiles/prefill, CUDA_VISIBLE_DEVICES: '2,3'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: profiles, text: mkdir -p "$PDCTL_PROFILES"}
    gpus: [2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:6132/health', value: 200}
    timeout: 1800
    worker: prefill-1
  - name: decode-0
    role: decode
    stage: workers
    node: 1
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, m, --port, '6100', --nccl-port, '17502',
      --host, 0.0.0.0, --disaggregation-mode, decode, --dist-init-addr, '<node1.ip>:8300', --nnodes, '2', --node-rank, '0',
      --tp-size, '8']
    log: <node1.host>_decode_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, PROFILING_MODE: decode, PROFILE_TYPE: torch, PROFILE_DECODE_START_STEP: '2', PROFILE_DECODE_STOP_STEP: '6',
      SGLANG_TORCH_PROFILER_DIR: /logs/profiles/decode, PDCTL_PROFILES: /logs/profiles/decode}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: profiles, text: mkdir -p "$PDCTL_PROFILES"}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node1.ip>:6100/health', value: 200}
    timeout: 1800
    restart: {always: false, attempts: 3, pause: 10, longest_pause: 300}
    worker: decode-0
  - name: decode-0.1
    role: decode
    stage: workers
    node: 2
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, m, --port, '0', --nccl-port, '17503',
      --host, 0.0.0.0, --disaggregation-mode, decode, --dist-init-addr, '<node1.ip>:8300', --nnodes, '2', --node-rank, '1',
      --tp-size, '8']
    log: <node2.host>_decode_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, PROFILING_MODE: decode, PROFILE_TYPE: torch, PROFILE_DECODE_START_STEP: '2', PROFILE_DECODE_STOP_STEP: '6',
      SGLANG_TORCH_PROFILER_DIR: /logs/profiles/decode, PDCTL_PROFILES: /logs/profiles/decode}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: profiles, text: mkdir -p "$PDCTL_PROFILES"}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    restart: {always: false, attempts: 3, pause: 10, longest_pause: 300}
    worker: decode-0
  - name: router-0
    role: frontend
    stage: routers
    node: 0
    argv: [python3, -m, sglang_router.launch_router, --pd-disaggregation, --prefill, 'http://<node0.ip>:6100', '7200', --prefill,
      'http://<node0.ip>:6132', '7201', --decode, 'http://<node1.ip>:6100', --host, 0.0.0.0, --port, '8000', --policy, round_robin]
    log: <node0.host>_router_0.out
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [prefill-0, prefill-1, decode-0, decode-0.1]
    probes:
    - {kind: http, target: 'http://<node0.ip>:8000/health', value: 200}
    timeout: 1800
  - name: canary
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, canary, --model=m, --url, 'http://<node0.ip>:8000', --registry, sglang-router,
      --prefill, '2', --decode, '1', --router, 'http://<node0.ip>:8000', --direct, --over-rdma, prefill-0, <output_dir>/logs/<node0.host>_prefill_w0.out,
      --over-rdma, prefill-1, <output_dir>/logs/<node0.host>_prefill_w1.out, --over-rdma, decode-0, <output_dir>/logs/<node1.host>_decode_w0.out,
      --over-rdma, decode-0.1, <output_dir>/logs/<node2.host>_decode_w0.out, --check-answers, --worker, prefill-0, 'http://<node0.ip>:6100',
      '7200', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, prefill-1, 'http://<node0.ip>:6132', '7201', <output_dir>/logs/<node0.host>_prefill_w1.out,
      --worker, decode-0, 'http://<node1.ip>:6100', '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: canary.out
    kind: task
    after: [router-0, prefill-0, prefill-1, decode-0, decode-0.1]
    timeout: 1800
    reports: true
  - name: profile
    role: profile
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, start_profile, --worker, prefill-0, 'http://<node0.ip>:6100', '{"start_step":
        1, "num_steps": 3, "activities": ["CPU", "GPU"]}', --worker, prefill-1, 'http://<node0.ip>:6132', '{"start_step":
        1, "num_steps": 3, "activities": ["CPU", "GPU"]}', --worker, decode-0, 'http://<node1.ip>:6100', '{"start_step": 2,
        "num_steps": 4, "activities": ["CPU", "GPU"]}']
    log: profile.out
    kind: task
    after: [prefill-0, prefill-1, decode-0, decode-0.1, router-0, canary]
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'prefill-0=http://<node0.ip>:6100/metrics', 'prefill-0=http://<node0.ip>:6100/v1/loads?format=prometheus', 'prefill-1=http://<node0.ip>:6132/metrics',
      'prefill-1=http://<node0.ip>:6132/v1/loads?format=prometheus', 'decode-0=http://<node1.ip>:6100/metrics', 'decode-0=http://<node1.ip>:6100/v1/loads?format=prometheus',
      'router-0=http://<node0.ip>:29000/metrics']
    log: metrics.out
    after: [prefill-0, prefill-1, decode-0, decode-0.1, router-0, canary, profile]
    stop_seconds: 5
    critical: false
  - name: benchmark
    role: benchmark
    stage: workload
    node: 0
    argv: [python3, /pdctl/runtime.pyz, load, --model=m, --url, 'http://<node0.ip>:8000', --name=sglang_router, --tokenizer,
      /model, --results, /logs/sa-bench_isl_1024_osl_128, --suffix, gpus_12_ctx_4_gen_8, '--worker=prefill-0=http://<node0.ip>:6100',
      '--worker=prefill-1=http://<node0.ip>:6132', '--worker=decode-0=http://<node1.ip>:6100', --isl, '1024', --osl, '128',
      --range-ratio, '0.8', --concurrencies, '4,8', --request-rate, inf, --prompts-mult, '10', --warmup-mult, '2', --seed,
      '0', --chat-template]
    log: benchmark.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: sglang, SRT_WORKER_NODES: '<node0.host>,<node1.host>,<node2.host>', SRT_GPUS_PER_NODE: '4',
      SRT_FRONTEND_HOST: <node0.ip>, SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: m, SRT_PREFILL_IPS: '<node0.ip>,<node0.ip>',
      SRT_PREFILL_ENDPOINTS: '<node0.ip>:6100,<node0.ip>:6132', SRT_DECODE_IPS: <node1.ip>, SRT_DECODE_ENDPOINTS: '<node1.ip>:6100',
      AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:6100/metrics,http://<node0.ip>:6132/metrics,http://<node1.ip>:6100/metrics',
      PDCTL_LOGS: /logs}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [prefill-0, prefill-1, decode-0, decode-0.1, router-0, canary, profile]
    reports: true
    results:
      folder: sa-bench_isl_1024_osl_128
      concurrencies: [4, 8]
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --optional=decode, --registry, sglang-router,
      'http://<node0.ip>:8000', --pause-file, <output_dir>/logs/paused, --server, router-0, 'http://<node0.ip>:8000/health',
      --worker, prefill-0, 'http://<node0.ip>:6100', '7200', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, prefill-1,
      'http://<node0.ip>:6132', '7201', <output_dir>/logs/<node0.host>_prefill_w1.out, --worker, decode-0, 'http://<node1.ip>:6100',
      '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: watchdog.out
    after: [prefill-0, prefill-1, decode-0, decode-0.1, router-0, canary, profile]
    reports: true
  ready_after: [prefill-0, prefill-1, decode-0, decode-0.1, router-0, canary, profile]
  until: [benchmark]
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
    settle_seconds: 600
  url: http://<node0.ip>:8000
  model: m
  ports:
  - {node: 0, number: 6100, owner: prefill-0, use: HTTP}
  - {node: 0, number: 7200, owner: prefill-0, use: bootstrap}
  - {node: 0, number: 6113, owner: prefill-0, use: DP handshake, pinned: true}
  - {node: 0, number: 6333, owner: prefill-0, use: DP attention, count: 7, pinned: true}
  - {node: 0, number: 17500, owner: prefill-0, use: NCCL}
  - {node: 0, number: 5200, owner: prefill-0, use: KV events, count: 2}
  - {node: 0, number: 6132, owner: prefill-1, use: HTTP}
  - {node: 0, number: 7201, owner: prefill-1, use: bootstrap}
  - {node: 0, number: 6145, owner: prefill-1, use: DP handshake, pinned: true}
  - {node: 0, number: 6365, owner: prefill-1, use: DP attention, count: 7, pinned: true}
  - {node: 0, number: 17501, owner: prefill-1, use: NCCL}
  - {node: 0, number: 5202, owner: prefill-1, use: KV events, count: 2}
  - {node: 1, number: 6100, owner: decode-0, use: HTTP}
  - {node: 1, number: 8300, owner: decode-0, use: rendezvous, count: 14}
  - {node: 1, number: 17502, owner: decode-0, use: NCCL}
  - {node: 2, number: 17503, owner: decode-0.1, use: NCCL}
  - {node: 0, number: 8000, owner: router-0, use: public, pinned: true}
  - {node: 0, number: 29000, owner: router-0, use: router metrics}
  files:
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"m\",\n  \"router\": {\n    \"type\": \"sglang-router\"\
      ,\n    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"native\"\
      ,\n      \"url\": \"http://<node0.ip>:6100\",\n      \"bootstrap_port\": \"7200\"\n    },\n    {\n      \"name\": \"\
      prefill-1\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"native\",\n      \"url\": \"http://<node0.ip>:6132\"\
      ,\n      \"bootstrap_port\": \"7201\"\n    },\n    {\n      \"name\": \"decode-0\",\n      \"role\": \"decode\",\n \
      \     \"gpus\": 8,\n      \"api\": \"native\",\n      \"url\": \"http://<node1.ip>:6100\",\n      \"bootstrap_port\"\
      : null\n    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n\
      \    \"PDCTL_MODEL\": \"m\",\n    \"PDCTL_ENGINE_ADDRS\": \"<node0.ip>:6100 <node0.ip>:6132 <node1.ip>:6100\"\n  },\n\
      \  \"trainers\": {\n    \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\"\
      ,\n        \"<node0.ip>:6132\",\n        \"<node1.ip>:6100\"\n      ],\n      \"refusals\": []\n    },\n    \"miles\"\
      : {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\",\n        \"<node0.ip>:6132\"\
      ,\n        \"<node1.ip>:6100\",\n        \"--rollout-num-gpus\",\n        \"12\",\n        \"--rollout-num-gpus-per-engine\"\
      ,\n        \"2\",\n        \"--rollout-external-router-pd\"\n      ],\n      \"refusals\": [\n        {\n          \"\
      message\": \"miles takes one size for all engines, and these have 2 and 8 GPUs\",\n          \"fix\": \"give prefill\
      \ and decode the same `gpus`\"\n        }\n      ]\n    }\n  }\n}\n"}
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
        - {source: /models/m, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [python3]
      modules: [sglang_router]
      gpus: [0, 1, 2, 3]
      rdma: wanted
    - nodes: [1, 2]
      container:
        image: /images/sglang.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /models/m, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      gpus: [0, 1, 2, 3]
      rdma: wanted
    nvlink_workers: [decode-0]
    masked: [prefill-0, prefill-1]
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
  benchmark: sa-bench
  metrics_file: raw_prometheus.jsonl
  telemetry: {interval_seconds: 1.0, clock_node: 0, clock_address: <node0.ip>}
