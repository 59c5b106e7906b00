diagnostics: ['line 2: note[engine-version]', 'line 2: note[gpu-memory]']
plan:
  etcd: {run: 'etcd --data-dir <scratch>/etcd --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://<node0.ip>:2379
      --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380 --initial-cluster default=http://127.0.0.1:2380
      --heartbeat-interval 20 --election-timeout 100', ETCD_AUTH_TOKEN_TTL: '31536000', ETCD_BCRYPT_COST: '4'}
  nats: {run: nats-server -js -sd <scratch>/nats -a 0.0.0.0 -p 4222 -c /logs/nats.conf}
  agg-0: {run: python3 -m dynamo.sglang --model-path /model --served-model-name example/model --port 6100 --nccl-port 17500
      --host 0.0.0.0 --dump-config-to /logs/<node0.host>_agg_w0_config.json --request-plane tcp --tensor-parallel-size 4,
    HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: tcp,
    DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7500', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
    DYN_KVBM_LEADER_ZMQ_HOST: 127.0.0.1, DYN_KVBM_LEADER_ZMQ_PUB_PORT: '5600', DYN_KVBM_LEADER_ZMQ_ACK_PORT: '5601', NCCL_IB_HCA: mlx5_0,
    DYN_CONNECTOR: kvbm, CUDA_VISIBLE_DEVICES: '0,1,2,3'}
  agg-1: {run: python3 -m dynamo.sglang --model-path /model --served-model-name example/model --port 6132 --nccl-port 17501
      --host 0.0.0.0 --dump-config-to /logs/<node0.host>_agg_w1_config.json --request-plane tcp --tensor-parallel-size 4,
    HEAD_NODE_IP: <node0.ip>, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222', DYN_REQUEST_PLANE: tcp,
    DYN_SKIP_SGLANG_LOG_FORMATTING: '1', DYN_SYSTEM_PORT: '7501', DYN_LOG: 'info,dynamo_runtime::pipeline::network::ingress::push_handler=warn',
    DYN_KVBM_LEADER_ZMQ_HOST: 127.0.0.1, DYN_KVBM_LEADER_ZMQ_PUB_PORT: '5602', DYN_KVBM_LEADER_ZMQ_ACK_PORT: '5603', NCCL_IB_HCA: mlx5_0,
    DYN_CONNECTOR: kvbm, CUDA_VISIBLE_DEVICES: '4,5,6,7'}
  frontend-0: {run: python3 -m dynamo.frontend --http-port=8000, ETCD_ENDPOINTS: 'http://<node0.ip>:2379', NATS_SERVER: 'nats://<node0.ip>:4222',
    DYN_REQUEST_PLANE: tcp, DYN_SKIP_SGLANG_LOG_FORMATTING: '1'}
  logs/nats.conf: 'authorization { user: $NATS_AUTH_USERNAME, password: $NATS_AUTH_PASSWORD }

    '
  endpoints.json: "{\n  \"version\": 1,\n  \"model\": \"example/model\",\n  \"router\": {\n    \"type\": \"dynamo\",\n   \
    \ \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\": [\n\
    \    {\n      \"name\": \"agg-0\",\n      \"role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"dynamo\",\n      \"\
    url\": \"http://<node0.ip>:7500\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"agg-1\",\n      \"\
    role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"dynamo\",\n      \"url\": \"http://<node0.ip>:7501\",\n      \"\
    bootstrap_port\": null\n    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\"\
    ,\n    \"PDCTL_MODEL\": \"example/model\"\n  },\n  \"trainers\": {\n    \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\"\
    \n      ],\n      \"refusals\": [\n        {\n          \"message\": \"slime drives SGLang's own API, which workers behind\
    \ dynamo do not have\",\n          \"fix\": \"use the sglang engine and frontend.type: sglang-router\"\n        }\n  \
    \    ]\n    },\n    \"miles\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"--rollout-num-gpus\"\
    ,\n        \"8\",\n        \"--rollout-num-gpus-per-engine\",\n        \"4\"\n      ],\n      \"refusals\": [\n      \
    \  {\n          \"message\": \"miles drives SGLang's own API, which workers behind dynamo do not have\",\n          \"\
    fix\": \"use the sglang engine and frontend.type: sglang-router\"\n        }\n      ]\n    }\n  }\n}\n"
