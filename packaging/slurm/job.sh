#!/bin/bash
# Usage: sbatch job.sh CHECKPOINT COMMAND...
#SBATCH --nodes=16
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=128G
#SBATCH --propagate=NONE
set -euo pipefail
checkpoint=$(realpath -e "$1")
shift

private=$(mktemp -d "$HOME/.longarm-job.XXXXXX")
trap 'jobs -pr | xargs -r kill; rm -r "$private"' EXIT
export LONGARM_TOKEN_FILE=$private/token LONGARM_REGISTRY=longarm://$SLURMD_NODENAME
export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
longarm token -o "$LONGARM_TOKEN_FILE"

serve() {
  local role=(weights=@checkpoint/weights)
  if [[ $LONGARM_REGISTRY == "longarm://$SLURMD_NODENAME" ]]; then role=("weights=$1" --host-registry); fi
  exec longarm serve "${role[@]}" --name checkpoint --listen 0.0.0.0 --timeout 20m
}
export -f serve

srun --overlap --kill-on-bad-exit bash -c 'serve "$@"' - "$checkpoint" &
longarm services checkpoint --wait-for "$SLURM_JOB_NUM_NODES" --timeout 20m &
wait -n # Until every node has the checkpoint, or a server fails.

srun --overlap "$@" # Each task opens 127.0.0.1/weights/FILE, which is shared memory.
