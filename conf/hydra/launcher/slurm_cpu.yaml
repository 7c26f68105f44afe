# One Slurm job without GPUs for each run, or for each part of a simulation. It has a task for each of
# the trainer's devices.
defaults:
  - submitit_slurm

nodes: ${oc.select:trainer.nodes,1}
tasks_per_node: ${oc.select:trainer.devices,1}
cpus_per_task: 8
mem_gb: 16
timeout_min: 120
max_num_timeout: 3  # times that a job is requeued at its time limit
