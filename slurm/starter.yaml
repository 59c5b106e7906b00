# The cluster file: what recipes should not know about a site. Every key is optional.
schema: 1

# default_account: my-account
# default_partition: my-partition
# default_gpu_type: gb200
# gpus_per_node: 4

# Short names that recipes can use for model.path and model.container.
model_paths: {}
containers: {}
