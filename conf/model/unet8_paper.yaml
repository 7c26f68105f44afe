# The full-sky network of Wang et al. 2022 with their recipe, which is made for 10,000 batches on GPUs.
name: unet8_paper
network:
  kind: unet
  channels: [16, 32, 64, 128, 256, 512, 1024, 2048]
  encoder_kernels: [5, 5, 4, 4, 4, 4, 4, 4]
  decoder_kernels: [4, 4, 4, 4, 4, 4, 5, 5]
  t_scale: 5
  mixed_precision: true
loss: l1
optimizer: adam
scheduler: null
lr: 0.1
final_lr: 1.0e-6
decay: exponential
warmup: 0.0
clip: 0.0
repeats: 3
steps: null  # null: the scale's
batch: null
