diagnostics: ['line 4: note[gpu-memory]']
plan:
  name: trtllm_serve
  nodes: 3
  gpus_per_node: 4
  components:
  - nodes: 3
    options: [--job-name=trtllm_serve, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=3,
      --ntasks=12, --ntasks-per-node=4, --gpus-per-node=4, --segment=3, '--time=01:00:00']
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
      gpus: [0, 1]
  processes:
  - name: prefill-0
    role: prefill
    stage: workers
    node: 0
    argv: [numactl, -m, '0,1', trtllm-llmapi-launch, trtllm-serve, /model, --host, 0.0.0.0, --port, '6100', --tensor_parallel_size,
      '2', --config, /logs/trtllm_config_prefill.yaml]
    log: <node0.host>_prefill_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, TRTLLM_EPLB_SHM_NAME: moe_shared_<job_id>_prefill_0, CUDA_VISIBLE_DEVICES: '0,1'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1]
    container:
      image: /images/trtllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:6100/health', value: 200}
    timeout: 1800
    worker: prefill-0
    tasks: 2
    srun: [--mpi=pmix, --oversubscribe, '--cpu-bind=verbose,none']
  - name: prefill-1
    role: prefill
    stage: workers
    node: 0
    argv: [numactl, -m, '0,1', trtllm-llmapi-launch, trtllm-serve, /model, --host, 0.0.0.0, --port, '6132', --tensor_parallel_size,
      '2', --config, /logs/trtllm_config_prefill.yaml]
    log: <node0.host>_prefill_w1.out
    env: {HEAD_NODE_IP: <node0.ip>, TRTLLM_EPLB_SHM_NAME: moe_shared_<job_id>_prefill_1, CUDA_VISIBLE_DEVICES: '2,3'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [2, 3]
    container:
      image: /images/trtllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:6132/health', value: 200}
    timeout: 1800
    worker: prefill-1
    tasks: 2
    srun: [--mpi=pmix, --oversubscribe, '--cpu-bind=verbose,none']
  - name: decode-0
    role: decode
    stage: workers
    node: 1
    argv: [numactl, -m, '0,1', trtllm-llmapi-launch, trtllm-serve, /model, --host, 0.0.0.0, --port, '6100', --tensor_parallel_size,
      '6', --config, /logs/trtllm_config_decode.yaml]
    log: <node1.host>_decode_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, TRTLLM_EPLB_SHM_NAME: moe_shared_<job_id>_decode_0}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: GPUs, text: 'if [ "$SLURM_PROCID" -ge 4 ]; then export CUDA_VISIBLE_DEVICES=0,1; fi'}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/trtllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node1.ip>:6100/health', value: 200}
    timeout: 1800
    worker: decode-0
    more_nodes: [2]
    tasks: 6
    srun: [--mpi=pmix, --oversubscribe, '--cpu-bind=verbose,none', --ntasks-per-node=4, --distribution=plane=4]
  - name: router-0
    role: frontend
    stage: routers
    node: 0
    argv: [trtllm-serve, disaggregated, --config, /logs/ser.yaml]
    log: <node0.host>_router_0.out
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    container:
      image: /images/trtllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [prefill-0, prefill-1, decode-0]
    probes:
    - {kind: http, target: 'http://<node0.ip>:8000/health', value: 200}
    timeout: 1800
    srun: [--mpi=pmix]
  - name: canary
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, canary, --model=m, --url, 'http://<node0.ip>:8000', --registry, none, --prefill,
      '2', --decode, '1', --check-answers, --worker, prefill-0, 'http://<node0.ip>:6100', '-', <output_dir>/logs/<node0.host>_prefill_w0.out,
      --worker, prefill-1, 'http://<node0.ip>:6132', '-', <output_dir>/logs/<node0.host>_prefill_w1.out, --worker, decode-0,
      'http://<node1.ip>:6100', '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: canary.out
    kind: task
    after: [router-0, prefill-0, prefill-1, decode-0]
    timeout: 1800
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'prefill-0=http://<node0.ip>:6100/metrics', 'prefill-1=http://<node0.ip>:6132/metrics', 'decode-0=http://<node1.ip>:6100/metrics']
    log: metrics.out
    after: [prefill-0, prefill-1, decode-0, router-0, canary]
    stop_seconds: 5
    critical: false
  - name: benchmark-check
    role: benchmark-check
    stage: workload
    node: 0
    argv: [python3, /pdctl/runtime.pyz, aiperf, --model=m, --url, 'http://<node0.ip>:8000', --name=trtllm_serve, --tokenizer,
      /model, --results, /logs/trace-replay_chat, --suffix, gpus_10_ctx_4_gen_6, '--worker=prefill-0=http://<node0.ip>:6100',
      '--worker=prefill-1=http://<node0.ip>:6132', '--worker=decode-0=http://<node1.ip>:6100', '--run=,8', --trace, /traces/chat.jsonl,
      --install, --check, --, --endpoint-type, chat, --streaming, --tokenizer-trust-remote-code, --custom-dataset-type, mooncake_trace,
      --random-seed, '42', --goodput, 'time_to_first_token:2000 inter_token_latency:25', --extra-inputs, 'ignore_eos:true']
    log: benchmark-check.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: trtllm_serve, SRT_WORKER_NODES: '<node0.host>,<node1.host>,<node2.host>', SRT_GPUS_PER_NODE: '4',
      SRT_FRONTEND_HOST: <node0.ip>, SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: m, SRT_PREFILL_IPS: '<node0.ip>,<node0.ip>',
      SRT_PREFILL_ENDPOINTS: '<node0.ip>:6100,<node0.ip>:6132', SRT_DECODE_IPS: <node1.ip>, SRT_DECODE_ENDPOINTS: '<node1.ip>:6100',
      AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:6100/metrics,http://<node0.ip>:6132/metrics,http://<node1.ip>:6100/metrics',
      PDCTL_LOGS: /logs}
    container:
      image: /images/trtllm.sqsh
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
    argv: [python3, /pdctl/runtime.pyz, aiperf, --model=m, --url, 'http://<node0.ip>:8000', --name=trtllm_serve, --tokenizer,
      /model, --results, /logs/trace-replay_chat, --suffix, gpus_10_ctx_4_gen_6, '--worker=prefill-0=http://<node0.ip>:6100',
      '--worker=prefill-1=http://<node0.ip>:6132', '--worker=decode-0=http://<node1.ip>:6100', '--run=,8', --trace, /traces/chat.jsonl,
      --install, --, --endpoint-type, chat, --streaming, --tokenizer-trust-remote-code, --custom-dataset-type, mooncake_trace,
      --random-seed, '42', --goodput, 'time_to_first_token:2000 inter_token_latency:25', --extra-inputs, 'ignore_eos:true']
    log: benchmark.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: trtllm_serve, SRT_WORKER_NODES: '<node0.host>,<node1.host>,<node2.host>', SRT_GPUS_PER_NODE: '4',
      SRT_FRONTEND_HOST: <node0.ip>, SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: m, SRT_PREFILL_IPS: '<node0.ip>,<node0.ip>',
      SRT_PREFILL_ENDPOINTS: '<node0.ip>:6100,<node0.ip>:6132', SRT_DECODE_IPS: <node1.ip>, SRT_DECODE_ENDPOINTS: '<node1.ip>:6100',
      AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:6100/metrics,http://<node0.ip>:6132/metrics,http://<node1.ip>:6100/metrics',
      PDCTL_LOGS: /logs}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    container:
      image: /images/trtllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [prefill-0, prefill-1, decode-0, router-0, canary, benchmark-check]
    reports: true
    results: {folder: trace-replay_chat}
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --pause-file, <output_dir>/logs/paused, --may-pause,
      --server, router-0, 'http://<node0.ip>:8000/health', --worker, prefill-0, 'http://<node0.ip>:6100', '-', <output_dir>/logs/<node0.host>_prefill_w0.out,
      --worker, prefill-1, 'http://<node0.ip>:6132', '-', <output_dir>/logs/<node0.host>_prefill_w1.out, --worker, decode-0,
      'http://<node1.ip>:6100', '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: watchdog.out
    after: [prefill-0, prefill-1, decode-0, router-0, canary]
    reports: true
  ready_after: [prefill-0, prefill-1, decode-0, router-0, canary]
  until: [benchmark-check, benchmark]
  watch:
    fatal: [Executor worker returned error, MPI_ABORT was invoked, Failed to initialize executor]
    phases:
    - [Model init total, weights loaded]
    - [Loading weights, loading weights]
    - ['(?i)loading[\w -]{0,40}(?:shards|weights)[\w ]{0,40}: {1,3}([0-9]{1,3})%', 'loading weights, {}%']
    - ['DeepGEMM warmup: {1,3}([0-9]{1,3})%', 'compiling kernels, {}%']
    - [Autotuning process starts, tuning kernels]
    - ['Capturing [^:\n]{0,80}: {1,3}([0-9]{1,3})%', 'capturing CUDA graphs, {}%']
    - [Registered base model|Application startup complete, loaded]
  url: http://<node0.ip>:8000
  model: m
  ports:
  - {node: 0, number: 6100, owner: prefill-0, use: HTTP}
  - {node: 0, number: 6132, owner: prefill-1, use: HTTP}
  - {node: 1, number: 6100, owner: decode-0, use: HTTP}
  - {node: 0, number: 8000, owner: router-0, use: public, pinned: true}
  files:
  - {path: logs/trtllm_config_prefill.yaml, text: "tensor_parallel_size: 2\ncache_transceiver_config:\n  backend: UCX\nkv_cache_config:\n\
      \  host_cache_size: 10000000000\n"}
  - {path: logs/trtllm_config_decode.yaml, text: "tensor_parallel_size: 6\nenable_attention_dp: true\ncache_transceiver_config:\n\
      \  backend: UCX\n"}
  - {path: logs/ser.yaml, text: "hostname: 0.0.0.0\ncontext_servers:\n  num_instances: 2\n  urls:\n  - \"<node0.ip>:6100\"\
      \n  - \"<node0.ip>:6132\"\n  router:\n    type: kv_cache_aware\ngeneration_servers:\n  num_instances: 1\n  urls:\n \
      \ - \"<node1.ip>:6100\"\nport: 8000\n"}
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"m\",\n  \"router\": {\n    \"type\": \"trtllm_serve\"\
      ,\n    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"native\"\
      ,\n      \"url\": \"http://<node0.ip>:6100\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"prefill-1\"\
      ,\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"native\",\n      \"url\": \"http://<node0.ip>:6132\"\
      ,\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"decode-0\",\n      \"role\": \"decode\",\n     \
      \ \"gpus\": 6,\n      \"api\": \"native\",\n      \"url\": \"http://<node1.ip>:6100\",\n      \"bootstrap_port\": null\n\
      \    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n    \"\
      PDCTL_MODEL\": \"m\",\n    \"PDCTL_ENGINE_ADDRS\": \"<node0.ip>:6100 <node0.ip>:6132 <node1.ip>:6100\"\n  },\n  \"trainers\"\
      : {\n    \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\"\
      ,\n        \"<node0.ip>:6132\",\n        \"<node1.ip>:6100\"\n      ],\n      \"refusals\": [\n        {\n         \
      \ \"message\": \"slime drives SGLang's own API, which workers behind trtllm_serve do not have\",\n          \"fix\"\
      : \"use the sglang engine and frontend.type: sglang-router\"\n        }\n      ]\n    },\n    \"miles\": {\n      \"\
      flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\",\n        \"<node0.ip>:6132\"\
      ,\n        \"<node1.ip>:6100\",\n        \"--rollout-num-gpus\",\n        \"10\",\n        \"--rollout-num-gpus-per-engine\"\
      ,\n        \"2\",\n        \"--rollout-external-router-pd\"\n      ],\n      \"refusals\": [\n        {\n          \"\
      message\": \"miles drives SGLang's own API, which workers behind trtllm_serve do not have\",\n          \"fix\": \"\
      use the sglang engine and frontend.type: sglang-router\"\n        },\n        {\n          \"message\": \"miles takes\
      \ one size for all engines, and these have 2 and 6 GPUs\",\n          \"fix\": \"give prefill and decode the same `gpus`\"\
      \n        }\n      ]\n    }\n  }\n}\n"}
  host_memory:
  - {node: 0, bytes: 20000000000, owner: prefill-0, use: host KV cache}
  - {node: 0, bytes: 20000000000, owner: prefill-1, use: host KV cache}
  host_memory_limit: 901943132160
  env: {SRTCTL_OUTPUT_DIR: <output_dir>, SRTCTL_SOURCE_DIR: /work}
  directories: [/work/configs]
  output_root: /work/outputs
  survey:
    needs:
    - nodes: [0]
      container:
        image: /images/trtllm.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /models/m, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/trtllm.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [numactl, trtllm-serve, python3]
      gpus: [0, 1, 2, 3]
    - nodes: [1, 2]
      container:
        image: /images/trtllm.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /models/m, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/trtllm.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      gpus: [0, 1, 2, 3]
    nvlink_workers: [decode-0]
    masked: [prefill-0, prefill-1]
  signals:
    request_gauges: [num_requests_(running|waiting)$]
  benchmark: trace-replay
  metrics_file: raw_prometheus.jsonl
  telemetry: {interval_seconds: 1.0, clock_node: 0, clock_address: <node0.ip>}
  closing:
  - name: last-look
    role: closing
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, last_look, --model=m, --url, 'http://<node0.ip>:8000', --stall-seconds=60,
      --pause-file, <output_dir>/logs/paused, --may-pause, --server, router-0, 'http://<node0.ip>:8000/health', --worker,
      prefill-0, 'http://<node0.ip>:6100', '-', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, prefill-1, 'http://<node0.ip>:6132',
      '-', <output_dir>/logs/<node0.host>_prefill_w1.out, --worker, decode-0, 'http://<node1.ip>:6100', '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: last_look.out
    kind: task
    reports: true
