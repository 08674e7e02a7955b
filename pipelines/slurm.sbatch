#!/bin/bash
# JOBS=configs DATA=/scratch/sensors sbatch pipelines/slurm.sbatch 2026-01-31
# The date is an argument, so that a job requeued on another day resumes the same fit.
#SBATCH --job-name=bigmix-fit
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=20G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@60

export WORKERS="$SLURM_CPUS_PER_TASK"
# With exec, Slurm's SIGTERM reaches bigmix and its exit code reaches Slurm.
exec bigmix run "$JOBS/fit-hmm.yaml" --date "${1:?give the date, as YYYY-MM-DD}"
