# Your own nn.Module, from images of the bands to images of the CMB (docs/training.md).
name: custom
network:
  kind: custom
  _target_: null  # its dotted name; it gets in_channels, out_channels and any other keys that you add here
  whiten_bands: true  # false: the bands are only divided by the CMB's rms, like the target
loss: l1
optimizer: adamw
scheduler: null
lr: 0.003
final_lr: 0.00003
decay: linear
warmup: 0.03
clip: 1.0
repeats: 1
steps: null  # null: the scale's
batch: null
