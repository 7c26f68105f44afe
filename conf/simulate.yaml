# Fill the store that `cmbnet train` would use with the same options.
defaults:
  - base
  - survey
  - model: hybrid
  - sky: random
  - randomization: case1
  - noise: instrument
  - scale: quick
  - trainer: auto
  - _self_
  - experiment: four_band

part: 0  # which share of the skies this job simulates; sweep over it to split the work
parts: 1
