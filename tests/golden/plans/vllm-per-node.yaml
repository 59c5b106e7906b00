diagnostics: ['line 4: note[engine-version]', 'line 4: note[gpu-memory]']
plan:
  name: vllm_per_node
  nodes: 4
  gpus_per_node: 4
  job:
    components:
    - nodes: 4
      options: [--job-name=vllm_per_node, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=4,
        --ntasks=4, --ntasks-per-node=1, --gpus-per-node=4, --segment=4, '--time=01:00:00']
    output_root: /work/outputs
  workers:
  - role: prefill
    index: 0
    slots:
    - node: 0
      gpus: [0, 1, 2, 3]
    - node: 1
      gpus: [0, 1, 2, 3]
  - role: decode
    index: 0
    slots:
    - node: 2
      gpus: [0, 1, 2, 3]
    - node: 3
      gpus: [0, 1, 2, 3]
  steps:
  - name: sentinel-0
    role: sentinel
    stage: sentinel
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, sentinel, --mark=<mark>, --scratch=<scratch>]
    log: sentinel-0.out
    kind: watcher
    owner: job
    critical: false
    more_nodes: [1, 2, 3]
    tasks: 4
    reports: true
  - name: pdctl-gpus-0
    role: pdctl-gpus
    stage: sentinel
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, gpus, --logs=<output_dir>/logs, --interval=1.0, --mask-variable=CUDA_VISIBLE_DEVICES,
      --clock-node=0, --clock-address, <node0.ip>, <node0.host>, <node1.host>, <node2.host>, <node3.host>]
    log: pdctl-gpus-0.out
    kind: watcher
    owner: job
    stop_seconds: 2
    critical: false
    more_nodes: [1, 2, 3]
    tasks: 4
    reports: true
  - name: etcd
    role: etcd
    stage: etcd
    node: 0
    argv: [etcd, --data-dir, <scratch>/etcd, --listen-client-urls, 'http://0.0.0.0:2379', --advertise-client-urls, 'http://<node0.ip>:2379',
      --listen-peer-urls, 'http://127.0.0.1:2380', --initial-advertise-peer-urls, 'http://127.0.0.1:2380', --initial-cluster,
      'default=http://127.0.0.1:2380', --heartbeat-interval, '20', --election-timeout, '100']
    log: infra.out
    env: {ETCD_AUTH_TOKEN_TTL: '31536000', ETCD_BCRYPT_COST: '4'}
    unset: [ETCD_AUTH_USERNAME, ETCD_AUTH_PASSWORD]
    shell:
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: http, target: 'http://<node0.ip>:2379/health', value: 200}
    - {kind: login, target: 'http://<node0.ip>:2379'}
    timeout: 1800
  - name: prefill-0
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, dynamo.vllm, --model, /model, --served-model-name, m, --disaggregation-mode, prefill, --kv-transfer-config,
      '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}', --request-plane, tcp, --dump-config-to, /logs/<node0.host>_prefill_w0_config.json,
      --master-addr, <node0.ip>, --nnodes, '2', --node-rank, '0', --tensor-parallel-size, '8']
    log: <node0.host>_prefill_w0.out
    env: {MOONCAKE_DEVICE: '<node0.rdma_devices?>', MC_GID_INDEX: '<node0.mooncake_gid_index?>', MC_IB_TC: '<node0.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node0.peermem?>', NCCL_IB_HCA: '=<node0.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node0.library_gid_index?>',
      NCCL_IB_TC: '<node0.traffic_class?>', NCCL_SOCKET_IFNAME: <node0.interface>, UCX_NET_DEVICES: '<node0.rdma_device_ports?>,<node0.interface>',
      UCX_IB_GID_INDEX: '<node0.library_gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node0.traffic_class?>', HEAD_NODE_IP: <node0.ip>,
      ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node0.ip>,
      DYN_EVENT_PLANE_HOST: <node0.ip>, DYN_SYSTEM_PORT: '7500', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      VLLM_HOST_IP: <node0.ip>, GLOO_SOCKET_IFNAME: <node0.interface>, MC_TCP_BIND_ADDRESS: <node0.ip>, VLLM_NIXL_SIDE_CHANNEL_PORT: '5400',
      VLLM_NIXL_SIDE_CHANNEL_HOST: <node0.ip>, DYN_VLLM_KV_EVENT_PORT: '5200'}
    unset: [VLLM_PORT]
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    - {name: cluster preamble, text: module load cuda, first: true}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd, link-test, link-agent-0-prefill]
    worker: prefill-0
  - name: prefill-0.1
    role: prefill
    stage: workers
    node: 1
    argv: [python3, -m, dynamo.vllm, --model, /model, --served-model-name, m, --disaggregation-mode, prefill, --kv-transfer-config,
      '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}', --request-plane, tcp, --dump-config-to, /logs/<node1.host>_prefill_w0_config.json,
      --master-addr, <node0.ip>, --nnodes, '2', --node-rank, '1', --headless, --tensor-parallel-size, '8']
    log: <node1.host>_prefill_w0.out
    env: {MOONCAKE_DEVICE: '<node1.rdma_devices?>', MC_GID_INDEX: '<node1.mooncake_gid_index?>', MC_IB_TC: '<node1.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node1.peermem?>', NCCL_IB_HCA: '=<node1.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node1.library_gid_index?>',
      NCCL_IB_TC: '<node1.traffic_class?>', NCCL_SOCKET_IFNAME: <node1.interface>, UCX_NET_DEVICES: '<node1.rdma_device_ports?>,<node1.interface>',
      UCX_IB_GID_INDEX: '<node1.library_gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node1.traffic_class?>', HEAD_NODE_IP: <node0.ip>,
      ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node1.ip>,
      DYN_EVENT_PLANE_HOST: <node1.ip>, DYN_SYSTEM_PORT: '7501', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      VLLM_HOST_IP: <node1.ip>, GLOO_SOCKET_IFNAME: <node1.interface>, MC_TCP_BIND_ADDRESS: <node1.ip>, VLLM_NIXL_SIDE_CHANNEL_PORT: '5401',
      VLLM_NIXL_SIDE_CHANNEL_HOST: <node1.ip>, DYN_VLLM_KV_EVENT_PORT: '5201'}
    unset: [VLLM_PORT]
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    - {name: cluster preamble, text: module load cuda, first: true}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd, link-test, link-agent-1-prefill]
    worker: prefill-0
  - name: decode-0
    role: decode
    stage: workers
    node: 2
    argv: [python3, -m, dynamo.vllm, --model, /model, --served-model-name, m, --disaggregation-mode, decode, --kv-transfer-config,
      '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}', --request-plane, tcp, --dump-config-to, /logs/<node2.host>_decode_w0_config.json,
      --kv-events-config, '{"publisher": "zmq", "topic": "kv-events", "enable_kv_cache_events": true, "endpoint": "tcp://*:5202"}',
      --data-parallel-size-local, '4', --data-parallel-start-rank, '0', --data-parallel-hybrid-lb, --data-parallel-address,
      <node2.ip>, --data-parallel-rpc-port, '8400', --data-parallel-size, '8', --enable-expert-parallel]
    log: <node2.host>_decode_w0.out
    env: {MOONCAKE_DEVICE: '<node2.rdma_devices?>', MC_GID_INDEX: '<node2.mooncake_gid_index?>', MC_IB_TC: '<node2.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node2.peermem?>', NCCL_IB_HCA: '=<node2.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node2.library_gid_index?>',
      NCCL_IB_TC: '<node2.traffic_class?>', NCCL_SOCKET_IFNAME: <node2.interface>, UCX_NET_DEVICES: '<node2.rdma_device_ports?>,<node2.interface>',
      UCX_IB_GID_INDEX: '<node2.library_gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node2.traffic_class?>', HEAD_NODE_IP: <node0.ip>,
      ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node2.ip>,
      DYN_EVENT_PLANE_HOST: <node2.ip>, DYN_SYSTEM_PORT: '7502', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      VLLM_HOST_IP: <node2.ip>, GLOO_SOCKET_IFNAME: <node2.interface>, MC_TCP_BIND_ADDRESS: <node2.ip>, VLLM_NIXL_SIDE_CHANNEL_PORT: '5402',
      VLLM_NIXL_SIDE_CHANNEL_HOST: <node2.ip>, DYN_VLLM_KV_EVENT_PORT: '5202'}
    unset: [VLLM_PORT]
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    - {name: cluster preamble, text: module load cuda, first: true}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd, link-test, link-agent-2-decode]
    worker: decode-0
  - name: decode-0.1
    role: decode
    stage: workers
    node: 3
    argv: [python3, -m, dynamo.vllm, --model, /model, --served-model-name, m, --disaggregation-mode, decode, --kv-transfer-config,
      '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}', --request-plane, tcp, --dump-config-to, /logs/<node3.host>_decode_w0_config.json,
      --kv-events-config, '{"publisher": "zmq", "topic": "kv-events", "enable_kv_cache_events": true, "endpoint": "tcp://*:5206"}',
      --data-parallel-size-local, '4', --data-parallel-start-rank, '4', --data-parallel-hybrid-lb, --data-parallel-address,
      <node2.ip>, --data-parallel-rpc-port, '8400', --data-parallel-size, '8', --enable-expert-parallel]
    log: <node3.host>_decode_w0.out
    env: {MOONCAKE_DEVICE: '<node3.rdma_devices?>', MC_GID_INDEX: '<node3.mooncake_gid_index?>', MC_IB_TC: '<node3.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node3.peermem?>', NCCL_IB_HCA: '=<node3.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node3.library_gid_index?>',
      NCCL_IB_TC: '<node3.traffic_class?>', NCCL_SOCKET_IFNAME: <node3.interface>, UCX_NET_DEVICES: '<node3.rdma_device_ports?>,<node3.interface>',
      UCX_IB_GID_INDEX: '<node3.library_gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node3.traffic_class?>', HEAD_NODE_IP: <node0.ip>,
      ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node3.ip>,
      DYN_EVENT_PLANE_HOST: <node3.ip>, DYN_SYSTEM_PORT: '7503', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      VLLM_HOST_IP: <node3.ip>, GLOO_SOCKET_IFNAME: <node3.interface>, MC_TCP_BIND_ADDRESS: <node3.ip>, VLLM_NIXL_SIDE_CHANNEL_PORT: '5402',
      VLLM_NIXL_SIDE_CHANNEL_HOST: <node3.ip>, DYN_VLLM_KV_EVENT_PORT: '5206'}
    unset: [VLLM_PORT]
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    - {name: cluster preamble, text: module load cuda, first: true}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd, link-test, link-agent-3-decode]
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
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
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
      '-', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, decode-0, 'http://<node2.ip>:7502', '-', <output_dir>/logs/<node2.host>_decode_w0.out]
    log: canary.out
    kind: check
    after: [frontend-0, prefill-0, prefill-0.1, decode-0, decode-0.1]
    timeout: 1800
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'prefill-0=http://<node0.ip>:7500/metrics', 'decode-0=http://<node2.ip>:7502/metrics', 'decode-0.1=http://<node3.ip>:7503/metrics',
      'frontend-0=http://<node0.ip>:8000/metrics']
    log: metrics.out
    kind: watcher
    after: [etcd, prefill-0, prefill-0.1, decode-0, decode-0.1, frontend-0, canary, owners-0]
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
    kind: check
    owner: benchmark
    env: {SRTCTL_FRONTEND_TYPE: dynamo, SRT_WORKER_NODES: '<node0.host>,<node1.host>,<node2.host>,<node3.host>', SRT_GPUS_PER_NODE: '4',
      SRT_FRONTEND_HOST: <node0.ip>, SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: m, SRT_PREFILL_IPS: <node0.ip>, SRT_PREFILL_ENDPOINTS: '<node0.ip>:7500',
      SRT_DECODE_IPS: <node2.ip>, SRT_DECODE_ENDPOINTS: '<node2.ip>:7502', AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:7500/metrics,http://<node2.ip>:7502/metrics,http://<node3.ip>:7503/metrics',
      PDCTL_LOGS: /logs}
    shell:
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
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
    owner: benchmark
    env: {SRTCTL_FRONTEND_TYPE: dynamo, SRT_WORKER_NODES: '<node0.host>,<node1.host>,<node2.host>,<node3.host>', SRT_GPUS_PER_NODE: '4',
      SRT_FRONTEND_HOST: <node0.ip>, SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: m, SRT_PREFILL_IPS: <node0.ip>, SRT_PREFILL_ENDPOINTS: '<node0.ip>:7500',
      SRT_DECODE_IPS: <node2.ip>, SRT_DECODE_ENDPOINTS: '<node2.ip>:7502', AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:7500/metrics,http://<node2.ip>:7502/metrics,http://<node3.ip>:7503/metrics',
      PDCTL_LOGS: /logs}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [etcd, prefill-0, prefill-0.1, decode-0, decode-0.1, frontend-0, canary, benchmark-check, owners-0]
    reports: true
  - name: link-test
    role: link-test
    stage: link-test
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, link_test, <output_dir>/logs, <mark>, <node0.ip>]
    log: link_test.out
    kind: check
    timeout: 1800
    reports: true
  - name: link-agent-0-prefill
    role: link-agent
    stage: link-test
    node: 0
    argv: [python3, /pdctl/runtime.pyz, link_agent, /logs, <mark>, link-agent-0-prefill, <node0.ip>]
    log: links/<node0.host>_prefill.out
    kind: check
    env: {MOONCAKE_DEVICE: '<node0.rdma_devices?>', MC_GID_INDEX: '<node0.mooncake_gid_index?>', MC_IB_TC: '<node0.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node0.peermem?>', NCCL_IB_HCA: '=<node0.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node0.library_gid_index?>',
      NCCL_IB_TC: '<node0.traffic_class?>', NCCL_SOCKET_IFNAME: <node0.interface>, UCX_NET_DEVICES: '<node0.rdma_device_ports?>,<node0.interface>',
      UCX_IB_GID_INDEX: '<node0.library_gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node0.traffic_class?>', HEAD_NODE_IP: <node0.ip>,
      ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node0.ip>,
      DYN_EVENT_PLANE_HOST: <node0.ip>, DYN_SYSTEM_PORT: '7500', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      VLLM_HOST_IP: <node0.ip>, GLOO_SOCKET_IFNAME: <node0.interface>, MC_TCP_BIND_ADDRESS: <node0.ip>, VLLM_NIXL_SIDE_CHANNEL_PORT: '5400',
      VLLM_NIXL_SIDE_CHANNEL_HOST: <node0.ip>, DYN_VLLM_KV_EVENT_PORT: '5200'}
    unset: [VLLM_PORT]
    shell:
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    timeout: 1800
    stop_seconds: 2
  - name: link-agent-1-prefill
    role: link-agent
    stage: link-test
    node: 1
    argv: [python3, /pdctl/runtime.pyz, link_agent, /logs, <mark>, link-agent-1-prefill, <node1.ip>]
    log: links/<node1.host>_prefill.out
    kind: check
    env: {MOONCAKE_DEVICE: '<node1.rdma_devices?>', MC_GID_INDEX: '<node1.mooncake_gid_index?>', MC_IB_TC: '<node1.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node1.peermem?>', NCCL_IB_HCA: '=<node1.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node1.library_gid_index?>',
      NCCL_IB_TC: '<node1.traffic_class?>', NCCL_SOCKET_IFNAME: <node1.interface>, UCX_NET_DEVICES: '<node1.rdma_device_ports?>,<node1.interface>',
      UCX_IB_GID_INDEX: '<node1.library_gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node1.traffic_class?>', HEAD_NODE_IP: <node0.ip>,
      ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node1.ip>,
      DYN_EVENT_PLANE_HOST: <node1.ip>, DYN_SYSTEM_PORT: '7501', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      VLLM_HOST_IP: <node1.ip>, GLOO_SOCKET_IFNAME: <node1.interface>, MC_TCP_BIND_ADDRESS: <node1.ip>, VLLM_NIXL_SIDE_CHANNEL_PORT: '5401',
      VLLM_NIXL_SIDE_CHANNEL_HOST: <node1.ip>, DYN_VLLM_KV_EVENT_PORT: '5201'}
    unset: [VLLM_PORT]
    shell:
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    timeout: 1800
    stop_seconds: 2
  - name: link-agent-2-decode
    role: link-agent
    stage: link-test
    node: 2
    argv: [python3, /pdctl/runtime.pyz, link_agent, /logs, <mark>, link-agent-2-decode, <node2.ip>]
    log: links/<node2.host>_decode.out
    kind: check
    env: {MOONCAKE_DEVICE: '<node2.rdma_devices?>', MC_GID_INDEX: '<node2.mooncake_gid_index?>', MC_IB_TC: '<node2.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node2.peermem?>', NCCL_IB_HCA: '=<node2.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node2.library_gid_index?>',
      NCCL_IB_TC: '<node2.traffic_class?>', NCCL_SOCKET_IFNAME: <node2.interface>, UCX_NET_DEVICES: '<node2.rdma_device_ports?>,<node2.interface>',
      UCX_IB_GID_INDEX: '<node2.library_gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node2.traffic_class?>', HEAD_NODE_IP: <node0.ip>,
      ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node2.ip>,
      DYN_EVENT_PLANE_HOST: <node2.ip>, DYN_SYSTEM_PORT: '7502', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      VLLM_HOST_IP: <node2.ip>, GLOO_SOCKET_IFNAME: <node2.interface>, MC_TCP_BIND_ADDRESS: <node2.ip>, VLLM_NIXL_SIDE_CHANNEL_PORT: '5402',
      VLLM_NIXL_SIDE_CHANNEL_HOST: <node2.ip>, DYN_VLLM_KV_EVENT_PORT: '5202'}
    unset: [VLLM_PORT]
    shell:
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    timeout: 1800
    stop_seconds: 2
  - name: link-agent-3-decode
    role: link-agent
    stage: link-test
    node: 3
    argv: [python3, /pdctl/runtime.pyz, link_agent, /logs, <mark>, link-agent-3-decode, <node3.ip>]
    log: links/<node3.host>_decode.out
    kind: check
    env: {MOONCAKE_DEVICE: '<node3.rdma_devices?>', MC_GID_INDEX: '<node3.mooncake_gid_index?>', MC_IB_TC: '<node3.traffic_class?>',
      WITH_NVIDIA_PEERMEM: '<node3.peermem?>', NCCL_IB_HCA: '=<node3.rdma_device_ports?>', NCCL_IB_GID_INDEX: '<node3.library_gid_index?>',
      NCCL_IB_TC: '<node3.traffic_class?>', NCCL_SOCKET_IFNAME: <node3.interface>, UCX_NET_DEVICES: '<node3.rdma_device_ports?>,<node3.interface>',
      UCX_IB_GID_INDEX: '<node3.library_gid_index?>', UCX_IB_TRAFFIC_CLASS: '<node3.traffic_class?>', HEAD_NODE_IP: <node0.ip>,
      ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node3.ip>,
      DYN_EVENT_PLANE_HOST: <node3.ip>, DYN_SYSTEM_PORT: '7503', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      VLLM_HOST_IP: <node3.ip>, GLOO_SOCKET_IFNAME: <node3.interface>, MC_TCP_BIND_ADDRESS: <node3.ip>, VLLM_NIXL_SIDE_CHANNEL_PORT: '5402',
      VLLM_NIXL_SIDE_CHANNEL_HOST: <node3.ip>, DYN_VLLM_KV_EVENT_PORT: '5206'}
    unset: [VLLM_PORT]
    shell:
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    timeout: 1800
    stop_seconds: 2
  - name: port-watch-0
    role: port-watch
    stage: link-test
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, port_watch, <output_dir>/logs]
    log: port-watch-0.out
    kind: watcher
    after: [link-test]
    stop_seconds: 2
    critical: false
    more_nodes: [1, 2, 3]
    tasks: 4
    reports: true
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --registry, dynamo, 'http://<node0.ip>:8000',
      --pause-file, <output_dir>/logs/paused, --may-pause, --server, etcd, 'http://<node0.ip>:2379/health', --server, frontend-0,
      'http://<node0.ip>:8000/health', --worker, prefill-0, 'http://<node0.ip>:7500', '-', <output_dir>/logs/<node0.host>_prefill_w0.out,
      --worker, decode-0, 'http://<node2.ip>:7502', '-', <output_dir>/logs/<node2.host>_decode_w0.out]
    log: watchdog.out
    kind: watcher
    after: [etcd, prefill-0, prefill-0.1, decode-0, decode-0.1, frontend-0, canary, link-test, link-agent-0-prefill, link-agent-1-prefill,
      link-agent-2-decode, link-agent-3-decode, owners-0]
    reports: true
  - name: last-look
    role: last-look
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, last_look, --model=m, --url, 'http://<node0.ip>:8000', --stall-seconds=60,
      --pause-file, <output_dir>/logs/paused, --may-pause, --server, etcd, 'http://<node0.ip>:2379/health', --server, frontend-0,
      'http://<node0.ip>:8000/health', --worker, prefill-0, 'http://<node0.ip>:7500', '-', <output_dir>/logs/<node0.host>_prefill_w0.out,
      --worker, decode-0, 'http://<node2.ip>:7502', '-', <output_dir>/logs/<node2.host>_decode_w0.out]
    log: last_look.out
    kind: check
    owner: benchmark
    when: closing
    reports: true
  - name: owners-0
    role: owners
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, owners, --mark=<mark>, --listener, frontend-0, <node0.host>, 'http://<node0.ip>:8000/health']
    log: owners-0.out
    kind: check
    after: [frontend-0, prefill-0, prefill-0.1, decode-0, decode-0.1]
    timeout: 600
    reports: true
  - name: survey-0
    role: survey
    stage: survey
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, survey, <logs>/survey, host]
    log: survey.out
    kind: task
    owner: job
    when: needed
    timeout: 300
    more_nodes: [1, 2, 3]
    tasks: 4
    srun: [--kill-on-bad-exit=0]
  - name: survey-container-0
    role: survey
    stage: survey
    node: 0
    argv: [bash, -c, python3 /pdctl/runtime.pyz survey /logs/survey container "$0" || true]
    log: survey.out
    kind: task
    owner: job
    when: needed
    shell:
    - {name: cluster preamble, text: module load cuda, first: true}
    container:
      image: /images/vllm.sqsh
      mounts:
      - {source: <logs>, target: /logs}
      - {source: /models/m, target: /model}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    timeout: 3600
    more_nodes: [1, 2, 3]
    tasks: 4
    srun: [--kill-on-bad-exit=0]
  - name: unpack-0
    role: unpack
    stage: unpack
    node: 0
    argv: [/bin/sh, -c, "shell=sh root=writable\ncommand -v bash >/dev/null && shell=bash\nwhile read -r _ point _ options\
        \ _; do\n  case $point,$options in /,ro,*) root=read-only ;; /,rw,*) root=writable ;; esac\ndone </proc/self/mounts\n\
        echo \"pdctl: opened on $SLURMD_NODENAME: $shell, $root\"\n"]
    log: unpack-0.out
    kind: task
    owner: job
    when: needed
    container: {image: /images/vllm.sqsh}
    timeout: 3600
    more_nodes: [1, 2, 3]
    tasks: 4
    srun: [--kill-on-bad-exit=0, --wait=0]
  - name: keeper-0
    role: keeper
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, keeper, --mark=<mark>]
    log: containers.out
    kind: watcher
    owner: job
    when: needed
    more_nodes: [1, 2, 3]
    tasks: 4
    srun: [--kill-on-bad-exit=0, --wait=0, --input=all]
    reports: true
  - name: ports-0
    role: ports
    stage: sentinel
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, hold_ports]
    log: ports-0.out
    kind: watcher
    owner: job
    when: needed
    critical: false
    more_nodes: [1, 2, 3]
    tasks: 4
    reports: true
  - name: vacate-0
    role: vacate
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, vacate]
    log: vacate-0.out
    kind: check
    when: needed
    more_nodes: [1, 2, 3]
    tasks: 4
    reports: true
  - name: ping-0
    role: ping
    stage: survey
    node: 0
    argv: ['true']
    log: ping-0.out
    kind: task
    owner: job
    when: needed
    more_nodes: [1, 2, 3]
    tasks: 4
  ready_after: [etcd, prefill-0, prefill-0.1, decode-0, decode-0.1, frontend-0, canary, link-test, link-agent-0-prefill, link-agent-1-prefill,
    link-agent-2-decode, link-agent-3-decode, owners-0]
  benchmarks:
  - type: gsm8k
    until: [benchmark-check, benchmark]
  url: http://<node0.ip>:8000
  model: m
  ports:
  - {node: 0, number: 2379, owner: etcd, use: etcd}
  - {node: 0, number: 2380, owner: etcd, use: etcd peers}
  - {node: 0, number: 7500, owner: prefill-0, use: Dynamo}
  - {node: 1, number: 7501, owner: prefill-0.1, use: Dynamo}
  - {node: 0, number: 5400, owner: prefill-0, use: NIXL}
  - {node: 0, number: 5200, owner: prefill-0, use: KV events}
  - {node: 1, number: 5401, owner: prefill-0.1, use: NIXL}
  - {node: 1, number: 5201, owner: prefill-0.1, use: KV events}
  - {node: 2, number: 7502, owner: decode-0, use: Dynamo}
  - {node: 3, number: 7503, owner: decode-0.1, use: Dynamo}
  - {node: 2, number: 8400, owner: decode-0, use: DP RPC}
  - {node: 2, number: 5402, owner: decode-0, use: NIXL, count: 8}
  - {node: 2, number: 5202, owner: decode-0, use: KV events, count: 4}
  - {node: 3, number: 5402, owner: decode-0.1, use: NIXL, count: 8}
  - {node: 3, number: 5206, owner: decode-0.1, use: KV events, count: 8}
  - {node: 0, number: 8000, owner: frontend-0, use: public, pinned: true}
  files:
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"m\",\n  \"router\": {\n    \"type\": \"dynamo\",\n\
      \    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 8,\n      \"api\": \"dynamo\"\
      ,\n      \"url\": \"http://<node0.ip>:7500\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"decode-0\"\
      ,\n      \"role\": \"decode\",\n      \"gpus\": 8,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node2.ip>:7502\"\
      ,\n      \"bootstrap_port\": null\n    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"\
      http://<node0.ip>:8000\",\n    \"PDCTL_MODEL\": \"m\"\n  },\n  \"trainers\": {\n    \"slime\": {\n      \"flags\": [\n\
      \        \"--rollout-external-engine-addrs\"\n      ],\n      \"refusals\": [\n        {\n          \"message\": \"\
      slime drives SGLang's own API, which workers behind dynamo do not have\",\n          \"fix\": \"use the sglang engine\
      \ and frontend.type: sglang-router\"\n        }\n      ]\n    },\n    \"miles\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\"\
      ,\n        \"--rollout-num-gpus\",\n        \"16\",\n        \"--rollout-num-gpus-per-engine\",\n        \"8\",\n  \
      \      \"--rollout-external-router-pd\"\n      ],\n      \"refusals\": [\n        {\n          \"message\": \"miles\
      \ drives SGLang's own API, which workers behind dynamo do not have\",\n          \"fix\": \"use the sglang engine and\
      \ frontend.type: sglang-router\"\n        }\n      ]\n    }\n  }\n}\n"}
  - {path: logs/links/networks.json, text: "{\n  \"networks\": [\n    {\n      \"carries\": \"the KV cache\",\n      \"library\"\
      : \"ucx\",\n      \"ends\": [\n        {\n          \"host\": \"<node0.host>\",\n          \"agent\": \"link-agent-0-prefill\"\
      ,\n          \"processes\": [\n            \"prefill-0\"\n          ],\n          \"side\": \"prefill\",\n         \
      \ \"devices\": \"<node0.rdma_devices?>\",\n          \"gid_index\": \"<node0.library_gid_index?>\"\n        },\n   \
      \     {\n          \"host\": \"<node1.host>\",\n          \"agent\": \"link-agent-1-prefill\",\n          \"processes\"\
      : [\n            \"prefill-0.1\"\n          ],\n          \"side\": \"prefill\",\n          \"devices\": \"<node1.rdma_devices?>\"\
      ,\n          \"gid_index\": \"<node1.library_gid_index?>\"\n        },\n        {\n          \"host\": \"<node2.host>\"\
      ,\n          \"agent\": \"link-agent-2-decode\",\n          \"processes\": [\n            \"decode-0\"\n          ],\n\
      \          \"side\": \"decode\",\n          \"devices\": \"<node2.rdma_devices?>\",\n          \"gid_index\": \"<node2.library_gid_index?>\"\
      \n        },\n        {\n          \"host\": \"<node3.host>\",\n          \"agent\": \"link-agent-3-decode\",\n    \
      \      \"processes\": [\n            \"decode-0.1\"\n          ],\n          \"side\": \"decode\",\n          \"devices\"\
      : \"<node3.rdma_devices?>\",\n          \"gid_index\": \"<node3.library_gid_index?>\"\n        }\n      ],\n      \"\
      is_needed\": false,\n      \"fallback_kind\": \"\",\n      \"only_if_present\": false\n    }\n  ],\n  \"rails\": {\n\
      \    \"devices\": [],\n    \"gid_index\": null,\n    \"traffic_class\": null,\n    \"subnet\": \"\",\n    \"netdevs\"\
      : \"\"\n  },\n  \"tolerated\": []\n}\n"}
  host_memory_limit: 901943132160
  env: {ETCD_AUTH_USERNAME: root, ETCD_AUTH_PASSWORD: <secret.PDCTL_SECRET_OF_JOB>, ETCDCTL_USER: 'root:<secret.PDCTL_SECRET_OF_JOB>',
    SRTCTL_OUTPUT_DIR: <output_dir>, SRTCTL_SOURCE_DIR: /work}
  directories: [/work/configs]
  survey:
    needs:
    - nodes: [0]
      container:
        image: /images/vllm.sqsh
        mounts:
        - {source: <logs>, target: /logs}
        - {source: /models/m, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      shell:
      - {name: cluster preamble, text: module load cuda, first: true}
      paths:
      - [the image, /images/vllm.sqsh]
      - [the mount, <logs>]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [etcd, python3]
      modules: [dynamo]
      gpus: [0, 1, 2, 3]
      rdma: wanted
    - nodes: [1, 2, 3]
      container:
        image: /images/vllm.sqsh
        mounts:
        - {source: <logs>, target: /logs}
        - {source: /models/m, target: /model}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      shell:
      - {name: cluster preamble, text: module load cuda, first: true}
      paths:
      - [the image, /images/vllm.sqsh]
      - [the mount, <logs>]
      - [the model, /models/m]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [python3]
      modules: [dynamo]
      gpus: [0, 1, 2, 3]
      rdma: wanted
    nvlink_workers: [prefill-0, decode-0]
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
  signals:
    held: ['vllm:num_requests_running', 'vllm:num_requests_waiting']
    request_gauges: [num_requests_(running|waiting)$]
    client_counters: [(prompt|generation)_tokens_total$]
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
    gpu_hits: ['vllm:prefix_cache_hits_total']
    host_hits: ['vllm:external_prefix_cache_hits_total']
    request_time: ['vllm:e2e_request_latency_seconds']
    queue_time: ['vllm:request_queue_time_seconds']
    prefill_time: ['vllm:request_prefill_time_seconds']
    transfer_time: ['vllm:nixl_xfer_time_seconds']
    token_time: ['vllm:inter_token_latency_seconds', 'vllm:time_per_output_token_seconds']
  routing: {caches: 1}
  metrics_file: raw_prometheus.jsonl
  gpu_sample_seconds: 1.0
