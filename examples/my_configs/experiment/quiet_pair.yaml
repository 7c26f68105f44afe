# @package _global_
# An experiment of your own, in a folder outside the package. The line above must come first.
#   cmbnet train --config-dir examples/my_configs experiment=quiet_pair
#   cmbnet train --config-dir examples/my_configs -m experiment=quiet_pair noise.level=0.1,0.5 out=sweep
defaults:
  - override /noise: one_over_f

bands: [143, 217]
mask: galactic
noise:
  level: 0.5
baselines: [nilc]
