diagnostics: ['line 4: note[engine-version]', 'line 4: note[gpu-memory]']
plan:
  etcd: {run: 'etcd --data-dir <scratch>/etcd --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://<node0.ip>:2379
      --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380 --initial-cluster default=http://127.0.0.1:2380
      --heartbeat-interval 20 --election-timeout 100', ETCD_AUTH_TOKEN_TTL: '31536000', ETCD_BCRYPT_COST: '4'}
  master: {run: mooncake_master --port=8700 --enable_http_metadata_server=true --http_metadata_server_port=8701 --eviction_high_watermark_ratio=0.9
      --default_kv_lease_ttl=10000 --rpc_thread_num=16 --enable_metric_reporting=true --metrics_port=8702}
  prefill-0: {run: 'nsys profile --trace=cuda,nvtx --cuda-graph-trace=node --force-overwrite=true --capture-range=cudaProfilerApi
      --capture-range-end=stop --trace-fork-before-exec=true -o /logs/profiles/prefill/<node0.host>_prefill_w0_profile python3
      -m dynamo.vllm --model /model --served-model-name m --disaggregation-mode prefill --request-plane tcp --dump-config-to
      /logs/<node0.host>_prefill_w0_config.json --profiler-config {"profiler": "cuda", "delay_iterations": 1, "max_iterations":
      3} --kv-transfer-config {"kv_connector":"MooncakeStoreConnector","kv_role":"kv_both"} --tensor-parallel-size 2', HEAD_NODE_IP: <node0.ip>,
    ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7500',
    DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', PROFILING_MODE: prefill, PROFILE_TYPE: nsys,
    PROFILE_PREFILL_START_STEP: '1', PROFILE_PREFILL_STOP_STEP: '4', PDCTL_PROFILES: /logs/profiles/prefill, MOONCAKE_CONFIG_PATH: /logs/mooncake_store_config.json,
    MOONCAKE_LOCAL_HOSTNAME: <node0.ip>, MOONCAKE_MASTER: '<node0.ip>:8700', MOONCAKE_TE_META_DATA_SERVER: 'http://<node0.ip>:8701/metadata',
    VLLM_NIXL_SIDE_CHANNEL_PORT: '5400', VLLM_NIXL_SIDE_CHANNEL_HOST: <node0.ip>, DYN_VLLM_KV_EVENT_PORT: '5200', VLLM_PORT: '20000',
    CUDA_VISIBLE_DEVICES: '0,1'}
  decode-0: {run: 'nsys profile --trace=cuda,nvtx --cuda-graph-trace=node --force-overwrite=true --capture-range=cudaProfilerApi
      --capture-range-end=stop --trace-fork-before-exec=true -o /logs/profiles/decode/<node1.host>_decode_w0_gpu0_profile
      python3 -m dynamo.vllm --model /model --served-model-name m --disaggregation-mode decode --request-plane tcp --dump-config-to
      /logs/<node1.host>_decode_w0_gpu0_config.json --kv-events-config {"publisher": "zmq", "topic": "kv-events", "enable_kv_cache_events":
      true, "endpoint": "tcp://*:5201"} --profiler-config {"profiler": "cuda", "delay_iterations": 2, "max_iterations": 4}
      --data-parallel-rank 0 --data-parallel-address <node1.ip> --data-parallel-rpc-port 8400 --data-parallel-size 2 --enable-expert-parallel
      --kv-transfer-config {"kv_connector":"MooncakeStoreConnector","kv_role":"kv_both"} --tensor-parallel-size 2', HEAD_NODE_IP: <node0.ip>,
    ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7501',
    DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', PROFILING_MODE: decode, PROFILE_TYPE: nsys,
    PROFILE_DECODE_START_STEP: '2', PROFILE_DECODE_STOP_STEP: '6', PDCTL_PROFILES: /logs/profiles/decode, MOONCAKE_CONFIG_PATH: /logs/mooncake_store_config_decode.json,
    MOONCAKE_LOCAL_HOSTNAME: <node1.ip>, MOONCAKE_MASTER: '<node0.ip>:8700', MOONCAKE_TE_META_DATA_SERVER: 'http://<node0.ip>:8701/metadata',
    VLLM_NIXL_SIDE_CHANNEL_PORT: '5401', VLLM_NIXL_SIDE_CHANNEL_HOST: <node1.ip>, DYN_VLLM_KV_EVENT_PORT: '5201', VLLM_PORT: '20050',
    CUDA_VISIBLE_DEVICES: '0,1'}
  decode-0.1: {run: 'nsys profile --trace=cuda,nvtx --cuda-graph-trace=node --force-overwrite=true --capture-range=cudaProfilerApi
      --capture-range-end=stop --trace-fork-before-exec=true -o /logs/profiles/decode/<node1.host>_decode_w0_gpu2_profile
      python3 -m dynamo.vllm --model /model --served-model-name m --disaggregation-mode decode --request-plane tcp --dump-config-to
      /logs/<node1.host>_decode_w0_gpu2_config.json --kv-events-config {"publisher": "zmq", "topic": "kv-events", "enable_kv_cache_events":
      true, "endpoint": "tcp://*:5202"} --profiler-config {"profiler": "cuda", "delay_iterations": 2, "max_iterations": 4}
      --data-parallel-rank 1 --data-parallel-address <node1.ip> --data-parallel-rpc-port 8400 --data-parallel-size 2 --enable-expert-parallel
      --kv-transfer-config {"kv_connector":"MooncakeStoreConnector","kv_role":"kv_both"} --tensor-parallel-size 2', HEAD_NODE_IP: <node0.ip>,
    ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7502',
    DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn', PROFILING_MODE: decode, PROFILE_TYPE: nsys,
    PROFILE_DECODE_START_STEP: '2', PROFILE_DECODE_STOP_STEP: '6', PDCTL_PROFILES: /logs/profiles/decode, MOONCAKE_CONFIG_PATH: /logs/mooncake_store_config_decode.json,
    MOONCAKE_LOCAL_HOSTNAME: <node1.ip>, MOONCAKE_MASTER: '<node0.ip>:8700', MOONCAKE_TE_META_DATA_SERVER: 'http://<node0.ip>:8701/metadata',
    VLLM_NIXL_SIDE_CHANNEL_PORT: '5401', VLLM_NIXL_SIDE_CHANNEL_HOST: <node1.ip>, DYN_VLLM_KV_EVENT_PORT: '5202', VLLM_PORT: '20100',
    CUDA_VISIBLE_DEVICES: '2,3'}
  frontend-0: {run: python3 -m dynamo.frontend --http-port=8000, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', DYN_REQUEST_PLANE: tcp,
    DYN_SKIP_SGLANG_LOG_FORMATTING: '1'}
  logs/mooncake_store_config.json: "{\n  \"protocol\": \"rdma\",\n  \"global_segment_size\": \"20GB\",\n  \"device_name\"\
    : \"<node0.rdma_devices>\",\n  \"local_buffer_size\": \"1GB\",\n  \"master_server_address\": \"<node0.ip>:8700\"\n}\n"
  logs/mooncake_store_config_decode.json: "{\n  \"protocol\": \"rdma\",\n  \"global_segment_size\": \"20GB\",\n  \"device_name\"\
    : \"<node1.rdma_devices>\",\n  \"master_server_address\": \"<node0.ip>:8700\"\n}\n"
  endpoints.json: "{\n  \"version\": 1,\n  \"model\": \"m\",\n  \"router\": {\n    \"type\": \"dynamo\",\n    \"url\": \"\
    http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\": [\n    {\n    \
    \  \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"dynamo\",\n      \"url\"\
    : \"http://<node0.ip>:7500\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"decode-0\",\n      \"\
    role\": \"decode\",\n      \"gpus\": 4,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node1.ip>:7501\",\n    \
    \  \"bootstrap_port\": null\n    }\n  ],\n  \"store\": {\n    \"master\": \"<node0.ip>:8700\",\n    \"metadata_server\"\
    : \"http://<node0.ip>:8701/metadata\",\n    \"protocol\": \"tcp\",\n    \"devices\": \"\",\n    \"capacity_bytes\": 0\n\
    \  },\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n    \"PDCTL_MODEL\": \"m\",\n    \"\
    PDCTL_STORE_MASTER\": \"<node0.ip>:8700\",\n    \"PDCTL_STORE_METADATA\": \"http://<node0.ip>:8701/metadata\",\n    \"\
    PDCTL_STORE_PROTOCOL\": \"tcp\",\n    \"PDCTL_STORE_DEVICES\": \"\"\n  },\n  \"trainers\": {\n    \"slime\": {\n     \
    \ \"flags\": [\n        \"--rollout-external-engine-addrs\"\n      ],\n      \"refusals\": [\n        {\n          \"\
    message\": \"slime drives SGLang's own API, which workers behind dynamo do not have\",\n          \"fix\": \"use the sglang\
    \ engine and frontend.type: sglang-router\"\n        }\n      ]\n    },\n    \"miles\": {\n      \"flags\": [\n      \
    \  \"--rollout-external-engine-addrs\",\n        \"--rollout-num-gpus\",\n        \"6\",\n        \"--rollout-num-gpus-per-engine\"\
    ,\n        \"2\",\n        \"--rollout-external-router-pd\"\n      ],\n      \"refusals\": [\n        {\n          \"\
    message\": \"miles drives SGLang's own API, which workers behind dynamo do not have\",\n          \"fix\": \"use the sglang\
    \ engine and frontend.type: sglang-router\"\n        },\n        {\n          \"message\": \"miles takes one size for\
    \ all engines, and these have 2 and 4 GPUs\",\n          \"fix\": \"give prefill and decode the same `gpus`\"\n      \
    \  }\n      ]\n    }\n  }\n}\n"
  logs/links/networks.json: "{\n  \"networks\": [\n    {\n      \"carries\": \"the KV cache\",\n      \"library\": \"ucx\"\
    ,\n      \"ends\": [\n        {\n          \"host\": \"<node0.host>\",\n          \"agent\": \"link-agent-0-prefill\"\
    ,\n          \"processes\": [\n            \"prefill-0\"\n          ],\n          \"side\": \"prefill\"\n        },\n\
    \        {\n          \"host\": \"<node1.host>\",\n          \"agent\": \"link-agent-1-decode\",\n          \"processes\"\
    : [\n            \"decode-0\",\n            \"decode-0.1\"\n          ],\n          \"side\": \"decode\"\n        }\n\
    \      ],\n      \"is_needed\": false,\n      \"fallback_kind\": \"\",\n      \"only_if_present\": false\n    },\n   \
    \ {\n      \"carries\": \"the store\",\n      \"library\": \"mooncake\",\n      \"ends\": [\n        {\n          \"host\"\
    : \"<node0.host>\",\n          \"agent\": \"link-agent-0-prefill\",\n          \"processes\": [\n            \"prefill-0\"\
    \n          ],\n          \"devices\": \"<node0.rdma_devices?>\"\n        },\n        {\n          \"host\": \"<node1.host>\"\
    ,\n          \"agent\": \"link-agent-1-decode\",\n          \"processes\": [\n            \"decode-0\",\n            \"\
    decode-0.1\"\n          ],\n          \"devices\": \"<node1.rdma_devices?>\"\n        }\n      ],\n      \"is_needed\"\
    : true,\n      \"fallback_kind\": \"rdma_device_missing\",\n      \"only_if_present\": false\n    }\n  ],\n  \"rails\"\
    : {\n    \"devices\": [],\n    \"gid_index\": null,\n    \"traffic_class\": null,\n    \"subnet\": \"\",\n    \"netdevs\"\
    : \"\"\n  },\n  \"tolerated\": []\n}\n"
