# Several GPUs of one machine, as in the paper.
defaults:
  - auto
  - _self_

accelerator: gpu
devices: 4
