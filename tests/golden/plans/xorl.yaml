diagnostics: ['line 7: note[engine-version]', 'line 20: warning[unknown-choice]', 'line 7: note[gpu-memory]']
plan:
  name: xorl-on-policy
  nodes: 2
  gpus_per_node: 4
  components:
  - nodes: 2
    options: [--job-name=xorl-on-policy, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=2,
      --ntasks=2, --ntasks-per-node=1, --gpus-per-node=4, --segment=2, '--time=12:00:00']
  workers:
  - role: agg
    index: 0
    slots:
    - node: 0
      gpus: [0, 1, 2, 3]
  - role: agg
    index: 1
    slots:
    - node: 1
      gpus: [0, 1, 2, 3]
  processes:
  - name: agg-0
    role: agg
    stage: workers
    node: 0
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, Qwen3-32B, --port, '6100', --nccl-port,
      '17500', --host, 0.0.0.0, --disable-custom-all-reduce, --enable-fp32-lm-head, --enable-metrics, --rl-on-policy-target,
      xorl-batch-invariant, --tp-size, '4']
    log: <node0.host>_agg_w0.out
    env: {HEAD_NODE_IP: <node0.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/xorl-sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/Qwen3-32B, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:6100/health', value: 200}
    timeout: 1800
    worker: agg-0
  - name: agg-1
    role: agg
    stage: workers
    node: 1
    argv: [python3, -m, sglang.launch_server, --model-path, /model, --served-model-name, Qwen3-32B, --port, '6100', --nccl-port,
      '17501', --host, 0.0.0.0, --disable-custom-all-reduce, --enable-fp32-lm-head, --enable-metrics, --rl-on-policy-target,
      xorl-batch-invariant, --tp-size, '4']
    log: <node1.host>_agg_w1.out
    env: {HEAD_NODE_IP: <node0.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/xorl-sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/Qwen3-32B, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node1.ip>:6100/health', value: 200}
    timeout: 1800
    worker: agg-1
  - name: router-0
    role: frontend
    stage: routers
    node: 0
    argv: [python3, -m, sglang_router.launch_router, --worker-urls, 'http://<node0.ip>:6100', 'http://<node1.ip>:6100', --host,
      0.0.0.0, --port, '8000']
    log: <node0.host>_router_0.out
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    container:
      image: /images/xorl-sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/Qwen3-32B, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [agg-0, agg-1]
    probes:
    - {kind: http, target: 'http://<node0.ip>:8000/health', value: 200}
    timeout: 1800
  - name: canary
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, canary, --model=Qwen3-32B, --url, 'http://<node0.ip>:8000', --registry, sglang-router,
      --prefill, '0', --decode, '2', --router, 'http://<node0.ip>:8000', --direct, --check-answers, --worker, agg-0, 'http://<node0.ip>:6100',
      '-', <output_dir>/logs/<node0.host>_agg_w0.out, --worker, agg-1, 'http://<node1.ip>:6100', '-', <output_dir>/logs/<node1.host>_agg_w1.out]
    log: canary.out
    kind: task
    after: [router-0, agg-0, agg-1]
    timeout: 1800
    reports: true
  - name: leak-probe
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, leak_probe, --prompt-tokens=2000, --seconds=60, --worker, agg-0, 'http://<node0.ip>:6100',
      '-', <output_dir>/logs/<node0.host>_agg_w0.out, --worker, agg-1, 'http://<node1.ip>:6100', '-', <output_dir>/logs/<node1.host>_agg_w1.out]
    log: leak_probe.out
    kind: task
    after: [agg-0, agg-1, router-0, canary]
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'agg-0=http://<node0.ip>:6100/metrics', 'agg-0=http://<node0.ip>:6100/v1/loads?format=prometheus', 'agg-1=http://<node1.ip>:6100/metrics',
      'agg-1=http://<node1.ip>:6100/v1/loads?format=prometheus', 'router-0=http://<node0.ip>:29000/metrics']
    log: metrics.out
    after: [agg-0, agg-1, router-0, canary, leak-probe]
    stop_seconds: 5
    critical: false
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --registry, sglang-router, 'http://<node0.ip>:8000',
      --pause-file, <output_dir>/logs/paused, --may-pause, --server, router-0, 'http://<node0.ip>:8000/health', --worker,
      agg-0, 'http://<node0.ip>:6100', '-', <output_dir>/logs/<node0.host>_agg_w0.out, --worker, agg-1, 'http://<node1.ip>:6100',
      '-', <output_dir>/logs/<node1.host>_agg_w1.out]
    log: watchdog.out
    after: [agg-0, agg-1, router-0, canary, leak-probe]
    reports: true
  ready_after: [agg-0, agg-1, router-0, canary, leak-probe]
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
  - {node: 0, number: 6100, owner: agg-0, use: HTTP}
  - {node: 0, number: 17500, owner: agg-0, use: NCCL}
  - {node: 1, number: 6100, owner: agg-1, use: HTTP}
  - {node: 1, number: 17501, owner: agg-1, use: NCCL}
  - {node: 0, number: 8000, owner: router-0, use: public, pinned: true}
  - {node: 0, number: 29000, owner: router-0, use: router metrics}
  files:
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"Qwen3-32B\",\n  \"router\": {\n    \"type\": \"sglang-router\"\
      ,\n    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"agg-0\",\n      \"role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"native\",\n \
      \     \"url\": \"http://<node0.ip>:6100\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"agg-1\"\
      ,\n      \"role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"native\",\n      \"url\": \"http://<node1.ip>:6100\"\
      ,\n      \"bootstrap_port\": null\n    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"\
      http://<node0.ip>:8000\",\n    \"PDCTL_MODEL\": \"Qwen3-32B\",\n    \"PDCTL_ENGINE_ADDRS\": \"<node0.ip>:6100 <node1.ip>:6100\"\
      \n  },\n  \"trainers\": {\n    \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n    \
      \    \"<node0.ip>:6100\",\n        \"<node1.ip>:6100\"\n      ],\n      \"refusals\": []\n    },\n    \"miles\": {\n\
      \      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\",\n        \"<node1.ip>:6100\"\
      ,\n        \"--rollout-num-gpus\",\n        \"8\",\n        \"--rollout-num-gpus-per-engine\",\n        \"4\"\n    \
      \  ],\n      \"refusals\": []\n    }\n  }\n}\n"}
  host_memory_limit: 901943132160
  env: {SRTCTL_OUTPUT_DIR: <output_dir>, SRTCTL_SOURCE_DIR: /work}
  directories: [/work/configs]
  output_root: /work/outputs
  survey:
    needs:
    - nodes: [0]
      container:
        image: /images/xorl-sglang.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /models/Qwen3-32B, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/xorl-sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/Qwen3-32B]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [python3]
      modules: [sglang, sglang_router]
      gpus: [0, 1, 2, 3]
    - nodes: [1]
      container:
        image: /images/xorl-sglang.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /models/Qwen3-32B, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/xorl-sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/Qwen3-32B]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [python3]
      modules: [sglang]
      gpus: [0, 1, 2, 3]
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
  benchmark: manual
  metrics_file: raw_prometheus.jsonl
  telemetry: {interval_seconds: 1.0, clock_node: 0, clock_address: <node0.ip>}
