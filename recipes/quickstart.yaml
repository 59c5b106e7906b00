# A whole disaggregated deployment with no GPU and no model download: Dynamo's real frontend and workers around a
# simulated engine, and a real Mooncake store. With no Slurm it runs on this machine; with Slurm it is a two-node job.
# The mocker keeps nothing in the store, and its figures say nothing about any GPU.
schema: 2
name: quickstart

model:
  path: builtin:tiny
  container: none

engine:
  type: mocker
  engine_type: sglang
  speedup_ratio: 10

roles:
  prefill: {workers: 2, gpus: 2}
  decode: {workers: 1, gpus: 4}

frontend:
  enable_multiple_frontends: false

services:
  - {name: mooncake-master, type: mooncake-master}
  - name: store
    type: mooncake-store
    env:
      MOONCAKE_PROTOCOL: tcp
      MOONCAKE_GLOBAL_SEGMENT_SIZE: 128mb
      MOONCAKE_LOCAL_BUFFER_SIZE: 16mb

benchmark:
  type: sa-bench
  isl: 256
  osl: 32
  concurrencies: [1, 4, 16]
  num_prompts_mult: 5
