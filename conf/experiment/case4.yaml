# @package _global_
# A template Galaxy, randomised as in case 4 of Wang et al. 2022, Table 2.
defaults:
  - override /sky: fixed
  - override /randomization: case4
