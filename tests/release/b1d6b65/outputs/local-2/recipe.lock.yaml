schema: 2
name: tuned-tune-1-profile-p1xbase-d1xwide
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
    args:
      max-num-seqs: 8
health_check:
  max_attempts: 30
benchmark:
  - type: sa-bench
    isl: 64
    osl: 1
    random_range_ratio: 1
    num_prompts_mult: 4
    num_warmup_mult: 1
    concurrencies: [1]
  - type: sa-bench
    isl: 64
    osl: 1
    random_range_ratio: 1
    num_prompts_mult: 4
    num_warmup_mult: 1
    concurrencies: auto
    auto:
      first: 4
      most: 8
      points: 6
  - type: sa-bench
    isl: 64
    osl: 8
    random_range_ratio: 1
    num_prompts_mult: 4
    num_warmup_mult: 1
    concurrencies: auto
    limits:
      ttft: "2000ms"
      tpot: "500ms"
    auto:
      first: 8
      most: 8
      points: 3
      fit: true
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
