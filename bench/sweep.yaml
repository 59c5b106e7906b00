# The sweep behind docs/report.png: three topologies and one more setting, with Dynamo's mocker in each worker's place.
# Its figures say nothing about any GPU.
schema: 2
base:
  name: split
  model: {path: "builtin:tiny", container: none}
  engine: {type: mocker, engine_type: sglang, speedup_ratio: 1, num_gpu_blocks_override: 200000}
  frontend: {enable_multiple_frontends: false}
  benchmark: {type: sa-bench, isl: 1024, osl: 64, concurrencies: [2, 8, 16, 32], num_prompts_mult: 3, num_warmup_mult: 1}

override_1p1d:
  roles:
    prefill: {workers: 1, gpus: 4}
    decode: {workers: 1, gpus: 4}

override_2p1d:
  roles:
    prefill: {workers: 2, gpus: 4}
    decode: {workers: 1, gpus: 4}

override_1p2d:
  roles:
    prefill: {workers: 1, gpus: 4}
    decode: {workers: 2, gpus: 4}

override_1p1d_chunked:
  engine: {max_num_batched_tokens: 2048}
  roles:
    prefill: {workers: 1, gpus: 4}
    decode: {workers: 1, gpus: 4}
