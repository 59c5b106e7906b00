diagnostics: ['line 4: note[engine-version]', 'line 4: note[gpu-memory]']
plan:
  name: vllm_direct
  nodes: 1
  gpus_per_node: 4
  components:
  - nodes: 1
    options: [--job-name=vllm_direct, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=1,
      --ntasks=1, --ntasks-per-node=1, --gpus-per-node=4, --segment=1, '--time=01:00:00']
  workers:
  - role: agg
    index: 0
    slots:
    - node: 0
      gpus: [0, 1, 2, 3]
  processes:
  - name: agg-0
    role: agg
    stage: workers
    node: 0
    argv: [vllm, serve, /model, --host, 0.0.0.0, --port, '8000', --served-model-name, m, --device-ids, '0,1,2,3', --tensor-parallel-size,
      '4']
    log: <node0.host>_agg_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, VLLM_NIXL_SIDE_CHANNEL_PORT: '5400', VLLM_NIXL_SIDE_CHANNEL_HOST: <node0.ip>, VLLM_PORT: '20000'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:8000/health', value: 200}
    timeout: 1800
    worker: agg-0
  - name: canary
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, canary, --model=m, --url, 'http://<node0.ip>:8000', --registry, none, --prefill,
      '0', --decode, '1', --check-answers, --worker, agg-0, 'http://<node0.ip>:8000', '-', <output_dir>/logs/<node0.host>_agg_w0.out]
    log: canary.out
    kind: task
    after: [agg-0]
    timeout: 1800
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'agg-0=http://<node0.ip>:8000/metrics']
    log: metrics.out
    after: [agg-0, canary]
    stop_seconds: 5
    critical: false
  - name: benchmark-check
    role: benchmark-check
    stage: workload
    node: 0
    argv: [python3, /pdctl/runtime.pyz, aiperf, --model=m, --url, 'http://<node0.ip>:8000', --name=vllm_direct, --tokenizer,
      /model, --results, /logs/router-bench_14000_200, --suffix, gpus_4, '--worker=agg-0=http://<node0.ip>:8000', '--run=_prefix_0.5,20,--synthetic-input-tokens-mean=7000,--random-seed=0,--prefix-prompt-length=7000,--num-prefix-prompts=20',
      --install, --check, --, --endpoint-type, chat, --streaming, --tokenizer-trust-remote-code, --synthetic-input-tokens-stddev,
      '0', --output-tokens-mean, '200', --request-count, '200', --num-dataset-entries, '200', --extra-inputs, 'ignore_eos:true']
    log: benchmark-check.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: vllm, SRT_WORKER_NODES: <node0.host>, SRT_GPUS_PER_NODE: '4', SRT_FRONTEND_HOST: <node0.ip>,
      SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: m, SRT_AGG_IPS: <node0.ip>, SRT_AGG_ENDPOINTS: '<node0.ip>:8000', AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:8000/metrics',
      PDCTL_LOGS: /logs}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    timeout: 1800
    reports: true
  - name: benchmark
    role: benchmark
    stage: workload
    node: 0
    argv: [python3, /pdctl/runtime.pyz, aiperf, --model=m, --url, 'http://<node0.ip>:8000', --name=vllm_direct, --tokenizer,
      /model, --results, /logs/router-bench_14000_200, --suffix, gpus_4, '--worker=agg-0=http://<node0.ip>:8000', '--run=_prefix_0.5,20,--synthetic-input-tokens-mean=7000,--random-seed=0,--prefix-prompt-length=7000,--num-prefix-prompts=20',
      --install, --, --endpoint-type, chat, --streaming, --tokenizer-trust-remote-code, --synthetic-input-tokens-stddev, '0',
      --output-tokens-mean, '200', --request-count, '200', --num-dataset-entries, '200', --extra-inputs, 'ignore_eos:true']
    log: benchmark.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: vllm, SRT_WORKER_NODES: <node0.host>, SRT_GPUS_PER_NODE: '4', SRT_FRONTEND_HOST: <node0.ip>,
      SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: m, SRT_AGG_IPS: <node0.ip>, SRT_AGG_ENDPOINTS: '<node0.ip>:8000', AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:8000/metrics',
      PDCTL_LOGS: /logs}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [agg-0, canary, benchmark-check]
    reports: true
    results: {folder: router-bench_14000_200}
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --pause-file, <output_dir>/logs/paused, --may-pause,
      --worker, agg-0, 'http://<node0.ip>:8000', '-', <output_dir>/logs/<node0.host>_agg_w0.out]
    log: watchdog.out
    after: [agg-0, canary]
    reports: true
  ready_after: [agg-0, canary]
  until: [benchmark-check, benchmark]
  watch:
    fatal: [EngineCore failed to start, EngineCore encountered a fatal error, WorkerProc failed to start]
    phases:
    - [distributed_init_method=, connecting its ranks]
    - [Starting to load model, loading weights]
    - [Model loading took, weights loaded]
    - [GPU KV cache size, KV cache allocated]
    - [torch\.compile takes, tuning kernels]
    - [Loading weights, loading weights]
    - ['(?i)loading[\w -]{0,40}(?:shards|weights)[\w ]{0,40}: {1,3}([0-9]{1,3})%', 'loading weights, {}%']
    - ['DeepGEMM warmup: {1,3}([0-9]{1,3})%', 'compiling kernels, {}%']
    - [Autotuning process starts, tuning kernels]
    - ['Capturing [^:\n]{0,80}: {1,3}([0-9]{1,3})%', 'capturing CUDA graphs, {}%']
    - [Registered base model|Application startup complete, loaded]
  url: http://<node0.ip>:8000
  model: m
  ports:
  - {node: 0, number: 8000, owner: agg-0, use: public, pinned: true}
  - {node: 0, number: 5400, owner: agg-0, use: NIXL}
  - {node: 0, number: 5200, owner: agg-0, use: KV events}
  - {node: 0, number: 20000, owner: agg-0, use: vLLM, count: 50}
  files:
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"m\",\n  \"router\": {\n    \"type\": \"vllm\",\n  \
      \  \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"agg-0\",\n      \"role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"native\",\n \
      \     \"url\": \"http://<node0.ip>:8000\",\n      \"bootstrap_port\": null\n    }\n  ],\n  \"store\": null,\n  \"variables\"\
      : {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n    \"PDCTL_MODEL\": \"m\",\n    \"PDCTL_ENGINE_ADDRS\"\
      : \"<node0.ip>:8000\"\n  },\n  \"trainers\": {\n    \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\"\
      ,\n        \"<node0.ip>:8000\"\n      ],\n      \"refusals\": [\n        {\n          \"message\": \"slime drives SGLang's\
      \ own API, which workers behind vllm do not have\",\n          \"fix\": \"use the sglang engine and frontend.type: sglang-router\"\
      \n        }\n      ]\n    },\n    \"miles\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n \
      \       \"<node0.ip>:8000\",\n        \"--rollout-num-gpus\",\n        \"4\",\n        \"--rollout-num-gpus-per-engine\"\
      ,\n        \"4\"\n      ],\n      \"refusals\": [\n        {\n          \"message\": \"miles drives SGLang's own API,\
      \ which workers behind vllm do not have\",\n          \"fix\": \"use the sglang engine and frontend.type: sglang-router\"\
      \n        }\n      ]\n    }\n  }\n}\n"}
  host_memory_limit: 901943132160
  env: {SRTCTL_OUTPUT_DIR: <output_dir>, SRTCTL_SOURCE_DIR: /work}
  directories: [/work/configs]
  output_root: /work/outputs
  survey:
    needs:
    - nodes: [0]
      container:
        image: /images/vllm.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /models/m, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/vllm.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [vllm, python3]
      gpus: [0, 1, 2, 3]
  signals:
    held: ['vllm:num_requests_running', 'vllm:num_requests_waiting']
    request_gauges: [num_requests_(running|waiting)$]
    prefill_queues:
    - ['vllm:num_requests_waiting']
    decode_queues:
    - ['vllm:num_requests_waiting']
    running: ['vllm:num_requests_running']
    kv_usage: ['vllm:kv_cache_usage_perc', 'vllm:gpu_cache_usage_perc']
    prompt_tokens: ['vllm:prompt_tokens_total']
    output_tokens: ['vllm:generation_tokens_total', 'vllm:inter_token_latency_seconds_count']
    preemptions: ['vllm:num_preemptions_total']
    cache_hits:
    - ['vllm:prefix_cache_hits_total', 'vllm:prefix_cache_queries_total']
    request_time: ['vllm:e2e_request_latency_seconds']
    queue_time: ['vllm:request_queue_time_seconds']
    prefill_time: ['vllm:request_prefill_time_seconds']
    transfer_time: ['vllm:nixl_xfer_time_seconds']
    token_time: ['vllm:inter_token_latency_seconds', 'vllm:time_per_output_token_seconds']
  benchmark: router
  metrics_file: raw_prometheus.jsonl
  telemetry: {interval_seconds: 1.0, clock_node: 0, clock_address: <node0.ip>}
  closing:
  - name: last-look
    role: closing
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, last_look, --model=m, --url, 'http://<node0.ip>:8000', --stall-seconds=60,
      --pause-file, <output_dir>/logs/paused, --may-pause, --worker, agg-0, 'http://<node0.ip>:8000', '-', <output_dir>/logs/<node0.host>_agg_w0.out]
    log: last_look.out
    kind: task
    reports: true
