# Which split of four nodes finishes a rollout soonest? This replays dumped rollouts on each, and `pdctl report`
# names the best. It has not been run on GPUs.
schema: 2
base:
  name: replay
  model: {path: /models/Qwen3-32B, container: /images/sglang.sqsh, precision: bf16}
  resources: {gpu_type: gb200, gpus_per_node: 4}
  frontend: {type: sglang-router, enable_multiple_frontends: false}
  roles:
    prefill: {gpus: 4, args: {tp-size: 4}}
    decode: {gpus: 4, args: {tp-size: 4}}
  benchmark:
    type: replay
    dump: dumps/rollout_data/{rollout_id}.pt
    rollouts: 3

zip_override_split:
  name: [replay-1p3d, replay-2p2d]
  roles:
    prefill: {workers: [1, 2]}
    decode: {workers: [3, 2]}
