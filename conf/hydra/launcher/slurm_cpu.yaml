# One Slurm job without GPUs for each run, or for each part of a simulation.
defaults:
  - submitit_slurm

cpus_per_task: 8
mem_gb: 16
timeout_min: 120
