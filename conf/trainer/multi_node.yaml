# Several machines, with hydra/launcher=slurm_gpu.
defaults:
  - auto
  - _self_

accelerator: gpu
devices: 2
nodes: 2
