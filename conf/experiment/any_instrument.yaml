# @package _global_
# The shipped network (docs/builtin.md): every sky is seen by another instrument, at an Nside from 32 to 512.
defaults:
  - override /model: any_instrument

nside: 512
skies: {train: 2144, val: 25, test: 8}
model:
  network: {random_instruments: true}
  lr: 0.003
  steps: 10000
  batch: 32
