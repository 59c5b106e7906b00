name: schema1
model: {path: /models/m, container: /images/sglang.sqsh, precision: fp8}
resources: {gpu_type: h100, gpus_per_node: 8, agg_nodes: 1, agg_workers: 2}
dynamo: {version: 0.8.0}
backend:
  aggregated_environment: {NCCL_IB_HCA: mlx5_0, DYN_CONNECTOR: kvbm}
  sglang_config:
    aggregated: {tensor-parallel-size: 4, served-model-name: example/model}
benchmark: {type: sglang-bench, isl: 512, osl: 64, concurrencies: 2x4}
