# The architecture of the shipped network (docs/builtin.md). With these settings it learns the survey's own instrument.
name: any_instrument
network:
  kind: any_instrument
  channels: [24, 48, 96]
  fade_at: 2.0  # the stated error, over its median, at which half of the correction is applied; null: all of it
  random_instruments: false  # true: each sky has an instrument, a field, a cut and an Nside of its own
  mixed_precision: true
loss: huber
optimizer: muon
scheduler: null
lr: 0.0007  # for tuning, with init=builtin
final_lr: 0.00003
decay: linear
warmup: 0.03
clip: 1.0
repeats: 1
steps: null  # null: the scale's
batch: null
