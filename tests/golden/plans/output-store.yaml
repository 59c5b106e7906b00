diagnostics: []
plan:
  name: output-store
  nodes: 1
  gpus_per_node: 4
  components:
  - nodes: 1
    options: [--job-name=output-store, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue, --nodes=1,
      --ntasks=1, --ntasks-per-node=1, --segment=1, '--time=24:00:00', --mem=96G, --cpus-per-task=8]
  workers: []
  processes:
  - name: mooncake-master
    role: mooncake-master
    stage: mooncake-master
    node: 0
    argv: [mooncake_master, --port=<port.0>, --enable_http_metadata_server=true, --http_metadata_server_port=<port.1>, --eviction_high_watermark_ratio=0.9,
      --default_kv_lease_ttl=10000, --rpc_thread_num=16, --enable_metric_reporting=true, --metrics_port=<port.2>]
    log: mooncake_master.out
    container:
      image: /images/miles.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    probes:
    - {kind: tcp, target: '<node0.ip>:<port.0>'}
    - {kind: tcp, target: '<node0.ip>:<port.1>'}
    - {kind: tcp, target: '<node0.ip>:<port.2>'}
    timeout: 1800
  - name: segment
    role: mooncake-store
    stage: mooncake-store
    node: 0
    argv: [python3, -m, mooncake.mooncake_store_service, --port, <port.3>]
    log: service_segment.out
    env: {MOONCAKE_LOCAL_HOSTNAME: <node0.ip>, MOONCAKE_PROTOCOL: rdma, MOONCAKE_DEVICE: <node0.rdma_devices>, MC_GID_INDEX: '<node0.gid_index?>',
      MOONCAKE_GLOBAL_SEGMENT_SIZE: '77309411328', MOONCAKE_LOCAL_BUFFER_SIZE: '0', MOONCAKE_MASTER: '<node0.ip>:<port.0>',
      MOONCAKE_TE_META_DATA_SERVER: P2PHANDSHAKE}
    shell:
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    container:
      image: /images/miles.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [mooncake-master]
    probes:
    - {kind: tcp, target: '<node0.ip>:<port.3>'}
    - {kind: metric, target: 'http://<node0.ip>:<port.2>/metrics', value: 77309411328, name: master_total_capacity_bytes}
    timeout: 1800
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'mooncake-master=http://<node0.ip>:<port.2>/metrics']
    log: metrics.out
    after: [mooncake-master, segment, store-check-0, store-watch]
    stop_seconds: 5
    critical: false
  - name: store-check-0
    role: store-check
    stage: store-check
    node: 0
    argv: [python3, /pdctl/runtime.pyz, store_check, --protocol=rdma, --metrics, 'http://<node0.ip>:<port.2>/metrics', --over-rdma,
      segment, /logs/service_segment.out]
    log: store_check_0.out
    kind: task
    env: {MOONCAKE_LOCAL_HOSTNAME: <node0.ip>, MOONCAKE_PROTOCOL: rdma, MOONCAKE_DEVICE: <node0.rdma_devices>, MC_GID_INDEX: '<node0.gid_index?>',
      MOONCAKE_GLOBAL_SEGMENT_SIZE: '77309411328', MOONCAKE_LOCAL_BUFFER_SIZE: '0', MOONCAKE_MASTER: '<node0.ip>:<port.0>',
      MOONCAKE_TE_META_DATA_SERVER: P2PHANDSHAKE}
    shell:
    - {name: memlock, text: ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true}
    container:
      image: /images/miles.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
    after: [mooncake-master, segment]
    timeout: 1800
    stop_seconds: 2
    reports: true
  - name: store-watch
    role: store-watch
    stage: store-watch
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, store_watch, --metrics, 'http://<node0.ip>:<port.2>/metrics', --record, <output_dir>/logs/store.json,
      --lender, segment, <node0.ip>, <output_dir>/logs/service_segment.out, rdma, --planned-bytes=77309411328]
    log: store_watch.out
    after: [mooncake-master, segment, store-check-0]
    probes:
    - {kind: log, target: '^watching '}
    timeout: 1800
    stop_seconds: 10
    reports: true
  ready_after: [mooncake-master, segment, store-watch]
  model: none
  ports:
  - {node: 0, number: 0, owner: mooncake-master, use: port}
  - {node: 0, number: 1, owner: mooncake-master, use: http_metadata_server_port}
  - {node: 0, number: 2, owner: mooncake-master, use: metrics_port}
  - {node: 0, number: 3, owner: segment, use: store}
  port_window: 4
  files:
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": null,\n  \"router\": null,\n  \"workers\": [],\n  \"\
      store\": {\n    \"master\": \"<node0.ip>:<port.0>\",\n    \"metadata_server\": \"P2PHANDSHAKE\",\n    \"protocol\":\
      \ \"rdma\",\n    \"devices\": \"<node0.rdma_devices?>\",\n    \"capacity_bytes\": 77309411328\n  },\n  \"variables\"\
      : {\n    \"PDCTL_STORE_MASTER\": \"<node0.ip>:<port.0>\",\n    \"PDCTL_STORE_METADATA\": \"P2PHANDSHAKE\",\n    \"PDCTL_STORE_PROTOCOL\"\
      : \"rdma\",\n    \"PDCTL_STORE_DEVICES\": \"<node0.rdma_devices?>\"\n  },\n  \"trainers\": {\n    \"slime\": {\n   \
      \   \"flags\": [],\n      \"refusals\": []\n    },\n    \"miles\": {\n      \"flags\": [\n        \"--use-output-store\"\
      ,\n        \"--output-store-mooncake-master\",\n        \"<node0.ip>:<port.0>\",\n        \"--output-store-protocol\"\
      ,\n        \"rdma\",\n        \"--output-store-device-name\",\n        \"<node0.rdma_devices?>\"\n      ],\n      \"\
      refusals\": []\n    }\n  }\n}\n"}
  host_memory:
  - {node: 0, bytes: 77309411328, owner: segment, use: store segment}
  - {node: 0, bytes: 0, owner: segment, use: store buffer}
  host_memory_limit: 901943132160
  env: {SRTCTL_OUTPUT_DIR: <output_dir>, SRTCTL_SOURCE_DIR: /work}
  directories: [/work/configs]
  output_root: /work/outputs
  survey:
    needs:
    - nodes: [0]
      container:
        image: /images/miles.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      paths:
      - [the image, /images/miles.sqsh]
      - [the mount, <output_dir>/logs]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      programs: [mooncake_master, python3]
      modules: [mooncake]
      rdma: chosen
      locked_bytes: 77309411328
  benchmark: manual
  metrics_file: raw_prometheus.jsonl
