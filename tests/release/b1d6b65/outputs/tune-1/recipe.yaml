schema: 2
name: tuned
model:
  path: builtin:tiny
  container: none
engine:
  type: mocker
  engine_type: vllm
  speedup_ratio: 1
  decode_speedup_ratio: 0.15
dynamo:
  install: false
frontend:
  enable_multiple_frontends: false
roles:
  prefill:
    workers: 1
    gpus: 4
    args:
      bootstrap-ports: ""
  decode:
    workers: 1
    gpus: 4
health_check:
  max_attempts: 30
benchmark:
  type: sa-bench
  isl: 64
  osl: 8
  random_range_ratio: 1
  num_prompts_mult: 4
  num_warmup_mult: 1
  concurrencies: auto
  auto:
    most: 8
  limits:
    tpot: "500ms"
tune:
  gpus: 8
  max_gpu_hours: 10
  decode:
    narrow:
      args:
        max-num-seqs: 2
    wide:
      args:
        max-num-seqs: 8
