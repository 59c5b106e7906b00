schema: 2
name: test
model:
  path: hf:org/model
  container: 127.0.0.1:42253/org/engine:v1
  precision: fp8
resources:
  gpu_type: gb200
  gpus_per_node: 4
dynamo:
  install: false
frontend:
  enable_multiple_frontends: false
roles:
  prefill:
    workers: 1
    gpus: 4
    args:
      tp-size: 4
  decode:
    workers: 1
    gpus: 4
    args:
      tp-size: 4
