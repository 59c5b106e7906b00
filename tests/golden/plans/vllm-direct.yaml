diagnostics: ['line 4: note[engine-version]', 'line 4: note[gpu-memory]']
plan:
  agg-0: {run: vllm serve /model --host 0.0.0.0 --port 8000 --served-model-name m --tensor-parallel-size 4, HEAD_NODE_IP: <node0.ip>,
    VLLM_NIXL_SIDE_CHANNEL_PORT: '5400', VLLM_NIXL_SIDE_CHANNEL_HOST: <node0.ip>, VLLM_PORT: '20000'}
  endpoints.json: "{\n  \"version\": 1,\n  \"model\": \"m\",\n  \"router\": {\n    \"type\": \"vllm\",\n    \"url\": \"http://<node0.ip>:8000\"\
    ,\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\": [\n    {\n      \"name\": \"agg-0\",\n\
    \      \"role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"native\",\n      \"url\": \"http://<node0.ip>:8000\",\n\
    \      \"bootstrap_port\": null\n    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\"\
    ,\n    \"PDCTL_MODEL\": \"m\",\n    \"PDCTL_ENGINE_ADDRS\": \"<node0.ip>:8000\"\n  },\n  \"trainers\": {\n    \"slime\"\
    : {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:8000\"\n      ],\n      \"\
    refusals\": [\n        {\n          \"message\": \"slime drives SGLang's own API, which workers behind vllm do not have\"\
    ,\n          \"fix\": \"use the sglang engine and frontend.type: sglang-router\"\n        }\n      ]\n    },\n    \"miles\"\
    : {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:8000\",\n        \"--rollout-num-gpus\"\
    ,\n        \"4\",\n        \"--rollout-num-gpus-per-engine\",\n        \"4\"\n      ],\n      \"refusals\": [\n      \
    \  {\n          \"message\": \"miles drives SGLang's own API, which workers behind vllm do not have\",\n          \"fix\"\
    : \"use the sglang engine and frontend.type: sglang-router\"\n        }\n      ]\n    }\n  }\n}\n"
