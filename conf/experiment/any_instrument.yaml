# @package _global_
# The shipped network (docs/builtin.md): every sky is seen by another instrument, at an Nside from 32 to 512.
defaults:
  - override /model: any_instrument

nside: 512
skies: {train: 3000, val: 100, test: 8}
model:
  network: {random_instruments: true}
  lr: 0.003
  steps: 30000
  batch: 192
