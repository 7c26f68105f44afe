# A variance ∝ 1 / hits, whose mean weighted by the hits is set by each band's depth.
kind: hits
level: 1.0  # multiplies the amplitude; 0 is no noise
maps: []  # one FILE or FILE:COLUMN for each band that is used; HITS or N_OBS by default
max_nside: 128  # the depth pattern is averaged to this resolution, because checkpoints hold it
ell_knee: null  # of the 1/f noise; null: each band's own; 0: independent pixels
alpha: null  # null: each band's own
