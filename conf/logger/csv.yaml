# out/csv/version_0/metrics.csv, and a further version each time the run carries on.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  name: csv
