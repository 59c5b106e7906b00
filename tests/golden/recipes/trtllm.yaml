base:
  schema: 2
  name: trtllm
  model: {path: /models/m, container: /images/trtllm.sqsh, precision: fp4}
  resources: {gpu_type: gb300, gpus_per_node: 4}
  engine: {type: trtllm}
  dynamo: {install: false}
  frontend: {enable_multiple_frontends: false}
  roles:
    prefill:
      workers: 2
      gpus: 2
      args:
        tensor_parallel_size: 2
        cache_transceiver_config: {backend: UCX}
        kv_cache_config: {host_cache_size: 10000000000}
    decode:
      workers: 1
      gpus: 6
      args: {tensor_parallel_size: 6, enable_attention_dp: true, cache_transceiver_config: {backend: UCX}}
  benchmark: {type: trace-replay, trace_file: /traces/chat.jsonl, concurrencies: [8]}

override_dynamo:
  engine: {sequential_node_start: 1, numa_cpu_bind: true}
  profiling: {type: nsys, prefill: {start_step: 1, stop_step: 4}, decode: {start_step: 2, stop_step: 6}}

override_serve:
  frontend: {type: trtllm_serve, ctx_router: {type: kv_cache_aware}}
