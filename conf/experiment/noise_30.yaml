# @package _global_
# Two bands with 30% of Planck's noise.
bands: [143, 217]
noise:
  level: 0.3
