# Simulate the skies that are missing, train a network, and evaluate its best checkpoint.
# The same command with the same out= carries on with an interrupted run, and with more model.steps, extends it.
defaults:
  - base
  - survey
  - model: hybrid
  - sky: random
  - randomization: case1
  - noise: instrument
  - scale: quick
  - trainer: auto
  - logger: tensorboard
  - callbacks: none
  - _self_
  - experiment: four_band

init: null  # a checkpoint or run folder whose weights training starts from; builtin tunes the shipped network
baselines: [ilc, hilc, nilc]  # the ILCs that the network is compared with, and perhaps builtin
paired_skies: 3  # test skies that are cleaned five more times, for the transfer function and splits; 0: none
labels:  # recorded for reports
  experiment: ${hydra:runtime.choices.experiment}
  scale: ${hydra:runtime.choices.scale}
