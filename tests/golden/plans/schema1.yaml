diagnostics: ['line 2: note[engine-version]', 'line 2: note[gpu-memory]']
plan:
  name: schema1
  nodes: 1
  gpus_per_node: 8
  components:
  - nodes: 1
    options: [--job-name=schema1, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=1,
      --ntasks=1, --ntasks-per-node=1, --gpus-per-node=8, --segment=1, '--time=01:00:00']
  workers:
  - role: agg
    index: 0
    slots:
    - node: 0
      gpus: [0, 1, 2, 3]
  - role: agg
    index: 1
    slots:
    - node: 0
      gpus: [4, 5, 6, 7]
  processes:
  - name: etcd
    role: etcd
    stage: etcd
    node: 0
    argv: [etcd, --data-dir, <scratch>/etcd, --listen-client-urls, 'http://0.0.0.0:2379', --advertise-client-urls, 'http://<node0.ip>:2379',
      --listen-peer-urls, 'http://127.0.0.1:2380', --initial-advertise-peer-urls, 'http://127.0.0.1:2380', --initial-cluster,
      'default=http://127.0.0.1:2380', --heartbeat-interval, '20', --election-timeout, '100']
    log: infra.out
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    probes:
    - {kind: http, target: 'http://<node0.ip>:2379/health', value: 200}
    timeout: 1800
  - name: nats
    role: nats
    stage: nats
    node: 0
    argv: [nats-server, -js, -sd, <scratch>/nats, -a, 0.0.0.0, -p, '4222']
    log: service_nats.out
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    probes:
    - {kind: tcp, target: '<node0.ip>:4222'}
    timeout: 1800
  - name: agg-0
    role: agg
    stage: workers
    node: 0
    argv: [python3, -m, dynamo.sglang, --model-path, /model, --served-model-name, example/model, --port, '6100', --nccl-port,
      '17500', --host, 0.0.0.0, --dump-config-to, /logs/<node0.host>_agg_w0_config.json, --request-plane, tcp, --tensor-parallel-size,
      '4']
    log: <node0.host>_agg_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: tcp,
      DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7500', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      DYN_KVBM_LEADER_ZMQ_HOST: 127.0.0.1, DYN_KVBM_LEADER_ZMQ_PUB_PORT: '5600', DYN_KVBM_LEADER_ZMQ_ACK_PORT: '5601', NCCL_IB_HCA: mlx5_0,
      DYN_CONNECTOR: kvbm, CUDA_VISIBLE_DEVICES: '0,1,2,3'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: dynamo install, text: python3 /pdctl/runtime.pyz install --version=0.8.0}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats]
    worker: agg-0
    srun: ['--export=ALL,ENROOT_REMAP_ROOT=yes']
  - name: agg-1
    role: agg
    stage: workers
    node: 0
    argv: [python3, -m, dynamo.sglang, --model-path, /model, --served-model-name, example/model, --port, '6132', --nccl-port,
      '17501', --host, 0.0.0.0, --dump-config-to, /logs/<node0.host>_agg_w1_config.json, --request-plane, tcp, --tensor-parallel-size,
      '4']
    log: <node0.host>_agg_w1.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: tcp,
      DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7501', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      DYN_KVBM_LEADER_ZMQ_HOST: 127.0.0.1, DYN_KVBM_LEADER_ZMQ_PUB_PORT: '5602', DYN_KVBM_LEADER_ZMQ_ACK_PORT: '5603', NCCL_IB_HCA: mlx5_0,
      DYN_CONNECTOR: kvbm, CUDA_VISIBLE_DEVICES: '4,5,6,7'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: dynamo install, text: python3 /pdctl/runtime.pyz install --version=0.8.0}
    gpus: [4, 5, 6, 7]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats]
    worker: agg-1
    srun: ['--export=ALL,ENROOT_REMAP_ROOT=yes']
  - name: frontend-0
    role: frontend
    stage: routers
    node: 0
    argv: [python3, -m, dynamo.frontend, --http-port=8000]
    log: <node0.host>_frontend_0.out
    env: {ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: dynamo install, text: python3 /pdctl/runtime.pyz install --version=0.8.0}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats]
    probes:
    - {kind: http, target: 'http://<node0.ip>:8000/health', value: 200}
    timeout: 1800
    srun: ['--export=ALL,ENROOT_REMAP_ROOT=yes']
  - name: canary
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, canary, --model=example/model, --url, 'http://<node0.ip>:8000', --registry,
      dynamo, --prefill, '0', --decode, '2', --router, 'http://<node0.ip>:8000', --check-answers, --worker, agg-0, 'http://<node0.ip>:7500',
      '-', <output_dir>/logs/<node0.host>_agg_w0.out, --worker, agg-1, 'http://<node0.ip>:7501', '-', <output_dir>/logs/<node0.host>_agg_w1.out]
    log: canary.out
    kind: task
    after: [frontend-0, agg-0, agg-1]
    timeout: 1800
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'agg-0=http://<node0.ip>:7500/metrics', 'agg-1=http://<node0.ip>:7501/metrics', 'frontend-0=http://<node0.ip>:8000/metrics']
    log: metrics.out
    after: [etcd, nats, agg-0, agg-1, frontend-0, canary]
    stop_seconds: 5
    critical: false
  - name: benchmark-check
    role: benchmark-check
    stage: workload
    node: 0
    argv: [python3, /pdctl/runtime.pyz, sglang_bench, --model=example/model, --url, 'http://<node0.ip>:8000', --name=schema1,
      --tokenizer, /model, --results, /logs/sglang-bench_isl_512_osl_64, --suffix, gpus_8, '--worker=agg-0=http://<node0.ip>:7500',
      '--worker=agg-1=http://<node0.ip>:7501', --concurrencies, '2,4', --requests, '128', --check, --, --backend, sglang-oai,
      --dataset-name, random-ids, --random-input-len, '512', --random-output-len, '64', --random-range-ratio, '1', --request-rate,
      inf, --warmup-requests, '0']
    log: benchmark-check.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: dynamo, SRT_WORKER_NODES: <node0.host>, SRT_GPUS_PER_NODE: '8', SRT_FRONTEND_HOST: <node0.ip>,
      SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: example/model, SRT_AGG_IPS: '<node0.ip>,<node0.ip>', SRT_AGG_ENDPOINTS: '<node0.ip>:7500,<node0.ip>:7501',
      AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:7500/metrics,http://<node0.ip>:7501/metrics', SRT_SERVICE_NATS_NODES: <node0.host>,
      SRT_SERVICE_NATS_IPS: <node0.ip>, SRT_SERVICE_NATS_NODE_COUNT: '1', PDCTL_LOGS: /logs}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    timeout: 1800
    reports: true
  - name: benchmark
    role: benchmark
    stage: workload
    node: 0
    argv: [python3, /pdctl/runtime.pyz, sglang_bench, --model=example/model, --url, 'http://<node0.ip>:8000', --name=schema1,
      --tokenizer, /model, --results, /logs/sglang-bench_isl_512_osl_64, --suffix, gpus_8, '--worker=agg-0=http://<node0.ip>:7500',
      '--worker=agg-1=http://<node0.ip>:7501', --concurrencies, '2,4', --requests, '128', --, --backend, sglang-oai, --dataset-name,
      random-ids, --random-input-len, '512', --random-output-len, '64', --random-range-ratio, '1', --request-rate, inf, --warmup-requests,
      '0']
    log: benchmark.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: dynamo, SRT_WORKER_NODES: <node0.host>, SRT_GPUS_PER_NODE: '8', SRT_FRONTEND_HOST: <node0.ip>,
      SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: example/model, SRT_AGG_IPS: '<node0.ip>,<node0.ip>', SRT_AGG_ENDPOINTS: '<node0.ip>:7500,<node0.ip>:7501',
      AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:7500/metrics,http://<node0.ip>:7501/metrics', SRT_SERVICE_NATS_NODES: <node0.host>,
      SRT_SERVICE_NATS_IPS: <node0.ip>, SRT_SERVICE_NATS_NODE_COUNT: '1', PDCTL_LOGS: /logs}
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
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats, agg-0, agg-1, frontend-0, canary, benchmark-check]
    reports: true
    results:
      folder: sglang-bench_isl_512_osl_64
      concurrencies: [2, 4]
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --registry, dynamo, 'http://<node0.ip>:8000',
      --pause-file, <output_dir>/logs/paused, --server, etcd, 'http://<node0.ip>:2379/health', --server, frontend-0, 'http://<node0.ip>:8000/health',
      --worker, agg-0, 'http://<node0.ip>:7500', '-', <output_dir>/logs/<node0.host>_agg_w0.out, --worker, agg-1, 'http://<node0.ip>:7501',
      '-', <output_dir>/logs/<node0.host>_agg_w1.out]
    log: watchdog.out
    after: [etcd, nats, agg-0, agg-1, frontend-0, canary]
    reports: true
  ready_after: [etcd, nats, agg-0, agg-1, frontend-0, canary]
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
  model: example/model
  ports:
  - {node: 0, number: 2379, owner: etcd, use: etcd}
  - {node: 0, number: 2380, owner: etcd, use: etcd peers}
  - {node: 0, number: 4222, owner: nats, use: NATS}
  - {node: 0, number: 5600, owner: agg-0, use: KVBM}
  - {node: 0, number: 5601, owner: agg-0, use: KVBM}
  - {node: 0, number: 7500, owner: agg-0, use: Dynamo}
  - {node: 0, number: 6100, owner: agg-0, use: HTTP}
  - {node: 0, number: 17500, owner: agg-0, use: NCCL}
  - {node: 0, number: 5602, owner: agg-1, use: KVBM}
  - {node: 0, number: 5603, owner: agg-1, use: KVBM}
  - {node: 0, number: 7501, owner: agg-1, use: Dynamo}
  - {node: 0, number: 6132, owner: agg-1, use: HTTP}
  - {node: 0, number: 17501, owner: agg-1, use: NCCL}
  - {node: 0, number: 8000, owner: frontend-0, use: public, pinned: true}
  files:
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"example/model\",\n  \"router\": {\n    \"type\": \"\
      dynamo\",\n    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n \
      \ \"workers\": [\n    {\n      \"name\": \"agg-0\",\n      \"role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"\
      dynamo\",\n      \"url\": \"http://<node0.ip>:7500\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\"\
      : \"agg-1\",\n      \"role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node0.ip>:7501\"\
      ,\n      \"bootstrap_port\": null\n    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"\
      http://<node0.ip>:8000\",\n    \"PDCTL_MODEL\": \"example/model\"\n  },\n  \"trainers\": {\n    \"slime\": {\n     \
      \ \"flags\": [\n        \"--rollout-external-engine-addrs\"\n      ],\n      \"refusals\": [\n        {\n          \"\
      message\": \"slime drives SGLang's own API, which workers behind dynamo do not have\",\n          \"fix\": \"use the\
      \ sglang engine and frontend.type: sglang-router\"\n        }\n      ]\n    },\n    \"miles\": {\n      \"flags\": [\n\
      \        \"--rollout-external-engine-addrs\",\n        \"--rollout-num-gpus\",\n        \"8\",\n        \"--rollout-num-gpus-per-engine\"\
      ,\n        \"4\"\n      ],\n      \"refusals\": [\n        {\n          \"message\": \"miles drives SGLang's own API,\
      \ which workers behind dynamo do not have\",\n          \"fix\": \"use the sglang engine and frontend.type: sglang-router\"\
      \n        }\n      ]\n    }\n  }\n}\n"}
  env: {SRTCTL_OUTPUT_DIR: <output_dir>, SRTCTL_SOURCE_DIR: /work}
  directories: [/work/configs, /work/wheelhouse/dynamo]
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
        - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
      paths:
      - [the image, /images/sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      - [the mount, /work/wheelhouse/dynamo]
      programs: [etcd, nats-server, python3]
      gpus: [0, 1, 2, 3, 4, 5, 6, 7]
      settings:
      - {kind: nccl_devices, name: NCCL_IB_HCA, value: mlx5_0, vital: false}
    masked: [agg-0, agg-1]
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
  benchmark: sglang-bench
  metrics_file: raw_prometheus.jsonl
  telemetry: {interval_seconds: 1.0, clock_node: 0, clock_address: <node0.ip>}
  closing:
  - name: last-look
    role: closing
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, last_look, --model=example/model, --url, 'http://<node0.ip>:8000', --stall-seconds=60,
      --pause-file, <output_dir>/logs/paused, --server, etcd, 'http://<node0.ip>:2379/health', --server, frontend-0, 'http://<node0.ip>:8000/health',
      --worker, agg-0, 'http://<node0.ip>:7500', '-', <output_dir>/logs/<node0.host>_agg_w0.out, --worker, agg-1, 'http://<node0.ip>:7501',
      '-', <output_dir>/logs/<node0.host>_agg_w1.out]
    log: last_look.out
    kind: task
    reports: true
