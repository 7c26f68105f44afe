# One GPU; an error if there is none.
defaults:
  - auto
  - _self_

accelerator: gpu
