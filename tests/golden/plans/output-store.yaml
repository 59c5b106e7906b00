diagnostics: []
plan:
  mooncake-master: {run: mooncake_master --port=<port.0> --enable_http_metadata_server=true --http_metadata_server_port=<port.1>
      --eviction_high_watermark_ratio=0.9 --default_kv_lease_ttl=10000 --rpc_thread_num=16 --enable_metric_reporting=true
      --metrics_port=<port.2>}
  segment: {run: python3 -m mooncake.mooncake_store_service --port <port.3>, MOONCAKE_LOCAL_HOSTNAME: <node0.ip>, MOONCAKE_PROTOCOL: rdma,
    MOONCAKE_DEVICE: <node0.rdma_devices>, MOONCAKE_GLOBAL_SEGMENT_SIZE: '77309411328', MOONCAKE_LOCAL_BUFFER_SIZE: '0', MOONCAKE_MASTER: '<node0.ip>:<port.0>',
    MOONCAKE_TE_META_DATA_SERVER: P2PHANDSHAKE}
  endpoints.json: "{\n  \"version\": 1,\n  \"model\": null,\n  \"router\": null,\n  \"workers\": [],\n  \"store\": {\n   \
    \ \"master\": \"<node0.ip>:<port.0>\",\n    \"metadata_server\": \"P2PHANDSHAKE\",\n    \"protocol\": \"rdma\",\n    \"\
    devices\": \"<node0.rdma_devices?>\",\n    \"capacity_bytes\": 77309411328\n  },\n  \"variables\": {\n    \"PDCTL_STORE_MASTER\"\
    : \"<node0.ip>:<port.0>\",\n    \"PDCTL_STORE_METADATA\": \"P2PHANDSHAKE\",\n    \"PDCTL_STORE_PROTOCOL\": \"rdma\",\n\
    \    \"PDCTL_STORE_DEVICES\": \"<node0.rdma_devices?>\"\n  },\n  \"trainers\": {\n    \"slime\": {\n      \"flags\": [],\n\
    \      \"refusals\": []\n    },\n    \"miles\": {\n      \"flags\": [\n        \"--use-output-store\",\n        \"--output-store-mooncake-master\"\
    ,\n        \"<node0.ip>:<port.0>\",\n        \"--output-store-protocol\",\n        \"rdma\",\n        \"--output-store-device-name\"\
    ,\n        \"<node0.rdma_devices?>\"\n      ],\n      \"refusals\": []\n    }\n  }\n}\n"
  logs/links/networks.json: "{\n  \"networks\": [\n    {\n      \"carries\": \"the store\",\n      \"library\": \"mooncake\"\
    ,\n      \"ends\": [\n        {\n          \"host\": \"<node0.host>\",\n          \"processes\": [\n            \"segment\"\
    \n          ],\n          \"devices\": \"<node0.rdma_devices?>\"\n        }\n      ],\n      \"is_needed\": true,\n  \
    \    \"fallback_kind\": \"rdma_device_missing\",\n      \"only_if_present\": false\n    }\n  ],\n  \"rails\": {\n    \"\
    devices\": [],\n    \"gid_index\": null,\n    \"traffic_class\": null,\n    \"subnet\": \"\",\n    \"netdevs\": \"\"\n\
    \  },\n  \"tolerated\": []\n}\n"
