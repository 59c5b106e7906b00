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
  type: sa-bench
  isl: 32
  osl: 16
  concurrencies: [1, 4]
  num_prompts_mult: 4
  num_warmup_mult: 0
lock:
  version: 1
  pdctl: "0.1.0"
  rehearsal: false
  images:
    prefill: null
    decode: null
    frontend: null
    benchmark: null
  models:
    prefill:
      name: "builtin:tiny"
      repo: null
      revision: null
      fingerprint: null
    decode:
      name: "builtin:tiny"
      repo: null
      revision: null
      fingerprint: null
  setup_script: null
  cluster: null
  versions:
    prefill:
      ai-dynamo: "1.4.2"
      ai-dynamo-runtime: "1.4.2"
      mooncake-transfer-engine-non-cuda: "0.3.13.post1"
      cuda: null
      driver: null
    decode:
      ai-dynamo: "1.4.2"
      ai-dynamo-runtime: "1.4.2"
      mooncake-transfer-engine-non-cuda: "0.3.13.post1"
      cuda: null
      driver: null
    frontend:
      ai-dynamo: "1.4.2"
      ai-dynamo-runtime: "1.4.2"
