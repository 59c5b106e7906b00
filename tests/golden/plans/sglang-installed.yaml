diagnostics: ['line 4: note[engine-version]', 'line 21: note[gpu-memory]']
plan:
  name: sglang_installed
  nodes: 3
  gpus_per_node: 4
  components:
  - nodes: 1
    options: [--job-name=sglang_installed, --output=/work/outputs/%j/logs/sweep_%j.log, --open-mode=append, --no-requeue,
      --nodes=1, --ntasks=1, --ntasks-per-node=1, --gpus-per-node=4, --segment=1, '--time=01:00:00']
  - nodes: 2
    options: [--nodes=2, --ntasks=2, --ntasks-per-node=1, --gpus-per-node=4, --segment=2, '--time=01:00:00']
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
      gpus: [0, 1, 2, 3]
  processes:
  - name: host-setup-0
    role: host-setup
    stage: host setup
    node: 0
    argv: ['true']
    log: <node0.host>_host_setup.out
    kind: task
    shell:
    - {name: host command 1, text: sync}
    timeout: 300
  - name: host-setup-1
    role: host-setup
    stage: host setup
    node: 1
    argv: ['true']
    log: <node1.host>_host_setup.out
    kind: task
    shell:
    - {name: host command 1, text: sync}
    timeout: 300
  - name: host-setup-2
    role: host-setup
    stage: host setup
    node: 2
    argv: ['true']
    log: <node2.host>_host_setup.out
    kind: task
    shell:
    - {name: host command 1, text: sync}
    timeout: 300
  - name: etcd
    role: etcd
    stage: etcd
    node: 0
    argv: [etcd, --data-dir, <scratch>/etcd, --listen-client-urls, 'http://0.0.0.0:2379', --advertise-client-urls, 'http://<node0.ip>:2379',
      --listen-peer-urls, 'http://127.0.0.1:2380', --initial-advertise-peer-urls, 'http://127.0.0.1:2380', --initial-cluster,
      'default=http://127.0.0.1:2380', --heartbeat-interval, '20', --election-timeout, '100']
    log: infra.out
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [host-setup-0, host-setup-1, host-setup-2]
    probes:
    - {kind: http, target: 'http://<node0.ip>:2379/health', value: 200}
    timeout: 1800
  - name: nats
    role: nats
    stage: nats
    node: 0
    argv: [nats-server, -js, -sd, <scratch>/nats, -a, 0.0.0.0, -p, '4222', -c, /logs/nats.conf]
    log: service_nats.out
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [host-setup-0, host-setup-1, host-setup-2]
    probes:
    - {kind: tcp, target: '<node0.ip>:4222'}
    timeout: 1800
  - name: download-0
    role: model
    stage: model
    node: 0
    argv: [python3, /pdctl/runtime.pyz, download, --model=example/model]
    log: model_download.out
    kind: task
    env: {HF_HOME: /cache, HF_TOKEN: <secret.PDCTL_SECRET_0>}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [host-setup-0, host-setup-1, host-setup-2]
    critical: false
    reports: true
  - name: prefill-0
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, dynamo.sglang, --model-path, example/model, --served-model-name, model, --port, '6100', --nccl-port,
      '17500', --disaggregation-bootstrap-port, '7200', --host, 0.0.0.0, --disaggregation-mode, prefill, --dump-config-to,
      /logs/<node0.host>_prefill_w0_config.json, --request-plane, nats, --tp-size, '2']
    log: <node0.host>_prefill_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: nats,
      DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7500', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      HF_HOME: /cache, HF_TOKEN: <secret.PDCTL_SECRET_0>, CUDA_VISIBLE_DEVICES: '0,1'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: setup_script, text: "(once=\"/.pdctl/${PDCTL_STEP%%/*}\"; mkdir -p \"$once\" 2>/dev/null || once=<scratch>/\"\
        $SLURM_STEP_ID\"\nonce=\"$once${PDCTL_SETUP_ROUND-}\"; mkdir -p \"$once\" && exec 9>\"$once/setup_script.lock\" ||\
        \ exit\n! command -v flock >/dev/null || flock 9\nif [ ! -e \"$once/setup_script\" ]; then\n  { if [ -f /configs/patch.sh\
        \ ]; then bash /configs/patch.sh; else bash /configs/patches/patch.sh; fi; } 9>&-\n  status=$?; echo \"$status ${PDCTL_STEP#*/}\"\
        \ >\"$once/setup_script\"; exit \"$status\"\nfi\nexec 9>&-; read -r status step <\"$once/setup_script\"\necho \"pdctl:\
        \ setup_script has run in $step, whose log has its output\"\n[ \"$status\" = 0 ] || sleep 3; exit \"$status\")"}
    - {name: dynamo install, text: python3 /pdctl/runtime.pyz install --version=1.4.2}
    gpus: [0, 1]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats, download-0]
    worker: prefill-0
    srun: ['--export=ALL,ENROOT_REMAP_ROOT=yes']
  - name: prefill-1
    role: prefill
    stage: workers
    node: 0
    argv: [python3, -m, dynamo.sglang, --model-path, example/model, --served-model-name, model, --port, '6132', --nccl-port,
      '17501', --disaggregation-bootstrap-port, '7201', --host, 0.0.0.0, --disaggregation-mode, prefill, --dump-config-to,
      /logs/<node0.host>_prefill_w1_config.json, --request-plane, nats, --tp-size, '2']
    log: <node0.host>_prefill_w1.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: nats,
      DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7501', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      HF_HOME: /cache, HF_TOKEN: <secret.PDCTL_SECRET_0>, CUDA_VISIBLE_DEVICES: '2,3'}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: setup_script, text: "(once=\"/.pdctl/${PDCTL_STEP%%/*}\"; mkdir -p \"$once\" 2>/dev/null || once=<scratch>/\"\
        $SLURM_STEP_ID\"\nonce=\"$once${PDCTL_SETUP_ROUND-}\"; mkdir -p \"$once\" && exec 9>\"$once/setup_script.lock\" ||\
        \ exit\n! command -v flock >/dev/null || flock 9\nif [ ! -e \"$once/setup_script\" ]; then\n  { if [ -f /configs/patch.sh\
        \ ]; then bash /configs/patch.sh; else bash /configs/patches/patch.sh; fi; } 9>&-\n  status=$?; echo \"$status ${PDCTL_STEP#*/}\"\
        \ >\"$once/setup_script\"; exit \"$status\"\nfi\nexec 9>&-; read -r status step <\"$once/setup_script\"\necho \"pdctl:\
        \ setup_script has run in $step, whose log has its output\"\n[ \"$status\" = 0 ] || sleep 3; exit \"$status\")"}
    - {name: dynamo install, text: python3 /pdctl/runtime.pyz install --version=1.4.2}
    gpus: [2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats, download-0]
    worker: prefill-1
    srun: ['--export=ALL,ENROOT_REMAP_ROOT=yes']
  - name: decode-0
    role: decode
    stage: workers
    node: 1
    argv: [python3, -m, dynamo.sglang, --model-path, example/model, --served-model-name, model, --port, '6100', --nccl-port,
      '17502', --host, 0.0.0.0, --disaggregation-mode, decode, --dist-init-addr, '<node1.ip>:8300', --nnodes, '2', --node-rank,
      '0', --dump-config-to, /logs/<node1.host>_decode_w0_config.json, --request-plane, nats, --tp-size, '8']
    log: <node1.host>_decode_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: nats,
      DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7502', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      HF_HOME: /cache, HF_TOKEN: <secret.PDCTL_SECRET_0>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: setup_script, text: "(once=\"/.pdctl/${PDCTL_STEP%%/*}\"; mkdir -p \"$once\" 2>/dev/null || once=<scratch>/\"\
        $SLURM_STEP_ID\"\nonce=\"$once${PDCTL_SETUP_ROUND-}\"; mkdir -p \"$once\" && exec 9>\"$once/setup_script.lock\" ||\
        \ exit\n! command -v flock >/dev/null || flock 9\nif [ ! -e \"$once/setup_script\" ]; then\n  { if [ -f /configs/patch.sh\
        \ ]; then bash /configs/patch.sh; else bash /configs/patches/patch.sh; fi; } 9>&-\n  status=$?; echo \"$status ${PDCTL_STEP#*/}\"\
        \ >\"$once/setup_script\"; exit \"$status\"\nfi\nexec 9>&-; read -r status step <\"$once/setup_script\"\necho \"pdctl:\
        \ setup_script has run in $step, whose log has its output\"\n[ \"$status\" = 0 ] || sleep 3; exit \"$status\")"}
    - {name: dynamo install, text: python3 /pdctl/runtime.pyz install --version=1.4.2}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats, download-0]
    worker: decode-0
    srun: ['--export=ALL,ENROOT_REMAP_ROOT=yes']
  - name: decode-0.1
    role: decode
    stage: workers
    node: 2
    argv: [python3, -m, dynamo.sglang, --model-path, example/model, --served-model-name, model, --port, '0', --nccl-port,
      '17503', --host, 0.0.0.0, --disaggregation-mode, decode, --dist-init-addr, '<node1.ip>:8300', --nnodes, '2', --node-rank,
      '1', --dump-config-to, /logs/<node2.host>_decode_w0_config.json, --request-plane, nats, --tp-size, '8']
    log: <node2.host>_decode_w0.out
    env: {HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: nats,
      DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7503', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
      HF_HOME: /cache, HF_TOKEN: <secret.PDCTL_SECRET_0>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: setup_script, text: "(once=\"/.pdctl/${PDCTL_STEP%%/*}\"; mkdir -p \"$once\" 2>/dev/null || once=<scratch>/\"\
        $SLURM_STEP_ID\"\nonce=\"$once${PDCTL_SETUP_ROUND-}\"; mkdir -p \"$once\" && exec 9>\"$once/setup_script.lock\" ||\
        \ exit\n! command -v flock >/dev/null || flock 9\nif [ ! -e \"$once/setup_script\" ]; then\n  { if [ -f /configs/patch.sh\
        \ ]; then bash /configs/patch.sh; else bash /configs/patches/patch.sh; fi; } 9>&-\n  status=$?; echo \"$status ${PDCTL_STEP#*/}\"\
        \ >\"$once/setup_script\"; exit \"$status\"\nfi\nexec 9>&-; read -r status step <\"$once/setup_script\"\necho \"pdctl:\
        \ setup_script has run in $step, whose log has its output\"\n[ \"$status\" = 0 ] || sleep 3; exit \"$status\")"}
    - {name: dynamo install, text: python3 /pdctl/runtime.pyz install --version=1.4.2}
    gpus: [0, 1, 2, 3]
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats, download-0]
    worker: decode-0
    srun: ['--export=ALL,ENROOT_REMAP_ROOT=yes']
  - name: frontend-0
    role: frontend
    stage: routers
    node: 1
    argv: [python3, -m, dynamo.frontend, --http-port=8180, --router-policy-config, /logs/router_policy_config.yaml]
    log: <node1.host>_frontend_0.out
    env: {ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: nats, DYN_SKIP_SGLANG_LOG_FORMATTING: '1',
      HF_HOME: /cache, HF_TOKEN: <secret.PDCTL_SECRET_0>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: setup_script, text: "(once=\"/.pdctl/${PDCTL_STEP%%/*}\"; mkdir -p \"$once\" 2>/dev/null || once=<scratch>/\"\
        $SLURM_STEP_ID\"\nonce=\"$once${PDCTL_SETUP_ROUND-}\"; mkdir -p \"$once\" && exec 9>\"$once/setup_script.lock\" ||\
        \ exit\n! command -v flock >/dev/null || flock 9\nif [ ! -e \"$once/setup_script\" ]; then\n  { if [ -f /configs/patch.sh\
        \ ]; then bash /configs/patch.sh; else bash /configs/patches/patch.sh; fi; } 9>&-\n  status=$?; echo \"$status ${PDCTL_STEP#*/}\"\
        \ >\"$once/setup_script\"; exit \"$status\"\nfi\nexec 9>&-; read -r status step <\"$once/setup_script\"\necho \"pdctl:\
        \ setup_script has run in $step, whose log has its output\"\n[ \"$status\" = 0 ] || sleep 3; exit \"$status\")"}
    - {name: dynamo install, text: python3 /pdctl/runtime.pyz install --version=1.4.2}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats]
    probes:
    - {kind: http, target: 'http://<node1.ip>:8180/health', value: 200}
    timeout: 1800
    srun: ['--export=ALL,ENROOT_REMAP_ROOT=yes']
  - name: frontend-1
    role: frontend
    stage: routers
    node: 2
    argv: [python3, -m, dynamo.frontend, --http-port=8180, --router-policy-config, /logs/router_policy_config.yaml]
    log: <node2.host>_frontend_1.out
    env: {ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: nats, DYN_SKIP_SGLANG_LOG_FORMATTING: '1',
      HF_HOME: /cache, HF_TOKEN: <secret.PDCTL_SECRET_0>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    - {name: setup_script, text: "(once=\"/.pdctl/${PDCTL_STEP%%/*}\"; mkdir -p \"$once\" 2>/dev/null || once=<scratch>/\"\
        $SLURM_STEP_ID\"\nonce=\"$once${PDCTL_SETUP_ROUND-}\"; mkdir -p \"$once\" && exec 9>\"$once/setup_script.lock\" ||\
        \ exit\n! command -v flock >/dev/null || flock 9\nif [ ! -e \"$once/setup_script\" ]; then\n  { if [ -f /configs/patch.sh\
        \ ]; then bash /configs/patch.sh; else bash /configs/patches/patch.sh; fi; } 9>&-\n  status=$?; echo \"$status ${PDCTL_STEP#*/}\"\
        \ >\"$once/setup_script\"; exit \"$status\"\nfi\nexec 9>&-; read -r status step <\"$once/setup_script\"\necho \"pdctl:\
        \ setup_script has run in $step, whose log has its output\"\n[ \"$status\" = 0 ] || sleep 3; exit \"$status\")"}
    - {name: dynamo install, text: python3 /pdctl/runtime.pyz install --version=1.4.2}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats]
    probes:
    - {kind: http, target: 'http://<node2.ip>:8180/health', value: 200}
    timeout: 1800
    srun: ['--export=ALL,ENROOT_REMAP_ROOT=yes']
  - name: nginx
    role: nginx
    stage: proxy
    node: 0
    argv: [nginx, -c, /logs/nginx.conf, -g, daemon off;]
    log: <node0.host>_nginx.out
    shell:
    - {name: limits, text: 'ulimit -Sn "$(ulimit -Hn)" || true

        PATH="$PATH:/usr/sbin"

        mkdir -p <scratch>'}
    container:
      image: nginx:1.27.4
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [host-setup-0, host-setup-1, host-setup-2]
    probes:
    - {kind: tcp, target: '<node0.ip>:8000'}
    timeout: 1800
    srun: [--container-remap-root]
  - name: canary
    role: canary
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, canary, --model=model, --url, 'http://<node0.ip>:8000', --registry, dynamo,
      --prefill, '2', --decode, '1', --router, 'http://<node1.ip>:8180', --router, 'http://<node2.ip>:8180', --over-rdma,
      prefill-0, <output_dir>/logs/<node0.host>_prefill_w0.out, --over-rdma, prefill-1, <output_dir>/logs/<node0.host>_prefill_w1.out,
      --over-rdma, decode-0, <output_dir>/logs/<node1.host>_decode_w0.out, --over-rdma, decode-0.1, <output_dir>/logs/<node2.host>_decode_w0.out,
      --check-answers, --worker, prefill-0, 'http://<node0.ip>:7500', '7200', <output_dir>/logs/<node0.host>_prefill_w0.out,
      --worker, prefill-1, 'http://<node0.ip>:7501', '7201', <output_dir>/logs/<node0.host>_prefill_w1.out, --worker, decode-0,
      'http://<node1.ip>:7502', '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: canary.out
    kind: task
    after: [frontend-0, frontend-1, nginx, prefill-0, prefill-1, decode-0, decode-0.1]
    timeout: 1800
    reports: true
  - name: metrics
    role: metrics
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, metrics, --output, <output_dir>/logs/raw_prometheus.jsonl, --interval, '1.0',
      'prefill-0=http://<node0.ip>:7500/metrics', 'prefill-1=http://<node0.ip>:7501/metrics', 'decode-0=http://<node1.ip>:7502/metrics',
      'frontend-0=http://<node1.ip>:8180/metrics', 'frontend-1=http://<node2.ip>:8180/metrics']
    log: metrics.out
    after: [etcd, nats, prefill-0, prefill-1, decode-0, decode-0.1, frontend-0, frontend-1, nginx, canary]
    stop_seconds: 5
    critical: false
  - name: benchmark
    role: benchmark
    stage: workload
    node: 0
    argv: [python3, /pdctl/runtime.pyz, load, --model=model, --url, 'http://<node0.ip>:8000', --name=sglang_installed, --tokenizer,
      example/model, --results, /logs/sa-bench_isl_1024_osl_128, --suffix, gpus_12_ctx_4_gen_8, '--worker=prefill-0=http://<node0.ip>:7500',
      '--worker=prefill-1=http://<node0.ip>:7501', '--worker=decode-0=http://<node1.ip>:7502', --isl, '1024', --osl, '128',
      --range-ratio, '0.8', --concurrencies, '4,8', --request-rate, inf, --prompts-mult, '10', --warmup-mult, '2', --seed,
      '0', --chat-template]
    log: benchmark.out
    kind: task
    env: {SRTCTL_FRONTEND_TYPE: dynamo, SRT_WORKER_NODES: '<node0.host>,<node1.host>,<node2.host>', SRT_GPUS_PER_NODE: '4',
      SRT_FRONTEND_HOST: <node0.ip>, SRT_FRONTEND_PORT: '8000', PDCTL_MODEL: model, SRT_PREFILL_IPS: '<node0.ip>,<node0.ip>',
      SRT_PREFILL_ENDPOINTS: '<node0.ip>:7500,<node0.ip>:7501', SRT_DECODE_IPS: <node1.ip>, SRT_DECODE_ENDPOINTS: '<node1.ip>:7502',
      AIPERF_SERVER_METRICS_URLS: 'http://<node0.ip>:7500/metrics,http://<node0.ip>:7501/metrics,http://<node1.ip>:7502/metrics',
      SRT_SERVICE_NATS_NODES: <node0.host>, SRT_SERVICE_NATS_IPS: <node0.ip>, SRT_SERVICE_NATS_NODE_COUNT: '1', PDCTL_LOGS: /logs,
      HF_HOME: /cache, HF_TOKEN: <secret.PDCTL_SECRET_0>}
    shell:
    - {name: open files, text: '[ "$(ulimit -Sn)" -ge 1048576 ] 2>/dev/null || ulimit -Sn 1048576 2>/dev/null || ulimit -Sn
        "$(ulimit -Hn)" || true'}
    container:
      image: /images/sglang.sqsh
      mounts:
      - {source: <output_dir>/logs, target: /logs}
      - {source: /work/configs, target: /configs}
      - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
      - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
    after: [etcd, nats, prefill-0, prefill-1, decode-0, decode-0.1, frontend-0, frontend-1, nginx, canary]
    reports: true
    results:
      folder: sa-bench_isl_1024_osl_128
      concurrencies: [4, 8]
  - name: watchdog
    role: watchdog
    stage: workload
    node: 0
    argv: [<python>, <output_dir>/runtime.pyz, watchdog, --stall-seconds=600, --registry, dynamo, 'http://<node1.ip>:8180',
      --pause-file, <output_dir>/logs/paused, --server, etcd, 'http://<node0.ip>:2379/health', --server, frontend-0, 'http://<node1.ip>:8180/health',
      --server, frontend-1, 'http://<node2.ip>:8180/health', --worker, prefill-0, 'http://<node0.ip>:7500', '7200', <output_dir>/logs/<node0.host>_prefill_w0.out,
      --worker, prefill-1, 'http://<node0.ip>:7501', '7201', <output_dir>/logs/<node0.host>_prefill_w1.out, --worker, decode-0,
      'http://<node1.ip>:7502', '-', <output_dir>/logs/<node1.host>_decode_w0.out]
    log: watchdog.out
    after: [etcd, nats, prefill-0, prefill-1, decode-0, decode-0.1, frontend-0, frontend-1, nginx, canary]
    reports: true
  ready_after: [etcd, nats, prefill-0, prefill-1, decode-0, decode-0.1, frontend-0, frontend-1, nginx, canary]
  until: [benchmark]
  teardown:
  - name: host-teardown-0
    role: host-setup
    stage: teardown
    node: 0
    argv: ['true']
    log: host_teardown.out
    kind: task
    shell:
    - {name: host command 1, text: sync}
    timeout: 300
    srun: [--kill-on-bad-exit=0]
  - name: host-teardown-1
    role: host-setup
    stage: teardown
    node: 1
    argv: ['true']
    log: host_teardown.out
    kind: task
    shell:
    - {name: host command 1, text: sync}
    timeout: 300
    more_nodes: [2]
    tasks: 2
    srun: [--kill-on-bad-exit=0]
  watch:
    fatal: ['(?:Scheduler|Manager|Controller|Router|Thread|Client) hit an exception: ', Received sigquit from a child process]
    phases:
    - [Init torch distributed begin, connecting its ranks]
    - [Load weight begin, loading weights]
    - [Load weight end, weights loaded]
    - [KV Cache is|Memory pool end, KV cache allocated]
    - ['Allocating .{0,40}host memory', allocating host memory]
    - ['Capture [\w ]{0,30}graph begin', capturing CUDA graphs]
    - [The server is fired up, loaded]
    - [Loading weights, loading weights]
    - ['(?i)loading[\w -]{0,40}(?:shards|weights)[\w ]{0,40}: {1,3}([0-9]{1,3})%', 'loading weights, {}%']
    - ['DeepGEMM warmup: {1,3}([0-9]{1,3})%', 'compiling kernels, {}%']
    - [Autotuning process starts, tuning kernels]
    - ['Capturing [^:\n]{0,80}: {1,3}([0-9]{1,3})%', 'capturing CUDA graphs, {}%']
    - [Registered base model|Application startup complete, loaded]
  url: http://<node0.ip>:8000
  model: model
  ports:
  - {node: 0, number: 2379, owner: etcd, use: etcd}
  - {node: 0, number: 2380, owner: etcd, use: etcd peers}
  - {node: 0, number: 4222, owner: nats, use: NATS}
  - {node: 0, number: 7500, owner: prefill-0, use: Dynamo}
  - {node: 0, number: 6100, owner: prefill-0, use: HTTP}
  - {node: 0, number: 7200, owner: prefill-0, use: bootstrap}
  - {node: 0, number: 17500, owner: prefill-0, use: NCCL}
  - {node: 0, number: 7501, owner: prefill-1, use: Dynamo}
  - {node: 0, number: 6132, owner: prefill-1, use: HTTP}
  - {node: 0, number: 7201, owner: prefill-1, use: bootstrap}
  - {node: 0, number: 17501, owner: prefill-1, use: NCCL}
  - {node: 1, number: 7502, owner: decode-0, use: Dynamo}
  - {node: 2, number: 7503, owner: decode-0.1, use: Dynamo}
  - {node: 1, number: 6100, owner: decode-0, use: HTTP}
  - {node: 1, number: 8300, owner: decode-0, use: rendezvous, count: 14}
  - {node: 1, number: 17502, owner: decode-0, use: NCCL}
  - {node: 2, number: 17503, owner: decode-0.1, use: NCCL}
  - {node: 1, number: 8180, owner: frontend-0, use: router}
  - {node: 2, number: 8180, owner: frontend-1, use: router}
  - {node: 0, number: 8000, owner: nginx, use: public, pinned: true}
  files:
  - {path: logs/nats.conf, text: 'max_payload: 24MB

      max_pending: 64MB

      '}
  - {path: logs/router_policy_config.yaml, text: "worker_selection:\n  policy: kv\n"}
  - {path: logs/nginx.conf, text: "worker_processes auto;\npid <scratch>/nginx.pid;\nerror_log stderr warn;\nevents { worker_connections\
      \ 65535; }\nhttp {\n  access_log off;\n  client_body_temp_path <scratch>/client_body;\n  proxy_temp_path <scratch>/proxy;\n\
      \  fastcgi_temp_path <scratch>/fastcgi;\n  uwsgi_temp_path <scratch>/uwsgi;\n  scgi_temp_path <scratch>/scgi;\n  client_max_body_size\
      \ 45m;\n  keepalive_timeout 600s;\n  keepalive_requests 1000000;\n  upstream routers {\n    server <node1.ip>:8180 max_fails=0;\n\
      \    server <node2.ip>:8180 max_fails=0;\n    keepalive 512;\n  }\n  server {\n    listen 0.0.0.0:8000 backlog=65535;\n\
      \    location / {\n      proxy_pass http://routers;\n      proxy_http_version 1.1;\n      proxy_set_header Connection\
      \ \"\";\n      proxy_buffering off;\n      proxy_read_timeout 24h;\n      proxy_send_timeout 24h;\n    }\n  }\n}\n"}
  - {path: endpoints.json, text: "{\n  \"version\": 1,\n  \"model\": \"model\",\n  \"router\": {\n    \"type\": \"dynamo\"\
      ,\n    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
      : [\n    {\n      \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"dynamo\"\
      ,\n      \"url\": \"http://<node0.ip>:7500\",\n      \"bootstrap_port\": \"7200\"\n    },\n    {\n      \"name\": \"\
      prefill-1\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node0.ip>:7501\"\
      ,\n      \"bootstrap_port\": \"7201\"\n    },\n    {\n      \"name\": \"decode-0\",\n      \"role\": \"decode\",\n \
      \     \"gpus\": 8,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node1.ip>:7502\",\n      \"bootstrap_port\"\
      : null\n    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n\
      \    \"PDCTL_MODEL\": \"model\"\n  },\n  \"trainers\": {\n    \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\"\
      \n      ],\n      \"refusals\": [\n        {\n          \"message\": \"slime drives SGLang's own API, which workers\
      \ behind dynamo do not have\",\n          \"fix\": \"use the sglang engine and frontend.type: sglang-router\"\n    \
      \    }\n      ]\n    },\n    \"miles\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n      \
      \  \"--rollout-num-gpus\",\n        \"12\",\n        \"--rollout-num-gpus-per-engine\",\n        \"2\",\n        \"\
      --rollout-external-router-pd\"\n      ],\n      \"refusals\": [\n        {\n          \"message\": \"miles drives SGLang's\
      \ own API, which workers behind dynamo do not have\",\n          \"fix\": \"use the sglang engine and frontend.type:\
      \ sglang-router\"\n        },\n        {\n          \"message\": \"miles takes one size for all engines, and these have\
      \ 2 and 8 GPUs\",\n          \"fix\": \"give prefill and decode the same `gpus`\"\n        }\n      ]\n    }\n  }\n\
      }\n"}
  host_memory_limit: 901943132160
  env: {HF_HOME: /cache, HF_TOKEN: <secret.PDCTL_SECRET_0>, SRTCTL_OUTPUT_DIR: <output_dir>, SRTCTL_SOURCE_DIR: /work}
  directories: [/work/configs, /work/wheelhouse/dynamo]
  output_root: /work/outputs
  survey:
    needs:
    - nodes: [0]
      container:
        image: /images/sglang.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
        - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
      paths:
      - [the image, /images/sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      - [the mount, /work/wheelhouse/dynamo]
      programs: [etcd, nats-server, python3]
      gpus: [0, 1, 2, 3]
      rdma: wanted
    - nodes: [1, 2]
      container:
        image: /images/sglang.sqsh
        mounts:
        - {source: <output_dir>/logs, target: /logs}
        - {source: /work/configs, target: /configs}
        - {source: <output_dir>/runtime.pyz, target: /pdctl/runtime.pyz, flags: ro}
        - {source: /work/wheelhouse/dynamo, target: /srtctl-wheels}
      paths:
      - [the image, /images/sglang.sqsh]
      - [the mount, <output_dir>/logs]
      - [the mount, /work/configs]
      - [the mount, <output_dir>/runtime.pyz]
      - [the mount, /work/wheelhouse/dynamo]
      gpus: [0, 1, 2, 3]
      rdma: wanted
    nvlink_workers: [decode-0]
    masked: [prefill-0, prefill-1]
    tolerated: [path_missing, port_in_use, gpu_busy, host_memory_exhausted, imex_not_working]
  signals:
    request_gauges: [num_(running|queue|\w+_queue)_reqs$]
    work_counters: ['num_(used_|total_)?tokens$']
    heartbeats: ['sglang:scheduler_idle_seconds_total']
    work_lines: [Prefill batch, Decode batch]
    pause_lines: [T /pause_generation, T /release_memory_occ]
    resume_lines: [T /continue_generation, T /resume_memory_occ]
    prefill_queues:
    - ['sglang:num_queue_reqs']
    - [sglang_queues_waiting]
    decode_queues:
    - ['sglang:num_decode_prealloc_queue_reqs', 'sglang:num_queue_reqs']
    - [sglang_disagg_decode_prealloc_queue_reqs, sglang_queues_waiting]
    running: ['sglang:num_running_reqs', sglang_num_running_reqs]
    kv_usage: ['sglang:token_usage', sglang_token_usage]
    prompt_tokens: ['sglang:realtime_tokens_total{prefill_compute}', 'sglang:prompt_tokens_total']
    output_tokens: ['sglang:realtime_tokens_total{decode}', 'sglang:generation_tokens_total', 'sglang:inter_token_latency_seconds_count']
    transferring: ['sglang:num_prefill_inflight_queue_reqs', sglang_disagg_prefill_inflight_queue_reqs]
    preemptions: ['sglang:num_retracted_requests_total']
    cache_hits:
    - ['sglang:realtime_tokens_total{prefill_cache}', 'sglang:realtime_tokens_total{prefill_cache}', 'sglang:realtime_tokens_total{prefill_compute}']
    request_time: ['sglang:e2e_request_latency_seconds']
    queue_time: ['sglang:queue_time_seconds']
    prefill_time: ['sglang:per_stage_req_latency_seconds{prefill_forward}']
    transfer_time: ['sglang:kv_transfer_latency_ms', 'sglang:per_stage_req_latency_seconds{prefill_transfer_kv_cache}']
    allocation_time: ['sglang:per_stage_req_latency_seconds{decode_bootstrap}']
    token_time: ['sglang:inter_token_latency_seconds']
  benchmark: sa-bench
  metrics_file: raw_prometheus.jsonl
  telemetry: {interval_seconds: 1.0, clock_node: 0, clock_address: <node0.ip>}
