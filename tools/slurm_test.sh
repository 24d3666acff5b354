#!/usr/bin/env bash
# Starts one Slurm task per GPU. Set GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS as needed.
set -euo pipefail
[[ $# -ge 4 ]] || { echo "usage: $0 PARTITION JOB CONFIG CHECKPOINT [FLAGS...]" >&2; exit 2; }

GPUS=${GPUS:-8}
GPUS_PER_NODE=${GPUS_PER_NODE:-$((GPUS < 8 ? GPUS : 8))}
# shellcheck disable=SC2086  # SRUN_ARGS is a list of words
exec srun --partition "$1" --job-name "$2" --ntasks "$GPUS" --ntasks-per-node "$GPUS_PER_NODE" \
    --gres "gpu:$GPUS_PER_NODE" --cpus-per-task "${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 \
    ${SRUN_ARGS:-} "${PYTHON:-python3}" -u "$(dirname "$0")/test.py" \
    "$3" "$4" --launcher slurm "${@:5}"
