schema: 2
name: with-store
model:
  path: builtin:tiny
  container: none
engine:
  type: mocker
  engine_type: sglang
  speedup_ratio: 1
roles:
  prefill:
    workers: 1
    gpus: 2
  decode:
    workers: 1
    gpus: 4
frontend:
  enable_multiple_frontends: false
services:
  - name: mooncake-master
    type: mooncake-master
  - name: store
    type: mooncake-store
    env:
      MOONCAKE_PROTOCOL: tcp
      MOONCAKE_GLOBAL_SEGMENT_SIZE: "64mb"
      MOONCAKE_LOCAL_BUFFER_SIZE: "16mb"
benchmark:
  type: sa-bench
  isl: 64
  osl: 16
  concurrencies: [1, 4]
  num_prompts_mult: 4
