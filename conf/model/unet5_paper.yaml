# The patch network of Wang et al. 2022, trained like unet8_paper.
defaults:
  - unet8_paper
  - _self_

name: unet5_paper
network:
  channels: [32, 64, 128, 256, 512]
  encoder_kernels: [4, 4, 4, 4, 4]
  decoder_kernels: [4, 4, 4, 4, 2]
