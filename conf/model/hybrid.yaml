# A needlet ILC that a small U-Net corrects with CMB-free combinations of the bands (docs/hybrid.md).
name: hybrid
network:
  kind: hybrid
  channels: [32, 48, 64]
  ilc: {first_peak: 60, large_scale_freedom: 0.7, freedom: 1.5, lean: true, fallback: true}
  crop: 64
  mixed_precision: true
loss: huber  # l1, mse, huber, or a _target_
optimizer: muon  # adam, adamw, muon, or a _target_
scheduler: null  # a _target_, in place of final_lr, decay and warmup
lr: 0.003
final_lr: 0.00003
decay: linear
warmup: 0.03
clip: 1.0
repeats: 1
steps: null  # null: the scale's
batch: null
