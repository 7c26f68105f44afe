# The patch network of Wang et al. 2022, trained like unet8.
defaults:
  - unet8
  - _self_

name: unet5
network:
  channels: [32, 64, 128, 256, 512]
  encoder_kernels: [4, 4, 4, 4, 4]
  decoder_kernels: [4, 4, 4, 4, 2]
  crop: 64
