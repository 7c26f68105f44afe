# One GPU with little memory. BatchNorm then sees the micro-batch, not the batch.
defaults:
  - auto
  - _self_

accelerator: gpu
micro_batch: 6
