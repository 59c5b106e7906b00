diagnostics: ['line 7: note[engine-version]', 'line 20: warning[unknown-choice]', 'line 7: note[gpu-memory]']
plan:
  agg-0: {run: python3 -m sglang.launch_server --model-path /model --served-model-name Qwen3-32B --port 6100 --nccl-port 17500
      --host 0.0.0.0 --disable-custom-all-reduce --enable-fp32-lm-head --enable-metrics --rl-on-policy-target xorl-batch-invariant
      --tp-size 4, HEAD_NODE_IP: <node0.ip>}
  agg-1: {run: python3 -m sglang.launch_server --model-path /model --served-model-name Qwen3-32B --port 6100 --nccl-port 17501
      --host 0.0.0.0 --disable-custom-all-reduce --enable-fp32-lm-head --enable-metrics --rl-on-policy-target xorl-batch-invariant
      --tp-size 4, HEAD_NODE_IP: <node0.ip>}
  router-0: {run: 'python3 -m sglang_router.launch_router --worker-urls http://<node0.ip>:6100 http://<node1.ip>:6100 --host
      0.0.0.0 --port 8000'}
  endpoints.json: "{\n  \"version\": 1,\n  \"model\": \"Qwen3-32B\",\n  \"router\": {\n    \"type\": \"sglang-router\",\n\
    \    \"url\": \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\"\
    : [\n    {\n      \"name\": \"agg-0\",\n      \"role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"native\",\n   \
    \   \"url\": \"http://<node0.ip>:6100\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"agg-1\",\n\
    \      \"role\": \"agg\",\n      \"gpus\": 4,\n      \"api\": \"native\",\n      \"url\": \"http://<node1.ip>:6100\",\n\
    \      \"bootstrap_port\": null\n    }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\"\
    ,\n    \"PDCTL_MODEL\": \"Qwen3-32B\",\n    \"PDCTL_ENGINE_ADDRS\": \"<node0.ip>:6100 <node1.ip>:6100\"\n  },\n  \"trainers\"\
    : {\n    \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\",\n\
    \        \"<node1.ip>:6100\"\n      ],\n      \"refusals\": []\n    },\n    \"miles\": {\n      \"flags\": [\n       \
    \ \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\",\n        \"<node1.ip>:6100\",\n        \"--rollout-num-gpus\"\
    ,\n        \"8\",\n        \"--rollout-num-gpus-per-engine\",\n        \"4\"\n      ],\n      \"refusals\": []\n    }\n\
    \  }\n}\n"
