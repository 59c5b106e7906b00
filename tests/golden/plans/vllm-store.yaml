diagnostics: ['line 4: note[engine-version]', 'line 4: note[gpu-memory]']
plan:
  name: vllm_store
  nodes: 2
  gpus_per_node: 4
  components:
  - nodes: 2
    options: [--job-name=vllm_store, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=2,
      --ntasks=2, --ntasks-per-node=1, --gpus-per-node=4, --segment=2, '--time=01:00:00']
  workers:
  - role: prefill
    index: 0
    slots:
    - node: 0
      gpus: [0, 1]
  - role: decode
    index: 0
    slots:
    - node: 1
      gpus: [0, 1, 2, 3]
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
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:2379/health', value: 200}
    timeout: 1800
  - name: master
    role: mooncake-master
    stage: mooncake-master
    node: 0
    argv: [mooncake_master, --port=8700, --enable_http_metadata_server=true, --http_metadata_server_port=8701, --eviction_high_watermark_ratio=0.9,
      --default_kv_lease_ttl=10000, --rpc_thread_num=16, --enable_metric_reporting=true, --metrics_port=8702]
    log: mooncake_master.out
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: tcp, target: '<node0.ip>:8700'}
    - {kind: tcp, target: '<node0.ip>:8701'}
    - {kind: tcp, target: '<node0.ip>:8702'}
    timeout: 1800
  - name: prefill-0
    role: prefill
    stage: workers
    node: 0
    argv: [nsys, profile, '--trace=cuda,nvtx', --cuda-graph-trace=node, --force-overwrite=true, --capture-range=cudaProfilerApi,
      --capture-range-end=stop, --trace-fork-before-exec=true, -o, /logs/profiles/prefill/<node0.host>_prefill_w0_profile,
      python3, -m, dynamo.vllm, --model, /model, --served-model-name, m, --disaggregation-mode, prefill, --request-plane,
      tcp, --dump-config-to, /logs/<node0.host>_prefill_w0_config.json, --profiler-config, '{"profiler": "cuda", "delay_iterations":
        1, "max_iterations": 3}', --kv-transfer-config, '{"kv_connector":"MooncakeStoreConnector","kv_role":"kv_both"}', --tensor-parallel-size,
      '2']
    log: <node0.host>_prefill_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1',
      DYN_SYSTEM_PORT: '7500', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', PROFILING_MODE: prefill,
      PROFILE_TYPE: nsys, PROFILE_PREFILL_START_STEP: '1', PROFILE_PREFILL_STOP_STEP: '4', PDCTL_PROFILES: /logs/profiles/prefill,
      MOONCAKE_CONFIG_PATH: /logs/mooncake_store_config.json, MOONCAKE_LOCAL_HOSTNAME: <node0.ip>, MOONCAKE_MASTER: '<node0.ip>:8700',
      MOONCAKE_TE_META_DATA_SERVER: 'http://<node0.ip>:8701/metadata', VLLM_NIXL_SIDE_CHANNEL_PORT: '5400', VLLM_NIXL_SIDE_CHANNEL_HOST: <node0.ip>,
      DYN_VLLM_KV_EVENT_PORT: '5200', VLLM_PORT: '20000', CUDA_VISIBLE_DEVICES: '0,1'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: profiles, text: mkdir -p "$PDCTL_PROFILES"}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    gpus: [0, 1]
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd, master, store-check-0, store-check-1]
    worker: prefill-0
  - name: decode-0
    role: decode
    stage: workers
    node: 1
    argv: [nsys, profile, '--trace=cuda,nvtx', --cuda-graph-trace=node, --force-overwrite=true, --capture-range=cudaProfilerApi,
      --capture-range-end=stop, --trace-fork-before-exec=true, -o, /logs/profiles/decode/<node1.host>_decode_w0_gpu0_profile,
      python3, -m, dynamo.vllm, --model, /model, --served-model-name, m, --disaggregation-mode, decode, --request-plane, tcp,
      --dump-config-to, /logs/<node1.host>_decode_w0_gpu0_config.json, --kv-events-config, '{"publisher": "zmq", "topic":
        "kv-events", "enable_kv_cache_events": true, "endpoint": "tcp://*:5201"}', --profiler-config, '{"profiler": "cuda",
        "delay_iterations": 2, "max_iterations": 4}', --data-parallel-rank, '0', --data-parallel-address, <node1.ip>, --data-parallel-rpc-port,
      '8400', --data-parallel-size, '2', --enable-expert-parallel, --kv-transfer-config, '{"kv_connector":"MooncakeStoreConnector","kv_role":"kv_both"}',
      --tensor-parallel-size, '2']
    log: <node1.host>_decode_w0_gpu0.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1',
      DYN_SYSTEM_PORT: '7501', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', PROFILING_MODE: decode,
      PROFILE_TYPE: nsys, PROFILE_DECODE_START_STEP: '2', PROFILE_DECODE_STOP_STEP: '6', PDCTL_PROFILES: /logs/profiles/decode,
      MOONCAKE_CONFIG_PATH: /logs/mooncake_store_config_decode.json, MOONCAKE_LOCAL_HOSTNAME: <node1.ip>, MOONCAKE_MASTER: '<node0.ip>:8700',
      MOONCAKE_TE_META_DATA_SERVER: 'http://<node0.ip>:8701/metadata', VLLM_NIXL_SIDE_CHANNEL_PORT: '5401', VLLM_NIXL_SIDE_CHANNEL_HOST: <node1.ip>,
      DYN_VLLM_KV_EVENT_PORT: '5201', VLLM_PORT: '20050', CUDA_VISIBLE_DEVICES: '0,1'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: profiles, text: mkdir -p "$PDCTL_PROFILES"}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    gpus: [0, 1]
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd, master, store-check-0, store-check-1]
    worker: decode-0
  - name: decode-0.1
    role: decode
    stage: workers
    node: 1
    argv: [nsys, profile, '--trace=cuda,nvtx', --cuda-graph-trace=node, --force-overwrite=true, --capture-range=cudaProfilerApi,
      --capture-range-end=stop, --trace-fork-before-exec=true, -o, /logs/profiles/decode/<node1.host>_decode_w0_gpu2_profile,
      python3, -m, dynamo.vllm, --model, /model, --served-model-name, m, --disaggregation-mode, decode, --request-plane, tcp,
      --dump-config-to, /logs/<node1.host>_decode_w0_gpu2_config.json, --kv-events-config, '{"publisher": "zmq", "topic":
        "kv-events", "enable_kv_cache_events": true, "endpoint": "tcp://*:5202"}', --profiler-config, '{"profiler": "cuda",
        "delay_iterations": 2, "max_iterations": 4}', --data-parallel-rank, '1', --data-parallel-address, <node1.ip>, --data-parallel-rpc-port,
      '8400', --data-parallel-size, '2', --enable-expert-parallel, --kv-transfer-config, '{"kv_connector":"MooncakeStoreConnector","kv_role":"kv_both"}',
      --tensor-parallel-size, '2']
    log: <node1.host>_decode_w0_gpu2.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1',
      DYN_SYSTEM_PORT: '7502', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', PROFILING_MODE: decode,
      PROFILE_TYPE: nsys, PROFILE_DECODE_START_STEP: '2', PROFILE_DECODE_STOP_STEP: '6', PDCTL_PROFILES: /logs/profiles/decode,
      MOONCAKE_CONFIG_PATH: /logs/mooncake_store_config_decode.json, MOONCAKE_LOCAL_HOSTNAME: <node1.ip>, MOONCAKE_MASTER: '<node0.ip>:8700',
      MOONCAKE_TE_META_DATA_SERVER: 'http://<node0.ip>:8701/metadata', VLLM_NIXL_SIDE_CHANNEL_PORT: '5401', VLLM_NIXL_SIDE_CHANNEL_HOST: <node1.ip>,
      DYN_VLLM_KV_EVENT_PORT: '5202', VLLM_PORT: '20100', CUDA_VISIBLE_DEVICES: '2,3'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: profiles, text: mkdir -p "$PDCTL_PROFILES"}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    gpus: [2, 3]
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd, master, store-check-0, store-check-1]
    worker: decode-0
  - name: frontend-0
    role: frontend
    stage: routers
    node: 0
    argv: [python3, -m, dynamo.frontend, --http-port=8000]
    log: <node0.host>_frontend_0.out
    env: {ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1'}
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
    after: [etcd]
    probes:
    - {kind: http, target: 'http://<node0.ip>:8000/health', value: 200}
    timeout: 1800
  - name: canary
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, canary, --model=m, --url, 'http://<node0.ip>:8000', --registry, dynamo, --prefill,
      '1', --decode, '2', --router, 'http://<node0.ip>:8000', --check-answers, --worker, prefill-0, 'http://<node0.ip>:7500',
      '-', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, decode-0, 'http://<node1.ip>:7501', '-', <output_dir>/logs/<node1.host>_decode_w0_gpu0.out]
    log: canary.out
    kind: task
    after: [frontend-0, prefill-0, decode-0, decode-0.1]
    timeout: 1800
    reports: true
  - name: profile
    role: profile
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, start_profile, --worker, prefill-0, 'http://<node0.ip>:7500', '{}', --worker,
      decode-0, 'http://<node1.ip>:7501', '{}', --worker, decode-0.1, 'http://<node1.ip>:7502', '{}']
    log: profile.out
    kind: task
    after: [etcd, master, prefill-0, decode-0, decode-0.1, frontend-0, canary, store-check-0, store-check-1, store-watch]
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'prefill-0=http://<node0.ip>:7500/metrics', 'decode-0=http://<node1.ip>:7501/metrics', 'frontend-0=http://<node0.ip>:8000/metrics',
      'mooncake-master=http://<node0.ip>:8702/metrics']
    log: metrics.out
    after: [etcd, master, prefill-0, decode-0, decode-0.1, frontend-0, canary, profile, store-check-0, store-check-1, store-watch]
    stop_seconds: 5
    critical: false
  - name: benchmark-check
    role: benchmark-check
    stage: workload
    node: 0
    argv: [python3, /pdctl/runtime.pyz, evaluate, --model=m, --url, 'http://<node0.ip>:8000', --eval, gsm8k, --logs, /logs,
      --install, --strict-api, --num-examples=1319, --num-shots=5, --max-tokens=256, --num-threads=512, --temperature=0, --api=completion,
      --check]
    log: benchmark-check.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: dynamo, SRT_WORKER_NODES: '<node0.host>,<node1.host>', SRT_GPUS_PER_NODE: '4', SRT_FRONTEND_HOST: <node0.ip>,
      SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: m, SRT_PREFILL_IPS: <node0.ip>, SRT_PREFILL_ENDPOINTS: '<node0.ip>:7500', SRT_DECODE_IPS: <node1.ip>,
      SRT_DECODE_ENDPOINTS: '<node1.ip>:7501', AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:7500/metrics,http://<node1.ip>:7501/metrics',
      SRT_SERVICE_MASTER_NODES: <node0.host>, SRT_SERVICE_MASTER_IPS: <node0.ip>, SRT_SERVICE_MASTER_NODE_COUNT: '1', PDCTL_LOGS: /logs}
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
    argv: [python3, /pdctl/runtime.pyz, evaluate, --model=m, --url, 'http://<node0.ip>:8000', --eval, gsm8k, --logs, /logs,
      --install, --strict-api, --num-examples=1319, --num-shots=5, --max-tokens=256, --num-threads=512, --temperature=0, --api=completion]
    log: benchmark.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: dynamo, SRT_WORKER_NODES: '<node0.host>,<node1.host>', SRT_GPUS_PER_NODE: '4', SRT_FRONTEND_HOST: <node0.ip>,
      SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: m, SRT_PREFILL_IPS: <node0.ip>, SRT_PREFILL_ENDPOINTS: '<node0.ip>:7500', SRT_DECODE_IPS: <node1.ip>,
      SRT_DECODE_ENDPOINTS: '<node1.ip>:7501', AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:7500/metrics,http://<node1.ip>:7501/metrics',
      SRT_SERVICE_MASTER_NODES: <node0.host>, SRT_SERVICE_MASTER_IPS: <node0.ip>, SRT_SERVICE_MASTER_NODE_COUNT: '1', PDCTL_LOGS: /logs}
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
    after: [etcd, master, prefill-0, decode-0, decode-0.1, frontend-0, canary, profile, benchmark-check, store-check-0, store-check-1,
      store-watch]
    reports: true
  - name: store-check-0
    role: store-check
    stage: store-check
    node: 0
    argv: [python3, /pdctl/runtime.pyz, store_check, --protocol=rdma, --metrics, 'http://<node0.ip>:8702/metrics', --lenders=2]
    log: store_check_0.out
    kind: task
    env: {MOONCAKE_CONFIG_PATH: /logs/mooncake_store_config.json, MOONCAKE_LOCAL_HOSTNAME: <node0.ip>, MOONCAKE_MASTER: '<node0.ip>:8700',
      MOONCAKE_TE_META_DATA_SERVER: 'http://<node0.ip>:8701/metadata', MOONCAKE_DEVICE: <node0.rdma_devices>, MOONCAKE_PROTOCOL: rdma,
      MOONCAKE_GLOBAL_SEGMENT_SIZE: 20GB, MOONCAKE_LOCAL_BUFFER_SIZE: 1GB}
    shell:
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [master]
    timeout: 1800
    stop_seconds: 2
    reports: true
  - name: store-check-1
    role: store-check
    stage: store-check
    node: 1
    argv: [python3, /pdctl/runtime.pyz, store_check, --protocol=rdma, --metrics, 'http://<node0.ip>:8702/metrics', --lenders=2]
    log: store_check_1.out
    kind: task
    env: {MOONCAKE_CONFIG_PATH: /logs/mooncake_store_config_decode.json, MOONCAKE_LOCAL_HOSTNAME: <node1.ip>, MOONCAKE_MASTER: '<node0.ip>:8700',
      MOONCAKE_TE_META_DATA_SERVER: 'http://<node0.ip>:8701/metadata', MOONCAKE_DEVICE: <node1.rdma_devices>, MOONCAKE_PROTOCOL: rdma,
      MOONCAKE_GLOBAL_SEGMENT_SIZE: 20GB}
    shell:
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [master]
    timeout: 1800
    stop_seconds: 2
    reports: true
  - name: store-watch
    role: store-watch
    stage: store-watch
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, store_watch, --metrics, 'http://<node0.ip>:8702/metrics', --record, <output_dir>/logs/store.json,
      --lender, prefill-0, <node0.ip>, <output_dir>/logs/<node0.host>_prefill_w0.out, 'rdma,worker', --lender, decode-0, <node1.ip>,
      <output_dir>/logs/<node1.host>_decode_w0_gpu0.out, 'rdma,worker', --lender, decode-0.1, <node1.ip>, <output_dir>/logs/<node1.host>_decode_w0_gpu2.out,
      'rdma,worker', --planned-bytes=128849018880]
    log: store_watch.out
    after: [master, store-check-0, store-check-1]
    probes:
    - {kind: log, target: '^watching '}
    timeout: 1800
    stop_seconds: 10
    reports: true
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --registry, dynamo, 'http://<node0.ip>:8000',
      --pause-file, <output_dir>/logs/paused, --may-pause, --server, etcd, 'http://<node0.ip>:2379/health', --server, master,
      'http://<node0.ip>:8702/metrics', --server, frontend-0, 'http://<node0.ip>:8000/health', --worker, prefill-0, 'http://<node0.ip>:7500',
      '-', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, decode-0, 'http://<node1.ip>:7501', '-', <output_dir>/logs/<node1.host>_decode_w0_gpu0.out]
    log: watchdog.out
    after: [etcd, master, prefill-0, decode-0, decode-0.1, frontend-0, canary, profile, store-watch]
    reports: true
  ready_after: [etcd, master, prefill-0, decode-0, decode-0.1, frontend-0, canary, profile, store-watch]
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
    settle_seconds: 600
  url: http://<node0.ip>:8000
  model: m
  ports:
  - {node: 0, number: 2379, owner: etcd, use: etcd}
  - {node: 0, number: 2380, owner: etcd, use: etcd peers}
  - {node: 0, number: 8700, owner: master, use: port}
  - {node: 0, number: 8701, owner: master, use: http_metadata_server_port}
  - {node: 0, number: 8702, owner: master, use: metrics_port}
  - {node: 0, number: 7500, owner: prefill-0, use: Dynamo}
  - {node: 0, number: 5400, owner: prefill-0, use: NIXL}
  - {node: 0, number: 5200, owner: prefill-0, use: KV events}
  - {node: 0, number: 20000, owner: prefill-0, use: vLLM, count: 50}
  - {node: 1, number: 7501, owner: decode-0, use: Dynamo}
  - {node: 1, number: 7502, owner: decode-0.1, use: Dynamo}
  - {node: 1, number: 8400, owner: decode-0, use: DP RPC}
  - {node: 1, number: 5401, owner: decode-0, use: NIXL, count: 2}
  - {node: 1, number: 5201, owner: decode-0, use: KV events}
  - {node: 1, number: 20050, owner: decode-0, use: vLLM, count: 50}
  - {node: 1, number: 5202, owner: decode-0.1, use: KV events, count: 2}
  - {node: 1, number: 20100, owner: decode-0.1, use: vLLM, count: 50}
  - {node: 0, number: 8000, owner: frontend-0, use: public, pinned: true}
  files:
  - {path: logs/mooncake_store_config.json, text: "{\n  \"protocol\": \"rdma\",\n  \"global_segment_size\": \"20GB\",\n  \"\
      device_name\": \"<node0.rdma_devices>\",\n  \"local_buffer_size\": \"1GB\",\n  \"master_server_address\": \"<node0.ip>:8700\"\
      \n}\n"}
  - {path: logs/mooncake_store_config_decode.json, text: "{\n  \"protocol\": \"rdma\",\n  \"global_segment_size\": \"20GB\"\
      ,\n  \"device_name\": \"<node1.rdma_devices>\",\n  \"master_server_address\": \"<node0.ip>:8700\"\n}\n"}
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"m\",\n  \"router\": {\n    \"type\": \"dynamo\",\n\
      \    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"dynamo\"\
      ,\n      \"url\": \"http://<node0.ip>:7500\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"decode-0\"\
      ,\n      \"role\": \"decode\",\n      \"gpus\": 4,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node1.ip>:7501\"\
      ,\n      \"bootstrap_port\": null\n    }\n  ],\n  \"store\": {\n    \"master\": \"<node0.ip>:8700\",\n    \"metadata_server\"\
      : \"http://<node0.ip>:8701/metadata\",\n    \"protocol\": \"tcp\",\n    \"devices\": \"\",\n    \"capacity_bytes\":\
      \ 0\n  },\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n    \"PDCTL_MODEL\": \"m\",\n\
      \    \"PDCTL_STORE_MASTER\": \"<node0.ip>:8700\",\n    \"PDCTL_STORE_METADATA\": \"http://<node0.ip>:8701/metadata\"\
      ,\n    \"PDCTL_STORE_PROTOCOL\": \"tcp\",\n    \"PDCTL_STORE_DEVICES\": \"\"\n  },\n  \"trainers\": {\n    \"slime\"\
      : {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\"\n      ],\n      \"refusals\": [\n        {\n \
      \         \"message\": \"slime drives SGLang's own API, which workers behind dynamo do not have\",\n          \"fix\"\
      : \"use the sglang engine and frontend.type: sglang-router\"\n        }\n      ]\n    },\n    \"miles\": {\n      \"\
      flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"--rollout-num-gpus\",\n        \"6\",\n        \"\
      --rollout-num-gpus-per-engine\",\n        \"2\",\n        \"--rollout-external-router-pd\"\n      ],\n      \"refusals\"\
      : [\n        {\n          \"message\": \"miles drives SGLang's own API, which workers behind dynamo do not have\",\n\
      \          \"fix\": \"use the sglang engine and frontend.type: sglang-router\"\n        },\n        {\n          \"\
      message\": \"miles takes one size for all engines, and these have 2 and 4 GPUs\",\n          \"fix\": \"give prefill\
      \ and decode the same `gpus`\"\n        }\n      ]\n    }\n  }\n}\n"}
  host_memory:
  - {node: 0, bytes: 42949672960, owner: prefill-0, use: worker segment}
  - {node: 0, bytes: 2147483648, owner: prefill-0, use: worker buffer}
  - {node: 1, bytes: 85899345920, owner: decode-0, use: worker segment}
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
      programs: [etcd, mooncake_master, python3]
      modules: [dynamo]
      gpus: [0, 1]
      rdma: chosen
      locked_bytes: 22548578304
    - nodes: [1]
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
      programs: [python3]
      gpus: [0, 1, 2, 3]
      rdma: chosen
      locked_bytes: 21474836480
    masked: [prefill-0, decode-0, decode-0.1]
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
  benchmark: gsm8k
  metrics_file: raw_prometheus.jsonl
  telemetry: {interval_seconds: 1.0, clock_node: 0, clock_address: <node0.ip>}
  closing:
  - name: last-look
    role: closing
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, last_look, --model=m, --url, 'http://<node0.ip>:8000', --stall-seconds=600,
      --pause-file, <output_dir>/logs/paused, --may-pause, --server, etcd, 'http://<node0.ip>:2379/health', --server, master,
      'http://<node0.ip>:8702/metrics', --server, frontend-0, 'http://<node0.ip>:8000/health', --worker, prefill-0, 'http://<node0.ip>:7500',
      '-', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, decode-0, 'http://<node1.ip>:7501', '-', <output_dir>/logs/<node1.host>_decode_w0_gpu0.out]
    log: last_look.out
    kind: task
    reports: true
