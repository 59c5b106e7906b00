schema: 2
name: worker-dies
model: {path: "builtin:tiny", container: none}
engine: {type: mocker, engine_type: sglang, speedup_ratio: 1}
roles:
  prefill: {workers: 1, gpus: 4}
  decode: {workers: 1, gpus: 4}
frontend: {enable_multiple_frontends: false}
benchmark: {type: sa-bench, isl: 64, osl: 16, concurrencies: [1, 4, 8], num_prompts_mult: 30}
