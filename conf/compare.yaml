# Set the scores of several runs side by side: summary.csv and report.html.
#   cmbnet compare runs=SWEEP
defaults:
  - base
  - _self_

runs: null # a folder, which is searched for evaluated runs, or a list: [RUN,RUN]
