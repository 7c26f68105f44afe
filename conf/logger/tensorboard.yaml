# Curves and pictures under out/tensorboard. A logger's save_dir is out= unless it is given.
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  name: tensorboard
  version: ""
  default_hp_metric: false
