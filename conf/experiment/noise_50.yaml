# @package _global_
# Two bands with half of Planck's noise.
bands: [143, 217]
noise:
  level: 0.5
