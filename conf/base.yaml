# @package _global_
seed: 0
out: null
report: true

# Hydra is to write nothing: cmbnet checks a folder before it puts anything there.
hydra:
  run:
    dir: .
  sweep:
    subdir: .
  output_subdir: null
  job:
    chdir: false
