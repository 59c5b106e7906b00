base:
  schema: 2
  name: sglang
  model: {path: /models/m, container: /images/sglang.sqsh, precision: fp8}
  resources: {gpu_type: gb200, gpus_per_node: 4}
  dynamo: {install: false}
  frontend: {enable_multiple_frontends: false}
  roles:
    prefill: {workers: 2, gpus: 2, args: {tp-size: 2}}
    decode: {workers: 1, gpus: 8, args: {tp-size: 8}}
  benchmark: {type: sa-bench, isl: 1024, osl: 128, concurrencies: 4x8}

override_router:
  frontend: {type: sglang-router, args: {policy: round_robin}}
  roles:
    prefill: {kv_events: true, args: {dp-size: 2, enable-dp-attention: true}}
    decode: {restart: on-failure}
  profiling: {type: torch, prefill: {start_step: 1, stop_step: 4}, decode: {start_step: 2, stop_step: 6}}

override_installed:
  model: {path: "hf:example/model"}
  resources: {het_jobs: true}
  dynamo: {install: true, request_plane: nats, source: {pypi: 1.4.2}}
  frontend: {enable_multiple_frontends: true, num_additional_frontends: 1, worker_selection: {policy: kv}}
  environment: {HF_HOME: /cache, HF_TOKEN: hf_abcdefghijklmnopqrstuvwxyz01234567}
  setup_script: patch.sh
  host_setup: {commands: [sync], teardown: [sync]}
  services:
    - {name: nats, type: nats, options: {max_payload_mb: 24}}

override_services:
  model: {stage_dir: /raid}
  roles:
    decode: {gpus: 4, args: {tp-size: 4}}
  services:
    - {name: etcd, type: etcd, placement: {node: dedicated}}
    - {name: gpus, type: dcgm-exporter, container: /images/dcgm.sqsh}
    - {name: ray, type: ray}
    - name: sidecar
      command: [serve, "--port={port}", "--gpus={worker_gpus}"]
      placement: {node: prefill, per: worker}
      readiness: {http: {port: 9300}}
      source: {git: "https://example.org/sidecar.git", rev: v1}
      build_command: make
  benchmark: {type: custom, command: ./run.sh, isl: null, osl: null, concurrencies: null, stream_output: true}
