schema: 2
name: kept
model:
  path: builtin:tiny
  container: none
engine:
  type: mocker
  engine_type: sglang
  speedup_ratio: 1
dynamo:
  install: false
frontend:
  enable_multiple_frontends: false
roles:
  prefill:
    workers: 1
    gpus: 4
  decode:
    workers: 1
    gpus: 4
health_check:
  max_attempts: 30
telemetry:
  enabled: true
  collect_interval_ms: 1000
benchmark:
- type: sa-bench
  isl: 64
  osl: 150
  concurrencies:
  - 2
  num_prompts_mult: 4
  num_warmup_mult: 0
- type: sa-bench
  isl: 32
  osl: 16
  concurrencies:
  - 1
  - 4
  num_prompts_mult: 4
  num_warmup_mult: 0
