base:
  schema: 2
  name: vllm
  model: {path: /models/m, container: /images/vllm.sqsh, precision: fp8}
  resources: {gpu_type: gb200, gpus_per_node: 4}
  engine: {type: vllm}
  dynamo: {install: false}
  frontend: {enable_multiple_frontends: false}
  roles:
    prefill: {workers: 1, gpus: 8, args: {tensor-parallel-size: 8}}
    decode: {workers: 1, gpus: 8, kv_events: true, args: {data-parallel-size: 8, enable-expert-parallel: true}}
  benchmark: {type: gsm8k}

override_per_node: {}

override_store:
  engine: {dp_launch_mode: per_gpu, set_visible_devices: true}
  roles:
    prefill:
      gpus: 2
      args: &store
        tensor-parallel-size: 2
        kv-transfer-config: {kv_connector: MooncakeStoreConnector, kv_role: kv_both}
      mooncake_store_config: {local_buffer_size: 1GB}
    decode: {gpus: 4, args: {<<: *store, data-parallel-size: 2}}
  services:
    - name: master
      type: mooncake-master
      options: {store_config: {protocol: rdma, global_segment_size: 20GB, device_name: "@fabric.rdma-devices"}}
  profiling: {type: nsys, prefill: {start_step: 1, stop_step: 4}, decode: {start_step: 2, stop_step: 6}}

override_direct:
  frontend: {type: vllm}
  roles:
    prefill: null
    decode: null
    agg: {workers: 1, gpus: 4, args: {tensor-parallel-size: 4}}
  benchmark: {type: router, prefix_ratios: [0.5]}
