diagnostics: ['line 4: note[gpu-memory]']
plan:
  prefill-0: {run: 'numactl -m 0,1 trtllm-llmapi-launch trtllm-serve /model --host 0.0.0.0 --port 6100 --tensor_parallel_size
      2 --config /logs/trtllm_config_prefill.yaml', HEAD_NODE_IP: <node0.ip>, TRTLLM_EPLB_SHM_NAME: moe_shared_<job_id>_prefill_0,
    CUDA_VISIBLE_DEVICES: '0,1'}
  prefill-1: {run: 'numactl -m 0,1 trtllm-llmapi-launch trtllm-serve /model --host 0.0.0.0 --port 6132 --tensor_parallel_size
      2 --config /logs/trtllm_config_prefill.yaml', HEAD_NODE_IP: <node0.ip>, TRTLLM_EPLB_SHM_NAME: moe_shared_<job_id>_prefill_1,
    CUDA_VISIBLE_DEVICES: '2,3'}
  decode-0: {run: 'numactl -m 0,1 trtllm-llmapi-launch trtllm-serve /model --host 0.0.0.0 --port 6100 --tensor_parallel_size
      6 --config /logs/trtllm_config_decode.yaml', HEAD_NODE_IP: <node0.ip>, TRTLLM_EPLB_SHM_NAME: moe_shared_<job_id>_decode_0}
  router-0: {run: trtllm-serve disaggregated --config /logs/ser.yaml}
  logs/trtllm_config_prefill.yaml: "tensor_parallel_size: 2\ncache_transceiver_config:\n  backend: UCX\nkv_cache_config:\n\
    \  host_cache_size: 10000000000\n"
  logs/trtllm_config_decode.yaml: "tensor_parallel_size: 6\nenable_attention_dp: true\ncache_transceiver_config:\n  backend:\
    \ UCX\n"
  logs/ser.yaml: "hostname: 0.0.0.0\ncontext_servers:\n  num_instances: 2\n  urls:\n  - \"<node0.ip>:6100\"\n  - \"<node0.ip>:6132\"\
    \n  router:\n    type: kv_cache_aware\ngeneration_servers:\n  num_instances: 1\n  urls:\n  - \"<node1.ip>:6100\"\nport:\
    \ 8000\n"
  endpoints.json: "{\n  \"version\": 1,\n  \"model\": \"m\",\n  \"router\": {\n    \"type\": \"trtllm_serve\",\n    \"url\"\
    : \"http://<node0.ip>:8000\",\n    \"host\": \"<node0.ip>\",\n    \"port\": \"8000\"\n  },\n  \"workers\": [\n    {\n\
    \      \"name\": \"prefill-0\",\n      \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"native\",\n      \"\
    url\": \"http://<node0.ip>:6100\",\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"prefill-1\",\n  \
    \    \"role\": \"prefill\",\n      \"gpus\": 2,\n      \"api\": \"native\",\n      \"url\": \"http://<node0.ip>:6132\"\
    ,\n      \"bootstrap_port\": null\n    },\n    {\n      \"name\": \"decode-0\",\n      \"role\": \"decode\",\n      \"\
    gpus\": 6,\n      \"api\": \"native\",\n      \"url\": \"http://<node1.ip>:6100\",\n      \"bootstrap_port\": null\n \
    \   }\n  ],\n  \"store\": null,\n  \"variables\": {\n    \"PDCTL_ROUTER_URL\": \"http://<node0.ip>:8000\",\n    \"PDCTL_MODEL\"\
    : \"m\",\n    \"PDCTL_ENGINE_ADDRS\": \"<node0.ip>:6100 <node0.ip>:6132 <node1.ip>:6100\"\n  },\n  \"trainers\": {\n \
    \   \"slime\": {\n      \"flags\": [\n        \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\",\n   \
    \     \"<node0.ip>:6132\",\n        \"<node1.ip>:6100\"\n      ],\n      \"refusals\": [\n        {\n          \"message\"\
    : \"slime drives SGLang's own API, which workers behind trtllm_serve do not have\",\n          \"fix\": \"use the sglang\
    \ engine and frontend.type: sglang-router\"\n        }\n      ]\n    },\n    \"miles\": {\n      \"flags\": [\n      \
    \  \"--rollout-external-engine-addrs\",\n        \"<node0.ip>:6100\",\n        \"<node0.ip>:6132\",\n        \"<node1.ip>:6100\"\
    ,\n        \"--rollout-num-gpus\",\n        \"10\",\n        \"--rollout-num-gpus-per-engine\",\n        \"2\",\n    \
    \    \"--rollout-external-router-pd\"\n      ],\n      \"refusals\": [\n        {\n          \"message\": \"miles drives\
    \ SGLang's own API, which workers behind trtllm_serve do not have\",\n          \"fix\": \"use the sglang engine and frontend.type:\
    \ sglang-router\"\n        },\n        {\n          \"message\": \"miles takes one size for all engines, and these have\
    \ 2 and 6 GPUs\",\n          \"fix\": \"give prefill and decode the same `gpus`\"\n        }\n      ]\n    }\n  }\n}\n"
  logs/links/networks.json: "{\n  \"networks\": [\n    {\n      \"carries\": \"the KV cache\",\n      \"library\": \"ucx\"\
    ,\n      \"ends\": [\n        {\n          \"host\": \"<node0.host>\",\n          \"agent\": \"link-agent-0-prefill\"\
    ,\n          \"processes\": [\n            \"prefill-0\",\n            \"prefill-1\"\n          ],\n          \"side\"\
    : \"prefill\"\n        },\n        {\n          \"host\": \"<node1.host>\",\n          \"agent\": \"link-agent-1-decode\"\
    ,\n          \"processes\": [\n            \"decode-0\"\n          ],\n          \"side\": \"decode\"\n        },\n  \
    \      {\n          \"host\": \"<node2.host>\",\n          \"agent\": \"link-agent-2-decode\",\n          \"processes\"\
    : [\n            \"decode-0\"\n          ],\n          \"side\": \"decode\"\n        }\n      ],\n      \"is_needed\"\
    : false,\n      \"fallback_kind\": \"\",\n      \"only_if_present\": false\n    }\n  ],\n  \"rails\": {\n    \"devices\"\
    : [],\n    \"gid_index\": null,\n    \"traffic_class\": null,\n    \"subnet\": \"\",\n    \"netdevs\": \"\"\n  },\n  \"\
    tolerated\": []\n}\n"
