# slime's memory test: forge_load feeds the trainer dumped rollouts, while engines, router and weight updates stay
# alive. It has not been run on GPUs, or with a real trainer.
#
# slime does not offload engines that it did not launch, so this measures a trainer on nodes of its own. To test
# colocated memory, remove the roles, set frontend.type: none, and let slime launch its engines.
schema: 2
name: slime-forge-load
model: {path: /models/Qwen3-32B, container: /images/slime.sqsh, precision: bf16}
resources: {gpu_type: gb200, gpus_per_node: 4}
frontend: {type: sglang-router, enable_multiple_frontends: false}
roles:
  agg: {workers: 1, gpus: 4, args: {tp-size: 4}}
extra_mount: ["dumps:/dumps:ro"]

services:
  - name: slime
    type: trainer
    nodes: 1
    options: {framework: slime}
    # Add the model's and the optimiser's flags. {rollout_id} is slime's own, and passes through.
    command:
      - bash
      - -c
      - >-
        python3 /root/slime/train.py $PDCTL_TRAINER_FLAGS
        --hf-checkpoint /model --actor-num-nodes 1 --actor-num-gpus-per-node 4 --num-rollout 3
        --rollout-function-path slime.rollout.forge_load.generate_rollout
        --load-forge-rollout-data '/dumps/rollout_data/{rollout_id}.pt'
