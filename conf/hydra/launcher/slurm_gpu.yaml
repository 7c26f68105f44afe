# One Slurm job for each run, with one task for each of the trainer's devices.
defaults:
  - submitit_slurm

nodes: ${trainer.nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices}
cpus_per_task: 12
mem_gb: 96
timeout_min: 480
max_num_timeout: 3  # times that a job is requeued at its time limit
