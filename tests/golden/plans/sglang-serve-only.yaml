diagnostics: ['line 4: note[engine-version]', 'line 4: note[gpu-memory]']
plan:
  name: sglang
  nodes: 3
  gpus_per_node: 4
  components:
  - nodes: 3
    options: [--job-name=sglang, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=3,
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
  - name: etcd
    role: etcd
    stage: etcd
    node: 0
    argv: [etcd, --data-dir, <scratch>/etcd, --listen-client-urls, 'http://0.0.0.0:2379', --advertise-client-urls, 'http://<node0.ip>:2379',
      --listen-peer-urls, 'http://127.0.0.1:2380', --initial-advertise-peer-urls, 'http://127.0.0.1:2380', --initial-cluster,
      'default=http://127.0.0.1:2380', --heartbeat-interval, '20', --election-timeout, '100']
    log: infra.out
    shell:
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:2379/health', value: 200}
    timeout: 1800
  - name: prefill-0
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, dynamo.sglang, --model-path, /model, --served-model-name, m, --port, '6100', --nccl-port, '17500',
      --disaggregation-bootstrap-port, '7200', --host, 0.0.0.0, --disaggregation-mode, prefill, --dump-config-to, /logs/<node0.host>_prefill_w0_config.json,
      --request-plane, tcp, --tp-size, '2', --disaggregation-ib-device, <node0.rdma_devices>]
    log: <node0.host>_prefill_w0.out
    env: {MOONCAKE_DEVICE: '<node0.rdma_devices?>', MC_GID_INDEX: '<node0.gid_index?>', MC_IB_TC: '<node0.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node0.peermem?>', NCCL_IB_HCA: '=<node0.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node0.gid_index?>',
      NCCL_IB_TC: '<node0.traffic_class?>', NCCL_SOCKET_IFNAME: <node0.interface>, UCX_NET_DEVICES: '<node0.rdma_device_ports?>,<node0.interface>',
      UCX_IB_GID_INDEX: '<node0.gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node0.traffic_class?>', HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379',
      DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node0.ip>, DYN_EVENT_PLANE_HOST: <node0.ip>,
      DYN_SYSTEM_PORT: '7500', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', SGLANG_HOST_IP: <node0.ip>,
      GLOO_SOCKET_IFNAME: <node0.interface>, MC_TCP_BIND_ADDRESS: <node0.ip>, CUDA_VISIBLE_DEVICES: '0,1'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: cluster preamble, text: module load cuda, first: true}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    gpus: [0, 1]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd]
    worker: prefill-0
  - name: prefill-1
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, dynamo.sglang, --model-path, /model, --served-model-name, m, --port, '6132', --nccl-port, '17501',
      --disaggregation-bootstrap-port, '7201', --host, 0.0.0.0, --disaggregation-mode, prefill, --dump-config-to, /logs/<node0.host>_prefill_w1_config.json,
      --request-plane, tcp, --tp-size, '2', --disaggregation-ib-device, <node0.rdma_devices>]
    log: <node0.host>_prefill_w1.out
    env: {MOONCAKE_DEVICE: '<node0.rdma_devices?>', MC_GID_INDEX: '<node0.gid_index?>', MC_IB_TC: '<node0.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node0.peermem?>', NCCL_IB_HCA: '=<node0.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node0.gid_index?>',
      NCCL_IB_TC: '<node0.traffic_class?>', NCCL_SOCKET_IFNAME: <node0.interface>, UCX_NET_DEVICES: '<node0.rdma_device_ports?>,<node0.interface>',
      UCX_IB_GID_INDEX: '<node0.gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node0.traffic_class?>', HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379',
      DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node0.ip>, DYN_EVENT_PLANE_HOST: <node0.ip>,
      DYN_SYSTEM_PORT: '7501', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', SGLANG_HOST_IP: <node0.ip>,
      GLOO_SOCKET_IFNAME: <node0.interface>, MC_TCP_BIND_ADDRESS: <node0.ip>, CUDA_VISIBLE_DEVICES: '2,3'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: cluster preamble, text: module load cuda, first: true}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    gpus: [2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd]
    worker: prefill-1
  - name: decode-0
    role: decode
    stage: workers
    node: 1
    argv: [python3, -m, dynamo.sglang, --model-path, /model, --served-model-name, m, --port, '6100', --nccl-port, '17502',
      --host, 0.0.0.0, --disaggregation-mode, decode, --dist-init-addr, '<node1.ip>:8300', --nnodes, '2', --node-rank, '0',
      --dump-config-to, /logs/<node1.host>_decode_w0_config.json, --request-plane, tcp, --tp-size, '8', --disaggregation-ib-device,
      <node1.rdma_devices>]
    log: <node1.host>_decode_w0.out
    env: {MOONCAKE_DEVICE: '<node1.rdma_devices?>', MC_GID_INDEX: '<node1.gid_index?>', MC_IB_TC: '<node1.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node1.peermem?>', NCCL_IB_HCA: '=<node1.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node1.gid_index?>',
      NCCL_IB_TC: '<node1.traffic_class?>', NCCL_SOCKET_IFNAME: <node1.interface>, UCX_NET_DEVICES: '<node1.rdma_device_ports?>,<node1.interface>',
      UCX_IB_GID_INDEX: '<node1.gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node1.traffic_class?>', HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379',
      DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node1.ip>, DYN_EVENT_PLANE_HOST: <node1.ip>,
      DYN_SYSTEM_PORT: '7502', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', SGLANG_HOST_IP: <node1.ip>,
      GLOO_SOCKET_IFNAME: <node1.interface>, MC_TCP_BIND_ADDRESS: <node1.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: cluster preamble, text: module load cuda, first: true}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd]
    worker: decode-0
  - name: decode-0.1
    role: decode
    stage: workers
    node: 2
    argv: [python3, -m, dynamo.sglang, --model-path, /model, --served-model-name, m, --port, '0', --nccl-port, '17503', --host,
      0.0.0.0, --disaggregation-mode, decode, --dist-init-addr, '<node1.ip>:8300', --nnodes, '2', --node-rank, '1', --dump-config-to,
      /logs/<node2.host>_decode_w0_config.json, --request-plane, tcp, --tp-size, '8', --disaggregation-ib-device, <node2.rdma_devices>]
    log: <node2.host>_decode_w0.out
    env: {MOONCAKE_DEVICE: '<node2.rdma_devices?>', MC_GID_INDEX: '<node2.gid_index?>', MC_IB_TC: '<node2.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node2.peermem?>', NCCL_IB_HCA: '=<node2.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node2.gid_index?>',
      NCCL_IB_TC: '<node2.traffic_class?>', NCCL_SOCKET_IFNAME: <node2.interface>, UCX_NET_DEVICES: '<node2.rdma_device_ports?>,<node2.interface>',
      UCX_IB_GID_INDEX: '<node2.gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node2.traffic_class?>', HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379',
      DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node2.ip>, DYN_EVENT_PLANE_HOST: <node2.ip>,
      DYN_SYSTEM_PORT: '7503', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', SGLANG_HOST_IP: <node2.ip>,
      GLOO_SOCKET_IFNAME: <node2.interface>, MC_TCP_BIND_ADDRESS: <node2.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: cluster preamble, text: module load cuda, first: true}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd]
    worker: decode-0
  - name: frontend-0
    role: frontend
    stage: routers
    node: 0
    argv: [python3, -m, dynamo.frontend, --http-port=8000]
    log: <node0.host>_frontend_0.out
    env: {ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node0.ip>,
      DYN_EVENT_PLANE_HOST: <node0.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/sglang.sqsh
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
      '2', --decode, '1', --router, 'http://<node0.ip>:8000', --over-rdma, prefill-0, <output_dir>/logs/<node0.host>_prefill_w0.out,
      --over-rdma, prefill-1, <output_dir>/logs/<node0.host>_prefill_w1.out, --over-rdma, decode-0, <output_dir>/logs/<node1.host>_decode_w0.out,
      --over-rdma, decode-0.1, <output_dir>/logs/<node2.host>_decode_w0.out, --require-rdma, --check-answers, --worker, prefill-0,
      'http://<node0.ip>:7500', '7200', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, prefill-1, 'http://<node0.ip>:7501',
      '7201', <output_dir>/logs/<node0.host>_prefill_w1.out, --worker, decode-0, 'http://<node1.ip>:7502', '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: canary.out
    kind: task
    after: [frontend-0, prefill-0, prefill-1, decode-0, decode-0.1]
    timeout: 1800
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'prefill-0=http://<node0.ip>:7500/metrics', 'prefill-1=http://<node0.ip>:7501/metrics', 'decode-0=http://<node1.ip>:7502/metrics',
      'frontend-0=http://<node0.ip>:8000/metrics']
    log: metrics.out
    after: [etcd, prefill-0, prefill-1, decode-0, decode-0.1, frontend-0, canary]
    stop_seconds: 5
    critical: false
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --registry, dynamo, 'http://<node0.ip>:8000',
      --pause-file, <output_dir>/logs/paused, --may-pause, --server, etcd, 'http://<node0.ip>:2379/health', --server, frontend-0,
      'http://<node0.ip>:8000/health', --worker, prefill-0, 'http://<node0.ip>:7500', '7200', <output_dir>/logs/<node0.host>_prefill_w0.out,
      --worker, prefill-1, 'http://<node0.ip>:7501', '7201', <output_dir>/logs/<node0.host>_prefill_w1.out, --worker, decode-0,
      'http://<node1.ip>:7502', '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: watchdog.out
    after: [etcd, prefill-0, prefill-1, decode-0, decode-0.1, frontend-0, canary]
    reports: true
  ready_after: [etcd, prefill-0, prefill-1, decode-0, decode-0.1, frontend-0, canary]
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
  model: m
  ports:
  - {node: 0, number: 2379, owner: etcd, use: etcd}
  - {node: 0, number: 2380, owner: etcd, use: etcd peers}
  - {node: 0, number: 7500, owner: prefill-0, use: Dynamo}
  - {node: 0, number: 6100, owner: prefill-0, use: HTTP}
  - {node: 0, number: 7200, owner: prefill-0, use: bootstrap}
  - {node: 0, number: 17500, owner: prefill-0, use: NCCL}
  - {node: 0, number: 7501, owner: prefill-1, use: Dynamo}
  - {node: 0, number: 6132, owner: prefill-1, use: HTTP}
  - {node: 0, number: 7201, owner: prefill-1, use: bootstrap}
  - {node: 0, number: 17501, owner: prefill-1, use: NCCL}
  - {node: 1, number: 7502, owner: decode-0, use: Dynamo}
  - {node: 2, number: 7503, owner: decode-0.1, use: Dynamo}
  - {node: 1, number: 6100, owner: decode-0, use: HTTP}
  - {node: 1, number: 8300, owner: decode-0, use: rendezvous, count: 14}
  - {node: 1, number: 17502, owner: decode-0, use: NCCL}
  - {node: 2, number: 17503, owner: decode-0.1, use: NCCL}
  - {node: 0, number: 8000, owner: frontend-0, use: public, pinned: true}
  files:
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"m\",\n  \"router\": {\n    \"type\": \"dynamo\",\n\
      \    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"dynamo\"\
      ,\n      \"url\": \"http://<node0.ip>:7500\",\n      \"bootstrap_port\": \"7200\"\n    },\n    {\n      \"name\": \"\
      prefill-1\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node0.ip>:7501\"\
      ,\n      \"bootstrap_port\": \"7201\"\n    },\n    {\n      \"name\": \"decode-0\",\n      \"role\": \"decode\",\n \
      \     \"gpus\": 8,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node1.ip>:7502\",\n      \"bootstrap_port\"\
      : null\n    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n\
      \    \"PDCTL_MODEL\": \"m\"\n  },\n  \"trainers\": {\n    \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\"\
      \n      ],\n      \"refusals\": [\n        {\n          \"message\": \"slime drives SGLang's own API, which workers\
      \ behind dynamo do not have\",\n          \"fix\": \"use the sglang engine and frontend.type: sglang-router\"\n    \
      \    }\n      ]\n    },\n    \"miles\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n      \
      \  \"--rollout-num-gpus\",\n        \"12\",\n        \"--rollout-num-gpus-per-engine\",\n        \"2\",\n        \"\
      --rollout-external-router-pd\"\n      ],\n      \"refusals\": [\n        {\n          \"message\": \"miles drives SGLang's\
      \ own API, which workers behind dynamo do not have\",\n          \"fix\": \"use the sglang engine and frontend.type:\
      \ sglang-router\"\n        },\n        {\n          \"message\": \"miles takes one size for all engines, and these have\
      \ 2 and 8 GPUs\",\n          \"fix\": \"give prefill and decode the same `gpus`\"\n        }\n      ]\n    }\n  }\n\
      }\n"}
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
      shell:
      - {name: cluster preamble, text: module load cuda, first: true}
      paths:
      - [the image, /images/sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [etcd, python3]
      modules: [dynamo]
      gpus: [0, 1, 2, 3]
      rdma: chosen
    - nodes: [1, 2]
      container:
        image: /images/sglang.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /models/m, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      shell:
      - {name: cluster preamble, text: module load cuda, first: true}
      paths:
      - [the image, /images/sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [python3]
      modules: [dynamo]
      gpus: [0, 1, 2, 3]
      rdma: chosen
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
  benchmark: manual
  metrics_file: raw_prometheus.jsonl
  telemetry: {interval_seconds: 1.0, clock_node: 0, clock_address: <node0.ip>}
