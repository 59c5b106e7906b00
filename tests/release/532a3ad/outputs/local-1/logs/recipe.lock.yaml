schema: 2
name: serve-only
model:
  path: builtin:tiny
  container: none
engine:
  type: mocker
  engine_type: sglang
roles:
  agg:
    workers: 1
    gpus: 1
frontend:
  enable_multiple_frontends: false
