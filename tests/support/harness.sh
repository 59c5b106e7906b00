#!/bin/bash
# Drives `srtctl` as a benchmark harness does: harness.sh RECIPE MODEL IMAGE. It knows nothing of pdctl.
set -euo pipefail

cat >srtslurm.yaml <<EOF
default_partition: batch
default_time_limit: "00:20:00"
network_interface: ""
srtctl_root: $PWD
use_segment_sbatch_directive: false
model_paths: {"org/model:v1.0": "$2"}
containers: {"registry.example.invalid/engine:1.0": "$3"}
EOF
export RUNNER_NAME=runner_07 INFMAX_WORKSPACE="$PWD/workspace" RUN_EVAL=true CONC_LIST="2 4"
mkdir -p "$INFMAX_WORKSPACE"
sed -i 's/^name:.*/name: "Job 5 of the night"/' "$1"

said=$(srtctl apply -f /no/such/file --file "$1" --tags nightly,fp8 --no-preflight --setup-script prepare.sh --yes \
  --set benchmark.stream_output=true --set 'post_eval.passthrough_env=["CONC_LIST"]' \
  --set 'post_eval.command=["bash", "{infmax_workspace}/eval.sh", "{endpoint}"]' 2>&1)
id=$(grep -oP 'Job \K[0-9]+' <<<"$said")
test -f "outputs/$id/logs/sweep_$id.log"
echo "id $id"
echo "name $(squeue -h -j "$id" -o %j)"
while [ -n "$(squeue -h -j "$id")" ]; do sleep 0.3; done

for file in "outputs/$id"/logs/*isl*osl*/results_concurrency_*.json; do
  basename "$file" | sed -E 's/results_concurrency_([0-9]+)_gpus_([0-9]+)_ctx_([0-9]+)_gen_([0-9]+).json/result \1 \2 \3 \4/'
done
