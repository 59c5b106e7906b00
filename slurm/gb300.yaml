# A cluster file for GB300 NVL72 racks. Copy it to srtslurm.yaml in the folder that you launch from, and put in your
# site's names and paths. It has not been run on that hardware.

# Without these two, jobs get your default account and Slurm's default partition. `sinfo -s` lists the partitions.
# default_account: my-account
# default_partition: my-partition
default_time_limit: "02:00:00"
default_gpu_type: gb300
gpus_per_node: 4

# What jobs can use of a tray's 960 GB.
host_memory: 860160MiB
# A tray has 144 cores. Without these, a job may get one of them and a share of the memory.
default_sbatch_directives:
  cpus-per-task: "144"
  mem: "0"
# It takes effect on Slurm 24.05 or newer with topology/block, and is left out where sbatch lacks it.
use_segment_sbatch_directive: true

# The trays' own interpreter, 3.9 or newer. Nothing needs to be installed in it.
python: python3
# The interface that has each node's address. Empty: the one that its host name resolves to.
network_interface: ""
# Each node's RDMA devices and GID index are found by the job's survey; see them with `pdctl doctor --nodes 2`.
# Where a RoCE front-end card stands beside RoCE rails, list the rails: {devices: [mlx5_bond_0, mlx5_bond_1]}.
fabric: {}
# Folders that the login node cannot see.
node_local_paths: [/scratch]

model_paths:
  deepseek-v4-pro: /scratch/models/DeepSeek-V4-Pro
  qwen3.5-fp4: /scratch/models/Qwen3.5-397B-A17B-NVFP4
containers:
  dynamo-sglang: /lustre/images/dynamo-sglang-arm64.sqsh
  nginx: /lustre/images/nginx-arm64.sqsh
