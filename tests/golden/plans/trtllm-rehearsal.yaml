diagnostics: ['line 4: note[gpu-memory]']
plan:
  name: trtllm
  nodes: 3
  gpus_per_node: 4
  components:
  - nodes: 3
    options: [--job-name=trtllm-rehearsal, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue,
      --nodes=3, --ntasks=3, --ntasks-per-node=1, --gpus-per-node=4, --segment=3, '--time=00:15:00']
  workers:
  - role: prefill
    index: 0
    slots:
    - node: 0
      gpus: [0, 1]
  - role: prefill
    index: 1
    slots:
    - node: 0
      gpus: [2, 3]
  - role: decode
    index: 0
    slots:
    - node: 1
      gpus: [0, 1, 2, 3]
    - node: 2
      gpus: [0, 1]
  processes:
  - name: etcd
    role: etcd
    stage: etcd
    node: 0
    argv: [etcd, --data-dir, <scratch>/etcd, --listen-client-urls, 'http://0.0.0.0:2379', --advertise-client-urls, 'http://<node0.ip>:2379',
      --listen-peer-urls, 'http://127.0.0.1:2380', --initial-advertise-peer-urls, 'http://127.0.0.1:2380', --initial-cluster,
      'default=http://127.0.0.1:2380', --heartbeat-interval, '20', --election-timeout, '100']
    log: infra.out
    probes:
    - {kind: http, target: 'http://<node0.ip>:2379/health', value: 200}
    timeout: 300
  - name: prefill-0
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, dynamo.mocker, --model-path, <output_dir>/model, --model-name, tiny, --disaggregation-mode, prefill,
      --bootstrap-ports, '7200', --engine-type, sglang, --speedup-ratio, '100.0', --data-parallel-size, '1', --num-gpu-blocks-override,
      '16384', --max-num-seqs, '256', --max-num-batched-tokens, '8192']
    log: <node0.host>_prefill_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1',
      DYN_TCP_RPC_HOST: <node0.ip>, DYN_EVENT_PLANE_HOST: <node0.ip>, HF_HUB_OFFLINE: '1', DYN_SYSTEM_PORT: '7500', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS: '["generate"]', MC_TCP_BIND_ADDRESS: <node0.ip>, CUDA_VISIBLE_DEVICES: '0,1'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1]
    after: [etcd]
    worker: prefill-0
  - name: prefill-1
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, dynamo.mocker, --model-path, <output_dir>/model, --model-name, tiny, --disaggregation-mode, prefill,
      --bootstrap-ports, '7201', --engine-type, sglang, --speedup-ratio, '100.0', --data-parallel-size, '1', --num-gpu-blocks-override,
      '16384', --max-num-seqs, '256', --max-num-batched-tokens, '8192']
    log: <node0.host>_prefill_w1.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1',
      DYN_TCP_RPC_HOST: <node0.ip>, DYN_EVENT_PLANE_HOST: <node0.ip>, HF_HUB_OFFLINE: '1', DYN_SYSTEM_PORT: '7501', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS: '["generate"]', MC_TCP_BIND_ADDRESS: <node0.ip>, CUDA_VISIBLE_DEVICES: '2,3'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [2, 3]
    after: [etcd]
    worker: prefill-1
  - name: decode-0
    role: decode
    stage: workers
    node: 1
    argv: [python3, -m, dynamo.mocker, --model-path, <output_dir>/model, --model-name, tiny, --disaggregation-mode, decode,
      --engine-type, sglang, --speedup-ratio, '100.0', --data-parallel-size, '1', --num-gpu-blocks-override, '16384', --max-num-seqs,
      '256', --max-num-batched-tokens, '8192']
    log: <node1.host>_decode_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1',
      DYN_TCP_RPC_HOST: <node1.ip>, DYN_EVENT_PLANE_HOST: <node1.ip>, HF_HUB_OFFLINE: '1', DYN_SYSTEM_PORT: '7502', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS: '["generate"]', MC_TCP_BIND_ADDRESS: <node1.ip>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    gpus: [0, 1, 2, 3]
    after: [etcd]
    worker: decode-0
  - name: frontend-0
    role: frontend
    stage: routers
    node: 0
    argv: [python3, -m, dynamo.frontend, --http-port=8000]
    log: <node0.host>_frontend_0.out
    env: {ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_TCP_RPC_HOST: <node0.ip>,
      DYN_EVENT_PLANE_HOST: <node0.ip>, HF_HUB_OFFLINE: '1'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: home, text: '[ -w "$HOME" ] || export HOME=<scratch>'}
    after: [etcd]
    probes:
    - {kind: http, target: 'http://<node0.ip>:8000/health', value: 200}
    timeout: 300
  - name: canary
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, canary, --model=tiny, --url, 'http://<node0.ip>:8000', --registry, dynamo,
      --prefill, '2', --decode, '1', --router, 'http://<node0.ip>:8000', --worker, prefill-0, 'http://<node0.ip>:7500', '-',
      <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, prefill-1, 'http://<node0.ip>:7501', '-', <output_dir>/logs/<node0.host>_prefill_w1.out,
      --worker, decode-0, 'http://<node1.ip>:7502', '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: canary.out
    kind: task
    after: [frontend-0, prefill-0, prefill-1, decode-0]
    timeout: 300
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'prefill-0=http://<node0.ip>:7500/metrics', 'prefill-1=http://<node0.ip>:7501/metrics', 'decode-0=http://<node1.ip>:7502/metrics',
      'frontend-0=http://<node0.ip>:8000/metrics']
    log: metrics.out
    after: [etcd, prefill-0, prefill-1, decode-0, frontend-0, canary]
    stop_seconds: 5
    critical: false
  - name: benchmark
    role: benchmark
    stage: workload
    node: 0
    argv: [python3, <output_dir>/runtime.pyz, load, --model=tiny, --url, 'http://<node0.ip>:8000', --name=trtllm, --tokenizer,
      <output_dir>/model, --results, <output_dir>/logs/sa-bench_isl_128_osl_16, --suffix, gpus_10_ctx_4_gen_6, '--worker=prefill-0=http://<node0.ip>:7500',
      '--worker=prefill-1=http://<node0.ip>:7501', '--worker=decode-0=http://<node1.ip>:7502', --arbitrary-text, --rehearsal,
      --isl, '128', --osl, '16', --range-ratio, '0.8', --concurrencies, '4', --request-rate, inf, --prompts-mult, '4', --warmup-mult,
      '1', --seed, '0', --chat-template]
    log: benchmark.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: dynamo, SRT_WORKER_NODES: '<node0.host>,<node1.host>,<node2.host>', SRT_GPUS_PER_NODE: '4',
      SRT_FRONTEND_HOST: <node0.ip>, SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: tiny, SRT_PREFILL_IPS: '<node0.ip>,<node0.ip>',
      SRT_PREFILL_ENDPOINTS: '<node0.ip>:7500,<node0.ip>:7501', SRT_DECODE_IPS: <node1.ip>, SRT_DECODE_ENDPOINTS: '<node1.ip>:7502',
      AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:7500/metrics,http://<node0.ip>:7501/metrics,http://<node1.ip>:7502/metrics',
      PDCTL_LOGS: <output_dir>/logs}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    after: [etcd, prefill-0, prefill-1, decode-0, frontend-0, canary]
    reports: true
    results:
      folder: sa-bench_isl_128_osl_16
      concurrencies: [4]
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --registry, dynamo, 'http://<node0.ip>:8000',
      --pause-file, <output_dir>/logs/paused, --server, etcd, 'http://<node0.ip>:2379/health', --server, frontend-0, 'http://<node0.ip>:8000/health',
      --worker, prefill-0, 'http://<node0.ip>:7500', '-', <output_dir>/logs/<node0.host>_prefill_w0.out, --worker, prefill-1,
      'http://<node0.ip>:7501', '-', <output_dir>/logs/<node0.host>_prefill_w1.out, --worker, decode-0, 'http://<node1.ip>:7502',
      '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: watchdog.out
    after: [etcd, prefill-0, prefill-1, decode-0, frontend-0, canary]
    reports: true
  ready_after: [etcd, prefill-0, prefill-1, decode-0, frontend-0, canary]
  until: [benchmark]
  watch:
    phases:
    - [Loading weights, loading weights]
    - ['(?i)loading[\w -]{0,40}(?:shards|weights)[\w ]{0,40}: {1,3}([0-9]{1,3})%', 'loading weights, {}%']
    - ['DeepGEMM warmup: {1,3}([0-9]{1,3})%', 'compiling kernels, {}%']
    - [Autotuning process starts, tuning kernels]
    - ['Capturing [^:\n]{0,80}: {1,3}([0-9]{1,3})%', 'capturing CUDA graphs, {}%']
    - [Registered base model|Application startup complete, loaded]
  url: http://<node0.ip>:8000
  model: tiny
  ports:
  - {node: 0, number: 2379, owner: etcd, use: etcd}
  - {node: 0, number: 2380, owner: etcd, use: etcd peers}
  - {node: 0, number: 7500, owner: prefill-0, use: Dynamo}
  - {node: 0, number: 7200, owner: prefill-0, use: bootstrap}
  - {node: 0, number: 7501, owner: prefill-1, use: Dynamo}
  - {node: 0, number: 7201, owner: prefill-1, use: bootstrap}
  - {node: 1, number: 7502, owner: decode-0, use: Dynamo}
  - {node: 0, number: 8000, owner: frontend-0, use: public, pinned: true}
  files:
  - {path: model/tokenizer.json, text: 'sha256:e1a57e1f2f0cff55344e499b3342bc71b935156f1e54f2a966152b0fe9ada612'}
  - {path: model/config.json, text: '{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 4096, "hidden_size":
      64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings":
      1048576, "bos_token_id": 0, "eos_token_id": 0}'}
  - {path: model/tokenizer_config.json, text: '{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>", "model_max_length":
      1048576, "chat_template": "{% for message in messages %}{{ message[''content''] }}\n{% endfor %}"}'}
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"tiny\",\n  \"router\": {\n    \"type\": \"dynamo\"\
      ,\n    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"dynamo\"\
      ,\n      \"url\": \"http://<node0.ip>:7500\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"prefill-1\"\
      ,\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node0.ip>:7501\"\
      ,\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"decode-0\",\n      \"role\": \"decode\",\n     \
      \ \"gpus\": 6,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node1.ip>:7502\",\n      \"bootstrap_port\": null\n\
      \    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n    \"\
      PDCTL_MODEL\": \"tiny\"\n  },\n  \"trainers\": {\n    \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\"\
      \n      ],\n      \"refusals\": [\n        {\n          \"message\": \"slime drives SGLang's own API, which workers\
      \ behind dynamo do not have\",\n          \"fix\": \"use the sglang engine and frontend.type: sglang-router\"\n    \
      \    }\n      ]\n    },\n    \"miles\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n      \
      \  \"--rollout-num-gpus\",\n        \"10\",\n        \"--rollout-num-gpus-per-engine\",\n        \"2\",\n        \"\
      --rollout-external-router-pd\"\n      ],\n      \"refusals\": [\n        {\n          \"message\": \"miles drives SGLang's\
      \ own API, which workers behind dynamo do not have\",\n          \"fix\": \"use the sglang engine and frontend.type:\
      \ sglang-router\"\n        },\n        {\n          \"message\": \"miles takes one size for all engines, and these have\
      \ 2 and 6 GPUs\",\n          \"fix\": \"give prefill and decode the same `gpus`\"\n        }\n      ]\n    }\n  }\n\
      }\n"}
  host_memory_limit: 901943132160
  env: {SRTCTL_OUTPUT_DIR: <output_dir>, SRTCTL_SOURCE_DIR: /work}
  output_root: /work/outputs
  survey:
    needs:
    - nodes: [0]
      programs: [etcd, python3]
      modules: [dynamo]
    - nodes: [1]
      programs: [python3]
      modules: [dynamo]
    masked: [prefill-0, prefill-1]
    tolerated: [host_memory_exhausted]
  rehearsal: true
  benchmark: sa-bench
  metrics_file: raw_prometheus.jsonl
