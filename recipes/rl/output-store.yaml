# An output store for miles: a Mooncake master and a 72 GiB segment on the node's RoCE bond, with no engines, since
# miles launches its own. It asks for no GPU and picks free ports, so several can share a node. It serves until it is
# cancelled; `pdctl endpoints JOB --for miles` prints the trainer's flags. It has not been run over RDMA.
schema: 2
name: output-store
# The model is not loaded. Use the trainer's image, so that both have the same Mooncake.
model: {path: "hf:none", container: /images/miles.sqsh}
resources: {gpu_type: gb200}
frontend: {type: none}
slurm: {time_limit: "24:00:00"}
sbatch_directives: {mem: 96G, cpus-per-task: "8"}

services:
  - name: mooncake-master
    type: mooncake-master
    options: {output_store: true}
  - name: segment
    type: mooncake-store
    env:
      MOONCAKE_PROTOCOL: rdma
      MOONCAKE_DEVICE: "@fabric.rdma-devices"
      MOONCAKE_GLOBAL_SEGMENT_SIZE: 72gb
      MOONCAKE_LOCAL_BUFFER_SIZE: "0"
