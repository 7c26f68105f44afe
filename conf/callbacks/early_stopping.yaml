# Stop after `patience` validations with no better score; trainer.validations sets how many a run has.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/mae_uk
  patience: 3
  min_delta: 0.0
