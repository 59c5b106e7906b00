# Rollout engines for xorl, from its fork of SGLang. It has not been run on GPUs, or with that fork.
#
# Record the fork's flags once with `pdctl record-flags`, and the checks accept its on-policy targets. Any target
# turns on deterministic inference, so results are marked and not compared with ordinary ones.
schema: 2
name: xorl-on-policy
model: {path: /models/Qwen3-32B, container: /images/xorl-sglang.sqsh, precision: bf16}
resources: {gpu_type: gb200, gpus_per_node: 4}
frontend: {type: sglang-router, enable_multiple_frontends: false}
slurm: {time_limit: "12:00:00"}
# Forks from March 2026 leak request slots. This finds out before training starts.
health_check: {slot_leak_probe: true}
roles:
  agg:
    workers: 2
    gpus: 4
    args:
      tp-size: 4
      enable-metrics: true
      rl-on-policy-target: xorl-batch-invariant
      enable-fp32-lm-head: true
      disable-custom-all-reduce: true
