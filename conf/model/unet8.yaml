# The full-sky network of Wang et al. 2022, with a recipe for far shorter runs than theirs (docs/unet.md).
name: unet8
network:
  kind: unet
  channels: [16, 32, 64, 128, 256, 512, 1024, 2048]
  encoder_kernels: [5, 5, 4, 4, 4, 4, 4, 4]
  decoder_kernels: [4, 4, 4, 4, 4, 4, 5, 5]
  linear_path: true
  crop: 256
  freeze_norm_at: 0.3
  mixed_precision: true
loss: huber
optimizer: adamw
scheduler: null
lr: 0.0015
final_lr: 0.000015
decay: linear
warmup: 0.03
clip: 1.0
repeats: 1
steps: null  # null: the scale's
batch: null
