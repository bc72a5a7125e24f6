#!/usr/bin/env bash
# Trains on two nodes that have their own disks, and resumes from the store after each requeue:
#
#   sbatch examples/slurm.sbatch s3://bucket/run-7 [ARGUMENTS OF THE TRAINER]
#
# Submit it from the top of the checkout, with ckptsync and torchrun in PATH on every node.
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@120
set -euo pipefail

uri=$1
shift
out=${LOCAL_DISK:-/tmp}/job-$SLURM_JOB_ID/out

# torchrun reads its options from these variables.
PET_MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export PET_MASTER_ADDR PET_NPROC_PER_NODE=${RANKS_PER_NODE:-1}

# Each node runs one ckptsync, which reads its rank and the number of nodes from srun's variables.
# torchrun must have the same rank, and only the shell on each node knows it.
# shellcheck disable=SC2016
srun --label ckptsync run "$out" "$uri" --keep 2 -- \
    bash -c 'exec torchrun --nnodes "$SLURM_STEP_NUM_NODES" --node-rank "$SLURM_NODEID" "$@"' - \
    examples/train_sharded.py "$out" "$@"
