# Score a trained network on its test skies, beside the ILC baselines.
#   cmbnet evaluate ckpt=RUN sky=pysm
# With sky: null, it is tested on the kind of Galaxy that it was trained on.
defaults:
  - base
  - sky: null
  - _self_

ckpt: null # a checkpoint or a run's folder; [Q_RUN,U_RUN] scores the two together
network: null # the class, such as my.Net, of a checkpoint that was trained with model=custom
baselines: [ilc, hilc, nilc] # ILCs, and your own methods as {_target_:my.Method}; [] for none
skies: null # how many test skies (null: as in the checkpoint)
paired_skies: 3 # how many of them are cleaned five more times, for the transfer function and splits; 0: none
mask: null # sky to hide from every method and every score: galactic, or a FITS file
analysis_mask: galactic # for the masked spectra and the cut-sky estimators only: galactic, a FITS file, or null for neither
data_dir: data # where test skies are kept; missing ones are simulated
seed: null # of the test skies and their noise (null: as in the checkpoint)
labels: {} # columns for `cmbnet compare`; a sweep adds the values that vary
