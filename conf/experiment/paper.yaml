# @package _global_
# The published set-up of Wang et al. 2022.
defaults:
  - override /model: unet8_paper
  - override /sky: pysm
  - override /scale: paper
instrument: planck_ideal
